//! Loom's primitives, and a condition variable that can time out, which loom's cannot.

pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};
pub use loom::sync::{Mutex, MutexGuard};
use std::cell::{Cell, RefCell};
use std::sync::{Arc, LockResult};
use std::time::Duration;

// All of a model's threads run on one of the system's, so they share these.
thread_local! {
    /// While this is set a wait times out at once, and otherwise never, so no timeout can hide a lost wake-up.
    pub static TIMES_OUT: Cell<bool> = const { Cell::new(false) };
    /// The condition variable that was made last.
    pub static BELL: RefCell<Option<Arc<loom::sync::Condvar>>> = const { RefCell::new(None) };
}

pub struct Condvar(Arc<loom::sync::Condvar>);

pub struct Wait(bool);

impl Wait {
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    pub fn new() -> Condvar {
        let bell = Arc::new(loom::sync::Condvar::new());
        BELL.set(Some(bell.clone()));
        Condvar(bell)
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn wait_timeout<'a, T>(&self, guard: MutexGuard<'a, T>, _: Duration) -> LockResult<(MutexGuard<'a, T>, Wait)> {
        let guard = if TIMES_OUT.get() { guard } else { self.0.wait(guard).unwrap() };
        Ok((guard, Wait(TIMES_OUT.get())))
    }
}
