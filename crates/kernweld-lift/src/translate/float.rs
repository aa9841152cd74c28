//! Arithmetic on floats and doubles. Every rounding is spelled out, so that the assembler contracts nothing.

use super::integer::JOINS;
use super::operands::ODD_OPERAND;
use super::{Machine, Outcome};
use crate::sass::{Operand, Register, Source};
use Number::{F32, F64};
use kernweld_ir::*;

pub const TESTS: [(&str, FloatTest); 14] = [
    ("EQ", FloatTest::Equal),
    ("NE", FloatTest::NotEqual),
    ("LT", FloatTest::Less),
    ("LE", FloatTest::AtMost),
    ("GT", FloatTest::Greater),
    ("GE", FloatTest::AtLeast),
    ("NUM", FloatTest::Ordered),
    ("EQU", FloatTest::EqualOrNan),
    ("NEU", FloatTest::NotEqualOrNan),
    ("LTU", FloatTest::LessOrNan),
    ("LEU", FloatTest::AtMostOrNan),
    ("GTU", FloatTest::GreaterOrNan),
    ("GEU", FloatTest::AtLeastOrNan),
    ("NAN", FloatTest::Unordered),
];

const SCALES: [(&str, f64); 6] = [("D2", 0.5), ("D4", 0.25), ("D8", 0.125), ("M2", 2.0), ("M4", 4.0), ("M8", 8.0)];
const SIGN_BIT: u64 = 1 << 31;

