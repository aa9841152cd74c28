//! Nodes and edges, and the edits that can be made to them. A refused edit changes nothing.

use crate::ordered::Ordered;
use crate::size::{Size, Total};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt;
use std::sync::Arc;

/// A node's number in its graph, counted from 0 as nodes are added. It is never reused, and a clone keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "node {}", self.0)
    }
}

/// What a node holds. Children are shared until one is edited, so adding or cloning one copies nothing.
pub trait Payload: Clone {
    /// What a graph holds besides its nodes.
    type Attachments: Clone + Default;

    fn child(&self) -> Option<&Arc<Dag<Self>>>;

    fn child_mut(&mut self) -> Option<&mut Arc<Dag<Self>>>;

    /// Any graph inside the node. One that is no child, such as a loop's body, counts towards the limits and is drawn,
    /// but is not expanded.
    fn contents(&self) -> Option<&Arc<Dag<Self>>> {
        self.child()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error("{0} is not in the graph")]
    NoNode(NodeId),
    #[error("{0} is not a child graph")]
    NotAChild(NodeId),
    #[error("{0} cannot depend on itself")]
    SelfEdge(NodeId),
    #[error("{1} would depend on {0} twice")]
    DuplicateEdge(NodeId, NodeId),
    #[error("{1} does not depend on {0}")]
    NoEdge(NodeId, NodeId),
    #[error("with its children expanded the graph would have {count} {what}, and the limit is {limit}")]
    TooLarge { count: u64, limit: u64, what: &'static str },
    #[error("the graph has been given 2^32 nodes or edges in its life: build a new one")]
    WornOut,
}

type Result<T> = std::result::Result<T, EditError>;

#[derive(Clone)]
struct Node<T> {
    payload: T,
    /// Both are keyed by the edge's number.
    dependencies: Ordered<NodeId>,
    dependents: Ordered<NodeId>,
}

/// A directed graph that remembers the order in which nodes and edges were added. It may hold a cycle while it is
/// being edited; whatever needs an order reports one.
#[derive(Clone)]
pub struct Dag<T: Payload> {
    nodes: Ordered<Node<T>>,
    edges: FxHashMap<(NodeId, NodeId), u32>,
    next_node: u32,
    next_edge: u32,
    total: Total,
    pub attachments: T::Attachments,
}

impl<T: Payload> Default for Dag<T> {
    fn default() -> Self {
        let (nodes, edges, total, attachments) = Default::default();
        Dag { nodes, edges, next_node: 0, next_edge: 0, total, attachments }
    }
}

impl<T: Payload> Dag<T> {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many nodes there are, counting those of children.
    pub fn expanded_len(&self) -> usize {
        self.total.size().nodes as usize
    }

    /// The number that the next node will get.
    pub fn next_id(&self) -> NodeId {
        NodeId(self.next_node)
    }

    pub fn get(&self, id: NodeId) -> Result<&T> {
        self.nodes.get(id.0).map(|node| &node.payload).ok_or(EditError::NoNode(id))
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &T)> {
        self.nodes.iter().map(|(id, node)| (NodeId(id), &node.payload))
    }

    /// Each edge as (earlier, later).
    pub fn edges(&self) -> Vec<(NodeId, NodeId)> {
        let mut edges: Vec<_> = self.edges.iter().map(|(&edge, &number)| (number, edge)).collect();
        edges.sort_unstable();
        edges.into_iter().map(|(_, edge)| edge).collect()
    }

    pub fn has_edge(&self, from: NodeId, to: NodeId) -> bool {
        self.edges.contains_key(&(from, to))
    }

    /// None, for a node that is not in the graph.
    pub fn dependencies(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes.get(id.0).into_iter().flat_map(|node| node.dependencies.iter().map(|(_, &id)| id))
    }

    /// None, for a node that is not in the graph.
    pub fn dependents(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes.get(id.0).into_iter().flat_map(|node| node.dependents.iter().map(|(_, &id)| id))
    }

    pub fn roots(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().filter(|(_, node)| node.dependencies.len() == 0).map(|(id, _)| NodeId(id))
    }

    pub fn leaves(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().filter(|(_, node)| node.dependents.len() == 0).map(|(id, _)| NodeId(id))
    }

    /// The graph that a path of child nodes leads to.
    pub fn descend<'a>(self: &'a Arc<Self>, path: &[NodeId]) -> Result<&'a Arc<Self>> {
        path.iter().try_fold(self, |dag, &id| dag.get(id)?.child().ok_or(EditError::NotAChild(id)))
    }

    /// Edits the graph that `path` leads to, first copying whatever on the way is shared.
    pub fn edit<R>(self: &mut Arc<Self>, path: &[NodeId], edit: impl FnOnce(Editor<T>) -> Result<R>) -> Result<R> {
        let inner = self.descend(path)?.total.size();
        let whole = self.total.size();
        let around = Size { nodes: whole.nodes - inner.nodes, edges: whole.edges - inner.edges, nesting: path.len() };
        Arc::make_mut(self).edit_below(path, around, edit)
    }

    fn edit_below<R>(&mut self, path: &[NodeId], around: Size, edit: impl FnOnce(Editor<T>) -> R) -> R {
        let Some((id, rest)) = path.split_first() else { return edit(Editor { dag: self, around }) };
        let payload = &mut self.nodes.get_mut(id.0).expect("the path was checked").payload;
        self.total.subtract(size_of_node(payload));
        let result = Arc::make_mut(payload.child_mut().expect("the path was checked")).edit_below(rest, around, edit);
        self.total.add(size_of_node(payload));
        result
    }

    /// A dense index for a node of this graph, below `slots()`, until a node is removed.
    pub(crate) fn slot(&self, id: NodeId) -> usize {
        self.nodes.slot(id.0).expect("the node is in the graph")
    }

    pub(crate) fn slots(&self) -> usize {
        self.nodes.slots()
    }

    pub(crate) fn payload(&self, id: NodeId) -> &T {
        self.get(id).expect("the node is in the graph")
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node<T> {
        self.nodes.get_mut(id.0).expect("the node is in the graph")
    }

    fn link(&mut self, from: NodeId, to: NodeId) {
        let number = self.next_edge;
        self.next_edge += 1;
        self.edges.insert((from, to), number);
        self.node_mut(from).dependents.push(number, to);
        self.node_mut(to).dependencies.push(number, from);
        self.total.add(Size::EDGE);
    }

    fn unlink(&mut self, from: NodeId, to: NodeId) {
        let number = self.edges.remove(&(from, to)).expect("the edge is in the graph");
        self.node_mut(from).dependents.remove(number);
        self.node_mut(to).dependencies.remove(number);
        self.total.subtract(Size::EDGE);
    }
}

