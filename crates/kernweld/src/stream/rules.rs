//! Which calls are illegal during a capture. Each one invalidates the captures that it offends.

use super::capture::{Capture, Captures, position};
use crate::error::error;
use crate::event::Record;
use crate::{CaptureMode, Error, ErrorKind, Event, Result, Stream};
use std::cell::Cell;

thread_local! {
    static MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) };
    static CALL: Cell<&'static str> = const { Cell::new("") };
}

/// Sets whose captures restrict the calling thread, and returns the earlier setting.
pub fn exchange_capture_mode(mode: CaptureMode) -> CaptureMode {
    MODE.replace(mode)
}

/// Names the C function that this thread is in, so that a capture's error can say which call spoilt it.
#[inline]
pub fn name_call(name: &'static str) {
    CALL.set(name);
}

pub(super) fn current_call() -> Option<&'static str> {
    Some(CALL.get()).filter(|name| !name.is_empty())
}

pub(super) fn illegal<'a>(
    captures: impl IntoIterator<Item = &'a mut Capture>,
    kind: ErrorKind,
    call: &str,
    why: &str,
) -> Error {
    let cause = match CALL.get() {
        "" => format!("{call} is not allowed: {why}"),
        name => format!("{call} ({name}) is not allowed: {why}"),
    };
    for capture in captures {
        capture.spoilt_by.get_or_insert_with(|| cause.clone());
    }
    error(kind, cause)
}

impl Captures {
    fn forbid(&self, kind: ErrorKind, call: &str, offended: impl Fn(&Capture) -> bool) -> Result<()> {
        let Some(mut list) = self.active() else { return Ok(()) };
        let Some(first) = list.iter().find(|capture| offended(capture)) else { return Ok(()) };
        let why = match kind {
            ErrorKind::CaptureImplicit => "the default stream would wait for the capture",
            ErrorKind::CapturedEvent => "the event was recorded in the capture",
            _ => "it cannot be replayed, and a capture is under way",
        };
        let why = format!("{why} on stream {}", first.origin());
        Err(illegal(list.iter_mut().filter(|capture| offended(capture)), kind, call, &why))
    }

    /// For calls that no mode allows.
    pub fn forbid_during_any(&self, call: &str) -> Result<()> {
        self.forbid(ErrorKind::CaptureUnsupported, call, |_| true)
    }

    /// For calls that the modes of the capture and of the thread may allow.
    pub fn forbid_unsafe(&self, call: &str) -> Result<()> {
        self.forbid(ErrorKind::CaptureUnsupported, call, |capture| match (MODE.get(), capture.mode) {
            (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
            (CaptureMode::Global, CaptureMode::Global) => true,
            _ => capture.thread == std::thread::current().id(),
        })
    }

    pub fn forbid_implicit(&self, stream: &Stream, call: &str) -> Result<()> {
        self.forbid(ErrorKind::CaptureImplicit, call, |capture| stream.is_default() && capture.blocks_default())
    }

    pub fn forbid_captured(&self, event: &Event, call: &str) -> Result<()> {
        let holds =
            |capture: &Capture| matches!(&*event.0.last.lock(), Record::Captured(mark) if mark.capture == capture.id);
        self.forbid(ErrorKind::CapturedEvent, call, holds)
    }
}

/// Refuses a call that waits for `stream`, or otherwise cannot be captured, if a capture forbids it.
pub fn check_not_capturing(stream: &Stream, call: &str) -> Result<()> {
    let captures = &stream.device.0.captures;
    match captures.active() {
        None => return Ok(()),
        Some(mut list) => {
            if let Some(index) = position(&list, stream) {
                let why = format!("{stream} is capturing");
                return Err(illegal([&mut list[index]], ErrorKind::CaptureUnsupported, call, &why));
            }
        }
    }
    captures.forbid_implicit(stream, call)?;
    captures.forbid_unsafe(call)
}
