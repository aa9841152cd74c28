//! What an executable needs besides when our own runtime has instantiated its graph.

use super::{Executable, discard};
use crate::snapshot::Snapshot;
use crate::{Blocks, Branchings, Engine, Labeller, LoadedKernel};
use kernweld_device::{HostCall, HostCalls, Namer, Result};
use kernweld_graph::{FlatGraph, FlatNode, KernelId, Temporary};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A graph, and what the runtime knows of its opaque nodes.
pub struct OwnGraph {
    pub graph: FlatGraph,
    pub kernels: BTreeMap<KernelId, LoadedKernel>,
    /// For each node, what it calls if it is a host node. Empty if none is.
    pub calls: Vec<Option<HostCall>>,
    /// For each node that is opaque, whether it may block. Empty if all may.
    pub opaque_blocks: Arc<[Blocks]>,
    /// Its if and while nodes, each with one body. One that is nested is ordered with all the rest of its body.
    pub branchings: Branchings,
    pub temporaries: Vec<Temporary>,
}

impl Executable {
    /// `labeller` gives the paths and labels that explanations, traces and recordings show.
    pub fn own(engine: &Arc<Engine>, own: OwnGraph, namer: Namer, labeller: Labeller) -> Result<Executable> {
        let OwnGraph { graph, kernels, calls, opaque_blocks, branchings, temporaries } = own;
        let calls: Option<HostCalls> = (engine.device.prebuilds_calls() && !calls.is_empty()).then(|| calls.into());
        let callers = calls.iter().flat_map(|calls| calls.iter().map(Option::is_some)).collect();
        let mut state = Snapshot::new(engine, graph, kernels, namer);
        state.set_branchings(branchings);
        let state =
            Snapshot { labeller: Some(labeller), callers, opaque_blocks, temporaries: temporaries.into(), ..state };
        Ok(Executable { calls, ..Executable::of(state)? })
    }

    /// Says what the graph now allocates and frees again. Once that has changed, plans no longer rely on it.
    pub fn set_temporaries(&mut self, temporaries: &[Temporary]) {
        if !self.state.temporaries.is_empty() && *self.state.temporaries != *temporaries {
            (self.state.temporaries, self.routine) = (Arc::default(), None);
            self.versions.drain(..).for_each(|version| discard(Some(version)));
        }
    }

    /// Takes the place of another executable: its next launch waits for that one's last.
    pub fn succeed(&mut self, earlier: &mut Executable) {
        self.order = std::mem::take(&mut earlier.order);
        self.recorder = std::mem::take(&mut earlier.recorder);
    }

    /// Each outermost if or while as a device sees it: its first marker, and its edges and namer, which count from there.
    pub fn conditionals(&self) -> impl Iterator<Item = (u32, FlatGraph, &Namer)> {
        self.state.outermost.iter().map(|(&first, namer)| {
            let mut edges = FlatGraph::default();
            for node in self.state.branchings[&first].span() {
                let inside = self.graph().dependencies(node).iter().filter_map(|before| before.checked_sub(first));
                edges.push(FlatNode::Opaque, inside);
            }
            (first, edges, namer)
        })
    }
}
