//! Reads the parameters of nodes, and judges nothing.

use super::source::Home;
use super::{Functions, Node, What, by_module};
use crate::function::{Finder, Function};
use crate::left_alone;
use cudarc::driver::sys::{
    self, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraphNode, CUgraphNodeType::*,
    CUmemorytype,
};
use kernweld_cuda::foreign::{Attributes, KernelParams, NodeParams};
use kernweld_cuda::{call, get};
use kernweld_device::{Extent, Fill, Pitched, Result, Transfer};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

/// The keys of a launch's `extra` list.
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

const KINDS: [(sys::CUgraphNodeType, &str); 14] = [
    (CU_GRAPH_NODE_TYPE_KERNEL, "kernel"),
    (CU_GRAPH_NODE_TYPE_MEMCPY, "copy"),
    (CU_GRAPH_NODE_TYPE_MEMSET, "fill"),
    (CU_GRAPH_NODE_TYPE_HOST, "host function"),
    (CU_GRAPH_NODE_TYPE_GRAPH, "child graph"),
    (CU_GRAPH_NODE_TYPE_EMPTY, "empty"),
    (CU_GRAPH_NODE_TYPE_WAIT_EVENT, "event wait"),
    (CU_GRAPH_NODE_TYPE_EVENT_RECORD, "event record"),
    (CU_GRAPH_NODE_TYPE_MEM_ALLOC, "allocation"),
    (CU_GRAPH_NODE_TYPE_MEM_FREE, "free"),
    (CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, "memory operations"),
    (CU_GRAPH_NODE_TYPE_CONDITIONAL, "conditional"),
    (CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT, "semaphore wait"),
    (CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL, "semaphore signal"),
];

/// A node's kind, for people.
pub fn title(params: &NodeParams) -> &'static str {
    let kind = match params {
        NodeParams::Kernel(_) => CU_GRAPH_NODE_TYPE_KERNEL,
        NodeParams::Copy(_) => CU_GRAPH_NODE_TYPE_MEMCPY,
        NodeParams::Fill(_) => CU_GRAPH_NODE_TYPE_MEMSET,
        NodeParams::Host(_) => CU_GRAPH_NODE_TYPE_HOST,
        NodeParams::Record(_) => CU_GRAPH_NODE_TYPE_EVENT_RECORD,
        NodeParams::Wait(_) => CU_GRAPH_NODE_TYPE_WAIT_EVENT,
        NodeParams::MemoryOperations(..) => CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
    };
    known_kind(kind as u32).1
}

pub fn known_kind(kind: u32) -> (Option<sys::CUgraphNodeType>, &'static str) {
    KINDS.iter().find(|(known, _)| *known as u32 == kind).map_or((None, "other node"), |&(it, name)| (Some(it), name))
}

/// Calls a function that fills in a structure, in which zero is not always valid.
macro_rules! filled {
    ($function:ident($node:expr)) => {{
        let mut params = MaybeUninit::zeroed();
        call!($function($node, params.as_mut_ptr())).map(|()| params)
    }};
}

/// What a node that holds no other does, and its code if it is a kernel.
///
/// # Safety
/// It is a live node of that kind, whose context is current and has the architecture `sm`.
pub unsafe fn read(
    node: CUgraphNode,
    kind: u32,
    sm: u32,
    functions: &mut Functions,
    find: &mut Finder,
) -> (What, Option<Arc<Function>>) {
    let ((known, name), mut function) = (known_kind(kind), None);
    // SAFETY: the caller's promise. Of an allocation only two numbers are read, which are valid whatever the rest holds.
    let mut read = || unsafe {
        Ok(What::Params(match known {
            Some(CU_GRAPH_NODE_TYPE_KERNEL) => {
                let launch = filled!(cuGraphKernelNodeGetParams_v2(node))?.assume_init();
                let (code, layout) = functions.get(handle_of(&launch), || code_of(&launch, node, sm, find))?;
                NodeParams::Kernel(kernel(&launch, function.insert(code), layout, Attributes::of(node))?)
            }
            Some(CU_GRAPH_NODE_TYPE_MEMCPY) => copy_params(filled!(cuGraphMemcpyNodeGetParams(node))?.as_ptr())?,
            Some(CU_GRAPH_NODE_TYPE_MEMSET) => {
                NodeParams::Fill(filled!(cuGraphMemsetNodeGetParams(node))?.assume_init())
            }
            Some(CU_GRAPH_NODE_TYPE_HOST) => NodeParams::Host(filled!(cuGraphHostNodeGetParams(node))?.assume_init()),
            Some(CU_GRAPH_NODE_TYPE_EVENT_RECORD) => {
                NodeParams::Record(filled!(cuGraphEventRecordNodeGetEvent(node))?.assume_init())
            }
            Some(CU_GRAPH_NODE_TYPE_WAIT_EVENT) => {
                NodeParams::Wait(filled!(cuGraphEventWaitNodeGetEvent(node))?.assume_init())
            }
            Some(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) => {
                NodeParams::memory_operations(filled!(cuGraphBatchMemOpNodeGetParams(node))?.assume_init_ref())
            }
            Some(CU_GRAPH_NODE_TYPE_EMPTY) => return Ok(What::Empty),
            Some(CU_GRAPH_NODE_TYPE_MEM_ALLOC) => {
                let params = filled!(cuGraphMemAllocNodeGetParams(node))?;
                let (address, bytes) = ((*params.as_ptr()).dptr, (*params.as_ptr()).bytesize as u64);
                return Ok(What::Allocate(address..address + bytes));
            }
            Some(CU_GRAPH_NODE_TYPE_MEM_FREE) => {
                return Ok(What::Free(filled!(cuGraphMemFreeNodeGetParams(node))?.assume_init()));
            }
            _ => return Err(left_alone("kernweld cannot read that")),
        }))
    };
    (read().unwrap_or_else(|why| What::Unreadable(name, why.to_string())), function)
}

