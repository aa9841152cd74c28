//! Fences.
//!
//! No device queue ever waits for a signal that is not yet in a queue itself: on a GPU that can deadlock, through a
//! shared hardware channel or a driver call that waits for everything. Such an execution is held on the host instead,
//! and is issued by whichever call issues the last signal that it needs.

use super::queue::{Queue, resume};
use crate::error::refuse;
use crate::stream::check_may_await;
use crate::{Event, Result, Stream};
use parking_lot::{Condvar, Mutex};
use std::fmt;
use std::sync::Arc;

/// Orders [executions](crate::Execution) across queues, and with the host. Clones are handles to the same fence.
///
/// Waiting for a fence means waiting for the latest signal that has been asked of it. If none has been since it was
/// made or [reset](Fence::reset), it means the next, so a wait may come before its signal.
///
/// ```
/// let fence = kernweld::Fence::new();
/// let other = fence.clone();
/// std::thread::spawn(move || other.signal());
/// fence.wait()?;
/// assert!(fence.is_signalled()?);
/// # Ok::<(), kernweld::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Latest>>);

#[derive(Default)]
struct Latest {
    signal: Arc<Signal>,
    /// Whether somebody has undertaken to give it.
    promised: bool,
}

/// One signalling of a fence.
#[derive(Default)]
pub(super) struct Signal {
    state: Mutex<State>,
    issued: Condvar,
}

enum State {
    /// With the queues that are held up.
    Awaited(Vec<Arc<Queue>>),
    Issued(Source),
}

impl Default for State {
    fn default() -> State {
        State::Awaited(Vec::new())
    }
}

/// What an issued signal still waits for.
#[derive(Clone, Default)]
pub(super) struct Source {
    /// None for the host's signal.
    pub event: Option<Event>,
    /// Where a fault that the event reveals is kept, for the handlers of the queue that had it.
    pub faults: Option<Arc<Mutex<Option<crate::Error>>>>,
}

impl Source {
    fn observe<T>(&self, otherwise: T, look: impl FnOnce(&Event) -> Result<T>) -> Result<T> {
        self.event.as_ref().map_or(Ok(otherwise), look).inspect_err(|fault| {
            self.faults.iter().for_each(|faults| _ = faults.lock().get_or_insert_with(|| fault.clone()));
        })
    }
}

impl Signal {
    /// Its source, if it has been issued. If not, `waiter` is resumed when it is.
    pub fn source(&self, waiter: Option<&Arc<Queue>>) -> Option<Source> {
        match &mut *self.state.lock() {
            State::Issued(source) => Some(source.clone()),
            State::Awaited(held) => {
                held.extend(waiter.filter(|waiter| !held.iter().any(|queue| Arc::ptr_eq(queue, waiter))).cloned());
                None
            }
        }
    }

    /// Returns the queues to resume.
    pub fn issue(&self, source: Source) -> Vec<Arc<Queue>> {
        let before = std::mem::replace(&mut *self.state.lock(), State::Issued(source));
        self.issued.notify_all();
        if let State::Awaited(held) = before { held } else { Vec::new() }
    }

    pub fn wait(&self) -> Result<()> {
        let mut state = self.state.lock();
        self.issued.wait_while(&mut state, |state| matches!(state, State::Awaited(_)));
        drop(state);
        self.source(None).unwrap_or_default().observe((), Event::synchronize)
    }
}

impl Fence {
    /// A fence that has not been signalled.
    pub fn new() -> Fence {
        Fence::default()
    }

    /// Signals it from the host, and issues the executions that were held for it. A host function may call this.
    pub fn signal(&self) {
        resume(self.promise().issue(Source::default()));
    }

    /// Signals it once the work now on `stream` is over.
    pub fn signal_after(&self, stream: &Stream) -> Result<()> {
        let event = stream.device().event()?;
        check_may_await(stream).and_then(|()| stream.record(&event))?;
        resume(self.promise().issue(Source { event: Some(event), faults: None }));
        Ok(())
    }

    /// Blocks until it is signalled. Work that faults still signals its fences, and the fault may be returned here.
    pub fn wait(&self) -> Result<()> {
        self.latest().wait()
    }

    /// Whether [`wait`](Fence::wait) would return at once.
    pub fn is_signalled(&self) -> Result<bool> {
        self.latest().source(None).map_or(Ok(false), |source| source.observe(true, Event::is_complete))
    }

    /// Makes later waits wait for a new signal. Earlier waits and signals are not affected.
    pub fn reset(&self) {
        let mut latest = self.0.lock();
        if latest.promised {
            *latest = Latest::default();
        }
    }

    pub(super) fn latest(&self) -> Arc<Signal> {
        self.0.lock().signal.clone()
    }

    /// The signal that the caller now undertakes to issue.
    pub(super) fn promise(&self) -> Arc<Signal> {
        let mut latest = self.0.lock();
        if std::mem::replace(&mut latest.promised, true) {
            latest.signal = Arc::default();
        }
        latest.signal.clone()
    }

    /// Refuses to let an execution give a signal that it also `waits` for.
    pub(super) fn check_not_awaited(&self, waits: &[Arc<Signal>]) -> Result<()> {
        let latest = self.0.lock();
        if !latest.promised && waits.iter().any(|signal| Arc::ptr_eq(signal, &latest.signal)) {
            refuse!(InvalidValue, "the execution would wait for its own signal");
        }
        Ok(())
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Fence").finish_non_exhaustive()
    }
}
