//! Executables: instantiating and launching graphs.

mod bind;
mod explanation;
mod held;
mod inspect;
mod nodes;
mod plans;
mod program;
mod stale;
mod update;

pub use explanation::Explanation;
pub use inspect::{executable_operation, finish_compiling, generated_ptx, launch_counts};
pub(crate) use nodes::{Slot, Slots, expand};
pub(crate) use stale::{Cleared, check_not_stale};

use crate::error::{Lift, error, refuse};
use crate::graph::{Dag, Kept, Site, close_branches};
use crate::memory::{Booking, PoolUser, Step};
use crate::operation::{Action, Name, Side, Stored};
use crate::stream::{Lane, check_may_await};
use crate::{Completion, Device, ErrorKind, Graph, Operation, Result, Stream};
use kernweld_device::Queue;
use kernweld_exec::{Admission, Launches};
use kernweld_graph::{Expansion, Payload, Scope};
use parking_lot::Mutex;
use program::Inlining;
use rustc_hash::FxHashMap;
use stale::Watch;
use std::fmt;
use std::sync::Arc;

/// A graph, ready to launch. It outlives its graph, and is safe to drop while a launch is running.
///
/// Each launch waits for the one before it, on whichever stream that ran. An update never affects a launch that has
/// been made, and a refused update changes nothing.
///
/// ```
/// # use kernweld::*;
/// # let device = Device::from_env()?;
/// let (values, stream) = (device.zeroed::<i32>(2)?, device.stream()?);
/// let graph = Sequence::new().fill(&values, 1).fill(values.slice(1..), 2).build()?;
/// let executable = graph.instantiate(&device)?;
///
/// executable.set(graph.nodes()[0], &Operation::fill(&values, 7)?)?;
/// executable.launch(&stream)?;
/// assert_eq!(values.to_vec()?, [7, 2]);
///
/// executable.update(&graph)?;
/// executable.set_enabled(graph.nodes()[1], false)?;
/// executable.launch(&stream)?;
/// assert_eq!(values.to_vec()?, [1, 1]);
/// # Ok::<(), Error>(())
/// ```
pub struct Executable {
    device: Device,
    /// The graph as it was instantiated, whose handles go on naming the nodes.
    source: Arc<Site>,
    shape: Arc<Dag>,
    expansion: Arc<Expansion>,
    /// Locked after `state`.
    slots: Arc<Slots>,
    state: Mutex<State>,
    auto_free: bool,
    _claim: Arc<()>,
}

struct State {
    plans: kernweld_exec::Executable,
    inlining: Arc<Inlining>,
    /// The flat nodes that use each named parameter. Made when one is bound, and dropped by other updates.
    users: Option<FxHashMap<Name, Vec<u32>>>,
    watch: Watch,
    /// Its allocation and free nodes, in an order in which they can run.
    memory_steps: Vec<Step>,
    /// How the pool of graph memory follows its launches.
    pool_user: Option<Arc<PoolUser>>,
    /// What its graphs keep alive, with the scope that each was instantiated or updated for.
    kept: Vec<(Scope, Kept)>,
    /// How many nodes copy to ordinary host memory.
    pageable_results: usize,
    last_lane: Option<Arc<Lane>>,
    holding: held::Holding,
    launches: Arc<Launches>,
    ledger: Arc<kernweld_exec::Ledger>,
}

impl Graph {
    /// Makes an executable of the graph as it is now. A cycle is an error that names a node on it.
    pub fn instantiate(&self, device: &Device) -> Result<Executable> {
        instantiate(self, device, false)
    }
}

/// With `auto_free`, a launch first frees what the launch before it left allocated.
pub fn instantiate(graph: &Graph, device: &Device, auto_free: bool) -> Result<Executable> {
    let (claim, shape) = (graph.claim()?, close_branches(graph.dag()?)?);
    let (flat, expansion, slots) = expand(graph, &shape)?;
    let (mut watch, launches) = (Watch::new(), Launches::new());
    for (node, Slot { operation, .. }) in (0..).zip(&slots) {
        operation.check_device(device)?;
        watch.include(node, operation);
        operation.add_conduct(&launches.conduct);
    }
    let memory_steps = memory_steps(&slots);
    let pageable_results = slots.iter().filter(|slot| has_pageable_result(&slot.operation)).count();
    let (slots, expansion) = (Arc::new(Slots::new(slots)), Arc::new(expansion));
    let (plans, inlining) = plans::make(device, (flat.into(), &expansion), &slots.read(), &slots)?;

    let mut kept = Vec::new();
    gather_kept(&shape, Scope::WHOLE, &mut kept);
    let state = Mutex::new(State {
        plans,
        inlining,
        users: None,
        watch,
        memory_steps,
        kept,
        pageable_results,
        last_lane: None,
        pool_user: None,
        holding: held::Holding::new(),
        launches,
        ledger: device.0.lanes.ledger().clone(),
    });
    let (device, source) = (device.clone(), graph.site.clone());
    let executable = Executable { device, source, shape, expansion, slots, state, auto_free, _claim: claim };
    executable.draw_if_asked();
    Ok(executable)
}

fn memory_steps(slots: &[Slot]) -> Vec<Step> {
    let step = |slot: &Slot| if let Action::Memory(step) = slot.operation.action() { Some(step.clone()) } else { None };
    slots.iter().filter_map(step).collect()
}

fn has_pageable_result(operation: &Operation) -> bool {
    matches!(operation.action(), Action::Copy { to: Side::Pageable, .. })
}

fn gather_kept(dag: &Dag, scope: Scope, kept: &mut Vec<(Scope, Kept)>) {
    kept.extend(dag.attachments.iter().map(|thing| (scope, thing.clone())));
    dag.nodes().filter_map(|(_, stored)| stored.contents()).for_each(|child| gather_kept(child, scope, kept));
}

