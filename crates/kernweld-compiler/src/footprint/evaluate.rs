//! Evaluates a kernel's summary for one launch: values become linear forms, and paths become facts.

use super::facts::Facts;
use super::linear::{BLOCK, FAR, Interval, Linear, Meaning, THREAD, Variable, Variables};
use super::loops::LoopState;
use crate::kernel::summary::{Expr, PathId, PathStep, Summary, ValueId};
use kernweld_graph::Dim3;
use kernweld_ir::{Binary, Sign, Special, Test};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Past these, values are unknown and conditions say nothing.
const MAX_DEPTH: u32 = 100;
const MAX_STEPS: u32 = 100_000;
const MAX_TERMS: usize = 12;

/// The range that each site's loaded value is taken to lie in, read as signed.
pub type Bounds = BTreeMap<u32, Interval>;

pub struct Evaluator<'a> {
    pub summary: &'a Summary,
    /// Each piece of the arguments, or `None` if it may change.
    pieces: &'a [Option<u64>],
    grid: Dim3,
    block: Dim3,
    pub variables: Variables,
    pub values: Vec<Option<Linear>>,
    pub facts: Vec<Option<Rc<Facts>>>,
    pub loops: Vec<LoopState>,
    depth: u32,
    steps: u32,
    /// The ranges that loaded values are taken to have.
    bounds: FxHashMap<ValueId, Interval>,
}

impl<'a> Evaluator<'a> {
    pub fn new(summary: &'a Summary, pieces: &'a [Option<u64>], grid: Dim3, block: Dim3, bounds: &Bounds) -> Self {
        let place = |&size: &u32| Variable {
            meaning: Meaning::Place,
            range: Interval::new(0, i128::from(size) - 1),
            is_wild: false,
            varies: 0,
        };
        let mut evaluator = Evaluator {
            summary,
            pieces,
            grid,
            block,
            variables: Variables(block.iter().chain(&grid).map(place).collect()),
            values: vec![None; summary.values.len()],
            facts: vec![None; summary.paths.len()],
            loops: vec![LoopState::Unsolved; summary.loops.len()],
            depth: 0,
            steps: 0,
            bounds: FxHashMap::default(),
        };
        for (site, &range) in bounds.iter().map(|(&site, range)| (&summary.sites[site as usize], range)) {
            let range = if site.is_guarded { range.hull(Interval::point(0)) } else { range };
            evaluator.bounds.extend(site.loaded.map(|loaded| (loaded, range)));
        }
        evaluator
    }

