//! Integer arithmetic.

use super::native::Words;
use super::{Lower, Result};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use kernweld_ir::{self as ir, Binary, NativeOp, Sign, Unary};
use kernweld_ptx::Type;

impl Lower<'_> {
    pub fn unary(&self, op: Unary, a: Value) -> Value {
        match op {
            Unary::Abs => self.iabs(a),
            Unary::PopCount => self.popcnt(a),
            Unary::LeadingZeros => self.clz(a),
            Unary::Reverse => self.bitrev(a),
        }
    }

    pub fn binary(&self, op: Binary, ty: ir::Type, a: Value, b: Value) -> Value {
        use Sign::*;
        match op {
            Binary::Add => self.iadd(a, b),
            Binary::Sub => self.isub(a, b),
            Binary::Mul => self.imul(a, b),
            Binary::And => self.band(a, b),
            Binary::Or => self.bor(a, b),
            Binary::Xor if ty == ir::Type::Bool && self.known(b) == Some(1) => self.not(a),
            Binary::Xor => self.bxor(a, b),
            Binary::Shl => self.clamped_left(a, b),
            Binary::Shr(sign) => self.clamped_right(a, b, sign == Signed),
            Binary::MulHigh(Signed) => self.smulhi(a, b),
            Binary::MulHigh(Unsigned) => self.umulhi(a, b),
            Binary::Div(Signed) => self.divide(Signed, a, b, |b| self.sdiv(a, b)),
            Binary::Div(Unsigned) => self.divide(Unsigned, a, b, |b| self.udiv(a, b)),
            Binary::Rem(Signed) => self.divide(Signed, a, b, |b| self.srem(a, b)),
            Binary::Rem(Unsigned) => self.divide(Unsigned, a, b, |b| self.urem(a, b)),
            Binary::Min(Signed) => self.smin(a, b),
            Binary::Min(Unsigned) => self.umin(a, b),
            Binary::Max(Signed) => self.smax(a, b),
            Binary::Max(Unsigned) => self.umax(a, b),
        }
    }

    /// Never traps. As on a GPU, dividing by zero sets every bit, and the quotient that overflows wraps.
    fn divide(&self, sign: Sign, a: Value, b: Value, by: impl Fn(Value) -> Value) -> Value {
        let bits = self.type_of(a).bits();
        if self.known(b).is_some_and(|b| b != 0 && b != u64::MAX >> (64 - bits)) {
            return by(b);
        }
        let by_zero = self.icmp(IntCC::Equal, b, 0);
        let mut unsafe_divisor = by_zero;
        if sign == Sign::Signed {
            let overflows = self.band(self.icmp(IntCC::Equal, a, -1 << (bits - 1)), self.icmp(IntCC::Equal, b, -1));
            unsafe_divisor = self.bor(by_zero, overflows);
        }
        self.select(by_zero, -1, by(self.select(unsafe_divisor, 1, b)))
    }

    /// Sums that saturate, and products of 24 bits.
    pub fn word_arithmetic(&self, op: &Words) -> Result<Value> {
        let ty = op.word_type()?;
        let ([a, b], signed) = (self.sources(op, ty)?, ty.is_signed());
        let product = match op.op {
            NativeOp::Add | NativeOp::Sub => return Ok(self.sum(op, a, b)),
            NativeOp::Mad if op.require(&[("lo", true), ("hi", false)])? => self.imul(a, b),
            NativeOp::Mad if signed => self.smulhi(a, b),
            NativeOp::Mad => self.umulhi(a, b),
            _ => {
                let [a, b] = [a, b].map(|x| self.shift_right(self.ishl(self.resize(I64, x, false), 40), 40, signed));
                self.resize(I32, self.ushr(self.imul(a, b), op.require(&[("lo", 0), ("hi", 16)])?), false)
            }
        };
        Ok(if op.op == NativeOp::Mul24 { product } else { self.sum(op, product, self.source(op, 3, ty)?) })
    }

    fn sum(&self, op: &Words, a: Value, b: Value) -> Value {
        let step = |a, b: Value| if op.op == NativeOp::Sub { self.isub(a, b) } else { self.iadd(a, b) };
        if !op.has("sat") {
            return step(a, b);
        }
        let exact = step(self.resize(I64, a, true), self.resize(I64, b, true));
        self.resize(I32, self.smin(self.smax(exact, i64::from(i32::MIN)), i64::from(i32::MAX)), true)
    }

    /// `min` and `max` with `.relu`, and `sad`.
    pub fn order(&self, op: &Words) -> Result<Value> {
        let ty = op.integer_type()?;
        let [a, b] = self.sources(op, ty)?;
        let min = || if ty.is_signed() { self.smin(a, b) } else { self.umin(a, b) };
        let max = || if ty.is_signed() { self.smax(a, b) } else { self.umax(a, b) };
        let value = match op.op {
            NativeOp::Min => min(),
            NativeOp::Max => max(),
            _ => self.iadd(self.isub(max(), min()), self.source(op, 3, ty)?),
        };
        Ok(if op.has("relu") { self.smax(value, 0) } else { value })
    }

    pub fn dot_product(&self, op: &Words) -> Result<Value> {
        let [a, b, mut sum] = self.sources(op, Type::B32)?;
        let (a_signed, b_signed) = (op.ty()?.is_signed(), op.type_at(1)?.is_signed());
        let (a_part, first) = match op.op {
            NativeOp::Dp4a => (I8, 0),
            _ => (I16, op.require(&[("lo", 0), ("hi", 2)])?),
        };
        let part = |x, ty: cranelift_codegen::ir::Type, index: u32, signed| {
            self.resize(I32, self.resize(ty, self.ushr(x, i64::from(index * ty.bits())), false), signed)
        };
        for index in 0..32 / a_part.bits() {
            sum = self.iadd(sum, self.imul(part(a, a_part, index, a_signed), part(b, I8, first + index, b_signed)));
        }
        Ok(sum)
    }
}
