//! Integer arithmetic.

use super::{Lower, Op, Result, unsupported};
use crate::codegen::emit::integer;
use crate::codegen::liveness::carry;
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use kernweld_ptx::Type;

impl Op<'_> {
    pub fn integer_type(&self) -> Result<Type> {
        Some(self.ty()?).filter(|ty| !ty.is_float()).ok_or_else(unsupported)
    }
}

impl Lower<'_> {
    pub fn add(&self, op: &Op) -> Result {
        let ty = op.integer_type()?;
        let [a, b] = self.sources(op, ty)?;
        self.result(op, ty, self.sum(op, a, b))
    }

    /// `a + b` or `a - b`, with the carry and saturation that the instruction asks for.
    fn sum(&self, op: &Op, a: Value, b: Value) -> Value {
        let (subtracts, flag) = (op.opcode().starts_with("sub"), carry(self.routine.body));
        let step = |a, b: Value| if subtracts { self.isub(a, b) } else { self.iadd(a, b) };
        if self.type_of(a) == I32 && op.has("sat") {
            let exact = step(self.resize(I64, a, true), self.resize(I64, b, true));
            return self.resize(I32, self.smin(self.smax(exact, i64::from(i32::MIN)), i64::from(i32::MAX)), true);
        }
        // As on a GPU, after a subtraction the flag is set if nothing was borrowed. nvcc mixes the two, and relies on it.
        let turned = |bit| if subtracts { self.bxor(bit, 1) } else { bit };
        let mut steps = vec![(a, step(a, b))];
        if op.opcode().ends_with('c') {
            steps.push((steps[0].1, step(steps[0].1, self.resize(self.type_of(a), turned(self.held(flag)), false))));
        }
        if op.has("cc") {
            let wrong_way = if subtracts { IntCC::UnsignedGreaterThan } else { IntCC::UnsignedLessThan };
            let wrapped = steps.iter().map(|&(before, after)| self.icmp(wrong_way, after, before));
            self.hold(flag, turned(wrapped.fold(self.constant(I8, false), |a, b| self.bor(a, b))));
        }
        steps[steps.len() - 1].1
    }

    pub fn multiply(&self, op: &Op) -> Result {
        let ty = op.integer_type()?;
        let ([a, b], signed) = (self.sources(op, ty)?, ty.is_signed());
        let mut result_type = ty;
        let product = if op.opcode().ends_with("24") {
            let [a, b] = [a, b].map(|x| self.shift_right(self.ishl(self.resize(I64, x, false), 40), 40, signed));
            self.resize(I32, self.ushr(self.imul(a, b), op.require(&[("lo", 0), ("hi", 16)])?), false)
        } else if op.has("lo") {
            self.imul(a, b)
        } else if op.has("hi") {
            if signed { self.smulhi(a, b) } else { self.umulhi(a, b) }
        } else if op.has("wide") && ty.bits() < 64 {
            result_type = if ty.bits() == 16 { Type::B32 } else { Type::B64 };
            let [a, b] = [a, b].map(|x| self.resize(integer(result_type.bits()), x, signed));
            self.imul(a, b)
        } else {
            return Err(unsupported());
        };
        let adds = op.opcode().starts_with("mad");
        self.result(
            op,
            result_type,
            if adds { self.sum(op, product, self.source(op, 3, result_type)?) } else { product },
        )
    }

    /// Never traps. As on a GPU, dividing by zero sets every bit, and the quotient that overflows wraps.
    pub fn divide(&self, op: &Op) -> Result {
        let ty = op.integer_type()?;
        let [a, b] = self.sources(op, ty)?;
        let divide = |b: Value| match (op.opcode(), ty.is_signed()) {
            ("div", true) => self.sdiv(a, b),
            ("div", false) => self.udiv(a, b),
            (_, true) => self.srem(a, b),
            (_, false) => self.urem(a, b),
        };
        if self.known(b).is_some_and(|b| b != 0 && b != u64::MAX >> (64 - ty.bits())) {
            return self.result(op, ty, divide(b));
        }
        let by_zero = self.icmp(IntCC::Equal, b, 0);
        let mut unsafe_divisor = by_zero;
        if ty.is_signed() {
            let overflows =
                self.band(self.icmp(IntCC::Equal, a, -1 << (ty.bits() - 1)), self.icmp(IntCC::Equal, b, -1));
            unsafe_divisor = self.bor(by_zero, overflows);
        }
        self.result(op, ty, self.select(by_zero, -1, divide(self.select(unsafe_divisor, 1, b))))
    }

    pub fn order(&self, op: &Op) -> Result {
        let ty = op.integer_type()?;
        let [a] = self.sources(op, ty)?;
        let min = |b: Value| if ty.is_signed() { self.smin(a, b) } else { self.umin(a, b) };
        let max = |b: Value| if ty.is_signed() { self.smax(a, b) } else { self.umax(a, b) };
        let value = match op.opcode() {
            "abs" => self.iabs(a),
            "neg" => self.ineg(a),
            "min" => min(self.source(op, 2, ty)?),
            "max" => max(self.source(op, 2, ty)?),
            _ => {
                let [_, b, c] = self.sources(op, ty)?;
                self.iadd(self.isub(max(b), min(b)), c)
            }
        };
        self.result(op, ty, if op.has("relu") { self.smax(value, 0) } else { value })
    }

    pub fn dot_product(&self, op: &Op) -> Result {
        let [a, b, mut sum] = self.sources(op, Type::B32)?;
        let (a_signed, b_signed) = (op.ty()?.is_signed(), op.type_at(1)?.is_signed());
        let (a_part, first) = if op.opcode() == "dp4a" { (I8, 0) } else { (I16, op.require(&[("lo", 0), ("hi", 2)])?) };
        let part = |x, ty: cranelift_codegen::ir::Type, index: u32, signed| {
            self.resize(I32, self.resize(ty, self.ushr(x, i64::from(index * ty.bits())), false), signed)
        };
        for index in 0..32 / a_part.bits() {
            sum = self.iadd(sum, self.imul(part(a, a_part, index, a_signed), part(b, I8, first + index, b_signed)));
        }
        self.result(op, Type::B32, sum)
    }
}
