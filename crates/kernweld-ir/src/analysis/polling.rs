//! What a loop may be waiting for. A loop *polls* through an instruction that shows it what others have done.

use super::Flow;
use crate::program::{Program, ProgramOp};
use crate::*;

/// What an instruction shows that may change while its thread does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sight {
    Nothing,
    /// The time, or memory in a way that promises nothing of other blocks. Programs wait like this all the same.
    Incidental,
    /// What the block's other threads write.
    Block,
    /// What other blocks, kernels and the host write.
    Device,
}

impl Sight {
    pub(super) fn of(instruction: &Instruction) -> Sight {
        let by_space = if instruction.op.reaches_global() { Sight::Device } else { Sight::Block };
        match instruction.op {
            Op::Load(access) if access.is_strong() => by_space,
            Op::Atomic(..) if !instruction.results.is_empty() => by_space,
            Op::Load(Access { cache: Cache::Global, .. }) | Op::Fence(_, Scope::Block) => Sight::Incidental,
            Op::Program(ProgramOp::Clock | ProgramOp::Sleep) => Sight::Incidental,
            // A fence makes the plain loads around it see others' stores.
            Op::Fence(..) => Sight::Device,
            _ => Sight::Nothing,
        }
    }
}

/// Where the threads of a program may be waiting for anything at all, their own block included.
#[derive(Debug)]
pub struct Polling {
    /// For each function: it, or one that it reaches, has an instruction that a loop could poll through.
    pub polls: Vec<bool>,
    /// For each function, the edges by which its polling loops go round. Every cycle that polls has one.
    pub spins: Vec<Vec<(Block, Block)>>,
}

impl Polling {
    pub fn of(program: &Program) -> Polling {
        let sees = |instruction: &Instruction| Sight::of(instruction) > Sight::Nothing;
        let polls = program.reaching(|index| program.functions[index].code.code().any(sees));
        let spins = program.functions.iter().zip(&polls).map(|(function, &polls_at_all)| {
            let polls = |it: &Instruction| sees(it) || function.callees_of(it).iter().any(|&callee| polls[callee]);
            if polls_at_all { spinning_edges(&function.code, polls) } else { Vec::new() }
        });
        Polling { spins: spins.collect(), polls }
    }
}

/// A cycle goes back into its earliest block, and all its other blocks lie later. That holds with several entries too.
fn spinning_edges(kernel: &Kernel, polls: impl Fn(&Instruction) -> bool) -> Vec<(Block, Block)> {
    let flow = Flow::new(kernel);
    let polls: Vec<_> = kernel.block_handles().map(|block| kernel.body(block).any(&polls)).collect();
    let spins = |&(from, to): &(Block, Block)| {
        let round = || flow.leading_to([from], |block| flow.rank(block) > flow.rank(to));
        polls[to.index()] || from != to && round().iter().any(|block| polls[block.index()])
    };
    let edges = flow.order.iter().flat_map(|&from| kernel[from].exit.successors().map(move |to| (from, to)));
    edges.filter(|&(from, to)| flow.rank(to) <= flow.rank(from)).filter(spins).collect()
}
