//! Internal to kernweld, with no stable API: compiles a graph into a plan of fused launches.
#![forbid(unsafe_code)]

pub mod apart;
mod compilation;
mod cost;
mod emit;
mod footprint;
mod guards;
mod input;
mod kernel;
mod lower;
mod memo;
mod obstacle;
mod parallel;
mod passes;
mod plan;
mod program;
pub mod segments;
mod slots;
mod tidy;

pub use guards::{Binding, Blame, Guards, Lessons, Locate, Patched};
pub use input::*;
pub use lower::is_answer;
pub use memo::Memo;
pub use obstacle::Obstacle;
pub use plan::*;
pub use slots::releases_early;

use kernweld_graph::{FlatGraph, FlatNode, Launch, Work};
use std::ops::Range;
use std::sync::Arc;

/// Why a graph keeps its plain plan.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct GaveUp(pub String);

impl GaveUp {
    fn turned_off() -> GaveUp {
        GaveUp("fusing is turned off".into())
    }
}

/// The plan that runs a graph node for node: each command stands for exactly one node.
pub fn plain(graph: &FlatGraph) -> Plan {
    let (segments, queues) = segments::cut(plain_items(graph));
    Plan { segments, queues, ..Plan::default() }
}

/// What the plain plan's segments are cut from.
pub fn plain_items(graph: &FlatGraph) -> Vec<segments::Item> {
    let item = |(node, flat): (u32, &FlatNode)| {
        let after = graph.dependencies(node).iter().map(|&from| Edge { from, kind: EdgeKind::Full }).collect();
        match flat {
            FlatNode::Work(work) => {
                segments::Item::Command(Command { work: as_it_is(work), after, nodes: [node].into_iter().collect() })
            }
            FlatNode::Opaque => segments::Item::Single { node, after },
        }
    };
    (0..).zip(&graph.nodes).map(item).collect()
}

/// One plan for each of `strategies` that differs from those before it, each made when the iterator reaches it.
/// A pure function of its arguments.
pub fn compile<'a>(
    graph: &'a FlatGraph,
    kernels: &'a Kernels,
    memory: &'a MemoryMap,
    options: &'a Options,
    strategies: &'a [Strategy],
) -> Result<impl Iterator<Item = (Strategy, Plan)> + 'a, GaveUp> {
    if options.level == Level::Plain {
        return Err(GaveUp::turned_off());
    }
    let compilation = passes::analyse(graph, kernels, memory, options)?;
    let mut tried = Vec::new();
    Ok(strategies.iter().filter_map(move |&strategy| {
        let outline = Some(passes::outline(&compilation, strategy)).filter(|outline| !tried.contains(outline))?;
        let plan = passes::plan(&compilation, &outline);
        tried.push(outline);
        Some((strategy, plan?))
    }))
}

/// The bytes of global memory that a launch may touch, and those that it may write, each sorted and disjoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prediction {
    pub reads: Vec<Range<u64>>,
    pub writes: Vec<Range<u64>>,
}

/// What the compiler takes a launch to touch, or `None` for "anything".
pub fn predict(launch: &Launch, kernel: &Arc<Kernel>, memory: &MemoryMap) -> Option<Prediction> {
    const MAX_RUNS: u64 = 1 << 16;
    let (mut graph, kernels) = (FlatGraph::default(), [(launch.kernel, kernel.clone())].into());
    graph.push(FlatNode::Work(Work::Kernel(Launch { attributes: Default::default(), ..launch.clone() })), []);
    let target = Target { sm: None, processors: 1, shared_bytes: 0 };
    let options = Options::new(Level::Full, target);
    let node = passes::footprints(&graph, &kernels, memory, &options).ok()?.pop()?;
    let touches = node.footprint.filter(|it| it.everything.is_none())?.touches(MAX_RUNS, |_| true);
    let updates = |touch: &&footprint::Touch| touch.writes;
    let ranges =
        |touches: Vec<&footprint::Touch>| footprint::coalesce(touches.iter().map(|it| it.range.clone()).collect());
    Some(Prediction {
        reads: ranges(touches.iter().collect()),
        writes: ranges(touches.iter().filter(updates).collect()),
    })
}
