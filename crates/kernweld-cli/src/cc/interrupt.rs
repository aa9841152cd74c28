//! Lets an interrupted build remove its temporary files.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

static CAUGHT: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: i32) {
    CAUGHT.store(signal, Relaxed);
}

pub fn has_come() -> bool {
    CAUGHT.load(Relaxed) != 0
}

/// Puts off the signals that end a process until `work` is over. They usually end the clang that it waits for too.
pub fn after<T>(work: impl FnOnce() -> T) -> T {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores a number.
        unsafe {
            if libc::signal(signal, note as *const () as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
    let outcome = work();
    if let signal @ 1.. = CAUGHT.load(Relaxed) {
        // SAFETY: this ends the process as the signal would have.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    outcome
}
