//! The instructions that compute or access memory, and the operands of all.

use super::super::operand::{elements, sign, width};
use super::names::Named;
use super::{Read, Reader, refuse, unsupported};
use crate::program::{Home, ProgramOp, Setting};
use crate::*;
use kernweld_ptx::{self as ptx, Base, Operand, Reg};
use std::borrow::Cow;

/// The type of a register. No instruction that could use all of one of 128 bits is read.
pub(super) fn holder(ty: ptx::Type) -> Type {
    Type::of_bits(crate::ptx::holder(ty.bits()).bits()).unwrap_or(Type::B64)
}

/// The modifier that means the same as one which the importer does not take.
fn synonym(modifier: &str) -> Option<&'static str> {
    match modifier {
        "param" | "param::entry" | "param::func" => Some("local"),
        // Each block is a cluster of its own.
        "shared::cluster" => Some("shared"),
        // It is a weak load that goes past the caches.
        "cv" => Some("cg"),
        _ => None,
    }
}

fn lacks_rounding(instruction: &ptx::Instruction) -> bool {
    matches!(instruction.opcode.as_str(), "add" | "sub" | "mul" | "mad" | "fma")
        && instruction.ty().is_some_and(ptx::Type::is_float)
        && !instruction.modifiers.iter().any(|word| Rounding::from_word(word).is_some())
}

impl Reader<'_, '_> {
    pub(super) fn new_register(&mut self, ty: Type) -> Reg {
        let registers = &mut self.importer.frame.registers;
        registers.push(self.importer.code.variable(ty));
        Reg(registers.len() as u32 - 1)
    }

    pub(super) fn register_with(&mut self, value: Value) -> Reg {
        let register = self.new_register(self.importer.code.ty(value));
        self.importer.code.set(self.importer.frame.registers[register.0 as usize], value);
        register
    }

