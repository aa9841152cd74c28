//! Finds which registers one of the assembler's division subroutines divides, and where it leaves the result.
//!
//! Its name says what it computes. Its arithmetic is evaluated on numbers of all sizes, and an assignment of registers
//! is taken only if its divisor is what the subroutine takes the reciprocal of, and it alone explains every result.

use crate::sass::Register;
use kernweld_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// Enough for several to have a quotient of over 32 bits.
const TRIALS: u32 = 200;
/// The words of a dividend and a divisor.
const MOST_INPUTS: usize = 4;

/// A word of an operand. The assembler leaves out of a subroutine what all its callers have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Constant(u32),
    /// That of the subroutine's arguments at this offset.
    Word(u32),
    /// The sign of that word, in every bit.
    SignOf(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// Its low word or its high one.
    Result(usize),
    /// Any other value of the subroutine's, which its caller most likely has no use for.
    Other(Value),
}

pub struct Division {
    pub op: Binary,
    pub ty: Type,
    /// The low and high words of the dividend and of the divisor.
    pub operands: [[Input; 2]; 2],
    pub results: Vec<(Register, Output)>,
}

struct Trial {
    arguments: FxHashMap<u32, u32>,
    values: FxHashMap<Value, u64>,
}

/// `written` has what the subroutine, which is one block, leaves in each register that it changes.
pub fn identify(routine: &Kernel, op: Binary, ty: Type, written: &[(Register, Value)]) -> Option<Division> {
    let mut approximate = FxHashSet::default();
    for instruction in routine.code() {
        if instruction.op.is_approximate() || instruction.inputs().any(|input| approximate.contains(&input)) {
            approximate.extend(instruction.results.iter().copied());
        }
    }
    let (code, offsets) = slice(routine, written.iter().map(|it| it.1).filter(|it| approximate.contains(it)).collect());
    if offsets.len() > MOST_INPUTS {
        return None;
    }
    let trials =
        (0..TRIALS).map(|seed| Trial::run(routine, &code, &offsets, (op, ty), seed)).collect::<Option<Vec<_>>>()?;

    let explain = |operands: [[Input; 2]; 2]| {
        let expected: Vec<_> =
            trials.iter().flat_map(|trial| Some((trial, trial.expected(op, ty, operands)?))).collect();
        let wanted = |result: u64, word: usize| result >> (32 * word) & ty.mask() & Type::B32.mask();
        let output = |value: Value| {
            let is_word = |&word: &usize| {
                expected.iter().all(|&(trial, result)| trial.values[&value] & ty.mask() == wanted(result, word))
            };
            let may_be_result = approximate.contains(&value) && routine.ty(value) == Type::B32;
            let mut words = (0..ty.bytes().div_ceil(4) as usize).filter(|_| may_be_result);
            words.find(is_word).map_or(Output::Other(value), Output::Result)
        };
        let results: Vec<_> = written.iter().map(|&(register, value)| (register, output(value))).collect();
        // A word that is always 0 or 1 says nothing of the operands.
        let tells = |word: usize| expected.iter().filter(|it| wanted(it.1, word) > 1).count() > 2;
        let is_shown = results.iter().any(|it| matches!(it.1, Output::Result(word) if tells(word)));
        is_shown.then_some(Division { op, ty, operands, results })
    };
    let (operands, estimated) = (operands(&offsets, ty), estimated(routine)?);
    let is_divisor = |&&divisor: &&[Input; 2]| {
        let size = |bits: u64| if is_signed(op) { ty.signed(bits).unsigned_abs() } else { bits };
        trials.iter().all(|trial| trial.get(routine, estimated) == Some(size(trial.operand(divisor, ty))))
    };
    let words = |bits: u64| [bits as u32, (bits >> 32) as u32].map(Input::Constant);
    let divisors = match routine.constant(estimated) {
        Some(size) if op == Binary::Div(Sign::Signed) => vec![words(size), words(size.wrapping_neg())],
        Some(size) => vec![words(size)],
        None => operands.iter().filter(is_divisor).copied().collect(),
    };
    let uses =
        |both: &[[Input; 2]; 2], offset| both.as_flattened().iter().filter(|&&it| it == Input::Word(offset)).count();
    let uses_each_once = |both: &[[Input; 2]; 2]| offsets.iter().all(|&offset| uses(both, offset) == 1);
    let all = divisors.into_iter().flat_map(|divisor| operands.iter().map(move |&dividend| [dividend, divisor]));
    only(all.filter(uses_each_once).filter_map(explain))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

fn is_signed(op: Binary) -> bool {
    matches!(op, Binary::Div(Sign::Signed) | Binary::Rem(Sign::Signed))
}

/// The ways to make an operand of these words.
fn operands(offsets: &[u32], ty: Type) -> Vec<[Input; 2]> {
    let with_highs = |&low: &u32| {
        let others =
            offsets.iter().copied().map(Input::Word).chain([Input::SignOf(low)]).filter(move |_| ty == Type::B64);
        others.chain([Input::Constant(0)]).map(move |high| [Input::Word(low), high])
    };
    offsets.iter().flat_map(with_highs).collect()
}

/// The integer that the subroutine estimates the reciprocal of.
fn estimated(routine: &Kernel) -> Option<Value> {
    let reciprocal = only(routine.code().filter(|instruction| instruction.op.is_approximate()))?;
    let (code, _) = slice(routine, reciprocal.operands.to_vec());
    only(code.into_iter().filter(|it| matches!(it.op, Op::Convert(..)))).map(|conversion| conversion.operands[0])
}

/// The instructions that some values depend on, in order, and the words of arguments that they read.
fn slice(routine: &Kernel, mut pending: Vec<Value>) -> (Vec<&Instruction>, Vec<u32>) {
    let mut needed = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if needed.insert(value) {
            pending.extend(routine.source(value).into_iter().flat_map(Instruction::inputs));
        }
    }
    let code: Vec<_> = routine.code().filter(|it| it.results.iter().any(|result| needed.contains(result))).collect();
    let words = |instruction: &&Instruction| match instruction.op {
        Op::Argument(offset) => (offset..offset + routine.ty(instruction.results[0]).bytes()).step_by(4),
        _ => (0..0).step_by(4),
    };
    let mut offsets: Vec<u32> = code.iter().flat_map(words).collect();
    offsets.sort_unstable();
    offsets.dedup();
    (code, offsets)
}

