//! The hooks that may end a primary context, which we use without keeping it alive.

use super::{Arguments, Hook, Kind, SUCCESS, graphs, guarded};
use kernweld_cuda::call;
use kernweld_exec::without_workers;
use parking_lot::Mutex;
use std::collections::BTreeMap;

/// For each device, the retains that we have seen and that are not yet released. There may be others.
static RETAINS: Mutex<BTreeMap<i32, usize>> = Mutex::new(BTreeMap::new());

pub fn retained(device: i32) {
    *RETAINS.lock().entry(device).or_default() += 1;
}

/// Counts a release, and says whether the context certainly outlasts it.
fn is_still_retained(device: i32) -> bool {
    let mut all = RETAINS.lock();
    let retains = all.entry(device).or_default();
    *retains = retains.saturating_sub(1);
    *retains > 0
}

/// # Safety
/// The arguments suit `cuDevicePrimaryCtxRelease` and `cuDevicePrimaryCtxReset`.
pub unsafe fn release(hook: &Hook, arguments: Arguments) -> u32 {
    let device = arguments[0] as i32;
    if hook.kind == Kind::Release && is_still_retained(device) {
        // SAFETY: the caller's promise.
        return unsafe { hook.call(arguments) };
    }
    guarded(|| graphs::flush_trace(device));
    // Only afterwards does the driver say whether a release was the last.
    without_workers(|| {
        let (mut flags, mut is_active) = (0, 0);
        // SAFETY: the caller's promise.
        let status = unsafe { hook.call(arguments) };
        guarded(|| {
            // SAFETY: it only reads. A context that cannot be asked about is as good as gone.
            let _ = unsafe { call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active)) };
            if status == SUCCESS && (hook.kind == Kind::Reset || is_active == 0) {
                graphs::abandon(device);
            }
        });
        status
    })
}
