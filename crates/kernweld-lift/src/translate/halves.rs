//! Arithmetic on pairs of 16-bit floats.

use super::float::TESTS;
use super::integer::JOINS;
use super::operands::ODD_OPERAND;
use super::{Machine, Outcome};
use crate::sass::{Operand, Source};
use half::{bf16, f16};
use kernweld_ir::*;

/// An operand's low and high halves, before its sign's decorations.
#[derive(Clone, Copy)]
struct Pair<'a> {
    halves: [Value; 2],
    operand: Operand<'a>,
}

const NEGATIVE_ZERO: u64 = 0x8000;

impl<'a> Machine<'a> {
    fn half_number(&mut self) -> Number {
        // `MMA` only says which unit does the work.
        self.allow(&["MMA"]);
        if self.has("BF16_V2") { Number::Bf16 } else { Number::F16 }
    }

    /// An immediate is printed as two operands, the high half first.
    fn pair(&mut self, number: Number) -> Outcome<Pair<'a>> {
        let operand = self.operand()?;
        if let Source::Float(high) = operand.source {
            let Source::Float(low) = self.operand()?.source else { return Err(ODD_OPERAND.into()) };
            let halves = [self.half_immediate(number, low, 0)?, self.half_immediate(number, high, 16)?];
            return Ok(Pair { halves, operand });
        }
        if operand.inverted || matches!(operand.source, Source::Integer(_)) {
            return Err(ODD_OPERAND.into());
        }
        let word = self.bits(operand.source, Type::B32)?;
        let [low, high] = self.ir.halves(word);
        let halves = match operand.part {
            "" | "H1_H0" => [low, high],
            "H0_H0" => [low, low],
            "H1_H1" => [high, high],
            "H0_NH1" if !operand.absolute => [self.ir.with_literal(Binary::Xor, high, NEGATIVE_ZERO), low],
            "F32" if number == Number::F16 => {
                [self.ir.pure(Op::Convert(number, Number::F32, Mode::rounded(Rounding::Zero)), Type::B16, &[word]); 2]
            }
            _ => return Err(ODD_OPERAND.into()),
        };
        Ok(Pair { halves, operand })
    }

    pub fn half_immediate(&mut self, number: Number, printed: f64, shift: u32) -> Outcome<Value> {
        let bits = match number {
            _ if printed.is_nan() => (self.encoded_immediate()? >> shift) as u16,
            Number::F16 => f16::from_f64(printed).to_bits(),
            _ => bf16::from_f64(printed).to_bits(),
        };
        let read = if number == Number::F16 { f16::from_bits(bits).to_f64() } else { bf16::from_bits(bits).to_f64() };
        let agrees = read == printed || read.is_nan();
        if agrees { Ok(self.ir.literal(Type::B16, bits.into())) } else { Err(ODD_OPERAND.into()) }
    }

    fn lane(&mut self, pair: Pair, number: Number, half: usize) -> Value {
        self.signed_as(pair.operand, number, pair.halves[half])
    }

    /// Does an operation on both halves at once, or on one if they are the same.
    fn on_pairs(
        &mut self,
        number: Number,
        pairs: &[Pair],
        apply: impl FnOnce(&mut Self, Number, &[Value]) -> Outcome<Value>,
    ) -> Outcome<Value> {
        if pairs.iter().all(|pair| pair.halves[0] == pair.halves[1]) {
            let operands: Values = pairs.iter().map(|&pair| self.lane(pair, number, 0)).collect();
            let result = apply(self, number, &operands)?;
            return Ok(self.ir.pack(result, result));
        }
        let number = if number == Number::F16 { Number::F16x2 } else { Number::Bf16x2 };
        let whole = |pair: &Pair| {
            let word = self.ir.pack(pair.halves[0], pair.halves[1]);
            self.signed_as(pair.operand, number, word)
        };
        let operands: Values = pairs.iter().map(whole).collect();
        apply(self, number, &operands)
    }

    pub fn half_arithmetic(&mut self, opcode: &str) -> Outcome {
        let op = match opcode {
            "HADD2" => FloatOp::Add,
            "HMUL2" => FloatOp::Mul,
            _ => FloatOp::Fma,
        };
        let (number, to) = (self.half_number(), self.register()?);
        let pairs = (0..op.operands()).map(|_| self.pair(number)).collect::<Outcome<Vec<_>>>()?;
        let is_half = number == Number::F16;
        let result = if op == FloatOp::Add && is_half && self.has("F32") {
            self.widen_half(pairs[0], pairs[1])?
        } else if let Some(constant) = self.loaded_constant(number, &pairs) {
            constant
        } else {
            let (ftz, sat) = (is_half && self.has("FTZ"), is_half && self.has("SAT"));
            let relu = op == FloatOp::Fma && !sat && self.has("RELU");
            let mode = Mode { ftz, sat, relu, ..Mode::rounded(Rounding::Nearest) };
            self.on_pairs(number, &pairs, |machine, number, operands| Ok(machine.float(op, number, mode, operands)))?
        };
        self.set(to, result)
    }

    /// `-0 × 0 + c` is how the assembler loads a constant when its other units are busy.
    fn loaded_constant(&mut self, number: Number, pairs: &[Pair]) -> Option<Value> {
        let &[a, b, c] = pairs else { return None };
        let mut constants = |pair| [0, 1].map(|half| self.lane(pair, number, half)).map(|it| self.ir.constant(it));
        let is_zero = constants(a) == [Some(NEGATIVE_ZERO); 2] && constants(b) == [Some(0); 2];
        let [Some(low), Some(high)] = constants(c) else { return None };
        let is_number = |bits: u64| !f16::from_bits(bits as u16).is_nan();
        let is_exact = is_zero && self.modifiers.is_empty() && is_number(low) && is_number(high);
        is_exact.then(|| self.ir.literal(Type::B32, high << 16 | low))
    }

    /// `HADD2.F32 d, -RZ, a` converts a half.
    fn widen_half(&mut self, a: Pair, b: Pair) -> Outcome<Value> {
        let [a, b] = [a, b].map(|pair| self.lane(pair, Number::F16, 0));
        let found = [(a, b), (b, a)].into_iter().find(|&(zero, _)| self.ir.constant(zero) == Some(NEGATIVE_ZERO));
        let (_, half) = found.ok_or("it adds as well as converts")?;
        let mode = Mode { sat: self.has("SAT"), ..Mode::default() };
        Ok(self.ir.pure(Op::Convert(Number::F32, Number::F16, mode), Type::B32, &[half]))
    }

    /// `HMNMX2 d, a, b, p`
    pub fn extreme_halves(&mut self) -> Outcome {
        let number = self.half_number();
        let mode = Mode { ftz: number == Number::F16 && self.has("FTZ"), nan: self.has("NAN"), ..Mode::default() };
        let (to, pairs) = (self.register()?, [self.pair(number)?, self.pair(number)?]);
        let result =
            self.on_pairs(number, &pairs, |machine, number, operands| machine.extreme(number, mode, operands))?;
        self.set(to, result)
    }

    /// `HSETP2 low, high, a, b, c`, and `HSET2 d, a, b, c`, whose halves are all ones, or 1.0 with `BF`.
    pub fn compare_halves(&mut self, opcode: &str) -> Outcome {
        let number = self.half_number();
        let (test, join) = (self.needs_one_of(&TESTS)?, self.needs_one_of(&JOINS)?);
        let ftz = number == Number::F16 && self.has("FTZ");
        let to = match opcode {
            "HSET2" => vec![self.register()?],
            _ => vec![self.predicate_register()?, self.predicate_register()?],
        };
        let (pairs, other) = ([self.pair(number)?, self.pair(number)?], self.predicate()?);
        let results = [0, 1].map(|half| {
            let sides = pairs.map(|pair| self.lane(pair, number, half));
            let holds = self.test_halves(test, number, ftz, sides);
            self.ir.binary(join, holds, other)
        });
        let &[to] = &to[..] else { return to.into_iter().zip(results).try_for_each(|(to, holds)| self.set(to, holds)) };
        let one = if number == Number::F16 { f16::ONE.to_bits() } else { bf16::ONE.to_bits() };
        let [yes, no] =
            [if self.has("BF") { one } else { u16::MAX }, 0].map(|it| self.ir.literal(Type::B16, it.into()));
        let [low, high] = results.map(|holds| self.ir.select(holds, yes, no));
        let result = self.ir.pack(low, high);
        self.set(to, result)
    }

    /// PTX compares `bf16`s only from sm_90 on, and each is the high half of the float that it equals.
    fn test_halves(&mut self, test: FloatTest, number: Number, ftz: bool, sides: [Value; 2]) -> Value {
        if number == Number::F16 || self.function.sm() >= 90 {
            return self.test_floats(test, number, ftz, sides);
        }
        let zero = self.ir.literal(Type::B16, 0);
        let sides = sides.map(|side| self.ir.pack(zero, side));
        self.test_floats(test, Number::F32, false, sides)
    }
}
