//! Where operands come from, and where results go.

use super::{Builder, Origin, Step, Style, Target, Value};
use crate::values::{COLUMNS, Kind, pick};

/// What `ptxas` can make part of the instruction that uses it. `$` is the operand, and `=` the result.
fn decorations(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::I32 => &["neg.s32 =, $", "not.b32 =, $"],
        Kind::I64 => &["neg.s64 =, $", "not.b64 =, $"],
        Kind::F32 => &["neg.f32 =, $", "abs.f32 =, $", "abs.f32 =, $; neg.f32 =, ="],
        Kind::F64 => &["neg.f64 =, $", "abs.f64 =, $", "abs.f64 =, $; neg.f64 =, ="],
        Kind::F16 => &["neg.f16 =, $", "abs.f16 =, $"],
        Kind::Bf16 => &["neg.bf16 =, $", "abs.bf16 =, $"],
        Kind::F16x2 => &["neg.f16x2 =, $", "abs.f16x2 =, $", LOW_TWICE, HIGH_TWICE],
        Kind::Bf16x2 => &["neg.bf16x2 =, $", "abs.bf16x2 =, $", LOW_TWICE, HIGH_TWICE],
        Kind::Pred => &["not.pred =, $"],
        Kind::I16 | Kind::Count => &[],
    }
}

const LOW_TWICE: &str = "mov.b32 {h0, h1}, $; mov.b32 =, {h0, h0}";
const HIGH_TWICE: &str = "mov.b32 {h0, h1}, $; mov.b32 =, {h1, h1}";

impl Builder {
    /// An operand. Those of one step take different columns, so that they seldom are the same value.
    pub(super) fn operand(&mut self, kind: Kind, style: Style, column: usize) -> usize {
        let bare = match (style, self.rng.u8(..100)) {
            (Style::Plain, _) => return self.read_row(kind, column),
            (_, 0..15) if kind != Kind::Pred => return self.immediate(kind),
            (Style::Uniform, _) | (Style::Mixed, 15..30) => self.read_parameter(kind, column),
            (Style::Mixed, _) => self.earlier_result(kind).unwrap_or_else(|| self.read_fresh(kind, column)),
        };
        if !decorations(kind).is_empty() && self.chance(25) { self.decorated(bare) } else { bare }
    }

    pub(super) fn any_operand(&mut self, kind: Kind, style: Style) -> usize {
        let column = self.rng.usize(..COLUMNS);
        self.operand(kind, style, column)
    }

    pub(super) fn value(&mut self, kind: Kind, origin: Origin) -> usize {
        self.kernel.values.push(Value { kind, origin, slot: None });
        self.kernel.values.len() - 1
    }

    /// A result of the step that is added next.
    pub(super) fn result(&mut self, kind: Kind) -> usize {
        self.value(kind, Origin::Step(self.kernel.steps.len()))
    }

    /// A value from code of the generator's own, in which `=` is the result and `$` the first operand.
    pub(super) fn compute(&mut self, kind: Kind, code: &str, operands: &[usize]) -> usize {
        let result = self.result(kind);
        let mut code = code.replace('=', &format!("v{result}")) + ";";
        if let Some(first) = operands.first() {
            code = code.replace('$', &format!("v{first}"));
        }
        self.add(Step { code, line: None, operands: operands.to_vec(), cell: None });
        result
    }

    pub(super) fn add(&mut self, mut step: Step) {
        self.put(&step.code);
        step.operands.extend(self.regions.iter().map(|region| region.condition));
        self.kernel.steps.push(step);
    }

    /// Puts a result in scope, and sees that it reaches the output.
    pub(super) fn publish(&mut self, result: usize) {
        self.pool.push(result);
        // Which of two `f64` NaNs wins can differ, and that must show where it happens.
        let may_wait = self.kernel.values[result].kind != Kind::F64;
        if may_wait && self.chance(25) { self.owed.push(result) } else { self.store(result) }
    }

    pub(super) fn store_owed(&mut self) {
        for value in std::mem::take(&mut self.owed) {
            self.store(value);
        }
    }

    pub(super) fn store(&mut self, value: usize) {
        let kind = self.kernel.values[value].kind;
        let slot = self.reserve(kind.bytes());
        self.kernel.values[value].slot = Some(slot);
        match kind {
            Kind::Pred => self.put(format!("selp.b32 r0, 1, 0, v{value}; st.global.b32 [mine+{slot}], r0;")),
            _ => self.put(format!("st.global.b{} [mine+{slot}], v{value};", kind.bits())),
        }
    }

    fn earlier_result(&mut self, kind: Kind) -> Option<usize> {
        if let Some(index) = self.owed.iter().position(|&value| self.kernel.values[value].kind == kind) {
            return Some(self.owed.remove(index));
        }
        // A NaN's bits differ between architectures, so only the native one may see a float as an integer.
        let may_pun = self.target == Target::NATIVE && kind != Kind::Pred && self.chance(15);
        let fits = |other: Kind| other == kind || may_pun && other != Kind::Pred && other.bits() == kind.bits();
        let fitting: Vec<_> = self.pool.iter().copied().filter(|&value| fits(self.kernel.values[value].kind)).collect();
        (!fitting.is_empty() && self.chance(50)).then(|| pick(&mut self.rng, &fitting))
    }

    /// Sometimes half of a pair, which instructions can select.
    fn read_fresh(&mut self, kind: Kind, column: usize) -> usize {
        let pair = match kind {
            Kind::F16 if self.chance(40) => Kind::F16x2,
            Kind::Bf16 if self.chance(40) => Kind::Bf16x2,
            Kind::I16 if self.chance(40) => Kind::I32,
            _ => return self.read_row(kind, column),
        };
        let pair = self.read_row(pair, column);
        self.compute(kind, "mov.b32 {h0, =}, $", &[pair])
    }

    fn read_row(&mut self, kind: Kind, column: usize) -> usize {
        let offset = kind.offset(column);
        self.load(kind, Origin::Row(offset), "global", &format!("row+{offset}"))
    }

    fn read_parameter(&mut self, kind: Kind, column: usize) -> usize {
        let offset = kind.offset(column);
        if self.chance(70) {
            return self.load(kind, Origin::Uniform(offset), "param", &format!("values+{offset}"));
        }
        let name = format!("scalar{}", self.kernel.shape.scalars.len());
        self.kernel.shape.scalars.push((offset, kind.bytes()));
        self.parameters += &format!(", .param .b{} {name}", kind.bits());
        self.load(kind, Origin::Uniform(offset), "param", &name)
    }

    fn load(&mut self, kind: Kind, origin: Origin, space: &str, address: &str) -> usize {
        let value = self.value(kind, origin);
        match kind {
            Kind::Pred => self.put(format!("ld.{space}.b32 r0, [{address}]; setp.ne.u32 v{value}, r0, 0;")),
            _ => self.put(format!("ld.{space}.b{} v{value}, [{address}];", kind.bits())),
        }
        value
    }

    fn immediate(&mut self, kind: Kind) -> usize {
        let mut bits = kind.draw(&mut self.rng);
        if kind == Kind::F64 && self.chance(60) {
            // An instruction has room only for the upper half.
            bits &= !0xffff_ffff;
        }
        self.compute(kind, &format!("mov.b{} =, {bits:#x}", kind.bits()), &[])
    }

    fn decorated(&mut self, bare: usize) -> usize {
        let kind = self.kernel.values[bare].kind;
        let Some(code) = self.rng.choice(decorations(kind)) else { return bare };
        self.compute(kind, code, &[bare])
    }
}
