//! Whether each of the program's kernels and executables can block.

use super::super::call::Call;
use super::super::effect::Change;
use super::{Arguments, LEDGER, events};
use crate::function::Function;
use crate::image::{Image, VENDOR_CODE};
use crate::library::COMMUNICATORS;
use crate::modules::MODULES;
use crate::place_of;
use crate::program::conditionals;
use crate::program::listing::{MOST_NESTING, kind_of};
use cudarc::driver::sys::{self, CUgraph, CUgraphNode, CUgraphNodeType::*};
use kernweld_compiler::Kernel;
use kernweld_cuda::foreign::nodes;
use kernweld_cuda::{call, get};
use kernweld_device::{Launch, Result};
use kernweld_exec::{Blocking, Conduct, Cubin, Launches, Origin, Pass};
use kernweld_inspect::recording::Control;
use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

type ByHandle<T> = RwLock<FxHashMap<usize, T>>;

static FUNCTIONS: ByHandle<Described> = RwLock::new(FxHashMap::with_hasher(FxBuildHasher));
static EXECUTABLES: ByHandle<Arc<Launches>> = RwLock::new(FxHashMap::with_hasher(FxBuildHasher));

/// How often functions have been forgotten.
static FORGETTINGS: AtomicU64 = AtomicU64::new(0);

const REMEMBERED: usize = 512;

/// A function, the count of forgettings when it was launched, and what it needs to skip the ledger.
type Remembered = Cell<(usize, u64, Option<Pass>)>;

thread_local! {
    static LAUNCHED: [Remembered; REMEMBERED] = const { [const { Cell::new((0, u64::MAX, None)) }; REMEMBERED] };
}

/// Functions that no graph need include, emptied when any is forgotten. A program may update thousands of nodes a millisecond.
/// Few of the hundreds in such a program share a place.
static IRRELEVANT: [AtomicUsize; 8192] = [const { AtomicUsize::new(0) }; _];

#[inline]
fn irrelevant(handle: usize) -> &'static AtomicUsize {
    &IRRELEVANT[place_of(handle, IRRELEVANT.len())]
}

#[inline]
fn with_remembered<T>(handle: usize, visit: impl FnOnce(&Remembered) -> T) -> T {
    LAUNCHED.with(|all| visit(&all[place_of(handle, REMEMBERED)]))
}

/// What was remembered of a function on this thread, if anything.
#[inline]
pub fn pass_of(handle: usize) -> Option<Option<Pass>> {
    let (function, forgettings, pass) = with_remembered(handle, Cell::get);
    (function == handle && forgettings == FORGETTINGS.load(Relaxed)).then_some(pass)
}

pub fn remember(handle: usize, pass: Option<Pass>) {
    with_remembered(handle, |it| it.set((handle, FORGETTINGS.load(Relaxed), pass)));
}

struct Described {
    conduct: Arc<Conduct>,
    image: Option<Arc<Image>>,
    /// Where its parameters lie, once that has been asked.
    layout: OnceLock<Option<Vec<Range<usize>>>>,
}

/// A kernel's code, which can be read even after its module has been unloaded.
struct Loaded {
    image: Arc<Image>,
    name: String,
    arch: u32,
    binary: u32,
    sm: u32,
}

impl Origin for Loaded {
    fn cubin(&self) -> std::result::Result<Cubin, String> {
        Ok(self.image.cubin(&self.name, self.binary, self.sm)?)
    }

    fn variable(&self, _: &str) -> Option<u64> {
        None
    }

    fn ptx(&self) -> std::result::Result<Kernel, String> {
        Ok(Kernel::new(self.image.ptx(&self.name, self.arch, self.sm)?, self.name.as_str().into(), Arc::default()))
    }

    fn has_little_ptx(&self) -> bool {
        self.image.is_small()
    }
}

/// # Safety
/// The program is launching this function, or this kernel of a library.
#[inline]
pub unsafe fn of_function(handle: usize) -> Arc<Conduct> {
    // SAFETY: the caller's promise.
    unsafe { with_function(handle, Arc::clone) }
}

/// # Safety
/// As for [`of_function`].
#[inline]
unsafe fn with_function<T>(handle: usize, read: impl FnOnce(&Arc<Conduct>) -> T) -> T {
    if let Some(described) = FUNCTIONS.read().get(&handle) {
        return read(&described.conduct);
    }
    // SAFETY: the caller's promise.
    let Ok(described) = (unsafe { describe(handle) }) else { return read(Conduct::unknown()) };
    read(&FUNCTIONS.write().entry(handle).or_insert(described).conduct)
}

