//! Lets the nodes of a small if or switch test its word themselves, so that they fuse like any others.
//!
//! No node of its bodies writes the word, so each finds what the conditional node would have. Its markers become empty
//! nodes, and keep their edges. A node that may not run is taken to read the word and to touch its whole footprint.

use crate::compilation::{Choice, Condition, Node, Role};
use crate::kernel::summary::AccessKind;
use crate::{Allocation, MemoryMap, Options};
use kernweld_graph::BranchKind;

/// A node that does not run still takes some time: most of a launch's, unless it is small enough to join a chain.
/// A conditional node takes that of about eight launches.
const MAX_NODES: usize = 256;
const MAX_LARGE_NODES: usize = 8;
const SMALL_THREADS: u64 = 1024;
/// It takes longer than that to start so many blocks.
const MAX_BLOCKS: u64 = 4096;
/// On the CPU, a conditional node takes no longer than a launch.
const MAX_CPU_BLOCKS: u64 = 32;

pub fn absorb(nodes: &mut [Node], options: &Options, memory: &MemoryMap) {
    let most_blocks = if options.target.sm.is_some() { MAX_BLOCKS } else { MAX_CPU_BLOCKS };
    let mut inner_first: Vec<_> = options.branchings.iter().filter(|it| it.kind != BranchKind::While).collect();
    inner_first.sort_by_key(|branching| branching.span().len());
    for branching in inner_first {
        let word = Condition { word: branching.word, test: Choice::NotZero }.bytes();
        let is_on_device = matches!(memory.holding(&word), Some(Allocation { host_visible: false, .. }));
        let members = || branching.span().filter(|it| !branching.markers.contains(it)).map(|it| &nodes[it as usize]);
        let leaves_word = |node: &Node| {
            let mut writes = node.footprint.iter().flat_map(|it| &it.accesses).filter(|it| it.kind != AccessKind::Read);
            !node.touches_everything()
                && writes.all(|it| it.shape.hull.end <= word.start || word.end <= it.shape.hull.start)
        };
        let can_test = |node: &Node| node.role == Role::Empty || node.fusable().is_some() && leaves_word(node);
        if !is_on_device
            || branching.span().len() > MAX_NODES
            || !members().all(can_test)
            || !is_small(members(), most_blocks)
        {
            continue;
        }
        for body in 0..branching.markers.len() - 1 {
            let test = match (branching.kind, body) {
                (BranchKind::If, 0) => Choice::NotZero,
                (BranchKind::If, _) => Choice::Equal(0),
                _ => Choice::Equal(body as u32),
            };
            for node in branching.body(body) {
                let calls = nodes[node as usize].call.iter_mut();
                calls.for_each(|call| call.conditions.push(Condition { word: word.start, test }));
            }
        }
        branching.markers.iter().for_each(|&marker| nodes[marker as usize] = Node::absorbed());
    }
}

fn is_small<'a>(nodes: impl Iterator<Item = &'a Node<'a>>, most_blocks: u64) -> bool {
    let (mut large, mut blocks) = (0, 0u64);
    for (node, call) in nodes.flat_map(|node| Some((node, node.fusable()?))) {
        let threads = call.blocks().saturating_mul(call.launch.block.iter().product::<u32>().into());
        large += usize::from(node.role < Role::InChains || threads > SMALL_THREADS);
        blocks = blocks.saturating_add(call.blocks());
    }
    large <= MAX_LARGE_NODES && blocks <= most_blocks
}
