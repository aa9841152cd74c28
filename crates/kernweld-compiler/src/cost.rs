//! A rough model of how long things take, in nanoseconds. It only proposes: executables time what it proposes.

use crate::Target;
use crate::compilation::{Call, Node};
use crate::footprint::{Access, Footprint, UNCOUNTED_TRIPS, coalesce};
use crate::kernel::Analysis;
use crate::kernel::summary::AccessKind;
use kernweld_graph::Launch;
use kernweld_ir::Block;
use std::ops::Range;

/// What it costs to end one launch and start the next.
const LAUNCH: f64 = 750.0;
/// What a round of a while node costs, besides its launches.
pub const ROUND: f64 = 4000.0;
/// From one instruction to the next that depends on it.
const INSTRUCTION: f64 = 2.5;
/// A processor's time for one instruction of one warp.
const ISSUE: f64 = 0.14;
/// A load's latency and a processor's bytes in a nanosecond: for data that can stay on the processor, and for the rest.
const NEAR: (f64, f64) = (100.0, 200.0);
const FAR: (f64, f64) = (350.0, 60.0);
const NEAR_BYTES: f64 = 65536.0;
/// The second-level cache of an H100.
const CACHE_BYTES: u64 = 50 << 20;
/// A kernel this long may need more registers than a block of 1,024 threads leaves it.
pub const HEAVY_INSTRUCTIONS: usize = 400;
/// Barrier 0 is the whole block's.
const NAMED_BARRIERS: u32 = 15;

/// On the CPU: a launch that one worker runs, and one at whose end several meet.
const CPU_LAUNCHES: (f64, f64) = (150.0, 1500.0);
/// On the CPU: one instruction of one warp, and a worker's bytes in a nanosecond.
const CPU_ISSUE: f64 = 0.4;
const CPU_BANDWIDTH: f64 = 40.0;
/// On the CPU, a folded chain's warps take turns at each barrier, and each strides through its own share of the data.
const CPU_FOLDING: f64 = 0.1;

/// Whether nodes touch so much that a launch finds little of it left in the cache from the launch before.
pub fn is_cold(nodes: &[Node]) -> bool {
    coalesce(nodes.iter().flat_map(streamed).collect()).iter().map(|hull| hull.end - hull.start).sum::<u64>()
        > CACHE_BYTES
}

/// The hulls of which a node touches at least about half, unlike a table in which it looks a few things up.
pub fn streamed(node: &Node) -> Vec<Range<u64>> {
    let Some(footprint) = &node.footprint else { return Vec::new() };
    let bounded = || footprint.accesses.iter().filter(|access| access.doubt.is_none());
    let mut hulls = coalesce(bounded().map(|access| access.shape.hull.clone()).collect());
    let mut bytes = vec![0.0; hulls.len()];
    for access in bounded() {
        let moved = |call: &Call| traffic(&call.launch, &call.analysis, footprint, access);
        let index = hulls.partition_point(|hull| hull.end <= access.shape.hull.start).min(hulls.len() - 1);
        bytes[index] += node.call.as_deref().map_or(access.shape.bytes() as f64, moved);
    }
    let mut bytes = bytes.into_iter();
    hulls.retain(|hull| bytes.next().is_some_and(|bytes| 2.0 * bytes >= (hull.end - hull.start) as f64));
    hulls
}

/// How often a thread runs a block, at most.
fn runs(analysis: &Analysis, footprint: &Footprint, block: Block) -> f64 {
    let trips = |index: usize| footprint.trips[index].map_or(UNCOUNTED_TRIPS, |trips| trips.most.into());
    analysis.loops.around(block).map(trips).product()
}

/// About how many distinct bytes an access touches.
fn traffic(launch: &Launch, analysis: &Analysis, footprint: &Footprint, access: &Access) -> f64 {
    let (site, threads) = (&analysis.summary.sites[access.site as usize], launch.block.iter().product::<u32>());
    let blocks: f64 = launch.grid.iter().map(|&size| f64::from(size)).product();
    let each = f64::from(threads.next_multiple_of(32) * site.bytes());
    (access.shape.bytes() as f64).min(runs(analysis, footprint, site.block) * blocks * each)
}

