//! The memory that something outside the process can reach.

use super::super::effect::{Mapping, Place, Shared};
use super::{Arguments, LEDGER};
use cudarc::driver::sys::{CUmemLocationType, CUpointer_attribute};
use kernweld_cuda::{call, get};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A handle may be exported before it is mapped, or after.
struct Handles {
    shared: BTreeSet<usize>,
    /// By its start, each mapping's end and handle.
    mappings: BTreeMap<u64, (u64, usize)>,
}

static HANDLES: Mutex<Handles> = Mutex::new(Handles { shared: BTreeSet::new(), mappings: BTreeMap::new() });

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
                let (handle, mut handles) = (place.read(arguments), HANDLES.lock());
                handles.shared.insert(handle);
                let mapped = handles.mappings.iter().filter(|(_, mapping)| mapping.1 == handle);
                mapped.for_each(|(&start, &(end, _))| LEDGER.share(start..end));
            }
        }
    }
}

/// # Safety
/// A call that does this has just succeeded with these arguments.
pub unsafe fn note(mapping: Mapping, arguments: &Arguments) {
    let (range, mut handles) = (span(arguments[0], arguments[1]), HANDLES.lock());
    match mapping {
        // SAFETY: the caller's promise.
        Mapping::Create => _ = handles.shared.remove(&unsafe { Place::Result.read(arguments) }),
        Mapping::Map => {
            handles.mappings.insert(range.start, (range.end, arguments[3]));
            if handles.shared.contains(&arguments[3]) {
                LEDGER.share(range);
            }
        }
        Mapping::Unmap => {
            handles.mappings.extract_if(range.clone(), |_, _| true).for_each(drop);
            LEDGER.unshare(range);
        }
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
