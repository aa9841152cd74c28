//! Memory that graphs allocate and free.
//!
//! An allocation node must know its address when it is made, so its memory is taken then, and is kept for as long as a
//! node names it or it is allocated. Running such nodes is therefore only bookkeeping, done when a graph is launched.

use super::{Allocation, AllocationKind, Block, Owner, Table};
use crate::error::refuse;
use crate::operation::Action;
use crate::{Device, Operation, Result};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Weak};

pub(crate) struct GraphAllocation {
    pub block: Block,
    table: Weak<Table>,
}

impl Drop for GraphAllocation {
    fn drop(&mut self) {
        if let Some(table) = self.table.upgrade() {
            table.remove(self.block.range.start, |_| true);
        }
    }
}

/// What an allocation or free node does.
#[derive(Clone)]
pub(crate) struct Step {
    pub allocation: Arc<GraphAllocation>,
    pub frees: bool,
}

impl Step {
    pub fn address(&self) -> u64 {
        self.allocation.block.range.start
    }
}

/// How many bytes launched graphs have allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GraphMemory {
    /// Allocated and not yet freed.
    pub used: u64,
    /// The most that has been.
    pub peak: u64,
}

#[derive(Default)]
pub(crate) struct Ledger {
    allocated: FxHashMap<u64, Arc<GraphAllocation>>,
    bytes: GraphMemory,
}

impl Ledger {
    pub fn free(&mut self, address: u64) -> Option<Arc<GraphAllocation>> {
        self.allocated.remove(&address).inspect(|allocation| self.bytes.used -= allocation.block.bytes())
    }

    /// Books one launch, or nothing. With `auto_free`, what an earlier launch left allocated is freed first.
    pub fn launch(&mut self, steps: &[Step], auto_free: bool) -> Result<()> {
        let mut allocated_by_now = FxHashMap::default();
        for step in steps {
            let address = step.address();
            let allocated = allocated_by_now.insert(address, !step.frees);
            match (step.frees, allocated.unwrap_or_else(|| self.allocated.contains_key(&address))) {
                (true, false) => refuse!(InvalidValue, "the graph frees {address:#x}, which is not allocated"),
                (false, true) if !auto_free => {
                    refuse!(InvalidValue, "the graph's last launch allocated {address:#x}: free that before the next")
                }
                _ => {}
            }
        }
        for step in steps {
            self.free(step.address());
            if !step.frees {
                self.allocated.insert(step.address(), step.allocation.clone());
                self.bytes.used += step.allocation.block.bytes();
                self.bytes.peak = self.bytes.peak.max(self.bytes.used);
            }
        }
        Ok(())
    }
}

/// The operation of an allocation node, and the address that it gives.
pub fn graph_allocation(device: &Device, bytes: u64) -> Result<(Operation, u64)> {
    if bytes == 0 {
        refuse!(InvalidValue, "an allocation node needs at least one byte");
    }
    let (block, table) = (device.block(bytes, AllocationKind::Graph)?, &device.0.memory);
    let range = block.range.clone();
    let allocation = Arc::new(GraphAllocation { block, table: Arc::downgrade(table) });
    table.insert(Allocation { range, kind: AllocationKind::Graph }, Owner::Graph(Arc::downgrade(&allocation)));
    let step = Step { allocation, frees: false };
    let address = step.address();
    Ok((Operation::new(Some(device), Action::Memory(step)), address))
}

/// The operation of a node that frees what an allocation node gave.
pub fn graph_free(device: &Device, address: u64) -> Result<Operation> {
    let Some(allocation) = device.0.memory.graph_allocation(address) else {
        refuse!(InvalidValue, "a graph can free only what a graph allocated, and {address:#x} is not that");
    };
    Ok(Operation::new(Some(device), Action::Memory(Step { allocation, frees: true })))
}

/// How much memory launched graphs hold.
pub fn graph_memory(device: &Device) -> GraphMemory {
    device.0.memory.graphs.lock().bytes
}

/// Lowers the peak to what is in use.
pub fn reset_graph_memory_peak(device: &Device) {
    let bytes = &mut device.0.memory.graphs.lock().bytes;
    bytes.peak = bytes.used;
}
