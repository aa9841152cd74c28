//! Measures how compiling grows with the graph: `cargo run --release -p kernweld-compiler --example compile_time`.
//!
//! Each graph is one stream's capture, and all strategies are compiled. The time is the best of three.

use kernweld_compiler::{Allocation, Kernel, Kernels, Level, MemoryMap, Options, Strategy, Target};
use kernweld_graph::{FlatGraph, FlatNode, KernelId, Launch, Work};
use std::sync::Arc;
use std::time::Instant;

/// `to[i] = from[i] + from[i + shift]`.
const KERNEL: &str = ".version 7.0\n.target sm_70\n.address_size 64
    .entry sum(.param .u64 to, .param .u64 from, .param .u32 shift) {
      .reg .b32 %i, %x, %y; .reg .b64 %p, %q;
      mov.u32 %i, %ctaid.x; mov.u32 %x, %ntid.x; mov.u32 %y, %tid.x; mad.lo.s32 %i, %i, %x, %y;
      ld.param.u64 %p, [from]; mad.wide.s32 %p, %i, 4, %p; ld.param.u32 %y, [shift]; mad.wide.s32 %q, %y, 4, %p;
      ld.global.u32 %x, [%p]; ld.global.u32 %y, [%q]; add.u32 %x, %x, %y;
      ld.param.u64 %p, [to]; mad.wide.s32 %p, %i, 4, %p; st.global.u32 [%p], %x; ret;
    }";
const ARENA: u64 = 0x7000_0000_0000;
const TILE_BYTES: u64 = 2048;

/// The tiles that the `index`th node writes and reads, and its shift in words.
type Shape = fn(u64) -> (u64, u64, u32);

const SHAPES: [(&str, Shape); 4] = [
    ("independent", |index| (2 * index, 2 * index + 1, 0)),
    ("elementwise chain", |index| (index + 1, index, 0)),
    ("stencil over 100 tiles", |index| (index + 102, index, 512)),
    ("random", |index| (2 * (index * 7919 % 5003), 2 * (index * index % 4999) + 1, 512)),
];

fn graph(nodes: u64, shape: Shape) -> FlatGraph {
    let mut graph = FlatGraph::default();
    for (to, from, shift) in (0..nodes).map(shape) {
        let [to, from] = [to, from].map(|tile| (ARENA + tile * TILE_BYTES).to_le_bytes());
        let (args, attributes) = ([&to[..], &from, &shift.to_le_bytes()].concat().into(), Default::default());
        let launch =
            Launch { kernel: KernelId(0), grid: [2, 1, 1], block: [256, 1, 1], shared_bytes: 0, args, attributes };
        graph.push(FlatNode::Work(Work::Kernel(launch)), (graph.nodes.len() as u32).checked_sub(1));
    }
    graph
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let kernel = Kernel::new(Arc::new(kernweld_ptx::parse(KERNEL)?), "sum".into(), Arc::default());
    let (kernels, mut memory) = (Kernels::from([(KernelId(0), Arc::new(kernel))]), MemoryMap::default());
    memory.insert(Allocation { range: ARENA..ARENA + (1 << 30), host_visible: false });
    let target = Target { sm: Some(90), processors: 132, shared_bytes: 227 << 10 };
    let options = Options::new(Level::Full, target);
    for (name, shape) in SHAPES {
        let mut best = [f64::INFINITY; 2];
        let mut launches = Vec::new();
        for (best, nodes) in best.iter_mut().zip([10_000, 100_000]) {
            let graph = graph(nodes, shape);
            for _ in 0..3 {
                let start = Instant::now();
                let plans = kernweld_compiler::compile(&graph, &kernels, &memory, &options, &Strategy::ALL)?;
                launches = plans.map(|(_, plan)| plan.launches()).collect();
                *best = best.min(start.elapsed().as_secs_f64());
            }
        }
        let [small, large] = best;
        println!(
            "{name}: 10,000 nodes {small:.3} s, 100,000 nodes {large:.3} s ({:.1}x), launches {launches:?}",
            large / small
        );
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    status
        .lines()
        .filter_map(|line| line.strip_prefix("VmHWM:"))
        .for_each(|peak| println!("peak memory: {}", peak.trim()));
    Ok(())
}
