//! The shape of a kernel's control flow: order, dominators and loops.

use super::flatten::Code;
use crate::Obstacle;
use petgraph::algo::dominators::{Dominators, simple_fast};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, Walker};

const MAX_BLOCKS: usize = 4096;

#[derive(Debug)]
pub struct Cfg {
    /// The reachable blocks, each before its successors except along a loop's back edge.
    pub order: Vec<usize>,
    pub predecessors: Vec<Vec<usize>>,
    /// Outer loops come before the loops inside them.
    pub loops: Vec<Loop>,
    /// The innermost loop around each block.
    pub loop_of: Vec<Option<usize>>,
    pub graph: DiGraph<(), ()>,
    dominators: Dominators<NodeIndex>,
}

#[derive(Debug)]
pub struct Loop {
    pub header: usize,
    /// The blocks that jump back to the header.
    pub latches: Vec<usize>,
    /// In the order of [`Cfg::order`], those of inner loops included.
    pub blocks: Vec<usize>,
    pub parent: Option<usize>,
    pub is_innermost: bool,
}

impl Cfg {
    pub fn new(code: &Code) -> Result<Cfg, Obstacle> {
        let count = code.blocks.len();
        let mut graph = DiGraph::new();
        (0..count).for_each(|_| _ = graph.add_node(()));
        for (from, block) in code.blocks.iter().enumerate() {
            // Reversed, so that a block tends to be followed by the one that it falls through to.
            for to in block.exit.successors().collect::<Vec<_>>().into_iter().rev() {
                graph.add_edge(NodeIndex::new(from), NodeIndex::new(to), ());
            }
        }
        let entry = NodeIndex::new(0);
        let mut order: Vec<_> = DfsPostOrder::new(&graph, entry).iter(&graph).map(NodeIndex::index).collect();
        order.reverse();
        if order.len() > MAX_BLOCKS {
            return Err(Obstacle::TooLarge);
        }
        let mut predecessors = vec![Vec::new(); count];
        for &from in &order {
            code.blocks[from].exit.successors().for_each(|to| predecessors[to].push(from));
        }
        let dominators = simple_fast(&graph, entry);
        let mut cfg = Cfg { order, predecessors, loops: Vec::new(), loop_of: vec![None; count], graph, dominators };
        cfg.find_loops()?;
        Ok(cfg)
    }

    pub fn dominates(&self, above: usize, below: usize) -> bool {
        let mut dominators = self.dominators.dominators(NodeIndex::new(below)).into_iter().flatten();
        dominators.any(|block| block.index() == above)
    }

    /// The loops around a block, innermost first.
    pub fn loops_around(&self, block: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.loop_of[block], |&inner| self.loops[inner].parent)
    }

    fn find_loops(&mut self) -> Result<(), Obstacle> {
        let mut rank = vec![0; self.predecessors.len()];
        self.order.iter().enumerate().for_each(|(position, &block)| rank[block] = position);
        for &header in &self.order {
            let latches: Vec<_> =
                self.predecessors[header].iter().copied().filter(|&from| rank[from] >= rank[header]).collect();
            if latches.is_empty() {
                continue;
            }
            if !latches.iter().all(|&latch| self.dominates(header, latch)) {
                return Err(Obstacle::because_it("has a loop with several entries"));
            }
            let (this, parent) = (Some(self.loops.len()), self.loop_of[header]);
            self.loop_of[header] = this;
            let (mut blocks, mut pending) = (vec![header], latches.clone());
            while let Some(block) = pending.pop() {
                if std::mem::replace(&mut self.loop_of[block], this) != this {
                    blocks.push(block);
                    pending.extend(&self.predecessors[block]);
                }
            }
            blocks.sort_by_key(|&block| rank[block]);
            parent.into_iter().for_each(|parent| self.loops[parent].is_innermost = false);
            self.loops.push(Loop { header, latches, blocks, parent, is_innermost: true });
        }
        Ok(())
    }
}
