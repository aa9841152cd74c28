//! The instructions for scalars.

use super::Operands;
use super::assembler::{Assembler, RAX, RBP, RBX, RDX, Rm, Source, opcode, plain};
use crate::codegen::vector::ir::{Int, Op, Place};
use cranelift_codegen::ir::condcodes::IntCC;

pub const LOAD: u8 = 0x8b;
pub const STORE: u8 = 0x89;
pub const ADDRESS: u8 = 0x8d;

pub fn condition(test: IntCC) -> u8 {
    match test {
        IntCC::UnsignedLessThan => 0x2,
        IntCC::UnsignedGreaterThanOrEqual => 0x3,
        IntCC::Equal => 0x4,
        IntCC::NotEqual => 0x5,
        IntCC::UnsignedLessThanOrEqual => 0x6,
        IntCC::UnsignedGreaterThan => 0x7,
        IntCC::SignedLessThan => 0xc,
        IntCC::SignedGreaterThanOrEqual => 0xd,
        IntCC::SignedLessThanOrEqual => 0xe,
        IntCC::SignedGreaterThan => 0xf,
    }
}

fn field(place: Place, offset: i32) -> Rm {
    Rm::At(if place == Place::Team { RBX } else { RBP }, offset)
}

impl Assembler {
    /// One of `add`, `or`, `and`, `sub`, `xor` and `cmp`, which are numbered 0, 1, 4, 5, 6 and 7.
    pub fn combine(&mut self, number: u8, wide: bool, to: u8, source: Source) {
        match source {
            Source::Number(value) => self.with_immediate(plain(0x81, wide), number, Rm::Register(to), value as i32),
            Source::Rm(rm) => self.legacy(plain(number << 3 | 3, wide), to, rm),
        }
    }

    pub fn compare(&mut self, wide: bool, a: u8, b: Source) {
        self.combine(7, wide, a, b);
    }

    fn load(&mut self, bytes: u8, to: u8, from: Rm) {
        self.legacy(if bytes < 4 { opcode(0, 1, 0xb5 + bytes, false) } else { plain(LOAD, bytes == 8) }, to, from);
    }

    fn move_if(&mut self, test: IntCC, to: u8, from: Rm) {
        self.legacy(opcode(0, 1, 0x40 | condition(test), true), to, from);
    }

    fn int(&mut self, op: Int, wide: bool, x: &Operands) {
        let (to, a) = (x.result, x.register(0));
        let mut extreme = |replaces| {
            self.compare(wide, to, x.sources[1]);
            self.move_if(replaces, to, x.rm(1));
        };
        match (op, x.sources[1]) {
            (Int::UMin, _) => extreme(IntCC::UnsignedGreaterThan),
            (Int::UMax, _) => extreme(IntCC::UnsignedLessThan),
            (Int::SMin, _) => extreme(IntCC::SignedGreaterThan),
            (Int::SMax, _) => extreme(IntCC::SignedLessThan),
            (Int::Add, Source::Number(value)) => self.legacy(plain(ADDRESS, wide), to, Rm::At(a, value as i32)),
            (Int::Add, _) => self.legacy(plain(ADDRESS, wide), to, Rm::Indexed(a, x.register(1), 1, 0)),
            (Int::Or, source) => self.combine(1, wide, to, source),
            (Int::And, source) => self.combine(4, wide, to, source),
            (Int::Sub, source) => self.combine(5, wide, to, source),
            (Int::Xor, source) => self.combine(6, wide, to, source),
            (Int::Mul, Source::Number(value)) if value.is_power_of_two() => {
                self.shift(4, wide, to, a, value.ilog2().into())
            }
            (Int::Mul, Source::Number(value)) => self.with_immediate(plain(0x69, wide), to, x.rm(0), value as i32),
            (Int::Mul, Source::Rm(rm)) => self.legacy(opcode(0, 1, 0xaf, wide), to, rm),
            (Int::Shl, Source::Number(amount)) => self.shift(4, wide, to, a, amount),
            (Int::Shr, Source::Number(amount)) => self.shift(5, wide, to, a, amount),
            (Int::Sar, Source::Number(amount)) => self.shift(7, wide, to, a, amount),
            (Int::Shl, _) => self.vex(opcode(0x66, 2, 0xf7, wide), false, to, x.register(1), x.rm(0)),
            (Int::Shr, _) => self.vex(opcode(0xf2, 2, 0xf7, wide), false, to, x.register(1), x.rm(0)),
            (Int::Sar, _) => self.vex(opcode(0xf3, 2, 0xf7, wide), false, to, x.register(1), x.rm(0)),
            (Int::UDiv | Int::URem | Int::SDiv | Int::SRem, _) => {
                let is_signed = matches!(op, Int::SDiv | Int::SRem);
                self.load(8, RAX, x.rm(0));
                if is_signed {
                    self.put(&[0x40 | u8::from(wide) << 3, 0x99])
                } else {
                    self.number(RDX, 0)
                }
                self.legacy(plain(0xf7, wide), 6 + u8::from(is_signed), x.rm(1));
                self.load(8, to, Rm::Register(if matches!(op, Int::UDiv | Int::SDiv) { RAX } else { RDX }));
            }
        }
    }

    pub fn shift(&mut self, number: u8, wide: bool, to: u8, from: u8, amount: u64) {
        if to != from {
            self.load(8, to, Rm::Register(from));
        }
        self.legacy(plain(0xc1, wide), number, Rm::Register(to));
        self.put(&[amount as u8]);
    }

    /// Says whether the operation is one of this file's.
    pub fn scalar(&mut self, op: Op, x: &Operands) -> bool {
        let to = x.result;
        match op {
            Op::Constant(value) => self.number(to, value),
            Op::Field(place, offset, wide) => self.legacy(plain(LOAD, wide), to, field(place, offset)),
            Op::Address(place, offset) => self.legacy(plain(ADDRESS, true), to, field(place, offset)),
            Op::Argument(bytes, offset) | Op::Load(bytes, offset) => {
                self.load(bytes, to, Rm::At(x.register(0), offset))
            }
            Op::Store(bytes, offset) => {
                let store = opcode(if bytes == 2 { 0x66 } else { 0 }, 0, STORE - u8::from(bytes == 1), bytes == 8);
                self.legacy(store, x.register(1), Rm::At(x.register(0), offset));
            }
            Op::Int(op, wide) => self.int(op, wide, x),
            Op::Compare(test, wide) => {
                self.number(RAX, 0);
                self.compare(wide, x.register(0), x.sources[1]);
                self.legacy(opcode(0, 1, 0x90 | condition(test), false), 0, Rm::Register(RAX));
                self.load(4, to, Rm::Register(RAX));
            }
            Op::Choose(test, wide) => {
                self.compare(wide, x.register(0), x.sources[1]);
                self.move_if(test, to, x.rm(2));
            }
            Op::SignExtend => self.legacy(plain(0x63, true), to, x.rm(0)),
            Op::Truncate => self.load(4, to, x.rm(0)),
            Op::LeadingZeros(wide) => self.legacy(opcode(0xf3, 1, 0xbd, wide), to, x.rm(0)),
            Op::CountOnes => self.legacy(opcode(0xf3, 1, 0xb8, true), to, x.rm(0)),
            _ => return false,
        }
        true
    }
}
