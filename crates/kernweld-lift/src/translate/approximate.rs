//! The hardware's approximations, and its test of whether a division can be refined from one.

use super::{Machine, Outcome};
use crate::sass::Source;
use Number::{F32, F64};
use kernweld_ir::*;

const APPROXIMATIONS: [(&str, FloatOp); 8] = [
    ("RCP", FloatOp::Rcp),
    ("RSQ", FloatOp::Rsqrt),
    ("SQRT", FloatOp::Sqrt),
    ("EX2", FloatOp::Ex2),
    ("LG2", FloatOp::Lg2),
    ("TANH", FloatOp::Tanh),
    ("SIN", FloatOp::Sin),
    ("COS", FloatOp::Cos),
];
/// 1 / 2π: the hardware's sine takes turns.
const TURNS_IN_A_RADIAN: u64 = 0x3e22_f983;
/// Between these, nothing in a division's quick steps can overflow or underflow.
const SAFE_TO_DIVIDE: [f32; 2] = [1.0 / (1u64 << 40) as f32, (1u64 << 40) as f32];

impl Machine<'_> {
    /// `MUFU d, a`. The operand is hidden, since the assembler would fold it to other bits than the hardware gives.
    pub fn approximate(&mut self) -> Outcome {
        let (to, mode) = (self.register()?, Mode { ftz: true, ..Mode::rounded(Rounding::Approximate) });
        if let Some(op) = self.one_of(&[("RCP64H", FloatOp::Rcp), ("RSQ64H", FloatOp::Rsqrt)]) {
            let high = self.high_word()?;
            let (high, zero) = (self.ir.opaque(high), self.literal(0));
            let operand = self.ir.pack(zero, high);
            let result = self.float(op, F64, mode, &[operand]);
            let high = self.ir.halves(result)[1];
            return self.set(to, high);
        }
        let op = self.needs_one_of(&APPROXIMATIONS)?;
        let halves = [("F16", Number::F16), ("BF16", Number::Bf16)];
        let number = matches!(op, FloatOp::Ex2 | FloatOp::Tanh).then(|| self.one_of(&halves)).flatten().unwrap_or(F32);
        let mut operand = self.real(number)?;
        if matches!(op, FloatOp::Sin | FloatOp::Cos) {
            operand = self.radians(operand).ok_or("its operand is not scaled as a sine's is")?;
        }
        let operand = self.hidden(number, operand);
        let result =
            self.float(op, number, Mode { ftz: op != FloatOp::Tanh && number != Number::F16, ..mode }, &[operand]);
        self.set(to, result)
    }

    /// Its sign's decorations stay outside, where they can become decorations again.
    fn hidden(&mut self, number: Number, value: Value) -> Value {
        for op in [FloatOp::Neg, FloatOp::Abs] {
            if let Some([inner]) = self.ir.operands_of(value, &Op::Float(op, number, Mode::default())) {
                let inner = self.hidden(number, inner);
                return self.float(op, number, Mode::default(), &[inner]);
            }
        }
        self.ir.opaque(value)
    }

    fn high_word(&mut self) -> Outcome<Value> {
        if !self.operands.first().is_some_and(|operand| matches!(operand.source, Source::Float(_))) {
            return self.moved_float();
        }
        let double = self.real(F64)?;
        Ok(self.ir.halves(double)[1])
    }

    /// PTX has no sine of turns, so the multiplication that made them must be undone.
    fn radians(&self, turns: Value) -> Option<Value> {
        let product = |ftz| Op::Float(FloatOp::Mul, F32, Mode { ftz, ..Mode::rounded(Rounding::Zero) });
        let [a, b] = self.ir.operands_of(turns, &product(false)).or(self.ir.operands_of(turns, &product(true)))?;
        [(a, b), (b, a)]
            .into_iter()
            .find(|&(_, factor)| self.ir.constant(factor) == Some(TURNS_IN_A_RADIAN))
            .map(|it| it.0)
    }

    /// `FCHK p, a, b`: whether a division needs its slow path. That path is always right, so this may ask for it more often.
    pub fn check_division(&mut self) -> Outcome {
        let (to, operands) = (self.predicate_register()?, [self.real(F32)?, self.real(F32)?]);
        let mut is_unsafe = self.ir.literal(Type::Bool, 0);
        for operand in operands {
            let size = self.float(FloatOp::Abs, F32, Mode::default(), &[operand]);
            for (test, limit) in [FloatTest::LessOrNan, FloatTest::Greater].into_iter().zip(SAFE_TO_DIVIDE) {
                let limit = self.literal(limit.to_bits());
                let is_outside = self.test_floats(test, F32, false, [size, limit]);
                is_unsafe = self.ir.binary(Binary::Or, is_unsafe, is_outside);
            }
        }
        self.set(to, is_unsafe)
    }
}
