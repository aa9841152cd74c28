//! Keeps the assembler from deciding a comparison that a NaN or a subnormal would decide the other way.
//!
//! ptxas knows the ranges of some `f32` results, follows them through choices, and forgets that they may be NaN. So it
//! takes `|x| >= 0` and `sin(x) < 2` to be true. It does not fold an explicit test for NaN.

use super::writer::Writer;
use crate::*;
use kernweld_ptx::Operand;
use rustc_hash::FxHashSet;

/// The operand of an `f32` comparison that must also be tested for NaN, if the other is a constant.
pub(super) fn may_lose_nan(kernel: &Kernel, left: Value, right: Value) -> Option<Value> {
    let (value, bits) = kernel.constant(right).map(|bits| (left, bits)).or(Some(right).zip(kernel.constant(left)))?;
    // A size is known only to be at least zero, so most comparisons of one are safe.
    let (mut has_range, mut may_exclude) = (false, f32::from_bits(bits as u32) < f32::MIN_POSITIVE);
    let (mut pending, mut seen) = (vec![value], FxHashSet::default());
    while let Some(next) = pending.pop() {
        let Some(Instruction { op, operands, .. }) = kernel.source(next).filter(|_| seen.insert(next)) else {
            continue;
        };
        match op {
            Op::Float(FloatOp::Sin | FloatOp::Cos | FloatOp::Tanh, ..) => return Some(value),
            Op::Float(FloatOp::Abs | FloatOp::Ex2, ..) => has_range = true,
            Op::Float(FloatOp::Neg | FloatOp::Min | FloatOp::Max, ..) => may_exclude = true,
            Op::Select => {}
            _ => continue,
        }
        pending.extend(operands.iter().copied());
    }
    (has_range && may_exclude).then_some(value)
}

/// The test that joins `test` to give its answer for a NaN.
pub(super) fn nan_test(test: FloatTest) -> &'static str {
    use FloatTest::*;
    match test {
        Equal | NotEqual | Less | AtMost | Greater | AtLeast | Ordered => "setp.num.and.f32",
        _ => "setp.nan.or.f32",
    }
}

/// ptxas can lose `.ftz` when it joins an `f32` comparison to another condition. So where a subnormal could change the
/// answer, the sides are flushed beforehand.
pub(super) fn flush_first(kernel: &Kernel, code: &mut Writer, values: &[Value], sides: &mut [Operand]) {
    let literal = |value: Value| kernel.constant(value).map(|bits| f32::from_bits(bits as u32));
    if values.iter().filter_map(|&value| literal(value)).any(|real| real != 0.0 && !real.is_subnormal()) {
        return;
    }
    for (&value, side) in values.iter().zip(sides) {
        let source = kernel.source(value).map(|source| &source.op);
        if literal(value) != Some(0.0) && !matches!(source, Some(Op::Float(_, Number::F32, Mode { ftz: true, .. }))) {
            let negative_zero = Operand::F32(1 << 31);
            *side = Operand::Reg(code.compute("add.rn.ftz.f32", 32, [side.clone(), negative_zero]));
        }
    }
}

/// Whether ptxas may have decided a comparison from the range of a result that can be a NaN. What it did to the original
/// kernel cannot then be told from its PTX.
pub(super) fn may_be_decided(kernel: &Kernel, comparison: &Instruction) -> bool {
    let (&Op::FloatCompare(test, Number::F32, _), &[left, right]) = (&comparison.op, &comparison.operands[..]) else {
        return false;
    };
    let Some(value) = may_lose_nan(kernel, left, right) else { return false };
    let limit =
        kernel.constant(if value == left { right } else { left }).map_or(0.0, |bits| f32::from_bits(bits as u32));
    // Each value, and whether it is negated on its way to the comparison.
    let (mut pending, mut seen) = (vec![(value, false)], FxHashSet::default());
    while let Some(next @ (part, is_negated)) = pending.pop() {
        let Some(Instruction { op, operands, .. }) = kernel.source(part).filter(|_| seen.insert(next)) else {
            continue;
        };
        let ends = match op {
            Op::Float(FloatOp::Sin | FloatOp::Cos | FloatOp::Tanh, ..) => [-1.0, 1.0],
            Op::Float(FloatOp::Abs | FloatOp::Ex2, ..) => [0.0, f32::INFINITY],
            Op::Float(FloatOp::Neg | FloatOp::Min | FloatOp::Max, ..) | Op::Select => {
                let negates = matches!(op, Op::Float(FloatOp::Neg, ..));
                pending.extend(operands.iter().map(|&operand| (operand, is_negated != negates)));
                continue;
            }
            _ => continue,
        };
        let ends = ends.map(|end| if is_negated { -end } else { end });
        let nearest = limit.clamp(ends[0].min(ends[1]), ends[0].max(ends[1]));
        let answers = [ends[0], nearest, ends[1]]
            .map(|it| if value == left { holds(test, it, limit) } else { holds(test, limit, it) });
        if answers == [!holds(test, f32::NAN, limit); 3] && !matches!(test, FloatTest::Ordered | FloatTest::Unordered) {
            return true;
        }
    }
    false
}

fn holds(test: FloatTest, left: f32, right: f32) -> bool {
    use FloatTest::*;
    let Some(order) = left.partial_cmp(&right) else { return test > Ordered };
    match test {
        Equal | EqualOrNan => order.is_eq(),
        NotEqual | NotEqualOrNan => order.is_ne(),
        Less | LessOrNan => order.is_lt(),
        AtMost | AtMostOrNan => order.is_le(),
        Greater | GreaterOrNan => order.is_gt(),
        AtLeast | AtLeastOrNan => order.is_ge(),
        Ordered | Unordered => test == Ordered,
    }
}
