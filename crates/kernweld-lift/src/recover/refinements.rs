//! Finds correctly rounded divisions, reciprocals and square roots of floats.
//!
//! For each, the assembler refines an approximation, and branches to a subroutine where that will not do. The two ways
//! meet with the same result, so the subroutine's name gives the operation, and the last step of the other way,
//! `y + k (a - b y)`, gives its operands. That step becomes the operation, and the branch goes.

use super::{both_orders, close, one};
use crate::translate::{Refined, SlowCall};
use kernweld_ir::analysis::Flow;
use kernweld_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// A float that may be negated.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Signed {
    value: Value,
    is_negated: bool,
}

struct Finder<'a> {
    kernel: &'a Kernel,
    flow: Flow,
    /// What is refined further, and so is no last step.
    intermediate: FxHashSet<(Value, Block)>,
}

/// Or the calls that do not lie in such a pattern.
pub fn recover(kernel: &Kernel, slow_calls: &[SlowCall]) -> Result<Kernel, Vec<usize>> {
    let calls: FxHashMap<Region, &SlowCall> = slow_calls.iter().map(|call| (call.stand_in, call)).collect();
    let call_of = |instruction: &Instruction| match instruction.op {
        Op::Address(region) => calls.get(&region).copied(),
        _ => None,
    };
    let steps = kernel.code().filter(|it| matches!(it.op, Op::Float(FloatOp::Fma, ..)));
    let intermediate =
        steps.flat_map(|step| step.inputs().map(|it| (unsigned(kernel, it).value, step.block))).collect();
    let finder = Finder { kernel, flow: Flow::new(kernel), intermediate };

    let (mut last_steps, mut quick_ways, mut unmatched) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
    for (stand_in, call) in kernel.code().filter_map(|it| Some((it, call_of(it)?))) {
        match finder.quick_way(stand_in, call.computes) {
            Some((fork, side, step)) if quick_ways.insert(fork, side).is_none() => {
                _ = last_steps.insert(step, call.computes)
            }
            _ => unmatched.push(call.index),
        }
    }
    if !unmatched.is_empty() {
        return Err(unmatched);
    }

    let mut is_whole = true;
    let instruction = |ir: &mut Builder, visit: Visit| {
        let kept = visit.keep(ir);
        let Some(&computes) = visit.old.results.first().and_then(|result| last_steps.get(result)) else { return kept };
        let found = operands_of_step(ir, kept[0], computes);
        is_whole &= found.is_some();
        found.map_or(kept, |operands| one(operation(ir, computes, &operands)))
    };
    let exit = |ir: &mut Builder, block, exit: Exit| match quick_ways.get(&block) {
        Some(&side) => ir.close(Exit::Jump(exit.edges()[side].clone())),
        None => close(ir, block, exit),
    };
    let recovered = rewrite(kernel, instruction, exit);
    let is_whole = is_whole && recovered.code().all(|instruction| call_of(instruction).is_none());
    if is_whole { Ok(recovered) } else { Err(slow_calls.iter().map(|call| call.index).collect()) }
}

impl Finder<'_> {
    /// The block that chooses between the ways, which of its edges is the quick one, and that way's last step.
    fn quick_way(&self, stand_in: &Instruction, computes: Refined) -> Option<(Block, usize, Value)> {
        let (kernel, slow) = (self.kernel, stand_in.block);
        let (&[fork], Exit::Jump(slow_edge)) = (self.flow.predecessors(slow), &kernel[slow].exit) else { return None };
        let Exit::Branch(_, edges) = &kernel[fork].exit else { return None };
        let side = usize::from(edges[0].to == slow);
        let quick = edges[side].to;
        let quick_edge = match &kernel[quick].exit {
            _ if quick == slow_edge.to => &edges[side],
            Exit::Jump(edge) if edge.to == slow_edge.to && self.flow.predecessors(quick) == [fork] => edge,
            _ => return None,
        };

        let word = |value: Value| kernel.operands_of(value, &Op::Truncate) == Some([stand_in.results[0]]);
        let is_own = |it: &Instruction| it.op.is_pure() && (!it.inputs().any(word) || matches!(it.op, Op::Compare(_)));
        if !kernel.body(slow).all(is_own) {
            return None;
        }
        let given = slow_edge.values.iter().zip(&quick_edge.values).filter(|&(&slow, _)| word(slow));
        let whole = |value: Value| {
            let half = kernel.operands_of(value, &Op::Truncate).or(kernel.operands_of(value, &Op::High));
            if computes.number == Number::F64 { half.map(|[whole]| whole) } else { Some(value) }
        };
        let is_last = |&step: &Value| {
            let homes = [Some(fork), kernel.home(step), Some(quick).filter(|&it| it != slow_edge.to)];
            !homes.into_iter().flatten().any(|block| self.intermediate.contains(&(step, block)))
        };
        let steps = given.filter_map(|(_, &quick)| whole(quick)).filter(is_last);
        let mut steps = steps.filter(|&step| operands_of_step(kernel, step, computes).is_some());
        let step = steps.next()?;
        steps.all(|other| other == step).then_some((fork, side, step))
    }
}

