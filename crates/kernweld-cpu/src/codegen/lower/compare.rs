//! Comparing and choosing.

use super::float::Style;
use super::operand::value_type;
use super::{Lower, Op, Result};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I16, I32};
use kernweld_ptx::Type;

const INTEGER_TESTS: [(&str, IntCC); 10] = [
    ("eq", IntCC::Equal),
    ("ne", IntCC::NotEqual),
    ("lt", IntCC::SignedLessThan),
    ("le", IntCC::SignedLessThanOrEqual),
    ("gt", IntCC::SignedGreaterThan),
    ("ge", IntCC::SignedGreaterThanOrEqual),
    ("lo", IntCC::UnsignedLessThan),
    ("ls", IntCC::UnsignedLessThanOrEqual),
    ("hi", IntCC::UnsignedGreaterThan),
    ("hs", IntCC::UnsignedGreaterThanOrEqual),
];

/// Each as a condition, or the opposite of one: not every host has the others.
const FLOAT_TESTS: [(&str, (FloatCC, bool)); 14] = [
    ("eq", (FloatCC::Equal, false)),
    ("ne", (FloatCC::OrderedNotEqual, false)),
    ("lt", (FloatCC::LessThan, false)),
    ("le", (FloatCC::LessThanOrEqual, false)),
    ("gt", (FloatCC::GreaterThan, false)),
    ("ge", (FloatCC::GreaterThanOrEqual, false)),
    ("num", (FloatCC::Ordered, false)),
    ("equ", (FloatCC::OrderedNotEqual, true)),
    ("neu", (FloatCC::Equal, true)),
    ("ltu", (FloatCC::GreaterThanOrEqual, true)),
    ("leu", (FloatCC::GreaterThan, true)),
    ("gtu", (FloatCC::LessThanOrEqual, true)),
    ("geu", (FloatCC::LessThan, true)),
    ("nan", (FloatCC::Ordered, true)),
];

impl Lower<'_> {
    fn test(&self, op: &Op, ty: Type, lane: i64) -> Result<Value> {
        let (a, b) = (self.read_raw(op.operand(1)?, ty)?, self.read_raw(op.operand(2)?, ty)?);
        if !ty.is_float() {
            let condition = op.require(&INTEGER_TESTS)?;
            return Ok(self.icmp(if ty.is_signed() { condition } else { condition.unsigned() }, a, b));
        }
        let style = Style { flushes: op.has("ftz"), ..Style::plain(ty) };
        let (a, b) = (self.number(style, a, lane), self.number(style, b, lane));
        let (condition, opposite) = op.require(&FLOAT_TESTS)?;
        let holds = match condition {
            FloatCC::OrderedNotEqual => {
                self.bor(self.fcmp(FloatCC::LessThan, a, b), self.fcmp(FloatCC::GreaterThan, a, b))
            }
            _ => self.fcmp(condition, a, b),
        };
        Ok(if opposite { self.icmp(IntCC::Equal, holds, 0) } else { holds })
    }

    pub fn compare(&self, op: &Op) -> Result {
        let is_set = op.opcode() == "set";
        let ty = op.type_at(is_set.into())?;
        let is_pair = Style::plain(ty).is_pair;
        let combined = |holds| {
            Result::Ok(match op.pick(&["and", "or", "xor"].map(|name| (name, name))) {
                Some("and") => self.band(holds, self.source(op, 3, Type::Pred)?),
                Some("or") => self.bor(holds, self.source(op, 3, Type::Pred)?),
                Some(_) => self.bxor(holds, self.source(op, 3, Type::Pred)?),
                None => holds,
            })
        };
        let first = self.test(op, ty, 0)?;
        let second = if is_pair { self.test(op, ty, 1)? } else { self.bxor(first, 1) };
        let (first, second) = (combined(first)?, combined(second)?);
        if !is_set {
            return self.result_pair(op, Type::Pred, first, second);
        }
        let to = op.ty()?;
        let truth = match to {
            Type::F32 => 0x3f80_0000,
            Type::F16 | Type::F16x2 => 0x3c00,
            Type::Bf16 | Type::Bf16x2 => 0x3f80,
            _ => -1,
        };
        let bits = |holds, ty| self.select(holds, truth, self.constant(ty, 0u32));
        let value =
            if is_pair { self.pair(bits(first, I16), bits(second, I16)) } else { bits(first, value_type(to).as_int()) };
        self.result(op, to, value)
    }

    pub fn choose(&self, op: &Op) -> Result {
        let ty = op.ty()?;
        let [a, b] = self.sources(op, ty)?;
        let condition = match op.opcode() {
            "selp" => self.source(op, 3, Type::Pred)?,
            _ if op.type_at(1)? == Type::F32 => {
                let style = Style { flushes: op.has("ftz"), ..Style::plain(Type::F32) };
                self.fcmp(FloatCC::GreaterThanOrEqual, self.number(style, self.source(op, 3, Type::F32)?, 0), 0.0)
            }
            _ => self.icmp(IntCC::SignedGreaterThanOrEqual, self.source(op, 3, Type::S32)?, self.constant(I32, 0u32)),
        };
        self.result(op, ty, self.select(condition, a, b))
    }

    pub fn classify(&self, op: &Op) -> Result {
        let ty = op.ty()?;
        let format = Style::plain(ty).format;
        let bits = self.cast(value_type(ty).as_int(), self.source(op, 1, ty)?);
        let (infinity, normal, nan) = (format.infinity() as i64, 1 << format.fields().1, (format.sign() - 1) as i64);
        // Each class is a range of magnitudes. PTX counts zeros as normal.
        let (first, last) = op.require(&[
            ("finite", (0, infinity - 1)),
            ("infinite", (infinity, infinity)),
            ("number", (0, infinity)),
            ("notanumber", (infinity + 1, nan)),
            ("normal", (normal, infinity - 1)),
            ("subnormal", (1, normal - 1)),
        ])?;
        let magnitude = self.band(bits, nan);
        let inside = self.icmp(IntCC::UnsignedLessThanOrEqual, self.isub(magnitude, first), last - first);
        self.result(
            op,
            Type::Pred,
            if op.has("normal") { self.bor(inside, self.icmp(IntCC::Equal, magnitude, 0)) } else { inside },
        )
    }
}
