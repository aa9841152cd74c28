//! Graphs: building, editing and asking about them.

mod branches;
mod edit;
mod handles;
mod query;
mod spares;

pub(crate) use branches::close_branches;
pub use branches::{Branches, open_branches};
pub use edit::{keep, release};
pub(crate) use handles::{Origin, Site, site};
pub use handles::{child_graph, graph_by_id, graph_id, graph_of, node_bits, node_from_bits, share};

use crate::Result;
use crate::error::{Lift, refuse};
use crate::operation::Stored;
use handles::Listing;
use kernweld_graph::NodeId;
use parking_lot::{Mutex, MutexGuard};
use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

pub(crate) type Dag = kernweld_graph::Dag<Stored>;

/// Something that a graph keeps alive.
pub type Kept = Arc<dyn Any + Send + Sync>;

/// Operations, and the edges that order them. A refused edit changes nothing.
///
/// With its children expanded, a graph has at most 8,388,608 nodes and 33,554,432 edges, and children nest at most 128
/// deep.
///
/// ```
/// # use kernweld::*;
/// # let device = Device::from_env()?;
/// let (values, graph) = (device.zeroed::<i32>(4)?, Graph::new());
/// let left = graph.add(&Operation::fill(values.slice(..1), 1)?, &[])?;
/// let right = graph.add(&Operation::fill(values.slice(1..2), 2)?, &[])?;
/// let both = graph.add(&Operation::copy(values.slice(2..), values.slice(..2))?, &[left, right])?;
/// assert_eq!(graph.levels()?, [vec![left, right], vec![both]]);
///
/// graph.instantiate(&device)?.launch(&device.stream()?)?;
/// assert_eq!(values.to_vec()?, [1, 2, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub struct Graph {
    state: Arc<Mutex<State>>,
    pub(crate) site: Arc<Site>,
}

/// A whole graph, with all its children.
struct State {
    dag: Arc<Dag>,
    /// The graphs in it that have handles, by path.
    sites: BTreeMap<Vec<NodeId>, Listing>,
    memory_steps: spares::MemorySteps,
    /// Held by its executable, if it has memory nodes.
    claim: Weak<()>,
}

/// A graph as it was at one moment.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub dag: Arc<Dag>,
    pub origin: Origin,
}

/// Names a node of a [`Graph`], and the same node in that graph's executables.
///
/// It prints as its number, which counts from 0 in the order that nodes were added. Errors and drawings use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    pub(crate) graph: u32,
    pub(crate) id: NodeId,
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.id.fmt(f)
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Graph {
        Graph::holding(Arc::default(), None)
    }

    /// A copy that is edited separately. Graphs that allocate or free memory cannot be cloned.
    ///
    /// ```
    /// # use kernweld::*;
    /// let graph = Graph::new();
    /// let node = graph.add(&Operation::empty(), &[])?;
    /// let clone = graph.try_clone()?;
    /// clone.remove(clone.find_clone_of(node)?)?;
    /// assert_eq!((graph.len(), clone.len()), (1, 0));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn try_clone(&self) -> Result<Graph> {
        let Snapshot { dag, origin } = self.snapshot("be cloned")?;
        Ok(Graph::holding(dag, Some(origin)))
    }

    /// The node of this graph that was cloned from `original`.
    pub fn find_clone_of(&self, original: Node) -> Result<Node> {
        let cloned = self.site.origin.is_some_and(|origin| origin.graph == original.graph && original.id < origin.next);
        if !(cloned && self.read(|dag| dag.get(original.id).is_ok())?) {
            refuse!(InvalidValue, "the graph has no clone of {original}");
        }
        Ok(self.node(original.id))
    }

    fn holding(dag: Arc<Dag>, origin: Option<Origin>) -> Graph {
        let state = State { dag, sites: BTreeMap::new(), memory_steps: Default::default(), claim: Weak::new() };
        let state = Arc::new(Mutex::new(state));
        let listing = Listing::new(Arc::downgrade(&state), None, Vec::new(), origin);
        let site = listing.0.clone();
        state.lock().sites.insert(Vec::new(), listing);
        Graph { state, site }
    }

    pub(crate) fn node(&self, id: NodeId) -> Node {
        Node { graph: self.site.id, id }
    }

    fn own(&self, node: Node) -> Result<NodeId> {
        if node.graph != self.site.id {
            refuse!(InvalidValue, "{node} belongs to another graph");
        }
        Ok(node.id)
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        let (state, Site { id, path, .. }) = (self.state.lock(), &*self.site);
        if !path.is_empty() && state.sites.get(path).is_none_or(|listing| listing.0.id != *id) {
            refuse!(InvalidValue, "the child graph has been removed from its parent");
        }
        Ok(state)
    }

    fn read<T>(&self, read: impl FnOnce(&Arc<Dag>) -> T) -> Result<T> {
        self.lock()?.dag.descend(&self.site.path).map(read).lift()
    }

    /// Its nodes and edges as they are now. Later edits copy what they change.
    pub(crate) fn dag(&self) -> Result<Arc<Dag>> {
        self.read(Arc::clone)
    }

    /// A copy for a clone or a child. `purpose` completes "the graph cannot".
    pub(crate) fn snapshot(&self, purpose: &str) -> Result<Snapshot> {
        let state = self.lock()?;
        self.forbid_memory_nodes(&state, purpose)?;
        let dag = state.dag.descend(&self.site.path).lift()?.clone();
        Ok(Snapshot { origin: Origin { graph: self.site.id, next: dag.next_id() }, dag })
    }

    /// Two runs of such a graph would share its memory.
    fn forbid_memory_nodes(&self, state: &State, purpose: &str) -> Result<()> {
        if self.site.path.is_empty() && !state.memory_steps.is_empty() {
            refuse!(Unsupported, "a graph that allocates or frees memory cannot {purpose}");
        }
        Ok(())
    }

    /// A token for a new executable to hold.
    pub(crate) fn claim(&self) -> Result<Arc<()>> {
        let (mut state, claim) = (self.lock()?, Arc::new(()));
        if self.site.path.is_empty() && !state.memory_steps.is_empty() {
            if state.claim.strong_count() > 0 {
                self.forbid_memory_nodes(&state, "have two executables at once")?;
            }
            state.claim = Arc::downgrade(&claim);
        }
        Ok(claim)
    }
}

impl Default for Graph {
    fn default() -> Graph {
        Graph::new()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Graph").field("id", &self.site.id).field("nodes", &self.len()).finish()
    }
}
