//! Events.

use crate::context::Context;
use crate::driver::{Handle, call, get, is_ready};
use crate::garbage::Object;
use cudarc::driver::sys::{self, CUevent_flags, CUevent_st};
use kernweld_device::{Event, Result};
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub struct GpuEvent {
    context: Arc<Context>,
    handle: Handle<CUevent_st>,
    /// Whether some stream has put off a record of it.
    pub is_owed: AtomicBool,
}

impl GpuEvent {
    pub fn new(context: &Arc<Context>, timing: bool) -> Result<GpuEvent> {
        context.enter()?;
        let flags = if timing { CUevent_flags::CU_EVENT_DEFAULT } else { CUevent_flags::CU_EVENT_DISABLE_TIMING };
        // SAFETY: the context is current.
        let handle = Handle(unsafe { get!(cuEventCreate(flags as u32))? });
        Ok(GpuEvent { context: context.clone(), handle, is_owed: false.into() })
    }

    pub fn of(event: &dyn Event) -> sys::CUevent {
        GpuEvent::downcast(event).handle.0
    }

    pub fn downcast(event: &dyn Event) -> &GpuEvent {
        (event as &dyn Any).downcast_ref().expect("a GPU waits only for a GPU's events")
    }
}

impl Drop for GpuEvent {
    fn drop(&mut self) {
        // SAFETY: the event is ours alone, and the driver keeps it for the records and waits already made.
        unsafe { self.context.discard(Object::Event(self.handle)) };
    }
}

impl Event for GpuEvent {
    fn is_complete(&self) -> Result<bool> {
        let _relaxed = self.context.enter_relaxed()?;
        // SAFETY: the event is live.
        is_ready("cuEventQuery", unsafe { sys::cuEventQuery(self.handle.0) })
    }

    fn synchronize(&self) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the event is live.
        unsafe { call!(cuEventSynchronize(self.handle.0)) }
    }

    fn seconds_since(&self, start: &dyn Event) -> Result<f64> {
        self.context.enter()?;
        // SAFETY: both events are live.
        let milliseconds = unsafe { get!(cuEventElapsedTime(GpuEvent::of(start), self.handle.0))? };
        Ok(f64::from(milliseconds) / 1e3)
    }
}
