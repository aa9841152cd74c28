//! Internal to kernweld, with no stable API: the traits that a back end implements.
//!
//! A back end validates nothing: the runtime above has checked every address, size and launch shape. Objects are only
//! given back to the device that made them, so a back end may downcast them. Queued work keeps alive the kernels,
//! events and prebuilt commands that it uses; the caller keeps memory alive.

mod pages;

pub use kernweld_compiler::{Command, Edge, EdgeKind, Prediction, Target, releases_early};
pub use kernweld_graph::{
    BranchKind, Branching, Dim3, Extent, Fill, FlatGraph, Launch, LaunchAttributes, Pitched, Transfer, Work,
};
pub use pages::{Addresses, Pages, VirtualMemory};

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NoDevice(String),
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The device cannot run this PTX. The text names the instruction and its line.
    #[error("{0}")]
    BadCode(String),
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Fault(Fault),
    #[error("{0}")]
    Driver(String),
}

/// Work that failed while running.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{cause}", .place.as_ref().map_or(String::new(), |place| format!("{place}: ")))]
pub struct Fault {
    pub kind: FaultKind,
    pub cause: String,
    /// The user's nodes that were running, from a [`Namer`], where the device can tell.
    pub place: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    IllegalAddress,
    Trap,
    Assert,
    Other,
}

/// Turns [`Command::nodes`] into words for an error. Called only after a fault.
pub type Namer = Arc<dyn Fn(&[u32]) -> String + Send + Sync>;

/// A host callback. An error fails the queue as a kernel's fault does.
pub type HostCall = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// What each node of a flat graph calls, if it is a host node.
pub type HostCalls = Arc<Vec<Option<HostCall>>>;

pub type KernelRef = Arc<dyn Kernel>;

#[derive(Clone, Debug)]
pub struct Info {
    pub name: String,
    pub target: Target,
    pub total_memory: u64,
    pub max_grid: Dim3,
    pub max_block: Dim3,
    pub max_block_threads: u32,
    pub clock_khz: u32,
    /// From the most urgent to the least.
    pub priorities: std::ops::RangeInclusive<i32>,
    /// Changes whenever the same PTX could give other native code. Part of every cache key.
    pub code_version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    Device,
    /// Host memory that kernels reach at the same address.
    Pinned,
    Managed,
}

/// Room that a device sets aside for kernels, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// Each thread's.
    Stack,
    Printf,
    Malloc,
}

/// When a body runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    /// An aligned 32-bit word of device or pinned memory, read before each run of the body. Zero ends it.
    pub address: u64,
    /// A while, and not an if.
    pub repeats: bool,
}

#[derive(Clone, Debug)]
pub struct Conditional {
    pub condition: Condition,
    /// Each stage starts when the one before has finished. No copy touches unpinned memory.
    pub body: Vec<Stage>,
}

#[derive(Clone, Debug)]
pub enum Stage {
    Commands(Vec<Command<KernelRef>>),
    Conditional(Conditional),
}

pub trait Device: Send + Sync {
    fn info(&self) -> &Info;

    fn free_memory(&self) -> Result<u64>;

    /// Returns a limit, having first made it at least `wanted` if that is given.
    fn limit(&self, limit: Limit, _wanted: Option<u64>) -> Result<u64> {
        Err(Error::Unsupported(format!("the device has no {limit:?} limit")))
    }

    /// At least `bytes`, aligned to 256. May be called from any thread, and waits for no queue.
    fn allocate(&self, bytes: u64, kind: MemoryKind) -> Result<u64>;

    /// # Safety
    /// `allocate` returned `address` for `bytes` and `kind`, and no work uses it any more.
    unsafe fn free(&self, address: u64, bytes: u64, kind: MemoryKind) -> Result<()>;

    fn virtual_memory(&self) -> &dyn VirtualMemory;

    /// Pins host memory, and returns the address at which kernels reach it.
    ///
    /// # Safety
    /// The range stays mapped until `unregister`.
    unsafe fn register(&self, range: Range<u64>) -> Result<u64>;

    fn unregister(&self, address: u64) -> Result<()>;

