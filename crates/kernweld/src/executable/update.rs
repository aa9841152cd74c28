//! Changing an executable. What an update replaces is dropped after the locks are let go.

use super::{Executable, Leftovers, Slot, State, gather_kept, has_pageable_result, memory_steps, program};
use crate::error::{error, refuse};
use crate::graph::{Dag, close_branches, site};
use crate::operation::{Action, Stored};
use crate::{Error, ErrorKind, Graph, Node, Operation, OperationKind, Result};
use kernweld_graph::{Mismatch, NodeId, Payload, Place, Reason, Scope};
use std::sync::Arc;

impl Executable {
    /// Gives a node another operation of the same kind, from the next launch on. The graph is not affected.
    ///
    /// A fill of several rows keeps its size, and a child graph keeps its shape. An if or while node may get any body.
    pub fn set(&self, node: Node, operation: &Operation) -> Result<()> {
        let flat = match (self.place(node)?, operation.action()) {
            ((Place::Flat(flat), _), _) => flat,
            ((Place::Child(scope), Some(old)), Action::Child(new)) => {
                let refusal = |Mismatch { cause, .. }| error(ErrorKind::InvalidValue, format!("in {node}: {cause}"));
                return self.replace_graph(scope, old, &*close_branches(new.dag.clone())?, refusal);
            }
            _ => refuse!(InvalidValue, "{node} is a child graph, and cannot become: {operation}"),
        };
        if matches!(operation.action(), Action::Memory(_)) {
            refuse!(Unsupported, "a node that allocates or frees memory changes only with its whole graph");
        }
        let mut state = self.state.lock();
        if let Err((_, cause)) = self.may_replace(&self.slots.read()[flat as usize].operation, operation) {
            refuse!(InvalidValue, "{node}: {cause}");
        }
        self.follow_bodies(&mut state, &[(flat, operation)])?;
        let mut slots = self.slots.write();
        let _old = state.replace(flat, &mut slots[flat as usize], operation);
        drop((slots, state));
        Ok(())
    }

    /// Gives every node the operation of its counterpart in `graph`, which has the same nodes and edges.
    ///
    /// Nodes are paired in the order that they were added or, failing that, in the order that they run. Beyond what
    /// [`set`](Executable::set) requires, a copy keeps its direction between host and device. Disabled nodes stay so,
    /// and the nodes of the first graph go on naming the executable's.
    pub fn update(&self, graph: &Graph) -> Result<()> {
        let new = close_branches(graph.dag()?)?;
        self.replace_graph(Scope::WHOLE, &self.shape, &new, |Mismatch { reason, node, cause }| {
            let kind = match reason {
                Reason::Topology => ErrorKind::TopologyChanged,
                Reason::NodeKind => ErrorKind::KindChanged,
                Reason::Parameters => ErrorKind::ParametersChanged,
            };
            error(kind, format!("the graph cannot update the executable: {cause}")).at(node.map(|id| graph.node(id)))
        })
    }

    /// A disabled kernel, copy or fill only orders its neighbours.
    pub fn set_enabled(&self, node: Node, enabled: bool) -> Result<()> {
        let flat = self.switchable(node)?;
        let (mut state, mut slots) = (self.state.lock(), self.slots.write());
        let slot = &mut slots[flat as usize];
        slot.enabled = enabled;
        state.apply(flat, slot);
        Ok(())
    }

    /// Whether a kernel, copy or fill is enabled.
    pub fn is_enabled(&self, node: Node) -> Result<bool> {
        let flat = self.switchable(node)?;
        Ok(self.slots.read()[flat as usize].enabled)
    }

    fn switchable(&self, node: Node) -> Result<u32> {
        use OperationKind::{Copy, Fill, Kernel};
        match self.place(node)?.0 {
            Place::Flat(flat) if matches!(self.slots.read()[flat as usize].operation.kind(), Kernel | Copy | Fill) => {
                Ok(flat)
            }
            _ => refuse!(InvalidValue, "{node} is not a kernel, copy or fill, so it is always enabled"),
        }
    }

