//! Every function of the driver's: what it does to the GPU's work, and what we do around it.
//!
//! A function that is not here is taken to do anything. A name stands for its per-thread form too. If nothing of ours
//! reads a function's arguments, its name stands for all its revisions; otherwise each is listed, as in `_v2`.

use super::effect::{Change, Effect, Effect::*, Finished, Job, Job::*, Mapping, Object, On, Place::*, Shared};
use super::{Arguments, Hook, contexts, graphs, guarded, holding, kernels, lookup, mapping, streams, survey, updates};
use crate::lease::{self, Allocating};
use crate::memory;
use crate::modules::Event::{LibraryKernel, LibraryKernels, LibraryModule, LoadData, LoadFile};
use crate::program::source;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// The latest version of CUDA whose functions are all here.
pub const KNOWN_VERSION: i32 = 13_000;

/// The version from which `cuGetProcAddress` gives a revision, where that is not [`FIRST_REVISIONS`].
const REVISIONS: [(&str, i32); 13] = [
    ("cuGetProcAddress_v2", 12_000),
    ("cuGraphExecKernelNodeSetParams_v2", 12_000),
    ("cuGraphExecUpdate_v2", 12_000),
    ("cuGraphAddKernelNode_v2", 12_000),
    ("cuGraphKernelNodeSetParams_v2", 12_000),
    ("cuMemPrefetchAsync_v2", 12_020),
    ("cuGraphAddNode_v2", 12_030),
    ("cuGraphAddDependencies_v2", 12_030),
    ("cuGraphRemoveDependencies_v2", 12_030),
    ("cuStreamUpdateCaptureDependencies_v2", 12_030),
    ("cuCtxSynchronize_v2", 13_000),
    ("cuMemcpyBatchAsync_v2", 13_000),
    ("cuMemcpy3DBatchAsync_v2", 13_000),
];

/// Before this, addresses and sizes had 32 bits.
const FIRST_REVISIONS: i32 = 3_020;

/// It is given the program's arguments, and a panic in it is contained.
type Part = unsafe fn(&Arguments);

#[derive(Clone, Copy)]
pub struct Row {
    /// Parted by spaces.
    names: &'static str,
    pub effect: Effect,
    pub before: Option<Part>,
    /// It gives the call's status, and makes the call with [`Hook::call`] if it wants that.
    pub instead: Option<unsafe fn(&Hook, &Arguments) -> u32>,
    /// Only if the call has succeeded.
    pub after: Option<Part>,
}

const fn row(names: &'static str, effect: Effect) -> Row {
    Row { names, effect, before: None, instead: None, after: None }
}

const fn on(names: &'static str, stream: usize, job: Job) -> Row {
    row(names, Submits(On::Stream(stream), job))
}

const fn on_default(names: &'static str, job: Job) -> Row {
    row(names, Submits(On::Default, job))
}

const fn copy(to: Option<usize>, from: Option<usize>, bytes: usize) -> Job {
    Job::Copy { to, from, bytes }
}

impl Row {
    const fn before(self, part: Part) -> Row {
        Row { before: Some(part), ..self }
    }

    const fn instead(self, part: unsafe fn(&Hook, &Arguments) -> u32) -> Row {
        Row { instead: Some(part), ..self }
    }

    const fn after(self, part: Part) -> Row {
        Row { after: Some(part), ..self }
    }

    /// Whether its calls may go straight to the driver.
    #[inline]
    pub fn is_inert(&self) -> bool {
        self.effect == Nothing && self.reads_no_arguments()
    }

    #[inline]
    pub fn reads_no_arguments(&self) -> bool {
        matches!(self.effect, Nothing | Observes) && self.before.or(self.after).is_none() && self.instead.is_none()
    }
}

pub static UNKNOWN: Row = row("", Unknown);

/// The part for a call that loads code or hands it out.
macro_rules! code {
    ($event:expr) => {
        // SAFETY: it is given its own row's hook and arguments.
        |hook, arguments| unsafe { $event.around(hook, arguments) }
    };
}

