//! Stands between a program and the driver, for the few calls that concern graphs, modules and memory.
//!
//! `kernweld run` puts a library named as the driver's first on the search path. It depends on the real one, so every
//! symbol that it does not define is the driver's own. Those that it does, and `cuGetProcAddress`, ask [`entry_point`].

mod contexts;
mod graphs;
mod kernels;
mod streams;
mod survey;

use crate::{memory, modules, record};
use kernweld_cuda::foreign::{Visit, captures};
use kernweld_exec::Settings;
use parking_lot::Mutex;
use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

/// The name by which the stand-in depends on the real driver.
pub const DRIVER_LINK: &CStr = c"libkernweld-driver.so";

/// No driver has a function of this name.
const STAND_ASIDE: &CStr = c"kernweldStandAside";

/// Tells a stand-in, if the process is under one, that this runtime records its own graphs. It is another copy of this
/// code, and the driver's functions are the only way to reach it.
pub fn ask_stand_in_to_stand_aside() {
    let (mut found, status) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: a GPU has been opened, so there is a driver, and it takes any name.
    unsafe { cudarc::driver::sys::cuGetProcAddress_v2(STAND_ASIDE.as_ptr(), &mut found, 12_000, 0, status) };
}

/// Every hooked function takes at most eleven integers or pointers, and on x86-64 and AArch64 surplus ones are harmless.
/// So one signature serves all, and all their versions.
type Entry = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> u32;
type Arguments = [usize; 11];

const SUCCESS: u32 = 0;
const PER_THREAD_FLAG: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    GetProcAddress,
    Modules(modules::Event),
    Free,
    Unmap,
    Retain,
    Release,
    Reset,
    BeginCapture,
    EndCapture,
    DestroyStream,
    Instantiate,
    Launch,
    LaunchKernel,
    LaunchKernelEx,
    ConfigureKernels,
    /// State that plain launches obey, and graphs may not.
    ConfigureLaunches,
    Update,
    DestroyExecutable,
}

fn kind_of(symbol: &str) -> Option<Kind> {
    let function = symbol.split('_').next()?;
    Some(match function {
        "cuGetProcAddress" => Kind::GetProcAddress,
        "cuMemFree" | "cuMemFreeAsync" => Kind::Free,
        "cuMemFreeHost" | "cuMemUnmap" | "cuMemHostUnregister" | "cuIpcCloseMemHandle" => Kind::Unmap,
        "cuDevicePrimaryCtxRetain" => Kind::Retain,
        "cuDevicePrimaryCtxRelease" => Kind::Release,
        "cuDevicePrimaryCtxReset" => Kind::Reset,
        "cuStreamEndCapture" => Kind::EndCapture,
        "cuStreamDestroy" => Kind::DestroyStream,
        "cuGraphInstantiate" | "cuGraphInstantiateWithFlags" | "cuGraphInstantiateWithParams" => Kind::Instantiate,
        "cuGraphLaunch" => Kind::Launch,
        "cuLaunchKernel" => Kind::LaunchKernel,
        "cuLaunchKernelEx" => Kind::LaunchKernelEx,
        "cuFuncSetAttribute"
        | "cuFuncSetCacheConfig"
        | "cuKernelSetAttribute"
        | "cuKernelSetCacheConfig"
        | "cuCtxSetCacheConfig"
        | "cuCtxSetLimit" => Kind::ConfigureKernels,
        "cuStreamSetAttribute" | "cuStreamCopyAttributes" | "cuModuleGetTexRef" | "cuModuleGetSurfRef" => {
            Kind::ConfigureLaunches
        }
        "cuGraphExecDestroy" => Kind::DestroyExecutable,
        "cuGraphNodeSetEnabled" => Kind::Update,
        // By prefix, to cover those of newer drivers.
        name if name.starts_with("cuStreamBeginCapture") => Kind::BeginCapture,
        name if name.starts_with("cuGraphExec") && !name.contains("Get") => Kind::Update,
        _ => Kind::Modules(modules::Event::of(function)?),
    })
}

/// Whether the stand-in must define this symbol of the driver's.
pub fn is_hooked(symbol: &str) -> bool {
    kind_of(symbol).is_some()
}

/// One version of one function of the driver's.
#[derive(Clone, Copy)]
struct Hook {
    kind: Kind,
    real: Entry,
    /// Whether stream 0 means the thread's own.
    per_thread: bool,
}

