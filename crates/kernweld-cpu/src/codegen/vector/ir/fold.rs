//! Scalar and mask arithmetic, simplified as it is built. Constants move outwards, where an address can take them in.

use super::{Builder, Facts, Int, Op, Val};
use cranelift_codegen::ir::condcodes::IntCC;

pub fn ones(bits: u32) -> u64 {
    u64::MAX.checked_shr(64 - bits).unwrap_or(0)
}

pub fn signed(value: u64, bits: u32) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}

pub fn evaluate(op: Int, bits: u32, a: u64, b: u64) -> u64 {
    let (a, b, x, y, amount) = (a & ones(bits), b & ones(bits), signed(a, bits), signed(b, bits), b as u32 % bits);
    ones(bits)
        & match op {
            Int::Add => a.wrapping_add(b),
            Int::Sub => a.wrapping_sub(b),
            Int::Mul => a.wrapping_mul(b),
            Int::And => a & b,
            Int::Or => a | b,
            Int::Xor => a ^ b,
            Int::Shl => a << amount,
            Int::Shr => a >> amount,
            Int::Sar => (x >> amount) as u64,
            Int::UMin => a.min(b),
            Int::UMax => a.max(b),
            Int::SMin => x.min(y) as u64,
            Int::SMax => x.max(y) as u64,
            Int::UDiv => a.checked_div(b).unwrap_or(0),
            Int::URem => a.checked_rem(b).unwrap_or(0),
            Int::SDiv => x.checked_div(y).unwrap_or(0) as u64,
            Int::SRem => x.checked_rem(y).unwrap_or(0) as u64,
        }
}

pub fn holds(test: IntCC, bits: u32, a: u64, b: u64) -> bool {
    let order = match test == test.unsigned() {
        true => (a & ones(bits)).cmp(&(b & ones(bits))),
        false => signed(a, bits).cmp(&signed(b, bits)),
    };
    match test.unsigned() {
        IntCC::Equal => order.is_eq(),
        IntCC::NotEqual => order.is_ne(),
        IntCC::UnsignedLessThan => order.is_lt(),
        IntCC::UnsignedLessThanOrEqual => order.is_le(),
        IntCC::UnsignedGreaterThan => order.is_gt(),
        _ => order.is_ge(),
    }
}

fn facts_of(op: Int, bits: u32, a: Facts, b: Facts, known: Option<u64>) -> Facts {
    let (fewest, larger) = (a.zeros.min(b.zeros), a.most.max(b.most));
    let (zeros, most) = match (op, known) {
        (Int::Add, _) => (fewest, a.most.saturating_add(b.most)),
        (Int::Sub, _) => (fewest, u64::MAX),
        (Int::Mul, _) => (a.zeros + b.zeros, a.most.saturating_mul(b.most)),
        (Int::And, _) => (a.zeros.max(b.zeros), a.most.min(b.most)),
        (Int::Or | Int::Xor, _) => (fewest, ones(64 - larger.leading_zeros())),
        (Int::Shl, _) => (a.zeros, u64::MAX),
        (Int::Shr, Some(amount)) => (a.zeros.saturating_sub(amount as u32), a.most >> amount),
        (Int::Sar, Some(amount)) => (a.zeros.saturating_sub(amount as u32), u64::MAX),
        (Int::UDiv, Some(divisor @ 1..)) => (0, a.most / divisor),
        (Int::Shr | Int::UDiv, _) => (0, a.most),
        (Int::URem, _) => (0, a.most.min(b.most.saturating_sub(1))),
        (Int::UMin, _) => (fewest, a.most.min(b.most)),
        (Int::UMax | Int::SMin | Int::SMax, _) => (fewest, larger),
        _ => (0, u64::MAX),
    };
    let zeros = zeros.min(64);
    Facts { zeros, most: most.min(ones(bits)) & !ones(zeros) }
}

impl Builder {
    pub fn constant(&self, value: u64) -> Val {
        self.pure_with(Op::Constant(value), &[], Facts { zeros: value.trailing_zeros(), most: value })
    }

    pub fn known(&self, value: Val) -> Option<u64> {
        if let Op::Constant(known) = self.op(value) { Some(known) } else { None }
    }

