//! Gives each node the launch that it stands for: its own, or for a small copy or fill one of our kernels'.

use crate::compilation::{Call, Node, Role, Use};
use crate::cost::Cost;
use crate::footprint::Footprint;
use crate::kernel::{Analysis, Piece};
use crate::lower::{Lowering, is_answer};
use crate::{Allocation, Kernels, MemoryMap, Obstacle, Options, Target, parallel};
use kernweld_graph::{FlatGraph, FlatNode, Launch, LaunchAttributes, Pitched, Work};
use rustc_hash::FxHashSet;
use std::borrow::Cow;
use std::sync::Arc;

/// Reading a kernel takes about as long as analysing this many accesses.
const READING_EFFORT: usize = 1000;

/// The map with the module variables that `kernels` use. This reads the kernels.
pub fn with_variables(memory: &MemoryMap, kernels: &Kernels) -> MemoryMap {
    let (mut memory, kernels) = (memory.clone(), Vec::from_iter(kernels.values()));
    let codes = parallel::map(&kernels, kernels.len() * READING_EFFORT, |kernel| kernel.code());
    for piece in codes.into_iter().flatten().flat_map(|code| &code.pieces.all) {
        if let Piece::Variable { address, bytes } = *piece
            && memory.holding(&(address..address + bytes)).is_none()
        {
            memory.insert(Allocation { range: address..address + bytes, host_visible: false });
        }
    }
    memory
}

pub fn lower<'a>(
    graph: &'a FlatGraph,
    memory: &MemoryMap,
    target: &Target,
    lowering: Lowering,
) -> Vec<Option<Cow<'a, Launch>>> {
    let is_on_device = |node| Footprint::of_transfer(node, memory).is_none_or(|it| it.everything.is_none());
    let mut launches =
        Vec::from_iter(graph.nodes.iter().map(|node| lowering.launch(node).filter(|_| is_on_device(node))));
    if let Some((launch, last)) = launches.last_mut().zip(graph.nodes.last())
        && target.sm.is_some()
        && ends_with_an_answer(graph, memory)
    {
        *launch = lowering.launch(last);
    }
    launches
}

/// Whether all its other nodes come before a small copy to the host. Only the end of the graph orders that, as it would a kernel.
fn ends_with_an_answer(graph: &FlatGraph, memory: &MemoryMap) -> bool {
    let Some(FlatNode::Work(Work::Copy(copy))) = graph.nodes.last().filter(|_| graph.nodes.len() > 1) else {
        return false;
    };
    let is_on_host = |side: Pitched| memory.holding(&side.span(copy.extent)).map(|it| it.host_visible);
    let followed = || FxHashSet::from_iter((0..graph.nodes.len() as u32).flat_map(|node| graph.dependencies(node)));
    is_answer(copy.extent)
        && [copy.to, copy.from].map(is_on_host) == [Some(true), Some(false)]
        && followed().len() == graph.nodes.len() - 1
}

/// `variants` has the code for each of `launches`.
pub fn nodes<'a>(
    graph: &FlatGraph,
    launches: Vec<Option<Cow<'a, Launch>>>,
    variants: Vec<Result<Arc<Analysis>, Obstacle>>,
    kernels: &Kernels,
    memory: &MemoryMap,
    options: &Options,
) -> Vec<Node<'a>> {
    let node = |(index, (launch, variant)): (u32, (Option<Cow<'a, Launch>>, _))| match (launch, variant) {
        (None, _) => match &graph.nodes[index as usize] {
            FlatNode::Opaque => Node::new(Role::Fence, Some(Obstacle::Opaque)),
            FlatNode::Work(Work::Empty) => Node::new(Role::Empty, None),
            FlatNode::Work(work) if options.lessons.reshaped.contains(&index) => {
                Node::new(Role::Fence, Some(why_reshaped_is_a_fence(work, kernels)))
            }
            FlatNode::Work(_) => Node::new(Role::AsItIs, None),
        },
        (Some(_), Err(why)) => Node::new(Role::Fence, Some(why)),
        (Some(launch), _) if launch.attributes != LaunchAttributes::default() => {
            Node::new(Role::Fence, Some(Obstacle::Attributes))
        }
        (Some(launch), Ok(analysis)) => {
            let doubt = kernels.get(&launch.kernel).and_then(|kernel| kernel.code().ok()?.doubt.clone());
            let role = if doubt.is_some() { Role::AsItIs } else { Role::InChains };
            Node { call: Some(Box::new(call(index, launch, analysis, memory, options))), ..Node::new(role, doubt) }
        }
    };
    (0..).zip(launches.into_iter().zip(variants)).map(node).collect()
}

/// Whatever its shape and its arguments come to be.
fn why_reshaped_is_a_fence(work: &Work, kernels: &Kernels) -> Obstacle {
    let Work::Kernel(launch) = work else { return Obstacle::Reshaped };
    let Some(kernel) = kernels.get(&launch.kernel) else { return Obstacle::NoCode };
    match kernel.code() {
        Err(why) => why.clone(),
        Ok(_) if kernel.may_wait() => Obstacle::Polls,
        Ok(_) if launch.attributes != LaunchAttributes::default() => Obstacle::Attributes,
        Ok(_) => Obstacle::Reshaped,
    }
}

fn call<'a>(
    index: u32,
    launch: Cow<'a, Launch>,
    analysis: Arc<Analysis>,
    memory: &MemoryMap,
    options: &Options,
) -> Call<'a> {
    let is_updated = options.is_updated(index) && !analysis.pieces.are_indexed;
    let classify = |(piece, steers): (Piece, bool)| match () {
        _ if is_updated && options.varies(index, piece) => Use::Varies,
        _ if steers && memory.may_be_address(piece, &launch.args) => Use::Data,
        _ if steers => Use::Shapes,
        _ => Use::Data,
    };
    let uses = analysis.pieces.iter().map(classify).collect();
    Call { launch, analysis, uses, is_updated, arguments: None, cost: Cost::default(), conditions: Vec::new() }
}

/// A fused kernel's parameters are its own, so a node that indexes its arguments reads a copy of them. Returns the copies.
pub fn place_indexed_arguments(nodes: &mut [Node]) -> Vec<u8> {
    let mut copies = Vec::new();
    for call in nodes.iter_mut().flat_map(|node| &mut node.call).filter(|call| call.analysis.pieces.are_indexed) {
        let (start, bytes) = (copies.len(), call.analysis.code.header.argument_bytes as usize);
        call.arguments = Some(start as u32);
        copies.extend(call.launch.args.iter().take(bytes));
        copies.resize(start + bytes.next_multiple_of(16), 0);
    }
    copies
}
