//! Finds the places where assembling a kernel in new surroundings could change its arithmetic.
//!
//! The assembler may contract a multiply and an add that name no rounding. It also folds an approximate instruction on a
//! constant, and the approximate reciprocal of a reciprocal or of a power of two, to values that the hardware would not
//! give. A kernel in which either may already have happened is in doubt. (The contractions that are certain have been
//! written down by then.) In any other, naming the rounding and hiding the operands keeps either from starting to.

use crate::ptx::compare::may_be_decided;
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Contraction,
    Folding,
    /// Of a comparison that only a NaN would decide the other way.
    Comparison,
}

/// The kernel with every rounding named and every unknown operand of an approximate instruction hidden.
pub(super) fn settle(kernel: &Kernel) -> (Kernel, Option<Doubt>) {
    let is_unknown = closure(kernel, true, |instruction, has| {
        let is_outside = matches!(instruction.op, Op::Argument(_) | Op::ArgumentAt | Op::Special(_) | Op::Address(_));
        is_outside || !instruction.op.is_pure() || instruction.operands.iter().any(|&it| has(it))
    });
    let instruction = |code: &mut Builder, mut visit: Visit| {
        for (new, old) in visit.operands.iter_mut().zip(&visit.old.operands) {
            if visit.old.op.is_approximate() && is_unknown[old.index()] {
                *new = code.opaque(*new);
            }
        }
        match visit.old.op {
            Op::Float(op, number, mode) if is_unrounded(&visit.old.op) => {
                let mode = Mode { rounding: Some(Rounding::Nearest), ..mode };
                code.emit(Op::Float(op, number, mode), visit.types, &visit.operands, None)
            }
            _ => visit.keep(code),
        }
    };
    let doubt = match () {
        _ if may_contract(kernel) => Some(Doubt::Contraction),
        _ if kernel.code().any(|it| may_be_decided(kernel, it)) => Some(Doubt::Comparison),
        _ => may_fold(kernel, &is_unknown).then_some(Doubt::Folding),
    };
    (rewrite(kernel, instruction, |code, _, exit| code.close(exit)), doubt)
}

fn is_unrounded(op: &Op) -> bool {
    matches!(op, Op::Float(FloatOp::Add | FloatOp::Sub | FloatOp::Mul, _, Mode { rounding: None, .. }))
}

fn is_scaling(kernel: &Kernel, instruction: &Instruction) -> bool {
    let is_scale = |bits: u64| [0.125, 0.25, 0.5, 2.0, 4.0, 8.0].contains(&f32::from_bits(bits as u32).abs());
    matches!(instruction.op, Op::Float(FloatOp::Mul, Number::F32, Mode { rounding: None, .. }))
        && instruction.operands.iter().any(|&operand| kernel.constant(operand).is_some_and(is_scale))
}

fn may_contract(kernel: &Kernel) -> bool {
    let (is_product, spills) = results(kernel, |instruction| match instruction.op {
        Op::Float(FloatOp::Mul, ..) => is_unrounded(&instruction.op),
        Op::Float(FloatOp::Div, ..) => instruction.op.is_approximate(),
        Op::Float(FloatOp::Rcp, _, mode) => instruction.op.is_approximate() && !mode.ftz,
        _ => false,
    });
    // A multiply by 2, 4 or 8, or by one over those, can become a scale on the multiply before or after it.
    let (is_scaled, _) = results(kernel, |instruction| is_scaling(kernel, instruction));
    let merges = |it: &Instruction| {
        let others = if is_scaling(kernel, it) { &is_product } else { &is_scaled };
        matches!(it.op, Op::Float(FloatOp::Mul, ..)) && it.operands.iter().any(|operand| others[operand.index()])
    };
    kernel.code().any(merges)
        || kernel.code().filter(|it| is_unrounded(&it.op)).any(|Instruction { op, operands, .. }| {
            // A multiply by one or an add of zero is dropped unless it names its rounding, and then leaves a NaN as it was.
            let has_literal = |value: f32| {
                let bits = |ty| if ty == Type::B64 { f64::from(value).to_bits() } else { value.to_bits().into() };
                operands.iter().any(|&it| kernel.constant(it) == Some(bits(kernel.ty(it))))
            };
            let has_product = spills || operands.iter().any(|it| is_product[it.index()]);
            match op {
                Op::Float(FloatOp::Mul, ..) => has_literal(1.0) || has_literal(-1.0),
                Op::Float(FloatOp::Add, ..) => has_product || has_literal(-0.0),
                _ => has_product || has_literal(0.0),
            }
        })
}

