//! The instructions of AVX-512, whose vectors and masks are the IR's own.

use super::Operands;
use super::assembler::{Assembler, Extras, Opcode, Rm, Source, opcode};
use super::opcodes::{LOAD_VECTOR, STORE_VECTOR, float_test, integer, on_floats, widening};
use crate::codegen::vector::ir::{Float, Int, Number, Op, Scattered};
use cranelift_codegen::ir::condcodes::IntCC;

/// Any instruction may overwrite these.
pub const SPARE_VECTOR: u8 = 31;
pub const SPARE_MASK: u8 = 7;
const SPARE: Rm = Rm::Register(SPARE_VECTOR);
const NARROW: Opcode = opcode(0xf3, 2, 0x35, false);

fn immediate(value: u8) -> Extras {
    Extras { immediate: Some(value), ..Extras::default() }
}

fn integer_test(test: IntCC) -> u8 {
    match test.unsigned() {
        IntCC::Equal => 0,
        IntCC::UnsignedLessThan => 1,
        IntCC::UnsignedLessThanOrEqual => 2,
        IntCC::NotEqual => 4,
        IntCC::UnsignedGreaterThanOrEqual => 5,
        _ => 6,
    }
}

impl Assembler {
    fn unary(&mut self, opcode: Opcode, register: u8, rm: Rm) {
        self.evex(opcode, register, 0, rm, Extras::default());
    }

    pub fn load_vector(&mut self, to: u8, from: Rm) {
        self.unary(LOAD_VECTOR, to, from);
    }

    pub fn store_vector(&mut self, to: Rm, from: u8) {
        self.unary(STORE_VECTOR, from, to);
    }

    pub fn clear_vector(&mut self, to: u8) {
        self.evex(integer(Int::Xor, false), to, to, Rm::Register(to), Extras { is_short: true, ..Extras::default() });
    }

    pub fn load_mask(&mut self, to: u8, from: Rm) {
        self.vex(opcode(0, 1, 0x90, false), false, to, 0, from);
    }

    fn binary(&mut self, opcode: Opcode, x: &Operands, extras: Extras) {
        self.evex(opcode, x.result, x.register(0), x.rm(1), extras);
    }

    fn float(&mut self, op: Float, wide: bool, x: &Operands) {
        let (to, none) = (x.result, Extras::default());
        let mut round =
            |mode: u8| self.evex(opcode(0x66, 3, 8 + u8::from(wide), wide), to, 0, x.rm(0), immediate(8 | mode));
        let conversion = |forms: [(u8, u8); 2]| opcode(forms[usize::from(wide)].0, 1, forms[usize::from(wide)].1, wide);
        match op {
            Float::Nearest => round(0),
            Float::Floor => round(1),
            Float::Ceil => round(2),
            Float::Trunc => round(3),
            Float::Add => self.binary(on_floats(0x58, wide), x, none),
            Float::Mul => self.binary(on_floats(0x59, wide), x, none),
            Float::Sub => self.binary(on_floats(0x5c, wide), x, none),
            Float::Div => self.binary(on_floats(0x5e, wide), x, none),
            Float::Sqrt => self.unary(on_floats(0x51, wide), to, x.rm(0)),
            // The result takes the addend's register if it has one, and otherwise the first factor's.
            Float::Fma => match x.sources[2] {
                Source::Rm(Rm::Register(_)) => self.binary(opcode(0x66, 2, 0xb8, wide), x, none),
                _ => self.evex(opcode(0x66, 2, 0xa8, wide), to, x.register(1), x.rm(2), none),
            },
            Float::FromInt(true) => self.unary(conversion([(0, 0x5b), (0xf3, 0xe6)]), to, x.rm(0)),
            Float::FromInt(false) => self.unary(conversion([(0xf2, 0x7a), (0xf3, 0x7a)]), to, x.rm(0)),
            Float::ToInt(true) => self.unary(conversion([(0xf3, 0x5b), (0x66, 0x7a)]), to, x.rm(0)),
            Float::ToInt(false) => self.unary(conversion([(0, 0x78), (0x66, 0x78)]), to, x.rm(0)),
        }
    }

    /// A gather or a scatter, which uses up its mask.
    fn scattered(&mut self, first_opcode: u8, how: Scattered, data: u8, x: &Operands) {
        self.load_mask(SPARE_MASK, x.rm(x.sources.len() - 1));
        let instruction = opcode(0x66, 2, first_opcode + u8::from(how.wide), how.bytes == 8);
        let place = Rm::Indexed(x.register(0), x.register(1), how.scale, 0);
        self.evex(instruction, data, 0, place, Extras { mask: SPARE_MASK, ..Extras::default() });
    }

