//! The hooks that concern streams and their captures.

use super::graphs::{for_each_deputy, settle_records};
use super::{Arguments, Hook, SUCCESS, guarded, kernels, work};
use crate::deputy::Deputy;
use cudarc::driver::sys::CUstream;
use kernweld_cuda::call;
use kernweld_cuda::foreign::{PER_THREAD_STREAM, captures};

#[inline]
pub fn stream_of(hook: &Hook, argument: usize) -> CUstream {
    (if argument == 0 && hook.per_thread { PER_THREAD_STREAM } else { argument }) as CUstream
}

/// # Safety
/// The stream is live.
pub unsafe fn is_capturing(stream: CUstream) -> bool {
    let mut status = 0u32;
    // SAFETY: the caller's promise. The default stream gives an error while a capture forbids its use.
    unsafe { call!(cuStreamIsCapturing(stream, (&raw mut status).cast())).is_err() || status != 0 }
}

pub fn before_destroying(stream: CUstream) {
    kernels::forget_stream(stream.addr());
    settle_records();
    for_each_deputy(|deputy| deputy.before_stream_is_destroyed(stream));
}

/// # Safety
/// The arguments suit `cuStreamBeginCapture`.
pub unsafe fn begin_capture(hook: &Hook, arguments: &Arguments) -> u32 {
    // Any other stream may join the capture later, or be forbidden during it. So launches so far are marked now, and
    // later ones mark themselves.
    captures::begin();
    guarded(|| {
        crate::blas::watch();
        for_each_deputy(Deputy::mark_last_launch);
        settle_records();
        work::mark_launches();
    });
    // SAFETY: the caller's promise.
    let status = unsafe { hook.call(arguments) };
    if status != SUCCESS {
        captures::end();
    }
    status
}

/// # Safety
/// The arguments suit `cuStreamEndCapture`.
pub unsafe fn end_capture(hook: &Hook, arguments: &Arguments) -> u32 {
    let stream = stream_of(hook, arguments[0]);
    // SAFETY: the caller's promise.
    unsafe {
        // A capture that has failed ends too, with an error.
        let (was_capturing, status) = (is_capturing(stream), hook.call(arguments));
        if was_capturing && !is_capturing(stream) {
            captures::end();
        }
        status
    }
}
