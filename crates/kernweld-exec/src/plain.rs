//! Runs a graph node for node: prebuilt once that is done, and until then by submitting each node to a queue.

use crate::background::{CHORES, GRACE};
use crate::built::{Built, with_kernel};
use crate::node_set::NodeSet;
use crate::progress::own_node;
use crate::schedule::Schedule;
use crate::snapshot::Snapshot;
use crate::{Opaque, RunOpaque};
use kernweld_compiler::segments::{Blocks, Item, cut_around};
use kernweld_compiler::{Code, Edge, EdgeKind, SegmentBody};
use kernweld_device::{Queue, Result};
use kernweld_graph::{FlatNode, Work};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// Prebuilding fewer nodes than this takes no longer than handing the job to another thread.
const WORTH_STREAMING: usize = 16;

/// Streaming more nodes than this while they are being prebuilt would double the memory that the executable needs.
const MOST_STREAMED: usize = 1 << 16;

#[derive(Default)]
pub struct Plain {
    prebuilt: Option<Prebuilt>,
    building: Option<Arc<Mutex<Building>>>,
    /// The nodes that have changed since the state that is prebuilt, or being so.
    stale: NodeSet,
    /// One segment for each of these nodes: all but the bodies of conditional nodes.
    streamed: Option<(Schedule, Vec<u32>)>,
}

/// Locked for as long as the build runs.
struct Building {
    unstarted: Option<Snapshot>,
    /// A failure is met again, and reported, by the launch that builds in its place.
    result: Option<Prebuilt>,
}

struct Prebuilt {
    built: Built,
    /// Each node's segment, and its index there.
    places: Vec<(u32, u32)>,
    /// The nodes that others may wait for without depending on them.
    never_blocking: FxHashSet<u32>,
}

impl Prebuilt {
    fn new(state: &Snapshot) -> Result<Prebuilt> {
        let (items, mut never_blocking) = (kernweld_compiler::plain_items(&state.graph), FxHashSet::default());
        let (segments, queues) = state.cut_noting(items, |node| _ = never_blocking.insert(node));
        let mut places = vec![(0, 0); state.graph.nodes.len()];
        for (at, segment) in (0..).zip(&segments) {
            if let SegmentBody::Commands(commands) = &segment.body {
                (0..).zip(commands).for_each(|(index, command)| places[command.nodes[0] as usize] = (at, index));
            }
        }
        let built = Built::new(state, segments, queues, |launch| match launch.kernel {
            Code::User(kernel) => Ok(with_kernel(launch, state.code(kernel)?)),
            Code::Fused(_) => unreachable!("a plain plan generates no code"),
        })?;
        Ok(Prebuilt { built, places, never_blocking })
    }

    /// Whether the device could change every one of `nodes` in place.
    fn update(&mut self, state: &Snapshot, nodes: &[u32]) -> Result<bool> {
        for &node in nodes {
            if self.never_blocking.contains(&node) && state.node_blocks(node) != Blocks::Never {
                return Ok(false);
            }
            let (segment, command) = self.places[node as usize];
            if let FlatNode::Work(work) = &state.graph.nodes[node as usize]
                && !self.built.update(segment, command, &state.on_device(work)?)?
            {
                return Ok(false);
            }
        }
        self.built.finish_updates(state).map(|()| true)
    }
}

impl Plain {
    /// Starts prebuilding a graph that is large enough to make a launch wait.
    pub fn start_building(&mut self, state: &Snapshot) {
        if state.graph.nodes.len() < WORTH_STREAMING || state.original.is_some() {
            return;
        }
        let building = Arc::new(Mutex::new(Building { unstarted: Some(state.clone()), result: None }));
        let wanted = Arc::downgrade(&building);
        CHORES.after(GRACE, move || {
            let Some(building) = wanted.upgrade() else { return };
            let mut building = building.lock();
            if let Some(state) = building.unstarted.take() {
                building.result = Prebuilt::new(&state).ok();
            }
        });
        self.building = Some(building);
    }

    pub fn note_changes(&mut self, nodes: &[u32]) {
        self.stale.extend(nodes);
        self.streamed.take_if(|_| !nodes.is_empty());
    }

    /// Whether the background build has yet to finish.
    pub fn is_building(&self) -> bool {
        self.building.as_ref().is_some_and(|building| building.try_lock().is_none_or(|free| free.unstarted.is_some()))
    }

