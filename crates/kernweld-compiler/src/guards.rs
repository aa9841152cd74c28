//! Which updates a plan survives.
//!
//! A plan is compiled for exactly the nodes that it was given, but for the pieces of arguments that were declared
//! varying. Those are taken to have any value, and are read from the arena.

use crate::kernel::Piece;
use crate::lower::Lowering;
use kernweld_graph::{FlatNode, Launch};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default)]
pub struct Guards {
    pub(crate) lowering: Lowering,
    /// The nodes that have varying arguments.
    pub(crate) nodes: FxHashMap<u32, NodeGuard>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeGuard {
    /// The pieces that must keep their values.
    pub fixed: Vec<Piece>,
    /// The other pieces, each with an offset in the arena at which it is kept.
    pub slots: Vec<(Piece, usize)>,
}

impl Guards {
    /// Whether the plan stays right when `node`, which was `compiled` when the plan was made, becomes `new`. If so, the
    /// new values are written into `arena`, a copy of the plan's; if not, `arena` is unchanged.
    pub fn rebind(&self, node: u32, compiled: &FlatNode, new: &FlatNode, arena: &mut [u8]) -> bool {
        let Some(guard) = self.nodes.get(&node) else { return compiled == new };
        let (Some(old), Some(new)) = (self.lowering.launch(compiled), self.lowering.launch(new)) else { return false };
        let shape =
            |launch: &Launch| (launch.kernel, launch.grid, launch.block, launch.shared_bytes, launch.attributes);
        let holds =
            shape(&old) == shape(&new) && guard.fixed.iter().all(|it| it.value(&old.args) == it.value(&new.args));
        for &(piece, offset) in guard.slots.iter().filter(|_| holds) {
            let bytes = piece.bits() as usize / 8;
            arena[offset..offset + bytes].copy_from_slice(&piece.value(&new.args).to_le_bytes()[..bytes]);
        }
        holds
    }
}
