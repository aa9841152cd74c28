//! The `kernweld` command.

mod cc;
mod check;
mod demo;
mod devices;
mod doctor;
mod explain;
mod program;
mod record;
mod run;
mod runtime;
mod sdk;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Runs CUDA and HIP graphs as a few fused launches.
#[derive(Parser)]
#[command(name = "kernweld", version)]
enum Command {
    /// Build HIP or CUDA source, with hipcc's or nvcc's flags.
    Cc,
    /// Run a program on the CPU with every access checked, and report races and other mistakes.
    Check(check::Options),
    /// List the devices, with a star on the one that programs will use.
    Devices,
    /// Run a small simulation node for node and compiled, and compare the two.
    Demo,
    /// Check that all is in place for `kernweld run`, and say how to mend what is not.
    Doctor,
    /// Print what `kernweld.enable()` needs.
    #[command(hide = true)]
    Environment,
    /// Run a program, and describe how each of its graphs is compiled; or plan a recording.
    Explain(explain::Options),
    /// Run a CUDA program as it is, with its graphs compiled.
    Run(run::Options),
    /// Run a program, and write a timeline of its graphs' launches.
    Trace(record::Trace),
    /// Run a program, and save its graphs with their kernels and memory.
    Record(record::Record),
    /// Run a recording's code, and compare its results with the recorded ones.
    Replay(record::Replay),
    /// Write the headers, libraries, hipcc, CMake package and pkg-config file for an existing build.
    Sdk {
        /// Where to write them.
        folder: PathBuf,
    },
}

fn run() -> Result<ExitCode> {
    // A compiler's flags follow no convention that clap knows.
    let arguments: Vec<OsString> = std::env::args_os().collect();
    match &arguments[..] {
        [program, rest @ ..] if sdk::COMPILER_NAMES.iter().any(|name| Path::new(program).ends_with(name)) => {
            cc::run(rest, Path::new(program).ends_with("nvcc"))?
        }
        [_, command, rest @ ..] if command == "cc" => cc::run(rest, false)?,
        _ => match Command::parse() {
            Command::Cc => cc::run(&[], false)?,
            Command::Check(options) => return check::run(options),
            Command::Devices => devices::run()?,
            Command::Demo => demo::run()?,
            Command::Doctor => return doctor::run(),
            Command::Environment => run::print_environment()?,
            Command::Explain(options) => return explain::run(options),
            Command::Trace(options) => return record::trace(options),
            Command::Record(options) => return record::record(options),
            Command::Replay(options) => return record::replay(options),
            Command::Run(options) => return run::run(options),
            Command::Sdk { folder } => sdk::run(&folder)?,
        },
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        if !error.is::<kernweld_toolchain::Failed>() {
            eprintln!("kernweld: {error:#}");
        }
        ExitCode::FAILURE
    })
}
