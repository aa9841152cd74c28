//! Events.

use crate::abi::*;
use crate::call::call;
use crate::error::{Result, check_flags, failure};
use crate::handle::Table;
use crate::stream;
use kernweld::{Device, Event, Operation, internal};
use std::sync::Arc;

pub(crate) static EVENTS: Table<Event> = Table::new("an event", hipErrorInvalidHandle);

/// The note on an event node: its event's handle.
#[derive(Clone, Copy)]
pub(crate) struct EventNote(pub hipEvent_t);

fn operation(event: hipEvent_t, make: fn(&Event) -> Operation) -> Result<Operation> {
    let found = EVENTS.get(event).map_err(|stale| stale.recoded(hipErrorInvalidHandle, hipErrorInvalidValue))?;
    Ok(internal::annotate(make(&found), Arc::new(EventNote(event))))
}

/// The operation of an event record node.
pub(crate) fn record(event: hipEvent_t) -> Result<Operation> {
    operation(event, Operation::record)
}

/// The operation of an event wait node.
pub(crate) fn wait(event: hipEvent_t) -> Result<Operation> {
    operation(event, Operation::wait)
}

fn create(device: &Device, event: Out<hipEvent_t>, flags: u32) -> Result {
    // These choose how a thread waits and how far writes are flushed. Doing the most that any asks for suits them all.
    let hints = hipEventBlockingSync | hipEventDisableSystemFence | hipEventReleaseToDevice | hipEventReleaseToSystem;
    check_flags(flags, hints | hipEventDisableTiming | hipEventInterprocess)?;
    if flags & hipEventInterprocess != 0 {
        return Err(failure!(hipErrorNotSupported, "events cannot be shared between processes"));
    }
    let make = if flags & hipEventDisableTiming == 0 { Device::timing_event } else { Device::event };
    event.give("event", || Ok(EVENTS.add(make(device)?)))
}

pub(crate) fn record_on(device: &Device, event: hipEvent_t, stream: hipStream_t, flags: u32) -> Result {
    check_flags(flags, hipEventRecordExternal)?;
    let (found, stream) = (EVENTS.get(event)?, stream::get(device, stream)?);
    Ok(if flags == hipEventRecordExternal { stream.submit(&record(event)?) } else { stream.record(&found) }?)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventCreate(event: Out<hipEvent_t>) -> hipError_t {
    call(|device| create(device, event, hipEventDefault))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventCreateWithFlags(event: Out<hipEvent_t>, flags: u32) -> hipError_t {
    call(|device| create(device, event, flags))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventDestroy(event: hipEvent_t) -> hipError_t {
    call(|_| EVENTS.take(event).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventRecord(event: hipEvent_t, stream: hipStream_t) -> hipError_t {
    call(|device| record_on(device, event, stream, hipEventRecordDefault))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventRecordWithFlags(event: hipEvent_t, stream: hipStream_t, flags: u32) -> hipError_t {
    call(|device| record_on(device, event, stream, flags))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventQuery(event: hipEvent_t) -> hipError_t {
    call(|_| stream::ready(EVENTS.get(event)?.is_complete()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventSynchronize(event: hipEvent_t) -> hipError_t {
    call(|_| Ok(EVENTS.get(event)?.synchronize()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventElapsedTime(milliseconds: Out<f32>, start: hipEvent_t, stop: hipEvent_t) -> hipError_t {
    call(|_| milliseconds.give("ms", || Ok((EVENTS.get(stop)?.seconds_since(&*EVENTS.get(start)?)? * 1e3) as f32)))
}