impl Trial {
    fn run(
        routine: &Kernel,
        code: &[&Instruction],
        offsets: &[u32],
        (op, ty): (Binary, Type),
        seed: u32,
    ) -> Option<Trial> {
        let mut random = fastrand::Rng::with_seed(seed.into());
        let mut word = || match (ty, random.u8(..8)) {
            (Type::B16, _) if is_signed(op) => (random.i16(..) >> random.u32(..12)) as u32,
            (Type::B16, _) => (random.u16(..) >> random.u32(..12)).into(),
            (_, 0 | 1) => 0,
            (_, 2) => u32::MAX,
            (_, 3 | 4) => random.u32(..),
            _ => random.u32(..) >> random.u32(..32),
        };
        let mut trial =
            Trial { arguments: offsets.iter().map(|&offset| (offset, word())).collect(), values: <_>::default() };
        for instruction in code {
            let result = trial.evaluate(routine, instruction)?;
            trial.values.insert(instruction.results[0], result);
        }
        Some(trial)
    }

    fn get(&self, routine: &Kernel, value: Value) -> Option<u64> {
        routine.constant(value).or(self.values.get(&value).copied())
    }

    fn input(&self, input: Input) -> u64 {
        match input {
            Input::Constant(bits) => bits.into(),
            Input::Word(offset) => self.arguments[&offset].into(),
            Input::SignOf(offset) => (self.arguments[&offset].cast_signed() >> 31).cast_unsigned().into(),
        }
    }

    fn operand(&self, [low, high]: [Input; 2], ty: Type) -> u64 {
        (self.input(low) | self.input(high) << 32) & ty.mask()
    }

    fn expected(&self, op: Binary, ty: Type, [dividend, divisor]: [[Input; 2]; 2]) -> Option<u64> {
        op.evaluate(ty, self.operand(dividend, ty), self.operand(divisor, ty))
    }

    fn evaluate(&self, routine: &Kernel, instruction: &Instruction) -> Option<u64> {
        let ty = routine.ty(instruction.results[0]);
        let operands = instruction.operands.iter().map(|&it| self.get(routine, it)).collect::<Option<Vec<_>>>()?;
        let float = |at: usize| f64::from(f32::from_bits(operands[at] as u32));
        let word = |offset| self.input(Input::Word(offset));
        Some(match instruction.op {
            Op::Argument(offset) if ty == Type::B64 => word(offset) | word(offset + 4) << 32,
            Op::Argument(offset) => word(offset) & ty.mask(),
            Op::Opaque => operands[0],
            Op::Convert(Number::F32, Number::U16 | Number::U32, mode) => rounded(operands[0] as f64, mode),
            Op::Convert(Number::F32, Number::U64, mode) => rounded((operands[0] as f64).next_up(), mode),
            Op::Convert(Number::U32 | Number::U64, Number::F32, _) => (float(0) as u64).min(ty.mask()),
            Op::Float(FloatOp::Rcp, Number::F32, mode) => rounded(float(0).recip(), mode),
            Op::Float(FloatOp::Mul, Number::F32, mode) => rounded(float(0) * float(1), mode),
            Op::Float(FloatOp::Add, Number::F32, mode) => rounded(float(0) + float(1), mode),
            Op::Float(FloatOp::Abs, Number::F32, mode) => rounded(float(0).abs(), mode),
            Op::FloatCompare(FloatTest::Greater, Number::F32, _) => (float(0) > float(1)).into(),
            Op::FloatCompare(FloatTest::Less, Number::F32, _) => (float(0) < float(1)).into(),
            Op::FloatCompare(FloatTest::AtLeastOrNan, Number::F32, _) => (float(0) >= float(1)).into(),
            ref op => op.evaluate(ty, routine.ty(*instruction.operands.first()?), &operands)?,
        })
    }
}

/// The bits of a number that is not negative, as a float.
fn rounded(exact: f64, mode: Mode) -> u64 {
    let nearest = exact as f32;
    let result = match mode.rounding {
        Some(Rounding::Up) if f64::from(nearest) < exact => nearest.next_up(),
        Some(Rounding::Zero) if f64::from(nearest) > exact => nearest.next_down(),
        _ => nearest,
    };
    result.to_bits().into()
}