/// Looks through negations, including those that are written as `-x + -0`.
fn unsigned(kernel: &Kernel, mut value: Value) -> Signed {
    let mut is_negated = false;
    let negative_zero = 1 << (kernel.ty(value).bits() - 1);
    while let Some(Instruction { op: Op::Float(op, _, mode), operands, .. }) = kernel.source(value) {
        let beside_zero = |[zero, other]: [Value; 2]| (kernel.constant(zero) == Some(negative_zero)).then_some(other);
        (value, is_negated) = match (op, &operands[..]) {
            (FloatOp::Neg, &[inner]) => (inner, !is_negated),
            (FloatOp::Add, &[a, b]) if mode.rounding == Some(Rounding::Nearest) && !mode.sat => {
                let is_step = |&inner: &Value| fused(kernel, plain(kernel, inner).value).is_some();
                match both_orders([a, b]).find_map(beside_zero).filter(|inner| !mode.ftz || is_step(inner)) {
                    Some(inner) => (inner, is_negated),
                    None => break,
                }
            }
            _ => break,
        };
    }
    Signed { value, is_negated }
}

/// Looks through one negation.
fn plain(kernel: &Kernel, value: Value) -> Signed {
    match kernel.source(value) {
        Some(Instruction { op: Op::Float(FloatOp::Neg, ..), operands, .. }) => {
            Signed { value: operands[0], is_negated: true }
        }
        _ => Signed { value, is_negated: false },
    }
}

fn fused(kernel: &Kernel, value: Value) -> Option<[Value; 3]> {
    let Instruction { op: Op::Float(FloatOp::Fma, _, mode), operands, .. } = kernel.source(value)? else { return None };
    operands[..].try_into().ok().filter(|_| mode.rounding == Some(Rounding::Nearest) && !mode.sat)
}

/// The operation's operands, if the value is `y + k (a - b y)`.
fn operands_of_step(kernel: &Kernel, step: Value, computes: Refined) -> Option<Vec<Signed>> {
    let [first, second, y] = fused(kernel, step).filter(|_| kernel.ty(step) == computes.number.ty())?;
    let y = unsigned(kernel, y);
    both_orders([first, second]).find_map(|[k, error]| {
        let error = unsigned(kernel, error);
        let [p, q, a] = fused(kernel, error.value)?;
        let [own_y, b] = both_orders([p, q]).find(|&[it, _]| unsigned(kernel, it).value == y.value)?;
        let flipped = |it: Signed, flips: bool| Signed { is_negated: it.is_negated ^ flips, ..it };
        let is_subtracted = unsigned(kernel, own_y).is_negated ^ y.is_negated ^ error.is_negated;
        let (a, b) = (flipped(plain(kernel, a), error.is_negated), flipped(plain(kernel, b), !is_subtracted));
        let is_one = match computes.number {
            Number::F32 => kernel.constant(a.value) == Some(if a.is_negated { -1f32 } else { 1f32 }.to_bits().into()),
            _ => kernel.constant(a.value) == Some(if a.is_negated { -1f64 } else { 1f64 }.to_bits()),
        };
        let is_y = |it: Signed| flipped(unsigned(kernel, it.value), it.is_negated) == y;
        match computes.op {
            FloatOp::Rcp => (is_one && is_y(plain(kernel, k))).then(|| vec![b]),
            FloatOp::Sqrt => is_y(b).then(|| vec![a]),
            _ => (!is_y(b) && !is_y(plain(kernel, k)) || is_one).then(|| vec![a, b]),
        }
    })
}

fn operation(ir: &mut Builder, Refined { op, number, ftz }: Refined, operands: &[Signed]) -> Value {
    let ty = number.ty();
    let signed = |operand: &Signed| match ir.constant(operand.value) {
        _ if !operand.is_negated => operand.value,
        Some(bits) => ir.literal(ty, bits ^ 1 << (ty.bits() - 1)),
        None => ir.pure(Op::Float(FloatOp::Neg, number, Mode::default()), ty, &[operand.value]),
    };
    let operands: Values = operands.iter().map(signed).collect();
    ir.pure(Op::Float(op, number, Mode { ftz, ..Mode::rounded(Rounding::Nearest) }), ty, &operands)
}
