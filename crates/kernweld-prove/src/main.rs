//! Shows on a GPU that lifted kernels give their originals' bytes. docs/lifting.md says how it is used.

use anyhow::{Context, Result};
use clap::{Args, Parser};
use kernweld_prove::answers::Answers;
use kernweld_prove::campaign::{self, Module, Outcome};
use kernweld_prove::generate::{self, Target};
use kernweld_prove::gpu::{self, Gpu};
use kernweld_prove::lifting::{self, Route};
use kernweld_prove::{report, tools};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, io};

/// Compares lifted kernels with their originals. It needs an sm_90 GPU, and ptxas and nvdisasm on PATH.
#[derive(Parser)]
enum Task {
    /// Tries random kernels, and fails unless 99% are lifted and all of those are equal
    Random {
        #[command(flatten)]
        kernels: Kernels,
        /// Assemble each kernel at all four levels, and not at one of them
        #[arg(long)]
        every_level: bool,
        #[arg(long, default_value = "lift")]
        route: Route,
    },
    /// Tries probes of every step and random kernels, and writes the files `forms.txt` and `answers`
    Record {
        folder: PathBuf,
        #[command(flatten)]
        kernels: Kernels,
    },
    /// Prints a kernel that a report names: its PTX, its machine code, its IR, and the PTX written from that
    Show {
        name: String,
        #[arg(long, default_value_t = Target::NATIVE.sm)]
        sm: u32,
        #[arg(short = 'O', default_value_t = 3)]
        level: u8,
    },
    #[command(name = gpu::WORKER, hide = true)]
    Worker,
}

#[derive(Args)]
struct Kernels {
    /// How many random kernels for sm_90
    #[arg(long, default_value_t = 10_000)]
    count: u64,
    /// How many for each other architecture
    #[arg(long, default_value_t = 500)]
    others: u64,
    /// The first one's seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Start no more kernels after this time
    #[arg(long)]
    seconds: Option<u64>,
    /// Only lift them and assemble them again
    #[arg(long)]
    no_gpu: bool,
}

fn main() -> Result<ExitCode> {
    let mut is_success = true;
    match Task::parse() {
        Task::Random { kernels, every_level, route } => {
            let (outcome, _) = kernels.conduct(&kernels.random(route, every_level))?;
            report::write(&mut io::stdout().lock(), &outcome)?;
            is_success = report::is_success(&outcome);
        }
        Task::Record { folder, kernels } => record(&folder, &kernels)?,
        Task::Show { name, sm, level } => show(&name, Target { sm }, level)?,
        Task::Worker => gpu::serve()?,
    }
    Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Kernels {
    fn random(&self, route: Route, at_every_level: bool) -> Vec<Module> {
        let counts = Target::OTHERS.map(|other| (other, self.others)).into_iter().chain([(Target::NATIVE, self.count)]);
        let modules = |(target, count)| campaign::random(self.seed..self.seed + count, target, route, at_every_level);
        counts.flat_map(modules).collect()
    }

    /// Also gives the GPU's name.
    fn conduct(&self, modules: &[Module]) -> Result<(Outcome, Option<String>)> {
        let start = Instant::now();
        let deadline = self.seconds.map(|seconds| start + Duration::from_secs(seconds));
        let gpu = (!self.no_gpu).then(|| Gpu::open(deadline)).transpose()?;
        let outcome = campaign::conduct(modules, gpu.as_ref(), deadline);
        let name = gpu.map(|gpu| gpu.name);
        println!("{:.1} s, with {}", start.elapsed().as_secs_f64(), name.as_deref().unwrap_or("no GPU"));
        Ok((outcome, name))
    }
}

fn record(folder: &Path, kernels: &Kernels) -> Result<()> {
    let (outcome, gpu) = kernels.conduct(&campaign::with_probes(kernels.random(Route::AnyForm, false)))?;
    if let Some(gpu) = gpu {
        let (answers, forms) = Answers::choose(&gpu, &outcome.trials);
        println!("{} probes test {} forms", answers.probes.len(), forms.len());
        fs::create_dir_all(folder)?;
        fs::write(folder.join("forms.txt"), forms.iter().flat_map(|form| [form, "\n"]).collect::<String>())?;
        fs::write(folder.join("answers"), answers.into_bytes()?)?;
    }
    Ok(report::write(&mut io::stdout().lock(), &outcome)?)
}

fn show(name: &str, target: Target, level: u8) -> Result<()> {
    let kernel = generate::named(name, target).with_context(|| format!("no kernel is called {name}"))?;
    let ptx = generate::module(target, [kernel.text.as_str()]);
    let cubin = tools::assemble(&ptx, target.sm, level)?;
    println!("{ptx}\n{}", tools::disassemble(&cubin)?);
    let lifted = lifting::lift(&cubin, &[name], Route::AnyForm)?.remove(0)?;
    println!("{}\n{}", lifted.kernel, lifting::export([&lifted.kernel], Target::NATIVE));
    Ok(())
}
