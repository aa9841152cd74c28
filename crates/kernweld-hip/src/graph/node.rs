//! Node handles, and what adding, getting and setting come to for every kind of node.

use super::{get, node_in};
use crate::abi::*;
use crate::error::{Result, invalid, require};
use crate::handle::missing;
use crate::memory::Transfer;
use kernweld::{Graph, Node, Operation, OperationKind, internal};

/// Flipped in a node's bits, so that small numbers and pointers name no node.
const TAG: hipGraphNode_t = 0xa500_0000_0000_0000;

pub(super) fn node_handle(node: Node) -> hipGraphNode_t {
    internal::node_bits(node) ^ TAG
}

/// The node that a handle would name, and the id of its graph.
pub(super) fn unchecked(handle: hipGraphNode_t) -> (u32, Node) {
    (((handle ^ TAG) >> 32) as u32, internal::node_from_bits(handle ^ TAG))
}

/// A node that exists, and its graph.
pub(super) fn locate(handle: hipGraphNode_t) -> Result<(Graph, Node)> {
    let (_, node) = unchecked(handle);
    Ok((internal::graph_of(node).ok_or_else(|| missing(hipErrorInvalidValue, "a node", handle))?, node))
}

pub(super) fn nodes(list: In<hipGraphNode_t>, count: u64, name: &str) -> Result<Vec<Node>> {
    list.map(count, name, |handle| Ok(locate(handle)?.1))
}

pub(crate) fn add(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    operation: Operation,
) -> Result {
    node.give("node", || Ok(node_handle(get(graph)?.add(&operation, &nodes(after, count, "dependencies")?)?)))
}

pub(crate) fn set(node: hipGraphNode_t, operation: Operation) -> Result {
    let (graph, node) = locate(node)?;
    Ok(graph.set(node, &operation)?)
}

pub(crate) fn set_in(exec: hipGraphExec_t, node: hipGraphNode_t, operation: Operation) -> Result {
    let (exec, node) = node_in(exec, node)?;
    let copy_kind = |operation: &Operation| note_on::<Transfer>(operation).map(|transfer| transfer.kind);
    if let Some(new) = copy_kind(&operation)
        && let Some(old) = copy_kind(&internal::executable_operation(&exec.executable, node)?)
    {
        require!(old == new, "in an executable {node} keeps its hipMemcpyKind, which is {old} and not {new}");
    }
    Ok(exec.executable.set(node, &operation)?)
}

/// The operation of a node, which must be of `kind`.
pub(crate) fn operation(node: hipGraphNode_t, kind: OperationKind) -> Result<Operation> {
    let (graph, node) = locate(node)?;
    let operation = graph.operation(node)?;
    require!(operation.kind() == kind, "{node} is of the kind `{}`, not `{kind}`", operation.kind());
    Ok(operation)
}

pub(crate) fn note_on<T: 'static>(operation: &Operation) -> Option<&T> {
    internal::note(operation)?.downcast_ref()
}

/// The parameters that a node of `kind` was given, in HIP's form.
pub(super) fn note<T: Copy + 'static>(node: hipGraphNode_t, kind: OperationKind) -> Result<T> {
    note_on(&operation(node, kind)?).copied().ok_or_else(|| invalid!("the node was not made through the HIP API"))
}
