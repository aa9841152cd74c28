//! Special registers and the constant banks: 0 has the launch's shape and arguments, 3 the module's `__constant__`
//! variables, 4 the addresses of its other variables and of the driver's functions, and 2 the kernel's own constants.

use super::operands::ODD_OPERAND;
use super::{Machine, Outcome};
use crate::sass::{Register, Source};
use Type::{B8, B16, B32, B64};
use kernweld_ir::*;

const AXES: [Axis; 3] = [Axis::X, Axis::Y, Axis::Z];

/// Where the driver puts things in bank 0.
pub struct Layout {
    /// The block's three sizes, and the grid's.
    block: u32,
    grid: u32,
    stack_top: u32,
    /// The generic addresses at which shared and local memory start.
    pub shared_window: Option<u32>,
    pub local_window: u32,
    /// The cache policy that accesses use by default.
    descriptor: u32,
    /// The generic address of bank 3.
    constants: u32,
}

impl Layout {
    pub fn of(sm: u32) -> Layout {
        let old = Layout {
            block: 0,
            grid: 0xc,
            stack_top: 0x28,
            shared_window: Some(0x18),
            local_window: 0x20,
            descriptor: 0x118,
            constants: 0x50,
        };
        match sm {
            ..90 => old,
            90..100 => Layout { shared_window: None, descriptor: 0x208, constants: 0xd0, ..old },
            100.. => Layout {
                block: 0x360,
                grid: 0x370,
                stack_top: 0x37c,
                shared_window: None,
                local_window: 0x2f8,
                descriptor: 0x358,
                constants: 0x120,
            },
        }
    }
}

impl<'a> Machine<'a> {
    pub fn special(&mut self) -> Outcome {
        let is_pair = self.instruction().opcode().starts_with("CS2") && !self.has("32");
        let (to, name) = (self.register()?, self.name()?);
        let special = match name.strip_prefix("SR").ok_or(ODD_OPERAND)? {
            "Z" => {
                let zero = self.ir.literal(if is_pair { B64 } else { B32 }, 0);
                return self.set(to, zero);
            }
            _ if is_pair => return Err("it reads a clock".into()),
            // A block that is in no cluster is the first of its own, and the stack may grow down to zero.
            "_CgaCtaId" | "_LMEMHIOFF" => {
                let zero = self.literal(0);
                return self.set(to, zero);
            }
            "_SWINHI" => {
                let window = self.window(Space::Shared);
                let high = self.ir.halves(window)[1];
                return self.set(to, high);
            }
            "_TID.X" => Special::Thread(Axis::X),
            "_TID.Y" => Special::Thread(Axis::Y),
            "_TID.Z" => Special::Thread(Axis::Z),
            "_CTAID.X" => Special::Block(Axis::X),
            "_CTAID.Y" => Special::Block(Axis::Y),
            "_CTAID.Z" => Special::Block(Axis::Z),
            "_LANEID" => Special::Lane,
            "_EQMASK" => Special::LaneItself,
            "_LTMASK" => Special::LanesBelow,
            "_LEMASK" => Special::LanesUpTo,
            "_GTMASK" => Special::LanesAbove,
            "_GEMASK" => Special::LanesFrom,
            _ => return Err("the special register is not known".into()),
        };
        let value = self.ir.pure(Op::Special(special), B32, &[]);
        self.set(to, value)
    }

    /// `LDC d, c[bank][index + offset]`
    pub fn load_constant(&mut self) -> Outcome {
        let ((ty, count, sign), to, operand) = (self.data_shape(), self.register()?, self.operand()?);
        let (Source::Constant { bank, index, offset }, true) = (operand.source, operand.is_plain()) else {
            return Err(ODD_OPERAND.into());
        };
        // Neighbouring arguments need not be one value, so they are read apart. Those that are get paired later.
        let is_fixed = bank == 0 && index.is_none_or(Register::is_fixed);
        let (ty, count) = if count > 1 && !is_fixed { (B64, count / 2) } else { (ty, count) };
        let mut values = Values::new();
        for step in 0..i32::from(count) {
            let value = self.constant(bank, index, offset.wrapping_add(ty.bytes() as i32 * step), ty)?;
            values.push(self.ir.resize(value, ty.max(B32), sign));
        }
        self.set_row(to, &values)
    }

