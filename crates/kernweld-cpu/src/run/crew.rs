//! The workers that help with a launch, and which blocks each takes.

use super::grid::Scratch;
use crate::schedule::{Job, Pool, Worker};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// How long to poll for the helpers' last batches: about what sleeping and being woken would take.
const SPIN: Duration = Duration::from_micros(50);

/// What a helper does, for as long as the last argument says that it stays. It must not unwind.
type Task<'a> = &'a (dyn Fn(&mut Scratch, Option<&mut fastrand::Rng>, &dyn Fn() -> bool) + Sync);

/// A standing invitation to help with whichever launch its worker is running.
pub struct Crew {
    state: Mutex<State>,
    /// Changed under the lock.
    helpers: AtomicUsize,
    left: Condvar,
    pub shares: Shares,
}

#[derive(Default)]
struct State {
    task: Option<Task<'static>>,
    admits_guest: bool,
    /// Invitations in the pool's backlog.
    posted: usize,
}

/// Keeps an invitation open. Dropping it waits for those who took it up.
pub struct Open<'a>(&'a Crew);

impl Crew {
    pub fn new(workers: usize) -> Arc<Crew> {
        let ((state, helpers, left), shares) = (Default::default(), (0..workers).map(|_| Share::default()));
        Arc::new(Crew { state, helpers, left, shares: Shares(shares.collect()) })
    }

    /// # Safety
    /// The result is dropped, not leaked.
    pub unsafe fn open<'a>(&'a self, task: Task<'a>, admits_guest: bool) -> Open<'a> {
        let mut state = self.state.lock();
        // SAFETY: dropping the result withdraws the task, and waits for every helper that found it.
        state.task = Some(unsafe { std::mem::transmute::<Task<'a>, Task<'static>>(task) });
        state.admits_guest = admits_guest;
        Open(self)
    }

    pub fn invite(self: &Arc<Self>, pool: &Arc<Pool>, helpers: usize) {
        let mut state = self.state.lock();
        let missing = helpers.saturating_sub(state.posted);
        state.posted += missing;
        drop(state);
        (0..missing).for_each(|_| pool.post(self.clone(), false));
    }

    pub fn host(&self, scratch: &mut Scratch, stays: &dyn Fn() -> bool) {
        let state = self.state.lock();
        if state.admits_guest {
            self.help(state, |task| task(scratch, None, stays));
        }
    }

    fn help(&self, mut state: MutexGuard<State>, run: impl FnOnce(Task)) {
        let Some(task) = state.task else { return };
        self.helpers.fetch_add(1, Relaxed);
        MutexGuard::unlocked(&mut state, || run(task));
        self.helpers.fetch_sub(1, Release);
        self.left.notify_one();
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let (crew, start) = (self.0, Instant::now());
        crew.state.lock().task = None;
        let is_busy = || crew.helpers.load(Acquire) > 0;
        while is_busy() && start.elapsed() < SPIN {
            std::hint::spin_loop();
        }
        if is_busy() {
            crew.left.wait_while(&mut crew.state.lock(), |_| is_busy());
        }
    }
}

impl Job for Crew {
    fn can_wait(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, worker: &mut Worker) {
        let mut state = self.state.lock();
        state.posted -= 1;
        self.help(state, |task| task(&mut worker.scratch, worker.random.as_mut(), &|| true));
    }
}

/// A launch's batches of blocks, in one run for each worker. A worker takes the share that it had last time if it can, so
/// that launches over the same data find it in the same cache. Then it takes from the far ends of the others.
pub struct Shares(Box<[Share]>);

#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The first batch that is left, and in the upper half the end of them.
    left: AtomicU64,
    is_taken: AtomicBool,
}

impl Shares {
    /// No helper is at work meanwhile.
    pub fn deal(&self, batches: u32) {
        let start = |index: usize| (u64::from(batches) * index as u64).div_ceil(self.0.len() as u64);
        for (index, share) in self.0.iter().enumerate() {
            share.left.store(start(index) | start(index + 1) << 32, Relaxed);
            share.is_taken.store(false, Relaxed);
        }
    }

    fn from(&self, first: usize) -> impl Iterator<Item = usize> {
        (first..self.0.len()).chain(0..first)
    }

    /// A worker's share for this launch, given its last.
    pub fn take(&self, last: usize) -> usize {
        self.from(last).find(|&index| !self.0[index].is_taken.swap(true, Relaxed)).unwrap_or(last)
    }

    /// The next batch for the worker with this share.
    pub fn claim(&self, own: usize) -> Option<u64> {
        self.from(own).find_map(|index| {
            let ends = |left: u64| (left & u64::from(u32::MAX), left >> 32);
            let take =
                |left| (ends(left).0 < ends(left).1).then(|| if index == own { left + 1 } else { left - (1 << 32) });
            let (first, end) = ends(self.0[index].left.fetch_update(Relaxed, Relaxed, take).ok()?);
            Some(if index == own { first } else { end - 1 })
        })
    }
}