/// A node names its code in one of two ways.
fn handle_of(launch: &CUDA_KERNEL_NODE_PARAMS) -> usize {
    if launch.func.is_null() { launch.kern.addr() } else { launch.func.addr() }
}

/// With no node, the parameters are the program's own, whose function may be a library's kernel.
///
/// # Safety
/// The code is live, and its context is current.
unsafe fn code_of(
    launch: &CUDA_KERNEL_NODE_PARAMS,
    node: CUgraphNode,
    sm: u32,
    find: &mut Finder,
) -> Result<(Function, Vec<Range<usize>>)> {
    let handle = handle_of(launch);
    // SAFETY: the caller's promise.
    let function = unsafe {
        match launch.func.is_null() {
            true => Function::new(node, get!(cuKernelGetFunction(launch.kern))?, launch.kern, sm)?,
            false if node.is_null() => Function::of_launch(handle, sm)?,
            false => Function::new(node, launch.func, launch.kern, sm)?,
        }
    };
    let layout = function.layout(None).or_else(|_| function.layout(function.image(find).as_deref().ok()));
    Ok((function, layout.map_err(left_alone)?))
}

/// # Safety
/// The driver has given or accepted `launch` for that function.
unsafe fn kernel(
    launch: &CUDA_KERNEL_NODE_PARAMS,
    function: &Function,
    layout: Arc<[Range<usize>]>,
    attributes: Attributes,
) -> Result<KernelParams> {
    // SAFETY: the caller's promise.
    let arguments = unsafe { arguments(launch.kernelParams, launch.extra, &layout) };
    let arguments = arguments.ok_or_else(|| left_alone("its arguments cannot be read"))?.into();
    let (func, kern, none) = (function.handle, null_mut(), null_mut());
    let launch = CUDA_KERNEL_NODE_PARAMS { func, kern, kernelParams: none, extra: none, ..*launch };
    Ok(KernelParams { launch, arguments, layout, attributes })
}

/// # Safety
/// If `launch` lists its arguments, the list is as long as its function's parameters.
pub(super) unsafe fn differs_only_in_arguments(node: &Node, launch: &CUDA_KERNEL_NODE_PARAMS) -> bool {
    let (What::Params(NodeParams::Kernel(old)), Some(function)) = (&node.what, &node.function) else { return false };
    let (func, kern, none, handle) = (old.launch.func, old.launch.kern, null_mut(), handle_of(launch));
    let is_same_code = handle != 0 && [function.handle.addr(), function.kernel.addr()].contains(&handle);
    let ctx = if launch.ctx.is_null() { old.launch.ctx } else { launch.ctx };
    is_same_code
        && old.launch == CUDA_KERNEL_NODE_PARAMS { func, kern, ctx, kernelParams: none, ..*launch }
        && !launch.kernelParams.is_null()
        // SAFETY: the caller's promise.
        && (0..old.layout.len()).all(|index| unsafe { !(*launch.kernelParams.add(index)).is_null() })
}

/// # Safety
/// The driver has just given the node these parameters, in an executable of that live context.
pub(super) unsafe fn update_kernel(
    node: &mut Node,
    launch: &CUDA_KERNEL_NODE_PARAMS,
    functions: &mut Functions,
    home: Home,
) -> Result<()> {
    let What::Params(NodeParams::Kernel(params)) = &mut node.what else { return Ok(()) };
    // SAFETY: the caller's promise. An update cannot change a node's context.
    unsafe {
        let ask = || home.visit(|sm| code_of(launch, null_mut(), sm, &mut by_module()));
        let (function, layout) = functions.get(handle_of(launch), ask)?;
        let launch = CUDA_KERNEL_NODE_PARAMS { ctx: params.launch.ctx, ..*launch };
        *params = kernel(&launch, node.function.insert(function), layout, params.attributes.clone())?;
    }
    Ok(())
}

