//! Streams: queues of work that run in order.

mod capture;
mod completion;
mod holding;
mod lane;
mod lanes;
mod launch;
mod listing;
mod rules;
mod watch;

pub use capture::{CaptureInfo, CaptureMode, begin_capture_into, capture_info, update_capture_dependencies};
pub(crate) use capture::{Captures, Mark};
pub use completion::Completion;
pub(crate) use completion::{check_may_await, when_reached};
pub(crate) use holding::ending;
pub use holding::{is_holding, repeat_copy, repeat_fill, repeat_kernel, repeats};
pub(crate) use lane::Lane;
pub(crate) use lanes::Lanes;
pub use launch::submit_kernel;
pub use rules::{check_not_capturing, exchange_capture_mode, name_call};

use crate::error::{Lift, refuse};
use crate::executable::check_not_stale;
use crate::operation::{Action, Side};
use crate::{Device, Event, Operation, Result};
use kernweld_device::Queue;
use kernweld_exec::Item;
use kernweld_exec::rounds::{Call, Waits};
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

/// A copy from ordinary host memory up to this size is staged, and a larger one is waited for.
const STAGED_BYTES: u64 = 64 << 10;

/// How to make a [`Stream`].
///
/// ```
/// # use kernweld::*;
/// # let device = Device::from_env()?;
/// let mut options = StreamOptions::default();
/// (options.blocking, options.priority) = (false, -1);
/// assert!(device.stream_with(options)?.is_idle()?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamOptions {
    /// Whether it waits for earlier work on the [default stream](Device::default_stream), and that for it. True by
    /// default.
    pub blocking: bool,
    /// Lower is more urgent. It is clamped to the device's range, and the default is 0.
    pub priority: i32,
}

impl Default for StreamOptions {
    fn default() -> Self {
        StreamOptions { blocking: true, priority: 0 }
    }
}

/// A queue of work that runs in order, while the host goes on. Clones are handles to the same stream. Dropping the
/// last one abandons a capture, and lets queued work finish.
///
/// ```
/// # use kernweld::*;
/// # let device = Device::from_env()?;
/// let (producer, consumer, produced) = (device.stream()?, device.stream()?, device.event()?);
/// let (first, second) = (device.zeroed::<u8>(2)?, device.zeroed::<u8>(2)?);
/// producer.submit(&Operation::fill(&first, 5)?)?;
/// producer.record(&produced)?;
/// consumer.wait(&produced)?;
/// consumer.submit(&Operation::copy(&second, &first)?)?;
/// consumer.synchronize()?;
/// assert_eq!(second.to_vec()?, [5, 5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    device: Device,
    pub(crate) lane: Arc<Lane>,
    /// The default stream has none, since it is never closed.
    _closer: Option<Arc<Closer>>,
}

struct Closer(Stream);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.device.0.captures.abandon(&self.0);
        self.0.device.0.lanes.close(&self.0.lane);
    }
}

impl Device {
    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(StreamOptions::default())
    }

    /// A new stream with options.
    pub fn stream_with(&self, mut options: StreamOptions) -> Result<Stream> {
        let priorities = &self.0.backend.info().priorities;
        options.priority = options.priority.clamp(*priorities.start(), *priorities.end());
        self.stream_on(self.0.backend.queue(options.priority).lift()?, options)
    }

    pub(crate) fn stream_on(&self, queue: Arc<dyn Queue>, options: StreamOptions) -> Result<Stream> {
        let lane = self.0.lanes.open(&self.0.backend, queue, options)?;
        let stream = Stream { device: self.clone(), lane, _closer: None };
        Ok(Stream { _closer: Some(Arc::new(Closer(stream.clone()))), ..stream })
    }

    /// The stream for the host's copies to and from buffers. Unlike the default stream, it offends no other thread's
    /// capture.
    pub(crate) fn transfer_stream(&self) -> Result<Stream> {
        Ok(Stream { device: self.clone(), lane: self.0.lanes.transfers(&self.0.backend)?, _closer: None })
    }

    /// HIP's null stream. Its work waits for the earlier work of all [blocking](StreamOptions::blocking) streams, and
    /// their later work waits for it. It cannot be captured.
    pub fn default_stream(&self) -> Stream {
        Stream { device: self.clone(), lane: self.0.lanes.listing.default.clone(), _closer: None }
    }
}

