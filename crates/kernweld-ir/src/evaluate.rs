//! What the integer operations give. Values are zero-extended.

use crate::{Binary, Op, Sign, Test, Type, Unary};

impl Op {
    /// The result, of type `ty`, for operands of which the first has type `from`. `None` if the operation is not one on
    /// integers alone, or divides by zero. It does not look through [`Op::Opaque`].
    #[inline]
    pub fn evaluate(&self, ty: Type, from: Type, operands: &[u64]) -> Option<u64> {
        let result = match (self, operands) {
            (Op::Binary(op), &[a, b]) => op.evaluate(ty, a, b)?,
            (Op::Compare(test), &[a, b]) => test.holds(from, a, b).into(),
            (Op::Select, &[condition, yes, no]) => [no, yes][usize::from(condition != 0)],
            (Op::Extend(Sign::Signed), &[a]) => from.signed(a) as u64,
            (Op::Extend(Sign::Unsigned) | Op::Truncate, &[a]) => a,
            (Op::Pack, &[low, high]) => low | high << from.bits(),
            (Op::High, &[a]) => a >> ty.bits(),
            (Op::Permute, &[a, b, selector]) => permute(a | b << 32, selector),
            (Op::Unary(Unary::Abs), &[a]) => from.signed(a).unsigned_abs(),
            (Op::Unary(Unary::PopCount), &[a]) => a.count_ones().into(),
            (Op::Unary(Unary::LeadingZeros), &[a]) => (a.leading_zeros() - (64 - from.bits())).into(),
            (Op::Unary(Unary::Reverse), &[a]) => a.reverse_bits() >> (64 - from.bits()),
            _ => return None,
        };
        Some(result & ty.mask())
    }

    /// Whether [`Op::evaluate`] knows it.
    pub fn is_integer(&self) -> bool {
        matches!(self, Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Permute)
            || matches!(self, Op::Extend(_) | Op::Truncate | Op::Pack | Op::High)
    }
}

fn permute(bytes: u64, selector: u64) -> u64 {
    let pick = |nibble: u64| {
        let byte = bytes >> (8 * (nibble & 7)) & 0xff;
        if nibble & 8 == 0 { byte } else { (byte >> 7) * 0xff }
    };
    (0..4).fold(0, |all, to| all | pick(selector >> (4 * to)) << (8 * to))
}

impl Binary {
    /// The bits above `ty` are not cleared.
    #[inline(always)]
    pub fn evaluate(self, ty: Type, a: u64, b: u64) -> Option<u64> {
        let (x, y) = (ty.signed(a), ty.signed(b));
        Some(match self {
            Binary::Add => a.wrapping_add(b),
            Binary::Sub => a.wrapping_sub(b),
            Binary::Mul => a.wrapping_mul(b),
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            Binary::Shl => a.unbounded_shl(b as u32),
            Binary::Shr(Sign::Unsigned) => a.unbounded_shr(b as u32),
            Binary::Shr(Sign::Signed) => x.unbounded_shr(b as u32) as u64,
            Binary::MulHigh(Sign::Unsigned) => ((u128::from(a) * u128::from(b)) >> ty.bits()) as u64,
            Binary::MulHigh(Sign::Signed) => ((i128::from(x) * i128::from(y)) >> ty.bits()) as u64,
            Binary::Div(_) | Binary::Rem(_) if b == 0 => return None,
            Binary::Div(Sign::Unsigned) => a / b,
            Binary::Rem(Sign::Unsigned) => a % b,
            Binary::Div(Sign::Signed) => x.wrapping_div(y) as u64,
            Binary::Rem(Sign::Signed) => x.wrapping_rem(y) as u64,
            Binary::Min(Sign::Unsigned) => a.min(b),
            Binary::Max(Sign::Unsigned) => a.max(b),
            Binary::Min(Sign::Signed) => x.min(y) as u64,
            Binary::Max(Sign::Signed) => x.max(y) as u64,
        })
    }
}

impl Test {
    #[inline(always)]
    pub fn holds(self, ty: Type, a: u64, b: u64) -> bool {
        match self {
            Test::Equal => a == b,
            Test::Less(Sign::Unsigned) => a < b,
            Test::Less(Sign::Signed) => ty.signed(a) < ty.signed(b),
        }
    }
}
