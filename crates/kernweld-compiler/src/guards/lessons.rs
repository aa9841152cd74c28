//! What to take less for granted in the next compile, after updates have broken a plan.

use super::{Binding, Kind, Leeway, Locate, is_same_kind, is_same_shape};
use crate::Plan;
use kernweld_graph::{FlatGraph, FlatNode, Work};
use std::collections::BTreeSet;

/// A node that is reshaped is fused with no other. That pays at once only for up to one node in this many.
const FEW_NODES: usize = 4;

/// What is expected to change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lessons {
    /// As (node, byte offset of a 4-byte word of its arguments); a fill's value is word 0. They are taken to have any
    /// value, and get a place of their own in the arena.
    pub varying: BTreeSet<(u32, u32)>,
    /// Nodes that are to run as they are, in their order, so that all but their kernel may change.
    pub reshaped: BTreeSet<u32>,
    /// A node that a pass had pinned has changed, so none is to be pinned again.
    pub forbids_pins: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// A state may be a transient one, or one of a few that each deserve a plan, so pointers stay known.
    Lenient,
    /// Plans keep being lost, so all that lost this one is given up.
    Strict,
}

impl Lessons {
    /// Adds what differs between the graph that `plan` was `compiled` for and the graph `now`, and says what lost it.
    pub fn learn(
        &mut self,
        plan: &Plan,
        [compiled, now]: [&FlatGraph; 2],
        locate: Locate,
        blame: Blame,
    ) -> Option<String> {
        let (guards, mut binding, mut reshaped) = (&plan.guards, Binding::new(plan), self.reshaped.clone());
        for (node, (old, new)) in (0..).zip(compiled.nodes.iter().zip(&now.nodes)).filter(|it| it.1.0 != it.1.1) {
            binding.note(guards, node, old, new);
            let (FlatNode::Work(old), FlatNode::Work(new)) = (old, new) else { continue };
            match guards.leeway.get(node as usize) {
                Some(Leeway::Inputs) if is_same_shape(old, new) => {
                    let inputs = guards.inputs.get(node).iter().zip(&binding.shifts[guards.inputs.indices(node)]);
                    let changed = inputs.filter(|(input, shift)| **shift != 0 && input.kind == Kind::Number);
                    self.varying.extend(changed.map(|(input, _)| (node, input.offset.into())));
                }
                Some(Leeway::Inputs) if is_same_kind(old, new) => _ = reshaped.insert(node),
                Some(Leeway::None) if is_same_kind(old, new) && blame == Blame::Strict => _ = reshaped.insert(node),
                Some(Leeway::Pinned) => self.forbids_pins = true,
                _ => {}
            }
        }
        if blame == Blame::Strict {
            for (node, offset) in culprits(plan, &mut binding, locate) {
                match now.nodes[node as usize] {
                    FlatNode::Work(Work::Kernel(_)) => _ = self.varying.insert((node, offset)),
                    _ => _ = reshaped.insert(node),
                }
            }
        }
        if blame == Blame::Strict || reshaped.len() * FEW_NODES <= now.nodes.len() {
            self.reshaped = reshaped;
        }
        binding.objection(guards, locate)
    }
}

/// The pointers to give up, as (node, offset): among the groups in trouble those that are awkward, or else all that moved.
fn culprits(plan: &Plan, binding: &mut Binding, locate: Locate) -> Vec<(u32, u32)> {
    let guards = &plan.guards;
    let troubled: BTreeSet<u32> = binding.troubled(guards, locate).into_iter().map(|it| it.0).collect();
    let (mut awkward, mut moved) = (Vec::new(), Vec::new());
    for node in 0..guards.leeway.len() as u32 {
        for (input, &shift) in guards.inputs.get(node).iter().zip(&binding.shifts[guards.inputs.indices(node)]) {
            let is_involved = troubled.contains(&input.group) || input.group == 0 && shift != 0;
            match input.kind {
                Kind::Awkward if is_involved => awkward.push((node, input.offset.into())),
                Kind::Pointer if is_involved && shift != 0 => moved.push((node, input.offset.into())),
                _ => {}
            }
        }
    }
    if awkward.is_empty() { moved } else { awkward }
}
