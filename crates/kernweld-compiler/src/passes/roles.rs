//! Decides how freely each node may be fused, and what it costs.

use crate::compilation::{Call, Node, Role};
use crate::cost::Cost;
use crate::{MemoryMap, Obstacle, Target};
use kernweld_ir::analysis::Convergence;
use kernweld_ir::{Class, Instruction, Op};

pub fn assign(nodes: &mut [Node], memory: &MemoryMap, target: &Target) {
    for node in nodes {
        let Some(footprint) = node.footprint.clone() else { continue };
        if let Some(why) = &footprint.everything {
            // Others can see its accesses, and a barrier does not order those as the end of a launch does.
            let is_seen = matches!(why, Obstacle::Observed | Obstacle::HostMemory);
            node.limit(if is_seen { Role::InWaves } else { Role::InChains }, why.clone());
        }
        // Within one kernel, two mappings of a page are not coherent.
        let may_alias = |why: &&Obstacle| match why {
            Obstacle::UnknownPointer => true,
            Obstacle::UnknownIndex => !memory.is_mapped_once,
            _ => false,
        };
        if let Some(why) = footprint.accesses.iter().flat_map(|access| &access.doubt).filter(may_alias).min() {
            node.limit(Role::InWaves, why.clone());
        }
        let Some(call) = &mut node.call else {
            node.limit(Role::AsItIs, Obstacle::LargeTransfer);
            continue;
        };
        call.cost = Cost::of(&call.launch, &call.analysis, &footprint, target);
        if let Some((role, why)) = limit(call, target).or(footprint.vague_read().map(|why| (Role::InChains, why))) {
            node.limit(role, why);
        }
        node.footprint.take_if(|_| node.role == Role::Fence);
    }
}

fn limit(Call { launch, analysis, .. }: &Call, target: &Target) -> Option<(Role, Obstacle)> {
    let (effects, threads) = (&analysis.effects, launch.block.iter().product::<u32>());
    let is_convergent = match analysis.convergence {
        Convergence::Always => true,
        Convergence::InWholeWarps => launch.block[0].is_multiple_of(32),
        Convergence::Unknown => false,
    };
    let meets = effects.has_barrier || effects.uses_shared;
    let is_among_own_lanes = |exchange: &Instruction| {
        let lanes = exchange.operands.last().and_then(|&lanes| analysis.code.constant(lanes));
        matches!(exchange.op, Op::Shuffle(_) | Op::Vote(_) | Op::WarpSync)
            && lanes.is_some_and(|lanes| threads < 32 && lanes >> threads == 0)
    };
    let exchanges_with_others = effects.has_warp_exchange
        && !analysis.code.code().filter(|it| it.op.class() == Class::Warp).all(is_among_own_lanes);
    let needs_whole_warps = exchanges_with_others || effects.has_reduction || threads > 32 && meets;
    Some(match () {
        // A GPU's memory cannot be read after a trap, but the CPU's can.
        _ if effects.may_trap && target.sm.is_none() => (Role::Fence, Obstacle::Traps),
        _ if analysis.shared_bytes(launch.shared_bytes) > target.shared_bytes => (Role::AsItIs, Obstacle::SharedMemory),
        _ if effects.needs_own_block => (Role::InWaves, Obstacle::OwnBlock),
        _ if !is_convergent => (Role::InWaves, Obstacle::Divergence),
        _ if needs_whole_warps && !threads.is_multiple_of(32) => (Role::InWaves, Obstacle::PartialWarp),
        _ => return None,
    })
}
