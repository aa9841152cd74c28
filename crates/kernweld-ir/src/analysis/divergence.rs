//! Whether all threads reach a kernel's barriers, and all lanes its warp exchanges.
//!
//! A thread that has returned counts as arrived at later barriers. In a chain it goes on to the next node instead, so
//! a kernel joins a chain only if no thread can skip a barrier that another reaches.

use super::{Dependence, Flow, Loops};
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Convergence {
    Always,
    /// Provided that the block's width is a multiple of the warp size.
    InWholeWarps,
    Unknown,
}

/// Which threads agree on a value, or on whether to run a block.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Spread {
    #[default]
    Block,
    Warp,
    /// A multiple of 32 that a warp agrees on, plus the lane.
    Lanes,
    Thread,
}

impl Convergence {
    pub fn of(kernel: &Kernel, flow: &Flow, loops: &Loops) -> Convergence {
        let meets = |instruction: &&Instruction| matches!(instruction.op.class(), Class::Barrier | Class::Warp);
        if !kernel.code().any(|it| meets(&it)) {
            return Convergence::Always;
        }
        let values = Dependence::new(
            (kernel, flow, loops),
            |instruction, of| spread(kernel, instruction, of),
            |spread| if spread == Spread::Lanes { Spread::Thread } else { spread },
            |_| Spread::Block,
        );
        let control = control(kernel, flow, |condition, branch| values.at(kernel, loops, condition, branch));
        let needs = |instruction: &Instruction| match (instruction.op.class(), control[instruction.block.index()]) {
            (_, Spread::Block) => Convergence::Always,
            (Class::Warp, Spread::Warp) => Convergence::InWholeWarps,
            _ => Convergence::Unknown,
        };
        kernel.code().filter(meets).map(needs).max().unwrap_or(Convergence::Always)
    }
}

fn spread(kernel: &Kernel, instruction: &Instruction, of: &dyn Fn(Value) -> Spread) -> Spread {
    let Instruction { op, operands, .. } = instruction;
    let widest = operands.iter().map(|&operand| of(operand)).max().unwrap_or_default();
    let constant = |at: usize| kernel.constant(operands[at]);
    match op {
        Op::Special(Special::Thread(Axis::X)) => Spread::Lanes,
        Op::Special(Special::Thread(_)) => Spread::Warp,
        Op::Special(Special::BlockSize(_) | Special::Block(_) | Special::GridSize(_)) => Spread::Block,
        // Threads may load different values even from one address, if another thread stores to it.
        Op::Special(_) | Op::Address(Region::Local) => Spread::Thread,
        _ if !op.is_pure() => Spread::Thread,
        _ if widest != Spread::Lanes => widest,
        Op::Binary(Binary::Shr(_)) if constant(1) >= Some(5) => Spread::Warp,
        Op::Binary(Binary::And) if constant(1).is_some_and(|mask| mask & 31 == 0) => Spread::Warp,
        Op::Compare(Test::Less(_)) if constant(1).is_some_and(|limit| limit & 31 == 0) => Spread::Warp,
        Op::Compare(Test::Less(_)) if constant(0).is_some_and(|limit| limit & 31 == 31) => Spread::Warp,
        _ => Spread::Thread,
    }
}

/// For each block, which threads agree on whether it runs.
fn control(kernel: &Kernel, flow: &Flow, spread: impl Fn(Value, Block) -> Spread) -> Vec<Spread> {
    let controllers = controllers(kernel, flow);
    let (mut control, mut changed) = (vec![Spread::Block; kernel.blocks.len()], true);
    while std::mem::take(&mut changed) {
        for &block in &flow.order {
            for &(branch, condition) in &controllers[block.index()] {
                let spread = control[branch.index()].max(spread(condition, branch));
                changed |= spread > control[block.index()];
                control[block.index()] = spread.max(control[block.index()]);
            }
        }
    }
    control
}

/// For each block, the branches that decide whether it runs, with their conditions. A trap ends every thread at once.
fn controllers(kernel: &Kernel, flow: &Flow) -> Vec<Vec<(Block, Value)>> {
    let meetings = flow.meetings(kernel);
    let mut controllers = vec![Vec::new(); kernel.blocks.len()];
    for &branch in flow.order.iter().filter(|&&block| flow.ways_on(kernel, block).count() > 1) {
        let exit = &kernel[branch].exit;
        for (side, condition) in exit.successors().zip(exit.condition().into_iter().cycle()) {
            std::iter::successors(Some(side), |block| meetings[block.index()])
                .take_while(|&block| Some(block) != meetings[branch.index()])
                .for_each(|block| controllers[block.index()].push((branch, condition)));
        }
    }
    controllers
}
