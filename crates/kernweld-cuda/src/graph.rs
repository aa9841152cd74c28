//! A DAG of commands as one of the driver's graphs. The context is current in every call.

use crate::context::Context;
use crate::driver::{Handle, call, get};
use crate::garbage::Object;
use crate::memory_ops::{copy_params, fill_params, is_linear};
use crate::module::GpuKernel;
use crate::{launch, pieces};
use cudarc::driver::sys::{
    self, CUgraph_st, CUgraphDependencyType, CUgraphEdgeData, CUgraphExec_st, CUgraphInstantiate_flags, CUgraphNode,
    CUgraphNode_st, CUstream,
};
use kernweld_device::{Command, EdgeKind, Error, KernelRef, LaunchAttributes, Result, Work};
use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::sync::Arc;

const PROGRAMMATIC: CUgraphEdgeData = CUgraphEdgeData {
    from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
    to_port: 0,
    type_: CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
    reserved: [0; 5],
};

pub struct Graph {
    context: Arc<Context>,
    /// Kept because updates name its nodes.
    template: Handle<CUgraph_st>,
    executable: Handle<CUgraphExec_st>,
    /// One for each command.
    nodes: Vec<Node>,
    /// Every kernel that the template or the executable has named, by its handle.
    kernels: HashMap<usize, KernelRef>,
}

struct Node {
    /// The last of the command's pieces.
    handle: Handle<CUgraphNode_st>,
    kind: Kind,
    enabled: bool,
}

/// A node can be updated only to work of the same kind.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Kernel(LaunchAttributes),
    Copy,
    Fill,
    Empty,
    /// Several pieces, which are never updated.
    Pieces,
}

impl Graph {
    pub fn new(context: &Arc<Context>, commands: &[Command<KernelRef>]) -> Result<Graph> {
        let mut graph = Graph {
            context: context.clone(),
            // SAFETY: the context is current.
            template: Handle(unsafe { get!(cuGraphCreate(0))? }),
            executable: Handle(null_mut()),
            nodes: Vec::with_capacity(commands.len()),
            kernels: HashMap::new(),
        };
        let (mut edges, mut full, mut overlapped) = (Vec::new(), Vec::new(), Vec::new());
        for command in commands {
            // The driver refuses an edge given twice. A full one sorts first, and so is the one kept.
            edges.clear();
            edges.extend(
                command
                    .after
                    .iter()
                    .map(|edge| (edge.from, edge.kind == EdgeKind::Dependent && context.driver.has_edge_data())),
            );
            edges.sort_unstable();
            edges.dedup_by_key(|edge| edge.0);
            for &(from, overlaps) in &edges {
                if overlaps { &mut overlapped } else { &mut full }.push(graph.nodes[from as usize].handle.0);
            }
            let (handle, kind) = graph.add(&command.work, &full)?;
            for from in overlapped.drain(..) {
                // SAFETY: both are kernel nodes of the template, and the driver has this function.
                unsafe { call!(cuGraphAddDependencies_v2(graph.template.0, &from, &handle, &PROGRAMMATIC, 1))? };
            }
            full.clear();
            graph.nodes.push(Node { handle: Handle(handle), kind, enabled: true });
        }
        let has_priorities =
            graph.nodes.iter().any(|node| matches!(node.kind, Kind::Kernel(with) if with.priority != 0));
        let flags = if has_priorities {
            CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0.into()
        } else {
            0
        };
        // SAFETY: the template is complete.
        graph.executable = Handle(unsafe { get!(cuGraphInstantiateWithFlags(graph.template.0, flags))? });
        Ok(graph)
    }

    fn keep(&mut self, kernel: &KernelRef) {
        self.kernels.entry(GpuKernel::of(kernel).function.0.addr()).or_insert_with(|| kernel.clone());
    }