    /// A scalar as the sum of another and a constant.
    pub fn split(&self, bits: u32, value: Val) -> (Val, u64) {
        match (self.op(value), &self.args(value)[..]) {
            (Op::Constant(known), _) => (self.constant(0), known),
            (Op::Int(Int::Add, wide), &[rest, last]) if wide == (bits == 64) => {
                self.known(last).map_or((value, 0), |known| (rest, known))
            }
            _ => (value, 0),
        }
    }

    pub fn int_by(&self, op: Int, bits: u32, a: Val, b: u64) -> Val {
        self.int(op, bits, a, self.constant(b & ones(bits)))
    }

    /// Arithmetic on scalars of 32 or 64 bits.
    pub fn int(&self, op: Int, bits: u32, a: Val, b: Val) -> Val {
        use Int::*;
        let most = |value| self.facts(value).most.min(ones(bits));
        let is_natural = |value| most(value) <= ones(bits - 1);
        let ((x, first), (y, second)) = (self.split(bits, a), self.split(bits, b));
        match (op, self.known(a), self.known(b)) {
            (_, Some(a), Some(b)) => self.constant(evaluate(op, bits, a, b)),
            (Add | Mul | And | Or | Xor | UMin | UMax | SMin | SMax, Some(_), None) => self.int(op, bits, b, a),
            (Add | Sub | Or | Xor | Shl | Shr | Sar, _, Some(0)) | (Mul | UDiv | SDiv, _, Some(1)) => a,
            (Sub, _, Some(known)) => self.int_by(Add, bits, a, known.wrapping_neg()),
            (Shl, _, Some(amount)) => self.int_by(Mul, bits, a, 1 << amount),
            (Add, _, Some(known)) if first != 0 => self.int_by(Add, bits, x, first.wrapping_add(known)),
            (Mul, _, Some(known)) if first != 0 => {
                self.int_by(Add, bits, self.int(Mul, bits, x, b), first.wrapping_mul(known))
            }
            (Add | Sub, None, None) if first | second != 0 => {
                self.int_by(Add, bits, self.int(op, bits, x, y), evaluate(op, bits, first, second))
            }
            (Sub | Xor, ..) if a == b => self.constant(0),
            (And | Or, ..) if a == b => a,
            (And, _, Some(known)) if ones(64 - most(a).leading_zeros()) & !ones(self.facts(a).zeros) & !known == 0 => a,
            (Or, _, Some(known)) if known <= ones(self.facts(a).zeros) => self.int(Add, bits, a, b),
            (UMin, _, Some(known)) if most(a) <= known => a,
            (Sar, ..) if is_natural(a) => self.int(Shr, bits, a, b),
            (SDiv, ..) if is_natural(a) && is_natural(b) => self.int(UDiv, bits, a, b),
            (SRem, ..) if is_natural(a) && is_natural(b) => self.int(URem, bits, a, b),
            (UDiv, _, Some(known)) if known.is_power_of_two() => self.int_by(Shr, bits, a, known.ilog2().into()),
            (URem, _, Some(known)) if known.is_power_of_two() => self.int_by(And, bits, a, known - 1),
            (And | Or | Xor, ..) if bits == 32 && self.op(a) == Op::FromMasks && self.is_masks(b) => {
                let half = |half| self.pure(Op::MaskLogic(op), &[self.half_mask(a, half), self.half_mask(b, half)]);
                match (op, self.known(b)) {
                    (And, Some(0)) | (Or, Some(0xffff_ffff)) => b,
                    _ => self.join_masks(half(0), half(1)),
                }
            }
            (_, _, known) => {
                let [first, second] = [a, b].map(|value| Facts { most: most(value), ..self.facts(value) });
                match facts_of(op, bits, first, second, known) {
                    Facts { most: 0, .. } => self.constant(0),
                    facts => self.pure_with(Op::Int(op, bits == 64), &[a, b], facts),
                }
            }
        }
    }

    fn is_masks(&self, value: Val) -> bool {
        matches!(self.op(value), Op::FromMasks | Op::Constant(_))
    }

