//! An instantiated graph.

mod admit;
mod choice;
mod foreign;
mod own;
mod round;
mod routine;

pub use choice::Status;
pub use foreign::ForeignGraph;
pub use own::OwnGraph;
pub use round::Ripeness;

use crate::inspect::{self, Recorder, Tracer};
use crate::node_set::NodeSet;
use crate::order::Order;
use crate::plain::Plain;
use crate::proof::{Permit, Prover};
use crate::recompile::Recompile;
use crate::reshaping::Reshaping;
use crate::snapshot::Snapshot;
use crate::summary::Summary;
use crate::tuner::Sample;
use crate::verify::Verifier;
use crate::version::Version;
use crate::{Admission, Cause, Engine, LoadedKernel, Opaque, RunOpaque, Source};
use choice::{Pick, discard};
use kernweld_compiler::Plan;
use kernweld_device::{HostCall, HostCalls, Namer, Queue, Result};
use kernweld_graph::{FlatGraph, FlatNode, KernelId, Work};
use kernweld_inspect::explanation::Explanation;
use routine::{Epoch, Routine};
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Dropping one waits for nothing, and launches already made still run.
pub struct Executable {
    state: Snapshot,
    /// Not part of `state`, whose copies in the background would keep the program's closures alive.
    calls: Option<HostCalls>,
    /// The nodes that have changed since the plans were last told.
    changed: NodeSet,
    plain: Plain,
    /// The most recently used first.
    versions: Vec<Version>,
    /// `None` where compiling is off, or has proved of no use.
    recompile: Option<Recompile>,
    /// `None` unless some kernel may be lifted.
    prover: Option<Prover>,
    reshaping: Reshaping,
    order: Order,
    routine: Option<Routine>,
    pub recorder: Recorder,
    verifier: Verifier,
    /// When the executable was made, until a fused plan first runs.
    unfused_since: Option<Instant>,
    /// What its owner has spent on reading updates since the last launch, which only plans need.
    reading: Duration,
    /// How often a node has been given other work.
    revision: u64,
    runs: u64,
    fused_runs: u64,
    kept_order: BTreeMap<Cause, u64>,
    refusals_in_a_row: u32,
    season: crate::ledger::Season,
    /// Whether the latest launch ran a fused plan, or anything else that the original would not wait for.
    was_fused: bool,
    must_run_original: bool,
    /// Set once fusing has been stopped for good.
    stopped: Option<Summary>,
}

impl Executable {
    pub fn new(
        engine: &Arc<Engine>,
        graph: FlatGraph,
        kernels: BTreeMap<KernelId, LoadedKernel>,
        namer: Namer,
    ) -> Result<Executable> {
        Executable::of(Snapshot::new(engine, graph, kernels, namer))
    }

    fn of(state: Snapshot) -> Result<Executable> {
        let has_work_to_fuse = state.work().nth(usize::from(state.branchings.is_empty())).is_some();
        Executable::compiled_if(has_work_to_fuse, state)
    }

    fn compiled_if(is_worth_it: bool, state: Snapshot) -> Result<Executable> {
        let engine = state.engine.clone();
        let settings = &engine.settings;
        let compiles = settings.compiles() && is_worth_it;
        let mut executable = Executable {
            recompile: compiles.then(Recompile::default),
            prover: compiles.then(|| Prover::new(&state)).flatten(),
            state,
            calls: None,
            changed: NodeSet::default(),
            plain: Plain::default(),
            versions: Vec::new(),
            reshaping: Reshaping::default(),
            order: Order::default(),
            routine: None,
            recorder: Recorder::default(),
            verifier: Verifier::default(),
            unfused_since: Some(Instant::now()),
            reading: Duration::ZERO,
            revision: 0,
            runs: 0,
            fused_runs: 0,
            kept_order: BTreeMap::new(),
            refusals_in_a_row: 0,
            season: (crate::Pass::NONE, 0).into(),
            was_fused: false,
            must_run_original: false,
            stopped: None,
        };
        // A device may refuse conditional nodes, or have to load code for them.
        if settings.waits() || executable.state.original.is_none() && !executable.state.branchings.is_empty() {
            executable.upload()?;
        } else if !settings.audit {
            executable.plain.start_building(&executable.state);
            executable.pick();
        }
        if let Some(format) = settings.explain {
            let explanation = executable.explanation();
            inspect::report(&executable.state, format, &explanation);
        }
        Ok(executable)
    }

