//! The order of a kernel's blocks, and which dominate which.

use crate::{Block, Exit, Kernel};
use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashSet;
use std::ops::Range;

#[derive(Debug)]
pub struct Flow {
    /// The reachable blocks, each before its successors except along a loop's back edge.
    pub order: Vec<Block>,
    ranks: Vec<u32>,
    predecessors: Vec<Vec<Block>>,
    /// The numbers of the blocks that each dominates, in a walk of the dominator tree.
    spans: Vec<Range<u32>>,
    is_doomed: Vec<bool>,
}

impl Flow {
    pub fn new(kernel: &Kernel) -> Flow {
        let (order, count) = (Flow::order_of(kernel), kernel.blocks.len());
        let (mut ranks, mut predecessors) = (vec![u32::MAX; count], vec![Vec::new(); count]);
        for (rank, &from) in (0..).zip(&order) {
            ranks[from.index()] = rank;
            kernel[from].exit.successors().for_each(|to| predecessors[to.index()].push(from));
        }
        let mut is_doomed = vec![false; count];
        for &block in order.iter().rev() {
            let exit = &kernel[block].exit;
            is_doomed[block.index()] = *exit != Exit::Return && exit.successors().all(|to| is_doomed[to.index()]);
        }
        Flow { spans: spans(kernel, &order), order, ranks, predecessors, is_doomed }
    }

    /// Reverse post-order. A branch's earlier block comes first where it can, so sorted blocks stay sorted.
    pub(crate) fn order_of(kernel: &Kernel) -> Vec<Block> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; kernel.blocks.len()]);
        let mut path = vec![Kernel::ENTRY];
        while let Some(&block) = path.last() {
            is_seen[block.index()] = true;
            match kernel[block].exit.successors().filter(|to| !is_seen[to.index()]).max() {
                Some(next) => path.push(next),
                None => order.extend(path.pop()),
            }
        }
        order.reverse();
        order
    }

    /// For each block that can be reached, a bound on the ranks of all that lead to it: its own, or that of the end of the
    /// loops around it.
    pub(crate) fn horizons(&self) -> Vec<Option<u32>> {
        let (mut horizons, mut start, mut end) = (vec![None; self.ranks.len()], 0, 0);
        for (rank, &block) in (0..).zip(&self.order) {
            end = self.predecessors(block).iter().map(|&from| self.rank(from)).fold(end.max(rank), u32::max);
            if end == rank {
                self.order[start..=rank as usize].iter().for_each(|block| horizons[block.index()] = Some(end));
                start = rank as usize + 1;
            }
        }
        horizons
    }

    /// Its place in the order.
    pub fn rank(&self, block: Block) -> u32 {
        self.ranks[block.index()]
    }

    pub fn predecessors(&self, block: Block) -> &[Block] {
        &self.predecessors[block.index()]
    }

    /// The `targets`, and the blocks that lead to them by way of none but those that `passes` allows, themselves included.
    pub fn leading_to(
        &self,
        targets: impl IntoIterator<Item = Block>,
        passes: impl Fn(Block) -> bool,
    ) -> FxHashSet<Block> {
        let (mut found, mut pending) = (FxHashSet::default(), Vec::from_iter(targets));
        while let Some(block) = pending.pop() {
            if found.insert(block) {
                pending.extend(self.predecessors(block).iter().filter(|&&before| passes(before)));
            }
        }
        found
    }

    /// A block dominates itself. One that is unreachable or new dominates nothing, and nothing dominates it.
    pub fn dominates(&self, above: Block, below: Block) -> bool {
        let (above, below) = (self.spans.get(above.index()), self.spans.get(below.index()));
        above.zip(below).is_some_and(|(above, below)| !below.is_empty() && above.contains(&below.start))
    }

    /// Whether every way on from the block ends in a trap.
    pub fn is_doomed(&self, block: Block) -> bool {
        self.is_doomed[block.index()]
    }

    /// For each block, the first after it that a thread which returns is sure to reach, if there is one.
    pub fn meetings(&self, kernel: &Kernel) -> Vec<Option<Block>> {
        let mut reversed = DiGraph::<(), ()>::new();
        kernel.blocks.iter().for_each(|_| _ = reversed.add_node(()));
        let end = reversed.add_node(());
        for &block in &self.order {
            reversed.extend_with_edges(self.ways_on(kernel, block).map(|to| (to.0, block.0)));
            if kernel[block].exit == Exit::Return {
                reversed.add_edge(end, block.0.into(), ());
            }
        }
        let after = simple_fast(&reversed, end);
        let meeting = |block: Block| after.immediate_dominator(block.0.into()).filter(|&it| it != end);
        kernel.block_handles().map(|block| meeting(block).map(|it| Block(it.index() as u32))).collect()
    }

    /// The successors that a launch which succeeds can take.
    pub fn ways_on(&self, kernel: &Kernel, block: Block) -> impl Iterator<Item = Block> {
        kernel[block].exit.successors().filter(|&to| !self.is_doomed(to))
    }
}

fn spans(kernel: &Kernel, order: &[Block]) -> Vec<Range<u32>> {
    let mut graph = DiGraph::<(), ()>::new();
    kernel.blocks.iter().for_each(|_| _ = graph.add_node(()));
    graph
        .extend_with_edges(order.iter().flat_map(|&from| kernel[from].exit.successors().map(move |to| (from.0, to.0))));
    let dominators = simple_fast(&graph, NodeIndex::new(0));
    let parent = |block: Block| dominators.immediate_dominator(block.0.into()).map(NodeIndex::index);

    let mut sizes = vec![1; kernel.blocks.len()];
    for &block in order.iter().rev() {
        parent(block).into_iter().for_each(|parent| sizes[parent] += sizes[block.index()]);
    }
    // Each span grows over its children's as they are placed.
    let (mut spans, mut next) = (vec![0..0; kernel.blocks.len()], vec![0; kernel.blocks.len()]);
    for &block in order {
        let size = sizes[block.index()];
        let start = parent(block).map_or(0, |parent| {
            next[parent] += size;
            next[parent] - size
        });
        (spans[block.index()], next[block.index()]) = (start..start + size, start + 1);
    }
    spans
}
