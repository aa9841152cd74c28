//! Command queues.

use super::execution::{Execution, Handler};
use super::fence::{Signal, Source};
use super::plans::Selection;
use super::{Fence, Pipeline, labelled};
use crate::error::{error, refuse};
use crate::janitor::later;
use crate::operation::{IN_HOST_FUNCTION, contain_panic};
use crate::stream::when_reached;
use crate::{Device, Error, ErrorKind, Result, Stream};
use parking_lot::{Condvar, Mutex};
use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};

/// Runs ranges of [pipelines](Pipeline), one after another. Clones are handles to the same queue, and its executions go
/// on when the last is dropped.
///
/// An execution whose fences have no signal in prospect is held back, with those behind it. Until it is let go it is no
/// work of the device's, so copying to a buffer does not wait for it.
#[derive(Clone)]
pub struct CommandQueue(Arc<Queue>);

pub(super) struct Queue {
    stream: Stream,
    /// Locked while an execution is issued, which keeps them in order.
    state: Mutex<State>,
    progress: Condvar,
    /// The first fault since the queue was last drained.
    fault: Arc<Mutex<Option<Error>>>,
    handlers: OnceLock<Sender<Box<dyn FnOnce() + Send>>>,
}

#[derive(Default)]
struct State {
    held: VecDeque<(Job, Vec<Arc<Signal>>)>,
    unfinished_handlers: usize,
    /// That of the latest execution to be issued.
    label: Arc<str>,
}

struct Job {
    selection: Selection,
    waits: Vec<Arc<Signal>>,
    handler: Option<Handler>,
    label: Arc<str>,
}

thread_local! {
    /// The queue whose handlers this thread runs, by its stream's id.
    static HANDLING: Cell<u64> = const { Cell::new(0) };
}

impl Device {
    /// A new command queue. The [default stream](Device::default_stream) treats it as a blocking stream.
    pub fn command_queue(&self) -> Result<CommandQueue> {
        let (state, progress, fault, handlers) = Default::default();
        Ok(CommandQueue(Arc::new(Queue { stream: self.stream()?, state, progress, fault, handlers })))
    }
}

impl CommandQueue {
    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.0.stream.device()
    }

    /// Runs a range of `pipeline` after the queue's earlier executions. If that is refused, no command runs, no fence
    /// is signalled, and the handler is not called.
    pub fn execute(&self, pipeline: &Pipeline, execution: Execution) -> Result<()> {
        if execution.count == Some(0) {
            return Ok(());
        }
        let label: Arc<str> = execution.label.as_deref().unwrap_or(pipeline.label()).into();
        let blocking = execution.blocking;
        self.accept(pipeline, execution, label.clone()).map_err(|cause| labelled(&label, cause))?;
        if blocking { self.drain() } else { Ok(()) }
    }

    /// Waits for every execution so far, held ones included, and for their handlers. Returns the first fault in them.
    pub fn drain(&self) -> Result<()> {
        let Queue { stream, state, progress, fault, .. } = &*self.0;
        let mut guard = state.lock();
        // A handler that drains its own queue must not wait for itself.
        let counts_handlers = HANDLING.get() != stream.lane.id;
        progress
            .wait_while(&mut guard, |state| !state.held.is_empty() || counts_handlers && state.unfinished_handlers > 0);
        let label = guard.label.clone();
        drop(guard);
        let finished = stream.synchronize();
        fault.lock().take().map_or(finished, Err).map_err(|cause| labelled(&label, cause))
    }

    fn accept(&self, pipeline: &Pipeline, execution: Execution, label: Arc<str>) -> Result<()> {
        let Execution { offset, count, waits, signals, handler, .. } = execution;
        let selection = pipeline.select(self.device(), offset, count)?;
        let waits: Vec<_> = waits.iter().map(Fence::latest).collect();
        signals.iter().try_for_each(|fence| fence.check_not_awaited(&waits))?;
        if handler.is_some() {
            self.0.start_handler_thread()?;
        }
        let (job, mut state) = (Job { selection, waits, handler, label }, self.0.state.lock());
        let promise = || signals.iter().map(Fence::promise).collect::<Vec<_>>();
        let resumed = match job.sources(None).filter(|_| state.held.is_empty()) {
            Some(sources) => {
                self.0.launch(&job, sources)?;
                self.0.finish(&mut state, job, &promise(), Ok(()))
            }
            None => {
                state.held.push_back((job, promise()));
                vec![self.0.clone()]
            }
        };
        drop(state);
        resume(resumed);
        Ok(())
    }
}

