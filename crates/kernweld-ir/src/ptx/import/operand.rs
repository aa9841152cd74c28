//! Reads and writes PTX's operands.

use super::{Importer, Place, Read, refuse};
use crate::*;
use kernweld_ptx::{self as ptx, Base, Operand, Symbol};

/// The elements of a vector or a pair, or the operand itself.
pub(super) fn elements(operand: &Operand) -> &[Operand] {
    match operand {
        Operand::Vector(parts) => parts,
        Operand::Pair(parts) => &parts[..],
        _ => std::slice::from_ref(operand),
    }
}

pub(super) fn width(ty: ptx::Type) -> Read<Type> {
    Type::of_bits(ty.bits()).map_or_else(|| refuse(format!("uses `.{}`", ty.name())), Ok)
}

pub(super) fn sign(ty: ptx::Type) -> Sign {
    if ty.is_signed() { Sign::Signed } else { Sign::Unsigned }
}

impl Importer<'_> {
    /// An operand as wide as it is. An integer literal has 64 bits.
    pub(super) fn natural(&mut self, operand: &Operand) -> Read<Value> {
        Ok(match operand {
            Operand::Reg(reg) if self.frame.aliases.contains_key(reg) => {
                return refuse("uses the address of a parameter");
            }
            Operand::Reg(reg) => self.code.get(self.frame.registers[reg.0 as usize]),
            Operand::Not(reg) => {
                let value = self.natural(&Operand::Reg(*reg))?;
                self.code.not(value)
            }
            Operand::Int(value) => self.code.literal(Type::B64, *value as u64),
            Operand::F32(bits) => self.code.literal(Type::B32, (*bits).into()),
            Operand::F64(bits) => self.code.literal(Type::B64, *bits),
            Operand::Special(name) => match Special::from_word(name) {
                Some(special) => self.code.pure(Op::Special(special), Type::B32, &[]),
                None => return refuse(format!("reads `%{name}`")),
            },
            Operand::Symbol(symbol, offset) => {
                let address = self.address_of(symbol)?.0;
                self.code.with_literal(Binary::Add, address, *offset as u64)
            }
            _ => return refuse("has an operand of an unknown kind"),
        })
    }

    /// An operand as an instruction of type `ty` reads it.
    pub(super) fn read(&mut self, operand: &Operand, ty: ptx::Type) -> Read<Value> {
        let to = width(ty)?;
        let bits = match (operand, ty) {
            _ if let Some(bits) = ty.bits_of(operand).filter(|_| self.is_for_device) => bits,
            (Operand::Int(value), ptx::Type::Pred) => u64::from(*value != 0),
            (Operand::F64(bits), ptx::Type::F32) => (f64::from_bits(*bits) as f32).to_bits().into(),
            (Operand::F32(bits), ptx::Type::F64) => f64::from(f32::from_bits(*bits)).to_bits(),
            (Operand::Int(_), _) if ty.is_float() => return refuse("has an integer where a float belongs"),
            _ => {
                let value = self.natural(operand)?;
                if (self.code.ty(value) == Type::Bool) != (to == Type::Bool) {
                    return refuse("mixes predicates and numbers");
                }
                return Ok(self.code.resize(value, to, Sign::Unsigned));
            }
        };
        Ok(self.code.literal(to, bits))
    }

    /// Extends or cuts the value to fit the register, which keeps its old value where the guard fails.
    pub(super) fn write(&mut self, operand: &Operand, value: Value, sign: Sign) -> Read<()> {
        match operand {
            Operand::Reg(reg) => self.assign(self.frame.registers[reg.0 as usize], value, sign),
            Operand::Sink => Ok(()),
            _ => refuse("writes to what is not a register"),
        }
    }

    pub(super) fn assign(&mut self, variable: Variable, value: Value, sign: Sign) -> Read<()> {
        let ty = self.code.type_of(variable);
        if (self.code.ty(value) == Type::Bool) != (ty == Type::Bool) {
            return refuse("mixes predicates and numbers");
        }
        let mut value = self.code.resize(value, ty, sign);
        if let Some(guard) = self.guard {
            let old = self.code.get(variable);
            value = self.code.select(guard, value, old);
        }
        self.code.set(variable, value);
        Ok(())
    }

    /// The address in brackets, and the space of the variable that it names, if it names one.
    pub(super) fn address(&mut self, operand: &Operand) -> Read<(Value, Option<Space>)> {
        let Operand::Address(base, offset) = operand else { return refuse("has an access with no address") };
        let (base, space) = match base {
            Base::Reg(reg) => (self.natural(&Operand::Reg(*reg))?, None),
            Base::Symbol(symbol) => self.address_of(symbol)?,
            Base::Absolute => (self.code.literal(Type::B64, 0), None),
        };
        Ok((self.code.with_literal(Binary::Add, base, *offset as u64), space))
    }

    /// A `b64`. That of a kernel's parameter is its offset, which only `ld.param` can use.
    fn address_of(&mut self, symbol: &Symbol) -> Read<(Value, Option<Space>)> {
        let (region, space, offset) = match self.place(symbol)? {
            Place::Argument(offset) => return Ok((self.code.literal(Type::B64, offset.into()), None)),
            Place::Slot(_) => return refuse("uses the address of a parameter"),
            Place::Variable(index) => (Region::Variable(index), Space::Global, self.code.literal(Type::B64, 0)),
            Place::Local(offset) => (Region::Local, Space::Local, self.code.literal(Type::B64, offset.into())),
            Place::StaticShared(offset) => (Region::Shared, Space::Shared, self.code.literal(Type::B32, offset.into())),
            Place::DynamicShared => (Region::Shared, Space::Shared, self.code.get(self.dynamic_offset)),
        };
        let start = self.code.pure(Op::Address(region), self.code.ty(offset), &[]);
        let address = self.code.binary(Binary::Add, start, offset);
        Ok((self.code.resize(address, Type::B64, Sign::Unsigned), Some(space)))
    }
}
