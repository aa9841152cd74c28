//! A kernel's opening bounds check, as a formula that several nodes of a chain can share.

use super::evaluate::Evaluator;
use super::facts::Facts;
use super::linear::{BLOCK, Interval};
use super::location::Formula;
use crate::kernel::summary::{Expr, ValueId};
use kernweld_graph::Dim3;
use kernweld_ir::{Binary, Test};

/// A thread does anything at all if and only if each formula, read as signed, is below its limit.
pub type Check = Vec<(Formula, i32)>;

impl Evaluator<'_> {
    pub fn opening_check(&mut self) -> Option<Check> {
        let (opening, mut check) = (self.summary.opening.as_ref()?, Check::new());
        self.require(opening.condition, opening.holds, &mut check).map(|()| check)
    }

    /// The corner of the grid in which the blocks lie that get past the opening check.
    pub fn live_grid(&mut self) -> Option<Dim3> {
        let (opening, mut facts) = (self.summary.opening.as_ref()?, Facts::default());
        self.assume(&mut facts, opening.condition, opening.holds);
        Some([0, 1, 2].map(|axis| facts.of(&self.variables, BLOCK + axis).hi.max(0) as u32 + 1))
    }

    fn require(&mut self, condition: ValueId, holds: bool, check: &mut Check) -> Option<()> {
        let require = |this: &mut Self| match this.summary.value(condition).expr {
            Expr::Binary(Binary::Xor, left, right) if this.summary.value(right).expr == Expr::Constant(-1) => {
                this.require(left, !holds, check)
            }
            Expr::Binary(op @ (Binary::And | Binary::Or), left, right) if (op == Binary::And) == holds => {
                this.require(left, holds, check).and(this.require(right, holds, check))
            }
            Expr::Compare { test: Test::Less(sign), left, right } => {
                let difference = this.integer(left, sign).plus(-1, &this.integer(right, sign));
                let negative = if holds { difference } else { difference.times(-1).offset(-1) };
                if this.variables.range(&negative).hi >= 0 {
                    let form = negative.offset(-negative.constant);
                    Interval::of_type(32, true).contains(this.variables.range(&form)).then_some(())?;
                    check.push((Formula::new(&this.variables, &form)?, (-negative.constant).try_into().ok()?));
                }
                Some(())
            }
            _ => None,
        };
        self.within_budget(require).flatten()
    }
}
