//! Stream capture.

use super::node::{node_handle, nodes};
use super::{OWNED, get, handle_of, own};
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, check_flags, failure, invalid, require};
use crate::stream;
use kernweld::{CaptureMode, Device, internal};
use parking_lot::Mutex;
use std::collections::BTreeMap;

/// In the order of `hipStreamCaptureMode`.
const MODES: [CaptureMode; 3] = [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];

/// The dependency lists that `hipStreamGetCaptureInfo_v2` has lent, by capture and stream. Each lasts until it is asked
/// for again and has changed, or its capture ends.
static LENT: Mutex<BTreeMap<(u64, u64), Vec<hipGraphNode_t>>> = Mutex::new(BTreeMap::new());

fn mode_named(mode: hipStreamCaptureMode) -> Result<CaptureMode> {
    MODES.get(mode as usize).copied().ok_or_else(|| invalid!("{} is not a hipStreamCaptureMode", mode as i32))
}

fn info(
    device: &Device,
    stream: hipStream_t,
    status: Out<hipStreamCaptureStatus>,
    id: Out<u64>,
) -> Result<Option<internal::CaptureInfo>> {
    status.set("status", hipStreamCaptureStatusNone)?;
    let capture = internal::capture_info(&*stream::get(device, stream)?)?;
    if let Some(capture) = &capture {
        status.offer(if capture.invalidated {
            hipStreamCaptureStatusInvalidated
        } else {
            hipStreamCaptureStatusActive
        });
        id.offer(capture.id);
    }
    Ok(capture)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamBeginCapture(stream: hipStream_t, mode: hipStreamCaptureMode) -> hipError_t {
    call(|device| Ok(stream::get(device, stream)?.begin_capture(mode_named(mode)?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamBeginCaptureToGraph(
    stream: hipStream_t,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    edges: In<hipGraphEdgeData>,
    count: u64,
    mode: hipStreamCaptureMode,
) -> hipError_t {
    call(|device| {
        if !edges.is_null() {
            return Err(failure!(hipErrorNotSupported, "edges cannot carry data: the compiler chooses their kinds"));
        }
        let (graph, after) = (get(graph)?, nodes(after, count, "dependencies")?);
        Ok(internal::begin_capture_into(&*stream::get(device, stream)?, mode_named(mode)?, &graph, &after)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamEndCapture(stream: hipStream_t, graph: Out<hipGraph_t>) -> hipError_t {
    call(|device| {
        let stream = stream::get(device, stream)?;
        let capture = || internal::capture_info(&stream).ok().flatten();
        let is_held = || capture().is_some_and(|capture| OWNED.find(handle_of(&capture.graph)).is_some());
        require!(!graph.is_null() || is_held(), "`graph` is null, and the capture is not into a graph that you hold");
        let id = || capture().map(|capture| capture.id);
        let (before, ended) = (id(), stream.end_capture());
        if let Some(over) = before.filter(|_| id().is_none()) {
            LENT.lock().retain(|&(capture, _), _| capture != over);
            graph.offer(0);
        }
        graph.offer(own(ended?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamIsCapturing(stream: hipStream_t, status: Out<hipStreamCaptureStatus>) -> hipError_t {
    call(|device| info(device, stream, status, Out::NULL).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamGetCaptureInfo(
    stream: hipStream_t,
    status: Out<hipStreamCaptureStatus>,
    id: Out<u64>,
) -> hipError_t {
    call(|device| info(device, stream, status, id).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamGetCaptureInfo_v2(
    stream: hipStream_t,
    status: Out<hipStreamCaptureStatus>,
    id: Out<u64>,
    graph: Out<hipGraph_t>,
    after: Out<In<hipGraphNode_t>>,
    count: Out<u64>,
) -> hipError_t {
    call(|device| {
        let Some(capture) = info(device, stream, status, id)? else { return Ok(()) };
        graph.offer(handle_of(&capture.graph));
        count.offer(capture.dependencies.len() as u64);
        let handles: Vec<_> = capture.dependencies.into_iter().map(node_handle).collect();
        let key = (capture.id, internal::stream_id(&*stream::get(device, stream)?));
        let mut lent = LENT.lock();
        let list = lent.entry(key).or_default();
        if *list != handles {
            list.clone_from(&handles);
        }
        after.offer(if list.is_empty() { In::NULL } else { In::lend(list) });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamUpdateCaptureDependencies(
    stream: hipStream_t,
    after: Out<hipGraphNode_t>,
    count: u64,
    flags: u32,
) -> hipError_t {
    call(|device| {
        check_flags(flags, hipStreamSetCaptureDependencies)?;
        let (stream, after) = (stream::get(device, stream)?, nodes(after.as_in(), count, "dependencies")?);
        Ok(internal::update_capture_dependencies(&stream, &after, flags == hipStreamSetCaptureDependencies)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipThreadExchangeStreamCaptureMode(mode: Out<hipStreamCaptureMode>) -> hipError_t {
    call(|_| {
        let old = internal::exchange_capture_mode(mode_named(mode.read("mode")?)?);
        mode.set("mode", MODES.iter().take_while(|&&other| other != old).count() as u32)
    })
}
