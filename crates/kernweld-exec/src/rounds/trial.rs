//! Measures whether holding a round back pays.
//!
//! Holding saves the host its launches, but the GPU gets nothing until the round is over. So the time from one start of the
//! round to the next is taken both ways. The turns are drawn by lot, so that other rounds' trials fall on both alike.

use std::time::{Duration, Instant};

const SAMPLES: usize = 9;

/// A round that lost is tried again after this many, and then after twice as many, as its plans may have become faster.
const FIRST_REST: u32 = 128;

pub enum Trial {
    Running { times: [Vec<Duration>; 2], latest: Option<(bool, Instant)>, rest: u32 },
    Won,
    Lost { left: u32, rest: u32 },
}

impl Trial {
    pub fn new() -> Trial {
        Trial::running(FIRST_REST)
    }

    fn running(rest: u32) -> Trial {
        Trial::Running { times: Default::default(), latest: None, rest }
    }

    /// Whether to hold back the round that starts now.
    #[inline]
    pub fn holds(&mut self, calls: usize, lot: impl FnOnce() -> bool, now: impl FnOnce() -> Instant) -> bool {
        match self {
            Trial::Won => true,
            Trial::Lost { left: 0, rest } => {
                *self = Trial::running(rest.saturating_mul(2));
                false
            }
            Trial::Lost { left, .. } => {
                *left -= 1;
                false
            }
            Trial::Running { times, latest, rest } => {
                let now = now();
                latest.iter().for_each(|&(was_held, start)| times[usize::from(was_held)].push(now - start));
                let is_held = match times.each_ref().map(|times| times.len() >= SAMPLES) {
                    [false, false] => lot(),
                    [true, true] => {
                        let [passed, held] = times.each_mut().map(|times| *times.select_nth_unstable(SAMPLES / 2).1);
                        tracing::info!(
                            "a round of {calls} launches takes {passed:.1?} as it is, and {held:.1?} held back"
                        );
                        *self = if held < passed { Trial::Won } else { Trial::Lost { left: *rest, rest: *rest } };
                        return held < passed;
                    }
                    [has_passed_enough, _] => has_passed_enough,
                };
                *latest = Some((is_held, now));
                is_held
            }
        }
    }
}
