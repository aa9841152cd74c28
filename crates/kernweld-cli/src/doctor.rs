//! `kernweld doctor`: checks all that `kernweld run` needs, and says how to mend what is missing.

use std::fs;
use std::io::{Write, stdout};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, ensure};
use kernweld::internal::{OLDEST_FOLLOWED_DRIVER, settings_from};
use kernweld::{Device, DeviceInfo, DeviceKind, Settings};
use kernweld_lift::Disassembler;

use crate::demo::Comparison;
use crate::run::{StandIn, find_driver};

/// The architectures whose machine code is lifted.
const LIFTED: std::ops::RangeInclusive<(u32, u32)> = (7, 5)..=(12, 1);

const INSTALL_DRIVER: &str = "Install NVIDIA's driver, release 545 or later";

/// What was found, or what is wrong and how to mend it.
type Check = fn() -> Result<String>;

/// Each with its name, and whether `kernweld run` needs it.
const CHECKS: [(&str, bool, Check); 7] = [
    ("settings", true, settings),
    ("driver", true, driver),
    ("card", true, card),
    ("nvdisasm", true, nvdisasm),
    ("cache", true, cache),
    ("fusion", true, fusion),
    ("clang", false, clang),
];

pub fn run() -> Result<ExitCode> {
    let mut faults = 0;
    for (name, is_needed, check) in CHECKS {
        let (verdict, text) = match check() {
            Ok(found) => ("ok", found),
            Err(why) if is_needed => {
                faults += 1;
                ("FAULT", format!("{why:#}"))
            }
            Err(why) => ("note", format!("only HIP programs need it: {why:#}")),
        };
        writeln!(stdout(), "{verdict:<6}{name:<10}{text}")?;
    }
    match faults {
        0 => writeln!(stdout(), "\nAll that `kernweld run` needs is in place.")?,
        _ => writeln!(
            stdout(),
            "\nMend each FAULT, from the first. Until then, CUDA programs may gain less or nothing."
        )?,
    }
    Ok(if faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn settings() -> Result<String> {
    Settings::from_env()?;
    let ours = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KERNWELD_"));
    let ours = Vec::from_iter(ours.map(|(name, value)| format!("{}={value:?}", name.display())));
    Ok(if ours.is_empty() { "the defaults".into() } else { ours.join(" ") })
}

/// A wrong variable is one fault, and the other checks go on without it.
fn settings_or_defaults() -> Result<Settings> {
    let folders = |name: &str| std::env::var_os(name).filter(|_| !name.starts_with("KERNWELD_"));
    Ok(Settings::from_env().or_else(|_| settings_from(folders))?)
}

fn driver() -> Result<String> {
    let path = find_driver().map_err(|why| anyhow!("{why}. {INSTALL_DRIVER}, or give the container its GPUs"))?;
    let driver = kernweld_cuda::driver::probe().map_err(|why| {
        anyhow!("{why}. See whether nvidia-smi works, and whether CUDA_VISIBLE_DEVICES hides the GPU")
    })?;
    let cuda = format!("CUDA {}.{}", driver.version / 1000, driver.version % 1000 / 10);
    ensure!(driver.version >= OLDEST_FOLLOWED_DRIVER, "it is for {cuda}. {INSTALL_DRIVER}");
    Ok(format!("for {cuda}, at {}", path.display()))
}

fn card() -> Result<String> {
    let describe = |gpu: DeviceInfo| {
        let (major, minor) = gpu.compute_capability.unwrap_or_default();
        let card = format!("{} (sm_{major}{minor})", gpu.name);
        ensure!(
            LIFTED.contains(&(major, minor)),
            "{card}: only kernels that have PTX are fused. Build with -arch=sm_{major}{minor}"
        );
        Ok(card)
    };
    let gpus = Device::list()?.into_iter().filter(|device| device.kind == DeviceKind::Cuda);
    let cards = gpus.map(describe).collect::<Result<Vec<_>>>()?;
    ensure!(!cards.is_empty(), "no NVIDIA GPU was found, so only HIP and Rust programs run, on the CPU");
    Ok(cards.join(", "))
}

fn nvdisasm() -> Result<String> {
    let disassembler = Disassembler::find()?;
    let program = disassembler.program();
    let output = Command::new(program).arg("--version").output().ok().filter(|output| output.status.success());
    let output = output.with_context(|| {
        let mend = format!("`pip install nvidia-cuda-nvdisasm`, or name another in {}", Disassembler::VARIABLE);
        format!("{} does not run: {mend}", program.display())
    })?;
    let text = String::from_utf8_lossy(&output.stdout);
    let release = text.split(", ").find(|part| part.starts_with("release ")).unwrap_or("an unknown release");
    Ok(format!("{release}, at {}", program.display()))
}

fn cache() -> Result<String> {
    // With no driver there is no stand-in to make, and that fault has been named.
    if find_driver().is_ok() {
        StandIn::get()?;
    }
    let Some(folder) = settings_or_defaults()?.cache else { return Ok("off, so each run compiles afresh".into()) };
    let written = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
    written
        .map_err(|why| anyhow!("cannot write to {}: {why}. Name another folder in KERNWELD_CACHE", folder.display()))?;
    Ok(folder.display().to_string())
}

fn fusion() -> Result<String> {
    let Comparison { device, plain, compiled } = Comparison::make(settings_or_defaults()?)?;
    ensure!(compiled.launches < plain.launches, "nothing was fused on {device}. KERNWELD_LOG=info says why");
    Ok(format!("{} kernels ran in {} with the same bytes, on {device}", plain.launches, counted(compiled.launches)))
}

fn counted(launches: usize) -> String {
    kernweld_inspect::explanation::counted(launches, "launch", "launches")
}

fn clang() -> Result<String> {
    let (clang, libclc) = (kernweld_toolchain::find_clang()?, kernweld_toolchain::find_libclc()?);
    Ok(format!("{}, with {}", clang.display(), libclc.display()))
}
