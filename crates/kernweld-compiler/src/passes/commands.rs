//! Turns launches into commands, and links them with as few edges as keep their nodes' order.

use super::slots;
use crate::compilation::Compilation;
use crate::cost;
use crate::emit::{self, Gate, Signature, Wait};
use crate::footprint::Table;
use crate::guards::Gatherer;
use crate::program::{Grid, Instance, Launch, Programs};
use crate::segments::{self, Item};
use crate::slots::{LAUNCH, Layout, RELEASES};
use crate::{Code, Command, Edge, EdgeKind, Obstacle, Plan, Report, as_it_is};
use indexmap::IndexSet;
use kernweld_graph::{Dim3, FlatNode, Work};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;

/// More commands than this at a region's start or end are joined by an empty one.
const MAX_FAN: usize = 4;
/// Bounds the time that the driver spends assembling one plan's kernels.
const MAX_INSTRUCTIONS: usize = 200_000;
/// Offsets into the arena have 32 bits.
const MAX_ARENA_BYTES: usize = 1 << 28;

/// `None` if the plan's kernels would have too many instructions, or its arena would be too large.
pub fn link(
    compilation: &Compilation,
    programs: &Programs,
    layouts: &[Layout],
    launches: &[Vec<Launch>],
) -> Option<Plan> {
    let plan =
        Plan { arena: compilation.arguments.clone(), transient: compilation.transients.bytes(), ..Plan::default() };
    let mut linker = Linker {
        compilation,
        programs,
        layouts,
        plan,
        guards: Gatherer::default(),
        launches: 0,
        signatures: IndexSet::new(),
        items: Vec::new(),
        item_of: vec![0; compilation.nodes.len()],
        exposing: FxHashSet::default(),
    };
    let mut is_awaited = vec![false; compilation.regions.len()];
    compilation.regions.iter().flat_map(|region| &region.after).for_each(|&region| is_awaited[region] = true);
    let mut ends: Vec<Vec<u32>> = Vec::new();
    for ((region, launches), is_awaited) in compilation.regions.iter().zip(launches).zip(is_awaited) {
        let mut start: Vec<_> = region.after.iter().flat_map(|&earlier| ends[earlier].iter().copied()).collect();
        start.sort_unstable();
        start.dedup();
        let start = if launches.len() > 1 { linker.join(start) } else { start };
        let end = match launches.split_last() {
            Some((Launch::InOrder(in_order), launches)) => {
                linker.checked(&region.checks.tables, launches, in_order, start)?
            }
            Some((Launch::AsItIs(node), [])) if compilation.nodes[*node as usize].is_absorbed => start,
            _ if compilation.follows_computation(region) => {
                linker.region(launches, start, Start::Stranger, Gate::Open)?
            }
            _ => linker.region(launches, start, Start::Full, Gate::Open)?,
        };
        ends.push(if is_awaited { linker.join(end) } else { end });
    }
    let Linker { mut plan, guards, signatures, items, .. } = linker;
    let parts = signatures.iter().flat_map(|signature| &signature.programs);
    if parts.map(|&program| programs[program].instructions()).sum::<usize>() > MAX_INSTRUCTIONS {
        return None;
    }
    plan.kernels = signatures.iter().map(|signature| emit::kernel(signature, programs, layouts)).collect();
    if items.iter().any(|item| matches!(item, Item::Single { .. })) {
        plan.uncut = items.clone();
    }
    (plan.segments, plan.queues) = segments::cut(items);

    plan.guards = guards.finish(compilation);
    plan.report = report(compilation);
    Some(plan)
}