    pub fn avx512(&mut self, op: Op, x: &Operands) {
        let (to, none) = (x.result, Extras::default());
        let masked = |index: usize, is_load: bool| match index < x.sources.len() {
            true => Extras { mask: x.register(index), zeroes: is_load, ..none },
            false => none,
        };
        // Moves of whole elements, and those that widen or narrow bytes and halves.
        let lanes = |bytes: u8, whole, prefix| match bytes {
            4 | 8 => opcode(0xf3, 1, whole, bytes == 8),
            _ => opcode(prefix, 2, 0x2f + 2 * bytes, false),
        };
        match op {
            Op::Splat(wide) => self.unary(opcode(0x66, 2, 0x7c, wide), to, x.rm(0)),
            Op::FirstLane(wide) | Op::Common(wide) => {
                self.evex(
                    opcode(0x66, 1, 0x7e, wide),
                    x.register(0),
                    0,
                    Rm::Register(to),
                    Extras { is_short: true, ..none },
                );
            }
            Op::VectorInt(op, wide) => self.binary(integer(op, wide), x, none),
            Op::VectorLeadingZeros(wide) => self.unary(opcode(0x66, 2, 0x44, wide), to, x.rm(0)),
            Op::Float(op, wide) => self.float(op, wide, x),
            Op::VectorCompare(test, wide) => {
                let byte = if test == test.unsigned() { 0x1e } else { 0x1f };
                self.binary(opcode(0x66, 3, byte, wide), x, immediate(integer_test(test)));
            }
            Op::FloatCompare(test, wide) => self.binary(on_floats(0xc2, wide), x, immediate(float_test(test))),
            Op::Blend(wide) => self.evex(opcode(0x66, 2, 0x64, wide), to, x.register(1), x.rm(2), masked(0, false)),
            Op::Permute => self.evex(opcode(0x66, 2, 0x76, false), to, x.register(1), x.rm(2), none),
            Op::Widen(number, is_upper) => {
                if is_upper {
                    self.evex(opcode(0x66, 3, 0x3b, true), x.register(0), 0, SPARE, immediate(1));
                }
                self.unary(widening(number), to, if is_upper { SPARE } else { x.rm(0) });
            }
            Op::Narrow(number) => {
                for (to, from) in [(SPARE_VECTOR, x.register(1)), (to, x.register(0))] {
                    match number {
                        Number::Float => self.unary(on_floats(0x5a, true), to, Rm::Register(from)),
                        _ => self.unary(NARROW, from, Rm::Register(to)),
                    }
                }
                self.evex(opcode(0x66, 3, 0x3a, true), to, to, SPARE, immediate(1));
            }
            Op::LoadLanes(bytes, offset) => {
                self.evex(lanes(bytes, 0x6f, 0x66), to, 0, Rm::At(x.register(0), offset), masked(1, true));
            }
            Op::LoadSplat(bytes, offset) => {
                let splat = opcode(0x66, 2, 0x58 + u8::from(bytes == 8), bytes == 8);
                self.evex(splat, to, 0, Rm::At(x.register(0), offset), masked(1, true));
            }
            Op::StoreLanes(bytes, offset) => {
                self.evex(lanes(bytes, 0x7f, 0xf3), x.register(1), 0, Rm::At(x.register(0), offset), masked(2, false));
            }
            Op::Gather(how) => {
                self.clear_vector(SPARE_VECTOR);
                self.scattered(0x90, how, SPARE_VECTOR, x);
                match how.wide && how.bytes == 4 {
                    true => self.unary(widening(Number::Unsigned), to, SPARE),
                    false => self.load_vector(to, SPARE),
                }
            }
            Op::Scatter(how) if how.wide && how.bytes == 4 => {
                self.unary(NARROW, x.register(2), SPARE);
                self.scattered(0xa0, how, SPARE_VECTOR, x);
            }
            Op::Scatter(how) => self.scattered(0xa0, how, x.register(2), x),
            Op::ToMask => self.vex(opcode(0, 1, 0x92, false), false, to, 0, x.rm(0)),
            Op::FromMasks => {
                self.vex(opcode(0, 1, 0x4b, false), true, SPARE_MASK, x.register(1), x.rm(0));
                self.vex(opcode(0xf2, 1, 0x93, false), false, to, 0, Rm::Register(SPARE_MASK));
            }
            Op::JoinMasks => self.vex(opcode(0x66, 1, 0x4b, false), true, to, x.register(1), x.rm(0)),
            Op::UpperMask => {
                self.vex(opcode(0x66, 3, 0x30, true), false, to, 0, x.rm(0));
                self.put(&[8]);
            }
            Op::MaskLogic(op) => {
                let byte = match op {
                    Int::And => 0x41,
                    Int::Or => 0x45,
                    _ => 0x47,
                };
                self.vex(opcode(0, 1, byte, false), true, to, x.register(0), x.rm(1));
            }
            _ => unreachable!("{op:?} is not on vectors"),
        }
    }
}
