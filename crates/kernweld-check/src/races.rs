//! Races between a graph's nodes, from what they touched and the graph's edges alone.
//!
//! Nodes are taken in topological order. For each piece of memory we keep its last plain writers and the accesses since,
//! and a node must come after each of those that it conflicts with. An access that a write has displaced needs no check:
//! it either comes before that write, or has been reported with it.

use crate::footprint::Footprint;
use crate::memory::count_of_bytes;
use crate::order::Order;
use crate::task::{Kernel, place};
use crate::{Access, Checker, Finding, FindingKind};
use kernweld_device::Namer;
use kernweld_graph::FlatGraph;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

type WeakNamer = Weak<dyn Fn(&[u32]) -> String + Send + Sync>;

pub struct Graph {
    pub order: Order,
    /// It also keeps the namer's address from being used again.
    namer: WeakNamer,
    /// What each node with rivals did in the current launch.
    records: Mutex<BTreeMap<u32, Record>>,
    /// A hash of what the last launch touched. Most launches touch the same, and have nothing new to show.
    last_launch: AtomicU64,
}

pub struct Record {
    pub footprint: Footprint,
    pub kernel: Option<Kernel>,
}

/// For lines that every run treats alike: by kind of access, the nodes and their bytes.
type Cell = [SmallVec<[(u32, u64); 1]>; Access::ALL.len()];

impl Graph {
    pub fn new(graph: &FlatGraph, namer: &Namer) -> Graph {
        Graph {
            order: Order::new(graph),
            namer: Arc::downgrade(namer),
            records: Mutex::default(),
            last_launch: 0.into(),
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.namer.strong_count() > 0
    }

    pub fn keep(&self, checker: &Checker, namer: &Namer, node: u32, record: Record) {
        let mut records = self.records.lock();
        // A node runs again in the next round of a loop, and by then the last round is over.
        let last_round = records.contains_key(&node).then(|| std::mem::take(&mut *records));
        records.insert(node, record);
        drop(records);
        last_round.into_iter().for_each(|records| self.find_races(checker, namer, records));
    }

    pub fn end_launch(&self, checker: &Checker, namer: &Namer) {
        let records = std::mem::take(&mut *self.records.lock());
        self.find_races(checker, namer, records);
    }

    fn find_races(&self, checker: &Checker, namer: &Namer, records: BTreeMap<u32, Record>) {
        let mut hasher = FxHasher::default();
        records.iter().for_each(|(node, record)| (node, &record.footprint.runs).hash(&mut hasher));
        if self.last_launch.swap(hasher.finish(), Relaxed) == hasher.finish() {
            return;
        }
        let runs = records.values().flat_map(|record| &record.footprint.runs);
        let mut bounds: Vec<_> = runs.flat_map(|run| [run.lines.start, run.lines.end]).collect();
        bounds.sort_unstable();
        bounds.dedup();
        let mut cells = vec![Cell::default(); bounds.len()];
        // Each earlier node that this one conflicts with, and the kinds of its access and of ours.
        let mut rivals = FxHashMap::default();
        for (&node, record) in &records {
            rivals.clear();
            for run in &record.footprint.runs {
                let first = bounds.partition_point(|&bound| bound < run.lines.start);
                for (cell, _) in
                    cells[first..].iter_mut().zip(&bounds[first..]).take_while(|(_, start)| **start < run.lines.end)
                {
                    for theirs in Access::ALL.into_iter().filter(|theirs| theirs.conflicts_with(run.access)) {
                        let touching = cell[theirs as usize]
                            .iter()
                            .filter(|&&(other, mask)| other != node && mask & run.mask != 0);
                        rivals.extend(touching.map(|&(other, _)| (other, (theirs, run.access))));
                    }
                    self.note(cell, node, run.access, run.mask);
                }
            }
            for other in self.order.unordered(node, rivals.keys().copied()) {
                if !checker.has_room_for(FindingKind::Race) {
                    return;
                }
                let (theirs, ours) = rivals[&other];
                let sides = [
                    Side { node: other, access: theirs, record: &records[&other] },
                    Side { node, access: ours, record },
                ];
                checker.add_finding(FindingKind::Race, namer(&[other, node]), || describe(checker, namer, sides));
            }
        }
    }

    fn note(&self, cell: &mut Cell, node: u32, access: Access, mask: u64) {
        if access == Access::Write {
            for list in cell.iter_mut().filter(|list| !list.is_empty()) {
                list.retain(|(_, bytes)| {
                    *bytes &= !mask;
                    *bytes != 0
                });
            }
        }
        let list = &mut cell[access as usize];
        match list.last_mut() {
            // Whatever comes after this node also comes after the earlier ones of its chain.
            Some(last) if last.1 & !mask == 0 && self.order.share_a_chain(last.0, node) => *last = (node, mask),
            _ => list.push((node, mask)),
        }
    }
}

struct Side<'a> {
    node: u32,
    access: Access,
    record: &'a Record,
}

fn common(a: &[Range<u64>], b: &[Range<u64>]) -> Vec<Range<u64>> {
    let within = |range: &Range<u64>| {
        let (Range { start, end }, first) = (range.clone(), b.partition_point(|other| other.end <= range.start));
        b[first..]
            .iter()
            .take_while(move |other| other.start < end)
            .map(move |other| other.start.max(start)..other.end.min(end))
    };
    a.iter().flat_map(within).collect()
}

fn describe(checker: &Checker, namer: &Namer, mut sides: [Side; 2]) -> Finding {
    // A reader most likely meant to see what the other wrote.
    sides.sort_by_key(|side| !side.access.writes());
    let [a, b] = sides.each_ref().map(|side| side.record.footprint.ranges(side.access));
    let shared = common(&a, &b);
    let (first, total) = (shared[0].clone(), shared.iter().map(|range| range.end - range.start).sum::<u64>());
    let places = sides.map(|Side { node, access, record: Record { footprint, kernel } }| {
        let fits = |site: u32| {
            kernel.as_ref().is_some_and(|kernel| kernel.listing.sites[site as usize].access == Some(access))
        };
        let witness = footprint.witness(first.start, fits).map(|(site, thread)| (Some(site), thread));
        place(access.verb(), Some(namer(&[node])), kernel.as_ref(), witness)
    });
    let more = if shared.len() > 1 { format!(" ({} in all)", count_of_bytes(total)) } else { String::new() };
    Finding {
        kind: FindingKind::Race,
        message: format!("two nodes that no path orders touch {}{more}", checker.memory.describe(&first)),
        edge: places[0].node.clone().zip(places[1].node.clone()),
        places: places.into(),
        bytes: Some(first),
    }
}
