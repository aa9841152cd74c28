//! `kernweld run`: runs a CUDA program with a stand-in for the driver first on its library path.

mod cache;
mod driver;
mod stand_in;

use std::env;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use kernweld::internal::REPORT_VARIABLE;
use kernweld_inspect::verification::Verdict;
use kernweld_lift::Disassembler;

use crate::program::exit_code;
use crate::runtime::SHARED_LIBRARY;
pub use cache::StandIn;
pub use driver::find_driver;

#[derive(clap::Args)]
pub struct Options {
    /// At exit, print what was gained, and what stops more.
    #[arg(long)]
    report: bool,
    /// Print the report as one line of JSON for each process.
    #[arg(long)]
    json: bool,
    /// Compare plans with their graphs on the program's own data, and fail if they differ or none is compared.
    #[arg(long)]
    verify: bool,
    /// A program that uses NVIDIA's CUDA, and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Becomes the program, so that its output, signals and exit status are its own. Only to verify does it stay
/// and wait.
pub fn run(Options { report, json, verify, command }: Options) -> Result<ExitCode> {
    kernweld::Settings::from_env()?;
    let form = if json { Some("json") } else { report.then_some("1") };
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).envs(form.map(|form| (REPORT_VARIABLE, form)));
    if let Err(why) = put_under_stand_in(&mut program) {
        eprintln!("kernweld: the program runs unchanged: {why:#}");
    }
    let outcome = if verify { run_verified(program) } else { Err(program.exec().into()) };
    outcome.with_context(|| format!("cannot run {}", command[0].display()))
}

/// The program and its children append their comparisons to one file.
fn run_verified(mut program: Command) -> Result<ExitCode> {
    let log = tempfile::NamedTempFile::new().context("cannot make a temporary file; check TMPDIR")?;
    let status = program.env("KERNWELD_VERIFY", std::path::absolute(log.path())?).status()?;
    let mut verdict = Verdict::default();
    for line in BufReader::new(log).lines() {
        verdict.add(serde_json::from_str(&line?).context("its log of comparisons is damaged")?);
    }
    eprintln!("{verdict}");
    Ok(if verdict.is_clean() || !status.success() { exit_code(status) } else { ExitCode::FAILURE })
}

/// Makes `program` find the stand-in in place of the driver.
pub fn put_under_stand_in(program: &mut Command) -> Result<()> {
    program.envs(variables(&StandIn::get()?)?);
    Ok(())
}

/// For `kernweld.enable()`: prints the runtime's path, and then each variable's name and value, parted by zero bytes.
pub fn print_environment() -> Result<()> {
    kernweld::Settings::from_env()?;
    let stand_in = StandIn::get()?;
    let variables = variables(&stand_in)?.into_iter().flat_map(|(name, value)| [name.into(), value]);
    let fields = Vec::from_iter([stand_in.folder.join(SHARED_LIBRARY).into_os_string()].into_iter().chain(variables));
    Ok(stdout().write_all(&Vec::from_iter(fields.iter().map(|field| field.as_bytes())).join(&0))?)
}

fn variables(stand_in: &StandIn) -> Result<Vec<(&'static str, OsString)>> {
    let others = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let ours = (!stand_in.is_in_use).then(|| stand_in.folder.clone());
    let mut all =
        vec![("LD_LIBRARY_PATH", env::join_paths(ours.into_iter().chain(others.iter().flat_map(env::split_paths)))?)];
    // The program would not know to look among the packages that were installed with this command.
    all.extend(Disassembler::find().map(|found| (Disassembler::VARIABLE, found.program().into())));
    Ok(all)
}