macro_rules! trampolines {
    ($($row:literal)*) => { [$(trampolines!(row $row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    (row $row:literal: $($column:literal)*) => { [$(trampoline::<{ 16 * $row + $column }> as Entry),*] };
}

/// C has no closures, so each hook gets a function of its own that knows its index.
static TRAMPOLINES: [[Entry; 16]; 10] = trampolines!(0 1 2 3 4 5 6 7 8 9);
static HOOKS: [OnceLock<Hook>; 160] = [const { OnceLock::new() }; 160];
static SETTINGS: OnceLock<fn() -> Result<Settings, String>> = OnceLock::new();

thread_local! {
    /// Our own calls to the driver come through here too, and go straight on.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// What to call in place of the driver's exported `symbol`. `settings` is called when the first graph needs them.
pub fn entry_point(symbol: &CStr, settings: fn() -> Result<Settings, String>) -> *mut c_void {
    SETTINGS.get_or_init(|| settings);
    captures::start_counting();
    // SAFETY: the library is loaded already, and both names are strings.
    let real = unsafe { libc::dlsym(libc::dlopen(DRIVER_LINK.as_ptr(), libc::RTLD_LAZY), symbol.as_ptr()) };
    let symbol = symbol.to_string_lossy();
    wrap(&symbol, real, symbol.ends_with("_ptsz"))
}

fn wrap(symbol: &str, real: *mut c_void, per_thread: bool) -> *mut c_void {
    static ADDING: Mutex<()> = Mutex::new(());
    let is_needed = |kind: &Kind| *kind != Kind::LaunchKernelEx || *survey::IS_WANTED;
    let Some(kind) = kind_of(symbol).filter(|kind| !real.is_null() && is_needed(kind)) else { return real };
    // SAFETY: it is a function of the driver's, which `Entry` describes.
    let entry = unsafe { std::mem::transmute::<*mut c_void, Entry>(real) };
    let (hook, _adding) = (Hook { kind, real: entry, per_thread }, ADDING.lock());
    let is_same =
        |other: &Hook| other.real as usize == real.addr() && other.kind == kind && other.per_thread == per_thread;
    match HOOKS.iter().position(|slot| is_same(slot.get_or_init(|| hook))) {
        Some(index) => TRAMPOLINES.as_flattened()[index] as *mut c_void,
        None => {
            graphs::disable("the driver has more entry points than can be watched");
            real
        }
    }
}

unsafe extern "C" fn trampoline<const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
    h: usize,
    i: usize,
    j: usize,
    k: usize,
) -> u32 {
    let (hook, arguments) =
        (HOOKS[INDEX].get().expect("a hook is set before it is given out"), [a, b, c, d, e, f, g, h, i, j, k]);
    let was_inside = IS_INSIDE.replace(true);
    // SAFETY: the program passes what the driver's function needs.
    let status = unsafe {
        if was_inside && hook.kind != Kind::GetProcAddress { hook.call(arguments) } else { hook.handle(arguments) }
    };
    IS_INSIDE.set(was_inside);
    status
}

/// Runs our part of a call, and leaves the thread as it was. If it panics, every graph is left alone from then on.
fn guarded<T>(ours: impl FnOnce() -> T) -> Option<T> {
    let _visit = Visit::begin();
    catch_unwind(AssertUnwindSafe(ours)).inspect_err(|_| graphs::disable("kernweld failed")).ok()
}

impl Hook {
    /// # Safety
    /// The arguments suit the driver's function.
    unsafe fn call(&self, arguments: Arguments) -> u32 {
        let [a, b, c, d, e, f, g, h, i, j, k] = arguments;
        // SAFETY: the caller's promise.
        unsafe { (self.real)(a, b, c, d, e, f, g, h, i, j, k) }
    }

    /// # Safety
    /// As for `call`.
    unsafe fn handle(&self, arguments: Arguments) -> u32 {
        let [first, second, ..] = arguments;
        // SAFETY: the caller's promise. Pointers among the arguments are read only once the driver has accepted them.
        unsafe {
            match self.kind {
                Kind::Launch => {
                    let stream = streams::stream_of(self, second);
                    return record::around_launch(first, stream, || graphs::launch(self, arguments));
                }
                Kind::LaunchKernel if !*survey::IS_WANTED => return kernels::launch(self, arguments),
                Kind::LaunchKernel | Kind::LaunchKernelEx => return survey::launch(self, arguments),
                Kind::BeginCapture => return streams::begin_capture(self, arguments),
                Kind::EndCapture => return streams::end_capture(self, arguments),
                Kind::DestroyStream => _ = guarded(|| streams::before_destroying(first as _)),
                Kind::DestroyExecutable => _ = guarded(|| graphs::destroyed(first)),
                Kind::Release | Kind::Reset => return contexts::release(self, arguments),
                Kind::GetProcAddress if first != 0 && CStr::from_ptr(first as _) == STAND_ASIDE => {
                    graphs::disable("the program has kernweld's own runtime");
                    record::stand_aside();
                }
                Kind::Modules(event) => {
                    if event == modules::Event::Unload {
                        kernels::note_change();
                    }
                    event.before(&arguments);
                }
                Kind::ConfigureLaunches => kernels::stop(),
                _ => {}
            }
            let freeing = matches!(self.kind, Kind::Free | Kind::Unmap).then(memory::freeing);
            let status = self.call(arguments);
            drop(freeing);
            if status == SUCCESS {
                guarded(|| self.observe(arguments));
            }
            status
        }
    }

    /// # Safety
    /// The driver's function has just succeeded with these arguments.
    unsafe fn observe(&self, arguments @ [first, second, _, fourth, ..]: Arguments) {
        // SAFETY: the caller's promise: a result has been stored, and what was taken as a string or an image is one.
        unsafe {
            let (result, text) = (|| *(first as *const usize), |address: usize| CStr::from_ptr(address as _));
            match self.kind {
                Kind::GetProcAddress => {
                    let found = second as *mut *mut c_void;
                    *found = wrap(&text(first).to_string_lossy(), *found, fourth & PER_THREAD_FLAG != 0);
                }
                Kind::Modules(event) => event.after(&arguments),
                Kind::Free => memory::note_free(first as u64),
                Kind::Retain => contexts::retained(second as i32),
                Kind::Unmap => memory::note_change(),
                Kind::ConfigureKernels => kernels::note_change(),
                Kind::Instantiate => graphs::instantiated(result(), second as _),
                Kind::Update => {
                    record::updated(first);
                    graphs::give_up(first, "the program updated it");
                }
                _ => {}
            }
        }
    }
}