    /// Brings the prebuilt commands up to date. It waits for a build that is running, and takes over one that is not.
    pub fn prepare(&mut self, state: &Snapshot) -> Result<&Built> {
        if let Some(building) = self.building.take() {
            let mut building = building.lock();
            (self.prebuilt, self.streamed, building.unstarted) = (building.result.take(), None, None);
        }
        let updated = match self.prebuilt.take() {
            Some(mut prebuilt) => prebuilt.update(state, self.stale.as_slice())?.then_some(prebuilt),
            None => None,
        };
        let prebuilt = updated.map_or_else(|| Prebuilt::new(state), Ok)?;
        self.stale.clear();
        Ok(&self.prebuilt.insert(prebuilt).built)
    }

    /// # Safety
    /// The memory that the graph touches stays live until it has run.
    pub unsafe fn launch(&mut self, state: &Snapshot, stream: &Arc<dyn Queue>, opaque: Opaque) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(original) = &state.original {
                stream.run(original.whole())
            } else if state.audits() || self.is_building() && can_stream(state, &**stream) {
                self.stream(state, stream, opaque.enqueue)
            } else {
                self.prepare(state)?.run(stream, opaque)
            }
        }
    }

    /// # Safety
    /// As for `launch`.
    unsafe fn stream(&mut self, state: &Snapshot, stream: &Arc<dyn Queue>, opaque: &mut RunOpaque) -> Result<()> {
        let streamed = match self.streamed.take() {
            Some(streamed) => streamed,
            None => {
                let after =
                    |node| state.graph.dependencies(node).iter().map(|&from| Edge { from, kind: EdgeKind::Full });
                let nodes = 0..state.graph.nodes.len() as u32;
                let items = nodes.map(|node| Item::Single { node, after: after(node).collect() }).collect();
                let (items, _) = state.gather(items);
                let nodes = items.iter().filter_map(own_node).collect();
                let (segments, queues) = cut_around(items, |item| state.item_blocks(item));
                (Schedule::new(&*state.engine.device, &segments, queues)?, nodes)
            }
        };
        let audited = state.audits().then(|| state.memory().0);
        let (schedule, nodes) = self.streamed.insert(streamed);
        schedule.run(stream, |segment, queue| {
            let node = nodes[segment];
            if let Some(branching) = state.branchings.get(&node) {
                // SAFETY: the caller's promise.
                return unsafe { queue.run(&state.prebuild_plain(branching)?) };
            }
            let FlatNode::Work(work) = &state.graph.nodes[node as usize] else { return opaque(node, queue) };
            if let (Some(memory), Work::Kernel(launch)) = (&audited, work)
                && let Some(kernel) = state.kernels.get(&launch.kernel)
                && let crate::Source::Ptx(source) = &kernel.source
                && let Some(prediction) = kernweld_compiler::predict(launch, source, memory)
            {
                // SAFETY: the caller's promise.
                return unsafe { queue.audit(&with_kernel(launch, kernel.code.clone()), Arc::new(prediction)) };
            }
            // SAFETY: the caller's promise.
            unsafe { queue.submit(&state.on_device(work)?) }
        })
    }
}

/// A queue holds only so much, and then submitting waits. So nothing may block, in the graph or ahead of it: it could be
/// waiting for the program's next call.
fn can_stream(state: &Snapshot, stream: &dyn Queue) -> bool {
    // To tell, each kernel is read, which takes about as long as prebuilding so many nodes.
    (WORTH_STREAMING * state.kernels.len()..=MOST_STREAMED).contains(&state.graph.nodes.len())
        && stream.has_room()
        && !copies_unpinned_memory(state)
        && !state.may_block()
}

/// Such a copy, submitted to a queue, may block the launch, or read its source before earlier nodes have written it.
fn copies_unpinned_memory(state: &Snapshot) -> bool {
    let ends = state.work().filter_map(|work| match work {
        Work::Copy(copy) => Some([copy.to.address, copy.from.address]),
        _ => None,
    });
    let mut ends: Vec<u64> = ends.flatten().collect();
    ends.sort_unstable();
    ends.dedup();
    let known = state.engine.memory.around(&ends);
    ends.iter().any(|end| !known.around(*end).any(|allocation| allocation.range.contains(end)))
}
