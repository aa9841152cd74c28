//! What rounds of calls need of executables.

use super::Executable;
use crate::proof::Prover;
use crate::rounds::Outline;
use crate::snapshot::Snapshot;
use crate::version::Version;
use crate::{Engine, LoadedKernel};
use kernweld_device::{Namer, Result};
use kernweld_graph::{FlatGraph, FlatNode, KernelId};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How far an executable is from running as fast as it will.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ripeness {
    /// Other threads are at work on it, which launches would not hasten.
    Compiling,
    /// It needs launches, in which to load, check or time its plans.
    Untuned,
    Ripe,
}

impl Executable {
    /// It calls no device.
    pub fn ripeness(&mut self) -> Ripeness {
        self.versions.iter_mut().for_each(|version| version.receive(&self.state, false));
        if self.versions.iter().any(Version::has_job) || !self.prover.iter().all(Prover::is_prepared) {
            return Ripeness::Compiling;
        }
        let is_ripe = |it: &Version| it.is_fruitless() || it.is_settled(&self.state) && self.unfused_since.is_none();
        if self.versions.first().map_or(self.recompile.is_none(), is_ripe) { Ripeness::Ripe } else { Ripeness::Untuned }
    }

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
