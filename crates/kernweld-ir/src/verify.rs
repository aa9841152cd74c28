//! The invariants of a kernel:
//!
//! - every handle is in range, and each value and instruction is where its definition says;
//! - nothing leads to the entry, which has no parameters, and a branch's edges lead to different blocks;
//! - a value is defined before each use, on every path;
//! - operands, results and edges have the types that their operations and blocks need;
//! - only accesses have guards, and what the code names is in the header.

use crate::analysis::Flow;
use crate::*;
use Type::{B8, B16, B32, B64, Bool};
use smallvec::SmallVec;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

pub fn verify(kernel: &Kernel) -> Result<(), Invalid> {
    let fault = |block: Block, what: String| Invalid(format!("{}, block {}: {what}", kernel.header.name, block.0));
    let Header { shared_alignment, local_alignment, .. } = kernel.header;
    if kernel.blocks.is_empty() || !shared_alignment.is_power_of_two() || !local_alignment.is_power_of_two() {
        return Err(fault(Kernel::ENTRY, "there is no entry, or an alignment is not a power of two".into()));
    }
    kernel.block_handles().try_for_each(|block| structure(kernel, block).map_err(|what| fault(block, what.into())))?;
    let (flow, mut is_defined) = (Flow::new(kernel), vec![false; kernel.values.len()]);
    flow.order.iter().try_for_each(|&block| code(kernel, &flow, block, &mut is_defined).map_err(|it| fault(block, it)))
}

fn require(holds: bool, what: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(what)
}

fn structure(kernel: &Kernel, block: Block) -> Result<(), &'static str> {
    let BlockData { parameters, body, exit } = &kernel[block];
    let definition = |value: Value| kernel.values.get(value.index()).map(|data| data.definition);
    require(block != Kernel::ENTRY || parameters.is_empty(), "the entry has parameters")?;
    require(parameters.iter().all(|&it| definition(it) == Some(Definition::Parameter(block))), "a stray parameter")?;
    for &inst in body {
        let instruction = kernel.instructions.get(inst.index()).filter(|it| it.block == block);
        let instruction = instruction.ok_or("a stray instruction")?;
        require(
            instruction.results.iter().all(|&it| definition(it) == Some(Definition::Result(inst))),
            "a stray result",
        )?;
        require(instruction.inputs().all(|it| definition(it).is_some()), "an operand does not exist")?;
    }
    require(exit.inputs().all(|it| definition(it).is_some()), "its exit names a value that does not exist")?;
    require(exit.successors().all(|to| (1..kernel.blocks.len()).contains(&to.index())), "it leads nowhere")?;
    require(!matches!(exit, Exit::Branch(_, [a, b]) if a.to == b.to), "both edges lead to one block")
}

fn code(kernel: &Kernel, flow: &Flow, block: Block, is_defined: &mut [bool]) -> Result<(), String> {
    let types = |values: &[Value]| values.iter().map(|&value| kernel.ty(value)).collect::<Vec<_>>();
    let is_ready = |is_defined: &[bool], value: Value| match kernel[value].definition {
        Definition::Constant(bits) => bits <= kernel.ty(value).mask(),
        Definition::Undefined => true,
        _ => is_defined[value.index()] && kernel.home(value).is_some_and(|home| flow.dominates(home, block)),
    };
    kernel[block].parameters.iter().for_each(|parameter| is_defined[parameter.index()] = true);
    for instruction @ Instruction { op, operands, results, guard, .. } in kernel.body(block) {
        if !operands.iter().chain(guard).all(|&value| is_ready(is_defined, value)) {
            return Err(format!("`{op}` uses a value that may not have been defined"));
        }
        if guard.is_some_and(|guard| kernel.ty(guard) != Bool || op.access().is_none()) {
            return Err(format!("`{op}` cannot have that guard"));
        }
        if !has_types(kernel, instruction) {
            return Err(format!("`{op}` cannot take {:?} and give {:?}", types(operands), types(results)));
        }
        results.iter().for_each(|result| is_defined[result.index()] = true);
    }
    let exit = &kernel[block].exit;
    require(
        exit.inputs().all(|value| is_ready(is_defined, value)),
        "its exit uses a value that may not have been defined",
    )?;
    require(exit.condition().is_none_or(|condition| kernel.ty(condition) == Bool), "its condition is not a bool")?;
    let fits = |edge: &Edge| types(&edge.values) == types(&kernel[edge.to].parameters);
    Ok(require(exit.edges().iter().all(fits), "an edge does not match its block's parameters")?)
}

/// Whether an instruction's operands and results have the types that its operation needs.
pub(crate) fn has_types(kernel: &Kernel, instruction: &Instruction) -> bool {
    let types = |values: &[Value]| values.iter().map(|&value| kernel.ty(value)).collect::<SmallVec<[_; 8]>>();
    is_well_typed(kernel, &instruction.op, &types(&instruction.operands), &types(&instruction.results))
}

