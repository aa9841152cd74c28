//! Finds the fastest of several plans by timing the program's own launches.
//!
//! Plans take turns, a burst of launches each. A burst's first launch is not timed, since it pays for uploads and cold
//! caches. Every other round goes backwards, and no plan is dropped before the second, so a GPU whose clock is still
//! rising favours none. Times are read only once they are there: tuning never waits for the device.

use kernweld_compiler::Strategy;
use kernweld_device::Event;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

const BURST: usize = 4;
const LEAST_ROUNDS: usize = 2;
const MOST_ROUNDS: usize = 6;

/// No round starts after this many launches, so that many close plans do not keep a program from the best for long.
const ENOUGH_LAUNCHES: usize = 80;

/// How much the host's time in a launch counts. The device's time covers it whenever the device was waiting, but a
/// program that the host holds back feels nothing else.
const HOST_WEIGHT: f64 = 0.25;

/// How much the time spent following updates counts. A program that updates its graphs is often held back by the host, and
/// then loses that time while it gains nothing on the device.
const FOLLOWING_WEIGHT: f64 = 2.0;

/// A plan that takes this many times as long as the best is timed no further.
const HOPELESS: f64 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Plain,
    Fused(Strategy),
    /// The same commands in one straight line.
    InLine(Strategy),
}

impl fmt::Display for Choice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Choice::Plain => out.write_str("plain"),
            Choice::Fused(strategy) => out.write_str(&format!("{strategy:?}").to_lowercase()),
            Choice::InLine(strategy) => write!(out, "{}-in-line", Choice::Fused(*strategy)),
        }
    }
}

impl Choice {
    pub fn named(name: &[u8]) -> Option<Choice> {
        let fused = Strategy::ALL.into_iter().flat_map(|strategy| [Choice::Fused(strategy), Choice::InLine(strategy)]);
        fused.chain([Choice::Plain]).find(|choice| choice.to_string().as_bytes() == name)
    }

    pub fn strategy(self) -> Option<Strategy> {
        match self {
            Choice::Plain => None,
            Choice::Fused(strategy) | Choice::InLine(strategy) => Some(strategy),
        }
    }
}

/// Events recorded around a launch.
pub struct Sample {
    pub start: Arc<dyn Event>,
    pub end: Arc<dyn Event>,
    /// How long the launch took the host.
    pub host: Duration,
    /// And how long the plan took to follow the updates before it. No event covers that.
    pub following: Duration,
}

impl Sample {
    pub fn new(start: Arc<dyn Event>, end: Arc<dyn Event>) -> Sample {
        Sample { start, end, host: Duration::ZERO, following: Duration::ZERO }
    }
}

pub struct Tuner {
    /// Those still in the running, each with its times in seconds, sorted.
    entrants: Vec<(Choice, Vec<f64>)>,
    dropped: Vec<(Choice, f64)>,
    leader: Choice,
    rounds: usize,
    /// How many of this round's launches have been made.
    launched: usize,
    /// And how many in earlier rounds.
    spent: usize,
    unread: VecDeque<(Choice, Sample)>,
}

pub enum Turn {
    Untimed(Choice),
    Timed(Choice),
    /// Every plan's time, the winner's first.
    Decided(Vec<(Choice, f64)>),
}

/// The lower median.
fn score(times: &[f64]) -> f64 {
    times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or(f64::INFINITY)
}

impl Tuner {
    /// `favourite` runs whenever nothing is being timed, until times say otherwise.
    pub fn new(favourite: Choice, others: impl Iterator<Item = Choice>) -> Tuner {
        let entrants = std::iter::once(favourite).chain(others).map(|choice| (choice, Vec::new())).collect();
        Tuner {
            entrants,
            dropped: Vec::new(),
            leader: favourite,
            rounds: 0,
            launched: 0,
            spent: 0,
            unread: VecDeque::new(),
        }
    }

    /// What the next launch is to run. Asking again gives the same, until [`Tuner::launched`].
    pub fn turn(&mut self) -> Turn {
        if self.launched == self.entrants.len() * BURST {
            if !self.read_samples() {
                return Turn::Untimed(self.leader);
            }
            if let Some(times) = self.end_round() {
                return Turn::Decided(times);
            }
        }
        let choice = self.entrants[self.launched / BURST].0;
        if self.launched.is_multiple_of(BURST) { Turn::Untimed(choice) } else { Turn::Timed(choice) }
    }

    pub fn launched(&mut self, sample: Option<Sample>) {
        if let Some(&(choice, _)) = self.entrants.get(self.launched / BURST) {
            self.unread.extend(sample.map(|sample| (choice, sample)));
            self.launched += 1;
        }
    }

