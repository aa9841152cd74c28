//! Points in queues, and the faults that travel along them.

use super::pool::core;
use super::{CpuQueue, Pool, ours};
use kernweld_device::{Error, Event, Result};
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// Says which of two calls, to any queues, came first.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// An error that stops the work behind it, in its own queue and in those that wait for that. It stops nothing that was
/// submitted after the program first heard of it.
pub struct Failure {
    error: Error,
    reported_at: AtomicU64,
}

impl Failure {
    pub fn new(error: Error) -> Arc<Failure> {
        Arc::new(Failure { error, reported_at: AtomicU64::new(u64::MAX) })
    }

    pub fn stops(&self, serial: u64) -> bool {
        serial < self.reported_at.load(Relaxed)
    }

    pub fn report(&self) -> Error {
        self.reported_at.fetch_min(next_serial(), Relaxed);
        self.error.clone()
    }
}

/// One recording of an event.
#[derive(Default)]
pub struct Mark {
    state: Mutex<State>,
    reached: Condvar,
    /// Only for polling: `state` has the last word.
    is_reached: AtomicBool,
}

#[derive(Default)]
struct State {
    time: Option<Instant>,
    failure: Option<Arc<Failure>>,
    waiting: Vec<Arc<CpuQueue>>,
    sleeper_core: Option<i32>,
}

impl State {
    fn outcome(&self) -> Result<()> {
        match &self.failure {
            Some(failure) if failure.stops(next_serial()) => Err(failure.report()),
            _ => Ok(()),
        }
    }
}

impl Mark {
    fn clear(&mut self) {
        let state = self.state.get_mut();
        (state.time, state.failure, *self.is_reached.get_mut()) = (None, None, false);
    }

    pub fn reach(&self, failure: Option<Arc<Failure>>, pool: &Pool) {
        let mut state = self.state.lock();
        (state.time, state.failure) = (Some(Instant::now()), failure);
        state.waiting.drain(..).for_each(CpuQueue::resume);
        if let core @ Some(_) = state.sleeper_core.take() {
            pool.waiter_core.set(core);
        }
        drop(state);
        self.is_reached.store(true, Relaxed);
        self.reached.notify_all();
    }

    /// Whether the mark has been reached. If not, `queue` is resumed when it is.
    pub fn admits(&self, queue: &Arc<CpuQueue>) -> bool {
        let mut state = self.state.lock();
        if state.time.is_none() {
            state.waiting.push(queue.clone());
        }
        state.time.is_some()
    }

    pub fn failure(&self) -> Option<Arc<Failure>> {
        self.state.lock().failure.clone()
    }

    pub fn wait(&self, pool: &Pool) {
        static CORES: std::sync::LazyLock<usize> = std::sync::LazyLock::new(super::cores);
        // Polling would keep a worker off its core, if they need all.
        let stays = || !self.is_reached.load(Relaxed) && pool.active() < *CORES;
        let may_help = || stays() && pool.active() < pool.workers;
        let guest = may_help().then(|| pool.lobby.enter()).flatten();
        while let Some(true) = pool.poll(&pool.worker_core, |_| {
            let is_invited = guest.as_ref().is_some_and(|it| it.is_invited()) && may_help();
            (is_invited || !stays()).then_some(is_invited)
        }) {
            guest.iter().for_each(|guest| guest.help(&may_help));
        }
        drop(guest);
        let mut state = self.state.lock();
        if state.time.is_none() {
            state.sleeper_core = Some(core());
            self.reached.wait_while(&mut state, |state| state.time.is_none());
            pool.waiter_core.set(None);
        }
    }
}

/// How many of its recordings an event keeps for use again.
const KEPT_MARKS: usize = 4;

pub struct CpuEvent {
    pool: Arc<Pool>,
    /// The latest is the last.
    marks: Mutex<Vec<Arc<Mark>>>,
}

impl CpuEvent {
    pub fn new(pool: Arc<Pool>) -> CpuEvent {
        CpuEvent { pool, marks: Mutex::default() }
    }

    pub(super) fn latest(&self) -> Option<Arc<Mark>> {
        self.marks.lock().last().cloned()
    }

    pub(super) fn renew(&self) -> Arc<Mark> {
        let mut marks = self.marks.lock();
        let unused = marks.iter_mut().position(|mark| Arc::get_mut(mark).map(Mark::clear).is_some());
        let mark = unused.map_or_else(Arc::default, |index| marks.remove(index));
        if marks.len() == KEPT_MARKS {
            marks.remove(0);
        }
        marks.push_mut(mark).clone()
    }

    fn time(&self) -> Result<Instant> {
        let time = self.latest().and_then(|mark| mark.state.lock().time);
        time.ok_or_else(|| Error::Driver("an event has no time until it has been recorded and reached".into()))
    }
}

impl Event for CpuEvent {
    fn is_complete(&self) -> Result<bool> {
        let Some(mark) = self.latest() else { return Ok(true) };
        let state = mark.state.lock();
        state.outcome().map(|()| state.time.is_some())
    }

    fn synchronize(&self) -> Result<()> {
        let Some(mark) = self.latest() else { return Ok(()) };
        mark.wait(&self.pool);
        mark.state.lock().outcome()
    }

    fn seconds_since(&self, start: &dyn Event) -> Result<f64> {
        let (start, end) = (ours::<CpuEvent>(start).time()?, self.time()?);
        Ok(end.duration_since(start).as_secs_f64() - start.duration_since(end).as_secs_f64())
    }
}
