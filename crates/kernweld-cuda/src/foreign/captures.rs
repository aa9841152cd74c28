//! Counts the program's stream captures. Asking whether a whole context is idle would spoil any that is under way.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

static ARE_COUNTED: AtomicBool = AtomicBool::new(false);
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
static GATE: Mutex<()> = Mutex::new(());

/// Promises that [`begin`] and [`end`] are called for every capture of the process.
pub fn start_counting() {
    ARE_COUNTED.store(true, SeqCst);
}

pub(super) fn are_counted() -> bool {
    ARE_COUNTED.load(SeqCst)
}

/// To be called before the driver is.
pub fn begin() {
    let _gate = GATE.lock();
    UNDER_WAY.fetch_add(1, SeqCst);
}

pub fn end() {
    let _ = UNDER_WAY.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

#[inline]
pub fn any() -> bool {
    UNDER_WAY.load(SeqCst) > 0
}

/// A guard during which no stream is being captured, if none is now.
pub fn exclude() -> Option<impl Sized> {
    GATE.try_lock().filter(|_| !any())
}
