//! The part of a kernel that works out addresses from the launch alone, and a run of it for every thread.
//!
//! A value is known if neither its operands nor the branches that choose it depend on memory or on floating point. At a
//! branch on any other, a thread is sent both ways, and a loop that no known condition ends is gone through once with
//! nothing known of what it carries. So every access that a thread can make at a known address is seen.

use super::lanes::Lanes;
use super::loops::UNCOUNTED_TRIPS;
use super::owner::Owner;
use super::runs::{Collector, Enumerated};
use crate::kernel::{Analysis, Piece};
use kernweld_graph::Launch;
use kernweld_ir::analysis::Dependence;
use kernweld_ir::{Block, Definition, Edge, Inst, Kernel, Op, Region, Special, Value};

/// The cost of going through a block or an instruction, on top of that of its lanes.
const OVERHEAD_STEPS: u64 = 16;

pub struct Slice {
    /// For each block: the instructions to run, and its exit's condition if that is known.
    blocks: Vec<(Vec<Step>, Option<Value>)>,
    /// The values that are known, and that a known address or condition needs.
    is_needed: Vec<bool>,
    is_known_site: Vec<bool>,
    /// For each loop, whether a known condition ends it.
    is_counted: Vec<bool>,
    /// For each loop and then for the kernel: the blocks that lie directly in it, and the headers of its children.
    members: Vec<Vec<Block>>,
}

/// What enumerating one launch may take.
pub struct Budget {
    /// Instructions of single threads.
    pub steps: u64,
    /// The runs of bytes that its footprint is kept to.
    pub runs: usize,
}

enum Step {
    Compute(Inst),
    /// A site, and its guard if that is known.
    Access(u32, Option<Value>),
}

fn is_computable(op: &Op) -> bool {
    let is_place = matches!(op, Op::Special(Special::Thread(_) | Special::Block(_) | Special::Lane))
        || matches!(op, Op::Special(Special::BlockSize(_) | Special::GridSize(_)));
    op.is_integer() || is_place || matches!(op, Op::Argument(_) | Op::ArgumentAt | Op::Address(Region::Variable(_)))
}

/// Which values are unknown, and which loops are counted.
fn unknowns(Analysis { code, flow, loops, .. }: &Analysis) -> (Dependence<bool>, Vec<bool>) {
    let mut is_counted = vec![true; loops.all.len()];
    loop {
        let unknown = Dependence::new(
            (code, flow, loops),
            |instruction, is_unknown| !is_computable(&instruction.op) || instruction.inputs().any(is_unknown),
            |is_unknown| is_unknown,
            |block| loops.headed_by(block).is_some_and(|index| !is_counted[index]),
        );
        let ends = |index: usize| {
            loops.all[index].exits.iter().any(|&(from, _)| {
                let is_known = code[from].exit.condition().is_some_and(|it| !unknown.at(code, loops, it, from));
                is_known && loops.all[index].always_passes(flow, from)
            })
        };
        let still: Vec<_> = (0..loops.all.len()).map(|index| is_counted[index] && ends(index)).collect();
        if still == is_counted {
            return (unknown, is_counted);
        }
        is_counted = still;
    }
}

fn needed(Analysis { code, flow, .. }: &Analysis, mut pending: Vec<Value>) -> Vec<bool> {
    let mut is_needed = vec![false; code.values.len()];
    while let Some(value) = pending.pop() {
        match code[value].definition {
            _ if std::mem::replace(&mut is_needed[value.index()], true) => {}
            Definition::Result(inst) => pending.extend(&code[inst].operands),
            Definition::Parameter(block) => {
                let position = code[block].parameters.iter().position(|&it| it == value).unwrap_or(0);
                pending.extend(flow.predecessors(block).iter().flat_map(|&from| code.passed(from, block, position)));
            }
            Definition::Constant(_) | Definition::Undefined => {}
        }
    }
    is_needed
}

