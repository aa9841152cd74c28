//! Runs a plan's commands one by one, each between two timing events.
//!
//! No event can be recorded in a conditional node. So the host reads its word and goes through the body that is chosen,
//! unless that could hang it or would take long.

use super::names::Names;
use super::pictures::{MOST_NAMED, size_of};
use super::say;
use super::trace::{Caption, Run, Timed, Trace};
use crate::RunOpaque;
use crate::built::{bound, with_kernel};
use crate::control::{marker_places, read_word, rebased, sole_node};
use crate::schedule::Schedule;
use crate::snapshot::Snapshot;
use kernweld_compiler::segments::{Blocks, Item, cut_around};
use kernweld_compiler::{Code, Plan, SegmentBody};
use kernweld_device::{Command, Event, KernelRef, Launch, Prebuilt, Queue, Result, Work};
use kernweld_graph::{BranchKind, Branching, FlatNode};
use serde_json::json;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// A loop's later rounds are left to the device.
const MOST_ROUNDS: usize = 64;

type Steps = Vec<(Arc<Caption>, Step)>;

enum Step {
    Work(Work<KernelRef>),
    Opaque(u32),
    Conditional(Conditional),
}

struct Conditional {
    branching: Branching,
    /// `None` if they cannot be run a command at a time.
    bodies: Option<Vec<Steps>>,
    commands: Vec<Command<KernelRef>>,
    /// Made when the device first has to run it whole.
    prebuilt: OnceLock<Arc<dyn Prebuilt>>,
}

/// A plan, ready to be launched with a timeline.
pub struct Tracer {
    schedule: Schedule,
    whole: Arc<Caption>,
    segments: Vec<Steps>,
}

/// Makes the steps of one queue.
struct Stepper<'a> {
    state: &'a Snapshot,
    names: &'a Names,
    queue: u32,
}

/// A traced segment's commands run one after another. So each that may block becomes a single, as a conditional node
/// does, and the map says what such a single stands for.
fn with_blockers_apart(state: &Snapshot, plan: &Plan) -> (Vec<Item>, BTreeMap<u32, Vec<Command>>) {
    let whole = plan.commands().filter(|_| plan.uncut.is_empty()).cloned().map(Item::Command);
    let (items, mut apart) = state.gather(whole.chain(plan.uncut.iter().cloned()).collect());
    let set_apart = |item| match (state.item_blocks(&item), item) {
        (Blocks::Maybe, Item::Command(mut command)) => {
            let (node, after) = (command.nodes[0], std::mem::take(&mut command.after));
            apart.insert(node, vec![command]);
            Item::Single { node, after }
        }
        (_, item) => item,
    };
    (items.into_iter().map(set_apart).collect(), apart)
}

impl Tracer {
    pub fn new(
        state: &Snapshot,
        plan: &Plan,
        bind: impl Fn(&Launch<Code>) -> Result<Launch<KernelRef>>,
    ) -> Result<Tracer> {
        let (names, (items, apart)) = (Names::new(state), with_blockers_apart(state, plan));
        let (cut, queues) = cut_around(items, |item| match item {
            Item::Single { node, .. } if apart.contains_key(node) => Blocks::Maybe,
            _ => state.item_blocks(item),
        });
        let mut segments = Vec::new();
        for segment in &cut {
            let stepper = Stepper { state, names: &names, queue: segment.queue };
            let commands = match &segment.body {
                SegmentBody::Commands(commands) => commands,
                SegmentBody::Single(node) if let Some(commands) = apart.get(node) => commands,
                SegmentBody::Single(node) => {
                    segments.push(vec![stepper.opaque(*node)]);
                    continue;
                }
            };
            let command = |it: &Command| {
                Ok(Command { work: bound(&it.work, &bind)?, after: it.after.clone(), nodes: it.nodes.clone() })
            };
            let commands = commands.iter().map(command).collect::<Result<Vec<_>>>()?;
            segments.push(stepper.steps(&commands, 0..commands.len()));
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
        let mut launcher = Launcher { state, trace, opaque, parts: Vec::new() };
        let (launched, start) = (Instant::now(), launcher.mark(stream)?);
        // SAFETY: the caller's promise.
        self.schedule.run(stream, |segment, queue| unsafe { launcher.run(&self.segments[segment], queue) })?;
        let whole = (self.whole.clone(), [start, launcher.mark(stream)?]);
        trace.add(Run { stream: Arc::as_ptr(stream).addr(), launched, whole, parts: launcher.parts });
        Ok(())
    }
}

impl Stepper<'_> {
    fn caption(&self, name: String, nodes: &[u32], size: String) -> Arc<Caption> {
        let details =
            json!({"nodes": self.names.numbers(nodes, MOST_NAMED), "kernels": self.names.census(nodes), "size": size});
        Arc::new(Caption { queue: Some(self.queue), name, details })
    }

