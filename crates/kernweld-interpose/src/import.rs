//! Reads a graph back from the driver as a flat graph, in which whatever is not understood is opaque.

use crate::function::Finder;
use crate::left_alone;
use crate::listing::{Listed, MOST_NESTING, nodes_in_order};
use crate::node::Reader;
use crate::session::Session;
use cudarc::driver::sys::{self, CUgraph, CUgraph_st, CUgraphNode, CUgraphNode_st, CUgraphNodeType::*};
use kernweld_compiler::{Obstacle, Plan};
use kernweld_cuda::driver::Handle;
use kernweld_cuda::{call, get};
use kernweld_device::{Result, Work};
use kernweld_exec::foreign::Subject;
use kernweld_graph::{FlatGraph, FlatNode};
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Arc;

pub struct Imported {
    /// A clone, since the program may change or destroy its own.
    pub graph: OwnedGraph,
    pub subject: Arc<Subject>,
    /// The clone's nodes that stay, by their index in the flat graph.
    pub kept: BTreeMap<u32, Handle<CUgraphNode_st>>,
    /// Its nodes that a plan replaces.
    pub replaced: Vec<Handle<CUgraphNode_st>>,
    /// Kernels, copies, fills and others, children's included.
    pub nodes: usize,
    /// How many nodes stay for each reason.
    why_kept: BTreeMap<String, usize>,
}

pub struct OwnedGraph(pub Handle<CUgraph_st>);

impl OwnedGraph {
    /// # Safety
    /// As for `edges`.
    pub unsafe fn clone_of(original: CUgraph) -> Result<OwnedGraph> {
        let why = "the driver cannot clone it, as with allocation, free, conditional or device-updatable nodes";
        // SAFETY: the caller's promise.
        let clone = unsafe { get!(cuGraphClone(original)) }.map_err(|error| left_alone(format!("{why} ({error})")))?;
        Ok(OwnedGraph(Handle(clone)))
    }
}

impl Drop for OwnedGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours alone.
        unsafe { sys::cuGraphDestroy(self.0.0) };
    }
}

/// A graph's nodes in a topological order, each with the earlier ones that it waits for.
type Listing = Vec<(CUgraphNode, Item, Vec<usize>)>;

enum Item {
    Work(Work),
    Child(Listing),
    Kept(String),
}

struct Lister<'a, 'f> {
    reader: Reader<'a, 'f>,
    nodes: usize,
}

impl Lister<'_, '_> {
    /// # Safety
    /// As for `edges`.
    unsafe fn list(&mut self, graph: CUgraph, depth: usize) -> Result<Listing> {
        let mut listing = Listing::new();
        // SAFETY: the caller's promise.
        for Listed { node, kind, after } in unsafe { nodes_in_order(graph, &mut self.nodes)? } {
            // A dependent launch may always wait in full, but a kernel that waits only for another to start may not.
            if after.iter().any(|&(_, port)| port > sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC) {
                return Err(left_alone("one of its kernels waits only for another to start"));
            }
            // SAFETY: it is a node of the graph.
            let item = unsafe { self.item(node, kind, depth)? };
            listing.push((node, item, after.into_iter().map(|(before, _)| before).collect()));
        }
        Ok(listing)
    }

    /// # Safety
    /// The node is live.
    unsafe fn item(&mut self, node: CUgraphNode, kind: u32, depth: usize) -> Result<Item> {
        // SAFETY: the caller's promise.
        unsafe {
            let is = |known: sys::CUgraphNodeType| kind == known as u32;
            let work = if is(CU_GRAPH_NODE_TYPE_KERNEL) {
                self.reader.kernel(node)
            } else if is(CU_GRAPH_NODE_TYPE_MEMCPY) {
                self.reader.copy(node)
            } else if is(CU_GRAPH_NODE_TYPE_MEMSET) {
                self.reader.fill(node)
            } else if is(CU_GRAPH_NODE_TYPE_EMPTY) {
                Ok(Work::Empty)
            } else if is(CU_GRAPH_NODE_TYPE_GRAPH) && depth < MOST_NESTING {
                let mut child = null_mut();
                call!(cuGraphChildGraphNodeGetGraph(node, &mut child))?;
                let listing = self.list(child, depth + 1)?;
                let kept =
                    listing.iter().find_map(|(_, item, _)| if let Item::Kept(why) = item { Some(why) } else { None });
                return Ok(kept
                    .map(|why| Item::Kept(format!("a child graph that holds {why}")))
                    .unwrap_or(Item::Child(listing)));
            } else {
                Err(left_alone("a host, event or other node that runs no code of the program's on the GPU"))
            };
            Ok(work.map_or_else(|why| Item::Kept(why.to_string()), Item::Work))
        }
    }
}