impl Stream {
    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Queues an operation or, during a capture, adds it to the graph. One that holds a graph can only be captured.
    ///
    /// A queued copy has finished with ordinary host memory when this returns, and may have to wait for that.
    pub fn submit(&self, operation: &Operation) -> Result<()> {
        operation.check_device(&self.device)?;
        if self.device.0.captures.add(self, operation)? {
            return Ok(());
        }
        check_not_stale(&self.device, operation)?;
        let call = "submitting work";
        let is_offered = operation.may_be_held() || operation.is_answer();
        match *operation.action() {
            _ if is_offered && self.offer_work(operation) => Ok(()),
            _ if is_offered => {
                self.pass(call, Some(operation.item(&self.lane.track)), |queue| operation.enqueue(&**queue))
            }
            Action::Record(ref event) => self.queue_record(call, event),
            Action::Wait(ref event) => self.queue_wait(call, event),
            Action::Empty => self.enqueue_unseen(call, |_| Ok(())),
            Action::Child(_) | Action::Memory(_) | Action::Conditional(_) => {
                refuse!(Unsupported, "`{}` runs only in a graph: add it to one, or capture it", operation.kind())
            }
            Action::Copy { transfer, to: Side::Device | Side::Array, from: Side::Pageable }
                if transfer.extent.rows == 1
                    && transfer.extent.slices == 1
                    && transfer.extent.row_bytes <= STAGED_BYTES =>
            {
                let (from, bytes) = (transfer.from.address as *const u8, transfer.extent.row_bytes as usize);
                // SAFETY: whoever made the operation promised that both sides are live when it runs.
                self.enqueue(call, operation.item(&self.lane.track), |queue| unsafe {
                    queue.upload(transfer.to.address, std::slice::from_raw_parts(from, bytes))
                })
            }
            Action::Copy { to: Side::Pageable, .. } | Action::Copy { from: Side::Pageable, .. } => {
                self.device.0.lanes.release("a copy to or from the host");
                self.enqueue(call, operation.item(&self.lane.track), |queue| operation.enqueue(&**queue))?;
                self.wait_for_own_work()
            }
            Action::Host(_) => {
                self.device.0.lanes.holder.end_run(|| ending(call, Waits::Perhaps));
                self.pass(call, Some(operation.item(&self.lane.track)), |queue| operation.enqueue(&**queue))
            }
            _ => self.enqueue(call, operation.item(&self.lane.track), |queue| operation.enqueue(&**queue)),
        }
    }

