//! The conditional nodes and handles that the program makes. The driver has no way to ask for them afterwards.

use crate::left_alone;
use cudarc::driver::sys::{self, CUDA_CONDITIONAL_NODE_PARAMS, CUgraph, CUgraphConditionalNodeType::*, CUgraphNode};
use kernweld_device::Result;
use kernweld_inspect::recording::Control;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};

/// By the graph or body that they were made in.
static GRAPHS: Mutex<BTreeMap<usize, Made>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Made {
    /// Each with its default value, if it is given one at every launch.
    handles: Vec<(u64, Option<u32>)>,
    /// By their own handles, each with its bodies.
    nodes: BTreeMap<usize, (Control, Vec<usize>)>,
}

pub fn note_handle(graph: usize, handle: u64, default: u32, flags: u32) {
    let default = (flags & sys::CU_GRAPH_COND_ASSIGN_DEFAULT != 0).then_some(default);
    GRAPHS.lock().entry(graph).or_default().handles.push((handle, default));
}

/// # Safety
/// The driver has just added the node with these parameters.
pub unsafe fn note_node(graph: usize, node: usize, params: *const CUDA_CONDITIONAL_NODE_PARAMS) {
    // SAFETY: the caller's promise. The kind is read as a number, since a newer driver may have more.
    let (handle, kind, bodies) = unsafe {
        let bodies = std::slice::from_raw_parts((*params).phGraph_out.cast::<usize>(), (*params).size as usize);
        ((*params).handle, *(&raw const (*params).type_).cast::<u32>(), bodies.to_vec())
    };
    let kinds = [
        (CU_GRAPH_COND_TYPE_IF, Control::If(handle)),
        (CU_GRAPH_COND_TYPE_WHILE, Control::While(handle)),
        (CU_GRAPH_COND_TYPE_SWITCH, Control::Switch(handle)),
    ];
    let mut graphs = GRAPHS.lock();
    let nodes = &mut graphs.entry(graph).or_default().nodes;
    match kinds.into_iter().find(|(known, _)| *known as u32 == kind) {
        Some((_, start)) => nodes.insert(node, (start, bodies)),
        None => nodes.remove(&node),
    };
}

/// The graph is about to be destroyed, with its bodies.
pub fn forget(graph: usize) {
    let (mut graphs, mut doomed) = (GRAPHS.lock(), vec![graph]);
    while let Some(graph) = doomed.pop() {
        doomed.extend(graphs.remove(&graph).into_iter().flat_map(|made| made.nodes.into_values()).flat_map(|it| it.1));
    }
}

/// How a conditional node starts, and its bodies.
pub fn find(graph: CUgraph, node: CUgraphNode) -> Option<(Control, Vec<usize>)> {
    GRAPHS.lock().get(&graph.addr())?.nodes.get(&node.addr()).cloned()
}

/// What each launch of a graph starts with.
pub fn presets(graph: CUgraph) -> Result<Vec<Control>> {
    let (graphs, mut unread) = (GRAPHS.lock(), vec![(graph.addr(), false)]);
    let (mut presets, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some((graph, is_in_loop)) = unread.pop() {
        let Some(Made { handles, nodes }) = graphs.get(&graph) else { continue };
        for &(handle, default) in handles {
            if !seen.insert(handle) {
                return Err(left_alone("two of its conditional handles have one number"));
            } else if is_in_loop && default.is_some() {
                return Err(left_alone("CUDA does not say when a handle that is made in a loop gets its default"));
            }
            presets.extend(default.map(|value| Control::Preset { handle, value }));
        }
        for (start, bodies) in nodes.values() {
            unread.extend(bodies.iter().map(|&body| (body, is_in_loop || matches!(start, Control::While(_)))));
        }
    }
    Ok(presets)
}
