//! A graph with its children expanded: what an executable holds and the compiler reads.

use crate::Work;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FlatNode {
    Work(Work),
    /// Something that only the runtime can run, such as a host callback or an event. It may touch any memory and may
    /// block, so it keeps all its edges.
    Opaque,
}

/// Nodes in a topological order: a node's dependencies all have lower indices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlatGraph {
    pub nodes: Vec<FlatNode>,
    ends: Vec<u32>,
    dependencies: Vec<u32>,
}

impl FlatGraph {
    /// Appends a node that runs after `dependencies`, which are distinct earlier nodes, and returns its index.
    pub fn push(&mut self, node: FlatNode, dependencies: impl IntoIterator<Item = u32>) -> u32 {
        let index = self.nodes.len() as u32;
        self.nodes.push(node);
        self.dependencies.extend(dependencies);
        self.ends.push(self.dependencies.len() as u32);
        debug_assert!(self.dependencies(index).iter().all(|&before| before < index));
        index
    }

    pub fn dependencies(&self, node: u32) -> &[u32] {
        let start = node.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.dependencies[start as usize..self.ends[node as usize] as usize]
    }
}
