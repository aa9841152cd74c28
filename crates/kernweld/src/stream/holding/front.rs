//! Makes executables of rounds, and submits what was held.
//!
//! The device owns this, so it keeps nothing that keeps the device: no stream, event, kernel or operation of the program's.

use crate::event::Point;
use crate::executable::Slots;
use crate::memory::Table;
use crate::operation::{Action, Side};
use crate::stream::lane::Lane;
use crate::stream::listing::Listing;
use crate::{Kernel, Operation};
use kernweld_device::{Namer, Queue};
use kernweld_exec::rounds::{Call, Calls, Deed, Front, Outline};
use kernweld_exec::{
    Admission, Conduct, Engine, Executable, Item, Kin, Launches, LoadedKernel, Ripeness, Touches, readable,
};
use kernweld_graph::{Dim3, FlatNode, KernelId, Work};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

/// How many kernels an error names, of those that were launched together.
const NAMED: usize = 4;

/// Events and graphs that the program has dropped are looked for once there are this many more than twice the live ones.
const UNTIDY: usize = 64;

struct Known {
    loaded: LoadedKernel,
    conduct: Arc<Conduct>,
}

pub(crate) struct Runtime {
    engine: Arc<Engine>,
    memory: Arc<Table>,
    listing: Arc<Listing>,
    lanes: FxHashMap<u64, Arc<Lane>>,
    kernels: FxHashMap<u64, Known>,
    events: FxHashMap<u64, Arc<Point>>,
    graphs: FxHashMap<u64, Weak<Slots>>,
    /// How many of those two were live when they were last looked through.
    tidied: usize,
}

pub(crate) struct Plan {
    executable: Executable,
    launches: Arc<Launches>,
    /// Its streams besides the one that it is launched on.
    others: Vec<Arc<Lane>>,
    /// The count of frees up to which its copies and fills have their memory.
    generation: u64,
    is_updated: bool,
}

impl Runtime {
    pub fn new(engine: Arc<Engine>, memory: Arc<Table>, listing: Arc<Listing>) -> Runtime {
        let (lanes, kernels, events, graphs, tidied) = Default::default();
        Runtime { engine, memory, listing, lanes, kernels, events, graphs, tidied }
    }

    #[inline]
    pub fn know_stream(&mut self, lane: &Arc<Lane>) -> u64 {
        if !lane.is_known_to_holder.load(Relaxed) {
            self.lanes.insert(lane.id, lane.clone());
            lane.is_known_to_holder.store(true, Relaxed);
        }
        lane.id
    }

    #[inline]
    pub fn write_kernel(
        &mut self,
        stream: u64,
        kernel: &Kernel,
        shape: [Dim3; 2],
        shared: u32,
        args: &[u8],
        call: &mut Call,
    ) {
        let entry = kernel.entry();
        if !entry.is_known_to_holder.load(Relaxed) {
            self.kernels.insert(entry.id.0, Known { loaded: entry.loaded.clone(), conduct: entry.conduct.clone() });
            entry.is_known_to_holder.store(true, Relaxed);
        }
        call.kernel(stream, entry.id.0, shape, shared, args.len()).copy_from_slice(args);
    }

    pub fn know_event(&mut self, point: &Arc<Point>) -> u64 {
        let id = Arc::as_ptr(point).addr() as u64;
        self.events.entry(id).or_insert_with(|| point.clone());
        id
    }

    pub fn know_graph(&mut self, graph: u64, slots: &Arc<Slots>) {
        self.graphs.entry(graph).or_insert_with(|| Arc::downgrade(slots));
    }

    pub fn forget_stream(&mut self, stream: u64) {
        self.lanes.remove(&stream);
    }

    pub fn forget_kernels(&mut self, kernels: &[u64]) {
        kernels.iter().for_each(|kernel| _ = self.kernels.remove(kernel));
    }

    /// Nothing is held.
    #[inline]
    pub fn tidy(&mut self) {
        if self.events.len() + self.graphs.len() > 2 * self.tidied + UNTIDY {
            self.events.retain(|_, point| Arc::strong_count(point) > 1);
            self.graphs.retain(|_, slots| slots.strong_count() > 0);
            self.tidied = self.events.len() + self.graphs.len();
        }
    }

