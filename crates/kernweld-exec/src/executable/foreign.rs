//! What an executable needs besides when another runtime has instantiated its graph.

use super::routine::Epoch;
use super::{Executable, discard};
use crate::snapshot::Snapshot;
use crate::summary::{Outcome, Summary};
use crate::version::Version;
use crate::{Admission, Engine, Labeller, LibraryCalls, LoadedKernel};
use kernweld_device::{Command, Error, KernelRef, Original, Queue, Result};
use kernweld_graph::{FlatGraph, FlatNode, KernelId};
use std::collections::BTreeMap;
use std::sync::Arc;

impl Executable {
    /// `graph` is what could be read of `original`.
    pub fn foreign(
        engine: &Arc<Engine>,
        graph: FlatGraph,
        kernels: BTreeMap<KernelId, LoadedKernel>,
        labeller: Labeller,
        original: Arc<dyn Original>,
        library_calls: LibraryCalls,
    ) -> Result<Executable> {
        let is_opaque = graph.nodes.iter().map(|node| *node == FlatNode::Opaque);
        let callers = if graph.nodes.contains(&FlatNode::Opaque) { is_opaque.collect() } else { Arc::default() };
        let state = Snapshot::new(engine, graph, kernels, Arc::new(|nodes| format!("nodes {nodes:?}")), None);
        let (original, library_calls) = (Some(original), Arc::new(library_calls));
        Executable::of(Snapshot { labeller: Some(labeller), callers, original, library_calls, ..state })
    }

    /// Like [`Executable::launch`], with the original running the opaque nodes.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn launch_foreign(&mut self, queue: &Arc<dyn Queue>, admission: Option<&Admission>) -> Result<()> {
        let epoch = Epoch::now(&self.state.engine);
        // SAFETY: the caller's promise.
        if let Some(launched) = unsafe { self.repeat(queue, admission, epoch) } {
            return launched;
        }
        let original = self.state.original.clone().expect("the executable is foreign");
        // SAFETY: the caller's promise.
        let ran =
            unsafe { self.choose_and_launch(queue, admission, &mut |node, queue| queue.run(&original.alone(node)?))? };
        ran.into_iter().for_each(|candidate| self.begin_routine(candidate, queue, epoch));
        Ok(())
    }

    /// Records the end of the latest launch now, for a queue that cannot be used later.
    pub fn mark_last_launch(&mut self) -> Result<()> {
        self.routine = None;
        self.order.mark()
    }

    /// Waits for any launch that the original's runtime would not order before its own next one.
    pub fn finish_launches(&mut self) -> Result<()> {
        self.routine = None;
        if self.was_fused { self.order.finish() } else { Ok(()) }
    }

    /// Only the plain plan runs from now on.
    pub fn stop_fusing(&mut self, why: &str) {
        if self.stopped.is_none() {
            tracing::info!("graph {}: runs as it was, as {why}", self.state.number);
            self.stopped = Some(Summary { outcome: Outcome::Plain(why.into()), ..self.summary() });
        }
        (self.recompile, self.routine) = (None, None);
        self.versions.drain(..).for_each(|version| discard(Some(version)));
    }

    /// Whether launching the original is all that is left to do, so that this executable is no longer needed.
    pub fn is_at_rest(&self) -> bool {
        !self.was_fused
            && self.recompile.is_none()
            && self.versions.iter().all(Version::is_fruitless)
            && self.state.trace().is_none()
            && (self.stopped.is_some() || !self.prover.as_ref().is_some_and(|prover| prover.owes_a_retry(&self.state)))
    }

    /// It calls no device.
    pub fn summary(&mut self) -> Summary {
        let latest = self.versions.first_mut().map(|version| {
            version.receive(&self.state, false);
            version.summary()
        });
        let summary = self.stopped.clone().or(latest).unwrap_or_default();
        Summary {
            kernels: self.state.kernel_summaries(),
            runs: self.runs,
            fused_runs: self.fused_runs,
            kept_order: self.kept_order.clone(),
            ..summary
        }
    }

    /// The first plan's commands, for the original's runtime to own, and the tables that must outlive their launches.
    pub fn export(mut self) -> Result<(Vec<Command<KernelRef>>, impl Send + 'static)> {
        let why = match self.summary().outcome {
            Outcome::Plain(why) => why,
            Outcome::Waiting | Outcome::Fused(_) => "its code cannot be loaded during a capture".into(),
        };
        let first = self.versions.pop().and_then(Version::into_first);
        first.ok_or(Error::Unsupported(why))?.export(&self.state)
    }
}
