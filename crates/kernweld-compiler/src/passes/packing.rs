//! Lets each block of a large launch of a light kernel run several of its blocks in turn.
//!
//! Such a launch spends much of its time starting blocks. Blocks may run in any order, so one after another is right.
//! The kernel has no barriers and no shared memory, so a thread can go on to its next block without waiting.

use super::nodes::Fusable;
use crate::Target;

/// A longer kernel hides the start of its blocks.
const LIGHT_INSTRUCTIONS: usize = 60;
/// On an H100, a five-point stencil runs slower with either 2 or 8.
const MOST_PACKED: u32 = 4;
/// Each processor keeps at least this many threads to run, or the last blocks would leave the device idle.
const THREADS_LEFT: u64 = 2048;

/// How many of the node's blocks one block runs.
pub fn factor(node: &Fusable, target: &Target) -> u32 {
    let (analysis, launch) = (&node.analysis, &node.launch);
    let is_light = analysis.code.instructions <= LIGHT_INSTRUCTIONS && analysis.cfg.loops.is_empty();
    let is_free = node.can_chain && !analysis.traits.has_barrier && !analysis.traits.uses_shared;
    if target.sm.is_none() || !is_light || !is_free {
        return 1;
    }
    let threads = node.blocks().saturating_mul(launch.block.iter().product::<u32>().into());
    let spare = threads / (THREADS_LEFT * u64::from(target.processors));
    1 << spare.clamp(1, MOST_PACKED.min(launch.grid[0]).into()).ilog2()
}
