//! Changing a graph. What an edit removes is dropped after the lock is let go, since that may run the program's code.

use super::{Graph, Kept, Node, State};
use crate::error::{Lift, refuse};
use crate::operation::{Action, Stored};
use crate::{Operation, OperationKind, Result};
use kernweld_graph::{EditError, Editor, NodeId};

impl Graph {
    /// Adds a node that runs after each of `after`.
    pub fn add(&self, operation: &Operation, after: &[Node]) -> Result<Node> {
        let after = after.iter().map(|&node| self.own(node)).collect::<Result<Vec<_>>>()?;
        let mut state = self.lock()?;
        let step = if let Action::Memory(step) = operation.action() { Some(step) } else { None };
        if let Some(step) = step {
            if !self.site.path.is_empty() {
                refuse!(Unsupported, "a child graph cannot allocate or free memory");
            }
            if state.memory_steps.would_repeat(step) {
                let (kind, address) = (operation.kind(), step.address());
                refuse!(InvalidValue, "the graph already has a node for the {kind} of {address:#x}");
            }
        }
        let id = self.edit(&mut state, |mut dag| dag.add(Stored(operation.clone()), &after))?;
        if let Some(step) = step {
            state.memory_steps.note(id, step);
        }
        Ok(self.node(id))
    }

    /// Gives a node another operation of the same kind. The graph's executables are not affected.
    pub fn set(&self, node: Node, operation: &Operation) -> Result<()> {
        let (kind, new) = (self.operation(node)?.kind(), operation.kind());
        if kind != new {
            refuse!(InvalidValue, "{node} is of the kind {kind:?}, and cannot become {new:?}");
        }
        if matches!(kind, OperationKind::Allocate | OperationKind::Free) {
            refuse!(Unsupported, "{node} allocates or frees memory, and cannot be changed");
        }
        let mut state = self.lock()?;
        let _old = self.edit(&mut state, |mut dag| dag.replace(node.id, Stored(operation.clone())))?;
        self.forget_children(&mut state, node.id);
        drop(state);
        Ok(())
    }

    /// Removes a node and its edges.
    pub fn remove(&self, node: Node) -> Result<()> {
        let (id, mut state) = (self.own(node)?, self.lock()?);
        self.forbid_memory_nodes(&state, "lose nodes")?;
        let _old = self.edit(&mut state, |mut dag| dag.remove(id))?;
        self.forget_children(&mut state, id);
        drop(state);
        Ok(())
    }

    /// Adds edges, each as (earlier, later). A cycle is refused only when the graph is instantiated.
    pub fn add_edges(&self, edges: &[(Node, Node)]) -> Result<()> {
        let edges = self.own_edges(edges)?;
        self.edit(&mut *self.lock()?, |mut dag| dag.add_edges(&edges))
    }

    /// Removes edges, each as (earlier, later).
    pub fn remove_edges(&self, edges: &[(Node, Node)]) -> Result<()> {
        let (edges, mut state) = (self.own_edges(edges)?, self.lock()?);
        if !edges.is_empty() {
            self.forbid_memory_nodes(&state, "lose edges")?;
        }
        self.edit(&mut state, |mut dag| dag.remove_edges(&edges))
    }

    fn own_edges(&self, edges: &[(Node, Node)]) -> Result<Vec<(NodeId, NodeId)>> {
        edges.iter().map(|&(from, to)| Ok((self.own(from)?, self.own(to)?))).collect()
    }

    fn edit<T>(&self, state: &mut State, edit: impl FnOnce(Editor<Stored>) -> Result<T, EditError>) -> Result<T> {
        state.dag.edit(&self.site.path, edit).lift()
    }

    /// Makes stale the handles to any graphs inside a node.
    fn forget_children(&self, state: &mut State, id: NodeId) {
        if state.sites.len() > 1 {
            let [first, past] = [id, NodeId(id.0 + 1)].map(|id| [&self.site.path[..], &[id]].concat());
            state.sites.extract_if(first..past, |_, _| true).for_each(drop);
        }
    }
}

/// Makes the graph keep `thing` alive. So do its later clones, parents and executables, and their launches.
pub fn keep(graph: &Graph, thing: &Kept) -> Result<()> {
    graph.edit(&mut *graph.lock()?, |mut dag| {
        dag.attachments().push(thing.clone());
        Ok(())
    })
}

/// Takes out of the graph, and returns, the kept things that are `unwanted`. That test must not use the graph.
pub fn release(graph: &Graph, unwanted: impl Fn(&Kept) -> bool) -> Result<Vec<Kept>> {
    graph.edit(&mut *graph.lock()?, |mut dag| Ok(dag.attachments().extract_if(.., |thing| unwanted(thing)).collect()))
}
