//! What the passes learn of a graph, and hand on to each other.

use crate::cost::Cost;
use crate::footprint::{Footprint, Reach, Table, coalesce};
use crate::kernel::Analysis;
use crate::kernel::summary::AccessKind;
use crate::{Kernels, MemoryMap, Obstacle, Options};
use kernweld_graph::{FlatGraph, Launch};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

/// A graph, analysed. It holds for every strategy.
pub struct Compilation<'a> {
    pub graph: &'a FlatGraph,
    pub kernels: &'a Kernels,
    /// As it was given, without the modules' variables.
    pub memory: &'a MemoryMap,
    pub options: &'a Options,
    pub nodes: Vec<Node<'a>>,
    /// The start of the arena: the arguments of the nodes that index theirs.
    pub arguments: Vec<u8>,
    /// In a topological order.
    pub regions: Vec<Region>,
    /// For each node, the nodes of its region that it really has to wait for.
    pub needs: Vec<Needs>,
    /// The regions whose dependencies would have taken too long to find.
    pub unrefined: Vec<usize>,
    /// It touches more than the device's cache holds.
    pub is_cold: bool,
    pub transients: Transients,
}

/// The stores to temporaries whose readers are all known.
#[derive(Default)]
pub struct Transients {
    /// By node and site: that node and the later ones, as far as they may read what it stores.
    pub readers: FxHashMap<(u32, u32), SmallVec<[u32; 2]>>,
    /// The bytes of those that have no reader, and of the others. Each list is sorted.
    pub unread: Vec<Range<u64>>,
    pub passed_on: Vec<Range<u64>>,
}

impl Transients {
    /// Where a plan may leave other bytes than the graph would.
    pub fn bytes(&self) -> Vec<Range<u64>> {
        coalesce([&self.unread[..], &self.passed_on].concat())
    }
}

pub struct Node<'a> {
    pub role: Role,
    /// For a kernel that is understood, or a copy or fill that is lowered to one.
    pub call: Option<Box<Call<'a>>>,
    /// `None` for a fence or an empty node.
    pub footprint: Option<Arc<Footprint>>,
    /// Why it is not fused as freely as it might be.
    pub obstacle: Option<Obstacle>,
    /// A pass has relied on just the arguments that it has, so no update may change them.
    pub is_pinned: bool,
    /// It needs no command, because other nodes' launches do all that it would.
    pub is_absorbed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Empty,
    /// It may block or have any effect, so it runs as it is and keeps its edges.
    Fence,
    /// It runs as it is, after whatever its footprint conflicts with.
    AsItIs,
    /// It may share a launch with other nodes.
    InWaves,
    /// It may share a block with them too.
    InChains,
}

pub struct Call<'a> {
    pub launch: Cow<'a, Launch>,
    pub analysis: Arc<Analysis>,
    /// For each piece of the arguments.
    pub uses: Vec<Use>,
    /// Updates have changed some of its arguments.
    pub is_updated: bool,
    /// Where its arguments lie in the arena, if it indexes them.
    pub arguments: Option<u32>,
    pub cost: Cost,
    /// It runs only if all of these hold.
    pub conditions: Vec<Condition>,
}

/// Whether a body of an if or a switch is the one that is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The address of a 32-bit word.
    pub word: u64,
    pub test: Choice,
}

