//! The live allocations of a device, and the latest ones to be freed.

use super::GraphAllocation;
use crate::error::{Lift, refuse};
use crate::{Device, Result};
use kernweld_compiler::MemoryMap;
use kernweld_device::MemoryKind;
use parking_lot::RwLock;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

/// Keeps one allocation's end from being the next one's start, which the compiler would count for both.
const PADDING: u64 = 16;
const REMEMBERED_FREES: usize = 1 << 16;

/// Memory from a back end, given back on drop. Its holder drops it only when no work uses it.
pub(crate) struct Block {
    backend: Arc<dyn kernweld_device::Device>,
    pub range: Range<u64>,
    pub kind: MemoryKind,
    pub checker: Option<Arc<kernweld_check::Checker>>,
}

impl Block {
    pub fn new(device: &Device, bytes: u64, kind: MemoryKind) -> Result<Block> {
        let backend = device.0.backend.clone();
        // Drivers differ in what they call an absurd size. Host and managed memory may exceed the device's own.
        let most = if kind == MemoryKind::Device { device.0.info.memory_bytes } else { i64::MAX as u64 };
        if bytes > most {
            refuse!(OutOfMemory, "{bytes} bytes were asked for, and there are only {most}");
        }
        let address = backend.allocate(bytes + PADDING, kind).lift()?;
        let checker = device.0.checker.clone();
        // The device has told it of the padding too.
        checker.iter().for_each(|checker| checker.memory.add(address..address + bytes, kind != MemoryKind::Device));
        Ok(Block { backend, range: address..address + bytes, kind, checker })
    }

    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: these are the arguments that it was allocated with, and its holder has waited for all work on it.
        if let Err(error) = unsafe { self.backend.free(self.range.start, self.bytes() + PADDING, self.kind) } {
            tracing::warn!("cannot free {:#x}: {error}", self.range.start);
        }
    }
}

/// Where an allocation came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationKind {
    /// Plain, pitched or stream-ordered device memory.
    Device,
    /// Device memory that backs an array.
    Array,
    /// Host memory that the runtime allocated.
    Pinned,
    /// Memory that moves between host and device.
    Managed,
    /// The program's own host memory, pinned. Kernels reach its first byte at this address.
    Registered(u64),
    /// A module's variable.
    Variable,
    /// An allocation node's memory.
    Graph,
}

impl AllocationKind {
    pub(crate) fn is_on_host(self) -> bool {
        matches!(self, Self::Pinned | Self::Registered(_))
    }

    /// Whether the host may read and write it directly.
    pub fn host_visible(self) -> bool {
        matches!(self, Self::Pinned | Self::Managed | Self::Registered(_))
    }
}

/// Memory that the runtime knows of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// The bytes that were asked for.
    pub range: Range<u64>,
    /// Where it came from.
    pub kind: AllocationKind,
}

pub(crate) enum Owner {
    Table(Block),
    Graph(Weak<GraphAllocation>),
    /// The program, or a module.
    Outside,
}

#[derive(Default)]
pub(crate) struct Table {
    state: RwLock<State>,
    /// How many allocations have been freed. It changes only under the lock.
    generation: AtomicU64,
    pub graphs: super::graph::Accounts,
}

#[derive(Default)]
struct State {
    by_start: BTreeMap<u64, (Allocation, Owner)>,
    freed: VecDeque<Range<u64>>,
}

impl Table {
    pub fn insert(&self, allocation: Allocation, owner: Owner) {
        self.state.write().by_start.insert(allocation.range.start, (allocation, owner));
    }

    /// Forgets the allocation that starts at `address`, if its kind is `wanted`.
    pub fn remove(&self, address: u64, wanted: impl FnOnce(AllocationKind) -> bool) -> Option<Owner> {
        let mut state = self.state.write();
        state.by_start.get(&address).filter(|(allocation, _)| wanted(allocation.kind))?;
        let (allocation, owner) = state.by_start.remove(&address)?;
        if state.freed.len() == REMEMBERED_FREES {
            state.freed.pop_front();
        }
        state.freed.push_back(allocation.range);
        self.generation.fetch_add(1, Ordering::Release);
        Some(owner)
    }

    /// The last allocation that shares a byte with `range`.
    pub fn overlapping(&self, range: Range<u64>) -> Option<Allocation> {
        let state = self.state.read();
        let (_, (allocation, _)) = state.by_start.range(..range.end).next_back()?;
        (range.start < allocation.range.end).then(|| allocation.clone())
    }

    pub fn containing(&self, address: u64) -> Option<Allocation> {
        self.overlapping(address..address.saturating_add(1))
    }

    pub fn graph_allocation(&self, address: u64) -> Option<Arc<GraphAllocation>> {
        match self.state.read().by_start.get(&address)? {
            (_, Owner::Graph(allocation)) => allocation.upgrade(),
            _ => None,
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// The remembered frees after the first `generation` of them.
    pub fn freed_since(&self, generation: u64) -> Vec<Range<u64>> {
        let state = self.state.read();
        let count = self.generation().saturating_sub(generation);
        state.freed.iter().rev().take(count as usize).cloned().collect()
    }
}

impl kernweld_exec::Memory for Table {
    fn generation(&self) -> u64 {
        self.generation()
    }

    fn can_be_read(&self, start: u64) -> bool {
        self.graph_allocation(start)
            .is_none_or(|it| it.span().is_none_or(|span| span.has_memory.load(Ordering::Relaxed)))
    }

    fn around(&self, pointers: &[u64]) -> MemoryMap {
        let mut map = MemoryMap::default();
        map.is_mapped_once = true;
        // Short turns at the lock, since a large graph has millions of pointers and the program may be allocating.
        for pointers in pointers.chunks(1024) {
            let state = self.state.read();
            for &pointer in pointers {
                let below = state.by_start.range(..=pointer).rev().take(2).map(|(_, (allocation, _))| allocation);
                for Allocation { range, kind } in below.filter(|allocation| pointer <= allocation.range.end) {
                    map.insert(kernweld_compiler::Allocation {
                        range: range.clone(),
                        host_visible: kind.host_visible(),
                    });
                }
            }
        }
        map
    }
}
