//! Chains, laid out: a program says what code to emit, and an instance has the words that the code reads.
//!
//! A program holds no addresses, so chains that differ only in their arguments share one.

use crate::compilation::{Choice, Condition, Written};
use crate::footprint::{Access, Formula, Location, Trips};
use crate::kernel::{Analysis, Piece};
use indexmap::IndexSet;
use kernweld_graph::Dim3;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Range;

/// A folded step's passes are written out if that takes no more instructions than this.
const MAX_UNROLLED_PASSES: usize = 240;

/// Levels of nodes.
pub type Window = Vec<Vec<u32>>;

#[derive(Debug)]
pub struct Chain {
    /// In the order in which they run.
    pub nodes: Vec<u32>,
    pub is_folded: bool,
}

pub enum Launch {
    AsItIs(u32),
    /// Chains, by the index of their program.
    Wave(Vec<(usize, Vec<Instance>)>),
    /// One chain of all a region's nodes, which goes round for as long as the word at this address is not zero.
    While(u64, [(usize, Vec<Instance>); 1]),
    /// The rehearsals of a region's launches, by the index of their program.
    Rehearsals(Vec<(usize, Vec<Instance>)>),
    /// One chain of all a region's nodes in the user's order, which runs if the region's tables fail their check.
    InOrder([(usize, Vec<Instance>); 1]),
}

impl Launch {
    pub fn parts(&self) -> &[(usize, Vec<Instance>)] {
        match self {
            Launch::AsItIs(_) => &[],
            Launch::Wave(parts) | Launch::Rehearsals(parts) => parts,
            Launch::InOrder(parts) | Launch::While(_, parts) => parts,
        }
    }

    /// The nodes that it stands for.
    pub fn nodes(&self) -> Vec<u32> {
        match self {
            Launch::Rehearsals(_) | Launch::InOrder(_) => Vec::new(),
            Launch::AsItIs(node) => vec![*node],
            Launch::Wave(_) | Launch::While(..) => {
                self.parts().iter().flat_map(|part| &part.1).flat_map(|it| it.nodes.iter().copied()).collect()
            }
        }
    }
}

pub type Programs<'a> = IndexSet<Program<'a>, FxBuildHasher>;

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Program<'a> {
    pub grid: Grid,
    pub threads: u32,
    pub cells: Vec<Cell>,
    pub stages: Vec<Stage>,
    pub prefetches: Vec<Prefetch>,
    /// How many words the grid, the cells, the stages and the prefetches have. The steps' words follow, in order.
    pub own_words: usize,
    pub runs: Vec<Run<'a>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Grid {
    /// One block runs all the blocks of each step.
    #[default]
    Folded,
    /// Each block runs one block of each step. Word 0 is how many there are, and words 1 to 3 are the grid, of which
    /// only the first `axes` sizes are above 1.
    Flat { axes: usize },
    /// The same, but the launch has no other chain and has the chain's own grid.
    Native,
}

/// Steps that run `count` times over.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Run<'a> {
    pub steps: Vec<Step<'a>>,
    pub count: u32,
}

/// A kernel's code. Two are equal if they are the same version of the same kernel.
#[derive(Clone, Copy, Debug)]
pub struct Body<'a> {
    pub analysis: &'a Analysis,
}

impl PartialEq for Body<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.analysis, other.analysis)
    }
}

impl Eq for Body<'_> {}

impl std::hash::Hash for Body<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.analysis, state);
    }
}

/// One node's code. Its first words are the pieces of its arguments, and then if it indexes them their offset in the arena.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step<'a> {
    pub body: Body<'a>,
    pub seating: Seating,
    pub dynamic_shared: u32,
    /// The whole block meets before it.
    pub has_barrier: bool,
    /// It runs only if each of these holds of the 32 bits at the address in that word.
    pub conditions: Vec<(Choice, usize)>,
    /// Its opening check, made outside it so that its neighbours can share it: each formula, and the word of its limit.
    pub check: Option<Vec<(Formula, usize)>>,
    /// By site. Any other site accesses global memory.
    pub sites: BTreeMap<u32, Treatment>,
    /// The loops that are written out, by index.
    pub unrolled: BTreeMap<usize, Trips>,
    /// It runs only in those rounds of its run in which its last word is not zero.
    pub is_optional: bool,
    pub words: usize,
}

