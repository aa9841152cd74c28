//! The memory that a launch can reach: what its arguments and variables name, and what its twin has asked for since.
//!
//! A small allocation is copied whole. Of a large one, such as a pool, only the part that the twin writes is copied, and
//! the rest is read where it is.

use super::table::Piece;
use crate::Memory;
use crate::snapshot::words;
use std::collections::BTreeMap;
use std::ops::Range;

const MOST_COPIED_WHOLE: u64 = 4 << 20;

/// A copied part starts and ends at a multiple of this, which no access crosses.
const GRAIN: u64 = 4096;

pub struct Reach<'a> {
    memory: &'a dyn Memory,
    /// Our own memory, to which a stale argument may happen to point.
    excluded: Vec<Range<u64>>,
    /// By their starts.
    allocations: BTreeMap<u64, Allocation>,
}

struct Allocation {
    end: u64,
    copied: Option<Range<u64>>,
}

impl<'a> Reach<'a> {
    pub fn of(memory: &'a dyn Memory, excluded: Vec<Range<u64>>, variables: &[Range<u64>], args: &[u8]) -> Reach<'a> {
        let mut reach = Reach { memory, excluded, allocations: BTreeMap::new() };
        variables.iter().for_each(|variable| _ = reach.add(variable.clone()));
        for pointer in words(args) {
            // It may be the end of an allocation.
            let _ = reach.include(pointer) || reach.include(pointer.wrapping_sub(1));
        }
        reach
    }

    fn holder(&mut self, address: u64) -> Option<(u64, &mut Allocation)> {
        let (&start, allocation) = self.allocations.range_mut(..=address).next_back()?;
        (address < allocation.end).then_some((start, allocation))
    }

    /// Whether `address` is now within reach.
    fn include(&mut self, address: u64) -> bool {
        if self.holder(address).is_some() {
            return true;
        }
        let holder = self.memory.ranges_around(&[address]).into_iter().find(|range| range.contains(&address));
        holder.is_some_and(|range| self.add(range))
    }

    fn add(&mut self, range: Range<u64>) -> bool {
        let overlaps = |start: u64, end: u64| start < range.end && range.start < end;
        let below = self.allocations.range(..range.end).next_back();
        let is_new = !range.is_empty()
            && !below.is_some_and(|(&start, known)| overlaps(start, known.end))
            && !self.excluded.iter().any(|ours| overlaps(ours.start, ours.end));
        if is_new {
            let copied = (range.end - range.start <= MOST_COPIED_WHOLE).then(|| range.clone());
            self.allocations.insert(range.start, Allocation { end: range.end, copied });
        }
        is_new
    }

    /// Makes room for an access that was refused, and says whether anything has changed.
    pub fn learn(&mut self, address: u64) -> bool {
        let Some((start, allocation)) = self.holder(address) else { return self.include(address) };
        let grain = address / GRAIN * GRAIN;
        let needed = grain.max(start)..(grain + GRAIN).min(allocation.end);
        let known = allocation.copied.clone().unwrap_or(needed.clone());
        let wider = Some(known.start.min(needed.start)..known.end.max(needed.end));
        std::mem::replace(&mut allocation.copied, wider.clone()) != wider
    }

    /// In the order of their addresses. `place` says where a range's copy is to be.
    pub fn pieces(&self, mut place: impl FnMut(&Range<u64>) -> u64) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (&start, Allocation { end, copied }) in &self.allocations {
            let copied = copied.clone().unwrap_or(start..start);
            let parts = [(start..copied.start, false), (copied.clone(), true), (copied.end..*end, false)];
            for (range, is_copied) in parts.into_iter().filter(|(range, _)| !range.is_empty()) {
                pieces.push(Piece { copy: is_copied.then(|| place(&range)), range });
            }
        }
        pieces
    }
}
