//! Shares a follower among the program's threads and the timer, and spares them its lock where it has nothing to do.

use super::attention::{Grace, Rests};
use super::follower::Follower;
use super::timer::{self, Hold, Watched};
use super::{Call, Ending, Front, Policy, Said};
use crate::background::is_exiting;
use kernweld_inspect::repeat::Repeat;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

/// After this many launches of graphs with no other work between them, they are not looked at.
const GRAPHS_IN_A_ROW: u32 = 64;

pub struct Holder<F: Front> {
    inner: Mutex<Inner<F>>,
    /// Set from any call that it sees until the program next waits.
    is_in_run: AtomicBool,
    hold: Hold,
    /// How many calls are still to go unseen. Threads that race here only miscount.
    resting: AtomicU32,
    /// Whether a call of another kind has come among those.
    was_broken: AtomicBool,
    graphs_wanted: AtomicU32,
    is_stopped: AtomicBool,
    /// Whether the timer watches it, once that has been asked.
    is_watched: OnceLock<bool>,
    itself: Weak<Holder<F>>,
}

struct Inner<F: Front> {
    follower: Follower<F>,
    call: Call,
    grace: Option<Grace>,
    rests: Rests,
}

impl<F: Front> Holder<F> {
    /// With no policy, it holds nothing.
    pub fn new(front: F, policy: Option<Policy>) -> Arc<Holder<F>> {
        let follower = Follower::new(front, policy.unwrap_or_default());
        let (is_in_run, hold, resting, was_broken, graphs_wanted) = Default::default();
        let grace = policy.is_some_and(|it| it.has_trials).then(Grace::default);
        Arc::new_cyclic(|itself| Holder {
            inner: Mutex::new(Inner { follower, call: Call::default(), grace, rests: Rests::default() }),
            is_in_run,
            hold,
            resting,
            was_broken,
            graphs_wanted,
            is_stopped: policy.is_none().into(),
            is_watched: if policy.is_some_and(|it| it.has_timer) { OnceLock::new() } else { true.into() },
            itself: itself.clone(),
        })
    }

    /// Lends what it guards, and then tells other threads where it stands.
    #[inline]
    fn with<T>(&self, work: impl FnOnce(&mut Inner<F>) -> T) -> T {
        let mut inner = self.inner.lock();
        let outcome = work(&mut inner);
        self.publish(&inner.follower);
        outcome
    }

    #[inline]
    fn publish(&self, follower: &Follower<F>) {
        self.is_in_run.store(follower.is_in_run(), Release);
        self.hold.set(follower.held());
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        self.hold.is_on()
    }

    /// Whether the next call may go by unseen, and be given to [`Holder::count_unseen`] instead.
    #[inline]
    pub fn is_looking_away(&self) -> bool {
        (self.resting.load(Relaxed) > 0 || self.is_stopped.load(Relaxed)) && !self.is_in_run.load(Acquire)
    }

    #[inline]
    pub fn count_unseen(&self) {
        self.resting.store(self.resting.load(Relaxed).saturating_sub(1), Relaxed);
    }

    /// Says whether it has taken a call, which `write` describes unless it must be made now. If it has not, nothing is held.
    #[inline]
    pub fn take(&self, write: impl FnOnce(&mut F, &mut Call) -> Result<(), Ending>) -> bool {
        if self.is_looking_away() {
            self.count_unseen();
            return false;
        }
        self.look_at(write)
    }

    /// Whether the launch of a graph is worth offering to `take`. If not, it is to end the run.
    #[inline]
    pub fn wants_graph(&self) -> bool {
        let wanted = self.graphs_wanted.load(Relaxed);
        if wanted > 0 {
            self.graphs_wanted.store(wanted - 1, Relaxed);
        }
        wanted > 0 || self.is_holding()
    }

    fn look_at(&self, write: impl FnOnce(&mut F, &mut Call) -> Result<(), Ending>) -> bool {
        self.with(|Inner { follower, call, grace, rests }| {
            if grace.is_some() && self.is_in_grace(follower, grace) {
                return false;
            }
            let written = match self.is_stopped.load(Relaxed) || is_exiting() {
                true => Err(Ending::call("the end of all holding")),
                false => write(&mut follower.front, call),
            };
            if let Err(ending) = written {
                follower.end_run(ending);
                return false;
            }
            if call.said().is_work() {
                self.graphs_wanted.store(GRAPHS_IN_A_ROW, Relaxed);
            }
            let is_taken = follower.take(call.said());
            if is_taken && !*self.is_watched.get_or_init(|| timer::watch(self.itself.clone())) {
                self.stop();
                follower.end_run(Ending::call("the end of all holding"));
            } else if !is_taken {
                self.consider_resting(follower, rests);
            }
            is_taken
        })
    }

