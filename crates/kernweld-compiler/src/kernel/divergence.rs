//! Whether all threads reach a kernel's barriers, and all lanes its warp exchanges.
//!
//! A thread that has returned counts as arrived at later barriers. In a chain it goes on to the next node instead, so
//! a kernel joins a chain only if no thread can skip a barrier that another reaches.

use super::cfg::Cfg;
use super::flatten::{Code, Exit};
use super::instruction::{self, Class, Geometry};
use kernweld_ptx::{Instruction, Operand, Reg};
use petgraph::algo::dominators::simple_fast;
use petgraph::graph::NodeIndex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convergence {
    Always,
    /// Provided that the block's width is a multiple of the warp size.
    InWholeWarps,
    Unknown,
}

/// Which threads agree on a value, or on whether to run a block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spread {
    Block,
    Warp,
    /// A value that a warp agrees on, a multiple of 32, plus the lane.
    Lanes,
    Thread,
}

pub fn convergence(code: &Code, cfg: &Cfg) -> Convergence {
    let controllers = controllers(code, cfg);
    let mut values = vec![Spread::Block; code.registers.len()];
    let mut control = vec![Spread::Block; code.blocks.len()];
    let mut definitions = vec![0u32; code.registers.len()];
    let instructions =
        || cfg.order.iter().flat_map(|&block| code.blocks[block].instructions.iter().map(move |i| (block, i)));
    instructions().flat_map(|(_, i)| instruction::written(i)).for_each(|reg| definitions[reg.0 as usize] += 1);
    let mut changed = true;
    while std::mem::take(&mut changed) {
        let mut raise = |known: &mut Spread, spread: Spread| {
            changed |= spread > *known;
            *known = spread.max(*known);
        };
        for &block in &cfg.order {
            for &(branch, predicate) in &controllers[block] {
                let spread = control[branch].max(values[predicate.0 as usize]);
                raise(&mut control[block], spread);
            }
            for instruction in &code.blocks[block].instructions {
                let result = spread(instruction, &values);
                for reg in instruction::written(instruction) {
                    let merges = definitions[reg.0 as usize] > 1 || instruction.guard.is_some();
                    let spread = match merges {
                        true if result == Spread::Lanes => Spread::Thread,
                        true => result.max(executes(instruction, control[block], &values)),
                        false => result,
                    };
                    raise(&mut values[reg.0 as usize], spread);
                }
            }
        }
    }
    let mut convergence = Convergence::Always;
    for (block, instruction) in instructions() {
        match (instruction::class(instruction), executes(instruction, control[block], &values)) {
            (Some(Class::Barrier | Class::Warp | Class::ActiveLanes), Spread::Block) => {}
            (Some(Class::Warp | Class::ActiveLanes), Spread::Warp) => convergence = Convergence::InWholeWarps,
            (Some(Class::Barrier | Class::Warp | Class::ActiveLanes), _) => return Convergence::Unknown,
            _ => {}
        }
    }
    convergence
}

fn executes(instruction: &Instruction, control: Spread, values: &[Spread]) -> Spread {
    instruction.guard.map_or(control, |guard| control.max(values[guard.predicate.0 as usize]))
}

fn spread(instruction: &Instruction, values: &[Spread]) -> Spread {
    let of = |operand: &Operand| match operand {
        Operand::Special(name) => match instruction::geometry(name) {
            Some(Geometry::Thread(0)) => Spread::Lanes,
            Some(Geometry::Thread(_)) => Spread::Warp,
            Some(_) => Spread::Block,
            None => Spread::Thread,
        },
        _ => {
            let registers = instruction::registers(std::slice::from_ref(operand));
            registers.iter().map(|reg| values[reg.0 as usize]).max().unwrap_or(Spread::Block)
        }
    };
    // Threads may load different values even from one address, if another thread stores to it.
    let carries = matches!(instruction.opcode.as_str(), "addc" | "subc" | "madc");
    if instruction::class(instruction) != Some(Class::Pure) || carries {
        return Spread::Thread;
    }
    let sources = instruction::sources(instruction);
    let widest = sources.iter().map(of).max().unwrap_or(Spread::Block);
    let is_integer = instruction.ty().is_some_and(|ty| !ty.is_float());
    let compares = |words: [&str; 4]| words.iter().any(|word| instruction.has(word));
    match (widest, instruction.opcode.as_str(), sources) {
        (Spread::Lanes, "mov", [Operand::Reg(_) | Operand::Special(_)]) => {
            if matches!(instruction.operands[0], Operand::Reg(_)) { Spread::Lanes } else { Spread::Thread }
        }
        (Spread::Lanes, "shr", [_, Operand::Int(5..)]) => Spread::Warp,
        (Spread::Lanes, "setp", [_, Operand::Int(limit)]) if is_integer => {
            let below = compares(["lt", "ge", "lo", "hs"]) && limit & 31 == 0;
            let up_to = compares(["le", "gt", "ls", "hi"]) && limit & 31 == 31;
            if below || up_to { Spread::Warp } else { Spread::Thread }
        }
        (Spread::Lanes, ..) => Spread::Thread,
        _ => widest,
    }
}

/// For each block, the branches that decide whether it runs, with their predicates.
fn controllers(code: &Code, cfg: &Cfg) -> Vec<Vec<(usize, Reg)>> {
    let mut reversed = cfg.graph.clone();
    reversed.reverse();
    let end = reversed.add_node(());
    for &block in cfg.order.iter().filter(|&&block| code.blocks[block].exit.successors().next().is_none()) {
        reversed.add_edge(end, NodeIndex::new(block), ());
    }
    let after = simple_fast(&reversed, end);
    let mut controllers = vec![Vec::new(); code.blocks.len()];
    for &branch in &cfg.order {
        let Exit::Branch { guard, taken, otherwise } = code.blocks[branch].exit else { continue };
        let meeting = after.immediate_dominator(NodeIndex::new(branch));
        for side in [taken, otherwise] {
            std::iter::successors(Some(NodeIndex::new(side)), |&block| after.immediate_dominator(block))
                .take_while(|&block| Some(block) != meeting && block != end)
                .for_each(|block| controllers[block.index()].push((branch, guard.predicate)));
        }
    }
    controllers
}
