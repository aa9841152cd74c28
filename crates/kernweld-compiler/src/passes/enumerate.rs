//! Replaces inexact footprints by what the kernels' threads are found to touch, when their addresses are worked out one by
//! one. Both kinds cover all that is touched, so which nodes get this decides only how much is fused.

use crate::compilation::{Call, Needs, Node, Role};
use crate::footprint::{Access, Budget, Footprint, Precision, Reach, Slice, coalesce};
use crate::kernel::summary::AccessKind;
use crate::{MemoryMap, parallel};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Steps of single threads, for one node and for the graph. A step takes about a nanosecond.
const NODE_STEPS: u64 = 1 << 26;
const GRAPH_STEPS: u64 = 1 << 30;
const GRAPH_RUNS: usize = 1 << 19;
/// Steps in the time of one access's analysis.
const STEPS_PER_EFFORT: u64 = 1000;

/// Enumerates the nodes that may touch far fewer bytes than their summaries say, where some node writes those bytes.
pub fn loose(nodes: &mut [Node], memory: &MemoryMap) {
    let accesses = nodes.iter().flat_map(|node| &node.footprint).flat_map(|footprint| &footprint.accesses);
    let written = coalesce(accesses.filter(|it| it.kind != AccessKind::Read).map(|it| it.shape.hull.clone()).collect());
    let matters = |Access { shape, precision, .. }: &Access| {
        let next = written.get(written.partition_point(|it| it.end <= shape.hull.start));
        *precision == Precision::Loose && next.is_some_and(|next| next.start < shape.hull.end)
    };
    sharpen(nodes, memory, |_, access| matters(access));
}

/// Enumerates the nodes that have one grid and seem to share bytes across blocks, unless both summaries are exact. If each
/// block's bytes are its own after all, they can be chained. Says whether any footprint has changed.
pub fn unowned(nodes: &mut [Node], needs: &[Needs], memory: &MemoryMap) -> bool {
    let grid = |node: &Node| {
        node.fusable().filter(|it| node.role == Role::InChains && it.blocks() > 1).map(|it| it.launch.grid)
    };
    let is_exact =
        |node: &Node| node.footprint.iter().flat_map(|it| &it.accesses).all(|it| it.precision == Precision::Exact);
    let mut is_wanted = vec![false; nodes.len()];
    for (later, needs) in needs.iter().enumerate().filter(|(_, needs)| needs.is_exact) {
        for earlier in needs.after.iter().filter(|edge| edge.1 == Reach::Grid).map(|edge| edge.0 as usize) {
            let pair = [&nodes[earlier], &nodes[later]];
            let may_chain = pair.iter().flat_map(|it| &it.footprint).all(|it| it.everything.is_none());
            if may_chain && grid(pair[0]).is_some() && grid(pair[0]) == grid(pair[1]) && !pair.into_iter().all(is_exact)
            {
                (is_wanted[earlier], is_wanted[later]) = (true, true);
            }
        }
    }
    sharpen(nodes, memory, |node, access| is_wanted[node] && access.precision != Precision::Enumerated)
}

/// Enumerates every node that is not exact.
pub fn inexact(nodes: &mut [Node], memory: &MemoryMap) {
    sharpen(nodes, memory, |_, access| access.precision != Precision::Exact);
}

/// A footprint that some nodes share.
struct Shared<'a> {
    call: &'a Call<'a>,
    footprint: &'a Footprint,
    nodes: Vec<usize>,
}

/// Enumerates each node that has an access which is wanted and can be found, and says whether there were any.
fn sharpen(nodes: &mut [Node], memory: &MemoryMap, is_wanted: impl Fn(usize, &Access) -> bool) -> bool {
    let (mut slices, mut distinct) = (FxHashMap::default(), IndexMap::new());
    let key = |call: &Call| Arc::as_ptr(&call.analysis).addr();
    for (index, node) in nodes.iter().enumerate() {
        let (Some(call), Some(footprint)) = (&node.call, &node.footprint) else { continue };
        let mut can_find = |site| slices.entry(key(call)).or_insert_with(|| Slice::of(&call.analysis)).knows(site);
        if footprint.instructions.is_none()
            && footprint.accesses.iter().any(|it| is_wanted(index, it) && can_find(it.site))
        {
            let shared = Shared { call, footprint, nodes: Vec::new() };
            distinct.entry(Arc::as_ptr(footprint)).or_insert(shared).nodes.push(index);
        }
    }

    // Each gets a share in proportion to the least that it needs, since loops may need any number of times that.
    let least = |it: &Shared| slices[&key(it.call)].least_steps(&it.call.launch);
    let mut left = GRAPH_STEPS;
    let affordable = |it: &Shared| least(it) <= NODE_STEPS.min(left) && (left -= least(it), true).1;
    let chosen: Vec<_> = distinct.into_values().filter(affordable).collect();
    let (spent, runs) =
        ((GRAPH_STEPS - left).max(1), GRAPH_RUNS / chosen.iter().map(|it| it.nodes.len()).sum::<usize>().max(1));
    let sharpened =
        parallel::map(&chosen, (spent / STEPS_PER_EFFORT) as usize, |it @ Shared { call, footprint, .. }| {
            let budget = Budget { steps: least(it).saturating_mul(GRAPH_STEPS / spent).min(NODE_STEPS), runs };
            let found = slices[&key(call)].enumerate(&call.analysis, &call.launch, &call.known(), footprint, budget)?;
            Some((Arc::new(footprint.sharpened(found, &call.analysis, memory)?), it.nodes.clone()))
        });
    let mut has_changed = false;
    for (footprint, users) in sharpened.into_iter().flatten() {
        users.into_iter().for_each(|user: usize| nodes[user].footprint = Some(footprint.clone()));
        has_changed = true;
    }
    has_changed
}