pub fn launch(target: &Target) -> f64 {
    match target {
        Target { sm: Some(_), .. } => LAUNCH,
        Target { processors: 1, .. } => CPU_LAUNCHES.0,
        _ => CPU_LAUNCHES.1,
    }
}

/// The time for so much work, whose longest chain takes `longest`.
pub fn in_parallel(work: f64, longest: f64, target: &Target) -> f64 {
    let share = 1.0 / f64::from(target.processors);
    match target.sm {
        Some(_) => longest.max(work / f64::from(target.processors)),
        // Workers are few, so it matters that the others may idle while one runs the last block.
        None => work * share + longest * CPU_FOLDING.max(1.0 - share),
    }
}

/// Whether so many blocks gain nothing from sharing a launch, and lose by each waiting for the launch before.
pub fn fills_device(blocks: u64, target: &Target) -> bool {
    blocks > 8 * u64::from(target.processors.max(64))
}

/// Whether a launch of so many blocks, each of so many instructions, gains by starting before the one ahead has ended.
/// Every block pays for the wait, and only the first of them gain.
pub fn can_overlap(blocks: u64, instructions: usize, target: &Target) -> bool {
    let discount = if instructions > HEAVY_INSTRUCTIONS { 2 } else { 1 };
    target.has_dependent_launch() && !fills_device(blocks / discount, target)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Processor time, over all blocks.
    pub work: f64,
    /// The time when its blocks are spread over the device. On the CPU, that of one block.
    pub spread: f64,
    /// The same, when its data comes in registers from the step before it.
    pub forwarded: f64,
    /// The time when one block does it all, leaving out the blocks that do nothing.
    pub folded: f64,
    /// How many of its blocks run side by side in that one.
    pub abreast: u32,
}

impl Cost {
    pub fn of(launch: &Launch, analysis: &Analysis, footprint: &Footprint, target: &Target) -> Cost {
        let Analysis { flow, summary, effects, .. } = analysis;
        let runs = |block: Block| runs(analysis, footprint, block);
        let taken = flow.order.iter().filter(|&&block| !flow.is_doomed(block));
        let estimate: f64 = taken.map(|&block| analysis.length(block) as f64 * runs(block)).sum();
        let (longest, instructions) = footprint.instructions.unwrap_or((estimate, estimate));
        let threads = launch.block.iter().product::<u32>().next_multiple_of(32);
        let blocks: f64 = launch.grid.iter().map(|&size| f64::from(size)).product();
        let live = footprint.live_grid.map_or(blocks, |grid| grid.iter().map(|&size| f64::from(size)).product());
        let (mut bytes, mut loads) = (0.0, 0f64);
        for access in &footprint.accesses {
            let site = &summary.sites[access.site as usize];
            bytes += traffic(launch, analysis, footprint, access);
            if access.kind != AccessKind::Write {
                // The assembler overlaps a few iterations' loads.
                loads = loads.max((runs(site.block) / 4.0).max(1.0));
            }
        }
        if target.sm.is_none() {
            let block = f64::from(threads / 32) * instructions * CPU_ISSUE + bytes / blocks / CPU_BANDWIDTH;
            return Cost { work: blocks * block, spread: block, forwarded: block, folded: live * block, abreast: 1 };
        }
        let (load, bandwidth) = if bytes <= NEAR_BYTES { NEAR } else { FAR };
        let latency = longest * INSTRUCTION + loads * load;
        let (issue, rounds) =
            (f64::from(threads / 32) * instructions * ISSUE, (blocks / f64::from(target.processors)).ceil());
        let block_work = issue + bytes / blocks / bandwidth;

        let widest = if analysis.instructions > HEAVY_INSTRUCTIONS { 512 } else { 1024 };
        let barriers = if effects.has_barrier || effects.uses_shared { NAMED_BARRIERS } else { u32::MAX };
        let room = target.shared_bytes / 2 / analysis.shared_bytes(launch.shared_bytes).max(1);
        let abreast = (widest / threads).min(barriers).min(room).min(live as u32).max(1);
        let passes = (live / f64::from(abreast)).ceil();
        Cost {
            work: blocks * block_work,
            spread: latency.max(rounds * block_work),
            forwarded: (longest * INSTRUCTION).max(rounds * issue),
            folded: passes * latency.max(f64::from(abreast) * block_work),
            abreast,
        }
    }
}
