//! A GPU's primary context. It is either retained for good, or borrowed from the CUDA program that we are a guest of.

use crate::debts::Debts;
use crate::driver::{Driver, Handle, call, get};
use crate::foreign::Loan;
use crate::garbage::Garbage;
use crate::pages::Reservations;
use crate::reserve::Reserve;
use crate::traffic::Traffic;
use crate::unlisted::Unlisted;
use cudarc::driver::sys::{self, CUctx_st, CUdevice, CUstreamCaptureMode};
use kernweld_device::{Error, Result};
use parking_lot::{Mutex, RwLock};
use std::cell::Cell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Weak};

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
    pub reserve: Reserve,
    pub reservations: Reservations,
    /// The records that are owed on the program's own streams.
    pub lent_debts: Arc<Debts>,
    /// Memory that a borrowed context's graphs allocate.
    pub unlisted: RwLock<Vec<Weak<Unlisted>>>,
    /// Set if the context is borrowed. The program then has streams that we cannot see.
    pub loan: Option<Loan>,
}

impl Context {
    /// All who open a GPU share it, since freeing and loading wait for the streams of them all.
    pub fn primary(device: CUdevice, driver: Driver, shared_bytes: u32) -> Result<Arc<Context>> {
        static RETAINED: Mutex<BTreeMap<CUdevice, Arc<Context>>> = Mutex::new(BTreeMap::new());
        match RETAINED.lock().entry(device) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(entry) => {
                // SAFETY: the driver is initialised and gave out `device`.
                let handle = unsafe { get!(cuDevicePrimaryCtxRetain(device))? };
                Ok(entry.insert(Context::new(Handle(handle), driver, shared_bytes, None)).clone())
            }
        }
    }

    /// The thread's current context.
    pub fn borrowed(driver: Driver, shared_bytes: u32, loan: Loan) -> Result<Arc<Context>> {
        // SAFETY: the driver is initialised.
        Ok(Context::new(Handle(unsafe { get!(cuCtxGetCurrent())? }), driver, shared_bytes, Some(loan)))
    }

    fn new(handle: Handle<CUctx_st>, driver: Driver, shared_bytes: u32, loan: Option<Loan>) -> Arc<Context> {
        let (garbage, traffic, reserve, reservations, lent_debts, unlisted) = Default::default();
        Arc::new(Context {
            handle,
            driver,
            shared_bytes,
            garbage,
            traffic,
            reserve,
            reservations,
            lent_debts,
            unlisted,
            loan,
        })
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
        // SAFETY: the context is retained, or its loan has not ended. Asking is quicker than setting.
        unsafe {
            let is_current = get!(cuCtxGetCurrent()).is_ok_and(|current| current == self.handle.0);
            if is_current { Ok(()) } else { call!(cuCtxSetCurrent(self.handle.0)) }
        }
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
