//! Arithmetic on 256 bits. What AVX2 has no instruction for is made of several.

use super::Instruction;
use super::split::Halves;
use crate::codegen::vector::ir::{Builder, Float, Int, Number, Op, Val};
use crate::codegen::vector::x86::assembler::{Opcode, opcode};
use crate::codegen::vector::x86::opcodes::{float_test, integer, on_floats, widening};
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use std::array::from_fn;

pub const BLEND_WORDS: Opcode = opcode(0x66, 3, 0x02, false);
/// `vshufps`, `vpermq` and `vperm2i128`.
pub const PACK: Opcode = opcode(0, 1, 0xc6, false);
pub const QUADS: Opcode = opcode(0x66, 3, 0x00, true);
pub const JOIN: Opcode = opcode(0x66, 3, 0x46, false);

const SIGN: u64 = 1 << 63;

impl Builder {
    pub fn half_table(&self, words: [u32; 8]) -> Val {
        self.table(from_fn(|word| words.get(word).copied().unwrap_or(0)))
    }

    pub fn words(&self, word: u32) -> Val {
        self.half_table([word; 8])
    }

    fn quads(&self, quad: u64) -> Val {
        self.half_table(from_fn(|word| (quad >> (word % 2 * 32)) as u32))
    }

    pub fn apply(&self, opcode: Opcode, args: &[Val]) -> Val {
        self.pure(Op::Avx2(Instruction::Compute { opcode, immediate: None, offset: None }), args)
    }

    pub fn with_immediate(&self, opcode: Opcode, args: &[Val], immediate: u8) -> Val {
        self.pure(Op::Avx2(Instruction::Compute { opcode, immediate: Some(immediate), offset: None }), args)
    }

    pub fn by_signs(&self, wide: bool, signs: Val, no: Val, yes: Val) -> Val {
        self.pure(Op::Avx2(Instruction::Blend(wide)), &[no, signs, yes])
    }

    pub fn blend_words(&self, is_chosen: impl Fn(u8) -> bool, no: Val, yes: Val) -> Val {
        match (0..8).map(|word| u8::from(is_chosen(word)) << word).sum() {
            0 => no,
            0xff => yes,
            words => self.with_immediate(BLEND_WORDS, &[no, yes], words),
        }
    }

    fn quads_by(&self, op: Int, a: Val, b: u64) -> Val {
        self.integer_lanes(op, true, a, self.quads(b))
    }

    fn words_by(&self, op: Int, a: Val, b: u32) -> Val {
        self.integer_lanes(op, false, a, self.words(b))
    }

    pub fn integer_lanes(&self, op: Int, wide: bool, a: Val, b: Val) -> Val {
        use Int::*;
        let of = |op, a, b| self.integer_lanes(op, true, a, b);
        let replaced = |test| self.by_signs(true, self.compare_lanes(test, true, a, b), a, b);
        match (op, wide, self.known_table(a).zip(self.known_table(b))) {
            (Xor, _, Some((a, b))) => self.table(from_fn(|word| a[word] ^ b[word])),
            (Mul, true, _) => {
                let product = |a, b| self.apply(opcode(0x66, 1, 0xf4, false), &[a, b]);
                let [upper_a, upper_b] = [a, b].map(|it| self.quads_by(Shr, it, 32));
                of(Add, product(a, b), self.quads_by(Shl, of(Add, product(upper_a, b), product(a, upper_b)), 32))
            }
            (Sar, true, _) => {
                let sign = of(Shr, self.quads(SIGN), b);
                of(Sub, of(Xor, of(Shr, a, b), sign), sign)
            }
            (UMin, true, _) => replaced(IntCC::UnsignedGreaterThan),
            (UMax, true, _) => replaced(IntCC::UnsignedLessThan),
            (SMin, true, _) => replaced(IntCC::SignedGreaterThan),
            (SMax, true, _) => replaced(IntCC::SignedLessThan),
            _ => self.apply(integer(op, wide), &[a, b]),
        }
    }

    /// All ones or all zeros in each lane.
    pub fn compare_lanes(&self, test: IntCC, wide: bool, a: Val, b: Val) -> Val {
        let by = |narrow, quads| {
            self.apply(if wide { opcode(0x66, 2, quads, false) } else { opcode(0x66, 1, narrow, false) }, &[a, b])
        };
        match test {
            IntCC::Equal => by(0x76, 0x29),
            IntCC::SignedGreaterThan => by(0x66, 0x37),
            IntCC::SignedLessThan | IntCC::UnsignedLessThan => self.compare_lanes(test.swap_args(), wide, b, a),
            IntCC::UnsignedGreaterThan => {
                let sign = if wide { self.quads(SIGN) } else { self.words(1 << 31) };
                let [a, b] = [a, b].map(|it| self.integer_lanes(Int::Xor, false, it, sign));
                self.compare_lanes(IntCC::SignedGreaterThan, wide, a, b)
            }
            _ => self.words_by(Int::Xor, self.compare_lanes(test.complement(), wide, a, b), u32::MAX),
        }
    }

    pub fn compare_floats(&self, test: FloatCC, wide: bool, args: &[Val]) -> Val {
        self.with_immediate(on_floats(0xc2, wide), args, float_test(test))
    }

