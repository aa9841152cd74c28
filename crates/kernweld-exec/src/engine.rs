//! What the executables of one device share.

use crate::cache::Cache;
use crate::inspect::Trace;
use crate::loader::Loader;
use crate::proof::Tools;
use crate::ration::Ration;
use crate::source::Lifting;
use crate::{Settings, Source, background};
use kernweld_compiler::{LibraryCall, Memo, MemoryMap, Target};
use kernweld_device::{Device, KernelRef};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// The runtime's table of allocations. Background threads read it too.
pub trait Memory: Send + Sync {
    /// Changes whenever an allocation ends or changes. Read at every launch.
    fn generation(&self) -> u64;

    /// The live allocations that contain or end at any of `pointers`, which are sorted and distinct.
    fn around(&self, pointers: &[u64]) -> MemoryMap;

    /// Like `around`, but with memory too that may alias other memory, and so is no allocation to the compiler.
    fn ranges_around(&self, pointers: &[u64]) -> Vec<Range<u64>> {
        let map = self.around(pointers);
        pointers.iter().flat_map(|&pointer| map.around(pointer)).map(|found| found.range.clone()).collect()
    }

    /// Whether there is memory behind the allocation at `start`. A graph's may have none until it is launched.
    fn can_be_read(&self, _start: u64) -> bool {
        true
    }

    /// Calls `work` while the program can free nothing, unless it is doing so just now.
    fn while_nothing_is_freed(&self, work: &mut dyn FnMut()) {
        work();
    }
}

/// The opaque nodes that are a library's computations.
pub type LibraryCalls = BTreeMap<u32, LibraryCall>;

/// A user's kernel, for the compiler and for the device.
#[derive(Clone, Debug)]
pub struct LoadedKernel {
    pub source: Source,
    pub code: KernelRef,
}

pub struct Engine {
    pub(crate) device: Arc<dyn Device>,
    pub(crate) memory: Arc<dyn Memory>,
    pub(crate) settings: Settings,
    pub(crate) cache: Cache,
    pub(crate) loader: Loader,
    pub(crate) trace: Option<Arc<Trace>>,
    pub(crate) lifting: Lifting,
    pub(crate) tools: Tools,
    pub(crate) ration: Ration,
    pub(crate) memo: Arc<Memo>,
    /// How many lifted kernels have been taken back from the compiler.
    pub(crate) withdrawn: AtomicU64,
}

impl Engine {
    pub fn new(device: Arc<dyn Device>, memory: Arc<dyn Memory>, settings: Settings) -> Arc<Engine> {
        // Starting threads takes longer than instantiating a small graph, so it is not left to the first one.
        background::start();
        let cache = Cache::new(settings.cache.clone());
        let trace = settings.inspect.trace.as_deref().map(Trace::new);
        let (loader, lifting, tools, ration, memo, withdrawn) = Default::default();
        Arc::new(Engine { device, memory, settings, cache, trace, loader, lifting, tools, ration, memo, withdrawn })
    }

    /// Brings the timeline, if there is one, up to the launches that have finished.
    pub fn flush_trace(&self) {
        self.trace.iter().for_each(|trace| trace.flush());
    }

    /// Runs a task on a compile thread, or at once if the settings say to wait.
    pub(crate) fn soon(&self, task: impl FnOnce() + Send + 'static) {
        if self.settings.waits() { task() } else { background::COMPILES.after(std::time::Duration::ZERO, task) }
    }

    pub(crate) fn target(&self) -> &Target {
        self.settings.plan_for.as_ref().unwrap_or(&self.device.info().target)
    }
}
