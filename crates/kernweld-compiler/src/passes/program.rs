//! Lays a chain out as a program, which says what code to emit, and words, which are the values that the code reads.
//!
//! A program holds no addresses, so chains that differ only in their arguments share one.

use super::Compilation;
use super::chains::Chain;
use super::nodes::{Fusable, Use, shared_bytes};
use super::regions::Written;
use crate::footprint::{Access, Footprint, Formula, Location, Reach, Trips};
use crate::kernel::Analysis;
use crate::kernel::flatten::Piece;
use crate::tidy;
use indexmap::IndexSet;
use kernweld_graph::{Dim3, KernelId};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Range;

/// A folded step's passes are written out if that takes no more instructions than this.
const MAX_UNROLLED_PASSES: usize = 240;

pub type Programs<'a> = IndexSet<Program<'a>, FxBuildHasher>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Program<'a> {
    pub grid: Grid,
    pub threads: u32,
    pub cells: Vec<Cell>,
    pub stages: Vec<Stage>,
    /// How many words the grid, the cells and the stages have. The steps' words follow, in order.
    pub own_words: usize,
    pub runs: Vec<Run<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grid {
    /// One block runs all the blocks of each step.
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

/// A kernel's code. Two are equal if the kernels are the same.
#[derive(Clone, Copy, Debug)]
pub struct Body<'a> {
    pub id: KernelId,
    pub name: &'a str,
    pub analysis: &'a Analysis,
}

impl PartialEq for Body<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Body<'_> {}

impl std::hash::Hash for Body<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// One node's code. Its first words are the pieces of its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step<'a> {
    pub body: Body<'a>,
    pub seating: Seating,
    pub dynamic_shared: u32,
    /// The whole block meets before it.
    pub has_barrier: bool,
    /// Its opening check, made outside it so that its neighbours can share it: each formula, and the word of its limit.
    pub check: Option<Vec<(Formula, usize)>>,
    /// By site. Any other site accesses global memory.
    pub sites: BTreeMap<u32, Treatment>,
    /// The loops that are written out, by index.
    pub unrolled: BTreeMap<usize, Trips>,
    pub words: usize,
}

/// Which of the program's threads play a step's threads. Each of its blocks starts on a warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seating {
    pub block: Dim3,
    /// Its grid, if it is folded.
    pub folded: Option<Dim3>,
    pub abreast: u32,
    /// If it is not folded: how many blocks, neighbours along x, each of the program's runs in turn.
    pub packed: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Treatment {
    /// Nothing in the plan writes what it loads.
    ReadOnly,
    /// It uses the program's cell of this index.
    Cell(usize),
    /// It uses the program's stage of this index.
    Staged(usize),
    /// It is loaded at the top of the program: even before the launch that it follows has finished, if `is_early`.
    Hoisted { place: Place, is_early: bool },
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    pub value: u64,
    pub bits: u32,
    /// It may be written into the code.
    pub is_bakeable: bool,
    /// The node and the piece of its arguments that updates may change.
    pub varies: Option<(u32, Piece)>,
}

/// A word's value in each iteration of its run, or just one if they are all the same.
pub type Series = SmallVec<[Word; 1]>;

impl Word {
    pub fn number(value: u32) -> Word {
        Word { value: value.into(), bits: 32, is_bakeable: true, varies: None }
    }

    pub fn pointer(value: u64) -> Word {
        Word { value, bits: 64, is_bakeable: false, varies: None }
    }
}

impl Place {
    /// Adds the place's words to `words`. `hull` covers all that is really accessed there, `bytes` at a time.
    pub fn new(location: &Location, hull: &Range<u64>, bytes: u32, words: &mut Vec<Word>) -> Place {
        let (first_word, is_checked) = (words.len(), !location.is_always_inside);
        words.extend([Word::pointer(location.root), Word::number(location.offset as u32)]);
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
        shared_bytes(self.body.analysis, self.dynamic_shared)
    }