    fn opaque(&self, node: u32) -> (Arc<Caption>, Step) {
        (self.caption(self.names.launch(&[node]), &[node], String::new()), Step::Opaque(node))
    }

    /// Those for the commands in `range`.
    fn steps(&self, commands: &[Command<KernelRef>], mut range: Range<usize>) -> Steps {
        let mut steps = Vec::new();
        while let Some(at) = range.next() {
            let command @ Command { work, nodes, .. } = &commands[at];
            match sole_node(command).filter(|&node| self.state.graph.nodes[node as usize] == FlatNode::Opaque) {
                Some(node) if let Some(branching) = self.state.branchings.get(&node) => {
                    let markers = marker_places(branching, commands, at);
                    range.start = markers[markers.len() - 1] + 1;
                    steps.push(self.conditional(branching, commands, &markers));
                }
                Some(node) => steps.push(self.opaque(node)),
                None if matches!(work, Work::Empty) => {}
                None => {
                    steps.push((self.caption(self.names.launch(nodes), nodes, size_of(work)), Step::Work(work.clone())))
                }
            }
        }
        steps
    }

    fn conditional(
        &self,
        branching: &Branching,
        commands: &[Command<KernelRef>],
        markers: &[usize],
    ) -> (Arc<Caption>, Step) {
        let (state, span) = (self.state, branching.span());
        let is_line = span.clone().skip(1).all(|node| state.graph.dependencies(node).contains(&(node - 1)));
        let can_take_turns = is_line || span.clone().all(|node| state.is_marker(node) || !state.may_wait(node));
        let bodies = markers.windows(2).map(|pair| self.steps(commands, pair[0] + 1..pair[1]));
        let conditional = Conditional {
            branching: branching.clone(),
            bodies: can_take_turns.then(|| bodies.collect()),
            commands: rebased(&commands[markers[0]..=markers[markers.len() - 1]], markers[0]),
            prebuilt: OnceLock::new(),
        };
        let nodes = Vec::from_iter(span.filter(|&node| node == branching.markers[0] || !state.is_marker(node)));
        (self.caption(self.names.launch(&nodes[..1]), &nodes, String::new()), Step::Conditional(conditional))
    }
}

/// One launch.
struct Launcher<'a, 'o> {
    state: &'a Snapshot,
    trace: &'a Trace,
    opaque: &'a mut RunOpaque<'o>,
    parts: Vec<Timed>,
}

impl Launcher<'_, '_> {
    fn mark(&self, queue: &Arc<dyn Queue>) -> Result<Arc<dyn Event>> {
        let event = self.state.engine.device.event(true)?;
        queue.record(&event).map(|()| event)
    }

    /// # Safety
    /// As for [`Tracer::launch`].
    unsafe fn run(&mut self, steps: &Steps, queue: &Arc<dyn Queue>) -> Result<()> {
        for (caption, step) in steps {
            let start = self.mark(queue)?;
            match step {
                // SAFETY: the caller's promise.
                Step::Work(work) => unsafe { queue.submit(work)? },
                // SAFETY: the caller's promise.
                Step::Conditional(conditional) => unsafe { self.branch(conditional, queue)? },
                Step::Opaque(node) => (self.opaque)(*node, queue)?,
            }
            self.parts.push((caption.clone(), [start, self.mark(queue)?]));
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Tracer::launch`].
    unsafe fn branch(&mut self, conditional: &Conditional, queue: &Arc<dyn Queue>) -> Result<()> {
        let Conditional { branching, bodies, commands, prebuilt } = conditional;
        for _ in 0..MOST_ROUNDS {
            let Some(bodies) = bodies.as_ref().filter(|_| !self.trace.is_stuck.load(Relaxed)) else { break };
            // SAFETY: the caller's promise.
            let Some(value) = (unsafe { read_word(branching, queue)? }) else {
                self.trace.is_stuck.store(true, Relaxed);
                say("kernweld: a condition was not reached in time, so from now on a conditional node is one span\n");
                break;
            };
            let Some(body) = branching.choice(value) else { return Ok(()) };
            // SAFETY: the caller's promise.
            unsafe { self.run(&bodies[body], queue)? };
            if branching.kind != BranchKind::While {
                return Ok(());
            }
        }
        let whole = prebuilt.get().cloned().map_or_else(|| self.state.prebuild_conditional(commands), Ok)?;
        // SAFETY: the caller's promise.
        unsafe { queue.run(prebuilt.get_or_init(|| whole)) }
    }
}
