//! Decides which runs have come often enough to become rounds.

use super::{Calls, Policy};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::time::Duration;

/// A run is searched for a period at this many calls, and ends at the most.
const LONG_RUN: usize = 4096;
const MOST_CALLS: usize = 16_384;
const MOST_BYTES: usize = 4 << 20;

/// A loop's periods are joined into a round of about this many calls.
const LOOP_CALLS: usize = 256;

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
    /// The least time that the host has taken over it, if the program has always waited right after it.
    pub span: Option<Duration>,
}

struct Sightings {
    calls: usize,
    span: Option<Duration>,
}

#[derive(Default)]
pub struct Finder {
    least_calls: usize,
    /// Those of each run or loop.
    sighted: FxHashMap<u64, Sightings>,
    /// How often each one's round has been given up.
    lost: FxHashMap<u64, u32>,
    /// The same for all.
    losses: u32,
    /// The calls that the first run had before it was looked at.
    pub unseen: usize,
}

impl Finder {
    pub fn new(policy: &Policy) -> Finder {
        Finder { least_calls: policy.least_calls, ..Finder::default() }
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
    pub fn is_long(&self, run: &Calls) -> bool {
        self.unseen + run.len() == LONG_RUN || Finder::is_full(run)
    }

    #[inline]
    pub fn is_full(run: &Calls) -> bool {
        run.len() >= MOST_CALLS || run.bytes() >= MOST_BYTES
    }

    /// Looks at a run that has ended. `span` is how long it took, if a wait ended it.
    pub fn in_ended(&mut self, run: &Calls, span: Option<Duration>) -> Option<Found> {
        self.unseen = 0;
        let (key, length) = (run.likeness(), run.len());
        let is_new = !self.sighted.contains_key(&key);
        let weight = run.weight();
        if let Some(Sightings { span, .. }) =
            self.sight(key, weight, span, self.least_calls.max(LEAST_SIGHTINGS * weight))
        {
            return Some(Found { calls: run.clone(), period: None, source: key, span });
        }
        // A loop may have another length each time, and other calls at both ends.
        (is_new && length >= 2 * self.loop_calls()).then(|| self.in_window(run, length / 4..length - length / 8))?
    }

    /// Looks at a run that goes on. The round that it gives starts with the next call.
    pub fn in_long(&mut self, run: &Calls) -> Option<Found> {
        let found = self.in_window(run, run.len() / 4..run.len());
        self.unseen = 0;
        found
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
        self.sight(from_any_start, self.unseen + run.len(), None, LONG_RUN.min(8 * self.least_calls)).map(|_| {
            let period = run.steadiest_period(window.clone(), period);
            let length = (self.loop_calls().min(window.len()) / period).max(1) * period;
            Found {
                calls: run.part(window.end - length..window.end),
                period: Some(period),
                source: from_any_start,
                span: None,
            }
        })
    }

    /// Adds a sighting to the others, and takes them all once they have as many calls as are needed.
    fn sight(&mut self, key: u64, calls: usize, span: Option<Duration>, needed: usize) -> Option<Sightings> {
        if self.sighted.len() >= MOST_SIGHTED {
            self.sighted.clear();
        }
        let own_losses = self.lost.get(&key).map_or(0, |&losses| losses.min(MOST_DOUBLINGS));
        let needed = needed << ((self.losses / 4).min(MOST_DOUBLINGS) + 3 * own_losses);
        let all = self.sighted.entry(key).or_insert(Sightings { calls: 0, span });
        (all.calls, all.span) = (all.calls + calls, all.span.min(span));
        (all.calls >= needed).then(|| Sightings { calls: std::mem::take(&mut all.calls), span: all.span })
    }
}
