//! Decides when calls go by unseen, since looking at one costs about a tenth of its launch.

use std::time::{Duration, Instant};

/// A program that is over within so many calls, and so soon, could not repay being looked at.
const GRACE_CALLS: u32 = 3072;
const GRACE: Duration = Duration::from_millis(50);
/// Meanwhile the clock is read once in so many calls.
const GLANCE: u32 = 64;

/// After so many calls with no plan run, or the second number if there are rounds, it looks away for a rest.
const FRUITLESS_CALLS: [u32; 2] = [1 << 14, 1 << 16];
/// Each rest is twice the one before, and is followed by a look of at least this share of it.
const RESTS: [u32; 2] = [1 << 17, 1 << 22];
const LOOK_SHARE: u32 = 64;

/// Looking takes over a microsecond once a program has put us out of its caches. One whose calls are this far apart loses
/// under a hundredth of its time even so, and gets no rest.
const LEISURELY: Duration = Duration::from_micros(150);
/// The clock is read only once so many calls have been fruitless.
const TIMED_FROM: u32 = 1024;

/// The first calls of a program.
#[derive(Default)]
pub struct Grace {
    began: Option<Instant>,
    calls: u32,
    /// How many of the latest have come with no call of another kind among them.
    pub unbroken: u32,
}

impl Grace {
    /// How many calls are to go unseen, from the one that has come. `None` once it is over.
    pub fn glance(&mut self, now: Instant, was_broken: bool) -> Option<u32> {
        self.unbroken = if was_broken || self.calls == 0 { 0 } else { self.unbroken + GLANCE };
        let is_on = self.calls < GRACE_CALLS && now - *self.began.get_or_insert(now) < GRACE;
        self.calls += GLANCE;
        is_on.then_some(GLANCE)
    }
}

/// How long the latest rest was, and since when the look after it has been fruitless.
#[derive(Default)]
pub struct Rests {
    latest: u32,
    since: Option<Instant>,
}

impl Rests {
    /// `Some` once a look has had enough fruitless calls, with how many are to go unseen before the next.
    #[inline]
    pub fn after(&mut self, fruitless: u64, has_rounds: bool, now: impl FnOnce() -> Instant) -> Option<u32> {
        if fruitless == u64::from(TIMED_FROM) {
            self.since = Some(now());
            return None;
        }
        (fruitless >= FRUITLESS_CALLS[usize::from(has_rounds)].max(self.latest / LOOK_SHARE).into()).then_some(())?;
        if self.since.take().is_some_and(|since| now() - since >= LEISURELY * fruitless as u32) {
            return Some(0);
        }
        self.latest = self.latest.saturating_mul(2).clamp(RESTS[0], RESTS[1]);
        Some(self.latest)
    }
}
