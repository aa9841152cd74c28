//! NVIDIA's tools, from `PATH`, and the cores to run them on.

use anyhow::{Context, Result, ensure};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

/// The levels of `ptxas`. Lifted code is assembled at the last.
pub const LEVELS: [u8; 4] = [0, 1, 2, 3];

pub fn assemble(ptx: &str, sm: u32, level: u8) -> Result<Vec<u8>> {
    assemble_with(ptx, sm, level, &[])
}

fn assemble_with(ptx: &str, sm: u32, level: u8, options: &[&str]) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("in.ptx"), ptx)?;
    let (arch, level) = (format!("-arch=sm_{sm}"), format!("-O{level}"));
    run(Command::new("ptxas").current_dir(&folder).args(["in.ptx", "-o", "out.cubin", &arch, &level]).args(options))?;
    Ok(fs::read(folder.path().join("out.cubin"))?)
}

pub fn disassemble(cubin: &[u8]) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, cubin)?;
    run(Command::new("nvdisasm").args(["--print-code", "--print-line-info"]).arg(file.path()))
}

/// The machine code that comes of the lines of `ptx` that are `wanted`.
pub fn machine_code_of(ptx: &str, sm: u32, level: u8, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let mark = |line| match wanted(line) {
        true => format!(".loc 1 2 0\n{line}\n.loc 1 1 0\n"),
        false if line == "{" => "{\n.loc 1 1 0\n".to_owned(),
        false => format!("{line}\n"),
    };
    let marked = ptx.lines().map(mark).collect::<String>() + ".file 1 \"steps\"\n";
    let listing = disassemble(&assemble_with(&marked, sm, level, &["-lineinfo"])?)?;

    let (mut instructions, mut is_wanted) = (Vec::new(), false);
    for line in listing.lines().map(str::trim) {
        if line.starts_with("//## File") {
            is_wanted = line.ends_with("line 2");
        } else if is_wanted && line.starts_with("/*") {
            instructions.push(line.split_whitespace().collect::<Vec<_>>().join(" "));
        }
    }
    Ok(instructions)
}

/// What a command prints.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("{} is not on PATH", command.get_program().display()))?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    let complaint = complaints.lines().find(|line| !line.contains("warning")).unwrap_or("it said nothing");
    ensure!(output.status.success(), "{} failed: {complaint}", command.get_program().display());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Maps on all cores, and keeps the order.
pub fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let share = || std::iter::from_fn(take).map(|index| (index, work(&items[index]))).collect::<Vec<_>>();
    let mut done: Vec<_> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(share)).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    done.sort_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, result)| result).collect()
}
