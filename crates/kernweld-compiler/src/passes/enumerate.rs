//! Replaces inexact footprints by what the kernels' threads are found to touch, when their addresses are worked out one by
//! one. Both kinds cover all that is touched, so which nodes get this decides only how much is fused.

use crate::compilation::{Call, Needs, Node, Role};
use crate::footprint::{Access, Budget, Footprint, Precision, Reach, Slice, coalesce};
use crate::kernel::summary::AccessKind;
use crate::{MemoryMap, parallel};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// Steps of single threads, for one node and for the graph. A step takes about a nanosecond.
const NODE_STEPS: u64 = 1 << 26;
const GRAPH_STEPS: u64 = 1 << 30;
const GRAPH_RUNS: usize = 1 << 19;
/// Steps in the time of one access's analysis.
const STEPS_PER_EFFORT: u64 = 1000;

/// Enumerates the nodes that may touch far fewer bytes than their summaries say, where some node writes those bytes.
pub fn loose(nodes: &mut [Node], memory: &MemoryMap) {
    let written = written(nodes);
    sharpen(nodes, memory, &written, |_, access| access.precision == Precision::Loose && reaches(&written, access));
}

fn written(nodes: &[Node]) -> Vec<Range<u64>> {
    let accesses = nodes.iter().flat_map(|node| &node.footprint).flat_map(|footprint| &footprint.accesses);
    let writes = accesses.filter(|it| it.kind != AccessKind::Read && it.doubt.is_none());
    coalesce(writes.map(|it| it.shape.hull.clone()).collect())
}

/// Whether it matters just which bytes an access touches: some may be written, or its bounds are in question.
fn reaches(written: &[Range<u64>], Access { shape, is_contained, .. }: &Access) -> bool {
    let next = written.get(written.partition_point(|it| it.end <= shape.hull.start));
    !is_contained || next.is_some_and(|next| next.start < shape.hull.end)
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
    let written = written(nodes);
    sharpen(nodes, memory, &written, |node, access| is_wanted[node] && access.precision != Precision::Enumerated)
}

/// Enumerates every node that is not exact.
pub fn inexact(nodes: &mut [Node], memory: &MemoryMap) {
    let all = 0..u64::MAX;
    sharpen(nodes, memory, &[all], |_, access| access.precision != Precision::Exact);
}

/// A footprint that some nodes share.
struct Shared<'a> {
    call: &'a Call<'a>,
    footprint: &'a Footprint,
    slice: Arc<Slice>,
    nodes: Vec<usize>,
}

/// Enumerates each node that has an access which is wanted and can be found, and says whether there were any.
/// Its accesses that reach nothing `written` stay as they are.
fn sharpen(
    nodes: &mut [Node],
    memory: &MemoryMap,
    written: &[Range<u64>],
    is_wanted: impl Fn(usize, &Access) -> bool,
) -> bool {
    let (mut slices, mut distinct) = (FxHashMap::default(), IndexMap::new());
    for (index, node) in nodes.iter().enumerate() {
        let (Some(call), Some(footprint)) = (&node.call, &node.footprint) else { continue };
        let wanted = || footprint.accesses.iter().filter(|access| is_wanted(index, access));
        if footprint.instructions.is_some() || wanted().next().is_none() {
            continue;
        }
        let mut sites = vec![false; call.analysis.summary.sites.len()];
        footprint.accesses.iter().for_each(|access| sites[access.site as usize] |= reaches(written, access));
        let slice = slices.entry((Arc::as_ptr(&call.analysis).addr(), sites));
        let slice = slice.or_insert_with_key(|key| Arc::new(Slice::of(&call.analysis, &key.1))).clone();
        if wanted().any(|access| slice.knows(access.site)) {
            let shared = Shared { call, footprint, slice, nodes: Vec::new() };
            distinct.entry(Arc::as_ptr(footprint)).or_insert(shared).nodes.push(index);
        }
    }

    // Each gets a share in proportion to the least that it needs, since loops may need any number of times that.
    let least = |it: &Shared| it.slice.least_steps(&it.call.launch);
    let mut left = GRAPH_STEPS;
    let affordable = |it: &Shared| least(it) <= NODE_STEPS.min(left) && (left -= least(it), true).1;
    let chosen: Vec<_> = distinct.into_values().filter(affordable).collect();
    let (spent, runs) =
        ((GRAPH_STEPS - left).max(1), GRAPH_RUNS / chosen.iter().map(|it| it.nodes.len()).sum::<usize>().max(1));
    let sharpened =
        parallel::map(&chosen, (spent / STEPS_PER_EFFORT) as usize, |it @ Shared { call, footprint, .. }| {
            let budget = Budget { steps: least(it).saturating_mul(GRAPH_STEPS / spent).min(NODE_STEPS), runs };
            let found = it.slice.enumerate(&call.analysis, &call.launch, &call.known(), footprint, budget)?;
            Some((Arc::new(footprint.sharpened(found, &call.analysis, memory)?), it.nodes.clone()))
        });
    let mut has_changed = false;
    for (footprint, users) in sharpened.into_iter().flatten() {
        users.into_iter().for_each(|user: usize| nodes[user].footprint = Some(footprint.clone()));
        has_changed = true;
    }
    has_changed
}
