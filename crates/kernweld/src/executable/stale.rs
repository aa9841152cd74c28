//! Finds work that would use freed memory.
//!
//! An operation is stale if it holds an address whose allocation was freed after the operation was made. That holds
//! even if the address has been given out again, and making an operation only has to note the count of frees.

use super::Slot;
use crate::error::refuse;
use crate::memory::Table;
use crate::operation::Action;
use crate::{Device, Operation, Result};
use kernweld_compiler::{Allocation, predict};
use kernweld_exec::{Memory, Source};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// A count of frees, none of which makes an operation stale. Checks raise it, so that no free is looked at twice.
pub(crate) struct Cleared(AtomicU64);

impl Cleared {
    pub fn new(generation: u64) -> Cleared {
        Cleared(generation.into())
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Clone for Cleared {
    fn clone(&self) -> Cleared {
        Cleared::new(self.get())
    }
}

/// The freed address that an operation holds, if any.
fn stale_address(memory: &Table, operation: &Operation) -> Option<u64> {
    let (cleared, now) = (&operation.0.cleared, memory.generation());
    if now <= cleared.get() {
        return None;
    }
    let freed = memory.freed_since(cleared.get());
    let found = operation.addresses().find(|address| freed.iter().any(|range| range.contains(address)));
    let found = found.filter(|_| may_touch(memory, operation, &freed));
    if found.is_none() {
        cleared.0.fetch_max(now, Ordering::Relaxed);
    }
    found
}

/// A kernel may hold an address that its other arguments keep it from following, as a count of zero does.
fn may_touch(memory: &Table, operation: &Operation, freed: &[Range<u64>]) -> bool {
    let Action::Kernel(kernel, launch) = operation.action() else { return true };
    let Source::Ptx(code) = &kernel.entry().loaded.source else { return true };
    let mut addresses: Vec<u64> = operation.addresses().chain(code.variables.values().copied()).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let mut map = memory.around(&addresses);
    let held: Vec<_> = freed.iter().filter(|range| addresses.iter().any(|address| range.contains(address))).collect();
    held.iter().for_each(|&range| map.insert(Allocation { range: range.clone(), host_visible: false }));
    let meets = |touched: &Range<u64>| held.iter().any(|range| touched.start < range.end && range.start < touched.end);
    predict(launch, code, &map).is_none_or(|prediction| prediction.reads.iter().any(meets))
}

pub(crate) fn check_not_stale(device: &Device, operation: &Operation) -> Result<()> {
    if let Some(address) = stale_address(&device.0.memory, operation) {
        crate::check::refused_as_freed(device, None, operation, address);
        refuse!(FreedMemory, "the {operation} uses {address:#x}, which has been freed");
    }
    Ok(())
}

/// The same check for a whole executable, at a cost that depends on the frees and updates since the last launch.
pub(super) struct Watch {
    /// The lowest [`Cleared`] of the enabled nodes, or a higher count that has been checked for all of them.
    cleared: u64,
    /// Made when something has been freed.
    index: Option<Index>,
}

struct Index {
    /// Every value that may be an address, with its flat node, sorted.
    addresses: Vec<(u64, u32)>,
    /// Nodes that have changed since, and are checked one by one.
    changed: FxHashSet<u32>,
}

impl Watch {
    pub fn new() -> Watch {
        Watch { cleared: u64::MAX, index: None }
    }

    /// `node` has been given `operation`, or has been enabled or disabled.
    pub fn include(&mut self, node: u32, operation: &Operation) {
        self.cleared = self.cleared.min(operation.0.cleared.get());
        self.index.take_if(|index| index.changed.insert(node) && index.changed.len() > index.addresses.len() / 8);
    }

    /// A stale node and its address. With nothing freed since the last call, this is one load.
    pub fn find(&mut self, memory: &Table, slots: &[Slot]) -> Option<(u32, u64)> {
        let now = memory.generation();
        if now <= self.cleared {
            return None;
        }
        let Index { addresses, changed } = self.index.get_or_insert_with(|| Index::new(slots));
        let freed = memory.freed_since(self.cleared);
        let indexed = freed.iter().flat_map(|range| {
            let first = addresses.partition_point(|&(address, _)| address < range.start);
            addresses[first..].iter().take_while(|(address, _)| range.contains(address)).map(|&(_, node)| node)
        });
        let found = indexed.chain(changed.iter().copied()).find_map(|node| {
            let slot = Some(&slots[node as usize]).filter(|slot| slot.enabled)?;
            Some((node, stale_address(memory, &slot.operation)?))
        });
        if found.is_none() {
            self.cleared = now;
        }
        found
    }
}

impl Index {
    fn new(slots: &[Slot]) -> Index {
        let all = (0..).zip(slots).flat_map(|(node, slot)| slot.operation.addresses().map(move |word| (word, node)));
        // Nothing is allocated in the lowest pages, and most scalars fall there.
        let mut addresses: Vec<_> = all.filter(|&(address, _)| address >= 1 << 16).collect();
        addresses.sort_unstable();
        Index { addresses, changed: FxHashSet::default() }
    }
}
