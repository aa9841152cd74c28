//! If and while: control flow that the device decides.

use super::{Action, Side};
use crate::error::refuse;
use crate::executable::{Slot, Slots, check_not_stale, expand};
use crate::graph::{Dag, close_branches};
use crate::{Device, Graph, Operation, Result};
use kernweld_device::Condition;
use kernweld_graph::{Expansion, FlatGraph};
use std::sync::Arc;

/// How deep bodies may nest, the outermost included.
const MOST_NESTING: usize = 16;

/// A condition, and a body with its children expanded.
pub(crate) struct Conditional {
    pub condition: Condition,
    /// The body as it was given, for its size, its drawing and what it keeps alive.
    pub dag: Arc<Dag>,
    /// Its edges. What its nodes do is in `slots`.
    pub flat: Arc<FlatGraph>,
    pub expansion: Arc<Expansion>,
    /// They never change.
    pub slots: Arc<Slots>,
    /// The distinct values in the body that may be addresses.
    pub addresses: Vec<u64>,
    /// How many if and while nodes nest here, this one included.
    pub depth: usize,
}

impl Conditional {
    /// The same shape with other operations.
    pub fn with(&self, condition: Condition, slots: Vec<Slot>) -> Conditional {
        let (dag, flat, expansion) = (self.dag.clone(), self.flat.clone(), self.expansion.clone());
        let (addresses, slots) = (addresses_in(&slots), Arc::new(Slots::new(slots)));
        Conditional { condition, dag, flat, expansion, slots, addresses, depth: self.depth }
    }
}

fn addresses_in(slots: &[Slot]) -> Vec<u64> {
    let mut addresses: Vec<_> = slots.iter().flat_map(|slot| slot.operation.addresses()).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

impl Operation {
    /// Like [`run_if`](Operation::run_if), with the address of the condition's 32-bit word.
    ///
    /// # Safety
    /// See [raw operations](Operation#raw-operations).
    pub unsafe fn raw_if(device: &Device, condition: u64, body: &Graph) -> Result<Operation> {
        Operation::conditional(device, Condition { address: condition, repeats: false }, body)
    }

    /// Like [`run_while`](Operation::run_while), with the address of the condition's 32-bit word.
    ///
    /// # Safety
    /// See [raw operations](Operation#raw-operations).
    pub unsafe fn raw_while(device: &Device, condition: u64, body: &Graph) -> Result<Operation> {
        Operation::conditional(device, Condition { address: condition, repeats: true }, body)
    }

    /// The caller sees to it that the condition's word is live.
    pub(crate) fn conditional(device: &Device, condition: Condition, body: &Graph) -> Result<Operation> {
        let address = condition.address;
        if !address.is_multiple_of(4)
            || Side::of(device, address..address.saturating_add(4), "condition")? == Side::Pageable
        {
            refuse!(InvalidValue, "a condition is an aligned 32-bit word in an allocation, and {address:#x} is not");
        }
        let dag = close_branches(body.snapshot("be the body of an if or a while")?.dag)?;
        let (flat, expansion, slots) = expand(body, &dag)?;
        let mut depth = 1;
        for (node, Slot { operation, .. }) in (0..).zip(&slots) {
            operation.check_device(device).and_then(|()| check_not_stale(device, operation))?;
            let refused = match operation.action() {
                Action::Conditional(inner) => {
                    depth = depth.max(inner.depth + 1);
                    continue;
                }
                Action::Copy { to: Side::Pageable, .. } | Action::Copy { from: Side::Pageable, .. } => {
                    "copies ordinary host memory: pin that"
                }
                Action::Host(_) | Action::Record(_) | Action::Wait(_) => "needs the host: move it out of the body",
                _ => continue,
            };
            let node = expansion.path(node)[0];
            refuse!(
                Unsupported,
                "the body of an if or a while runs on the device, and its {node} ({operation}) {refused}"
            );
        }
        if depth > MOST_NESTING {
            refuse!(TooLarge, "if and while nodes would nest {depth} deep, and the limit is {MOST_NESTING}");
        }
        let (addresses, slots) = (addresses_in(&slots), Arc::new(Slots::new(slots)));
        let conditional =
            Conditional { condition, dag, flat: flat.into(), expansion: expansion.into(), slots, addresses, depth };
        Ok(Operation::new(Some(device), Action::Conditional(Arc::new(conditional))))
    }
}
