//! Finds a launch's footprint from its kernel's summary.

use super::access::{Access, Footprint, Precision};
use super::choices::{self, Choice};
use super::evaluate::{Bounds, Evaluator};
use super::facts::Facts;
use super::linear::{Interval, Linear, Meaning};
use super::location::Location;
use super::owner::Address;
use super::shape::Shape;
use crate::kernel::Analysis;
use crate::kernel::origin::{Origin, origins};
use crate::kernel::summary::{PathStep, ValueId};
use crate::{MemoryMap, Obstacle};
use kernweld_graph::Launch;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Of the conditions that lead to one of several pointers, so many of the last are heeded.
const MAX_CONDITIONS: usize = 8;

pub struct Footprints<'a> {
    pub(super) memory: &'a MemoryMap,
    /// By the address of the analysis, and by which pieces are pointers.
    origins: FxHashMap<(usize, Vec<bool>), Vec<Origin>>,
}

impl<'a> Footprints<'a> {
    pub fn new(memory: &'a MemoryMap) -> Self {
        Footprints { memory, origins: FxHashMap::default() }
    }

    /// The footprint for any values of the pieces that are not `known`. The analysis outlives `self`.
    pub fn of(&mut self, launch: &Launch, analysis: &Analysis, known: &[Option<u64>]) -> Footprint {
        self.find(
            &mut Evaluator::new(&analysis.summary, known, launch.grid, launch.block, &Bounds::new()),
            analysis,
            known,
        )
    }

    fn origins(&mut self, analysis: &Analysis, known: &[Option<u64>]) -> &[Origin] {
        let is_pointer = known.iter().map(|value| value.is_some_and(|value| self.memory.is_pointer(value))).collect();
        let key = (std::ptr::from_ref(analysis).addr(), is_pointer);
        self.origins.entry(key).or_insert_with_key(|key| origins(&analysis.summary, &key.1))
    }

    /// The one pointer that a site's address is derived from.
    pub(super) fn root(&mut self, analysis: &Analysis, known: &[Option<u64>], site: u32) -> Option<u64> {
        match &self.origins(analysis, known)[analysis.summary.sites[site as usize].address as usize] {
            Origin::Pointer { pieces, private: false } if pieces.len() == 1 => known[pieces[0]],
            _ => None,
        }
    }

    pub(super) fn find(&mut self, evaluator: &mut Evaluator, analysis: &Analysis, known: &[Option<u64>]) -> Footprint {
        let (summary, memory) = (&analysis.summary, self.memory);
        let origins = self.origins(analysis, known);
        let mut accesses = Vec::new();
        for (index, site) in (0..).zip(&summary.sites) {
            let root = match &origins[site.address as usize] {
                Origin::Pointer { pieces, .. } if pieces.is_empty() => continue,
                Origin::Pointer { pieces, .. }
                    if pieces.len() > 1
                        && let Some(choices) = choices::of(summary, origins, site.address)
                        && let Some(parts) = chosen(evaluator, memory, index, &choices, known) =>
                {
                    accesses.extend(parts);
                    continue;
                }
                Origin::Pointer { pieces, .. } => known[pieces[0]],
                _ => None,
            };
            let facts = evaluator.facts(site.path);
            if !facts.is_impossible {
                let form = evaluator.value(site.address);
                let mut found = access(evaluator, memory, index, (&facts, &form), root);
                if found.as_ref().is_some_and(|it| it.doubt == Some(Obstacle::UnknownIndex)) {
                    found = narrowed(evaluator, memory, index, (&facts, &[site.address]), root).or(found);
                }
                accesses.extend(found);
            }
        }
        Footprint {
            trips: (0..summary.loops.len()).map(|index| evaluator.trips(index)).collect(),
            check: evaluator.opening_check(),
            live_grid: evaluator.live_grid().filter(|_| !analysis.reads_grid_size),
            ..Footprint::new(accesses, analysis.effects.is_observed)
        }
    }
}

/// An access for each pointer that a site may use, or `None` if one of them has no hull within an allocation.
fn chosen(
    evaluator: &mut Evaluator,
    memory: &MemoryMap,
    index: u32,
    choices: &[Choice],
    known: &[Option<u64>],
) -> Option<Vec<Access>> {
    let (summary, mut parts) = (evaluator.summary, Vec::new());
    for Choice { pointer, terms, paths } in choices {
        let mut facts = Facts::clone(&evaluator.facts(summary.sites[index as usize].path));
        for &path in paths {
            let steps = std::iter::successors(Some(path), |&it| (it != 0).then(|| summary.paths[it as usize].parent));
            for path in steps.take(MAX_CONDITIONS) {
                if let PathStep::Holds(condition, holds) = summary.paths[path as usize].step {
                    evaluator.assume(&mut facts, condition, holds);
                }
            }
        }
        if facts.is_impossible {
            continue;
        }
        let (form, root) = (sum(evaluator, terms), known[*pointer]);
        if let Some(whole) = access(evaluator, memory, index, (&facts, &form), root) {
            let whole =
                Some(whole).filter(has_hull).or_else(|| narrowed(evaluator, memory, index, (&facts, terms), root))?;
            parts.push(Access { pointer: Some(*pointer), ..Access::of_shape(index, whole.kind, whole.shape, None) });
        }
    }
    Some(parts)
}

