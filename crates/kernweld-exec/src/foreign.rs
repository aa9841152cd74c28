//! Plans for a graph that another runtime launches: compiled and loaded here, and built into its graphs by the caller.

use crate::arena::Arena;
use crate::background::{self, COMPILES, GRACE};
use crate::built::bound;
use crate::inspect::{self, Observer};
use crate::loader::Assembled;
use crate::snapshot::{MemoryGuard, Snapshot};
use crate::{Engine, LoadedKernel, candidate};
use kernweld_compiler::{MemoryMap, Options, Plan, Strategy};
use kernweld_device::{Command, Error, KernelRef, Result};
use kernweld_graph::{FlatGraph, KernelId};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

pub use crate::inspect::demangled;
pub use crate::tuner::{Choice, Sample, Tuner, Turn};

/// A graph, and the allocations that it named when it was taken.
pub struct Subject {
    state: Snapshot,
    memory: MemoryMap,
    guard: Mutex<MemoryGuard>,
    observer: Mutex<Observer>,
}

/// A plan whose kernels are assembled, and not yet loaded.
pub struct Draft {
    pub strategy: Strategy,
    pub plan: Plan,
    assembled: Assembled,
}

/// A plan's kernels and tables on the device. Launches need it alive.
pub struct Loaded {
    kernels: Vec<KernelRef>,
    arena: Arena,
}

fn interrupted() -> Error {
    Error::Unsupported("compiling was interrupted".into())
}

impl Subject {
    pub fn new(engine: &Arc<Engine>, graph: FlatGraph, kernels: BTreeMap<KernelId, LoadedKernel>) -> Subject {
        let state = Snapshot::new(engine, graph, kernels, Arc::new(|_| String::new()), None);
        let (memory, guard) = state.memory();
        Subject { state, memory, guard: Mutex::new(guard), observer: Mutex::default() }
    }

    pub fn graph(&self) -> &FlatGraph {
        &self.state.graph
    }

    /// Whether the plans are to be timed, or else the first is to be used.
    pub fn tunes(&self) -> bool {
        self.state.tunes()
    }

    pub fn memory_holds(&self) -> bool {
        self.guard.lock().holds(&self.state.engine)
    }

    /// Makes a launch that is to be traced or recorded, and says whether it was one. `wait` waits for the program's
    /// stream, and `original` launches the program's own graph on it.
    ///
    /// # Safety
    /// The memory that the graph touches is live.
    pub unsafe fn observe(&self, wait: impl Fn() -> Result<()>, original: impl FnOnce() -> Result<()>) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.observer.lock().launch(&self.state, wait, original) }
    }

    /// Every plan that the settings ask for. It does nothing that could block the device.
    pub fn draft(&self) -> Result<Vec<Draft>> {
        let (state, engine, sources) = (&self.state, &self.state.engine, self.state.sources());
        let options =
            Options { level: engine.settings.level, target: engine.target().clone(), varying: Default::default() };
        let compile = || {
            kernweld_compiler::compile(&state.graph, &sources, &self.memory, &options, state.strategies())
                .map(Vec::from_iter)
        };
        let plans = background::away_from_device(compile)
            .map_err(|why| Error::Unsupported(format!("the compiler gave up: {why}")))?;
        if let Some(format) = engine.settings.explain {
            let plan = plans.first().map_or_else(|| kernweld_compiler::plain(&state.graph), |(_, plan)| plan.clone());
            inspect::report(state, format, &inspect::explanation(state, &plan, None));
        }
        let in_background = background::is_worker();
        let draft = |(strategy, plan): (Strategy, Plan)| {
            let assembled = Assembled::new(engine, &plan.kernels, &|| !(in_background && background::is_exiting()));
            Ok(Draft { strategy, plan, assembled: assembled.ok_or_else(interrupted)?? })
        };
        let drafts = plans.into_iter().map(draft).collect();
        engine.cache.trim();
        drafts
    }

    /// Drafts on another thread, unless the subject is dropped first. A panic there closes the channel.
    pub fn draft_in_background(self: &Arc<Self>) -> Receiver<Result<Vec<Draft>>> {
        let ((sender, receiver), wanted) = (channel(), Arc::downgrade(self));
        COMPILES.after(GRACE, move || drop(wanted.upgrade().map(|subject| sender.send(subject.draft()))));
        receiver
    }

    /// May block until the device is idle.
    pub fn load(&self, draft: &Draft) -> Result<Loaded> {
        let engine = &self.state.engine;
        let kernels = draft.assembled.load(engine, &draft.plan.kernels, &|| true).ok_or_else(interrupted)??;
        let (mut arena, queue) = (Arena::new(&engine.device, draft.plan.arena.clone())?, engine.device.queue(0)?);
        arena.send(&queue)?;
        queue.synchronize()?;
        arena.forget_user();
        Ok(Loaded { kernels, arena })
    }

    /// Commands of the plan that `loaded` was made from, as the device takes them.
    pub fn bind(&self, loaded: &Loaded, commands: &[kernweld_compiler::Command]) -> Result<Vec<Command<KernelRef>>> {
        let bind = |launch: &_| candidate::bind(&self.state, &loaded.kernels, &loaded.arena, launch);
        let command = |Command { work, after, nodes }: &kernweld_compiler::Command| {
            Ok(Command { work: bound(work, bind)?, after: after.clone(), nodes: nodes.clone() })
        };
        commands.iter().map(command).collect()
    }
}