    /// The instruction as the importer can read it: with its rounding named, and with registers in the place of symbols
    /// and of the special registers that only a device knows.
    pub(super) fn plain<'i>(&mut self, instruction: &'i ptx::Instruction) -> Read<Cow<'i, ptx::Instruction>> {
        let lacks_rounding = lacks_rounding(instruction);
        let mut differs = lacks_rounding || instruction.modifiers.iter().any(|word| synonym(word).is_some());
        instruction.visit_operands(&mut |operand| {
            differs |= operand.symbol().is_some() || matches!(operand, Operand::Special(_));
        });
        if !differs {
            return Ok(Cow::Borrowed(instruction));
        }
        let mut plain = instruction.clone();
        for word in &mut plain.modifiers {
            synonym(word).into_iter().for_each(|synonym| *word = synonym.into());
        }
        plain.modifiers.extend(lacks_rounding.then(|| "rn".into()));
        let space = self.named_space(&plain)?;
        plain.modifiers.extend(space.map(Into::into));
        let is_short = instruction.opcode == "mov" && instruction.ty().is_some_and(|ty| ty.bits() < 64);
        plain.operands.iter_mut().try_for_each(|operand| self.make_plain(operand, is_short))?;
        Ok(Cow::Owned(plain))
    }

    /// The space of the variable that an access names, if it names no space of its own.
    fn named_space(&mut self, instruction: &ptx::Instruction) -> Read<Option<&'static str>> {
        let address = instruction.operands.iter().find(|operand| matches!(operand, Operand::Address(..)));
        let Some(symbol) = address.and_then(Operand::symbol).filter(|_| instruction.space().is_none()) else {
            return Ok(None);
        };
        let Named::Memory(index) = self.named(symbol)? else { return Ok(None) };
        Ok(Some(match self.names.symbols[index].home {
            Home::Argument(_) | Home::Passed | Home::Local => "local",
            Home::Shared | Home::DynamicShared => "shared",
            Home::Module | Home::Function => "global",
        }))
    }

    /// With `is_short`, an address would be cut to less than 64 bits.
    pub(super) fn make_plain(&mut self, operand: &mut Operand, is_short: bool) -> Read<()> {
        *operand = match operand {
            Operand::Vector(parts) => return parts.iter_mut().try_for_each(|part| self.make_plain(part, is_short)),
            Operand::Pair(parts) => return parts.iter_mut().try_for_each(|part| self.make_plain(part, is_short)),
            Operand::Special(name) => {
                let value = self.special(name)?;
                Operand::Reg(self.register_with(value))
            }
            Operand::Symbol(symbol, offset) => Operand::Reg(self.symbol_register(symbol, *offset, is_short)?),
            Operand::Address(Base::Symbol(symbol), offset) => {
                Operand::Address(Base::Reg(self.symbol_register(symbol, 0, false)?), *offset)
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    fn symbol_register(&mut self, symbol: &ptx::Symbol, offset: i64, is_short: bool) -> Read<Reg> {
        let index = match self.named(symbol)? {
            Named::Register(register) => return Ok(register),
            Named::Memory(index) => index,
        };
        if is_short && !matches!(self.names.symbols[index].home, Home::Shared | Home::DynamicShared | Home::Function) {
            return refuse("needs a short address, which only shared memory has here");
        }
        let start = self.address_of(index);
        let address = self.importer.code.with_literal(Binary::Add, start, offset as u64);
        Ok(self.register_with(address))
    }

    /// Each block is a cluster of its own.
    fn special(&mut self, name: &str) -> Read<Value> {
        let code = &mut self.importer.code;
        let (base, axis) = name.split_once('.').map_or((name, None), |(base, axis)| (base, Axis::from_word(axis)));
        let op = match (base, axis) {
            _ if let Some(special) = Special::from_word(name) => Op::Special(special),
            _ if let Some(setting) = Setting::from_word(name) => Op::Program(ProgramOp::Setting(setting)),
            ("clusterid", Some(axis)) => Op::Special(Special::Block(axis)),
            ("nclusterid", Some(axis)) => Op::Special(Special::GridSize(axis)),
            ("cluster_ctaid" | "cluster_ctarank", _) => return Ok(code.literal(Type::B32, 0)),
            ("cluster_nctaid" | "cluster_nctarank", _) => return Ok(code.literal(Type::B32, 1)),
            ("is_explicit_cluster", _) => return Ok(code.literal(Type::Bool, 0)),
            ("nwarpid", _) => return Ok(code.literal(Type::B32, 32)),
            ("clock" | "clock_hi" | "clock64" | "globaltimer" | "globaltimer_lo" | "globaltimer_hi", _) => {
                let time = code.emit(Op::Program(ProgramOp::Clock), &[Type::B64], &[], None)[0];
                let is_whole = matches!(base, "clock64" | "globaltimer");
                return Ok(if is_whole { time } else { code.halves(time)[usize::from(base.ends_with("_hi"))] });
            }
            _ => return refuse(format!("reads %{name}, which is not supported")),
        };
        Ok(code.pure(op, Type::B32, &[]))
    }

    /// An instruction with no effect but its results, which keep their old values where its guard fails.
    pub(super) fn computation(&mut self, instruction: &ptx::Instruction) -> Read<()> {
        let instruction = &*self.plain(instruction)?;
        let importer = &mut self.importer;
        match (instruction.opcode.as_str(), &instruction.operands[..], instruction.ty()) {
            ("mov", [to, from], Some(ty)) if instruction.lanes() > 1 => {
                let values: Vec<_> = elements(from).iter().map(|it| importer.read(it, ty)).collect::<Read<_>>()?;
                elements(to).iter().zip(values).try_for_each(|(to, value)| importer.write(to, value, sign(ty)))
            }
            ("mov", [to, from], Some(ty)) if [to, from].iter().any(|it| are_bytes(it, ty)) => {
                self.move_bytes(to, from, ty)
            }
            // Its only use is as a hint.
            ("createpolicy", [to, ..], _) => {
                let nothing = importer.code.literal(Type::B64, 0);
                importer.write(to, nothing, Sign::Unsigned)
            }
            ("cvta" | "isspacep", [to, address], _) => {
                let address = importer.read(address, ptx::Type::B64)?;
                let value = self.change_space(instruction, address)?;
                self.importer.write(to, value, Sign::Unsigned)
            }
            _ => importer.arithmetic(instruction),
        }
    }

    fn move_bytes(&mut self, to: &Operand, from: &Operand, ty: ptx::Type) -> Read<()> {
        let (importer, whole_type) = (&mut self.importer, width(ty)?);
        let mut whole = importer.code.literal(whole_type, 0);
        let part_type = if are_bytes(from, ty) { ptx::Type::B8 } else { ty };
        for (part, place) in elements(from).iter().zip((0..).step_by(8)) {
            let part = importer.read(part, part_type)?;
            let part = importer.code.resize(part, whole_type, Sign::Unsigned);
            let part = importer.code.with_literal(Binary::Shl, part, place);
            whole = importer.code.binary(Binary::Or, whole, part);
        }
        let part_type = if are_bytes(to, ty) { Type::B8 } else { whole_type };
        elements(to).iter().zip((0..).step_by(8)).try_for_each(|(part, place)| {
            let shifted = importer.code.with_literal(Binary::Shr(Sign::Unsigned), whole, place);
            let value = importer.code.resize(shifted, part_type, Sign::Unsigned);
            importer.write(part, value, Sign::Unsigned)
        })
    }

    /// A shared address keeps all 64 bits, so that one which strays outside and comes back is still right.
    fn change_space(&mut self, instruction: &ptx::Instruction, address: Value) -> Read<Value> {
        let (code, Some(space)) = (&mut self.importer.code, instruction.space()) else { return unsupported() };
        Ok(match (instruction.opcode.as_str(), Space::from_word(space.name())) {
            ("isspacep", Some(space)) => code.pure(Op::IsIn(space), Type::Bool, &[address]),
            ("isspacep", None) => code.pure(Op::Program(ProgramOp::IsConstant), Type::Bool, &[address]),
            (_, Some(Space::Shared)) => {
                let zero = code.literal(Type::B32, 0);
                let start = code.pure(Op::ToGeneric(Space::Shared), Type::B64, &[zero]);
                code.binary(if instruction.has("to") { Binary::Sub } else { Binary::Add }, address, start)
            }
            _ => address,
        })
    }

    /// Reads a load if it is of a known part of the launch's arguments, and says whether it was.
    pub(super) fn argument(&mut self, load: &ptx::Instruction) -> Read<bool> {
        let ([to, Operand::Address(Base::Symbol(symbol), offset)], Some(ty)) = (&load.operands[..], load.ty()) else {
            return Ok(false);
        };
        let Named::Memory(index) = self.named(symbol)? else { return Ok(false) };
        let Home::Argument(start) = self.names.symbols[index].home else { return Ok(false) };
        let last = self.importer.code.header.argument_bytes.checked_sub(ty.bytes() * load.lanes());
        let first = u32::try_from(offset.saturating_add(start.into())).ok().filter(|&first| Some(first) <= last);
        let Some(first) = first else { return Ok(false) };
        for (to, offset) in elements(to).iter().zip((first..).step_by(ty.bytes() as usize)) {
            let (value, mut to) = (self.importer.code.pure(Op::Argument(offset), width(ty)?, &[]), to.clone());
            self.make_plain(&mut to, false)?;
            self.importer.write(&to, value, sign(ty))?;
        }
        Ok(true)
    }

    pub(super) fn access(&mut self, access: &ptx::Instruction) -> Read<()> {
        let ([Operand::Address(base, start), Operand::Vector(parts), rest @ ..], Some(ty)) =
            (&access.operands[..], access.ty())
        else {
            return self.importer.access(access);
        };
        if !parts.contains(&Operand::Sink) {
            return self.importer.access(access);
        }
        // A store with gaps is one for each of its other elements.
        (0..).zip(parts).filter(|(_, part)| **part != Operand::Sink).try_for_each(|(at, part)| {
            let address = Operand::Address(base.clone(), start.wrapping_add(at * i64::from(ty.bytes())));
            let operands = [address, part.clone()].into_iter().chain(rest.iter().cloned()).collect();
            self.importer.access(&ptx::Instruction { operands, ..access.clone() })
        })
    }
}

fn are_bytes(operand: &Operand, whole: ptx::Type) -> bool {
    matches!(operand, Operand::Vector(parts) if parts.len() > 1 && parts.len() == whole.bytes() as usize)
}
