//! Measures whether holding a round back pays.
//!
//! Holding saves the host its launches, but the device gets nothing until the round is over. So the program's pace is taken
//! both ways, in *turns*. A turn runs from one start of the round to the first after the program has waited for the device,
//! so it leaves no work behind for the next.

use super::Waits;
use kernweld_inspect::report::CALL_SECONDS;
use std::time::{Duration, Instant};

/// A side's turns: so few decide if each beats all of the other's clearly, one more if each beats them at all, and
/// otherwise the median of so many pairs does.
const LEAST_TURNS: usize = 2;
const MOST_TURNS: usize = 7;
const CLEARLY: f64 = 0.8;
const BARELY: f64 = 0.98;

/// In a program that has not waited for so many calls, a turn has the second number.
const CALLS_WITHOUT_A_WAIT: u64 = 1 << 15;
const TURN_CALLS: u64 = 2048;

/// A program that waits for host functions, as XLA does, gets only a few of them ahead.
const DOUBTS_FOR_A_WAIT: u32 = 4;

/// A round that has not won is worth compiling if it comes this close, and its calls come at least this fast.
const CLOSE: f64 = 1.1;
const BRISK: Duration = Duration::from_micros(30);

/// A first loss and a first win last so many times the starts that their trial took. Whatever else a program does as it
/// sets up can decide one trial, and a mistaken loss is the dearer.
const FIRST_RESTS: [u32; 2] = [16, 64];
/// Each later verdict lasts this many times as long as the one before.
const REST_GROWTH: u32 = 4;

/// The device idles once for each wait, so a loss says nothing of this many times as many starts between two.
const LONGER_STREAK: u32 = 4;

/// How far the program has come.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub calls: u64,
    /// How many had been made when it last waited for the device.
    pub waited_at: u64,
    /// The calls since then in which it may have.
    doubts: u32,
}

impl Tally {
    #[inline]
    pub fn count_ending(&mut self, waits: Waits) {
        self.doubts += u32::from(waits == Waits::Perhaps);
        if waits == Waits::Yes || self.doubts == DOUBTS_FOR_A_WAIT {
            (self.waited_at, self.doubts) = (self.calls, 0);
        }
    }
}

#[derive(Clone, Copy)]
struct Turn {
    is_held: bool,
    began: Instant,
    calls: u64,
}

/// Seconds for each of the program's calls.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub passed: f64,
    pub held: f64,
}

impl Verdict {
    pub fn is_won(self) -> bool {
        self.held < BARELY * self.passed
    }

    pub fn is_promising(self) -> bool {
        self.is_won() || self.held < CLOSE * self.passed && self.passed < BRISK.as_secs_f64()
    }
}

/// How many times a round starts between two of the program's waits.
#[derive(Clone, Copy, Default)]
struct Streak {
    starts: u32,
    waited_at: u64,
    /// The most that any trial has seen.
    tried: u32,
}

#[derive(Default)]
pub struct Trial {
    pub verdict: Option<Verdict>,
    trials: u32,
    /// Starts until the next trial, and those that the one under way has taken.
    rest: u32,
    starts: u32,
    /// The program's calls in its turns.
    calls: u64,
    streak: Streak,
    turn: Option<Turn>,
    /// Those of passed turns, and of held ones.
    paces: [Vec<f64>; 2],
}

impl Trial {
    /// Counts a start, and says whether the round wants to be on trial.
    #[inline]
    pub fn is_due(&mut self, tally: Tally) -> bool {
        let Streak { starts, waited_at, tried } = &mut self.streak;
        let has_waited = std::mem::replace(waited_at, tally.waited_at) != tally.waited_at;
        *starts = if has_waited { 1 } else { starts.saturating_add(1) };
        let is_outdated = *starts / LONGER_STREAK >= *tried && !self.is_won();
        self.rest = if is_outdated { 0 } else { self.rest.saturating_sub(1) };
        self.rest == 0
    }

    /// For when a loss was not of the plan that the round will have.
    pub fn appeal(&mut self) {
        if !self.is_won() {
            (self.rest, self.trials) = (0, 0);
        }
    }

    #[inline]
    pub fn is_won(&self) -> bool {
        self.verdict.is_some_and(Verdict::is_won)
    }

    pub fn is_over(&self) -> bool {
        self.rest > 0
    }

    /// For when the turn under way would say nothing.
    pub fn interrupt(&mut self) {
        self.turn = None;
    }

    /// Whether to hold the round that starts now. `lot` orders each pair of turns, lest the program keep step with them.
    /// `weight` is that of the round's calls.
    pub fn take_turn(&mut self, tally: Tally, now: Instant, lot: bool, weight: usize) -> bool {
        self.starts = self.starts.saturating_add(1);
        self.streak.tried = self.streak.tried.max(self.streak.starts);
        if let Some(turn) = self.turn {
            let is_endless = tally.calls - tally.waited_at >= CALLS_WITHOUT_A_WAIT;
            let calls = tally.calls - turn.calls;
            if tally.waited_at <= turn.calls && !(is_endless && calls >= TURN_CALLS) {
                return turn.is_held;
            }
            self.paces[usize::from(turn.is_held)].push((now - turn.began).as_secs_f64() / calls as f64);
            self.calls += calls;
        }
        if let Some(verdict) = self.judge(weight) {
            let times =
                FIRST_RESTS[usize::from(verdict.is_won())].saturating_mul(REST_GROWTH.saturating_pow(self.trials));
            let (rest, trials) = (self.starts.saturating_mul(times), self.trials + 1);
            *self = Trial { verdict: Some(verdict), trials, rest, streak: self.streak, ..Trial::default() };
            return verdict.is_won();
        }
        let [passed, held] = self.paces.each_ref().map(Vec::len);
        // The first turn may be all of a loop.
        let is_held = if held == passed { held == 0 || lot } else { held < passed };
        self.turn = Some(Turn { is_held, began: now, calls: tally.calls });
        is_held
    }

    fn judge(&self, weight: usize) -> Option<Verdict> {
        let turns = self.paces[0].len();
        if turns < LEAST_TURNS || self.paces[1].len() != turns {
            return None;
        }
        // A host runs slower for spells, which two turns in a row mostly share.
        let mut ratios = Vec::from_iter(self.paces[1].iter().zip(&self.paces[0]).map(|(held, passed)| held / passed));
        let [mut passed, mut held] = self.paces.clone();
        [&mut passed, &mut held, &mut ratios].into_iter().for_each(|all| all.sort_by(f64::total_cmp));
        let margin = if turns == LEAST_TURNS { CLEARLY } else { 1.0 };
        let beats = |one: &[f64], other: &[f64]| one[turns - 1] < margin * other[0];
        let is_decided = turns == MOST_TURNS || beats(&held, &passed) || beats(&passed, &held);
        // A round that is too small a part of the program to matter must not win by chance.
        let (passed, held) = (passed[turns / 2], passed[turns / 2] * ratios[turns / 2]);
        let may_win =
            CALL_SECONDS * f64::from(self.starts) * weight as f64 > (1.0 - BARELY) * passed * self.calls as f64;
        is_decided.then(|| Verdict { passed, held: if may_win { held } else { held.max(passed) } })
    }
}
