//! A GPU's primary context. It is either retained for good, or borrowed from the CUDA program that we are a guest of.

use crate::driver::{Driver, Handle, call, get};
use crate::foreign::Loan;
use crate::garbage::Garbage;
use crate::traffic::Traffic;
use cudarc::driver::sys::{self, CUctx_st, CUdevice, CUstreamCaptureMode};
use kernweld_device::{Error, Result};
use std::cell::Cell;

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub struct Context {
    pub handle: Handle<CUctx_st>,
    pub driver: Driver,
    /// The most shared memory that a block can have.
    pub shared_bytes: u32,
    pub garbage: Garbage,
    pub traffic: Traffic,
    /// Set if the context is borrowed. The program then has streams that we cannot see.
    pub loan: Option<Loan>,
}

impl Context {
    pub fn new(device: CUdevice, driver: Driver, shared_bytes: u32, loan: Option<Loan>) -> Result<Context> {
        // SAFETY: the driver is initialised and gave out `device`.
        let handle = Handle(unsafe {
            if loan.is_some() { get!(cuCtxGetCurrent())? } else { get!(cuDevicePrimaryCtxRetain(device))? }
        });
        Ok(Context { handle, driver, shared_bytes, garbage: Garbage::default(), traffic: Traffic::default(), loan })
    }

    /// Readies this thread for driver calls.
    #[inline]
    pub fn enter(&self) -> Result<()> {
        if IN_CALLBACK.get() {
            return Err(Error::Unsupported(
                "a host callback cannot use the GPU: make the call from another thread".into(),
            ));
        }
        if let Some(loan) = &self.loan {
            loan.admit(self.handle)?;
        }
        // SAFETY: the context is retained, or its loan has not ended.
        unsafe { call!(cuCtxSetCurrent(self.handle.0)) }
    }

    /// Like `enter`, for calls that would otherwise invalidate a capture that CUDA code has under way on another thread.
    pub fn enter_relaxed(&self) -> Result<Relaxed> {
        self.enter()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: `mode` is valid to read and write.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode))? };
        Ok(Relaxed(mode))
    }
}

/// Puts the thread's capture mode back when dropped.
pub struct Relaxed(CUstreamCaptureMode);

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: the mode is valid to read and write.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.0) };
    }
}

/// Runs `callback`, which does not unwind, on the driver's callback thread, where calling the driver could deadlock.
pub fn as_callback(callback: impl FnOnce()) {
    IN_CALLBACK.set(true);
    callback();
    IN_CALLBACK.set(false);
}
