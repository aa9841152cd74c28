//! Lifts every kernel of some cubins, and prints the refusals by instruction.
//!
//!     cargo run -p kernweld-lift --example census -- [--assemble] [--any-form] [--save FOLDER] [--only LIST] CUBIN...
//!
//! A folder stands for the cubins in it. `--assemble` has `ptxas` take each kernel's PTX, `--save` writes each kernel's
//! listing, IR and PTX, and `--only` names a file with a cubin's stem and a kernel's name at the end of each line.

use anyhow::{Context, Result, ensure};
use kernweld_ir::{Kernel, Op};
use kernweld_lift::{Cubin, Disassembler, Options, lift_listing};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

#[derive(Default)]
struct Arguments {
    options: Options,
    assembles: bool,
    save: Option<PathBuf>,
    only: Option<BTreeSet<(String, String)>>,
    cubins: Vec<PathBuf>,
}

fn arguments() -> Result<Arguments> {
    let (mut all, mut words) = (Arguments::default(), env::args().skip(1));
    while let Some(word) = words.next() {
        match word.as_str() {
            "--assemble" => all.assembles = true,
            "--any-form" => all.options.any_form = true,
            "--save" => all.save = Some(words.next().context("--save needs a folder")?.into()),
            "--only" => {
                let list = fs::read_to_string(words.next().context("--only needs a file")?)?;
                let last_two = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
                    [.., stem, name] => Some((stem.into(), name.into())),
                    _ => None,
                };
                all.only = Some(list.lines().filter_map(last_two).collect());
            }
            folder if Path::new(folder).is_dir() => {
                let files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
                all.cubins.extend(files.filter(|file| file.extension().is_some_and(|it| it == "cubin")));
            }
            file => all.cubins.push(file.into()),
        }
    }
    all.cubins.sort();
    if let Some(only) = &all.only {
        all.cubins.retain(|path| only.iter().any(|wanted| wanted.0 == stem(path)));
    }
    Ok(all)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// Assembles a kernel into `output`.
fn assemble(kernel: &Kernel, ptx: &str, output: &Path) -> Result<()> {
    let mut ptxas = Command::new("ptxas");
    let done = ptxas.args(["-arch", &kernel.header.target, "-o"]).arg(output).arg(ptx).output().context("ptxas")?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).lines().next().unwrap_or_default());
    Ok(())
}

fn main() -> Result<()> {
    let arguments = arguments()?;
    let files = arguments.cubins.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
    let cubins = files.iter().map(|bytes| Cubin::parse(bytes)).collect::<Result<Vec<_>, _>>()?;
    let (mut names, mut functions, mut refusals) = (Vec::new(), Vec::new(), BTreeMap::<String, Vec<String>>::new());
    for (path, cubin) in arguments.cubins.iter().zip(&cubins) {
        let is_wanted =
            |name: &&str| arguments.only.as_ref().is_none_or(|it| it.contains(&(stem(path), (*name).into())));
        for (number, name) in cubin.kernel_names().enumerate().filter(|(_, name)| is_wanted(name)) {
            let label = format!("{}-{number}-{name:.60}", stem(path));
            match cubin.function(name) {
                Ok(function) => {
                    functions.push(function);
                    names.push(label);
                }
                Err(refusal) => refusals.entry(refusal.reason).or_default().push(label),
            }
        }
    }
    let total = functions.len() + refusals.values().map(Vec::len).sum::<usize>();

    let started = Instant::now();
    let listings = Disassembler::find()?.list(&functions.iter().collect::<Vec<_>>());
    println!("nvdisasm took {:.1?}", started.elapsed());
    let scratch = tempfile::tempdir()?;
    let folder = arguments.save.as_deref().unwrap_or(scratch.path());
    fs::create_dir_all(folder)?;
    let (mut lifted, mut time, mut sizes) = (0, std::time::Duration::ZERO, [0; 3]);
    for ((function, name), listing) in functions.iter().zip(names).zip(listings) {
        let file = |extension: &str| format!("{}/{name}.{extension}", folder.display());
        fs::write(file("sass"), listing.as_deref().unwrap_or_default())?;
        let started = Instant::now();
        let result = listing.and_then(|listing| lift_listing(function, &listing, arguments.options));
        time += started.elapsed();
        let kernel = match result {
            Ok(lifted) => lifted.kernel,
            Err(refusal) => {
                let form = refusal.instruction.as_ref().map_or("", |culprit| &culprit.form);
                refusals.entry(format!("{form}: {}", refusal.reason)).or_default().push(format!("{name}: {refusal}"));
                continue;
            }
        };
        fs::write(file("ir"), kernel.to_string())?;
        fs::write(file("ptx"), kernweld_ir::ptx::export(&kernel).to_string())?;
        match arguments.assembles.then(|| assemble(&kernel, &file("ptx"), file("again").as_ref())) {
            Some(Err(error)) => {
                refusals.entry("ptxas refuses it".into()).or_default().push(format!("{name}: {error:#}"))
            }
            _ => lifted += 1,
        }
        let pairs = kernel.code().filter(|it| it.op == Op::Pack && kernel.ty(it.results[0]).bits() == 64).count();
        sizes = [sizes[0] + function.code().len() / 16, sizes[1] + kernel.size(), sizes[2] + pairs];
    }

    for (reason, kernels) in &refusals {
        println!("{:5} {reason}\n          such as {}", kernels.len(), kernels[0]);
    }
    println!("{lifted} of {total} kernels were lifted, in {time:.1?}");
    println!("{} instructions became {} operations, of which {} still pair words", sizes[0], sizes[1], sizes[2]);
    Ok(())
}
