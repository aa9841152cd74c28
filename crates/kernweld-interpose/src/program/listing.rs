//! Lists a graph's nodes and edges.

use crate::left_alone;
use cudarc::driver::sys::{CUgraph, CUgraphNode};
use kernweld_cuda::call;
use kernweld_cuda::foreign::{edges, nodes};
use kernweld_device::Result;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A larger graph, children included, is left alone, as is a child that lies deeper.
pub const MOST_NODES: usize = 200_000;
pub const MOST_NESTING: usize = 16;

pub struct Listed {
    pub node: CUgraphNode,
    /// As a number, since a newer driver has more of them than `CUgraphNodeType`.
    pub kind: u32,
    /// The places in the list of the nodes that it waits for, each with the port that it waits on. They are in the
    /// driver's order, by which an update pairs the nodes of two graphs.
    pub after: Vec<(usize, u32)>,
}

/// The nodes in a topological order. `seen` counts those of a graph and its children, which must stay within the limit.
///
/// # Safety
/// The graph is live, and no other thread changes it.
pub unsafe fn nodes_in_order(graph: CUgraph, seen: &mut usize) -> Result<Vec<Listed>> {
    // SAFETY: the caller's promise.
    let nodes = unsafe { nodes(graph)? };
    *seen += nodes.len();
    if *seen > MOST_NODES {
        return Err(left_alone(format!("it has over {MOST_NODES} nodes")));
    }
    // SAFETY: the caller's promise.
    let edges = unsafe { edges(graph)? };
    let index_of: FxHashMap<_, _> = nodes.iter().copied().zip(0..).collect();
    let (mut successors, mut after) = (vec![Vec::new(); nodes.len()], vec![Vec::new(); nodes.len()]);
    for (from, to, data) in edges {
        successors[index_of[&from]].push(index_of[&to]);
        after[index_of[&to]].push((index_of[&from], u32::from(data.from_port)));
    }
    let mut unmet = Vec::from_iter(after.iter().map(Vec::len));

    // The order in which the program made the nodes is kept where it can be, since that shows its repeats.
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&index| unmet[index] == 0).map(Reverse).collect();
    let (mut listing, mut places) = (Vec::new(), vec![0; nodes.len()]);
    while let Some(Reverse(index)) = ready.pop() {
        places[index] = listing.len();
        after[index].iter_mut().for_each(|(before, _)| *before = places[*before]);
        for &next in &successors[index] {
            unmet[next] -= 1;
            ready.extend((unmet[next] == 0).then_some(Reverse(next)));
        }
        // SAFETY: it is a node of the graph.
        let (node, kind) = (nodes[index], unsafe { kind_of(nodes[index])? });
        listing.push(Listed { node, kind, after: std::mem::take(&mut after[index]) });
    }
    if listing.len() == nodes.len() { Ok(listing) } else { Err(left_alone("it has a cycle")) }
}

/// # Safety
/// The node is live.
pub unsafe fn kind_of(node: CUgraphNode) -> Result<u32> {
    let mut kind = 0u32;
    // SAFETY: the caller's promise.
    unsafe { call!(cuGraphNodeGetType(node, (&raw mut kind).cast())).map(|()| kind) }
}
