//! The operations that give scalars, and those on the bits of masks. Each is held in 64 bits.

use super::Writer;
use crate::codegen::vector::ir::{Int, Op, Place, Val};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};

impl Writer<'_> {
    fn sized(&self, wide: bool, value: Val) -> Value {
        self.resize(if wide { I64 } else { I32 }, self.word_of(value), false)
    }

    pub fn test(&self, test: IntCC, wide: bool, args: &[Val]) -> Value {
        self.icmp(test, self.sized(wide, args[0]), self.sized(wide, args[1]))
    }

    /// On scalars or on vectors, whose shifts take a scalar amount.
    pub fn integer(&self, op: Int, a: Value, b: Value) -> Value {
        match op {
            Int::Add => self.iadd(a, b),
            Int::Sub => self.isub(a, b),
            Int::Mul => self.imul(a, b),
            Int::And => self.band(a, b),
            Int::Or => self.bor(a, b),
            Int::Xor => self.bxor(a, b),
            Int::Shl => self.ishl(a, b),
            Int::Shr => self.ushr(a, b),
            Int::Sar => self.sshr(a, b),
            Int::UMin => self.umin(a, b),
            Int::UMax => self.umax(a, b),
            Int::SMin => self.smin(a, b),
            Int::SMax => self.smax(a, b),
            Int::UDiv => self.udiv(a, b),
            Int::SDiv => self.sdiv(a, b),
            Int::URem => self.urem(a, b),
            Int::SRem => self.srem(a, b),
        }
    }

    /// `None` if the operation is not one of this file's.
    pub fn scalar(&self, op: Op, args: &[Val]) -> Option<Value> {
        let (word, place) =
            (|at: usize| self.word_of(args[at]), |it| if it == Place::Team { self.team } else { self.warp });
        let value = match op {
            Op::Constant(value) => self.word(value),
            Op::Field(of, offset, wide) => self.field(if wide { I64 } else { I32 }, place(of), offset as usize),
            Op::Address(of, offset) => self.iadd(place(of), i64::from(offset)),
            Op::Int(op, wide) => self.integer(op, self.sized(wide, args[0]), self.sized(wide, args[1])),
            Op::Compare(test, wide) => self.test(test, wide, args),
            Op::Choose(test, wide) => self.select(self.test(test, wide, args), word(2), word(3)),
            Op::SignExtend => self.resize(I64, self.sized(false, args[0]), true),
            Op::Truncate => self.sized(false, args[0]),
            Op::LeadingZeros(wide) => self.clz(self.sized(wide, args[0])),
            Op::CountOnes => self.popcnt(word(0)),
            Op::FirstLane(wide) | Op::Common(wide) => self.lane(self.whole(wide, args[0])[0], 0),
            Op::ToMask => self.band(word(0), 0xffff),
            Op::FromMasks => self.bor(word(0), self.ishl(word(1), 16)),
            Op::JoinMasks => self.bor(word(0), self.ishl(word(1), 8)),
            Op::UpperMask => self.ushr(word(0), 8),
            _ => return None,
        };
        Some(self.resize(I64, value, false))
    }
}