    /// Whether all have been read. One from a launch that failed is discarded.
    fn read_samples(&mut self) -> bool {
        while let Some((choice, Sample { start, end, host, following })) = self.unread.front() {
            let seconds = match end.is_complete() {
                Ok(false) => return false,
                complete => complete.and_then(|_| end.seconds_since(&**start)),
            };
            if let (Ok(seconds), Some((_, times))) =
                (seconds, self.entrants.iter_mut().find(|(entrant, _)| entrant == choice))
            {
                let seconds = seconds + HOST_WEIGHT * host.as_secs_f64() + FOLLOWING_WEIGHT * following.as_secs_f64();
                times.insert(times.partition_point(|&time| time < seconds), seconds);
            }
            self.unread.pop_front();
        }
        true
    }

    fn end_round(&mut self) -> Option<Vec<(Choice, f64)>> {
        let mut standing: Vec<_> = self.entrants.iter().map(|(choice, times)| (*choice, score(times))).collect();
        standing.sort_by(|a, b| a.1.total_cmp(&b.1));
        self.spent += self.launched;
        (self.leader, self.launched, self.rounds) = (standing[0].0, 0, self.rounds + 1);
        if self.rounds >= LEAST_ROUNDS {
            let hopeless = self.entrants.extract_if(.., |(_, times)| score(times) > standing[0].1.abs() * HOPELESS);
            self.dropped.extend(hopeless.map(|(choice, times)| (choice, score(&times))));
            if self.entrants.len() == 1 || self.rounds == MOST_ROUNDS || self.spent >= ENOUGH_LAUNCHES {
                standing.truncate(self.entrants.len());
                return Some(standing.into_iter().chain(self.dropped.drain(..)).collect());
            }
        }
        self.entrants.reverse();
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kernweld_device::Result;
    use std::any::Any;
    use std::sync::atomic::{AtomicUsize, Ordering};

    /// Fires at `seconds`, once `finished` counts past its launch.
    struct Stamp {
        seconds: f64,
        launch: usize,
        finished: Arc<AtomicUsize>,
    }

    impl Event for Stamp {
        fn is_complete(&self) -> Result<bool> {
            Ok(self.finished.load(Ordering::Relaxed) > self.launch)
        }

        fn synchronize(&self) -> Result<()> {
            panic!("tuning must not wait")
        }

        fn seconds_since(&self, start: &dyn Event) -> Result<f64> {
            Ok(self.seconds - (start as &dyn Any).downcast_ref::<Stamp>().unwrap().seconds)
        }
    }

    const PLANS: [Choice; 3] = [Choice::Fused(Strategy::Balanced), Choice::Fused(Strategy::Waves), Choice::Plain];

    /// The winner and the launches taken, on a device that runs `lag` launches behind.
    fn tune(lag: usize, seconds: impl Fn(usize, usize) -> f64) -> (Choice, usize) {
        let (mut tuner, finished) = (Tuner::new(PLANS[0], PLANS[1..].iter().copied()), Arc::new(AtomicUsize::new(0)));
        for launch in 0..10_000 {
            let stamp = |seconds| Arc::new(Stamp { seconds, launch, finished: finished.clone() });
            let sample = match tuner.turn() {
                Turn::Decided(times) => return (times[0].0, launch),
                Turn::Untimed(_) => None,
                Turn::Timed(choice) => {
                    let plan = PLANS.iter().position(|&plan| plan == choice).unwrap();
                    Some(Sample::new(stamp(0.0), stamp(seconds(plan, launch))))
                }
            };
            tuner.launched(sample);
            finished.store((launch + 1).saturating_sub(lag), Ordering::Relaxed);
        }
        panic!("tuning never ended")
    }

    #[test]
    fn a_clear_winner_is_found_in_two_rounds() {
        for (best, winner) in PLANS.into_iter().enumerate() {
            assert_eq!(tune(0, |plan, _| if plan == best { 1.0 } else { 2.0 }), (winner, 2 * 3 * BURST));
        }
    }

    #[test]
    fn a_rising_clock_and_outliers_do_not_decide() {
        let clock = |launch| if launch < 8 { 5.0 } else { 1.0 };
        assert_eq!(tune(0, |plan, launch| [1.0, 1.1, 1.3][plan] * clock(launch)).0, PLANS[0]);
        let noise = |launch| if launch % 5 == 0 { 30.0 } else { 0.0 };
        assert_eq!(tune(0, |plan, launch| [1.05, 1.0, 1.1][plan] + noise(launch)).0, PLANS[1]);
    }

    #[test]
    fn a_program_that_runs_far_ahead_of_the_device_is_tuned_too() {
        assert_eq!(tune(500, |plan, _| [3.0, 2.0, 1.0][plan]).0, Choice::Plain);
    }
}
