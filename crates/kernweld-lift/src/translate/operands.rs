//! Takes the modifiers and operands of the instruction at hand. Each reader refuses the decorations that it does not apply.

use super::registers::Held;
use super::{Machine, Outcome};
use crate::sass::{Operand, Register, Source};
use kernweld_ir::*;

pub const ODD_OPERAND: &str = "an operand is of a kind that is not known";

impl<'a> Machine<'a> {
    /// Takes the modifier, if it is there.
    pub fn has(&mut self, modifier: &str) -> bool {
        let position = self.modifiers.iter().position(|it| *it == modifier);
        position.map(|at| self.modifiers.remove(at)).is_some()
    }

    /// Takes the first modifier that is one of these, and gives its meaning.
    pub fn one_of<T: Copy>(&mut self, meanings: &[(&str, T)]) -> Option<T> {
        let meaning = |modifier: &str| meanings.iter().find(|it| it.0 == modifier).map(|it| it.1);
        let at = self.modifiers.iter().position(|modifier| meaning(modifier).is_some())?;
        meaning(self.modifiers.remove(at))
    }

    pub fn needs_one_of<T: Copy>(&mut self, meanings: &[(&str, T)]) -> Outcome<T> {
        self.one_of(meanings).ok_or_else(|| match self.modifiers.first() {
            Some(modifier) => format!("the modifier {modifier} is not known").into(),
            None => "it lacks a modifier".into(),
        })
    }

    pub fn needs(&mut self, modifier: &str) -> Outcome {
        self.needs_one_of(&[(modifier, ())])
    }

    pub fn needs_all(&mut self, modifiers: &[&str]) -> Outcome {
        modifiers.iter().try_for_each(|modifier| self.needs(modifier))
    }

    /// Takes modifiers that change no result.
    pub fn allow(&mut self, modifiers: &[&str]) {
        self.modifiers.retain(|modifier| !modifiers.contains(modifier));
    }

    /// Signed, unless it says otherwise.
    pub fn sign(&mut self) -> Sign {
        self.one_of(&[("U32", Sign::Unsigned), ("S32", Sign::Signed)]).unwrap_or(Sign::Signed)
    }

