//! The bytes that a launch may read and write, from its kernel's summary, its arguments and its grid.
//!
//! Every step over-approximates. The one assumption is made in [`Footprints::place`]: a pointer plus an index that
//! depends on data stays inside the pointer's allocation.

mod arithmetic;
mod check;
mod evaluate;
mod facts;
mod linear;
mod location;
mod loops;
mod owner;
mod shape;

pub use check::Check;
pub use location::{Atom, Formula, Location};
pub use loops::Trips;
pub use owner::{Owner, Reach};
pub use shape::{Shape, absorb, coalesce};

use crate::kernel::Analysis;
use crate::kernel::origin::{Origin, origins};
use crate::kernel::summary::AccessKind;
use crate::{Allocation, MemoryMap, Obstacle};
use evaluate::Evaluator;
use kernweld_graph::{Dim3, Extent, KernelId, Launch, Pitched};
use linear::{Interval, Linear};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Debug)]
pub struct Footprint {
    /// Or why the launch must be taken to touch everything.
    pub accesses: Result<Vec<Access>, Obstacle>,
    /// For each loop of the kernel.
    pub trips: Vec<Option<Trips>>,
    pub check: Option<Check>,
}

#[derive(Debug)]
pub struct Access {
    /// An index into the summary's sites. A site that no thread reaches has no access; one that may reach several
    /// allocations has one for each.
    pub site: u32,
    pub kind: AccessKind,
    pub shape: Shape,
    pub owner: Owner,
    /// The hull is all in one allocation, and the site touches nothing else.
    pub is_contained: bool,
    /// Its index is unknown, and is taken to stay inside the allocation.
    pub is_assumed: bool,
    pub location: Option<Location>,
}

impl Footprint {
    /// The footprint of a copy or a fill.
    pub fn of_boxes(boxes: &[(AccessKind, Pitched)], extent: Extent, memory: &MemoryMap) -> Footprint {
        let access = |&(kind, at): &(AccessKind, Pitched)| {
            let shape = Shape::of_box(at, extent);
            memory.holding(&shape.hull).filter(|allocation| !allocation.host_visible).ok_or(Obstacle::HostMemory)?;
            let owner = Owner::default();
            Ok(Access { site: 0, kind, shape, owner, is_contained: true, is_assumed: false, location: None })
        };
        Footprint { accesses: boxes.iter().map(access).collect(), trips: Vec::new(), check: None }
    }

    pub fn known(&self) -> &[Access] {
        self.accesses.as_deref().unwrap_or_default()
    }

    /// Whether each site that is taken to stay in its allocations does so in `exact`, which knows more of the arguments.
    pub fn is_borne_out_by(&self, exact: &Footprint) -> bool {
        let Ok(actual) = &exact.accesses else { return self.accesses.is_err() };
        actual.iter().all(|Access { site, shape: Shape { hull, .. }, .. }| {
            let from_site = &self.known()[self.known().partition_point(|it| it.site < *site)..];
            let mut assumed = from_site.iter().take_while(|it| it.site == *site && it.is_assumed).peekable();
            assumed.peek().is_none()
                || assumed.any(|it| it.shape.hull.start <= hull.start && hull.end <= it.shape.hull.end)
        })
    }
}

/// A launch, less the arguments that its footprint does not depend on.
type Key = (KernelId, Dim3, Dim3, Vec<Option<u64>>);
type Origins = Rc<[Origin]>;

pub struct Footprints<'a> {
    memory: &'a MemoryMap,
    may_assume: bool,
    known: FxHashMap<Key, Arc<Footprint>>,
    origins: FxHashMap<(KernelId, Vec<bool>), Origins>,
}

impl<'a> Footprints<'a> {
    pub fn new(memory: &'a MemoryMap, may_assume: bool) -> Self {
        Footprints { memory, may_assume, known: <_>::default(), origins: <_>::default() }
    }

    /// The footprint for any values of the pieces that `may_change`.
    pub fn of(&mut self, launch: &Launch, analysis: &Analysis, may_change: impl Fn(usize) -> bool) -> Arc<Footprint> {
        let piece = |(index, piece): (usize, &crate::kernel::flatten::Piece)| {
            (analysis.summary.steers[index] && !may_change(index)).then(|| piece.value(&launch.args))
        };
        let key =
            (launch.kernel, launch.grid, launch.block, analysis.code.pieces.iter().enumerate().map(piece).collect());
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let mut evaluator = Evaluator::new(&analysis.summary, &key.3, launch.grid, launch.block);
        let accesses = self.accesses(&mut evaluator, &key, analysis);
        let trips = (0..analysis.summary.loops.len()).map(|index| evaluator.trips(index)).collect();
        let footprint = Arc::new(Footprint { accesses, trips, check: evaluator.opening_check() });
        self.known.insert(key, footprint.clone());
        footprint
    }

