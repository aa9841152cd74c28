//! A 32-bit value as a sum of terms, so that it does not matter how the assembler grouped them.

use super::{operands, with_constant};
use kernweld_ir::*;
use smallvec::SmallVec;

/// How many operations are looked through.
const MOST_STEPS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    Value(Value),
    Product([Value; 2]),
}

/// Modulo 2^32. No term's factor is zero.
#[derive(Clone, Debug, Default)]
pub struct Sum {
    pub terms: SmallVec<[(Term, u32); 6]>,
    pub constant: u32,
    /// Whether a wide value stands for its low word. Such a sum is only for comparing.
    is_of_low_words: bool,
}

impl Sum {
    pub fn of(kernel: &Kernel, value: Value) -> Sum {
        let mut sum = Sum::default().plus(kernel, value, 1);
        sum.expand(kernel);
        sum
    }

    /// Whether two values, of 32 or 64 bits, have the same low word.
    pub fn have_same_low(kernel: &Kernel, a: Value, b: Value) -> bool {
        Sum { is_of_low_words: true, ..Sum::default() }.plus(kernel, a, 1).minus(kernel, b).vanishes(kernel)
    }

    pub fn only(term: Term) -> Sum {
        Sum { terms: smallvec::smallvec![(term, 1)], ..Sum::default() }
    }

    pub fn plus_constant(self, constant: u32) -> Sum {
        Sum { constant: self.constant.wrapping_add(constant), ..self }
    }

    fn unwrapped(&self, kernel: &Kernel, mut value: Value) -> Value {
        while let Some(inner) = super::same_low_word(kernel, value).filter(|_| self.is_of_low_words) {
            value = inner;
        }
        value
    }

    pub fn is_zero(&self) -> bool {
        self.terms.is_empty() && self.constant == 0
    }

    /// Whether all its terms cancel.
    pub fn vanishes(mut self, kernel: &Kernel) -> bool {
        self.expand(kernel);
        self.is_zero()
    }

    pub fn plus(mut self, kernel: &Kernel, value: Value, factor: u32) -> Sum {
        let value = self.unwrapped(kernel, value);
        match kernel.constant(value) {
            Some(constant) => self.constant = self.constant.wrapping_add(factor.wrapping_mul(constant as u32)),
            None => self.add(Term::Value(value), factor),
        }
        self
    }

    pub fn minus(self, kernel: &Kernel, value: Value) -> Sum {
        self.plus(kernel, value, u32::MAX)
    }

    pub fn plus_product(mut self, kernel: &Kernel, mut sides: [Value; 2], mut factor: u32) -> Sum {
        for side in &mut sides {
            *side = self.unwrapped(kernel, *side);
            if let Some([zero, inner]) = operands(kernel, *side, Binary::Sub)
                && kernel.constant(zero) == Some(0)
            {
                (*side, factor) = (inner, factor.wrapping_neg());
            }
        }
        if let Some((other, constant)) = super::both_orders(sides).find_map(|[a, b]| Some((a, kernel.constant(b)?))) {
            return self.plus(kernel, other, factor.wrapping_mul(constant as u32));
        }
        sides.sort();
        self.add(Term::Product(sides), factor);
        self
    }

    pub fn add(&mut self, term: Term, factor: u32) {
        match self.terms.iter_mut().find(|it| it.0 == term) {
            Some(found) => found.1 = found.1.wrapping_add(factor),
            None => self.terms.push((term, factor)),
        }
        self.terms.retain(|it| it.1 != 0);
    }

    /// The values that it has `factor` times, or twice that.
    pub fn values(&self, factor: u32) -> SmallVec<[Value; 6]> {
        let value = |&(term, times): &(Term, u32)| match term {
            Term::Value(value) if times == factor || times == factor.wrapping_mul(2) => Some(value),
            _ => None,
        };
        self.terms.iter().filter_map(value).collect()
    }

    /// Looks through the latest value first, so that what two terms share cancels before it is taken apart.
    fn expand(&mut self, kernel: &Kernel) {
        for _ in 0..MOST_STEPS {
            let is_linear = |value: Value| match kernel.source(value).map(|source| &source.op) {
                Some(Op::Binary(Binary::Add | Binary::Sub | Binary::Mul)) => true,
                _ => kernel.complemented(value).is_some() || with_constant(kernel, value, Binary::Shl).is_some(),
            };
            let values = self.terms.iter().filter_map(|&(term, factor)| match term {
                Term::Value(value) if is_linear(value) => Some((value, factor)),
                _ => None,
            });
            let Some((value, factor)) = values.max() else { return };
            self.add(Term::Value(value), factor.wrapping_neg());
            *self = std::mem::take(self).plus_parts(kernel, value, factor);
        }
    }

    fn plus_parts(mut self, kernel: &Kernel, value: Value, factor: u32) -> Sum {
        let Some(Instruction { op: Op::Binary(op), operands, .. }) = kernel.source(value) else {
            unreachable!("it is linear")
        };
        let (a, b) = (operands[0], operands[1]);
        match op {
            Binary::Add => self.plus(kernel, a, factor).plus(kernel, b, factor),
            Binary::Sub => self.plus(kernel, a, factor).plus(kernel, b, factor.wrapping_neg()),
            Binary::Mul => self.plus_product(kernel, [a, b], factor),
            Binary::Shl => self.plus(kernel, a, factor.unbounded_shl(kernel.constant(b).unwrap_or(0) as u32)),
            _ => {
                self.constant = self.constant.wrapping_sub(factor);
                self.plus(kernel, a, factor.wrapping_neg())
            }
        }
    }

    pub fn value(&self, ir: &mut Builder) -> Value {
        let mut total = ir.literal(Type::B32, 0);
        for &(term, factor) in &self.terms {
            let value = match term {
                Term::Value(value) => value,
                Term::Product([a, b]) => ir.binary(Binary::Mul, a, b),
            };
            let (op, times) = if factor == u32::MAX { (Binary::Sub, 1) } else { (Binary::Add, factor) };
            let scaled = ir.with_literal(Binary::Mul, value, times.into());
            total = ir.binary(op, total, scaled);
        }
        ir.with_literal(Binary::Add, total, self.constant.into())
    }
}
