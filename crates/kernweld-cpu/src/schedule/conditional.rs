//! If and while. A queue runs one by putting the steps of its body at its own front.

use super::dag::{Dag, Snapshot};
use kernweld_device::{Condition, Conditional, KernelRef, Namer, Prebuilt, Result, Stage, Work};
use std::sync::Arc;

#[derive(Clone)]
pub struct Branch {
    pub condition: Condition,
    pub body: Arc<[Part]>,
}

#[derive(Clone)]
pub enum Part {
    Dag(Snapshot),
    Branch(Branch),
}

impl Branch {
    pub fn new(Conditional { condition, body }: Conditional, namer: &Namer) -> Result<Branch> {
        let part = |stage| match stage {
            Stage::Commands(commands) => Dag::new(commands, namer.clone()).map(|dag| Part::Dag(dag.snapshot())),
            Stage::Conditional(inner) => Branch::new(inner, namer).map(Part::Branch),
        };
        Ok(Branch { condition, body: body.into_iter().map(part).collect::<Result<_>>()? })
    }

    /// # Safety
    /// The condition's memory is live.
    pub(super) unsafe fn is_taken(&self) -> bool {
        // SAFETY: the caller's promise. The host or another queue may be writing it.
        unsafe { (self.condition.address as *const u32).read_volatile() != 0 }
    }
}

impl Prebuilt for Branch {
    fn update(&self, _: u32, _: &Work<KernelRef>) -> Result<bool> {
        Ok(false)
    }
}