    /// Compiles a verified module's text ahead of `load`, where the device can, without disturbing its queues.
    fn assemble(&self, _text: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Loads a verified module, given parsed and as text. With `native`, which `assemble` made of the same text under the
    /// same `code_version`, the device skips compiling. It may hold up all threads until every queue is idle.
    fn load(&self, module: &Arc<kernweld_ptx::Module>, text: &str, native: Option<&[u8]>) -> Result<Arc<dyn Module>>;

    /// Calls `load_code` at a moment when loading cannot block, and says whether one came. To bring one about, the
    /// device may hold back other threads' new work for as long as `patience`.
    fn between_work(&self, _patience: Duration, load_code: &mut dyn FnMut()) -> bool {
        load_code();
        true
    }

    /// A queue that is ordered with no other.
    fn queue(&self, priority: i32) -> Result<Arc<dyn Queue>>;

    /// A queue over a stream that CUDA code made. It keeps `owner` until it is dropped and its work is done.
    ///
    /// # Safety
    /// `handle` is a stream of the device's primary context, and lives as long as `owner`.
    unsafe fn adopt_queue(&self, _handle: u64, _owner: Arc<dyn Any + Send + Sync>) -> Result<Arc<dyn Queue>> {
        Err(Error::Unsupported("only an NVIDIA GPU can use a CUDA stream".into()))
    }

    fn event(&self, timing: bool) -> Result<Arc<dyn Event>>;

    /// Prepares a DAG of commands, so that running it does no work on the host for each one.
    fn prebuild(&self, commands: Vec<Command<KernelRef>>, namer: Namer) -> Result<Arc<dyn Prebuilt>>;

    /// Whether its queues have [`Queue::run_calling`], so that host nodes need not cut a graph into segments.
    fn prebuilds_calls(&self) -> bool {
        false
    }

    /// Prepares an if or a while, which then runs without the host. It takes no updates.
    fn prebuild_conditional(&self, conditional: Conditional, namer: Namer) -> Result<Arc<dyn Prebuilt>>;
}

pub trait Module: Any + Send + Sync {
    /// The kernel, ready to launch. It keeps the module alive.
    fn kernel(&self, name: &str) -> Result<KernelRef>;

    /// Where a `.global` or `.const` variable lives.
    fn variable(&self, name: &str) -> Result<Range<u64>>;
}

pub trait Kernel: Any + Send + Sync + std::fmt::Debug {
    fn resources(&self) -> Resources;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    pub max_block_threads: u32,
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub local_bytes: u32,
}

/// Runs work in order, asynchronously. After a fault, the work already queued is skipped, though events still fire,
/// and `synchronize` or `is_idle` returns the fault. After a host callback's error, a GPU skips only callbacks.
pub trait Queue: Any + Send + Sync {
    /// A copy from or to unpinned host memory may block until it is done.
    ///
    /// # Safety
    /// The memory that `work` touches stays live until it has run.
    unsafe fn submit(&self, work: &Work<KernelRef>) -> Result<()>;

    /// Like `submit` for a kernel with no attributes, whose arguments are only lent.
    ///
    /// # Safety
    /// As for `submit`.
    unsafe fn launch(
        &self,
        kernel: &KernelRef,
        [grid, block]: [Dim3; 2],
        shared_bytes: u32,
        args: &[u8],
    ) -> Result<()> {
        let (kernel, args, attributes) = (kernel.clone(), args.into(), LaunchAttributes::default());
        // SAFETY: the caller's promise.
        unsafe { self.submit(&Work::Kernel(Launch { kernel, grid, block, shared_bytes, args, attributes })) }
    }

    /// Like `submit`, but any access to global memory outside `prediction` is a fault.
    ///
    /// # Safety
    /// As for `submit`.
    unsafe fn audit(&self, _launch: &Launch<KernelRef>, _prediction: Arc<Prediction>) -> Result<()> {
        Err(Error::Unsupported("only the CPU device can audit accesses".into()))
    }

    /// # Safety
    /// As for `submit`, for each command.
    unsafe fn run(&self, commands: &Arc<dyn Prebuilt>) -> Result<()>;

