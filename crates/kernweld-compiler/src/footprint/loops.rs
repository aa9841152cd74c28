//! Counts a loop's iterations from the conditions on which it repeats.
//!
//! Iteration `k` runs only if the condition held in iteration `k - 1`. Conditions are read as if nothing wrapped around,
//! and the count is kept only if nothing does wrap within it, which by induction makes the reading right.

use super::evaluate::Evaluator;
use super::facts::Facts;
use super::linear::{FAR, Interval, Linear, Meaning, Var, Variable};
use crate::kernel::summary::{Expr, ValueId, loop_bit};
use kernweld_ir::{Binary, Test};

const UNCOUNTED: i128 = 1 << 62;
/// What estimates of time take for a loop that could not be counted.
pub const UNCOUNTED_TRIPS: f64 = 8.0;

#[derive(Clone, Debug)]
pub enum LoopState {
    Unsolved,
    /// With no bounds while it is being solved.
    Known {
        counter: Var,
        bounds: Vec<Bound>,
    },
}

/// Throughout the loop, `form` is at most `limit` and the counter at most `last`.
#[derive(Clone, Debug)]
pub struct Bound {
    form: Linear,
    limit: i128,
    last: i128,
    /// The condition first fails in iteration `last`, in every thread.
    is_exact: bool,
}

/// How often a loop's body runs each time that it is entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Trips {
    pub most: u32,
    pub is_exact: bool,
}