/// Which of the program's threads play a step's threads. Each of its blocks starts on a warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seating {
    pub block: Dim3,
    /// If it is folded, the part of its grid that does anything.
    pub folded: Option<Dim3>,
    pub abreast: u32,
    /// If it is not folded: how many blocks, neighbours along x, each of the program's runs in turn.
    pub packed: u32,
    /// If it is alone in its launch: how many of the program's blocks, neighbours along x, play each of its own.
    pub split: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Treatment {
    /// Nothing that can run beside its launch writes what it loads.
    ReadOnly,
    /// It uses the program's cell of this index.
    Cell(usize),
    /// It uses the program's stage of this index.
    Staged(usize),
    /// It is loaded at the top of the program: even before the launch that it follows has finished, if `is_early`.
    Hoisted { place: Place, is_early: bool },
    /// It stores to a temporary what nothing reads, and is left out.
    Dropped,
}

/// An address that code can work out anywhere. Its words are the root and the offset, then if `is_checked` the least
/// offset at which it may be accessed and the distance to the greatest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub first_word: usize,
    pub formula: Formula,
    pub is_checked: bool,
}

/// Bytes that belong to one thread, kept in its registers and stored once, at the end.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    pub place: Place,
    pub seating: Seating,
    pub element_bits: u32,
    pub lanes: u32,
    pub is_written: bool,
    /// It lies in a temporary, and only its chain reads what is written. So it is never stored.
    pub is_transient: bool,
    /// It is loaded at the top. Otherwise a thread that reads it before writing it loads it then.
    pub is_preloaded: bool,
}

/// A range of global memory that is copied to shared memory at the top. Loads use the copy, and stores update both.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    /// The word that holds its address.
    pub word: usize,
    /// Where the copy starts in shared memory: aligned as the original is.
    pub offset: u32,
    pub bytes: u32,
    /// The most bytes that can be copied at once.
    pub unit: u32,
    /// It is copied even before the launch that it follows has finished.
    pub is_early: bool,
}

/// A range that is asked for at the top. Its words are its address, each block's share of it, and its length.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Prefetch {
    pub word: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    pub value: u64,
    pub bits: u32,
    /// It may be written into the code.
    pub is_bakeable: bool,
    /// Updates are expected to change it, so it shares its place with no other.
    pub varies: bool,
    pub origin: Origin,
}

/// What a word follows when the graph is updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Constant,
    /// It is this piece of a node's arguments.
    Argument {
        node: u32,
        offset: u32,
        bytes: u8,
    },
    /// It moves with all these accessed bytes, and may do so only by multiples of `alignment`.
    Near {
        address: u64,
        bytes: u32,
        alignment: u8,
    },
}

impl Origin {
    pub fn of(node: u32, piece: Piece) -> Origin {
        match piece {
            Piece::Argument { offset, bytes } => Origin::Argument { node, offset, bytes: bytes as u8 },
            Piece::Variable { .. } => Origin::Constant,
        }
    }
}

/// A word's value in each iteration of its run.
pub type Series = SmallVec<[Word; 1]>;

impl Word {
    pub fn number(value: u32) -> Word {
        Word { value: value.into(), bits: 32, is_bakeable: true, varies: false, origin: Origin::Constant }
    }

    pub fn offset(value: u32) -> Word {
        Word { is_bakeable: false, ..Word::number(value) }
    }

    /// An address that no update moves.
    pub fn fixed(value: u64) -> Word {
        Word { value, bits: 64, ..Word::offset(0) }
    }

    /// An address from which these bytes are reached. The code needs its remainder by `alignment` to stay.
    pub fn pointer(value: u64, (address, bytes): (u64, u32), alignment: u8) -> Word {
        Word { value, bits: 64, is_bakeable: false, varies: false, origin: Origin::Near { address, bytes, alignment } }
    }
}

impl Place {
    /// Adds the place's words to `words`. `hull` covers all that is really accessed there, `bytes` at a time.
    pub fn new(location: &Location, hull: &Range<u64>, bytes: u32, words: &mut Vec<Word>) -> Place {
        let (first_word, is_checked) = (words.len(), !location.is_always_inside);
        words.extend([Word::pointer(location.root, (hull.start, bytes), 1), Word::number(location.offset as u32)]);
        if is_checked {
            let (least, span) = (hull.start.wrapping_sub(location.root), hull.end - hull.start - u64::from(bytes));
            words.extend([least, span].map(|value| Word::number(value as u32)));
        }
        Place { first_word, formula: location.formula.clone(), is_checked }
    }
}

impl Seating {
    pub fn threads(self) -> u32 {
        self.block.iter().product()
    }