    fn add(&mut self, work: &Work<KernelRef>, after: &[CUgraphNode]) -> Result<(CUgraphNode, Kind)> {
        let (graph, context) = (self.template.0, self.context.handle.0);
        // SAFETY: `after` holds distinct nodes of the template, and the driver copies all parameters.
        unsafe {
            match work {
                Work::Kernel(launch) => {
                    self.keep(&launch.kernel);
                    let node = launch::with_params(launch, |params| {
                        get!(cuGraphAddKernelNode_v2(graph, first(after), after.len(), params))
                    })?;
                    for attribute in launch::attributes(launch.attributes, EdgeKind::Full) {
                        call!(cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value))?;
                    }
                    Ok((node, Kind::Kernel(launch.attributes)))
                }
                Work::Copy(copy) => in_turn(&pieces::of_copy(copy), after, Kind::Copy, |piece, after| {
                    get!(cuGraphAddMemcpyNode(graph, first(after), after.len(), &copy_params(piece)?, context))
                }),
                Work::Fill(fill) => in_turn(&pieces::of_fill(fill), after, Kind::Fill, |piece, after| {
                    get!(cuGraphAddMemsetNode(graph, first(after), after.len(), &fill_params(piece), context))
                }),
                Work::Empty => Ok((get!(cuGraphAddEmptyNode(graph, first(after), after.len()))?, Kind::Empty)),
            }
        }
    }

    /// # Safety
    /// The stream is live, and the memory that the commands touch stays so until they have run.
    pub unsafe fn enqueue(&mut self, stream: CUstream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuGraphLaunch(self.executable.0, stream)) }
    }

    pub fn update(&mut self, command: u32, work: &Work<KernelRef>) -> Result<bool> {
        let Node { handle: Handle(node), kind, enabled } = self.nodes[command as usize];
        let (executable, context) = (self.executable.0, self.context.handle.0);
        // SAFETY: the node is the template's and of the kind that each call needs, and the driver copies all parameters.
        let outcome = unsafe {
            match (kind, work) {
                (Kind::Empty, Work::Empty) => return Ok(true),
                (Kind::Kernel(_) | Kind::Copy | Kind::Fill, Work::Empty) => Ok(()),
                (Kind::Kernel(attributes), Work::Kernel(launch)) if attributes == launch.attributes => {
                    self.keep(&launch.kernel);
                    launch::with_params(launch, |params| {
                        call!(cuGraphExecKernelNodeSetParams_v2(executable, node, params))
                    })
                }
                (Kind::Copy, Work::Copy(copy)) => match &pieces::of_copy(copy)[..] {
                    [piece] if is_linear(piece.extent) => {
                        call!(cuGraphExecMemcpyNodeSetParams(executable, node, &copy_params(piece)?, context))
                    }
                    _ => return Ok(false),
                },
                (Kind::Fill, Work::Fill(fill)) => match &pieces::of_fill(fill)[..] {
                    [piece] => call!(cuGraphExecMemsetNodeSetParams(executable, node, &fill_params(piece), context)),
                    _ => return Ok(false),
                },
                _ => return Ok(false),
            }
        };
        let enable = !matches!(work, Work::Empty);
        let switch = |()| match enable == enabled {
            true => Ok(()),
            // SAFETY: it is a kernel, copy or fill node of the template.
            false => unsafe { call!(cuGraphNodeSetEnabled(executable, node, enable.into())) },
        };
        match outcome.and_then(switch) {
            Ok(()) => {
                self.nodes[command as usize].enabled = enable;
                Ok(true)
            }
            // Which changes the driver takes depends on the resources that it gave the node.
            Err(Error::Driver(_) | Error::Unsupported(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// The driver wants null for an empty list.
fn first(nodes: &[CUgraphNode]) -> *const CUgraphNode {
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

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: both are ours alone, and the driver lets launches in flight finish.
        unsafe {
            if !self.executable.0.is_null() {
                self.context.discard(Object::Executable(self.executable));
            }
            self.context.discard(Object::Graph(self.template));
        }
    }
}