fn report(compilation: &Compilation) -> Report {
    let mut obstacles: BTreeMap<Obstacle, Vec<u32>> = BTreeMap::new();
    for (index, node) in (0..).zip(&compilation.nodes) {
        node.obstacle.iter().for_each(|why| obstacles.entry(why.clone()).or_default().push(index));
    }
    for &region in &compilation.unrefined {
        obstacles.entry(Obstacle::Crowded).or_default().extend(&compilation.regions[region].nodes);
    }
    let mut dependencies = Vec::new();
    for region in &compilation.regions {
        for &node in &region.nodes {
            let needs = &compilation.needs[node as usize];
            let inside = needs.after.iter().map(|edge| edge.0).filter(|_| !needs.is_dropped);
            let outside =
                compilation.graph.dependencies(node).iter().filter(|it| region.nodes.binary_search(it).is_err());
            dependencies.extend(inside.chain(outside.copied()).map(|earlier| (earlier, node)));
        }
    }
    let absorbed = (0..).zip(&compilation.nodes).filter(|it| it.1.is_absorbed).map(|it| it.0).collect();
    Report { dependencies, absorbed, obstacles: obstacles.into_iter().collect() }
}

struct Linker<'a> {
    compilation: &'a Compilation<'a>,
    programs: &'a Programs<'a>,
    layouts: &'a [Layout],
    plan: Plan,
    guards: Gatherer,
    /// How many fused launches there are so far.
    launches: u32,
    signatures: IndexSet<Signature>,
    items: Vec<Item>,
    item_of: Vec<u32>,
    /// The launches behind which some node may still be writing anything.
    exposing: FxHashSet<u32>,
}

/// Enough of a command's ancestry to spot most edges that others imply.
#[derive(Clone, Copy)]
struct Ancestry {
    /// Bit `i` is set if the command `i + 1` places earlier is an ancestor.
    recent: u128,
    /// Commands with the same line are each an ancestor of the next.
    line: u32,
    is_last_in_line: bool,
    is_awaited: bool,
}

/// What a region's first launches follow.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Full,
    /// An opaque computation.
    Stranger,
    /// The check of its tables.
    Check,
}

fn full(from: u32) -> Edge {
    Edge { from, kind: EdgeKind::Full }
}

