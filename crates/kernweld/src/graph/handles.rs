//! The identity of graphs. A node's handle holds its graph's id, so a stale or foreign one is always recognised.

use super::{Graph, Node, State};
use crate::Result;
use crate::error::{Lift, refuse};
use crate::operation::Action;
use kernweld_graph::NodeId;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Weak};

/// A graph that has a handle: a whole one, or a child inside one.
#[derive(Debug)]
pub(crate) struct Site {
    pub id: u32,
    /// The id of the whole graph.
    pub whole: u32,
    /// The child nodes that lead from the whole graph to this one.
    pub path: Vec<NodeId>,
    pub origin: Option<Origin>,
}

/// The graph that another was cloned from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub graph: u32,
    /// Nodes from this number up were added afterwards, to one graph or the other.
    pub next: NodeId,
}

struct Registry {
    last_id: u32,
    graphs: FxHashMap<u32, (Weak<Mutex<State>>, Arc<Site>)>,
}

static REGISTRY: RwLock<Registry> =
    RwLock::new(Registry { last_id: 0, graphs: FxHashMap::with_hasher(rustc_hash::FxBuildHasher) });

/// Keeps a site listed.
pub(super) struct Listing(pub Arc<Site>);

impl Listing {
    pub fn new(state: Weak<Mutex<State>>, whole: Option<u32>, path: Vec<NodeId>, origin: Option<Origin>) -> Listing {
        let mut registry = REGISTRY.write();
        let mut id = registry.last_id.wrapping_add(1);
        while id == 0 || registry.graphs.contains_key(&id) {
            id = id.wrapping_add(1);
        }
        registry.last_id = id;
        let site = Arc::new(Site { id, whole: whole.unwrap_or(id), path, origin });
        registry.graphs.insert(id, (state, site.clone()));
        Listing(site)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        REGISTRY.write().graphs.remove(&self.0.id);
    }
}

pub(crate) fn site(id: u32) -> Option<Arc<Site>> {
    REGISTRY.read().graphs.get(&id).map(|(_, site)| site.clone())
}

/// Another handle to the same graph.
pub fn share(graph: &Graph) -> Graph {
    Graph { state: graph.state.clone(), site: graph.site.clone() }
}

/// A number for the graph that is not 0, and is not reused until 2^32 graphs have been made.
pub fn graph_id(graph: &Graph) -> u32 {
    graph.site.id
}

/// The graph with this id, whole or child, if it still exists.
pub fn graph_by_id(id: u32) -> Option<Graph> {
    let (state, site) = REGISTRY.read().graphs.get(&id)?.clone();
    Some(Graph { state: state.upgrade()?, site })
}

/// The graph that a node is in, if both still exist.
pub fn graph_of(node: Node) -> Option<Graph> {
    graph_by_id(node.graph).filter(|graph| graph.read(|dag| dag.get(node.id).is_ok()).unwrap_or(false))
}

/// A node as one word: its graph's id in the high half, and its number in the low.
pub fn node_bits(node: Node) -> u64 {
    u64::from(node.graph) << 32 | u64::from(node.id.0)
}

/// The inverse of [`node_bits`]. Any word is safe: calls refuse a node that does not exist.
pub fn node_from_bits(bits: u64) -> Node {
    Node { graph: (bits >> 32) as u32, id: NodeId(bits as u32) }
}

/// The graph inside a child node. Editing it edits the parent, and it has the same id each time.
pub fn child_graph(graph: &Graph, node: Node) -> Result<Graph> {
    let id = graph.own(node)?;
    let mut state = graph.lock()?;
    let Action::Child(child) = state.dag.descend(&graph.site.path).and_then(|dag| dag.get(id)).lift()?.0.action()
    else {
        refuse!(InvalidValue, "{id} is not a child graph");
    };
    let (origin, path) = (child.origin, [&graph.site.path[..], &[id]].concat());
    let new =
        |path: &Vec<_>| Listing::new(Arc::downgrade(&graph.state), Some(graph.site.whole), path.clone(), Some(origin));
    let site = state.sites.entry(path).or_insert_with_key(new).0.clone();
    Ok(Graph { state: graph.state.clone(), site })
}
