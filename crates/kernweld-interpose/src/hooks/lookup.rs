//! Finds the hook for a function, whether the program links to it or asks `cuGetProcAddress` for it.

use super::table::{self, KNOWN_VERSION, Row};
use super::trampoline::{self, Slot};
use super::{Arguments, Hook, SUCCESS, express, graphs, guarded, work};
use crate::image::vendor;
use crate::record;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Release;

/// The name by which the stand-in depends on the real driver.
pub const DRIVER_LINK: &CStr = c"libkernweld-driver.so";

/// No driver has a function of this name.
const STAND_ASIDE: &CStr = c"kernweldStandAside";

/// The libraries that may submit work through the driver's private tables, by the starts of their names. CUDA's runtime,
/// cuBLAS, cuBLASLt, cuDNN, cuFFT, cuRAND, cuSOLVER, cuSPARSE and NCCL ask for tables too, but on driver 580 every kernel,
/// copy and fill that CUPTI saw of theirs had come through a public function.
const PRIVATE_SUBMITTERS: [&str; 7] = [
    "libnvoptix",
    "libnvcuvid",
    "libnvidia-rtcore",
    "libnvidia-encode",
    "libnvidia-opticalflow",
    "libnvidia-fbc",
    "libcufile",
];

pub const PER_THREAD_FLAG: usize = 2;

/// Tells a stand-in, if the process is under one, that this runtime records its own graphs. It is another copy of this
/// code, and the driver's functions are the only way to reach it.
pub fn ask_stand_in_to_stand_aside() {
    let (mut found, status) = (null_mut(), null_mut());
    // SAFETY: a GPU has been opened, so there is a driver, and it takes any name.
    unsafe { cudarc::driver::sys::cuGetProcAddress_v2(STAND_ASIDE.as_ptr(), &mut found, 12_000, 0, status) };
}

pub fn before_giving_a_table() {
    let may_submit = |library: &String| PRIVATE_SUBMITTERS.iter().any(|start| library.starts_with(start));
    if let Some(library) = vendor::caller().filter(may_submit) {
        work::lose_sight(&format!("cuGetExportTable from {library}"));
    }
}

/// Whether those who ask for the driver by its usual name get the real one, as when it was first opened by its path.
pub fn is_bypassed() -> bool {
    // SAFETY: both names are strings, and nothing is loaded.
    let open = |name: &CStr| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    open(c"libcuda.so.1") == open(DRIVER_LINK)
}

/// Threads that race here each make a hook, and either serves.
fn fill(slot: &Slot, hook: Hook) -> &'static Hook {
    let hook = &*Box::leak(Box::new(hook));
    slot.hook.store(std::ptr::from_ref(hook).cast_mut(), Release);
    let straight = if hook.row.is_inert() { Some(hook.real) } else { express::entry_for(hook) };
    straight.into_iter().for_each(|entry| slot.straight.store(entry, Release));
    hook
}

/// Fills a slot of the stand-in's at its first call.
///
/// # Safety
/// The name of a function that the driver exports follows the slot.
#[cold]
pub unsafe fn bind(slot: *const Slot) -> &'static Hook {
    // SAFETY: the caller's promise.
    unsafe { fill(&*slot, named(CStr::from_ptr(slot.add(1).cast()))) }
}

/// The hook for one of the driver's symbols.
pub fn named(symbol: &CStr) -> Hook {
    // SAFETY: both names are strings, and the driver is loaded already.
    let real = unsafe { libc::dlsym(libc::dlopen(DRIVER_LINK.as_ptr(), libc::RTLD_LAZY), symbol.as_ptr()) };
    let name = symbol.to_string_lossy();
    let (row, per_thread) = table::of_symbol(&name);
    Hook { name: name.into(), row, real, per_thread }
}

/// What the program is to call in place of `real`.
pub fn wrap(name: &str, row: &'static Row, real: *mut c_void, per_thread: bool) -> *mut c_void {
    /// Places in the pool.
    static WRAPPED: Mutex<BTreeMap<(usize, usize, bool), usize>> = Mutex::new(BTreeMap::new());
    if row.is_inert() {
        return real;
    }
    let mut wrapped = WRAPPED.lock();
    let next = wrapped.len();
    let index = *wrapped.entry((real.addr(), std::ptr::from_ref(row).addr(), per_thread)).or_insert(next);
    let Some((slot, stub)) = trampoline::pooled(index) else {
        graphs::disable("the driver has more entry points than can be watched");
        return real;
    };
    if index == next {
        fill(slot, Hook { name: name.into(), row, real, per_thread });
    }
    stub
}

/// # Safety
/// The arguments suit `cuGetProcAddress`.
pub unsafe fn get_proc_address(hook: &Hook, arguments: &Arguments) -> u32 {
    let [name, found, version, flags, ..] = *arguments;
    // SAFETY: the caller's promise.
    unsafe {
        let status = hook.call(arguments);
        if name == 0 {
            return status;
        }
        let (name, found, version) = (CStr::from_ptr(name as _), found as *mut *mut c_void, version as i32);
        if name == STAND_ASIDE {
            graphs::disable("the program has kernweld's own runtime");
            record::stand_aside();
        }
        if status == SUCCESS && !(*found).is_null() {
            guarded(|| {
                let name = name.to_string_lossy();
                let row = table::of_function(&name, version);
                let is_known =
                    version <= KNOWN_VERSION || row.reads_no_arguments() || as_we_know_it(hook, arguments) == *found;
                *found =
                    wrap(&name, if is_known { row } else { &table::UNKNOWN }, *found, flags & PER_THREAD_FLAG != 0);
            });
        }
        status
    }
}

/// The function that the same call gives in the latest version that we know.
///
/// # Safety
/// As for [`get_proc_address`].
unsafe fn as_we_know_it(hook: &Hook, arguments: &Arguments) -> *mut c_void {
    let (mut found, mut asked) = (null_mut(), *arguments);
    (asked[1], asked[2], asked[4]) = (&raw mut found as usize, KNOWN_VERSION as usize, 0);
    // SAFETY: the caller's promise, and the last argument is optional.
    unsafe { hook.call(&asked) };
    found
}
