//! Integer arithmetic on shapes, which keeps a value linear for as long as that is exact.

use super::shape::{ALL, Index, LANES, Linear, Shape};
use crate::codegen::vector::ir::{Builder, Float, Int, Number, Op, Val, evaluate, holds, ones};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use std::rc::Rc;

/// A value as `high | low[lane]`, where the two share no bit: the low parts have only so many.
struct Disjoint {
    high: Val,
    low: [u64; LANES],
    low_bits: u32,
}

impl Builder {
    fn disjoint(&self, shape: &Shape, bits: u32) -> Option<Disjoint> {
        let Shape::Linear(linear @ Linear { index: None, .. }) = shape else { return None };
        let (rest, known) = self.split(bits, linear.base);
        let sums: [u64; LANES] =
            std::array::from_fn(|lane| known.wrapping_add_signed(linear.offset(lane)) & ones(bits));
        let low_bits = 64 - sums.iter().fold(0, |differing, sum| differing | sum ^ known).leading_zeros();
        (low_bits <= self.facts(rest).zeros.min(bits - 1)).then(|| Disjoint {
            high: self.int_by(Int::Add, bits, rest, known & !ones(low_bits)),
            low: sums.map(|sum| sum & ones(low_bits)),
            low_bits,
        })
    }

    /// A bound on every lane, if the lanes cannot have wrapped.
    fn bound(&self, shape: &Shape, bits: u32) -> Option<u64> {
        let Shape::Linear(linear @ Linear { index: None, .. }) = shape else { return None };
        let (rest, known) = self.split(bits, linear.base);
        let sums = (0..LANES).map(|lane| known.wrapping_add_signed(linear.offset(lane)) & ones(bits));
        self.facts(rest).most.checked_add(sums.max()?).filter(|&most| most <= ones(bits))
    }

    /// Arithmetic on 32 or 64 bits. `None` for a division of 64 bits that is not uniform.
    pub fn integer(&self, op: Int, bits: u32, a: &Shape, b: &Shape) -> Option<Shape> {
        use Int::*;
        if let Some((a, b)) = a.scalar().zip(b.scalar()) {
            return Some(Shape::uniform(self.int(op, bits, a, b)));
        }
        if matches!(op, And | Or | Xor) && self.is_boolean(a) && self.is_boolean(b) {
            return Some(self.mask(self.int(op, 32, self.truth(a, bits), self.truth(b, bits))));
        }
        if let Some((a, b)) = self.known_lanes(a, bits).zip(self.known_lanes(b, bits)) {
            return Some(self.numbers(bits, |lane| evaluate(op, bits, a[lane], b[lane])));
        }
        let is_natural = |shape| self.bound(shape, bits).is_some_and(|most| most <= ones(bits - 1));
        let by = |op, known: u64| self.integer(op, bits, a, &self.number(known));
        match (op, self.known_number(b)) {
            (Add | Mul | And | Or | Xor, _) if a.scalar().is_some() => return self.integer(op, bits, b, a),
            (Add | Sub | Or | Xor | Shl | Shr | Sar, Some(0)) | (Mul | UDiv | SDiv, Some(1)) => return Some(a.clone()),
            (Mul | And, Some(0)) => return Some(b.clone()),
            (And, Some(known @ 2..)) if matches!(a, Shape::Mask(_)) => return by(And, known & 1),
            (Shl, Some(amount)) => return by(Mul, 1 << amount),
            (SDiv, Some(known)) if is_natural(a) && is_natural(b) => return by(UDiv, known),
            (SRem, Some(known)) if is_natural(a) && is_natural(b) => return by(URem, known),
            (UDiv, Some(known)) if known.is_power_of_two() => return by(Shr, known.ilog2().into()),
            (URem, Some(known)) if known.is_power_of_two() => return by(And, known - 1),
            (UMin, Some(known)) if self.bound(a, bits).is_some_and(|most| most <= known) => return Some(a.clone()),
            _ => {}
        }
        if let Some(linear) = self.linear_result(op, bits, a, b) {
            return Some(Shape::Linear(linear));
        }
        Some(match op {
            UDiv | SDiv | URem | SRem if bits == 64 => return None,
            UDiv | SDiv => self.quotient(a, b, op == SDiv),
            URem | SRem => self.exact(Sub, 32, a, &self.exact(Mul, 32, &self.quotient(a, b, op == SRem), b)),
            Mul => Shape::Vector(self.product(a, b, bits)),
            _ => Shape::Vector(self.each(Op::VectorInt(op, bits == 64), bits, &[a, b])),
        })
    }

