//! The pipeline, one pass a file.
//!
//! What holds for every strategy is worked out once: [`nodes`] lowers and analyses each node, [`regions`] cuts the graph
//! at the nodes that may block, [`watched`] pins what runs beside a polling kernel, and [`dependencies`] finds the true
//! order within each region. Then, for each strategy,
//! [`chains`] picks the nodes that share a block, [`program`] lays each chain out, [`waves`] gathers chains into
//! launches, [`packing`] thins out large grids, [`slots`] decides where arguments live, and [`commands`] emits and links
//! the launches.

pub mod chains;
pub mod commands;
pub mod cost;
pub mod dependencies;
pub mod lower;
pub mod nodes;
pub mod packing;
pub mod program;
pub mod regions;
pub mod slots;
pub mod watched;
pub mod waves;

use crate::{GaveUp, Kernels, MemoryMap, Options, Plan, Strategy};
use kernweld_graph::FlatGraph;

/// Larger graphs keep their plain plan.
const MAX_NODES: usize = 1 << 18;
/// Bounds the time that the driver spends assembling one plan's kernels.
const MAX_INSTRUCTIONS: usize = 200_000;

/// A graph, analysed.
pub struct Compilation<'a> {
    pub graph: &'a FlatGraph,
    pub options: &'a Options,
    pub lowering: lower::Lowering,
    pub nodes: Vec<nodes::Node<'a>>,
    /// In a topological order.
    pub regions: Vec<regions::Region>,
    /// For each node, the nodes of its region that it really has to wait for.
    pub needs: Vec<dependencies::Needs>,
    /// The regions whose dependencies would have taken too long to find.
    pub unrefined: Vec<usize>,
}

impl<'a> Compilation<'a> {
    pub fn new(
        graph: &'a FlatGraph,
        kernels: &'a Kernels,
        memory: &MemoryMap,
        options: &'a Options,
    ) -> Result<Self, GaveUp> {
        if graph.nodes.len() > MAX_NODES {
            return Err(GaveUp(format!(
                "it has {} nodes, and the compiler takes at most {MAX_NODES}",
                graph.nodes.len()
            )));
        }
        let (lowering, mut nodes) = nodes::analyse(graph, kernels, memory, options)?;
        let mut regions = regions::cut(graph, &nodes);
        watched::keep_order(graph, kernels, &mut nodes, &mut regions);
        let (needs, unrefined) = dependencies::find(graph, &nodes, &regions, options.level);
        Ok(Compilation { graph, options, lowering, nodes, regions, needs, unrefined })
    }

    /// The windows of each region: two strategies that agree on these give the same plan.
    pub fn windows(&self, strategy: Strategy) -> Vec<Vec<chains::Window>> {
        self.regions.iter().map(|region| chains::windows(self, region, strategy)).collect()
    }

    /// `None` if the plan would have too much code.
    pub fn plan(&self, windows: &[Vec<chains::Window>]) -> Option<Plan> {
        let mut programs = program::Programs::default();
        let launches: Vec<_> = self
            .regions
            .iter()
            .zip(windows)
            .map(|(region, windows)| waves::gather(self, region, windows, &mut programs))
            .collect();
        let layouts = slots::assign(&programs, &launches);
        commands::link(self, &programs, &layouts, &launches, MAX_INSTRUCTIONS)
    }
}