    /// The graph, with every update applied.
    pub fn graph(&self) -> &FlatGraph {
        &self.state.graph
    }

    pub fn namer(&self) -> &Namer {
        &self.state.namer
    }

    pub fn has_kernel(&self, id: KernelId) -> bool {
        self.state.kernels.contains_key(&id)
    }

    /// Makes a kernel known, for [`Executable::set_work`] to name.
    pub fn add_kernel(&mut self, id: KernelId, kernel: LoadedKernel) {
        if !self.has_kernel(id) {
            let may_be_lifted = matches!(kernel.source, Source::Foreign(_));
            Arc::make_mut(&mut self.state.kernels).insert(id, kernel);
            if may_be_lifted && self.prover.is_some() | self.recompile.is_some() {
                self.prover = Prover::new(&self.state);
            }
        }
    }

    /// Changes what a node does in later launches.
    ///
    /// # Panics
    /// If the node is opaque, or is not in the graph.
    pub fn set_work(&mut self, node: u32, work: Work) {
        let FlatNode::Work(old) = &self.state.graph.nodes[node as usize] else { panic!("node {node} is opaque") };
        if *old != work {
            self.reshaping.note(node, old, &work);
            self.state.digest ^= FxBuildHasher.hash_one((node, old)) ^ FxBuildHasher.hash_one((node, &work));
            Arc::make_mut(&mut self.state.graph).nodes[node as usize] = FlatNode::Work(work);
            self.changed.insert(node);
            (self.routine, self.state.is_updated) = (None, true);
            self.revision += 1;
        }
    }

    /// Changes what a host node calls in later launches.
    pub fn set_call(&mut self, node: u32, call: &HostCall) {
        if let Some(calls) = &mut self.calls {
            Arc::make_mut(calls)[node as usize] = Some(call.clone());
        }
    }

    /// Builds now what the next launch would.
    pub fn upload(&mut self) -> Result<()> {
        if self.pick().candidate.is_none() && !self.state.audits() && self.state.original.is_none() {
            self.plain.prepare(&self.state)?;
        }
        Ok(())
    }

    /// Enqueues one run of the graph on `queue`, after the executable's previous launch. With no `admission`, nothing can
    /// watch it.
    ///
    /// # Safety
    /// The memory that the graph touches stays live until it has run.
    pub unsafe fn launch(
        &mut self,
        queue: &Arc<dyn Queue>,
        admission: Option<&Admission>,
        opaque: &mut RunOpaque,
    ) -> Result<()> {
        let epoch = Epoch::now(&self.state.engine);
        // SAFETY: the caller's promise.
        if let Some(launched) = unsafe { self.repeat(queue, admission, epoch) } {
            return launched;
        }
        // SAFETY: the caller's promise.
        let ran = unsafe { self.choose_and_launch(queue, admission, opaque)? };
        ran.into_iter().for_each(|candidate| self.begin_routine(candidate, queue, epoch));
        Ok(())
    }

