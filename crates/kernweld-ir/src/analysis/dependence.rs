//! How much each value depends on something, through its operands and through the branches that choose it.
//!
//! The levels are the caller's: which threads agree on a value, or whether it depends on loaded data. A branch raises
//! the parameters of the blocks at which its two ways meet. If it decides when a loop ends, it also raises every use,
//! after the loop, of a value from within.

use super::{Flow, Loops};
use crate::{Block, Instruction, Kernel, Value};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Debug)]
pub struct Dependence<L> {
    values: Vec<L>,
    /// For each loop, the level of the branches that end it.
    endings: Vec<L>,
}

/// What one branch decides.
#[derive(Default)]
struct Influence {
    joins: Vec<Block>,
    ended_loops: Vec<usize>,
}

impl<L: Copy + Ord + Default> Dependence<L> {
    /// `result` gives the level of an instruction's results from those of its inputs, and `merged` that of a parameter
    /// from that of a value which it is given. Both are monotonic. A parameter is at least at the level `floor` says.
    pub fn new(
        (kernel, flow, loops): (&Kernel, &Flow, &Loops),
        result: impl Fn(&Instruction, &dyn Fn(Value) -> L) -> L,
        merged: impl Fn(L) -> L,
        floor: impl Fn(Block) -> L,
    ) -> Self {
        let mut this = Dependence {
            values: vec![L::default(); kernel.values.len()],
            endings: vec![L::default(); loops.all.len()],
        };
        let mut influences: FxHashMap<Block, Influence> = FxHashMap::default();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            let mut raise = |known: &mut L, level: L| {
                changed |= level > *known;
                *known = level.max(*known);
            };
            for &block in &flow.order {
                for instruction in kernel.body(block) {
                    let level = result(instruction, &|value| this.at(kernel, loops, value, block));
                    instruction.results.iter().for_each(|result| raise(&mut this.values[result.index()], level));
                }
                for edge in kernel[block].exit.edges() {
                    for (parameter, &value) in kernel[edge.to].parameters.iter().zip(&edge.values) {
                        let level = merged(this.at(kernel, loops, value, edge.to)).max(floor(edge.to));
                        raise(&mut this.values[parameter.index()], level);
                    }
                }
                let level = kernel[block].exit.condition().map(|it| this.at(kernel, loops, it, block));
                if let Some(level) = level.filter(|&level| level > L::default()) {
                    let influence = influences.entry(block).or_insert_with(|| influence(kernel, flow, loops, block));
                    let parameters = influence.joins.iter().flat_map(|&join| &kernel[join].parameters);
                    parameters.for_each(|parameter| raise(&mut this.values[parameter.index()], level));
                    influence.ended_loops.iter().for_each(|&index| raise(&mut this.endings[index], level));
                }
            }
        }
        this
    }

    /// A value's level where it is defined.
    pub fn of(&self, value: Value) -> L {
        self.values[value.index()]
    }

    /// A value's level where `block` uses it.
    pub fn at(&self, kernel: &Kernel, loops: &Loops, value: Value, block: Block) -> L {
        let around = kernel.home(value).into_iter().flat_map(|home| loops.around(home));
        let left = around.take_while(|&index| !loops.contains(index, block));
        left.map(|index| self.endings[index]).fold(self.of(value), L::max)
    }
}

fn influence(kernel: &Kernel, flow: &Flow, loops: &Loops, branch: Block) -> Influence {
    let mut influence = Influence::default();
    let mut edges: Vec<_> = flow.ways_on(kernel, branch).map(|to| (branch, to)).collect();
    let mut around = loops.innermost(branch);
    // Where the ways do not meet within one round of a loop, threads leave it at different times and by any exit.
    while edges.len() > 1 && !meet(kernel, flow, loops, around, &edges, &mut influence.joins) {
        let Some(index) = around else { break };
        influence.ended_loops.push(index);
        (edges, around) = (loops.all[index].exits.clone(), loops.all[index].parent);
        // An exit may leave several loops at once.
        while let (Some(outer), &[(_, only)]) = (around, &edges[..])
            && !loops.contains(outer, only)
        {
            around = loops.all[outer].parent;
        }
    }
    influence
}

/// Follows `edges`, each with a colour of its own, within one round of a loop, and lists the blocks at which colours mix.
/// Says whether all become one before any leaves the loop.
fn meet(
    kernel: &Kernel,
    flow: &Flow,
    loops: &Loops,
    around: Option<usize>,
    edges: &[(Block, Block)],
    joins: &mut Vec<Block>,
) -> bool {
    let mut arrivals: Vec<_> = edges.iter().map(|&edge| (edge, edge)).collect();
    let mut pending = BTreeMap::new();
    let (mut repeats, mut leaves) = (None, false);
    loop {
        for ((from, to), colour) in arrivals.drain(..) {
            let known = match around {
                Some(index) if loops.all[index].header == to => repeats.get_or_insert(colour),
                Some(index) if !loops.contains(index, to) => {
                    leaves = true;
                    continue;
                }
                _ if flow.rank(to) <= flow.rank(from) => continue,
                _ => pending.entry((flow.rank(to), to)).or_insert(colour),
            };
            if *known != colour && *known != (to, to) {
                joins.push(to);
                *known = (to, to);
            }
        }
        let is_last = pending.len() == 1 && repeats.is_none() && !leaves;
        let Some(((_, block), colour)) = pending.pop_first().filter(|_| !is_last) else { return !leaves };
        arrivals.extend(flow.ways_on(kernel, block).map(|to| ((block, to), colour)));
    }
}