    /// Sets `event` to the end of the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.device.owns(event.0.device.0.id, "the event")?;
        if self.device.0.captures.record(self, event)? {
            return Ok(());
        }
        self.queue_record("recording an event", event)
    }

    fn queue_record(&self, call: &'static str, event: &Event) -> Result<()> {
        if self.offer_event(call, event, Call::record) {
            return Ok(());
        }
        self.device.0.captures.forbid_implicit(self, call)?;
        self.device.0.lanes.listing.record(&self.lane, &event.0.point)
    }

    /// Makes later work wait for the latest record of `event`. If that was in a capture, this stream joins it.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.device.owns(event.0.device.0.id, "the event")?;
        if self.device.0.captures.wait(self, event)? {
            return Ok(());
        }
        self.queue_wait("waiting for an event", event)
    }

    fn queue_wait(&self, call: &'static str, event: &Event) -> Result<()> {
        if self.offer_event(call, event, Call::wait) {
            return Ok(());
        }
        self.device.0.captures.forbid_implicit(self, call)?;
        self.device.0.lanes.listing.wait(&self.lane, &event.0.point)
    }

    /// Waits for the work queued so far, and returns the first fault in it.
    pub fn synchronize(&self) -> Result<()> {
        check_not_capturing(self, "synchronising a stream")?;
        self.device.0.lanes.synchronize(&self.lane)
    }

    /// Whether the work queued so far has finished.
    pub fn is_idle(&self) -> Result<bool> {
        check_not_capturing(self, "querying a stream")?;
        self.device.0.lanes.is_idle(&self.lane)
    }

    pub(crate) fn is_default(&self) -> bool {
        self.device.0.lanes.listing.is_default(&self.lane)
    }

    /// Gives the stream's queue work that cannot be held, and tells the ledger.
    pub(crate) fn enqueue(
        &self,
        call: &'static str,
        item: Item,
        work: impl FnOnce(&Arc<dyn Queue>) -> kernweld_device::Result<()>,
    ) -> Result<()> {
        self.device.0.lanes.release(call);
        self.pass(call, Some(item), work)
    }

    /// The same for work that tells the ledger itself, if it touches memory or can block.
    pub(crate) fn enqueue_unseen(
        &self,
        call: &'static str,
        work: impl FnOnce(&Arc<dyn Queue>) -> kernweld_device::Result<()>,
    ) -> Result<()> {
        self.device.0.lanes.release(call);
        self.pass(call, None, work)
    }

    /// The same for work that the holder has been told of.
    #[inline]
    pub(crate) fn pass(
        &self,
        call: &str,
        item: Option<Item>,
        work: impl FnOnce(&Arc<dyn Queue>) -> kernweld_device::Result<()>,
    ) -> Result<()> {
        let lanes = &self.device.0.lanes;
        let allowed = self.device.0.captures.forbid_implicit(self, call);
        allowed.and_then(|()| lanes.listing.give(&self.lane, item, work)).inspect_err(|_| lanes.holder.spoil_run())
    }

    /// A wait that is the runtime's own doing, and so no breach of a capture's rules.
    pub(crate) fn wait_for_own_work(&self) -> Result<()> {
        self.device.0.lanes.observe("a copy to or from the host", || self.lane.synchronize())
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_default() { f.write_str("the default stream") } else { write!(f, "stream {}", self.lane.id) }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Stream({})", self.lane.id)
    }
}

/// Runs an operation and waits for it, as a blocking copy or fill does. It is never captured.
pub fn run_now(stream: &Stream, operation: &Operation) -> Result<()> {
    check_not_capturing(stream, "a blocking copy or fill")?;
    match operation.action() {
        // Staging would only copy the bytes once more.
        Action::Copy { .. } => {
            operation.check_device(&stream.device).and(check_not_stale(&stream.device, operation))?;
            stream
                .enqueue("a blocking copy", operation.item(&stream.lane.track), |queue| operation.enqueue(&**queue))?;
        }
        _ => {
            stream.device.0.lanes.release("a blocking fill");
            stream.submit(operation)?
        }
    }
    stream.device.0.lanes.synchronize(&stream.lane)
}

/// The calling thread's own blocking stream, which is closed when the thread ends.
pub fn per_thread_stream(device: &Device) -> Result<Stream> {
    thread_local!(static STREAMS: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) });
    let own = |streams: &RefCell<Vec<Stream>>| {
        if let Some(stream) = streams.borrow().iter().find(|stream| stream.device.0.id == device.0.id) {
            return Ok(stream.clone());
        }
        device.stream().inspect(|stream| streams.borrow_mut().push(stream.clone()))
    };
    // While the thread is ending, the default stream orders at least as much.
    STREAMS.try_with(own).unwrap_or_else(|_| Ok(device.default_stream()))
}

/// The number by which errors name a stream. It is never reused.
pub fn stream_id(stream: &Stream) -> u64 {
    stream.lane.id
}

/// The options that a stream has, its priority clamped.
pub fn stream_options(stream: &Stream) -> StreamOptions {
    stream.lane.options
}

/// For tests: with `false`, every launch runs its plan whatever may be watching, and nothing waits for one.
pub fn set_watching(device: &Device, is_watching: bool) {
    device.0.lanes.ledger().set_watching(is_watching);
}
