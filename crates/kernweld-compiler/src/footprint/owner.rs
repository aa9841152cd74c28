//! Which thread, or which block, a byte belongs to.
//!
//! An access has an owner rule if no two threads (or blocks) touch the same byte, so that the address tells who touches
//! it. Two accesses with the same rule meet only within a thread (or block). Having the same rule is an equivalence, so
//! it can be checked between neighbours in a chain of conflicts.

use super::facts::{Axes, Facts};
use super::linear::{BLOCK, Linear, Meaning, PLACES, Var, Variables};
use smallvec::{SmallVec, smallvec};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::num::NonZeroU64;

/// How far apart two conflicting accesses may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Thread,
    Block,
    Grid,
}

/// Rules are only ever compared, so each is kept as its hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub thread: Option<NonZeroU64>,
    block: Option<NonZeroU64>,
    /// For bytes that were enumerated: the one block that touches them, counted from 1, and its threads' rule.
    the_block: Option<NonZeroU64>,
    the_threads: Option<NonZeroU64>,
}

fn hash(rule: impl Hash) -> Option<NonZeroU64> {
    NonZeroU64::new(BuildHasherDefault::<DefaultHasher>::new().hash_one(rule))
}

/// A bijection each of whose bits depends on all that it is given.
fn mixed(value: u64) -> u64 {
    let round = |value: u64, factor: u64| (value ^ value >> 32).wrapping_mul(factor);
    [0x9e37_79b9_7f4a_7c15, 0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb, 1].into_iter().fold(value, round)
}

/// Stands small numbers in for rules, which depend on addresses. Equal rules get the same.
#[derive(Default)]
pub struct Rules(indexmap::IndexSet<NonZeroU64, rustc_hash::FxBuildHasher>);

impl Rules {
    pub fn number(&mut self, owner: Owner) -> Owner {
        let mut number = |rule: Option<NonZeroU64>| NonZeroU64::new(self.0.insert_full(rule?).0 as u64 + 1);
        Owner { thread: number(owner.thread), block: number(owner.block), ..owner }
    }

    pub fn restore(&self, owner: Owner) -> Owner {
        let rule = |number: NonZeroU64| self.0[number.get() as usize - 1];
        Owner { thread: owner.thread.map(rule), block: owner.block.map(rule), ..owner }
    }
}

impl Owner {
    pub fn by_block(self) -> Owner {
        Owner { thread: None, ..self }
    }

    /// Without what enumerating has found.
    pub fn by_rule(self) -> Owner {
        Owner { the_block: None, the_threads: None, ..self }
    }

    /// For bytes that one block touches. If they have an origin and a size, thread `t` touches the `t`th of that size.
    pub fn in_block(self, block: u64, origin: Option<(u64, u32)>) -> Owner {
        // The origin is added to a hash of the rest, so that the bytes can be moved.
        let rule =
            |(origin, bytes): (u64, u32)| NonZeroU64::new(mixed(block << 8 | u64::from(bytes)).wrapping_add(origin));
        Owner { the_block: NonZeroU64::new(block + 1), the_threads: origin.and_then(rule), ..self }
    }

    /// What enumerating has found, for the same bytes at another place.
    pub fn moved(self, distance: u64) -> Owner {
        Owner { the_threads: self.the_threads.and_then(|it| NonZeroU64::new(it.get().wrapping_add(distance))), ..self }
    }

    /// The rules that both have.
    pub fn shared_with(self, other: Owner) -> Owner {
        let both = |ours: Option<NonZeroU64>, theirs| ours.filter(|_| ours == theirs);
        Owner {
            thread: both(self.thread, other.thread),
            block: both(self.block, other.block),
            the_block: both(self.the_block, other.the_block),
            the_threads: both(self.the_threads, other.the_threads),
        }
    }

    pub fn reach(self, other: Owner) -> Reach {
        let shared = self.shared_with(other);
        if shared.thread.or(shared.the_threads).is_some() {
            Reach::Thread
        } else if shared.block.or(shared.the_block).is_some() {
            Reach::Block
        } else {
            Reach::Grid
        }
    }
}

/// A rule, written out.
type Rule = SmallVec<[i128; 24]>;

