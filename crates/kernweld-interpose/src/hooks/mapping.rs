//! The hooks that follow the memory that the program maps itself. Each is given the arguments of a call that has succeeded.

use super::Arguments;
use crate::mappings::MAPPINGS;
use crate::memory;
use cudarc::driver::sys::{CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationProp, CUmemLocation, CUmemLocationType};
use std::ops::Range;

fn range(&[start, bytes, ..]: &Arguments) -> Range<u64> {
    start as u64..(start + bytes) as u64
}

/// # Safety
/// The driver has accepted the location, whose kind may be newer than we know.
unsafe fn device_at(location: *const CUmemLocation) -> Option<i32> {
    // SAFETY: the caller's promise.
    let [kind, id] = unsafe { *location.cast::<[i32; 2]>() };
    (kind == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32).then_some(id)
}

/// # Safety
/// The arguments are those of `cuMemCreate`.
pub unsafe fn created(&[handle, _, properties, ..]: &Arguments) {
    // SAFETY: the caller's promise.
    let (handle, device) = unsafe {
        (*(handle as *const u64), device_at(&raw const (*(properties as *const CUmemAllocationProp)).location))
    };
    MAPPINGS.lock().created(handle, device);
}

/// # Safety
/// A handle has been stored through the first argument.
pub unsafe fn imported(arguments: &Arguments) {
    // SAFETY: the caller's promise.
    MAPPINGS.lock().imported(unsafe { *(arguments[0] as *const u64) });
}

pub fn mapped(arguments: &Arguments) {
    let aliases = MAPPINGS.lock().mapped(range(arguments), arguments[3] as u64);
    if aliases {
        memory::note_change();
    }
}

pub fn unmapped(arguments: &Arguments) {
    MAPPINGS.lock().unmapped(range(arguments));
    memory::note_change();
}

/// # Safety
/// The arguments are those of `cuMemSetAccess`.
pub unsafe fn set_access(arguments @ &[_, _, list, count, ..]: &Arguments) {
    for index in 0..count {
        // SAFETY: the caller's promise.
        let (device, flags) = unsafe {
            let access = (list as *const CUmemAccessDesc).add(index);
            (device_at(&raw const (*access).location), *(&raw const (*access).flags).cast::<u32>())
        };
        let is_open = flags == CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE as u32;
        if device.is_some_and(|device| MAPPINGS.lock().set_access(range(arguments), device, is_open)) {
            memory::note_change();
        }
    }
}
