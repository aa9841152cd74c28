//! Allocating, freeing, reading and writing memory.

mod graph;
mod ordered;
mod pool;
mod table;

pub(crate) use graph::{Backing, Booking, GraphAllocation, Step};
pub use graph::{
    GraphAccount, GraphMemory, graph_allocation, graph_allocation_after, graph_free, graph_memory,
    reset_graph_memory_peak, trim_graph_memory,
};
pub use ordered::{allocate_async, free_async};
pub(crate) use pool::PoolUser;
pub use table::{Allocation, AllocationKind};
pub(crate) use table::{Block, Owner, Table};

use crate::error::{Lift, refuse};
use crate::stream::run_now;
use crate::{Device, ErrorKind, Operation, Result, janitor};
use kernweld_graph::validate::Surface;

/// The rows of a pitched allocation start at multiples of this.
const PITCH_ALIGNMENT: u64 = 256;

/// Where memory lives. Host and device share one address space, so an address says which it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On the device. The host reaches it only through copies, even on the CPU device.
    Device,
    /// On the host, where kernels reach it too.
    Pinned,
    /// Moved on demand between host and device.
    Managed,
}

impl Device {
    /// Allocates uninitialised memory, aligned to 256 bytes, and returns its address. No bytes give the address 0.
    pub fn allocate_bytes(&self, bytes: u64, kind: MemoryKind) -> Result<u64> {
        match kind {
            MemoryKind::Device => self.allocate(bytes, AllocationKind::Device),
            MemoryKind::Pinned => self.allocate(bytes, AllocationKind::Pinned),
            MemoryKind::Managed => self.allocate(bytes, AllocationKind::Managed),
        }
    }

    /// Waits for all work on the device, and frees an allocation. The address 0 is ignored.
    ///
    /// A fault in that work is returned, and the memory is freed all the same.
    ///
    /// # Safety
    /// The caller owns the allocation, and nothing uses it afterwards.
    pub unsafe fn free_bytes(&self, address: u64) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        self.0.captures.forbid_unsafe("freeing memory")?;
        self.0.lanes.release("freeing memory");
        let memory = self.disown(address)?;
        let finished = self.0.lanes.synchronize_all();
        // A graph's memory is kept for as long as a node names it.
        self.0.checker.iter().for_each(|checker| checker.memory.mark_freed(address));
        drop(memory);
        finished
    }

    /// Copies from `address` into `bytes` on the [default stream](Device::default_stream), and waits.
    ///
    /// # Safety
    /// The memory at `address` is readable, and nothing writes it meanwhile.
    pub unsafe fn read_bytes(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the copy is over before the borrow ends, and the caller vouches for `address`.
        unsafe { self.copy_now(bytes.as_mut_ptr() as u64, address, bytes.len()) }
    }

    /// Copies `bytes` to `address` on the [default stream](Device::default_stream), and waits.
    ///
    /// # Safety
    /// The memory at `address` is writable, and nothing else uses it meanwhile.
    pub unsafe fn write_bytes(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the copy is over before the borrow ends, and the caller vouches for `address`.
        unsafe { self.copy_now(address, bytes.as_ptr() as u64, bytes.len()) }
    }

    /// # Safety
    /// Both sides are valid until this returns.
    unsafe fn copy_now(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the operation runs once, before this returns.
        run_now(&self.default_stream(), &unsafe { Operation::raw_copy(self, to, from, bytes as u64) }?)
    }

    pub(crate) fn allocate(&self, bytes: u64, kind: AllocationKind) -> Result<u64> {
        self.0.captures.forbid_unsafe("allocating memory")?;
        if bytes == 0 {
            return Ok(0);
        }
        Ok(self.own(self.block(bytes, kind)?, kind))
    }

    fn block(&self, bytes: u64, kind: AllocationKind) -> Result<Block> {
        let kind = match kind {
            AllocationKind::Pinned => kernweld_device::MemoryKind::Pinned,
            AllocationKind::Managed => kernweld_device::MemoryKind::Managed,
            _ => kernweld_device::MemoryKind::Device,
        };
        if bytes > self.0.info.memory_bytes {
            return Block::new(self, bytes, kind);
        }
        self.with_freed_memory(|| Block::new(self, bytes, kind))
    }

    /// If memory runs out, waits for what is being freed in streams' order, takes back what graphs keep, and tries again.
    fn with_freed_memory<T>(&self, allocate: impl Fn() -> Result<T>) -> Result<T> {
        match allocate() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.0.lanes.synchronize_all()?;
                janitor::flush();
                trim_graph_memory(self).and_then(|()| allocate())
            }
            result => result,
        }
    }

    fn own(&self, block: Block, kind: AllocationKind) -> u64 {
        let range = block.range.clone();
        let address = range.start;
        self.0.memory.insert(Allocation { range, kind }, Owner::Table(block));
        address
    }

    /// Takes an allocation off the books. Its memory stays until the result is dropped.
    fn disown(&self, address: u64) -> Result<Disowned> {
        let memory = &self.0.memory;
        let freeable = |kind| {
            matches!(
                kind,
                AllocationKind::Device | AllocationKind::Array | AllocationKind::Pinned | AllocationKind::Managed
            )
        };
        if let Some(Owner::Table(block)) = memory.remove(address, freeable) {
            return Ok(Disowned::Block(block));
        }
        let Some(_live) = memory.graphs.ledger.lock().free(address) else {
            refuse!(InvalidValue, "{address:#x} is not the start of a live allocation, so it cannot be freed");
        };
        Ok(Disowned::Graph { _live })
    }
}

