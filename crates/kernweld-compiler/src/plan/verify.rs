//! The invariants of a plan:
//!
//! - segments and commands wait only for earlier ones, and use queues and kernels that exist;
//! - every node that does something is in just one command, or if it is opaque has a segment of its own, unless
//!   it is absorbed;
//! - a command that is not fused is its one node's own work;
//! - a dependent launch is a fused kernel that waits, after a kernel;
//! - each dependency that the report lists is kept, by a path of edges or within one command;
//! - every varying value has a place inside the arena.

use super::*;
use kernweld_graph::{FlatGraph, FlatNode};
use rustc_hash::FxHashSet;

/// A segment, and a command of it.
type Home = (u32, u32);

fn require(holds: bool, what: impl FnOnce() -> String) -> Result<(), String> {
    holds.then_some(()).ok_or_else(what)
}

/// Whether `to` leads back to `from`, which is the lower.
fn leads_back<I: Iterator<Item = u32>>(to: u32, from: u32, before: impl Fn(u32) -> I) -> bool {
    let (mut pending, mut seen) = (vec![to], FxHashSet::default());
    while let Some(at) = pending.pop() {
        if at == from {
            return true;
        }
        pending.extend(before(at).filter(|&earlier| earlier >= from && seen.insert(earlier)));
    }
    false
}

impl Plan {
    /// Says which invariant does not hold, of a plan for `graph`.
    pub fn verify(&self, graph: &FlatGraph) -> Result<(), String> {
        let mut homes: Vec<Option<Home>> = vec![None; graph.nodes.len()];
        let mut house = |node: u32, home: Home| {
            let is_first = homes.get_mut(node as usize).is_some_and(|known| known.replace(home).is_none());
            require(is_first, || format!("node {node} runs twice, or does not exist"))
        };
        for (index, Segment { queue, after, body }) in (0..).zip(&self.segments) {
            require(*queue < self.queues && after.iter().all(|&it| it < index), || {
                format!("segment {index} is misplaced")
            })?;
            match body {
                SegmentBody::Single(node) => house(*node, (index, 0))?,
                SegmentBody::Commands(commands) => {
                    for (at, command) in (0..).zip(commands) {
                        command.nodes.iter().try_for_each(|&node| house(node, (index, at)))?;
                        self.verify_command(graph, commands, at)
                            .map_err(|what| format!("c{at} of segment {index} {what}"))?;
                    }
                }
            }
        }
        for (node, (home, flat)) in homes.iter().zip(&graph.nodes).enumerate() {
            let is_absorbed = self.report.absorbed.binary_search(&(node as u32)).is_ok();
            require(home.is_some() || is_absorbed || *flat == FlatNode::Work(Work::Empty), || {
                format!("node {node} never runs")
            })?;
        }
        for &(earlier, later) in &self.report.dependencies {
            let is_kept = homes[earlier as usize].zip(homes[later as usize]).is_none_or(|(a, b)| self.orders(a, b));
            require(is_kept, || format!("node {later} does not wait for node {earlier}"))?;
        }
        require(self.guards.arena_bytes() <= self.arena.len(), || "a slot lies outside the arena".into())
    }

    fn verify_command(&self, graph: &FlatGraph, commands: &[Command], at: u32) -> Result<(), String> {
        let command = &commands[at as usize];
        let fused = |command: &Command| match &command.work {
            Work::Kernel(launch) if let Code::Fused(index) = launch.kernel => Some(index as usize),
            _ => None,
        };
        let waits = |command: &Command| {
            fused(command)
                .and_then(|index| self.kernels.get(index))
                .is_some_and(|it| it.text.contains("griddepcontrol.wait"))
        };
        require(command.after.iter().all(|edge| edge.from < at), || "waits for a later command".into())?;
        let mut overlapped = command.after.iter().filter(|edge| edge.kind == EdgeKind::Dependent);
        let is_safe =
            overlapped.all(|edge| waits(command) && matches!(commands[edge.from as usize].work, Work::Kernel(_)));
        require(is_safe, || "is a dependent launch, but does not wait or follows no kernel".into())?;
        match (fused(command), &command.nodes[..]) {
            (Some(index), nodes) => {
                let is_work = |&node: &u32| graph.nodes[node as usize] != FlatNode::Opaque;
                require(index < self.kernels.len() && nodes.iter().all(is_work), || "fuses what it cannot".into())
            }
            (None, []) => require(command.work == Work::Empty, || "does work that no node asked for".into()),
            (None, nodes) => {
                let is_same = |&node: &u32| matches!(&graph.nodes[node as usize], FlatNode::Work(it) if as_it_is(it) == command.work);
                require(nodes.len() == 1 && nodes.iter().all(is_same), || "is not its node's own work".into())
            }
        }
    }

    fn orders(&self, earlier: Home, later: Home) -> bool {
        match &self.segments[later.0 as usize].body {
            SegmentBody::Commands(commands) if earlier.0 == later.0 => {
                leads_back(later.1, earlier.1, |at| commands[at as usize].after.iter().map(|edge| edge.from))
            }
            _ => leads_back(later.0, earlier.0, |at| self.segments[at as usize].after.iter().copied()),
        }
    }
}
