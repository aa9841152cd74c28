//! `kernweld explain`: runs a program with its runtime set to describe each graph.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Options {
    /// Plan for this GPU, such as sm_90, and run that plan on the CPU.
    #[arg(long = "for", value_name = "GPU", value_parser = known_gpu)]
    gpu: Option<String>,
    /// Print one line of JSON for each graph.
    #[arg(long)]
    json: bool,
    /// A program built with kernweld, and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

const PLAN_FOR: &str = "KERNWELD_PLAN_FOR";

fn known_gpu(name: &str) -> kernweld::Result<String> {
    kernweld::internal::settings_from(|variable| (variable == PLAN_FOR).then(|| name.into())).map(|_| name.into())
}

/// Becomes the program, so that its output, signals and exit status are its own. Returns only if it cannot start.
pub fn run(Options { gpu, json, command }: Options) -> Result<()> {
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).env("KERNWELD_EXPLAIN", if json { "json" } else { "text" });
    if let Some(gpu) = gpu {
        program.env("KERNWELD_DEVICE", "cpu").env(PLAN_FOR, gpu);
    }
    Err(program.exec()).with_context(|| format!("cannot run {}", command[0].display()))
}
