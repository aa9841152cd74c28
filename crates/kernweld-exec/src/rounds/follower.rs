//! Follows the program's calls: which round they are in, and whether that is held.

use super::finder::{Finder, Found};
use super::repeat::{Ending, Waits, describe, given_up};
use super::round::{Cutting, Round};
use super::trial::Tally;
use super::{Calls, Front, Policy, Said};
use indexmap::IndexMap;
use kernweld_inspect::repeat::{Repeat, Standing};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::time::Instant;

const MOST_ROUNDS: usize = 64;
const MOST_CALLS_IN_ROUNDS: usize = 1 << 15;

/// Rounds are tried one at a time, unless the one on trial has not come for this many calls.
const ABSENT_CALLS: u64 = 1 << 14;

/// Where the program is in a round. Rounds go by their likeness.
#[derive(Clone, Copy)]
enum Place {
    Outside,
    /// It is let through, and ends when the run has this many calls.
    Passing {
        round: u64,
        end: usize,
    },
    /// `index` is its place among the rounds, which does not change meanwhile. `count` includes the pieces that have run.
    Holding {
        index: usize,
        count: usize,
    },
}

pub struct Follower<F: Front> {
    /// Dropped before the front.
    rounds: IndexMap<u64, Round<F::Plan>, FxBuildHasher>,
    pub front: F,
    policy: Policy,
    finder: Finder,
    /// By the likeness of a first call, the round that is expected to follow.
    starts: FxHashMap<u64, u64>,
    place: Place,
    /// The calls that have been submitted since the last round or other call.
    run: Calls,
    /// When the first of those came.
    run_began: Instant,
    /// The round that has just been finished, if no call has come since.
    latest: Option<u64>,
    /// The likeness of the first call since any of another kind, and how many had come before it.
    opening: Option<(u64, u64)>,
    on_trial: Option<u64>,
    tally: Tally,
    /// How many calls there had been when a plan last ran.
    fruitful_at: u64,
    /// Those that are no rounds, or no longer.
    others: IndexMap<u64, Repeat>,
}

impl<F: Front> Follower<F> {
    pub fn new(mut front: F, policy: Policy) -> Follower<F> {
        let (rounds, starts, run, latest, opening, on_trial, tally) = Default::default();
        let (fruitful_at, others) = Default::default();
        let (finder, place, run_began) = (Finder::new(&policy), Place::Outside, front.now());
        Follower {
            rounds,
            front,
            policy,
            finder,
            starts,
            place,
            run,
            run_began,
            latest,
            opening,
            on_trial,
            tally,
            fruitful_at,
            others,
        }
    }

    /// How many calls are held.
    #[inline]
    pub fn held(&self) -> usize {
        if let Place::Holding { index, count } = self.place { count - self.rounds[index].piece().start } else { 0 }
    }

    /// Whether it needs to be told of the next other call.
    #[inline]
    pub fn is_in_run(&self) -> bool {
        self.tally.waited_at < self.tally.calls
    }

    /// How many calls have come since a plan last ran.
    #[inline]
    pub fn fruitless_calls(&self) -> u64 {
        self.tally.calls - self.fruitful_at
    }

    pub fn has_rounds(&self) -> bool {
        !self.rounds.is_empty()
    }

    /// Notes that the run which comes next has had so many calls already.
    pub fn join_run(&mut self, unseen: usize) {
        self.finder.unseen = unseen;
    }

    /// Starts that count again.
    pub fn persevere(&mut self) {
        self.fruitful_at = self.tally.calls;
    }

    /// Nothing is held, and it will not see the calls that come next.
    pub fn rest(&mut self) {
        (self.place, self.latest, self.opening) = (Place::Outside, None, None);
        self.tally.waited_at = self.tally.calls;
        self.run.clear();
        self.rounds.values_mut().for_each(|round| round.trial.interrupt());
    }

    /// Holds the work that came next last time, if `has_come` finds that to be the program's call, and says how many calls are
    /// held then. A piece's last call is never taken so.
    #[inline]
    pub fn take_expected(&mut self, has_come: impl FnOnce(&F, Said) -> bool) -> Option<usize> {
        let Place::Holding { index, count } = &mut self.place else { return None };
        let round = &self.rounds[*index];
        let (piece, expected) = (round.piece(), round.calls.get(*count));
        (*count + 1 < piece.end && expected.is_work() && has_come(&self.front, expected)).then_some(())?;
        (*count, self.tally.calls) = (*count + 1, self.tally.calls + 1);
        Some(*count - piece.start)
    }

