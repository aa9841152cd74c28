//! The last steps, which leave a kernel in the form that the compiler expects.

use super::{close, exit_inputs, one};
use Binary::{Add, And, Mul, Or, Shl, Sub, Xor};
use Type::{B32, B64};
use kernweld_ir::analysis::{Effects, Flow, Loops};
use kernweld_ir::*;
use rustc_hash::FxHashSet;

pub fn finish(kernel: &Kernel) -> Kernel {
    let mut kernel = hide_constants(&simplify(&narrow(kernel)));
    weaken_cached_accesses(&mut kernel);
    drop_unused_regions(&mut kernel);
    kernel
}

/// Whether the low word of its result depends on only the low words of its operands.
fn keeps_to_low_words(op: &Op) -> bool {
    matches!(op, Op::Binary(Add | Sub | Mul | Shl | And | Or | Xor) | Op::Select)
}

/// Does in 32 bits what only the low word is used of, such as the sums that carries were taken from. A word of an
/// argument that is also read whole is taken from the whole, so that a pointer is one value.
fn narrow(kernel: &Kernel) -> Kernel {
    let mut is_wanted_whole: FxHashSet<Value> = exit_inputs(kernel).collect();
    let is_argument = |value: Value| kernel.source(value).is_some_and(|source| matches!(source.op, Op::Argument(_)));
    for instruction in kernel.code().collect::<Vec<_>>().into_iter().rev() {
        let is_narrow = keeps_to_low_words(&instruction.op) && !is_wanted_whole.contains(&instruction.results[0]);
        let splits =
            instruction.op == Op::Truncate || instruction.op == Op::High && is_argument(instruction.operands[0]);
        if !is_narrow && !splits {
            is_wanted_whole.extend(instruction.inputs());
        }
    }
    let wide_arguments: FxHashSet<u32> = (kernel.code())
        .filter_map(|it| if let Op::Argument(offset) = it.op { Some((offset, it.results[0])) } else { None })
        .filter(|&(_, value)| kernel.ty(value) == B64 && is_wanted_whole.contains(&value))
        .map(|(offset, _)| offset)
        .collect();

    let half = |ir: &mut Builder, wide: Value, which: u32| match ir.source(wide).map(|source| &source.op) {
        Some(&Op::Argument(offset)) if !wide_arguments.contains(&offset) => {
            ir.pure(Op::Argument(offset + 4 * which), B32, &[])
        }
        _ => ir.halves(wide)[which as usize],
    };
    let instruction = |ir: &mut Builder, visit: Visit| match (&visit.old.op, visit.types) {
        (op, [B64]) if keeps_to_low_words(op) && !is_wanted_whole.contains(&visit.old.results[0]) => {
            let low = |&operand: &Value| if ir.ty(operand) == B64 { half(ir, operand, 0) } else { operand };
            let words: Values = visit.operands.iter().map(low).collect();
            let word = ir.pure(op.clone(), B32, &words);
            one(ir.resize(word, B64, Sign::Unsigned))
        }
        (&Op::Argument(offset), [B32]) if wide_arguments.contains(&(offset & !4)) => {
            let whole = ir.pure(Op::Argument(offset & !4), B64, &[]);
            one(ir.halves(whole)[offset as usize / 4 % 2])
        }
        (op @ (Op::Truncate | Op::High), [B32]) => one(half(ir, visit.operands[0], u32::from(*op == Op::High))),
        (Op::Binary(Shl), [B64]) => match (ir.source(visit.operands[0]), ir.constant(visit.operands[1])) {
            (Some(Instruction { op: Op::Extend(_), .. }), Some(distance @ ..31)) => {
                one(ir.with_literal(Mul, visit.operands[0], 1 << distance))
            }
            _ => visit.keep(ir),
        },
        _ => visit.keep(ir),
    };
    rewrite(kernel, instruction, close)
}

/// The assembler would work out an operation on constants, or the least of a value and itself, and need not give the
/// hardware's NaN.
fn hide_constants(kernel: &Kernel) -> Kernel {
    let instruction = |ir: &mut Builder, mut visit: Visit| {
        let is_constant = |&operand: &Value| ir.home(operand).is_none();
        let would_fold = match visit.old.op {
            Op::Float(FloatOp::Min | FloatOp::Max, ..) if visit.operands[0] == visit.operands[1] => true,
            Op::Float(..) => visit.operands.iter().all(is_constant),
            Op::Convert(_, from, _) => from.is_float() && visit.operands.iter().all(is_constant),
            _ => false,
        };
        if would_fold {
            visit.operands[0] = ir.opaque(visit.operands[0]);
        }
        visit.keep(ir)
    };
    rewrite(kernel, instruction, close)
}

/// An access that only passes the first cache by is the same instruction as a relaxed one. In a kernel that has no way
/// to order anything and waits for nothing, it is the former.
fn weaken_cached_accesses(kernel: &mut Kernel) {
    let relaxed = Access { order: Order::Relaxed, ..Access::to(Space::Global) };
    let orders = |instruction: &Instruction| matches!(instruction.op.class(), Class::Fence | Class::Atomic);
    if !kernel.code().any(|it| it.op.access() == Some(relaxed)) || kernel.code().any(orders) {
        return;
    }
    let flow = Flow::new(kernel);
    if !Loops::new(kernel, &flow).is_ok_and(|loops| !Effects::of(kernel, &flow, &loops).polls) {
        return;
    }
    for instruction in &mut kernel.instructions {
        if let Op::Load(access) | Op::Store(access) = &mut instruction.op
            && *access == relaxed
        {
            *access = Access { cache: Cache::Global, ..Access::to(Space::Global) };
        }
    }
}

/// Each variable must be found in the original module, so the header names only those that are used.
fn drop_unused_regions(kernel: &mut Kernel) {
    let (variables, tables) = (std::mem::take(&mut kernel.header.variables), std::mem::take(&mut kernel.header.tables));
    fn renumber<T: Clone + PartialEq>(index: &mut u32, old: &[T], new: &mut Vec<T>) {
        let item = &old[*index as usize];
        let position = new.iter().position(|it| it == item).unwrap_or(new.len());
        new.extend((position == new.len()).then(|| item.clone()));
        *index = position as u32;
    }
    for inst in kernel.blocks.iter().flat_map(|block| &block.body) {
        match &mut kernel.instructions[inst.index()].op {
            Op::Address(Region::Variable(index)) => renumber(index, &variables, &mut kernel.header.variables),
            Op::Address(Region::Table(index)) => renumber(index, &tables, &mut kernel.header.tables),
            _ => {}
        }
    }
}