    /// What became of a node, and the graph in it if it is a child.
    pub(super) fn place(&self, node: Node) -> Result<(Place, Option<&Dag>)> {
        let step = |(place, dag): (Place, Option<_>), &id: &NodeId| {
            let (Place::Child(scope), dag): (_, &Dag) = (place, dag?) else { return None };
            Some((self.expansion.place(scope, dag, id)?, dag.get(id).ok()?.child().map(|child| &**child)))
        };
        let whole = (Place::Child(Scope::WHOLE), Some(&*self.shape));
        let graph = if node.graph == self.source.id {
            Some(whole)
        } else {
            let site = site(node.graph).filter(|site| site.whole == self.source.whole);
            site.and_then(|site| site.path.strip_prefix(&self.source.path[..])?.iter().try_fold(whole, step))
        };
        let Some(found) = graph.and_then(|graph| step(graph, &node.id)) else {
            refuse!(InvalidValue, "{node} was not in the graph when the executable was made");
        };
        Ok(found)
    }

    fn may_replace(&self, old: &Operation, new: &Operation) -> Result<(), (Reason, String)> {
        if old.kind() != new.kind() {
            return Err((Reason::NodeKind, format!("its kind would change from {} to {}", old.kind(), new.kind())));
        }
        if let (Action::Fill(old), Action::Fill(new)) = (old.action(), new.action())
            && (old.extent.rows > 1 || old.extent.slices > 1)
            && (old.extent, old.element_bytes) != (new.extent, new.element_bytes)
        {
            return Err((Reason::Parameters, "a fill of several rows cannot change its size".into()));
        }
        new.check_device(&self.device).map_err(|refusal| (Reason::Parameters, refusal.to_string()))
    }

    fn replace_graph(&self, scope: Scope, old: &Dag, new: &Dag, refusal: impl FnOnce(Mismatch) -> Error) -> Result<()> {
        let (mut state, slots) = (self.state.lock(), self.slots.read());
        let direction = |operation: &Operation| match operation.action() {
            Action::Copy { to, from, .. } => Some((to.is_host(), from.is_host())),
            _ => None,
        };
        let fits = |flat: u32, Stored(new): &Stored| {
            let old = &slots[flat as usize].operation;
            self.may_replace(old, new)?;
            if scope == Scope::WHOLE && direction(old) != direction(new) {
                return Err((Reason::Parameters, "a copy cannot change its direction".into()));
            }
            Ok(())
        };
        let pairs = kernweld_graph::pair(&self.expansion, scope, old, new, &fits).map_err(refusal)?;
        let changes: Vec<_> = pairs.into_iter().map(|(flat, Stored(new))| (flat, new)).collect();
        drop(slots);
        self.follow_bodies(&mut state, &changes)?;

        let mut slots = self.slots.write();
        let replace = |(flat, new): (u32, _)| state.replace(flat, &mut slots[flat as usize], new);
        let _old: Vec<_> = changes.into_iter().map(replace).collect();
        let kept = state.kept.extract_if(.., |(kept_for, _)| scope == Scope::WHOLE || *kept_for == scope).collect();
        gather_kept(new, scope, &mut state.kept);
        let steps = if state.memory_steps.is_empty() { Vec::new() } else { memory_steps(&slots) };
        if !steps.is_empty() {
            let temporaries = program::temporaries((0..).map(|flat| state.inlining.start(flat)).zip(&*slots));
            state.plans.set_temporaries(&temporaries);
        }
        let memory_steps = std::mem::replace(&mut state.memory_steps, steps);
        let _leftovers = Leftovers { lane: state.last_lane.clone(), kept, memory_steps };
        drop((slots, state));
        Ok(())
    }
}

impl State {
    /// Returns the operation that the node had.
    pub(super) fn replace(&mut self, flat: u32, slot: &mut Slot, operation: &Operation) -> Operation {
        let old = std::mem::replace(&mut slot.operation, operation.clone());
        if Arc::ptr_eq(&old.0, &operation.0) {
            return old;
        }
        self.users = None;
        self.launches.change(&self.ledger, |conduct| operation.add_conduct(conduct));
        self.pageable_results += usize::from(has_pageable_result(operation));
        self.pageable_results -= usize::from(has_pageable_result(&old));
        self.apply(flat, slot);
        old
    }

    fn apply(&mut self, flat: u32, slot: &Slot) {
        self.watch.include(flat, &slot.operation);
        program::set_work(&mut self.plans, self.inlining.start(flat), slot);
    }
}
