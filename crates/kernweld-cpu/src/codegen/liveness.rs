//! Where each register's value is when a block starts.
//!
//! A live register that may have been written since the thread last suspended is *carried* into the block as an SSA
//! value. Any other lies in its slot of the frame, and is loaded where it is used. So a suspension stores only what has
//! changed, and a resumption loads nothing.

use super::effects::{self, Call};
use super::flow::{Block, End, Flow};
use kernweld_ptx::{Body, Instruction, Reg};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Liveness {
    /// For each block. For one that resumes, these are stored on the way in.
    pub carried: Vec<Vec<Reg>>,
    pub predecessors: Vec<Vec<usize>>,
    /// For each register that outlasts a suspension.
    pub slot: Vec<Option<u32>>,
    pub slots: u32,
}

/// The carry flag is one more register.
pub fn carry(body: &Body) -> Reg {
    Reg(body.registers.len() as u32)
}

/// The blocks that write a register, and those that read it before writing it; each in order.
#[derive(Clone, Default)]
struct Mentions {
    writers: Vec<usize>,
    readers: Vec<usize>,
}

struct Scan {
    mentions: Vec<Mentions>,
    carry: Reg,
    block: usize,
}

impl Scan {
    fn read(&mut self, register: Reg) {
        let Mentions { writers, readers } = &mut self.mentions[register.0 as usize];
        if writers.last() != Some(&self.block) && readers.last() != Some(&self.block) {
            readers.push(self.block);
        }
    }

    fn write(&mut self, register: Reg) {
        let writers = &mut self.mentions[register.0 as usize].writers;
        if writers.last() != Some(&self.block) {
            writers.push(self.block);
        }
    }

    fn sources(&mut self, instruction: &Instruction) {
        effects::each_register(effects::sides(instruction).1, |register| self.read(register));
        if effects::reads_carry(instruction) {
            self.read(self.carry);
        }
    }

    fn results(&mut self, instruction: &Instruction) {
        effects::each_register(effects::sides(instruction).0, |register| self.write(register));
        if instruction.has("cc") {
            self.write(self.carry);
        }
    }

    fn block(&mut self, block: &Block) {
        if let Some(instruction) = block.finishes {
            // A call is made again each time that the thread resumes inside it.
            if let Some(call) = Call::of(instruction) {
                effects::each_register(std::slice::from_ref(call.callee), |register| self.read(register));
            }
            self.results(instruction);
        }
        for instruction in &block.instructions {
            self.sources(instruction);
            self.results(instruction);
        }
        match block.end {
            End::Branch(guard) => self.read(guard.predicate),
            End::Switch(instruction) | End::Begin(instruction) => self.sources(instruction),
            End::Jump | End::Return | End::Exit | End::Yield | End::Step => {}
        }
        self.block += 1;
    }
}

impl Liveness {
    pub fn new(body: &Body, flow: &Flow) -> Liveness {
        let blocks = &flow.blocks;
        let mut scan =
            Scan { mentions: vec![Mentions::default(); body.registers.len() + 1], carry: carry(body), block: 0 };
        let mut predecessors = vec![Vec::new(); blocks.len()];
        for (index, block) in blocks.iter().enumerate() {
            scan.block(block);
            block.successors.iter().for_each(|&successor| predecessors[successor].push(index));
        }
        let reached_from = last_ancestors(&predecessors);

        let mut carried = vec![Vec::new(); blocks.len()];
        let mut saved = Vec::new();
        // Each holds the last register for which it was true of a block, so nothing is cleared between registers.
        let [mut writes, mut live, mut carries] = [(); 3].map(|()| vec![None; blocks.len()]);
        for (register, Mentions { mut writers, mut readers }) in (0..).map(Reg).zip(scan.mentions) {
            let Some(&first_writer) = writers.first().filter(|_| !readers.is_empty()) else { continue };
            let this = Some(register);
            writers.iter().for_each(|&block| writes[block] = this);
            let (mut first, mut last) = (usize::MAX, 0);
            while let Some(block) = readers.pop() {
                // A register that is only written under a guard would otherwise be live from the top of the function.
                if reached_from[block] >= first_writer && std::mem::replace(&mut live[block], this) != this {
                    (first, last) = (first.min(block), last.max(block));
                    readers.extend(predecessors[block].iter().filter(|&&before| writes[before] != this));
                }
            }
            let mut is_saved = false;
            while let Some(block) = writers.pop() {
                for &next in &blocks[block].successors {
                    if live[next] == this && std::mem::replace(&mut carries[next], this) != this {
                        carried[next].push(register);
                        is_saved |= blocks[next].resumes;
                        writers.extend((!blocks[next].resumes).then_some(next));
                    }
                }
            }
            saved.extend(is_saved.then_some((first, last, register)));
        }
        let (slot, slots) = share_slots(saved, body.registers.len() + 1);
        Liveness { carried, predecessors, slot, slots }
    }
}

/// For each block, a bound on the last block from which it can be reached: itself, or the end of the loops around it.
fn last_ancestors(predecessors: &[Vec<usize>]) -> Vec<usize> {
    let mut bounds = Vec::with_capacity(predecessors.len());
    let mut end = 0;
    for (block, before) in predecessors.iter().enumerate() {
        end = before.iter().copied().fold(end.max(block), usize::max);
        if end == block {
            bounds.resize(block + 1, end);
        }
    }
    bounds
}

/// Gives each register a slot, which it shares with others that are live in a different span of blocks.
fn share_slots(mut spans: Vec<(usize, usize, Reg)>, registers: usize) -> (Vec<Option<u32>>, u32) {
    spans.sort_unstable();
    let mut slot_of = vec![None; registers];
    let mut slots = BinaryHeap::new();
    for (first, last, register) in spans {
        let slot = match slots.peek() {
            Some(&Reverse((busy_until, slot))) if busy_until < first => {
                slots.pop();
                slot
            }
            _ => slots.len() as u32,
        };
        slots.push(Reverse((last, slot)));
        slot_of[register.0 as usize] = Some(slot);
    }
    (slot_of, slots.len() as u32)
}
