//! Enumerates a launch once for wherever its buffers may be.
//!
//! A network's layers, and a graph's states, launch one kernel alike on other buffers. Where [`Motion`] shows that each
//! address moves with one of the pointers, those are put far apart, at places that no real address has. Where an address
//! then lies says which pointer it came from, even if the kernel chose among several, and so how far to move it back.

use super::access::Footprint;
use super::owner::{Owner, Rules};
use super::runs::{Enumerated, Touch};
use super::slice::{Budget, Slice};
use crate::compilation::{Call, Use};
use crate::kernel::{Analysis, Motion, Piece};
use crate::memo::Identity;
use kernweld_graph::Dim3;
use petgraph::unionfind::UnionFind;
use std::ops::Range;
use std::sync::Arc;

/// Real addresses, and so the distances between them, are less than this.
pub(super) const REAL: u64 = 1 << 48;
/// Each pointer is put in the middle of a zone of its own. Zone 0 holds the real addresses.
const ZONE: u64 = 4 * REAL;
const MOST_ZONES: usize = 1 << 12;

/// All that enumerating depends on, besides its budget.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    analysis: Identity<Analysis>,
    shape: [Dim3; 2],
    known: Vec<Option<u64>>,
    indexed_arguments: Option<Arc<[u8]>>,
    sites: Arc<[bool]>,
    /// For each site, with its rules numbered.
    owners: Vec<Owner>,
}

/// What turns the answer to a question into one launch's.
pub struct Whereabouts {
    /// From zone 1 on: how far its addresses are to be moved, and its pointer if it has only one.
    zones: Vec<(u64, Option<usize>)>,
    rules: Rules,
}

/// Which of a launch's pieces are pointers that could be put elsewhere.
pub fn pointers(call: &Call) -> Vec<bool> {
    let known = call.known();
    let addresses = || known.iter().zip(&call.uses).map(|(known, usage)| known.filter(|_| *usage == Use::Data));
    let has_room = addresses().flatten().all(|address| address < REAL);
    let is_pointer = |(piece, address): (&Piece, Option<u64>)| {
        has_room && matches!(piece, Piece::Argument { bytes: 8, .. }) && address.is_some_and(|address| address != 0)
    };
    call.analysis.pieces.all.iter().zip(addresses()).map(is_pointer).collect()
}

impl Question {
    /// `motion` is that of the launch's `pointers`, with the `sites` that are enumerated taken apart.
    pub fn of(call: &Call, symbolic: &Footprint, sites: Arc<[bool]>, motion: &Motion) -> (Question, Whereabouts) {
        let (mut known, is_pointer) = (call.known(), pointers(call));
        let mut tied = UnionFind::new(known.len());
        motion.ties.iter().for_each(|&(a, b)| _ = tied.union(a, b));
        let (leaders, mut zones) = (tied.into_labeling(), Vec::new());
        for leader in (0..known.len()).filter(|&piece| is_pointer[piece] && leaders[piece] == piece) {
            let members = Vec::from_iter((0..known.len()).filter(|&piece| leaders[piece] == leader));
            if zones.len() == MOST_ZONES || members.iter().any(|member| motion.pinned.contains(member)) {
                continue;
            }
            let aligned = known[leader].unwrap_or(0) & !u64::from(motion.alignment - 1);
            let shift = (zones.len() as u64 + 1) * ZONE + ZONE / 2 - aligned;
            members.iter().for_each(|&member| known[member] = known[member].map(|value| value + shift));
            zones.push((shift.wrapping_neg(), Some(leader).filter(|_| members.len() == 1)));
        }
        let (mut owners, mut rules) = (vec![Owner::default(); sites.len()], Rules::default());
        symbolic.accesses.iter().for_each(|access| owners[access.site as usize] = rules.number(access.owner));
        let question = Question {
            analysis: Identity::of(&call.analysis),
            shape: [call.launch.grid, call.launch.block],
            indexed_arguments: call.analysis.pieces.are_indexed.then(|| call.launch.args.clone()),
            known,
            sites,
            owners,
        };
        (question, Whereabouts { zones, rules })
    }

    /// `call` is one of those that ask it.
    pub fn answer(&self, slice: &Slice, call: &Call, budget: Budget) -> Option<Enumerated> {
        slice.enumerate(&call.analysis, &call.launch, &self.known, &self.owners, budget)
    }
}

impl Whereabouts {
    /// An address in no zone is a real one, or else one at which an access could only fault.
    fn zone(&self, address: u64) -> (u64, Option<usize>) {
        ((address / ZONE) as usize).checked_sub(1).and_then(|zone| self.zones.get(zone).copied()).unwrap_or((0, None))
    }

    fn range(&self, range: &Range<u64>) -> Range<u64> {
        let start = range.start.wrapping_add(self.zone(range.start).0);
        // Addresses at which an access could only fault may have been joined to real ones.
        let end = start.checked_add(range.end - range.start).filter(|_| range.start / ZONE == range.end / ZONE);
        end.map_or(0..u64::MAX, |end| start..end)
    }

    pub(super) fn touches(&self, found: &Enumerated) -> Vec<Touch> {
        let touch = |touch: &Touch| {
            let owner = self.rules.restore(touch.owner).moved(self.zone(touch.range.start).0);
            Touch { range: self.range(&touch.range), writes: touch.writes, owner }
        };
        found.touches.iter().map(touch).collect()
    }

    /// A site's sorted ranges, by the pointer that they move with if that is known.
    pub(super) fn parts(&self, ranges: &[Range<u64>]) -> Vec<(Option<usize>, Vec<Range<u64>>)> {
        let part = |ranges: &[Range<u64>]| {
            (self.zone(ranges[0].start).1, super::coalesce(ranges.iter().map(|range| self.range(range)).collect()))
        };
        ranges.chunk_by(|a, b| a.start / ZONE == b.start / ZONE).map(part).collect()
    }
}