const LINEAR: Job = copy(Some(0), Some(1), 2);

#[rustfmt::skip]
static WORK: &[Row] = &[
    on("cuLaunchKernel", 8, Launch(0)).instead(kernels::launch),
    on("cuLaunchCooperativeKernel", 8, Kernel(0)),
    row("cuLaunchKernelEx", Submits(On::Configured, Launch(1))).instead(survey::launch_configured),
    on("cuLaunchGridAsync", 3, Kernel(0)),
    on_default("cuLaunch cuLaunchGrid", Kernel(0)),
    row("cuGraphLaunch", Launches).instead(graphs::launch),
    on("cuGraphUpload", 1, Passes).before(end_its_lease),
    on("cuLaunchHostFunc cuStreamAddCallback", 0, Calls),

    on_default("cuMemcpy cuMemcpyHtoD_v2 cuMemcpyDtoH_v2 cuMemcpyDtoD_v2", LINEAR),
    on("cuMemcpyAsync cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2", 3, LINEAR),
    on_default("cuMemcpyPeer", copy(Some(0), Some(2), 4)),
    on("cuMemcpyPeerAsync", 5, copy(Some(0), Some(2), 4)),
    on_default("cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2", Copy2D),
    on("cuMemcpy2DAsync_v2", 1, Copy2D),
    on_default("cuMemcpy3D_v2 cuMemcpy3DPeer", Copy3D),
    on("cuMemcpy3DAsync_v2 cuMemcpy3DPeerAsync", 1, Copy3D),
    on_default("cuMemcpyDtoA_v2 cuMemcpyHtoA_v2", copy(None, Some(2), 3)),
    on("cuMemcpyHtoAAsync_v2", 4, copy(None, Some(2), 3)),
    on_default("cuMemcpyAtoD_v2 cuMemcpyAtoH_v2", copy(Some(0), None, 3)),
    on("cuMemcpyAtoHAsync_v2", 4, copy(Some(0), None, 3)),
    on_default("cuMemcpyAtoA_v2", Passes),
    on("cuMemcpyBatchAsync", 8, Touches),
    on("cuMemcpyBatchAsync_v2", 7, Touches),
    on("cuMemcpy3DBatchAsync cuMemBatchDecompressAsync", 4, Touches),
    on("cuMemcpy3DBatchAsync_v2", 3, Touches),

    on_default("cuMemsetD8_v2", Fill(1)),
    on_default("cuMemsetD16_v2", Fill(2)),
    on_default("cuMemsetD32_v2", Fill(4)),
    on("cuMemsetD8Async", 3, Fill(1)),
    on("cuMemsetD16Async", 3, Fill(2)),
    on("cuMemsetD32Async", 3, Fill(4)),
    on_default("cuMemsetD2D8_v2", Fill2D(1)),
    on_default("cuMemsetD2D16_v2", Fill2D(2)),
    on_default("cuMemsetD2D32_v2", Fill2D(4)),
    on("cuMemsetD2D8Async", 5, Fill2D(1)),
    on("cuMemsetD2D16Async", 5, Fill2D(2)),
    on("cuMemsetD2D32Async", 5, Fill2D(4)),

    on("cuStreamWriteValue32 cuStreamWriteValue32_v2", 0, WriteValue(4)),
    on("cuStreamWriteValue64 cuStreamWriteValue64_v2", 0, WriteValue(8)),
    on("cuStreamWaitValue32 cuStreamWaitValue32_v2", 0, WaitValue(4)),
    on("cuStreamWaitValue64 cuStreamWaitValue64_v2", 0, WaitValue(8)),
    on("cuStreamBatchMemOp cuStreamBatchMemOp_v2", 0, Anything),
    on("cuSignalExternalSemaphoresAsync", 3, Passes),
    on("cuWaitExternalSemaphoresAsync cuGLMapBufferObjectAsync_v2", 3, Waits),
    on("cuGraphicsMapResources", 2, Waits),
    on_default("cuGLMapBufferObject_v2", Waits),
    on("cuGraphicsUnmapResources cuMemMapArrayAsync", 2, Passes),
    on("cuGLUnmapBufferObjectAsync", 1, Passes),
    on_default("cuGLUnmapBufferObject", Passes),

    // Managed memory, which no plan reorders.
    on("cuStreamAttachMemAsync", 0, Passes),
    on("cuMemPrefetchAsync", 3, Passes),
    on("cuMemPrefetchAsync_v2 cuMemDiscardBatchAsync", 4, Passes),
    on("cuMemPrefetchBatchAsync cuMemDiscardAndPrefetchBatchAsync", 7, Passes),
];