    pub fn unrolls_passes(&self) -> bool {
        let passes = self.seating.passes() as usize;
        passes == 1 || passes <= 4 && passes * self.body.analysis.code.instructions <= MAX_UNROLLED_PASSES
    }

    pub fn instructions(&self) -> usize {
        let analysis = self.body.analysis;
        let copies = |(&index, trips): (&usize, &Trips)| analysis.loop_instructions(index) * (trips.most as usize - 1);
        let once = analysis.code.instructions + self.unrolled.iter().map(copies).sum::<usize>();
        once * if self.unrolls_passes() { self.seating.passes() as usize } else { 1 }
    }
}

impl<'a> Program<'a> {
    pub fn steps(&self) -> impl Iterator<Item = &Step<'a>> {
        self.runs.iter().flat_map(|run| &run.steps)
    }

    /// It is one node in blocks of its own, so that its barriers stay as they are.
    pub fn is_single(&self) -> bool {
        matches!(&self.runs[..], [Run { steps, count: 1 }] if steps.len() == 1)
    }

    /// The shape of its blocks, if it is launched just as its one node would be.
    pub fn native_block(&self) -> Option<Dim3> {
        (self.grid == Grid::Native && self.is_single()).then(|| self.runs[0].steps[0].seating.block)
    }

    /// The grid of a launch that has only this program, and one instance of `grid`.
    pub fn native_grid(&self, [x, y, z]: Dim3) -> Dim3 {
        [x.div_ceil(self.runs[0].steps[0].seating.packed), y, z]
    }

    pub fn instructions(&self) -> usize {
        self.steps().map(Step::instructions).sum()
    }

    pub fn shared_alignment(&self) -> u32 {
        self.steps().map(|step| step.body.analysis.code.shared_alignment).max().unwrap_or(1)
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

/// A step while the passes of [`tidy`] work on it.
pub struct Draft<'a> {
    pub step: Step<'a>,
    pub words: Vec<Word>,
    pub accesses: &'a [Access],
    /// For each of its loops.
    pub trips: &'a [Option<Trips>],
}

/// What surrounds a chain.
pub struct Setting<'a> {
    pub written: &'a Written,
    /// How many blocks of its window each processor gets.
    pub crowding: u64,
    pub has_own_launch: bool,
    /// See [`Seating::packed`]. It is above 1 only for a single node that fills the device.
    pub packed: u32,
}

