//! The buffers and named parameters that an operation uses, and giving a parameter another value.

use super::Action;
use crate::error::refuse;
use crate::executable::{Cleared, Slot};
use crate::graph::Kept;
use crate::{Operation, Result};
use kernweld_graph::Transfer;
use std::any::TypeId;
use std::sync::Arc;

/// Where in an operation a value stands.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// At this offset in a kernel's arguments.
    Argument(usize),
    Destination,
    Source,
    /// What a fill repeats.
    Pattern,
    Condition,
}

/// Parameters of one name and type are the same parameter.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Name(pub Arc<str>, pub TypeId);

/// A buffer's memory, and how many of its bytes are in view.
#[derive(Clone)]
pub(crate) struct Held {
    pub _memory: Kept,
    pub bytes: u64,
}

#[derive(Clone)]
pub(crate) struct Use {
    pub place: Place,
    pub held: Option<Held>,
    pub name: Option<Name>,
}

impl Operation {
    fn uses(&self) -> &[Use] {
        self.0.extras.as_ref().map_or(&[], |extras| &extras.uses)
    }

    /// Records what a new operation uses.
    pub(crate) fn using(mut self, uses: impl IntoIterator<Item = Use>) -> Operation {
        self.extras_mut().uses.extend(uses.into_iter().filter(|used| used.held.is_some() || used.name.is_some()));
        // Its memory cannot be freed, so any other word that looks freed is a number. A body may hold raw operations.
        if !matches!(self.action(), Action::Conditional(_)) {
            Arc::make_mut(&mut self.0).cleared = Cleared::new(u64::MAX);
        }
        self
    }

    /// Visits the names of its parameters, and of those in its body.
    pub(crate) fn for_each_name(&self, visit: &mut impl FnMut(&Name)) {
        self.uses().iter().filter_map(|used| used.name.as_ref()).for_each(&mut *visit);
        if let Action::Conditional(conditional) = self.action() {
            conditional.slots.read().iter().for_each(|slot| slot.operation.for_each_name(visit));
        }
    }

    /// The same operation with `bytes`, and the buffer that they may point into, wherever `name` stands.
    pub(crate) fn rebound(&self, name: &Name, bytes: &[u8], held: &Option<Held>) -> Result<Operation> {
        let mut changed = self.clone();
        if let Action::Conditional(old) = self.action() {
            let rebind = |slot: &Slot| Ok(Slot { operation: slot.operation.rebound(name, bytes, held)?, ..*slot });
            let slots = old.slots.read().iter().map(rebind).collect::<Result<Vec<_>>>()?;
            let condition = match self.uses().iter().any(|used| used.name.as_ref() == Some(name)) {
                true => kernweld_device::Condition { address: bytemuck::pod_read_unaligned(bytes), ..old.condition },
                false => old.condition,
            };
            Arc::make_mut(&mut changed.0).action = Action::Conditional(Arc::new(old.with(condition, slots)));
        }
        for (index, used) in self.uses().iter().enumerate().filter(|(_, used)| used.name.as_ref() == Some(name)) {
            if let (Some(old), Some(new)) = (&used.held, held)
                && old.bytes != new.bytes
            {
                refuse!(
                    InvalidValue,
                    "parameter {:?} is a view of {} bytes, and cannot become one of {}",
                    name.0,
                    old.bytes,
                    new.bytes
                );
            }
            changed.extras_mut().uses[index].held = held.clone();
            let address = || bytemuck::pod_read_unaligned(bytes);
            match (&mut Arc::make_mut(&mut changed.0).action, used.place) {
                (Action::Kernel(_, launch), Place::Argument(at)) => {
                    Arc::make_mut(&mut launch.args)[at..at + bytes.len()].copy_from_slice(bytes)
                }
                (Action::Copy { transfer, .. }, Place::Destination) => transfer.to.address = address(),
                (Action::Copy { transfer, .. }, Place::Source) => transfer.from.address = address(),
                (Action::Fill(fill), Place::Destination) => fill.to.address = address(),
                (Action::Fill(fill), Place::Pattern) => fill.value = Operation::pattern_of(bytes)?.0,
                (Action::Conditional(_), Place::Condition) => {}
                _ => unreachable!("a use is made for its operation"),
            }
        }
        if let Action::Copy { transfer, .. } = changed.action()
            && !Arc::ptr_eq(&changed.0, &self.0)
        {
            Operation::check_apart(transfer)?;
        }
        Ok(changed)
    }

    /// The value and size of the fill element that repeats to give `element`. The size depends on its length alone.
    pub(crate) fn pattern_of(element: &[u8]) -> Result<(u32, u32)> {
        let size = 1 << element.len().trailing_zeros().min(2);
        let mut word = [0; 4];
        word[..size].copy_from_slice(&element[..size]);
        if element.chunks(size).any(|part| part != &word[..size]) {
            refuse!(Unsupported, "a fill repeats every {size} bytes, and this value does not: use a kernel or a copy");
        }
        Ok((u32::from_le_bytes(word), size as u32))
    }

    pub(crate) fn check_apart(copy: &Transfer) -> Result<()> {
        if copy.to.address.abs_diff(copy.from.address) < copy.extent.row_bytes {
            refuse!(InvalidValue, "a copy's source and destination must not overlap");
        }
        Ok(())
    }
}
