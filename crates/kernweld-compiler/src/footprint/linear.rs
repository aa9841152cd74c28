//! Linear forms over bounded integer variables: the values of a kernel once its arguments are known.

use crate::kernel::summary::LoopSet;
pub use kernweld_ir::analysis::{FAR, Interval};
use smallvec::SmallVec;

/// An index into [`Variables`]. The first three are the thread's index in its block, the next three the block's.
pub type Var = usize;
pub const THREAD: Var = 0;
pub const BLOCK: Var = 3;
pub const PLACES: Var = 6;

/// A constant plus multiples of variables, sorted by variable, none zero.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Linear {
    pub constant: i128,
    pub terms: SmallVec<[(Var, i128); 3]>,
}

/// The derived one would clone term by term.
impl Clone for Linear {
    fn clone(&self) -> Linear {
        Linear { constant: self.constant, terms: SmallVec::from_slice(&self.terms) }
    }
}

impl Linear {
    pub fn constant(constant: i128) -> Linear {
        Linear { constant, terms: SmallVec::new() }
    }

    pub fn of(var: Var) -> Linear {
        Linear { constant: 0, terms: smallvec::smallvec![(var, 1)] }
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn factor(&self, var: Var) -> i128 {
        self.terms.iter().find(|term| term.0 == var).map_or(0, |term| term.1)
    }

    /// `self + factor * other`. It wraps, which is right modulo any register's width.
    pub fn plus(&self, factor: i128, other: &Linear) -> Linear {
        let mut sum = self.clone();
        sum.constant = sum.constant.wrapping_add(factor.wrapping_mul(other.constant));
        for &(var, more) in &other.terms {
            let more = factor.wrapping_mul(more);
            match sum.terms.binary_search_by_key(&var, |term| term.0) {
                Ok(at) => sum.terms[at].1 = sum.terms[at].1.wrapping_add(more),
                Err(at) => sum.terms.insert(at, (var, more)),
            }
        }
        sum.terms.retain(|term| term.1 != 0);
        sum
    }

    pub fn times(&self, factor: i128) -> Linear {
        Linear::default().plus(factor, self)
    }

    pub fn offset(&self, more: i128) -> Linear {
        Linear { constant: self.constant.wrapping_add(more), ..self.clone() }
    }

    pub fn substitute(&self, var: Var, value: &Linear) -> Linear {
        self.plus(-self.factor(var), &Linear::of(var)).plus(self.factor(var), value)
    }

    /// The greatest common divisor of the variables' factors; 0 if there are none.
    pub fn stride(&self) -> i128 {
        self.terms.iter().fold(0, |all, term| gcd(all, term.1))
    }

    pub fn is_multiple_of(&self, divisor: i128) -> bool {
        self.constant % divisor == 0 && self.terms.iter().all(|term| term.1 % divisor == 0)
    }

    /// Divides each part, which must be a multiple of `divisor`.
    pub fn over(&self, divisor: i128) -> Linear {
        let terms = self.terms.iter().map(|&(var, factor)| (var, factor / divisor)).collect();
        Linear { constant: self.constant / divisor, terms }
    }

    /// The same value modulo `2^bits`, with each part as near zero as it can be.
    pub fn modulo(mut self, bits: u32) -> Linear {
        let narrow = |value: i128| value << (128 - bits) >> (128 - bits);
        self.constant = narrow(self.constant);
        self.terms.iter_mut().for_each(|term| term.1 = narrow(term.1));
        self.terms.retain(|term| term.1 != 0);
        self
    }

    /// The range of values, given each variable's.
    pub fn range(&self, of: impl Fn(Var) -> Interval) -> Interval {
        self.terms.iter().fold(Interval::point(self.constant), |sum, &(var, factor)| sum.plus(of(var).times(factor)))
    }
}

pub fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Meaning {
    /// A thread's or block's index along an axis.
    Place,
    /// How many times a loop has gone round.
    Counter(usize),
    /// Rounded down.
    Quotient(Linear, i128),
    Remainder(Linear, i128),
    /// The form modulo the size of the variable's range, moved into that range.
    Wrapped(Linear),
    /// Nothing is known but the range.
    Opaque,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    pub meaning: Meaning,
    pub range: Interval,
    /// It depends on data, so its range says little of the values that it really takes.
    pub is_wild: bool,
    pub varies: LoopSet,
}

#[derive(Debug, Default)]
pub struct Variables(pub Vec<Variable>);

impl Variables {
    pub fn range(&self, form: &Linear) -> Interval {
        form.range(|var| self.0[var].range)
    }

    pub fn is_wild(&self, form: &Linear) -> bool {
        form.terms.iter().any(|term| self.0[term.0].is_wild)
    }

    pub fn varies(&self, form: &Linear) -> LoopSet {
        form.terms.iter().fold(0, |all, term| all | self.0[term.0].varies)
    }

    /// The variable as a form: a constant if it has one value, and the same variable as before if it means the same.
    pub fn add(&mut self, variable: Variable) -> Linear {
        if variable.range.count() == 1 {
            return Linear::constant(variable.range.lo);
        }
        let known = (variable.meaning != Meaning::Opaque).then(|| self.0.iter().rposition(|old| *old == variable));
        Linear::of(known.flatten().unwrap_or_else(|| {
            self.0.push(variable);
            self.0.len() - 1
        }))
    }

    /// A function of `source`.
    pub fn derive(&mut self, meaning: Meaning, range: Interval, source: &Linear) -> Linear {
        let is_wild = self.is_wild(source) || matches!(meaning, Meaning::Wrapped(_));
        self.add(Variable { meaning, range, is_wild, varies: self.varies(source) })
    }

    /// The integer that a register holding `form` stands for, when read as the type whose range is `window`.
    pub fn read_as(&mut self, form: &Linear, window: Interval) -> Linear {
        match self.range(form).shift_into(window) {
            Some(shift) => form.offset(shift),
            None => self.derive(Meaning::Wrapped(form.clone()), window, form),
        }
    }
}
