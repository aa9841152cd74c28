//! Orders each block so that few vectors are live at once. A warp's value fills four of the 16 registers, so the order in
//! which they were written, each operation on the whole warp, would spill nearly all of them.
//!
//! A value with one use waits for it, together with those that it is made from, if that keeps no more than one other
//! vector alive. A load never passes a store, a call or a barrier, and in code that polls memory it does not move at all.

use super::Instruction;
use crate::codegen::vector::ir::{Class, End, Function, Op, Val, Vals};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// The processor overlaps the work of different lanes only if it lies close together.
const LONGEST_WAIT: usize = 16;

#[derive(Default)]
struct Tree {
    code: Vec<Val>,
    /// The vectors that it needs and does not make.
    inputs: Vals,
}

fn count_uses(function: &Function, needed: &[bool]) -> Vec<u32> {
    let mut uses = vec![0; function.nodes.len()];
    for block in function.order.iter().map(|&block| &function.blocks[block]) {
        for &value in block.code.iter().filter(|value| needed[value.0 as usize]) {
            function[value].args.iter().for_each(|used| uses[used.0 as usize] += 1);
        }
        if let End::Jump(_, args) = &block.end {
            args.iter().for_each(|used| uses[used.0 as usize] += 1);
        }
    }
    uses
}

type Waiting = IndexMap<Val, Tree, FxBuildHasher>;

/// Has an instruction read its last argument from memory, if that is a load which is waiting for it.
fn absorb_load(function: &mut Function, waiting: &mut Waiting, value: Val) {
    let node = &function[value];
    if let Op::Avx2(Instruction::Compute { opcode, immediate, offset: None }) = node.op
        && let [_, .., last] = node.args[..]
        && let Op::LoadLanes(4 | 8, offset) = function[last].op
        && waiting.swap_remove(&last).is_some()
    {
        let (base, node) = (function[last].args[0], &mut function.nodes[value.0 as usize]);
        node.op = Op::Avx2(Instruction::Compute { opcode, immediate, offset: Some(offset) });
        *node.args.last_mut().expect("it has a last") = base;
    }
}

fn release(waiting: &mut Waiting, code: &mut Vec<Val>) {
    waiting.sort_keys();
    code.extend(waiting.drain(..).flat_map(|(_, tree)| tree.code));
}

pub fn schedule(function: &mut Function) {
    let needed = function.needed();
    let uses = count_uses(function, &needed);
    for block in function.order.clone() {
        let (mut code, mut waiting) = (Vec::new(), Waiting::default());
        for value in std::mem::take(&mut function.blocks[block].code).into_iter().filter(|it| needed[it.0 as usize]) {
            if function[value].op.class().is_none() {
                release(&mut waiting, &mut code);
            }
            absorb_load(function, &mut waiting, value);
            let (op, mut tree) = (function[value].op, Tree::default());
            for &argument in &function[value].args {
                let made_by = function[argument].op;
                if let Some(part) = waiting.swap_remove(&argument) {
                    tree.code.extend(part.code);
                    tree.inputs.extend(part.inputs);
                } else if made_by.class() == Some(Class::Vector) && !made_by.floats() {
                    tree.inputs.push(argument);
                }
            }
            tree.code.push(value);
            tree.inputs.dedup();
            let may_move = op.class() == Some(Class::Vector) && (function.has_free_loads || !op.has_effect());
            if may_move && uses[value.0 as usize] == 1 && tree.inputs.len() <= 1 && tree.code.len() < LONGEST_WAIT {
                waiting.insert(value, tree);
            } else {
                code.extend(tree.code);
            }
        }
        release(&mut waiting, &mut code);
        function.blocks[block].code = code;
    }
}
