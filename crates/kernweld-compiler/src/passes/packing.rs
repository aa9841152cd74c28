//! Lets each block of a large launch of a light kernel run several of its blocks in turn.
//!
//! Such a launch spends much of its time starting blocks. Blocks may run in any order, so one after another is right.
//! The kernel has no barriers and no shared memory, so a thread can go on to its next block without waiting.

use crate::Target;
use crate::compilation::{Node, Role};

/// A longer kernel hides the start of its blocks.
const LIGHT_INSTRUCTIONS: usize = 60;
/// On an H100, a five-point stencil runs slower with either 2 or 8.
const MOST_PACKED: u32 = 4;
/// Each processor keeps at least this many threads to run, or the last blocks would leave the device idle.
const THREADS_LEFT: u64 = 2048;

/// How many of the node's blocks one block runs.
pub fn factor(node: &Node, target: &Target) -> u32 {
    let Some(call) = node.fusable() else { return 1 };
    let (analysis, launch) = (&call.analysis, &call.launch);
    let is_light = analysis.instructions <= LIGHT_INSTRUCTIONS && analysis.loops.all.is_empty();
    let is_free = node.role == Role::InChains && !analysis.effects.has_barrier && !analysis.effects.uses_shared;
    if target.sm.is_none() || !is_light || !is_free {
        return 1;
    }
    let threads = call.blocks().saturating_mul(launch.block.iter().product::<u32>().into());
    let spare = threads / (THREADS_LEFT * u64::from(target.processors));
    1 << spare.clamp(1, MOST_PACKED.min(launch.grid[0]).into()).ilog2()
}
