//! Puts together what the assembler took apart, so that a kernel reads as a compiler's front end would give it.
//!
//! Every step keeps the kernel's meaning, and what it does not recognise stays as it was translated.

mod divisions;
mod finish;
mod pairs;
mod refinements;
mod stale;
mod sum;
mod widen;

use crate::translate::SlowCall;
use kernweld_ir::*;

/// Each round can join what the one before it joined.
const MOST_ROUNDS: usize = 6;

/// Or the calls, by their indices in the listing, that must be translated in full first.
pub fn recover(kernel: &Kernel, slow_calls: &[SlowCall]) -> Result<Kernel, Vec<usize>> {
    let mut kernel = divisions::recover(&stale::drop_leftovers(kernel));
    if !slow_calls.is_empty() {
        kernel = refinements::recover(&kernel, slow_calls)?;
    }
    kernel = widen::widen(&kernel);
    for _ in 0..MOST_ROUNDS {
        if !pairs::join(&mut kernel) {
            break;
        }
        kernel = widen::widen(&kernel);
    }
    Ok(finish::finish(&kernel))
}

/// Closes a block. What a branch passes on is read through the selects on its own condition.
fn close(ir: &mut Builder, _: Block, mut exit: Exit) {
    if let Exit::Branch(condition, edges) = &mut exit {
        for (edge, holds) in edges.iter_mut().zip([*condition, ir.not(*condition)]) {
            edge.values.iter_mut().for_each(|value| *value = ir.assuming(holds, *value));
        }
    }
    ir.close(exit);
}

fn one(value: Value) -> Values {
    [value].into_iter().collect()
}

fn operands(kernel: &Kernel, value: Value, op: Binary) -> Option<[Value; 2]> {
    kernel.operands_of(value, &Op::Binary(op))
}

/// `x` and `c`, if the value is `x op c`.
fn with_constant(kernel: &Kernel, value: Value, op: Binary) -> Option<(Value, u64)> {
    let [inner, constant] = operands(kernel, value, op)?;
    Some((inner, kernel.constant(constant)?))
}

/// What a value was truncated, extended or packed from, if that has the same low word.
fn same_low_word(kernel: &Kernel, value: Value) -> Option<Value> {
    let source = kernel.source(value).filter(|source| matches!(source.op, Op::Truncate | Op::Extend(_) | Op::Pack))?;
    Some(source.operands[0]).filter(|&inner| kernel.ty(inner).min(kernel.ty(value)) >= Type::B32)
}

fn both_orders([a, b]: [Value; 2]) -> impl Iterator<Item = [Value; 2]> {
    [[a, b], [b, a]].into_iter()
}

/// The values that exits use.
fn exit_inputs(kernel: &Kernel) -> impl Iterator<Item = Value> {
    let exits = kernel.blocks.iter().map(|block| &block.exit);
    exits.flat_map(|exit| exit.edges().iter().flat_map(|edge| edge.values.iter().copied()).chain(exit.condition()))
}