#[rustfmt::skip]
static ORDER: &[Row] = &[
    row("cuEventRecord cuEventRecordWithFlags", Records),
    row("cuStreamWaitEvent", Awaits),
    row("cuStreamSynchronize cuStreamQuery", Finds(Finished::Stream)),
    row("cuEventSynchronize cuEventQuery", Finds(Finished::Event)),
    row("cuCtxSynchronize", Finds(Finished::Context(None))),
    row("cuCtxSynchronize_v2", Finds(Finished::Context(Some(0)))),
    row("cuIpcGetEventHandle cuCtxRecordEvent cuGreenCtxRecordEvent", SharesEvent(Argument(1))),
    row("cuIpcOpenEventHandle cuEventCreateFromEGLSync", SharesEvent(Result)),
    row("cuEventElapsedTime", Observes),
    row("cuEventCreate", Nothing).after(holding::made_event),
    row("cuEventDestroy cuEventDestroy_v2", Ends(Object::Event)).before(holding::forget_event),

    row("cuStreamCreate cuStreamCreateWithPriority", Opens),
    row("cuStreamBeginCapture cuStreamBeginCapture_v2", Observes).instead(streams::begin_capture),
    row("cuStreamBeginCaptureToGraph", Observes).before(change_of::<1>).instead(streams::begin_capture),
    row("cuStreamEndCapture", Observes).instead(streams::end_capture),
    row("cuStreamDestroy cuStreamDestroy_v2", Ends(Object::Stream)).before(|it| streams::before_destroying(it[0] as _)),
    // A plain launch obeys these, and a graph may not.
    row("cuStreamSetAttribute cuStreamCopyAttributes cuModuleGetTexRef cuModuleGetSurfRef", Observes)
        .before(|_| kernels::stop()),
];

#[rustfmt::skip]
static MEMORY: &[Row] = &[
    row("cuMemFree cuMemFree_v2", Ends(Object::Allocation))
        .before(before_free).instead(free).after(|it| memory::note_free(it[0] as u64)),
    on("cuMemFreeAsync", 1, Frees).before(before_free).instead(free).after(|it| memory::note_free(it[0] as u64)),
    on("cuMemAllocAsync", 2, Passes).instead(allocate),
    on("cuMemAllocFromPoolAsync", 3, Passes).instead(allocate),
    row("cuMemAlloc cuMemAlloc_v2", Observes).instead(allocate),
    row("cuMemAllocPitch cuMemAllocPitch_v2 cuArrayCreate cuArrayCreate_v2 cuArray3DCreate cuArray3DCreate_v2 \
         cuMipmappedArrayCreate", Observes).instead(allocate_any),
    row("cuMemFreeHost cuMemHostUnregister cuIpcCloseMemHandle", Ends(Object::Allocation))
        .instead(free).after(|_| memory::note_change()),
    row("cuMemUnmap", Maps(Mapping::Unmap)).instead(free).after(mapping::unmapped),
    row("cuMemCreate", Observes).instead(allocate).after(mapping::created),
    row("cuMemMap", Maps(Mapping::Map)).after(mapping::mapped),
    row("cuMemRelease", Observes),
    row("cuMemSetAccess", Maps(Mapping::Grant)).after(mapping::set_access),
    row("cuMemPoolSetAccess cuCtxEnablePeerAccess", Peers),

    row("cuIpcGetMemHandle cuMemPoolExportPointer", Shares(Shared::Address(Argument(1)))),
    row("cuMemGetHandleForAddressRange", Shares(Shared::Range(1))),
    row("cuIpcOpenMemHandle cuIpcOpenMemHandle_v2 cuMemPoolImportPointer cuExternalMemoryGetMappedBuffer",
        Shares(Shared::Address(Result))),
    // Its one attribute is for memory that a network card or the host is about to map.
    row("cuPointerSetAttribute", Shares(Shared::Address(Argument(2)))),
    row("cuMulticastBindAddr", Shares(Shared::Range(2))),
    row("cuMemExportToShareableHandle", Shares(Shared::Handle(1))),
    row("cuMulticastBindMem", Shares(Shared::Handle(2))),
    row("cuMemImportFromShareableHandle cuMulticastCreate", Observes).after(mapping::imported),
];