    /// Like `run`, but an empty command that stands for one host node calls it.
    ///
    /// # Safety
    /// As for `run`.
    unsafe fn run_calling(&self, _commands: &Arc<dyn Prebuilt>, _calls: &HostCalls) -> Result<()> {
        Err(Error::Unsupported("only the CPU device prebuilds host nodes".into()))
    }

    /// Copies `bytes` to device memory in queue order. They are staged before this returns, and it waits for no work.
    ///
    /// # Safety
    /// The destination stays live until the copy has run.
    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()>;

    fn call(&self, callback: HostCall) -> Result<()>;

    fn record(&self, event: &Arc<dyn Event>) -> Result<()>;

    /// Like `record`, but the queue may put it off until it is given other work, or drop it once it has run dry. The event
    /// means nothing until `settle_records` has been called.
    fn record_lazily(&self, event: &Arc<dyn Event>) -> Result<()> {
        self.record(event)
    }

    /// Says that a record of this event, if it has been put off, is no longer wanted.
    fn cancel_record(&self, _event: &Arc<dyn Event>) {}

    /// Makes the records that have been put off.
    fn settle_records(&self) -> Result<()> {
        Ok(())
    }

    /// Waits for the event's latest record at the time of this call, if it has one.
    fn wait(&self, event: &Arc<dyn Event>) -> Result<()>;

    /// Says that what is queued from here to `leave_graph` is one launch of `graph`, whose commands carry `namer`. A device
    /// that looks for races needs to know; others do nothing.
    fn enter_graph(&self, _graph: &FlatGraph, _namer: &Namer) {}

    fn leave_graph(&self, _namer: &Namer) -> Result<()> {
        Ok(())
    }

    /// A helper queue, made on first use and then kept. It is ordered with no other, but has this queue's priority and
    /// shares its faults. A plan's side queues are branches of the stream that it is launched on.
    fn branch(&self, index: usize) -> Result<Arc<dyn Queue>>;

    /// Whether any amount of work can be submitted without waiting for work that is queued already.
    fn has_room(&self) -> bool {
        true
    }

    fn synchronize(&self) -> Result<()>;

    fn is_idle(&self) -> Result<bool>;
}

/// A point in a queue. One that was never recorded is complete.
pub trait Event: Any + Send + Sync {
    fn is_complete(&self) -> Result<bool>;

    fn synchronize(&self) -> Result<()>;

    /// Seconds from `start` to this event, both complete and made for timing; negative if this one came first.
    fn seconds_since(&self, start: &dyn Event) -> Result<f64>;
}

/// A graph that another runtime has instantiated, and whose opaque nodes only that runtime can run.
pub trait Original: Send + Sync {
    /// That runtime's own executable.
    fn whole(&self) -> &Arc<dyn Prebuilt>;

    /// Like [`Device::prebuild`], but an empty command that stands for one opaque node is that node, as it is at
    /// each launch. Those that stand for the markers of a [`Branching`] enclose its bodies.
    fn prebuild(&self, commands: Vec<Command<KernelRef>>) -> Result<Arc<dyn Prebuilt>>;

    /// Like `prebuild`, for one kernel or one conditional node, in a graph that has that runtime's conditional handles under
    /// their own numbers. So its kernels may set them.
    ///
    /// Each handle starts as its word of those at `words`. At the end that word is the handle's value, or `most` if that is
    /// less. But a handle that `commands` obey cannot be read, and its word becomes zero.
    fn with_handles(&self, commands: Vec<Command<KernelRef>>, words: u64, most: u32) -> Result<Arc<dyn Prebuilt>>;

    /// One opaque node by itself, unless it is a marker.
    fn alone(&self, node: u32) -> Result<Arc<dyn Prebuilt>>;
}

pub trait Prebuilt: Any + Send + Sync {
    /// Changes one command for later runs, leaving runs already queued as they were. `false` means that the device
    /// cannot make this change, and nothing has changed.
    fn update(&self, command: u32, work: &Work<KernelRef>) -> Result<bool>;
}