    /// An evaluator for just the threads of which some facts hold, if those narrow a loaded value. What is worked out from
    /// such a value is then narrower too. A load in a loop has other values in other rounds, so it is left as it is.
    pub fn given(&self, facts: &Facts) -> Option<Evaluator<'a>> {
        let narrowed = |loaded: ValueId| {
            let &[(var, 1)] = &self.values[loaded as usize].as_ref()?.terms[..] else { return None };
            let (range, whole) = (facts.of(&self.variables, var), &self.variables.0[var]);
            (whole.varies == 0 && range != whole.range).then_some((loaded, range))
        };
        let narrowed: Vec<_> = self.summary.sites.iter().flat_map(|site| narrowed(site.loaded?)).collect();
        (!narrowed.is_empty()).then(|| Evaluator {
            bounds: self.bounds.clone().into_iter().chain(narrowed).collect(),
            ..Evaluator::new(self.summary, self.pieces, self.grid, self.block, &Bounds::new())
        })
    }

    /// Runs `work` unless the evaluation has gone too deep or on too long.
    pub fn within_budget<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth >= MAX_DEPTH || self.steps >= MAX_STEPS {
            return None;
        }
        self.steps += 1;
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        Some(result)
    }

    /// The value, modulo its width.
    pub fn value(&mut self, id: ValueId) -> Linear {
        if let Some(known) = &self.values[id as usize] {
            return known.clone();
        }
        let (bits, varies) = (self.summary.value(id).bits, self.summary.value(id).varies);
        let form = match self.within_budget(|this| this.compute(id)).flatten() {
            Some(form) if form.terms.len() <= MAX_TERMS => self.variables.simplify(form, bits),
            _ => {
                let range = self.bounds.get(&id).copied().unwrap_or(Interval::of_type(bits, true));
                self.variables.add(Variable { meaning: Meaning::Opaque, range, is_wild: true, varies })
            }
        };
        self.values[id as usize] = Some(form.clone());
        form
    }

    /// The value as an integer of its width.
    pub fn integer(&mut self, id: ValueId, sign: Sign) -> Linear {
        let form = self.value(id);
        self.variables.read_as(&form, Interval::of_type(self.summary.value(id).bits, sign == Sign::Signed))
    }

    fn place(&self, var: usize) -> Linear {
        if self.variables.0[var].range.count() == 1 { Linear::default() } else { Linear::of(var) }
    }

    fn compute(&mut self, id: ValueId) -> Option<Linear> {
        let value = self.summary.value(id);
        Some(match value.expr {
            Expr::Constant(constant) => Linear::constant(constant.into()),
            Expr::Argument(piece) => Linear::constant(self.pieces[piece]?.into()),
            Expr::Place(Special::Thread(axis)) => self.place(THREAD + axis as usize),
            Expr::Place(Special::Block(axis)) => self.place(BLOCK + axis as usize),
            Expr::Place(Special::BlockSize(axis)) => Linear::constant(self.block[axis as usize].into()),
            Expr::Place(Special::GridSize(axis)) => Linear::constant(self.grid[axis as usize].into()),
            Expr::Place(_) => {
                let [x, y, _] = self.block.map(i128::from);
                let thread = self.place(THREAD).plus(x, &self.place(THREAD + 1)).plus(x * y, &self.place(THREAD + 2));
                self.variables.remainder(&thread, 32)
            }
            Expr::Binary(op, left, right) => {
                let (left, right) = (self.value(left), self.value(right));
                self.variables.apply(op, value.bits, &left, &right)?
            }
            Expr::Resize { value: source, from, sign } if from < value.bits => {
                let form = self.value(source);
                self.variables.read_as(&form, Interval::of_type(from, sign == Sign::Signed))
            }
            Expr::Resize { value: source, .. } => self.value(source),
            Expr::Join(ref inputs) => self.join(id, inputs)?,
            Expr::Carried(index) => self.induction(index)?,
            Expr::Unknown | Expr::Private | Expr::Compare { .. } => return None,
        })
    }

    fn possible(&mut self, inputs: &[(PathId, ValueId)]) -> Vec<(Rc<Facts>, ValueId)> {
        inputs.iter().map(|&(path, value)| (self.facts(path), value)).filter(|input| !input.0.is_impossible).collect()
    }

    fn join(&mut self, id: ValueId, inputs: &[(PathId, ValueId)]) -> Option<Linear> {
        let inputs: Vec<_> =
            self.possible(inputs).into_iter().map(|(facts, value)| (facts, self.value(value))).collect();
        if inputs.iter().all(|input| input.1 == inputs[0].1) {
            return Some(inputs.first()?.1.clone());
        }
        let (value, variables) = (self.summary.value(id), &mut self.variables);
        let forms: Vec<_> = inputs.iter().map(|(facts, form)| facts.unwrap(variables, form)).collect();
        let range =
            inputs.iter().zip(&forms).map(|(input, form)| input.0.range(variables, form)).reduce(Interval::hull)?;
        // A choice between addresses takes none of the values between them.
        let is_wild = forms.iter().any(|form| variables.is_wild(form)) || range.hi >= 1 << 32;
        let variable = Variable { meaning: Meaning::Opaque, range, is_wild, varies: value.varies };
        Interval::of_type(65, true).contains(range).then(|| variables.add(variable))
    }

    pub fn facts(&mut self, path: PathId) -> Rc<Facts> {
        let paths = &self.summary.paths;
        let chain = std::iter::successors(Some(path), |&path| (path != 0).then(|| paths[path as usize].parent));
        let missing: Vec<_> = chain.take_while(|&path| self.facts[path as usize].is_none()).collect();
        let start = missing.last().map_or(path, |&oldest| paths[oldest as usize].parent);
        let mut known = self.facts[start as usize].clone().unwrap_or_default();
        for &path in missing.iter().rev() {
            if !known.is_impossible {
                let facts = Rc::make_mut(&mut known);
                match paths[path as usize].step {
                    PathStep::Entry => {}
                    PathStep::Holds(condition, holds) => self.assume(facts, condition, holds),
                    PathStep::Loop(index) => self.bound_counter(facts, index),
                }
            }
            self.facts[path as usize] = Some(known.clone());
        }
        known
    }

    fn is_refuted(&mut self, facts: &Facts, condition: ValueId, holds: bool) -> bool {
        let mut facts = facts.clone();
        self.assume(&mut facts, condition, holds);
        facts.is_impossible
    }

    pub fn assume(&mut self, facts: &mut Facts, condition: ValueId, holds: bool) {
        self.within_budget(|this| match this.summary.value(condition).expr {
            Expr::Constant(constant) => facts.is_impossible |= (constant & 1 != 0) != holds,
            Expr::Compare { test, left, right } => this.assume_test(facts, test, [left, right], holds),
            Expr::Binary(Binary::Xor, left, right) => {
                if let Expr::Constant(constant) = this.summary.value(right).expr {
                    this.assume(facts, left, holds != (constant & 1 != 0));
                }
            }
            Expr::Binary(op @ (Binary::And | Binary::Or), left, right) => {
                let both = (op == Binary::And) == holds;
                for (side, other) in [(left, right), (right, left)] {
                    if both || this.is_refuted(facts, other, holds) {
                        this.assume(facts, side, holds);
                    }
                }
            }
            Expr::Join(ref inputs) => {
                let mut inputs = this.possible(inputs);
                inputs.retain(|input| !this.is_refuted(&input.0, input.1, holds));
                match inputs[..] {
                    [] => facts.is_impossible = true,
                    [(_, only)] => this.assume(facts, only, holds),
                    _ => {}
                }
            }
            _ => {}
        });
    }

    fn assume_test(&mut self, facts: &mut Facts, test: Test, sides: [ValueId; 2], holds: bool) {
        let sign = if let Test::Less(sign) = test { sign } else { Sign::Signed };
        let [left, right] = sides.map(|side| self.integer(side, sign));
        let difference = facts.unwrap(&self.variables, &left.plus(-1, &right));
        match (test, holds) {
            (Test::Less(_), true) => facts.constrain(&self.variables, &difference, Interval::new(-FAR, -1)),
            (Test::Less(_), false) => facts.constrain(&self.variables, &difference, Interval::new(0, FAR)),
            (Test::Equal, true) => facts.constrain(&self.variables, &difference, Interval::point(0)),
            (Test::Equal, false) => facts.exclude(&self.variables, &difference, 0),
        }
    }
}