impl Executable {
    /// Queues one run on `stream`. During a capture, it adds the graph as a child instead.
    ///
    /// If memory that a node uses has been freed, nothing runs and the error names the node. On the default stream, a
    /// graph that copies to ordinary host memory is waited for, as such a copy is.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        self.device.owns(stream.device().0.id, "the stream")?;
        if self.device.0.captures.includes(stream) {
            return stream.submit(&self.as_child()?);
        }
        let call = "launching a graph";
        let mut guard = self.state.lock();
        let (state, slots) = (&mut *guard, self.slots.read());
        if let Some((node, address)) = state.watch.find(&self.device.0.memory, &slots) {
            let name = nodes::name(&state.inlining, Some(&slots), state.inlining.start(node));
            crate::check::refused_as_freed(&self.device, Some(&name), &slots[node as usize].operation, address);
            let outermost = crate::Node { graph: self.source.id, id: self.expansion.path(node)[0] };
            let cause = format!("{name} uses {address:#x}, which has been freed: update or disable the node");
            return Err(error(ErrorKind::FreedMemory, cause).at(Some(outermost)));
        }
        let is_new_lane = state.last_lane.as_ref().is_none_or(|lane| lane.id != stream.lane.id);
        if state.hold(stream, &self.slots, is_new_lane) {
            return Ok(());
        }
        if is_new_lane || !state.memory_steps.is_empty() {
            self.device.0.captures.forbid_implicit(stream, call)?;
        }
        let checked = self.device.0.checker.as_ref().map(|checker| (checker, state.plans.namer().clone()));
        let booking = Booking { steps: &state.memory_steps, auto_free: self.auto_free, user: &mut state.pool_user };
        let launch = |queue: &Arc<dyn Queue>| {
            if is_new_lane {
                state.last_lane = Some(stream.lane.clone());
            }
            let (track, launches) = (&stream.lane.track, &state.launches);
            let find = || Some((track, launches));
            let admission = &Admission::new(track.ledger(), track.key(), &find);
            // SAFETY: the operations keep their memory alive, or whoever made them promised that it is.
            unsafe {
                state.plans.launch(queue, Some(admission), &mut |node, queue| {
                    let operation = &slots[state.inlining.outermost(node) as usize].operation;
                    if let Some((checker, namer)) = &checked {
                        crate::check::announce(checker, &**queue, (namer, node), operation)?;
                    }
                    if program::body_of(operation).is_some() { Ok(()) } else { operation.enqueue(&**queue) }
                })
            }
        };
        booking.around(stream, || stream.pass(call, None, launch))?;
        let wait = state.pageable_results > 0 && stream.is_default();
        drop((slots, guard));
        if wait { stream.wait_for_own_work() } else { Ok(()) }
    }

    /// Like [`launch`](Executable::launch), and gives a future that is ready when that run is over. The run starts
    /// whether or not the future is polled.
    ///
    /// ```
    /// # use kernweld::*;
    /// async fn step(executable: &Executable, stream: &Stream) -> Result<()> {
    ///     executable.launch_async(stream).await
    /// }
    /// ```
    pub fn launch_async(&self, stream: &Stream) -> Completion {
        let launched = check_may_await(stream).and_then(|()| self.launch(stream));
        launched.map_or_else(Completion::failed, |()| stream.completion())
    }

    /// Does now the preparation that the first launch would.
    pub fn upload(&self) -> Result<()> {
        self.state.lock().plans.upload().lift()
    }

    /// The graph that a launch would run now.
    fn as_child(&self) -> Result<Operation> {
        let state = self.state.lock();
        if !state.memory_steps.is_empty() {
            refuse!(Unsupported, "the launch of a graph that allocates or frees memory cannot be captured");
        }
        let mut dag = self.shape.clone();
        let edits = (0..).zip(&*self.slots.read()).try_for_each(|(flat, slot)| {
            // Joins are empty too, and are no node of the graph.
            if matches!(slot.operation.action(), Action::Empty) {
                return Ok(());
            }
            let mut path = self.expansion.path(flat);
            let id = path.pop().expect("a path ends with its node");
            let operation = if slot.enabled { slot.operation.clone() } else { Operation::empty() };
            dag.edit(&path, |mut dag| dag.replace(id, Stored(operation)).map(drop))
        });
        let kept = || state.kept.iter().map(|(_, thing)| thing.clone()).collect();
        edits.and_then(|()| dag.edit(&[], |mut dag| Ok(std::mem::replace(dag.attachments(), kept())))).lift()?;
        let origin = crate::graph::Origin { graph: self.source.id, next: dag.next_id() };
        Ok(Operation::new(None, Action::Child(crate::graph::Snapshot { dag, origin })))
    }
}

/// What an executable has let go of, but its launches may still use. It is dropped outside all locks.
struct Leftovers {
    lane: Option<Arc<Lane>>,
    kept: Vec<(Scope, Kept)>,
    memory_steps: Vec<Step>,
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        // Each launch waits for the one before, so the last lane covers them all.
        if let Some(lane) = self.lane.take().filter(|_| !(self.kept.is_empty() && self.memory_steps.is_empty())) {
            lane.keep_until_done((std::mem::take(&mut self.kept), std::mem::take(&mut self.memory_steps)));
        }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let State { last_lane, kept, memory_steps, .. } = self.state.get_mut();
        drop(Leftovers {
            lane: last_lane.take(),
            kept: std::mem::take(kept),
            memory_steps: std::mem::take(memory_steps),
        });
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Executable").field("nodes", &self.shape.len()).finish_non_exhaustive()
    }
}
