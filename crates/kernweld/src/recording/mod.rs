//! Saving a launch to a file, and running it again elsewhere.

mod compare;
mod replay;
mod site;

pub use compare::Difference;
pub use replay::Replay;

use crate::error::{Lift, error};
use crate::{ErrorKind, Explanation, Result, Settings};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A graph with its kernels, and its memory before and after one launch, as
/// [`Executable::launch_recorded`](crate::Executable::launch_recorded) or `kernweld record` saved it.
#[derive(Clone)]
pub struct Recording(Arc<kernweld_inspect::recording::Recording>);

impl Recording {
    /// Reads and checks a file, and runs nothing. One that is cut short, damaged or of a newer format is an error.
    pub fn open(path: impl AsRef<Path>) -> Result<Recording> {
        let path = path.as_ref();
        let recording = kernweld_inspect::recording::Recording::open(path);
        let refusal = |why| error(ErrorKind::File, format!("cannot read {}: {why}", path.display()));
        recording.map(Arc::new).map(Recording).map_err(refusal)
    }

    /// Plans its graph for the device that it was made on, and runs nothing. That device need not be here.
    pub fn explain(&self, settings: &Settings) -> Result<Explanation> {
        let host = kernweld_cpu::open(settings.diagnostics.cpu.clone()).lift()?;
        kernweld_exec::explain_recording(&self.0, host, settings.for_engine()).map(Explanation).lift()
    }

    /// The name of the device that it was made on.
    pub fn device_name(&self) -> &str {
        &self.0.description.device
    }

    /// What could not be saved, such as host functions, in sentences.
    pub fn omissions(&self) -> &[String] {
        &self.0.description.omissions
    }

    /// How the recorded launch failed, if it did. Then there are no results to compare with.
    pub fn failure(&self) -> Option<&str> {
        self.0.description.failure.as_deref()
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Recording").field("nodes", &self.0.description.nodes.len()).finish_non_exhaustive()
    }
}
