//! The program that an executable's plans are made from: its nodes, with the bodies of if and while nodes in line.
//!
//! A marker opens and closes each body. A device runs one that is nested by itself, so that is ordered with all the rest
//! of the body around it.

use super::Slot;
use crate::operation::{Action, Conditional};
use crate::{Device, Operation};
use kernweld_exec::{Branchings, OwnGraph};
use kernweld_graph::{BranchKind, Branching, Expansion, FlatGraph, FlatNode, MemoryStep, NodeId, Temporary};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Maps between an executable's flat nodes and those of its program. Without an if or a while they are the same.
pub(super) struct Inlining {
    /// The whole graph's comes first.
    scopes: Vec<Scope>,
    /// For each node of the program.
    origins: Vec<Origin>,
    /// For each flat node, the first that it has become.
    starts: Vec<u32>,
    /// The edges between the flat nodes.
    pub edges: Option<Arc<FlatGraph>>,
}

/// The whole graph, or a body at one place in it.
struct Scope {
    expansion: Arc<Expansion>,
    /// The if or while that holds it.
    holder: Option<Origin>,
}

#[derive(Clone, Copy)]
struct Origin {
    scope: u32,
    flat: u32,
    /// It is the marker that closes that node's body.
    is_end: bool,
}

struct Inliner {
    inlining: Inlining,
    graph: FlatGraph,
    branchings: Branchings,
    /// For each node of the program. A marker has that of its if or while.
    slots: Vec<Slot>,
}

/// The program of the nodes in `slots`, which `flat` has the edges of. If they hold no body, it has their work too.
pub(super) fn of(
    device: &Device,
    flat: Arc<FlatGraph>,
    expansion: &Arc<Expansion>,
    slots: &[Slot],
) -> (OwnGraph, Inlining) {
    let scopes = vec![Scope { expansion: expansion.clone(), holder: None }];
    let inlining = Inlining { scopes, origins: Vec::new(), starts: Vec::new(), edges: None };
    if slots.iter().all(|slot| body_of(&slot.operation).is_none()) {
        return (described(device, Arc::unwrap_or_clone(flat), Branchings::new(), slots), inlining);
    }
    let mut inliner =
        Inliner { inlining, graph: FlatGraph::default(), branchings: Branchings::new(), slots: Vec::new() };
    let mut ends = Vec::with_capacity(slots.len());
    for (node, slot) in (0..).zip(slots) {
        inliner.inlining.starts.push(inliner.slots.len() as u32);
        let after = flat.dependencies(node).iter().map(|&before| ends[before as usize]).collect();
        ends.push(inliner.add(Origin { scope: 0, flat: node, is_end: false }, slot, after));
    }
    let Inliner { inlining, graph, branchings, slots } = inliner;
    (described(device, graph, branchings, &slots), Inlining { edges: Some(flat), ..inlining })
}

fn described(device: &Device, graph: FlatGraph, branchings: Branchings, slots: &[Slot]) -> OwnGraph {
    let mut kernels = BTreeMap::new();
    for slot in slots {
        if let Action::Kernel(kernel, launch) = slot.operation.action() {
            kernels.entry(launch.kernel).or_insert_with(|| kernel.entry().loaded.clone());
        }
    }
    let has_calls = slots.iter().any(|slot| slot.call().is_some());
    let calls = slots.iter().filter(|_| has_calls).map(|slot| slot.call().cloned()).collect();
    let opaque_blocks = slots.iter().map(|slot| slot.blocks(device)).collect();
    OwnGraph { graph, kernels, calls, opaque_blocks, branchings, temporaries: temporaries((0..).zip(slots)) }
}

/// `slots` are each with its node of the program.
pub(super) fn temporaries<'a>(slots: impl Iterator<Item = (u32, &'a Slot)>) -> Vec<Temporary> {
    Temporary::all(slots.filter_map(|(node, slot)| match slot.operation.action() {
        Action::Memory(step) if step.frees => Some((node, MemoryStep::Free(step.address()))),
        Action::Memory(step) => Some((node, MemoryStep::Allocate(step.allocation.range.clone()))),
        _ => None,
    }))
}

pub(super) fn body_of(operation: &Operation) -> Option<&Arc<Conditional>> {
    if let Action::Conditional(conditional) = operation.action() { Some(conditional) } else { None }
}

