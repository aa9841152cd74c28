//! Runs of a plan's commands, each with the nodes that it stands for.

use crate::snapshot::Snapshot;
use kernweld_device::{Command, FlatGraph, KernelRef, Work};
use kernweld_graph::FlatNode;
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Stretch {
    /// With only the edges among them.
    pub commands: Vec<Command<KernelRef>>,
    /// In the graph's order.
    pub nodes: Vec<u32>,
    /// Whether it is one command that was cut out.
    pub is_apart: bool,
    /// Whether it launches any generated kernel.
    pub fuses: bool,
}

/// Cuts out each command that has a node for which `is_apart` holds.
pub fn cut(state: &Snapshot, commands: &[Command<KernelRef>], is_apart: impl Fn(u32) -> bool) -> Vec<Stretch> {
    let stands_apart = |command: &Command<KernelRef>| command.nodes.iter().any(|&node| is_apart(node));
    let is_generated = |command: &Command<KernelRef>| match &command.work {
        Work::Kernel(launch) => !state.kernels.values().any(|kernel| Arc::ptr_eq(&kernel.code, &launch.kernel)),
        _ => false,
    };
    let (mut first, mut placed) = (0, BTreeSet::new());
    let stretch = |run: &[Command<KernelRef>]| {
        let mut commands = run.to_vec();
        for command in &mut commands {
            command.after.retain(|edge| edge.from >= first);
            command.after.iter_mut().for_each(|edge| edge.from -= first);
        }
        first += run.len() as u32;
        let mut nodes = Vec::from_iter(run.iter().flat_map(|command| &command.nodes).copied());
        nodes.retain(|&node| placed.insert(node));
        nodes.sort_unstable();
        Stretch { commands, nodes, is_apart: stands_apart(&run[0]), fuses: run.iter().any(is_generated) }
    };
    commands.chunk_by(|one, next| !stands_apart(one) && !stands_apart(next)).map(stretch).collect()
}

/// Whether running the stretches' nodes in turn is a run of the graph.
pub fn keep_order(graph: &FlatGraph, stretches: &[Stretch]) -> bool {
    let mut places = vec![None; graph.nodes.len()];
    for (place, stretch) in stretches.iter().enumerate() {
        stretch.nodes.iter().for_each(|&node| places[node as usize] = Some(place));
    }
    for (node, what) in graph.nodes.iter().enumerate() {
        let earliest = graph.dependencies(node as u32).iter().map(|&before| places[before as usize]).max().flatten();
        if *what == FlatNode::Work(Work::Empty) {
            places[node] = earliest;
        } else if places[node].is_none() || places[node] < earliest {
            return false;
        }
    }
    true
}