    /// The operation may be held.
    #[inline]
    pub fn write(&mut self, stream: u64, operation: &Operation, call: &mut Call) {
        match operation.action() {
            Action::Kernel(kernel, it) => {
                self.write_kernel(stream, kernel, [it.grid, it.block], it.shared_bytes, &it.args, call);
            }
            Action::Copy { transfer, to: Side::Pinned, .. } => call.answer(stream, transfer),
            Action::Copy { transfer, .. } => call.copy(stream, transfer),
            Action::Fill(fill) => call.fill(stream, fill),
            _ => unreachable!("{operation:?} cannot be held"),
        }
    }

    /// Whether a copy or fill is still of the memory that it was checked for. It may since have been freed and allocated again.
    /// The last may go to the host.
    fn has_its_memory<K>(&self, work: &Work<K>, is_last: bool) -> bool {
        let sides = match work {
            Work::Copy(copy) => vec![(copy.to, copy.extent, !is_last), (copy.from, copy.extent, true)],
            Work::Fill(fill) => vec![(fill.to, fill.extent, false)],
            _ => return true,
        };
        sides.into_iter().all(|(side, extent, must_be_on_device)| {
            let found = self.memory.containing(side.address).filter(|it| side.span(extent).end <= it.range.end);
            found.is_some_and(|it| !must_be_on_device || !it.kind.is_on_host())
        })
    }

    fn namer(&self, outline: &Outline) -> Namer {
        let name = |(work, _): &(Work<u64>, _)| match work {
            Work::Kernel(launch) => self.kernels.get(&launch.kernel).map(|it| it.conduct.name().clone()),
            _ => None,
        };
        let names = Vec::from_iter(outline.nodes.iter().map(name));
        Arc::new(move |nodes| {
            let kernels = nodes.iter().filter_map(|&node| names[node as usize].as_deref());
            let kernels = indexmap::IndexSet::<_>::from_iter(kernels);
            let named = Vec::from_iter(kernels.iter().take(NAMED).map(|name| format!("kernel {}", readable(name))));
            let others = if kernels.len() > NAMED { " or another" } else { "" };
            format!("a repeated {}{others}", if named.is_empty() { "copy or fill".into() } else { named.join(" or ") })
        })
    }

    fn give(&self, stream: u64, item: Item, work: impl FnOnce(&Arc<dyn Queue>) -> kernweld_device::Result<()>) -> bool {
        self.lanes.get(&stream).is_some_and(|lane| self.note(self.listing.give(lane, Some(item), work)))
    }

    /// The same call has been made before, so an error here is the device's, and is the next wait's to report.
    fn note(&self, outcome: crate::Result<()>) -> bool {
        outcome.map_err(|error| self.listing.report_later(error)).is_ok()
    }
}

impl Front for Runtime {
    type Plan = Plan;

    fn kin(&self, stream: u64) -> Option<Kin> {
        self.lanes.get(&stream).map(|lane| lane.kin)
    }

    fn kernel_name(&self, kernel: u64) -> String {
        self.kernels.get(&kernel).map_or("kernel", |known| known.loaded.source.name()).into()
    }

    fn nodes_of(&mut self, stream: u64, graph: u64) -> Option<Calls> {
        let (slots, mut nodes, mut call) = (self.graphs.get(&graph)?.upgrade()?, Calls::default(), Call::default());
        for slot in slots.read_recursive().iter().filter(|slot| !slot.is_empty()) {
            slot.operation.may_be_held().then(|| self.write(stream, &slot.operation, &mut call))?;
            nodes.push(call.said());
        }
        Some(nodes)
    }

    fn may_prepare(&mut self, stream: u64) -> bool {
        self.lanes.get(&stream).is_some_and(|lane| lane.track.is_all_clear(&self.engine, 0))
    }

    fn prepare(&mut self, outline: &Outline) -> Option<Plan> {
        let (generation, launches, mut kernels) = (self.memory.generation(), Launches::new(), BTreeMap::new());
        for (count, (work, _)) in (1..).zip(&outline.nodes) {
            self.has_its_memory(work, count == outline.nodes.len()).then_some(())?;
            if let Work::Kernel(launch) = work {
                let known = self.kernels.get(&launch.kernel)?;
                kernels.entry(KernelId(launch.kernel)).or_insert_with(|| {
                    launches.conduct.include(&known.conduct);
                    known.loaded.clone()
                });
            }
        }
        let others =
            outline.streams[1..].iter().map(|stream| self.lanes.get(stream).cloned()).collect::<Option<_>>()?;
        let executable = Executable::of_round(&self.engine, outline, kernels, self.namer(outline)).ok()?;
        Some(Plan { executable, launches, others, generation, is_updated: false })
    }

