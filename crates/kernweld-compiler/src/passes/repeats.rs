//! Drops a launch that would only write again what an earlier one has written.
//!
//! The two have the same code, shape and arguments. The kernel has no atomics and reads nothing that it writes, so what it
//! writes is a function of what it reads. Every node between them follows the one before, and none of those writes a
//! byte that the first read or wrote. A node beside them that did would be in a race with one of the two.

use crate::compilation::{Call, Node, Region};
use crate::footprint::{Footprint, coalesce};
use crate::kernel::summary::AccessKind;
use kernweld_graph::FlatGraph;
use std::collections::VecDeque;
use std::ops::Range;

/// How many launches are remembered.
const MAX_FRESH: usize = 8;

/// A launch whose results still stand.
struct Fresh {
    node: u32,
    /// What it read and wrote, sorted.
    touched: Vec<Range<u64>>,
}

/// Makes the repeats of a region empty nodes.
pub fn drop(graph: &FlatGraph, nodes: &mut [Node], region: &Region) {
    let (mut fresh, mut previous) = (VecDeque::<Fresh>::new(), None);
    for &index in &region.nodes {
        let node = &nodes[index as usize];
        if graph.dependencies(index) != previous.replace(index).as_slice() || node.touches_everything() {
            fresh.clear();
        }
        let Some(footprint) = node.footprint.clone() else { continue };
        let is_same = |it: &&Fresh| nodes[it.node as usize].fusable().zip(repeatable(node)).is_some_and(are_same);
        if let Some(first) = fresh.iter().find(is_same).map(|it| it.node as usize) {
            nodes[first].is_pinned = true;
            nodes[index as usize] = Node::absorbed();
            continue;
        }
        let written = hulls(&footprint, |kind| kind != AccessKind::Read);
        fresh.retain(|it| !overlap(&it.touched, &written));
        if repeatable(node).is_some() && !overlap(&hulls(&footprint, |kind| kind == AccessKind::Read), &written) {
            fresh.truncate(MAX_FRESH - 1);
            fresh.push_front(Fresh { node: index, touched: hulls(&footprint, |_| true) });
        }
    }
}

fn repeatable<'a>(node: &'a Node) -> Option<&'a Call<'a>> {
    let call = node.fusable().filter(|call| !call.is_updated && call.conditions.is_empty())?;
    let is_plain = call.analysis.summary.sites.iter().all(|site| site.kind != AccessKind::Update);
    let is_known = node.footprint.iter().all(|it| it.everything.is_none() && it.vague_read().is_none());
    (is_plain && is_known && !call.analysis.effects.depends_on_timing).then_some(call)
}

/// Bytes of the arguments that the code never reads may differ.
fn are_same((first, second): (&Call, &Call)) -> bool {
    let shape = |Call { launch, .. }: &Call| (launch.kernel, launch.grid, launch.block, launch.shared_bytes);
    let pieces = &first.analysis.pieces;
    let mut read = pieces.all.iter().chain(&first.analysis.folded);
    shape(first) == shape(second)
        && read.all(|piece| piece.value(&first.launch.args) == piece.value(&second.launch.args))
        && (!pieces.are_indexed || first.launch.args == second.launch.args)
}

fn hulls(footprint: &Footprint, is_wanted: impl Fn(AccessKind) -> bool) -> Vec<Range<u64>> {
    coalesce(footprint.accesses.iter().filter(|it| is_wanted(it.kind)).map(|it| it.shape.hull.clone()).collect())
}

fn overlap(sorted: &[Range<u64>], others: &[Range<u64>]) -> bool {
    others.iter().any(|range| {
        sorted.get(sorted.partition_point(|it| it.end <= range.start)).is_some_and(|next| next.start < range.end)
    })
}
