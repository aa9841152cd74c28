//! What an execution asks of a queue.

use crate::{Fence, Result};
use std::fmt;

pub(super) type Handler = Box<dyn FnOnce(Result<()>) + Send>;

/// How to [execute](crate::CommandQueue::execute) a pipeline. By default all its commands run, and nothing waits.
///
/// ```
/// # use kernweld::*;
/// # let (uploaded, simulated) = (Fence::new(), Fence::new());
/// let execution = Execution::new()
///     .offset(32)
///     .count(64)
///     .wait_for(&uploaded)
///     .signal(&simulated)
///     .on_completion(|outcome| println!("{outcome:?}"));
/// ```
#[derive(Default)]
#[must_use]
pub struct Execution {
    pub(super) offset: usize,
    pub(super) count: Option<usize>,
    pub(super) waits: Vec<Fence>,
    pub(super) signals: Vec<Fence>,
    pub(super) handler: Option<Handler>,
    pub(super) label: Option<String>,
    pub(super) blocking: bool,
}

impl Execution {
    /// All the commands.
    pub fn new() -> Execution {
        Execution::default()
    }

    /// Starts at this command.
    pub fn offset(self, offset: usize) -> Execution {
        Execution { offset, ..self }
    }

    /// Runs this many commands, instead of the rest. With 0, executing returns before any check, signal or handler.
    pub fn count(self, count: usize) -> Execution {
        Execution { count: Some(count), ..self }
    }

    /// Starts no command before `fence` is signalled.
    pub fn wait_for(mut self, fence: &Fence) -> Execution {
        self.waits.push(fence.clone());
        self
    }

    /// Signals `fence` after every command.
    pub fn signal(mut self, fence: &Fence) -> Execution {
        self.signals.push(fence.clone());
        self
    }

    /// Calls `handler` once, after the signals, with any fault. It runs on the queue's own thread, and may use the
    /// device and the queue.
    pub fn on_completion(self, handler: impl FnOnce(Result<()>) + Send + 'static) -> Execution {
        Execution { handler: Some(Box::new(handler)), ..self }
    }

    /// Its name in errors, instead of the pipeline's label.
    pub fn label(self, label: &str) -> Execution {
        Execution { label: Some(label.into()), ..self }
    }

    /// Returns only once the queue is [drained](crate::CommandQueue::drain).
    pub fn blocking(self) -> Execution {
        Execution { blocking: true, ..self }
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Execution").field("offset", &self.offset).field("count", &self.count).finish_non_exhaustive()
    }
}
