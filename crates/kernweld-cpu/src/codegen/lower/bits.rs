//! Logic, shifts and bit fields. PTX clamps a shift's amount, where the host would wrap it.

use super::{Lower, Op, Result};
use crate::codegen::emit::Argument;
use crate::helpers;
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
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
    pub fn logic(&self, op: &Op) -> Result {
        let ty = op.integer_type()?;
        let [a] = self.sources(op, ty)?;
        let value = match op.opcode() {
            "and" => self.band(a, self.source(op, 2, ty)?),
            "or" => self.bor(a, self.source(op, 2, ty)?),
            "xor" => self.bxor(a, self.source(op, 2, ty)?),
            "not" if ty == Type::Pred => self.bxor(a, 1),
            "not" => self.bnot(a),
            "cnot" => self.resize(self.type_of(a), self.icmp(IntCC::Equal, a, 0), false),
            _ => {
                let [_, b, c, table] = self.sources(op, ty)?;
                let table = self.known(table).ok_or("needs a constant table")?;
                (0..8).filter(|row| table >> row & 1 == 1).fold(self.constant(I32, 0u32), |value, row| {
                    let [a, b, c] =
                        [(a, 4), (b, 2), (c, 1)].map(|(x, bit)| if row & bit == 0 { self.bnot(x) } else { x });
                    self.bor(value, self.band(self.band(a, b), c))
                })
            }
        };
        self.result(op, ty, value)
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

    fn clamped_left(&self, x: Value, amount: Value) -> Value {
        self.unless_emptied(self.ishl(x, amount), amount)
    }

    fn clamped_right(&self, x: Value, amount: Value, signed: bool) -> Value {
        match signed {
            true => self.sshr(x, self.umin(amount, i64::from(self.type_of(x).bits() - 1))),
            false => self.unless_emptied(self.ushr(x, amount), amount),
        }
    }

    /// An amount under `.clamp` or `.wrap`.
    fn limited(&self, op: &Op, amount: Value) -> Result<Value> {
        Ok(if op.require(&[("clamp", true), ("wrap", false)])? { self.umin(amount, 32) } else { self.band(amount, 31) })
    }

    fn join(&self, low: Value, high: Value) -> Value {
        self.bor(self.resize(I64, low, false), self.ishl(self.resize(I64, high, false), 32))
    }

    pub fn shift(&self, op: &Op) -> Result {
        let ty = op.integer_type()?;
        let (a, b) = (self.source(op, 1, ty)?, self.source(op, 2, Type::U32)?);
        let value = match op.opcode() {
            "shl" => self.clamped_left(a, b),
            "shr" => self.clamped_right(a, b, ty.is_signed()),
            _ => {
                let (both, amount) = (self.join(a, b), self.limited(op, self.source(op, 3, Type::U32)?)?);
                let left = op.require(&[("l", true), ("r", false)])?;
                self.resize(
                    I32,
                    if left { self.ushr(self.ishl(both, amount), 32) } else { self.ushr(both, amount) },
                    false,
                )
            }
        };
        self.result(op, ty, value)
    }

    pub fn scan_bits(&self, op: &Op) -> Result {
        let ty = op.integer_type()?;
        let ([a], top) = (self.sources(op, ty)?, i64::from(ty.bits() - 1));
        let count = match op.opcode() {
            "brev" => return self.result(op, ty, self.bitrev(a)),
            "popc" => self.popcnt(a),
            "clz" => self.clz(a),
            "fns" => self.helper(helpers::bits::find_nth_set as _, &self.sources::<3>(op, ty)?),
            _ => {
                let a = if ty.is_signed() { self.bxor(a, self.sshr(a, top)) } else { a };
                let found = if op.has("shiftamt") { self.clz(a) } else { self.bxor(self.clz(a), top) };
                self.select(self.icmp(IntCC::Equal, a, 0), -1, found)
            }
        };
        self.result(op, Type::U32, self.resize(I32, count, false))
    }

    pub fn bit_field(&self, op: &Op) -> Result {
        let ty = op.integer_type()?;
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
        let value = match op.opcode() {
            "bfe" => extended(self.clamped_right(a, byte(2)?, ty.is_signed()), byte(3)?),
            "szext" => extended(a, self.limited(op, self.source(op, 2, Type::U32)?)?),
            "bmsk" => {
                self.clamped_left(low_bits(self.limited(op, self.source(op, 2, Type::U32)?)?), self.limited(op, a)?)
            }
            _ => {
                let (b, position) = (self.source(op, 2, ty)?, byte(3)?);
                let field = self.clamped_left(low_bits(byte(4)?), position);
                self.bor(self.band(self.ishl(a, position), field), self.band(b, self.bnot(field)))
            }
        };
        self.result(op, ty, value)
    }

    pub fn permute(&self, op: &Op) -> Result {
        let [a, b, c] = self.sources(op, op.integer_type()?)?;
        let selectors = match op.pick(&PERMUTATIONS) {
            Some(table) => self.resize(I32, self.ushr(self.word(table), self.imul(self.band(c, 3), 16)), false),
            None => c,
        };
        let bytes = self.join(a, b);
        let value = (0..4).fold(self.constant(I32, 0u32), |value, index| {
            let selector = self.ushr(selectors, 4 * index);
            let byte = self.resize(I8, self.ushr(bytes, self.imul(self.band(selector, 7), 8)), false);
            let byte = self.select(self.band(selector, 8), self.sshr(byte, 7), byte);
            self.bor(value, self.ishl(self.resize(I32, byte, false), 8 * index))
        });
        self.result(op, Type::B32, value)
    }
}
