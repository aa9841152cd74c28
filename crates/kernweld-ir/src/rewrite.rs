//! Makes a kernel again, with a pass's changes.

use crate::analysis::Flow;
use crate::*;

/// An instruction of the old kernel, with its inputs as they are in the new one.
pub struct Visit<'a> {
    pub old: &'a Instruction,
    pub operands: Values,
    pub guard: Option<Value>,
    /// Of its results.
    pub types: &'a [Type],
}

impl Visit<'_> {
    /// Adds the instruction, with the inputs that the visit now has.
    pub fn keep(&self, builder: &mut Builder) -> Values {
        builder.emit(self.old.op.clone(), self.types, &self.operands, self.guard)
    }
}

/// `instruction` gives the results of each instruction, and `exit` closes each block. Either may add blocks of its own,
/// and use variables. The old blocks keep their handles, and come each after those that dominate it.
pub fn rewrite(
    old: &Kernel,
    mut instruction: impl FnMut(&mut Builder, Visit) -> Values,
    mut exit: impl FnMut(&mut Builder, Block, Exit),
) -> Kernel {
    let flow = Flow::new(old);
    let mut builder = Builder::new(old.header.clone()).reusing(&flow);
    let mut renamed = Renamed { old, values: vec![None; old.values.len()] };
    for block in old.block_handles().skip(1) {
        builder.block();
        for &parameter in &old[block].parameters {
            renamed.values[parameter.index()] = Some(builder.parameter(block, old.ty(parameter)));
        }
    }
    for &block in &flow.order {
        builder.switch_to(block);
        for source in old.body(block) {
            let operands = source.operands.iter().map(|&it| renamed.get(&mut builder, it)).collect();
            let guard = source.guard.map(|guard| renamed.get(&mut builder, guard));
            let types: smallvec::SmallVec<[Type; 4]> = source.results.iter().map(|&it| old.ty(it)).collect();
            let results = instruction(&mut builder, Visit { old: source, operands, guard, types: &types });
            source.results.iter().zip(results).for_each(|(old, new)| renamed.values[old.index()] = Some(new));
        }
        let mut new = old[block].exit.clone();
        if let Exit::Branch(condition, _) = &mut new {
            *condition = renamed.get(&mut builder, *condition);
        }
        new.edges_mut()
            .iter_mut()
            .flat_map(|edge| &mut edge.values)
            .for_each(|it| *it = renamed.get(&mut builder, *it));
        exit(&mut builder, block, new);
    }
    builder.finish()
}

struct Renamed<'a> {
    old: &'a Kernel,
    values: Vec<Option<Value>>,
}

impl Renamed<'_> {
    fn get(&mut self, builder: &mut Builder, value: Value) -> Value {
        *self.values[value.index()].get_or_insert_with(|| match self.old[value] {
            ValueData { ty, definition: Definition::Constant(bits) } => builder.literal(ty, bits),
            ValueData { ty, .. } => builder.undefined(ty),
        })
    }
}