    /// Arithmetic other than division.
    pub fn exact(&self, op: Int, bits: u32, a: &Shape, b: &Shape) -> Shape {
        self.integer(op, bits, a, b).expect("only a division is ever refused")
    }

    pub fn exact_by(&self, op: Int, bits: u32, a: &Shape, b: u64) -> Shape {
        self.exact(op, bits, a, &self.number(b & ones(bits)))
    }

    fn linear_result(&self, op: Int, bits: u32, a: &Shape, b: &Shape) -> Option<Linear> {
        use Int::*;
        let (Shape::Linear(x), Shape::Linear(y)) = (a, b) else { return None };
        let lanewise = |a: u64, b: u64| evaluate(op, bits, a, b) as i64;
        let offsets = |lane| lanewise(x.offset(lane) as u64, y.offset(lane) as u64);
        match (op, self.known_number(b)) {
            (Add | Sub, _) if y.index.is_none() || op == Add && x.index.is_none() => {
                let index = x.index.clone().or(y.index.clone());
                Some(Linear { index, ..self.linear(bits, self.int(op, bits, x.base, y.base), offsets) })
            }
            (Mul, Some(factor)) => {
                let times = |value: i64| value.wrapping_mul(factor as i64);
                let index = x.index.as_ref().map(|it| Rc::new(Index { scale: times(it.scale), ..(**it).clone() }));
                Some(Linear {
                    index,
                    ..self.linear(bits, self.int(op, bits, x.base, y.base), |lane| times(x.offset(lane)))
                })
            }
            (Shr | Sar, Some(amount)) => {
                let Disjoint { high, low, .. } = self.disjoint(a, bits)?;
                Some(self.linear(bits, self.int(op, bits, high, y.base), |lane| (low[lane] >> amount) as i64))
            }
            (UDiv | URem, Some(divisor)) => {
                // A multiple of the low parts' size divides as if they were not there.
                let Disjoint { high, low, low_bits } = self.disjoint(a, bits)?;
                let kept = |lane: usize| if op == URem { low[lane] as i64 } else { 0 };
                (divisor & ones(low_bits) == 0).then(|| self.linear(bits, self.int(op, bits, high, y.base), kept))
            }
            (And | Or | Xor, _) => {
                let (x, y) = (self.disjoint(a, bits)?, self.disjoint(b, bits)?);
                let low_bits = x.low_bits.max(y.low_bits);
                let [x, y] = [x, y].map(|it| self.moved_down(it, bits, low_bits));
                let (x, y) = (x?, y?);
                Some(self.linear(bits, self.int(op, bits, x.high, y.high), |lane| lanewise(x.low[lane], y.low[lane])))
            }
            _ => None,
        }
    }

    /// The same value with more of its bits in the low parts.
    fn moved_down(&self, value: Disjoint, bits: u32, low_bits: u32) -> Option<Disjoint> {
        let (rest, known) = self.split(bits, value.high);
        (self.facts(rest).zeros >= low_bits).then(|| Disjoint {
            high: self.int_by(Int::Add, bits, rest, known & !ones(low_bits)),
            low: value.low.map(|low| low | known & ones(low_bits)),
            low_bits,
        })
    }

    /// An `f64` holds every 32-bit integer, and their rounded quotient never reaches the next whole number.
    fn quotient(&self, a: &Shape, b: &Shape, is_signed: bool) -> Shape {
        let float = |op, inputs: &[&Shape]| Shape::Vector(self.each(Op::Float(op, true), 64, inputs));
        let [a, b] = [a, b].map(|it| float(Float::FromInt(true), &[&self.extended(it, is_signed, u32::MAX)]));
        self.truncated(&float(Float::ToInt(true), &[&float(Float::Div, &[&a, &b])]))
    }