/// An access's address, with what is known where it is made.
pub struct Address<'a> {
    pub variables: &'a Variables,
    pub facts: &'a Facts,
    pub form: &'a Linear,
    pub axes: &'a Axes,
    pub bytes: i128,
    /// The pointer that it is derived from.
    pub root: u64,
}

/// Whether distinct points on these strides and counts give runs of `bytes` that do not overlap.
fn is_one_to_one(strides: impl Iterator<Item = (i128, i128)>, bytes: i128) -> bool {
    let mut strides: SmallVec<[_; 8]> =
        strides.filter(|stride| stride.1 > 1).map(|(stride, count)| (stride.abs(), count)).collect();
    strides.sort_unstable();
    let grow = |extent: i128, (stride, count): (i128, i128)| {
        (stride >= extent).then(|| extent.saturating_add(stride.saturating_mul(count - 1)))
    };
    strides.into_iter().try_fold(bytes, grow).is_some()
}

impl Address<'_> {
    pub fn owner(&self) -> Owner {
        Owner { thread: self.thread_rule().and_then(hash), block: self.block_rule().and_then(hash), ..Owner::default() }
    }

    fn count(&self, var: Var) -> i128 {
        self.variables.0[var].range.count()
    }

    fn strides(&self, form: &Linear) -> impl Iterator<Item = (i128, i128)> {
        form.terms.iter().map(|&(var, factor)| (factor, self.count(var)))
    }

    fn thread_rule(&self) -> Option<Rule> {
        let is_counter = |var: Var| matches!(self.variables.0[var].meaning, Meaning::Counter(_));
        if !self.form.terms.iter().all(|term| term.0 < PLACES || is_counter(term.0)) {
            return None;
        }
        let mut rule: Rule = smallvec![self.bytes, self.form.constant];
        rule.extend((0..PLACES).flat_map(|var| [self.count(var), self.form.factor(var)]));
        // The outermost loop may run any number of times without changing who owns a byte.
        let widest = self.form.terms.iter().map(|term| term.1.abs()).max();
        for &(var, factor) in self.form.terms.iter().filter(|term| term.0 >= PLACES) {
            rule.extend([factor, if Some(factor.abs()) == widest { 0 } else { self.count(var) }]);
        }
        let names_all = (0..PLACES).all(|var| self.count(var) == 1 || self.form.factor(var) != 0);
        if names_all && is_one_to_one(self.strides(self.form), self.bytes) {
            return Some(rule);
        }

        // Otherwise bounds checks may keep the threads apart, and then they are part of the rule.
        let axes = &self.axes.axes;
        let mut is_told = [false; PLACES];
        for axis in axes {
            if axis.form.terms.iter().any(|term| term.0 >= PLACES) || !is_one_to_one(self.strides(&axis.form), 1) {
                return None;
            }
            axis.form.terms.iter().for_each(|term| is_told[term.0] = true);
            rule.extend([i128::MIN, axis.factor, axis.range.lo, axis.range.hi]);
            rule.extend((0..PLACES).map(|var| axis.form.factor(var)));
        }
        for var in (0..PLACES).filter(|&var| !is_told[var]) {
            rule.push(Some(self.facts.of(self.variables, var)).filter(|range| range.count() == 1)?.lo);
        }
        is_one_to_one(axes.iter().map(|axis| (axis.factor, axis.range.count())), self.bytes).then_some(rule)
    }

    /// Each block stays in its own tile of a tiling that starts at the root.
    fn block_rule(&self) -> Option<Rule> {
        let axes = || (BLOCK..PLACES).map(|var| (self.form.factor(var), self.count(var)));
        let tile = axes().filter(|axis| axis.1 > 1).map(|axis| axis.0.abs()).min().filter(|&tile| tile > 0)?;
        let within = (BLOCK..PLACES).fold(self.form.clone(), |form, var| form.substitute(var, &Linear::default()));
        let within = self.variables.range(&within);
        let origin = within.lo - (within.lo - i128::from(self.root)).rem_euclid(tile);
        let fits = within.hi + self.bytes <= origin + tile && is_one_to_one(axes(), tile);
        fits.then(|| axes().flat_map(<[i128; 2]>::from).chain([origin]).collect())
    }
}
