//! Writes a division by a constant as a multiplication. The assembler does not: it takes even a constant's reciprocal
//! at run time.
//!
//! With `m = ceil(2^k / d)` and `e = m d - 2^k`, `n m / 2^k` exceeds `n / d` by `n e / (d 2^k)`. While `n e < 2^k` that
//! is under `1 / d`, so both round down to the same number.

use super::writer::{Writer, int};
use crate::analysis::Interval;
use crate::{Binary, Sign, Type};
use kernweld_ptx::Operand;

/// A quotient or a remainder.
pub(super) struct ByConstant {
    pub op: Binary,
    pub ty: Type,
    /// Not zero.
    pub divisor: u64,
    /// The dividend's, as `op` reads it.
    pub range: Interval,
}

/// How to divide by a size.
#[derive(Clone, Copy)]
enum Method {
    Shift(u32),
    /// Takes the high half of the product, and shifts it.
    Multiply(u64, u32),
    /// The same, with a multiplier that has one more bit, which stands for adding the dividend.
    MultiplyAndAdd(u64, u32),
}

impl Method {
    /// For dividends of `bits` bits that are at most `most`.
    fn of(divisor: u64, bits: u32, most: u128) -> Method {
        let (d, log) = (u128::from(divisor), divisor.ilog2());
        if divisor.is_power_of_two() {
            return Method::Shift(log);
        }
        let exact = (0..=log).find_map(|shift| {
            let scale = 1u128 << (bits + shift);
            let multiplier = scale.div_ceil(d);
            ((multiplier * d - scale).checked_mul(most)? < scale).then_some(Method::Multiply(multiplier as u64, shift))
        });
        exact.unwrap_or(Method::MultiplyAndAdd(((((2 << log) - d) << bits) / d + 1) as u64, log))
    }
}

impl ByConstant {
    /// Writes all but the last instruction, and returns that one's name and sources.
    pub fn write(&self, code: &mut Writer, n: Operand) -> (String, Vec<Operand>) {
        let ByConstant { op, ty, divisor, range } = *self;
        let (bits, is_signed) = (ty.bits(), matches!(op, Binary::Div(Sign::Signed) | Binary::Rem(Sign::Signed)));
        let constant = |bits: u64| int(ty.signed(bits));
        let mut step = |name: &str, sources: &[Operand]| {
            let width = if name.starts_with("setp") { 1 } else { bits };
            Operand::Reg(code.compute(&format!("{name}{bits}"), width, sources.iter().cloned()))
        };

        let size = if range.lo < 0 { step("abs.s", std::slice::from_ref(&n)) } else { n.clone() };
        let by = if is_signed { ty.signed(divisor).unsigned_abs() } else { divisor };
        let (unshifted, shift) = match Method::of(by, bits, range.lo.unsigned_abs().max(range.hi.unsigned_abs())) {
            Method::Shift(shift) => (size, shift),
            Method::Multiply(multiplier, shift) => (step("mul.hi.u", &[size, constant(multiplier)]), shift),
            Method::MultiplyAndAdd(multiplier, shift) => {
                // Halving first keeps the sum from overflowing.
                let high = step("mul.hi.u", &[size.clone(), constant(multiplier)]);
                let difference = step("sub.s", &[size, high.clone()]);
                let half = step("shr.u", &[difference, int(1)]);
                (step("add.s", &[half, high]), shift)
            }
        };
        let mut quotient = step("shr.u", &[unshifted, int(shift)]);
        if range.lo < 0 {
            let (is_negative, negated) =
                (step("setp.lt.s", &[n.clone(), int(0)]), step("sub.s", &[int(0), quotient.clone()]));
            quotient = step("selp.b", &[negated, quotient, is_negative]);
        }
        match op {
            Binary::Rem(_) => (format!("mad.lo.s{bits}"), vec![quotient, constant(by.wrapping_neg()), n]),
            _ if is_signed && ty.signed(divisor) < 0 => (format!("sub.s{bits}"), vec![int(0), quotient]),
            _ => (format!("mov.b{bits}"), vec![quotient]),
        }
    }
}
