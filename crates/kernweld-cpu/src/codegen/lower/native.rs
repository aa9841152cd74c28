//! The instructions that the IR keeps as PTX's words.

use super::{Lower, Result, unsupported, unsupported_with};
use crate::codegen::emit::integer;
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::{F32, F64};
use kernweld_ir::{self as ir, Instruction, Native, NativeOp, Number, Spelled};
use kernweld_ptx::{Operand, Type};
use smallvec::SmallVec;
use std::cell::Cell;

/// A native instruction being lowered. It notes which modifiers were asked about, so that none is silently ignored.
pub struct Words<'a> {
    pub op: NativeOp,
    pub modifiers: SmallVec<[&'a str; 8]>,
    understood: Cell<u64>,
    /// PTX's operands after the destination, each with its letters. A vector has several values.
    sources: SmallVec<[(&'a str, &'a [ir::Value]); 4]>,
    pub results: &'a [ir::Value],
}

/// The type of the values that stand for a PTX type. A predicate is a byte that is 0 or 1.
pub fn value_type(ty: Type) -> cranelift_codegen::ir::Type {
    match ty {
        Type::F32 => F32,
        Type::F64 => F64,
        _ => integer(ty.bits()),
    }
}

impl<'a> Words<'a> {
    fn new(instruction: &'a Instruction, native: &'a Native) -> Words<'a> {
        let mut rest = &instruction.operands[..];
        let source =
            |letters: &'a str| Some((letters, rest.split_off(..letters.trim_start_matches(['v', 'p']).len())?));
        Words {
            op: native.op,
            modifiers: native.modifiers.split_terminator('.').collect(),
            understood: Cell::new(0),
            sources: native.shape.split('_').skip(1).map_while(source).collect(),
            results: &instruction.results,
        }
    }

    /// Takes the modifiers that `test` picks as understood, and says whether there were any.
    pub fn accept(&self, test: impl Fn(&str) -> bool) -> bool {
        let modifiers = self.modifiers.iter().take(64).enumerate();
        let picked = modifiers.fold(0, |picked, (index, word)| picked | u64::from(test(word)) << index);
        self.understood.set(self.understood.get() | picked);
        picked != 0
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.accept(|word| word == modifier)
    }

    /// The meaning of the first of these modifiers that is present.
    pub fn pick<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(modifier, _)| self.has(modifier)).map(|&(_, meaning)| meaning)
    }

    pub fn require<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.pick(choices).ok_or_else(unsupported)
    }

    /// The first modifier that is a `T`.
    pub fn spelled<T: Spelled>(&self) -> Option<T> {
        self.modifiers.iter().find_map(|word| T::from_word(word)).filter(|it| self.has(it.word()))
    }

    pub fn type_at(&self, index: usize) -> Result<Type> {
        let ty = self.modifiers.iter().filter_map(|word| Type::from_name(word)).nth(index).ok_or_else(unsupported)?;
        self.has(ty.name());
        Ok(ty)
    }

    pub fn ty(&self) -> Result<Type> {
        self.type_at(0)
    }

    pub fn integer_type(&self) -> Result<Type> {
        Some(self.ty()?).filter(|ty| !ty.is_float() && ty.bits() >= 16).ok_or_else(unsupported)
    }

    pub fn word_type(&self) -> Result<Type> {
        Some(self.integer_type()?).filter(|ty| ty.bits() == 32).ok_or_else(unsupported)
    }

    /// How many operands follow the destination.
    pub fn count(&self) -> usize {
        self.sources.len()
    }

    /// The elements of an operand that is a vector. The destination is operand 0.
    pub fn vector(&self, index: usize) -> Option<&'a [ir::Value]> {
        self.sources.get(index - 1).filter(|source| source.0.starts_with('v')).map(|source| source.1)
    }
}

/// The kind of float that a type is.
pub fn float_kind(ty: Type) -> Result<Number> {
    Number::from_word(ty.name()).filter(|number| number.is_float()).ok_or_else(unsupported)
}

impl Lower<'_> {
    pub fn with_words(
        &self,
        instruction: &Instruction,
        native: &Native,
        lower: impl FnOnce(&Words) -> Result,
    ) -> Result {
        let op = Words::new(instruction, native);
        lower(&op)?;
        op.modifiers.get(op.understood.get().trailing_ones() as usize).map_or(Ok(()), |it| Err(unsupported_with(it)))
    }

    /// One that does not wait.
    pub fn native(&self, op: &Words) -> Result {
        use NativeOp::*;
        let (ty, value) = match op.op {
            Setp | Set => return self.compare_and_combine(op),
            Min | Max if op.ty()?.is_float() => (op.ty()?, self.extreme_of(op)?),
            Min | Max | Sad => (op.ty()?, self.order(op)?),
            Add | Sub | Mad | Mul24 | Mad24 => (op.ty()?, self.word_arithmetic(op)?),
            Dp4a | Dp2a => (Type::B32, self.dot_product(op)?),
            Lop3 => (Type::B32, self.by_table(op)?),
            Shf => (Type::B32, self.funnel_shift(op)?),
            Bfind | Fns => (Type::U32, self.find_bit(op)?),
            Bfe | Bfi | Bmsk | Szext => (op.ty()?, self.bit_field(op)?),
            Prmt => (Type::B32, self.permute_by_mode(op)?),
            Slct => (op.ty()?, self.choose_by_sign(op)?),
            Testp => (Type::Pred, self.classify(op)?),
            Cvt => (Type::B32, self.convert_narrow(op)?),
            Abs | Vabsdiff4 | Match | Redux | Mma | Movmatrix | Ldmatrix | Stmatrix => return Err(unsupported()),
        };
        self.results(op, ty, &[value])
    }

    /// An operand, as an instruction of this type reads it. The destination is operand 0.
    pub fn source(&self, op: &Words, index: usize, ty: Type) -> Result<Value> {
        let Some(&(letters, &[ours])) = op.sources.get(index - 1) else { return Err("has too few operands".into()) };
        let literal = self.code.constant(ours).filter(|_| letters == "i");
        Ok(match literal.and_then(|bits| ty.bits_of(&Operand::Int(bits as i64))) {
            Some(bits) => self.constant(value_type(ty), bits),
            None if self.code.ty(ours).bits() == ty.bits() => self.exact(ours, value_type(ty)),
            None => self.resize(value_type(ty), self.bits(ours), ty.is_signed()),
        })
    }

    /// The first `N` operands after the destination.
    pub fn sources<const N: usize>(&self, op: &Words, ty: Type) -> Result<[Value; N]> {
        let mut values = [self.context; N];
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.source(op, index + 1, ty)?;
        }
        Ok(values)
    }

    /// Gives the results their values, extended as the type says. There may be fewer results than values.
    pub fn results(&self, op: &Words, ty: Type, values: &[Value]) -> Result {
        if op.results.len() > values.len() {
            return Err("has a destination that is not supported".into());
        }
        for (&result, &value) in op.results.iter().zip(values) {
            self.define(result, self.resize(self.held_as(result), value, ty.is_signed()));
        }
        Ok(())
    }
}
