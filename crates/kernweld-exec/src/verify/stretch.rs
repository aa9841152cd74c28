//! Runs of a plan's commands, each with the nodes that it stands for.

use crate::control::rebased;
use crate::snapshot::Snapshot;
use kernweld_device::{Command, KernelRef, Work};
use kernweld_graph::FlatNode;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

pub struct Stretch {
    /// With only the edges among them.
    pub commands: Vec<Command<KernelRef>>,
    /// In the graph's order.
    pub nodes: Vec<u32>,
    /// Whether it is one unit that was cut out.
    pub is_apart: bool,
    /// Whether it launches any generated kernel.
    pub fuses: bool,
}

/// Cuts out each unit that has a node for which `is_apart` holds.
pub fn cut(state: &Snapshot, commands: &[Command<KernelRef>], is_apart: impl Fn(u32) -> bool) -> Vec<Stretch> {
    let is_generated = |command: &Command<KernelRef>| match &command.work {
        Work::Kernel(launch) => !state.kernels.values().any(|kernel| Arc::ptr_eq(&kernel.code, &launch.kernel)),
        _ => false,
    };
    let mut runs: Vec<(Range<usize>, bool)> = Vec::new();
    for unit in units(commands) {
        let stands_apart = commands[unit.clone()].iter().flat_map(|command| &command.nodes).any(|&node| is_apart(node));
        match runs.last_mut() {
            Some((run, false)) if !stands_apart => run.end = unit.end,
            _ => runs.push((unit, stands_apart)),
        }
    }
    let mut placed = BTreeSet::new();
    let stretch = |(run, is_apart): (Range<usize>, bool)| {
        let commands = rebased(&commands[run.clone()], run.start);
        let mut nodes = Vec::from_iter(commands.iter().flat_map(|command| &command.nodes).copied());
        nodes.retain(|&node| placed.insert(node));
        nodes.sort_unstable();
        Stretch { fuses: commands.iter().any(is_generated), commands, nodes, is_apart }
    };
    runs.into_iter().map(stretch).collect()
}

/// The runs of commands that work only together. Most are one command. But launches that rely on a table lie between
/// two kernels that stand for no node: its check, and the launch that takes their place if that fails.
fn units<K>(commands: &[Command<K>]) -> Vec<Range<usize>> {
    let (mut units, mut start, mut is_open) = (Vec::new(), 0, false);
    for (end, command) in (1..).zip(commands) {
        is_open ^= command.nodes.is_empty() && matches!(command.work, Work::Kernel(_));
        if !is_open || end == commands.len() {
            units.push(std::mem::replace(&mut start, end)..end);
        }
    }
    units
}

/// Whether running the stretches' nodes in turn is a run of the graph. A launch that the plan has `absorbed` is added where
/// it can first run.
pub fn keep_order(state: &Snapshot, stretches: &mut [Stretch], absorbed: &[u32]) -> bool {
    let (graph, mut places) = (&state.graph, vec![None; state.graph.nodes.len()]);
    for (place, stretch) in stretches.iter().enumerate() {
        stretch.nodes.iter().for_each(|&node| places[node as usize] = Some(place));
    }
    for (node, what) in graph.nodes.iter().enumerate() {
        let earliest = graph.dependencies(node as u32).iter().map(|&before| places[before as usize]).max().flatten();
        let is_absorbed = absorbed.binary_search(&(node as u32)).is_ok();
        if *what == FlatNode::Work(Work::Empty) || is_absorbed && *what == FlatNode::Opaque {
            places[node] = earliest;
        } else if is_absorbed {
            let nodes = &mut stretches[*places[node].insert(earliest.unwrap_or(0))].nodes;
            nodes.insert(nodes.partition_point(|&before| before < node as u32), node as u32);
        } else if places[node].is_none() || places[node] < earliest {
            return false;
        }
    }
    true
}

#[test]
fn a_check_is_never_parted_from_the_launches_that_rely_on_it() {
    let command = |nodes: &[u32]| {
        let (grid, block, args, attributes) = ([1; 3], [1; 3], Arc::default(), Default::default());
        let launch = kernweld_graph::Launch { kernel: (), grid, block, shared_bytes: 0, args, attributes };
        Command { work: Work::Kernel(launch), after: Default::default(), nodes: nodes.into() }
    };
    let commands = [&[0][..], &[], &[1], &[2], &[], &[3]].map(command);
    assert_eq!(units(&commands), [0..1, 1..5, 5..6]);
}
