//! The instructions that only compute.

use super::effects::{modifier, space};
use super::operand::{elements, sign, width};
use super::{Importer, Read, refuse};
use crate::*;
use kernweld_ptx::{self as ptx, Operand};

/// What an instruction's modifiers say besides its types and `others`, if that is a mode.
fn mode(instruction: &ptx::Instruction, others: &[&str]) -> Option<Mode> {
    let words = instruction.modifiers.iter().map(|word| word.as_str());
    Mode::from_words(words.filter(|word| ptx::Type::from_name(word).is_none() && !others.contains(word)))
}

impl Importer<'_> {
    pub(super) fn arithmetic(&mut self, instruction: &ptx::Instruction) -> Read<()> {
        let Some((to, sources)) = instruction.operands.split_first() else { return self.unknown(instruction) };
        let (opcode, ty) = (instruction.opcode.as_str(), instruction.ty().unwrap_or(ptx::Type::Pred));
        let value = match (opcode, sources) {
            ("setp", _) if !matches!(ty, ptx::Type::F16x2 | ptx::Type::Bf16x2) => return self.setp(instruction, ty),
            ("mov", _) if instruction.lanes() > 1 => return self.unknown(instruction),
            ("mov", [from]) => return self.mov(to, from, ty),
            ("selp", [yes, no, condition]) => {
                let (yes, no) = (self.read(yes, ty)?, self.read(no, ty)?);
                let condition = self.read(condition, ptx::Type::Pred)?;
                Some(self.code.select(condition, yes, no))
            }
            // Its only use is as a hint.
            ("createpolicy", _) if instruction.has("fractional") => Some(self.code.undefined(Type::B64)),
            ("cvta" | "isspacep", [address]) => Some(self.change_space(instruction, address)?),
            ("cvt", _) => self.convert(instruction, sources)?,
            _ if ty.is_float() => self.float(instruction, ty, sources)?,
            _ if instruction.ty().is_none() || instruction.has("sat") || instruction.has("relu") => None,
            _ => self.integer(instruction, ty, sources)?,
        };
        match value {
            Some(value) => self.write(to, value, sign(ty)),
            // The assembler might contract it.
            None if matches!(opcode, "add" | "sub" | "mad") && (ty.is_float() || instruction.ty().is_none()) => {
                self.unknown(instruction)
            }
            None => self.native(instruction),
        }
    }

    fn all(&mut self, operands: &[Operand], ty: ptx::Type) -> Read<Vec<Value>> {
        operands.iter().map(|operand| self.read(operand, ty)).collect()
    }

    fn mov(&mut self, to: &Operand, from: &Operand, ty: ptx::Type) -> Read<()> {
        let (destinations, parts) = (elements(to), elements(from));
        let part = |count: usize| match (ty.bits(), count) {
            (_, 1) => Ok(ty),
            (32, 2) | (64, 4) => Ok(ptx::Type::B16),
            (64, 2) => Ok(ptx::Type::B32),
            _ => refuse("packs or unpacks bytes with `mov`"),
        };
        let mut values = self.all(parts, part(parts.len())?)?;
        while values.len() > 1 {
            values = values.chunks(2).map(|pair| self.code.pack(pair[0], pair[1])).collect();
        }
        part(destinations.len())?;
        while values.len() < destinations.len() {
            values = values.into_iter().flat_map(|whole| self.code.halves(whole)).collect();
        }
        destinations.iter().zip(values).try_for_each(|(to, value)| self.write(to, value, sign(ty)))
    }

    fn change_space(&mut self, instruction: &ptx::Instruction, address: &Operand) -> Read<Value> {
        let (Some(space), address) = (space(instruction), self.read(address, ptx::Type::B64)?) else {
            return refuse("uses the address of a parameter");
        };
        let own = if space == Space::Shared { Type::B32 } else { Type::B64 };
        Ok(match instruction.opcode.as_str() {
            "isspacep" if instruction.has("const") => return self.unknown(instruction),
            "isspacep" => self.code.pure(Op::IsIn(space), Type::Bool, &[address]),
            _ if space == Space::Global => address,
            _ if instruction.has("to") => self.code.pure(Op::FromGeneric(space), own, &[address]),
            _ => {
                let address = self.code.resize(address, own, Sign::Unsigned);
                self.code.pure(Op::ToGeneric(space), Type::B64, &[address])
            }
        })
    }

    fn convert(&mut self, instruction: &ptx::Instruction, sources: &[Operand]) -> Read<Option<Value>> {
        let [to, from] = instruction.types().collect::<Vec<_>>()[..] else { return Ok(None) };
        let (Some(result), Some(source), Some(mode)) =
            (Number::from_word(to.name()), Number::from_word(from.name()), mode(instruction, &[]))
        else {
            return Ok(None);
        };
        let operands = self.all(sources, from)?;
        Ok(Some(match operands[..] {
            [value] if !to.is_float() && !from.is_float() && !mode.sat => {
                self.code.resize(value, result.ty(), sign(from))
            }
            _ => self.code.pure(Op::Convert(result, source, mode), result.ty(), &operands),
        }))
    }

    fn float(&mut self, instruction: &ptx::Instruction, ty: ptx::Type, sources: &[Operand]) -> Read<Option<Value>> {
        let op = FloatOp::from_word(if instruction.opcode == "mad" { "fma" } else { &instruction.opcode });
        let (Some(op), Some(number), Some(mode)) =
            (op.filter(|op| op.operands() == sources.len()), Number::from_word(ty.name()), mode(instruction, &[]))
        else {
            return Ok(None);
        };
        let operands = self.all(sources, ty)?;
        Ok(Some(self.code.pure(Op::Float(op, number, mode), number.ty(), &operands)))
    }

    fn setp(&mut self, instruction: &ptx::Instruction, ty: ptx::Type) -> Read<()> {
        let ([to, a, b, third @ ..], Some(word)) = (&instruction.operands[..], instruction.modifiers.first()) else {
            return self.unknown(instruction);
        };
        let (a, b, word) = (self.read(a, ty)?, self.read(b, ty)?, word.as_str());
        let holds = if ty.is_float() {
            let parts = (
                FloatTest::from_word(word),
                Number::from_word(ty.name()),
                mode(instruction, &[word, "and", "or", "xor"]),
            );
            let (Some(test), Some(number), Some(mode)) = parts else { return self.unknown(instruction) };
            self.code.pure(Op::FloatCompare(test, number, mode), Type::Bool, &[a, b])
        } else {
            let less = Test::Less(if matches!(word, "lo" | "hs" | "hi" | "ls") { Sign::Unsigned } else { sign(ty) });
            let holds = match word {
                "eq" | "ne" => self.code.compare(Test::Equal, a, b),
                "lt" | "lo" | "ge" | "hs" => self.code.compare(less, a, b),
                "gt" | "hi" | "le" | "ls" => self.code.compare(less, b, a),
                _ => return self.unknown(instruction),
            };
            if matches!(word, "ne" | "ge" | "hs" | "le" | "ls") { self.code.not(holds) } else { holds }
        };
        let mut results = [holds, self.code.not(holds)];
        if let ([third], Some(op)) = (third, modifier::<Binary>(instruction)) {
            let third = self.read(third, ptx::Type::Pred)?;
            results = results.map(|result| self.code.binary(op, result, third));
        }
        elements(to).iter().zip(results).try_for_each(|(to, value)| self.write(to, value, Sign::Unsigned))
    }

    fn integer(&mut self, instruction: &ptx::Instruction, ty: ptx::Type, sources: &[Operand]) -> Read<Option<Value>> {
        let (opcode, sign, bits) = (instruction.opcode.as_str(), sign(ty), width(ty)?);
        let binary = Binary::from_word(opcode).or_else(|| Binary::from_word(&format!("{}{opcode}", sign.word())));
        Ok(Some(match (opcode, sources) {
            ("add" | "addc" | "sub" | "subc", [a, b]) => {
                let (a, b) = (self.read(a, ty)?, self.read(b, ty)?);
                self.sum(instruction, a, b)?
            }
            ("mul" | "mad" | "madc", [a, b, addend @ ..]) => {
                let wide = if instruction.has("wide") { crate::ptx::holder(2 * ty.bits()) } else { ty };
                let [a, b] = [self.read(a, ty)?, self.read(b, ty)?];
                let (op, to) = (if instruction.has("hi") { Binary::MulHigh(sign) } else { Binary::Mul }, width(wide)?);
                let [a, b] = [a, b].map(|factor| self.code.resize(factor, to, sign));
                let product = self.code.binary(op, a, b);
                match self.all(addend, wide)?[..] {
                    [addend] => self.sum(instruction, product, addend)?,
                    _ => product,
                }
            }
            (_, [a, b]) if let Some(op) = binary => {
                let is_shift = matches!(op, Binary::Shl | Binary::Shr(_));
                let (a, b) = (self.read(a, ty)?, self.read(b, if is_shift { ptx::Type::U32 } else { ty })?);
                self.code.binary(op, a, b)
            }
            ("not" | "neg" | "cnot" | "abs" | "popc" | "clz" | "brev", [a]) => {
                let a = self.read(a, ty)?;
                self.unary(opcode, a)
            }
            ("prmt", [_, _, _]) if instruction.modifiers.len() == 1 => {
                let operands = self.all(sources, ty)?;
                self.code.pure(Op::Permute, bits, &operands)
            }
            ("bfe", &[ref a, Operand::Int(start @ 0..32), Operand::Int(length @ 1..32)]) if sign == Sign::Unsigned => {
                let a = self.read(a, ty)?;
                let low = self.code.with_literal(Binary::Shr(sign), a, start as u64);
                self.code.with_literal(Binary::And, low, (1 << length) - 1)
            }
            ("bfi", &[ref a, ref b, Operand::Int(start @ 0..32), Operand::Int(length @ 1..32)]) => {
                let (a, b, ones) = (self.read(a, ty)?, self.read(b, ty)?, (1u64 << length) - 1);
                let (field, old) = (
                    self.code.with_literal(Binary::And, a, ones),
                    self.code.with_literal(Binary::And, b, ones << start),
                );
                let (new, rest) =
                    (self.code.with_literal(Binary::Shl, field, start as u64), self.code.binary(Binary::Sub, b, old));
                self.code.binary(Binary::Add, rest, new)
            }
            _ => return Ok(None),
        }))
    }

    fn unary(&mut self, opcode: &str, a: Value) -> Value {
        let ty = self.code.ty(a);
        match Unary::from_word(opcode) {
            Some(op @ (Unary::Abs | Unary::Reverse)) => self.code.pure(Op::Unary(op), ty, &[a]),
            Some(count) => self.code.pure(Op::Unary(count), Type::B32, &[a]),
            None if opcode == "not" => self.code.not(a),
            None if opcode == "neg" => self.code.negate(a),
            None => {
                let zero = self.code.literal(ty, 0);
                let is_zero = self.code.compare(Test::Equal, a, zero);
                self.code.resize(is_zero, ty, Sign::Unsigned)
            }
        }
    }

    /// `a + b` or `a - b`, with the carry in and out that the instruction asks for. The flag is set by a sum that carries,
    /// and by a difference that does not borrow.
    fn sum(&mut self, instruction: &ptx::Instruction, a: Value, b: Value) -> Read<Value> {
        let (subtracts, carries_in) = (instruction.opcode.starts_with("sub"), instruction.opcode.ends_with('c'));
        if !carries_in && !instruction.has("cc") {
            return Ok(self.code.binary(if subtracts { Binary::Sub } else { Binary::Add }, a, b));
        }
        let carry =
            if carries_in { self.code.get(self.carry) } else { self.code.literal(Type::Bool, subtracts.into()) };
        let (b, carry) =
            (if subtracts { self.code.not(b) } else { b }, self.code.resize(carry, self.code.ty(a), Sign::Unsigned));
        let partial = self.code.binary(Binary::Add, a, b);
        let total = self.code.binary(Binary::Add, partial, carry);
        if instruction.has("cc") {
            let [first, second] = [(partial, a), (total, partial)]
                .map(|(sum, part)| self.code.compare(Test::Less(Sign::Unsigned), sum, part));
            let carried = self.code.binary(Binary::Or, first, second);
            self.assign(self.carry, carried, Sign::Unsigned)?;
        }
        Ok(total)
    }
}
