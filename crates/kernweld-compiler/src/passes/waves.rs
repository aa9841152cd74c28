//! Gathers the chains of a window into launches. They do not depend on each other, so any grouping is right.

use super::{chains, layout, packing, spreading};
use crate::compilation::{Compilation, Region, Role, Written};
use crate::cost::{HEAVY_INSTRUCTIONS, can_overlap, fills_device};
use crate::parallel;
use crate::program::{Chain, Grid, Instance, Launch, Program, Programs, Setting, Window};
use indexmap::IndexMap;

/// A window whose chains would need more code than this is cut in two.
const MAX_INSTRUCTIONS: usize = 5000;
const MAX_PROGRAMS: usize = 32;
/// Bounds the memory of programs that have not yet been found to repeat.
const WINDOWS_AT_ONCE: usize = 256;

/// The chains of some levels, ready to be grouped.
struct LaidOut<'a> {
    as_they_are: Vec<Launch>,
    parts: IndexMap<Program<'a>, Vec<Instance>, rustc_hash::FxBuildHasher>,
}

struct Layouter<'a, 'b> {
    compilation: &'a Compilation<'a>,
    written: &'b Written,
    /// Rewriting a node that is launched alone lets it overlap its neighbours.
    rewrites_lone_nodes: bool,
    /// Every launch must do nothing if the check of the tables has failed.
    is_checked: bool,
    spreads: bool,
}

struct Gatherer<'a, 'b> {
    compilation: &'a Compilation<'a>,
    programs: &'b mut Programs<'a>,
    launches: Vec<Launch>,
}

/// A region's launches, in a topological order.
pub fn gather<'a>(
    compilation: &'a Compilation<'a>,
    region: &'a Region,
    (windows, spreads): (&[Window], bool),
    programs: &mut Programs<'a>,
) -> Vec<Launch> {
    if let Some(word) = region.repeats_while {
        let (program, instance) = whole(compilation, region, windows);
        return vec![Launch::While(word, [(programs.insert_full(program).0, vec![instance])])];
    }
    let rewrites_lone_nodes = windows.len() > 1 && compilation.options.target.has_dependent_launch()
        || compilation.follows_computation(region);
    let layouter = Layouter {
        compilation,
        written: &region.written,
        rewrites_lone_nodes,
        is_checked: !region.checks.is_empty(),
        spreads,
    };
    let mut gatherer = Gatherer { compilation, programs, launches: Vec::new() };
    let mut rehearsals = IndexMap::<usize, Vec<Instance>>::new();
    for (program, instance) in region.checks.rehearsals.iter().map(layout::rehearsal) {
        rehearsals.entry(gatherer.programs.insert_full(program).0).or_default().push(instance);
    }
    gatherer.launches.extend((!rehearsals.is_empty()).then(|| Launch::Rehearsals(rehearsals.into_iter().collect())));
    for batch in windows.chunks(WINDOWS_AT_ONCE) {
        let footprints = batch.iter().flatten().flatten().flat_map(|&node| &compilation.nodes[node as usize].footprint);
        let accesses = footprints.map(|footprint| footprint.accesses.len()).sum();
        for LaidOut { as_they_are, parts } in parallel::in_runs(batch, accesses, |run| layouter.windows(run)) {
            gatherer.launches.extend(as_they_are);
            let number = |(program, instances)| (gatherer.programs.insert_full(program).0, instances);
            let parts = parts.into_iter().map(number).collect();
            gatherer.group(parts, compilation.options.target.processors.into());
        }
    }
    if layouter.is_checked {
        let mut nodes = Vec::from_iter(windows.iter().flatten().flatten().copied());
        nodes.sort_unstable();
        let (program, instance) =
            layout::in_order(compilation, nodes).expect("a checked region's nodes can all be chained");
        gatherer.launches.push(Launch::InOrder([(gatherer.programs.insert_full(program).0, vec![instance])]));
    }
    gatherer.launches
}

pub fn fits_one_kernel(programs: usize, instructions: usize) -> bool {
    programs <= MAX_PROGRAMS && instructions <= 2 * MAX_INSTRUCTIONS
}

/// All of a region as one folded chain.
fn whole<'a>(compilation: &'a Compilation<'a>, region: &Region, windows: &[Window]) -> (Program<'a>, Instance) {
    let mut nodes = Vec::from_iter(windows.iter().flatten().flatten().copied());
    nodes.retain(|&node| compilation.nodes[node as usize].role != Role::Empty);
    nodes.sort_unstable_by_key(|&node| (compilation.needs[node as usize].rank, node));
    let setting = Setting {
        written: &region.written,
        crowding: 1,
        has_own_launch: true,
        blocks: 1,
        packed: 1,
        split: 1,
        prefetchers: None,
    };
    layout::build(compilation, Chain { nodes, is_folded: true }, &setting).expect("a loop's nodes can all be chained")
}

