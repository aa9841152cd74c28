//! The addresses of accesses. Registers hold shared and local ones as the machine code has them, and each access adds
//! where that memory now starts.

use super::constants::Layout;
use super::operands::ODD_OPERAND;
use super::{Machine, Outcome};
use crate::cubin::Function;
use crate::sass::{Address, Listing, Source};
use Sign::Unsigned;
use Type::{B32, B64};
use kernweld_ir::*;

/// The bytes at the start of a block's shared memory that are the driver's.
pub fn reserved_shared(sm: u32) -> u32 {
    if sm >= 90 { 1024 } else { 0 }
}

/// Whether a kernel can make generic addresses of other memory than global.
#[derive(Default)]
pub struct Windows {
    has_any: bool,
    /// It makes them from shared addresses as the machine code has them.
    has_raw_shared: bool,
}

impl Windows {
    pub fn of(function: &Function, listing: &Listing) -> Windows {
        let (layout, mut windows) = (Layout::of(function.sm()), Windows::default());
        for operand in listing.instructions.iter().flat_map(|instruction| &instruction.operands) {
            windows.has_raw_shared |= operand.source == Source::Name("SR_SWINHI");
            if let Source::Constant { bank: 0, offset, .. } = operand.source {
                windows.has_any |=
                    [layout.shared_window, Some(layout.local_window)].contains(&Some(offset as u32 & !7));
            }
        }
        Windows { has_any: windows.has_any || windows.has_raw_shared, ..windows }
    }
}

impl Machine<'_> {
    /// The generic address of the start of shared or local memory.
    pub fn window(&mut self, space: Space) -> Value {
        let (region, ty) = if space == Space::Shared { (Region::Shared, B32) } else { (Region::Local, B64) };
        let start = self.ir.pure(Op::Address(region), ty, &[]);
        self.ir.pure(Op::ToGeneric(space), B64, &[start])
    }

    /// The space that an opcode addresses, by its last letter.
    pub fn space(&mut self, opcode: &str) -> Outcome<Space> {
        Ok(match opcode {
            "LDS" | "STS" | "ATOMS" => Space::Shared,
            "LDL" | "STL" => Space::Local,
            _ if opcode.ends_with('G') || !self.windows.has_any => self.needs("E").map(|()| Space::Global)?,
            _ => self.needs("E").map(|()| Space::Generic)?,
        })
    }

    pub fn address(&mut self, space: Space) -> Outcome<Value> {
        let operand = self.operand()?;
        let (Source::Address(address), true) = (operand.source, operand.is_plain()) else {
            return Err(ODD_OPERAND.into());
        };
        match space {
            Space::Shared => self.narrow_address(address).map(|address| self.in_shared(address)),
            Space::Local => {
                let (offset, start) =
                    (self.narrow_address(address)?, self.ir.pure(Op::Address(Region::Local), B64, &[]));
                let offset = self.ir.resize(offset, B64, Unsigned);
                Ok(self.ir.binary(Binary::Add, start, offset))
            }
            Space::Generic if self.windows.has_raw_shared => {
                let (address, window) = (self.wide_address(address)?, self.window(Space::Shared));
                let ([low, high], [_, window]) = (self.ir.halves(address), self.ir.halves(window));
                let (is_shared, shared) = (self.ir.compare(Test::Equal, high, window), self.in_shared(low));
                let moved = self.ir.pure(Op::ToGeneric(Space::Shared), B64, &[shared]);
                Ok(self.ir.select(is_shared, moved, address))
            }
            Space::Generic | Space::Global => self.wide_address(address),
        }
    }

    fn in_shared(&mut self, address: Value) -> Value {
        let offset = self.ir.with_literal(Binary::Sub, address, reserved_shared(self.function.sm()).into());
        let start = self.ir.pure(Op::Address(Region::Shared), B32, &[]);
        self.ir.binary(Binary::Add, start, offset)
    }

    fn narrow_address(&mut self, address: Address) -> Outcome<Value> {
        let scale = ["", "", "X4", "X8", "X16"].iter().position(|suffix| *suffix == address.suffix);
        let scale = scale.filter(|_| address.descriptor.is_none()).ok_or(ODD_OPERAND)?;
        let mut total = self.literal(0);
        for (register, shift) in [(address.base, scale), (address.uniform, 0)] {
            if let Some(register) = register {
                let word = self.read(register);
                let scaled = self.ir.with_literal(Binary::Shl, word, shift as u64);
                total = self.ir.binary(Binary::Add, total, scaled);
            }
        }
        Ok(self.ir.with_literal(Binary::Add, total, address.offset as u64))
    }

    /// A descriptor holds only a cache policy.
    fn wide_address(&mut self, address: Address) -> Outcome<Value> {
        let mut total = match (address.base, address.suffix) {
            (Some(base), "64") => self.read_pair(base)?,
            (Some(base), "") if address.uniform.is_none() => self.read_pair(base)?,
            (Some(base), "U32") => {
                let word = self.read(base);
                self.ir.resize(word, B64, Unsigned)
            }
            (None, _) => self.ir.literal(B64, 0),
            _ => return Err(ODD_OPERAND.into()),
        };
        if let Some(uniform) = address.uniform {
            let start = self.read_pair(uniform)?;
            total = self.ir.binary(Binary::Add, start, total);
        }
        Ok(self.ir.with_literal(Binary::Add, total, address.offset as u64))
    }

    /// `QSPC p, d, [address]`: whether a generic address lies in a space.
    pub fn query_space(&mut self) -> Outcome {
        self.needs("E")?;
        // With no cluster, the only shared memory that is distributed is the block's own.
        let spaces = [("S", Space::Shared), ("D", Space::Shared), ("L", Space::Local), ("G", Space::Global)];
        let (space, flag) = (self.needs_one_of(&spaces)?, self.optional_predicate_register()?);
        let (to, address) = (self.register()?, self.address(Space::Generic)?);
        if !to.is_fixed() {
            return Err("what it gives in a register is not known".into());
        }
        let holds = self.ir.pure(Op::IsIn(space), Type::Bool, &[address]);
        flag.map_or(Ok(()), |flag| self.set(flag, holds))
    }
}
