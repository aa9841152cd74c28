//! Rewrites instructions that are several simple ones in a row. Both code generators, the audit and the race checker then
//! deal with them without knowing them.
//!
//! What is asynchronous on a GPU is done at once, which is one of the orders that PTX allows, so waiting for it is nothing.
//! An instruction that cannot be rewritten stays as it is, and is refused if a kernel can reach it.

mod code;
mod copy;
mod mbarrier;
mod packed;
mod tiles;
mod wgmma;
mod wmma;

use code::Code;
use kernweld_ptx::{Body, Instruction, Item, Module, Statement};
use std::sync::Arc;

type Expander = fn(&mut Code, &Instruction) -> Option<()>;

fn expander(instruction: &Instruction) -> Option<Expander> {
    Some(match instruction.opcode.as_str() {
        "cp" => copy::asynchronous,
        "mbarrier" => mbarrier::any,
        "ldmatrix" | "stmatrix" => tiles::access,
        "movmatrix" => tiles::transpose,
        "wmma" => wmma::any,
        "wgmma" => wgmma::any,
        "vabsdiff4" => packed::differences,
        "cvt" if instruction.has("pack") => packed::narrowed,
        "add" | "sub" | "mul" | "fma" | "min" | "max" if packed::half_of(instruction).is_some() => packed::halves,
        _ => return None,
    })
}

fn has_any(body: &Body) -> bool {
    body.instructions().any(|instruction| expander(instruction).is_some())
}

pub fn expand(module: &mut Arc<Module>) {
    if !module.functions().flat_map(|function| &function.body).any(has_any) {
        return;
    }
    for item in &mut Arc::make_mut(module).items {
        let Item::Function(kernweld_ptx::Function { body: Some(body), .. }) = item else { continue };
        for statement in std::mem::take(&mut body.statements) {
            if let Statement::Instruction(instruction) = &statement
                && let Some(expander) = expander(instruction)
                && Code::replace(body, instruction, expander)
            {
                continue;
            }
            body.statements.push(statement);
        }
    }
}

/// Makes sure that no modifier is silently ignored.
fn only(instruction: &Instruction, known: &[&str]) -> Option<()> {
    instruction.modifiers.iter().all(|word| known.contains(&word.as_str())).then_some(())
}
