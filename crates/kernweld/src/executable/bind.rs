//! Giving named parameters new values.

use super::{Executable, Slot};
use crate::error::refuse;
use crate::operation::Name;
use crate::typed::Encoded;
use crate::{Argument, Parameter, Result, Value};
use rustc_hash::FxHashMap;

impl Executable {
    /// Gives `parameter` a new value, from the next launch on, in every node that uses it: in children and in the
    /// bodies of if and while nodes too. A view is replaced only by one of the same length.
    ///
    /// See [`Parameter`] for an example.
    pub fn bind<V: Value>(&self, parameter: &Parameter<V>, value: impl Argument<V>) -> Result<()> {
        let (name, Encoded { bytes, held, device, .. }) = (&parameter.name, value.encode().0);
        device.map_or(Ok(()), |device| self.device.owns(device.0.id, "the buffer"))?;

        let (mut state, slots) = (self.state.lock(), self.slots.read());
        let Some(nodes) = state.users.get_or_insert_with(|| users(&slots)).get(name) else {
            refuse!(NotFound, "no node of the executable uses a parameter {:?} of this type", name.0);
        };
        let rebind = |&flat: &u32| Ok((flat, slots[flat as usize].operation.rebound(name, &bytes, &held)?));
        let rebound = nodes.iter().map(rebind).collect::<Result<Vec<_>>>()?;
        let changes: Vec<_> = rebound.iter().map(|(flat, operation)| (*flat, operation)).collect();
        drop(slots);
        self.follow_bodies(&mut state, &changes)?;

        let (unchanged, mut slots) = (state.users.take(), self.slots.write());
        let _old: Vec<_> =
            changes.iter().map(|&(flat, new)| state.replace(flat, &mut slots[flat as usize], new)).collect();
        state.users = unchanged;
        drop((slots, state));
        Ok(())
    }
}

fn users(slots: &[Slot]) -> FxHashMap<Name, Vec<u32>> {
    let mut users = FxHashMap::<_, Vec<_>>::default();
    for (flat, slot) in (0..).zip(slots) {
        slot.operation.for_each_name(&mut |name| {
            let nodes = users.entry(name.clone()).or_default();
            if nodes.last() != Some(&flat) {
                nodes.push(flat);
            }
        });
    }
    users
}
