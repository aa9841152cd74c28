//! Code for processors with AVX2, whose vectors are half as long as the IR's and which have no mask registers.
//!
//! `split` rewrites a function with the instructions below, so that each of its vectors holds 256 bits. `schedule` orders
//! them for the 16 registers, and `encode` writes them.

mod arithmetic;
mod encode;
mod permute;
mod schedule;
mod split;

use super::assembler::Opcode;
use crate::codegen::vector::ir::{Class, Function, Scattered};

pub use encode::Detour;

/// Any instruction may overwrite this.
pub const SPARE_VECTOR: u8 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// On one to three vectors. The result replaces the first of three. With an offset, the last lies in memory, and
    /// the argument is its base.
    Compute { opcode: Opcode, immediate: Option<u8>, offset: Option<i32> },
    /// `[no, signs, yes]`: each lane's sign chooses.
    Blend(bool),
    /// A scalar with the sign of each lane.
    Signs(bool),
    /// The last argument is a scalar with a bit for each lane that must touch nothing, from bit `first` on. A gather
    /// or a scatter may have a table of its lanes' offsets in bytes.
    Partial { access: Access, first: u8, offsets: Option<u32> },
}

/// As the IR's own operations, but `Splat` fills every lane if any is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Load(u8, i32),
    Splat(u8, i32),
    Store(u8, i32),
    Gather(Scattered),
    Scatter(Scattered),
}

impl Access {
    fn lanes(self) -> u32 {
        match self {
            Access::Load(bytes, _) | Access::Splat(bytes, _) | Access::Store(bytes, _) => lanes(bytes == 8),
            Access::Gather(how) | Access::Scatter(how) => lanes(how.wide),
        }
    }

    /// Whether it may take one lane after another, and count them in a register.
    pub fn loops(self) -> bool {
        matches!(self, Access::Load(..4, _) | Access::Store(..4, _) | Access::Scatter(_))
    }
}

impl Instruction {
    pub fn class(self) -> Option<Class> {
        match self {
            Instruction::Partial { access: Access::Store(..) | Access::Scatter(_), .. } => None,
            Instruction::Signs(_) => Some(Class::Scalar),
            _ => Some(Class::Vector),
        }
    }

    pub fn touches_memory(self) -> bool {
        matches!(self, Instruction::Partial { .. } | Instruction::Compute { offset: Some(_), .. })
    }
}

fn lanes(wide: bool) -> u32 {
    if wide { 4 } else { 8 }
}

pub fn rewrite(function: &Function) -> Function {
    let mut function = split::split(function);
    schedule::schedule(&mut function);
    function
}
