//! Adds commands to one of the driver's graphs. The context is current in every call.

use crate::context::Context;
use crate::driver::{Handle, call, get};
use crate::garbage::Object;
use crate::memory_ops::{copy_params, fill_params, is_unpinned};
use crate::module::GpuKernel;
use crate::staging::Staging;
use crate::{launch, pieces};
use cudarc::driver::sys::{
    self, CUgraph, CUgraph_st, CUgraphDependencyType, CUgraphEdgeData, CUgraphNode, CUgraphNode_st,
};
use indexmap::IndexMap;
use kernweld_device::{Command, EdgeKind, KernelRef, LaunchAttributes, Result, Transfer, Work};
use std::collections::HashMap;
use std::ptr::null;
use std::sync::Arc;

const PROGRAMMATIC: CUgraphEdgeData = CUgraphEdgeData {
    from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
    to_port: 0,
    type_: CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
    reserved: [0; 5],
};

type Edges = Vec<(CUgraphNode, EdgeKind)>;

/// A graph that has not been instantiated, and what its nodes name.
pub struct Template {
    pub context: Arc<Context>,
    pub handle: Handle<CUgraph_st>,
    pub has_priorities: bool,
    pub has_conditionals: bool,
    /// Whether dependent launches overlap, or are given full edges.
    overlaps: bool,
    /// By their handles.
    kernels: HashMap<usize, KernelRef>,
    stagings: Vec<Arc<Staging>>,
}

pub struct Node {
    /// The last of the command's pieces.
    pub handle: Handle<CUgraphNode_st>,
    pub kind: Kind,
    pub enabled: bool,
}

/// A node can be updated only to work of the same kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Kernel(LaunchAttributes),
    Copy,
    Fill,
    Empty,
    /// Several pieces, or a node that CUDA code made. Neither is ever updated.
    Pieces,
}

impl Template {
    pub fn new(context: &Arc<Context>, overlaps: bool) -> Result<Template> {
        // SAFETY: the context is current, and the new graph is ours.
        unsafe { Ok(Template::owning(context, Handle(get!(cuGraphCreate(0))?), overlaps)) }
    }

    /// # Safety
    /// The graph is the caller's to give.
    pub unsafe fn owning(context: &Arc<Context>, handle: Handle<CUgraph_st>, overlaps: bool) -> Template {
        let overlaps = overlaps && context.driver.has_edge_data();
        Template {
            context: context.clone(),
            handle,
            has_priorities: false,
            has_conditionals: false,
            overlaps,
            kernels: HashMap::new(),
            stagings: Vec::new(),
        }
    }

    /// Lets go of the graph, and returns what must outlive it.
    pub fn disown(&mut self) -> (CUgraph, Vec<KernelRef>) {
        assert!(self.stagings.is_empty(), "a graph that is given away copies no unpinned memory");
        (std::mem::take(&mut self.handle.0), self.kernels.drain().map(|(_, kernel)| kernel).collect())
    }

    pub fn keep(&mut self, kernel: &KernelRef) {
        self.kernels.entry(GpuKernel::of(kernel).function.0.addr()).or_insert_with(|| kernel.clone());
    }

    /// Adds a DAG whose roots wait for `after`, and returns a node for each command.
    ///
    /// # Safety
    /// `graph` is this template or a body within it, and `after` holds distinct nodes of `graph`.
    pub unsafe fn add_all(
        &mut self,
        graph: CUgraph,
        commands: &[Command<KernelRef>],
        after: &[CUgraphNode],
    ) -> Result<Vec<Node>> {
        let mut nodes: Vec<Node> = Vec::with_capacity(commands.len());
        for command in commands {
            let edges = match &command.after[..] {
                [] => Vec::from_iter(after.iter().map(|&node| (node, EdgeKind::Full))),
                edges => Vec::from_iter(edges.iter().map(|edge| (nodes[edge.from as usize].handle.0, edge.kind))),
            };
            // SAFETY: the caller's promise, and the rest are nodes added here.
            let (handle, kind) = unsafe { self.add_after(graph, &command.work, edges)? };
            nodes.push(Node { handle: Handle(handle), kind, enabled: true });
        }
        Ok(nodes)
    }

    /// The nodes to wait for in full, and those to overlap.
    fn part(&self, edges: Edges) -> (Vec<CUgraphNode>, Vec<CUgraphNode>) {
        // The driver refuses an edge given twice.
        let mut kinds = IndexMap::<_, bool>::with_capacity(edges.len());
        for (node, kind) in edges {
            *kinds.entry(node).or_insert(true) &= kind == EdgeKind::Dependent && self.overlaps;
        }
        let those = |wanted| kinds.iter().filter(|(_, overlaps)| **overlaps == wanted).map(|(&node, _)| node).collect();
        (those(false), those(true))
    }

    /// # Safety
    /// `graph` is this template or a body within it, and has the edges' nodes. A dependent edge joins two kernels.
    pub unsafe fn add_after(
        &mut self,
        graph: CUgraph,
        work: &Work<KernelRef>,
        edges: Edges,
    ) -> Result<(CUgraphNode, Kind)> {
        let (full, overlapped) = self.part(edges);
        // SAFETY: the caller's promise.
        unsafe {
            let (node, kind) = self.add(graph, work, &full)?;
            join(graph, &overlapped, node, &PROGRAMMATIC).map(|()| (node, kind))
        }
    }

