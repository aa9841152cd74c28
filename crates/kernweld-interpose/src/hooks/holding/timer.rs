//! Sees to it that nothing is held for long, since the host may be polling for its results, or have gone off to compute.

use super::super::IS_INSIDE;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// Calls are let go once no other has come for between one and two of these.
const TICK: Duration = Duration::from_micros(500);
const LONGEST_HOLD: Duration = Duration::from_millis(10);

/// The thread sleeps until it is woken, once nothing has been held for so many ticks.
const IDLE_TICKS: u32 = 100;

/// The upper half counts the times that holding began, and the lower the calls that are held now.
static HELD: AtomicU64 = AtomicU64::new(0);
static IS_ASLEEP: AtomicBool = AtomicBool::new(false);

static THREAD: LazyLock<Option<Thread>> = LazyLock::new(|| {
    let thread = thread::Builder::new().name("kernweld-timer".into()).spawn(watch).ok()?;
    // SAFETY: the handler takes no arguments and does not unwind.
    unsafe { libc::atexit(super::at_exit) };
    Some(thread.thread().clone())
});

pub fn is_ready() -> bool {
    THREAD.is_some()
}

/// Says whether a call is held now. Only one thread calls it at a time.
#[inline]
pub fn note(is_holding: bool) {
    let held = HELD.load(Relaxed);
    match (is_holding, held as u32) {
        (false, 0) => {}
        (false, _) => HELD.store(held >> 32 << 32, Relaxed),
        (true, 1..) => HELD.store(held + 1, Relaxed),
        (true, 0) => {
            HELD.store(held.wrapping_add(1 << 32) + 1, SeqCst);
            THREAD.iter().filter(|_| IS_ASLEEP.load(SeqCst)).for_each(Thread::unpark);
        }
    }
}

fn watch() {
    IS_INSIDE.set(true);
    let (mut before, mut since, mut idle) = (0, Instant::now(), 0);
    loop {
        thread::sleep(TICK);
        let held = HELD.load(Relaxed);
        if held >> 32 != before >> 32 {
            (since, idle) = (Instant::now(), 0);
        }
        if held as u32 > 0 && (held == before || since.elapsed() > LONGEST_HOLD - 2 * TICK) {
            super::release();
        }
        (before, idle) = (held, idle + 1);
        if idle > IDLE_TICKS {
            IS_ASLEEP.store(true, SeqCst);
            if HELD.load(SeqCst) as u32 == 0 {
                thread::park();
            }
            IS_ASLEEP.store(false, SeqCst);
            idle = 0;
        }
    }
}