impl Condition {
    pub fn bytes(&self) -> Range<u64> {
        self.word..self.word + 4
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Choice {
    NotZero,
    Equal(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// A number that addresses or branches depend on, which is worth writing into the code.
    Shapes,
    Data,
    /// May change from one launch to the next.
    Varies,
}

/// One fence, or nodes that are free to fuse.
#[derive(Default)]
pub struct Region {
    /// In the graph's order.
    pub nodes: Vec<u32>,
    /// Earlier regions that must finish first.
    pub after: Vec<usize>,
    pub written: Written,
    pub checks: Checks,
    /// It is the body of a while, and runs for as long as the word at this address is not zero.
    pub repeats_while: Option<u64>,
}

/// What must be checked at each launch for a region's footprints to hold.
#[derive(Default)]
pub struct Checks {
    pub tables: Vec<Table>,
    /// Launches that must not trap.
    pub rehearsals: Vec<Call<'static>>,
}

impl Checks {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.rehearsals.is_empty()
    }
}

/// What a region may write.
#[derive(Debug, Default)]
pub struct Written {
    /// Sorted. It leaves out the nodes that may touch everything.
    known: Vec<Range<u64>>,
    /// There are none of those.
    is_complete: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// Its depth in the user's graph: sorting by this and then by index puts each node after those that it needs.
    pub rank: u32,
    pub after: SmallVec<[(u32, Reach); 3]>,
    /// It is an empty node that no other node needs.
    pub is_dropped: bool,
    /// `after` comes from footprints, so it lists every conflict.
    pub is_exact: bool,
}

impl Compilation<'_> {
    /// Whether a region comes after one opaque computation and nothing else, so that it can be launched as that one ends.
    pub fn follows_computation(&self, region: &Region) -> bool {
        let is_one =
            |earlier: &Region| matches!(earlier.nodes[..], [only] if self.options.computations.contains_key(&only));
        self.options.target.has_dependent_launch()
            && region.checks.is_empty()
            && matches!(region.after[..], [only] if is_one(&self.regions[only]))
    }
}

impl<'a> Node<'a> {
    pub fn new(role: Role, obstacle: Option<Obstacle>) -> Self {
        Node { role, call: None, footprint: None, obstacle, is_pinned: false, is_absorbed: false }
    }

    pub fn absorbed() -> Self {
        Node { is_pinned: true, is_absorbed: true, ..Node::new(Role::Empty, None) }
    }

    pub fn fusable(&self) -> Option<&Call<'a>> {
        self.call.as_deref().filter(|_| self.role >= Role::InWaves)
    }

    pub fn touches_everything(&self) -> bool {
        self.footprint.as_ref().is_some_and(|footprint| footprint.everything.is_some())
    }

    /// Lowers its role to `role`, if that is lower.
    pub fn limit(&mut self, role: Role, why: Obstacle) {
        if role < self.role || self.obstacle.is_none() {
            (self.role, self.obstacle) = (role.min(self.role), Some(why));
        }
    }
}

impl Call<'_> {
    pub fn blocks(&self) -> u64 {
        self.launch.grid.iter().map(|&size| u64::from(size)).product()
    }

    /// The value of each piece of its arguments that its footprint may rely on.
    pub fn known(&self) -> Vec<Option<u64>> {
        let pieces = self.analysis.pieces.iter().zip(&self.uses);
        pieces
            .map(|((piece, steers), &it)| (steers && it != Use::Varies).then(|| piece.value(&self.launch.args)))
            .collect()
    }
}

impl Written {
    pub fn by<'a>(nodes: impl Iterator<Item = &'a Node<'a>>) -> Written {
        let footprints: Vec<_> = nodes.flat_map(|node| &node.footprint).collect();
        let is_complete = footprints.iter().all(|footprint| footprint.everything.is_none());
        let accesses = footprints.iter().filter(|it| it.everything.is_none()).flat_map(|it| &it.accesses);
        let writes = accesses.filter(|access| access.kind != AccessKind::Read);
        Written { known: coalesce(writes.map(|access| access.shape.hull.clone()).collect()), is_complete }
    }

    pub fn may_reach(&self, range: &Range<u64>) -> bool {
        !self.is_complete || !self.is_steady(range)
    }

    /// Whether some bytes stay as they are, except while a node runs that may touch everything.
    pub fn is_steady(&self, range: &Range<u64>) -> bool {
        let next = self.known.get(self.known.partition_point(|it| it.end <= range.start));
        next.is_none_or(|next| range.end <= next.start)
    }
}