fn sum(evaluator: &mut Evaluator, terms: &[ValueId]) -> Linear {
    let form = terms.iter().fold(Linear::default(), |sum, &term| sum.plus(1, &evaluator.value(term)));
    evaluator.variables.simplify(form, 64)
}

fn has_hull(access: &Access) -> bool {
    access.is_contained && access.doubt.is_none()
}

/// The bytes of an access whose index is bounded by the branches that lead to it, as in a gather from one of many arrays.
fn narrowed(
    evaluator: &Evaluator,
    memory: &MemoryMap,
    index: u32,
    (facts, terms): (&Facts, &[ValueId]),
    root: Option<u64>,
) -> Option<Access> {
    let mut evaluator = evaluator.given(facts)?;
    let (facts, form) = (evaluator.facts(evaluator.summary.sites[index as usize].path), sum(&mut evaluator, terms));
    let found = access(&evaluator, memory, index, (&facts, &form), root).filter(has_hull)?;
    Some(Access { is_contained: true, ..Access::of_shape(index, found.kind, found.shape, None) })
}

/// `None` if no thread makes it. `root` is the pointer that its address is derived from.
fn access(
    evaluator: &Evaluator,
    memory: &MemoryMap,
    index: u32,
    (facts, form): (&Facts, &Linear),
    root: Option<u64>,
) -> Option<Access> {
    let site = &evaluator.summary.sites[index as usize];
    let (variables, bytes) = (&evaluator.variables, site.bytes());
    let form = facts.unwrap(variables, form);
    let axes = facts.axes(variables, &form);
    let spans = axes.axes.iter().map(|axis| axis.range.times(axis.factor));
    let range = facts.range(variables, &form).meet(spans.fold(Interval::point(axes.constant), Interval::plus));
    if range.is_empty() {
        return None;
    }
    let clamp = |address: i128| address.clamp(0, u64::MAX.into()) as u64;
    let hull = clamp(range.lo)..clamp(range.hi + i128::from(bytes));
    let is_contained = memory.holding(&hull).is_some();
    let is_bounded = Interval::of_type(63, false).contains(range) && !variables.is_wild(&form);
    if let Some(why) = doubt(memory, &hull, is_contained, is_bounded, root) {
        return Some(Access::of_shape(index, site.kind, Shape::dense(hull), Some(why)));
    }
    let root = root.unwrap_or(hull.start);
    let least = if is_contained && !variables.is_wild(&form) && !facts.cut_across(variables, &axes) {
        Precision::Exact
    } else {
        Precision::Loose
    };
    let precision = |term: &(usize, i128)| match variables.0[term.0].meaning {
        Meaning::Place | Meaning::Counter(_) => Precision::Exact,
        Meaning::Quotient(..) | Meaning::Remainder(..) => Precision::Divided,
        Meaning::Wrapped(_) | Meaning::Opaque => Precision::Loose,
    };
    Some(Access {
        owner: Address { variables, facts, form: &form, axes: &axes, bytes: bytes.into(), root }.owner(),
        is_contained,
        precision: form.terms.iter().map(precision).fold(least, Ord::max),
        location: Location::new(variables, &form, bytes, root, range).filter(|_| is_contained),
        ..Access::of_shape(index, site.kind, Shape::new(&axes, bytes, hull), None)
    })
}

/// Why an access within `hull` cannot be told apart from any other. Memory outside the map may alias what is in it.
fn doubt(
    memory: &MemoryMap,
    hull: &Range<u64>,
    is_contained: bool,
    is_bounded: bool,
    root: Option<u64>,
) -> Option<Obstacle> {
    let is_watched = |range: &Range<u64>| memory.overlapping(range).any(|allocation| allocation.host_visible);
    match root {
        _ if is_contained => is_watched(hull).then_some(Obstacle::HostMemory),
        None => Some(Obstacle::UnknownPointer),
        Some(_) if is_bounded => is_watched(hull).then_some(Obstacle::HostMemory),
        Some(root) if is_watched(&(root..root + 1)) => Some(Obstacle::HostMemory),
        Some(_) => Some(Obstacle::UnknownIndex),
    }
}
