//! Replaces the user's edges within a region by the orderings that the footprints need.
//!
//! Nodes are taken level by level of the user's graph, against a map from each byte to its last writers and to its
//! readers since. An ancestor is always on an earlier level, so every conflict that the user ordered stays ordered,
//! directly or through the writers between. Nodes of one level never see each other, so no path grows longer than the
//! user's longest.

use crate::Level;
use crate::compilation::{Needs, Node, Region, Role, Written};
use crate::footprint::{Owner, Reach, Touch};
use kernweld_graph::FlatGraph;
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// A region's strided accesses are told apart run by run, up to about this many runs in all.
const RUNS: u64 = 1 << 20;
const MIN_RUNS_PER_ACCESS: u64 = 64;
/// The search gives up after this many steps for each run, and this many more, and the user's edges stand.
const STEPS_PER_RUN: i64 = 32;
const SPARE_STEPS: i64 = 1 << 20;
/// An empty node with more dependencies than this stays, as a join.
const MAX_BYPASS: usize = 32;

/// Each node's needs, and the regions in which the search gave up.
pub fn find(graph: &FlatGraph, nodes: &[Node], regions: &[Region], level: Level) -> (Vec<Needs>, Vec<usize>) {
    let mut needs = vec![Needs::default(); nodes.len()];
    let mut unrefined = Vec::new();
    for (index, region) in regions.iter().enumerate() {
        let inside = |node: u32| graph.dependencies(node).iter().filter(|it| region.nodes.binary_search(it).is_ok());
        for &node in &region.nodes {
            let after =
                |&it: &u32| needs[it as usize].rank + u32::from(!matches!(nodes[it as usize].role, Role::Empty));
            needs[node as usize].rank = inside(node).map(after).max().unwrap_or(0);
        }
        if level == Level::Full {
            if refine(nodes, region, &mut needs) {
                continue;
            }
            unrefined.push(index);
        }
        for &node in &region.nodes {
            let through = |&it: &u32| match &needs[it as usize] {
                Needs { is_dropped: true, after, .. } => after.clone(),
                _ => smallvec::smallvec![(it, Reach::Grid)],
            };
            let after = tidy(inside(node).flat_map(through).collect());
            let is_dropped = matches!(nodes[node as usize].role, Role::Empty) && after.len() <= MAX_BYPASS;
            needs[node as usize] = Needs { after, is_dropped, is_exact: false, ..needs[node as usize] };
        }
    }
    (needs, unrefined)
}

/// Each node once, with its furthest reach.
fn tidy(mut after: Vec<(u32, Reach)>) -> SmallVec<[(u32, Reach); 3]> {
    after.sort_unstable_by(|a, b| b.cmp(a));
    after.dedup_by_key(|edge| edge.0);
    after.into_iter().collect()
}

/// Finds the needs of a region whose ranks are known from its footprints. If it says no, they are left part done.
pub fn refine(nodes: &[Node], region: &Region, needs: &mut [Needs]) -> bool {
    // Each block's bytes are many more runs than a node's, and so may be too many where a node's are not.
    let is_by_block =
        region.nodes.iter().flat_map(|&it| &nodes[it as usize].footprint).any(|it| !it.enumerated.is_empty());
    search(nodes, region, true, needs).is_some() || is_by_block && search(nodes, region, false, needs).is_some()
}

fn search(nodes: &[Node], region: &Region, by_block: bool, needs: &mut [Needs]) -> Option<()> {
    let mut order = region.nodes.clone();
    order.sort_by_key(|&node| needs[node as usize].rank);
    let limit = runs_per_access(nodes, region);
    let mut history = History { spans: BTreeMap::from([(0, Span::default())]), users: Vec::new(), steps: SPARE_STEPS };
    let levels: Vec<_> = order.chunk_by(|&a, &b| needs[a as usize].rank == needs[b as usize].rank).collect();
    for (level, members) in (1..).zip(levels) {
        let touches: Vec<_> =
            members.iter().map(|&node| touches(&nodes[node as usize], &region.written, limit, by_block)).collect();
        for (&node, touches) in members.iter().zip(&touches) {
            history.steps += STEPS_PER_RUN * touches.len() as i64;
            let mut after = Vec::new();
            touches.iter().try_for_each(|touch| history.conflicts(touch, &mut after))?;
            let is_dropped = matches!(nodes[node as usize].role, Role::Empty);
            needs[node as usize] = Needs { after: tidy(after), is_dropped, is_exact: true, ..needs[node as usize] };
        }
        // Writes go first: they forget the readers before them, but must not forget this level's.
        for writes in [true, false] {
            for (&node, touches) in members.iter().zip(&touches) {
                touches
                    .iter()
                    .filter(|touch| touch.writes == writes)
                    .try_for_each(|touch| history.record(node, level, touch))?;
            }
        }
    }
    Some(())
}

