//! `kernweld run`: runs a CUDA program with a stand-in for the driver first on its library path.
//!
//! The stand-in is made for the driver at hand, so that it defines no symbol that the driver lacks. It is kept in the
//! user's cache, in a folder with links to the two libraries that it depends on.

mod stand_in;

use std::ffi::{CStr, OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use kernweld::internal::{DRIVER_LINK, REPORT_VARIABLE};
use kernweld_inspect::verification::Verdict;

use crate::program::exit_code;

#[derive(clap::Args)]
pub struct Options {
    /// At exit, print what became of each graph.
    #[arg(long)]
    report: bool,
    /// Compare plans with their graphs on the program's own data, and fail if they differ or none is compared.
    #[arg(long)]
    verify: bool,
    /// A program that uses NVIDIA's CUDA, and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Becomes the program, so that its output, signals and exit status are its own. Only to verify does it stay
/// and wait.
pub fn run(Options { report, verify, command }: Options) -> Result<ExitCode> {
    kernweld::Settings::from_env()?;
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).envs(report.then_some((REPORT_VARIABLE, "1")));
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
    let others = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let folders = stand_in()?.into_iter().chain(others.iter().flat_map(env::split_paths));
    program.env("LD_LIBRARY_PATH", env::join_paths(folders)?);
    Ok(())
}

/// The driver that a program would load, or the stand-in.
fn find_driver() -> Result<PathBuf> {
    // SAFETY: loading NVIDIA's driver starts nothing, and `dladdr` fills in a string on success.
    let path = unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        ensure!(!library.is_null(), "no NVIDIA driver is installed: libcuda.so.1 cannot be loaded");
        let mut found = std::mem::zeroed::<libc::Dl_info>();
        ensure!(libc::dladdr(libc::dlsym(library, c"cuInit".as_ptr()), &mut found) != 0, "libcuda.so.1 has no cuInit");
        CStr::from_ptr(found.dli_fname)
    };
    Ok(std::path::absolute(OsStr::from_bytes(path.to_bytes()))?)
}

fn driver_link() -> &'static OsStr {
    OsStr::from_bytes(DRIVER_LINK.to_bytes())
}

/// The stand-in's folder, or `None` if this process is already running under one.
fn stand_in() -> Result<Option<PathBuf>> {
    let (driver, command) = (find_driver()?, env::current_exe()?);
    if driver.with_file_name(driver_link()).exists() {
        return Ok(None);
    }
    let mut key = DefaultHasher::new();
    for file in [&driver, &command] {
        let about = file.metadata()?;
        (file, about.len(), about.modified()?).hash(&mut key);
    }
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let all = configured
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no cache folder: set XDG_CACHE_HOME")?
        .join("kernweld/run");
    let folder = all.join(format!("{:016x}", key.finish()));
    if !folder.exists() {
        let staging = fs::create_dir_all(&all).and_then(|()| tempfile::tempdir_in(&all));
        let staging = staging.with_context(|| format!("cannot write to {}: set XDG_CACHE_HOME", all.display()))?;
        build(staging.path(), &driver, &command)?;
        // Another process may have been first.
        fs::rename(staging.path(), &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(Some(folder))
}

fn build(folder: &Path, driver: &Path, command: &Path) -> Result<()> {
    let library = stand_in::library(&fs::read(driver)?).with_context(|| format!("cannot read {}", driver.display()))?;
    fs::write(folder.join("libcuda.so.1"), library)?;
    // An installation that has the runtime beside the command need not link it again.
    match command.ancestors().nth(2).map(|root| root.join("lib/libkernweld.so")).filter(|installed| installed.exists())
    {
        Some(installed) => symlink(installed, folder.join("libkernweld.so"))?,
        None => {
            crate::sdk::link_shared_library(folder)?;
            fs::remove_file(folder.join("libkernweld.a"))?;
        }
    }
    symlink(driver, folder.join(driver_link()))?;
    Ok(symlink("libcuda.so.1", folder.join("libcuda.so"))?)
}
