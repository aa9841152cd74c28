//! The steps in which a warp takes a kernel's blocks: each after all that lead to it, and each loop in one piece.
//!
//! Lanes that are behind always go first, so lanes that part meet again at the first block that both reach.

use crate::codegen::pauses;
use kernweld_ir::analysis::{Flow, Loops};
use kernweld_ir::{Block, Class, Kernel};
use rustc_hash::FxHashSet;

/// Each loop is translated several times for each time that the one around it is.
const DEEPEST: usize = 16;

#[derive(Clone, Copy)]
pub struct Step {
    pub block: Block,
    /// For a loop's header, the step after the loop's last block, where lanes wait to go round again.
    pub latch: Option<usize>,
}

pub struct Steps {
    pub all: Vec<Step>,
    /// For each block.
    positions: Vec<usize>,
    /// For each block: lanes that come to it only exit.
    pub is_idle: Vec<bool>,
    /// The blocks from which lanes may go to a warp's collective, with no barrier on the way.
    pub may_collect: FxHashSet<Block>,
}

impl Steps {
    pub fn new(code: &Kernel) -> Result<Steps, String> {
        let flow = Flow::new(code);
        let is_shallow = |loops: &Loops| loops.all.iter().all(|it| loops.around(it.header).count() <= DEEPEST);
        let loops = Loops::new(code, &flow).ok().filter(is_shallow);
        let loops = loops.ok_or("it has a loop with two ways in, or one that lies too deep")?;
        // A step's key is the ranks of the headers around it, and then its own. A latch's own is above all.
        let key = |block: Block, own: Option<u32>| {
            let headers = loops.around(block).map(|index| flow.rank(loops.all[index].header));
            let mut key: Vec<_> = own.into_iter().chain(headers).collect();
            key.reverse();
            (key, block)
        };
        let blocks = flow.order.iter().map(|&it| key(it, loops.headed_by(it).is_none().then(|| flow.rank(it))));
        let mut keys: Vec<_> = blocks.chain(loops.all.iter().map(|it| key(it.header, Some(u32::MAX)))).collect();
        keys.sort_unstable();
        let (mut all, mut positions) = (Vec::<Step>::new(), vec![0; code.blocks.len()]);
        for (position, (key, block)) in keys.into_iter().enumerate() {
            match key.last() {
                Some(&u32::MAX) => all[positions[block.index()]].latch = Some(position),
                _ => positions[block.index()] = position,
            }
            all.push(Step { block, latch: None });
        }

        let is_busy = |block: &Block| !code[*block].body.is_empty() || loops.headed_by(*block).is_some();
        let busy = flow.leading_to(code.block_handles().filter(is_busy), |_| true);
        let first_wait = |block: Block| code.body(block).find(|it| pauses::waits(it)).map(|it| it.op.class());
        let collecting = code.block_handles().filter(|&block| first_wait(block) == Some(Class::Warp));
        Ok(Steps {
            all,
            positions,
            is_idle: code.block_handles().map(|block| !busy.contains(&block)).collect(),
            may_collect: flow.leading_to(collecting, |block| first_wait(block).is_none()),
        })
    }

    /// The step at which lanes wait that go from one step to a block.
    pub fn target(&self, from: usize, block: Block) -> usize {
        let position = self.positions[block.index()];
        self.all[position].latch.filter(|_| position <= from).unwrap_or(position)
    }
}