#[rustfmt::skip]
static GRAPHS: &[Row] = &[
    row("cuGraphInstantiate cuGraphInstantiate_v2 cuGraphInstantiateWithFlags cuGraphInstantiateWithParams", Instantiates)
        .before(end_leases).after(instantiated),
    row("cuGraphExecDestroy", Ends(Object::Executable)).before(|it| graphs::destroyed(it[0])),
    row("cuDeviceGraphMemTrim", Observes).before(end_leases),
    row("cuGraphExecUpdate cuGraphExecUpdate_v2", Changes(Change::Graph(1)))
        .before(|it| { end_its_lease(it); catch_up(it) }).after(updates::whole),
    row("cuGraphExecKernelNodeSetParams", Changes(Change::Kernel))
        .before(catch_up).after(updates::first_kernel),
    row("cuGraphExecKernelNodeSetParams_v2", Changes(Change::Kernel)).instead(updates::kernel),
    row("cuGraphExecNodeSetParams", Changes(Change::Node)).before(catch_up).after(updates::any_node),
    row("cuGraphExecChildGraphNodeSetParams", Changes(Change::Graph(2))).before(catch_up).after(updates::child),
    row("cuGraphExecMemcpyNodeSetParams", Updates).after(updates::copy),
    row("cuGraphExecMemsetNodeSetParams", Updates).after(updates::fill),
    row("cuGraphExecHostNodeSetParams", Observes).after(updates::host),
    row("cuGraphExecEventRecordNodeSetEvent", SharesEvent(Argument(2))).after(updates::record),
    row("cuGraphExecEventWaitNodeSetEvent", Observes).after(updates::wait),
    row("cuGraphExecBatchMemOpNodeSetParams", Observes).after(updates::operations),
    row("cuGraphExecExternalSemaphoresSignalNodeSetParams cuGraphExecExternalSemaphoresWaitNodeSetParams", Observes)
        .after(updates::other),
    row("cuGraphNodeSetEnabled", Updates).after(updates::enable),

    row("cuGraphDestroy", Nothing).instead(destroy_graph),
    row("cuGraphRetainUserObject", Nothing).before(|_| source::note_user_object()),
    row("cuGraphAddNode", Nothing).before(change_of::<1>).after(updates::added::<4>),
    row("cuGraphAddNode_v2", Nothing).before(change_of::<1>).after(updates::added::<5>),
    row("cuGraphConditionalHandleCreate", Nothing).before(change_of::<1>).after(updates::made_handle),
    row("cuGraphAddKernelNode cuGraphAddKernelNode_v2 cuGraphAddMemcpyNode cuGraphAddMemsetNode cuGraphAddHostNode \
         cuGraphAddChildGraphNode cuGraphAddEmptyNode cuGraphAddEventRecordNode cuGraphAddEventWaitNode \
         cuGraphAddExternalSemaphoresSignalNode cuGraphAddExternalSemaphoresWaitNode cuGraphAddBatchMemOpNode \
         cuGraphAddMemAllocNode cuGraphAddMemFreeNode", Nothing).before(change_of::<1>),
    row("cuGraphAddDependencies cuGraphAddDependencies_v2 cuGraphRemoveDependencies cuGraphRemoveDependencies_v2", Nothing)
        .before(change_of::<0>),
    row("cuGraphDestroyNode", Nothing).before(|_| graphs::before_destroying_node()),
    row("cuGraphNodeSetParams cuGraphKernelNodeSetParams cuGraphKernelNodeSetParams_v2 \
         cuGraphKernelNodeSetAttribute cuGraphKernelNodeCopyAttributes cuGraphMemcpyNodeSetParams \
         cuGraphMemsetNodeSetParams cuGraphHostNodeSetParams cuGraphEventRecordNodeSetEvent cuGraphEventWaitNodeSetEvent \
         cuGraphBatchMemOpNodeSetParams cuGraphExternalSemaphoresSignalNodeSetParams \
         cuGraphExternalSemaphoresWaitNodeSetParams", Nothing).before(|_| source::before_change(None)),
];

