//! Memory that graphs allocate and free.
//!
//! An allocation node must know its address when it is made, so its memory is taken then, and is kept for as long as a
//! node names it or it is allocated. Running such nodes is therefore only bookkeeping, done when a graph is launched.
//! A node takes over memory that its own graph has freed by then, if there is some of about the right size.

use super::{Allocation, AllocationKind, Block, Owner, Table};
use crate::error::refuse;
use crate::operation::Action;
use crate::{Device, Graph, Node, Operation, Result};
use parking_lot::Mutex;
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
            table.graphs.reserved.lock().used -= self.block.bytes();
        }
    }
}

/// What an allocation or free node does.
#[derive(Clone)]
pub(crate) struct Step {
    pub allocation: Arc<GraphAllocation>,
    /// How much of it was asked for.
    pub bytes: u64,
    pub frees: bool,
}

impl Step {
    pub fn address(&self) -> u64 {
        self.allocation.block.range.start
    }
}

/// A count of bytes of graph memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GraphMemory {
    /// How many there are now.
    pub used: u64,
    /// The most that there have been.
    pub peak: u64,
}

impl GraphMemory {
    fn add(&mut self, bytes: u64) {
        self.used += bytes;
        self.peak = self.peak.max(self.used);
    }
}

/// Which bytes of graph memory to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphAccount {
    /// Those that launches have allocated and not freed.
    Allocated,
    /// Those that are taken from the device.
    Reserved,
}

#[derive(Default)]
pub(crate) struct Accounts {
    pub ledger: Mutex<Ledger>,
    reserved: Mutex<GraphMemory>,
}

impl Accounts {
    fn with<T>(&self, account: GraphAccount, visit: impl FnOnce(&mut GraphMemory) -> T) -> T {
        match account {
            GraphAccount::Allocated => visit(&mut self.ledger.lock().bytes),
            GraphAccount::Reserved => visit(&mut self.reserved.lock()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    allocated: FxHashMap<u64, Step>,
    bytes: GraphMemory,
}

impl Ledger {
    pub fn free(&mut self, address: u64) -> Option<Arc<GraphAllocation>> {
        self.allocated.remove(&address).inspect(|step| self.bytes.used -= step.bytes).map(|step| step.allocation)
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
                self.allocated.insert(step.address(), step.clone());
                self.bytes.add(step.bytes);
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
    table.graphs.reserved.lock().add(bytes);
    Ok(allocating(device, allocation, bytes))
}

/// The same, for a node that the caller adds to `graph` after `after`. It may reuse what those have freed.
pub fn graph_allocation_after(device: &Device, graph: &Graph, after: &[Node], bytes: u64) -> Result<(Operation, u64)> {
    match graph.take_spare(after, bytes) {
        Some(spare) => Ok(allocating(device, spare, bytes)),
        None => graph_allocation(device, bytes),
    }
}

fn allocating(device: &Device, allocation: Arc<GraphAllocation>, bytes: u64) -> (Operation, u64) {
    let address = allocation.block.range.start;
    (Operation::new(Some(device), Action::Memory(Step { allocation, bytes, frees: false })), address)
}

/// The operation of a node that frees what an allocation node gave.
pub fn graph_free(device: &Device, address: u64) -> Result<Operation> {
    let Some(allocation) = device.0.memory.graph_allocation(address) else {
        refuse!(InvalidValue, "a graph can free only what a graph allocated, and {address:#x} is not that");
    };
    Ok(Operation::new(Some(device), Action::Memory(Step { bytes: allocation.block.bytes(), allocation, frees: true })))
}

/// How much memory graphs hold.
pub fn graph_memory(device: &Device, account: GraphAccount) -> GraphMemory {
    device.0.memory.graphs.with(account, |bytes| *bytes)
}

/// Lowers the peak to what is in use.
pub fn reset_graph_memory_peak(device: &Device, account: GraphAccount) {
    device.0.memory.graphs.with(account, |bytes| bytes.peak = bytes.used);
}
