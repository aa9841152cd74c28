//! Our use of a context that is the program's: until it ends, and with code loaded only while it is idle.
//!
//! To load code the driver waits for all the context's work, and that work may be waiting for the program's next call.

use super::{captures, visit};
use crate::context::Context;
use crate::driver::{Handle, call};
use crate::event::GpuEvent;
use cudarc::driver::sys::CUctx_st;
use kernweld_device::{Error, Event, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// The first driver that can record an event for a whole context.
const CONTEXT_EVENTS_VERSION: i32 = 12_050;

const POLL: Duration = Duration::from_micros(20);

#[derive(Default)]
pub struct Loan {
    has_ended: AtomicBool,
    /// On an older driver, the thread that last waited for the context in our place.
    waiter: Mutex<Option<JoinHandle<Result<()>>>>,
}

impl Loan {
    pub fn end(&self) {
        self.has_ended.store(true, Ordering::Release);
    }

    /// Readies this thread for the context to be made current.
    pub fn admit(&self, context: Handle<CUctx_st>) -> Result<()> {
        if self.has_ended.load(Ordering::Acquire) {
            return Err(Error::Driver("the program has destroyed its context".into()));
        }
        visit::arrive(context)
    }

    /// Calls `load_code` if the context runs dry within `patience`, and says whether it did. A program whose captures
    /// are not counted has asked for the wait itself, and gets it with no limit.
    pub fn when_idle(&self, context: &Arc<Context>, patience: Duration, load_code: &mut dyn FnMut()) -> bool {
        let Some(_no_captures) = captures::exclude() else { return false };
        // A thread that cannot reach the driver need not wait: loading fails, and says why.
        if captures::are_counted() && matches!(self.runs_dry(context, Instant::now() + patience), Ok(false)) {
            return false;
        }
        context.release();
        load_code();
        true
    }

    fn runs_dry(&self, context: &Arc<Context>, deadline: Instant) -> Result<bool> {
        if context.driver.version < CONTEXT_EVENTS_VERSION {
            return self.a_waiter_returns(context, deadline);
        }
        let all = GpuEvent::new(context, false)?;
        // SAFETY: both are live, and no stream is being captured.
        unsafe { call!(cuCtxRecordEvent(context.handle.0, GpuEvent::of(&all)))? };
        happens_by(deadline, || all.is_complete())
    }

    fn a_waiter_returns(&self, context: &Arc<Context>, deadline: Instant) -> Result<bool> {
        let mut waiter = self.waiter.lock();
        if waiter.as_ref().is_some_and(|earlier| !earlier.is_finished()) {
            return Ok(false);
        }
        let (context, (started, has_started)) = (context.clone(), std::sync::mpsc::channel::<()>());
        let wait = move || {
            context.enter()?;
            drop(started);
            // SAFETY: the context is current.
            unsafe { call!(cuCtxSynchronize()) }
        };
        let Ok(thread) = std::thread::Builder::new().spawn(wait) else { return Ok(false) };
        // Its call must come while captures are still excluded.
        let _ = has_started.recv();
        let thread = waiter.insert(thread);
        happens_by(deadline.max(Instant::now() + Duration::from_millis(1)), || Ok(thread.is_finished()))
    }
}

fn happens_by(deadline: Instant, has_happened: impl Fn() -> Result<bool>) -> Result<bool> {
    while !has_happened()? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        std::thread::sleep(POLL);
    }
    Ok(true)
}
