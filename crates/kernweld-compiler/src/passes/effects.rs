//! Brings a library's kernel inside its region, where the call that launched it has said what it touches.
//!
//! It then runs as it is, after just the nodes that it conflicts with. The kernels of one call all write that call's output,
//! so they keep their order, as do calls that share a workspace. What the call says is not all that is heeded: a word of the
//! kernel's arguments that points anywhere else is taken to write the whole of that allocation.
//!
//! A node that updates reshape, and that cannot block, comes inside too and touches everything. As a fence it would change
//! what its neighbours know, and so their code, which would have to be assembled while the program waits for its plan.

use crate::compilation::{Node, Role};
use crate::footprint::Footprint;
use crate::kernel::summary::AccessKind::{Read, Write};
use crate::{Effects, MemoryMap, Obstacle, Options};
use std::sync::Arc;

pub fn apply(nodes: &mut [Node], options: &Options, memory: &MemoryMap) {
    for node in nodes.iter_mut().filter(|node| node.obstacle == Some(Obstacle::Reshaped)) {
        let footprint = Footprint { everything: Some(Obstacle::Reshaped), ..Footprint::default() };
        (node.role, node.footprint) = (Role::AsItIs, Some(Arc::new(footprint)));
    }
    for (&index, call) in options.computations.iter() {
        if let Some(footprint) = call.effects.as_ref().and_then(|effects| footprint(effects, &call.words, memory)) {
            let node = &mut nodes[index as usize];
            (node.role, node.footprint) = (Role::AsItIs, Some(Arc::new(footprint)));
        }
    }
}

/// `None` unless all of it is plain memory of the device's.
fn footprint(effects: &Effects, words: &[u64], memory: &MemoryMap) -> Option<Footprint> {
    let reads = effects.reads.iter().map(|range| (Read, range.clone()));
    let mut ranges = Vec::from_iter(reads.chain(effects.writes().map(|range| (Write, range.clone()))));
    ranges.retain(|(_, range)| !range.is_empty());
    for &word in words {
        let is_named = ranges.iter().any(|(_, range)| (range.start..=range.end).contains(&word));
        if let Some(allocation) = memory.holding(&(word..word.saturating_add(1))).filter(|_| !is_named) {
            ranges.push((Write, allocation.range.clone()));
        }
    }
    let is_plain = ranges.iter().all(|(_, range)| memory.holding(range).is_some_and(|it| !it.host_visible));
    // A handle's address is the host's, so it stands for a workspace that nothing else can name.
    ranges.extend(effects.own_workspace.map(|handle| (Write, handle..handle + 1)));
    is_plain.then(|| Footprint::of_ranges(ranges))
}
