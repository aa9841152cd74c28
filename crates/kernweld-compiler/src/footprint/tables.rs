//! Finds bounds on the indices that a launch loads, under which each of its accesses would stay in its allocation.
//!
//! The bounds are only guessed. The footprint is then worked out from them like any other, and so holds whenever they do.

use super::access::{Access, Footprint};
use super::evaluate::{Bounds, Evaluator};
use super::linear::{Interval, Linear, Meaning, Var, Variables};
use super::shape::Shape;
use super::symbolic::Footprints;
use crate::MemoryMap;
use crate::kernel::Analysis;
use crate::kernel::summary::{Site, Summary, ValueId};
use kernweld_graph::Launch;
use kernweld_ir::Type;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// An index may be loaded through another, this many times over.
const MAX_DEPTH: usize = 3;
const MAX_RUNS: u64 = 256;

/// Neighbouring signed integers, each of which must lie within `least..=greatest`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Table {
    pub bytes: Range<u64>,
    pub element_bytes: u32,
    pub least: i64,
    pub greatest: i64,
}

impl Footprints<'_> {
    /// A launch's footprint, if each access that has no bound were to stay in the allocation of its pointer.
    pub fn confined(&mut self, footprint: &Footprint, analysis: &Analysis, known: &[Option<u64>]) -> Option<Footprint> {
        let mut accesses = footprint.accesses.clone();
        for access in accesses.iter_mut().filter(|access| access.doubt.is_some()) {
            let root = self.root(analysis, known, access.site)?;
            let shape = Shape::dense(self.memory.holding(&(root..root + 1))?.range.clone());
            *access = Access { is_contained: true, ..Access::of_shape(access.site, access.kind, shape, None) };
        }
        Some(Footprint {
            enumerated: footprint.enumerated.clone(),
            trips: footprint.trips.clone(),
            check: footprint.check.clone(),
            live_grid: footprint.live_grid,
            instructions: footprint.instructions,
            ..Footprint::new(accesses, analysis.effects.is_observed)
        })
    }

    /// A footprint with no doubts, which holds as long as the tables are within their bounds.
    pub fn trusting(
        &mut self,
        launch: &Launch,
        analysis: &Analysis,
        known: &[Option<u64>],
    ) -> Option<(Footprint, Vec<Table>)> {
        // An index that is read as unsigned has no use for the part of an allocation below its pointer.
        [Interval::of_type(64, true), Interval::of_type(63, false)].into_iter().find_map(|allowed| {
            let mut bounds = Bounds::new();
            for _ in 0..=MAX_DEPTH {
                let mut evaluator = Evaluator::new(&analysis.summary, known, launch.grid, launch.block, &bounds);
                let footprint = self.find(&mut evaluator, analysis, known);
                let mut tighter = bounds.clone();
                for access in footprint.accesses.iter().filter(|access| access.doubt.is_some()) {
                    let root = self.root(analysis, known, access.site)?;
                    for (site, range) in guess(&mut evaluator, self.memory, access, root)? {
                        let all = Interval::of_type(analysis.summary.sites[site as usize].element.bits(), true);
                        let known = tighter.entry(site).or_insert(all.meet(allowed));
                        *known = Some(known.meet(range)).filter(|range| !range.is_empty())?;
                    }
                }
                match footprint.vague_read() {
                    None => return tables(&footprint, &analysis.summary, &bounds).map(|tables| (footprint, tables)),
                    Some(_) if tighter == bounds => break,
                    Some(_) => bounds = tighter,
                }
            }
            None
        })
    }
}

fn tables(footprint: &Footprint, summary: &Summary, bounds: &Bounds) -> Option<Vec<Table>> {
    let mut tables = Vec::new();
    for (access, range) in footprint.accesses.iter().flat_map(|access| Some((access, bounds.get(&access.site)?))) {
        let element_bytes = summary.sites[access.site as usize].bytes();
        for bytes in access.shape.runs(MAX_RUNS) {
            let is_aligned = (bytes.start | bytes.end).is_multiple_of(element_bytes.into());
            (access.is_contained && is_aligned).then_some(())?;
            tables.push(Table { bytes, element_bytes, least: range.lo as i64, greatest: range.hi as i64 });
        }
    }
    Some(tables)
}

fn unwrapped(variables: &Variables, form: &Linear) -> Linear {
    form.terms.iter().fold(form.clone(), |form, &(var, _)| match &variables.0[var].meaning {
        Meaning::Wrapped(inner) => form.substitute(var, &unwrapped(variables, inner)),
        _ => form,
    })
}

/// The sites whose loaded integers some values are worked out from.
fn sources(summary: &Summary, mut pending: Vec<ValueId>) -> Vec<u32> {
    let mut seen = FxHashSet::default();
    while let Some(id) = pending.pop() {
        pending.extend(seen.insert(id).then(|| summary.operands(id)).into_iter().flatten());
    }
    let is_index =
        |site: &Site| site.is_plain && site.element >= Type::B32 && site.loaded.is_some_and(|it| seen.contains(&it));
    (0..).zip(&summary.sites).filter(|(_, site)| is_index(site)).map(|(index, _)| index).collect()
}

/// The variable that stands for what a site loads.
fn loaded(evaluator: &mut Evaluator, site: u32) -> Option<Var> {
    let [(var, 1)] = evaluator.value(evaluator.summary.sites[site as usize].loaded?).terms[..] else { return None };
    Some(var)
}

/// Bounds that would keep an access in the allocation of `root`, if it is of a kind that we know.
fn guess(evaluator: &mut Evaluator, memory: &MemoryMap, access: &Access, root: u64) -> Option<Vec<(u32, Interval)>> {
    let (summary, allocation) = (evaluator.summary, &memory.holding(&(root..root + 1))?.range);
    let site = &summary.sites[access.site as usize];
    let (facts, form) = (evaluator.facts(site.path), evaluator.value(site.address));
    let form = unwrapped(&evaluator.variables, &form);
    let room = Interval::new(allocation.start.into(), i128::from(allocation.end) - i128::from(site.bytes()));

    // A loop from one loaded index to another, as over a row of a sparse matrix.
    for &(var, stride) in form.terms.iter().filter(|term| evaluator.variables.0[term.0].is_wild) {
        if let Meaning::Counter(index) = evaluator.variables.0[var].meaning {
            let conditions = summary.loops[index].repeats_if.iter().map(|condition| condition.0);
            let sites = sources(summary, conditions.chain([site.address]).collect());
            // An unrolled loop's stride is several elements, and bounds that were that much too tight would never hold.
            let start = |&site: &u32| Some(form.factor(loaded(evaluator, site)?).abs()).filter(|&factor| factor != 0);
            let element = sites.iter().find_map(start).unwrap_or(site.bytes().into()).min(stride.abs());
            let count = (i128::from(allocation.end) - i128::from(root)) / element;
            return Some(sites.into_iter().map(|site| (site, Interval::new(0, count))).collect());
        }
    }
    let [only] = sources(summary, vec![site.address])[..] else { return None };
    let var = loaded(evaluator, only)?;
    let rest = facts.range(&evaluator.variables, &form.substitute(var, &Linear::default()));
    let factor = Some(form.factor(var)).filter(|&factor| factor != 0)?;
    Some(vec![(only, Interval::new(room.lo - rest.lo, room.hi - rest.hi).over(factor))])
}
