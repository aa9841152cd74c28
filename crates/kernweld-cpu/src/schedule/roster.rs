//! How many threads are awake, and when one more is woken. `model/` checks this file under every interleaving.
//!
//! A thread is *searching* for work, *working*, *aside* (blocked in the program's code) or *asleep*. The first two kinds are
//! *active*. The promise: work never lies where a search would find it while nobody searches and fewer than `limit`
//! threads are active.
//!
//! That state can be entered in two ways. Either work is laid down, and then [`Roster::announce`] follows; or a thread
//! stops searching or being active, and then it looks for work once more. The first writes the work and then reads
//! `is_short`; the second writes `is_short` and then reads the work. Each has a sequentially consistent fence in
//! between, so at least one of them sees the other's write, and that one makes a thread search. Everything else
//! happens under one lock. A call is a count and not only a signal, so it cannot be missed, and the called thread
//! counts as searching from that moment, so one piece of work never wakes two.

use super::sync::{AtomicBool, Condvar, Mutex, MutexGuard, fence};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

/// A thread that sleeps for this long ends, which is also how a pool goes away.
pub const RETIRE_AFTER: Duration = Duration::from_secs(2);

/// What a roster needs of its pool. Both are called under the roster's lock.
pub trait Staff {
    /// Whether a search could find something.
    fn has_work(&self) -> bool;

    /// Starts a thread, which begins by searching. `false` if the system has none to spare.
    fn hire(&self) -> bool;
}

pub struct Roster {
    limit: usize,
    counts: Mutex<Counts>,
    /// Nobody searches, and one more thread may be active.
    is_short: AtomicBool,
    bell: Condvar,
    /// A copy of how many are active, on which no promise rests.
    active: std::sync::atomic::AtomicUsize,
}

#[derive(Default)]
struct Counts {
    searching: usize,
    working: usize,
    aside: usize,
    /// Those that have not been called.
    asleep: usize,
    /// Calls that no sleeping thread has answered yet.
    calls: usize,
}

impl Counts {
    fn active(&self) -> usize {
        self.searching + self.working
    }
}

impl Roster {
    pub fn new(limit: usize) -> Roster {
        Roster {
            limit,
            counts: Mutex::new(Counts::default()),
            is_short: AtomicBool::new(true),
            bell: Condvar::new(),
            active: 0.into(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Follows laying work down. It takes no lock while the pool is busy.
    pub fn announce(&self, staff: &impl Staff) {
        fence(SeqCst);
        if self.is_short.load(Relaxed) {
            self.recruit(1, staff);
        }
    }

    /// Like `announce`, for as many pieces of work as `searchers`.
    pub fn recruit(&self, searchers: usize, staff: &impl Staff) {
        let mut counts = self.lock();
        while counts.searching < searchers && counts.active() < self.limit && self.call(&mut counts, staff) {}
    }

    /// Makes one more thread search, whatever the limit.
    pub fn admit(&self, staff: &impl Staff) {
        self.call(&mut self.lock(), staff);
    }

    /// From searching to working.
    pub fn start(&self, staff: &impl Staff) {
        let mut counts = self.lock();
        counts.searching -= 1;
        counts.working += 1;
        self.hand_over(&mut counts, staff);
    }

    /// From working to searching. Says whether too many threads are active.
    pub fn finish(&self) -> bool {
        let mut counts = self.lock();
        counts.working -= 1;
        counts.searching += 1;
        self.publish(&counts);
        counts.active() > self.limit
    }

    /// From working to aside.
    pub fn step_aside(&self, staff: &impl Staff) {
        let mut counts = self.lock();
        counts.working -= 1;
        counts.aside += 1;
        self.hand_over(&mut counts, staff);
    }

    /// From aside to working.
    pub fn step_back(&self) {
        let mut counts = self.lock();
        counts.aside -= 1;
        counts.working += 1;
        self.publish(&counts);
    }

    /// From searching to asleep, and back when called. `false` means that the thread is to end instead.
    pub fn rest(&self, staff: &impl Staff) -> bool {
        let mut counts = self.lock();
        counts.searching -= 1;
        if self.neglects_work(&counts, staff) {
            counts.searching += 1;
            self.publish(&counts);
            return true;
        }
        counts.asleep += 1;
        while counts.calls == 0 {
            let (woken, wait) = self.bell.wait_timeout(counts, RETIRE_AFTER).unwrap_or_else(PoisonError::into_inner);
            counts = woken;
            if wait.timed_out() && counts.calls == 0 {
                counts.asleep -= 1;
                return false;
            }
        }
        counts.calls -= 1;
        true
    }

    /// How many threads are active, and how many aside.
    pub fn census(&self) -> (usize, usize) {
        let counts = self.lock();
        (counts.active(), counts.aside)
    }

    /// How many threads were active a moment ago.
    pub fn active(&self) -> usize {
        self.active.load(Relaxed)
    }

    fn publish(&self, counts: &Counts) -> bool {
        let is_short = counts.searching == 0 && counts.active() < self.limit;
        self.is_short.store(is_short, Relaxed);
        self.active.store(counts.active(), Relaxed);
        is_short
    }

    fn neglects_work(&self, counts: &Counts, staff: &impl Staff) -> bool {
        self.publish(counts) && {
            fence(SeqCst);
            staff.has_work()
        }
    }

    fn hand_over(&self, counts: &mut Counts, staff: &impl Staff) {
        if self.neglects_work(counts, staff) {
            self.call(counts, staff);
        }
    }

    fn call(&self, counts: &mut Counts, staff: &impl Staff) -> bool {
        if counts.asleep > 0 {
            counts.asleep -= 1;
            counts.calls += 1;
            self.bell.notify_one();
        } else if !staff.hire() {
            return false;
        }
        counts.searching += 1;
        self.publish(counts);
        true
    }
}
