//! An executable's nodes: what each does now, and what it is called.

use crate::Operation;
use kernweld_device::Namer;
use kernweld_graph::{Expansion, FlatNode, Work};
use parking_lot::RwLock;
use std::sync::{Arc, Weak};

/// An error lists this many nodes of a group that was launched together.
const NAMED: usize = 8;

pub(super) struct Slot {
    pub operation: Operation,
    pub enabled: bool,
}

impl Slot {
    pub fn lower(&self) -> FlatNode {
        if self.enabled {
            self.operation.work().map_or(FlatNode::Opaque, FlatNode::Work)
        } else {
            FlatNode::Work(Work::Empty)
        }
    }
}

/// By flat index. They have a lock of their own, because a device names nodes while a launch may be under way.
pub(super) type Slots = RwLock<Vec<Slot>>;

/// Such as `node 2/5 (kernel scale)`, for node 5 of the child graph in node 2.
pub(super) fn name(expansion: &Expansion, slots: Option<&[Slot]>, flat: u32) -> String {
    let path: Vec<_> = expansion.path(flat).iter().map(|id| id.0.to_string()).collect();
    let what = slots.map_or(String::new(), |slots| format!(" ({})", slots[flat as usize].operation));
    format!("node {}{what}", path.join("/"))
}

/// It does not keep the operations alive, so once the executable is gone it gives numbers alone.
pub(super) fn namer(expansion: Arc<Expansion>, slots: Weak<Slots>) -> Namer {
    Arc::new(move |nodes| {
        let slots = slots.upgrade();
        let slots = slots.as_ref().map(|slots| slots.read_recursive());
        let slots = slots.as_ref().map(|slots| &slots[..]);
        let names: Vec<_> = nodes.iter().take(NAMED).map(|&flat| name(&expansion, slots, flat)).collect();
        match nodes.len() {
            0 | 1 => names.concat(),
            2..=NAMED => format!("the group of {}", names.join(", ")),
            count => format!("the group of {} and {} more", names.join(", "), count - NAMED),
        }
    })
}
