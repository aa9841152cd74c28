//! Logic, shifts and bit fields. PTX clamps a shift's amount, where the host would wrap it.

use super::native::Words;
use super::{Lower, Result};
use crate::codegen::emit::{Argument, integer};
use crate::helpers;
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32};
use kernweld_ir::NativeOp;
use kernweld_ptx::Type;

/// For each mode of `prmt`, the selectors that its four choices stand for.
const PERMUTATIONS: [(&str, u64); 6] = [
    ("f4e", 0x6543_5432_4321_3210),
    ("b4e", 0x0123_7012_6701_5670),
    ("rc8", 0x3333_2222_1111_0000),
    ("ecl", 0x3333_3222_3211_3210),
    ("ecr", 0x3210_2210_1110_0000),
    ("rc16", 0x3232_1010_3232_1010),
];

impl Lower<'_> {
    /// `lop3`.
    pub fn by_table(&self, op: &Words) -> Result<Value> {
        let [a, b, c, table] = self.sources(op, op.word_type()?)?;
        let table = self.known(table).ok_or("needs a constant table")?;
        Ok((0..8).filter(|row| table >> row & 1 == 1).fold(self.number32(0), |value, row| {
            let [a, b, c] = [(a, 4), (b, 2), (c, 1)].map(|(x, bit)| if row & bit == 0 { self.bnot(x) } else { x });
            self.bor(value, self.band(self.band(a, b), c))
        }))
    }

    pub fn shift_right(&self, x: Value, amount: impl Argument, signed: bool) -> Value {
        if signed { self.sshr(x, amount) } else { self.ushr(x, amount) }
    }

    /// `shifted`, or zero if `amount` moved every bit out of it.
    fn unless_emptied(&self, shifted: Value, amount: Value) -> Value {
        let bits = self.type_of(shifted).bits();
        if self.known(amount).is_some_and(|amount| amount < bits.into()) {
            return shifted;
        }
        self.select(self.icmp(IntCC::UnsignedGreaterThanOrEqual, amount, i64::from(bits)), 0, shifted)
    }

    pub fn clamped_left(&self, x: Value, amount: Value) -> Value {
        self.unless_emptied(self.ishl(x, amount), amount)
    }

    pub fn clamped_right(&self, x: Value, amount: Value, signed: bool) -> Value {
        match signed {
            true => self.sshr(x, self.umin(amount, i64::from(self.type_of(x).bits() - 1))),
            false => self.unless_emptied(self.ushr(x, amount), amount),
        }
    }

    /// An amount under `.clamp` or `.wrap`.
    fn limited(&self, op: &Words, amount: Value) -> Result<Value> {
        Ok(if op.require(&[("clamp", true), ("wrap", false)])? { self.umin(amount, 32) } else { self.band(amount, 31) })
    }

    /// Two integers of one width, side by side.
    pub fn join(&self, low: Value, high: Value) -> Value {
        let bits = self.type_of(low).bits();
        let [low, high] = [low, high].map(|half| self.resize(integer(2 * bits), half, false));
        self.bor(low, self.ishl(high, i64::from(bits)))
    }

    /// `shf`.
    pub fn funnel_shift(&self, op: &Words) -> Result<Value> {
        let [a, b, amount] = self.sources(op, op.word_type()?)?;
        let (both, amount) = (self.join(a, b), self.limited(op, amount)?);
        let left = op.require(&[("l", true), ("r", false)])?;
        Ok(self.resize(I32, if left { self.ushr(self.ishl(both, amount), 32) } else { self.ushr(both, amount) }, false))
    }

    /// `bfind` and `fns`.
    pub fn find_bit(&self, op: &Words) -> Result<Value> {
        if op.op == NativeOp::Fns {
            let place = self.helper(helpers::bits::find_nth_set as _, &self.sources::<3>(op, op.word_type()?)?);
            return Ok(self.resize(I32, place, false));
        }
        let ty = op.integer_type()?;
        let ([a], top) = (self.sources(op, ty)?, i64::from(ty.bits() - 1));
        let a = if ty.is_signed() { self.bxor(a, self.sshr(a, top)) } else { a };
        let found = if op.has("shiftamt") { self.clz(a) } else { self.bxor(self.clz(a), top) };
        Ok(self.resize(I32, self.select(self.icmp(IntCC::Equal, a, 0), -1, found), false))
    }

    pub fn bit_field(&self, op: &Words) -> Result<Value> {
        let ty = if matches!(op.op, NativeOp::Bfe | NativeOp::Bfi) { op.integer_type()? } else { op.word_type()? };
        let [a] = self.sources(op, ty)?;
        let low_bits = |count| self.bnot(self.clamped_left((-1).beside(a, self), count));
        // PTX says that only the low byte of a position or length counts. On a GPU that holds for 32 bits alone.
        let byte =
            |index| self.source(op, index, Type::U32).map(|x| if ty.bits() == 64 { x } else { self.band(x, 0xff) });
        // The low `length` bits of `x`, extended as the type says.
        let extended = |x, length| {
            let spare = self.isub(self.constant(I32, ty.bits()), self.umin(length, i64::from(ty.bits())));
            self.clamped_right(self.clamped_left(x, spare), spare, ty.is_signed())
        };
        Ok(match op.op {
            NativeOp::Bfe => extended(self.clamped_right(a, byte(2)?, ty.is_signed()), byte(3)?),
            NativeOp::Szext => extended(a, self.limited(op, self.source(op, 2, Type::U32)?)?),
            NativeOp::Bmsk => {
                self.clamped_left(low_bits(self.limited(op, self.source(op, 2, Type::U32)?)?), self.limited(op, a)?)
            }
            _ => {
                let (b, position) = (self.source(op, 2, ty)?, byte(3)?);
                let field = self.clamped_left(low_bits(byte(4)?), position);
                self.bor(self.band(self.ishl(a, position), field), self.band(b, self.bnot(field)))
            }
        })
    }

    pub fn permute_by_mode(&self, op: &Words) -> Result<Value> {
        let ([a, b, choice], table) = (self.sources(op, op.word_type()?)?, op.require(&PERMUTATIONS)?);
        let selectors = self.ushr(self.word(table), self.imul(self.band(choice, 3), 16));
        Ok(self.permute(a, b, self.resize(I32, selectors, false)))
    }

    pub fn permute(&self, a: Value, b: Value, selectors: Value) -> Value {
        let bytes = self.join(a, b);
        (0..4).fold(self.constant(I32, 0u32), |value, index| {
            let selector = self.ushr(selectors, 4 * index);
            let byte = self.resize(I8, self.ushr(bytes, self.imul(self.band(selector, 7), 8)), false);
            let byte = self.select(self.band(selector, 8), self.sshr(byte, 7), byte);
            self.bor(value, self.ishl(self.resize(I32, byte, false), 8 * index))
        })
    }
}
