//! An address as a formula that generated code can work out away from the access itself.

use super::linear::{BLOCK, Interval, Linear, Meaning, Variables};

/// All its values, and those of its parts, fit in 32 bits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    pub constant: i32,
    pub terms: Vec<(Atom, i32)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    Thread(usize),
    Block(usize),
    Counter(usize),
    /// Of a dividend that is never negative.
    Quotient(Formula, u32),
    Remainder(Formula, u32),
}

/// `root + offset + formula`. In a thread that does not make the access it may lie outside the access's hull.
#[derive(Clone, Debug)]
pub struct Location {
    pub root: u64,
    pub offset: i32,
    pub formula: Formula,
    /// It lies in the hull in every thread.
    pub is_always_inside: bool,
}

const SMALL: Interval = Interval { lo: -(1 << 28), hi: 1 << 28 };

impl Location {
    /// `hull` is the range of the first byte's address.
    pub fn new(variables: &Variables, form: &Linear, bytes: u32, root: u64, hull: Interval) -> Option<Location> {
        let is_near = |root: u64| SMALL.contains(variables.range(&form.offset(-i128::from(root))));
        let root = [root, hull.lo as u64].into_iter().find(|&root| is_near(root))?;
        let parts_are_small =
            form.terms.iter().all(|&(var, factor)| SMALL.contains(variables.0[var].range.times(factor)));
        if !form.is_multiple_of(bytes.into()) || !parts_are_small || form.terms.len() > 6 {
            return None;
        }
        Some(Location {
            root,
            offset: (form.constant - i128::from(root)).try_into().ok()?,
            formula: Formula::new(variables, &form.offset(-form.constant))?,
            is_always_inside: hull.contains(variables.range(form)),
        })
    }
}

impl Formula {
    pub(super) fn new(variables: &Variables, form: &Linear) -> Option<Formula> {
        let division = |inner: &Linear, divisor: i128| {
            Interval::new(0, SMALL.hi).contains(variables.range(inner)).then_some(())?;
            Some((Formula::new(variables, inner)?, divisor.try_into().ok()?))
        };
        let term = |&(var, factor): &(usize, i128)| {
            let atom = match &variables.0[var].meaning {
                Meaning::Place if var < BLOCK => Atom::Thread(var),
                Meaning::Place => Atom::Block(var - BLOCK),
                Meaning::Counter(index) => Atom::Counter(*index),
                Meaning::Quotient(inner, divisor) => division(inner, *divisor).map(|(f, d)| Atom::Quotient(f, d))?,
                Meaning::Remainder(inner, divisor) => division(inner, *divisor).map(|(f, d)| Atom::Remainder(f, d))?,
                Meaning::Wrapped(_) | Meaning::Opaque => return None,
            };
            Some((atom, factor.try_into().ok()?))
        };
        Some(Formula {
            constant: form.constant.try_into().ok()?,
            terms: form.terms.iter().map(term).collect::<Option<_>>()?,
        })
    }

    /// The loops whose counters it uses.
    pub fn loops(&self) -> Vec<usize> {
        let of = |(atom, _): &(Atom, i32)| match atom {
            Atom::Counter(index) => vec![*index],
            Atom::Quotient(inner, _) | Atom::Remainder(inner, _) => inner.loops(),
            Atom::Thread(_) | Atom::Block(_) => Vec::new(),
        };
        self.terms.iter().flat_map(of).collect()
    }
}
