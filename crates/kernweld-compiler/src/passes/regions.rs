//! Cuts the graph at its fences: the nodes that may block, such as host callbacks, waits and kernels that poll.
//!
//! The nodes of a region all come after the same fences. So once one of them can start, all of them can finish, and
//! no order that the compiler adds among them, or after all of them, can make the graph wait for ever.

use crate::compilation::{Node, Region, Role, Written};
use kernweld_graph::FlatGraph;
use rustc_hash::FxHashMap;

pub fn cut(graph: &FlatGraph, nodes: &[Node]) -> Vec<Region> {
    // Region 0 follows no fence. A fence's region is followed by the region of the nodes that come after just it.
    let mut regions = vec![Region::default()];
    let mut region_of: Vec<usize> = Vec::with_capacity(nodes.len());
    let mut joins: FxHashMap<Vec<usize>, usize> = FxHashMap::default();
    let is_fence = |node: u32| matches!(nodes[node as usize].role, Role::Fence);
    for node in 0..nodes.len() as u32 {
        let dependencies = graph.dependencies(node);
        let mut follows: Vec<_> =
            dependencies.iter().map(|&it| region_of[it as usize] + usize::from(is_fence(it))).collect();
        follows.retain(|&region| region != 0);
        follows.sort_unstable();
        follows.dedup();
        let mut add = |count: usize| {
            regions.resize_with(regions.len() + count, Region::default);
            regions.len() - count
        };
        let region = match follows[..] {
            _ if is_fence(node) => add(2),
            [] => 0,
            [only] => only,
            _ => *joins.entry(follows).or_insert_with(|| add(1)),
        };
        regions[region].nodes.push(node);
        regions[region].after.extend(dependencies.iter().map(|&it| region_of[it as usize]).filter(|&it| it != region));
        region_of.push(region);
    }
    for region in &mut regions {
        region.after.sort_unstable();
        region.after.dedup();
        region.written = Written::by(region.nodes.iter().map(|&node| &nodes[node as usize]));
    }
    regions
}
