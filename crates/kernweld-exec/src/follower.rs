//! Keeps track of whether a plan still stands for a graph that is being updated, and for the memory that it names.

use crate::Memory;
use crate::node_set::NodeSet;
use crate::snapshot::Snapshot;
use kernweld_compiler::{Allocation, Binding, Blame, Code, Command, Lessons, Plan, segments::Item};
use kernweld_compiler::{Exposure, Patched, SegmentBody};
use kernweld_graph::{FlatGraph, Work};
use std::ops::Range;
use std::sync::Arc;

/// A plan, and what it was made for.
#[derive(Clone)]
pub struct Compiled {
    pub plan: Arc<Plan>,
    pub graph: Arc<FlatGraph>,
    /// Of the runtime's allocations, from before they were read.
    pub generation: u64,
    pub is_mapped_once: bool,
}

pub struct Follower {
    pub compiled: Compiled,
    /// Made at the first change, which most plans never see.
    binding: Option<Binding>,
    /// The nodes that have changed since the plan last followed.
    untold: NodeSet,
    generation: u64,
    allocations: Allocations,
    has_aliases: bool,
    holds: bool,
    /// The plan's own, with its buffers where they now are.
    pub exposure: Arc<Exposure>,
}

/// Some of the live allocations, in order of address, so that a buffer which moves among them costs no question.
#[derive(Default)]
struct Allocations(Vec<Allocation>);

impl Allocations {
    fn holding(&mut self, memory: &dyn Memory, bytes: &Range<u64>) -> Option<Allocation> {
        let holds = |allocation: &&Allocation| (bytes.start..=allocation.range.end).contains(&bytes.end);
        let below = self.0[..self.0.partition_point(|allocation| allocation.range.start <= bytes.start)].last();
        if let Some(known) = below.filter(holds) {
            return Some(known.clone());
        }
        let found = memory.around(&[bytes.start]).around(bytes.start).find(holds)?.clone();
        // A pool may have grown over what was known of it.
        self.0.retain(|known| known.range.end <= found.range.start || found.range.end <= known.range.start);
        self.0.insert(self.0.partition_point(|known| known.range.start < found.range.start), found.clone());
        Some(found)
    }
}

impl Compiled {
    /// Adds to `lessons` what has changed in `state`.
    pub fn teach(&self, lessons: &mut Lessons, state: &Snapshot, blame: Blame) {
        let mut allocations = Allocations::default();
        let locate = &mut |bytes: &Range<u64>| allocations.holding(&*state.allocations, bytes);
        let why = lessons.learn(&self.plan, [&self.graph, &state.graph], locate, blame);
        let why = why.as_deref().unwrap_or("the memory that it names has changed");
        tracing::info!("graph {}: is compiled again, as {why}", state.number);
    }
}

impl Follower {
    pub fn new(compiled: Compiled) -> Follower {
        let (binding, untold, allocations) = Default::default();
        let (generation, exposure) = (compiled.generation, compiled.plan.exposure.clone());
        Follower { compiled, binding, untold, generation, allocations, has_aliases: false, holds: true, exposure }
    }

    pub fn note_changes(&mut self, nodes: &[u32]) {
        self.untold.extend(nodes);
    }

    /// For a plan that has not been told of changes as they were made.
    pub fn note_differences(&mut self, graph: &Arc<FlatGraph>) {
        if !Arc::ptr_eq(graph, &self.compiled.graph) {
            let pairs = (0..).zip(self.compiled.graph.nodes.iter().zip(&graph.nodes));
            pairs.filter(|(_, (old, new))| old != new).for_each(|(node, _)| self.untold.insert(node));
        }
    }

    /// The nodes that `follow` has yet to take in.
    pub fn untold(&self) -> &[u32] {
        self.untold.as_slice()
    }

    pub fn is_behind(&self, state: &Snapshot) -> bool {
        !self.untold().is_empty() || self.generation != state.engine.memory.generation()
    }

    /// What the latest `follow` found.
    pub fn holds(&self) -> bool {
        self.holds
    }

    /// Finds whether the plan holds for `state`. If so, `write` gets each offset in the arena that needs other bytes.
    pub fn follow(&mut self, state: &Snapshot, write: impl FnMut(usize, &[u8])) -> bool {
        let (engine, Compiled { plan, graph, is_mapped_once, .. }) = (&*state.engine, &self.compiled);
        let binding = self.binding.get_or_insert_with(|| Binding::new(plan));
        let generation = engine.memory.generation();
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.allocations = Allocations::default();
            self.has_aliases = *is_mapped_once && !engine.memory.around(&[]).is_mapped_once;
            binding.doubt_memory(&plan.guards);
        }
        for &node in self.untold.as_slice() {
            binding.note(&plan.guards, node, &graph.nodes[node as usize], &state.graph.nodes[node as usize]);
        }
        self.untold.clear();
        let locate = &mut |bytes: &Range<u64>| self.allocations.holding(&*state.allocations, bytes);
        self.holds = !self.has_aliases && binding.settle(&plan.guards, locate, write);
        if self.holds && binding.take_have_bytes_moved() {
            self.exposure = binding.exposure(plan);
        }
        self.holds
    }

    /// The fused launches whose parameters have changed since this was last called.
    pub fn take_stale(&mut self, each: impl FnMut(Patched)) {
        if let Some(binding) = &mut self.binding {
            binding.take_stale(each);
        }
    }

    /// What a command of the plan is to do now. The plan holds.
    pub fn work(&self, command: &Command, state: &Snapshot) -> Work<Code> {
        self.binding.as_ref().map_or_else(|| command.work.clone(), |binding| binding.work(command, &state.graph))
    }

    /// The plan with the commands that it has now, or as it was compiled if it does not hold.
    pub fn present_plan(&self, state: &Snapshot) -> Arc<Plan> {
        let mut plan = self.compiled.plan.clone();
        if self.binding.is_some() && self.holds {
            let Plan { segments, uncut, .. } = Arc::make_mut(&mut plan);
            let cut = segments.iter_mut().flat_map(|segment| match &mut segment.body {
                SegmentBody::Commands(commands) => &mut commands[..],
                SegmentBody::Single(_) => &mut [],
            });
            let uncut = uncut.iter_mut().filter_map(|item| if let Item::Command(it) = item { Some(it) } else { None });
            cut.chain(uncut).for_each(|command| command.work = self.work(command, state));
        }
        plan
    }
}
