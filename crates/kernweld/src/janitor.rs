//! Keeps things alive until a queue has passed them, and then drops them where that is safe.
//!
//! Dropping may free device memory or run a user's destructor, and a driver's callback thread may do neither. So the
//! callback only posts the thing to a thread of ours.

use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, LazyLock};

static INBOX: LazyLock<Sender<Box<dyn Send>>> = LazyLock::new(|| {
    let (inbox, arrivals) = channel();
    // Without the thread, sending fails and drops the thing in place.
    let _ = std::thread::Builder::new().name("kernweld-janitor".into()).spawn(|| {
        // A destructor that panics has had its message printed, and must not stop the others.
        arrivals.into_iter().for_each(|thing| _ = catch_unwind(AssertUnwindSafe(|| drop(thing))))
    });
    inbox
});

/// Something that queued work may still use.
pub(crate) struct Parcel<T: Send + 'static>(Mutex<Option<T>>);

impl<T: Send + 'static> Parcel<T> {
    pub fn new(thing: T) -> Arc<Parcel<T>> {
        Arc::new(Parcel(Mutex::new(Some(thing))))
    }

    pub fn take_if(&self, wanted: impl FnOnce(&mut T) -> bool) -> Option<T> {
        self.0.lock().take_if(wanted)
    }

    pub fn post(&self) {
        if let Some(thing) = self.take_if(|_| true) {
            let _ = INBOX.send(Box::new(thing));
        }
    }
}

/// After a fault, a queue drops its callbacks without running them.
impl<T: Send + 'static> Drop for Parcel<T> {
    fn drop(&mut self) {
        self.post();
    }
}

/// Runs `job` on the janitor's thread.
pub(crate) fn later(job: impl FnOnce() + Send + 'static) {
    struct RunOnDrop<F: FnOnce()>(Option<F>);
    impl<F: FnOnce()> Drop for RunOnDrop<F> {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|job| job());
        }
    }
    let _ = INBOX.send(Box::new(RunOnDrop(Some(job))));
}

/// Waits until everything posted so far has been dropped, or a user's destructor seems to be stuck.
pub(crate) fn flush() {
    let (marker, dropped) = channel::<()>();
    let _ = INBOX.send(Box::new(marker));
    let _ = dropped.recv_timeout(std::time::Duration::from_secs(5));
}