fn is_well_typed(kernel: &Kernel, op: &Op, operands: &[Type], results: &[Type]) -> bool {
    let header = &kernel.header;
    let address_in = |space: Space| if space == Space::Shared { B32 } else { B64 };
    let is_address = |access: &Access, ty: Type| ty == B64 || ty == address_in(access.space);
    let is_data =
        |types: &[Type]| matches!(types.len(), 1 | 2 | 4 | 8) && types.iter().all(|&ty| ty == types[0] && ty != Bool);
    let all_are = |types: &[Type], number: &Number| types.iter().all(|&ty| ty == number.ty());
    match (op, operands, results) {
        (Op::Argument(offset), [], &[ty]) => ty != Bool && offset.saturating_add(ty.bytes()) <= header.argument_bytes,
        (Op::ArgumentAt, [B32], &[ty]) => ty != Bool,
        (Op::Special(_) | Op::ActiveLanes | Op::Address(Region::Shared), [], [B32]) => true,
        (Op::Address(Region::Local), [], [B64]) => true,
        (Op::Address(Region::Variable(index)), [], [B64]) => (*index as usize) < header.variables.len(),
        (Op::Address(Region::Table(index)), [], [B64]) => (*index as usize) < header.tables.len(),
        (Op::Opaque, [a], [ty]) => a == ty && *ty != Bool,
        (Op::Unary(Unary::Abs), [a], [ty]) => a == ty && *ty >= B16,
        (Op::Unary(Unary::Reverse), [a], [ty]) => a == ty && *ty >= B32,
        (Op::Unary(_), [B32 | B64], [B32]) => true,
        (Op::Binary(Binary::Shl | Binary::Shr(_)), [a, b], [ty]) => a == ty && *b == B32 && *ty >= B16,
        (Op::Binary(Binary::And | Binary::Or | Binary::Xor), [Bool, Bool], [Bool]) => true,
        (Op::Binary(_), [a, b], [ty]) => a == ty && b == ty && *ty >= B16,
        (Op::Compare(_), [a, b], [Bool]) => a == b && *a >= B16,
        (Op::Select, [Bool, a, b], [ty]) => a == ty && b == ty,
        (Op::Extend(_), [a], [ty]) => B8 <= *a && a < ty,
        (Op::Truncate, [a], [ty]) => B8 <= *ty && ty < a,
        (Op::Pack, [B16, B16], [B32]) | (Op::Pack, [B32, B32], [B64]) => true,
        (Op::High, [B32], [B16]) | (Op::High, [B64], [B32]) | (Op::Permute, [B32, B32, B32], [B32]) => true,
        (Op::Float(op, number, mode), _, [_]) => {
            let needs_rounding = matches!(op, FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::Fma);
            let is_sized = operands.len() == op.operands() && all_are(operands, number) && all_are(results, number);
            number.is_float() && is_sized && (mode.rounding.is_some() || !needs_rounding)
        }
        (Op::FloatCompare(_, number, _), [_, _], [Bool]) => {
            number.is_float() && !number.is_pair() && all_are(operands, number)
        }
        (Op::Convert(to, from, _), _, [_]) => {
            operands.len() == 1 + usize::from(to.is_pair()) && all_are(operands, from) && all_are(results, to)
        }
        (Op::ToGeneric(space), [a], [B64]) | (Op::FromGeneric(space), [B64], [a]) => {
            *a == address_in(*space) && *space >= Space::Shared
        }
        (Op::IsIn(space), [B64], [Bool]) => *space != Space::Generic,
        (Op::Load(access), &[address], _) => is_address(access, address) && is_data(results),
        (Op::Store(access), &[address, ref values @ ..], []) => is_address(access, address) && is_data(values),
        (Op::Atomic(atomic, number, access), &[address, ref values @ ..], _) => {
            let lanes = if *atomic == Atomic::CompareExchange { usize::from(values.len() == 2) } else { values.len() };
            let is_sized = lanes > 0 && is_data(values) && (results.is_empty() || results.len() == lanes);
            is_address(access, address) && is_sized && all_are(values, number) && all_are(results, number)
        }
        (Op::Barrier(Barrier::Sync, _), [B32] | [B32, B32], []) | (Op::Barrier(Barrier::Arrive, _), [B32, B32], []) => {
            true
        }
        (Op::Barrier(Barrier::Count, _), [B32, Bool] | [B32, B32, Bool], [B32]) => true,
        (Op::Barrier(Barrier::All | Barrier::Any, _), [B32, Bool] | [B32, B32, Bool], [Bool]) => true,
        (Op::Fence(..) | Op::AwaitGrid | Op::ReleaseGrid, [], []) | (Op::WarpSync, [B32], []) => true,
        (Op::Shuffle(_), [B32, B32, B32, B32], [B32] | [B32, Bool]) => true,
        (Op::Vote(vote), [Bool, B32], [ty]) => *ty == if *vote == Vote::Ballot { B32 } else { Bool },
        (Op::Fail, [B64, B64, B32, B64, B64], []) => true,
        (Op::Call(_), _, [] | [_]) => !operands.iter().chain(results).any(|ty| matches!(ty, Bool | B8)),
        (Op::Native(native), ..) => native.values() == operands.len() + results.len(),
        _ => false,
    }
}