    #[cold]
    fn is_in_grace(&self, follower: &mut Follower<F>, grace: &mut Option<Grace>) -> bool {
        let (now, was_broken) = (follower.front.now(), self.was_broken.swap(false, Relaxed));
        match grace.as_mut().and_then(|grace| grace.glance(now, was_broken)) {
            Some(calls) => self.resting.store(calls - 1, Relaxed),
            None => follower.join_run(grace.take().map_or(0, |grace| grace.unbroken as usize)),
        }
        grace.is_some()
    }

    #[inline]
    fn consider_resting(&self, follower: &mut Follower<F>, rests: &mut Rests) {
        let Some(rest) = rests.after(follower.fruitless_calls(), follower.has_rounds(), || follower.front.now()) else {
            return;
        };
        follower.persevere();
        if rest > 0 {
            self.resting.store(rest, Relaxed);
            follower.rest();
        }
    }

    /// Takes a call that has not been validated, only if `has_come` finds it to be the very one that a held round expects. It
    /// may write the call for that. Nothing is submitted.
    #[inline]
    pub fn take_expected(&self, has_come: impl FnOnce(&F, Said, &mut Call) -> bool) -> bool {
        if !self.is_holding() || self.is_stopped.load(Relaxed) {
            return false;
        }
        let Inner { follower, call, .. } = &mut *self.inner.lock();
        let Some(held) = follower.take_expected(|front, expected| has_come(front, expected, call)) else {
            return false;
        };
        self.graphs_wanted.store(GRAPHS_IN_A_ROW, Relaxed);
        self.hold.set(held);
        true
    }

    /// Comes before any call that could tell whether work is held.
    #[inline]
    pub fn end_run(&self, ending: impl FnOnce() -> Ending) {
        if self.is_in_run.load(Acquire) {
            self.with(|inner| inner.follower.end_run(ending()));
        } else if !self.was_broken.load(Relaxed) {
            self.was_broken.store(true, Relaxed);
        }
    }

    /// Comes after a call that it did not take has failed.
    pub fn spoil_run(&self) {
        if self.is_in_run.load(Acquire) {
            self.with(|inner| inner.follower.spoil_run());
        }
    }

    /// Releases what is held, gives up the rounds that have such a call, and then lets the front forget too.
    pub fn forget(&self, why: &'static str, is_such: impl Fn(Said) -> bool, then: impl FnOnce(&mut F)) {
        self.with(|Inner { follower, .. }| {
            follower.forget(why, is_such);
            then(&mut follower.front);
        });
    }

    pub fn with_front<T>(&self, work: impl FnOnce(&mut F) -> T) -> T {
        work(&mut self.inner.lock().follower.front)
    }

    /// Nothing more is held. It takes no lock, so what is held now goes at the next call, or by the timer.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub fn time_out(&self) {
        self.with(|inner| inner.follower.time_out());
    }

    /// Empty if another thread does not let go of them soon.
    pub fn repeats(&self) -> Vec<Repeat> {
        self.inner.try_lock_for(Duration::from_secs(1)).map_or(Vec::new(), |inner| inner.follower.repeats())
    }
}

impl<F: Front> Watched for Holder<F> {
    fn hold(&self) -> &Hold {
        &self.hold
    }

    fn time_out(&self, number: u32) {
        if let Some(mut inner) = self.inner.try_lock_for(timer::LONGEST_PAUSE).filter(|_| self.hold.number() == number)
        {
            F::on_its_own(|| inner.follower.time_out());
            self.publish(&inner.follower);
        }
    }

    fn release(&self, ending: Ending, is_last: bool) {
        self.is_stopped.fetch_or(is_last, Relaxed);
        // The thread that forks or exits may itself have the lock.
        if let Some(mut inner) = self.is_holding().then(|| self.inner.try_lock_for(timer::LONGEST_HOLD)).flatten() {
            F::on_its_own(|| inner.follower.end_run(ending));
            self.publish(&inner.follower);
        }
    }
}