impl Evaluator<'_> {
    pub fn induction(&mut self, index: usize) -> Option<Linear> {
        let carried = &self.summary.carried[index];
        let mut step = Linear::default();
        for &(term, is_subtracted) in carried.step.as_ref()? {
            step = step.plus(if is_subtracted { -1 } else { 1 }, &self.value(term));
        }
        let (step, initial) = (step.as_constant()?, self.value(carried.initial));
        let counter = self.solve(carried.of_loop).0;
        let runs_once = self.variables.0[counter].range.hi == 0;
        Some(if runs_once { initial } else { initial.plus(step, &Linear::of(counter)) })
    }

    pub fn bound_counter(&mut self, facts: &mut Facts, index: usize) {
        for bound in self.solve(index).1 {
            facts.constrain(&self.variables, &bound.form, Interval::new(-FAR, bound.limit));
        }
    }

    pub fn trips(&mut self, index: usize) -> Option<Trips> {
        let (counter, bounds) = self.solve(index);
        let counter = &self.variables.0[counter];
        let is_exact = matches!(&bounds[..], [only] if only.is_exact);
        u32::try_from(counter.range.count()).ok().filter(|_| !counter.is_wild).map(|most| Trips { most, is_exact })
    }

    fn solve(&mut self, index: usize) -> (Var, Vec<Bound>) {
        if let LoopState::Known { counter, bounds } = &self.loops[index] {
            return (*counter, bounds.clone());
        }
        let summary = &self.summary.loops[index];
        let (counter, range) = (self.variables.0.len(), Interval::new(0, UNCOUNTED));
        self.variables.0.push(Variable {
            meaning: Meaning::Counter(index),
            range,
            is_wild: true,
            varies: summary.varies,
        });
        self.loops[index] = LoopState::Known { counter, bounds: Vec::new() };
        let entry = self.facts(summary.entry);
        let (facts, loops) = (self.facts.clone(), self.loops.clone());
        let mut bounds = Vec::new();
        for &(condition, holds) in summary.repeats_if.iter().filter(|_| index < 63 && !entry.is_impossible) {
            self.bounds(&entry, index, counter, (condition, holds, summary.is_simple), &mut bounds);
        }
        // What was worked out for an unbounded counter is true, but can now be sharper.
        (self.facts, self.loops) = (facts, loops);
        for (known, value) in self.values.iter_mut().zip(&self.summary.values) {
            known.take_if(|_| value.varies & loop_bit(index) != 0);
        }
        if let Some(bound) = bounds.iter().min_by_key(|bound| bound.last) {
            let is_wild = self.variables.is_wild(&bound.form.substitute(counter, &Linear::default()));
            let variable = &mut self.variables.0[counter];
            (variable.range.hi, variable.is_wild) = (bound.last, is_wild);
        }
        self.loops[index] = LoopState::Known { counter, bounds: bounds.clone() };
        (counter, bounds)
    }

    /// `repeats` is a condition, the value that it has if the loop repeats, and whether that is also enough.
    fn bounds(
        &mut self,
        entry: &Facts,
        index: usize,
        counter: Var,
        repeats: (ValueId, bool, bool),
        found: &mut Vec<Bound>,
    ) {
        let (condition, holds, suffices) = repeats;
        self.within_budget(|this| match this.summary.value(condition).expr {
            Expr::Binary(Binary::Xor, left, right) if this.summary.value(right).expr == Expr::Constant(-1) => {
                this.bounds(entry, index, counter, (left, !holds, suffices), found);
            }
            Expr::Binary(op @ (Binary::And | Binary::Or), left, right) if (op == Binary::And) == holds => {
                [left, right]
                    .into_iter()
                    .for_each(|side| this.bounds(entry, index, counter, (side, holds, false), found));
            }
            Expr::Compare { test, left, right } => {
                let difference = match test {
                    Test::Less(sign) => this.integer(left, sign).plus(-1, &this.integer(right, sign)),
                    Test::Equal => {
                        let difference = this.value(left).plus(-1, &this.value(right));
                        this.variables.simplify(difference, this.summary.value(left).bits)
                    }
                };
                let bound =
                    this.bound(entry, index, counter, &difference, (test, holds, this.summary.value(left).bits));
                found.extend(bound.map(|bound| Bound { is_exact: bound.is_exact && suffices, ..bound }));
            }
            _ => {}
        });
    }

    fn bound(
        &self,
        entry: &Facts,
        index: usize,
        counter: Var,
        difference: &Linear,
        test: (Test, bool, u32),
    ) -> Option<Bound> {
        let variables = &self.variables;
        let first = |form: &Linear| form.substitute(counter, &Linear::default());
        let mut unwrapped = Vec::new();
        let difference = self.as_if_unwrapped(entry, counter, difference, &mut unwrapped)?;
        if variables.varies(&first(&difference)) & loop_bit(index) != 0 {
            return None;
        }
        // The loop repeats while this is not positive.
        let excess = match test {
            (Test::Less(_), true, _) => difference.offset(1),
            (Test::Less(_), false, _) => difference.times(-1),
            (Test::Equal, false, bits) => {
                let rising = difference.times(difference.factor(counter).signum());
                let shift = entry.range(variables, &first(&rising)).shift_into(Interval::new(1 - (1 << bits), 0))?;
                let (rising, step) = (rising.offset(shift), rising.factor(counter));
                (step != 0 && rising.is_multiple_of(step)).then(|| rising.offset(step))?
            }
            (Test::Equal, true, _) => return None,
        };
        let step = Some(excess.factor(counter)).filter(|&step| step > 0)?;
        let form = excess.offset(-step);
        let start = entry.range(variables, &first(&form));
        let [last, soonest] = [start.lo, start.hi].map(|start| (-start).div_euclid(step).max(0));
        let mut facts = entry.clone();
        facts.constrain(variables, &Linear::of(counter), Interval::new(0, last));
        facts.constrain(variables, &form, Interval::new(-FAR, start.hi.max(0)));
        let holds =
            last < UNCOUNTED && unwrapped.iter().all(|(form, window)| window.contains(facts.range(variables, form)));
        holds.then_some(Bound { form, limit: start.hi.max(0), last, is_exact: last == soonest })
    }

    /// Reads each wrapped variable that follows the counter as it reads in the first iteration, and lists the forms so
    /// read with the ranges that they must stay in.
    fn as_if_unwrapped(
        &self,
        entry: &Facts,
        counter: Var,
        form: &Linear,
        read: &mut Vec<(Linear, Interval)>,
    ) -> Option<Linear> {
        let mut form = entry.unwrap(&self.variables, form);
        for (var, _) in form.terms.clone() {
            let Variable { meaning: Meaning::Wrapped(inner), range: window, .. } = &self.variables.0[var] else {
                continue;
            };
            let inner = self.as_if_unwrapped(entry, counter, inner, read)?;
            if inner.factor(counter) != 0 {
                let start = entry.range(&self.variables, &inner.substitute(counter, &Linear::default()));
                let inner = inner.offset(start.shift_into(*window)?);
                form = form.substitute(var, &inner);
                read.push((inner, *window));
            }
        }
        Some(form)
    }
}
