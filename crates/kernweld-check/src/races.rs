//! Races between a graph's nodes, from what they touched and the graph's edges alone.
//!
//! Nodes are taken in topological order. For each piece of memory we keep its last plain writers and the accesses since,
//! and a node must come after each of those that it conflicts with. An access that a write has displaced needs no check:
//! it either comes before that write, or has been reported with it.
//!
//! An allocation or free node writes all of its memory. An if or while node does all that its body's nodes do.

use crate::footprint::{Footprint, merged};
use crate::memory::count_of_bytes;
use crate::order::Order;
use crate::task::{Kernel, Lifetime, place};
use crate::{Access, Checker, Finding, FindingKind, Place};
use kernweld_device::Namer;
use kernweld_graph::FlatGraph;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

type WeakNamer = Weak<dyn Fn(&[u32]) -> String + Send + Sync>;

pub struct Graph {
    order: Order,
    /// It also keeps the namer's address from being used again.
    namer: WeakNamer,
    /// If this is the body of an if or while node that has rivals: that node, and its graph.
    outer: Option<(Arc<Graph>, u32)>,
    /// What each node with rivals did in the current launch.
    records: Mutex<Records>,
    /// A hash of what the last launch touched. Most launches touch the same, and have nothing new to show.
    last_launch: AtomicU64,
}

pub struct Record {
    /// Who did it, which for an if or while is a node of its body.
    pub doer: (Namer, u32),
    pub footprint: Footprint,
    pub kernel: Option<Kernel>,
    pub lifetime: Option<Lifetime>,
}

/// By node, and then by a hash of what was touched: most rounds of a loop add nothing.
type Records = BTreeMap<u32, BTreeMap<u64, Arc<Record>>>;