    pub fn constant(&mut self, bank: u8, index: Option<Register>, offset: i32, ty: Type) -> Outcome<Value> {
        let index = match index {
            Some(register) => self.bits(Source::Register(register), B32)?,
            None => self.literal(0),
        };
        let place = self.ir.with_literal(Binary::Add, index, offset as u64);
        match (bank, self.ir.constant(place)) {
            (_, Some(at)) if at > 0xffff || !at.is_multiple_of(ty.bytes().into()) => Err(ODD_OPERAND.into()),
            (0, Some(at)) if ty == B64 => {
                let (low, high) = (self.launch_constant(at as u32, B32)?, self.launch_constant(at as u32 + 4, B32)?);
                Ok(self.ir.pack(low, high))
            }
            (0, Some(at)) => self.launch_constant(at as u32, ty),
            (0, None) => {
                let first = self.function.attributes.first_parameter;
                let offset = self.ir.with_literal(Binary::Sub, place, first.into());
                Ok(self.ir.pure(Op::ArgumentAt, ty, &[offset]))
            }
            (3, at) => self.module_constant(place, at.unwrap_or(offset.max(0) as u64), ty),
            (4, Some(at)) => self.address_constant(at, ty),
            (4, None) => Err("it chooses among addresses".into()),
            _ => self.own_constant(bank, place, ty),
        }
    }

    fn launch_constant(&mut self, at: u32, ty: Type) -> Outcome<Value> {
        let attributes = &self.function.attributes;
        if let Some(offset) = at.checked_sub(attributes.first_parameter).filter(|_| !attributes.parameters.is_empty()) {
            return Ok(self.argument(offset, ty));
        }
        let word = self.driver_constant(at & !3).ok_or("it reads a constant of the driver's that is not known")?;
        let shifted = self.ir.with_literal(Binary::Shr(Sign::Unsigned), word, u64::from(at & 3) * 8);
        Ok(self.ir.resize(shifted, ty, Sign::Unsigned))
    }

    /// A read may take in bytes past the arguments' end, which it does not use.
    fn argument(&mut self, offset: u32, ty: Type) -> Value {
        match self.function.attributes.parameter_bytes().saturating_sub(offset) {
            0 => self.ir.literal(ty, 0),
            left if left >= ty.bytes() => self.ir.pure(Op::Argument(offset), ty, &[]),
            _ if ty == B16 => {
                let byte = self.argument(offset, B8);
                self.ir.resize(byte, B16, Sign::Unsigned)
            }
            _ => {
                let (low, high) = (self.argument(offset, B16), self.argument(offset + 2, B16));
                self.ir.pack(low, high)
            }
        }
    }

    fn driver_constant(&mut self, at: u32) -> Option<Value> {
        let layout = Layout::of(self.function.sm());
        let address = match Some(at & !7) {
            pair if pair == layout.shared_window => Some(self.window(Space::Shared)),
            pair if pair == Some(layout.local_window) => Some(self.window(Space::Local)),
            pair if pair == Some(layout.constants) => Some(self.module_constants()?),
            _ => None,
        };
        if let Some(address) = address {
            return Some(self.ir.halves(address)[at as usize / 4 % 2]);
        }
        let axis = |first: u32| AXES.get(at.wrapping_sub(first) as usize / 4).copied();
        let special = match (axis(layout.block), axis(layout.grid)) {
            _ if at == layout.stack_top => return Some(self.literal(self.ir.header.local_bytes)),
            _ if at & !7 == layout.descriptor => return Some(self.literal(0)),
            (Some(axis), _) => Special::BlockSize(axis),
            (_, Some(axis)) => Special::GridSize(axis),
            _ => return None,
        };
        Some(self.ir.pure(Op::Special(special), B32, &[]))
    }
}