    pub fn operand(&mut self) -> Outcome<Operand<'a>> {
        Ok(*self.operands.split_off_first().ok_or("it lacks an operand")?)
    }

    pub fn is_at_predicate(&self) -> bool {
        self.operands.first().is_some_and(Operand::is_predicate)
    }

    pub fn name(&mut self) -> Outcome<&'a str> {
        match self.operand()?.source {
            Source::Name(name) => Ok(name),
            _ => Err(ODD_OPERAND.into()),
        }
    }

    pub fn immediate(&mut self) -> Outcome<i64> {
        match self.operand()?.source {
            Source::Integer(integer) => Ok(integer),
            _ => Err(ODD_OPERAND.into()),
        }
    }

    /// A register that is no predicate.
    pub fn register(&mut self) -> Outcome<Register> {
        let operand = self.operand()?;
        Ok(operand.register().filter(|it| operand.is_plain() && !it.is_predicate()).ok_or(ODD_OPERAND)?)
    }

    pub fn predicate_register(&mut self) -> Outcome<Register> {
        let operand = self.operand()?;
        Ok(operand.register().filter(|it| operand.is_plain() && it.is_predicate()).ok_or(ODD_OPERAND)?)
    }

    /// A predicate to write, if one comes next.
    pub fn optional_predicate_register(&mut self) -> Outcome<Option<Register>> {
        self.is_at_predicate().then(|| self.predicate_register()).transpose()
    }

    pub fn read(&mut self, register: Register) -> Value {
        self.registers.read(&mut self.ir, register, self.guard).value
    }

    /// `count` registers in a row.
    pub fn read_row(&mut self, first: Register, count: u8) -> Outcome<Values> {
        (0..count).map(|step| Ok(self.read(first.after(step).ok_or(ODD_OPERAND)?))).collect()
    }

    pub fn read_pair(&mut self, first: Register) -> Outcome<Value> {
        let words = self.read_row(first, 2)?;
        Ok(self.ir.pack(words[0], words[1]))
    }

    /// The operand's bits, whatever its decorations. `ty` is a `b32` or a `b64`.
    pub fn bits(&mut self, source: Source, ty: Type) -> Outcome<Value> {
        match source {
            Source::Register(register) if register.is_predicate() => Err(ODD_OPERAND.into()),
            Source::Register(register) if ty == Type::B64 => self.read_pair(register),
            Source::Register(register) => Ok(self.read(register)),
            Source::Integer(integer) => Ok(self.ir.literal(ty, integer as u64)),
            Source::Constant { bank, index, offset } => self.constant(bank, index, offset, ty),
            _ => Err(ODD_OPERAND.into()),
        }
    }

    /// An integer with no decoration.
    pub fn plain(&mut self, ty: Type) -> Outcome<Value> {
        let operand = self.operand()?;
        if operand.is_plain() { self.bits(operand.source, ty) } else { Err(ODD_OPERAND.into()) }
    }

    pub fn word(&mut self) -> Outcome<Value> {
        self.plain(Type::B32)
    }

    /// An integer that may be negated or complemented.
    pub fn term(&mut self, ty: Type) -> Outcome<Term> {
        let operand = self.operand()?;
        if operand.absolute || !operand.part.is_empty() || operand.negated && operand.inverted {
            return Err(ODD_OPERAND.into());
        }
        Ok(Term { value: self.bits(operand.source, ty)?, negated: operand.negated, inverted: operand.inverted })
    }

    pub fn integer(&mut self, ty: Type) -> Outcome<Value> {
        Ok(self.term(ty)?.applied(&mut self.ir))
    }

    pub fn predicate(&mut self) -> Outcome<Value> {
        let operand = self.operand()?;
        Ok(self.predicate_of(operand)?.value)
    }

    pub fn predicate_of(&mut self, operand: Operand) -> Outcome<Held> {
        let is_plain = Operand { inverted: false, ..operand }.is_plain();
        let register = operand.register().filter(|it| it.is_predicate() && is_plain).ok_or(ODD_OPERAND)?;
        let held = self.registers.read(&mut self.ir, register, self.guard);
        Ok(if operand.inverted { self.ir.not(held.value).into() } else { held })
    }

    /// A byte or a half of a word, as `part` names it: the lowest if it is empty.
    pub fn part(&mut self, word: Value, part: &str, ty: Type) -> Outcome<Value> {
        let shift = match (ty, part) {
            (_, "") => 0,
            (Type::B16, "H1") => return Ok(self.ir.halves(word)[1]),
            (Type::B8, "B1") => 8,
            (Type::B8, "B2") => 16,
            (Type::B8, "B3") => 24,
            _ => return Err(ODD_OPERAND.into()),
        };
        let shifted = self.ir.with_literal(Binary::Shr(Sign::Unsigned), word, shift);
        Ok(self.ir.resize(shifted, ty, Sign::Unsigned))
    }

    /// The 32 bits that the instruction has for an immediate.
    pub fn encoded_immediate(&self) -> Outcome<u32> {
        let bytes = self.function.code.get(self.instruction().offset as usize + 4..).and_then(<[u8]>::first_chunk);
        Ok(u32::from_le_bytes(*bytes.ok_or("it is not in the cubin")?))
    }

    /// A `b64` goes to a pair of registers, and what is narrower than one is extended with zeros.
    pub fn set(&mut self, to: Register, value: Value) -> Outcome {
        match self.ir.ty(value) {
            Type::B64 => {
                let halves = self.ir.halves(value);
                return self.set_row(to, &halves);
            }
            Type::B8 | Type::B16 => {
                let word = self.ir.resize(value, Type::B32, Sign::Unsigned);
                self.writes.push((to, word.into()));
            }
            Type::Bool | Type::B32 => self.writes.push((to, value.into())),
        }
        Ok(())
    }

    pub fn set_row(&mut self, first: Register, values: &[Value]) -> Outcome {
        let mut step = 0;
        for &value in values {
            self.set(first.after(step).ok_or(ODD_OPERAND)?, value)?;
            step += self.ir.ty(value).bytes().div_ceil(4) as u8;
        }
        Ok(())
    }

    pub fn literal(&mut self, bits: u32) -> Value {
        self.ir.literal(Type::B32, bits.into())
    }

    /// A word of 0 or 1.
    pub fn count(&mut self, predicate: Value) -> Value {
        self.ir.resize(predicate, Type::B32, Sign::Unsigned)
    }

    pub fn is_not_zero(&mut self, value: Value) -> Value {
        let zero = self.ir.literal(self.ir.ty(value), 0);
        let is_zero = self.ir.compare(Test::Equal, value, zero);
        self.ir.not(is_zero)
    }

    /// An instruction that the IR has no operation for, in PTX's words.
    pub fn native(&mut self, op: NativeOp, modifiers: &str, shape: &str, types: &[Type], operands: &[Value]) -> Values {
        let native = Native { op, modifiers: modifiers.into(), shape: shape.into() };
        self.ir.emit(Op::Native(native), types, operands, None)
    }
}

/// An operand of a sum.
#[derive(Clone, Copy)]
pub struct Term {
    pub value: Value,
    pub negated: bool,
    pub inverted: bool,
}

impl Term {
    pub fn of(value: Value) -> Term {
        Term { value, negated: false, inverted: false }
    }

    pub fn applied(self, ir: &mut Builder) -> Value {
        match self {
            Term { negated: true, .. } => ir.negate(self.value),
            Term { inverted: true, .. } => ir.not(self.value),
            _ => self.value,
        }
    }
}
