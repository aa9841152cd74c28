//! Streams.

use crate::abi::*;
use crate::call::call;
use crate::error::{Result, check_flags, failure, invalid};
use crate::handle::Table;
use crate::{event, graph};
use kernweld::{Device, Operation, Stream, StreamOptions, internal};
use std::cell::Cell;
use std::sync::{Arc, OnceLock};

pub(crate) static STREAMS: Table<Stream> = Table::new("a stream", hipErrorContextIsDestroyed);

thread_local! {
    /// What the null stream stands for in the call under way.
    static NULL_STREAM: Cell<hipStream_t> = const { Cell::new(hipStreamLegacy) };
}

/// The body of every `_spt` function.
pub(crate) fn with_per_thread_default(function: impl FnOnce() -> hipError_t) -> hipError_t {
    let outer = NULL_STREAM.replace(hipStreamPerThread);
    let code = function();
    NULL_STREAM.set(outer);
    code
}

static LEGACY: OnceLock<Arc<Stream>> = OnceLock::new();

/// Says whether a held round has taken the call that `repeat` offers it.
#[inline]
#[allow(non_upper_case_globals)]
pub(crate) fn repeats(device: &Device, stream: hipStream_t, repeat: impl FnOnce(&Stream) -> bool) -> bool {
    internal::is_holding(device)
        && match if stream == 0 { NULL_STREAM.get() } else { stream } {
            hipStreamLegacy => LEGACY.get().is_some_and(|stream| repeat(stream)),
            hipStreamPerThread => internal::per_thread_stream(device).is_ok_and(|stream| repeat(&stream)),
            _ => STREAMS.peek(stream, repeat) == Some(true),
        }
}

#[allow(non_upper_case_globals)]
pub(crate) fn get(device: &Device, stream: hipStream_t) -> Result<Arc<Stream>> {
    match if stream == 0 { NULL_STREAM.get() } else { stream } {
        hipStreamLegacy => Ok(LEGACY.get_or_init(|| device.default_stream().into()).clone()),
        hipStreamPerThread => Ok(internal::per_thread_stream(device)?.into()),
        _ => STREAMS.get(stream),
    }
}

pub(crate) fn submit(device: &Device, stream: hipStream_t, operation: &Operation) -> Result {
    Ok(get(device, stream)?.submit(operation)?)
}

/// The result of a query.
pub(crate) fn ready(finished: bool) -> Result {
    if finished { Ok(()) } else { Err(failure!(hipErrorNotReady, "the work has not finished")) }
}

fn create(device: &Device, stream: Out<hipStream_t>, flags: u32, priority: i32) -> Result {
    check_flags(flags, hipStreamNonBlocking)?;
    let mut options = StreamOptions::default();
    (options.blocking, options.priority) = (flags == hipStreamDefault, priority);
    stream.give("stream", || Ok(STREAMS.add(device.stream_with(options)?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamCreate(stream: Out<hipStream_t>) -> hipError_t {
    call(|device| create(device, stream, hipStreamDefault, 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamCreateWithFlags(stream: Out<hipStream_t>, flags: u32) -> hipError_t {
    call(|device| create(device, stream, flags, 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamCreateWithPriority(stream: Out<hipStream_t>, flags: u32, priority: i32) -> hipError_t {
    call(|device| create(device, stream, flags, priority))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamDestroy(stream: hipStream_t) -> hipError_t {
    call(|_| match stream {
        0..=hipStreamPerThread => Err(failure!(hipErrorInvalidHandle, "a default stream cannot be destroyed")),
        _ => STREAMS.take(stream).map(drop),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> hipError_t {
    call(|device| {
        let priorities = &internal::backend_info(device).priorities;
        least.offer(*priorities.end());
        greatest.offer(*priorities.start());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamGetFlags(stream: hipStream_t, flags: Out<u32>) -> hipError_t {
    call(|device| {
        let blocking = internal::stream_options(&*get(device, stream)?).blocking;
        flags.set("flags", if blocking { hipStreamDefault } else { hipStreamNonBlocking })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamGetPriority(stream: hipStream_t, priority: Out<i32>) -> hipError_t {
    call(|device| priority.set("priority", internal::stream_options(&*get(device, stream)?).priority))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamGetDevice(stream: hipStream_t, ordinal: Out<i32>) -> hipError_t {
    call(|device| ordinal.give("device", || get(device, stream).and(Ok(0))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamQuery(stream: hipStream_t) -> hipError_t {
    call(|device| ready(get(device, stream)?.is_idle()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamSynchronize(stream: hipStream_t) -> hipError_t {
    call(|device| Ok(get(device, stream)?.synchronize()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: u32) -> hipError_t {
    call(|device| {
        check_flags(flags, hipEventWaitExternal)?;
        let (stream, found) = (get(device, stream)?, event::EVENTS.get(event)?);
        Ok(if flags == hipEventWaitExternal { stream.submit(&event::wait(event)?) } else { stream.wait(&found) }?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamAddCallback(
    stream: hipStream_t,
    callback: hipStreamCallback_t,
    data: Address,
    flags: u32,
) -> hipError_t {
    call(|device| {
        check_flags(flags, 0)?;
        let (callback, found) = (callback.ok_or_else(|| invalid!("`callback` is null"))?, get(device, stream)?);
        if matches!(internal::capture_info(&found), Ok(Some(_))) {
            internal::check_not_capturing(&found, "adding a stream callback")?;
        }
        Ok(found.submit(&Operation::host(move || callback(stream, hipSuccess, data)))?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipLaunchHostFunc(stream: hipStream_t, function: hipHostFn_t, data: Address) -> hipError_t {
    call(|device| submit(device, stream, &graph::host_operation(hipHostNodeParams { r#fn: function, userData: data })?))
}
