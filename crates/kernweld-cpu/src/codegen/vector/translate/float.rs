//! Floating-point arithmetic on shapes, with Cranelift's meaning.

use super::shape::Shape;
use crate::codegen::vector::ir::{Builder, Float, Int, Number, Op, Val, ones};
use cranelift_codegen::ir::condcodes::FloatCC;

impl Builder {
    pub fn float(&self, op: Float, bits: u32, inputs: &[&Shape]) -> Shape {
        Shape::Vector(self.each(Op::Float(op, bits == 64), bits, inputs))
    }

    pub fn float_lanes(&self, test: FloatCC, bits: u32, a: &Shape, b: &Shape) -> Val {
        self.lanes_where(Op::FloatCompare(test, bits == 64), bits, a, b)
    }

    fn float_number(&self, bits: u32, value: f64) -> Shape {
        self.number(if bits == 64 { value.to_bits() } else { (value as f32).to_bits().into() })
    }

    /// A NaN wins, and a negative zero is less than a positive one.
    pub fn extreme(&self, is_min: bool, bits: u32, a: &Shape, b: &Shape) -> Shape {
        let (test, zeros) = if is_min { (FloatCC::LessThan, Int::Or) } else { (FloatCC::GreaterThan, Int::And) };
        let cases = [
            (test, a.clone()),
            (FloatCC::Equal, self.exact(zeros, bits, a, b)),
            (FloatCC::Unordered, self.float(Float::Add, bits, &[a, b])),
        ];
        cases
            .iter()
            .fold(b.clone(), |rest, (test, value)| self.mix(self.float_lanes(*test, bits, a, b), value, &rest, bits))
    }

    pub fn promoted(&self, x: &Shape) -> Shape {
        Shape::Vector(self.widen(&self.vectors(x, 32), Number::Float))
    }

    pub fn demoted(&self, x: &Shape) -> Shape {
        Shape::Vector(self.narrow(&self.vectors(x, 64), Number::Float))
    }

    /// Saturates, and makes zero of a NaN.
    pub fn float_to_integer(&self, x: &Shape, from: u32, to: u32, is_signed: bool) -> Shape {
        if from < to {
            return self.float_to_integer(&self.promoted(x), 64, 64, is_signed);
        }
        let (zero, highest) = (self.number(0), ones(to - u32::from(is_signed)));
        let mut value = self.float(Float::ToInt(is_signed), from, &[x]);
        if from > to && is_signed {
            value = self.exact_by(Int::SMax, from, &value, !highest);
        }
        let beyond = self.float_number(from, highest as f64 + 1.0);
        value = self.mix(
            self.float_lanes(FloatCC::GreaterThanOrEqual, from, x, &beyond),
            &self.number(highest),
            &value,
            from,
        );
        let is_kept = match is_signed {
            true => self.float_lanes(FloatCC::Ordered, from, x, x),
            false => self.float_lanes(FloatCC::GreaterThan, from, x, &zero),
        };
        value = self.mix(is_kept, &value, &zero, from);
        if from > to { self.truncated(&value) } else { value }
    }

    /// `None` if it takes all of 64 bits to an `f32`.
    pub fn integer_to_float(&self, x: &Shape, from: u32, to: u32, is_signed: bool) -> Option<Shape> {
        let x = if from < to { self.extended(x, is_signed, u32::MAX) } else { x.clone() };
        (from <= to).then(|| self.float(Float::FromInt(is_signed), to, &[&x]))
    }
}