    /// A word's count is in the exponent of its float, once the bit is cleared that could round that up.
    pub fn leading_zeros(&self, wide: bool, x: Val) -> Val {
        let cleared = self.apply(opcode(0x66, 1, 0xdf, false), &[self.words_by(Int::Shr, x, 8), x]);
        let exponent = self.words_by(Int::Shr, self.float_operation(Float::FromInt(true), false, &[cleared]), 23);
        // The subtraction saturates, which gives a negative word its 0.
        let count =
            self.words_by(Int::UMin, self.apply(opcode(0x66, 1, 0xd9, false), &[self.words(158), exponent]), 32);
        if !wide {
            return count;
        }
        let upper = self.quads_by(Int::Shr, count, 32);
        let is_empty = self.compare_lanes(IntCC::Equal, false, upper, self.quads(32 | 1 << 32));
        self.integer_lanes(Int::Add, true, upper, self.integer_lanes(Int::And, false, count, is_empty))
    }

    pub fn float_operation(&self, op: Float, wide: bool, x: &[Val]) -> Val {
        let round = |mode: u8| self.with_immediate(opcode(0x66, 3, 8 + u8::from(wide), false), x, 8 | mode);
        let on = |op, x: &[Val]| self.float_operation(op, wide, x);
        match op {
            Float::Nearest => round(0),
            Float::Floor => round(1),
            Float::Ceil => round(2),
            Float::Trunc => round(3),
            Float::Add => self.apply(on_floats(0x58, wide), x),
            Float::Mul => self.apply(on_floats(0x59, wide), x),
            Float::Sub => self.apply(on_floats(0x5c, wide), x),
            Float::Div => self.apply(on_floats(0x5e, wide), x),
            Float::Sqrt => self.apply(on_floats(0x51, wide), x),
            Float::Fma if self.known_table(x[2]).is_some() => self.apply(opcode(0x66, 2, 0xa8, wide), x),
            Float::Fma => self.apply(opcode(0x66, 2, 0xb8, wide), &[x[2], x[0], x[1]]),
            Float::FromInt(is_signed) if wide => self.quads_to_floats(is_signed, x[0]),
            Float::ToInt(is_signed) if wide => self.floats_to_quads(is_signed, x[0]),
            Float::FromInt(true) => self.apply(opcode(0, 1, 0x5b, false), x),
            Float::FromInt(false) => {
                let [upper, lower] = [(Int::Shr, 16), (Int::And, 0xffff)]
                    .map(|(op, by)| on(Float::FromInt(true), &[self.words_by(op, x[0], by)]));
                on(Float::Fma, &[upper, self.words(65536f32.to_bits()), lower])
            }
            Float::ToInt(true) => self.apply(opcode(0xf3, 1, 0x5b, false), x),
            Float::ToInt(false) => {
                let small = on(Float::ToInt(true), x);
                let rest = on(Float::ToInt(true), &[on(Float::Sub, &[x[0], self.words(2147483648f32.to_bits())])]);
                self.by_signs(false, small, small, self.words_by(Int::Xor, rest, 1 << 31))
            }
        }
    }

    /// Each word becomes the fraction of a float whose last place is worth what the word's is. Only the sum is rounded.
    fn quads_to_floats(&self, is_signed: bool, x: Val) -> Val {
        let (low, high, bias) = (0x433 << 52, 0x453 << 52, u64::from(is_signed) << 31);
        let lower = self.blend_words(|word| word % 2 == 1, x, self.quads(low));
        let upper = self.quads_by(Int::Xor, self.quads_by(Int::Shr, x, 32), high | bias);
        let upper = self.float_operation(Float::Sub, true, &[upper, self.quads(high | bias | 1 << 20)]);
        self.float_operation(Float::Add, true, &[upper, lower])
    }

    /// Shifts the fraction by the exponent. A shift of 64 or more gives zero.
    fn floats_to_quads(&self, is_signed: bool, x: Val) -> Val {
        let x = self.apply(on_floats(0x5f, true), &[x, self.quads((i64::MIN as f64).to_bits())]);
        let exponent = self.quads_by(Int::And, self.quads_by(Int::Shr, x, 52), 0x7ff);
        let fraction = self.quads_by(Int::Or, self.quads_by(Int::Shl, x, 11), SIGN);
        let amount = self.integer_lanes(Int::Sub, true, self.quads(1023 + 63), exponent);
        let size = self.integer_lanes(Int::Shr, true, fraction, amount);
        if is_signed {
            self.by_signs(true, x, size, self.integer_lanes(Int::Sub, true, self.words(0), size))
        } else {
            size
        }
    }

    pub fn widen_half(&self, number: Number, x: Val) -> Halves {
        [x, self.with_immediate(JOIN, &[x, x], 0x11)].map(|lanes| self.apply(widening(number), &[lanes]))
    }

    pub fn narrow_halves(&self, number: Number, halves: Halves) -> Val {
        match number {
            Number::Float => {
                self.with_immediate(JOIN, &halves.map(|it| self.apply(on_floats(0x5a, true), &[it])), 0x20)
            }
            _ => self.with_immediate(QUADS, &[self.with_immediate(PACK, &halves, 0x88)], 0xd8),
        }
    }
}
