//! Finds the places where assembling a kernel in new surroundings could change its arithmetic.
//!
//! The assembler may contract a multiply and an add that name no rounding. It also folds an approximate instruction on a
//! constant, and the approximate reciprocal of a reciprocal or of a power of two, to values that the hardware would not
//! give. A kernel in which either may already have happened is not rewritten. (The contractions that are certain have
//! been written down by then.) In any other, the rewrite names the rounding and hides the operands, so that neither
//! starts to happen.

use super::flatten::Code;
use super::instruction::{self, Class};
use crate::Obstacle;
use kernweld_ptx::{Instruction, Operand, Reg, Space, Symbol};
use rustc_hash::FxHashSet;

pub fn is_approximate(instruction: &Instruction) -> bool {
    instruction.has("approx") || instruction.has("full")
}

/// The operands of approximate instructions that the assembler cannot have known, or why the kernel must not be
/// rewritten.
pub fn unfoldable(code: &Code) -> Result<FxHashSet<Reg>, Obstacle> {
    let instructions: Vec<_> = code.blocks.iter().flat_map(|block| &block.instructions).collect();

    let (products, spills) = results(code, &instructions, Instruction::is_contractible_product);
    // A multiply by one or an add of zero is dropped unless it names its rounding, and then leaves a NaN as it was.
    let has_literal = |instruction: &Instruction, value: f32| {
        [Operand::F32(value.to_bits()), Operand::F64(f64::from(value).to_bits())]
            .iter()
            .any(|it| instruction.operands.contains(it))
    };
    let has_choice = |it: &&Instruction| match it.opcode.as_str() {
        "mul" => has_literal(it, 1.0) || has_literal(it, -1.0),
        opcode => spills || reads_any(it, &products) || has_literal(it, if opcode == "add" { -0.0 } else { 0.0 }),
    };
    if instructions.iter().filter(|it| it.is_unrounded()).any(has_choice) {
        return Err(Obstacle::Contraction);
    }

    let unknown = closure(&instructions, |instruction, unknown| {
        let outside = |operand: &Operand| matches!(operand, Operand::Special(_) | Operand::Symbol(Symbol::Local(_), _));
        instruction::class(instruction) != Some(Class::Pure)
            || instruction.opcode == instruction::ARGUMENT
            || instruction::sources(instruction).iter().any(outside)
            || reads_any(instruction, unknown)
    });
    let is_reciprocal = |it: &Instruction| is_approximate(it) && matches!(it.opcode.as_str(), "rcp" | "div");
    let is_in = |operand: Option<&Operand>, set: &FxHashSet<Reg>| matches!(operand, Some(Operand::Reg(reg)) if set.contains(reg));
    let (invertible, spills) = results(code, &instructions, |it| match it.opcode.as_str() {
        // A dividend that the assembler knows may be one.
        "div" => is_reciprocal(it) && !is_in(it.operands.get(1), &unknown),
        opcode => opcode == "ex2" || is_reciprocal(it),
    });
    if instructions.iter().any(|it| is_reciprocal(it) && (spills || is_in(it.operands.last(), &invertible))) {
        return Err(Obstacle::Folding);
    }

    let redefined = redefined(&instructions);
    let merged = closure(&instructions, |instruction, merged| {
        instruction::written(instruction).iter().any(|reg| redefined.contains(reg)) || reads_any(instruction, merged)
    });
    let approximate = instructions.iter().filter(|instruction| is_approximate(instruction));
    let operands: Vec<_> = approximate.flat_map(|i| instruction::registers(instruction::sources(i))).collect();
    if operands.iter().any(|reg| !unknown.contains(reg) && merged.contains(reg)) {
        return Err(Obstacle::Folding);
    }
    Ok(operands.into_iter().filter(|reg| unknown.contains(reg)).collect())
}

/// The registers that are computed, on every path, from something loaded.
pub fn loaded(code: &Code) -> FxHashSet<Reg> {
    let instructions: Vec<_> = code.blocks.iter().flat_map(|block| &block.instructions).collect();
    let redefined = redefined(&instructions);
    closure(&instructions, |instruction, loaded| {
        let is_global_load = instruction.opcode == "ld" && instruction::reaches_global(instruction);
        let is_arithmetic =
            matches!(instruction.opcode.as_str(), "add" | "sub" | "mul" | "fma" | "mad" | "neg" | "mov");
        (is_global_load || is_arithmetic && reads_any(instruction, loaded))
            && !instruction::written(instruction).iter().any(|reg| redefined.contains(reg))
    })
}

/// The registers in which the assembler can see the result of a `source`, and whether one is stored to local memory. It
/// sees through that, and through copies and signs, but not through other memory.
fn results(
    code: &Code,
    instructions: &[&Instruction],
    source: impl Fn(&Instruction) -> bool,
) -> (FxHashSet<Reg>, bool) {
    let results = closure(instructions, |instruction, results| match instruction.opcode.as_str() {
        "mov" | "neg" | "abs" | "selp" | "cvt" => reads_any(instruction, results),
        _ => source(instruction),
    });
    let is_local = |instruction: &Instruction| instruction.space().is_none_or(|space| space == Space::Local);
    let spills = !code.locals.is_empty()
        && instructions.iter().any(|it| it.opcode == "st" && is_local(it) && reads_any(it, &results));
    (results, spills)
}

fn reads_any(instruction: &Instruction, set: &FxHashSet<Reg>) -> bool {
    instruction::registers(instruction::sources(instruction)).iter().any(|reg| set.contains(reg))
}

fn redefined(instructions: &[&Instruction]) -> FxHashSet<Reg> {
    let mut defined = FxHashSet::default();
    instructions.iter().flat_map(|it| instruction::written(it)).filter(|&reg| !defined.insert(reg)).collect()
}

/// The least set that holds every register written by an instruction that `joins` it.
fn closure(instructions: &[&Instruction], joins: impl Fn(&Instruction, &FxHashSet<Reg>) -> bool) -> FxHashSet<Reg> {
    let mut set = FxHashSet::default();
    loop {
        let before = set.len();
        for instruction in instructions {
            if joins(instruction, &set) {
                set.extend(instruction::written(instruction));
            }
        }
        if set.len() == before {
            return set;
        }
    }
}
