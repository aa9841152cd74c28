//! Nodes that give the device no work of their own: empty, host, child graph, event record and event wait.

use super::node::{add, locate, note, set, set_in};
use super::{get, handle_of};
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, invalid, require};
use crate::event::{self, EventNote};
use kernweld::{Operation, OperationKind, internal};
use std::sync::Arc;

pub(crate) fn host_operation(params: hipHostNodeParams) -> Result<Operation> {
    let function = params.r#fn.ok_or_else(|| invalid!("the host function is null"))?;
    Ok(internal::annotate(Operation::host(move || function(params.userData)), Arc::new(params)))
}

pub(super) fn child_operation(child: hipGraph_t) -> Result<Operation> {
    Ok(Operation::child(&get(child)?)?)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddEmptyNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
) -> hipError_t {
    call(|_| add(node, graph, after, count, Operation::empty()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddHostNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    params: In<hipHostNodeParams>,
) -> hipError_t {
    call(|_| add(node, graph, after, count, host_operation(params.read("params")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphHostNodeSetParams(node: hipGraphNode_t, params: In<hipHostNodeParams>) -> hipError_t {
    call(|_| set(node, host_operation(params.read("params")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecHostNodeSetParams(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    params: In<hipHostNodeParams>,
) -> hipError_t {
    call(|_| set_in(exec, node, host_operation(params.read("params")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphHostNodeGetParams(node: hipGraphNode_t, params: Out<hipHostNodeParams>) -> hipError_t {
    call(|_| params.set("params", note(node, OperationKind::Host)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddChildGraphNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    child: hipGraph_t,
) -> hipError_t {
    call(|_| add(node, graph, after, count, child_operation(child)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecChildGraphNodeSetParams(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    child: hipGraph_t,
) -> hipError_t {
    call(|_| set_in(exec, node, child_operation(child)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphChildGraphNodeGetGraph(node: hipGraphNode_t, child: Out<hipGraph_t>) -> hipError_t {
    call(|_| {
        let (graph, node) = locate(node)?;
        require!(internal::note(&graph.operation(node)?).is_none(), "{node} is not a child graph");
        child.set("child", handle_of(&internal::child_graph(&graph, node)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddEventRecordNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    event: hipEvent_t,
) -> hipError_t {
    call(|_| add(node, graph, after, count, event::record(event)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphEventRecordNodeSetEvent(node: hipGraphNode_t, event: hipEvent_t) -> hipError_t {
    call(|_| set(node, event::record(event)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecEventRecordNodeSetEvent(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    event: hipEvent_t,
) -> hipError_t {
    call(|_| set_in(exec, node, event::record(event)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphEventRecordNodeGetEvent(node: hipGraphNode_t, event: Out<hipEvent_t>) -> hipError_t {
    call(|_| event.set("event", note::<EventNote>(node, OperationKind::Record)?.0))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddEventWaitNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    event: hipEvent_t,
) -> hipError_t {
    call(|_| add(node, graph, after, count, event::wait(event)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphEventWaitNodeSetEvent(node: hipGraphNode_t, event: hipEvent_t) -> hipError_t {
    call(|_| set(node, event::wait(event)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecEventWaitNodeSetEvent(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    event: hipEvent_t,
) -> hipError_t {
    call(|_| set_in(exec, node, event::wait(event)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphEventWaitNodeGetEvent(node: hipGraphNode_t, event: Out<hipEvent_t>) -> hipError_t {
    call(|_| event.set("event", note::<EventNote>(node, OperationKind::Wait)?.0))
}
