//! Orders in which a graph's nodes can run.

use crate::{Dag, NodeId, Payload};

/// A graph has no order, because of a cycle through this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the graph has a cycle through {0}: remove one of its edges")]
pub struct Cycle(pub NodeId);

impl<T: Payload> Dag<T> {
    /// Every node after its dependencies, and otherwise in the order that they were added.
    pub fn topological_order(&self) -> Result<Vec<NodeId>, Cycle> {
        let mut waiting = vec![0u32; self.slots()];
        for (id, _) in self.nodes() {
            waiting[self.slot(id)] = self.dependencies(id).count() as u32;
        }
        let mut order = Vec::with_capacity(self.len());
        let mut ready = Vec::new();
        for (reached, _) in self.nodes() {
            if waiting[self.slot(reached)] == 0 {
                ready.push(reached);
            }
            while let Some(id) = ready.pop() {
                order.push(id);
                for next in self.dependents(id) {
                    let count = &mut waiting[self.slot(next)];
                    *count -= 1;
                    // A later node is picked up when the scan reaches it.
                    if *count == 0 && next < reached {
                        ready.push(next);
                    }
                }
            }
        }
        if order.len() < self.len() { Err(self.cycle_among(waiting)) } else { Ok(order) }
    }

    /// A node that still waits has a dependency that still waits, so walking back from one must come round.
    fn cycle_among(&self, waiting: Vec<u32>) -> Cycle {
        let stuck = |id: &NodeId| waiting[self.slot(*id)] > 0;
        let mut visited = vec![false; self.slots()];
        let mut id = self.nodes().map(|(id, _)| id).find(stuck).expect("a node is left over");
        while !std::mem::replace(&mut visited[self.slot(id)], true) {
            id = self.dependencies(id).find(stuck).expect("it waits for something");
        }
        Cycle(id)
    }

    /// The nodes grouped by the length of the longest path that leads to them, each group in the order of adding.
    pub fn levels(&self) -> Result<Vec<Vec<NodeId>>, Cycle> {
        let mut level = vec![0; self.slots()];
        for id in self.topological_order()? {
            level[self.slot(id)] = self.dependencies(id).map(|before| level[self.slot(before)] + 1).max().unwrap_or(0);
        }
        let mut levels = Vec::new();
        for (id, _) in self.nodes() {
            let level = level[self.slot(id)];
            levels.resize_with(levels.len().max(level + 1), Vec::new);
            levels[level].push(id);
        }
        Ok(levels)
    }

    /// Tells whether a node is one of `ends`, or has a path to one.
    pub fn leads_to(&self, ends: impl IntoIterator<Item = NodeId>) -> impl Fn(NodeId) -> bool {
        let mut reached = vec![false; self.slots()];
        let mut pending: Vec<_> = ends.into_iter().filter(|&id| self.get(id).is_ok()).collect();
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut reached[self.slot(id)], true) {
                pending.extend(self.dependencies(id));
            }
        }
        move |id| self.get(id).is_ok() && reached[self.slot(id)]
    }
}
