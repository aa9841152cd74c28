//! Keeps things alive until a queue has passed them, and then drops them where that is safe.
//!
//! Dropping may free device memory or run a user's destructor, and a driver's callback thread may do neither. So a thread
//! of ours does it, when a callback posts the thing or an event shows that it is due.

use kernweld_device::Event;
use kernweld_exec::unless_exiting;
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

/// How often events are looked at.
const POLL: Duration = Duration::from_millis(1);

type Thing = Box<dyn Send>;
type Marked = (Arc<dyn Event>, Thing);

enum Mail {
    Due(Thing),
    /// Due once the event is complete. Those of one lane complete in order.
    Awaiting {
        lane: u64,
        event: Arc<dyn Event>,
        thing: Thing,
    },
    /// Dropped after all that is due by now.
    Flush(Sender<()>),
}

static INBOX: LazyLock<Sender<Mail>> = LazyLock::new(|| {
    let (inbox, arrivals) = channel();
    // Without the thread, sending fails and drops the thing in place.
    let _ = std::thread::Builder::new().name("kernweld-janitor".into()).spawn(move || serve(&arrivals));
    inbox
});

#[derive(Default)]
struct Awaiting(BTreeMap<u64, VecDeque<Marked>>);

impl Awaiting {
    fn drop_due(&mut self) {
        for things in self.0.values_mut() {
            // After a fault, nothing more runs.
            while let Some(due) =
                things.pop_front_if(|(event, _)| unless_exiting(|| event.is_complete()).unwrap_or(true))
            {
                dispose(due);
            }
        }
        self.0.retain(|_, things| !things.is_empty());
    }
}

fn serve(arrivals: &Receiver<Mail>) {
    let (mut awaiting, mut polled) = (Awaiting::default(), Instant::now());
    loop {
        match if awaiting.0.is_empty() { arrivals.recv().ok() } else { arrivals.recv_timeout(POLL).ok() } {
            Some(Mail::Due(thing)) => dispose(thing),
            Some(Mail::Awaiting { lane, event, thing }) => {
                awaiting.0.entry(lane).or_default().push_back((event, thing))
            }
            // What is dropped may post more.
            Some(Mail::Flush(marker)) => {
                awaiting.drop_due();
                let _ = INBOX.send(Mail::Due(Box::new(marker)));
            }
            None => {}
        }
        if polled.elapsed() >= POLL {
            awaiting.drop_due();
            polled = Instant::now();
        }
    }
}

/// A destructor that panics has had its message printed, and must not stop the others.
fn dispose<T>(thing: T) {
    let _ = unless_exiting(|| catch_unwind(AssertUnwindSafe(|| drop(thing))));
}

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
            let _ = INBOX.send(Mail::Due(Box::new(thing)));
        }
    }
}

/// After a fault, a queue drops its callbacks without running them.
impl<T: Send + 'static> Drop for Parcel<T> {
    fn drop(&mut self) {
        self.post();
    }
}

/// Drops `thing` once `event`, which has been recorded on `lane`, is complete.
pub(crate) fn drop_after(lane: u64, event: Arc<dyn Event>, thing: impl Send + 'static) {
    let _ = INBOX.send(Mail::Awaiting { lane, event, thing: Box::new(thing) });
}

/// Runs `job` on the janitor's thread.
pub(crate) fn later(job: impl FnOnce() + Send + 'static) {
    struct RunOnDrop<F: FnOnce()>(Option<F>);
    impl<F: FnOnce()> Drop for RunOnDrop<F> {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|job| job());
        }
    }
    let _ = INBOX.send(Mail::Due(Box::new(RunOnDrop(Some(job)))));
}

/// Waits until everything posted so far has been dropped, or a user's destructor seems to be stuck.
pub(crate) fn flush() {
    let (marker, dropped) = channel::<()>();
    let _ = INBOX.send(Mail::Flush(marker));
    let _ = dropped.recv_timeout(std::time::Duration::from_secs(5));
}
