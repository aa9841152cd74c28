//! The numbers by which tools know graphs and nodes.

use super::node::locate;
use super::{EXECUTABLES, get, handle_of};
use crate::abi::*;
use crate::call::call;
use kernweld::internal;

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphGetId(graph: hipGraph_t, id: Out<u32>) -> hipError_t {
    call(|_| id.set("id", internal::graph_id(&get(graph)?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecGetId(exec: hipGraphExec_t, id: Out<u32>) -> hipError_t {
    call(|_| id.set("id", EXECUTABLES.get(exec)?.id))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeGetLocalId(node: hipGraphNode_t, id: Out<u32>) -> hipError_t {
    call(|_| id.set("id", internal::node_bits(locate(node)?.1) as u32))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeGetToolsId(node: hipGraphNode_t, id: Out<u64>) -> hipError_t {
    call(|_| id.set("id", internal::node_bits(locate(node)?.1)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeGetContainingGraph(node: hipGraphNode_t, graph: Out<hipGraph_t>) -> hipError_t {
    call(|_| graph.set("graph", handle_of(&locate(node)?.0)))
}
