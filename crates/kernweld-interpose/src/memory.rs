//! The program's allocations, as the driver knows them.
//!
//! A pool allocator's whole block counts as one allocation, which is coarser than its tensors and so is safe. So does a run
//! of the program's own mappings. Memory that may be mapped twice stays unidentified.

use crate::mappings::MAPPINGS;
use crate::record::ProgramMemory;
use cudarc::driver::sys::{self, CUmemorytype, CUpointer_attribute, CUpointer_attribute::*};
use kernweld_compiler::{Allocation, MemoryMap};
use kernweld_cuda::foreign::Gpu;
use kernweld_cuda::{call, get};
use kernweld_exec::Memory;
use kernweld_exec::record::Subject;
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// No GPU memory lies this low, so most scalars need no question.
const LOWEST_ADDRESS: u64 = 1 << 20;

static GENERATION: AtomicU64 = AtomicU64::new(0);

/// The starts of the live allocations that plans have been told of. Many programs free others at every step, and each
/// new generation makes every plan ask about all of its own again.
static KNOWN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

/// Shared by the program's threads that are freeing memory. The first-use check, which reads all that a stale argument
/// points into, has it alone.
static FREEING: RwLock<()> = RwLock::new(());

/// To be held while the driver frees or unmaps memory.
pub fn freeing() -> impl Sized {
    FREEING.read_recursive()
}

/// Notes that the allocation at `address` has ended.
pub fn note_free(address: u64) {
    if KNOWN.lock().remove(&address) {
        note_change();
    }
}

/// Notes that some allocation has ended.
pub fn note_change() {
    GENERATION.fetch_add(1, Ordering::Release);
}

/// For a thread on which a context is current.
#[derive(Clone, Copy)]
pub struct DriverMemory {
    pub device: i32,
}

/// The same, for any thread.
pub struct GpuMemory(pub Arc<Gpu>, pub DriverMemory);

pub enum Place {
    Allocation(Allocation),
    /// Memory of this GPU that may alias any other.
    Mapped,
    OtherGpu,
    Unknown,
}

/// The attributes are numbers.
fn ask<const N: usize>(address: u64, mut attributes: [CUpointer_attribute; N]) -> Option<[u64; N]> {
    let mut values = [0u64; N];
    let mut slots = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
    // SAFETY: no attribute is wider than its slot, and the driver takes any address.
    unsafe { call!(cuPointerGetAttributes(N as u32, attributes.as_mut_ptr(), slots.as_mut_ptr(), address)) }.ok()?;
    Some(values)
}

impl DriverMemory {
    pub fn place(&self, address: u64) -> Place {
        if address < LOWEST_ADDRESS {
            return Place::Unknown;
        } else if let Some(range) = MAPPINGS.lock().pool(address, self.device) {
            return Place::Allocation(Allocation { range, host_visible: false });
        }
        let attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let Some([kind @ (1..), managed, device, start, bytes]) = ask(address, attributes) else {
            return Place::Unknown;
        };
        let host_visible = kind != CUmemorytype::CU_MEMORYTYPE_DEVICE as u64 || managed != 0;
        if !host_visible && device as i32 != self.device {
            return Place::OtherGpu;
        }
        // A compile thread must not take and release a handle of the program's, which that may be releasing too.
        let is_listed = MAPPINGS.lock().holds(address);
        // SAFETY: the driver takes any address, and the handle is let go again.
        let is_mapped = is_listed
            || unsafe {
                get!(cuMemRetainAllocationHandle(address as *mut _)).map(|handle| sys::cuMemRelease(handle)).is_ok()
            };
        let range = start..start.saturating_add(bytes);
        match is_mapped || !range.contains(&address) {
            true if host_visible => Place::Unknown,
            true => Place::Mapped,
            false => Place::Allocation(Allocation { range, host_visible }),
        }
    }

    /// Whether it is the host's pinned memory, which kernels reach at the same address. Managed memory is not.
    pub fn is_pinned(&self, address: u64) -> bool {
        let attributes =
            [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_POINTER];
        ask(address, attributes) == Some([CUmemorytype::CU_MEMORYTYPE_HOST as u64, 0, address])
    }

    /// The one mapping that holds `address`, if the program mapped it itself.
    fn mapping(&self, address: u64) -> Option<Range<u64>> {
        matches!(self.place(address), Place::Mapped).then(|| self.backed(address)).flatten()
    }

    /// The range around `address` that has memory behind it. What a pointer's attributes give may only be reserved.
    pub fn backed(&self, address: u64) -> Option<Range<u64>> {
        let mut bytes = 0;
        // SAFETY: the driver takes any address.
        let start = unsafe { get!(cuMemGetAddressRange_v2(&mut bytes, address)) }.ok()?;
        Some(start..start.saturating_add(bytes as u64)).filter(|range| range.contains(&address))
    }

    /// A pool grows by mappings that touch, and a buffer may lie across them.
    pub fn pool(&self, address: u64) -> Option<Range<u64>> {
        let mut pool = self.mapping(address)?;
        while let Some(below) = self.mapping(pool.start.saturating_sub(1)).filter(|below| below.start < pool.start) {
            pool.start = below.start;
        }
        while let Some(above) = self.mapping(pool.end) {
            pool.end = above.end;
        }
        Some(pool)
    }
}

impl Memory for DriverMemory {
    fn generation(&self) -> u64 {
        GENERATION.load(Ordering::Acquire)
    }

    fn around(&self, pointers: &[u64]) -> MemoryMap {
        let (mut map, mut known_below) = (MemoryMap::default(), 0);
        // Held throughout, so that an allocation which is freed meanwhile is noted after it has been added.
        let mut known = KNOWN.lock();
        for address in pointers.iter().flat_map(|&pointer| [pointer.saturating_sub(1), pointer]) {
            if address >= known_below
                && let Place::Allocation(allocation) = self.place(address)
            {
                known_below = allocation.range.end;
                known.insert(allocation.range.start);
                map.insert(allocation);
            }
        }
        map.is_mapped_once = MAPPINGS.lock().is_mapped_once();
        map
    }
}

impl Memory for GpuMemory {
    fn generation(&self) -> u64 {
        self.1.generation()
    }

    fn around(&self, pointers: &[u64]) -> MemoryMap {
        self.0.enter().map(|_entered| self.1.around(pointers)).unwrap_or_default()
    }

    fn ranges_around(&self, pointers: &[u64]) -> Vec<Range<u64>> {
        let regions = self.0.enter().map(|_entered| ProgramMemory(self.1).allocations(pointers)).unwrap_or_default();
        regions.iter().map(|region| region.address..region.end()).collect()
    }

    fn while_nothing_is_freed(&self, work: &mut dyn FnMut()) {
        if let Some(_alone) = FREEING.try_write() {
            work();
        }
    }
}
