//! Cuts a function's blocks wherever its thread may stop to let others run.

use kernweld_ir::program::{Function, ProgramOp};
use kernweld_ir::{Access, Block, BlockData, Class, Definition, Edge, Exit, Inst, Instruction, Op, Order, Space};

/// Why a block ends. It jumps to the next block, to which nothing else leads, and the thread resumes there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// Lets whoever it may be waiting for run. A loop that succeeds at once, as an uncontended lock does, never yields.
    Yield,
    /// Waits for the lanes of the warp that are behind.
    Step,
    /// Its last instruction only begins, and has no results. The next block's first gives them, and has no operands.
    Wait,
}

/// Whether a thread waits here for other threads, or for time to pass.
pub fn waits(instruction: &Instruction) -> bool {
    matches!(instruction.op.class(), Class::Barrier | Class::Warp) || instruction.op == Op::Program(ProgramOp::Sleep)
}

/// Whether a warp's threads should take this access in step. Older code exchanges values within a warp through volatile
/// memory and nothing else.
pub fn keeps_step(instruction: &Instruction) -> bool {
    matches!(instruction.op.access(), Some(Access { order: Order::Volatile, space, .. }) if space != Space::Local)
}

struct Cutter {
    function: Function,
    /// The blocks so far, in their new order, with their pauses.
    placed: Vec<(Block, Option<Pause>)>,
}

/// The function with more blocks, and for each of those its pause. It yields on the edges that `spins` lists.
pub fn cut(
    function: &Function,
    spins: &[(Block, Block)],
    steps: impl Fn(&Instruction) -> bool,
    waits: impl Fn(&Instruction) -> bool,
) -> (Function, Vec<Option<Pause>>) {
    let (old, mut cutter) = (&function.code, Cutter { function: function.clone(), placed: Vec::new() });
    for block in old.block_handles() {
        cutter.placed.push((block, None));
        cutter.current().body.clear();
        for &inst in &old[block].body {
            if steps(&old[inst]) {
                cutter.pause(Pause::Step);
            }
            cutter.current().body.push(inst);
            if waits(&old[inst]) {
                cutter.pause(Pause::Wait);
                cutter.finish(inst);
            }
        }
        let (last, mut exit) = (cutter.last(), old[block].exit.clone());
        for edge in exit.edges_mut().iter_mut().filter(|edge| spins.contains(&(block, edge.to))) {
            let onward = std::mem::replace(edge, cutter.open().into());
            cutter.pause(Pause::Yield);
            cutter.current().exit = Exit::Jump(onward);
        }
        cutter.function.code.blocks[last.index()].exit = exit;
    }
    let (order, pauses): (Vec<_>, _) = cutter.placed.into_iter().unzip();
    cutter.function.code.reorder(&order);
    (cutter.function, pauses)
}

impl Cutter {
    fn last(&self) -> Block {
        self.placed[self.placed.len() - 1].0
    }

    fn current(&mut self) -> &mut BlockData {
        let last = self.last();
        &mut self.function.code.blocks[last.index()]
    }

    fn open(&mut self) -> Block {
        let blocks = &mut self.function.code.blocks;
        self.placed.push((Block(blocks.len() as u32), None));
        blocks.push(BlockData::default());
        self.last()
    }

    fn pause(&mut self, pause: Pause) {
        let (at, from, next) = (self.placed.len() - 1, self.last(), self.open());
        self.placed[at].1 = Some(pause);
        self.function.code.blocks[from.index()].exit = Exit::Jump(Edge::from(next));
    }

    /// Moves an instruction's results to a new one in the current block.
    fn finish(&mut self, begun: Inst) {
        let Function { code, origins, .. } = &mut self.function;
        let (inst, first) = (Inst(code.instructions.len() as u32), &mut code.instructions[begun.index()]);
        let results = std::mem::take(&mut first.results);
        results.iter().for_each(|result| code.values[result.index()].definition = Definition::Result(inst));
        let second = Instruction { operands: Default::default(), results, ..first.clone() };
        code.instructions.push(second);
        origins.push(origins[begun.index()]);
        self.current().body.push(inst);
    }
}
