//! The assembler's own subroutines, which are known by name and need not be copied into each call.
//!
//! Their registers differ from kernel to kernel. Those of an integer division are found by `trial`. A float operation's
//! slow path is left as a stand-in, which `recover` replaces together with the quick path beside it.

use super::trial::{Division, Input, Output, identify};
use super::{Machine, Outcome, flow};
use crate::sass::{File, Register};
use Sign::{Signed, Unsigned};
use kernweld_ir::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// The longest that any of them is, with no optimisation.
const MOST_INSTRUCTIONS: usize = 1024;
/// Variables from this index on stand in for what slow paths give.
const FIRST_STAND_IN: u32 = 1 << 31;
/// In a subroutine taken by itself, the registers that it is given are the arguments from here on.
const FIRST_REGISTER: u32 = 1 << 16;

/// A correctly rounded operation, which the assembler computes by refining an approximation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refined {
    pub op: FloatOp,
    pub number: Number,
    pub ftz: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct SlowCall {
    /// The call's, in the listing.
    pub index: usize,
    pub computes: Refined,
    /// The registers that it writes hold the halves of this region's address.
    pub stand_in: Region,
}

pub struct Summary {
    forms: BTreeSet<String>,
    effect: Effect,
}

enum Effect {
    SlowPath(Refined, Vec<Register>),
    /// With the subroutine by itself.
    Division(Division, Box<Kernel>),
}

/// By the index of each call.
pub type Summaries = FxHashMap<usize, Rc<Summary>>;

#[derive(Clone, Copy)]
enum Kind {
    SlowPath(Refined),
    Division(Binary, Type),
}

fn kind(name: &str) -> Option<Kind> {
    let slow = |op, number, ftz| Kind::SlowPath(Refined { op, number, ftz });
    Some(match name.rsplit_once("$__cuda_sm")?.1.split_once('_')?.1 {
        "div_rn_noftz_f32_slowpath" => slow(FloatOp::Div, Number::F32, false),
        "div_rn_ftz_f32_slowpath" => slow(FloatOp::Div, Number::F32, true),
        "rcp_rn_f32_slowpath" => slow(FloatOp::Rcp, Number::F32, false),
        "rcp_rn_ftz_f32_slowpath" => slow(FloatOp::Rcp, Number::F32, true),
        "sqrt_rn_f32_slowpath" => slow(FloatOp::Sqrt, Number::F32, false),
        "sqrt_rn_ftz_f32_slowpath" => slow(FloatOp::Sqrt, Number::F32, true),
        "div_rn_f64_full" => slow(FloatOp::Div, Number::F64, false),
        "dblrcp_rn_slowpath_v3" => slow(FloatOp::Rcp, Number::F64, false),
        "dsqrt_rn_f64_mediumpath_v1" => slow(FloatOp::Sqrt, Number::F64, false),
        other => {
            let (op, number) = other.split_once('_')?;
            let (sign, ty) = match number {
                "u16" => (Unsigned, Type::B16),
                "s16" => (Signed, Type::B16),
                "u64" => (Unsigned, Type::B64),
                "s64" => (Signed, Type::B64),
                _ => return None,
            };
            let op = [("div", Binary::Div(sign)), ("rem", Binary::Rem(sign))].into_iter().find(|it| it.0 == op)?.1;
            Kind::Division(op, ty)
        }
    })
}

/// The calls that need no copy of their subroutine, leaving out those in `inlined`.
pub fn summarise(machine: &Machine, inlined: &BTreeSet<usize>) -> Summaries {
    let (mut by_start, mut summaries) = (FxHashMap::default(), Summaries::default());
    for (index, instruction) in machine.listing.instructions.iter().enumerate() {
        if instruction.mnemonic == "CALL.REL.NOINC"
            && instruction.operands.len() == 1
            && let Some(start) = flow::target(machine.listing, instruction).filter(|_| !inlined.contains(&index))
            && let Some(summary) = by_start.entry(start).or_insert_with(|| summary(machine, start).map(Rc::new))
        {
            summaries.insert(index, Rc::clone(summary));
        }
    }
    summaries
}

fn summary(outer: &Machine, start: usize) -> Option<Summary> {
    let (function, instructions) = (outer.function, &outer.listing.instructions);
    let kind = kind(function.routines.get(&instructions[start].offset)?)?;
    let is_inside = |&index: &usize| index == start || !function.routines.contains_key(&instructions[index].offset);
    let body: Vec<usize> = (start..instructions.len()).take_while(is_inside).take(MOST_INSTRUCTIONS).collect();
    let last_return = body.iter().rposition(|&index| instructions[index].opcode() == "RET")?;

    let mut alone = Machine::blank(outer.ir.header.clone(), function, outer.listing, outer.options);
    let given = alone.give_registers();
    let mut is_straight = true;
    for &index in &body[..last_return] {
        match instructions[index].opcode() {
            "BRA" | "RET" => is_straight = false,
            _ => _ = alone.run(index, Machine::operation).ok()?,
        }
    }
    // Code after the last return must be the padding that ends a kernel.
    let is_padding = |&index: &usize| matches!(instructions[index].opcode(), "NOP" | "BRA");
    let is_pure = alone.ir.code().all(|it| it.op.is_pure() && !matches!(it.op, Op::Address(_)));
    if !is_pure || !body[last_return + 1..].iter().all(is_padding) {
        return None;
    }
    let now = |(&register, &before): (&Register, &Value)| {
        Some((register, alone.registers.known.value(register).filter(|&now| now != before)?))
    };
    let written: Vec<(Register, Value)> = given.iter().filter_map(now).collect();
    let effect = match kind {
        Kind::SlowPath(refined) => Effect::SlowPath(refined, written.iter().map(|&(register, _)| register).collect()),
        Kind::Division(op, ty) if is_straight => {
            Effect::Division(identify(&alone.ir, op, ty, &written)?, Box::new(alone.ir.clone()))
        }
        Kind::Division(..) => return None,
    };
    let returning = instructions[body[last_return]].form();
    Some(Summary { forms: alone.forms.into_iter().chain([returning]).collect(), effect })
}