    /// From 32 bits to 64. An unsigned value is first clamped to `limit`.
    pub fn extended(&self, shape: &Shape, is_signed: bool, limit: u32) -> Shape {
        let most = u64::from(limit).min(ones(32 - u32::from(is_signed)));
        match (shape, self.disjoint(shape, 32)) {
            (Shape::Mask(_), _) if limit > 0 => shape.clone(),
            (Shape::Linear(linear), _)
                if linear.offsets.is_none() || self.bound(shape, 32).is_some_and(|it| it <= most) =>
            {
                let base = self.extend(self.int_by(Int::UMin, 32, linear.base, limit.into()), is_signed);
                let known = self.split(32, linear.base).1;
                let offset = |lane| (known.wrapping_add_signed(linear.offset(lane)) & ones(32)) as i64 - known as i64;
                Shape::Linear(self.linear(64, base, offset))
            }
            (_, Some(Disjoint { high, low, .. })) if limit == u32::MAX => {
                Shape::Linear(self.linear(64, self.extend(high, is_signed), |lane| low[lane] as i64))
            }
            _ => {
                let index = Some(Rc::new(Index { lanes: shape.clone(), is_signed, limit, scale: 1 }));
                Shape::Linear(Linear { base: self.constant(0), offsets: None, index })
            }
        }
    }

    /// From 64 bits to 32.
    pub fn truncated(&self, shape: &Shape) -> Shape {
        let linear = match shape {
            Shape::Mask(_) => return shape.clone(),
            Shape::Vector(parts) => return Shape::Vector(self.narrow(parts, Number::Unsigned)),
            Shape::Linear(linear) => linear,
        };
        let low = Shape::Linear(self.linear(32, self.truncate(linear.base), |lane| linear.offset(lane)));
        let Some(index) = &linear.index else { return low };
        let lanes = if index.limit == u32::MAX { index.lanes.clone() } else { Shape::Vector(self.clamped(index)) };
        self.exact(Int::Add, 32, &self.exact_by(Int::Mul, 32, &lanes, index.scale as u64), &low)
    }

    pub fn compared(&self, test: IntCC, bits: u32, a: &Shape, b: &Shape) -> Shape {
        use IntCC::*;
        if let Some((a, b)) = a.scalar().zip(b.scalar()) {
            return Shape::uniform(self.compare(test, bits, a, b));
        }
        if let Some((a, b)) = self.known_lanes(a, bits).zip(self.known_lanes(b, bits)) {
            let lanes = (0..LANES).map(|lane| u64::from(holds(test, bits, a[lane], b[lane])) << lane);
            return self.mask(self.constant(lanes.sum()));
        }
        if a.scalar().is_some() {
            return self.compared(test.swap_args(), bits, b, a);
        }
        if let (Shape::Mask(lanes), Some(known)) = (a, self.known_number(b)) {
            let [zero, one] = [0, 1].map(|value| if holds(test, bits, value, known) { ALL } else { 0 });
            return self.mask(self.int_by(Int::Xor, 32, self.int_by(Int::And, 32, *lanes, zero ^ one), zero));
        }
        if let Some((Disjoint { high, low, low_bits }, bound)) = self.disjoint(a, bits).zip(b.scalar()) {
            let (rest, known) = self.split(bits, bound);
            let is_cut_at = |low| self.facts(rest).zeros >= low_bits && known & ones(low_bits) == low;
            match test.unsigned() {
                // The bound does not fall among the lanes.
                UnsignedLessThan | UnsignedGreaterThanOrEqual if is_cut_at(0) => {
                    return Shape::uniform(self.compare(test, bits, high, bound));
                }
                UnsignedLessThanOrEqual | UnsignedGreaterThan if is_cut_at(ones(low_bits)) => {
                    return Shape::uniform(self.compare(test, bits, high, bound));
                }
                // The high parts decide, unless they are equal.
                _ if self.facts(rest).zeros >= low_bits => {
                    let edge =
                        (0..LANES).map(|lane| u64::from(holds(test, 64, low[lane], known & ones(low_bits))) << lane);
                    let other = self.int_by(Int::Add, bits, rest, known & !ones(low_bits));
                    let whole =
                        self.choose(self.compare(test, bits, high, other), self.constant(ALL), self.constant(0));
                    return self.mask(self.choose(
                        self.compare(Equal, bits, high, other),
                        self.constant(edge.sum()),
                        whole,
                    ));
                }
                _ => {}
            }
        }
        Shape::Mask(self.lanes_where(Op::VectorCompare(test, bits == 64), bits, a, b))
    }

    pub fn selected(&self, condition: &Shape, condition_bits: u32, yes: &Shape, no: &Shape, bits: u32) -> Shape {
        match (condition.scalar(), yes, no) {
            (Some(scalar), Shape::Linear(a), Shape::Linear(b)) if a.offsets == b.offsets && a.index == b.index => {
                Shape::Linear(Linear { base: self.choose(scalar, a.base, b.base), ..a.clone() })
            }
            _ => self.mix(self.truth(condition, condition_bits), yes, no, bits),
        }
    }
}
