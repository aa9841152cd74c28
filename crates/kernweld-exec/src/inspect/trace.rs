//! Timelines. A traced launch runs its plan's commands one by one, each between two timing events, and the events are
//! read once they have fired, so that tracing makes the program wait for nothing.

use super::names::Names;
use super::pictures::{MOST_NAMED, size_of};
use super::say;
use crate::RunOpaque;
use crate::built::{bound, with_kernel};
use crate::schedule::Schedule;
use crate::snapshot::Snapshot;
use kernweld_compiler::segments::{Blocks, Item, cut_around};
use kernweld_compiler::{Code, Plan, SegmentBody};
use kernweld_device::{Command, Error, Event, KernelRef, Launch, Prebuilt, Queue, Result, Work};
use kernweld_graph::FlatNode;
use kernweld_inspect::timeline::{Span, Timeline};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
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
struct Caption {
    queue: Option<u32>,
    name: String,
    details: Value,
}

type Timed = (Arc<Caption>, [Arc<dyn Event>; 2]);

/// One launch of a graph.
struct Run {
    stream: usize,
    launched: Instant,
    whole: Timed,
    parts: Vec<Timed>,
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
        let trace = Arc::new(Trace { path: path.into(), state: Mutex::default() });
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

    fn open(&self) -> Result<()> {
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

    fn add(&self, run: Run) {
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

enum Step {
    Work(Work<KernelRef>),
    Opaque(u32),
    Prebuilt(Arc<dyn Prebuilt>),
}

/// A plan, ready to be launched with a timeline.
pub struct Tracer {
    schedule: Schedule,
    whole: Arc<Caption>,
    segments: Vec<Vec<(Arc<Caption>, Step)>>,
}

/// A traced segment's commands run one after another, so those that may block are cut out as opaque nodes are.
fn with_blockers_apart(state: &Snapshot, plan: &Plan) -> Vec<Item> {
    let whole = plan.commands().filter(|_| plan.uncut.is_empty()).cloned().map(Item::Command);
    let apart = |item| match (state.item_blocks(&item), item) {
        (Blocks::Maybe, Item::Command(command)) => Item::Single { node: command.nodes[0], after: command.after },
        (_, item) => item,
    };
    whole.chain(plan.uncut.iter().cloned()).map(apart).collect()
}

impl Tracer {
    pub fn new(
        state: &Snapshot,
        plan: &Plan,
        bind: impl Fn(&Launch<Code>) -> Result<Launch<KernelRef>>,
    ) -> Result<Tracer> {
        let names = Names::new(state);
        // Only the GPU knows when a body runs, so a graph that has any is one span.
        let original = state.original.as_ref().filter(|_| !state.branchings.is_empty());
        let (cut, queues) = match original {
            Some(_) if plan.uncut.is_empty() => (plan.segments.clone(), plan.queues),
            Some(_) => state.cut(plan.uncut.clone()),
            None => cut_around(with_blockers_apart(state, plan), |item| state.item_blocks(item)),
        };
        let mut segments = Vec::new();
        for segment in &cut {
            let caption = |nodes: &[u32], size: String| {
                let details =
                    json!({"nodes": names.numbers(nodes, MOST_NAMED), "kernels": names.census(nodes), "size": size});
                Arc::new(Caption { queue: Some(segment.queue), name: names.launch(nodes), details })
            };
            segments.push(match &segment.body {
                SegmentBody::Single(node) => vec![match &state.graph.nodes[*node as usize] {
                    FlatNode::Opaque => (caption(&[*node], String::new()), Step::Opaque(*node)),
                    FlatNode::Work(work) => (caption(&[*node], size_of(work)), Step::Work(state.on_device(work)?)),
                }],
                SegmentBody::Commands(commands) if let Some(original) = original => {
                    let command = |it: &Command<Code>| {
                        Ok(Command { work: bound(&it.work, &bind)?, after: it.after.clone(), nodes: it.nodes.clone() })
                    };
                    let whole = original.prebuild(commands.iter().map(command).collect::<Result<_>>()?)?;
                    let nodes = Vec::from_iter(commands.iter().flat_map(|command| command.nodes.iter().copied()));
                    vec![(caption(&nodes, String::new()), Step::Prebuilt(whole))]
                }
                SegmentBody::Commands(commands) => (commands.iter().filter(|command| command.work != Work::Empty))
                    .map(|command| {
                        Ok((caption(&command.nodes, size_of(&command.work)), Step::Work(bound(&command.work, &bind)?)))
                    })
                    .collect::<Result<_>>()?,
            });
        }
        let details = json!({"nodes": state.graph.nodes.len(), "launches": plan.launches()});
        let whole = Arc::new(Caption { queue: None, name: format!("graph {}", state.number), details });
        Ok(Tracer { schedule: Schedule::new(&*state.engine.device, &cut, queues)?, whole, segments })
    }

    /// For the graph as it now is, node for node.
    pub fn plain(state: &Snapshot) -> Result<Tracer> {
        let mut plan = kernweld_compiler::plain(&state.graph);
        plan.uncut = kernweld_compiler::plain_items(&state.graph);
        Tracer::new(state, &plan, |launch| match launch.kernel {
            Code::User(kernel) => Ok(with_kernel(launch, state.code(kernel)?)),
            Code::Fused(_) => unreachable!("a plain plan fuses nothing"),
        })
    }

    /// # Safety
    /// The memory that the plan touches stays live until it has run.
    pub unsafe fn launch(
        &self,
        state: &Snapshot,
        trace: &Trace,
        stream: &Arc<dyn Queue>,
        opaque: &mut RunOpaque,
    ) -> Result<()> {
        trace.open()?;
        let mark = |queue: &Arc<dyn Queue>| {
            let event = state.engine.device.event(true)?;
            queue.record(&event).map(|()| event)
        };
        let (launched, start, mut parts) = (Instant::now(), mark(stream)?, Vec::new());
        self.schedule.run(stream, |segment, queue| {
            self.segments[segment].iter().try_for_each(|(caption, step)| {
                let start = mark(queue)?;
                match step {
                    // SAFETY: the caller's promise.
                    Step::Prebuilt(whole) => unsafe { queue.run(whole)? },
                    // SAFETY: the caller's promise.
                    Step::Work(work) => unsafe { queue.submit(work) }?,
                    Step::Opaque(node) => opaque(*node, queue)?,
                }
                parts.push((caption.clone(), [start, mark(queue)?]));
                Ok(())
            })
        })?;
        let whole = (self.whole.clone(), [start, mark(stream)?]);
        trace.add(Run { stream: Arc::as_ptr(stream).addr(), launched, whole, parts });
        Ok(())
    }
}
