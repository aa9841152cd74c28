//! Calls, and the parameters of kernels and functions.

use super::operand::{elements, sign, width};
use super::{Frame, Importer, Place, Read, refuse};
use crate::ptx::lower::ASSERT_FAIL;
use crate::*;
use kernweld_ptx::{self as ptx, Base, Body, Operand, Reg, Symbol};
use rustc_hash::FxHashMap;

const MISUSED: &str = "uses the address of a parameter";

impl Importer<'_> {
    pub(super) fn call(&mut self, call: &ptx::Instruction) -> Read<()> {
        let callee = call.operands.iter().position(|operand| !matches!(operand, Operand::List(_))).unwrap_or(0);
        let Some(Operand::Symbol(Symbol::Global(name), 0)) = call.operands.get(callee) else {
            return refuse("has an indirect call");
        };
        let returns = self.places(call.operands[..callee].first())?;
        let params = self.places(call.operands.get(callee + 1))?;
        match self.module.function(name) {
            Some(function) => {
                let (after, depth) = (self.code.block(), self.frame.depth + 1);
                self.inline(function, Frame { params, returns, depth, ..Frame::default() }, after)
            }
            None if name == ASSERT_FAIL => self.fail(&params),
            None => refuse(format!("calls `{name}`")),
        }
    }

    fn places(&mut self, list: Option<&Operand>) -> Read<Vec<Place>> {
        let Some(Operand::List(operands)) = list else { return Ok(Vec::new()) };
        let place = |operand: &Operand| match operand {
            Operand::Symbol(symbol, 0) => self.place(symbol),
            _ => refuse("passes values to a call in registers"),
        };
        operands.iter().map(place).collect()
    }

    fn fail(&mut self, params: &[Place]) -> Read<()> {
        let mut operands = Vec::new();
        for (place, ty) in params.iter().zip([Type::B64, Type::B64, Type::B32, Type::B64, Type::B64]) {
            let Place::Slot(slot) = *place else { return refuse(MISUSED) };
            let held = self.slot(slot, 0, ty, true)?;
            operands.push(self.code.get(held));
        }
        self.code.emit(Op::Fail, &[], &operands, None);
        self.trap();
        Ok(())
    }

    /// A load or store of a call's parameter is a move between variables.
    pub(super) fn parameter(&mut self, access: &ptx::Instruction) -> Read<()> {
        let (is_load, Some(ty)) = (access.opcode == "ld", access.ty()) else { return refuse(MISUSED) };
        let (([values, address], true) | ([address, values], false)) = (&access.operands[..], is_load) else {
            return refuse(MISUSED);
        };
        let slot = match address {
            Operand::Address(Base::Symbol(symbol), offset) => Some((symbol.clone(), *offset)),
            Operand::Address(Base::Reg(reg), more) => {
                self.frame.aliases.get(reg).map(|(symbol, offset)| (symbol.clone(), offset.wrapping_add(*more)))
            }
            _ => None,
        };
        let slot = slot.map(|(symbol, offset)| Ok((self.place(&symbol)?, offset))).transpose()?;
        for (lane, operand) in (0..).zip(elements(values)).filter(|(_, operand)| **operand != Operand::Sink) {
            let distance = lane * i64::from(ty.bytes());
            match slot {
                Some((Place::Slot(slot), start)) => {
                    let held = self.slot(slot, start.wrapping_add(distance), width(ty)?, is_load)?;
                    if is_load {
                        let value = self.code.get(held);
                        let value = self.code.resize(value, width(ty)?, Sign::Unsigned);
                        self.write(operand, value, sign(ty))?;
                    } else {
                        let value = self.read(operand, ty)?;
                        self.assign(held, value, Sign::Unsigned)?;
                    }
                }
                _ if is_load && (self.frame.depth == 0 || slot.is_some()) => {
                    let start = self.address(address)?.0;
                    let offset = self.code.with_literal(Binary::Add, start, distance as u64);
                    let offset = self.code.resize(offset, Type::B32, Sign::Unsigned);
                    let value = self.code.pure(Op::ArgumentAt, width(ty)?, &[offset]);
                    self.write(operand, value, sign(ty))?;
                }
                _ => return refuse(MISUSED),
            }
        }
        Ok(())
    }

    fn slot(&mut self, slot: usize, offset: i64, ty: Type, is_load: bool) -> Read<Variable> {
        let end = |start: i64, ty: Type| start.saturating_add(ty.bytes().into());
        let mut stored = self.slots[slot].iter().map(|&(start, held)| (start, held, self.code.type_of(held)));
        match stored.find(|&(start, _, its_type)| start < end(offset, ty) && offset < end(start, its_type)) {
            Some((start, held, its_type)) if start == offset && (its_type == ty || is_load && its_type > ty) => {
                Ok(held)
            }
            Some(_) => refuse("stores and loads a call's parameter in different pieces"),
            None => {
                let held = self.code.variable(ty);
                self.slots[slot].push((offset, held));
                Ok(held)
            }
        }
    }
}

/// The registers that are set just once, to a constant offset from a parameter.
pub(super) fn aliases(body: &Body) -> FxHashMap<Reg, (Symbol, i64)> {
    let mut definitions = vec![0u32; body.registers.len()];
    for operand in body.instructions().flat_map(|it| it.operands.first()).flat_map(elements) {
        if let Operand::Reg(reg) = operand {
            definitions[reg.0 as usize] += 1;
        }
    }
    let mut aliases: FxHashMap<Reg, (Symbol, i64)> = FxHashMap::default();
    for instruction in body.instructions().filter(|instruction| instruction.guard.is_none()) {
        let [Operand::Reg(to), sources @ ..] = &instruction.operands[..] else { continue };
        let alias = match (instruction.opcode.as_str(), sources) {
            ("mov", [Operand::Symbol(symbol @ Symbol::Param(_), offset)]) => Some((symbol.clone(), *offset)),
            ("mov", [Operand::Reg(from)]) => aliases.get(from).cloned(),
            ("add", [Operand::Reg(from), Operand::Int(more)]) => {
                aliases.get(from).map(|(symbol, offset)| (symbol.clone(), offset.wrapping_add(*more)))
            }
            _ => None,
        };
        aliases.extend(alias.filter(|_| definitions[to.0 as usize] == 1).map(|alias| (*to, alias)));
    }
    aliases
}
