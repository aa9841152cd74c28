//! Copy nodes.

use super::node::{add, note, set, set_in};
use crate::abi::*;
use crate::call::call;
use crate::device::check_optional_context;
use crate::error::{Result, require};
use crate::memory::Transfer;
use kernweld::{Device, Operation, OperationKind};

/// HIP lets a copy onto itself be added, but not set.
fn distinct(device: &Device, to: Address, from: Address, bytes: u64, kind: hipMemcpyKind) -> Result<Operation> {
    require!(to != from, "the source and the destination are both {to:#x}");
    Transfer::linear(to, from, bytes, kind)?.operation(device)
}

fn to_symbol(
    device: &Device,
    symbol: Address,
    from: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
) -> Result<Operation> {
    let transfer = Transfer::to_symbol(device, symbol, from, bytes, offset, kind);
    transfer.map_err(|refusal| refusal.recoded(hipErrorInvalidMemcpyDirection, hipErrorInvalidValue))?.operation(device)
}

fn driver(device: &Device, params: In<HIP_MEMCPY3D>, context: hipCtx_t) -> Result<Operation> {
    check_optional_context(context)?;
    without_pitch_code(device, Transfer::from_driver(&params.read("params")?)?)
}

/// For the calls in which HIP reports a bad pitch like any other bad value.
fn without_pitch_code(device: &Device, transfer: Transfer) -> Result<Operation> {
    transfer.operation(device).map_err(|refusal| refusal.recoded(hipErrorInvalidPitchValue, hipErrorInvalidValue))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddMemcpyNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    params: In<hipMemcpy3DParms>,
) -> hipError_t {
    call(|device| add(node, graph, after, count, Transfer::from_params(&params.read("params")?)?.operation(device)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphMemcpyNodeSetParams(node: hipGraphNode_t, params: In<hipMemcpy3DParms>) -> hipError_t {
    call(|device| set(node, Transfer::from_params(&params.read("params")?)?.operation(device)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecMemcpyNodeSetParams(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    params: In<hipMemcpy3DParms>,
) -> hipError_t {
    call(|device| set_in(exec, node, without_pitch_code(device, Transfer::from_params(&params.read("params")?)?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddMemcpyNode1D(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    to: Address,
    from: Address,
    bytes: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| add(node, graph, after, count, Transfer::linear(to, from, bytes, kind)?.operation(device)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphMemcpyNodeSetParams1D(
    node: hipGraphNode_t,
    to: Address,
    from: Address,
    bytes: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| set(node, distinct(device, to, from, bytes, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecMemcpyNodeSetParams1D(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    to: Address,
    from: Address,
    bytes: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| set_in(exec, node, distinct(device, to, from, bytes, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddMemcpyNodeToSymbol(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    symbol: Address,
    from: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| add(node, graph, after, count, to_symbol(device, symbol, from, bytes, offset, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphMemcpyNodeSetParamsToSymbol(
    node: hipGraphNode_t,
    symbol: Address,
    from: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| set(node, to_symbol(device, symbol, from, bytes, offset, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecMemcpyNodeSetParamsToSymbol(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    symbol: Address,
    from: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| set_in(exec, node, to_symbol(device, symbol, from, bytes, offset, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddMemcpyNodeFromSymbol(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    to: Address,
    symbol: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| {
        add(
            node,
            graph,
            after,
            count,
            Transfer::from_symbol(device, to, symbol, bytes, offset, kind)?.operation(device)?,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphMemcpyNodeSetParamsFromSymbol(
    node: hipGraphNode_t,
    to: Address,
    symbol: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| set(node, Transfer::from_symbol(device, to, symbol, bytes, offset, kind)?.operation(device)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecMemcpyNodeSetParamsFromSymbol(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    to: Address,
    symbol: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| {
        set_in(exec, node, Transfer::from_symbol(device, to, symbol, bytes, offset, kind)?.operation(device)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvGraphAddMemcpyNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    params: In<HIP_MEMCPY3D>,
    context: hipCtx_t,
) -> hipError_t {
    call(|device| add(node, graph, after, count, driver(device, params, context)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvGraphExecMemcpyNodeSetParams(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    params: In<HIP_MEMCPY3D>,
    context: hipCtx_t,
) -> hipError_t {
    call(|device| set_in(exec, node, driver(device, params, context)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvGraphMemcpyNodeSetParams(node: hipGraphNode_t, params: In<HIP_MEMCPY3D>) -> hipError_t {
    call(|device| set(node, driver(device, params, 0)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphMemcpyNodeGetParams(node: hipGraphNode_t, params: Out<hipMemcpy3DParms>) -> hipError_t {
    call(|_| params.set("params", note::<Transfer>(node, OperationKind::Copy)?.to_params()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvGraphMemcpyNodeGetParams(node: hipGraphNode_t, params: Out<HIP_MEMCPY3D>) -> hipError_t {
    call(|_| params.set("params", note::<Transfer>(node, OperationKind::Copy)?.to_driver()))
}