    fn ripeness(&mut self, plan: &mut Plan) -> Ripeness {
        plan.executable.ripeness()
    }

    fn is_intact(&mut self, plan: &mut Plan) -> bool {
        let before = std::mem::replace(&mut plan.generation, self.memory.generation());
        let freed = if before == plan.generation { return true } else { self.memory.freed_since(before) };
        let is_live = |address: u64| freed.iter().all(|range| !range.contains(&address));
        freed.len() as u64 >= plan.generation - before
            && plan.executable.graph().nodes.iter().all(|node| match node {
                FlatNode::Work(Work::Copy(copy)) => is_live(copy.to.address) && is_live(copy.from.address),
                FlatNode::Work(Work::Fill(fill)) => is_live(fill.to.address),
                _ => true,
            })
    }

    fn is_clear(&mut self, plan: &Plan, stream: u64) -> bool {
        let is_clear = |lane: &Arc<Lane>| lane.track.is_clear(&self.engine, Some(&plan.launches.conduct), None);
        self.lanes.get(&stream).is_some_and(is_clear)
    }

    fn may_await(&mut self, stream: u64, event: u64) -> bool {
        let found = self.lanes.get(&stream).zip(self.events.get(&event));
        found.is_some_and(|(lane, point)| lane.track.is_clear(&self.engine, None, Some(&point.moment())))
    }

    fn update(&mut self, plan: &mut Plan, node: u32, work: Work<u64>) -> bool {
        plan.executable.set_work(node, work.map_kernel(KernelId));
        plan.is_updated = true;
        true
    }

    fn launch(&mut self, plan: &mut Plan, stream: u64) -> bool {
        let Plan { executable, launches, others, is_updated, .. } = plan;
        // What can fail without harm does so before anything is submitted.
        let Some(lane) = self.lanes.get(&stream).filter(|_| !std::mem::take(is_updated) || executable.upload().is_ok())
        else {
            return false;
        };
        others.iter().for_each(|other| other.share_faults_of(lane));
        let find = || Some((&lane.track, &*launches));
        self.note(self.listing.give(lane, None, |queue| {
            let admission = Admission::new(lane.track.ledger(), lane.track.key(), &find);
            // SAFETY: the program has submitted all this work, and memory is freed only after what is held has been released.
            unsafe { executable.launch(queue, Some(&admission), &mut |_, _| unreachable!("a round has only work")) }
        }));
        true
    }

    fn submit(&mut self, stream: u64, deed: Deed) -> bool {
        match deed {
            Deed::Work(work) => {
                let known = if let Work::Kernel(launch) = &work { self.kernels.get(&launch.kernel) } else { None };
                let item = Item { touches: Touches::of(&work), conduct: known.map(|it| &it.conduct), after: None };
                let work = work.map_kernel(|_| known.expect("a kernel outlasts its held launches").loaded.code.clone());
                // SAFETY: as for a launch.
                self.give(stream, item, |queue| unsafe { queue.submit(&work) })
            }
            Deed::Record(event) => {
                let found = self.lanes.get(&stream).zip(self.events.get(&event));
                found.is_some_and(|(lane, point)| self.note(self.listing.record(lane, point)))
            }
            Deed::Wait(event) => {
                let found = self.lanes.get(&stream).zip(self.events.get(&event));
                found.is_some_and(|(lane, point)| self.note(self.listing.wait(lane, point)))
            }
            // Its executable is the program's to lock.
            Deed::Graph { .. } => false,
        }
    }

    fn follow(&mut self, stream: u64, leader: u64) -> bool {
        let Some((lane, leader)) = self.lanes.get(&stream).zip(self.lanes.get(&leader)) else { return false };
        let join =
            |point: &Arc<Point>| self.listing.record(leader, point).and_then(|()| self.listing.wait(lane, point));
        self.note(leader.point().and_then(join))
    }

    fn mark_graphs(&mut self, stream: u64) {
        if let Some(lane) = self.lanes.get(&stream) {
            self.note(lane.point().and_then(|point| self.listing.record(lane, point)));
        }
    }
}
