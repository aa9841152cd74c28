//! The hooks that change graphs and executables. Most are given the arguments of a call that has succeeded.

use super::effect::{Change, Effect};
use super::graphs::{self, update};
use super::{Arguments, Hook, SUCCESS, guarded, work};
use crate::program::{Update, conditionals, params};
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS_v1, CUgraphNodeParams, CUgraphNodeType::*};
use kernweld_cuda::foreign::NodeParams;
use std::ptr::null_mut;

/// Defines a hook for a function that takes an executable, a node, and what the node is to become.
macro_rules! node_hook {
    ($name:ident, |$node:ident, $given:ident| $update:expr) => {
        /// # Safety
        /// The arguments are those of such a call.
        pub unsafe fn $name(&[executable, $node, $given, ..]: &Arguments) {
            // SAFETY: the driver has accepted what is read.
            unsafe { update(executable, $update) }
        }
    };
}

/// # Safety
/// A valid one is there.
unsafe fn at<T: Copy>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { *(address as *const T) }
}

fn copy_update(node: usize, params: kernweld_device::Result<NodeParams>) -> Update {
    params.map_or(Update::Other, |params| Update::Params(node, params))
}

node_hook!(first_kernel, |node, given| Update::Kernel(node, revised(at(given))));
node_hook!(copy, |node, given| copy_update(node, params::copy_params(given as _)));
node_hook!(fill, |node, given| Update::Params(node, NodeParams::Fill(at(given))));
node_hook!(host, |node, given| Update::Params(node, NodeParams::Host(at(given))));
node_hook!(record, |node, given| Update::Params(node, NodeParams::Record(given as _)));
node_hook!(wait, |node, given| Update::Params(node, NodeParams::Wait(given as _)));
node_hook!(operations, |node, given| Update::Params(node, NodeParams::memory_operations(&at(given))));
node_hook!(child, |node, given| Update::Child(node, given as _));
node_hook!(enable, |node, given| Update::Enable(node, given as u32 != 0));
node_hook!(whole, |graph, _given| Update::Whole(graph as _));
node_hook!(other, |_node, _given| Update::Other);
node_hook!(any_node, |node, given| of_any_kind(node, given as _));

/// Whether it is an update that may go straight to the driver. A program may make thousands a millisecond.
///
/// # Safety
/// The arguments suit the hook's function.
#[inline]
pub unsafe fn is_ignored(hook: &Hook, &[executable, _, given, ..]: &Arguments) -> bool {
    match hook.row.effect {
        Effect::Updates => graphs::is_ignored(executable),
        // Only the latest revision takes the call's place.
        Effect::Changes(Change::Kernel) if hook.row.instead.is_some() && given != 0 => {
            // SAFETY: the caller's promise.
            graphs::is_ignored(executable) && unsafe { work::is_harmless(given as _) }
        }
        _ => false,
    }
}

/// # Safety
/// The arguments suit `cuGraphExecKernelNodeSetParams_v2`.
pub unsafe fn kernel(hook: &Hook, arguments @ &[executable, node, given, ..]: &Arguments) -> u32 {
    // SAFETY: the caller's promise.
    unsafe {
        if given != 0 && guarded(|| graphs::update_lazily(executable, node, &at(given))) == Some(true) {
            return SUCCESS;
        }
        let status = hook.call(arguments);
        if status == SUCCESS {
            guarded(|| update(executable, Update::Kernel(node, at(given))));
        }
        status
    }
}

fn revised(old: CUDA_KERNEL_NODE_PARAMS_v1) -> CUDA_KERNEL_NODE_PARAMS {
    CUDA_KERNEL_NODE_PARAMS {
        func: old.func,
        gridDimX: old.gridDimX,
        gridDimY: old.gridDimY,
        gridDimZ: old.gridDimZ,
        blockDimX: old.blockDimX,
        blockDimY: old.blockDimY,
        blockDimZ: old.blockDimZ,
        sharedMemBytes: old.sharedMemBytes,
        kernelParams: old.kernelParams,
        extra: old.extra,
        kern: null_mut(),
        ctx: null_mut(),
    }
}

/// # Safety
/// The driver has accepted the parameters.
unsafe fn of_any_kind(node: usize, given: *const CUgraphNodeParams) -> Update {
    // SAFETY: the caller's promise. Each member of the union starts with the structure that the kind's own function takes.
    unsafe {
        let member = (&raw const (*given).__bindgen_anon_1).addr();
        let params = match params::known_kind(*given.cast::<u32>()).0 {
            Some(CU_GRAPH_NODE_TYPE_KERNEL) => return Update::Kernel(node, at(member)),
            Some(CU_GRAPH_NODE_TYPE_GRAPH) => return Update::Child(node, at(member)),
            Some(CU_GRAPH_NODE_TYPE_MEMCPY) => {
                return copy_update(node, params::copy_params(&raw const (*given).__bindgen_anon_1.memcpy.copyParams));
            }
            Some(CU_GRAPH_NODE_TYPE_MEMSET) => NodeParams::Fill(at(member)),
            Some(CU_GRAPH_NODE_TYPE_HOST) => NodeParams::Host(at(member)),
            Some(CU_GRAPH_NODE_TYPE_EVENT_RECORD) => NodeParams::Record(at(member)),
            Some(CU_GRAPH_NODE_TYPE_WAIT_EVENT) => NodeParams::Wait(at(member)),
            Some(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) => NodeParams::memory_operations(&at(member)),
            _ => return Update::Other,
        };
        Update::Params(node, params)
    }
}

/// # Safety
/// The arguments are those of `cuGraphAddNode`, which has its parameters at this place.
pub unsafe fn added<const PLACE: usize>(arguments: &Arguments) {
    let given = arguments[PLACE] as *const CUgraphNodeParams;
    // SAFETY: the caller's promise.
    unsafe {
        if *given.cast::<u32>() == CU_GRAPH_NODE_TYPE_CONDITIONAL as u32 {
            conditionals::note_node(arguments[1], at(arguments[0]), &raw const (*given).__bindgen_anon_1.conditional);
        }
    }
}

/// # Safety
/// The arguments are those of `cuGraphConditionalHandleCreate`.
pub unsafe fn made_handle(&[handle, graph, _, default, flags, ..]: &Arguments) {
    // SAFETY: the caller's promise.
    conditionals::note_handle(graph, unsafe { at(handle) }, default as u32, flags as u32);
}
