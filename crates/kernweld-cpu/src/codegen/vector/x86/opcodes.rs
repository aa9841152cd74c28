//! The opcodes that AVX2 and AVX-512 share. Where AVX2 has no use for the W bit, it ignores it.

use super::assembler::{Opcode, opcode};
use crate::codegen::vector::ir::{Int, Number};
use cranelift_codegen::ir::condcodes::FloatCC;

pub const LOAD_VECTOR: Opcode = opcode(0xf3, 1, 0x6f, false);
pub const STORE_VECTOR: Opcode = opcode(0xf3, 1, 0x7f, false);

pub fn integer(op: Int, wide: bool) -> Opcode {
    let (map, byte) = match op {
        Int::Add => (1, if wide { 0xd4 } else { 0xfe }),
        Int::Sub => (1, if wide { 0xfb } else { 0xfa }),
        Int::And => (1, 0xdb),
        Int::Or => (1, 0xeb),
        Int::Xor => (1, 0xef),
        Int::Mul => (2, 0x40),
        Int::Shr => (2, 0x45),
        Int::Sar => (2, 0x46),
        Int::Shl => (2, 0x47),
        Int::SMin => (2, 0x39),
        Int::UMin => (2, 0x3b),
        Int::SMax => (2, 0x3d),
        Int::UMax => (2, 0x3f),
        Int::UDiv | Int::SDiv | Int::URem | Int::SRem => unreachable!("only scalars divide"),
    };
    opcode(0x66, map, byte, wide)
}

pub fn on_floats(byte: u8, wide: bool) -> Opcode {
    opcode(if wide { 0x66 } else { 0 }, 1, byte, wide)
}

/// From lanes of 32 bits to lanes of 64.
pub fn widening(number: Number) -> Opcode {
    match number {
        Number::Signed => opcode(0x66, 2, 0x25, false),
        Number::Unsigned => opcode(0x66, 2, 0x35, false),
        Number::Float => on_floats(0x5a, false),
    }
}

pub fn float_test(test: FloatCC) -> u8 {
    match test {
        FloatCC::Equal => 0x00,
        FloatCC::LessThan => 0x01,
        FloatCC::LessThanOrEqual => 0x02,
        FloatCC::Unordered => 0x03,
        FloatCC::NotEqual => 0x04,
        FloatCC::UnorderedOrGreaterThanOrEqual => 0x05,
        FloatCC::UnorderedOrGreaterThan => 0x06,
        FloatCC::Ordered => 0x07,
        FloatCC::UnorderedOrEqual => 0x08,
        FloatCC::UnorderedOrLessThan => 0x09,
        FloatCC::UnorderedOrLessThanOrEqual => 0x0a,
        FloatCC::OrderedNotEqual => 0x0c,
        FloatCC::GreaterThanOrEqual => 0x0d,
        FloatCC::GreaterThan => 0x0e,
    }
}