/// # Safety
/// As for [`compile_graph`](crate::compile_graph).
pub unsafe fn import(
    session: &Session,
    graph: OwnedGraph,
    has_priorities: bool,
    find: &mut Finder,
) -> Result<Imported> {
    let mut lister = Lister { reader: Reader::new(session, has_priorities, find), nodes: 0 };
    // SAFETY: the caller's promise, and the graph is ours alone.
    let listing = unsafe { lister.list(graph.0.0, 0)? };

    let (mut flat, mut kept, mut replaced, mut why_kept) =
        (FlatGraph::default(), BTreeMap::new(), Vec::new(), BTreeMap::new());
    for ((node, item, _), index) in listing.iter().zip(expand(&listing, None, &mut flat)) {
        if let Item::Kept(why) = item {
            kept.insert(index, Handle(*node));
            *why_kept.entry(why.clone()).or_insert(0) += 1;
        } else {
            replaced.push(Handle(*node));
        }
    }
    let nodes = flat.nodes.iter().filter(|&node| *node != FlatNode::Work(Work::Empty)).count();
    let subject = Arc::new(Subject::new(&session.engine, flat, lister.reader.kernels));
    Ok(Imported { graph, subject, kept, replaced, nodes, why_kept })
}

/// Appends a listing whose roots wait for `entry`, and returns the flat node that ends each item.
fn expand(listing: &Listing, entry: Option<u32>, flat: &mut FlatGraph) -> Vec<u32> {
    let join = |flat: &mut FlatGraph, nodes: Vec<u32>| match nodes[..] {
        [only] => only,
        _ => flat.push(FlatNode::Work(Work::Empty), nodes),
    };
    let mut ends: Vec<u32> = Vec::with_capacity(listing.len());
    for (_, item, after) in listing {
        let mut after: Vec<u32> =
            after.iter().map(|&before| ends[before]).chain(entry.filter(|_| after.is_empty())).collect();
        after.sort_unstable();
        after.dedup();
        ends.push(match item {
            Item::Work(work) => flat.push(FlatNode::Work(work.clone()), after),
            Item::Kept(_) => flat.push(FlatNode::Opaque, after),
            Item::Child(child) if child.is_empty() => flat.push(FlatNode::Work(Work::Empty), after),
            Item::Child(child) => {
                let entry = (!after.is_empty()).then(|| join(flat, after));
                let mut leaves = Vec::from_iter(expand(child, entry, flat).into_iter().map(Some));
                child.iter().flat_map(|(_, _, after)| after).for_each(|&before| leaves[before] = None);
                join(flat, leaves.into_iter().flatten().collect())
            }
        });
    }
    ends
}

impl Imported {
    /// Why nodes are left alone, or limit fusion in `plan`.
    pub fn reasons(&self, plan: Option<&Plan>) -> Vec<String> {
        let nodes = |count: usize| format!("{count} {}", if count == 1 { "node" } else { "nodes" });
        let kept = self.why_kept.iter().map(|(why, &count)| format!("{} left alone: {why}", nodes(count)));
        let obstacles = plan.into_iter().flat_map(|plan| &plan.report.obstacles);
        let obstacles = obstacles.filter(|(why, _)| *why != Obstacle::Opaque);
        kept.chain(obstacles.map(|(why, at)| format!("{} fused less or not at all: {why}", nodes(at.len())))).collect()
    }
}
