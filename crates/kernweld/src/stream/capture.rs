//! Capture: turning the work given to streams into a graph.

use super::rules::illegal;
use crate::device::unique_id;
use crate::error::refuse;
use crate::event::Record;
use crate::graph::share;
use crate::{ErrorKind, Event, Graph, Node, Operation, Result, Stream};
use indexmap::{IndexMap, IndexSet};
use parking_lot::{Mutex, MutexGuard};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::ThreadId;

/// Which threads a capture forbids to make calls that a graph cannot replay, such as allocating or synchronising.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CaptureMode {
    /// All threads.
    #[default]
    Global,
    /// The thread that began it.
    ThreadLocal,
    /// None. Any thread may also end it.
    Relaxed,
}

/// The captures under way on a device.
#[derive(Default)]
pub(crate) struct Captures {
    list: Mutex<Vec<Capture>>,
    /// The list's length, so that work outside any capture takes no lock.
    count: AtomicUsize,
}

pub(super) struct Capture {
    pub id: u64,
    pub mode: CaptureMode,
    pub thread: ThreadId,
    graph: Graph,
    /// By stream id. The first is the origin.
    members: IndexMap<u64, Member>,
    /// Nodes that the program took out of a stream's dependencies. They, and what leads to them, need no joining.
    let_go: Vec<Node>,
    /// The first illegal call.
    pub spoilt_by: Option<String>,
}

struct Member {
    /// Whether the default stream would wait for it.
    blocking: bool,
    /// What its next node will depend on.
    frontier: IndexSet<Node>,
    /// The last node that it captured.
    latest: Option<Node>,
}

/// An event's place in a capture.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(super) capture: u64,
    frontier: Arc<[Node]>,
}

impl Member {
    fn new(stream: &Stream, after: &[Node]) -> Member {
        let frontier = after.iter().copied().collect();
        Member { blocking: stream.lane.options.blocking, frontier, latest: None }
    }
}

impl Capture {
    pub fn origin(&self) -> u64 {
        *self.members.keys().next().expect("the origin is a member")
    }

    pub fn blocks_default(&self) -> bool {
        self.members.values().any(|member| member.blocking)
    }

    fn check_valid(&self) -> Result<()> {
        let Some(call) = &self.spoilt_by else { return Ok(()) };
        refuse!(CaptureInvalidated, "the capture on stream {} was invalidated earlier: {call}", self.origin())
    }

    fn member(&mut self, stream: &Stream) -> &mut Member {
        &mut self.members[&stream.lane.id]
    }

    fn finish(self) -> Result<Graph> {
        self.check_valid()?;
        let origin = &self.members[0];
        let forks: Vec<_> = self.members.iter().skip(1).filter_map(|(&id, fork)| Some((id, fork.latest?))).collect();
        if !forks.is_empty() {
            let ends = origin.frontier.iter().chain(&self.let_go).copied();
            if let Some(stream) = self.graph.first_not_leading_to(ends, &forks)? {
                let origin = self.origin();
                refuse!(
                    CaptureUnjoined,
                    "stream {stream} was forked from stream {origin}, which must wait for it to end the capture"
                );
            }
        }
        Ok(self.graph)
    }
}

pub(super) fn position(list: &[Capture], stream: &Stream) -> Option<usize> {
    list.iter().position(|capture| capture.members.contains_key(&stream.lane.id))
}

impl Captures {
    #[inline]
    pub fn are_any(&self) -> bool {
        self.count.load(Ordering::Acquire) > 0
    }

