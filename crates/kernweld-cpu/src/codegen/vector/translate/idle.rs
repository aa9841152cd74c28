//! Counts what loops lose by going round for only a few lanes, so that such blocks can run a thread at a time instead.

use super::Translator;
use crate::codegen::vector::ir::{Function, Int, Op, Place, Val};
use crate::run::team::Team;
use std::mem::offset_of;

const LOSS: i32 = offset_of!(Team, loss) as i32;

impl Translator<'_> {
    /// Adds a round of `operations` to the loss, once for each lane by which `lanes` fall short of paying their way. With
    /// more lanes than that, it takes away.
    pub(super) fn count_round(&self, lanes: Val, operations: usize) {
        let (code, team) = (self.code, self.code.pure(Op::Address(Place::Team, 0), &[]));
        let short = code.int(Int::Sub, 64, code.constant(self.paying_lanes.into()), code.pure(Op::CountOnes, &[lanes]));
        let loss = code.int_by(Int::Mul, 64, short, operations as u64);
        code.effect(Op::Store(8, LOSS), &[team, code.int(Int::Add, 64, code.effect(Op::Load(8, LOSS), &[team]), loss)]);
    }
}

/// For a function whose lanes leave each loop together.
pub(super) fn stop_counting(function: &mut Function) {
    let Function { nodes, blocks, .. } = function;
    let counts = |value: &Val| {
        let node = &nodes[value.0 as usize];
        matches!(node.op, Op::Load(8, LOSS) | Op::Store(8, LOSS))
            && nodes[node.args[0].0 as usize].op == Op::Address(Place::Team, 0)
    };
    blocks.iter_mut().for_each(|block| block.code.retain(|value| !counts(value)));
}