    /// Says whether it has taken the call. If not, nothing is held, and the caller is to make it.
    #[inline]
    pub fn take(&mut self, call: Said) -> bool {
        if let Place::Holding { index, count } = self.place {
            if self.rounds[index].take(count, call, &mut self.front) {
                return self.advance(index, count);
            } else if let Some(other) = self.fork(index, count, Some(call)) {
                return self.advance(other, count);
            }
            self.release();
        }
        self.look_at(call)
    }

    /// Submits what is held, and ends the run.
    pub fn end_run(&mut self, ending: Ending) {
        self.release();
        self.finish_passing();
        if let Some(round) = self.latest.take().and_then(|key| self.rounds.get_mut(&key))
            && round.repeat.ends_with.as_deref() != Some(ending.name)
        {
            round.repeat.ends_with = Some(ending.name.into());
        }
        self.sight_run(Some(ending));
        if let Some((first, before)) = self.opening.take() {
            self.prefer_whole(first, self.tally.calls - before);
        }
        self.tally.count_ending(ending.waits);
    }

    /// Releases what has been held for too long, and shortens a round that keeps being so.
    pub fn time_out(&mut self) {
        let (Place::Holding { index, count }, 1..) = (self.place, self.held()) else { return };
        let (&key, round) = self.rounds.get_index_mut(index).expect("it is held");
        let pause = Ending::call("a pause on the host");
        let shorter = round.count_timeout(count).then(|| round.shortened());
        self.end_run(pause);
        if let Some(shorter) = shorter {
            self.give_up(key, "the host takes too long over it");
            shorter.into_iter().for_each(|found| self.add(found, Some(pause.name)));
        }
    }

    /// Forgets the run, one of whose calls has failed.
    pub fn spoil_run(&mut self) {
        if let Place::Passing { .. } = self.place {
            self.place = Place::Outside;
        }
        self.run.clear();
    }

    /// Ends the run, and gives up the rounds that have such a call.
    pub fn forget(&mut self, why: &'static str, is_such: impl Fn(Said) -> bool) {
        self.end_run(Ending::call(why));
        let lost = Vec::from_iter(self.rounds.iter().filter(|(_, round)| round.has(&is_such)).map(|(&key, _)| key));
        for key in lost {
            // What became of one that was in use says more than that it has ended.
            let repeat = self.remove(key).expect("it was listed");
            self.set_aside(key, if repeat.standing == Standing::Found { given_up(repeat, why) } else { repeat });
        }
    }

    pub fn repeats(&self) -> Vec<Repeat> {
        self.rounds.values().map(|round| &round.repeat).chain(self.others.values()).cloned().collect()
    }

    /// Holds the call that follows `count` others of a round.
    #[inline]
    fn advance(&mut self, index: usize, count: usize) -> bool {
        self.tally.calls += 1;
        self.place = Place::Holding { index, count: count + 1 };
        if count + 1 < self.rounds[index].piece().end || self.launch(index) {
            return true;
        }
        // The caller's own call then gets the error.
        self.submit_held(index, count);
        self.run.clear();
        false
    }

    fn launch(&mut self, index: usize) -> bool {
        let (&key, round) = self.rounds.get_index_mut(index).expect("it is held");
        let is_last = round.piece().end == round.calls.len();
        if !round.launch(&mut self.front) {
            return false;
        } else if !is_last {
            return true;
        }
        (self.place, self.latest, self.fruitful_at) = (Place::Outside, Some(key), self.tally.calls);
        self.sight_run(None);
        true
    }

    /// Moves the held calls to another round, which goes on with `next` or else ends here.
    #[cold]
    fn fork(&mut self, index: usize, count: usize, next: Option<Said>) -> Option<usize> {
        let (held, likeness) = (&self.rounds[index].calls, next.map(Said::likeness));
        // A graph may have been updated since its launch was held.
        if self.rounds[index].piece().start > 0 || held.iter().take(count).any(|call| call.graph().is_some()) {
            return None;
        }
        let fits = |(at, other): &(usize, &Round<F::Plan>)| {
            let all = other.calls.likenesses();
            *at != index && all.starts_with(&held.likenesses()[..count]) && all.get(count).copied() == likeness
        };
        let (at, _) = self.rounds.values().enumerate().find(fits)?;
        let [(_, round), (&key, other)] = self.rounds.get_disjoint_indices_mut([index, at]).ok()?;
        if round.is_to_be_compiled {
            other.compile();
        }
        let mut calls = round.calls.iter().take(count).chain(next).enumerate();
        let is_moved = other.begin(&mut self.front)?
            && count + next.iter().len() <= other.piece().end
            && calls.all(|(at, call)| other.take(at, call, &mut self.front));
        // The end of a loop says nothing of what comes next.
        if is_moved && round.period.is_none() {
            self.starts.insert(other.calls.likenesses()[0], key);
        }
        other.started_at = self.tally.calls;
        is_moved.then_some(at)
    }

