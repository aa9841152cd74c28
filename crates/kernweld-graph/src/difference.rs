//! Pairs the nodes of two graphs of one shape, for updating an executable from a whole graph.

use crate::{Dag, Expansion, NodeId, Payload, Place, Scope};

/// Why a graph cannot update an executable. These are HIP's reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Topology,
    NodeKind,
    Parameters,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub reason: Reason,
    /// The node of the new graph that does not fit, or the child node that holds it.
    pub node: Option<NodeId>,
    pub cause: String,
}

/// Each flat node that came from a node of `old`, with the node of `new` that takes its place. `old` is the graph of
/// `scope`. `fits` is asked about each such pair.
///
/// Nodes are paired in the order that they were added. If that fails, the outermost are paired in the order that they run.
pub fn pair<'a, T: Payload>(
    expansion: &Expansion,
    scope: Scope,
    old: &Dag<T>,
    new: &'a Dag<T>,
    fits: &impl Fn(u32, &T) -> Result<(), (Reason, String)>,
) -> Result<Vec<(u32, &'a T)>, Mismatch> {
    if old.len() != new.len() {
        let cause = format!("the graph has {} nodes in place of {}", new.len(), old.len());
        return Err(Mismatch { reason: Reason::Topology, node: None, cause });
    }
    let in_order = |olds: &[NodeId], news: &[NodeId]| {
        let mut partner = vec![NodeId(0); old.slots()];
        olds.iter().zip(news).for_each(|(&was, &now)| partner[old.slot(was)] = now);
        let mut pairs = Vec::with_capacity(new.len());
        for (&was, &now) in olds.iter().zip(news) {
            let refuse = |(reason, cause)| Mismatch { reason, node: Some(now), cause: format!("{now}: {cause}") };
            let payload = new.payload(now);
            match (expansion.place(scope, old, was), old.payload(was).child(), payload.child()) {
                (Some(Place::Flat(flat)), _, None) => {
                    fits(flat, payload).map_err(refuse)?;
                    pairs.push((flat, payload));
                }
                (Some(Place::Child(inner)), Some(old), Some(new)) => {
                    let inside = pair(expansion, inner, old, new, fits);
                    pairs.extend(inside.map_err(|inside| refuse((inside.reason, inside.cause)))?);
                }
                _ => return Err(refuse((Reason::NodeKind, "only a child graph can replace a child graph".into()))),
            }
            let same_count = old.dependencies(was).count() == new.dependencies(now).count();
            if !same_count || !old.dependencies(was).all(|before| new.has_edge(partner[old.slot(before)], now)) {
                return Err(refuse((Reason::Topology, "its dependencies have changed".into())));
            }
        }
        Ok(pairs)
    };
    let as_added = |dag: &Dag<T>| dag.nodes().map(|(id, _)| id).collect::<Vec<_>>();
    in_order(&as_added(old), &as_added(new)).or_else(|mismatch| {
        // A second try at every level of nesting would take exponential time.
        if scope == Scope::WHOLE
            && let (Ok(olds), Ok(news)) = (old.topological_order(), new.topological_order())
        {
            return in_order(&olds, &news).or(Err(mismatch));
        }
        Err(mismatch)
    })
}
