//! One thread of the pool: how it looks for work, and what others see of it.

use super::deque::{Deque, Owner};
use super::flight::Flight;
use super::pool::{Job, Pool};
use crate::run::Scratch;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How many ready commands a deque holds before it first grows.
const DEQUE_ROOM: usize = 4096;
/// The most commands that are stolen at once.
const BATCH: usize = 64;
/// A thief that got less work than this cost its victim more than it saved, and waits twice as long the next time.
const WORTH_STEALING: Duration = Duration::from_micros(10);
const SHORTEST_PAUSE: Duration = Duration::from_micros(2);
const LONGEST_PAUSE: Duration = Duration::from_micros(32);

/// What a thread keeps between jobs.
pub struct Worker {
    pub pool: Arc<Pool>,
    /// Present when orders are shuffled.
    pub random: Option<fastrand::Rng>,
    pub scratch: Scratch,
    pub(super) ready: Owner<Flight>,
    pub(super) seat: Arc<Seat>,
}

/// What other threads see of a worker.
#[repr(align(128))]
pub(super) struct Seat {
    pub thread: libc::pid_t,
    pub ready: Arc<Deque<Flight>>,
    /// Counts the steps and commands that it has begun.
    pub beat: AtomicU64,
    /// Counts the times that a kernel of its has spun for long.
    pub spins: Arc<AtomicU64>,
    /// Locked before the roster, which it mirrors.
    pub duty: Mutex<Duty>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Off,
    Working,
    /// Since this beat.
    Aside(u64),
}

impl Duty {
    /// Changes the duty of a thread that is not `Off`, and tells the roster.
    pub fn change(&mut self, to: Duty, pool: &Arc<Pool>) {
        match (std::mem::replace(self, to), to) {
            (Duty::Working, Duty::Aside(_)) => pool.roster.step_aside(pool),
            (Duty::Aside(_), Duty::Working | Duty::Off) => pool.roster.step_back(),
            _ => {}
        }
    }
}

enum Found {
    Job(Arc<dyn Job>),
    Commands(Flight, usize),
}

impl Worker {
    pub(super) fn new(pool: Arc<Pool>, random: Option<fastrand::Rng>) -> Worker {
        crate::run::unblock_signals();
        // SAFETY: it takes nothing and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t;
        let (ready, duty, scratch) = (Owner::new(DEQUE_ROOM), Mutex::new(Duty::Off), Scratch::default());
        let (beat, spins) = (AtomicU64::new(0), scratch.spins.clone());
        let seat = Arc::new(Seat { thread, ready: ready.deque.clone(), beat, spins, duty });
        pool.seats.write().push(seat.clone());
        Worker { pool, random, scratch, ready, seat }
    }

    pub(super) fn work(mut self) {
        let (pool, mut stolen, mut pause) = (self.pool.clone(), [0; BATCH], SHORTEST_PAUSE);
        loop {
            while let Some(found) = self.search(pause, &mut stolen) {
                pool.roster.start(&pool);
                *self.seat.duty.lock() = Duty::Working;
                self.beat();
                match found {
                    Found::Job(job) => job.run(&mut self),
                    Found::Commands(flight, count) => {
                        let start = Instant::now();
                        flight.help(&stolen[..count], &mut self);
                        let paid = start.elapsed() >= WORTH_STEALING;
                        pause = if paid { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
                    }
                }
                self.set_duty(Duty::Off);
                // One that the watchdog let in stays for as long as jobs are held up.
                if pool.roster.finish() && !pool.backlog.lock().promote() {
                    break;
                }
            }
            if !pool.roster.rest(&pool) {
                return pool.seats.write().retain(|seat| !Arc::ptr_eq(seat, &self.seat));
            }
        }
    }

    /// Looking at a deque slows its owner down, so it is done only after each `pause`.
    fn search(&self, pause: Duration, stolen: &mut [u32]) -> Option<Found> {
        let mut next_theft = pause.min(self.pool.spin);
        self.pool.poll(&self.pool.waiter_core, |waited| {
            self.pool.next_job().map(Found::Job).or_else(|| {
                (waited >= next_theft).then(|| next_theft = waited + pause)?;
                let seats = self.pool.seats.read();
                // Thieves start at different victims.
                let (before, after) = seats.split_at(self.seat.thread as usize % seats.len());
                let (flight, count) = after.iter().chain(before).find_map(|seat| seat.ready.steal(stolen))?;
                Some(Found::Commands(flight, count))
            })
        })
    }

    /// Shows the watchdog that this thread is getting on.
    pub(super) fn beat(&self) {
        self.seat.beat.store(self.seat.beat.load(Relaxed) + 1, Relaxed);
    }

    fn set_duty(&self, duty: Duty) {
        self.seat.duty.lock().change(duty, &self.pool);
    }

    /// Runs `wait` while another thread takes this one's place.
    pub(super) fn blocking<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.set_duty(Duty::Aside(self.seat.beat.load(Relaxed)));
        let result = wait();
        self.set_duty(Duty::Working);
        result
    }
}
