//! `kernweld check`: runs a program on the checked CPU device, and prints what is found as it goes.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use kernweld::Finding;

use crate::program::{Program, exit_code};

#[derive(clap::Args)]
pub struct Options {
    /// Print one line of JSON for each finding, and nothing else.
    #[arg(long)]
    json: bool,
    /// Write the findings to this file, and not to standard error.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    program: Program,
}

const POLL: Duration = Duration::from_millis(20);

/// The program's devices append their findings to a file, which serves its child processes too, and outlasts a crash.
pub fn run(Options { json, output, program }: Options) -> Result<ExitCode> {
    let mut out: Box<dyn Write> = match output {
        Some(path) => Box::new(File::create(&path).with_context(|| format!("cannot write {}", path.display()))?),
        None => Box::new(std::io::stderr()),
    };
    let folder = tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR")?;
    let path = std::path::absolute(folder.path().join("findings"))?;
    let mut command = program.command()?;
    command.env("KERNWELD_DEVICE", "cpu").env("KERNWELD_CHECK", &path);
    let mut program = command.spawn().with_context(|| program.cannot_run())?;

    let (mut log, mut line, mut count) = (None, Vec::new(), 0);
    let status = loop {
        let status = program.try_wait()?;
        log = log.or_else(|| File::open(&path).ok().map(BufReader::new));
        while let Some(log) = &mut log
            && log.read_until(b'\n', &mut line)? > 0
            && line.ends_with(b"\n")
        {
            let finding: Finding =
                serde_json::from_slice(&line).context("the program has another version of kernweld")?;
            let text = format!("kernweld: {finding}\n");
            out.write_all(if json { &line } else { text.as_bytes() }).context("cannot write a finding")?;
            line.clear();
            count += 1;
        }
        match status {
            Some(status) => break status,
            None => std::thread::sleep(POLL),
        }
    };
    match count {
        _ if log.is_none() => eprintln!("kernweld: nothing was checked, because the program opened no kernweld device"),
        _ if json => {}
        0 => eprintln!("kernweld: no findings"),
        1 => eprintln!("kernweld: 1 finding"),
        2..100 => eprintln!("kernweld: {count} findings"),
        _ => eprintln!("kernweld: {count} findings; at most 100 of a kind are shown"),
    }
    Ok(if count > 0 { ExitCode::FAILURE } else { exit_code(status) })
}
