//! Decides which runs have come often enough to become rounds.

use super::{Calls, Policy};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A run is searched for a period at this many calls, and ends at the most.
const LONG_RUN: usize = 4096;
const MOST_CALLS: usize = 16_384;
const MOST_BYTES: usize = 4 << 20;

/// A loop's periods are joined into a round of about this many calls.
const LOOP_CALLS: usize = 256;

/// A graph's launch counts as so many calls, since its nodes are a part of what a round can gain.
const GRAPH_CALLS: usize = 16;

const LEAST_SIGHTINGS: usize = 3;
const MOST_DOUBLINGS: u32 = 6;

/// Past this many runs, those that have been seen are forgotten.
const MOST_SIGHTED: usize = 1 << 12;

pub struct Found {
    pub calls: Calls,
    /// The period of a loop, whose round may start anywhere in a run.
    pub period: Option<usize>,
    /// What its sightings were counted under.
    pub source: u64,
}

pub struct Finder {
    least_calls: usize,
    /// How many calls each run or loop has come with.
    sighted: FxHashMap<u64, usize>,
    /// How often each one's round has been given up.
    lost: FxHashMap<u64, u32>,
    /// The same for all.
    losses: u32,
}

impl Finder {
    pub fn new(policy: &Policy) -> Finder {
        Finder { least_calls: policy.least_calls, sighted: FxHashMap::default(), lost: FxHashMap::default(), losses: 0 }
    }

    /// What was found so must show eight times as much next time. Every fourth loss doubles that for all.
    pub fn count_loss(&mut self, source: u64) {
        if self.lost.len() >= MOST_SIGHTED {
            self.lost.clear();
        }
        *self.lost.entry(source).or_default() += 1;
        self.losses = self.losses.saturating_add(1);
    }

    #[inline]
    pub fn is_long(run: &Calls) -> bool {
        run.len() == LONG_RUN || Finder::is_full(run)
    }

    #[inline]
    pub fn is_full(run: &Calls) -> bool {
        run.len() >= MOST_CALLS || run.bytes() >= MOST_BYTES
    }

    /// Looks at a run that has ended.
    pub fn in_ended(&mut self, run: &Calls) -> Option<Found> {
        let (key, length) = (run.likeness(), run.len());
        let is_new = !self.sighted.contains_key(&key);
        let weight = run.iter().map(|call| call.graph().map_or(1, |_| GRAPH_CALLS)).sum();
        if self.has_come(key, weight, self.least_calls.max(LEAST_SIGHTINGS * weight)) {
            return Some(Found { calls: run.clone(), period: None, source: key });
        }
        // A loop may have another length each time, and other calls at both ends.
        (is_new && length >= 2 * self.loop_calls()).then(|| self.in_window(run, length / 4..length - length / 8))?
    }

    /// Looks at a run that goes on. The round that it gives starts with the next call.
    pub fn in_long(&mut self, run: &Calls) -> Option<Found> {
        self.in_window(run, run.len() / 4..run.len())
    }

    pub fn is_loop(run: &Calls) -> bool {
        run.period(run.len() / 4..run.len()).is_some()
    }

    fn loop_calls(&self) -> usize {
        LOOP_CALLS.min(self.least_calls * 4)
    }

    fn in_window(&mut self, run: &Calls, window: Range<usize>) -> Option<Found> {
        let period = run.period(window.clone())?;
        let from_any_start =
            run.likenesses()[window.start..][..period].iter().fold(0u64, |sum, &it| sum.wrapping_add(it));
        self.has_come(from_any_start, run.len(), LONG_RUN.min(8 * self.least_calls)).then(|| {
            let period = run.steadiest_period(window.clone(), period);
            let length = (self.loop_calls().min(window.len()) / period).max(1) * period;
            Found { calls: run.part(window.end - length..window.end), period: Some(period), source: from_any_start }
        })
    }

    /// Counts the calls of a sighting, and says whether they make up as many as are needed.
    fn has_come(&mut self, key: u64, calls: usize, needed: usize) -> bool {
        if self.sighted.len() >= MOST_SIGHTED {
            self.sighted.clear();
        }
        let own_losses = self.lost.get(&key).map_or(0, |&losses| losses.min(MOST_DOUBLINGS));
        let needed = needed << ((self.losses / 4).min(MOST_DOUBLINGS) + 3 * own_losses);
        let count = self.sighted.entry(key).or_default();
        *count = Some(*count + calls).filter(|&count| count < needed).unwrap_or(0);
        *count == 0
    }
}