#[rustfmt::skip]
static CODE_AND_CONTEXTS: &[Row] = &[
    row("cuGetProcAddress cuGetProcAddress_v2", Nothing).instead(lookup::get_proc_address),
    row("cuGetExportTable", Nothing).before(|_| lookup::before_giving_a_table()),
    row("cuInit", Nothing).before(|_| crate::blas::watch()).after(|_| contexts::initialised()),
    row("cuDevicePrimaryCtxRetain", Nothing).after(contexts::retained),
    row("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2", Observes).instead(contexts::release),
    row("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2", Observes).instead(contexts::reset),
    row("cuCtxDestroy cuCtxDestroy_v2", Ends(Object::Context)),

    row("cuModuleLoadData cuModuleLoadFatBinary", Observes).instead(code!(LoadData(None))),
    row("cuModuleLoadDataEx", Observes).instead(code!(LoadData(Some([2, 3, 4])))),
    row("cuLibraryLoadData", Observes).instead(code!(LoadData(Some([4, 2, 3])))),
    row("cuModuleLoad", Observes).instead(code!(LoadFile(None))),
    row("cuLibraryLoadFromFile", Observes).instead(code!(LoadFile(Some([4, 2, 3])))),
    row("cuLibraryGetModule", Observes).instead(code!(LibraryModule)),
    row("cuLibraryGetKernel", Observes).instead(code!(LibraryKernel)),
    row("cuLibraryEnumerateKernels", Observes).instead(code!(LibraryKernels)),
    row("cuModuleUnload cuLibraryUnload", Observes).before(|it| kernels::before_unloading(it[0])),
    row("cuFuncSetAttribute", Sets([0, 1, 2])).after(|_| kernels::note_change()),
    row("cuKernelSetAttribute", Sets([2, 0, 1])).after(|_| kernels::note_change()),
    row("cuFuncSetCacheConfig cuFuncSetSharedMemConfig cuKernelSetCacheConfig cuCtxSetCacheConfig \
         cuCtxSetSharedMemConfig cuCtxSetLimit", Configures).after(|_| kernels::note_change()),
];

static THE_REST: &[Row] = &[row(include_str!("observes.txt"), Observes), row(include_str!("nothing.txt"), Nothing)];

static BY_NAME: LazyLock<FxHashMap<&str, &Row>> =
    LazyLock::new(|| all().flat_map(|row| row.names.split_whitespace().map(move |name| (name, row))).collect());

fn all() -> impl Iterator<Item = &'static Row> {
    [WORK, ORDER, MEMORY, GRAPHS, CODE_AND_CONTEXTS, THE_REST].into_iter().flatten()
}

/// The row of an exported symbol, and whether stream 0 is the thread's own to it.
pub fn of_symbol(symbol: &str) -> (&'static Row, bool) {
    let per_thread = symbol.strip_suffix("_ptsz").or(symbol.strip_suffix("_ptds"));
    let name = per_thread.unwrap_or(symbol);
    let any_revision = || BY_NAME.get(name.split('_').next()?).filter(|row| row.reads_no_arguments());
    (BY_NAME.get(name).or_else(any_revision).unwrap_or(&&UNKNOWN), per_thread.is_some())
}

