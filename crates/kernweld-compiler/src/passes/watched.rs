//! Keeps the order of the nodes that a polling kernel can watch. One whose code is not understood may poll.
//!
//! A kernel that waits for a flag relies on all that came before the node that sets it, though that node may share no
//! byte with them. So in a region that can run beside such a kernel, every node is taken to touch everything.

use crate::Obstacle;
use crate::compilation::{Node, Region, Role, Written};
use crate::footprint::Footprint;
use std::sync::Arc;

/// With more polling kernels than this, every region is taken to be watched.
const MAX_POLLERS: usize = 1 << 13;

pub fn keep_order(nodes: &mut [Node], regions: &mut [Region]) {
    let polls = |node: &u32| nodes[*node as usize].obstacle.as_ref().is_some_and(Obstacle::may_poll);
    let pollers: Vec<_> = (0..regions.len()).filter(|&index| regions[index].nodes.first().is_some_and(polls)).collect();
    let is_watched = beside_any(regions, &pollers);
    for (region, _) in regions.iter_mut().zip(is_watched).filter(|(_, is_watched)| *is_watched) {
        region.written = Written::default();
        for &node in &region.nodes {
            let node = &mut nodes[node as usize];
            let Some(footprint) = &mut node.footprint else { continue };
            let trips = footprint.trips.clone();
            *footprint = Arc::new(Footprint { everything: Some(Obstacle::Watched), trips, ..Footprint::default() });
            node.limit(Role::InWaves, Obstacle::Watched);
        }
    }
}

/// For each region, whether one of `pollers` is neither before it nor after it.
fn beside_any(regions: &[Region], pollers: &[usize]) -> Vec<bool> {
    let mut is_beside = vec![pollers.len() > MAX_POLLERS; regions.len()];
    for pollers in pollers.chunks(128).filter(|_| pollers.len() <= MAX_POLLERS) {
        let mut before = vec![0u128; regions.len()];
        pollers.iter().enumerate().for_each(|(bit, &poller)| before[poller] = 1 << bit);
        let mut after = before.clone();
        for (index, region) in regions.iter().enumerate() {
            region.after.iter().for_each(|&earlier| before[index] |= before[earlier]);
        }
        for (index, region) in regions.iter().enumerate().rev() {
            region.after.iter().for_each(|&earlier| after[earlier] |= after[index]);
            is_beside[index] |= ((before[index] | after[index]).count_ones() as usize) < pollers.len();
        }
    }
    is_beside
}