    fn accesses(&mut self, evaluator: &mut Evaluator, key: &Key, analysis: &Analysis) -> Result<Vec<Access>, Obstacle> {
        if analysis.traits.is_observed {
            return Err(Obstacle::Observed);
        }
        let (summary, values) = (&analysis.summary, &key.3);
        let is_pointer = values.iter().map(|value| value.is_some_and(|value| self.memory.is_pointer(value))).collect();
        let origins =
            self.origins.entry((key.0, is_pointer)).or_insert_with_key(|key| origins(summary, &key.1).into()).clone();
        let mut accesses = Vec::with_capacity(summary.sites.len());
        for (index, site) in (0..).zip(&summary.sites) {
            let (roots, private): (SmallVec<[u64; 2]>, _) = match &origins[site.address as usize] {
                Origin::Pointer { pieces, private } => {
                    (pieces.iter().flat_map(|&piece| values[piece]).collect(), *private)
                }
                _ => (SmallVec::new(), false),
            };
            let facts = evaluator.facts(site.path);
            if facts.is_impossible || private && roots.is_empty() {
                continue;
            }
            let form = evaluator.value(site.address);
            let (variables, bytes) = (&evaluator.variables, site.bytes());
            let form = facts.unwrap(variables, &form);
            let axes = facts.axes(variables, &form);
            let spans = axes.axes.iter().map(|axis| axis.range.times(axis.factor));
            let range = facts.range(variables, &form).meet(spans.fold(Interval::point(axes.constant), Interval::plus));
            if range.is_empty() {
                continue;
            }
            let (site, kind) = (index, site.kind);
            match self.place(range, bytes, &form, variables.is_wild(&form), &roots)? {
                Placed::Exactly { hull, is_contained } => {
                    let root = roots.first().copied().unwrap_or(hull.start);
                    let address = owner::Address {
                        variables,
                        facts: &facts,
                        form: &form,
                        axes: &axes,
                        bytes: bytes.into(),
                        root,
                    };
                    let location = Location::new(variables, &form, bytes, root, range).filter(|_| is_contained);
                    let (shape, owner) = (Shape::new(&axes, bytes, hull), address.owner());
                    accesses.push(Access { site, kind, shape, owner, is_contained, is_assumed: false, location });
                }
                Placed::Within(parts) => {
                    let (is_contained, owner) = (parts.len() == 1 && !private, Owner::default());
                    let shapes = parts.into_iter().map(Shape::dense);
                    accesses.extend(shapes.map(|shape| Access {
                        site,
                        kind,
                        shape,
                        owner,
                        is_contained,
                        is_assumed: true,
                        location: None,
                    }));
                }
            }
        }
        Ok(accesses)
    }

    /// Where an access lies whose first byte is in `range`, and whose address is derived from one of `roots`.
    fn place(
        &self,
        range: Interval,
        bytes: u32,
        form: &Linear,
        is_wild: bool,
        roots: &[u64],
    ) -> Result<Placed, Obstacle> {
        let clamp = |address: i128| address.clamp(0, u64::MAX.into()) as u64;
        let hull = clamp(range.lo)..clamp(range.hi + i128::from(bytes));
        let is_contained = self.memory.holding(&hull).is_some();
        if !is_contained && roots.is_empty() {
            return Err(Obstacle::UnknownPointer);
        }
        let wraps = !Interval::of_type(63, false).contains(range);
        if is_contained || !is_wild && !wraps {
            let is_watched = self.memory.overlapping(&hull).any(|allocation| allocation.host_visible);
            return if is_watched { Err(Obstacle::HostMemory) } else { Ok(Placed::Exactly { hull, is_contained }) };
        }
        if !self.may_assume {
            return Err(Obstacle::UnknownIndex);
        }
        // A constant offset may have led from the root into another allocation.
        let pointers = roots.iter().copied().chain([clamp(form.constant)]);
        let mut allocations: Vec<&Allocation> = pointers.flat_map(|pointer| self.memory.around(pointer)).collect();
        allocations.sort_by_key(|allocation| allocation.range.start);
        allocations.dedup();
        if allocations.iter().any(|allocation| allocation.host_visible) {
            return Err(Obstacle::HostMemory);
        }
        let part = |Allocation { range, .. }: &Allocation| match wraps {
            true => range.clone(),
            false => range.start.max(hull.start)..range.end.min(hull.end),
        };
        let parts: Vec<_> = allocations.into_iter().map(part).filter(|part| !part.is_empty()).collect();
        if parts.is_empty() { Err(Obstacle::UnknownPointer) } else { Ok(Placed::Within(parts)) }
    }
}

enum Placed {
    Exactly { hull: Range<u64>, is_contained: bool },
    Within(Vec<Range<u64>>),
}
