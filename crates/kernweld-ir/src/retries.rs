//! Turns a loop that adds an `f32` by compare-exchange into one atomic add, wherever that gives the same sum.
//!
//! Compilers write the loop because the atomic add flushes subnormals, and it is slow when threads share an address.
//! A number of at least 2⁻¹⁰⁰ is not changed by adding a subnormal, and no sum with it is one. Others keep the loop.

use crate::*;

const LEAST_ADDEND: u64 = (127 - 100) << 23;

pub(crate) fn shorten(kernel: Kernel) -> Kernel {
    if !kernel.code().any(|it| retried_add(&kernel, it).is_some()) {
        return kernel;
    }
    let instruction = |builder: &mut Builder, visit: Visit| {
        if let (Some((side, onward)), &Op::Atomic(_, _, access)) = (retried_add(&kernel, visit.old), &visit.old.op)
            && let Some(sum) = builder.source(visit.operands[2]).filter(|sum| is_add(&sum.op))
            && sum.operands[1 - side] == visit.operands[1]
        {
            let addend = sum.operands[side];
            let (size, least) =
                (builder.with_literal(Binary::And, addend, 0x7fff_ffff), builder.literal(Type::B32, LEAST_ADDEND));
            let is_tiny = builder.compare(Test::Less(Sign::Unsigned), size, least);
            let (slow, fast) = (builder.block(), builder.block());
            builder.branch(is_tiny, slow, fast);
            builder.switch_to(fast);
            builder.emit(Op::Atomic(Atomic::Add, Number::F32, access), &[], &[visit.operands[0], addend], None);
            builder.jump(onward);
            builder.switch_to(slow);
        }
        visit.keep(builder)
    };
    rewrite(&kernel, instruction, |builder, _, exit| builder.close(exit))
}

fn is_add(op: &Op) -> bool {
    matches!(op, Op::Float(FloatOp::Add, Number::F32, Mode { rounding: Some(Rounding::Nearest), sat: false, .. }))
}

/// If such a loop is all that a compare-exchange's block does: which operand of the sum is added, and where it goes next.
fn retried_add(kernel: &Kernel, exchange: &Instruction) -> Option<(usize, Block)> {
    let (&Op::Atomic(Atomic::CompareExchange, _, access), &[address, expected, new], &[found], None) =
        (&exchange.op, &exchange.operands[..], &exchange.results[..], exchange.guard)
    else {
        return None;
    };
    let block = exchange.block;
    let Exit::Branch(succeeds, [onward, again]) = &kernel[block].exit else { return None };
    let sides = kernel.operands_of(*succeeds, &Op::Compare(Test::Equal))?;
    let sum = kernel.source(new).filter(|sum| is_add(&sum.op))?;
    let side = 1 - sum.operands.iter().position(|&it| it == expected)?;
    let is_inside = |value: Value| kernel.home(value) == Some(block);
    let is_steady = |value: Value| {
        let is_outside = |source: &Instruction| source.op.is_pure() && !source.inputs().any(is_inside);
        !is_inside(value) || kernel.source(value).is_some_and(is_outside)
    };
    let uses_loop = |other: Block| {
        let (exit, inputs) = (&kernel[other].exit, kernel.body(other).flat_map(Instruction::inputs));
        inputs.chain(exit.condition()).chain(exit.edges().iter().flat_map(|it| it.values.clone())).any(is_inside)
    };
    (access.space == Space::Global
        && access.order == Order::Relaxed
        && (again.to, &again.values[..], &kernel[block].parameters[..]) == (block, &[found], &[expected])
        && (sides == [found, expected] || sides == [expected, found])
        && onward.values.is_empty()
        && kernel.body(block).filter(|it| !it.op.is_pure()).count() == 1
        && is_steady(address)
        && is_steady(sum.operands[side])
        && !kernel.block_handles().filter(|&other| other != block).any(uses_loop))
    .then_some((side, onward.to))
}
