//! Runs a while whose body is small inside one block, in place of a conditional node.
//!
//! Its markers have cut the graph, so its body is a region, and is planned as for one round. That region becomes one
//! folded chain, whose kernel [goes round](crate::emit::repeat) as new launches of it would.

use crate::compilation::{Node, Region, Role};
use crate::{Options, cost};
use kernweld_graph::BranchKind;

/// A longer chain would be cut into several launches.
const MAX_INSTRUCTIONS: usize = 3000;

pub fn absorb(nodes: &mut [Node], regions: &mut [Region], options: &Options) {
    let mut region_of = vec![0; nodes.len()];
    for (index, region) in regions.iter().enumerate() {
        region.nodes.iter().for_each(|&node| region_of[node as usize] = index);
    }
    let whiles = options.branchings.iter().filter(|it| it.kind == BranchKind::While && !it.body(0).is_empty());
    for branching in whiles.filter(|_| options.target.sm.is_some()) {
        let region = &mut regions[region_of[branching.body(0).start as usize]];
        if region.nodes.iter().copied().eq(branching.body(0))
            && region.checks.is_empty()
            && pays(nodes, region, options)
        {
            region.repeats_while = Some(branching.word);
            for &marker in &branching.markers {
                nodes[marker as usize] = Node { role: Role::Fence, ..Node::absorbed() };
            }
        }
    }
}

/// Whether one block can run the region, and would be done before a round of a conditional node with a launch for it.
fn pays(nodes: &[Node], region: &Region, options: &Options) -> bool {
    let members = || region.nodes.iter().map(|&node| &nodes[node as usize]).filter(|node| node.role != Role::Empty);
    let calls = || members().flat_map(|node| node.fusable());
    let folded: f64 = calls().map(|call| call.cost.folded).sum();
    let apart: f64 = calls().map(|call| call.cost.spread).sum();
    members().all(|node| node.role == Role::InChains)
        && (1..=MAX_INSTRUCTIONS).contains(&calls().map(|call| call.analysis.instructions).sum())
        && folded <= apart + cost::launch(&options.target) + cost::ROUND
}
