//! `kernweld demo`: runs one simulation node for node and compiled, and compares the two.

mod strings;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kernweld::{Compile, Device, Level, MemoryKind, Settings};
use strings::{KERNELS, POINTS, STEPS, STRINGS, State};

/// The first half of the launches warms up, and the second is timed.
const LAUNCHES: usize = 100;

pub struct Outcome {
    pub launches: usize,
    median: Duration,
    bytes: Vec<u8>,
}

/// The simulation's two runs, whose results are right.
pub struct Comparison {
    pub device: String,
    pub plain: Outcome,
    pub compiled: Outcome,
}

fn bytes_of(strings: &[State]) -> Vec<u8> {
    strings.iter().flatten().flatten().flat_map(|value| value.to_ne_bytes()).collect()
}

fn simulate(device: &Device) -> Result<Outcome> {
    let mut bytes = bytes_of(&strings::plucked());
    let (memory, stream) = (device.allocate_bytes(bytes.len() as u64, MemoryKind::Device)?, device.stream()?);
    // SAFETY: the memory has the strings' size, and only the graph uses it until its last launch has finished.
    let graph = unsafe { device.write_bytes(memory, &bytes).and_then(|()| strings::capture(device, &stream, memory))? };
    let executable = graph.instantiate(device)?;
    let mut times = Vec::new();
    for _ in 0..LAUNCHES {
        let start = Instant::now();
        executable.launch(&stream)?;
        stream.synchronize()?;
        times.push(start.elapsed());
    }
    let launches = executable.launches();
    // SAFETY: every launch has finished, and there are no more.
    unsafe { device.read_bytes(memory, &mut bytes).and_then(|()| device.free_bytes(memory))? };
    let timed = &mut times[LAUNCHES / 2..];
    timed.sort_unstable();
    Ok(Outcome { launches, median: timed[timed.len() / 2], bytes })
}

impl Comparison {
    pub fn make(mut settings: Settings) -> Result<Comparison> {
        settings.compile = Compile::Wait;
        let mut open = |level| {
            settings.level = level;
            Device::open(&settings)
        };
        let (plain, compiled) = (open(Level::Plain)?, open(Level::Full)?);
        let (device, plain, compiled) = (plain.info().name.clone(), simulate(&plain)?, simulate(&compiled)?);

        let mut expected = strings::plucked();
        (0..LAUNCHES).for_each(|_| strings::advance(&mut expected));
        ensure!(plain.bytes == bytes_of(&expected), "the graph's result differs from that of plain Rust loops");
        ensure!(compiled.bytes == plain.bytes, "the compiled graph's result differs from the plain graph's");
        Ok(Comparison { device, plain, compiled })
    }
}

pub fn run() -> Result<()> {
    let Comparison { device, plain, compiled } = Comparison::make(Settings::from_env()?)?;
    let mut out = std::io::stdout();
    writeln!(out, "{STRINGS} plucked strings of {POINTS} points, on {device}.")?;
    writeln!(
        out,
        "One graph of {KERNELS} small kernels takes {STEPS} time steps, and is launched {LAUNCHES} times.\n"
    )?;
    writeln!(out, "{:<14}{:>9}{:>14}", "", "launches", "median time")?;
    for (name, outcome) in [("node for node", &plain), ("compiled", &compiled)] {
        writeln!(out, "{name:<14}{:>9}{:>11.1} µs", outcome.launches, outcome.median.as_secs_f64() * 1e6)?;
    }
    writeln!(out, "\nCompiled, it runs {:.1}× as fast.", plain.median.div_duration_f64(compiled.median))?;
    writeln!(out, "All {} bytes agree with each other, and with plain Rust loops.", plain.bytes.len())?;
    Ok(())
}
