//! Finds the *rounds* of launches that a program repeats on a stream, and holds them back to run a plan in their place.
//!
//! A *run* is the launches, copies and fills that one stream is given between two other calls. A call that has not been
//! made before, such as one that passes a time, ends a run too. A run that keeps coming becomes a round, and so does the
//! period of one that never ends.
//!
//! While calls follow a round word for word, they are only counted, and its last one launches the plan. On any other
//! call, those that were held are submitted as they were. So the stream gets the same work in the same order either way.

mod calls;
mod trial;

pub use calls::Calls;

use calls::hash_of;
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Instant;
use trial::Trial;

/// A run ends at this many calls or bytes.
const MOST_CALLS: usize = 8192;
const MOST_BYTES: usize = 2 << 20;

/// The rounds of an endless run are joined until they are this long.
const ENDLESS_CALLS: usize = 256;

/// A run becomes a round once it has come this often, and with this many calls in all.
const LEAST_SIGHTINGS: u32 = 3;
const LEAST_REPEATED_CALLS: u32 = 128;

const MOST_ROUNDS: usize = 64;
const MOST_CALLS_IN_ROUNDS: usize = 3 * MOST_CALLS;

/// Past this many, the calls or the runs that have been seen are forgotten.
const MOST_SEEN: usize = 1 << 15;

/// A round is given up when it has been left this often, and once more for each four times that it was finished.
const MOST_DEPARTURES: u32 = 8;

/// After this many calls with none held, it stops looking for as many, and then for twice as many, up to a limit.
const FRUITLESS_CALLS: u32 = 1 << 16;
const MOST_REST: u32 = 1 << 22;

/// What a front end does for [`Rounds`].
pub trait Front {
    type Plan;

    /// An executable of the calls, one after another. The first of them is being made again.
    fn prepare(&mut self, calls: &Calls) -> Option<Self::Plan>;

    /// Whether the plan still stands for its calls.
    fn is_valid(&mut self, plan: &Self::Plan) -> bool;

    /// Whether calls could be submitted to this one's stream later, by any thread, without that blocking.
    fn may_hold(&mut self, call: &[u64]) -> bool;

    /// Says whether it has made the launch.
    fn launch(&mut self, plan: &mut Self::Plan) -> bool;

    /// Makes a call that was held.
    fn submit(&mut self, call: &[u64]);

    fn now(&mut self) -> Instant {
        Instant::now()
    }
}

struct Round<P> {
    calls: Calls,
    /// Made when it next starts.
    plan: Option<P>,
    /// It may start within a run.
    is_endless: bool,
    trial: Trial,
    finished: u32,
    departures: u32,
}

pub struct Rounds<P> {
    rounds: Vec<Round<P>>,
    /// By the hash of its first call, the place of the round that last started so.
    starts: FxHashMap<u64, usize>,
    /// The round that is being held, and how many of its calls have come.
    held: Option<(usize, usize)>,
    /// The calls of this run that have been submitted.
    run: Calls,
    seen_calls: FxHashSet<u64>,
    sightings: FxHashMap<u64, u32>,
    /// How many rounds have been given up. Each makes the next harder to become.
    losses: u32,
    fruitless: u32,
    rest: (u32, u32),
    lots: u64,
}

impl<P> Default for Rounds<P> {
    fn default() -> Self {
        let (rounds, starts, held, run, seen_calls, sightings, losses, fruitless, rest) = Default::default();
        Rounds { rounds, starts, held, run, seen_calls, sightings, losses, fruitless, rest, lots: 1 }
    }
}

impl<P> Rounds<P> {
    pub fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    /// Whether it needs to be told of the end of the run.
    pub fn is_in_run(&self) -> bool {
        self.is_holding() || !self.run.is_empty()
    }

    /// Counts a call, and says whether it is to be described at all.
    #[inline]
    pub fn is_looking(&mut self) -> bool {
        let is_looking = self.rest.0 == 0;
        self.rest.0 = self.rest.0.saturating_sub(1);
        is_looking
    }

    /// Says whether it has taken the call. If not, nothing is held, and the caller is to make it.
    #[inline]
    pub fn take(&mut self, call: &[u64], front: &mut impl Front<Plan = P>) -> bool {
        if let Some((index, count)) = self.held {
            match Some(index).filter(|&it| self.rounds[it].calls.get(count) == call).or_else(|| self.fork(call, front))
            {
                Some(index) => return self.advance(index, count, front),
                None => self.release(front),
            }
        }
        self.look_at(call, front)
    }

    /// Submits what is held, and ends the run.
    pub fn end_run(&mut self, front: &mut impl Front<Plan = P>) {
        self.release(front);
        let run = std::mem::take(&mut self.run);
        if run.len() > 1 && self.has_come_often(&run) {
            self.add(run.clone(), false);
        }
        self.run = run;
        self.run.clear();
    }

    /// Ends the run, one of whose calls has failed.
    pub fn spoil_run(&mut self) {
        self.run.clear();
    }

    /// Drops every round. Nothing is held.
    pub fn forget(&mut self) {
        assert!(!self.is_holding(), "held calls would be lost");
        self.losses += u32::from(!self.rounds.is_empty());
        self.rounds.clear();
        self.starts.clear();
        self.run.clear();
        self.sightings.clear();
    }

    /// Drops the rounds of a stream, given as in their calls. Nothing is held.
    pub fn forget_stream(&mut self, stream: u64) {
        assert!(!self.is_holding(), "held calls would be lost");
        while let Some(index) = self.rounds.iter().position(|round| round.calls.get(0)[0] == stream) {
            self.give_up(index, "its stream is gone");
        }
    }