impl Linker<'_> {
    fn join(&mut self, items: Vec<u32>) -> Vec<u32> {
        if items.len() <= MAX_FAN {
            return items;
        }
        vec![self.unnamed(Work::Empty, items.into_iter().map(full).collect())]
    }

    fn has_wait(&self, work: &Work<Code>) -> bool {
        let Work::Kernel(kernweld_graph::Launch { kernel: Code::Fused(index), .. }) = work else { return false };
        self.signatures[*index as usize].wait != Wait::Never
    }

    fn is_reshaped(&self, item: u32) -> bool {
        let reshaped = &self.compilation.options.lessons.reshaped;
        matches!(&self.items[item as usize], Item::Command(it) if it.nodes.iter().any(|node| reshaped.contains(node)))
    }

    fn has_fused(&self, item: u32) -> bool {
        let Item::Command(Command { work: Work::Kernel(launch), .. }) = &self.items[item as usize] else {
            return false;
        };
        matches!(launch.kernel, Code::Fused(_))
    }

    /// Whether a launch may start before an item has ended. `start` is what its region follows, if the item lies outside.
    fn may_overlap(&self, item: u32, start: Option<Start>) -> bool {
        match (&self.items[item as usize], start) {
            (Item::Command(earlier), None | Some(Start::Check)) => matches!(earlier.work, Work::Kernel(_)),
            (Item::Single { node, .. }, None) => self.compilation.options.computations.contains_key(node),
            (_, start) => start == Some(Start::Stranger),
        }
    }

    /// Makes an edge a dependent launch. Only then does a fused kernel let its successors start before its blocks have ended:
    /// the program's own kernels may rely on that.
    fn overlap(&mut self, edge: &mut Edge) {
        edge.kind = EdgeKind::Dependent;
        if self.has_fused(edge.from)
            && let Item::Command(Command { work: Work::Kernel(earlier), .. }) = &mut self.items[edge.from as usize]
        {
            Arc::make_mut(&mut earlier.args)[RELEASES as usize] = 1;
        }
    }

    /// Adds a region that has tables: their check, its launches, and the launch that runs in their place if that fails.
    fn checked(
        &mut self,
        tables: &[Table],
        launches: &[Launch],
        in_order: &[(usize, Vec<Instance>)],
        start: Vec<u32>,
    ) -> Option<Vec<u32>> {
        let flag = self.plan.arena.len() as u32;
        self.plan.arena.extend([0; 8]);
        let (mut after, mut launches) = (start, launches);
        if !tables.is_empty() {
            let (args, blocks) = emit::check::launch(tables, flag, &mut self.plan.arena, &mut self.guards);
            let wait = if self.compilation.options.target.has_dependent_launch() { Wait::Late } else { Wait::Never };
            let check = self.launch(Signature::of_check(wait), [blocks, 1, 1], 0, args)?;
            after = vec![self.unnamed(check, after.into_iter().map(full).collect())];
        }
        if let [rehearsals @ Launch::Rehearsals(_), rest @ ..] = launches {
            let follows = if tables.is_empty() { Start::Full } else { Start::Check };
            (after, launches) =
                (self.region(std::slice::from_ref(rehearsals), after, follows, Gate::Sets(flag))?, rest);
        }

        let ends = self.region(launches, after, Start::Check, Gate::IfClear(flag))?;
        let mut after: SmallVec<[Edge; 2]> = self.join(ends).into_iter().map(full).collect();
        let in_order = self.wave(in_order, false, Gate::IfSet(flag))?;
        if let [only] = &mut after[..]
            && matches!(&self.items[only.from as usize], Item::Command(last) if self.has_wait(&last.work))
        {
            self.overlap(only);
        }
        Some(vec![self.unnamed(in_order, after)])
    }

    /// Adds a command that stands for no node.
    fn unnamed(&mut self, work: Work<Code>, after: SmallVec<[Edge; 2]>) -> u32 {
        self.items.push(Item::Command(Command { work, after, nodes: SmallVec::new() }));
        self.items.len() as u32 - 1
    }

    /// Adds a region's commands after `start`, and returns those that end it.
    fn region(&mut self, launches: &[Launch], start: Vec<u32>, follows: Start, gate: Gate) -> Option<Vec<u32>> {
        let first = self.items.len() as u32;
        let mut ancestries: Vec<Ancestry> = Vec::new();
        for (this, launch) in (first..).zip(launches) {
            let nodes = launch.nodes();
            nodes.iter().for_each(|&node| self.item_of[node as usize] = this);
            let needs = nodes.iter().flat_map(|&node| &self.compilation.needs[node as usize].after);
            let mut before: Vec<_> =
                needs.map(|edge| self.item_of[edge.0 as usize] - first).filter(|&it| it != this - first).collect();
            let mut after: SmallVec<[Edge; 2]> =
                reduce(&mut before, &mut ancestries).map(|it| full(first + it)).collect();
            let is_root = after.is_empty();
            after.extend(start.iter().copied().filter(|_| is_root).map(full));
            let overlapped = match after[..] {
                [only] => Some(only.from).filter(|&from| self.may_overlap(from, is_root.then_some(follows))),
                _ => None,
            };
            // What is written behind a launch of ours is known, unless it or one that it overlaps may write anything.
            let is_exposed = overlapped.is_some_and(|from| !self.has_fused(from) || self.exposing.contains(&from));
            let loads_early = launch.parts().iter().any(|part| self.programs[part.0].loads_early());
            // Otherwise the launch after this one would have to, and so would need other code than before the update.
            let follows_reshaped = overlapped.is_some_and(|from| self.is_reshaped(from));
            let waits_first = is_exposed && (loads_early || is_root || follows_reshaped);
            if is_exposed && !waits_first
                || nodes.iter().any(|&it| self.compilation.nodes[it as usize].touches_everything())
            {
                self.exposing.insert(this);
            }
            let work = match launch {
                Launch::Wave(_) | Launch::Rehearsals(_) | Launch::InOrder(_) => {
                    self.wave(launch.parts(), waits_first, gate)?
                }
                Launch::While(word, parts) => self.looped(parts, *word)?,
                Launch::AsItIs(node) if self.compilation.nodes[*node as usize].is_absorbed => Work::Empty,
                Launch::AsItIs(node) => match &self.compilation.graph.nodes[*node as usize] {
                    FlatNode::Work(work) => {
                        self.guards.as_it_is(*node);
                        as_it_is(work)
                    }
                    FlatNode::Opaque => {
                        self.items.push(Item::Single { node: *node, after });
                        continue;
                    }
                },
            };
            if overlapped.is_some() && self.has_wait(&work) {
                self.overlap(&mut after[0]);
            }
            let nodes = nodes.into_iter().filter(|&node| !self.compilation.nodes[node as usize].is_absorbed).collect();
            self.items.push(Item::Command(Command { work, after, nodes }));
        }
        let ends = (first..).zip(&ancestries).filter(|(_, ancestry)| !ancestry.is_awaited).map(|(item, _)| item);
        Some(if launches.is_empty() { start } else { ends.collect() })
    }

    /// The address of its word follows its other arguments.
    fn looped(&mut self, parts: &[(usize, Vec<Instance>)], word: u64) -> Option<Work<Code>> {
        let mut work = self.wave(parts, false, Gate::While)?;
        if let Work::Kernel(launch) = &mut work {
            launch.args = [&launch.args[..], &word.to_le_bytes()].concat().into();
        }
        Some(work)
    }

    fn wave(&mut self, parts: &[(usize, Vec<Instance>)], waits_first: bool, gate: Gate) -> Option<Work<Code>> {
        let instances = || parts.iter().flat_map(|part| &part.1);
        let args = slots::fill(parts, self.layouts, self.launches, &mut self.plan.arena, &mut self.guards);
        let all = self.programs;
        let programs = || parts.iter().map(|part| &all[part.0]);
        let (leader, blocks) = (programs().next()?, instances().map(Instance::blocks).sum::<u64>());
        let grid = if leader.grid == Grid::Native {
            leader.native_grid(parts[0].1[0].grid)
        } else {
            [blocks.try_into().ok()?, 1, 1]
        };
        let block = leader.native_block().unwrap_or([programs().map(|program| program.threads).max()?, 1, 1]);
        let target = &self.compilation.options.target;
        let is_sparse = blocks <= target.processors.into();
        let shortest = programs().map(|program| program.instructions()).min()?;
        let wait = match gate != Gate::While && cost::can_overlap(blocks, shortest, target) {
            false => Wait::Never,
            true if waits_first => Wait::First,
            true => Wait::Late,
        };
        let loads_late = target.sm.is_none() || matches!(gate, Gate::IfSet(_));
        let signature =
            Signature { programs: parts.iter().map(|part| part.0).collect(), block, is_sparse, wait, gate, loads_late };
        self.launch(signature, grid, programs().map(|program| program.shared_bytes()).max()?, args)
    }

    fn launch(&mut self, signature: Signature, grid: Dim3, shared_bytes: u32, mut args: Vec<u8>) -> Option<Work<Code>> {
        args[LAUNCH as usize..][..4].copy_from_slice(&self.launches.to_le_bytes());
        self.launches += 1;
        let (block, kernel) = (signature.block, Code::Fused(self.signatures.insert_full(signature).0 as u32));
        let launch = kernweld_graph::Launch {
            kernel,
            grid,
            block,
            shared_bytes,
            args: args.into(),
            attributes: Default::default(),
        };
        (self.plan.arena.len() <= MAX_ARENA_BYTES).then_some(Work::Kernel(launch))
    }
}

/// Adds the next command's ancestry, and returns those of its dependencies that the others are not seen to imply.
fn reduce(before: &mut Vec<u32>, ancestries: &mut Vec<Ancestry>) -> impl Iterator<Item = u32> {
    let this = ancestries.len() as u32;
    let mut ancestry = Ancestry { recent: 0, line: this, is_last_in_line: true, is_awaited: false };
    let mut lines = FxHashSet::default();
    before.sort_unstable_by(|a, b| b.cmp(a));
    before.retain(|&earlier| {
        let (other, distance) = (&mut ancestries[earlier as usize], this - earlier);
        let bit = 1u128.checked_shl(distance - 1).unwrap_or(0);
        let is_needed = lines.insert(other.line) && ancestry.recent & bit == 0;
        ancestry.recent |= bit | other.recent.checked_shl(distance).unwrap_or(0);
        if ancestry.line == this && std::mem::take(&mut other.is_last_in_line) {
            ancestry.line = other.line;
        }
        other.is_awaited = true;
        is_needed
    });
    ancestries.push(ancestry);
    before.iter().copied()
}
