//! Measures whether holding a round back pays.
//!
//! Holding saves the host its launches, but the device gets nothing until the round is over. So the program's pace is taken
//! both ways, in *turns*. A turn runs from one start of the round to the first after the program has waited for the device,
//! so it leaves no work behind for the next.

use super::Waits;
use std::time::{Duration, Instant};

/// A side's turns: so few decide if each beats all of the other's clearly, one more if holding has lost them all, and
/// otherwise the medians of so many do.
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

/// How many starts a verdict lasts. That doubles with each trial.
const FIRST_REST: u32 = 2048;
/// The same for a loss that a plan may undo, once it has been compiled and tuned.
const FIRST_REST_WITH_HOPE: u32 = 64;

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
        self.is_won() || self.held < CLOSE * self.passed && self.is_brisk()
    }

    fn is_brisk(self) -> bool {
        self.passed < BRISK.as_secs_f64()
    }
}

#[derive(Default)]
pub struct Trial {
    pub verdict: Option<Verdict>,
    trials: u32,
    /// Starts until the next trial.
    rest: u32,
    turn: Option<Turn>,
    /// Those of passed turns, and of held ones.
    paces: [Vec<f64>; 2],
}

impl Trial {
    /// Counts a start, and says whether the round wants to be on trial.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.rest = self.rest.saturating_sub(1);
        self.rest == 0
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
    pub fn take_turn(&mut self, tally: Tally, now: Instant, lot: bool, is_compiled: bool) -> bool {
        if let Some(turn) = self.turn {
            let is_endless = tally.calls - tally.waited_at >= CALLS_WITHOUT_A_WAIT;
            let calls = tally.calls - turn.calls;
            if tally.waited_at <= turn.calls && !(is_endless && calls >= TURN_CALLS) {
                return turn.is_held;
            }
            self.paces[usize::from(turn.is_held)].push((now - turn.began).as_secs_f64() / calls as f64);
        }
        if let Some(verdict) = self.judge() {
            let has_hope = !verdict.is_won() && (is_compiled && verdict.is_brisk() || verdict.is_promising());
            let rest = if has_hope { FIRST_REST_WITH_HOPE } else { FIRST_REST } << self.trials.min(16);
            *self = Trial { verdict: Some(verdict), trials: self.trials + 1, rest, ..Trial::default() };
            return verdict.is_won();
        }
        let [passed, held] = self.paces.each_ref().map(Vec::len);
        // The first turn may be all of a loop.
        let is_held = if held == passed { held == 0 || lot } else { held < passed };
        self.turn = Some(Turn { is_held, began: now, calls: tally.calls });
        is_held
    }

    fn judge(&mut self) -> Option<Verdict> {
        let turns = self.paces[0].len();
        if turns < LEAST_TURNS || self.paces[1].len() != turns {
            return None;
        }
        self.paces.iter_mut().for_each(|paces| paces.sort_by(f64::total_cmp));
        let [passed, held] = &self.paces;
        let beats = |one: &[f64], other: &[f64]| one[turns - 1] < CLEARLY * other[0];
        let has_always_lost = turns > LEAST_TURNS && passed[turns - 1] < held[0];
        let is_decided = turns == MOST_TURNS || has_always_lost || beats(held, passed) || beats(passed, held);
        is_decided.then(|| Verdict { passed: passed[turns / 2], held: held[turns / 2] })
    }
}
