//! Finds the places where assembling a kernel in new surroundings could change its arithmetic.
//!
//! The assembler may contract a multiply and an add that name no rounding, and it folds an approximate instruction on a
//! constant to a value that the hardware would not give. A kernel in which either may already have happened is not
//! rewritten. In any other, the rewrite names the rounding and hides the operands, so that neither starts to happen.

use super::flatten::Code;
use super::instruction::{self, Class};
use kernweld_ptx::{Instruction, Operand, Reg, Symbol};
use rustc_hash::FxHashSet;

pub fn is_unrounded(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.as_str(), "add" | "sub" | "mul")
        && instruction.ty().is_some_and(|ty| ty.is_float())
        && !["rn", "rz", "rm", "rp"].iter().any(|mode| instruction.has(mode))
}

pub fn is_approximate(instruction: &Instruction) -> bool {
    instruction.has("approx") || instruction.has("full")
}

/// The operands of approximate instructions that the assembler cannot have known, or why the kernel must not be
/// rewritten.
pub fn unfoldable(code: &Code) -> Result<FxHashSet<Reg>, String> {
    let instructions: Vec<_> = code.blocks.iter().flat_map(|block| &block.instructions).collect();
    let reads_any = |instruction: &Instruction, set: &FxHashSet<Reg>| {
        instruction::registers(instruction::sources(instruction)).iter().any(|reg| set.contains(reg))
    };

    // A product also reaches an add through copies, signs, and memory that the assembler may see through.
    let products = closure(&instructions, |instruction, products| match instruction.opcode.as_str() {
        "mul" => is_unrounded(instruction),
        "mov" | "neg" | "abs" | "selp" | "cvt" => reads_any(instruction, products),
        _ => false,
    });
    let unrounded_sums = || instructions.iter().filter(|i| is_unrounded(i) && i.opcode != "mul");
    let is_stored = instructions.iter().any(|i| i.opcode == "st" && reads_any(i, &products));
    let is_loaded = instructions.iter().any(|i| i.opcode == "ld");
    let divides = instructions.iter().any(|i| i.opcode == "div" && is_approximate(i));
    if unrounded_sums().any(|sum| reads_any(sum, &products) || is_stored && is_loaded || divides) {
        return Err("its PTX lets the assembler contract a multiply and an add".into());
    }

    let unknown = closure(&instructions, |instruction, unknown| {
        let outside = |operand: &Operand| matches!(operand, Operand::Special(_) | Operand::Symbol(Symbol::Local(_), _));
        instruction::class(instruction) != Some(Class::Pure)
            || instruction.opcode == instruction::ARGUMENT
            || instruction::sources(instruction).iter().any(outside)
            || reads_any(instruction, unknown)
    });
    let mut defined = FxHashSet::default();
    let redefined: FxHashSet<_> =
        instructions.iter().flat_map(|i| instruction::written(i)).filter(|&reg| !defined.insert(reg)).collect();
    let merged = closure(&instructions, |instruction, merged| {
        instruction::written(instruction).iter().any(|reg| redefined.contains(reg)) || reads_any(instruction, merged)
    });
    let approximate = instructions.iter().filter(|instruction| is_approximate(instruction));
    let operands: Vec<_> = approximate.flat_map(|i| instruction::registers(instruction::sources(i))).collect();
    if operands.iter().any(|reg| !unknown.contains(reg) && merged.contains(reg)) {
        return Err("the assembler may have folded one of its approximate instructions".into());
    }
    Ok(operands.into_iter().filter(|reg| unknown.contains(reg)).collect())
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