    /// Holds the call that follows `count` others of a round.
    fn advance(&mut self, index: usize, count: usize, front: &mut impl Front<Plan = P>) -> bool {
        let round = &mut self.rounds[index];
        self.held = Some((index, count + 1));
        if count + 1 < round.calls.len() {
            return true;
        }
        if round.plan.as_mut().is_some_and(|plan| front.launch(plan)) {
            (self.held, self.fruitless, round.finished) = (None, 0, round.finished.saturating_add(1));
            return true;
        }
        // The caller's own call then gets the error.
        self.held = Some((index, count));
        self.release(front);
        false
    }

    /// Another round that has won its trial, starts with what is held, and goes on with `call`.
    #[cold]
    fn fork(&mut self, call: &[u64], front: &mut impl Front<Plan = P>) -> Option<usize> {
        let (index, count) = self.held?;
        let so_far = || self.rounds[index].calls.iter().take(count).chain([call]);
        self.rounds.iter().position(|other| {
            other.calls.iter().take(count + 1).eq(so_far())
                && !matches!(other.trial, Trial::Lost { .. })
                && other.plan.as_ref().is_some_and(|plan| front.is_valid(plan))
        })
    }

    fn release(&mut self, front: &mut impl Front<Plan = P>) {
        let Some((index, count)) = self.held.take() else { return };
        let round = &mut self.rounds[index];
        for call in round.calls.iter().take(count) {
            front.submit(call);
            self.run.push(call);
        }
        round.departures += 1;
        if round.departures > MOST_DEPARTURES + round.finished / 4 {
            self.give_up(index, "the program keeps departing from it");
        }
    }

    fn give_up(&mut self, index: usize, why: &str) {
        tracing::info!("a round of {} launches is given up, as {why}", self.rounds.remove(index).calls.len());
        self.starts = (0..).zip(&self.rounds).map(|(index, round)| (hash_of(round.calls.get(0)), index)).collect();
        self.losses += 1;
    }

    fn look_at(&mut self, call: &[u64], front: &mut impl Front<Plan = P>) -> bool {
        let hash = hash_of(call);
        if self.run.len() >= MOST_CALLS || self.run.bytes() >= MOST_BYTES {
            self.cut_run(front);
        } else if self.run.iter().next().is_some_and(|first| first[0] != call[0]) {
            self.end_run(front);
        }
        if let Some(index) = self.starts.get(&hash).copied().filter(|&index| self.starts_holding(index, call, front)) {
            self.run.clear();
            return self.advance(index, 0, front);
        }
        if self.seen_calls.len() >= MOST_SEEN {
            self.seen_calls.clear();
        }
        match self.seen_calls.insert(hash) {
            true => self.end_run(front),
            false => self.run.push(call),
        }
        self.fruitless += 1;
        if self.fruitless >= FRUITLESS_CALLS {
            let rest = self.rest.1.saturating_mul(2).clamp(FRUITLESS_CALLS, MOST_REST);
            (self.fruitless, self.rest) = (0, (rest, rest));
            self.run.clear();
        }
        false
    }

    fn starts_holding(&mut self, index: usize, call: &[u64], front: &mut impl Front<Plan = P>) -> bool {
        let round = &mut self.rounds[index];
        // A round that is passing through is not started again by its own repeats.
        let is_at_start = self.run.is_empty() || round.is_endless && self.run.len() >= round.calls.len();
        if !is_at_start || round.calls.get(0) != call || !front.may_hold(call) {
            return false;
        }
        if round.plan.is_none() {
            round.plan = front.prepare(&round.calls);
        }
        if !round.plan.as_ref().is_some_and(|plan| front.is_valid(plan)) {
            self.give_up(index, "it has no graph that holds");
            return false;
        }
        self.run.clear();
        self.lots = self.lots.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        round.trial.holds(round.calls.len(), || self.lots >> 63 == 1, || front.now())
    }

    /// Ends a run that has grown too long, and makes a round of its period.
    fn cut_run(&mut self, front: &mut impl Front<Plan = P>) {
        let Some(period) = self.run.period() else { return self.end_run(front) };
        let calls = self.run.last(ENDLESS_CALLS.next_multiple_of(period).min(self.run.len() / period * period));
        self.run.clear();
        if self.rounds.iter().all(|round| !round.is_endless || round.calls.iter().all(|call| call != calls.get(0)))
            && self.has_come(calls.get(0), 1 << self.losses.min(16))
        {
            self.add(calls, true);
        }
    }

    fn has_come_often(&mut self, run: &Calls) -> bool {
        let needed = LEAST_SIGHTINGS.max(LEAST_REPEATED_CALLS / run.len() as u32) << (self.losses / 2).min(16);
        self.has_come(run, needed)
    }

    /// Counts a sighting, and says whether it makes up as many as are needed.
    fn has_come(&mut self, thing: impl std::hash::Hash, needed: u32) -> bool {
        if self.sightings.len() >= MOST_SEEN {
            self.sightings.clear();
        }
        let count = self.sightings.entry(hash_of(thing)).or_default();
        *count = if *count + 1 >= needed { 0 } else { *count + 1 };
        *count == 0
    }

    fn add(&mut self, calls: Calls, is_endless: bool) {
        let start = hash_of(calls.get(0));
        if let Some(index) = self.rounds.iter().position(|round| round.calls == calls) {
            self.starts.insert(start, index);
            return;
        }
        let all: usize = self.rounds.iter().map(|round| round.calls.len()).sum();
        if self.rounds.len() >= MOST_ROUNDS || all + calls.len() > MOST_CALLS_IN_ROUNDS {
            return self.give_up(0, "there are too many");
        }
        tracing::info!("a round of {} launches repeats", calls.len());
        self.starts.insert(start, self.rounds.len());
        self.rounds.push(Round { calls, plan: None, is_endless, trial: Trial::new(), finished: 0, departures: 0 });
    }
}
