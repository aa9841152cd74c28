//! The program's memory, as a recording has it. A context of its GPU is current in every call.

use crate::memory::{DriverMemory, Place};
use kernweld_cuda::{call, get};
use kernweld_device::Result;
use kernweld_exec::record::{Subject, region};
use kernweld_inspect::recording::Region;
use std::ops::Range;

pub struct ProgramMemory(pub DriverMemory);

impl ProgramMemory {
    /// The one mapping that holds `address`, if the program mapped it itself.
    fn mapping(&self, address: u64) -> Option<Range<u64>> {
        let (Place::Mapped, mut bytes) = (self.0.place(address), 0) else { return None };
        // SAFETY: the driver takes any address.
        let start = unsafe { get!(cuMemGetAddressRange_v2(&mut bytes, address)) }.ok()?;
        Some(start..start.saturating_add(bytes as u64)).filter(|range| range.contains(&address))
    }

    /// A pool grows by mappings that touch, and a buffer may lie across them.
    fn pool(&self, address: u64) -> Option<Range<u64>> {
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

impl Subject for ProgramMemory {
    fn allocations(&self, pointers: &[u64]) -> Vec<Region> {
        let mut found: Vec<Region> = Vec::new();
        for address in pointers.iter().flat_map(|&pointer| [pointer.saturating_sub(1), pointer]) {
            if found.last().is_none_or(|last| last.end() <= address) {
                found.extend(match self.0.place(address) {
                    Place::Allocation(allocation) => Some(region(allocation.range, allocation.host_visible)),
                    Place::Mapped => self.pool(address).map(|pool| Region { mapped: true, ..region(pool, false) }),
                    Place::OtherGpu | Place::Unknown => None,
                });
            }
        }
        found
    }

    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise, and a copy to ordinary memory is over when the call returns.
        unsafe { call!(cuMemcpy(bytes.as_mut_ptr() as u64, address, bytes.len())) }
    }
}
