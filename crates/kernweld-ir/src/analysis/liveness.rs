//! Which values a block needs from before it. The work is in proportion to the code and to how far its values live.

use crate::{Block, Instruction, Kernel, Value};

#[derive(Debug)]
pub struct Liveness {
    entering: Vec<Vec<Value>>,
}

impl Liveness {
    pub fn new(kernel: &Kernel) -> Liveness {
        let mut uses = Vec::new();
        for block in kernel.block_handles() {
            let inputs = kernel.body(block).flat_map(Instruction::inputs).chain(kernel[block].exit.inputs());
            let is_foreign = |value: &Value| kernel.home(*value).is_some_and(|home| home != block);
            uses.extend(inputs.filter(is_foreign).map(|value| (value, block)));
        }
        uses.sort_unstable();

        let (predecessors, mut entering) = (kernel.predecessors(), vec![Vec::new(); kernel.blocks.len()]);
        let mut pending = Vec::new();
        for (value, user) in uses {
            let home = kernel.home(value);
            pending.push(user);
            while let Some(block) = pending.pop() {
                if Some(block) != home && entering[block.index()].last() != Some(&value) {
                    entering[block.index()].push(value);
                    pending.extend(&predecessors[block.index()]);
                }
            }
        }
        Liveness { entering }
    }

    /// The values that are live where a block starts, in order. Constants and its own parameters are not among them.
    pub fn entering(&self, block: Block) -> &[Value] {
        &self.entering[block.index()]
    }
}
