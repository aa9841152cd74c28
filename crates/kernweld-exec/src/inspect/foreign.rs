//! Tracing a graph that another runtime launches.

use super::say;
use crate::Executable;
use crate::snapshot::Snapshot;
use kernweld_device::{Queue, Result};
use std::sync::Arc;

#[derive(Default)]
pub struct Observer {
    /// The other runtime's launch cannot be timed piece by piece, so a traced graph runs as an executable of ours.
    traced: Option<(Executable, Arc<dyn Queue>)>,
    has_refused: bool,
}

impl Observer {
    /// Makes one launch and waits for it, if it is to be traced or recorded, and says whether it did. `wait` waits for
    /// the program's stream, and `original` launches the program's own graph on it.
    ///
    /// # Safety
    /// The memory that the graph touches is live.
    pub(crate) unsafe fn launch(
        &mut self,
        state: &Snapshot,
        wait: impl Fn() -> Result<()>,
        _original: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        let is_whole = state.work().count() == state.graph.nodes.len();
        if state.trace().is_some() && is_whole {
            wait()?;
            let (executable, queue) = match &mut self.traced {
                Some(traced) => traced,
                none => none.insert((Executable::of(state.clone())?, state.engine.device.queue(0)?)),
            };
            // SAFETY: the caller's promise, and the launch is over before this returns.
            unsafe { executable.launch(queue, &mut |_, _| unreachable!("no node is opaque")) }?;
            queue.synchronize()?;
            state.engine.flush_trace();
            return Ok(true);
        }
        if state.trace().is_some() && !std::mem::replace(&mut self.has_refused, true) {
            say(&format!(
                "kernweld: graph {} is not traced, because only CUDA can run some of its nodes\n",
                state.number
            ));
        }
        Ok(false)
    }
}
