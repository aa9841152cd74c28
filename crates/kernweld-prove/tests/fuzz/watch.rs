//! Runs rounds, and notices those that go wrong.

use fastrand::Rng;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Inputs are under 200 kB.
const MOST_BYTES: usize = 64 << 20;
const HANG: Duration = Duration::from_secs(60);

thread_local! {
    /// What this thread has asked for since its round began, less what it has given back, and the most that that was.
    static HELD: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (held, most) = HELD.get();
        let held = held.saturating_add(layout.size());
        HELD.set((held, most.max(held)));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let (held, most) = HELD.get();
        HELD.set((held.saturating_sub(layout.size()), most));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// A round says whether its input was accepted. Some must be and some not, or the damage tests little.
pub fn fuzz(rounds: u64, round: impl Fn(&mut Rng) -> bool + Send + 'static) {
    let rounds = rounds * std::env::var("KERNWELD_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    let (sender, outcomes) = mpsc::channel();
    std::thread::spawn(move || (0..rounds).try_for_each(|seed| sender.send(watched(seed, &round))));

    let (mut accepted, mut faults) = (0, BTreeMap::new());
    for seed in 0..rounds {
        match outcomes.recv_timeout(HANG) {
            Ok(Ok(is_accepted)) => accepted += u64::from(is_accepted),
            Ok(Err(fault)) => _ = faults.entry(fault).or_insert(seed),
            Err(RecvTimeoutError::Timeout) => panic!("round {seed} hangs"),
            Err(RecvTimeoutError::Disconnected) => panic!("round {seed} ended its thread"),
        }
    }
    assert!(faults.is_empty(), "with the first round of each: {faults:#?}");
    assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} were accepted");
}

fn watched(seed: u64, round: &impl Fn(&mut Rng) -> bool) -> Result<bool, String> {
    HELD.set((0, 0));
    let outcome = catch_unwind(AssertUnwindSafe(|| round(&mut Rng::with_seed(seed).fork())));
    let is_accepted = outcome.map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("it panics: {:.200}", message.unwrap_or_default())
    })?;
    match HELD.get() {
        (_, most) if most > MOST_BYTES => Err(format!("it takes {} MiB", most >> 20)),
        _ => Ok(is_accepted),
    }
}
