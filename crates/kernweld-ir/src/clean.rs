//! Removes what a kernel does not need: unreachable and empty blocks, parameters that have one value, and dead code.
//! It leaves the blocks in reverse post-order.

use crate::analysis::Flow;
use crate::*;

pub(crate) fn clean(kernel: Kernel) -> Kernel {
    clean_keeping(kernel, has_effect)
}

/// An instruction whose results are not used stays if `has_effect` says so.
pub(crate) fn clean_keeping(mut kernel: Kernel, has_effect: fn(&Op) -> bool) -> Kernel {
    loop {
        kernel.reorder(&Flow::order_of(&kernel));
        replace_needless_parameters(&mut kernel);
        drop_dead_code(&mut kernel, has_effect);
        if !skip_empty_blocks(&mut kernel) & !join_lines(&mut kernel) {
            return kernel;
        }
    }
}

/// A parameter that is only ever given itself and one other value is that value. It is left to die.
fn replace_needless_parameters(kernel: &mut Kernel) {
    let predecessors = kernel.predecessors();
    let mut same: Vec<_> = (0..kernel.values.len() as u32).map(Value).collect();
    let resolve = |same: &[Value], mut value: Value| {
        while same[value.index()] != value {
            value = same[value.index()];
        }
        value
    };
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for block in kernel.block_handles() {
            for (position, &parameter) in kernel[block].parameters.iter().enumerate() {
                let given = predecessors[block.index()].iter().flat_map(|&from| kernel.passed(from, block, position));
                let mut others = given.map(|value| resolve(&same, value)).filter(|&value| value != parameter);
                let only = others.next().filter(|&first| others.all(|other| other == first));
                if let Some(only) = only.filter(|_| same[parameter.index()] == parameter) {
                    (same[parameter.index()], changed) = (only, true);
                }
            }
        }
    }
    let replace = |value: &mut Value| *value = resolve(&same, *value);
    for block in &mut kernel.blocks {
        for inst in &block.body {
            let instruction = &mut kernel.instructions[inst.index()];
            instruction.operands.iter_mut().chain(&mut instruction.guard).for_each(replace);
        }
        if let Exit::Branch(condition, _) = &mut block.exit {
            replace(condition);
        }
        block.exit.edges_mut().iter_mut().flat_map(|edge| &mut edge.values).for_each(replace);
    }
}

fn has_effect(op: &Op) -> bool {
    match op {
        // One that may fault still does, and is still part of the footprint.
        Op::Load(access) => access.is_strong() || op.reaches_global(),
        _ => !op.is_pure(),
    }
}

fn live_values(kernel: &Kernel, has_effect: fn(&Op) -> bool) -> Vec<bool> {
    let predecessors = kernel.predecessors();
    let mut position = vec![0; kernel.values.len()];
    for block in &kernel.blocks {
        block.parameters.iter().enumerate().for_each(|(at, parameter)| position[parameter.index()] = at);
    }
    let mut pending: Vec<_> = kernel.code().filter(|it| has_effect(&it.op)).flat_map(Instruction::inputs).collect();
    pending.extend(kernel.blocks.iter().flat_map(|block| block.exit.condition()));
    let mut is_live = vec![false; kernel.values.len()];
    while let Some(value) = pending.pop() {
        match kernel[value].definition {
            _ if std::mem::replace(&mut is_live[value.index()], true) => {}
            Definition::Result(inst) => pending.extend(kernel[inst].inputs()),
            Definition::Parameter(block) => pending.extend(
                predecessors[block.index()]
                    .iter()
                    .flat_map(|&from| kernel.passed(from, block, position[value.index()])),
            ),
            Definition::Constant(_) | Definition::Undefined => {}
        }
    }
    is_live
}

fn drop_dead_code(kernel: &mut Kernel, has_effect: fn(&Op) -> bool) {
    let is_live = live_values(kernel, has_effect);
    let keeps: Vec<Vec<_>> =
        kernel.blocks.iter().map(|block| block.parameters.iter().map(|it| is_live[it.index()]).collect()).collect();
    for block in &mut kernel.blocks {
        block.parameters.retain(|parameter| is_live[parameter.index()]);
        block.body.retain(|inst| {
            let instruction = &mut kernel.instructions[inst.index()];
            let is_used = instruction.results.iter().any(|result| is_live[result.index()]);
            if !is_used && instruction.op.class() == Class::Atomic {
                instruction.results.clear();
            }
            is_used || has_effect(&instruction.op)
        });
        for edge in block.exit.edges_mut() {
            let mut keeps = keeps[edge.to.index()].iter();
            edge.values.retain(|_| keeps.next() == Some(&true));
        }
    }
}

/// Leads edges past blocks that only jump forwards, and says whether there were any.
fn skip_empty_blocks(kernel: &mut Kernel) -> bool {
    let mut changed = false;
    for from in kernel.block_handles().rev() {
        for side in 0..kernel[from].exit.edges().len() {
            let Some(to) = kernel[from].exit.edges().get(side).map(|edge| edge.to) else { continue };
            let BlockData { parameters, body, exit: Exit::Jump(onward) } = &kernel[to] else { continue };
            if !parameters.is_empty() || !body.is_empty() || onward.to <= to {
                continue;
            }
            let onward = onward.clone();
            let exit = &mut kernel.blocks[from.index()].exit;
            match exit.edges().iter().find(|edge| edge.to == onward.to) {
                None => exit.edges_mut()[side] = onward,
                Some(other) if *other == onward => *exit = Exit::Jump(onward),
                Some(_) => continue,
            }
            changed = true;
        }
    }
    changed
}

/// Appends a block to the only one that leads to it, if that one leads nowhere else. Says whether there were any.
fn join_lines(kernel: &mut Kernel) -> bool {
    let (predecessors, mut changed) = (kernel.predecessors(), false);
    for from in kernel.block_handles() {
        while let Exit::Jump(Edge { to, ref values }) = kernel[from].exit
            && predecessors[to.index()].len() == 1
            && values.is_empty()
            && to != from
        {
            let next = std::mem::take(&mut kernel.blocks[to.index()]);
            let block = &mut kernel.blocks[from.index()];
            block.body.extend(next.body);
            (block.exit, changed) = (next.exit, true);
        }
    }
    changed
}
