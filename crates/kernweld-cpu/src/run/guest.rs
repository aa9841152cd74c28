//! A thread of the program's that waits for the device helps with short launches, in place of a worker.
//!
//! If it slept, it and that worker would wake each other around every graph, which takes longer than many graphs do. It
//! only runs kernels that have vector code, which need little stack and never wait. No launch relies on it.

use super::crew::Crew;
use super::grid::Scratch;
use parking_lot::Mutex;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Where one guest at a time hears of launches.
#[derive(Default)]
#[repr(align(128))]
pub struct Lobby {
    latest: Mutex<Option<Arc<Crew>>>,
    /// Only for polling: whether `latest` may hold a crew.
    is_inviting: AtomicBool,
    has_guest: AtomicBool,
}

pub struct Guest<'a> {
    lobby: &'a Lobby,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Lobby {
    /// `None` if it has a guest, or if a bad access would end this thread's process.
    pub fn enter(&self) -> Option<Guest<'_>> {
        let is_admitted = super::signals::are_unblocked() && !self.has_guest.swap(true, Relaxed);
        is_admitted.then(|| Guest { lobby: self })
    }

    pub(super) fn invite(&self, crew: &Arc<Crew>) {
        *self.latest.lock() = Some(crew.clone());
        self.is_inviting.store(true, Relaxed);
    }

    pub(super) fn has_guest(&self) -> bool {
        self.has_guest.load(Relaxed)
    }
}

impl Guest<'_> {
    pub fn is_invited(&self) -> bool {
        self.lobby.is_inviting.load(Relaxed)
    }

    /// Helps with the latest launch, until that ends or `stays` says no.
    pub fn help(&self, stays: &dyn Fn() -> bool) {
        self.lobby.is_inviting.store(false, Relaxed);
        let Some(crew) = self.lobby.latest.lock().take() else { return };
        // A thread that is exiting may have lost its scratch.
        let _ = SCRATCH.try_with(|scratch| crew.host(&mut scratch.borrow_mut(), stays));
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        self.lobby.has_guest.store(false, Relaxed);
    }
}
