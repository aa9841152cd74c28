//! Folds, shares and prunes until nothing more is gained. It uses what the ranges of values and the branches taken say.

use crate::analysis::{Flow, Interval, Ranges};
use crate::*;
use rustc_hash::FxHashMap;

const MAX_ROUNDS: usize = 6;

pub fn simplify(kernel: &Kernel) -> Kernel {
    let mut kernel = round(kernel);
    for _ in 1..MAX_ROUNDS {
        let before = kernel.size();
        kernel = round(&kernel);
        if kernel.size() >= before {
            break;
        }
    }
    kernel
}

fn round(old: &Kernel) -> Kernel {
    let flow = Flow::new(old);
    let round = Round { old, ranges: Ranges::of(old, &flow), decided: decided(old, &flow), flow };
    rewrite(
        old,
        |builder, visit| round.instruction(builder, visit),
        |builder, block, mut exit| {
            if let (Exit::Branch(new, _), Some(condition)) = (&mut exit, old[block].exit.condition()) {
                *new = round.value(builder, condition, block).unwrap_or(*new);
            }
            builder.close(exit);
        },
    )
}

/// For each condition, the blocks that are entered only when it has one value.
fn decided(kernel: &Kernel, flow: &Flow) -> FxHashMap<Value, Vec<(Block, bool)>> {
    let mut decided: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for &block in &flow.order {
        let Exit::Branch(condition, edges) = &kernel[block].exit else { continue };
        for (edge, holds) in edges.iter().zip([true, false]).filter(|side| flow.predecessors(side.0.to).len() == 1) {
            decided.entry(*condition).or_default().push((edge.to, holds));
        }
    }
    decided
}

struct Round<'a> {
    old: &'a Kernel,
    flow: Flow,
    ranges: Ranges,
    decided: FxHashMap<Value, Vec<(Block, bool)>>,
}

impl Round<'_> {
    /// The constant that an old value is in a block.
    fn value(&self, builder: &mut Builder, value: Value, block: Block) -> Option<Value> {
        let ty = self.old.ty(value);
        let by_branch = || {
            let (_, holds) = self.decided.get(&value)?.iter().find(|(entry, _)| self.flow.dominates(*entry, block))?;
            Some(u64::from(*holds))
        };
        self.ranges.constant(value, ty).or_else(by_branch).map(|bits| builder.literal(ty, bits))
    }

    fn instruction(&self, builder: &mut Builder, mut visit: Visit) -> Values {
        let source = visit.old;
        if let (true, &[result]) = (source.op.is_pure(), &source.results[..])
            && let Some(constant) = self.value(builder, result, source.block)
        {
            return [constant].into_iter().collect();
        }
        for (new, old) in visit.operands.iter_mut().chain(&mut visit.guard).zip(source.inputs()) {
            *new = self.value(builder, old, source.block).unwrap_or(*new);
        }
        hide_new_constants(builder, self.old, &mut visit);
        match self.narrowed(builder, &visit) {
            Some(value) => [value].into_iter().collect(),
            None => visit.keep(builder),
        }
    }

    /// A cheaper form of an operation whose operands are known to be small.
    fn narrowed(&self, builder: &mut Builder, visit: &Visit) -> Option<Value> {
        let (&Op::Binary(op), &[a, b], &[ty]) = (&visit.old.op, &visit.operands[..], visit.types) else { return None };
        let read = |at: usize, sign: Sign| self.ranges.read(visit.old.operands[at], ty, sign);
        let is_small = |range: Interval| range.lo >= 0 && range.hi < 1 << 31;
        Some(match op {
            Binary::And => {
                let mask = builder.constant(b)?;
                (read(0, Sign::Unsigned).hi < 1 << mask.trailing_ones()).then_some(a)?
            }
            Binary::Min(sign) | Binary::Max(sign) => {
                let (x, y) = (read(0, sign), read(1, sign));
                let [least, greatest] = if x.hi <= y.lo { [a, b] } else { (y.hi <= x.lo).then_some([b, a])? };
                if matches!(op, Binary::Min(_)) { least } else { greatest }
            }
            Binary::Div(sign) | Binary::Rem(sign) if ty >= Type::B32 => {
                let (x, y) = (read(0, sign), read(1, sign));
                if !is_small(x) || !is_small(y) || y.lo == 0 {
                    return None;
                }
                let unsigned = match op {
                    Binary::Rem(_) if x.hi < y.lo => return Some(a),
                    Binary::Rem(_) => Binary::Rem(Sign::Unsigned),
                    _ => Binary::Div(Sign::Unsigned),
                };
                let [a, b] = [a, b].map(|it| builder.resize(it, Type::B32, Sign::Unsigned));
                let result = builder.binary(unsigned, a, b);
                builder.resize(result, ty, Sign::Unsigned)
            }
            _ => return None,
        })
    }
}

/// The assembler folds floating-point operations on constants, and need not give the hardware's NaNs. So an operand that
/// we have made a constant is hidden from it. Whether an approximate instruction's is hidden was decided at the start.
pub(crate) fn hide_new_constants(builder: &mut Builder, old: &Kernel, visit: &mut Visit) {
    let reads_floats = match visit.old.op {
        Op::Float(..) => !visit.old.op.is_approximate(),
        Op::Convert(..) | Op::Native(_) => true,
        _ => false,
    };
    for (new, &before) in visit.operands.iter_mut().zip(&visit.old.operands).filter(|_| reads_floats) {
        if builder.constant(*new).is_some() && builder.ty(*new) != Type::Bool && old.constant(before).is_none() {
            *new = builder.opaque(*new);
        }
    }
}