/// A launch's arguments, given one by one in `each` or in one buffer in `extra`, with zeros between them.
///
/// # Safety
/// The driver would accept the two lists for a kernel whose parameters lie at `layout`.
pub unsafe fn arguments(each: *mut *mut c_void, extra: *mut *mut c_void, layout: &[Range<usize>]) -> Option<Vec<u8>> {
    let mut all = vec![0; layout.iter().map(|place| place.end).max().unwrap_or(0)];
    // SAFETY: the caller's promise.
    unsafe { copy_arguments(each, extra, layout, &mut all) }.map(|()| all)
}

/// Like [`arguments`], into `all`, which has room.
///
/// # Safety
/// As for that.
#[inline]
pub unsafe fn copy_arguments(
    each: *mut *mut c_void,
    extra: *mut *mut c_void,
    layout: &[Range<usize>],
    all: &mut [u8],
) -> Option<()> {
    for (index, place) in layout.iter().enumerate().filter(|(_, place)| !place.is_empty()) {
        // SAFETY: the caller's promise.
        all[place.clone()].copy_from_slice(unsafe {
            match each.is_null() {
                true => buffer(extra)?.get(place.clone())?,
                false => std::slice::from_raw_parts(NonNull::new(*each.add(index))?.as_ptr().cast(), place.len()),
            }
        });
    }
    Some(())
}

/// # Safety
/// `extra` is null, or a list of keys and values that ends with a null key and outlives the slice.
unsafe fn buffer<'a>(mut extra: *mut *mut c_void) -> Option<&'a [u8]> {
    let (mut start, mut length) = (None, None);
    // SAFETY: the caller's promise.
    unsafe {
        while !extra.is_null() && !(*extra).is_null() {
            match (*extra).addr() {
                BUFFER_POINTER => start = Some(*extra.add(1)).filter(|start| !start.is_null()),
                BUFFER_SIZE => length = (*extra.add(1)).cast::<usize>().as_ref().copied(),
                _ => return None,
            }
            extra = extra.add(2);
        }
        Some(std::slice::from_raw_parts(start?.cast(), length?))
    }
}

/// # Safety
/// The driver has given or accepted the parameters.
pub unsafe fn copy_params(params: *const CUDA_MEMCPY3D) -> Result<NodeParams> {
    let known = CUmemorytype::CU_MEMORYTYPE_HOST as u32..=CUmemorytype::CU_MEMORYTYPE_UNIFIED as u32;
    // SAFETY: the caller's promise. The two kinds of memory are read as numbers until they are known to be valid.
    unsafe {
        let kinds = [&raw const (*params).srcMemoryType, &raw const (*params).dstMemoryType];
        let are_known = kinds.iter().all(|kind| known.contains(&*kind.cast()));
        are_known.then(|| NodeParams::Copy(Box::new(*params))).ok_or_else(|| left_alone("a copy of unknown memory"))
    }
}

pub fn copy(copy: &CUDA_MEMCPY3D) -> Result<Transfer> {
    use CUmemorytype::{CU_MEMORYTYPE_ARRAY, CU_MEMORYTYPE_HOST};
    if [copy.srcMemoryType, copy.dstMemoryType].contains(&CU_MEMORYTYPE_ARRAY) {
        return Err(left_alone("a copy to or from an array"));
    }
    let side = |base: u64, [x, y, z]: [usize; 3], pitch: usize, height: usize| {
        let row_pitch = if pitch == 0 { x + copy.WidthInBytes } else { pitch };
        let rows = if height == 0 { y + copy.Height } else { height };
        let address = base + ((z * rows + y) * row_pitch + x) as u64;
        Pitched { address, row_pitch: row_pitch as u64, slice_pitch: (row_pitch * rows) as u64 }
    };
    let to = if copy.dstMemoryType == CU_MEMORYTYPE_HOST { copy.dstHost as u64 } else { copy.dstDevice };
    let from = if copy.srcMemoryType == CU_MEMORYTYPE_HOST { copy.srcHost as u64 } else { copy.srcDevice };
    Ok(Transfer {
        to: side(to, [copy.dstXInBytes, copy.dstY, copy.dstZ], copy.dstPitch, copy.dstHeight),
        from: side(from, [copy.srcXInBytes, copy.srcY, copy.srcZ], copy.srcPitch, copy.srcHeight),
        extent: extent([copy.WidthInBytes, copy.Height, copy.Depth])?,
    })
}

pub fn fill(fill: &CUDA_MEMSET_NODE_PARAMS) -> Result<Fill> {
    let extent = extent([fill.width * fill.elementSize as usize, fill.height, 1])?;
    let row_pitch = if extent.rows == 1 { extent.row_bytes } else { fill.pitch as u64 };
    let to = Pitched { address: fill.dst, row_pitch, slice_pitch: row_pitch * extent.rows };
    Ok(Fill { to, extent, value: fill.value, element_bytes: fill.elementSize as u8 })
}

fn extent(sides: [usize; 3]) -> Result<Extent> {
    let [row_bytes, rows, slices] = sides.map(|side| side as u64);
    if sides.contains(&0) {
        Err(left_alone("a copy or fill of nothing"))
    } else {
        Ok(Extent { row_bytes, rows, slices })
    }
}
