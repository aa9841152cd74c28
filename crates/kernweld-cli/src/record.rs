//! `kernweld trace`, `kernweld record` and `kernweld replay`.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kernweld::{Compile, Device, Difference, Recording, Settings};

use crate::program::{Program, exit_code};

#[derive(clap::Args)]
pub struct Trace {
    /// The timeline to write, which Perfetto opens.
    #[arg(short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    program: Program,
}

#[derive(clap::Args)]
pub struct Record {
    /// The recording to write, or with --all a folder for them.
    #[arg(short, value_name = "FILE")]
    output: PathBuf,
    /// The graph to save, as `explain` numbers them. By default, the first to be launched.
    #[arg(long, value_name = "N")]
    graph: Option<u64>,
    /// Save every graph at its first launch, up to 1,000 from each process.
    #[arg(long, conflicts_with = "graph")]
    all: bool,
    /// Save none of the memory's contents. The file can be explained, and not replayed.
    #[arg(long)]
    no_data: bool,
    #[command(flatten)]
    program: Program,
}

#[derive(clap::Args)]
pub struct Replay {
    /// A recording. Replaying it runs its code, so take one only from those whose programs you would run.
    file: PathBuf,
    /// Accept memory that differs if, as floats, |a - b| <= T * max(|a|, |b|, 1).
    #[arg(long, value_name = "T", value_parser = tolerance)]
    tolerance: Option<f64>,
    /// Apply the tolerance to doubles in place of floats.
    #[arg(long, requires = "tolerance")]
    doubles: bool,
    /// Then time this many launches.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    time: Option<u32>,
    /// Only run it, for the tools that take a recording in place of a program.
    #[arg(long, hide = true)]
    quiet: bool,
}

/// How many of the allocations that differ are listed.
const MOST_LISTED: usize = 20;

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0).ok_or("write a number such as 1e-4")
}

pub fn trace(Trace { output, program }: Trace) -> Result<ExitCode> {
    program.run_for(program.command()?, &[("KERNWELD_TRACE", output)], "the program launched no graph with kernweld")
}

pub fn record(Record { output, graph, all, no_data, program }: Record) -> Result<ExitCode> {
    let mut command = program.command()?;
    command.envs(graph.map(|graph| ("KERNWELD_GRAPH", graph.to_string())));
    // The program may be one of CUDA's. With no driver it cannot be, and a graph that is missed is complained of below.
    let _ = crate::run::put_under_stand_in(&mut command);
    command.envs(no_data.then_some(("KERNWELD_RECORD_NO_DATA", "1")));
    if all {
        record_all(command, &program, &output)
    } else {
        program.run_for(command, &[("KERNWELD_RECORD", output)], "no launch of that graph was saved")
    }
}

fn record_all(mut command: Command, program: &Program, folder: &Path) -> Result<ExitCode> {
    let cannot_write = || format!("cannot write to the folder {}", folder.display());
    std::fs::create_dir_all(folder).with_context(cannot_write)?;
    let count_files = || folder.read_dir().map(Iterator::count).with_context(cannot_write);
    let before = count_files()?;
    command.env("KERNWELD_RECORD", std::path::absolute(folder)?).env("KERNWELD_RECORD_ALL", "1");
    let status = command.status().with_context(|| program.cannot_run())?;
    ensure!(
        count_files()? > before || !status.success(),
        "nothing was written in {}: no graph was saved",
        folder.display()
    );
    Ok(exit_code(status))
}

/// Text from a file, which must not steer the terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn replay(options: Replay) -> Result<ExitCode> {
    let recording = Recording::open(&options.file)?;
    recording.omissions().iter().for_each(|omission| eprintln!("kernweld: {}", plain(omission)));
    recording.failure().iter().for_each(|why| eprintln!("kernweld: the recorded launch failed: {}", plain(why)));
    let mut settings = Settings::from_env()?;
    settings.compile = Compile::Wait;
    let device = Device::open(&settings)?;
    // SAFETY: to replay a file is to run it as a program, as the help says.
    let mut replay = unsafe { recording.load(&device) }?;
    if let moved @ [first, ..] = replay.moved_allocations() {
        eprintln!(
            "kernweld: {} of its allocations, the first at {first:#x}, cannot have their recorded addresses here. Pointers to \
             them are moved along, but one that is unaligned or kept in parts will go astray. Another run may find them free",
            moved.len()
        );
    }
    replay.run()?;
    if options.quiet {
        return Ok(ExitCode::SUCCESS);
    }

    println!("recorded on {}, replayed on {}", plain(recording.device_name()), device.info().name);
    let differences = if recording.failure().is_some() { Vec::new() } else { replay.compare()? };
    let error = |difference: &Difference| if options.doubles { difference.f64_error } else { difference.f32_error };
    let floats = if options.doubles { "doubles" } else { "floats" };
    for difference @ Difference { address, variable, bytes, first, .. } in differences.iter().take(MOST_LISTED) {
        let name = variable.as_deref().map_or(format!("the allocation at {address:#x}"), plain);
        println!("  {name}: {bytes} bytes differ, from offset {first}; as {floats}, by {:.1e}", error(difference));
    }
    let accepted = differences.iter().all(|difference| options.tolerance.is_some_and(|most| error(difference) <= most));
    match (differences.len(), accepted) {
        _ if recording.failure().is_some() => println!("no failure this time, and no results to compare"),
        (0, _) => println!("same bytes"),
        (_, true) => println!("within the tolerance"),
        (count, false) => println!("different results in {count} of its allocations"),
    }
    if !accepted && let kernels @ [first, ..] = &replay.unrepeatable_kernels()[..] {
        println!(
            "atomics can explain that: {} of its kernels, the first being {}, add floats or take turns in an order that \
             differs from run to run. --tolerance accepts differences in rounding",
            kernels.len(),
            plain(first)
        );
    }

    if let Some(launches) = options.time {
        let timed = |_| {
            let start = Instant::now();
            replay.run().map(|()| start.elapsed())
        };
        let mut times = (0..launches).map(timed).collect::<Result<Vec<Duration>, _>>()?;
        times.sort();
        println!("launch and wait: {:.1} µs, the median of {launches}", times[times.len() / 2].as_secs_f64() * 1e6);
    }
    Ok(if accepted { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
