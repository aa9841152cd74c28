//! The calls that take any kind of node.
#![allow(non_upper_case_globals)]

use super::node::{add, locate, note_on, set, set_in};
use super::{add_allocation, child_operation, host_operation, kernel_operation, set_kernel, set_kernel_in};
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, failure, invalid};
use crate::event;
use crate::memory::{Transfer, fill_operation};
use crate::value::Batch;
use kernweld::internal::Branches;
use kernweld::{Device, Operation, OperationKind, internal};

/// Kernels and allocations need more than their operation.
enum Request {
    Kernel(hipKernelNodeParams),
    Allocate(hipMemAllocNodeParams),
    Other(Operation),
}

fn request(device: &Device, params: Out<hipGraphNodeParams>) -> Result<Request> {
    let hipGraphNodeParams { r#type, of, .. } = params.read("params")?;
    // SAFETY: the type says which member the program has set.
    Ok(Request::Other(unsafe {
        match r#type {
            hipGraphNodeTypeKernel => return Ok(Request::Kernel(of.kernel)),
            hipGraphNodeTypeMemAlloc => return Ok(Request::Allocate(of.alloc)),
            hipGraphNodeTypeMemcpy => Transfer::from_params(&of.memcpy.copyParams)?.operation(device)?,
            hipGraphNodeTypeMemset => fill_operation(device, of.memset)?,
            hipGraphNodeTypeHost => host_operation(of.host)?,
            hipGraphNodeTypeGraph => child_operation(of.word)?,
            hipGraphNodeTypeEmpty => Operation::empty(),
            hipGraphNodeTypeWaitEvent => event::wait(of.word)?,
            hipGraphNodeTypeEventRecord => event::record(of.word)?,
            hipGraphNodeTypeMemFree => internal::graph_free(device, of.word)?,
            hipGraphNodeTypeExtSemaphoreSignal | hipGraphNodeTypeExtSemaphoreWait => {
                return Err(failure!(hipErrorNotSupported, "kernweld has no external semaphores"));
            }
            _ => return Err(invalid!("{type} is not a type that hipGraphNodeParams can describe")),
        }
    }))
}

fn fixed_allocation() -> Result {
    Err(failure!(hipErrorNotSupported, "an allocation node cannot be changed"))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    params: Out<hipGraphNodeParams>,
) -> hipError_t {
    call(|device| match request(device, params)? {
        Request::Kernel(kernel) => {
            add(node, graph, after, count, kernel_operation(device, &kernel, Default::default())?)
        }
        Request::Allocate(allocation) => {
            let mut whole = params.read("params")?;
            whole.of.alloc = add_allocation(device, allocation, node, graph, after, count)?;
            params.set("params", whole)
        }
        Request::Other(operation) => add(node, graph, after, count, operation),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeSetParams(node: hipGraphNode_t, params: Out<hipGraphNodeParams>) -> hipError_t {
    call(|device| match request(device, params)? {
        Request::Kernel(kernel) => set_kernel(device, node, &kernel),
        Request::Allocate(_) => fixed_allocation(),
        Request::Other(operation) => set(node, operation),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecNodeSetParams(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    params: Out<hipGraphNodeParams>,
) -> hipError_t {
    call(|device| match request(device, params)? {
        Request::Kernel(kernel) => set_kernel_in(device, exec, node, &kernel),
        Request::Allocate(_) => fixed_allocation(),
        Request::Other(operation) => set_in(exec, node, operation),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeGetType(node: hipGraphNode_t, found: Out<hipGraphNodeType>) -> hipError_t {
    call(|_| {
        let (graph, node) = locate(node)?;
        let operation = graph.operation(node)?;
        let r#type = match operation.kind() {
            OperationKind::Kernel => hipGraphNodeTypeKernel,
            OperationKind::Copy => hipGraphNodeTypeMemcpy,
            OperationKind::Fill => hipGraphNodeTypeMemset,
            OperationKind::Empty => hipGraphNodeTypeEmpty,
            OperationKind::Host => hipGraphNodeTypeHost,
            OperationKind::Child if note_on::<Batch>(&operation).is_some() => hipGraphNodeTypeBatchMemOp,
            OperationKind::Child if note_on::<Branches>(&operation).is_some() => kw_internal_node_type_conditional,
            OperationKind::Child => hipGraphNodeTypeGraph,
            OperationKind::Record => hipGraphNodeTypeEventRecord,
            OperationKind::Wait => hipGraphNodeTypeWaitEvent,
            OperationKind::Allocate => hipGraphNodeTypeMemAlloc,
            OperationKind::Free => hipGraphNodeTypeMemFree,
            kind => return Err(failure!(hipErrorNotSupported, "HIP has no type for a node of the kind `{kind}`")),
        };
        found.set("type", r#type)
    })
}
