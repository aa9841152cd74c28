//! Finds memory that a graph has allocated and freed, for a later allocation node of the same graph.

use super::{Graph, Node, State};
use crate::memory::{GraphAllocation, Step};
use kernweld_graph::NodeId;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Arc;

/// How many of a new node's nearest ancestors are looked at, so that building a graph takes linear time.
const ANCESTORS: usize = 4096;

/// What a graph's allocation and free nodes do.
#[derive(Default)]
pub(super) struct MemorySteps {
    /// For each address, whether the last node to name it frees it.
    is_freed: FxHashMap<u64, bool>,
    /// By free node, the graph's own allocations that no node has taken again.
    spares: FxHashMap<NodeId, Arc<GraphAllocation>>,
}

impl MemorySteps {
    pub fn is_empty(&self) -> bool {
        self.is_freed.is_empty()
    }

    pub fn would_repeat(&self, step: &Step) -> bool {
        self.is_freed.get(&step.address()) == Some(&step.frees)
    }

    /// A checked device reuses nothing, so that it can tell a use after a free.
    pub fn note(&mut self, node: NodeId, step: &Step) {
        if self.is_freed.insert(step.address(), step.frees) == Some(false) && !step.is_checked() {
            self.spares.insert(node, step.allocation.clone());
        }
    }
}

impl Graph {
    /// Memory of `bytes` to twice that, which is freed before a node that depends on `after` can run.
    pub(crate) fn take_spare(&self, after: &[Node], bytes: u64) -> Option<Arc<GraphAllocation>> {
        let mut state = self.lock().ok().filter(|_| self.site.path.is_empty())?;
        let State { dag, memory_steps: MemorySteps { spares, .. }, .. } = &mut *state;
        let fits = |spare: &Arc<GraphAllocation>| (bytes..=bytes.saturating_mul(2)).contains(&spare.bytes());
        let oldest = *spares.iter().filter(|(_, spare)| fits(spare)).map(|(node, _)| node).min()?;

        let after = after.iter().map(|&node| self.own(node).ok().filter(|&id| dag.get(id).is_ok()));
        let (mut pending, mut seen) = (after.collect::<Option<VecDeque<_>>>()?, FxHashSet::default());
        while let Some(node) = pending.pop_front().filter(|_| seen.len() < ANCESTORS) {
            if spares.get(&node).is_some_and(fits) {
                return spares.remove(&node);
            }
            pending.extend(dag.dependencies(node).filter(|&earlier| earlier >= oldest && seen.insert(earlier)));
        }
        None
    }
}