    /// The list, if it has anything in it.
    pub(super) fn active(&self) -> Option<MutexGuard<'_, Vec<Capture>>> {
        (self.count.load(Ordering::Acquire) > 0).then(|| self.list.lock())
    }

    /// Runs `step` on the stream's capture, if it is in one.
    fn within<T>(&self, stream: &Stream, step: impl FnOnce(&mut Capture) -> Result<T>) -> Result<Option<T>> {
        let Some(mut list) = self.active() else { return Ok(None) };
        position(&list, stream).map(|index| step(&mut list[index])).transpose()
    }

    /// Takes a capture off the list, and unlocks that, since dropping a graph may run the program's destructors.
    fn take(&self, mut list: MutexGuard<Vec<Capture>>, index: usize) -> Capture {
        self.count.fetch_sub(1, Ordering::Release);
        list.remove(index)
    }

    pub fn includes(&self, stream: &Stream) -> bool {
        self.active().is_some_and(|list| position(&list, stream).is_some())
    }

    /// Whether the operation was captured.
    pub fn add(&self, stream: &Stream, operation: &Operation) -> Result<bool> {
        let added = self.within(stream, |capture| {
            capture.check_valid()?;
            let after: Vec<_> = capture.member(stream).frontier.iter().copied().collect();
            let node = capture.graph.add(operation, &after)?;
            let member = capture.member(stream);
            member.frontier.clear();
            member.frontier.insert(node);
            member.latest = Some(node);
            Ok(())
        });
        Ok(added?.is_some())
    }

    /// Whether the record was captured.
    pub fn record(&self, stream: &Stream, event: &Event) -> Result<bool> {
        let recorded = self.within(stream, |capture| {
            capture.check_valid()?;
            let frontier = capture.member(stream).frontier.iter().copied().collect();
            *event.0.last.lock() = Record::Captured(Mark { capture: capture.id, frontier });
            Ok(())
        });
        Ok(recorded?.is_some())
    }

    /// Whether the wait was captured.
    pub fn wait(&self, stream: &Stream, event: &Event) -> Result<bool> {
        let Some(mut list) = self.active() else { return Ok(false) };
        let (call, own, last) = ("waiting for an event", position(&list, stream), event.0.last.lock().clone());
        let source = match &last {
            Record::Captured(mark) => list.iter().position(|capture| capture.id == mark.capture).zip(Some(mark)),
            _ => None,
        };
        let Some((source, mark)) = source else {
            let Some(own) = own else { return Ok(false) };
            list[own].check_valid()?;
            if matches!(last, Record::Queued) {
                let why = format!("the event was recorded outside the capture on {stream}");
                return Err(illegal([&mut list[own]], ErrorKind::CaptureIsolation, call, &why));
            }
            return Ok(true);
        };
        if let Some(own) = own.filter(|&own| own != source) {
            let both = list.get_disjoint_mut([own, source]).expect("they differ");
            return Err(illegal(both, ErrorKind::CaptureMerge, call, &format!("{stream} is in another capture")));
        }
        let capture = &mut list[source];
        if stream.is_default() {
            return Err(illegal(
                [capture],
                ErrorKind::CaptureImplicit,
                call,
                "the default stream cannot join a capture",
            ));
        }
        capture.check_valid()?;
        let member = capture.members.entry(stream.lane.id).or_insert_with(|| Member::new(stream, &[]));
        member.frontier.extend(mark.frontier.iter());
        Ok(true)
    }

    /// The stream is being dropped. A capture ends with its origin.
    pub fn abandon(&self, stream: &Stream) {
        let Some(mut list) = self.active() else { return };
        match position(&list, stream) {
            Some(index) if list[index].origin() == stream.lane.id => drop(self.take(list, index)),
            Some(index) => list[index].member(stream).blocking = false,
            None => {}
        }
    }
}

impl Stream {
    /// Returns, as a graph, the work that `record` gives to this stream and to those that fork from it. The capture
    /// restricts only the calling thread, and ends even if `record` fails or panics.
    ///
    /// ```
    /// # use kernweld::*;
    /// # fn main() -> Result<()> {
    /// # let device = Device::from_env()?;
    /// let (stream, values) = (device.stream()?, device.zeroed::<f32>(4)?);
    /// let graph = stream.capture(|stream| stream.submit(&Operation::fill(&values, 1.5)?))?;
    /// assert_eq!(values.to_vec()?, [0.0; 4]);
    /// graph.instantiate(&device)?.launch(&stream)?;
    /// assert_eq!(values.to_vec()?, [1.5; 4]);
    /// # Ok(()) }
    /// ```
    pub fn capture(&self, record: impl FnOnce(&Stream) -> Result<()>) -> Result<Graph> {
        self.begin_capture(CaptureMode::ThreadLocal)?;
        let recorded = catch_unwind(AssertUnwindSafe(|| record(self)));
        let graph = self.end_capture();
        recorded.unwrap_or_else(|panic| resume_unwind(panic)).and(graph)
    }