pub fn runs_per_access(nodes: &[Node], region: &Region) -> u64 {
    let footprints = region.nodes.iter().flat_map(|&node| &nodes[node as usize].footprint);
    let accesses: usize = footprints.map(|footprint| footprint.accesses.len()).sum();
    (RUNS / accesses.max(1) as u64).max(MIN_RUNS_PER_ACCESS)
}

pub fn touches(node: &Node, written: &Written, limit: u64, by_block: bool) -> Vec<Touch> {
    let Some(footprint) = &node.footprint else { return Vec::new() };
    let mut touches = footprint.touches(limit, |range| written.may_reach(range));
    if !by_block {
        touches.iter_mut().for_each(|touch| touch.owner = touch.owner.by_rule());
        Touch::join(&mut touches);
    }
    let conditions = node.call.iter().flat_map(|call| &call.conditions);
    touches.extend(conditions.map(|it| Touch { range: it.bytes(), writes: false, owner: Owner::default() }));
    // Whatever others can see touches every byte, and must stay on its side of a trap.
    if node.call.as_ref().is_some_and(|call| call.analysis.effects.may_trap) {
        touches.push(Touch { range: 0..1, writes: false, owner: Owner::default() });
    }
    touches
}

/// Who has used each byte.
struct History {
    /// By start: each reaches to the next.
    spans: BTreeMap<u64, Span>,
    /// Linked lists that share their tails, so that splitting a span copies nothing.
    users: Vec<User>,
    steps: i64,
}

#[derive(Clone, Copy, Default)]
struct Span {
    /// The level of the writers.
    level: u32,
    writers: Option<u32>,
    readers: Option<u32>,
}

struct User {
    node: u32,
    owner: Owner,
    next: Option<u32>,
}

impl History {
    fn conflicts(&mut self, touch: &Touch, found: &mut Vec<(u32, Reach)>) -> Option<()> {
        for (&start, span) in self.spans.range(..touch.range.end).rev() {
            for first in [span.writers, span.readers.filter(|_| touch.writes)] {
                let user = |index: Option<u32>| index.map(|index| &self.users[index as usize]);
                for user in std::iter::successors(user(first), |it| user(it.next)) {
                    let edge = (user.node, user.owner.reach(touch.owner));
                    if found.last() != Some(&edge) {
                        found.push(edge);
                    }
                    self.steps -= 1;
                }
            }
            self.steps -= 1;
            if start <= touch.range.start || self.steps < 0 {
                break;
            }
        }
        (self.steps >= 0).then_some(())
    }

    fn record(&mut self, node: u32, level: u32, touch: &Touch) -> Option<()> {
        for at in [touch.range.start, touch.range.end] {
            let span = *self.spans.range(..=at).next_back()?.1;
            self.spans.insert(at, span);
        }
        let mut joined = Vec::new();
        let mut follows_fresh = false;
        for (&start, span) in self.spans.range_mut(touch.range.clone()) {
            self.steps -= 1;
            let is_fresh = touch.writes && span.level != level;
            if std::mem::replace(&mut follows_fresh, is_fresh) && is_fresh {
                joined.push(start);
                continue;
            }
            if is_fresh {
                *span = Span { level, writers: None, readers: None };
            }
            let list = if touch.writes { &mut span.writers } else { &mut span.readers };
            let next = list.replace(self.users.len() as u32);
            self.users.push(User { node, owner: touch.owner, next });
        }
        joined.iter().for_each(|start| _ = self.spans.remove(start));
        (self.steps >= 0).then_some(())
    }
}