fn hash_of(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// For lines that every run treats alike: by kind of access, the nodes and their bytes.
type Cell = [SmallVec<[(u32, u64); 1]>; Access::ALL.len()];

impl Graph {
    pub fn new(graph: &FlatGraph, namer: &Namer, outer: Option<(Arc<Graph>, u32)>) -> Graph {
        Graph {
            order: Order::new(graph),
            namer: Arc::downgrade(namer),
            outer: outer.filter(|(graph, node)| graph.order.has_rivals(*node)),
            records: Mutex::default(),
            last_launch: 0.into(),
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.namer.strong_count() > 0
    }

    /// Whether what a node touches has to be recorded.
    pub fn is_contested(&self, node: u32) -> bool {
        self.outer.is_some() || self.order.has_rivals(node)
    }

    pub fn keep(&self, checker: &Checker, record: Record) {
        let (key, record) = (hash_of(&record.footprint.runs), Arc::new(record));
        if let Some((graph, node)) = &self.outer {
            graph.records.lock().entry(*node).or_default().entry(key).or_insert_with(|| record.clone());
        }
        let (namer, node) = &record.doer;
        if !self.order.has_rivals(*node) {
            return;
        }
        let mut records = self.records.lock();
        // A node runs again in the next round of a loop, and by then the last round is over.
        let last_round = records.contains_key(node).then(|| std::mem::take(&mut *records));
        records.insert(*node, [(key, record.clone())].into());
        drop(records);
        last_round.into_iter().for_each(|records| self.find_races(checker, namer, records));
    }

    /// Notes that an if or while node reads its condition.
    pub fn keep_condition(&self, record: Record) {
        let (node, key) = (record.doer.1, hash_of(&record.footprint.runs));
        if self.order.has_rivals(node) {
            self.records.lock().entry(node).or_default().insert(key, Arc::new(record));
        }
    }

    pub fn end_launch(&self, checker: &Checker, namer: &Namer) {
        let records = std::mem::take(&mut *self.records.lock());
        self.find_races(checker, namer, records);
    }

    fn find_races(&self, checker: &Checker, namer: &Namer, records: Records) {
        let launch = hash_of(Vec::from_iter(records.iter().map(|(node, parts)| (node, Vec::from_iter(parts.keys())))));
        if self.last_launch.swap(launch, Relaxed) == launch {
            return;
        }
        let runs_of = |node| records[&node].values().flat_map(|record| &record.footprint.runs);
        let runs = records.keys().copied().flat_map(runs_of);
        let mut bounds: Vec<_> = runs.flat_map(|run| [run.lines.start, run.lines.end]).collect();
        bounds.sort_unstable();
        bounds.dedup();
        let mut cells = vec![Cell::default(); bounds.len()];
        // Each earlier node that this one conflicts with, and the kinds of its access and of ours.
        let mut rivals = FxHashMap::default();
        for &node in records.keys() {
            rivals.clear();
            for run in runs_of(node) {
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
                checker.add_finding(FindingKind::Race, namer(&[other, node]), || {
                    let sides = [(other, theirs), (node, ours)].map(|(node, access)| Side::new(node, access, &records));
                    describe(checker, sides)
                });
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
    access: Access,
    /// Its records, each with the bytes that had this kind of access.
    parts: Vec<(&'a Record, Vec<Range<u64>>)>,
}

impl<'a> Side<'a> {
    fn new(node: u32, access: Access, records: &'a Records) -> Side<'a> {
        let parts = records[&node].values().map(|record| (&**record, record.footprint.ranges(access))).collect();
        Side { access, parts }
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        merged(self.parts.iter().flat_map(|(_, ranges)| ranges.clone()).collect())
    }

    /// Lower for the side that was most likely meant to come first: a reader wants to see what the other wrote.
    fn rank(&self) -> (i8, bool) {
        let stage = match self.parts[0].0.lifetime {
            Some(Lifetime::Begins) => -1,
            None => 0,
            Some(Lifetime::Ends) => 1,
        };
        (stage, !self.access.writes())
    }

    fn place(&self, address: u64) -> Place {
        let touches = |(_, ranges): &&(_, Vec<Range<u64>>)| ranges.iter().any(|range| range.contains(&address));
        let (record, _) = self.parts.iter().find(touches).expect("the address came from its ranges");
        let Record { doer: (namer, node), footprint, kernel, lifetime } = record;
        let fits = |site: u32| {
            kernel.as_ref().is_some_and(|kernel| kernel.listing.sites[site as usize].access == Some(self.access))
        };
        let witness = footprint.witness(address, fits).map(|(site, thread)| (Some(site), thread));
        place(lifetime.map_or(self.access.verb(), Lifetime::verb), Some(namer(&[*node])), kernel.as_ref(), witness)
    }
}

/// An edge joins two nodes of one graph, so a node inside a child or a body gives way to the node that holds it.
fn edge_between(places: &[Place; 2]) -> Option<(String, String)> {
    let names = [places[0].node.as_deref()?, places[1].node.as_deref()?];
    let paths = names.map(|name| Vec::from_iter(name.split(' ').nth(1).unwrap_or_default().split('/')));
    let depth = 1 + paths[0].iter().zip(&paths[1]).take_while(|(a, b)| a == b).count();
    let end = |side: usize| match &paths[side] {
        path if path.len() > depth => format!("node {}", path[..depth].join("/")),
        _ => names[side].into(),
    };
    Some((end(0), end(1)))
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

fn describe(checker: &Checker, mut sides: [Side; 2]) -> Finding {
    sides.sort_by_key(Side::rank);
    let shared = common(&sides[0].ranges(), &sides[1].ranges());
    let (first, total) = (shared[0].clone(), shared.iter().map(|range| range.end - range.start).sum::<u64>());
    let places = sides.each_ref().map(|side| side.place(first.start));
    let more = if shared.len() > 1 { format!(" ({} in all)", count_of_bytes(total)) } else { String::new() };
    Finding {
        kind: FindingKind::Race,
        message: format!("two nodes that no path orders touch {}{more}", checker.memory.describe(&first)),
        edge: edge_between(&places),
        places: places.into(),
        bytes: Some(first),
    }
}
