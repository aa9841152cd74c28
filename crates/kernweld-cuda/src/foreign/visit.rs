//! Leaves a program's thread as it was found: with its own current context, and its own capture mode.

use crate::driver::{Handle, call, get};
use cudarc::driver::sys::{self, CUctx_st, CUstreamCaptureMode};
use kernweld_device::Result;
use std::cell::Cell;

#[derive(Clone, Copy)]
enum State {
    /// The thread is one of ours.
    AtHome,
    Untouched,
    /// A context has been pushed, and this is the mode to put back.
    Touched(CUstreamCaptureMode),
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::AtHome) };
}

/// Held while our code runs on a program's thread. It calls the driver only if that code enters a context.
pub struct Visit {
    outer: State,
}

impl Visit {
    #[inline]
    pub fn begin() -> Visit {
        Visit { outer: STATE.replace(State::Untouched) }
    }
}

impl Drop for Visit {
    #[inline]
    fn drop(&mut self) {
        if let State::Touched(mut mode) = STATE.replace(self.outer) {
            // SAFETY: this undoes what `arrive` did on this thread. If it fails, the driver is shutting down.
            unsafe {
                sys::cuThreadExchangeStreamCaptureMode(&mut mode);
                let _ = get!(cuCtxPopCurrent_v2());
            }
        }
    }
}

/// Lets this thread change its current context, and make calls that would otherwise spoil any thread's capture.
pub fn arrive(context: Handle<CUctx_st>) -> Result<()> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the context is live, and the mode is valid to read and write.
    unsafe {
        match STATE.get() {
            State::Touched(_) => Ok(()),
            State::AtHome => call!(cuThreadExchangeStreamCaptureMode(&mut mode)),
            State::Untouched => {
                call!(cuCtxPushCurrent_v2(context.0))?;
                let relaxed = call!(cuThreadExchangeStreamCaptureMode(&mut mode));
                STATE.set(State::Touched(mode));
                relaxed
            }
        }
    }
}
