//! Writes out the loops of one block whose count is the same in every thread, as the ranges of their values show.

use crate::analysis::{Flow, Ranges};
use crate::*;

/// The instructions that one loop may grow to.
const MAX_INSTRUCTIONS: usize = 600;

/// The first such loop, and how often its block runs.
pub(crate) fn find(kernel: &Kernel) -> Option<(Block, usize)> {
    let flow = Flow::new(kernel);
    let mut loops =
        flow.order.iter().filter(|&&block| kernel[block].exit.successors().any(|to| to == block)).peekable();
    loops.peek()?;
    let ranges = Ranges::of(kernel, &flow);
    loops.find_map(|&block| {
        Some((block, ranges.trips(kernel, &flow, block, MAX_INSTRUCTIONS / kernel[block].body.len().max(1))?))
    })
}

/// Makes one block of each loop whose only choice is between two runs of stores, by guarding those.
pub(crate) fn straighten(kernel: &Kernel) -> Kernel {
    let (flow, mut new) = (Flow::new(kernel), kernel.clone());
    let is_simple = |it: &Instruction| it.op.is_pure() || it.op.class() == Class::Store && it.guard.is_none();
    let next = |arm: &Edge| match &kernel[arm.to].exit {
        Exit::Jump(edge) if arm.values.is_empty() && flow.predecessors(arm.to).len() == 1 => {
            kernel.body(arm.to).all(is_simple).then_some(edge)
        }
        _ => None,
    };
    for &header in &flow.order {
        let Exit::Branch(condition, [yes, no]) = &kernel[header].exit else { continue };
        let Some(join) = next(yes).filter(|&join| next(no) == Some(join)) else { continue };
        if !kernel[join.to].exit.successors().any(|to| to == header) {
            continue;
        }
        let (inst, always) = (Inst(new.instructions.len() as u32), Value(new.values.len() as u32));
        let otherwise = Value(always.0 + 1);
        let definitions = [Definition::Constant(1), Definition::Result(inst)];
        new.values.extend(definitions.map(|definition| ValueData { ty: Type::Bool, definition }));
        let (operands, results) = ([*condition, always][..].into(), [otherwise][..].into());
        new.instructions.push(Instruction {
            op: Op::Binary(Binary::Xor),
            operands,
            results,
            guard: None,
            block: header,
        });
        new.blocks[header.index()].body.push(inst);
        for (arm, guard) in [(yes.to, *condition), (no.to, otherwise)] {
            let stores = kernel[arm].body.iter().filter(|&&it| !kernel[it].op.is_pure());
            stores.for_each(|store| new.instructions[store.index()].guard = Some(guard));
        }
        new.blocks[header.index()].exit = Exit::Jump(yes.clone());
        new.blocks[yes.to.index()].exit = Exit::Jump(no.clone());
    }
    crate::clean::clean(new)
}

pub(crate) fn unroll(kernel: &Kernel, (block, trips): (Block, usize)) -> Kernel {
    let mut kernel = kernel.clone();
    let BlockData { parameters, body, exit } = kernel[block].clone();
    let (Some(again), Some(onward)) =
        (exit.edges().iter().find(|it| it.to == block), exit.edges().iter().find(|it| it.to != block))
    else {
        return kernel;
    };
    // All rounds but the last go into a new block ahead of the old one, whose values the code after the loop uses.
    let ahead = Block(kernel.blocks.len() as u32);
    let edges = kernel.blocks.iter_mut().flat_map(|it| it.exit.edges_mut());
    edges.filter(|edge| edge.to == block).for_each(|edge| edge.to = ahead);
    kernel.blocks[block.index()].exit = Exit::Jump(onward.clone());

    let fresh = |kernel: &mut Kernel, like: Value, definition: Definition| {
        kernel.values.push(ValueData { ty: kernel.ty(like), definition });
        Value(kernel.values.len() as u32 - 1)
    };
    let first: Vec<_> = parameters.iter().map(|&it| fresh(&mut kernel, it, Definition::Parameter(ahead))).collect();
    let (mut values, mut copies) = (first.clone(), Vec::new());
    for _ in 1..trips {
        let mut renamed: rustc_hash::FxHashMap<_, _> = parameters.iter().copied().zip(values).collect();
        for &inst in &body {
            let (mut copy, new) =
                (Instruction { block: ahead, ..kernel[inst].clone() }, Inst(kernel.instructions.len() as u32));
            copy.operands.iter_mut().chain(&mut copy.guard).for_each(|it| *it = *renamed.get(it).unwrap_or(it));
            for result in &mut copy.results {
                let own = fresh(&mut kernel, *result, Definition::Result(new));
                renamed.insert(std::mem::replace(result, own), own);
            }
            kernel.instructions.push(copy);
            copies.push(new);
        }
        values = again.values.iter().map(|it| *renamed.get(it).unwrap_or(it)).collect();
    }
    kernel.blocks.push(BlockData { parameters: first, body: copies, exit: Exit::Jump(Edge { to: block, values }) });
    crate::clean::clean(kernel)
}