/// The argument that stands for a register, and back. No two are neighbours, so that none are read as a pair.
fn argument_of(register: Register) -> u32 {
    FIRST_REGISTER + 8 * (256 * register.file as u32 + u32::from(register.index))
}

fn register_of(argument: u32) -> Option<Register> {
    let number = argument.checked_sub(FIRST_REGISTER)? / 8;
    Some(Register {
        file: *[File::General, File::Uniform, File::Predicate, File::UniformPredicate].get(number as usize / 256)?,
        index: number as u8,
    })
}

impl Machine<'_> {
    /// Puts an unknown value into each register.
    fn give_registers(&mut self) -> BTreeMap<Register, Value> {
        let files = [(File::General, 255), (File::Uniform, 255), (File::Predicate, 7), (File::UniformPredicate, 7)];
        let registers =
            files.into_iter().flat_map(|(file, count)| (0..count).map(move |index| Register { file, index }));
        let give = |register: Register| {
            let word = self.ir.pure(Op::Argument(argument_of(register)), Type::B32, &[]);
            let value = if register.is_predicate() { self.is_not_zero(word) } else { word };
            self.registers.write(&mut self.ir, register, value.into(), None);
            (register, value)
        };
        registers.map(give).collect()
    }

    pub fn summarised_call(&mut self, summary: &Summary) -> Outcome {
        (self.modifiers, self.operands) = Default::default();
        self.forms.extend(summary.forms.iter().cloned());
        match &summary.effect {
            Effect::SlowPath(computes, written) => self.branching(|machine| machine.stand_in(*computes, written)),
            Effect::Division(division, routine) => self.divide(division, routine),
        }
    }

    fn stand_in(&mut self, computes: Refined, written: &[Register]) -> Outcome {
        let stand_in = Region::Variable(FIRST_STAND_IN + self.slow_calls.len() as u32);
        self.slow_calls.push(SlowCall { index: self.index, computes, stand_in });
        let address = self.ir.pure(Op::Address(stand_in), Type::B64, &[]);
        let word = self.ir.halves(address)[0];
        let truth = self.is_not_zero(word);
        written.iter().try_for_each(|&to| self.set(to, if to.is_predicate() { truth } else { word }))
    }

    fn divide(&mut self, division: &Division, routine: &Kernel) -> Outcome {
        let Division { op, ty, operands, ref results } = *division;
        let (Binary::Div(sign) | Binary::Rem(sign)) = op else { unreachable!("it is a division") };
        let [a, b] = operands.map(|words| {
            let [low, high] = words.map(|word| self.input(word));
            if ty == Type::B64 {
                return self.ir.pack(low, high);
            }
            let half = self.ir.halves(low)[0];
            self.ir.resize(half, Type::B32, sign)
        });
        let result = self.ir.binary(op, a, b);
        let words = if ty == Type::B64 { self.ir.halves(result) } else { [result; 2] };
        let mut copies = FxHashMap::default();
        for &(to, output) in results {
            let value = match output {
                Output::Result(word) => words[word],
                Output::Other(value) => self.copy_of(routine, value, &mut copies),
            };
            self.set(to, value)?;
        }
        Ok(())
    }

    fn input(&mut self, input: Input) -> Value {
        let offset = match input {
            Input::Constant(bits) => return self.literal(bits),
            Input::Word(offset) | Input::SignOf(offset) => offset,
        };
        let value = match register_of(offset) {
            Some(register) => self.read(register),
            None => self.ir.pure(Op::Argument(offset), Type::B32, &[]),
        };
        let word = self.ir.resize(value, Type::B32, Unsigned);
        self.ir.with_literal(Binary::Shr(Signed), word, if input == Input::SignOf(offset) { 31 } else { 0 })
    }

    /// Computes one of a subroutine's values from the registers as they are now.
    fn copy_of(&mut self, routine: &Kernel, value: Value, copies: &mut FxHashMap<Value, Value>) -> Value {
        let copy = match (copies.get(&value), routine.source(value)) {
            (Some(&copy), _) => copy,
            (_, None) => self.ir.literal(routine.ty(value), routine.constant(value).unwrap_or(0)),
            (_, Some(&Instruction { op: Op::Argument(offset @ FIRST_REGISTER..), .. })) => {
                self.input(Input::Word(offset))
            }
            (_, Some(source)) => {
                let operands: Values = source.operands.iter().map(|&it| self.copy_of(routine, it, copies)).collect();
                self.ir.pure(source.op.clone(), routine.ty(value), &operands)
            }
        };
        copies.insert(value, copy);
        copy
    }
}
