//! Expands a graph's children, and maps between the result and the user's nodes.

use crate::{Cycle, Dag, FlatGraph, FlatNode, NodeId, Payload};
use smallvec::{SmallVec, smallvec};

/// One appearance of a graph in an expansion: the whole graph, or a child at one place in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope(u32);

impl Scope {
    pub const WHOLE: Scope = Scope(0);
}

/// What became of a user's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Flat(u32),
    Child(Scope),
}

/// The map between a graph and its expansion. Methods that take a graph need the one that was expanded.
#[derive(Debug, Default)]
pub struct Expansion {
    scopes: Vec<ScopeEntry>,
    /// For each scope, by node slot.
    places: Vec<Place>,
    /// For each flat node. A join has the child node that it was made for.
    origins: Vec<(Scope, NodeId)>,
}

#[derive(Debug)]
struct ScopeEntry {
    first_place: usize,
    parent: Option<(Scope, NodeId)>,
}

impl Expansion {
    /// What became of node `id` of `dag`, the graph of `scope`.
    pub fn place<T: Payload>(&self, scope: Scope, dag: &Dag<T>, id: NodeId) -> Option<Place> {
        dag.get(id).ok()?;
        Some(self.places[self.scopes[scope.0 as usize].first_place + dag.slot(id)])
    }

    /// The child nodes that lead to a flat node, and then the node itself.
    pub fn path(&self, flat: u32) -> Vec<NodeId> {
        let outwards = |&(scope, _): &(Scope, NodeId)| self.scopes[scope.0 as usize].parent;
        let steps = std::iter::successors(Some(self.origins[flat as usize]), outwards);
        let mut path: Vec<_> = steps.map(|(_, id)| id).collect();
        path.reverse();
        path
    }
}

/// Expands `dag`. `lower` is called once for each flat node, in order, with `None` for a join that is not the user's.
pub fn expand<T: Payload>(
    dag: &Dag<T>,
    lower: impl FnMut(Option<&T>) -> FlatNode,
) -> Result<(FlatGraph, Expansion), Cycle> {
    let mut expander = Expander { flat: FlatGraph::default(), map: Expansion::default(), lower };
    expander.flat.nodes.reserve_exact(dag.expanded_len());
    expander.graph(dag, None, &[])?;
    Ok((expander.flat, expander.map))
}

/// Distinct flat nodes.
type Set = SmallVec<[u32; 2]>;

struct Expander<F> {
    flat: FlatGraph,
    map: Expansion,
    lower: F,
}

impl<F> Expander<F> {
    /// Appends a graph whose roots run after `entry`, and returns its last nodes.
    fn graph<T: Payload>(&mut self, dag: &Dag<T>, parent: Option<(Scope, NodeId)>, entry: &[u32]) -> Result<Set, Cycle>
    where
        F: FnMut(Option<&T>) -> FlatNode,
    {
        let (scope, first_place) = (Scope(self.map.scopes.len() as u32), self.map.places.len());
        self.map.scopes.push(ScopeEntry { first_place, parent });
        self.map.places.resize(first_place + dag.slots(), Place::Flat(0));

        let mut exits = vec![Set::new(); dag.slots()];
        for id in dag.topological_order()? {
            let (origin, payload) = ((scope, id), dag.payload(id));
            let mut after: Set = dag.dependencies(id).flat_map(|id| exits[dag.slot(id)].iter().copied()).collect();
            if after.is_empty() {
                after.extend_from_slice(entry);
            }
            let (place, exit) = match payload.child() {
                None => {
                    let index = self.push(origin, Some(payload), after);
                    (Place::Flat(index), smallvec![index])
                }
                Some(child) => {
                    let place = Place::Child(Scope(self.map.scopes.len() as u32));
                    let entry = self.narrow(origin, after, child.roots().count());
                    let last = self.graph(child, Some(origin), &entry)?;
                    // An empty child still passes on its order, and a node of its own keeps all exits distinct.
                    let last = if last.is_empty() { smallvec![self.push(origin, None, entry)] } else { last };
                    (place, self.narrow(origin, last, dag.dependents(id).count()))
                }
            };
            self.map.places[first_place + dag.slot(id)] = place;
            exits[dag.slot(id)] = exit;
        }
        Ok(dag.leaves().flat_map(|id| std::mem::take(&mut exits[dag.slot(id)])).collect())
    }

    /// Joins `nodes`, if that takes fewer edges than linking each to each of its `followers`.
    fn narrow<T>(&mut self, origin: (Scope, NodeId), nodes: Set, followers: usize) -> Set
    where
        F: FnMut(Option<&T>) -> FlatNode,
    {
        if nodes.len() * followers > nodes.len() + followers {
            smallvec![self.push(origin, None, nodes)]
        } else {
            nodes
        }
    }

    fn push<T>(&mut self, origin: (Scope, NodeId), payload: Option<&T>, after: Set) -> u32
    where
        F: FnMut(Option<&T>) -> FlatNode,
    {
        self.map.origins.push(origin);
        self.flat.push((self.lower)(payload), after)
    }
}