impl Inliner {
    /// Adds a node with all that it holds, and gives the last of that.
    fn add(&mut self, origin: Origin, slot: &Slot, after: Vec<u32>) -> u32 {
        let first = self.push(origin, slot, after);
        let Some(conditional) = body_of(&slot.operation) else { return first };
        let (scope, expansion) = (self.inlining.scopes.len() as u32, conditional.expansion.clone());
        self.inlining.scopes.push(Scope { expansion, holder: Some(origin) });

        // All that comes after the latest marker follows it.
        let (mut marker, mut ends) = (first, Vec::new());
        for (flat, inner) in (0..).zip(&*conditional.slots.read()) {
            let is_nested = body_of(&inner.operation).is_some();
            let given = conditional.flat.dependencies(flat).iter().map(|&before| ends[before as usize]);
            let mut after = if is_nested { self.leaves(marker) } else { given.filter(|&it| it > marker).collect() };
            after.extend(after.is_empty().then_some(marker));
            let end = self.add(Origin { scope, flat, is_end: false }, inner, after);
            marker = if is_nested { end } else { marker };
            ends.push(end);
        }
        let last = self.push(Origin { is_end: true, ..origin }, slot, self.leaves(marker));
        let kind = if conditional.condition.repeats { BranchKind::While } else { BranchKind::If };
        self.branchings
            .insert(first, Branching { word: conditional.condition.address, kind, markers: vec![first, last] });
        last
    }

    fn push(&mut self, origin: Origin, slot: &Slot, after: Vec<u32>) -> u32 {
        self.inlining.origins.push(origin);
        self.slots.push(slot.clone());
        self.graph.push(slot.lower(), after)
    }

    /// The nodes from `marker` on that no other waits for.
    fn leaves(&self, marker: u32) -> Vec<u32> {
        let nodes = marker..self.graph.nodes.len() as u32;
        let mut leaves = Vec::from_iter(nodes.clone().map(Some));
        let awaited = nodes.skip(1).flat_map(|node| self.graph.dependencies(node));
        awaited.for_each(|&before| leaves[(before - marker) as usize] = None);
        leaves.into_iter().flatten().collect()
    }
}

impl Inlining {
    /// The first node of the program that a flat node has become.
    pub fn start(&self, flat: u32) -> u32 {
        self.starts.get(flat as usize).copied().unwrap_or(flat)
    }

    /// The flat node that a node of the program is, or lies in.
    pub fn outermost(&self, node: u32) -> u32 {
        self.outwards(node).last().map_or(node, |origin| origin.flat)
    }

    pub fn is_end(&self, node: u32) -> bool {
        self.origins.get(node as usize).is_some_and(|origin| origin.is_end)
    }

    /// A node of the program, and then each if and while that holds it.
    fn outwards(&self, node: u32) -> impl Iterator<Item = Origin> {
        let own = self.origins.get(node as usize).copied().unwrap_or(Origin { scope: 0, flat: node, is_end: false });
        std::iter::successors(Some(own), |origin| self.scopes[origin.scope as usize].holder)
    }

    /// The children, ifs and whiles that lead to a node of the program, and then the node itself.
    pub fn path(&self, node: u32) -> Vec<NodeId> {
        let parts = self.outwards(node).map(|origin| self.scopes[origin.scope as usize].expansion.path(origin.flat));
        Vec::from_iter(parts).into_iter().rev().flatten().collect()
    }

    /// What a node of the program does, unless the body that it was in has been replaced by a smaller one.
    pub fn operation(&self, slots: &[Slot], node: u32) -> Option<Operation> {
        let mut inwards = Vec::from_iter(self.outwards(node)).into_iter().rev().map(|origin| origin.flat as usize);
        let outermost = slots[inwards.next()?].operation.clone();
        inwards.try_fold(outermost, |holder, flat| Some(body_of(&holder)?.slots.read().get(flat)?.operation.clone()))
    }
}

/// Whether the program for `old` becomes that for `new` by a change of what its nodes do.
pub(super) fn differs_only_in_work(old: &Conditional, new: &Conditional) -> bool {
    let (old_slots, new_slots) = (old.slots.read_recursive(), new.slots.read_recursive());
    let is_alike = |(node, (was, now)): (u32, (&Slot, &Slot))| {
        old.flat.dependencies(node) == new.flat.dependencies(node)
            && match (body_of(&was.operation), body_of(&now.operation)) {
                (Some(was), Some(now)) => differs_only_in_work(was, now),
                (was, now) => was.is_none() && now.is_none(),
            }
    };
    (old.condition, old_slots.len()) == (new.condition, new_slots.len())
        && (0..).zip(old_slots.iter().zip(new_slots.iter())).all(is_alike)
}

/// Tells the plans what a slot does, whose first node is `node`, and gives the node after its last.
pub(super) fn set_work(plans: &mut kernweld_exec::Executable, node: u32, slot: &Slot) -> u32 {
    if let Some(conditional) = body_of(&slot.operation) {
        return conditional.slots.read().iter().fold(node + 1, |node, inner| set_work(plans, node, inner)) + 1;
    }
    if let Action::Kernel(kernel, launch) = slot.operation.action()
        && !plans.has_kernel(launch.kernel)
    {
        plans.add_kernel(launch.kernel, kernel.entry().loaded.clone());
    }
    if let Some(call) = slot.call() {
        plans.set_call(node, call);
    }
    if let FlatNode::Work(work) = slot.lower() {
        plans.set_work(node, work);
    }
    node + 1
}
