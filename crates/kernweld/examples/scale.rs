//! Measures how time and memory grow with a graph's size, and that repeated use grows nothing.
//!
//! `cargo run --release --example scale` runs each case in a process of its own, with the settings of the environment.
//! Memory is the growth of the process's resident set, which Linux reports.

use kernweld::{Device, Graph, Kernel, LaunchShape, MemoryKind, Node, Operation, Stream};
use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PTX: &str = "
.version 7.0
.target sm_70
.address_size 64
.visible .entry add(.param .u64 cell, .param .u32 amount) {
    .reg .u32 %r<3>;
    .reg .u64 %a;
    ld.param.u64 %a, [cell];
    ld.param.u32 %r0, [amount];
    ld.global.u32 %r1, [%a];
    add.u32 %r2, %r1, %r0;
    st.global.u32 [%a], %r2;
    ret;
}";

struct Bench {
    device: Device,
    stream: Stream,
    kernel: Kernel,
    cells: u64,
    count: u32,
}

impl Bench {
    fn new(count: u32) -> Result<Bench> {
        let device = Device::from_env()?;
        let cells = device.allocate_bytes(4 * u64::from(count), MemoryKind::Device)?;
        // SAFETY: the memory is new, and the kernel is the one above.
        let module = unsafe { device.write_bytes(cells, &vec![0; 4 * count as usize]).and(device.load_ptx(PTX))? };
        Ok(Bench { stream: device.stream()?, kernel: module.kernel("add")?, device, cells, count })
    }

    fn add(&self, cell: u32, amount: u32) -> Result<Operation> {
        let (cell, one) = (self.cells + 4 * u64::from(cell), LaunchShape::linear(1, 1));
        // SAFETY: the cells are never freed, and nodes that share one are ordered.
        Ok(unsafe { Operation::raw_kernel(&self.kernel, one, &[&cell.to_ne_bytes(), &amount.to_ne_bytes()]) }?)
    }

    /// A chain adds to one cell, and a fan to a cell for each node.
    fn graph(&self, fan: bool, nodes: u32, amount: u32) -> Result<(Graph, Node)> {
        let graph = Graph::new();
        let root = graph.add(&self.add(0, amount)?, &[])?;
        (1..nodes).try_fold(root, |last, node| -> Result<Node> {
            Ok(graph.add(&self.add(if fan { node } else { 0 }, amount)?, &[if fan { root } else { last }])?)
        })?;
        Ok((graph, root))
    }

    fn check_total(&self, expected: u64) -> Result<()> {
        let mut bytes = vec![0; 4 * self.count as usize];
        // SAFETY: the default stream waits for the launches.
        unsafe { self.device.read_bytes(self.cells, &mut bytes)? };
        let total: u64 = bytes.as_chunks().0.iter().map(|&cell| u64::from(u32::from_ne_bytes(cell))).sum();
        if total == expected { Ok(()) } else { Err(format!("the cells add up to {total}, not {expected}").into()) }
    }
}

fn kibibytes(field: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).ok_or("no such field")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

/// The result, and the nanoseconds that it took for each of `count`.
fn timed<T>(count: u32, work: impl FnOnce() -> Result<T>) -> Result<(T, u128)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_nanos() / u128::from(count)))
}

fn size(shape: &str, nodes: u32) -> Result<()> {
    let (bench, fan) = (Bench::new(nodes)?, shape == "fan");
    bench.stream.submit(&bench.add(0, 0)?).and_then(|()| bench.stream.synchronize())?;
    let before = kibibytes("VmRSS:")?;
    let ((graph, _), build) = timed(nodes, || bench.graph(fan, nodes, 1))?;
    let (executable, instantiate) = timed(nodes, || Ok(graph.instantiate(&bench.device)?))?;
    let launch = || Ok(executable.launch(&bench.stream).and_then(|()| bench.stream.synchronize())?);
    let ((), first) = timed(nodes, launch)?;
    // The compiler's memory counts too, and so does that of each plan that is tried.
    let mut launches = 1;
    while !executable.is_settled() {
        std::thread::sleep(Duration::from_millis(20));
        launch()?;
        launches += 1;
    }
    let ((), settled) = timed(nodes, launch)?;
    let growth = |field| kibibytes(field).map(|now| now.saturating_sub(before) * 1024 / u64::from(nodes));
    let (kept, peak) = (growth("VmRSS:")?, growth("VmHWM:")?);
    let handles = graph.nodes();
    let set = |(node, &handle)| Ok(executable.set(handle, &bench.add(if fan { node } else { 0 }, 2)?)?);
    let ((), set) = timed(nodes, || (0..).zip(&handles).try_for_each(set))?;
    launch()?;
    println!("{shape:<6}{nodes:>9}{build:>8}{instantiate:>13}{first:>14}{settled:>16}{set:>6}{kept:>12}{peak:>12}");
    bench.check_total((launches + 3) * u64::from(nodes))
}

fn rounds(rounds: u32) -> Result<()> {
    let bench = Bench::new(1)?;
    print!("\ncreate, update, launch, destroy; resident KiB after each tenth of {rounds} rounds:\n ");
    for round in 1..=rounds {
        let (graph, root) = bench.graph(false, 3, 5)?;
        let executable = graph.instantiate(&bench.device)?;
        executable.update(&bench.graph(false, 3, 1)?.0)?;
        executable.set(root, &bench.add(0, 2)?)?;
        executable.launch(&bench.stream)?;
        drop((graph, executable));
        bench.stream.synchronize()?;
        if round % rounds.div_ceil(10) == 0 {
            print!(" {}", kibibytes("VmRSS:")?);
        }
    }
    println!();
    bench.check_total(4 * u64::from(rounds))
}

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [case, count] if case == "rounds" => rounds(count.parse()?),
        [case, count] if case == "chain" || case == "fan" => size(case, count.parse()?),
        [] => {
            println!("{}: nanoseconds and bytes, for each node", Device::from_env()?.info().name);
            println!(
                "shape     nodes   build  instantiate  first launch  settled launch   set  kept bytes  peak bytes"
            );
            let sizes = ["chain", "fan"].into_iter().flat_map(|shape| [[shape, "100000"], [shape, "1000000"]]);
            for case in sizes.chain([["rounds", "100000"]]) {
                if !Command::new(std::env::current_exe()?).args(case).status()?.success() {
                    return Err(format!("{} failed", case.join(" ")).into());
                }
            }
            Ok(())
        }
        _ => Err("usage: scale [chain|fan|rounds COUNT]".into()),
    }
}