impl Job {
    fn sources(&self, waiter: Option<&Arc<Queue>>) -> Option<Vec<Source>> {
        self.waits.iter().map(|signal| signal.source(waiter)).collect()
    }
}

/// Issues what these queues no longer have to hold, and then what that lets go in others.
pub(super) fn resume(mut queues: Vec<Arc<Queue>>) {
    // A host function may signal a fence, but its thread may not use a GPU.
    if IN_HOST_FUNCTION.get() {
        return later(|| resume(queues));
    }
    while let Some(queue) = queues.pop() {
        let mut state = queue.state.lock();
        while let Some(sources) = state.held.front().and_then(|(job, _)| job.sources(Some(&queue))) {
            let (job, signals) = state.held.pop_front().expect("it was just seen");
            let launched = queue.launch(&job, sources);
            queues.extend(queue.finish(&mut state, job, &signals, launched));
        }
        queue.progress.notify_all();
    }
}

impl Queue {
    fn launch(&self, job: &Job, sources: Vec<Source>) -> Result<()> {
        for event in sources.into_iter().filter_map(|source| source.event) {
            if event.0.device.0.id == self.stream.device().0.id {
                self.stream.wait(&event)?;
            } else {
                // Two devices share no events, so the host waits. The signal is issued, so this needs no later call.
                event.synchronize()?;
            }
        }
        job.selection.launch(&self.stream)
    }

    /// Queues the signals and the handler, and returns the queues that the signals let go. They fire even if the launch
    /// failed, since nobody is left to refuse the call to.
    fn finish(
        self: &Arc<Self>,
        state: &mut State,
        job: Job,
        signals: &[Arc<Signal>],
        launched: Result<()>,
    ) -> Vec<Arc<Queue>> {
        let record = || self.stream.device().event().and_then(|event| self.stream.record(&event).and(Ok(event)));
        let event = (!signals.is_empty()).then(record).transpose();
        let outcome = launched.and(event.as_ref().map(drop).map_err(Error::clone));
        let outcome = outcome.inspect_err(|fault| _ = self.note(fault.clone()));
        let source = Source { event: event.unwrap_or_default(), faults: Some(self.fault.clone()) };
        let resumed = signals.iter().flat_map(|signal| signal.issue(source.clone())).collect();
        state.label = job.label.clone();
        if let Some(handler) = job.handler {
            state.unfinished_handlers += 1;
            let queue = self.clone();
            let post = move |succeeded| {
                let handlers = queue.handlers.get().expect("the thread was started").clone();
                let _ = handlers.send(Box::new(move || queue.handle(handler, &job.label, outcome, succeeded)));
            };
            // If the stream refuses the callback, it is dropped, which posts the handler all the same.
            let _ = when_reached(&self.stream, post).map_err(|fault| self.note(fault));
        }
        resumed
    }

    /// Keeps the first fault, and returns that.
    fn note(&self, fault: Error) -> Error {
        self.fault.lock().get_or_insert(fault).clone()
    }

    fn handle(&self, handler: Handler, label: &str, launched: Result<()>, succeeded: bool) {
        let outcome = launched.and_then(|()| if succeeded { Ok(()) } else { Err(self.note(self.stream.fault())) });
        let outcome = outcome.map_err(|cause| labelled(label, cause));
        if let Err(cause) = contain_panic("a completion handler", || handler(outcome)) {
            self.note(error(ErrorKind::Fault, cause));
        }
        self.state.lock().unfinished_handlers -= 1;
        self.progress.notify_all();
    }

    /// The thread ends when the queue is dropped.
    fn start_handler_thread(&self) -> Result<()> {
        if self.handlers.get().is_none() {
            let ((sender, handlers), id) = (channel::<Box<dyn FnOnce() + Send>>(), self.stream.lane.id);
            let serve = move || {
                HANDLING.set(id);
                handlers.into_iter().for_each(|handler| handler());
            };
            if let Err(cause) = std::thread::Builder::new().name("kernweld-handlers".into()).spawn(serve) {
                refuse!(OutOfMemory, "cannot start a thread for the handler: {cause}");
            }
            self.handlers.get_or_init(|| sender);
        }
        Ok(())
    }
}

impl fmt::Debug for CommandQueue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("CommandQueue").field(&self.0.stream).finish()
    }
}
