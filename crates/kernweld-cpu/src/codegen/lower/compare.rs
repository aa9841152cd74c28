//! Comparing and choosing.

use super::float::{Style, held_type};
use super::native::{Words, float_kind, value_type};
use super::{Lower, Result, unsupported};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::I16;
use kernweld_ir::{self as ir, FloatTest, Mode, NativeOp, Number, Sign, Test};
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

impl Lower<'_> {
    pub fn compare(&self, test: Test, a: Value, b: Value) -> Value {
        let condition = match test {
            Test::Equal => IntCC::Equal,
            Test::Less(Sign::Signed) => IntCC::SignedLessThan,
            Test::Less(Sign::Unsigned) => IntCC::UnsignedLessThan,
        };
        self.icmp(condition, a, b)
    }

    pub fn float_compare(&self, test: FloatTest, number: Number, mode: Mode, operands: &[ir::Value]) -> Value {
        let style = Style { flushes: mode.ftz, ..Style::plain(number) };
        let [a, b] = [0, 1].map(|at| self.number(style, self.loose(operands[at], held_type(number)), 0));
        self.float_test(test, a, b)
    }

    /// Each test is one of a few conditions, or the opposite of one: not every host has the others.
    fn float_test(&self, test: FloatTest, a: Value, b: Value) -> Value {
        use FloatTest::*;
        let holds = |condition| self.fcmp(condition, a, b);
        let fails = |test| self.icmp(IntCC::Equal, self.float_test(test, a, b), 0);
        match test {
            Equal => holds(FloatCC::Equal),
            NotEqual => self.bor(holds(FloatCC::LessThan), holds(FloatCC::GreaterThan)),
            Less => holds(FloatCC::LessThan),
            AtMost => holds(FloatCC::LessThanOrEqual),
            Greater => holds(FloatCC::GreaterThan),
            AtLeast => holds(FloatCC::GreaterThanOrEqual),
            Ordered => holds(FloatCC::Ordered),
            EqualOrNan => fails(NotEqual),
            NotEqualOrNan => fails(Equal),
            LessOrNan => fails(AtLeast),
            AtMostOrNan => fails(Greater),
            GreaterOrNan => fails(AtMost),
            AtLeastOrNan => fails(Less),
            Unordered => fails(Ordered),
        }
    }

    fn test(&self, op: &Words, ty: Type, lane: i64) -> Result<Value> {
        let [a, b] = self.sources(op, ty)?;
        if !ty.is_float() {
            let condition = op.require(&INTEGER_TESTS)?;
            return Ok(self.icmp(if ty.is_signed() { condition } else { condition.unsigned() }, a, b));
        }
        let style = Style { flushes: op.has("ftz"), ..Style::plain(float_kind(ty)?) };
        let test = op.spelled().ok_or_else(unsupported)?;
        Ok(self.float_test(test, self.number(style, a, lane), self.number(style, b, lane)))
    }

    /// `set`, and `setp` on pairs.
    pub fn compare_and_combine(&self, op: &Words) -> Result {
        let is_set = op.op == NativeOp::Set;
        let ty = op.type_at(is_set.into())?;
        let is_pair = matches!(ty, Type::F16x2 | Type::Bf16x2);
        let combined = |holds| {
            Result::Ok(match op.pick(&["and", "or", "xor"].map(|name| (name, name))) {
                Some("and") => self.band(holds, self.source(op, 3, Type::Pred)?),
                Some("or") => self.bor(holds, self.source(op, 3, Type::Pred)?),
                Some(_) => self.bxor(holds, self.source(op, 3, Type::Pred)?),
                None => holds,
            })
        };
        let first = self.test(op, ty, 0)?;
        let second = if is_pair { self.test(op, ty, 1)? } else { self.not(first) };
        let (first, second) = (combined(first)?, combined(second)?);
        if !is_set {
            return self.results(op, Type::Pred, &[first, second]);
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
            if is_pair { self.join(bits(first, I16), bits(second, I16)) } else { bits(first, value_type(to).as_int()) };
        self.results(op, to, &[value])
    }

    /// `slct`.
    pub fn choose_by_sign(&self, op: &Words) -> Result<Value> {
        let [a, b] = self.sources(op, op.ty()?)?;
        let condition = if op.type_at(1)? == Type::F32 {
            let style = Style { flushes: op.has("ftz"), ..Style::plain(Number::F32) };
            self.fcmp(FloatCC::GreaterThanOrEqual, self.number(style, self.source(op, 3, Type::F32)?, 0), 0.0)
        } else {
            self.icmp(IntCC::SignedGreaterThanOrEqual, self.source(op, 3, Type::S32)?, 0)
        };
        Ok(self.select(condition, a, b))
    }

    /// `testp`.
    pub fn classify(&self, op: &Words) -> Result<Value> {
        let ty = op.ty()?;
        let format = Style::plain(float_kind(ty)?).format;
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
        Ok(if op.has("normal") { self.bor(inside, self.icmp(IntCC::Equal, magnitude, 0)) } else { inside })
    }
}