    /// 1 or 0.
    pub fn compare(&self, test: IntCC, bits: u32, a: Val, b: Val) -> Val {
        let most = self.facts(a).most.min(ones(bits));
        if let Some(bound) = self.known(b) {
            let (at_least, at_most) =
                (holds(test, bits, self.known(a).unwrap_or(0), bound), holds(test, bits, most, bound));
            let is_monotonic = match test {
                IntCC::Equal | IntCC::NotEqual => bound > most,
                _ => test == test.unsigned() || most <= ones(bits - 1),
            };
            if self.known(a).is_some() || is_monotonic && at_least == at_most {
                return self.constant(at_least.into());
            }
        }
        self.pure_with(Op::Compare(test, bits == 64), &[a, b], Facts { zeros: 0, most: 1 })
    }

    /// The comparison that says whether a scalar is other than zero.
    pub fn test_of(&self, condition: Val) -> (IntCC, bool, [Val; 2]) {
        use cranelift_codegen::ir::condcodes::CondCode;
        match (self.op(condition), &self.args(condition)[..]) {
            (Op::Compare(test, wide), &[a, b]) => (test, wide, [a, b]),
            (Op::Int(Int::Xor, _), &[a, b]) if self.known(b) == Some(1) && self.facts(a).most <= 1 => {
                let (test, wide, args) = self.test_of(a);
                (test.complement(), wide, args)
            }
            _ => (IntCC::NotEqual, true, [condition, self.constant(0)]),
        }
    }

    pub fn choose(&self, condition: Val, yes: Val, no: Val) -> Val {
        if self.known(condition).is_some() || yes == no {
            return if self.known(condition) == Some(0) { no } else { yes };
        }
        let (test, wide, [a, b]) = self.test_of(condition);
        self.pure_with(Op::Choose(test, wide), &[a, b, yes, no], self.facts(yes).either(self.facts(no)))
    }

    /// From 32 bits to 64.
    pub fn extend(&self, value: Val, is_signed: bool) -> Val {
        let (rest, known) = self.split(32, value);
        if self.facts(rest).most.saturating_add(known) <= ones(32 - u32::from(is_signed)) {
            return self.int_by(Int::Add, 64, rest, known);
        }
        match self.known(value) {
            _ if !is_signed => value,
            Some(known) => self.constant(signed(known, 32) as u64),
            None => self.pure_with(Op::SignExtend, &[value], Facts { most: u64::MAX, ..self.facts(value) }),
        }
    }

    /// From 64 bits to 32.
    pub fn truncate(&self, value: Val) -> Val {
        let (rest, known) = self.split(64, value);
        let facts = self.facts(rest);
        let low = match self.op(rest) {
            Op::SignExtend => self.args(rest)[0],
            _ if facts.most <= ones(32) => rest,
            _ => self.pure_with(Op::Truncate, &[rest], Facts { most: ones(32), ..facts }),
        };
        self.int_by(Int::Add, 32, low, known)
    }

    /// The scalar with a bit for each lane of two masks.
    pub fn join_masks(&self, low: Val, high: Val) -> Val {
        self.pure_with(Op::FromMasks, &[low, high], Facts { zeros: 0, most: ones(32) })
    }

    /// The mask for 16 of a scalar's bits.
    pub fn half_mask(&self, lanes: Val, half: usize) -> Val {
        match (self.op(lanes), half) {
            (Op::FromMasks, _) => self.args(lanes)[half],
            (Op::Constant(known), _) => self.pure(Op::ToMask, &[self.constant(known >> (16 * half) & 0xffff)]),
            _ => self.pure(Op::ToMask, &[self.int_by(Int::Shr, 32, lanes, 16 * half as u64)]),
        }
    }

    /// The mask for one of the vectors that hold a warp's values of so many bits.
    pub fn part_mask(&self, lanes: Val, bits: u32, part: usize) -> Val {
        match (bits, part % 2) {
            (..64, _) => self.half_mask(lanes, part),
            (_, 0) => self.half_mask(lanes, part / 2),
            _ => self.pure(Op::UpperMask, &[self.half_mask(lanes, part / 2)]),
        }
    }
}
