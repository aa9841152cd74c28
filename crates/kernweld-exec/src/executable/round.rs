//! What rounds of calls need of executables.

use super::Executable;
use crate::rounds::Outline;
use crate::snapshot::Snapshot;
use crate::{Engine, LoadedKernel};
use kernweld_device::{Namer, Result};
use kernweld_graph::{FlatGraph, FlatNode, KernelId};
use std::collections::BTreeMap;
use std::sync::Arc;

impl Executable {
    /// It rises whenever a node is given other work.
    #[inline]
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The outline names each kernel by its id. Its first launch has nothing left to build.
    pub fn of_round(
        engine: &Arc<Engine>,
        outline: &Outline,
        kernels: BTreeMap<KernelId, LoadedKernel>,
        namer: Namer,
    ) -> Result<Executable> {
        let mut graph = FlatGraph::default();
        for (work, after) in &outline.nodes {
            graph.push(FlatNode::Work(work.clone().map_kernel(KernelId)), after.iter().copied());
        }
        let repeat = Some(Arc::new(outline.repeat.clone()));
        let state = Snapshot { repeat, ..Snapshot::new(engine, graph, kernels, namer) };
        let mut executable = Executable::compiled_if(outline.is_to_be_compiled, state)?;
        executable.upload().map(|()| executable)
    }
}
