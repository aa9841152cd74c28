//! A program's graph, and plans built into clones of it.
//!
//! A node that a plan leaves alone stays the very node that it was, with every attribute. Only its edges are made anew.

use crate::context::{Context, as_callback};
use crate::device::Gpu;
use crate::driver::{Handle, call, get};
use crate::graph::Graph;
use crate::module::GpuKernel;
use crate::prebuilt::{Form, GpuPrebuilt};
use crate::template::Template;
use cudarc::driver::sys::{
    self, CUgraph, CUgraph_st, CUgraphEdgeData, CUgraphExec, CUgraphNode, CUgraphNode_st, CUuserObject_flags,
    CUuserObjectRetain_flags,
};
use kernweld_device::{Command, Edge, EdgeKind, Error, KernelRef, Original, Prebuilt, Result, Work};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

/// A clone of a graph that the program may go on to change or destroy.
pub struct OwnedGraph(pub Handle<CUgraph_st>);

impl OwnedGraph {
    /// # Safety
    /// The graph is live, and no other thread uses it.
    pub unsafe fn clone_of(original: CUgraph) -> Result<OwnedGraph> {
        let why = "the driver cannot clone it, as with allocation, free, conditional or device-updatable nodes";
        // SAFETY: the caller's promise.
        let clone = unsafe { get!(cuGraphClone(original)) };
        clone.map(|clone| OwnedGraph(Handle(clone))).map_err(|error| Error::Unsupported(format!("{why} ({error})")))
    }
}

impl Drop for OwnedGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours alone.
        unsafe { sys::cuGraphDestroy(self.0.0) };
    }
}

/// How a graph's nodes lie in the flat graph that was read from it. Nodes inside its children have no part in this.
#[derive(Default)]
pub struct Layout {
    pub all: Vec<Handle<CUgraphNode_st>>,
    /// The nodes that are one flat node each, by its index.
    pub by_index: BTreeMap<u32, Handle<CUgraphNode_st>>,
    pub opaque: BTreeSet<u32>,
    /// The opaque nodes that are single kernels, which a dependent launch can follow.
    pub kernels: BTreeSet<u32>,
    /// For each kernel whose only edge in is a dependent launch, the kernel that it follows.
    pub overlaps: BTreeMap<u32, u32>,
    /// Whether the executable obeys each node's priority.
    pub has_priorities: bool,
}

pub struct OriginalGraph {
    context: Arc<Context>,
    /// The driver does not lock graphs.
    graph: Mutex<Template>,
    layout: Layout,
    whole: Arc<dyn Prebuilt>,
    alone: OnceLock<Result<BTreeMap<u32, Arc<dyn Prebuilt>>>>,
}

/// # Safety
/// The graph is live, and no other thread uses it.
pub unsafe fn edges(graph: CUgraph) -> Result<Vec<(CUgraphNode, CUgraphNode, CUgraphEdgeData)>> {
    // SAFETY: the caller's promise, each list has room for `count`, and zero is valid for an edge's data.
    unsafe {
        let mut count = 0;
        call!(cuGraphGetEdges_v2(graph, null_mut(), null_mut(), null_mut(), &mut count))?;
        let (mut from, mut to, mut data) =
            (vec![null_mut(); count], vec![null_mut(); count], vec![std::mem::zeroed(); count]);
        if count > 0 {
            call!(cuGraphGetEdges_v2(graph, from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count))?;
        }
        Ok(from.into_iter().zip(to).zip(data).map(|((from, to), data)| (from, to, data)).collect())
    }
}

/// A clone of `source` that has no edges and only the `wanted` of `all` its nodes, and their handles in it.
///
/// # Safety
/// The context is current, and the nodes are distinct ones of `source`.
unsafe fn clone_only(
    source: &Template,
    all: impl Iterator<Item = CUgraphNode>,
    wanted: &[CUgraphNode],
) -> Result<(Template, Vec<CUgraphNode>)> {
    // SAFETY: the caller's promise, and the clone is ours alone.
    unsafe {
        let graph = get!(cuGraphClone(source.handle.0))?;
        let mut clone = Template::owning(&source.context, Handle(graph), true);
        clone.has_priorities = source.has_priorities;
        let find = |node: CUgraphNode| get!(cuGraphNodeFindInClone(node, graph));
        let is_wanted: HashSet<_> = wanted.iter().collect();
        let unwanted: Vec<_> = all.filter(|node| !is_wanted.contains(node)).map(find).collect::<Result<_>>()?;
        let found = wanted.iter().copied().map(find).collect::<Result<_>>()?;
        unwanted.into_iter().try_for_each(|node| call!(cuGraphDestroyNode(node)))?;
        for (from, to, data) in edges(graph)? {
            call!(cuGraphRemoveDependencies_v2(graph, &from, &to, &data, 1))?;
        }
        Ok((clone, found))
    }
}

impl OriginalGraph {
    /// # Safety
    /// `layout` describes `graph`, and `executable` does what that does. It is live whenever [`Original::whole`] is run.
    pub unsafe fn new(gpu: &Gpu, graph: OwnedGraph, layout: Layout, executable: CUgraphExec) -> OriginalGraph {
        let (context, handle) = (gpu.context.clone(), std::mem::ManuallyDrop::new(graph).0);
        // SAFETY: the graph was ours, and has just been let go of.
        let mut graph = unsafe { Template::owning(&context, handle, true) };
        graph.has_priorities = layout.has_priorities;
        let whole = GpuPrebuilt::unnamed(&context, Form::Lent(Handle(executable)));
        OriginalGraph { context, graph: Mutex::new(graph), layout, whole, alone: OnceLock::new() }
    }

