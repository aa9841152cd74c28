//! The threads that run jobs.
//!
//! Normally `workers` threads run at once. But a job may wait for another, in a host callback or by spinning, so every
//! posted job has to start even if no running one ever ends. A job that knows it is waiting says so with
//! [`Pool::blocking`], and stops counting. For the others there is a watchdog: when the backlog has not moved for a
//! while, and holds a job that cannot wait, it admits one more thread, which sleeps again once no such job is left.
//!
//! One lock guards the backlog and the counts, so no wake-up can be lost. Threads that stay idle end, which is also how
//! a pool goes away.

use crate::run::Scratch;
use kernweld_check::Checker;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

const RETIRE_AFTER: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_millis(2);
const STACK_BYTES: usize = 8 << 20;

pub trait Job: Send + Sync {
    fn run(self: Arc<Self>, worker: &mut Worker);

    /// Whether this job, left in the backlog, holds nothing up: it only asks for help with work that is moving anyway.
    fn can_wait(&self) -> bool {
        false
    }
}

/// What a thread keeps between jobs.
pub struct Worker {
    pub pool: Arc<Pool>,
    /// Present when orders are shuffled.
    pub random: Option<fastrand::Rng>,
    pub scratch: Scratch,
}

pub struct Pool {
    pub workers: usize,
    pub checker: Option<Arc<Checker>>,
    state: Mutex<State>,
    wake_worker: Condvar,
    wake_watchdog: Condvar,
}

#[derive(Default)]
struct State {
    backlog: VecDeque<Arc<dyn Job>>,
    /// Threads that are running a job, or have been called to look for one.
    active: usize,
    /// Sleeping threads that have not been called.
    idle: usize,
    /// Calls that no sleeping thread has answered yet.
    calls: usize,
    started: u64,
    has_watchdog: bool,
    random: Option<fastrand::Rng>,
}

impl State {
    /// Brings the first job that cannot wait to the front, if there is one.
    fn promote(&mut self) -> bool {
        let index = self.backlog.iter().position(|job| !job.can_wait());
        index.map(|index| self.backlog.swap(0, index)).is_some()
    }
}

impl Pool {
    pub fn new(workers: usize, seed: Option<u64>, checker: Option<Arc<Checker>>) -> Arc<Pool> {
        let state = Mutex::new(State { random: seed.map(fastrand::Rng::with_seed), ..State::default() });
        Arc::new(Pool { workers, checker, state, wake_worker: Condvar::new(), wake_watchdog: Condvar::new() })
    }

    pub fn post(self: &Arc<Self>, job: Arc<dyn Job>, urgent: bool) {
        let mut state = self.state.lock();
        if urgent {
            state.backlog.push_front(job);
        } else {
            state.backlog.push_back(job);
        }
        if state.active < self.workers {
            self.call(&mut state);
        }
        // Even a thread that was called for this job may find an older one first, and never come back.
        if !state.has_watchdog {
            let pool = self.clone();
            state.has_watchdog =
                std::thread::Builder::new().name("kernweld-watch".into()).spawn(move || pool.watch()).is_ok();
        } else if state.backlog.len() == 1 {
            self.wake_watchdog.notify_one();
        }
    }

    /// Runs `wait`, from a job, while another thread takes this one's place.
    pub fn blocking<T>(self: &Arc<Self>, wait: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        state.active -= 1;
        if state.active < self.workers && !state.backlog.is_empty() {
            self.call(&mut state);
        }
        let result = MutexGuard::unlocked(&mut state, wait);
        state.active += 1;
        result
    }

    /// Makes one more thread active.
    fn call(self: &Arc<Self>, state: &mut State) {
        if state.idle > 0 {
            state.idle -= 1;
            state.calls += 1;
            self.wake_worker.notify_one();
        } else {
            let (pool, random) = (self.clone(), state.random.as_mut().map(fastrand::Rng::fork));
            let thread = std::thread::Builder::new().name("kernweld-cpu".into()).stack_size(STACK_BYTES);
            // If the system has no thread to spare, the job waits for one of those that there are.
            if thread.spawn(move || pool.work(random)).is_err() {
                return;
            }
        }
        state.active += 1;
    }

    fn work(self: Arc<Self>, random: Option<fastrand::Rng>) {
        crate::run::unblock_signals();
        let mut worker = Worker { pool: self.clone(), random, scratch: Scratch::default() };
        let mut state = self.state.lock();
        loop {
            while let Some(job) = state.backlog.pop_front() {
                state.started += 1;
                MutexGuard::unlocked(&mut state, || job.run(&mut worker));
                if state.active > self.workers && !state.promote() {
                    break;
                }
            }
            state.active -= 1;
            state.idle += 1;
            while state.calls == 0 {
                if self.wake_worker.wait_for(&mut state, RETIRE_AFTER).timed_out() && state.calls == 0 {
                    state.idle -= 1;
                    return;
                }
            }
            state.calls -= 1;
        }
    }

    fn watch(self: Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            if state.backlog.is_empty()
                && self.wake_watchdog.wait_for(&mut state, RETIRE_AFTER).timed_out()
                && state.backlog.is_empty()
            {
                state.has_watchdog = false;
                return;
            }
            // Long jobs look like stuck ones, so each extra thread is admitted more slowly than the last.
            let extra = state.active.saturating_sub(self.workers).min(100) as u32;
            let started = state.started;
            MutexGuard::unlocked(&mut state, || std::thread::sleep(PATIENCE * (1 + extra)));
            if state.started == started && state.promote() {
                self.call(&mut state);
            }
        }
    }
}
