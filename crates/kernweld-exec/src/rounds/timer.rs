//! Sees to it that nothing is held for long, since the host may be polling for its results, or have gone off to compute.
//! It also releases what is held when the process forks or exits.

use super::Ending;
use crate::unless_exiting;
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, LazyLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// Calls are released once no other has come for this long, and in any case after the second.
pub const LONGEST_PAUSE: Duration = Duration::from_millis(2);
pub const LONGEST_HOLD: Duration = Duration::from_millis(5);

const TICK: Duration = Duration::from_micros(400);

/// So many ticks with no call make a pause. With one more, and what sleeps overshoot by, that is the longest. An eager
/// framework takes over half a millisecond between the parts of a step.
const QUIET_TICKS: u32 = 3;

/// The thread sleeps until it is woken, once nothing has been held for so many ticks.
const IDLE_TICKS: u32 = 100;

pub trait Watched: Send + Sync {
    fn hold(&self) -> &Hold;

    /// Ends the hold of this number, if that is still on.
    fn time_out(&self, number: u32);

    fn release(&self, ending: Ending, is_last: bool);
}

/// The upper half counts the times that holding began, and the lower the calls that are held now.
#[derive(Default)]
pub struct Hold(AtomicU64);

impl Hold {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.0.load(Acquire) as u32 > 0
    }

    pub fn number(&self) -> u32 {
        (self.0.load(Relaxed) >> 32) as u32
    }

    /// Only one thread calls it at a time.
    #[inline]
    pub fn set(&self, calls: usize) {
        let (before, calls) = (self.0.load(Relaxed), calls as u64);
        if calls != 1 || before as u32 == 1 {
            return self.0.store(before >> 32 << 32 | calls, Release);
        }
        self.0.store((before >> 32).wrapping_add(1) << 32 | calls, SeqCst);
        if IS_ASLEEP.load(SeqCst) {
            THREAD.iter().for_each(Thread::unpark);
        }
    }
}

struct Watch {
    holder: Weak<dyn Watched>,
    /// Its hold at the last tick, and the tick before that hold was first seen.
    seen: u64,
    since: Instant,
    /// For how many ticks it has stayed the same.
    quiet: u32,
}

static WATCHES: Mutex<Vec<Watch>> = Mutex::new(Vec::new());
static IS_ASLEEP: AtomicBool = AtomicBool::new(false);
/// The one that has the thread. A child of it has none, and can use no device.
static PROCESS: AtomicU32 = AtomicU32::new(0);

static THREAD: LazyLock<Option<Thread>> = LazyLock::new(|| {
    extern "C" fn before_fork() {
        release_all(Ending::call("fork"), false);
    }
    extern "C" fn at_exit() {
        release_all(Ending::call("exit"), true);
    }
    let thread = thread::Builder::new().name("kernweld-timer".into()).spawn(tick_for_ever).ok()?;
    PROCESS.store(std::process::id(), Relaxed);
    // SAFETY: the handlers take no arguments and do not unwind.
    unsafe { (libc::pthread_atfork(Some(before_fork), None, None), libc::atexit(at_exit)) };
    Some(thread.thread().clone())
});

/// Says whether it can.
pub fn watch(holder: Weak<impl Watched + 'static>) -> bool {
    WATCHES.lock().push(Watch { holder, seen: 0, since: Instant::now(), quiet: 0 });
    THREAD.is_some()
}

fn holders() -> Vec<Arc<dyn Watched>> {
    WATCHES.lock().iter().filter_map(|watch| watch.holder.upgrade()).collect()
}

fn release_all(ending: Ending, is_last: bool) {
    if PROCESS.load(Relaxed) == std::process::id() {
        let _ = catch_unwind(|| holders().iter().for_each(|holder| holder.release(ending, is_last)));
    }
}

fn tick_for_ever() {
    let mut idle_ticks = 0;
    loop {
        let before = Instant::now();
        thread::sleep(TICK);
        idle_ticks = if tick(before) { 0 } else { idle_ticks + 1 };
        if idle_ticks > IDLE_TICKS {
            IS_ASLEEP.store(true, SeqCst);
            if holders().iter().all(|holder| holder.hold().0.load(SeqCst) as u32 == 0) {
                thread::park();
            }
            IS_ASLEEP.store(false, SeqCst);
            idle_ticks = 0;
        }
    }
}

/// Says whether anything has been held since `before`.
fn tick(before: Instant) -> bool {
    let (mut is_busy, mut live) = (false, Vec::new());
    WATCHES.lock().retain_mut(|watch| {
        let Some(holder) = watch.holder.upgrade() else { return false };
        let hold = holder.hold().0.load(Relaxed);
        let seen = std::mem::replace(&mut watch.seen, hold);
        if hold >> 32 != seen >> 32 {
            watch.since = before;
        }
        watch.quiet = if hold == seen { watch.quiet.saturating_add(1) } else { 0 };
        let is_due = hold as u32 > 0 && (watch.quiet >= QUIET_TICKS || watch.since.elapsed() + 2 * TICK > LONGEST_HOLD);
        is_busy |= hold != seen || hold as u32 > 0;
        live.push((holder, is_due.then_some((hold >> 32) as u32)));
        true
    });
    for (holder, due) in live {
        // This may be the last hold on it, and dropping it calls the device.
        let _ = unless_exiting(|| {
            catch_unwind(AssertUnwindSafe(move || due.into_iter().for_each(|it| holder.time_out(it))))
        });
    }
    is_busy
}
