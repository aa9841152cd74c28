//! Finds the stores to temporaries that few nodes or none may read, and drops the nodes that make no others.
//!
//! A temporary has no contents once it is freed, and whatever reads it before then is an ancestor of its free node. So a
//! store is needed only by the nodes between it and that one, in the graph's order, that may read its bytes. A fence, or a
//! node that may read anything, counts for all that it could hand the bytes to: the host, another stream, a loop's next
//! round. Something outside the graph that only watches a flag is kept away by the plan's exposure.

use crate::compilation::{Condition, Node, Role, Transients};
use crate::footprint::{Access, coalesce};
use crate::kernel::summary::AccessKind;
use crate::{Level, Options};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Range;

/// A store to a temporary with more reads than this after it is taken to be needed.
const MAX_READS: usize = 256;

/// A temporary that is live at the node that has been reached, going backwards.
struct Live {
    end: u64,
    free: u32,
    /// By the nodes since.
    reads: Vec<(u32, Range<u64>)>,
}

#[derive(Default)]
struct Sweep {
    /// By their addresses.
    live: BTreeMap<u64, Live>,
    /// The nearest later node that may read anything.
    vague: Option<u32>,
    /// The bytes of all temporaries, each with whether a later node reads some that lie in no live one.
    areas: Vec<(Range<u64>, bool)>,
}

pub fn find(nodes: &mut [Node], options: &Options) -> Transients {
    let (temporaries, mut found) = (&options.temporaries, Transients::default());
    if temporaries.is_empty() || options.level != Level::Full {
        return found;
    }
    let areas = coalesce(temporaries.iter().map(|it| it.bytes.clone()).collect());
    let mut sweep = Sweep { areas: areas.into_iter().map(|area| (area, false)).collect(), ..Sweep::default() };
    let by_step = BTreeMap::from_iter(temporaries.iter().flat_map(|it| [(it.allocate, it), (it.free, it)]));
    for index in (0..nodes.len() as u32).rev() {
        match by_step.get(&index) {
            Some(it) if it.free == index => {
                sweep.live.insert(it.bytes.start, Live { end: it.bytes.end, free: index, reads: Vec::new() });
            }
            Some(it) => _ = sweep.live.remove(&it.bytes.start),
            None => {}
        }
        let node = &nodes[index as usize];
        if is_idle(node, &sweep) && !options.lessons.forbids_pins {
            found.unread.extend(stores(node).flatten().map(hull));
            nodes[index as usize] = Node::absorbed();
            continue;
        }
        sweep.note_reads(index, node);
        for site in stores(node) {
            let Some(readers) = sweep.readers(site) else { continue };
            if readers.is_empty() { &mut found.unread } else { &mut found.passed_on }.extend(site.iter().map(hull));
            found.readers.insert((index, site[0].site), readers);
        }
    }
    Transients { unread: coalesce(found.unread), passed_on: coalesce(found.passed_on), ..found }
}

fn hull(access: &Access) -> Range<u64> {
    access.shape.hull.clone()
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

fn accesses<'a>(node: &'a Node) -> &'a [Access] {
    node.footprint.as_ref().map_or(&[], |footprint| &footprint.accesses)
}

/// The accesses of each plain store that may vanish. A pinned node's may stand for those of a repeat of it.
fn stores<'a>(node: &'a Node) -> impl Iterator<Item = &'a [Access]> {
    let call = node.fusable().filter(|_| !node.is_pinned && !node.touches_everything());
    accesses(node).chunk_by(|a, b| a.site == b.site).filter(move |site| {
        site[0].kind == AccessKind::Write
            && call.is_some_and(|call| call.analysis.summary.sites[site[0].site as usize].is_plain)
    })
}

/// Whether all that a node does is to store what no later node reads.
fn is_idle(node: &Node, sweep: &Sweep) -> bool {
    let unread = stores(node).filter(|site| sweep.readers(site).is_some_and(|readers| readers.is_empty()));
    let writes = accesses(node).iter().filter(|access| access.kind != AccessKind::Read).count();
    writes > 0
        && unread.flatten().count() == writes
        && node.fusable().is_some_and(|call| !call.is_updated && !call.analysis.effects.may_trap)
}

impl Sweep {
    /// Where the live temporary that holds all of `bytes` starts.
    fn holder(&self, bytes: &Range<u64>) -> Option<u64> {
        let (&start, live) = self.live.range(..=bytes.start).next_back()?;
        (bytes.end <= live.end).then_some(start)
    }

    /// The indices of the areas that `bytes` reach.
    fn areas(&self, bytes: &Range<u64>) -> Range<usize> {
        let first = self.areas.partition_point(|(area, _)| area.end <= bytes.start);
        first..first + self.areas[first..].partition_point(|(area, _)| area.start < bytes.end)
    }

    fn note_reads(&mut self, index: u32, node: &Node) {
        let is_known = node.footprint.as_ref().is_some_and(|it| it.everything.is_none() && it.vague_read().is_none());
        if !is_known {
            self.vague = if node.role == Role::Empty { self.vague } else { Some(index) };
            return;
        }
        // A library's kernel may read what it is said to write.
        let reads = accesses(node).iter().filter(|access| access.kind != AccessKind::Write || node.call.is_none());
        for bytes in reads.map(hull).chain(node.call.iter().flat_map(|call| &call.conditions).map(Condition::bytes)) {
            let areas = self.areas(&bytes);
            match self.holder(&bytes).and_then(|start| self.live.get_mut(&start)) {
                Some(live) => live.reads.push((index, bytes)),
                None => self.areas[areas].iter_mut().for_each(|(_, has_strays)| *has_strays = true),
            }
        }
    }

    /// The nodes so far that may read what a site stores, unless others may too.
    fn readers(&self, site: &[Access]) -> Option<SmallVec<[u32; 2]>> {
        let mut readers = SmallVec::new();
        for bytes in site.iter().map(hull) {
            let Live { free, reads, .. } = &self.live[&self.holder(&bytes)?];
            let has_strays = self.areas[self.areas(&bytes)].iter().any(|area| area.1);
            if has_strays || reads.len() > MAX_READS || self.vague.is_some_and(|vague| vague < *free) {
                return None;
            }
            readers.extend(reads.iter().filter(|(_, read)| overlap(read, &bytes)).map(|(node, _)| *node));
        }
        Some(readers)
    }
}
