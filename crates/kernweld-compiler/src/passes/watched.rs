//! Keeps the order of the nodes that a polling kernel can watch.
//!
//! A kernel that waits for a flag relies on all that came before the node that sets it, though that node may share no
//! byte with them. So in a region that can run beside such a kernel, every node is taken to touch everything.

use super::nodes::{Node, Role};
use super::regions::{Region, Written};
use crate::footprint::Footprint;
use crate::kernel::instruction::is_strong;
use crate::{Kernel, Kernels, Obstacle};
use kernweld_graph::{FlatGraph, FlatNode, Work};
use kernweld_ptx::{Instruction, Operand, Symbol};
use std::sync::Arc;

/// With more polling kernels than this, every region is taken to be watched.
const MAX_POLLERS: usize = 1 << 13;

pub fn keep_order(graph: &FlatGraph, kernels: &Kernels, nodes: &mut [Node], regions: &mut [Region]) {
    let polling: Vec<_> = kernels.iter().filter(|(_, kernel)| may_poll(kernel)).map(|(id, _)| id).collect();
    let polls = |node: &u32| match &graph.nodes[*node as usize] {
        FlatNode::Work(Work::Kernel(launch)) => polling.binary_search(&&launch.kernel).is_ok(),
        _ => false,
    };
    let pollers: Vec<_> = (0..regions.len()).filter(|&index| regions[index].nodes.first().is_some_and(polls)).collect();
    let is_watched = beside_any(regions, &pollers);
    for (region, _) in regions.iter_mut().zip(is_watched).filter(|(_, is_watched)| *is_watched) {
        region.written = Written::default();
        for &node in &region.nodes {
            let Node { role, footprint: Some(footprint), obstacle } = &mut nodes[node as usize] else { continue };
            let trips = footprint.trips.clone();
            *footprint = Arc::new(Footprint { accesses: Err(Obstacle::Watched), trips, check: None });
            *obstacle = Some(Obstacle::Watched);
            if let Role::Fusable(fusable) = role {
                fusable.can_chain = false;
            }
        }
    }
}

/// A kernel that could not be analysed is judged by its instructions alone.
fn may_poll(kernel: &Kernel) -> bool {
    let body = |name: &str| kernel.module.function(name)?.body.as_ref();
    let has_body =
        |operand: &Operand| matches!(operand, Operand::Symbol(Symbol::Global(name), _) if body(name).is_some());
    let sees_others = |instruction: &Instruction| match instruction.opcode.as_str() {
        "ld" => is_strong(instruction),
        "call" => instruction.operands.iter().any(has_body),
        opcode => matches!(opcode, "atom" | "membar" | "nanosleep"),
    };
    match kernel.analysis() {
        Ok(_) => false,
        Err(Obstacle::Polls) => true,
        Err(_) => body(&kernel.name).is_some_and(|body| body.instructions().any(sees_others)),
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
