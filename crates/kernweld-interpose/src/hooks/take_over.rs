//! Leads the driver's functions to our hooks in a process that did not start under the stand-in.
//!
//! Importing a framework often loads the driver, so by then its name is taken, and libraries hold its functions'
//! addresses. Its table of symbols is changed, which serves `dlsym` and later bindings, and so is every such address in
//! the libraries' variables. Its code is neither read nor changed.
//!
//! The calls that were missed do not matter so long as there is no context, since all memory, streams, events and loaded
//! functions belong to one. A library of kernels can be loaded with none, and its kernels are then left as they are.

use super::contexts;
use super::lookup::{PER_THREAD_FLAG, wrap};
use super::table::{self, KNOWN_VERSION};
use crate::redirect::{self, Object, Symbol};
use crate::session::OLDEST_VERSION;
use cudarc::driver::sys;
use kernweld_cuda::{call, get};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

/// For each of the driver's functions, what is to be called in its place.
type Replacements = BTreeMap<usize, usize>;

struct Driver {
    /// The address of one of its functions.
    inside: usize,
    version: i32,
    functions: Vec<(String, Symbol)>,
    code: Vec<std::ops::Range<usize>>,
}

/// The addresses of the driver's code that others hold, and the names of those others' files.
#[derive(Default)]
struct Held {
    addresses: BTreeSet<usize>,
    holders: BTreeSet<String>,
}

/// `start` makes the hooks ready. It is called, and anything is changed, only if this succeeds for the first time.
///
/// # Safety
/// No other thread is calling the driver, or loading a library that does.
pub unsafe fn take_over(start: impl FnOnce()) -> Result<(), String> {
    static IS_DONE: Mutex<bool> = Mutex::new(false);
    let mut is_done = IS_DONE.lock();
    if *is_done {
        return Ok(());
    }
    let Some(driver) = Driver::load()? else { return Ok(()) };
    let held = driver.held();
    // SAFETY: it only reads, and fails until the driver is initialised.
    let devices = unsafe { get!(cuDeviceGetCount()) }.ok();
    if devices.is_some_and(has_context) {
        return Err(too_late(&held));
    }

    start();
    devices.inspect(|_| contexts::initialised());
    let mut replacements = driver.of_symbols();
    driver.add_those_asked_for(&held.addresses, &mut replacements);
    // SAFETY: a hook does what its function does, and the caller's promise.
    unsafe { driver.redirect(&replacements) };
    *is_done = true;
    Ok(())
}

fn has_context(devices: i32) -> bool {
    let is_active = |device| {
        let (mut flags, mut is_active) = (0, 0);
        // SAFETY: it only reads.
        unsafe { call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active)).is_ok() && is_active != 0 }
    };
    // SAFETY: the same.
    (0..devices).any(is_active) || unsafe { get!(cuCtxGetCurrent()) }.is_ok_and(|context| !context.is_null())
}

fn too_late(held: &Held) -> String {
    let holders = Vec::from_iter(held.holders.iter().map(String::as_str));
    let who = if holders.is_empty() { "the program itself".into() } else { holders.join(", ") };
    format!("this process is already using the GPU, and the driver was loaded by {who}")
}

impl Driver {
    /// `None` if the stand-in has its name.
    fn load() -> Result<Option<Driver>, String> {
        // SAFETY: loading NVIDIA's driver starts nothing, and the names are strings.
        let (inside, is_stand_in) = unsafe {
            let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
            if library.is_null() {
                return Err("no NVIDIA driver is installed: libcuda.so.1 cannot be loaded".into());
            }
            let ours = libc::dlsym(library, c"kw_internal_driver_entry".as_ptr());
            (libc::dlsym(library, c"cuInit".as_ptr()).addr(), !ours.is_null())
        };
        if is_stand_in {
            return Ok(None);
        }
        // SAFETY: it only reads, and does not start the driver.
        let version = unsafe { get!(cuDriverGetVersion()) }.map_err(|why| why.to_string())?;
        if version < OLDEST_VERSION {
            return Err("the driver is older than release 545, for CUDA 12.3".into());
        }
        let mut driver = Driver { inside, version, functions: Vec::new(), code: Vec::new() };
        redirect::for_each_loaded(|object| {
            if object.holds(inside) {
                (driver.functions, driver.code) = (functions_of(object), object.code().collect());
            }
        });
        if driver.functions.is_empty() {
            return Err("the driver's table of symbols cannot be read".into());
        }
        Ok(Some(driver))
    }

