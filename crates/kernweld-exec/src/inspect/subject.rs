//! All that one compile was given, kept so that it can be asked later why its plans are as they are.

use super::names::Names;
use crate::snapshot::Snapshot;
use kernweld_compiler::apart::{self, Apart};
use kernweld_compiler::{GaveUp, Kernels, MemoryMap, Options, Plan, Strategy};

/// It holds nothing of a device's, so it may outlive its executable and its context.
pub struct Subject {
    pub(super) names: Names,
    pub(crate) kernels: Kernels,
    pub(crate) memory: MemoryMap,
    pub(crate) options: Options,
}

impl Subject {
    pub(crate) fn new(state: &Snapshot, kernels: Kernels, memory: MemoryMap, options: Options) -> Subject {
        Subject { names: Names::new(state), kernels, memory, options }
    }

    /// This takes about as long as compiling.
    pub(super) fn reasons(&self, strategy: Strategy) -> Option<Vec<Apart>> {
        apart::explain(&self.names.graph, &self.kernels, &self.memory, &self.options, strategy).ok()
    }

    pub(super) fn plan(&self, strategy: Strategy) -> Result<Option<Plan>, GaveUp> {
        let (Subject { names, kernels, memory, options }, strategies) = (self, [strategy]);
        let mut plans = kernweld_compiler::compile(&names.graph, kernels, memory, options, &strategies)?;
        Ok(plans.next().map(|(_, plan)| plan))
    }
}

impl std::fmt::Debug for Subject {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "a compile of {} nodes", self.names.graph.nodes.len())
    }
}