    fn release(&mut self) {
        if let Place::Holding { index, count } = self.place
            && !self.fork(index, count, None).is_some_and(|other| self.launch(other))
        {
            self.submit_held(index, count);
        }
    }

    fn submit_held(&mut self, index: usize, count: usize) {
        let (&key, round) = self.rounds.get_index_mut(index).expect("it is held");
        self.place = Place::Outside;
        round.release(count, &mut self.front);
        round.calls.iter().take(count).for_each(|call| self.run.push(call));
        if !round.depart() {
            self.give_up(key, "the program keeps departing from it");
        }
    }

    fn look_at(&mut self, call: Said) -> bool {
        self.finish_passing();
        if self.run.last().is_some_and(Said::is_answer) {
            self.sight_run(Some(Ending::wait("a copy to the host")));
        } else if self.finder.is_long(&self.run) {
            self.cut_run();
        }
        if self.run.is_empty() {
            self.run_began = self.front.now();
        }
        self.latest = None;
        self.opening.get_or_insert_with(|| (call.likeness(), self.tally.calls));
        if let Some(index) = self.round_starting_with(call)
            && self.is_held(index)
            && self.rounds[index].take(0, call, &mut self.front)
        {
            return self.advance(index, 0);
        }
        self.tally.calls += 1;
        self.run.push(call);
        false
    }

    /// A round that has been let through ends its run, as it would have if held.
    #[inline]
    fn finish_passing(&mut self) {
        let Place::Passing { round: key, end } = self.place else { return };
        if self.run.len() < end {
            return;
        }
        self.place = Place::Outside;
        if let Some(round) = self.rounds.get_mut(&key)
            && self.run.likenesses().ends_with(round.calls.likenesses())
        {
            round.repeat.passed += 1;
            self.latest = Some(key);
            self.run.clear();
        }
    }

    #[inline]
    fn round_starting_with(&self, call: Said) -> Option<usize> {
        if self.starts.is_empty() || !matches!(self.place, Place::Outside) {
            return None;
        }
        let (index, _, round) = self.rounds.get_full(self.starts.get(&call.likeness())?)?;
        let is_in_step = |before| round.period.is_some() && round.calls.likenesses().last() == Some(before);
        self.run.likenesses().last().is_none_or(is_in_step).then_some(index)
    }

    /// Starts a round, and says whether it is to be held.
    fn is_held(&mut self, index: usize) -> bool {
        let is_absent = |round: &Round<F::Plan>| self.tally.calls - round.started_at > ABSENT_CALLS;
        let is_court_free = self.on_trial.and_then(|key| self.rounds.get(&key)).is_none_or(is_absent);
        let (&key, round) = self.rounds.get_index_mut(index).expect("it has been found");
        let may_be_tried = is_court_free || self.on_trial == Some(key);
        let is_tried = self.policy.has_trials && round.trial.is_due(self.tally) && may_be_tried;
        round.started_at = self.tally.calls;
        self.place = Place::Passing { round: key, end: self.run.len() + round.calls.len() };
        if self.policy.has_trials && !is_tried && !round.trial.is_won() {
            return false;
        }
        let Some(is_clear) = round.begin(&mut self.front) else {
            self.give_up(key, "no graph could be made of it");
            return false;
        };
        if !is_clear {
            round.trial.interrupt();
            round.repeat.standing = Standing::MayBlock;
            return false;
        }
        if !is_tried {
            round.repeat.standing = Standing::Held;
            return true;
        }
        if let Some(is_held) = round.rehearse(&mut self.front) {
            round.trial.interrupt();
            self.on_trial = None;
            return is_held;
        }
        let lot = FxBuildHasher.hash_one(self.tally.calls).count_ones().is_multiple_of(2);
        let is_held = round.trial.take_turn(self.tally, self.front.now(), lot, round.weight);
        (self.on_trial, round.repeat.standing) = (Some(key), Standing::OnTrial);
        let Some(verdict) = round.trial.verdict.filter(|_| round.trial.is_over()) else { return is_held };
        self.on_trial = None;
        round.repeat.standing = if is_held { Standing::Held } else { Standing::NoFaster };
        round.repeat.seconds_a_call = Some([verdict.passed, verdict.held]);
        tracing::info!("{}", round.repeat);
        if verdict.is_promising() {
            round.compile();
        }
        is_held && round.begin(&mut self.front) == Some(true)
    }

    #[cold]
    fn cut_run(&mut self) {
        if let Some(found) = self.finder.in_long(&self.run) {
            self.run.clear();
            self.place = Place::Outside;
            self.add(found, None);
        } else if Finder::is_full(&self.run) {
            // A loop that has been given up is no better in larger pieces.
            if Finder::is_loop(&self.run) {
                self.run.clear();
            }
            self.sight_run(None);
        }
    }

