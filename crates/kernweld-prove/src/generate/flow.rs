//! Statements: steps, and the branches, loops and switches around them.

use super::table::{Line, Place};
use super::{Builder, Style};
use crate::values::{Kind, pick};

const MAX_DEPTH: usize = 3;

/// The inside of a construct.
pub struct Region {
    /// The value that decides who enters, or how often.
    pub condition: usize,
    /// The label behind the construct.
    end: String,
    /// Whether the block's threads all take the same way through it.
    is_uniform: bool,
}

/// A variable that a construct assigns, and that is used behind it.
struct Merged(usize);

impl Builder {
    pub(super) fn statements(&mut self, count: usize) {
        for _ in 0..count {
            let may_nest = self.regions.len() < MAX_DEPTH;
            match self.rng.u8(..100) {
                0..6 if may_nest => self.branch(),
                6..11 if may_nest => self.repeat(),
                11..13 if may_nest => self.switch(),
                13..20 if self.regions.last().is_some_and(|region| !region.is_uniform) => self.leave(),
                20..22 if self.regions.iter().all(|region| !region.is_uniform) => self.return_early(),
                22..25 => {
                    let (line, code) = self.any_step(Place::Anywhere);
                    self.call(line, &code);
                }
                25..33 => self.guarded_step(),
                _ => self.bare_step(),
            }
        }
    }

    fn any_step(&mut self, furthest: Place) -> (&'static Line, String) {
        // A line with many variants must come up more often, but not so often that the others drown.
        let weight = |line: &Line| line.variants().ilog2() as usize + 1;
        let target = self.target;
        let lines = || target.lines().filter(|line| line.place <= furthest);
        let ticket = self.rng.usize(..lines().map(weight).sum::<usize>());
        let line =
            lines().flat_map(|line| std::iter::repeat_n(line, weight(line))).nth(ticket).expect("it is below the sum");
        (line, line.any_variant(&mut self.rng))
    }

    fn any_style(&mut self) -> Style {
        if self.chance(20) { Style::Uniform } else { Style::Mixed }
    }

    fn bare_step(&mut self) {
        let is_together = !self.has_returned && self.regions.iter().all(|region| region.is_uniform);
        let (line, code) = self.any_step(if is_together { Place::Together } else { Place::Kernel });
        let style = self.any_style();
        self.step(line, &code, style, None);
    }

    fn guarded_step(&mut self) {
        let (line, code) = self.any_step(Place::Kernel);
        let style = self.any_style();
        let guard = (!code.contains('@')).then(|| self.any_operand(Kind::Pred, style));
        self.step(line, &code, style, guard);
    }

    fn label(&mut self) -> String {
        format!("L{}", self.body.len())
    }

    /// What a construct starts with: a small number or a predicate to decide by, and a variable to merge.
    fn open(&mut self, kind: Kind) -> (usize, Merged) {
        let style = if self.chance(35) { Style::Uniform } else { Style::Mixed };
        let mut condition = self.any_operand(kind, style);
        if kind != Kind::Pred {
            condition = self.compute(kind, "and.b32 =, $, 3", &[condition]);
        }
        let merged = self.merged_variable();
        self.store_owed();
        let end = self.label();
        self.regions.push(Region { condition, end, is_uniform: style == Style::Uniform });
        (condition, merged)
    }

    fn merged_variable(&mut self) -> Merged {
        let kind = pick(&mut self.rng, &[Kind::I32, Kind::I32, Kind::I64, Kind::F32, Kind::F64, Kind::Pred]);
        let first = self.any_operand(kind, Style::Mixed);
        Merged(self.compute(kind, &format!("mov{} =, $", super::type_of(kind)), &[first]))
    }

    /// One way through a construct.
    fn arm(&mut self, merged: &Merged) {
        let scope = self.pool.len();
        self.pool.push(merged.0);
        let count = self.rng.usize(1..3);
        self.statements(count);
        self.assign(merged);
        self.store_owed();
        self.pool.truncate(scope);
    }

    fn assign(&mut self, &Merged(variable): &Merged) {
        let kind = self.kernel.values[variable].kind;
        let operand = self.any_operand(kind, Style::Mixed);
        let operation = match kind {
            Kind::I32 => "add.s32",
            Kind::I64 => "add.s64",
            Kind::F32 => "sub.rn.f32",
            Kind::F64 => "mul.rn.f64",
            _ => "xor.pred",
        };
        let code = if self.chance(50) {
            self.copy(variable, operand)
        } else {
            format!("{operation} v{variable}, v{variable}, v{operand};")
        };
        self.put(&code);
        let condition = self.regions.last().expect("an arm is in a region").condition;
        let step = self.kernel.step_of(variable).expect("a step starts the variable");
        self.kernel.steps[step].code += &format!(" ... {code}");
        self.kernel.steps[step].operands.extend([operand, condition]);
    }

    fn close(&mut self, merged: Merged) {
        let region = self.regions.pop().expect("the construct was opened");
        self.put(format!("{}:", region.end));
        self.publish(merged.0);
    }

    fn end(&self) -> String {
        self.regions.last().expect("the construct was opened").end.clone()
    }

    fn branch(&mut self) {
        let (condition, merged) = self.open(Kind::Pred);
        let end = self.end();
        self.put(format!("@v{condition} bra {end}_else;"));
        self.arm(&merged);
        self.put(format!("bra {end}; {end}_else:"));
        if self.chance(50) {
            self.arm(&merged);
        }
        self.close(merged);
    }

    fn repeat(&mut self) {
        let (turns, merged) = self.open(Kind::I32);
        let end = self.end();
        let pragma = if self.chance(85) { ".pragma \"nounroll\";" } else { "" };
        self.put(format!(".reg .b32 {end}_turn; mov.u32 {end}_turn, 0; {end}_top: {pragma}"));
        self.arm(&merged);
        self.put(format!(
            "add.u32 {end}_turn, {end}_turn, 1; setp.le.u32 p0, {end}_turn, v{turns}; @p0 bra {end}_top;"
        ));
        self.close(merged);
    }

    fn switch(&mut self) {
        let (index, merged) = self.open(Kind::I32);
        let end = self.end();
        self.put(format!(
            "{end}_table: .branchtargets {end}_0, {end}_1, {end}, {end}_2; brx.idx v{index}, {end}_table;"
        ));
        for case in 0..3 {
            self.put(format!("{end}_{case}:"));
            self.arm(&merged);
            if self.chance(75) {
                self.put(format!("bra {end};"));
            }
        }
        self.close(merged);
    }

    /// A `break` or `goto` out of constructs in which threads already go their own ways.
    fn leave(&mut self) {
        let condition = self.any_operand(Kind::Pred, Style::Mixed);
        self.store_owed();
        let divergent = self.regions.iter().position(|region| !region.is_uniform).expect("the innermost is");
        let left = self.rng.usize(divergent..self.regions.len());
        self.put(format!("@v{condition} bra {};", self.regions[left].end));
    }

    fn return_early(&mut self) {
        let (first, second) = (self.any_operand(Kind::Pred, Style::Plain), self.any_operand(Kind::Pred, Style::Mixed));
        self.store_owed();
        self.put(format!("and.pred p0, v{first}, v{second}; @p0 ret;"));
        self.has_returned = true;
        if self.regions.is_empty() && self.chance(40) {
            // Those that returned count as having arrived.
            self.put("bar.sync 0;");
        }
    }
}
