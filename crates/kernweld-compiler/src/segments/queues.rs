//! Gives each new segment a queue on which nothing that may block holds it up, but its own ancestors.
//!
//! "Has finished" is read from a vector clock with an entry for each of the usual queues, so the work for each edge is
//! bounded. What a clock does not show only costs a wait or a queue more.

use super::{Blocks, USUAL_QUEUES};
use crate::{Segment, SegmentBody};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cmp::Reverse;

/// For each of the usual queues, the last of its segments in some set. `None` sorts first.
type Clock = [Option<u32>; USUAL_QUEUES];

/// Segments of which none is known to finish before another starts, by queue.
pub type Frontier = SmallVec<[u32; USUAL_QUEUES]>;

/// Names a set of blocking segments. One set may have several names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Gate {
    Open,
    /// This segment, and those that it follows.
    Behind(u32),
    /// The union that was first needed by this segment.
    Joined(u32),
}

struct Facts {
    /// What has finished once the segment has.
    clock: Clock,
    /// The blocking segments that it follows.
    gate: Gate,
    blocks: Blocks,
}

#[derive(Default)]
pub struct Queues {
    pub segments: Vec<Segment>,
    facts: Vec<Facts>,
    /// The last segment of each queue.
    tails: Vec<u32>,
    unions: FxHashMap<SmallVec<[Gate; 2]>, Gate>,
    /// Tails that no clock covers, each with a segment that waits for it.
    awaited: Vec<(u32, u32)>,
}

impl Queues {
    pub fn finish(self) -> (Vec<Segment>, u32) {
        (self.segments, self.tails.len().max(1) as u32)
    }

    pub fn blocks(&self, segment: u32) -> bool {
        self.facts[segment as usize].blocks != Blocks::Never
    }

    /// Those of `segments` that no other of them is known to wait for.
    pub fn frontier(&self, segments: impl Iterator<Item = u32>) -> Frontier {
        let mut last: Frontier = segments.collect();
        last.sort_unstable_by_key(|&segment| (self.queue_of(segment), Reverse(segment)));
        last.dedup_by_key(|segment| self.queue_of(*segment));
        let is_implied = |segment: u32| {
            let follows = |&other: &u32| other != segment && self.shows(&self.facts[other as usize].clock, segment);
            self.queue_of(segment) < USUAL_QUEUES && last.iter().any(follows)
        };
        last.iter().copied().filter(|&segment| !is_implied(segment)).collect()
    }

    /// Appends a segment.
    pub fn open(&mut self, mut after: Frontier, body: SegmentBody, blocks: Blocks) -> u32 {
        let (index, gate) = (self.segments.len() as u32, self.gate_after(&after));
        let queue = self.free_queue(&after).or_else(|| self.harmless_queue(&after, gate, blocks));
        let queue = queue.unwrap_or(self.tails.len());
        if let Some(&tail) = self.tails.get(queue).filter(|tail| !after.contains(tail)) {
            after = self.frontier(after.iter().copied().chain([tail]));
        }
        let mut clock = self.merged(&after);
        clock.get_mut(queue).into_iter().for_each(|entry| *entry = Some(index));
        self.tails.resize(self.tails.len().max(queue + 1), index);
        self.tails[queue] = index;
        for &before in &after {
            if self.queue_of(before) >= USUAL_QUEUES && self.is_tail(before) {
                self.awaited.push((before, index));
            }
        }
        self.facts.push(Facts { clock, gate, blocks });
        self.segments.push(Segment { queue: queue as u32, after: after.into_vec(), body });
        index
    }

    /// A queue on which a segment waits for nothing more than `after`.
    fn free_queue(&mut self, after: &[u32]) -> Option<usize> {
        let clock = self.merged(after);
        let continued = after.iter().find(|&&before| self.is_tail(before)).map(|&before| self.queue_of(before));
        let usual = || (0..USUAL_QUEUES).find(|&queue| clock[queue] == self.tails.get(queue).copied());
        if let Some(queue) = continued.or_else(usual) {
            return Some(queue);
        }
        while self.awaited.last().is_some_and(|&(tail, _)| !self.is_tail(tail)) {
            self.awaited.pop();
        }
        let &(tail, waiter) = self.awaited.last()?;
        self.shows(&clock, waiter).then(|| self.queue_of(tail))
    }

    /// A queue whose work can only delay a segment behind `gate`: the one that has been unused for longest.
    fn harmless_queue(&self, after: &[u32], gate: Gate, blocks: Blocks) -> Option<usize> {
        let is_harmless = |&queue: &usize| {
            let tail = &self.facts[self.tails[queue] as usize];
            let takes_turns = (tail.blocks, blocks) == (Blocks::InTurn, Blocks::InTurn);
            (tail.blocks == Blocks::Never || takes_turns) && (tail.gate == Gate::Open || tail.gate == gate)
        };
        let known = (0..USUAL_QUEUES).chain(after.iter().map(|&before| self.queue_of(before)));
        known.chain([self.tails.len() - 1]).filter(is_harmless).min_by_key(|&queue| self.tails[queue])
    }

    fn gate_after(&mut self, segments: &[u32]) -> Gate {
        let passed = |&segment: &u32| match self.blocks(segment) {
            true => Gate::Behind(segment),
            false => self.facts[segment as usize].gate,
        };
        let mut gates: SmallVec<[Gate; 2]> = segments.iter().map(passed).filter(|&gate| gate != Gate::Open).collect();
        gates.sort_unstable();
        gates.dedup();
        match gates[..] {
            [] => Gate::Open,
            [only] => only,
            _ => *self.unions.entry(gates).or_insert(Gate::Joined(self.segments.len() as u32)),
        }
    }

    fn queue_of(&self, segment: u32) -> usize {
        self.segments[segment as usize].queue as usize
    }

    fn is_tail(&self, segment: u32) -> bool {
        self.tails[self.queue_of(segment)] == segment
    }

    /// Whether `clock` shows that `segment` has finished.
    fn shows(&self, clock: &Clock, segment: u32) -> bool {
        clock.get(self.queue_of(segment)).is_some_and(|&last| last >= Some(segment))
    }

    fn merged(&self, segments: &[u32]) -> Clock {
        let last = |queue: usize| segments.iter().filter_map(|&it| self.facts[it as usize].clock[queue]).max();
        std::array::from_fn(last)
    }
}