fn may_fold(kernel: &Kernel, is_unknown: &[bool]) -> bool {
    let is_reciprocal = |op: &Op| op.is_approximate() && matches!(op, Op::Float(FloatOp::Rcp | FloatOp::Div, ..));
    let (is_invertible, spills) = results(kernel, |Instruction { op, operands, .. }| match op {
        // A dividend that the assembler knows may be one.
        Op::Float(FloatOp::Div, ..) => is_reciprocal(op) && !is_unknown[operands[0].index()],
        _ => matches!(op, Op::Float(FloatOp::Ex2, ..)) || is_reciprocal(op),
    });
    let inverts = |it: &Instruction| spills || it.operands.last().is_some_and(|last| is_invertible[last.index()]);
    // Whether the assembler works out a choice among constants cannot be told.
    let mut is_chosen = vec![false; kernel.values.len()];
    kernel.blocks.iter().flat_map(|block| &block.parameters).for_each(|it| is_chosen[it.index()] = true);
    for instruction in kernel.code() {
        let inherits = instruction.operands.iter().any(|it| is_chosen[it.index()]);
        instruction.results.iter().for_each(|result| is_chosen[result.index()] = inherits);
    }
    kernel.code().filter(|it| it.op.is_approximate()).any(|instruction| {
        is_reciprocal(&instruction.op) && inverts(instruction)
            || instruction.operands.iter().any(|it| is_chosen[it.index()] && !is_unknown[it.index()])
    })
}

/// The values in which the assembler can see the result of a `source`, and whether one is stored to local memory. It
/// sees through that, and through copies and signs, but not through other memory.
fn results(kernel: &Kernel, source: impl Fn(&Instruction) -> bool) -> (Vec<bool>, bool) {
    let results = closure(kernel, false, |instruction, has| match instruction.op {
        Op::Select
        | Op::Pack
        | Op::High
        | Op::Truncate
        | Op::Convert(..)
        | Op::Float(FloatOp::Neg | FloatOp::Abs, ..) => instruction.operands.iter().any(|&it| has(it)),
        _ => source(instruction),
    });
    let spills = |instruction: &Instruction| {
        matches!(instruction.op, Op::Store(Access { space: Space::Generic | Space::Local, .. }))
            && instruction.operands.iter().any(|it| results[it.index()])
    };
    let spills = kernel.header.local_bytes > 0 && kernel.code().any(spills);
    (results, spills)
}

/// The least set that holds the results of each instruction that `joins` it, and the parameters that are given a member.
fn closure(
    kernel: &Kernel,
    has_undefined: bool,
    joins: impl Fn(&Instruction, &dyn Fn(Value) -> bool) -> bool,
) -> Vec<bool> {
    let mut set: Vec<_> =
        kernel.values.iter().map(|it| has_undefined && it.definition == Definition::Undefined).collect();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for block in kernel.block_handles() {
            for instruction in kernel.body(block) {
                if joins(instruction, &|value| set[value.index()]) {
                    instruction.results.iter().for_each(|result| set[result.index()] = true);
                }
            }
            for edge in kernel[block].exit.edges() {
                for (parameter, value) in kernel[edge.to].parameters.iter().zip(&edge.values) {
                    changed |= set[value.index()] && !std::mem::replace(&mut set[parameter.index()], true);
                }
            }
        }
    }
    set
}
