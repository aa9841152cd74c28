//! Makes a kernel launch that keeps repeating between a stream's graphs as a graph of one node.
//!
//! The host launches such a graph in a half to three quarters of a kernel's time. Once its graphs are fused, that is most
//! of what a program that the host holds back has left to gain. The kernel is the program's own, and nothing is put off.

use crate::function::Function;
use crate::modules::MODULES;
use crate::program::params;
use cudarc::driver::sys::CUfunction;
use kernweld_cuda::foreign::{self, Gpu};
use kernweld_device::{Device, Dim3, KernelRef, Launch, LaunchAttributes, Prebuilt, Queue};
use rustc_hash::FxHashMap;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

/// How often a launch must have been made before it gets a graph.
const REPEATS: u32 = 8;

/// How many launches and functions are remembered. Past that, all are forgotten.
const MOST_LAUNCHES: usize = 512;

/// A GPU that does not run dry this soon is not waiting for the host, so a graph would gain nothing.
const PATIENCE: Duration = Duration::from_micros(100);

/// Rough gains and costs, in tenths of a microsecond. A stream that has lost its whole allowance is left alone for good.
const ALLOWANCE: i64 = 200_000;
const GAIN_OF_A_GRAPH: i64 = 10;
const COST_OF_LOOKING: i64 = 2;
const COST_OF_BUILDING: i64 = 1_000;

/// A call of `cuLaunchKernel`.
pub struct Call {
    pub function: usize,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u32,
    pub each: *mut *mut c_void,
    pub extra: *mut *mut c_void,
}

struct Known {
    code: KernelRef,
    layout: Vec<Range<usize>>,
}

enum Seen {
    Times(u32),
    Built(Arc<dyn Prebuilt>),
}

/// The launches of one stream.
pub struct Repeats {
    gpu: Arc<Gpu>,
    queue: Arc<dyn Queue>,
    /// `None` for a library's kernel, or one that the driver does not describe.
    functions: FxHashMap<usize, Option<Known>>,
    /// Each function, with its grid, block, shared memory and arguments.
    launches: FxHashMap<(usize, Dim3, Dim3, u32, Vec<u8>), Seen>,
    balance: i64,
}

impl Repeats {
    pub fn new(gpu: Arc<Gpu>, queue: Arc<dyn Queue>) -> Repeats {
        Repeats { gpu, queue, functions: FxHashMap::default(), launches: FxHashMap::default(), balance: ALLOWANCE }
    }

    pub fn is_worthwhile(&self) -> bool {
        self.balance > 0
    }

    /// For when a function may have gone, or may now launch differently.
    pub fn forget(&mut self) {
        self.functions.clear();
        self.launches.clear();
    }

    /// Says whether it has made the launch. If not, the driver is to get the call as it is.
    ///
    /// # Safety
    /// The program is making the call on this stream, which is not being captured.
    pub unsafe fn launch(&mut self, call: &Call) -> bool {
        if self.launches.len().max(self.functions.len()) >= MOST_LAUNCHES {
            self.forget();
        }
        // SAFETY: the caller's promise.
        let is_made = unsafe { self.launch_as_graph(call) }.is_some();
        self.balance = ALLOWANCE.min(self.balance + if is_made { GAIN_OF_A_GRAPH } else { -COST_OF_LOOKING });
        is_made
    }

    /// # Safety
    /// As for `launch`.
    unsafe fn launch_as_graph(&mut self, call: &Call) -> Option<()> {
        let &Call { function, grid, block, shared_bytes, each, extra } = call;
        // SAFETY: the caller's promise.
        let known = self.functions.entry(function).or_insert_with(|| unsafe { describe(function as _) }).as_ref()?;
        // SAFETY: the caller's promise, and the layout is the function's.
        let arguments = || unsafe { params::arguments(each, extra, &known.layout) };
        let seen = self.launches.entry((function, grid, block, shared_bytes, arguments()?)).or_insert(Seen::Times(0));
        if let Seen::Times(times @ REPEATS..) = seen {
            (*times, self.balance) = (0, self.balance - COST_OF_BUILDING);
            let (kernel, args, attributes) = (known.code.clone(), arguments()?.into(), LaunchAttributes::default());
            *seen = Seen::Built(build(&self.gpu, Launch { kernel, grid, block, shared_bytes, args, attributes })?);
        }
        match seen {
            // SAFETY: the program keeps its kernel's memory live.
            Seen::Built(graph) => unsafe { self.queue.run(graph) }.ok(),
            Seen::Times(times) => {
                *times += 1;
                None
            }
        }
    }
}

/// # Safety
/// The program is launching this handle, which may also be a library's kernel, or no handle at all.
unsafe fn describe(handle: CUfunction) -> Option<Known> {
    if MODULES.lock().is_kernel(handle.addr()) {
        return None;
    }
    // SAFETY: the caller's promise, and the driver refuses what is not a function.
    let function = unsafe { Function::new(null_mut(), handle, null_mut(), 0) }.ok()?;
    let layout = function.layout(None).ok()?;
    let offsets = layout.iter().map(|place| place.start).collect();
    Some(Known { code: foreign::kernel(handle, &function.name, offsets), layout })
}

fn build(gpu: &Gpu, launch: Launch<KernelRef>) -> Option<Arc<dyn Prebuilt>> {
    let mut graph = None;
    gpu.between_work(PATIENCE, &mut || graph = gpu.graph_of(launch.clone()).ok());
    tracing::debug!("{:?} repeats, and {} a graph", launch.kernel, if graph.is_some() { "gets" } else { "lacks" });
    graph
}
