//! Timelines. The events around a traced launch's commands are read once they have fired, so nothing waits for them.

use super::say;
use kernweld_device::{Error, Event, Result};
use kernweld_inspect::timeline::{Span, Timeline};
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock, Once, Weak};
use std::time::Instant;

/// Later launches are not traced, so that a long run cannot fill the disk.
const MOST_SPANS: usize = 200_000;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static TRACES: Mutex<Vec<Weak<Trace>>> = Mutex::new(Vec::new());

/// One device's part of a timeline.
pub struct Trace {
    path: PathBuf,
    state: Mutex<State>,
    /// A condition could not be read in time, so no other is waited for.
    pub(super) is_stuck: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Shared by the devices that name the same file.
    timeline: Option<Arc<Mutex<Timeline>>>,
    spans: usize,
    pending: VecDeque<Run>,
    /// An event, and its time. It moves on with each launch, because a GPU measures short intervals more finely.
    anchor: Option<(Arc<dyn Event>, f64)>,
}

/// What a span is called.
pub(super) struct Caption {
    pub queue: Option<u32>,
    pub name: String,
    pub details: Value,
}

pub(super) type Timed = (Arc<Caption>, [Arc<dyn Event>; 2]);

/// One launch of a graph.
pub(super) struct Run {
    pub stream: usize,
    pub launched: Instant,
    pub whole: Timed,
    pub parts: Vec<Timed>,
}

extern "C" fn flush_all() {
    TRACES.lock().iter().filter_map(Weak::upgrade).for_each(|trace| trace.flush());
}

impl Trace {
    pub fn new(path: &Path) -> Arc<Trace> {
        static REGISTERED: Once = Once::new();
        // SAFETY: `flush_all` takes no arguments and does not unwind.
        REGISTERED.call_once(|| _ = unsafe { libc::atexit(flush_all) });
        LazyLock::force(&EPOCH);
        let trace = Arc::new(Trace { path: path.into(), state: Mutex::default(), is_stuck: false.into() });
        let mut traces = TRACES.lock();
        traces.retain(|trace| trace.strong_count() > 0);
        traces.push(Arc::downgrade(&trace));
        trace
    }

    /// Whether the next launch is to be traced.
    pub fn has_room(&self) -> bool {
        self.state.lock().spans < MOST_SPANS
    }

    fn cannot_write(&self, error: std::io::Error) -> String {
        format!("cannot write the trace {}: {error}", self.path.display())
    }

    pub(super) fn open(&self) -> Result<()> {
        if self.state.lock().timeline.is_some() {
            return Ok(());
        }
        let traces = TRACES.lock();
        let same_file = traces.iter().filter_map(Weak::upgrade).filter(|trace| trace.path == self.path);
        let timeline = match same_file.filter_map(|trace| trace.state.lock().timeline.clone()).next() {
            Some(shared) => shared,
            None => Arc::new(Mutex::new(
                Timeline::create(&self.path).map_err(|error| Error::Driver(self.cannot_write(error)))?,
            )),
        };
        self.state.lock().timeline = Some(timeline);
        Ok(())
    }

    pub(super) fn add(&self, run: Run) {
        let mut state = self.state.lock();
        let had_room = state.spans < MOST_SPANS;
        state.spans += 1 + run.parts.len();
        if had_room && state.spans >= MOST_SPANS {
            say(&format!("kernweld: the trace has reached {MOST_SPANS} spans, and leaves later launches out\n"));
        }
        let finished = state.pending.iter().take_while(|run| run.is_finished()).count();
        let finished = state.pending.drain(..finished).collect();
        state.pending.push_back(run);
        self.write(&mut state, finished);
    }

    /// Writes every launch that has finished.
    pub fn flush(&self) {
        let mut state = self.state.lock();
        let (finished, running): (Vec<_>, Vec<_>) = state.pending.drain(..).partition(Run::is_finished);
        state.pending = running.into();
        self.write(&mut state, finished);
    }

    fn write(&self, state: &mut State, runs: Vec<Run>) {
        let Some(timeline) = state.timeline.as_ref().filter(|_| !runs.is_empty()) else { return };
        let mut timeline = timeline.lock();
        for Run { stream, launched, whole, parts } in runs {
            let origin = whole.1[0].clone();
            let since_anchor =
                state.anchor.as_ref().and_then(|(event, at)| Some(at + origin.seconds_since(&**event).ok()?));
            let at = since_anchor.unwrap_or((launched - *EPOCH).as_secs_f64());
            for (caption, events) in [whole].into_iter().chain(parts) {
                // After a fault, a GPU has no times to give.
                let [Ok(start), Ok(end)] = events.map(|event| event.seconds_since(&*origin)) else { continue };
                let Caption { queue, name, details } = &*caption;
                timeline.add(Span {
                    stream,
                    queue: *queue,
                    name,
                    start: at + start,
                    end: at + end,
                    details: details.clone(),
                });
            }
            state.anchor = Some((origin, at));
        }
        if let Err(error) = timeline.flush() {
            state.spans = MOST_SPANS;
            say(&format!("kernweld: {}\n", self.cannot_write(error)));
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Run {
    fn is_finished(&self) -> bool {
        self.whole.1[1].is_complete().unwrap_or(true)
    }
}