impl Slice {
    /// It leaves out the sites that are not wanted.
    pub fn of(analysis: &Analysis, is_wanted: &[bool]) -> Slice {
        let (Analysis { code, flow, loops, summary, .. }, (unknown, is_counted)) = (analysis, unknowns(analysis));
        let known = |value: Option<Value>, block: Block| value.filter(|&it| !unknown.at(code, loops, it, block));
        let address = |site: u32| {
            let access = &code[summary.sites[site as usize].inst];
            known(Some(access.operands[0]).filter(|_| is_wanted[site as usize]), access.block)
        };
        let sites = || 0..summary.sites.len() as u32;
        let accesses = sites().filter(|&site| address(site).is_some());
        let accesses = accesses.map(|site| &code[summary.sites[site as usize].inst]);
        let condition = |block: Block| known(code[block].exit.condition(), block);
        let wanted = accesses.flat_map(|access| [Some(access.operands[0]), known(access.guard, access.block)]);
        let is_needed = needed(analysis, wanted.chain(code.block_handles().map(condition)).flatten().collect());

        let step = |&inst: &Inst| match analysis.site_at(inst) {
            Some(site) => address(site).map(|_| Step::Access(site, known(code[inst].guard, code[inst].block))),
            None => code[inst].results.iter().any(|it| is_needed[it.index()]).then_some(Step::Compute(inst)),
        };
        let blocks =
            code.block_handles().map(|it| (code[it].body.iter().filter_map(step).collect(), condition(it))).collect();
        let mut members = vec![Vec::new(); loops.all.len() + 1];
        for &block in &flow.order {
            let mut around = loops.around(block).chain([loops.all.len()]);
            let count = 1 + usize::from(loops.headed_by(block).is_some());
            around.by_ref().take(count).for_each(|index| members[index].push(block));
        }
        let is_known_site = sites().map(|site| address(site).is_some()).collect();
        Slice { blocks, is_needed, is_known_site, is_counted, members }
    }

    /// Whether a site's addresses can be worked out.
    pub fn knows(&self, site: u32) -> bool {
        self.is_known_site[site as usize]
    }

    /// The steps that a launch takes if each thread goes through each block once.
    pub fn least_steps(&self, launch: &Launch) -> u64 {
        let each: u64 = self.blocks.iter().map(|(steps, _)| steps.len() as u64 + 1).sum();
        let lanes = u64::from(launch.block.iter().product::<u32>()) + OVERHEAD_STEPS;
        launch.grid.iter().fold(each * lanes, |all, &size| all.saturating_mul(size.into()))
    }

    /// `None` if that takes too many steps, divides by zero, or needs a piece that is not `known`. `owners` has each site's.
    pub fn enumerate(
        &self,
        analysis: &Analysis,
        launch: &Launch,
        known: &[Option<u64>],
        owners: &[Owner],
        Budget { steps: budget, runs }: Budget,
    ) -> Option<Enumerated> {
        let (code, threads) = (&analysis.code, launch.block.iter().product::<u32>() as usize);
        let mut run = Run {
            slice: self,
            analysis,
            launch,
            known,
            budget,
            place: [0; 3],
            values: Lanes::new(code, threads),
            arriving: Lanes::new(code, threads),
            waiting: vec![Vec::new(); code.blocks.len()],
            collector: Collector::new(
                analysis,
                owners,
                &self.is_known_site,
                launch.grid.iter().fold(runs, |runs, &size| runs / size as usize),
            ),
        };
        let [width, height, depth] = launch.grid;
        let blocks = launch.grid.iter().map(|&size| u64::from(size)).product();
        for place in (0..depth).flat_map(|z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z]))) {
            (run.place, run.waiting[0]) = (place, vec![true; threads]);
            run.region(self.members.len() - 1)?;
            run.collector.end_block();
            // The first block says soon enough whether the rest can be afforded.
            if place == [0; 3] && (budget - run.budget).saturating_mul(blocks) / 2 > budget {
                return None;
            }
        }
        Some(Enumerated { runs, ..run.collector.finish() })
    }
}

/// One block of a launch, with its threads in step.
struct Run<'a> {
    slice: &'a Slice,
    analysis: &'a Analysis,
    launch: &'a Launch,
    known: &'a [Option<u64>],
    budget: u64,
    place: [u32; 3],
    values: Lanes,
    /// What edges have given to parameters. A loop's must not change before all of its round has been run.
    arriving: Lanes,
    /// For each block, the threads that are to run it. Empty if there are none.
    waiting: Vec<Vec<bool>>,
    collector: Collector<'a>,
}

