//! One state of an executable's graph, with what it names.

use crate::built::{bound, with_kernel};
use crate::{Branchings, Engine, KernelSummary, LibraryCall, LibraryCalls, LoadedKernel, Memory, Setters};
use kernweld_compiler::segments::Blocks;
use kernweld_compiler::{Allocation, Kernels, MemoryMap, Strategy};
use kernweld_device::{Error, KernelRef, Namer, Original, Result};
use kernweld_graph::{FlatGraph, FlatNode, KernelId, Temporary, Work};
use kernweld_inspect::repeat::Repeat;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Cloning one is cheap: the executable copies the graph when it next changes it.
#[derive(Clone)]
pub struct Snapshot {
    pub engine: Arc<Engine>,
    /// Names the executable in the log.
    pub number: u64,
    pub graph: Arc<FlatGraph>,
    /// A quick hash of what updates have done to it, by which a state that recurs is noticed.
    pub digest: u64,
    /// Whether any has changed it.
    pub is_updated: bool,
    pub kernels: Arc<BTreeMap<KernelId, LoadedKernel>>,
    pub namer: Namer,
    /// Set if it stands for a round of calls.
    pub repeat: Option<Arc<Repeat>>,
    pub labeller: Option<crate::Labeller>,
    /// For each node, whether it is an opaque one that is prebuilt with the rest. Empty if none is.
    pub callers: Arc<[bool]>,
    /// For each node that is opaque, whether it may block. Empty if all may.
    pub opaque_blocks: Arc<[Blocks]>,
    /// Set if another runtime has instantiated the graph.
    pub original: Option<Arc<dyn Original>>,
    pub library_calls: Arc<LibraryCalls>,
    pub branchings: Arc<Branchings>,
    /// For each that lies in no other, by its first marker: a namer that counts from there.
    pub outermost: Arc<BTreeMap<u32, Namer>>,
    /// The address of their words, if those stand for another runtime's handles.
    pub words: Option<u64>,
    pub setters: Arc<Setters>,
    pub temporaries: Arc<[Temporary]>,
    /// The engine's allocations, and any that the graph makes.
    pub allocations: Arc<dyn Memory>,
}

/// The aligned 8-byte words of a kernel's arguments. A pointer anywhere else stays unidentified, which is always safe.
pub fn words(args: &[u8]) -> impl Iterator<Item = u64> {
    args.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

/// The words with which work may name memory.
pub fn pointers(work: &Work) -> Vec<u64> {
    match work {
        Work::Kernel(launch) => words(&launch.args).collect(),
        Work::Copy(copy) => vec![copy.to.address, copy.from.address],
        Work::Fill(fill) => vec![fill.to.address],
        Work::Empty => Vec::new(),
    }
}

impl Snapshot {
    pub fn new(
        engine: &Arc<Engine>,
        graph: FlatGraph,
        kernels: BTreeMap<KernelId, LoadedKernel>,
        namer: Namer,
    ) -> Snapshot {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        Snapshot {
            engine: engine.clone(),
            number,
            graph: Arc::new(graph),
            digest: 0,
            is_updated: false,
            kernels: Arc::new(kernels),
            namer,
            repeat: None,
            labeller: None,
            callers: Arc::default(),
            opaque_blocks: Arc::default(),
            original: None,
            library_calls: Arc::default(),
            branchings: Arc::default(),
            outermost: Arc::default(),
            words: None,
            setters: Arc::default(),
            temporaries: Arc::default(),
            allocations: engine.memory.clone(),
        }
    }

    pub fn tunes(&self) -> bool {
        !self.engine.settings.waits() && self.engine.settings.strategy.is_none()
    }

    /// Whether launches compare plans with the original, and run none for good.
    pub fn verifies(&self) -> bool {
        self.original.is_some() && self.engine.settings.inspect.verify.is_some()
    }

    /// Whether every plan is wanted, and not just the most promising.
    pub fn wants_all_plans(&self) -> bool {
        self.tunes() || self.verifies()
    }

    pub fn strategies(&self) -> &[Strategy] {
        match &self.engine.settings.strategy {
            Some(forced) => std::slice::from_ref(forced),
            None if self.wants_all_plans() => &Strategy::ALL,
            None => &Strategy::ALL[..1],
        }
    }

    pub fn audits(&self) -> bool {
        self.engine.settings.audit
    }

    /// The trace that the next launch goes into.
    pub fn trace(&self) -> Option<&crate::inspect::Trace> {
        self.engine.trace.as_deref().filter(|trace| trace.has_room())
    }

    pub fn is_caller(&self, node: u32) -> bool {
        self.callers.get(node as usize) == Some(&true)
    }

    pub fn work(&self) -> impl Iterator<Item = &Work> {
        self.graph.nodes.iter().filter_map(|node| match node {
            FlatNode::Work(work) => Some(work),
            FlatNode::Opaque => None,
        })
    }

    /// How many kernels, copies and fills the plain plan launches.
    pub fn launches(&self) -> usize {
        self.work().filter(|work| !matches!(work, Work::Empty)).count()
    }

    pub fn code(&self, kernel: KernelId) -> Result<KernelRef> {
        let missing = || Error::Driver(format!("the executable was not given kernel {}", kernel.0));
        self.kernels.get(&kernel).map(|kernel| kernel.code.clone()).ok_or_else(missing)
    }

    pub fn on_device(&self, work: &Work) -> Result<Work<KernelRef>> {
        bound(work, |launch| Ok(with_kernel(launch, self.code(launch.kernel)?)))
    }

    /// It may lift machine code, so it is for compile threads.
    pub fn sources(&self) -> Kernels {
        self.kernels.iter().filter_map(|(&id, kernel)| Some((id, kernel.source.for_compiler(&self.engine)?))).collect()
    }

    /// What has become of each kernel's code so far.
    pub fn kernel_summaries(&self) -> Vec<KernelSummary> {
        let mut nodes: BTreeMap<KernelId, Vec<u32>> = BTreeMap::new();
        for (index, node) in (0..).zip(&self.graph.nodes) {
            if let FlatNode::Work(Work::Kernel(launch)) = node {
                nodes.entry(launch.kernel).or_default().push(index);
            }
        }
        let summary = |(id, nodes)| Some(self.kernels.get(&id)?.source.summary(&self.engine, nodes));
        nodes.into_iter().filter_map(summary).collect()
    }

    /// The allocations that the graph can name, as they now are, and their generation.
    pub fn memory(&self) -> (MemoryMap, u64) {
        let mut pointers: FxHashSet<u64> = self.work().flat_map(pointers).collect();
        pointers.extend(self.branchings.values().map(|branching| branching.word));
        pointers.extend(self.sources().values().flat_map(|kernel| kernel.variables.values()));
        pointers.extend(self.library_calls.values().filter(|it| it.effects.is_some()).flat_map(LibraryCall::pointers));
        let mut pointers = Vec::from_iter(pointers);
        pointers.sort_unstable();

        // Read first, so that a change made meanwhile is noticed at the next launch.
        let generation = self.engine.memory.generation();
        let live = self.allocations.around(&pointers);
        let named: BTreeMap<u64, &Allocation> =
            pointers.iter().flat_map(|&pointer| live.around(pointer)).map(|found| (found.range.start, found)).collect();
        // The compiler is shown only what the graph names, so that a plan does not depend on the rest.
        let mut map = MemoryMap::default();
        map.is_mapped_once = live.is_mapped_once;
        named.values().for_each(|&allocation| map.insert(allocation.clone()));
        (map, generation)
    }
}
