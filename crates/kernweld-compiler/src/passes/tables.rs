//! Bounds indices that depend on data, by checking their tables on the device at every launch: against an interval where
//! one will do, and else by [rehearsing](super::rehearsals) the launches that use them.
//!
//! A region's tables are checked before any of its nodes runs, and nothing in the region writes them, so they are within
//! their bounds throughout or not at all. If they are, the footprints hold and the reordered launches run. If not, those
//! do nothing, and one more launch runs the nodes in the user's order.

use super::rehearsals;
use crate::compilation::{Checks, Needs, Node, Region, Role, Written};
use crate::footprint::{Footprint, Footprints, Table};
use crate::{MemoryMap, Obstacle, Options, cost};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Checking takes two launches, so it must shorten the region's longest path by several times that.
const MIN_SAVED_LEVELS: u32 = 8;
const MAX_TABLE_BYTES: u64 = 16 << 20;
/// A failed check may make the region this many times slower than the user's graph.
const MAX_SLOWING: f64 = 16.0;
/// The arguments of the launch in order are a table of its nodes by their distinct steps.
const MAX_NODES: usize = 1 << 14;

/// A node's footprint and obstacle as they were.
type Saved = (u32, Option<Arc<Footprint>>, Option<Obstacle>);

/// New footprints for a region's nodes, and what they rest on.
#[derive(Default)]
struct Bounded {
    footprints: Vec<Saved>,
    tables: Vec<Table>,
    /// Indices into `footprints`.
    rehearsed: Vec<usize>,
}

/// Gives the region bounded footprints and its tables where that pays. `refine` finds its needs again, and says whether
/// it could.
pub fn trust(
    nodes: &mut [Node],
    region: &mut Region,
    needs: &mut [Needs],
    (memory, options): (&MemoryMap, &Options),
    refine: impl Fn(&[Node], &Region, &mut [Needs]) -> bool,
) {
    let before = depth(region, needs);
    let Some(Bounded { footprints, tables, rehearsed }) =
        (before > MIN_SAVED_LEVELS).then(|| bound(nodes, region, memory, options)).flatten()
    else {
        return;
    };
    let saved: Vec<_> = footprints.into_iter().map(|it| exchange(nodes, it)).collect();
    let written = Written::by(region.nodes.iter().map(|&node| &nodes[node as usize]));
    let written = std::mem::replace(&mut region.written, written);
    let old_needs: Vec<_> = region.nodes.iter().map(|&node| needs[node as usize].clone()).collect();
    let pays = |after: u32| after + MIN_SAVED_LEVELS.max(before / 4) <= before;
    let trusted = rehearsed.iter().flat_map(|&at| Some((&nodes[saved[at].0 as usize], saved[at].1.as_deref()?)));
    if tables.iter().all(|it| !region.written.may_reach(&it.bytes))
        && let Some(rehearsals) = rehearsals::of(trusted, &region.written)
        && refine(nodes, region, needs)
        && pays(depth(region, needs))
    {
        rehearsed.into_iter().for_each(|at| nodes[saved[at].0 as usize].is_pinned = true);
        region.checks = Checks { tables, rehearsals };
        return;
    }
    saved.into_iter().for_each(|it| _ = exchange(nodes, it));
    region.nodes.iter().zip(old_needs).for_each(|(&node, old)| needs[node as usize] = old);
    region.written = written;
}

fn exchange(nodes: &mut [Node], (index, footprint, obstacle): Saved) -> Saved {
    let node = &mut nodes[index as usize];
    (index, std::mem::replace(&mut node.footprint, footprint), std::mem::replace(&mut node.obstacle, obstacle))
}

fn depth(region: &Region, needs: &[Needs]) -> u32 {
    let mut order = region.nodes.clone();
    order.sort_by_key(|&node| needs[node as usize].rank);
    let mut depths = FxHashMap::default();
    for node in order {
        let before = needs[node as usize].after.iter().map(|edge| depths.get(&edge.0).copied().unwrap_or(0));
        depths.insert(node, 1 + before.max().unwrap_or(0));
    }
    depths.into_values().max().unwrap_or(0)
}

/// New footprints for the nodes that have unbounded indices, if all can be bounded and one block can run the whole region.
fn bound(nodes: &[Node], region: &Region, memory: &MemoryMap, options: &Options) -> Option<Bounded> {
    let members =
        || region.nodes.iter().map(|&index| (index, &nodes[index as usize])).filter(|it| it.1.role != Role::Empty);
    let costs = members()
        .flat_map(|(_, node)| &node.call)
        .map(|call| (call.cost.folded, call.cost.spread + cost::launch(&options.target)));
    let (in_order, plain) = costs.fold((0.0, 0.0), |all, one| (all.0 + one.0, all.1 + one.1));
    let can_fold = members().all(|(_, node)| node.role == Role::InChains) && region.nodes.len() <= MAX_NODES;
    if !can_fold || in_order > MAX_SLOWING * plain {
        return None;
    }
    let (mut finder, mut found, mut tables) = (Footprints::new(memory), Bounded::default(), IndexSet::new());
    for (index, node) in members().filter(|(_, node)| node.obstacle == Some(Obstacle::UnknownIndex)) {
        let (call, known) = node.call.as_ref().map(|call| (call, call.known()))?;
        let footprint = match finder.trusting(&call.launch, &call.analysis, &known) {
            Some((footprint, its_tables)) => {
                tables.extend(its_tables);
                footprint
            }
            None if call.is_updated || options.lessons.forbids_pins => return None,
            None => {
                found.rehearsed.push(found.footprints.len());
                finder.confined(node.footprint.as_ref()?, &call.analysis, &known)?
            }
        };
        found.footprints.push((index, Some(Arc::new(footprint)), None));
    }
    found.tables = merged(tables.into_iter().collect());
    let bytes: u64 = found.tables.iter().map(|table| table.bytes.end - table.bytes.start).sum();
    (bytes <= MAX_TABLE_BYTES && (bytes > 0 || !found.rehearsed.is_empty())).then_some(found)
}

/// A table that many nodes read is checked once, against the tightest of their bounds.
fn merged(mut tables: Vec<Table>) -> Vec<Table> {
    tables.sort_by_key(|table| (table.bytes.start, table.bytes.end, table.element_bytes));
    tables.dedup_by(|next, kept| {
        let is_same = (&next.bytes, next.element_bytes) == (&kept.bytes, kept.element_bytes);
        if is_same {
            (kept.least, kept.greatest) = (kept.least.max(next.least), kept.greatest.min(next.greatest));
        }
        is_same
    });
    tables
}
