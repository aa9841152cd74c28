//! An executable's nodes: what each does now, and what it is called.

use super::program::Inlining;
use crate::error::error;
use crate::graph::Dag;
use crate::operation::Action;
use crate::{Device, ErrorKind, Graph, Operation, Result};
use kernweld_device::{HostCall, Namer};
use kernweld_exec::Blocks;
use kernweld_graph::{Expansion, FlatGraph, FlatNode, Work};
use kernweld_inspect::recording::Control;
use parking_lot::RwLock;
use std::sync::{Arc, Weak};

/// An error lists this many nodes of a group that was launched together.
const NAMED: usize = 8;

#[derive(Clone)]
pub(crate) struct Slot {
    pub operation: Operation,
    pub enabled: bool,
}

impl Slot {
    pub fn call(&self) -> Option<&HostCall> {
        if let Action::Host(call) = self.operation.action() { Some(call) } else { None }
    }

    /// Whether it may block, if it is opaque.
    pub fn blocks(&self, device: &Device) -> Blocks {
        match self.operation.action() {
            // NVIDIA's driver has one thread for host functions.
            Action::Host(_) if device.0.backend.info().target.sm.is_some() => Blocks::InTurn,
            Action::Host(_) | Action::Wait(_) | Action::Conditional(_) => Blocks::Maybe,
            _ => Blocks::Never,
        }
    }

    pub fn lower(&self) -> FlatNode {
        if self.enabled {
            self.operation.work().map_or(FlatNode::Opaque, FlatNode::Work)
        } else {
            FlatNode::Work(Work::Empty)
        }
    }
}

/// By flat index. They have a lock of their own, because a device names nodes while a launch may be under way.
pub(crate) type Slots = RwLock<Vec<Slot>>;

/// Expands the children of `dag`, which is `graph` at some moment.
pub(crate) fn expand(graph: &Graph, dag: &Dag) -> Result<(FlatGraph, Expansion, Vec<Slot>)> {
    let (mut slots, join) = (Vec::with_capacity(dag.expanded_len()), Operation::empty());
    let expanded = kernweld_graph::expand(dag, |stored| {
        let slot = Slot { operation: stored.map_or(&join, |stored| &stored.0).clone(), enabled: true };
        slots.push_mut(slot).lower()
    });
    let (flat, expansion) = expanded.map_err(|cycle| match graph.levels() {
        Err(own_cycle) => own_cycle,
        Ok(_) => error(ErrorKind::Cycle, format!("in a child graph: {cycle}")),
    })?;
    Ok((flat, expansion, slots))
}

/// Such as `node 2/5 (kernel scale)`, for node 5 of the child graph or the body in node 2. `node` is the program's.
pub(super) fn name(inlining: &Inlining, slots: Option<&[Slot]>, node: u32) -> String {
    let path: Vec<_> = inlining.path(node).iter().map(|id| id.0.to_string()).collect();
    let operation = slots.and_then(|slots| inlining.operation(slots, node));
    format!("node {}{}", path.join("/"), operation.map_or(String::new(), |operation| format!(" ({operation})")))
}

/// It does not keep the operations alive, so once the executable is gone it gives numbers alone.
pub(super) fn namer(inlining: Arc<Inlining>, slots: Weak<Slots>) -> Namer {
    Arc::new(move |nodes| {
        let slots = slots.upgrade();
        let slots = slots.as_ref().map(|slots| slots.read_recursive());
        let slots = slots.as_ref().map(|slots| &slots[..]);
        let names: Vec<_> = nodes.iter().take(NAMED).map(|&node| name(&inlining, slots, node)).collect();
        match nodes.len() {
            0 | 1 => names.concat(),
            2..=NAMED => format!("the group of {}", names.join(", ")),
            count => format!("the group of {} and {} more", names.join(", "), count - NAMED),
        }
    })
}

pub(super) fn labeller(inlining: Arc<Inlining>, slots: Weak<Slots>) -> kernweld_exec::Labeller {
    Arc::new(move |node| {
        let operation = inlining.operation(&slots.upgrade()?.read_recursive(), node)?;
        Some(kernweld_exec::NodeLabel {
            path: inlining.path(node).iter().map(|id| id.0).collect(),
            label: operation.label().map(String::from),
            kind: if inlining.is_end(node) { Control::End.title().into() } else { operation.kind().to_string() },
            why: None,
        })
    })
}
