//! Everything that a plan depends on, besides the graph.

use crate::kernel::Piece;
use crate::{Lessons, Memo, Obstacle};
use kernweld_graph::{Branching, KernelId, Temporary};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use crate::kernel::Kernel;

/// The kernels that a graph names. One that is missing runs as it is, with its edges.
pub type Kernels = BTreeMap<KernelId, Arc<Kernel>>;

/// The device that a plan is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The compute capability, such as 90; `None` for the CPU.
    pub sm: Option<u32>,
    /// Multiprocessors, or worker threads.
    pub processors: u32,
    /// The most shared memory that a block can have, static and dynamic together.
    pub shared_bytes: u32,
}

impl Target {
    /// Whether a kernel can start before the one that it follows has finished.
    pub(crate) fn has_dependent_launch(&self) -> bool {
        self.sm >= Some(90)
    }
}

/// A pool's block holds many arrays, so bytes further apart than this get hulls of their own.
const MAX_GAP: u64 = 1 << 16;

/// The live allocations. Memory outside them is unidentified, and may alias anything.
#[derive(Clone, Debug, Default)]
pub struct MemoryMap {
    by_start: BTreeMap<u64, Allocation>,
    /// Whoever made these allocations has given no page two addresses, so an index that leaves one finds no alias.
    pub is_mapped_once: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub range: Range<u64>,
    /// Pinned, registered or managed: the host may watch it while a graph runs.
    pub host_visible: bool,
}

impl MemoryMap {
    pub fn insert(&mut self, allocation: Allocation) {
        self.by_start.insert(allocation.range.start, allocation);
    }

    /// The allocations that a pointer may belong to: the one it points into, and the one it ends.
    pub fn around(&self, pointer: u64) -> impl Iterator<Item = &Allocation> {
        let below = self.by_start.range(..=pointer).rev().take(2);
        below.map(|(_, allocation)| allocation).filter(move |allocation| pointer <= allocation.range.end)
    }

    pub(crate) fn is_pointer(&self, value: u64) -> bool {
        self.around(value).next().is_some()
    }

    /// Whether a piece of these arguments may be an address or a part of one. Code that holds none serves the next run too.
    pub(crate) fn may_be_address(&self, piece: Piece, args: &[u8]) -> bool {
        let Piece::Argument { offset, bytes } = piece else { return true };
        let word = Piece::Argument { offset: offset / 8 * 8, bytes: 8 }.value(args);
        self.is_pointer(word) || bytes == 8 && (1 << 44..1 << 47).contains(&word)
    }

    /// The hull of what sorted `ranges` cover in each allocation, or why some of them cannot be told from other bytes.
    pub(crate) fn split(&self, ranges: &[Range<u64>]) -> Result<Vec<Range<u64>>, Obstacle> {
        let mut hulls: Vec<(&Allocation, Range<u64>)> = Vec::new();
        for range in ranges {
            match (self.holding(range).ok_or(Obstacle::UnknownPointer)?, hulls.last_mut()) {
                (Allocation { host_visible: true, .. }, _) => return Err(Obstacle::HostMemory),
                (allocation, Some((last, hull))) if *last == allocation && range.start - hull.end <= MAX_GAP => {
                    hull.end = range.end
                }
                (allocation, _) => hulls.push((allocation, range.clone())),
            }
        }
        Ok(hulls.into_iter().map(|part| part.1).collect())
    }

    /// The allocation that holds all of `range`.
    pub(crate) fn holding(&self, range: &Range<u64>) -> Option<&Allocation> {
        self.around(range.start).find(|allocation| range.end <= allocation.range.end)
    }

    pub(crate) fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = &Allocation> {
        let (start, below) = (range.start, self.by_start.range(..range.end).rev());
        below.map(|(_, allocation)| allocation).take_while(move |allocation| start < allocation.range.end)
    }
}

/// Which passes run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// Node for node.
    Plain,
    /// Fuse, but honour every edge.
    Fuse,
    /// Also drop edges that order nothing.
    #[default]
    Full,
}

/// One way to compile a graph. No strategy always wins, so an executable times several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Strategy {
    /// Chains where the cost model expects a gain.
    #[default]
    Balanced,
    /// Waves alone, with small launches spread over the device.
    Waves,
    /// Chains even where the cost model expects a small loss.
    Chains,
}

impl Strategy {
    /// The most promising first.
    pub const ALL: [Strategy; 3] = [Strategy::Balanced, Strategy::Waves, Strategy::Chains];
}

/// A kernel of a library's. It waits for nothing, and has no effect but on the memory that its arguments reach.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LibraryCall {
    /// Its arguments.
    pub words: Vec<u64>,
    /// Those of the call that launched it, if that was seen.
    pub effects: Option<Arc<Effects>>,
}

impl LibraryCall {
    /// All by which it may name memory.
    pub fn pointers(&self) -> impl Iterator<Item = u64> {
        let named = self.effects.iter().flat_map(|effects| effects.reads.iter().chain(effects.writes()));
        self.words.iter().copied().chain(named.map(|range| range.start))
    }
}

/// The memory that a call of a library names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// A product's factors come first.
    pub reads: Vec<Range<u64>>,
    /// It may be read too, as may a workspace.
    pub output: Range<u64>,
    /// The caller's, if it may be used.
    pub workspace: Option<Range<u64>>,
    /// The address of the handle, if it works in memory of its own.
    pub own_workspace: Option<u64>,
}

impl Effects {
    pub fn writes(&self) -> impl Iterator<Item = &Range<u64>> {
        [&self.output].into_iter().chain(&self.workspace)
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub level: Level,
    pub target: Target,
    pub lessons: Lessons,
    /// It only saves time.
    pub memo: Arc<Memo>,
    /// The opaque nodes that are computations on the device which wait for nothing, such as a library's matrix product.
    pub computations: Arc<BTreeMap<u32, LibraryCall>>,
    /// The conditionals whose markers a plan may [absorb](crate::Report::absorbed), by testing their words itself.
    pub branchings: Vec<Branching>,
    /// The memory that the graph allocates and frees again, where a plan may leave stores out.
    pub temporaries: Vec<Temporary>,
}

impl Options {
    pub fn new(level: Level, target: Target) -> Options {
        Options {
            level,
            target,
            lessons: Lessons::default(),
            memo: Arc::default(),
            computations: Arc::default(),
            branchings: Vec::new(),
            temporaries: Vec::new(),
        }
    }

    pub(crate) fn is_updated(&self, node: u32) -> bool {
        self.lessons.varying.range((node, 0)..=(node, u32::MAX)).next().is_some()
    }

    pub(crate) fn varies(&self, node: u32, piece: Piece) -> bool {
        let Piece::Argument { offset, bytes } = piece else { return false };
        self.lessons.varying.range((node, offset.saturating_sub(3))..(node, offset + bytes)).next().is_some()
    }
}