impl<'a> Layouter<'a, '_> {
    fn windows(&self, windows: &[Window]) -> Vec<LaidOut<'a>> {
        let mut pending: Vec<&[Vec<u32>]> = windows.iter().rev().map(|window| &window[..]).collect();
        let mut done = Vec::new();
        while let Some(levels) = pending.pop() {
            match self.window(levels) {
                Some(laid_out) => done.push(laid_out),
                None => {
                    let (first, second) = levels.split_at(levels.len() / 2);
                    pending.extend([second, first]);
                }
            }
        }
        done
    }

    /// `None` if the levels should be cut in two.
    fn window(&self, levels: &[Vec<u32>]) -> Option<LaidOut<'a>> {
        let target = &self.compilation.options.target;
        let chains = chains::chains(self.compilation, levels);
        let sizes: Vec<_> = chains.iter().map(|chain| self.blocks(chain)).collect();
        let all = sizes.iter().copied().fold(1, u64::saturating_add);
        let crowding = all.div_ceil(target.processors.into()).min(1 << 16);
        let small = sizes.iter().filter(|&&blocks| blocks > 0 && !fills_device(blocks, target)).count();

        let (mut as_they_are, mut parts) =
            (Vec::new(), IndexMap::<_, Vec<Instance>, rustc_hash::FxBuildHasher>::default());
        for (chain, blocks) in chains.into_iter().zip(sizes) {
            let (first, has_own_launch) = (chain.nodes[0], small == 1 || fills_device(blocks, target));
            let setting = self.setting(&chain, crowding, has_own_launch);
            match setting.and_then(|setting| layout::build(self.compilation, chain, &setting)) {
                Some((program, instance)) => parts.entry(program).or_default().push(instance),
                None => as_they_are.push(Launch::AsItIs(first)),
            }
        }
        let chained = parts.keys().filter(|program| !program.is_single());
        if levels.len() > 1 && chained.map(|program| program.instructions()).sum::<usize>() > MAX_INSTRUCTIONS {
            return None;
        }
        Some(LaidOut { as_they_are, parts })
    }

    /// A node that runs as it is counts for none.
    fn blocks(&self, chain: &Chain) -> u64 {
        let first = self.compilation.nodes[chain.nodes[0] as usize].fusable();
        first.map_or(0, |first| if chain.is_folded { 1 } else { first.blocks() })
    }

    /// `None` for a node that cannot be rewritten, or would gain nothing by it.
    fn setting(&self, chain: &Chain, crowding: u64, has_own_launch: bool) -> Option<Setting<'_>> {
        let (node, target) = (&self.compilation.nodes[chain.nodes[0] as usize], &self.compilation.options.target);
        let (call, blocks, is_alone) = (node.fusable()?, self.blocks(chain), chain.nodes.len() == 1 && has_own_launch);
        let overlaps = self.rewrites_lone_nodes && can_overlap(blocks, call.analysis.instructions, target);
        let packed = if is_alone && fills_device(blocks, target) { packing::factor(node, target) } else { 1 };
        let split = if is_alone && self.spreads { spreading::factor(node, target) } else { 1 };
        let prefetchers = (self.compilation.is_cold && overlaps).then(|| blocks.min(target.processors.into()));

        let must_rewrite = self.is_checked || call.is_updated || !call.conditions.is_empty();
        let gains = !is_alone || overlaps || packed > 1 || split > 1;
        let (written, blocks) = (self.written, blocks * u64::from(split));
        (must_rewrite || gains).then_some(Setting {
            written,
            crowding,
            has_own_launch,
            blocks,
            packed,
            split,
            prefetchers,
        })
    }
}

impl Gatherer<'_, '_> {
    /// A launch gives each block the threads, registers and shared memory of its heaviest program. That is free while
    /// all its blocks fit on the device at once; past that, only programs of a like weight share a launch.
    fn group(&mut self, parts: Vec<(usize, Vec<Instance>)>, processors: u64) {
        let (native, parts): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|part| self.programs[part.0].grid == Grid::Native);
        for (program, instances) in native {
            self.launches.extend(instances.into_iter().map(|instance| Launch::Wave(vec![(program, vec![instance])])));
        }
        let programs = &*self.programs;
        let weight = |program: usize| {
            let program = &programs[program];
            let is_heavy = program.steps().any(|step| step.instructions() > HEAVY_INSTRUCTIONS);
            (
                program.threads.max(64).next_power_of_two(),
                program.shared_bytes().max(8192).next_power_of_two(),
                is_heavy,
            )
        };
        let resident = |(threads, shared, is_heavy): (u32, u32, bool)| {
            let by_threads = if is_heavy { 512 } else { 2048 } / threads;
            processors * u64::from(by_threads.min(self.compilation.options.target.shared_bytes / shared).max(1))
        };
        let mut waves: Vec<Wave> = Vec::new();
        for part in parts {
            let (weight, blocks) = (weight(part.0), part.1.iter().map(Instance::blocks).sum::<u64>());
            let instructions = programs[part.0].instructions();
            let joined =
                |wave: &Wave| (wave.weight.0.max(weight.0), wave.weight.1.max(weight.1), wave.weight.2 | weight.2);
            let accepts = |wave: &&mut Wave| {
                let is_harmless = wave.weight == weight || wave.blocks + blocks <= 2 * resident(joined(wave));
                is_harmless && fits_one_kernel(wave.parts.len() + 1, wave.instructions + instructions)
            };
            match waves.iter_mut().rev().take(MAX_PROGRAMS).find(accepts) {
                Some(wave) => {
                    (wave.weight, wave.blocks) = (joined(wave), wave.blocks + blocks);
                    wave.instructions += instructions;
                    wave.parts.push(part);
                }
                None => waves.push(Wave { weight, blocks, instructions, parts: vec![part] }),
            }
        }
        for mut wave in waves {
            wave.parts.sort_by_key(|part| part.0);
            self.launches.push(Launch::Wave(wave.parts));
        }
    }
}

struct Wave {
    /// Threads, shared memory, and whether it needs many registers.
    weight: (u32, u32, bool),
    blocks: u64,
    instructions: usize,
    parts: Vec<(usize, Vec<Instance>)>,
}
