//! Graphs: making, editing and asking about them.

mod capture;
mod conditional;
mod control;
mod copy;
mod executable;
mod fill;
mod generic;
mod identity;
mod kernel;
mod memory;
pub(crate) mod node;
mod user_object;

pub(crate) use {
    capture::*, conditional::*, control::*, copy::*, executable::*, fill::*, generic::*, identity::*, kernel::*,
    memory::*, user_object::*,
};

pub(crate) use node::add as add_node;

use crate::abi::*;
use crate::call::call;
use crate::error::{Result, check_flags, failure, require};
use crate::handle::{Table, missing};
use kernweld::{Graph, Node, internal};
use node::{locate, node_handle, nodes};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The graphs that the program owns. It may also hold handles to child graphs, and to graphs being captured.
static OWNED: Table<Owned> = Table::new("a graph that the program owns", hipErrorInvalidValue);

struct Owned {
    _graph: Graph,
    /// True until the graph is destroyed or loses a node. Until then its executables need not ask whether a node still
    /// exists, which is a quarter of the cost of setting one.
    intact: Arc<AtomicBool>,
}

/// A graph's handle is this plus its id.
const TAG: hipGraph_t = 0x4700_0000_0000_0000;

fn handle_of(graph: &Graph) -> hipGraph_t {
    TAG + u64::from(internal::graph_id(graph))
}

fn own(graph: Graph) -> hipGraph_t {
    let handle = handle_of(&graph);
    // A capture may end in a graph that the program owns already.
    if OWNED.find(handle).is_none() {
        OWNED.put(handle, Owned { _graph: graph, intact: Arc::new(true.into()) });
    }
    handle
}

pub(crate) fn get(graph: hipGraph_t) -> Result<Graph> {
    let found = graph.wrapping_sub(TAG).try_into().ok().and_then(internal::graph_by_id);
    found.ok_or_else(|| missing(hipErrorInvalidValue, "a graph", graph))
}

/// Answers a query in the way that the header describes.
fn list(found: impl ExactSizeIterator<Item = Node>, nodes: Out<hipGraphNode_t>, room: u64) -> u64 {
    let length = found.len() as u64;
    nodes.offer_all(found.map(node_handle).chain(std::iter::repeat(0)).take(room as usize));
    if nodes.is_null() { length } else { length.min(room) }
}

fn give_nodes(found: Vec<Node>, nodes: Out<hipGraphNode_t>, count: Out<u64>) -> Result {
    count.set("count", list(found.into_iter(), nodes, count.read("count")?))
}

fn edges(from: In<hipGraphNode_t>, to: In<hipGraphNode_t>, count: u64) -> Result<Vec<(Node, Node)>> {
    Ok(std::iter::zip(nodes(from, count, "from")?, nodes(to, count, "to")?).collect())
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphCreate(graph: Out<hipGraph_t>, flags: u32) -> hipError_t {
    call(|_| graph.give("graph", || check_flags(flags, 0).map(|()| own(Graph::new()))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphDestroy(graph: hipGraph_t) -> hipError_t {
    call(|_| OWNED.take(graph).map(|owned| owned.intact.store(false, Relaxed)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphClone(clone: Out<hipGraph_t>, graph: hipGraph_t) -> hipError_t {
    call(|_| clone.give("clone", || Ok(own(get(graph)?.try_clone()?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeFindInClone(
    found: Out<hipGraphNode_t>,
    original: hipGraphNode_t,
    clone: hipGraph_t,
) -> hipError_t {
    call(|_| found.set("found", node_handle(get(clone)?.find_clone_of(locate(original)?.1)?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphDestroyNode(node: hipGraphNode_t) -> hipError_t {
    call(|_| {
        let (graph, node) = locate(node)?;
        OWNED.find(handle_of(&graph)).inspect(|owned| owned.intact.store(false, Relaxed));
        Ok(graph.remove(node)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddDependencies(
    graph: hipGraph_t,
    from: In<hipGraphNode_t>,
    to: In<hipGraphNode_t>,
    count: u64,
) -> hipError_t {
    call(|_| Ok(get(graph)?.add_edges(&edges(from, to, count)?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphRemoveDependencies(
    graph: hipGraph_t,
    from: In<hipGraphNode_t>,
    to: In<hipGraphNode_t>,
    count: u64,
) -> hipError_t {
    call(|_| Ok(get(graph)?.remove_edges(&edges(from, to, count)?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphGetNodes(graph: hipGraph_t, nodes: Out<hipGraphNode_t>, count: Out<u64>) -> hipError_t {
    call(|_| give_nodes(get(graph)?.nodes(), nodes, count))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphGetRootNodes(graph: hipGraph_t, nodes: Out<hipGraphNode_t>, count: Out<u64>) -> hipError_t {
    call(|_| give_nodes(get(graph)?.roots(), nodes, count))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphGetEdges(
    graph: hipGraph_t,
    from: Out<hipGraphNode_t>,
    to: Out<hipGraphNode_t>,
    count: Out<u64>,
) -> hipError_t {
    call(|_| {
        require!(from.is_null() == to.is_null(), "`from` and `to` must both be null, or neither");
        let (edges, room) = (get(graph)?.edges(), count.read("count")?);
        list(edges.iter().map(|edge| edge.0), from, room);
        count.set("count", list(edges.iter().map(|edge| edge.1), to, room))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeGetDependencies(
    node: hipGraphNode_t,
    nodes: Out<hipGraphNode_t>,
    count: Out<u64>,
) -> hipError_t {
    call(|_| locate(node).and_then(|(graph, node)| give_nodes(graph.dependencies(node)?, nodes, count)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeGetDependentNodes(
    node: hipGraphNode_t,
    nodes: Out<hipGraphNode_t>,
    count: Out<u64>,
) -> hipError_t {
    call(|_| locate(node).and_then(|(graph, node)| give_nodes(graph.dependents(node)?, nodes, count)))
}

/// The flags ask for details, and the drawing always has them.
#[unsafe(no_mangle)]
pub extern "C" fn hipGraphDebugDotPrint(graph: hipGraph_t, path: In<u8>, _flags: u32) -> hipError_t {
    call(|_| {
        let (drawing, path) = (get(graph)?.to_dot(), path.path("path")?);
        std::fs::write(path, drawing)
            .map_err(|error| failure!(hipErrorOperatingSystem, "cannot write {path:?}: {error}"))
    })
}
