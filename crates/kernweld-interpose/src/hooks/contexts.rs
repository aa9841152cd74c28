//! The hooks that may end a primary context, which we use without keeping it alive, and what a fork does.

use super::{Arguments, Hook, SUCCESS, graphs, guarded, holding, work};
use kernweld_cuda::call;
use kernweld_exec::without_workers;
use parking_lot::{Mutex, Once};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// For each device, its context, and the retains that we have seen and that are not yet released. There may be others.
static RETAINS: Mutex<BTreeMap<i32, (usize, usize)>> = Mutex::new(BTreeMap::new());

static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// From now on a forked child cannot use the GPU. Our locks may be held there for ever, so it gets the driver's errors.
pub fn initialised() {
    extern "C" fn in_child() {
        IS_FORKED.store(true, Relaxed);
    }
    static ASKED: Once = Once::new();
    // SAFETY: the handler takes no arguments and does not unwind.
    ASKED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    super::ask_for_report_at_exit();
}

#[inline]
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

/// # Safety
/// `cuDevicePrimaryCtxRetain` has just succeeded with these arguments.
pub unsafe fn retained(arguments: &Arguments) {
    let (device, mut all) = (arguments[1] as i32, RETAINS.lock());
    if !all.contains_key(&device) {
        warm_up(device);
    }
    let (context, retains) = all.entry(device).or_default();
    // SAFETY: the caller's promise.
    (*context, *retains) = (unsafe { *(arguments[0] as *const usize) }, *retains + 1);
}

/// Does what the first launch otherwise would, which a short program has within its timer. Making a context hides it.
fn warm_up(device: i32) {
    map_our_code();
    holding::prepare();
    crate::report::note_gpu(device);
    let _ = kernweld_cuda::driver::probe();
}

/// All at once, which spares the first calls through it a fault for every few pages.
fn map_our_code() {
    const LARGEST_PAGE: usize = 1 << 16;
    crate::redirect::for_each_loaded(|object| {
        if let Some(code) = object.code().find(|code| code.contains(&(warm_up as *const ()).addr())) {
            let start = code.start.next_multiple_of(LARGEST_PAGE);
            // SAFETY: it only reads pages that are mapped. A system that is too old for it leaves them to their faults.
            unsafe { libc::madvise(start as _, code.end.saturating_sub(start), libc::MADV_POPULATE_READ) };
        }
    });
}

/// Counts a release, and says whether the context certainly outlasts it.
fn is_still_retained(device: i32) -> bool {
    let mut all = RETAINS.lock();
    let (_, retains) = all.entry(device).or_default();
    *retains = retains.saturating_sub(1);
    *retains > 0
}

/// # Safety
/// The arguments suit `cuDevicePrimaryCtxRelease`.
pub unsafe fn release(hook: &Hook, arguments: &Arguments) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { if is_still_retained(arguments[0] as i32) { hook.call(arguments) } else { end(hook, arguments, false) } }
}

/// # Safety
/// The arguments suit `cuDevicePrimaryCtxReset`.
pub unsafe fn reset(hook: &Hook, arguments: &Arguments) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { end(hook, arguments, true) }
}

/// # Safety
/// As for either of those.
unsafe fn end(hook: &Hook, arguments: &Arguments, is_reset: bool) -> u32 {
    let device = arguments[0] as i32;
    guarded(holding::forget_contexts);
    guarded(|| graphs::flush_trace(device));
    // Only afterwards does the driver say whether a release was the last.
    without_workers(|| {
        let (mut flags, mut is_active) = (0, 0);
        // SAFETY: the caller's promise.
        let status = unsafe { hook.call(arguments) };
        guarded(|| {
            // SAFETY: it only reads. A context that cannot be asked about is as good as gone.
            let _ = unsafe { call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active)) };
            if status == SUCCESS && (is_reset || is_active == 0) {
                graphs::abandon(device);
                RETAINS.lock().get(&device).iter().for_each(|&&(context, _)| work::abandon(context));
            }
        });
        status
    })
}