fn size_of_node<T: Payload>(payload: &T) -> Size {
    match payload.contents().map(|child| child.total.size()) {
        Some(Size { nodes, edges, nesting }) => Size { nodes: nodes + 1, edges, nesting: nesting + 1 },
        None => Size { nodes: 1, edges: 0, nesting: 0 },
    }
}

fn first_repeat<E: Copy + Eq + std::hash::Hash>(elements: &[E]) -> Option<E> {
    if elements.len() < 2 {
        return None;
    }
    let mut seen = FxHashSet::default();
    elements.iter().copied().find(|&element| !seen.insert(element))
}

/// A graph that is being edited, perhaps inside others.
pub struct Editor<'a, T: Payload> {
    dag: &'a mut Dag<T>,
    /// What the graphs around it add to its size.
    around: Size,
}

impl<T: Payload> Editor<'_, T> {
    pub fn attachments(&mut self) -> &mut T::Attachments {
        &mut self.dag.attachments
    }

    pub fn add(&mut self, payload: T, after: &[NodeId]) -> Result<NodeId> {
        let id = self.dag.next_id();
        after.iter().try_for_each(|&before| self.dag.get(before).map(drop))?;
        if let Some(twice) = first_repeat(after) {
            return Err(EditError::DuplicateEdge(twice, id));
        }
        let size = size_of_node(&payload);
        self.has_room(size, after.len(), Size::default())?;
        self.dag.next_node = id.0.checked_add(1).ok_or(EditError::WornOut)?;
        self.dag.total.add(size);
        self.dag.nodes.push(id.0, Node { payload, dependencies: Ordered::default(), dependents: Ordered::default() });
        after.iter().for_each(|&before| self.dag.link(before, id));
        Ok(id)
    }

    /// Returns what the node held.
    pub fn replace(&mut self, id: NodeId, payload: T) -> Result<T> {
        let (old, new) = (size_of_node(self.dag.get(id)?), size_of_node(&payload));
        self.has_room(new, 0, old)?;
        self.dag.total.subtract(old);
        self.dag.total.add(new);
        Ok(std::mem::replace(&mut self.dag.node_mut(id).payload, payload))
    }

    /// Removes a node with its edges, and returns what it held.
    pub fn remove(&mut self, id: NodeId) -> Result<T> {
        let size = size_of_node(self.dag.get(id)?);
        let incoming = self.dag.dependencies(id).map(|from| (from, id));
        let edges: Vec<_> = incoming.chain(self.dag.dependents(id).map(|to| (id, to))).collect();
        edges.into_iter().for_each(|(from, to)| self.dag.unlink(from, to));
        self.dag.total.subtract(size);
        Ok(self.dag.nodes.remove(id.0).expect("the node was found").payload)
    }

    pub fn add_edges(&mut self, edges: &[(NodeId, NodeId)]) -> Result<()> {
        for &(from, to) in edges {
            self.dag.get(from).and(self.dag.get(to))?;
            if from == to {
                return Err(EditError::SelfEdge(from));
            }
        }
        let present = edges.iter().copied().find(|&(from, to)| self.dag.has_edge(from, to));
        if let Some((from, to)) = present.or_else(|| first_repeat(edges)) {
            return Err(EditError::DuplicateEdge(from, to));
        }
        self.has_room(Size::default(), edges.len(), Size::default())?;
        edges.iter().for_each(|&(from, to)| self.dag.link(from, to));
        Ok(())
    }

    pub fn remove_edges(&mut self, edges: &[(NodeId, NodeId)]) -> Result<()> {
        let absent = edges.iter().copied().find(|&(from, to)| !self.dag.has_edge(from, to));
        if let Some((from, to)) = absent.or_else(|| first_repeat(edges)) {
            return Err(EditError::NoEdge(from, to));
        }
        edges.iter().for_each(|&(from, to)| self.dag.unlink(from, to));
        Ok(())
    }

    fn has_room(&self, added: Size, new_edges: usize, removed: Size) -> Result<()> {
        let (now, new_edges) = (self.dag.total.size(), new_edges as u64);
        if u64::from(self.dag.next_edge) + new_edges > u32::MAX.into() {
            return Err(EditError::WornOut);
        }
        let nodes = self.around.nodes + now.nodes + added.nodes - removed.nodes;
        let edges = self.around.edges + now.edges + added.edges + new_edges - removed.edges;
        Size { nodes, edges, nesting: self.around.nesting + added.nesting }.within_limits()
    }
}