/// # Safety
/// The program is making the call, whose function has been given to [`of_function`].
pub unsafe fn describe_launch(call: Call) -> Option<(Arc<Conduct>, Launch)> {
    let functions = FUNCTIONS.read();
    let Described { conduct, image, layout } = functions.get(&call.function)?;
    // SAFETY: the caller's promise, and the layout is the function's.
    unsafe {
        let layout = layout.get_or_init(|| Function::of_launch(call.function, 0).ok()?.layout(image.as_deref()).ok());
        Some((conduct.clone(), call.with_arguments(layout.as_ref()?)?))
    }
}

/// # Safety
/// As for [`of_function`].
#[cold]
unsafe fn describe(handle: usize) -> Result<Described> {
    // SAFETY: the caller's promise.
    let function = unsafe {
        let sm = kernweld_cuda::target_of(get!(cuCtxGetDevice())?)?.sm.unwrap_or(0);
        Function::of_launch(handle, sm)?
    };
    let found = MODULES.lock().find(&function);
    let Function { name, arch, binary, sm, .. } = &function;
    let conduct = match function.image(&mut |_| found.clone()) {
        Ok(image) => {
            Conduct::of_foreign(name, Loaded { image, name: name.clone(), arch: *arch, binary: *binary, sm: *sm })
        }
        Err(why) if !why.contains(VENDOR_CODE) => Conduct::known(name, Blocking::Possible),
        Err(why) => {
            // Those that communicate wait for other ranks, which may wait in turn for our later work.
            let names = format!("{name} {why}").to_lowercase();
            let communicates = COMMUNICATORS.iter().any(|mark| names.contains(mark));
            Conduct::known(name, if communicates { Blocking::Possible } else { Blocking::Never })
        }
    };
    Ok(Described { conduct, image: found.ok(), layout: OnceLock::new() })
}

/// Their handles may be given out again.
pub fn forget_unloaded() {
    forget_handles();
    FUNCTIONS.write().retain(|_, it| it.image.as_ref().is_some_and(|image| !*image.is_unloaded.read()));
}

pub fn forget_functions() {
    forget_handles();
    FUNCTIONS.write().clear();
}

fn forget_handles() {
    FORGETTINGS.fetch_add(1, Relaxed);
    IRRELEVANT.iter().for_each(|handle| handle.store(0, Relaxed));
}

pub fn of_executable(handle: usize) -> Option<Arc<Launches>> {
    EXECUTABLES.read().get(&handle).cloned()
}

pub fn forget_executable(handle: usize) {
    EXECUTABLES.write().remove(&handle);
}

/// # Safety
/// The driver has just instantiated `graph` as `handle`.
pub unsafe fn instantiated(handle: usize, graph: CUgraph) {
    let launches = Launches::new();
    // SAFETY: the caller's promise.
    unsafe { include_graph(&launches.conduct, graph, 0) };
    EXECUTABLES.write().insert(handle, launches);
}

/// # Safety
/// A call that makes this change has just succeeded with these arguments.
pub unsafe fn changed(change: Change, arguments: &Arguments) {
    // SAFETY: the caller's promise.
    if change == Change::Kernel && unsafe { is_harmless(arguments[2] as _) } {
        return;
    }
    let Some(launches) = of_executable(arguments[0]) else { return };
    // SAFETY: the caller's promise.
    launches.change(&LEDGER, |conduct| unsafe { include_change(conduct, change, arguments) });
}

/// # Safety
/// As for [`changed`].
unsafe fn include_change(conduct: &Conduct, change: Change, arguments: &Arguments) {
    let node = arguments[2] as *const sys::CUgraphNodeParams;
    // SAFETY: the caller's promise. All forms of a kernel node's parameters start alike.
    unsafe {
        match change {
            Change::Graph(place) => include_graph(conduct, arguments[place] as _, 0),
            Change::Kernel => include_kernel(conduct, arguments[2] as _),
            Change::Node => {
                let (kind, params) = (*node.cast::<u32>(), &raw const (*node).__bindgen_anon_1);
                match kind {
                    _ if kind == CU_GRAPH_NODE_TYPE_KERNEL as u32 => include_kernel(conduct, params.cast()),
                    _ if kind == CU_GRAPH_NODE_TYPE_GRAPH as u32 => include_graph(conduct, *params.cast(), 0),
                    _ if kind == CU_GRAPH_NODE_TYPE_EVENT_RECORD as u32 => events::share(*params.cast()),
                    _ => {}
                }
            }
        }
    }
}

