//! The bodies of if and while nodes. Each outermost one has plans of its own, which the device launches as a whole.

use super::update::set_work;
use super::{Executable, Slot, State, nodes};
use crate::error::Lift;
use crate::operation::{Action, Conditional};
use crate::{Device, Operation, Result};
use kernweld_exec::{Body, LoadedKernel};
use kernweld_graph::{FlatGraph, KernelId, NodeId};
use std::collections::BTreeMap;
use std::sync::Arc;

/// `path` leads to the if or while node.
pub(super) fn instantiate(device: &Device, node: &Conditional, path: Vec<NodeId>) -> Result<kernweld_exec::Executable> {
    let mut kernels = BTreeMap::new();
    let body = describe(node, path, &mut kernels);
    kernweld_exec::Executable::conditional(&device.0.engine, body, kernels).lift()
}

fn describe(node: &Conditional, path: Vec<NodeId>, kernels: &mut BTreeMap<KernelId, LoadedKernel>) -> Body {
    let (mut graph, mut nested) = (FlatGraph::clone(&node.flat), Vec::new());
    for (flat, slot) in (0..).zip(&*node.slots.read()) {
        graph.nodes[flat as usize] = slot.lower();
        match slot.operation.action() {
            Action::Kernel(kernel, launch) => _ = kernels.insert(launch.kernel, kernel.entry().loaded.clone()),
            Action::Conditional(inner) => {
                nested.push(describe(inner, [&path[..], &node.expansion.path(flat)].concat(), kernels))
            }
            _ => {}
        }
    }
    let namer = nodes::namer(path, node.expansion.clone(), Arc::downgrade(&node.slots));
    Body { condition: node.condition, graph, namer, nested }
}

/// Whether plans for `old` can be updated node by node to run `new`.
fn differs_only_in_work(old: &Conditional, new: &Conditional) -> bool {
    let ([old_flat, new_flat], nodes) = ([&old.flat, &new.flat], old.flat.nodes.len());
    (old.condition.address, old.depth, new.depth, nodes) == (new.condition.address, 1, 1, new_flat.nodes.len())
        && (0..nodes as u32).all(|node| old_flat.dependencies(node) == new_flat.dependencies(node))
}

impl Executable {
    /// Gives the if and while nodes among `changes` their new bodies, or changes nothing.
    pub(super) fn follow_bodies(&self, state: &mut State, slots: &[Slot], changes: &[(u32, &Operation)]) -> Result<()> {
        let (mut updated, mut replaced) = (Vec::new(), Vec::new());
        for &(flat, operation) in changes {
            match (slots[flat as usize].operation.action(), operation.action()) {
                (Action::Conditional(old), Action::Conditional(new)) if !Arc::ptr_eq(old, new) => {
                    if differs_only_in_work(old, new) {
                        updated.push((flat, new));
                    } else {
                        replaced.push((flat, instantiate(&self.device, new, self.expansion.path(flat))?));
                    }
                }
                _ => {}
            }
        }
        state.bodies.extend(replaced);
        for (flat, new) in updated {
            let plans = state.bodies.get_mut(&flat).expect("every if and while has plans");
            (0..).zip(&*new.slots.read()).for_each(|(node, slot)| set_work(plans, node, slot));
        }
        Ok(())
    }
}
