//! The program's memory, as a recording has it. A context of its GPU is current in every call.

use crate::mappings::MAPPINGS;
use crate::memory::{DriverMemory, Place};
use kernweld_cuda::call;
use kernweld_device::Result;
use kernweld_exec::record::{Subject, region};
use kernweld_inspect::recording::Region;

pub struct ProgramMemory(pub DriverMemory);

impl Subject for ProgramMemory {
    fn allocations(&self, pointers: &[u64]) -> Vec<Region> {
        let mut found: Vec<Region> = Vec::new();
        for address in pointers.iter().flat_map(|&pointer| [pointer.saturating_sub(1), pointer]) {
            if found.last().is_none_or(|last| last.end() <= address) {
                found.extend(match self.0.place(address) {
                    Place::Allocation(allocation) => {
                        let is_pool = MAPPINGS.lock().pool(address, self.0.device).is_some();
                        let (whole, backed) = (&allocation.range, self.0.backed(address).filter(|_| !is_pool));
                        let range = backed.map_or(whole.clone(), |it| it.start.max(whole.start)..it.end.min(whole.end));
                        Some(region(range, allocation.host_visible))
                    }
                    Place::Mapped => self.0.pool(address).map(|pool| Region { mapped: true, ..region(pool, false) }),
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