    /// From now on, work given to this stream becomes nodes of a graph, and does not run. Another stream forks from it
    /// by [waiting](Stream::wait) for an event that was recorded in the capture, and is joined back the same way.
    pub fn begin_capture(&self, mode: CaptureMode) -> Result<()> {
        begin_capture_into(self, mode, &Graph::new(), &[])
    }

    /// Ends the capture that began on this stream, and returns its graph. If an illegal call invalidated it, the error
    /// names the first such call, and the streams work normally again.
    pub fn end_capture(&self) -> Result<Graph> {
        let captures = &self.device.0.captures;
        let mut list = captures.list.lock();
        let Some(index) = position(&list, self) else { refuse!(IllegalState, "{self} is not capturing") };
        let capture = &mut list[index];
        if capture.origin() != self.lane.id {
            let why = format!("it began on stream {}, not on {self}", capture.origin());
            return Err(illegal([capture], ErrorKind::CaptureUnmatched, "ending a capture", &why));
        }
        if capture.mode != CaptureMode::Relaxed && capture.thread != std::thread::current().id() {
            refuse!(
                CaptureWrongThread,
                "the capture on {self} is not relaxed, so the thread that began it must end it"
            );
        }
        captures.take(list, index).finish()
    }
}

/// Begins a capture that adds to `graph`, its first nodes depending on `after`.
pub fn begin_capture_into(stream: &Stream, mode: CaptureMode, graph: &Graph, after: &[Node]) -> Result<()> {
    if stream.is_default() {
        refuse!(CaptureUnsupported, "the default stream cannot be captured: use another");
    }
    after.iter().try_for_each(|&node| graph.operation(node).map(drop))?;
    stream.device.0.lanes.release("beginning a capture");
    let captures = &stream.device.0.captures;
    let mut list = captures.list.lock();
    if position(&list, stream).is_some() {
        refuse!(IllegalState, "{stream} is capturing already");
    }
    let (thread, members) = (std::thread::current().id(), [(stream.lane.id, Member::new(stream, after))].into());
    list.push(Capture {
        id: unique_id(),
        mode,
        thread,
        graph: share(graph),
        members,
        let_go: Vec::new(),
        spoilt_by: None,
    });
    captures.count.fetch_add(1, Ordering::Release);
    Ok(())
}

/// The state of a stream that is capturing.
#[derive(Debug)]
pub struct CaptureInfo {
    /// The same for all its streams, and never reused.
    pub id: u64,
    /// Whether an illegal call has spoilt it.
    pub invalidated: bool,
    /// The graph so far, which may be edited.
    pub graph: Graph,
    /// What the stream's next node will depend on.
    pub dependencies: Vec<Node>,
}

/// The stream's capture. Asking of the default stream while a blocking one captures is an error that spoils nothing.
pub fn capture_info(stream: &Stream) -> Result<Option<CaptureInfo>> {
    let captures = &stream.device.0.captures;
    if stream.is_default() && captures.active().is_some_and(|list| list.iter().any(Capture::blocks_default)) {
        refuse!(CaptureImplicit, "the default stream cannot be used while a blocking stream is capturing");
    }
    captures.within(stream, |capture| {
        let dependencies = capture.member(stream).frontier.iter().copied().collect();
        let invalidated = capture.spoilt_by.is_some();
        Ok(CaptureInfo { id: capture.id, invalidated, graph: share(&capture.graph), dependencies })
    })
}

/// Adds to, or with `replace` replaces, what the stream's next node will depend on.
pub fn update_capture_dependencies(stream: &Stream, nodes: &[Node], replace: bool) -> Result<()> {
    let updated = stream.device.0.captures.within(stream, |capture| {
        capture.check_valid()?;
        nodes.iter().try_for_each(|&node| capture.graph.operation(node).map(drop))?;
        if replace {
            let dropped = std::mem::take(&mut capture.member(stream).frontier);
            capture.let_go.extend(dropped);
        }
        capture.member(stream).frontier.extend(nodes);
        Ok(())
    });
    let Some(()) = updated? else { refuse!(IllegalState, "{stream} is not capturing") };
    Ok(())
}
