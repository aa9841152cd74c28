//! What the branches taken so far say of the variables, and how that narrows a form.

use super::linear::{FAR, Interval, Linear, Meaning, Var, Variables};
use smallvec::SmallVec;

/// Forgetting a constraint only widens ranges.
const MAX_CONSTRAINTS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// No thread gets here.
    pub is_impossible: bool,
    bounds: SmallVec<[(Var, Interval); 4]>,
    /// Forms of several variables, with no constant and no common factor.
    constraints: Vec<(Linear, Interval)>,
}

/// A form rewritten as a sum of terms that are taken to be independent.
#[derive(Debug)]
pub struct Axes {
    pub constant: i128,
    pub axes: SmallVec<[Axis; 4]>,
}

#[derive(Debug)]
pub struct Axis {
    pub form: Linear,
    pub factor: i128,
    pub range: Interval,
}

impl Facts {
    pub fn of(&self, variables: &Variables, var: Var) -> Interval {
        self.bounds.iter().find(|bound| bound.0 == var).map_or(variables.0[var].range, |bound| bound.1)
    }

    fn loose_range(&self, variables: &Variables, form: &Linear) -> Interval {
        form.range(|var| self.of(variables, var))
    }

    /// Each way to write `form` as a multiple of `constraint` plus a rest that lacks one of its variables.
    fn splits(form: &Linear, constraint: &Linear) -> impl Iterator<Item = (i128, Linear)> {
        let multiples = constraint.terms.iter().map(|&(var, factor)| (form.factor(var), factor));
        let whole = multiples.filter(|&(ours, theirs)| ours != 0 && ours % theirs == 0);
        whole.map(|(ours, theirs)| (ours / theirs, form.plus(-(ours / theirs), constraint)))
    }

    pub fn range(&self, variables: &Variables, form: &Linear) -> Interval {
        let mut range = self.loose_range(variables, form);
        for (constraint, bound) in &self.constraints {
            for (multiple, rest) in Facts::splits(form, constraint) {
                range = range.meet(bound.times(multiple).plus(self.loose_range(variables, &rest)));
            }
        }
        range
    }

    /// Rewrites `form` in terms of the constraints, wherever that leaves fewer points.
    pub fn axes(&self, variables: &Variables, form: &Linear) -> Axes {
        let points = |form: &Linear| form.terms.iter().map(|term| self.of(variables, term.0).count() as f64).product();
        let (mut form, mut axes) = (form.clone(), SmallVec::new());
        for (constraint, bound) in self.constraints.iter().rev() {
            let best = Facts::splits(&form, constraint).min_by(|a, b| f64::total_cmp(&points(&a.1), &points(&b.1)));
            if let Some((factor, rest)) = best.filter(|best| points(&best.1) * (bound.count() as f64) < points(&form)) {
                axes.push(Axis { form: constraint.clone(), factor, range: *bound });
                form = rest;
            }
        }
        let single =
            |&(var, factor): &(Var, i128)| Axis { form: Linear::of(var), factor, range: self.of(variables, var) };
        axes.extend(form.terms.iter().map(single));
        Axes { constant: form.constant, axes }
    }

    /// Whether a constraint ties a loop's counter to other axes, so that a band across their box is all that is reached.
    pub fn cut_across(&self, variables: &Variables, axes: &Axes) -> bool {
        let is_axis = |term: &(Var, i128)| axes.axes.iter().any(|axis| axis.form == Linear::of(term.0));
        let is_counter = |term: &(Var, i128)| matches!(variables.0[term.0].meaning, Meaning::Counter(_));
        self.constraints.iter().any(|(form, _)| form.terms.iter().any(is_counter) && form.terms.iter().all(is_axis))
    }

    /// Replaces each wrapped variable by its form, where the facts show that it does not wrap.
    pub fn unwrap(&self, variables: &Variables, form: &Linear) -> Linear {
        form.terms.iter().fold(form.clone(), |form, &(var, _)| {
            let Meaning::Wrapped(inner) = &variables.0[var].meaning else { return form };
            let inner = self.unwrap(variables, inner);
            match self.range(variables, &inner).shift_into(variables.0[var].range) {
                Some(shift) => form.substitute(var, &inner.offset(shift)),
                None => form,
            }
        })
    }

    pub fn exclude(&mut self, variables: &Variables, form: &Linear, value: i128) {
        let range = self.range(variables, form);
        if range.lo == value {
            self.constrain(variables, form, Interval::new(value + 1, FAR));
        } else if range.hi == value {
            self.constrain(variables, form, Interval::new(-FAR, value - 1));
        }
    }

    pub fn constrain(&mut self, variables: &Variables, form: &Linear, bound: Interval) {
        let known = self.range(variables, form);
        if self.is_impossible || bound.contains(known) {
            return;
        }
        let stride = form.stride() * form.terms.first().map_or(1, |term| term.1.signum());
        let bound = bound.meet(known).plus(Interval::point(-form.constant));
        self.is_impossible = stride == 0 || bound.is_empty() || bound.over(stride).is_empty();
        if self.is_impossible {
            return;
        }
        let (form, bound) = (form.offset(-form.constant).over(stride), bound.over(stride));
        for &(var, factor) in &form.terms {
            let others = self.loose_range(variables, &form.substitute(var, &Linear::default()));
            self.narrow(variables, var, bound.plus(others.times(-1)).over(factor));
        }
        if !self.is_impossible && !bound.contains(self.loose_range(variables, &form)) {
            self.constraints.retain(|old| old.0 != form);
            if self.constraints.len() < MAX_CONSTRAINTS {
                self.constraints.push((form, bound));
            }
        }
    }

    /// Narrows a variable, and with it the form that it was derived from.
    fn narrow(&mut self, variables: &Variables, var: Var, bound: Interval) {
        let known = self.of(variables, var);
        let bound = bound.meet(known);
        self.is_impossible |= bound.is_empty();
        if self.is_impossible || bound == known {
            return;
        }
        self.bounds.retain(|old| old.0 != var);
        self.bounds.push((var, bound));
        let (inner, period) = match &variables.0[var].meaning {
            Meaning::Quotient(inner, divisor) => {
                return self.constrain(variables, inner, bound.times(*divisor).plus(Interval::new(0, divisor - 1)));
            }
            Meaning::Remainder(inner, divisor) => (inner, *divisor),
            Meaning::Wrapped(inner) => (inner, variables.0[var].range.count()),
            _ => return,
        };
        let periods = self.range(variables, inner).plus(bound.times(-1)).over(period);
        self.is_impossible |= periods.is_empty();
        self.constrain(variables, inner, periods.times(period).plus(bound));
    }
}
