//! The order in which a warp takes a kernel's blocks: each after all that lead to it, and each loop in one piece.
//!
//! Lanes that are behind always go first, so lanes that part meet again at the first block that both reach.

use crate::codegen::effects;
use crate::codegen::flow::Flow;
use kernweld_ptx::Instruction;

#[derive(Clone, Copy)]
pub struct Step {
    pub block: usize,
    /// For a loop's header, the step after the loop's last block, where lanes wait to go round again.
    pub latch: Option<usize>,
}

pub struct Order {
    pub steps: Vec<Step>,
    /// For each block.
    positions: Vec<usize>,
    /// For each block: lanes that come to it only exit.
    pub is_idle: Vec<bool>,
    /// For each block: lanes may go from it to a warp's collective, with no barrier on the way.
    pub may_collect: Vec<bool>,
}

fn is_barrier(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.as_str(), "bar" | "barrier") && !instruction.has("warp")
}

fn reverse_postorder(flow: &Flow) -> Vec<usize> {
    let (mut order, mut is_seen, mut stack) = (Vec::new(), vec![false; flow.blocks.len()], vec![0]);
    while let Some(&block) = stack.last() {
        is_seen[block] = true;
        // Taking the later successor first keeps to the order of the text.
        match flow.blocks[block].successors.iter().filter(|&&next| !is_seen[next]).max() {
            Some(&next) => stack.push(next),
            None => order.extend(stack.pop()),
        }
    }
    order.reverse();
    order
}

impl Order {
    pub fn new(flow: &Flow, predecessors: &[Vec<usize>]) -> Result<Order, String> {
        const DEEPEST: usize = 16;
        let (blocks, order) = (&flow.blocks, reverse_postorder(flow));
        let mut ranks = vec![0; blocks.len()];
        order.iter().enumerate().for_each(|(rank, &block)| ranks[block] = rank);
        // A block's key is the ranks of the headers around it, and then its own.
        let (mut keys, mut latches) = (vec![Vec::new(); blocks.len()], Vec::new());
        for (rank, &header) in order.iter().enumerate() {
            keys[header].push(rank);
            let mut pending: Vec<_> = predecessors[header].iter().copied().filter(|&it| ranks[it] >= rank).collect();
            if !pending.is_empty() {
                latches.push(([&keys[header][..], &[usize::MAX]].concat(), header));
            }
            while let Some(block) = pending.pop() {
                if ranks[block] < rank || keys[block].len() > DEEPEST {
                    return Err("it has a loop with two ways in, or one that lies too deep".into());
                }
                if keys[block].last() != Some(&rank) {
                    keys[block].push(rank);
                    pending.extend(&predecessors[block]);
                }
            }
        }
        let mut all: Vec<_> = keys.into_iter().zip(0..).chain(latches).collect();
        all.sort_unstable();
        let (mut steps, mut positions) = (Vec::<Step>::new(), vec![0; blocks.len()]);
        for (position, (key, block)) in all.into_iter().enumerate() {
            match key.last() {
                Some(&usize::MAX) => steps[positions[block]].latch = Some(position),
                _ => positions[block] = position,
            }
            steps.push(Step { block, latch: None });
        }

        let mut is_idle = vec![false; blocks.len()];
        for &index in order.iter().rev() {
            let block = &blocks[index];
            is_idle[index] = block.instructions.is_empty() && block.successors.iter().all(|&next| is_idle[next]);
        }
        let first_wait = |block: usize| blocks[block].instructions.iter().find(|it| effects::waits(it));
        let mut may_collect = vec![false; blocks.len()];
        let mut pending: Vec<_> =
            (0..blocks.len()).filter(|&it| first_wait(it).is_some_and(|it| !is_barrier(it))).collect();
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut may_collect[block], true) {
                pending.extend(predecessors[block].iter().filter(|&&before| first_wait(before).is_none()));
            }
        }
        Ok(Order { steps, positions, is_idle, may_collect })
    }

    /// The step at which lanes wait that go from one step to a block.
    pub fn target(&self, from: usize, block: usize) -> usize {
        let position = self.positions[block];
        self.steps[position].latch.filter(|_| position <= from).unwrap_or(position)
    }
}
