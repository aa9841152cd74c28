//! Checks a kernel at its plain launches. Nothing fuses those yet, so this only measures how much is lifted and proven.

use super::Prover;
use crate::snapshot::Snapshot;
use crate::{Engine, KernelSummary, LoadedKernel};
use kernweld_device::{Queue, Result};
use kernweld_graph::{FlatGraph, FlatNode, KernelId, Launch, Work};
use std::sync::Arc;

pub struct SingleKernel {
    state: Snapshot,
    prover: Option<Prover>,
}

impl SingleKernel {
    /// The name that its launches give it.
    pub const ID: KernelId = KernelId(0);

    pub fn new(engine: &Arc<Engine>, kernel: LoadedKernel) -> SingleKernel {
        let namer = Arc::new(|_: &[u32]| String::new());
        let state = Snapshot::new(engine, FlatGraph::default(), [(Self::ID, kernel)].into(), namer);
        SingleKernel { prover: Prover::new(&state), state }
    }

    /// Counts a launch, and says whether [`SingleKernel::launch`] is to make it.
    pub fn is_due(&mut self) -> bool {
        self.prover.as_mut().is_some_and(|prover| {
            prover.permit(&self.state);
            prover.is_due(&self.state)
        })
    }

    /// # Safety
    /// The memory that the launch touches stays live until it has run.
    pub unsafe fn launch(&mut self, queue: &Arc<dyn Queue>, launch: Launch) -> Result<()> {
        let mut graph = FlatGraph::default();
        graph.push(FlatNode::Work(Work::Kernel(launch)), []);
        self.state.graph = Arc::new(graph);
        let prover = self.prover.as_mut().expect("it was due");
        // SAFETY: the caller's promise.
        unsafe { prover.launch(&self.state, queue, &mut |_, _| unreachable!("no node is opaque")) }
    }

    pub fn summary(&self) -> KernelSummary {
        self.state.kernels[&Self::ID].source.summary(&self.state.engine, Vec::new())
    }
}
