//! When to compile an updated graph again, and what the next compile inherits.

use crate::follower::Compiled;
use crate::tuner::Choice;
use kernweld_compiler::{Blame, Lessons};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Enough for a transient state and two that alternate to get a plan each, before anything is given up for good.
const LENIENT_COMPILES: u32 = 3;
const PROMPT_COMPILES: u32 = 5;
/// When this many have not lasted, none is expected to.
const FUTILE_COMPILES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// After this many launches in a row that found a plan, the updates have settled.
const SETTLED_LAUNCHES: u32 = 64;
/// A launch that finds a plan makes up for this many that looked in vain.
const MISSES_A_HIT: u32 = 4;
const MOST_MISSES: u32 = 256;

#[derive(Default)]
pub struct Recompile {
    lessons: Arc<Mutex<Lessons>>,
    /// The plan that ran last, and the tuner's choice among its like.
    lost: Option<(Compiled, Option<Choice>)>,
    has_begun: bool,
    /// Compiles since the updates last settled.
    compiles: u32,
    hits: u32,
    misses: u32,
    paused_until: Option<Instant>,
}

/// What a compile gets from those before it.
pub struct Legacy {
    /// It adds its own.
    pub lessons: Arc<Mutex<Lessons>>,
    pub is_first: bool,
    /// A plan that the graph as it now is has broken.
    pub lost: Option<Compiled>,
    pub blame: Blame,
    pub choice: Option<Choice>,
}

impl Recompile {
    /// Counts a launch that found a plan, or did not.
    pub fn count_launch(&mut self, hit: bool) {
        self.hits = if hit { self.hits.saturating_add(1) } else { 0 };
        self.misses = if hit { self.misses.saturating_sub(MISSES_A_HIT) } else { MOST_MISSES.min(self.misses + 1) };
        if self.hits == SETTLED_LAUNCHES {
            (self.compiles, self.paused_until) = (0, None);
        }
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn note_loss(&mut self, plan: &Compiled, choice: Option<Choice>) {
        self.lost = Some((plan.clone(), choice));
    }

    /// Asked while no plan fits and none is being compiled. The pause doubles with each compile that does not last.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let Some(doublings) = self.compiles.checked_sub(PROMPT_COMPILES) else { return true };
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_PAUSE);
        now >= *self.paused_until.get_or_insert(now + pause)
    }

    /// Whether the plans that there are fit so seldom that asking them costs more than they gain.
    pub fn are_plans_a_burden(&self) -> bool {
        self.misses == MOST_MISSES
    }

    pub fn is_futile(&self) -> bool {
        self.are_plans_a_burden() && self.compiles >= FUTILE_COMPILES
    }

    pub fn begin(&mut self) -> Legacy {
        let blame = if self.compiles < LENIENT_COMPILES { Blame::Lenient } else { Blame::Strict };
        (self.compiles, self.paused_until) = (self.compiles.saturating_add(1), None);
        let (lost, choice) = self.lost.take().unzip();
        // What is given up strictly may leave a plan that no longer wins.
        let choice = choice.flatten().filter(|_| blame == Blame::Lenient);
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        Legacy { lessons: self.lessons.clone(), is_first, lost, blame, choice }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiles_grow_rare_while_updates_never_settle_and_prompt_again_once_they_have() {
        let (mut recompile, start) = (Recompile::default(), Instant::now());
        let mut compiles = 0;
        for tick in 0..10_000 {
            recompile.count_launch(false);
            if recompile.is_due(start + Duration::from_millis(tick * 10)) {
                recompile.begin();
                compiles += 1;
            }
        }
        // The pauses 0.1 s to 25.6 s fit in 100 s.
        assert_eq!(compiles, PROMPT_COMPILES + 9);
        assert!(recompile.is_futile());
        (0..SETTLED_LAUNCHES).for_each(|_| recompile.count_launch(true));
        assert!(recompile.is_due(start) && !recompile.are_plans_a_burden());
    }
}