/// The row of what `cuGetProcAddress` gives for a function in a version of CUDA that we know.
pub fn of_function(function: &str, version: i32) -> &'static Row {
    let revised = format!("{function}_v2");
    let since = REVISIONS.iter().find(|(name, _)| *name == revised).map_or(FIRST_REVISIONS, |&(_, since)| since);
    BY_NAME.get(&*revised).filter(|_| version >= since).copied().unwrap_or_else(|| of_symbol(function).0)
}

/// # Safety
/// The arguments suit the hook's function.
unsafe fn free(hook: &Hook, arguments: &Arguments) -> u32 {
    let _freeing = memory::freeing();
    // SAFETY: the caller's promise.
    unsafe { hook.call(arguments) }
}

/// # Safety
/// The driver has just instantiated a graph with these arguments.
unsafe fn instantiated(arguments: &Arguments) {
    // SAFETY: the caller's promise.
    unsafe { graphs::instantiated(*(arguments[0] as *const usize), arguments[1] as _, None) }
}

/// # Safety
/// The arguments suit `cuGraphDestroy`.
unsafe fn destroy_graph(hook: &Hook, arguments: &Arguments) -> u32 {
    // SAFETY: the caller's promise.
    guarded(|| source::take_over(arguments[0])).flatten().unwrap_or_else(|| unsafe { hook.call(arguments) })
}

/// The call changes the graph at this place.
fn change_of<const PLACE: usize>(arguments: &Arguments) {
    source::before_change(Some(arguments[PLACE]));
}

/// # Safety
/// The arguments suit the hook's function, which allocates as many bytes as the second says.
unsafe fn allocate(hook: &Hook, arguments: &Arguments) -> u32 {
    let _allocating = guarded(|| Allocating::begin(arguments[1] as u64, graphs::finish));
    // SAFETY: the caller's promise.
    unsafe { hook.call(arguments) }
}

/// # Safety
/// The arguments suit the hook's function.
unsafe fn allocate_any(hook: &Hook, arguments: &Arguments) -> u32 {
    let _allocating = guarded(|| Allocating::begin(Allocating::ANY, graphs::finish));
    // SAFETY: the caller's promise.
    unsafe { hook.call(arguments) }
}

fn catch_up(arguments: &Arguments) {
    graphs::catch_up(arguments[0]);
}

fn end_leases(_: &Arguments) {
    lease::end_all(graphs::finish);
}

fn end_its_lease(arguments: &Arguments) {
    lease::before_use_of(arguments[0], graphs::finish);
}

fn before_free(arguments: &Arguments) {
    lease::before_free(arguments[0] as u64, graphs::finish);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_function_has_two_rows() {
        let mut names = Vec::from_iter(all().flat_map(|row| row.names.split_whitespace()));
        names.sort_unstable();
        assert_eq!(Vec::from_iter(names.windows(2).filter(|pair| pair[0] == pair[1])), [] as [&[&str]; 0]);
    }

    #[test]
    fn a_revision_whose_arguments_may_have_moved_is_unknown() {
        let stream = |row: &Row| if let Submits(On::Stream(place), _) = row.effect { Some(place) } else { None };
        assert_eq!(stream(of_function("cuMemcpyBatchAsync", 12_080)), Some(8));
        assert_eq!(stream(of_function("cuMemcpyBatchAsync", 13_000)), Some(7));
        assert_eq!(stream(of_symbol("cuMemcpyBatchAsync_v2_ptsz").0), Some(7));
        assert_eq!(of_symbol("cuMemcpyBatchAsync_v3").0.effect, Unknown);
        assert_eq!(of_symbol("cuMemcpyDtoH").0.effect, Unknown);
        assert_eq!(of_symbol("cuDeviceGetUuid_v3").0.effect, Nothing);
    }
}
