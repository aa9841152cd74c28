//! Finds work that would use freed memory.
//!
//! An operation is stale if it holds an address whose allocation was freed after the operation was made. That holds
//! even if the address has been given out again, and it costs an operation nothing but noting the count of frees.

use super::Slot;
use crate::error::refuse;
use crate::memory::Table;
use crate::{Device, Operation, Result};

/// An executable's knowledge of which frees concern it.
pub(super) struct Watch {
    /// No free before this generation makes an enabled node stale.
    clear_before: u64,
    /// Every value that may be an address, with its flat node, sorted. Made when something has been freed.
    addresses: Option<Vec<(u64, u32)>>,
}

impl Watch {
    pub fn new() -> Watch {
        Watch { clear_before: u64::MAX, addresses: None }
    }

    /// The executable now runs `operation`.
    pub fn include(&mut self, operation: &Operation) {
        self.clear_before = self.clear_before.min(operation.0.generation);
        self.addresses = None;
    }

    /// A stale node and its address. With nothing freed since the last call, this is one load.
    pub fn find(&mut self, memory: &Table, slots: &[Slot]) -> Option<(u32, u64)> {
        let now = memory.generation();
        if now <= self.clear_before {
            return None;
        }
        let addresses = self.addresses.get_or_insert_with(|| {
            let enabled = (0..).zip(slots).filter(|(_, slot)| slot.enabled);
            let all = enabled.flat_map(|(node, slot)| slot.operation.addresses().map(move |address| (address, node)));
            // Nothing is allocated in the lowest pages, and most scalars fall there.
            let mut addresses: Vec<_> = all.filter(|&(address, _)| address >= 1 << 16).collect();
            addresses.sort_unstable();
            addresses
        });
        for (generation, range) in memory.freed_since(self.clear_before) {
            let first = addresses.partition_point(|&(address, _)| address < range.start);
            let mut inside = addresses[first..].iter().take_while(|(address, _)| range.contains(address));
            if let Some(&(address, node)) =
                inside.find(|(_, node)| slots[*node as usize].operation.0.generation <= generation)
            {
                return Some((node, address));
            }
        }
        self.clear_before = now;
        None
    }
}

/// The same check for one operation.
pub(crate) fn check_not_stale(device: &Device, operation: &Operation) -> Result<()> {
    let (memory, made) = (&device.0.memory, operation.0.generation);
    if memory.generation() > made {
        let freed = memory.freed_since(made);
        if let Some(address) =
            operation.addresses().find(|address| freed.iter().any(|(_, range)| range.contains(address)))
        {
            refuse!(FreedMemory, "the {operation} uses {address:#x}, which has been freed");
        }
    }
    Ok(())
}
