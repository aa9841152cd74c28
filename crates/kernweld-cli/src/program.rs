//! The program that a tool runs.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use kernweld_inspect::recording::MAGIC;

#[derive(clap::Args)]
pub struct Program {
    /// A program built with kernweld and its arguments, or a recording.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn is_recording(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
}

impl Program {
    /// The file, if it is a recording with no arguments.
    pub fn recording(&self) -> Option<&Path> {
        let [only] = &self.command[..] else { return None };
        Some(only.as_ref()).filter(|path| is_recording(path))
    }

    pub fn command(&self) -> Result<Command> {
        let (first, rest) = (&self.command[0], &self.command[1..]);
        let mut command = Command::new(first);
        if is_recording(first.as_ref()) {
            command = Command::new(std::env::current_exe()?);
            command.args(["replay", "--quiet", "--"]).arg(first);
        }
        command.args(rest);
        Ok(command)
    }

    pub fn cannot_run(&self) -> String {
        format!("cannot run {}", self.command[0].display())
    }

    /// Runs `command`, whose runtime is to write the file that each variable names. If one is not written, the error
    /// says `why`, unless the program itself failed.
    pub fn run_for(&self, mut command: Command, files: &[(&str, PathBuf)], why: &str) -> Result<ExitCode> {
        let version = |path: &Path| path.metadata().ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec()));
        for (variable, path) in files {
            let path = std::path::absolute(path)?;
            let name = path.display();
            ensure!(path.is_file() || !path.exists(), "cannot write {name}: it is not a plain file");
            ensure!(path.parent().is_some_and(Path::is_dir), "cannot write {name}: its folder does not exist");
            command.env(variable, path);
        }
        let before: Vec<_> = files.iter().map(|(_, path)| version(path)).collect();
        let status = command.status().with_context(|| self.cannot_run())?;
        if let Some(((_, path), _)) = files.iter().zip(before).find(|((_, path), before)| version(path) == *before) {
            let complaint = format!("{} was not written: {why}", path.display());
            if status.success() {
                bail!(complaint);
            }
            eprintln!("kernweld: {complaint}");
        }
        Ok(exit_code(status))
    }
}

/// As a shell gives it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
