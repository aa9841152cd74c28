//! The memory that something outside the process can reach.

use super::super::effect::{Mapping, Shared};
use super::{Arguments, LEDGER};
use crate::mappings::MAPPINGS;
use cudarc::driver::sys::{CUmemLocationType, CUpointer_attribute};
use kernweld_cuda::{call, get};
use std::ops::Range;

fn span(start: usize, bytes: usize) -> Range<u64> {
    start as u64..start.saturating_add(bytes) as u64
}

/// # Safety
/// A call that shares this has just succeeded with these arguments.
pub unsafe fn share(shared: Shared, arguments: &Arguments) {
    // SAFETY: the caller's promise, and the driver takes any address.
    unsafe {
        match shared {
            Shared::Range(place) => LEDGER.share(span(arguments[place], arguments[place + 1])),
            Shared::Address(place) => {
                let mut bytes = 0;
                let start = get!(cuMemGetAddressRange_v2(&mut bytes, place.read(arguments) as u64));
                LEDGER.share(start.map_or(0..u64::MAX, |start| span(start as usize, bytes)));
            }
            Shared::Handle(place) => {
                let mapped = MAPPINGS.lock().share(arguments[place] as u64);
                mapped.into_iter().for_each(|range| LEDGER.share(range));
            }
        }
    }
}

/// # Safety
/// A call that does this has just succeeded with these arguments.
pub unsafe fn note(mapping: Mapping, arguments: &Arguments) {
    let range = span(arguments[0], arguments[1]);
    match mapping {
        Mapping::Map if MAPPINGS.lock().is_shared(arguments[3] as u64) => LEDGER.share(range),
        Mapping::Map => {}
        Mapping::Unmap => LEDGER.unshare(range),
        // SAFETY: the caller's promise.
        Mapping::Grant => (0..arguments[3]).for_each(|index| unsafe {
            grant(range.clone(), *(arguments[2] as *const [u32; 3]).add(index));
        }),
    }
}

/// A grant is a kind of place, which one of them, and the access that it gets.
fn grant(range: Range<u64>, [kind, place, access]: [u32; 3]) {
    let (mut owner, which) = (u32::MAX, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    // SAFETY: the attribute is as wide as its slot, and the driver takes any address.
    let _ = unsafe { call!(cuPointerGetAttribute((&raw mut owner).cast(), which, range.start)) };
    match kind == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32 {
        _ if access == 0 => {}
        true if place == owner => {}
        true => LEDGER.join_devices(),
        false => LEDGER.share(range),
    }
}