impl Run<'_> {
    /// Goes once through a loop's body, or the kernel's. It recurses only as deep as loops nest.
    fn region(&mut self, index: usize) -> Option<()> {
        for &block in &self.slice.members[index] {
            match self.analysis.loops.headed_by(block).filter(|&inner| inner != index) {
                None => self.block(block)?,
                Some(inner) => {
                    while !self.waiting[block.index()].is_empty() {
                        self.region(inner)?;
                        if !self.slice.is_counted[inner] {
                            self.waiting[block.index()].clear();
                        }
                    }
                }
            }
        }
        Some(())
    }

    fn block(&mut self, block: Block) -> Option<()> {
        let (code, (steps, condition)) = (&self.analysis.code, &self.slice.blocks[block.index()]);
        let active = std::mem::take(&mut self.waiting[block.index()]);
        if active.is_empty() {
            return Some(());
        }
        self.budget = self.budget.checked_sub((steps.len() as u64 + 1) * (active.len() as u64 + OVERHEAD_STEPS))?;
        let uncounted = self.analysis.loops.around(block).filter(|&index| !self.slice.is_counted[index]).count();
        self.collector.count(self.analysis.length(block) as f64 * UNCOUNTED_TRIPS.powi(uncounted as i32));
        for &parameter in code[block].parameters.iter().filter(|it| self.slice.is_needed[it.index()]) {
            self.values.merge(parameter, &self.arriving, parameter, &active);
        }
        for step in steps {
            match *step {
                Step::Compute(inst) => self.compute(inst, &active)?,
                Step::Access(site, guard) => {
                    let address = code[self.analysis.summary.sites[site as usize].inst].operands[0];
                    let guarded = guard.map(|guard| self.values.among(&active, guard, true));
                    self.collector.access(site, self.values.each(address), guarded.as_ref().unwrap_or(&active));
                }
            }
        }
        for (edge, holds) in code[block].exit.edges().iter().zip([true, false]) {
            self.follow(
                code,
                edge,
                condition.map_or_else(|| active.clone(), |it| self.values.among(&active, it, holds)),
            );
        }
        Some(())
    }

    fn follow(&mut self, code: &Kernel, edge: &Edge, threads: Vec<bool>) {
        if !threads.contains(&true) {
            return;
        }
        for (&parameter, &value) in code[edge.to].parameters.iter().zip(&edge.values) {
            if self.slice.is_needed[parameter.index()] {
                self.arriving.merge(parameter, &self.values, value, &threads);
            }
        }
        match &mut self.waiting[edge.to.index()] {
            waiting if waiting.is_empty() => *waiting = threads,
            waiting => waiting.iter_mut().zip(threads).for_each(|(waits, joins)| *waits |= joins),
        }
    }

    fn compute(&mut self, inst: Inst, active: &[bool]) -> Option<()> {
        let (code, [width, height, _]) = (&self.analysis.code, self.launch.block.map(u64::from));
        let (instruction, result) = (&code[inst], code[inst].results[0]);
        match instruction.op {
            _ if let Some(piece) = self.analysis.pieces.read_by(inst) => self.values.fill(result, self.known[piece]?),
            Op::Special(Special::Block(axis)) => self.values.fill(result, self.place[axis as usize].into()),
            Op::Special(Special::BlockSize(axis)) => self.values.fill(result, self.launch.block[axis as usize].into()),
            Op::Special(Special::GridSize(axis)) => self.values.fill(result, self.launch.grid[axis as usize].into()),
            Op::Special(Special::Thread(axis)) => self.values.set_once(result, |thread| {
                [thread % width, thread / width % height, thread / width / height][axis as usize]
            }),
            Op::Special(_) => self.values.set_once(result, |thread| thread % 32),
            Op::ArgumentAt => {
                let (bytes, args) = (code.ty(result).bytes(), &self.launch.args);
                let last = code.header.argument_bytes.saturating_sub(bytes);
                let read = |offset: u64| {
                    Piece::Argument { offset: (offset as u32).min(last) & !(bytes - 1), bytes }.value(args)
                };
                self.values.map(result, instruction.operands[0], read);
            }
            _ => self.values.compute(code, instruction, active)?,
        }
        Some(())
    }
}
