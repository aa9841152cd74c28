//! Holds back the launches that a program repeats, and runs a graph of them in their place.
//!
//! Every call that could tell, from any thread, first lets go of what is held.

mod front;
mod timer;
mod words;

use super::effect::{Effect, Job, Mapping, Object};
use super::{Arguments, Hook, IS_INSIDE, SUCCESS, contexts, guarded, survey, work};
use front::{Driver, Plan};
use kernweld_cuda::foreign::captures;
use kernweld_exec::Rounds;
use parking_lot::Mutex;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// The errors after which every call fails.
const STICKY: [u32; 14] = [214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 999];

static HOLDER: LazyLock<Mutex<Holder>> = LazyLock::new(Mutex::default);

/// Whether a run has begun that the next other call must end.
static IS_IN_RUN: AtomicBool = AtomicBool::new(false);
static IS_STOPPED: AtomicBool = AtomicBool::new(false);

/// How many calls may have freed memory.
static FREES: AtomicU64 = AtomicU64::new(0);

static IS_WANTED: LazyLock<bool> = LazyLock::new(|| {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| value != "0");
    is_set("KERNWELD_HOLD") && !is_set("CUDA_LAUNCH_BLOCKING") && !*survey::IS_WANTED && work::is_kept()
});

#[derive(Default)]
struct Holder {
    rounds: Rounds<Plan>,
    driver: Driver,
    /// The latest call's words.
    call: Vec<u64>,
    frees: u64,
}

/// Lends the holder, and then tells other threads where it stands.
fn with_holder<T>(work: impl FnOnce(&mut Holder) -> T) -> Option<T> {
    let mut holder = HOLDER.lock();
    let outcome = guarded(|| work(&mut holder));
    timer::note(holder.rounds.is_holding());
    IS_IN_RUN.store(holder.rounds.is_in_run(), Release);
    outcome
}

/// Comes before any call that has an effect, and says whether that has been taken in its place.
///
/// # Safety
/// The arguments suit the hook's function.
#[inline]
pub unsafe fn takes(hook: &Hook, arguments: &Arguments) -> bool {
    let effect = hook.row.effect;
    if !words::is_holdable(effect) || !*IS_WANTED || IS_STOPPED.load(Relaxed) || captures::any() {
        release();
        if may_free(effect) {
            FREES.fetch_add(1, Relaxed);
        }
        return false;
    }
    let take = |Holder { rounds, driver, call, frees }: &mut Holder| {
        if std::mem::replace(frees, FREES.load(Relaxed)) != *frees {
            driver.words.forget_addresses();
        }
        // SAFETY: the caller's promise.
        if rounds.is_looking() && unsafe { driver.words.write(hook, arguments, call) }.is_some() {
            return rounds.take(call, driver);
        }
        rounds.end_run(driver);
        false
    };
    with_holder(take) == Some(true)
}

fn may_free(effect: Effect) -> bool {
    matches!(effect, Effect::Ends(Object::Allocation) | Effect::Maps(Mapping::Unmap) | Effect::Submits(_, Job::Frees))
}

/// Comes after any call that was made.
#[inline]
pub fn note_status(status: u32) {
    if status != SUCCESS && IS_IN_RUN.load(Acquire) {
        with_holder(|holder| holder.rounds.spoil_run());
    }
    if status != SUCCESS && STICKY.contains(&status) {
        stop();
    }
}

/// Submits whatever is held.
#[inline]
pub fn release() {
    if IS_IN_RUN.load(Acquire) {
        with_holder(|Holder { rounds, driver, .. }| rounds.end_run(driver));
    }
}

/// Once some kernel has come to launch differently.
pub fn forget_rounds() {
    if *IS_WANTED {
        with_holder(|Holder { rounds, driver, .. }| {
            rounds.end_run(driver);
            rounds.forget();
        });
    }
}

/// Before code or a context goes.
pub fn forget() {
    if *IS_WANTED {
        with_holder(|Holder { rounds, driver, .. }| {
            rounds.end_run(driver);
            rounds.forget();
            driver.words.forget_functions();
            driver.forget_sessions();
        });
    }
}

/// Before a stream goes.
pub fn forget_stream(stream: usize) {
    if *IS_WANTED {
        with_holder(|Holder { rounds, driver, .. }| {
            rounds.end_run(driver);
            rounds.forget_stream(stream as u64);
        });
    }
}

/// Nothing more is held. What is held now goes at the next call, or by the timer.
pub fn stop() {
    IS_STOPPED.store(true, Relaxed);
}

extern "C" fn at_exit() {
    if !contexts::is_forked() {
        let was_inside = IS_INSIDE.replace(true);
        stop();
        release();
        IS_INSIDE.set(was_inside);
    }
}
