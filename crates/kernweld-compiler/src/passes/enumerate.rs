//! Replaces inexact footprints by what the kernels' threads are found to touch, when their addresses are worked out one by
//! one. Both kinds cover all that is touched, so which nodes get this decides only how much is fused.
//!
//! It is worth the time where an inexact access may conflict with another node's. That node is enumerated too, so that
//! the owners of their bytes can be compared.

use crate::compilation::{Call, Node};
use crate::footprint::{Access, Budget, Footprint, Slice, coalesce};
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    WhereItMatters,
    WhereInexact,
}

/// A footprint that some nodes share.
struct Shared<'a> {
    call: &'a Call<'a>,
    footprint: &'a Footprint,
    nodes: Vec<usize>,
}

pub fn sharpen(nodes: &mut [Node], memory: &MemoryMap, wanted: Wanted) {
    let mut distinct = IndexMap::new();
    for (index, node) in nodes.iter().enumerate() {
        if let (Some(call), Some(footprint)) = (&node.call, &node.footprint) {
            let shared = Shared { call, footprint, nodes: Vec::new() };
            distinct.entry(Arc::as_ptr(footprint)).or_insert(shared).nodes.push(index);
        }
    }
    let distinct: Vec<_> = distinct.into_values().collect();
    let mut slices = FxHashMap::default();
    let chosen = choose(&distinct, &mut slices, wanted);
    let slice = |call: &Call| &slices[&Arc::as_ptr(&call.analysis).addr()];

    // Each gets a share in proportion to the least that it needs, since loops may need any number of times that.
    let least = |it: &Shared| slice(it.call).least_steps(&it.call.launch);
    let mut left = GRAPH_STEPS;
    let affordable =
        |it: &&Shared| least(it) <= NODE_STEPS && left.checked_sub(least(it)).inspect(|&rest| left = rest).is_some();
    let chosen: Vec<_> = chosen.into_iter().filter(affordable).collect();
    let spent = (GRAPH_STEPS - left).max(1);
    let runs = GRAPH_RUNS / chosen.iter().map(|it| it.nodes.len()).sum::<usize>().max(1);
    let sharpened = parallel::map(&chosen, (spent / STEPS_PER_EFFORT) as usize, |it| {
        let budget = Budget { steps: least(it).saturating_mul(GRAPH_STEPS / spent).min(NODE_STEPS), runs };
        let found =
            slice(it.call).enumerate(&it.call.analysis, &it.call.launch, &it.call.known(), it.footprint, budget)?;
        Some((Arc::new(it.footprint.sharpened(found, &it.call.analysis, memory)?), it.nodes.clone()))
    });
    for (footprint, users) in sharpened.into_iter().flatten() {
        users.into_iter().for_each(|user: usize| nodes[user].footprint = Some(footprint.clone()));
    }
}

/// The footprints to enumerate, the inexact ones first. The slices of their kernels are added to `slices`.
fn choose<'a>(all: &'a [Shared<'a>], slices: &mut FxHashMap<usize, Slice>, wanted: Wanted) -> Vec<&'a Shared<'a>> {
    let mut can_find = |it: &Shared, access: &Access| {
        let analysis = &it.call.analysis;
        slices.entry(Arc::as_ptr(analysis).addr()).or_insert_with(|| Slice::of(analysis)).knows(access.site)
    };
    let hulls = |keeps: &mut dyn FnMut(&Shared, &Access) -> bool| {
        let accesses = all.iter().flat_map(|it| it.footprint.accesses.iter().map(move |access| (it, access)));
        coalesce(accesses.filter(|(it, access)| keeps(it, access)).map(|it| it.1.shape.hull.clone()).collect())
    };
    let written = hulls(&mut |_, access| access.kind != AccessKind::Read);
    let matters = |access: &Access| wanted == Wanted::WhereInexact || overlaps(&written, &access.shape.hull);
    let unsure = hulls(&mut |it, access| !access.is_exact && matters(access) && can_find(it, access));
    let mut chosen: Vec<_> = all
        .iter()
        .filter(|it| {
            let mut accesses = it.footprint.accesses.iter();
            accesses.any(|access| matters(access) && overlaps(&unsure, &access.shape.hull) && can_find(it, access))
        })
        .collect();
    chosen.sort_by_key(|it| it.footprint.accesses.iter().all(|access| access.is_exact));
    chosen
}

fn overlaps(sorted: &[Range<u64>], range: &Range<u64>) -> bool {
    sorted.get(sorted.partition_point(|it| it.end <= range.start)).is_some_and(|next| next.start < range.end)
}