    /// Gives edges to a node of `graph` that has none.
    ///
    /// # Safety
    /// As for `add_after`.
    pub unsafe fn connect(&self, graph: CUgraph, edges: Edges, node: CUgraphNode) -> Result<()> {
        let (full, overlapped) = self.part(edges);
        // SAFETY: the caller's promise.
        unsafe { join(graph, &full, node, null()).and_then(|()| join(graph, &overlapped, node, &PROGRAMMATIC)) }
    }

    /// # Safety
    /// As for `add_all`.
    pub unsafe fn add(
        &mut self,
        graph: CUgraph,
        work: &Work<KernelRef>,
        after: &[CUgraphNode],
    ) -> Result<(CUgraphNode, Kind)> {
        let (context, as_kernel) = (self.context.handle.0, self.context.as_kernel(work));
        if let Some(kernel) = as_kernel {
            // SAFETY: the caller's promise.
            return unsafe { self.add(graph, &kernel, after) };
        }
        // SAFETY: the caller's promise. The driver copies all parameters, and a staging outlives the graph's launches.
        unsafe {
            let copy_after = |copy: &Transfer, after: &[CUgraphNode]| {
                in_turn(&pieces::of_copy(copy), after, Kind::Copy, |piece, after| {
                    get!(cuGraphAddMemcpyNode(graph, first(after), after.len(), &copy_params(piece)?, context))
                })
            };
            match work {
                Work::Kernel(launch) => {
                    self.keep(&launch.kernel);
                    self.has_priorities |= launch.attributes.priority != 0;
                    let node = launch::with_params(launch, |params| {
                        get!(cuGraphAddKernelNode_v2(graph, first(after), after.len(), params))
                    })?;
                    for attribute in launch::attributes(launch.attributes, EdgeKind::Full) {
                        call!(cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value))?;
                    }
                    Ok((node, Kind::Kernel(launch.attributes)))
                }
                Work::Copy(copy) if is_unpinned(copy.from.address)? => {
                    let (staging, rest) = Staging::new(&self.context, copy)?;
                    let params = self.stagings.push_mut(staging).host_node();
                    let staged = get!(cuGraphAddHostNode(graph, first(after), after.len(), &params))?;
                    Ok((
                        rest.map_or(Ok(staged), |rest| copy_after(&rest, &[staged]).map(|(last, _)| last))?,
                        Kind::Pieces,
                    ))
                }
                Work::Copy(copy) => copy_after(copy, after),
                Work::Fill(fill) => in_turn(&pieces::of_fill(fill), after, Kind::Fill, |piece, after| {
                    get!(cuGraphAddMemsetNode(graph, first(after), after.len(), &fill_params(piece), context))
                }),
                Work::Empty => Ok((get!(cuGraphAddEmptyNode(graph, first(after), after.len()))?, Kind::Empty)),
            }
        }
    }
}

/// # Safety
/// The nodes are distinct ones of `graph`, and `data` is null or suits them.
unsafe fn join(graph: CUgraph, from: &[CUgraphNode], to: CUgraphNode, data: *const CUgraphEdgeData) -> Result<()> {
    // SAFETY: the caller's promise.
    from.iter().try_for_each(|from| unsafe { call!(cuGraphAddDependencies_v2(graph, from, &to, data, 1)) })
}

/// The nodes of those `commands` that no other waits for.
pub fn leaves(commands: &[Command<KernelRef>], nodes: &[Node]) -> Vec<CUgraphNode> {
    let mut leaves = Vec::from_iter(nodes.iter().map(|node| Some(node.handle.0)));
    commands.iter().flat_map(|command| &command.after).for_each(|edge| leaves[edge.from as usize] = None);
    leaves.into_iter().flatten().collect()
}

/// The driver wants null for an empty list.
pub fn first(nodes: &[CUgraphNode]) -> *const CUgraphNode {
    if nodes.is_empty() { null() } else { nodes.as_ptr() }
}

/// Adds a node for each piece, one after another.
fn in_turn<T>(
    pieces: &[T],
    after: &[CUgraphNode],
    kind: Kind,
    add: impl Fn(&T, &[CUgraphNode]) -> Result<CUgraphNode>,
) -> Result<(CUgraphNode, Kind)> {
    let last = pieces[1..].iter().try_fold(add(&pieces[0], after)?, |before, piece| add(piece, &[before]))?;
    Ok((last, if pieces.len() == 1 { kind } else { Kind::Pieces }))
}

impl Template {
    /// # Safety
    /// It is this graph or an executable of it, and is not used again.
    pub unsafe fn discard(&self, object: Object) {
        let object = if self.has_conditionals { Object::WithMemory(Box::new(object)) } else { object };
        // SAFETY: the caller's promise.
        unsafe { self.context.discard(object) }
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        // SAFETY: all of it is ours alone, and no new launch can name it.
        unsafe {
            if !self.handle.0.is_null() {
                self.discard(Object::Graph(self.handle));
            }
            self.stagings.drain(..).for_each(|staging| self.context.discard(Object::Staging(staging)));
        }
    }
}
