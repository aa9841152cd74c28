//! Events: points in a stream that can be waited for and timed.

use crate::device::Shared;
use crate::error::{Lift, refuse};
use crate::stream::Mark;
use crate::{Device, Result};
use kernweld_device::Queue;
use kernweld_exec::Moment;
use parking_lot::Mutex;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// A point in a stream, set by [`Stream::record`](crate::Stream::record). One that was never recorded is complete.
/// Clones are handles to the same event, and compare equal.
///
/// ```
/// # use kernweld::*;
/// # let device = Device::from_env()?;
/// let (stream, start, end) = (device.stream()?, device.timing_event()?, device.timing_event()?);
/// stream.record(&start)?;
/// stream.submit(&Operation::host(|| std::thread::sleep(std::time::Duration::from_millis(2))))?;
/// stream.record(&end)?;
/// end.synchronize()?;
/// assert!(end.seconds_since(&start)? > 0.001);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Event(pub(crate) Arc<State>);

pub(crate) struct State {
    pub device: Device,
    pub point: Arc<Point>,
}

/// All of an event but its device.
pub(crate) struct Point {
    pub raw: Arc<dyn kernweld_device::Event>,
    pub timing: bool,
    pub last: Mutex<Record>,
    /// What its latest record in a queue comes after.
    moment: Mutex<Moment>,
}

impl Deref for State {
    type Target = Point;

    fn deref(&self) -> &Point {
        &self.point
    }
}

impl Point {
    pub fn new(backend: &dyn kernweld_device::Device, timing: bool) -> Result<Arc<Point>> {
        let raw = backend.event(timing).lift()?;
        Ok(Arc::new(Point { raw, timing, last: Mutex::new(Record::Never), moment: Mutex::default() }))
    }

    pub fn moment(&self) -> Moment {
        self.moment.lock().clone()
    }

    pub fn record_at(&self, queue: &dyn Queue, moment: impl FnOnce() -> Moment) -> kernweld_device::Result<()> {
        queue.record(&self.raw)?;
        *self.moment.lock() = moment();
        *self.last.lock() = Record::Queued;
        Ok(())
    }
}

/// Where an event was last recorded.
#[derive(Clone)]
pub(crate) enum Record {
    Never,
    Queued,
    Captured(Mark),
}

impl Device {
    /// An event for ordering work.
    pub fn event(&self) -> Result<Event> {
        Event::new(self, false)
    }

    /// An event that also takes the time, which makes recording it slower.
    pub fn timing_event(&self) -> Result<Event> {
        Event::new(self, true)
    }
}

impl Event {
    fn new(device: &Device, timing: bool) -> Result<Event> {
        Ok(Event(Arc::new(State { device: device.clone(), point: Point::new(&*device.0.backend, timing)? })))
    }

    /// Whether the work before its latest record has finished.
    pub fn is_complete(&self) -> Result<bool> {
        self.observe("querying an event", || self.0.raw.is_complete())
    }

    /// Waits until it is complete.
    pub fn synchronize(&self) -> Result<()> {
        self.observe("synchronising an event", || self.0.raw.synchronize().map(|()| true)).map(drop)
    }

    /// Seconds from `start` to this event, negative if this one came first. Both are complete timing events.
    pub fn seconds_since(&self, start: &Event) -> Result<f64> {
        self.0.device.owns(start.0.device.0.id, "the other event")?;
        for event in [start, self] {
            event.0.device.0.captures.forbid_captured(event, "timing an event")?;
            if !event.0.timing {
                refuse!(InvalidEvent, "an event that was made without timing has no time");
            }
            if !matches!(*event.0.last.lock(), Record::Queued) {
                refuse!(InvalidEvent, "an event has no time until it is recorded outside a capture");
            }
        }
        if !(start.0.raw.is_complete().lift()? && self.0.raw.is_complete().lift()?) {
            refuse!(NotReady, "an event has no time until it is complete: synchronise it first");
        }
        self.0.raw.seconds_since(&*start.0.raw).lift()
    }

    /// As a graph's node does, at a point that the ledger does not know.
    pub(crate) fn record_on(&self, queue: &dyn Queue) -> kernweld_device::Result<()> {
        self.0.record_at(queue, Moment::unknown)
    }

    /// Makes a wait or a query, which says whether it is complete.
    fn observe(&self, call: &'static str, wait: impl FnOnce() -> kernweld_device::Result<bool>) -> Result<bool> {
        let Shared { captures, lanes, .. } = &*self.0.device.0;
        captures.forbid_captured(self, call)?;
        captures.forbid_unsafe(call)?;
        lanes.observe(call, || {
            let moment = self.0.moment();
            if !wait().lift()? {
                return Ok(false);
            }
            lanes.ledger().reached(&moment);
            lanes.listing.check().map(|()| true)
        })
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Event) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Event {}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Event").field("timing", &self.0.timing).finish_non_exhaustive()
    }
}