/// # Safety
/// They are a kernel node's parameters, and if they name no function, of a revision that can name a kernel.
unsafe fn function_of(params: *const sys::CUDA_KERNEL_NODE_PARAMS) -> usize {
    // SAFETY: the caller's promise.
    unsafe { if (*params).func.is_null() { (*params).kern.addr() } else { (*params).func.addr() } }
}

/// Whether they name a function that no graph need include.
///
/// # Safety
/// As for [`function_of`].
#[inline]
pub unsafe fn is_harmless(params: *const sys::CUDA_KERNEL_NODE_PARAMS) -> bool {
    // SAFETY: the caller's promise.
    let function = unsafe { function_of(params) };
    irrelevant(function).load(Relaxed) == function
}

/// # Safety
/// As for [`function_of`].
unsafe fn include_kernel(conduct: &Conduct, params: *const sys::CUDA_KERNEL_NODE_PARAMS) {
    // SAFETY: the caller's promise.
    let function = unsafe { function_of(params) };
    // SAFETY: the same.
    match unsafe { with_function(function, |it| it.matters_to_a_graph().then(|| it.clone())) } {
        Some(part) => conduct.include(&part),
        None => irrelevant(function).store(function, Relaxed),
    }
}

/// # Safety
/// The graph is live, and no other thread uses it.
unsafe fn include_graph(conduct: &Conduct, graph: CUgraph, depth: usize) {
    // SAFETY: the caller's promise.
    let read = || unsafe { nodes(graph)?.into_iter().try_for_each(|node| include_node(conduct, graph, node, depth)) };
    if depth > MOST_NESTING || read().is_err() {
        conduct.include(Conduct::unknown());
    }
}

/// # Safety
/// It is a live node of that graph.
unsafe fn include_node(conduct: &Conduct, graph: CUgraph, node: CUgraphNode, depth: usize) -> Result<()> {
    const HARMLESS: [sys::CUgraphNodeType; 6] = [
        CU_GRAPH_NODE_TYPE_MEMCPY,
        CU_GRAPH_NODE_TYPE_MEMSET,
        CU_GRAPH_NODE_TYPE_EMPTY,
        CU_GRAPH_NODE_TYPE_MEM_ALLOC,
        CU_GRAPH_NODE_TYPE_MEM_FREE,
        CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL,
    ];
    // SAFETY: the caller's promise, and zero is valid for every field of the parameters.
    unsafe {
        let (kind, mut handle) = (kind_of(node)?, 0usize);
        let is = |known: sys::CUgraphNodeType| kind == known as u32;
        match () {
            _ if is(CU_GRAPH_NODE_TYPE_KERNEL) && is_cooperative(node) => conduct.include(Conduct::cooperative_node()),
            _ if is(CU_GRAPH_NODE_TYPE_KERNEL) => {
                let mut params = std::mem::zeroed();
                call!(cuGraphKernelNodeGetParams_v2(node, &mut params))?;
                include_kernel(conduct, &params);
            }
            _ if is(CU_GRAPH_NODE_TYPE_GRAPH) => {
                call!(cuGraphChildGraphNodeGetGraph(node, (&raw mut handle).cast()))?;
                include_graph(conduct, handle as _, depth + 1);
            }
            _ if is(CU_GRAPH_NODE_TYPE_EVENT_RECORD) => {
                call!(cuGraphEventRecordNodeGetEvent(node, (&raw mut handle).cast()))?;
                events::share(handle);
            }
            _ if HARMLESS.into_iter().any(is) => {}
            _ if is(CU_GRAPH_NODE_TYPE_HOST) => conduct.include(Conduct::host_node()),
            _ if is(CU_GRAPH_NODE_TYPE_WAIT_EVENT) => conduct.include(Conduct::event_node()),
            _ if is(CU_GRAPH_NODE_TYPE_CONDITIONAL) => {
                let found = conditionals::find(graph, node);
                let bodies = found.iter().flat_map(|(_, bodies)| bodies);
                bodies.for_each(|&body| include_graph(conduct, body as _, depth + 1));
                if !matches!(found, Some((Control::If(_) | Control::Switch(_), _))) {
                    conduct.include(Conduct::while_node());
                }
            }
            _ => conduct.include(Conduct::wait()),
        }
    }
    Ok(())
}

/// # Safety
/// It is a live kernel node.
unsafe fn is_cooperative(node: CUgraphNode) -> bool {
    // SAFETY: the caller's promise, and the driver fills in that field.
    unsafe {
        let mut value: sys::CUlaunchAttributeValue = std::mem::zeroed();
        let which = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        call!(cuGraphKernelNodeGetAttribute(node, which, &mut value)).is_ok() && value.cooperative != 0
    }
}
