//! If and while nodes whose bodies are filled in after the node is added, as CUDA's are.
//!
//! Until the graph is instantiated, such a node is a child that holds one more child for each body. So bodies are edited,
//! captured into and cloned as any child is.

use super::{Dag, Graph, Kept};
use crate::error::Lift;
use crate::operation::{Action, Stored, annotate, note};
use crate::{Device, Operation, Result};
use kernweld_device::Condition;
use kernweld_graph::{NodeId, Payload};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Until there has been one, no graph is searched.
static ARE_USED: AtomicBool = AtomicBool::new(false);

/// What decides whether each body runs.
pub struct Branches {
    /// Where the words lie.
    pub device: Device,
    /// One for each body.
    pub conditions: Vec<Condition>,
    /// Runs when the node is reached, before any condition is read.
    pub on_arrival: Option<Operation>,
    /// Runs at the start of each launch of the whole graph.
    pub on_launch: Option<Operation>,
}

/// A node with empty bodies, which are the graphs of its child's nodes.
///
/// # Safety
/// `words` keeps the conditions' words live.
pub unsafe fn open_branches(branches: Branches, words: &Kept) -> Result<Operation> {
    ARE_USED.store(true, Relaxed);
    let (holder, mut last) = (Graph::new(), None);
    for _ in &branches.conditions {
        last = Some(holder.add(&Operation::child(&Graph::new())?, last.as_slice())?);
    }
    super::keep(&holder, words)?;
    Ok(annotate(Operation::child(&holder)?, Arc::new(branches)))
}

/// `dag` as it is to run: with an if or a while for each body that was open.
pub(crate) fn close_branches(mut dag: Arc<Dag>) -> Result<Arc<Dag>> {
    if ARE_USED.load(Relaxed) {
        let mut on_launch = Vec::new();
        close_within(&mut dag, &mut on_launch)?;
        put_first(&mut dag, &on_launch)?;
    }
    Ok(dag)
}

fn close_within(dag: &mut Arc<Dag>, on_launch: &mut Vec<Operation>) -> Result<()> {
    let children = dag.nodes().filter_map(|(id, stored)| Some((id, stored.0.clone(), stored.child()?.clone())));
    for (id, mut operation, open) in children.collect::<Vec<_>>() {
        let mut closed = open.clone();
        close_within(&mut closed, on_launch)?;
        if let Some(branches) = note(&operation).and_then(|note| note.downcast_ref::<Branches>()) {
            branches.close(&mut closed)?;
            let is_new = |reset: &&Operation| !on_launch.iter().any(|other| Arc::ptr_eq(&other.0, &reset.0));
            let reset = branches.on_launch.as_ref().filter(is_new).cloned();
            on_launch.extend(reset);
            Arc::make_mut(&mut operation.0).note = None;
        }
        if !Arc::ptr_eq(&closed, &open) {
            if let Action::Child(child) = &mut Arc::make_mut(&mut operation.0).action {
                child.dag = closed;
            }
            replace(dag, id, operation)?;
        }
    }
    Ok(())
}

impl Branches {
    fn close(&self, holder: &mut Arc<Dag>) -> Result<()> {
        let bodies = holder.nodes().filter_map(|(id, stored)| Some((id, stored.child()?.clone())));
        for ((id, body), &condition) in bodies.collect::<Vec<_>>().into_iter().zip(&self.conditions) {
            replace(holder, id, Operation::conditional(&self.device, condition, &Graph::holding(body, None))?)?;
        }
        put_first(holder, self.on_arrival.as_slice())
    }
}

fn replace(dag: &mut Arc<Dag>, id: NodeId, operation: Operation) -> Result<()> {
    dag.edit(&[], |mut dag| dag.replace(id, Stored(operation)).map(drop)).lift()
}

fn put_first(dag: &mut Arc<Dag>, operations: &[Operation]) -> Result<()> {
    operations.iter().try_for_each(|operation| {
        let roots: Vec<_> = dag.roots().collect();
        let added = dag.edit(&[], |mut dag| {
            let first = dag.add(Stored(operation.clone()), &[])?;
            dag.add_edges(&roots.iter().map(|&root| (first, root)).collect::<Vec<_>>())
        });
        added.lift()
    })
}