    /// The node that a command runs just as it is.
    fn unchanged(&self, command: &Command<KernelRef>) -> Option<u32> {
        let [node] = command.nodes[..] else { return None };
        let is_same = match &command.work {
            Work::Empty => self.layout.opaque.contains(&node),
            Work::Kernel(launch) => GpuKernel::of(&launch.kernel).is_foreign(),
            Work::Copy(_) | Work::Fill(_) => false,
        };
        (is_same && self.layout.by_index.contains_key(&node)).then_some(node)
    }

    fn rewrite(&self, mut commands: Vec<Command<KernelRef>>) -> Result<Template> {
        let unchanged: Vec<_> = commands.iter().map(|command| self.unchanged(command)).collect();
        let only_nodes: Vec<_> =
            commands.iter().map(|it| it.nodes.first().copied().filter(|_| it.nodes.len() == 1)).collect();
        for (command, node) in commands.iter_mut().zip(&unchanged) {
            let follows_other =
                |edge: &&mut Edge| unchanged[edge.from as usize].is_some_and(|it| !self.layout.kernels.contains(&it));
            command.after.iter_mut().filter(follows_other).for_each(|edge| edge.kind = EdgeKind::Full);
            // A fused kernel before an opaque node ends its region, so it lets nothing start early. Any other may.
            let is_opaque = node.is_some_and(|node| self.layout.opaque.contains(&node));
            let stands_for = if is_opaque { &only_nodes } else { &unchanged };
            if let Some(&overlapped) = node.and_then(|node| self.layout.overlaps.get(&node))
                && let [edge] = &mut command.after[..]
                && stands_for[edge.from as usize] == Some(overlapped)
            {
                edge.kind = EdgeKind::Dependent;
            }
        }
        let wanted: Vec<_> = unchanged.iter().flatten().map(|node| self.layout.by_index[node].0).collect();
        self.context.enter()?;
        // SAFETY: the context is current, each node has one command at most, and the clone has no edges.
        unsafe {
            let (mut clone, found) =
                clone_only(&self.graph.lock(), self.layout.all.iter().map(|node| node.0), &wanted)?;
            let mut found = found.into_iter();
            let present: Vec<_> = unchanged.iter().map(|node| node.and_then(|_| found.next())).collect();
            clone.add_around(clone.handle.0, &commands, &[], &present)?;
            Ok(clone)
        }
    }

    fn instantiate(&self, graph: Template) -> Result<Arc<dyn Prebuilt>> {
        Ok(GpuPrebuilt::unnamed(&self.context, Form::Graph(Graph::instantiate(graph, Vec::new())?)))
    }

    /// A graph for each opaque node. Halving takes far fewer steps than cloning the whole for each would.
    fn split(&self) -> Result<BTreeMap<u32, Arc<dyn Prebuilt>>> {
        let indices = Vec::from_iter(self.layout.opaque.iter().copied());
        let nodes: Vec<_> = indices.iter().map(|index| self.layout.by_index[index].0).collect();
        self.context.enter()?;
        // SAFETY: the context is current, and each graph is given with its own nodes.
        unsafe {
            let opaque = clone_only(&self.graph.lock(), self.layout.all.iter().map(|node| node.0), &nodes)?;
            let (mut unsplit, mut singles) = (vec![opaque], Vec::new());
            while let Some((graph, nodes)) = unsplit.pop() {
                if nodes.len() <= 1 {
                    singles.push(self.instantiate(graph)?);
                    continue;
                }
                let (first, second) = nodes.split_at(nodes.len() / 2);
                for half in [second, first] {
                    unsplit.push(clone_only(&graph, nodes.iter().copied(), half)?);
                }
            }
            Ok(indices.into_iter().zip(singles).collect())
        }
    }

    /// A graph for the program to own. It owns its kernels and `tables`, as do its clones, executables and launches.
    pub fn export(&self, commands: Vec<Command<KernelRef>>, tables: impl Send + 'static) -> Result<CUgraph> {
        type Owned = Box<dyn Send>;
        unsafe extern "C" fn destroy(owned: *mut c_void) {
            // SAFETY: it is the box made below, and the driver calls this once.
            as_callback(|| drop(unsafe { Box::from_raw(owned.cast::<Owned>()) }));
        }
        let (graph, kernels) = self.rewrite(commands)?.disown();
        let owned = Box::into_raw(Box::<Owned>::new(Box::new((kernels, tables))));
        let (unordered, moved) = (
            CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
            CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE,
        );
        // SAFETY: the graph takes over the object's one reference. On a failure the object leaks, and nothing names it.
        unsafe {
            get!(cuUserObjectCreate(owned.cast(), Some(destroy), 1, unordered as u32))
                .and_then(|object| call!(cuGraphRetainUserObject(graph, object, 1, moved as u32)))
                .inspect_err(|_| drop(call!(cuGraphDestroy(graph))))
                .map(|()| graph)
        }
    }
}

impl Original for OriginalGraph {
    fn whole(&self) -> &Arc<dyn Prebuilt> {
        &self.whole
    }

    fn prebuild(&self, commands: Vec<Command<KernelRef>>) -> Result<Arc<dyn Prebuilt>> {
        self.instantiate(self.rewrite(commands)?)
    }

    fn alone(&self, node: u32) -> Result<Arc<dyn Prebuilt>> {
        let all = self.alone.get_or_init(|| self.split()).as_ref().map_err(Error::clone)?;
        all.get(&node).cloned().ok_or_else(|| Error::Driver(format!("node {node} is not opaque")))
    }
}
