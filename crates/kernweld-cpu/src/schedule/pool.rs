//! The threads that run work. They find it in a backlog of jobs, and in each other's deques of ready commands.
//!
//! `roster` keeps `workers` of them active while there is work. But work may wait for other work, in a host function or by
//! spinning, so all of it has to start even if nothing that is running ever ends: `watchdog` sees to that.

use super::roster::{RETIRE_AFTER, Roster, Staff};
use super::watchdog;
use super::worker::{Seat, Worker};
use crate::run::Lobby;
use kernweld_check::Checker;
use parking_lot::{Condvar, Mutex, RwLock};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const STACK_BYTES: usize = 8 << 20;
/// How long a thread polls before it sleeps: about what sleeping and being woken would take.
const SPIN: Duration = Duration::from_micros(50);

pub trait Job: Send + Sync {
    fn run(self: Arc<Self>, worker: &mut Worker);

    /// Whether this job, left in the backlog, holds nothing up: it only asks for help with work that is moving anyway.
    fn can_wait(&self) -> bool {
        false
    }
}

pub struct Pool {
    pub workers: usize,
    pub checker: Option<Arc<Checker>>,
    pub lobby: Lobby,
    pub(super) roster: Roster,
    /// Locked after the roster.
    pub(super) seats: RwLock<Vec<Arc<Seat>>>,
    /// Locked before the roster.
    pub(super) backlog: Mutex<Backlog>,
    /// The backlog's length.
    posted: AtomicUsize,
    wake_watchdog: Condvar,
    random: Mutex<Option<fastrand::Rng>>,
    /// Zero with a single core, where polling only keeps off the thread that is waited for.
    pub(super) spin: Duration,
    /// Where the latest job was started, and where a thread of the program's has been woken but has yet to run.
    pub(super) worker_core: Claim,
    pub(super) waiter_core: Claim,
}

#[derive(Default)]
pub(super) struct Backlog {
    jobs: VecDeque<Arc<dyn Job>>,
    pub started: u64,
    has_watchdog: bool,
}

impl Backlog {
    /// Brings the first job that cannot wait to the front, if there is one.
    pub fn promote(&mut self) -> bool {
        let index = self.jobs.iter().position(|job| !job.can_wait());
        index.map(|index| self.jobs.swap(0, index)).is_some()
    }
}

impl Staff for Arc<Pool> {
    fn has_work(&self) -> bool {
        self.posted.load(Relaxed) > 0 || self.seats.read().iter().any(|seat| seat.ready.len() > 0)
    }

    fn hire(&self) -> bool {
        let (pool, random) = (self.clone(), self.random.lock().as_mut().map(fastrand::Rng::fork));
        let thread = std::thread::Builder::new().name("kernweld-cpu".into()).stack_size(STACK_BYTES);
        thread.spawn(move || Worker::new(pool, random).work()).is_ok()
    }
}

impl Pool {
    pub fn new(workers: usize, seed: Option<u64>, checker: Option<Arc<Checker>>) -> Arc<Pool> {
        let (seats, backlog, posted, wake_watchdog, worker_core, waiter_core) = Default::default();
        let (roster, random) = (Roster::new(workers), Mutex::new(seed.map(fastrand::Rng::with_seed)));
        let spin = if cores() > 1 { SPIN } else { Duration::ZERO };
        Arc::new(Pool {
            workers,
            checker,
            lobby: Lobby::default(),
            roster,
            seats,
            backlog,
            posted,
            wake_watchdog,
            random,
            spin,
            worker_core,
            waiter_core,
        })
    }

    /// How many threads were working or searching a moment ago.
    pub fn active(&self) -> usize {
        self.roster.active()
    }

    pub fn post(self: &Arc<Self>, job: Arc<dyn Job>, urgent: bool) {
        let mut backlog = self.backlog.lock();
        if urgent {
            backlog.jobs.push_front(job);
        } else {
            backlog.jobs.push_back(job);
        }
        let posted = backlog.jobs.len();
        self.posted.store(posted, Relaxed);
        if !backlog.has_watchdog {
            let (pool, thread) = (self.clone(), std::thread::Builder::new().name("kernweld-watch".into()));
            backlog.has_watchdog = thread.spawn(move || watchdog::watch(&pool)).is_ok();
        }
        drop(backlog);
        self.roster.recruit(posted, self);
        self.wake_watchdog.notify_one();
    }

    pub(super) fn next_job(&self) -> Option<Arc<dyn Job>> {
        if self.posted.load(Relaxed) == 0 {
            return None;
        }
        let mut backlog = self.backlog.lock();
        let job = backlog.jobs.pop_front()?;
        backlog.started += 1;
        self.posted.store(backlog.jobs.len(), Relaxed);
        self.worker_core.set(Some(core()));
        Some(job)
    }

    /// Polls for a moment, in the hope of not having to sleep; but not on a core that is `wanted`.
    pub(super) fn poll<T>(&self, wanted: &Claim, mut look: impl FnMut(Duration) -> Option<T>) -> Option<T> {
        let start = Instant::now();
        loop {
            let waited = start.elapsed();
            let found = look(waited);
            if found.is_some() || waited >= self.spin || wanted.is_here() {
                return found;
            }
            std::hint::spin_loop();
        }
    }

    /// Puts the watchdog to sleep if nothing is going on. `false` means that it is to end.
    pub(super) fn keep_watch(&self) -> bool {
        let mut backlog = self.backlog.lock();
        let is_still = |backlog: &Backlog| backlog.jobs.is_empty() && self.roster.census() == (0, 0);
        if is_still(&backlog) && self.wake_watchdog.wait_for(&mut backlog, RETIRE_AFTER).timed_out() {
            backlog.has_watchdog = !is_still(&backlog);
        }
        backlog.has_watchdog
    }
}

/// A core that some thread probably needs. The system often leaves two threads that wake each other on one core.
#[derive(Default)]
pub(super) struct Claim(AtomicI32);

impl Claim {
    pub fn set(&self, core: Option<i32>) {
        self.0.store(core.map_or(0, |core| !core), Relaxed);
    }

    fn is_here(&self) -> bool {
        self.0.load(Relaxed) == !core()
    }
}

pub(super) fn core() -> i32 {
    // SAFETY: it takes nothing, and only reads.
    unsafe { libc::sched_getcpu() }
}

/// How many cores the process may use, given its affinity and its container's limit.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
