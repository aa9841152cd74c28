//! Splits each block of a small launch into several, so that its warps use more of the device's processors.
//!
//! A warp stays whole. The kernel has no barrier, no shared memory and no access whose scope is its block, so its warps
//! could not rely on each other, and may run anywhere.

use crate::Target;
use crate::compilation::Node;
use kernweld_ir::{Op, Scope};

/// A shorter kernel is over before a processor's units can hold it up.
const MIN_INSTRUCTIONS: usize = 100;
/// Blocks are split while the device has room for this many to each processor.
const BLOCKS_PER_PROCESSOR: u64 = 2;

/// How many blocks each of the node's becomes.
pub fn factor(node: &Node, target: &Target) -> u32 {
    let Some(call) = node.fusable().filter(|_| target.sm.is_some()) else { return 1 };
    let (analysis, threads) = (&call.analysis, call.launch.block.iter().product::<u32>());
    let is_within_block = |op: &Op| {
        matches!(op, Op::Fence(..)) || op.access().is_some_and(|it| it.is_strong() && it.scope == Scope::Block)
    };
    let is_free = !analysis.effects.has_barrier
        && !analysis.effects.uses_shared
        && !analysis.effects.is_observed
        && !analysis.code.code().any(|it| is_within_block(&it.op));
    let is_long = analysis.instructions >= MIN_INSTRUCTIONS || !analysis.loops.all.is_empty();
    if !is_free || !is_long || !threads.is_multiple_of(32) {
        return 1;
    }
    let room = BLOCKS_PER_PROCESSOR * u64::from(target.processors) / call.blocks();
    1 << room.max(1).ilog2().min((threads / 32).trailing_zeros())
}
