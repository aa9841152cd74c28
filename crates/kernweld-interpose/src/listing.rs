//! Lists a graph's nodes and edges.

use crate::left_alone;
use cudarc::driver::sys::{CUgraph, CUgraphNode};
use kernweld_cuda::call;
use kernweld_cuda::foreign::edges;
use kernweld_device::Result;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ptr::null_mut;

/// A larger graph, children included, is left alone, as is a child that lies deeper.
pub const MOST_NODES: usize = 200_000;
pub const MOST_NESTING: usize = 16;

pub struct Listed {
    pub node: CUgraphNode,
    /// As a number, since a newer driver has more of them than `CUgraphNodeType`.
    pub kind: u32,
    /// The places in the list of the nodes that it waits for, each with the port that it waits on.
    pub after: Vec<(usize, u32)>,
}

/// The nodes in a topological order. `seen` counts those of a graph and its children, which must stay within the limit.
///
/// # Safety
/// The graph is live, and no other thread uses it.
pub unsafe fn nodes_in_order(graph: CUgraph, seen: &mut usize) -> Result<Vec<Listed>> {
    // SAFETY: the caller's promise, and the list has room for `count`.
    let (nodes, edges) = unsafe {
        let mut count = 0;
        call!(cuGraphGetNodes(graph, null_mut(), &mut count))?;
        *seen += count;
        if *seen > MOST_NODES {
            return Err(left_alone(format!("it has over {MOST_NODES} nodes")));
        }
        let mut nodes = vec![null_mut(); count];
        if count > 0 {
            call!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count))?;
        }
        (nodes, edges(graph)?)
    };
    let index_of: HashMap<_, _> = nodes.iter().copied().zip(0..).collect();
    let (mut successors, mut unmet) = (vec![Vec::new(); nodes.len()], vec![0; nodes.len()]);
    for (from, to, data) in edges {
        successors[index_of[&from]].push((index_of[&to], u32::from(data.from_port)));
        unmet[index_of[&to]] += 1;
    }

    // The order in which the program made the nodes is kept where it can be, since that shows its repeats.
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&index| unmet[index] == 0).map(Reverse).collect();
    let (mut listing, mut after) = (Vec::new(), vec![Vec::new(); nodes.len()]);
    while let Some(Reverse(index)) = ready.pop() {
        for &(next, port) in &successors[index] {
            after[next].push((listing.len(), port));
            unmet[next] -= 1;
            ready.extend((unmet[next] == 0).then_some(Reverse(next)));
        }
        let (node, mut kind) = (nodes[index], 0u32);
        // SAFETY: it is a node of the graph.
        unsafe { call!(cuGraphNodeGetType(node, (&raw mut kind).cast()))? };
        listing.push(Listed { node, kind, after: std::mem::take(&mut after[index]) });
    }
    if listing.len() == nodes.len() { Ok(listing) } else { Err(left_alone("it has a cycle")) }
}