    /// Ends the run. Nothing is held.
    fn sight_run(&mut self, ending: Option<Ending>) {
        self.place = Place::Outside;
        let Some(&first) = self.run.likenesses().first() else { return };
        if let Some((&key, round)) = self.rounds.get_key_value(&self.run.likeness()) {
            let is_end_of_loop =
                self.starts.get(&first).and_then(|it| self.rounds.get(it)).is_some_and(|it| it.period.is_some());
            if !is_end_of_loop && round.period.is_none() {
                self.starts.insert(first, key);
            }
        } else {
            let span = ending.filter(|it| it.waits == Waits::Yes).map(|_| self.front.now() - self.run_began);
            self.finder
                .in_ended(&self.run, span)
                .into_iter()
                .for_each(|found| self.add(found, ending.map(|it| it.name)));
        }
        self.run.clear();
    }

    fn add(&mut self, found: Found, ending: Option<&str>) {
        let (key, first) = (found.calls.likeness(), found.calls.likenesses()[0]);
        let (work, graphs) = (found.calls.iter().filter(|it| it.is_work()), found.calls.iter().filter_map(Said::graph));
        let (work, graphs) = (work.count(), graphs.count());
        let (is_too_short, is_new_loop) = (work + graphs < 2, found.period.is_some());
        if work == 0 || is_too_short && (self.others.contains_key(&key) || found.calls.iter().any(Said::is_answer)) {
            return;
        }
        if !self.rounds.contains_key(&key) {
            let repeat = describe(&found.calls, ending.filter(|_| !is_new_loop), &self.front);
            if is_too_short {
                let repeat = Repeat { standing: Standing::TooShort, ..repeat };
                self.policy.explain.into_iter().for_each(|format| crate::inspect::report_repeat(format, &repeat));
                return self.set_aside(key, repeat);
            }
            self.make_room(found.calls.len());
            self.others.shift_remove(&key);
            // Once a piece has run, its calls cannot move to another round that starts alike.
            let span = found.span.filter(|_| self.policy.has_trials && !self.starts.contains_key(&first));
            let cutting =
                self.policy.pieces.map(Cutting::Into).or(span.map(Cutting::ByPace)).unwrap_or(Cutting::Into(1));
            // Node for node, it could not beat graphs that have been compiled.
            let round = Round::new(found, repeat, cutting, graphs > 0 || !self.policy.has_trials);
            self.rounds.entry(key).or_insert(round).started_at = self.tally.calls;
        }
        let is_loop = |key| self.rounds.get(key).is_some_and(|it: &Round<F::Plan>| it.period.is_some());
        if is_new_loop || !self.starts.get(&first).is_some_and(is_loop) {
            self.starts.insert(first, key);
        }
    }

    /// A loop's round serves a run of any length, but a run's own needs fewer updates and fuses further.
    fn prefer_whole(&mut self, first: u64, calls: u64) {
        if self.starts.get(&first).and_then(|key| self.rounds.get(key)).is_some_and(|it| it.period.is_some()) {
            let is_whole = |it: &Round<F::Plan>| it.calls.len() as u64 == calls && it.calls.likenesses()[0] == first;
            self.starts.extend(self.rounds.iter().find(|(_, it)| is_whole(it)).map(|(&key, _)| (first, key)));
        }
    }

    fn make_room(&mut self, calls: usize) {
        let all = |rounds: &IndexMap<_, Round<F::Plan>, _>| rounds.values().map(|it| it.calls.len()).sum::<usize>();
        while (self.rounds.len() >= MOST_ROUNDS || all(&self.rounds) + calls > MOST_CALLS_IN_ROUNDS)
            && let Some((&oldest, _)) = self.rounds.iter().min_by_key(|(_, round)| round.started_at)
        {
            self.give_up(oldest, "the program has too many others");
        }
    }

    /// Nothing is held.
    fn give_up(&mut self, key: u64, why: &str) {
        self.remove(key).into_iter().for_each(|repeat| self.set_aside(key, given_up(repeat, why)));
    }

    fn remove(&mut self, key: u64) -> Option<Repeat> {
        let round = self.rounds.swap_remove(&key)?;
        self.starts.retain(|_, round| *round != key);
        self.finder.count_loss(round.source);
        Some(round.repeat)
    }

    fn set_aside(&mut self, key: u64, repeat: Repeat) {
        tracing::info!("{repeat}");
        if self.others.len() >= MOST_ROUNDS {
            self.others.shift_remove_index(0);
        }
        self.others.insert(key, repeat);
    }
}
