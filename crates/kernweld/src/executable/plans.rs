//! Makes an executable's plans, and makes them anew when an if or a while gets a body of another shape.

use super::program::{self, Inlining, body_of, differs_only_in_work};
use super::{Executable, Slot, Slots, State, nodes};
use crate::error::Lift;
use crate::{Device, Operation, Result};
use kernweld_graph::{Expansion, FlatGraph};
use std::sync::Arc;

/// `slots` is what `named` holds, or is about to.
pub(super) fn make(
    device: &Device,
    (flat, expansion): (Arc<FlatGraph>, &Arc<Expansion>),
    slots: &[Slot],
    named: &Arc<Slots>,
) -> Result<(kernweld_exec::Executable, Arc<Inlining>)> {
    let (program, inlining) = program::of(device, flat, expansion, slots);
    let inlining = Arc::new(inlining);
    let namer = nodes::namer(inlining.clone(), Arc::downgrade(named));
    let labeller = nodes::labeller(inlining.clone(), Arc::downgrade(named));
    let plans = kernweld_exec::Executable::own(&device.0.engine, program, namer, labeller).lift()?;
    if let Some(checker) = &device.0.checker {
        for (marker, body, namer) in plans.conditionals() {
            checker.enter_graph(plans.graph(), plans.namer());
            checker.enter_body(&body, namer, (plans.namer(), marker));
        }
    }
    Ok((plans, inlining))
}

impl Executable {
    /// Readies the plans for the if and while nodes among `changes`, or changes nothing. It comes before `slots` is locked
    /// for the changes, since new plans may name their nodes.
    pub(super) fn follow_bodies(&self, state: &mut State, changes: &[(u32, &Operation)]) -> Result<()> {
        let Some(edges) = state.inlining.edges.clone() else { return Ok(()) };
        let slots = self.slots.read();
        let is_reshaped = |&(flat, new): &(u32, &Operation)| {
            let bodies = body_of(&slots[flat as usize].operation).zip(body_of(new));
            bodies.is_some_and(|(old, new)| !Arc::ptr_eq(old, new) && !differs_only_in_work(old, new))
        };
        if changes.iter().any(is_reshaped) {
            let mut changed = slots.clone();
            changes.iter().for_each(|&(flat, new)| changed[flat as usize].operation = new.clone());
            let (mut plans, inlining) = make(&self.device, (edges, &self.expansion), &changed, &self.slots)?;
            plans.succeed(&mut state.plans);
            (state.plans, state.inlining) = (plans, inlining);
        }
        Ok(())
    }
}
