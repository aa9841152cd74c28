//! Drops what a guarded instruction leaves in its register where its guard fails, if nothing can then use it.
//!
//! `@p op r` is `r = p ? new : old`, and `old` is often the leftover of something unrelated. Each value gets the
//! conditions that hold wherever it matters: those common to all its uses. A select on one of them is not needed.
//! A condition is only kept across an edge if it was made before the block that the edge leads to, so it is never
//! mistaken for that of another turn of a loop.

use super::{close, one, operands};
use kernweld_ir::analysis::Flow;
use kernweld_ir::*;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

const MOST_FACTS: usize = 12;

/// Conditions of selects, each with what it is known to be.
type Facts = SmallVec<[(Value, bool); 4]>;

struct Analysis<'a> {
    kernel: &'a Kernel,
    flow: Flow,
    conditions: FxHashSet<Value>,
    /// What holds in each block.
    in_block: Vec<Facts>,
    /// What holds wherever each value matters, or `None` if no use of it has been seen.
    needed: Vec<Option<Facts>>,
}

pub fn drop_leftovers(kernel: &Kernel) -> Kernel {
    let conditions = kernel.code().filter(|it| it.op == Op::Select).map(|select| select.operands[0]).collect();
    let (in_block, needed) = (vec![Facts::new(); kernel.blocks.len()], vec![None; kernel.values.len()]);
    let mut analysis = Analysis { kernel, flow: Flow::new(kernel), conditions, in_block, needed };
    analysis.follow_branches();
    analysis.follow_uses();
    let instruction = |ir: &mut Builder, visit: Visit| match analysis.only_side(visit.old) {
        Some(side) => one(visit.operands[side]),
        None => visit.keep(ir),
    };
    rewrite(kernel, instruction, close)
}

impl Analysis<'_> {
    /// Adds that a condition has this value, and what follows for its parts.
    fn with(&self, mut facts: Facts, condition: Value, holds: bool) -> Facts {
        let mut pending = vec![(condition, holds)];
        for _ in 0..MOST_FACTS {
            let Some(fact @ (condition, holds)) = pending.pop() else { break };
            if self.conditions.contains(&condition) && !facts.contains(&fact) {
                facts.insert(0, fact);
            }
            let parts = operands(self.kernel, condition, if holds { Binary::And } else { Binary::Or });
            pending.extend(parts.into_iter().flatten().map(|part| (part, holds)));
            pending.extend(self.kernel.complemented(condition).map(|inner| (inner, !holds)));
        }
        facts.truncate(MOST_FACTS);
        facts
    }

    fn on_edge(&self, from: Block, to: Block) -> Facts {
        let facts = self.in_block[from.index()].clone();
        match &self.kernel[from].exit {
            Exit::Branch(condition, [yes, _]) => self.with(facts, *condition, yes.to == to),
            _ => facts,
        }
    }

    fn is_made_before(&self, condition: Value, block: Block) -> bool {
        self.kernel.home(condition).is_some_and(|home| home != block && self.flow.dominates(home, block))
    }

    fn follow_branches(&mut self) {
        for &block in &self.flow.order {
            let entries = self.flow.predecessors(block).iter().filter(|&&from| !self.flow.dominates(block, from));
            let mut facts = entries.map(|&from| self.on_edge(from, block)).reduce(common).unwrap_or_default();
            facts.retain(|fact| self.is_made_before(fact.0, block));
            self.in_block[block.index()] = facts;
        }
    }

    fn follow_uses(&mut self) {
        let kernel = self.kernel;
        for block in self.flow.order.clone().into_iter().rev() {
            for edge in kernel[block].exit.edges() {
                self.pass(block, edge);
            }
            let here = self.in_block[block.index()].clone();
            kernel[block].exit.condition().into_iter().for_each(|condition| self.need(condition, here.clone()));
            for &inst in kernel[block].body.iter().rev() {
                self.instruction(&kernel[inst], &here);
            }
        }
    }

    fn pass(&mut self, from: Block, edge: &Edge) {
        let (on_edge, is_forward) = (self.on_edge(from, edge.to), self.flow.rank(edge.to) > self.flow.rank(from));
        for (&value, parameter) in edge.values.iter().zip(&self.kernel[edge.to].parameters) {
            let later = if is_forward { self.needed[parameter.index()].clone() } else { Some(Facts::new()) };
            if let Some(mut later) = later {
                later.retain(|fact| self.is_made_before(fact.0, edge.to));
                self.need(value, joined(later, &on_edge));
            }
        }
    }

    fn instruction(&mut self, instruction: &Instruction, here: &Facts) {
        let facts = match &instruction.results[..] {
            [result] if instruction.op.is_pure() => self.needed[result.index()].clone(),
            _ => Some(Facts::new()),
        };
        let Some(facts) = facts.map(|facts| joined(facts, here)) else { return };
        match (&instruction.op, &instruction.operands[..], instruction.guard) {
            (Op::Select, operands, _) if let Some(side) = self.only_side(instruction) => {
                self.need(operands[side], facts)
            }
            (Op::Select, &[condition, yes, no], _) => {
                self.need(yes, self.with(facts.clone(), condition, true));
                self.need(no, self.with(facts.clone(), condition, false));
                self.need(condition, facts);
            }
            (_, operands, guard) => {
                let guarded = guard.map_or(facts.clone(), |guard| self.with(facts.clone(), guard, true));
                operands.iter().for_each(|&operand| self.need(operand, guarded.clone()));
                guard.into_iter().for_each(|guard| self.need(guard, facts.clone()));
            }
        }
    }

    fn need(&mut self, value: Value, facts: Facts) {
        let needed = &mut self.needed[value.index()];
        *needed = needed.take().into_iter().chain([facts]).reduce(common);
    }

    /// The one operand of a select that can matter.
    fn only_side(&self, select: &Instruction) -> Option<usize> {
        let needed = self.needed[select.results.first().filter(|_| select.op == Op::Select)?.index()].as_ref()?;
        let mut facts = needed.iter().chain(&self.in_block[select.block.index()]);
        facts.find(|fact| fact.0 == select.operands[0]).map(|&(_, holds)| if holds { 1 } else { 2 })
    }
}

fn common(mut facts: Facts, others: Facts) -> Facts {
    facts.retain(|fact| others.contains(fact));
    facts
}

fn joined(mut facts: Facts, others: &Facts) -> Facts {
    let new: Facts = others.iter().copied().filter(|fact| !facts.contains(fact)).collect();
    facts.extend(new);
    facts.truncate(MOST_FACTS);
    facts
}
