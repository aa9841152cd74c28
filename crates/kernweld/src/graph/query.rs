//! Asking about a graph. Nodes and edges are listed in the order that they were added.

use super::{Dag, Graph, Node};
use crate::error::{Lift, error};
use crate::{ErrorKind, Operation, Result};
use kernweld_graph::{NodeId, dot};

impl Graph {
    /// How many nodes it has. A child graph counts as one.
    pub fn len(&self) -> usize {
        self.list(|dag| dag.len())
    }

    /// Whether it has no nodes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its nodes, in the order that they were added.
    pub fn nodes(&self) -> Vec<Node> {
        self.list(|dag| self.named(dag.nodes().map(|(id, _)| id)))
    }

    /// Its edges as (earlier, later), in the order that they were added.
    pub fn edges(&self) -> Vec<(Node, Node)> {
        self.list(|dag| dag.edges().into_iter().map(|(from, to)| (self.node(from), self.node(to))).collect())
    }

    /// The nodes that depend on nothing.
    pub fn roots(&self) -> Vec<Node> {
        self.list(|dag| self.named(dag.roots()))
    }

    /// The nodes that nothing depends on.
    pub fn leaves(&self) -> Vec<Node> {
        self.list(|dag| self.named(dag.leaves()))
    }

    /// The nodes that `node` has an edge from.
    pub fn dependencies(&self, node: Node) -> Result<Vec<Node>> {
        let id = self.own(node)?;
        self.read(|dag| dag.get(id).map(|_| self.named(dag.dependencies(id))))?.lift()
    }

    /// The nodes that `node` has an edge to.
    pub fn dependents(&self, node: Node) -> Result<Vec<Node>> {
        let id = self.own(node)?;
        self.read(|dag| dag.get(id).map(|_| self.named(dag.dependents(id))))?.lift()
    }

    /// What a node does.
    pub fn operation(&self, node: Node) -> Result<Operation> {
        let id = self.own(node)?;
        self.read(|dag| dag.get(id).map(|stored| stored.0.clone()))?.lift()
    }

    /// The nodes grouped by the longest path that leads to them: first the roots, and last those that end a longest
    /// path. Nodes of one level may run together.
    pub fn levels(&self) -> Result<Vec<Vec<Node>>> {
        let levels = self.read(|dag| dag.levels())?;
        let levels = levels.map_err(|cycle| error(ErrorKind::Cycle, cycle.to_string()).at(Some(self.node(cycle.0))))?;
        Ok(levels.into_iter().map(|level| self.named(level.into_iter())).collect())
    }

    /// The nodes, level by level.
    pub fn level_order(&self) -> Result<Vec<Node>> {
        Ok(self.levels()?.concat())
    }

    /// A drawing in Graphviz's DOT language, with each child inside its parent.
    pub fn to_dot(&self) -> String {
        dot::draw(&self.dag().unwrap_or_default(), None, |stored, _| stored.0.caption())
    }

    /// The tag of the first of `nodes` that is still in the graph and has no path to any of `ends`.
    pub(crate) fn first_not_leading_to(
        &self,
        ends: impl Iterator<Item = Node>,
        nodes: &[(u64, Node)],
    ) -> Result<Option<u64>> {
        self.read(|dag| {
            let leads = dag.leads_to(ends.map(|node| node.id));
            nodes.iter().find(|(_, node)| dag.get(node.id).is_ok() && !leads(node.id)).map(|&(tag, _)| tag)
        })
    }

    /// A child that has been removed from its parent lists nothing.
    fn list<T: Default>(&self, list: impl FnOnce(&Dag) -> T) -> T {
        self.read(|dag| list(dag)).unwrap_or_default()
    }

    fn named(&self, ids: impl Iterator<Item = NodeId>) -> Vec<Node> {
        ids.map(|id| self.node(id)).collect()
    }
}
