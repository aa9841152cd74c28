//! A kernel's loops, and how they nest.

use super::Flow;
use crate::{Block, Kernel};

#[derive(Debug)]
pub struct Loops {
    /// Outer loops come before the loops inside them.
    pub all: Vec<Loop>,
    innermost: Vec<Option<usize>>,
}

#[derive(Debug)]
pub struct Loop {
    pub header: Block,
    /// The blocks that jump back to the header.
    pub latches: Vec<Block>,
    /// In the order of [`Flow::order`], those of inner loops included.
    pub blocks: Vec<Block>,
    /// The edges that leave it, but for those that lead to a trap.
    pub exits: Vec<(Block, Block)>,
    pub parent: Option<usize>,
    pub is_innermost: bool,
}

impl Loop {
    /// Whether it cannot go round without passing through the block.
    pub fn always_passes(&self, flow: &Flow, block: Block) -> bool {
        self.latches.iter().all(|&latch| flow.dominates(block, latch))
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("has a loop with several entries")]
pub struct Irreducible;

impl Loops {
    pub fn new(kernel: &Kernel, flow: &Flow) -> Result<Loops, Irreducible> {
        let mut loops = Loops { all: Vec::new(), innermost: vec![None; kernel.blocks.len()] };
        for &header in &flow.order {
            let goes_back = |from: &Block| flow.rank(*from) >= flow.rank(header);
            let latches: Vec<_> = flow.predecessors(header).iter().copied().filter(goes_back).collect();
            if !latches.iter().all(|&latch| flow.dominates(header, latch)) {
                return Err(Irreducible);
            }
            if !latches.is_empty() {
                loops.add(kernel, flow, header, latches);
            }
        }
        Ok(loops)
    }

    fn add(&mut self, kernel: &Kernel, flow: &Flow, header: Block, latches: Vec<Block>) {
        let this = Some(self.all.len());
        let parent = std::mem::replace(&mut self.innermost[header.index()], this);
        let (mut blocks, mut pending) = (vec![header], latches.clone());
        while let Some(block) = pending.pop() {
            if std::mem::replace(&mut self.innermost[block.index()], this) != this {
                blocks.push(block);
                pending.extend(flow.predecessors(block));
            }
        }
        blocks.sort_by_key(|&block| flow.rank(block));
        let edges = blocks.iter().flat_map(|&from| flow.ways_on(kernel, from).map(move |to| (from, to)));
        let exits = edges.filter(|edge| self.innermost[edge.1.index()] != this).collect();
        parent.into_iter().for_each(|parent| self.all[parent].is_innermost = false);
        self.all.push(Loop { header, latches, blocks, exits, parent, is_innermost: true });
    }

    pub fn innermost(&self, block: Block) -> Option<usize> {
        self.innermost[block.index()]
    }

    /// The loop that starts at a block.
    pub fn headed_by(&self, block: Block) -> Option<usize> {
        self.innermost(block).filter(|&index| self.all[index].header == block)
    }

    /// The loops around a block, innermost first.
    pub fn around(&self, block: Block) -> impl Iterator<Item = usize> {
        std::iter::successors(self.innermost(block), |&inner| self.all[inner].parent)
    }

    pub fn contains(&self, index: usize, block: Block) -> bool {
        self.around(block).any(|around| around == index)
    }
}