    /// The distance from one of its blocks to the next.
    pub fn stride(self) -> u32 {
        self.threads().next_multiple_of(32)
    }

    pub fn blocks(self) -> u32 {
        self.folded.map_or(self.packed, |grid| grid.iter().product())
    }

    pub fn passes(self) -> u32 {
        self.blocks().div_ceil(self.abreast)
    }
}

impl Step<'_> {
    /// For each of its blocks.
    pub fn shared_bytes(&self) -> u32 {
        self.body.analysis.shared_bytes(self.dynamic_shared)
    }

    pub fn unrolls_passes(&self) -> bool {
        let passes = self.seating.passes() as usize;
        passes == 1 || passes <= 4 && passes * self.body.analysis.instructions <= MAX_UNROLLED_PASSES
    }

    pub fn instructions(&self) -> usize {
        let analysis = self.body.analysis;
        let copies = |(&index, trips): (&usize, &Trips)| analysis.loop_instructions(index) * (trips.most as usize - 1);
        let once = analysis.instructions + self.unrolled.iter().map(copies).sum::<usize>();
        once * if self.unrolls_passes() { self.seating.passes() as usize } else { 1 }
    }
}

impl<'a> Program<'a> {
    pub fn steps(&self) -> impl Iterator<Item = &Step<'a>> {
        self.runs.iter().flat_map(|run| &run.steps)
    }

    /// It is one node in blocks of its own, so that its barriers stay as they are.
    pub fn is_single(&self) -> bool {
        self.grid != Grid::Folded && matches!(&self.runs[..], [Run { steps, count: 1 }] if steps.len() == 1)
    }

    /// The shape of its blocks, if it is launched just as its one node would be.
    pub fn native_block(&self) -> Option<Dim3> {
        let seating = self.runs[0].steps[0].seating;
        (self.grid == Grid::Native && self.is_single() && seating.split == 1).then_some(seating.block)
    }

    /// The grid of a launch that has only this program, and one instance of `grid`.
    pub fn native_grid(&self, [x, y, z]: Dim3) -> Dim3 {
        let seating = self.runs[0].steps[0].seating;
        [x.div_ceil(seating.packed) * seating.split, y, z]
    }

    pub fn instructions(&self) -> usize {
        self.steps().map(Step::instructions).sum()
    }

    /// Whether some load may be made before the launch ahead has ended.
    pub fn loads_early(&self) -> bool {
        let is_early = |it: &Treatment| matches!(it, Treatment::ReadOnly | Treatment::Hoisted { is_early: true, .. });
        self.steps().flat_map(|step| step.sites.values()).any(is_early) || self.stages.iter().any(|it| it.is_early)
    }

    pub fn shared_alignment(&self) -> u32 {
        self.steps().map(|step| step.body.analysis.code.header.shared_alignment).max().unwrap_or(1)
    }

    /// Where the steps' own shared memory starts.
    pub fn stages_end(&self) -> u32 {
        self.stages.last().map_or(0, |stage| stage.offset + stage.bytes).next_multiple_of(self.shared_alignment())
    }

    pub fn shared_bytes(&self) -> u32 {
        self.stages_end() + self.steps().map(|step| step.shared_bytes() * step.seating.abreast).max().unwrap_or(0)
    }
}

/// A chain, ready to be launched.
#[derive(Debug)]
pub struct Instance {
    pub nodes: Vec<u32>,
    pub grid: Dim3,
    pub words: Vec<Series>,
}

impl Instance {
    pub fn blocks(&self) -> u64 {
        self.grid.iter().map(|&size| u64::from(size)).product()
    }
}

/// A step while the passes that tidy work on it.
pub struct Draft<'a> {
    pub step: Step<'a>,
    pub words: Vec<Word>,
    pub accesses: &'a [Access],
    pub conditions: &'a [Condition],
    /// The sites that store to a temporary what no other chain reads, each with whether this one does.
    pub transient: BTreeMap<u32, bool>,
    /// For each of its loops.
    pub trips: &'a [Option<Trips>],
}

/// What surrounds a chain.
pub struct Setting<'a> {
    pub written: &'a Written,
    /// How many blocks of its window each processor gets.
    pub crowding: u64,
    pub has_own_launch: bool,
    /// How many blocks run it.
    pub blocks: u64,
    /// See [`Seating::packed`]. It is above 1 only for a single node that fills the device.
    pub packed: u32,
    /// See [`Seating::split`].
    pub split: u32,
    /// How many of its blocks start early, if what it reads is likely to have left the cache.
    pub prefetchers: Option<u64>,
}
