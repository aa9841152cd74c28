//! Which updates a plan survives.

use kernweld_graph::FlatNode;

#[derive(Clone, Debug, Default)]
pub struct Guards {}

impl Guards {
    /// Whether the plan stays right when `node`, which was `compiled` when the plan was made, becomes `new`. If so, the
    /// new values are written into `arena`, a copy of the plan's; if not, `arena` is unchanged.
    pub fn rebind(&self, _node: u32, compiled: &FlatNode, new: &FlatNode, _arena: &mut [u8]) -> bool {
        compiled == new
    }
}
