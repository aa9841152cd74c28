//! Fill nodes.

use super::node::{add, note, set, set_in};
use crate::abi::*;
use crate::call::call;
use crate::device::check_optional_context;
use crate::error::Result;
use crate::memory::fill_operation;
use kernweld::{Device, Operation, OperationKind};

fn driver(device: &Device, params: In<HIP_MEMSET_NODE_PARAMS>, context: hipCtx_t) -> Result<Operation> {
    check_optional_context(context)?;
    let HIP_MEMSET_NODE_PARAMS { dst, pitch, value, elementSize, width, height } = params.read("params")?;
    fill_operation(device, hipMemsetParams { dst, elementSize, height, pitch, value, width })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddMemsetNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    params: In<hipMemsetParams>,
) -> hipError_t {
    call(|device| add(node, graph, after, count, fill_operation(device, params.read("params")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphMemsetNodeSetParams(node: hipGraphNode_t, params: In<hipMemsetParams>) -> hipError_t {
    call(|device| set(node, fill_operation(device, params.read("params")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecMemsetNodeSetParams(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    params: In<hipMemsetParams>,
) -> hipError_t {
    call(|device| set_in(exec, node, fill_operation(device, params.read("params")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvGraphAddMemsetNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    params: In<HIP_MEMSET_NODE_PARAMS>,
    context: hipCtx_t,
) -> hipError_t {
    call(|device| add(node, graph, after, count, driver(device, params, context)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvGraphExecMemsetNodeSetParams(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    params: In<HIP_MEMSET_NODE_PARAMS>,
    context: hipCtx_t,
) -> hipError_t {
    call(|device| set_in(exec, node, driver(device, params, context)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphMemsetNodeGetParams(node: hipGraphNode_t, params: Out<hipMemsetParams>) -> hipError_t {
    call(|_| params.set("params", note(node, OperationKind::Fill)?))
}
