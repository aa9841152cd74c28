//! Finds where two runs of a kernel part ways.
//!
//! A wrong value makes others wrong. So of the outputs that differ, only those are blamed whose operands did not.

use crate::generate::{Kernel, Origin, Step};
use crate::values::{ROW_BYTES, ROWS};
use std::collections::BTreeSet;

pub struct Comparison<'a> {
    pub kernel: &'a Kernel,
    pub inputs: &'a [u8],
    pub original: &'a [u8],
    pub lifted: &'a [u8],
    /// Which NaN an operation makes is the architecture's choice.
    pub any_nan_will_do: bool,
}

#[derive(Clone)]
pub struct Mismatch {
    /// The line of steps.txt that is to blame.
    pub line: Option<usize>,
    /// The code that computes the value from inputs and stored values, last step first.
    pub code: Vec<String>,
    /// The first row that differs: both values, and those that they were computed from.
    pub example: String,
    pub rows: usize,
    /// Whether the two only ever differ in which NaN they are.
    pub only_nans: bool,
}

impl Comparison<'_> {
    pub fn mismatches(&self) -> Vec<Mismatch> {
        if self.original == self.lifted {
            return Vec::new();
        }
        let values = 0..self.kernel.values.len();
        let wrong: BTreeSet<_> = values.filter(|&value| !self.rows_where_differs(value).is_empty()).collect();
        let is_cause = |step: &Step, own| self.sources(step).iter().all(|it| Some(*it) == own || !wrong.contains(it));

        let of_value = |&value: &usize| {
            let step = &self.kernel.steps[self.kernel.step_of(value)?];
            is_cause(step, Some(value)).then(|| self.of_value(value, step))
        };
        let mut found: Vec<_> = wrong.iter().filter_map(of_value).collect();
        let cells = self.kernel.steps.iter().filter(|step| is_cause(step, None));
        found.extend(cells.filter_map(|step| self.of_bytes(step.cell?, 16, Some(step))));

        // In a loop, each wrong value can have a wrong operand.
        if found.is_empty() {
            let first = wrong.first().and_then(|&value| Some((value, self.kernel.step_of(value)?)));
            found.extend(first.map(|(value, step)| self.of_value(value, &self.kernel.steps[step])));
        }
        if found.is_empty() && !self.any_nan_will_do {
            found.extend(self.of_bytes(0, self.kernel.shape.stride, None));
        }
        found
    }

    /// What the original and the lifted kernel stored of a value.
    fn stored(&self, value: usize, row: usize) -> Option<[u64; 2]> {
        let value = &self.kernel.values[value];
        let at = row * self.kernel.shape.stride + value.slot?;
        Some([self.original, self.lifted].map(|output| value.kind.read(&output[at..])))
    }

    fn rows_where_differs(&self, value: usize) -> Vec<usize> {
        let kind = self.kernel.values[value].kind;
        let differ = |[a, b]: [u64; 2]| if self.any_nan_will_do { !kind.same_but_for_nans(a, b) } else { a != b };
        (0..ROWS).filter(|&row| self.stored(value, row).is_some_and(differ)).collect()
    }

    /// The values that a step's results depend on, as far back as inputs and values that are stored.
    fn sources(&self, step: &Step) -> BTreeSet<usize> {
        let (mut sources, mut open) = (BTreeSet::new(), step.operands.clone());
        while let Some(value) = open.pop() {
            if sources.insert(value) {
                open.extend(self.hidden_step(value).iter().flat_map(|step| &step.operands));
            }
        }
        sources
    }

    fn hidden_step(&self, value: usize) -> Option<&Step> {
        let step = self.kernel.step_of(value).filter(|_| self.kernel.values[value].slot.is_none());
        step.map(|step| &self.kernel.steps[step])
    }

    fn of_value(&self, value: usize, step: &Step) -> Mismatch {
        let (rows, kind) = (self.rows_where_differs(value), self.kernel.values[value].kind);
        let pairs: Vec<_> = rows.iter().filter_map(|&row| Some((row, self.stored(value, row)?))).collect();
        let telling = pairs.iter().find(|(_, [a, b])| !kind.same_but_for_nans(*a, *b));
        let &(row, [original, lifted]) = telling.unwrap_or(&pairs[0]);
        let example =
            format!("row {row}: v{value} = {original:#x}, but lifted {lifted:#x}; {}", self.operands(step, row));
        Mismatch { line: step.line, code: self.code(step), example, rows: rows.len(), only_nans: telling.is_none() }
    }

    fn of_bytes(&self, offset: usize, length: usize, step: Option<&Step>) -> Option<Mismatch> {
        let both = |row: usize| {
            [self.original, self.lifted].map(|it| &it[row * self.kernel.shape.stride + offset..][..length])
        };
        let rows: Vec<_> = (0..ROWS).filter(|&row| both(row)[0] != both(row)[1]).collect();
        let &row = rows.first()?;
        let ([original, lifted], operands) = (both(row), step.map(|step| self.operands(step, row)).unwrap_or_default());
        let example =
            format!("row {row}: bytes from {offset} are {original:02x?}, but lifted {lifted:02x?}; {operands}");
        let (line, code) = (step.and_then(|step| step.line), step.map(|step| self.code(step)).unwrap_or_default());
        Some(Mismatch { line, code, example, rows: rows.len(), only_nans: false })
    }

    fn code(&self, step: &Step) -> Vec<String> {
        let hidden = self.sources(step).into_iter().rev().filter_map(|value| self.hidden_step(value));
        let mut code: Vec<_> = std::iter::once(step).chain(hidden).map(|step| step.code.clone()).collect();
        code.dedup();
        code
    }

    fn operands(&self, step: &Step, row: usize) -> String {
        let shown = |value: usize| {
            let read = |row: usize, offset: usize| {
                self.kernel.values[value].kind.read(&self.inputs[row * ROW_BYTES + offset..])
            };
            let bits = match self.kernel.values[value].origin {
                Origin::Row(offset) => read(row, offset),
                Origin::Uniform(offset) => read(self.kernel.shape.uniform_row(row), offset),
                Origin::Step(_) => self.stored(value, row)?[0],
            };
            Some(format!("v{value} = {bits:#x}"))
        };
        self.sources(step).into_iter().filter_map(shown).collect::<Vec<_>>().join(", ")
    }
}