impl Machine<'_> {
    pub fn rounding(&mut self) -> Rounding {
        let roundings =
            [("RN", Rounding::Nearest), ("RZ", Rounding::Zero), ("RM", Rounding::Down), ("RP", Rounding::Up)];
        self.one_of(&roundings).unwrap_or(Rounding::Nearest)
    }

    pub fn float(&mut self, op: FloatOp, number: Number, mode: Mode, operands: &[Value]) -> Value {
        self.ir.pure(Op::Float(op, number, mode), number.ty(), operands)
    }

    /// A float operand, without its sign's decorations.
    fn real_bits(&mut self, operand: Operand, number: Number) -> Outcome<Value> {
        let ty = number.ty();
        match operand.source {
            _ if operand.inverted => Err(ODD_OPERAND.into()),
            Source::Float(value) if ty >= Type::B32 => {
                // A double's immediate is its high word. Only the encoding has a NaN's payload.
                let bits = match (value.is_nan(), number) {
                    (true, F32) => self.encoded_immediate()?.into(),
                    (true, _) => u64::from(self.encoded_immediate()?) << 32,
                    (false, F32) => (value as f32).to_bits().into(),
                    (false, _) => value.to_bits(),
                };
                let read = if number == F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
                let agrees =
                    read == value || read.is_nan() && (bits >> (ty.bits() - 1) != 0) == value.is_sign_negative();
                if agrees { Ok(self.ir.literal(ty, bits)) } else { Err(ODD_OPERAND.into()) }
            }
            Source::Float(value) => self.half_immediate(number, value, 0),
            Source::Integer(_) => Err(ODD_OPERAND.into()),
            source if ty == Type::B16 => {
                self.bits(source, Type::B32).and_then(|word| self.part(word, operand.part, ty))
            }
            source if operand.part.is_empty() => self.bits(source, ty),
            _ => Err(ODD_OPERAND.into()),
        }
    }

    pub fn real(&mut self, number: Number) -> Outcome<Value> {
        let operand = self.operand()?;
        let value = self.real_bits(operand, number)?;
        Ok(self.signed_as(operand, number, value))
    }

    /// The assembler makes these operations an operand's decorations again.
    pub fn signed_as(&mut self, operand: Operand, number: Number, mut value: Value) -> Value {
        let ty = number.ty();
        let signs = if number.is_pair() { 0x8000_8000 } else { 1 << (ty.bits() - 1) };
        for (applies, op) in [(operand.absolute, FloatOp::Abs), (operand.negated, FloatOp::Neg)] {
            value = match self.ir.constant(value) {
                _ if !applies => value,
                // `XORSIGN` still reads the sign that the bars take away.
                Some(_) if self.instruction().mnemonic.contains("XORSIGN") => value,
                Some(bits) => self.ir.literal(ty, if op == FloatOp::Abs { bits & !signs } else { bits ^ signs }),
                None => self.float(op, number, Mode::default(), &[value]),
            };
        }
        value
    }

    pub fn arithmetic(&mut self, opcode: &str) -> Outcome {
        let number = if opcode.starts_with('F') { F32 } else { F64 };
        let op = match &opcode[1..] {
            "ADD" => FloatOp::Add,
            "MUL" => FloatOp::Mul,
            _ => FloatOp::Fma,
        };
        let (ftz, sat) = (number == F32 && self.has("FTZ"), number == F32 && self.has("SAT"));
        let (mode, to) = (Mode { ftz, sat, ..Mode::rounded(self.rounding()) }, self.register()?);
        let operands = (0..op.operands()).map(|_| self.real(number)).collect::<Outcome<Values>>()?;
        let result = match (opcode == "FMUL").then(|| self.one_of(&SCALES)).flatten() {
            Some(scale) => self.scaled_product(&operands, scale, mode),
            None => self.float(op, number, mode, &operands),
        };
        self.set(to, result)
    }

    /// It is rounded once, and as a double it is exact until then.
    fn scaled_product(&mut self, factors: &[Value], scale: f64, mode: Mode) -> Value {
        let mut product = self.ir.literal(Type::B64, scale.to_bits());
        for &factor in factors {
            let widen = Op::Convert(F64, F32, Mode { ftz: mode.ftz, ..Mode::default() });
            let factor = self.ir.pure(widen, Type::B64, &[factor]);
            product = self.float(FloatOp::Mul, F64, Mode::rounded(Rounding::Nearest), &[product, factor]);
        }
        let narrow = Op::Convert(F32, F64, Mode { rounding: mode.rounding, ..Mode::default() });
        let (rounded, one) = (self.ir.pure(narrow, Type::B32, &[product]), self.literal(1f32.to_bits()));
        // This flushes and saturates, and makes a NaN the usual one.
        self.float(FloatOp::Mul, F32, mode, &[rounded, one])
    }

    /// `FMNMX d, a, b, [c], p`: the least where `p` holds, and else the greatest.
    pub fn extreme_float(&mut self, opcode: &str) -> Outcome {
        let (mode, to) = (Mode { ftz: self.has("FTZ"), nan: self.has("NAN"), ..Mode::default() }, self.register()?);
        let count = if opcode == "FMNMX3" { 3 } else { 2 };
        let operands = (0..count).map(|_| self.real(F32)).collect::<Outcome<Values>>()?;
        let result = self.extreme(F32, mode, &operands)?;
        self.set(to, result)
    }

    /// Takes the predicate that says which extreme is wanted.
    pub fn extreme(&mut self, number: Number, mode: Mode, operands: &[Value]) -> Outcome<Value> {
        let (wants_least, multiplies_signs) = (self.predicate()?, self.has("XORSIGN"));
        if multiplies_signs {
            return self.extreme_size(number, mode, operands, wants_least);
        }
        let [least, greatest] = [FloatOp::Min, FloatOp::Max].map(|op| {
            operands[1..].iter().fold(operands[0], |extreme, &other| self.float(op, number, mode, &[extreme, other]))
        });
        Ok(self.ir.select(wants_least, least, greatest))
    }

    /// The extreme of two sizes, with the sign of the operands' product.
    fn extreme_size(&mut self, number: Number, mode: Mode, sizes: &[Value], wants_least: Value) -> Outcome<Value> {
        // PTX takes the sizes itself, and the signs from before that. An immediate keeps its sign.
        let original =
            |&size: &Value| match self.ir.operands_of(size, &Op::Float(FloatOp::Abs, number, Mode::default())) {
                Some([inner]) => Some(inner),
                None => self.ir.constant(size).map(|_| size),
            };
        let is_negated = self.instruction().operands.iter().any(|operand| operand.negated);
        let operands = sizes.iter().map(original).collect::<Option<Values>>();
        let operands = operands.filter(|operands| operands.len() == 2 && !is_negated).ok_or(ODD_OPERAND)?;
        let flags =
            [(".ftz", mode.ftz), (".NaN", mode.nan)].map(|(word, is_set)| if is_set { word } else { "" }).concat();
        let modifiers = format!("{flags}.xorsign.abs.{}", number.word());
        let [least, greatest] = [NativeOp::Min, NativeOp::Max]
            .map(|op| self.native(op, &modifiers[1..], "r_r_r", &[number.ty()], &operands)[0]);
        Ok(self.ir.select(wants_least, least, greatest))
    }

    pub fn test_floats(&mut self, test: FloatTest, number: Number, ftz: bool, sides: [Value; 2]) -> Value {
        self.ir.pure(Op::FloatCompare(test, number, Mode { ftz, ..Mode::default() }), Type::Bool, &sides)
    }

    /// `FSETP p, q, a, b, c`, and `FSET d, a, b, c`, which gives 1.0 or 0.
    pub fn compare_floats(&mut self, opcode: &str) -> Outcome {
        let (number, ftz) = if opcode == "DSETP" { (F64, false) } else { (F32, self.has("FTZ")) };
        if opcode == "FSET" {
            self.needs("BF")?;
            let (test, to, sides) = (self.needs_one_of(&TESTS)?, self.register()?, [self.real(F32)?, self.real(F32)?]);
            let holds = self.test_floats(test, F32, ftz, sides);
            let (join, other) = (self.needs_one_of(&JOINS)?, self.predicate()?);
            let (holds, one, zero) =
                (self.ir.binary(join, holds, other), self.literal(1f32.to_bits()), self.literal(0));
            let result = self.ir.select(holds, one, zero);
            return self.set(to, result);
        }
        let to = [self.predicate_register()?, self.predicate_register()?];
        let (sides, other) = ([self.real(number)?, self.real(number)?], self.predicate()?);
        if let Some(op) =
            (number == F64).then(|| self.one_of(&[("MIN", FloatOp::Min), ("MAX", FloatOp::Max)])).flatten()
        {
            return self.choose_double(op, to, sides, other);
        }
        let test = self.needs_one_of(&TESTS)?;
        let holds = self.test_floats(test, number, ftz, sides);
        self.join(to, holds.into(), other)
    }

    /// The first step of a double's minimum or maximum: whether that is `a`, and whether both are NaNs.
    fn choose_double(&mut self, op: FloatOp, to: [Register; 2], [a, b]: [Value; 2], other: Value) -> Outcome {
        self.needs("AND")?;
        let extreme = self.float(op, F64, Mode::default(), &[a, b]);
        let is_nan = self.test_floats(FloatTest::Unordered, F64, false, [extreme, extreme]);
        let ([low, high], [a_low, a_high]) = (self.ir.halves(extreme), self.ir.halves(a));
        let (same_low, same_high) =
            (self.ir.compare(Test::Equal, low, a_low), self.ir.compare(Test::Equal, high, a_high));
        // A NaN's high word is replaced afterwards.
        let high_will_do = self.ir.binary(Binary::Or, same_high, is_nan);
        let is_first = self.ir.binary(Binary::And, same_low, high_will_do);
        let results = [is_first, is_nan].map(|result| self.ir.binary(Binary::And, result, other));
        to.into_iter().zip(results).try_for_each(|(to, result)| self.set(to, result))
    }

    /// `FSEL d, a, b, p`. It also moves the halves of doubles, so its decorations touch only the sign.
    pub fn select_float(&mut self) -> Outcome {
        let (to, yes, no, condition) = (self.register()?, self.moved_float()?, self.moved_float()?, self.predicate()?);
        let result = self.choose(condition, yes, no);
        self.set(to, result)
    }

    pub fn moved_float(&mut self) -> Outcome<Value> {
        let operand = self.operand()?;
        let bits = self.real_bits(operand, F32)?;
        let size = self.ir.with_literal(Binary::And, bits, if operand.absolute { !SIGN_BIT } else { u64::MAX });
        Ok(self.ir.with_literal(Binary::Xor, size, if operand.negated { SIGN_BIT } else { 0 }))
    }
}
