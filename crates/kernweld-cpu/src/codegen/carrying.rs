//! Where each live value is when a block starts.
//!
//! One that may have been made since the thread last paused is *carried* into the block. Any other lies in its slot of the
//! frame, and is loaded where it is used. So a pause stores only what is new, and a resumption loads nothing.

use super::pauses::Pause;
use kernweld_ir::analysis::Liveness;
use kernweld_ir::{Block, Edge, Kernel, Value};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Carrying {
    /// For each block, in order, with its parameters. For one that resumes, these are stored on the way in.
    carried: Vec<Vec<Value>>,
    /// For each value that outlasts a pause.
    pub slots: FxHashMap<Value, u32>,
    pub slot_count: u32,
}

/// The first and the last block in which a value is live.
type Span = (Block, Block);

impl Carrying {
    pub fn new(code: &Kernel, pauses: &[Option<Pause>]) -> Carrying {
        let liveness = Liveness::new(code);
        let (mut carried, saved) = match pauses.iter().any(Option::is_some) {
            true => until_pauses(code, &liveness, pauses),
            false => (code.block_handles().map(|block| liveness.entering(block).to_vec()).collect(), Vec::new()),
        };
        for (values, block) in carried.iter_mut().zip(&code.blocks) {
            values.extend(&block.parameters);
            values.sort();
        }
        let (slots, slot_count) = share_slots(saved);
        Carrying { carried, slots, slot_count }
    }

    pub fn carried(&self, block: Block) -> &[Value] {
        &self.carried[block.index()]
    }

    /// Each value that an edge carries: as it is known before, and in the block that the edge leads to.
    pub fn along(&self, code: &Kernel, edge: &Edge) -> impl Iterator<Item = (Value, Value)> {
        self.carried(edge.to).iter().map(move |&value| {
            let is_parameter = code.home(value) == Some(edge.to);
            let position = is_parameter.then(|| code[edge.to].parameters.iter().position(|&it| it == value));
            (position.flatten().map_or(value, |position| edge.values[position]), value)
        })
    }
}

/// Carries each value from where it is made as far as the next pauses. Also returns those that come to one.
fn until_pauses(code: &Kernel, liveness: &Liveness, pauses: &[Option<Pause>]) -> (Vec<Vec<Value>>, Vec<(Span, Value)>) {
    let mut spans: Vec<Option<Span>> = vec![None; code.values.len()];
    for block in code.block_handles() {
        liveness.entering(block).iter().for_each(|it| spans[it.index()].get_or_insert((block, block)).1 = block);
    }
    let (mut carried, mut saved, mut pending) = (vec![Vec::new(); code.blocks.len()], Vec::new(), Vec::new());
    for (value, span) in (0..).map(Value).zip(spans).filter_map(|(value, span)| Some((value, span?))) {
        let mut is_saved = false;
        pending.extend(code.home(value));
        while let Some(block) = pending.pop() {
            for next in code[block].exit.successors() {
                let list = &mut carried[next.index()];
                if list.last() != Some(&value) && liveness.entering(next).binary_search(&value).is_ok() {
                    list.push(value);
                    is_saved |= pauses[block.index()].is_some();
                    pending.extend(pauses[block.index()].is_none().then_some(next));
                }
            }
        }
        saved.extend(is_saved.then_some((span, value)));
    }
    (carried, saved)
}

/// Gives each value a slot, which it shares with others that are live in a different span of blocks.
fn share_slots(mut saved: Vec<(Span, Value)>) -> (FxHashMap<Value, u32>, u32) {
    saved.sort_unstable();
    let (mut slot_of, mut slots) = (FxHashMap::default(), BinaryHeap::new());
    for ((first, last), value) in saved {
        let slot = match slots.peek() {
            Some(&Reverse((busy_until, slot))) if busy_until < first => {
                slots.pop();
                slot
            }
            _ => slots.len() as u32,
        };
        slots.push(Reverse((last, slot)));
        slot_of.insert(value, slot);
    }
    (slot_of, slots.len() as u32)
}
