//! What an executable needs besides when another runtime has instantiated its graph.

use super::routine::Epoch;
use super::{Executable, discard};
use crate::allocated::WithAllocated;
use crate::background::CHORES;
use crate::proof::Prover;
use crate::snapshot::Snapshot;
use crate::summary::{Outcome, Summary};
use crate::version::Version;
use crate::{Admission, Engine, ForeignControl, Labeller, LibraryCall, LibraryCalls, LoadedKernel, fingerprint};
use kernweld_device::{Command, Error, Event, KernelRef, Original, Queue, Result};
use kernweld_graph::{FlatGraph, FlatNode, KernelId, Temporary};
use kernweld_inspect::repeat::Repeat;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// What could be read of another runtime's graph.
pub struct ForeignGraph {
    pub graph: FlatGraph,
    pub kernels: BTreeMap<KernelId, LoadedKernel>,
    pub original: Arc<dyn Original>,
    pub library_calls: LibraryCalls,
    pub control: Option<ForeignControl>,
    /// The memory that it allocates, sorted and disjoint. See [`Executable::allow_plans`].
    pub allocated: Vec<Range<u64>>,
    pub temporaries: Vec<Temporary>,
    /// Whether the program has already updated it.
    pub is_updated: bool,
    /// Set if it stands for a round of calls.
    pub repeat: Option<Arc<Repeat>>,
}

impl Executable {
    pub fn foreign(engine: &Arc<Engine>, foreign: ForeignGraph, labeller: Labeller) -> Result<Executable> {
        let ForeignGraph {
            graph,
            kernels,
            original,
            library_calls,
            control,
            allocated,
            temporaries,
            is_updated,
            repeat,
        } = foreign;
        let is_opaque = graph.nodes.iter().map(|node| *node == FlatNode::Opaque);
        let callers = if graph.nodes.contains(&FlatNode::Opaque) { is_opaque.collect() } else { Arc::default() };
        let mut state = Snapshot::new(engine, graph, kernels, Arc::new(|nodes| format!("nodes {nodes:?}")));
        state.temporaries = temporaries.into();
        if let Some(ForeignControl { branchings, words, setters }) = control {
            state.set_branchings(branchings);
            (state.words, state.setters) = (Some(words), Arc::new(setters));
        }
        if !allocated.is_empty() {
            state.allocations = Arc::new(WithAllocated { others: state.allocations, own: allocated });
        }
        let (original, library_calls) = (Some(original), Arc::new(library_calls));
        let state =
            Snapshot { labeller: Some(labeller), callers, original, library_calls, is_updated, repeat, ..state };
        let has_lost = || engine.cache.get(fingerprint::of_following(&state)).is_some();
        if !(is_updated && state.tunes() && !state.verifies() && engine.cache.is_on() && has_lost()) {
            return Executable::of(state);
        }
        let mut executable = Executable::compiled_if(false, state)?;
        executable.stop_fusing("in an earlier run no plan was fast enough to repay following its updates");
        Ok(executable)
    }

    /// Changes what a library's computation does. From then on it is taken to touch everything, since plans cannot follow it.
    pub fn set_library_call(&mut self, node: u32, call: LibraryCall) {
        if self.state.library_calls.get(&node) != Some(&call) {
            let old = Arc::make_mut(&mut self.state.library_calls).insert(node, LibraryCall { effects: None, ..call });
            if old.is_some_and(|old| old.effects.is_some()) {
                self.routine = None;
                self.versions.drain(..).for_each(|version| discard(Some(version)));
            }
        }
    }

    /// While plans are being timed, where to add the time that it takes to read an update. It counts against them.
    #[inline]
    pub fn time_spent_reading(&mut self) -> Option<&mut Duration> {
        self.versions.first().is_some_and(Version::is_tuning).then_some(&mut self.reading)
    }

    /// Says whether later launches may run anything but the original. They may not unless the memory that the graph
    /// allocates is there.
    #[inline]
    pub fn allow_plans(&mut self, are_allowed: bool) {
        self.must_run_original = !are_allowed;
        if !are_allowed {
            self.routine = None;
        }
    }

    /// Whether the latest launch was anything but the original's.
    pub fn was_fused(&self) -> bool {
        self.was_fused
    }

    /// Whether the original's runtime knows of every launch that is in flight.
    pub fn is_idle(&mut self) -> bool {
        let has_ended = |end: &Arc<dyn Event>| !matches!(end.is_complete(), Ok(false));
        !self.was_fused || self.order.ending().ok().flatten().is_none_or(has_ended)
    }

    /// Drops `kept` once no launch of ours so far is in flight.
    pub fn keep_during_launches(&mut self, kept: impl Send + 'static) {
        if self.was_fused
            && let Ok(Some(end)) = self.order.ending()
        {
            drop_after(end.clone(), kept, Duration::from_micros(100));
        }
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
        if self.reshaping.count_launch(self.state.graph.nodes.len()) {
            self.stop_fusing("its updates keep giving its nodes new shapes");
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
        // That is not worth following updates for.
        let owes_a_retry = |prover: &Prover| prover.owes_a_retry(&self.state);
        !self.was_fused
            && self.recompile.is_none()
            && self.versions.iter().all(Version::is_fruitless)
            && self.state.trace().is_none()
            && (self.stopped.is_some() || self.state.is_updated || !self.prover.as_ref().is_some_and(owes_a_retry))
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
            is_updated: self.state.digest != 0,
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

fn drop_after(end: Arc<dyn Event>, kept: impl Send + 'static, pause: Duration) {
    const LONGEST_PAUSE: Duration = Duration::from_millis(50);
    if matches!(end.is_complete(), Ok(false)) {
        CHORES.after(pause, move || drop_after(end, kept, LONGEST_PAUSE.min(2 * pause)));
    } else {
        drop(kept);
    }
}