    /// Gives the candidate that it ran.
    ///
    /// # Safety
    /// As for `launch`.
    unsafe fn choose_and_launch(
        &mut self,
        queue: &Arc<dyn Queue>,
        admission: Option<&Admission>,
        opaque: &mut RunOpaque,
    ) -> Result<Option<usize>> {
        self.routine = None;
        let reading = std::mem::take(&mut self.reading);
        let (is_permitted, is_check) = if self.must_run_original { (false, false) } else { self.consult_prover() };
        let pick = if is_permitted && !is_check {
            self.pick()
        } else {
            self.keep_compiling();
            Pick::default()
        };
        let is_admitted = admission.is_none_or(|admission| self.admit(pick, admission, queue));
        let pick = if is_admitted { pick } else { Pick { candidate: None, timed: false, ..pick } };
        let device = &*self.state.engine.device;
        self.order.begin(device, queue)?;
        let mut sample = match pick.timed {
            true => Some(Sample::new(device.event(true)?, device.event(true)?)),
            false => None,
        };
        sample.iter().try_for_each(|sample| queue.record(&sample.start))?;
        if let Some(made) = self.unfused_since.take_if(|_| pick.candidate.is_some()) {
            let (number, elapsed) = (self.state.number, made.elapsed());
            tracing::info!("graph {number}: a fused plan is in use {elapsed:.1?} after instantiating");
        }
        let started = pick.timed.then(Instant::now);
        let (state, opaque) = (&self.state, Opaque { enqueue: opaque, calls: self.calls.as_ref() });
        self.recorder.around(state, &**queue, || match (pick.candidate, state.trace()) {
            // SAFETY: the caller's promise, and `order` has made the queue wait.
            (Some(_), _) if state.verifies() => unsafe {
                self.verifier.launch(state, self.versions[0].candidates(), queue, opaque.enqueue)
            },
            // SAFETY: the same.
            (Some(index), _) => unsafe { self.versions[0].candidate(index).launch(state, queue, opaque) },
            // SAFETY: the caller's promise.
            (None, _) if let Some(prover) = self.prover.as_mut().filter(|_| is_check) => unsafe {
                prover.launch(state, queue, opaque.enqueue)
            },
            // SAFETY: the caller's promise.
            (None, Some(trace)) if !self.must_run_original && !state.has_lifted_setters() => unsafe {
                Tracer::plain(state)?.launch(state, trace, queue, opaque.enqueue)
            },
            (None, _) => {
                queue.enter_graph(&state.graph, &state.namer);
                // SAFETY: the caller's promise.
                unsafe { self.plain.launch(state, queue, opaque)? };
                queue.leave_graph(&state.namer)
            }
        })?;
        let is_fused = pick.candidate.is_some() && !self.state.verifies();
        self.was_fused = is_fused || is_check;
        (self.runs, self.fused_runs) = (self.runs + 1, self.fused_runs + u64::from(is_fused));
        if let Some((sample, started)) = sample.as_mut().zip(started) {
            sample.host = started.elapsed();
            queue.record(&sample.end)?;
        }
        if pick.fits && is_admitted {
            self.versions[0].launched(pick.candidate, sample, reading);
        }
        if let Some(recompile) = &mut self.recompile {
            recompile.count_launch(pick.fits);
        }
        self.order.end().map(|()| pick.candidate)
    }

    /// Whether fused plans may run, and whether this launch is to check lifted kernels.
    fn consult_prover(&mut self) -> (bool, bool) {
        let Some(prover) = self.prover.as_mut().filter(|_| self.stopped.is_none()) else { return (true, false) };
        let permit = prover.permit(&self.state);
        if let Permit::Never(why) = permit {
            self.stop_fusing(&why);
            return (false, false);
        } else if permit == Permit::Discard {
            self.versions.drain(..).for_each(|version| discard(Some(version)));
            self.recompile = Some(Recompile::default());
        }
        (permit == Permit::Run, prover.is_due(&self.state))
    }

    /// The plan that the next launch runs.
    pub fn plan(&mut self) -> Arc<Plan> {
        match self.pick().candidate {
            Some(index) => self.versions[0].candidate(index).plan.clone(),
            None => Arc::new(kernweld_compiler::plain(&self.state.graph)),
        }
    }

    /// Describes the plan that the next launch runs.
    pub fn explanation(&mut self) -> Explanation {
        let plan = self.plan();
        let strategy = self.pick().candidate.and_then(|index| self.versions[0].candidate(index).choice.strategy());
        let summary = self.summary();
        inspect::explanation(&self.state, &summary, &plan, strategy)
    }
}