pub fn build<'a>(compilation: &'a Compilation, chain: Chain, setting: &Setting) -> Option<(Program<'a>, Instance)> {
    let fusable = |node: u32| compilation.nodes[node as usize].fusable();
    let grid = if chain.is_folded { [1; 3] } else { fusable(chain.nodes[0])?.launch.grid };
    let draft = |&node: &u32| {
        let footprint = compilation.nodes[node as usize].footprint.as_ref()?;
        let mut draft = draft(node, fusable(node)?, footprint, chain.is_folded);
        draft.step.seating.packed = setting.packed;
        if chain.nodes.len() > 1 && draft.step.seating.passes() == 1 {
            let mut limit = |(formula, limit): &(Formula, i32)| {
                draft.words.push(Word::number(*limit as u32));
                (formula.clone(), draft.words.len() - 1)
            };
            draft.step.check = footprint.check.as_ref().map(|check| check.iter().map(&mut limit).collect());
        }
        Some(draft)
    };
    let mut drafts: Vec<_> = chain.nodes.iter().map(draft).collect::<Option<_>>()?;
    place_barriers(compilation, &chain.nodes, &mut drafts);

    let width = |draft: &Draft| draft.step.seating.stride() * draft.step.seating.abreast;
    let threads =
        if let [only] = &drafts[..] { only.step.seating.threads() } else { drafts.iter().map(width).max()? };
    let mut instance = Instance { nodes: chain.nodes, grid, words: Vec::new() };
    let mut words = Vec::new();
    let kind = match () {
        _ if chain.is_folded => Grid::Folded,
        _ if setting.has_own_launch && instance.blocks() > 1 => Grid::Native,
        _ => Grid::Flat { axes: grid.iter().rposition(|&size| size > 1).unwrap_or(0) + 1 },
    };
    if kind != Grid::Folded {
        words.extend([instance.blocks() as u32].into_iter().chain(grid).map(Word::number));
    }
    let mut program =
        Program { grid: kind, threads, cells: Vec::new(), stages: Vec::new(), own_words: 0, runs: Vec::new() };
    let footprints = instance.nodes.iter().flat_map(|&node| &compilation.nodes[node as usize].footprint);
    let is_exact =
        compilation.needs[instance.nodes[0] as usize].is_exact && footprints.into_iter().all(|it| it.accesses.is_ok());
    let spans = match is_exact {
        true => tidy::run(&mut program, &mut words, &mut drafts, setting, &compilation.options.target),
        false => tidy::roll::find(&drafts),
    };
    program.own_words = words.len();
    instance.words.extend(words.into_iter().map(|word| Series::from([word])));
    for span in spans {
        let drafts = &drafts[span.start..span.start + span.period * span.count];
        for (phase, first) in drafts[..span.period].iter().enumerate() {
            for word in 0..first.words.len() {
                let mut series: Series = drafts[phase..].iter().step_by(span.period).map(|it| it.words[word]).collect();
                if series.iter().all(|word| *word == series[0]) {
                    series = Series::from([series[0]]);
                }
                instance.words.push(series);
            }
        }
        let steps = drafts[..span.period].iter().map(|draft| Step { words: draft.words.len(), ..draft.step.clone() });
        program.runs.push(Run { steps: steps.collect(), count: span.count as u32 });
    }
    Some((program, instance))
}

fn draft<'a>(node: u32, fusable: &'a Fusable, footprint: &'a Footprint, is_folded: bool) -> Draft<'a> {
    let Fusable { launch, analysis, .. } = fusable;
    let word = |(&piece, &usage): (&Piece, &Use)| Word {
        value: piece.value(&launch.args),
        bits: piece.bits(),
        is_bakeable: usage == Use::Shapes,
        varies: (usage == Use::Varies).then_some((node, piece)),
    };
    let abreast = if is_folded { fusable.cost.abreast } else { 1 };
    let step = Step {
        body: Body { id: launch.kernel, name: &fusable.kernel.name, analysis },
        seating: Seating { block: launch.block, folded: is_folded.then_some(launch.grid), abreast, packed: 1 },
        dynamic_shared: if analysis.traits.uses_shared { launch.shared_bytes } else { 0 },
        has_barrier: false,
        check: None,
        sites: BTreeMap::new(),
        unrolled: BTreeMap::new(),
        words: 0,
    };
    Draft {
        step,
        words: analysis.code.pieces.iter().zip(&fusable.uses).map(word).collect(),
        accesses: footprint.known(),
        trips: &footprint.trips,
    }
}

/// A step needs a barrier before it if, since the last one, another thread may have touched its data, or another step
/// may have used the shared memory and the numbered barriers that all steps take turns with.
fn place_barriers(compilation: &Compilation, nodes: &[u32], drafts: &mut [Draft]) {
    let mut recent: FxHashMap<u32, Seating> = FxHashMap::default();
    let mut is_block_in_use = false;
    for (&node, Draft { step, .. }) in nodes.iter().zip(drafts) {
        let crosses = |(other, reach): &(u32, Reach)| {
            recent.get(other).is_some_and(|seating| *reach != Reach::Thread || *seating != step.seating)
        };
        let uses_block = step.body.analysis.traits.uses_shared || step.body.analysis.traits.has_barrier;
        step.has_barrier = uses_block && is_block_in_use || compilation.needs[node as usize].after.iter().any(crosses);
        if step.has_barrier {
            (recent, is_block_in_use) = (FxHashMap::default(), false);
        }
        is_block_in_use |= uses_block;
        recent.insert(node, step.seating);
    }
}
