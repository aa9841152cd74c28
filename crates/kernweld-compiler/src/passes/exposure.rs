//! Finds the memory through which something outside a graph could tell its plan from the graph.
//!
//! A region shows nothing if each of its edges is kept between whole launches. In any other, a node whose footprint is
//! known may have moved, and one that may touch everything has stayed, though in a chain only barriers order its accesses.
//! A store to a temporary that nothing reads may be left out anywhere.

use crate::compilation::{Compilation, Condition, Node, Region, Role};
use crate::footprint::coalesce;
use crate::kernel::summary::AccessKind;
use crate::program::Launch;
use crate::{Exposure, Level, Prediction};
use rustc_hash::FxHashSet;
use std::sync::Arc;

pub fn find(compilation: &Compilation, launches: &[Vec<Launch>]) -> Exposure {
    let (mut touched, mut reordered) = (Gathered::default(), Gathered::default());
    for (region, launches) in compilation.regions.iter().zip(launches) {
        let nodes = || region.nodes.iter().map(|&node| &compilation.nodes[node as usize]);
        // If the check of its tables fails, its footprints do not hold.
        if !region.checks.is_empty() {
            return Exposure::clone(&Exposure::everything());
        }
        nodes().for_each(|node| touched.add(node));
        let has_chains = launches.iter().flat_map(Launch::parts).flat_map(|part| &part.1).any(|it| it.nodes.len() > 1);
        if has_chains || !keeps_edges(compilation, region) {
            let may_move = |node: &&Node| node.footprint.as_ref().is_some_and(|it| it.everything.is_none());
            nodes().filter(|node| may_move(node) || node.role == Role::InChains).for_each(|node| reordered.add(node));
        }
    }
    for Gathered { ranges, .. } in [&mut touched, &mut reordered] {
        [&mut ranges.reads, &mut ranges.writes]
            .into_iter()
            .for_each(|it| it.extend_from_slice(&compilation.transients.unread));
    }
    Exposure { touched: touched.finish(), reordered: reordered.finish() }
}

fn keeps_edges(Compilation { graph, needs, options, .. }: &Compilation, region: &Region) -> bool {
    let is_kept = |node: u32, before: &u32| {
        region.nodes.binary_search(before).is_err()
            || needs[node as usize].after.binary_search_by(|edge| before.cmp(&edge.0)).is_ok()
    };
    options.level != Level::Full
        || region.nodes.iter().all(|&node| graph.dependencies(node).iter().all(|before| is_kept(node, before)))
}

#[derive(Default)]
struct Gathered {
    ranges: Prediction,
    /// Nodes that are launched alike share a footprint.
    seen: FxHashSet<usize>,
}

impl Gathered {
    fn add(&mut self, node: &Node) {
        let Prediction { reads, writes } = &mut self.ranges;
        reads.extend(node.call.iter().flat_map(|call| &call.conditions).map(Condition::bytes));
        match node.footprint.as_ref().filter(|footprint| footprint.everything.is_none()) {
            _ if node.role == Role::Empty => {}
            None => [reads, writes].into_iter().for_each(|ranges| ranges.push(0..u64::MAX)),
            Some(footprint) if self.seen.insert(Arc::as_ptr(footprint).addr()) => {
                for access in &footprint.accesses {
                    reads.push(access.shape.hull.clone());
                    writes.extend((access.kind != AccessKind::Read).then(|| access.shape.hull.clone()));
                }
            }
            Some(_) => {}
        }
    }

    fn finish(self) -> Prediction {
        let [mut reads, mut writes] = [self.ranges.reads, self.ranges.writes].map(coalesce);
        reads.shrink_to_fit();
        writes.shrink_to_fit();
        Prediction { reads, writes }
    }
}
