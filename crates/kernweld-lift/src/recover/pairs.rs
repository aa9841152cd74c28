//! Makes one 64-bit value of two block parameters, or of two words of a load, that are used as its halves.
//!
//! The words stay, as the halves of the new value, so every use of them is still right.

use kernweld_ir::analysis::Flow;
use kernweld_ir::*;
use rustc_hash::FxHashSet;

/// Says whether there were any.
pub fn join(kernel: &mut Kernel) -> bool {
    let flow = Flow::new(kernel);
    let packs = kernel.code().filter(|it| it.op == Op::Pack && kernel.ty(it.results[0]) == Type::B64);
    let mut pending: Vec<[Value; 2]> = packs.map(|pack| [pack.operands[0], pack.operands[1]]).collect();
    pending.reverse();
    let (mut taken, mut parameters, mut loads) = (FxHashSet::default(), Vec::new(), Vec::new());
    while let Some(words @ [low, high]) = pending.pop() {
        if low == high || words.iter().any(|word| taken.contains(word)) {
            continue;
        }
        if let Some(passed) = passed(kernel, &flow, words) {
            taken.extend(words);
            parameters.push(words);
            pending.extend(passed);
        } else if let Definition::Result(inst) = kernel[low].definition
            && matches!(kernel[inst].op, Op::Load(_))
            && kernel[inst].results.chunks(2).any(|pair| pair == words)
        {
            taken.extend(kernel[inst].results.iter().copied());
            loads.push(inst);
        }
    }
    parameters.into_iter().for_each(|words| join_parameters(kernel, &flow, words));
    loads.iter().for_each(|&load| join_results(kernel, load));
    !taken.is_empty()
}

/// What each edge gives two parameters of one block.
pub fn passed(kernel: &Kernel, flow: &Flow, words: [Value; 2]) -> Option<Vec<[Value; 2]>> {
    let (block, [low, high]) = positions(kernel, words)?;
    let pair = |&from: &Block| Some([kernel.passed(from, block, low)?, kernel.passed(from, block, high)?]);
    flow.predecessors(block).iter().map(pair).collect()
}

fn positions(kernel: &Kernel, [low, high]: [Value; 2]) -> Option<(Block, [usize; 2])> {
    let Definition::Parameter(block) = kernel[low].definition else { return None };
    let position = |word| kernel[block].parameters.iter().position(|&it| it == word);
    Some((block, [position(low)?, position(high)?]))
}

fn new_wide(kernel: &mut Kernel, definition: Definition) -> Value {
    kernel.values.push(ValueData { ty: Type::B64, definition });
    Value(kernel.values.len() as u32 - 1)
}

/// Makes `result` that of a new instruction, at `position` in the block.
fn define(kernel: &mut Kernel, result: Value, op: Op, operands: &[Value], (block, position): (Block, usize)) {
    let inst = Inst(kernel.instructions.len() as u32);
    kernel.instructions.push(Instruction {
        op,
        operands: operands.into(),
        results: super::one(result),
        guard: None,
        block,
    });
    kernel.values[result.index()].definition = Definition::Result(inst);
    kernel.blocks[block.index()].body.insert(position, inst);
}

fn define_halves(kernel: &mut Kernel, [low, high]: [Value; 2], wide: Value, place: (Block, usize)) {
    define(kernel, low, Op::Truncate, &[wide], place);
    define(kernel, high, Op::High, &[wide], place);
}

fn join_parameters(kernel: &mut Kernel, flow: &Flow, words: [Value; 2]) {
    let Some((block, [low, high])) = positions(kernel, words) else { return };
    for &from in flow.predecessors(block) {
        let given: Values = [low, high].into_iter().flat_map(|position| kernel.passed(from, block, position)).collect();
        let (wide, end) = (new_wide(kernel, Definition::Undefined), kernel[from].body.len());
        define(kernel, wide, Op::Pack, &given, (from, end));
        for edge in kernel.blocks[from.index()].exit.edges_mut().iter_mut().filter(|edge| edge.to == block) {
            edge.values[low] = wide;
            edge.values.remove(high);
        }
    }
    let wide = new_wide(kernel, Definition::Parameter(block));
    let parameters = &mut kernel.blocks[block.index()].parameters;
    parameters[low] = wide;
    parameters.remove(high);
    define_halves(kernel, words, wide, (block, 0));
}

fn join_results(kernel: &mut Kernel, load: Inst) {
    let (block, words) = (kernel[load].block, std::mem::take(&mut kernel.instructions[load.index()].results));
    let after = kernel[block].body.iter().position(|&inst| inst == load).map_or(0, |position| position + 1);
    for pair in words.chunks(2) {
        let wide = new_wide(kernel, Definition::Result(load));
        kernel.instructions[load.index()].results.push(wide);
        define_halves(kernel, [pair[0], pair[1]], wide, (block, after));
    }
}