    /// The driver and our hooks must go on calling its functions themselves. The C library holds only the driver's
    /// own callbacks.
    fn for_each_caller(&self, mut visit: impl FnMut(&Object)) {
        redirect::for_each_loaded(|object| {
            let is_ours = object.holds((too_late as *const c_void).addr());
            if !is_ours && !object.holds(self.inside) && !object.is_named("libc.so") {
                visit(object);
            }
        });
    }

    fn is_code(&self, address: usize) -> bool {
        self.code.iter().any(|code| code.contains(&address))
    }

    fn held(&self) -> Held {
        let mut held = Held::default();
        self.for_each_caller(|object| {
            for (_, address) in object.variables().filter(|&(_, value)| self.is_code(value)) {
                held.addresses.insert(address);
                held.holders.insert(object.name());
            }
        });
        held
    }

    fn of_symbols(&self) -> Replacements {
        let replacement = |(name, symbol): &(String, Symbol)| {
            let (row, per_thread) = table::of_symbol(name);
            (symbol.address, wrap(name, row, symbol.address as _, per_thread).addr())
        };
        self.functions.iter().map(replacement).collect()
    }

    /// `cuGetProcAddress` is free to give addresses that no symbol has, though release 580 does not. They are
    /// known by asking for each function again.
    fn add_those_asked_for(&self, held: &BTreeSet<usize>, replacements: &mut Replacements) {
        let mut unknown: BTreeSet<_> = held.iter().filter(|address| !replacements.contains_key(address)).collect();
        let stems = self.functions.iter().filter_map(|(symbol, _)| symbol.split('_').next());
        let names = BTreeSet::from_iter(stems);
        for (flags, version) in self.ways_to_ask() {
            if unknown.is_empty() {
                return;
            }
            for name in &names {
                let real = ask_for(name, version, flags);
                if unknown.remove(&real.addr()) {
                    let row =
                        if version <= KNOWN_VERSION { table::of_function(name, version) } else { &table::UNKNOWN };
                    replacements.insert(real.addr(), wrap(name, row, real, flags == PER_THREAD_FLAG).addr());
                }
            }
        }
    }

    /// Every revision of a function is the latest at the start or the end of some major version of CUDA. An address that
    /// several of these give is taken for the first.
    fn ways_to_ask(&self) -> Vec<(usize, i32)> {
        let newest_known = self.version.min(KNOWN_VERSION);
        let ends_of_majors = (2..=newest_known / 1000).rev().flat_map(|major| [major * 1000 + 90, major * 1000]);
        let known = [newest_known].into_iter().chain(ends_of_majors.filter(|&version| version < newest_known));
        let mut ways =
            Vec::from_iter([0, PER_THREAD_FLAG].into_iter().flat_map(|flags| known.clone().map(move |it| (flags, it))));
        ways.extend([0, PER_THREAD_FLAG].map(|flags| (flags, self.version)));
        ways
    }

    /// # Safety
    /// Each replacement does what its function does, and no other thread is changing a library's tables.
    unsafe fn redirect(&self, replacements: &Replacements) {
        let replacement = |real: usize| replacements.get(&real).copied().filter(|&ours| ours != real);
        redirect::for_each_loaded(|object| {
            for (_, symbol) in self.functions.iter().filter(|_| object.holds(self.inside)) {
                // SAFETY: the caller's promise.
                replacement(symbol.address).inspect(|&ours| unsafe { object.rename(symbol, ours) });
            }
        });
        self.for_each_caller(|object| {
            for (place, real) in object.variables().filter(|&(_, value)| self.is_code(value)) {
                // SAFETY: the caller's promise. A word that equals one of a few hundred random addresses is that address.
                replacement(real).inspect(|&ours| unsafe { object.write(place, ours) });
            }
        });
    }
}

/// The functions of the driver's API. Those for debuggers are left to the driver, where they look for them.
fn functions_of(driver: &Object) -> Vec<(String, Symbol)> {
    let is_api = |name: &&str| name[2..].starts_with(char::is_uppercase);
    driver.names_starting("cu").filter(is_api).filter_map(|name| Some((name.into(), driver.symbol(name)?))).collect()
}

/// Null if the driver has no such function.
fn ask_for(name: &str, version: i32, flags: usize) -> *mut c_void {
    let (name, mut found) = (CString::new(name).unwrap_or_default(), null_mut());
    // SAFETY: it takes any name and version, needs no initialising, and the last argument is optional.
    unsafe { sys::cuGetProcAddress_v2(name.as_ptr(), &mut found, version, flags as u64, null_mut()) };
    found
}
