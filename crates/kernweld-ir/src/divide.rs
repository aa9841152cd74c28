//! Turns divisions by constants into multiplications. The assembler does not: it takes even a constant's reciprocal at
//! run time. This comes last, since every analysis reads a division more easily.
//!
//! With `m = ceil(2^k / d)` and `e = m d - 2^k`, `n m / 2^k` exceeds `n / d` by `n e / (d 2^k)`. While `n e < 2^k` that
//! is under `1 / d`, so both round down to the same number.

use crate::Binary::{Add, Div, Mul, MulHigh, Rem, Shr, Sub};
use crate::Sign::{Signed, Unsigned};
use crate::analysis::{Flow, Ranges};
use crate::*;

pub fn multiply_to_divide(kernel: &Kernel) -> Kernel {
    let by_constant = |instruction: &Instruction| match instruction.op {
        Op::Binary(op @ (Div(sign) | Rem(sign))) if kernel.ty(instruction.results[0]) >= Type::B32 => {
            kernel.constant(instruction.operands[1]).filter(|&divisor| divisor != 0).map(|divisor| (op, sign, divisor))
        }
        _ => None,
    };
    if !kernel.code().any(|instruction| by_constant(instruction).is_some()) {
        return kernel.clone();
    }
    let ranges = Ranges::of(kernel, &Flow::new(kernel));
    let instruction = |builder: &mut Builder, visit: Visit| {
        let Some((op, sign, divisor)) = by_constant(visit.old) else { return visit.keep(builder) };
        let (n, ty) = (visit.operands[0], visit.types[0]);
        let range = ranges.read(visit.old.operands[0], ty, sign);
        let most = u64::try_from(range.lo.unsigned_abs().max(range.hi.unsigned_abs())).unwrap_or(u64::MAX);
        let quotient = match sign {
            Signed => signed_quotient(builder, n, ty.signed(divisor), most, range.lo < 0),
            Unsigned => quotient(builder, n, divisor, most),
        };
        let multiple = builder.with_literal(Mul, quotient, divisor);
        [if op == Div(sign) { quotient } else { builder.binary(Sub, n, multiple) }].into_iter().collect()
    };
    rewrite(kernel, instruction, |builder, _, exit| builder.close(exit))
}

fn signed_quotient(builder: &mut Builder, n: Value, divisor: i64, most: u64, may_be_negative: bool) -> Value {
    let ty = builder.ty(n);
    let size = if may_be_negative { builder.pure(Op::Unary(Unary::Abs), ty, &[n]) } else { n };
    let mut result = quotient(builder, size, divisor.unsigned_abs(), most);
    if may_be_negative {
        let (zero, negated) = (builder.literal(ty, 0), builder.negate(result));
        let is_negative = builder.compare(Test::Less(Signed), n, zero);
        result = builder.select(is_negative, negated, result);
    }
    if divisor < 0 { builder.negate(result) } else { result }
}

/// Of an unsigned `n` that is at most `most`.
fn quotient(builder: &mut Builder, n: Value, divisor: u64, most: u64) -> Value {
    if divisor.is_power_of_two() {
        return builder.with_literal(Shr(Unsigned), n, divisor.ilog2().into());
    }
    let (bits, d, log) = (builder.ty(n).bits(), u128::from(divisor), divisor.ilog2());
    let exact = (0..=log).find_map(|shift| {
        let scale = 1u128 << (bits + shift);
        let multiplier = scale.div_ceil(d);
        ((multiplier * d - scale) * u128::from(most) < scale).then_some((multiplier as u64, shift))
    });
    if let Some((multiplier, shift)) = exact {
        let high = builder.with_literal(MulHigh(Unsigned), n, multiplier);
        return builder.with_literal(Shr(Unsigned), high, shift.into());
    }
    // The multiplier needs one more bit, which stands for adding `n`. Halving first keeps the sum from overflowing.
    let rest = (((2 << log) - d) << bits) / d + 1;
    let high = builder.with_literal(MulHigh(Unsigned), n, rest as u64);
    let difference = builder.binary(Sub, n, high);
    let half = builder.with_literal(Shr(Unsigned), difference, 1);
    let sum = builder.binary(Add, half, high);
    builder.with_literal(Shr(Unsigned), sum, log.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stores `(argument & mask) op divisor`.
    fn kernel(op: Binary, ty: Type, mask: u64, divisor: u64) -> Kernel {
        let mut builder = Builder::new(Header { argument_bytes: 8, ..Header::new("divide") });
        let (argument, address) = (builder.pure(Op::Argument(0), ty, &[]), builder.literal(Type::B64, 0));
        let n = builder.with_literal(Binary::And, argument, mask);
        let result = builder.with_literal(op, n, divisor);
        builder.emit(Op::Store(Access::to(Space::Global)), &[], &[address, result], None);
        builder.finish()
    }

    fn stored(kernel: &Kernel, argument: u64) -> u64 {
        let mut values: Vec<_> =
            (0..kernel.values.len() as u32).map(|it| kernel.constant(Value(it)).unwrap_or(0)).collect();
        for Instruction { op, operands, results, .. } in kernel.code() {
            let given: Vec<_> = operands.iter().map(|operand| values[operand.index()]).collect();
            let &[result] = &results[..] else { return given[1] };
            values[result.index()] = match op {
                Op::Argument(_) => argument,
                _ => op.evaluate(kernel.ty(result), kernel.ty(operands[0]), &given).unwrap(),
            };
        }
        unreachable!("it stores")
    }

    #[test]
    fn multiplying_gives_what_dividing_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..2000 {
            let (ty, sign) =
                (random.choice([Type::B32, Type::B64]).unwrap(), random.choice([Signed, Unsigned]).unwrap());
            let op = random.choice([Div(sign), Rem(sign)]).unwrap();
            let size =
                if round < 200 { round / 4 + 1 } else { (random.u64(..) & ty.mask()) >> random.u32(..ty.bits()) };
            let divisor = (if random.u8(..4) == 0 { size.wrapping_neg() } else { size } & ty.mask()).max(1);
            let mask = ty.mask() >> if random.bool() { 0 } else { random.u32(..ty.bits()) };
            let multiplying = multiply_to_divide(&kernel(op, ty, mask, divisor));
            assert!(!multiplying.code().any(|it| matches!(it.op, Op::Binary(Div(_) | Rem(_)))));

            let (top, middle) = (mask / divisor * divisor, mask / 2 / divisor * divisor);
            for near in [0, divisor, top, middle, mask / 2 + 1, mask, random.u64(..)] {
                for n in [near.wrapping_sub(1), near, near.wrapping_neg()].map(|n| n & mask) {
                    let expected = op.evaluate(ty, n, divisor).unwrap() & ty.mask();
                    assert_eq!(stored(&multiplying, n), expected, "{op:?} of {n:#x} by {divisor:#x} in {ty:?}");
                }
            }
        }
    }
}
