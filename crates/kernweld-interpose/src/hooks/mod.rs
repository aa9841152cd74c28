//! Stands between a program and the driver.
//!
//! `kernweld run` puts a library named as the driver's first on the search path. Each of its functions, and each that
//! `cuGetProcAddress` gives, leads through the `trampoline` to [`route`], which does what the `table` says.
//! A process that is already running is led there by `take_over`.

mod call;
mod contexts;
mod effect;
mod express;
mod graphs;
mod holding;
mod kernels;
mod lookup;
mod mapping;
mod products;
mod reporting;
mod streams;
mod survey;
mod table;
mod take_over;
mod trampoline;
mod updates;
mod work;

pub use graphs::session;
pub use kernels::follow as follow_plain_launches;
pub use lookup::{DRIVER_LINK, ask_stand_in_to_stand_aside};
pub use reporting::{ask_for_report_at_exit, report_with_drawings};
pub use take_over::take_over;

use effect::Effect;
use kernweld_cuda::foreign::{Visit, captures};
use kernweld_exec::Settings;
use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Release};
use table::Row;
use trampoline::{Route, Slot};

/// A function whose arguments we read takes only integers, pointers and structures that are passed as those, and on
/// x86-64 and AArch64 surplus ones are harmless. So one signature serves all. The longest has a handle of 64 bytes.
const ARGUMENTS: usize = 14;
pub type Arguments = [usize; ARGUMENTS];

pub const SUCCESS: u32 = 0;

/// The size of the zeroed slot that comes before each name in the stand-in.
pub const SLOT_BYTES: usize = size_of::<Slot>();

/// One revision of one function of the driver's.
pub struct Hook {
    name: String,
    row: &'static Row,
    real: *mut c_void,
    /// Whether stream 0 means the thread's own.
    per_thread: bool,
}

// SAFETY: its pointer is to a function.
unsafe impl Send for Hook {}
// SAFETY: the same.
unsafe impl Sync for Hook {}

static SETTINGS: OnceLock<fn() -> Result<Settings, String>> = OnceLock::new();

thread_local! {
    /// Our own calls to the driver come through here too, and go straight on.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Where the stand-in's functions jump to. `settings` is called when the first graph needs them.
pub fn entry_point(settings: fn() -> Result<Settings, String>) -> *mut c_void {
    SETTINGS.get_or_init(|| settings);
    captures::start_counting();
    // cuBLAS opens the driver while it is itself being loaded, before anyone can have asked for its functions.
    crate::blas::watch();
    crate::mappings::MAPPINGS.lock().start();
    trampoline::enter as *mut c_void
}

/// # Safety
/// The slot is the pool's or the stand-in's, and the arguments suit its function.
#[inline]
unsafe fn route(slot: *const Slot, arguments: &Arguments) -> Route {
    // SAFETY: the caller's promise, and a slot of the pool has its hook before it is given out.
    let hook = unsafe { (*slot).hook.load(Acquire).as_ref().unwrap_or_else(|| lookup::bind(slot)) };
    // SAFETY: the caller's promise.
    match unsafe { serve(slot.as_ref(), hook, hook.row.effect, arguments) } {
        Some(status) => Route { onward: std::ptr::null_mut(), status: status as usize },
        None => Route { onward: hook.real, status: 0 },
    }
}

/// Tries the two quick ways first. `None` if the call is to go on as it came.
///
/// # Safety
/// The arguments suit the hook's function, which has this effect. The slot is the hook's.
#[inline(always)]
unsafe fn serve(slot: Option<&Slot>, hook: &'static Hook, effect: Effect, arguments: &Arguments) -> Option<u32> {
    // SAFETY: the caller's promise.
    unsafe {
        if holding::takes_expected(hook, arguments) {
            return Some(SUCCESS);
        }
        kernels::pass_by(hook, effect, arguments).or_else(|| attend(slot, hook, arguments))
    }
}

/// # Safety
/// As for `serve`.
#[inline(never)]
unsafe fn attend(slot: Option<&Slot>, hook: &'static Hook, arguments: &Arguments) -> Option<u32> {
    // SAFETY: the caller's promise.
    if unsafe { updates::is_ignored(hook, arguments) } || hook.row.is_inert() || !is_the_programs() {
        return None;
    }
    IS_INSIDE.set(true);
    // SAFETY: the caller's promise.
    let status = if !matches!(hook.row.effect, Effect::Nothing) && unsafe { holding::takes(hook, arguments) } {
        Some(SUCCESS)
    } else if hook.row.reads_no_arguments() {
        None
    } else if let Effect::Unknown = hook.row.effect {
        work::lose_sight(&hook.name);
        slot.inspect(|slot| slot.straight.store(hook.real, Release));
        None
    } else {
        // SAFETY: the caller's promise.
        Some(unsafe { hook.handle(arguments) }).inspect(|&status| holding::note_status(status))
    };
    IS_INSIDE.set(false);
    status
}

/// Whether the call that this thread is making is one to attend to.
#[inline]
fn is_the_programs() -> bool {
    !(IS_INSIDE.get() || kernweld_exec::is_worker() || contexts::is_forked())
}

/// Runs our part of a call, and leaves the thread as it was. If it panics, every graph is left alone from then on.
#[inline]
pub fn guarded<T>(ours: impl FnOnce() -> T) -> Option<T> {
    let _visit = Visit::begin();
    catch_unwind(AssertUnwindSafe(ours)).inspect_err(|_| graphs::disable("kernweld failed")).ok()
}

impl Hook {
    /// # Safety
    /// The arguments suit the driver's function.
    #[inline]
    pub unsafe fn call(&self, arguments: &Arguments) -> u32 {
        type W = usize;
        type Entry = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> u32;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = *arguments;
        // SAFETY: the caller's promise, and `Entry` describes the function.
        unsafe { std::mem::transmute::<*mut c_void, Entry>(self.real)(a, b, c, d, e, f, g, h, i, j, k, l, m, n) }
    }

    /// # Safety
    /// As for `call`.
    #[inline]
    unsafe fn handle(&self, arguments: &Arguments) -> u32 {
        let Row { before, instead, after, .. } = self.row;
        // SAFETY: the caller's promise, and each part is written for its row's functions.
        unsafe {
            before.map(|before| guarded(|| before(arguments)));
            let status = work::around(self, arguments, || instead.unwrap_or(Hook::call)(self, arguments));
            after.filter(|_| status == SUCCESS).map(|after| guarded(|| after(arguments)));
            status
        }
    }
}