enum Disowned {
    Block(Block),
    Graph { _live: graph::Live },
}

/// Device memory that drawings show as an array. [`Device::free_bytes`] frees it.
pub fn allocate_array(device: &Device, bytes: u64) -> Result<u64> {
    device.allocate(bytes, AllocationKind::Array)
}

/// Device memory for a box of (bytes, rows, slices), with aligned rows. An empty box has the address 0.
pub fn allocate_pitched(device: &Device, [width, rows, slices]: [u64; 3]) -> Result<Surface> {
    let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT).unwrap_or(u64::MAX);
    let address = device.allocate(pitch.saturating_mul(rows).saturating_mul(slices), AllocationKind::Device)?;
    Ok(Surface { address, pitch, rows, origin: [0; 3] })
}

/// The allocation that holds the byte at `address`.
pub fn allocation_at(device: &Device, address: u64) -> Option<Allocation> {
    device.0.memory.containing(address)
}

/// Pins the program's own memory, and returns the address at which kernels reach it.
///
/// # Safety
/// The memory stays mapped until it is unregistered.
pub unsafe fn register(device: &Device, address: u64, bytes: u64) -> Result<u64> {
    device.0.captures.forbid_unsafe("registering memory")?;
    let Some(end) = address.checked_add(bytes).filter(|_| address != 0 && bytes != 0) else {
        refuse!(InvalidValue, "{bytes} bytes at {address:#x} cannot be registered");
    };
    if let Some(Allocation { range, .. }) = device.0.memory.overlapping(address..end) {
        refuse!(AlreadyRegistered, "{bytes} bytes at {address:#x} overlap the allocation at {range:#x?}");
    }
    // SAFETY: the caller keeps the range mapped.
    let reached_at = unsafe { device.0.backend.register(address..end) }.lift()?;
    let allocation = Allocation { range: address..end, kind: AllocationKind::Registered(reached_at) };
    device.0.memory.insert(allocation, Owner::Outside);
    Ok(reached_at)
}

/// Waits for all work on the device, and undoes [`register`].
pub fn unregister(device: &Device, address: u64) -> Result<()> {
    device.0.captures.forbid_unsafe("unregistering memory")?;
    if device.0.memory.remove(address, |kind| matches!(kind, AllocationKind::Registered(_))).is_none() {
        refuse!(NotRegistered, "{address:#x} is not the start of registered memory");
    }
    let finished = device.0.lanes.synchronize_all();
    device.0.backend.unregister(address).lift().and(finished)
}
