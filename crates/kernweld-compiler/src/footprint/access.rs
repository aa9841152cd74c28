//! A footprint, and the accesses that it is made of.

use super::anywhere::Whereabouts;
use super::check::Check;
use super::location::Location;
use super::loops::Trips;
use super::owner::Owner;
use super::runs::{Enumerated, Touch};
use super::shape::{Shape, coalesce};
use crate::kernel::Analysis;
use crate::kernel::summary::AccessKind;
use crate::{MemoryMap, Obstacle};
use kernweld_graph::{Dim3, FlatNode, Pitched, Work};
use std::ops::Range;

/// A launch with more accesses than this is not followed thread by thread, so that its runs join up.
const MAX_ACCESSES_BY_THREAD: usize = 24;

#[derive(Debug, Default)]
pub struct Footprint {
    /// Why the launch must keep its order with every other, if it must.
    pub everything: Option<Obstacle>,
    /// In the order of their sites.
    pub accesses: Vec<Access>,
    /// Just what the enumerated accesses touch.
    pub enumerated: Vec<Touch>,
    /// For each loop of the kernel.
    pub trips: Vec<Option<Trips>>,
    pub check: Option<Check>,
    /// The blocks past these along each axis do nothing, if that is known of any.
    pub live_grid: Option<Dim3>,
    /// The most instructions that a block was seen to run, and the mean, if it was enumerated.
    pub instructions: Option<(f64, f64)>,
}

#[derive(Clone, Debug)]
pub struct Access {
    /// An index into the summary's sites. A site that no thread reaches has no access; one that reaches several
    /// allocations may have one for each.
    pub site: u32,
    pub kind: AccessKind,
    pub shape: Shape,
    pub owner: Owner,
    /// The hull is all in one allocation, and the site touches nothing else.
    pub is_contained: bool,
    pub precision: Precision,
    /// Why it may write anything or read anything, or be watched.
    pub doubt: Option<Obstacle>,
    pub location: Option<Location>,
    /// The piece of the arguments from which all of it has been found to come, if its site may use others too.
    pub pointer: Option<usize>,
}

/// How much more enumerating an access could tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Its address is linear.
    Exact,
    /// It has quotients or remainders, which hide who owns a byte.
    Divided,
    /// It has values of which only a range is known, or reaches only a part of its box.
    Loose,
    /// It is among the footprint's enumerated touches.
    Enumerated,
}

impl Access {
    /// One of which only the bytes are known.
    pub(super) fn of_shape(site: u32, kind: AccessKind, shape: Shape, doubt: Option<Obstacle>) -> Access {
        let (owner, shape) = (Owner::default(), if doubt.is_some() { Shape::dense(0..u64::MAX) } else { shape });
        Access {
            site,
            kind,
            shape,
            owner,
            is_contained: false,
            precision: Precision::Loose,
            doubt,
            location: None,
            pointer: None,
        }
    }
}

impl Footprint {
    pub(super) fn new(accesses: Vec<Access>, is_observed: bool) -> Footprint {
        let spoils = |it: &&Access| it.kind != AccessKind::Read || it.doubt == Some(Obstacle::HostMemory);
        let doubts = accesses.iter().filter(spoils).flat_map(|access| access.doubt.clone());
        let everything = is_observed.then_some(Obstacle::Observed).into_iter().chain(doubts).min();
        Footprint { everything, accesses, ..Footprint::default() }
    }

    /// Of a node that may touch any of these bytes from any thread.
    pub fn of_ranges(ranges: Vec<(AccessKind, Range<u64>)>) -> Footprint {
        let access = |(kind, range)| Access::of_shape(0, kind, Shape::dense(range), None);
        Footprint::new(ranges.into_iter().map(access).collect(), false)
    }

    /// The footprint of a copy or a fill.
    pub fn of_transfer(node: &FlatNode, memory: &MemoryMap) -> Option<Footprint> {
        let (boxes, extent): (&[(AccessKind, Pitched)], _) = match node {
            FlatNode::Work(Work::Copy(it)) => (&[(AccessKind::Read, it.from), (AccessKind::Write, it.to)], it.extent),
            FlatNode::Work(Work::Fill(it)) => (&[(AccessKind::Write, it.to)], it.extent),
            _ => return None,
        };
        let access = |&(kind, at): &(AccessKind, Pitched)| {
            let shape = Shape::of_box(at, extent);
            let is_on_device = memory.holding(&shape.hull).is_some_and(|allocation| !allocation.host_visible);
            Access::of_shape(0, kind, shape, (!is_on_device).then_some(Obstacle::HostMemory))
        };
        Some(Footprint::new(boxes.iter().map(access).collect(), false))
    }

    /// Runs that cover the accesses whose hulls are `wanted`: at most `limit` for each that was not enumerated.
    pub fn touches(&self, limit: u64, wanted: impl Fn(&Range<u64>) -> bool) -> Vec<Touch> {
        if self.everything.is_some() {
            return vec![Touch { range: 0..u64::MAX, writes: true, owner: Owner::default() }];
        }
        let mut touches: Vec<_> = self.enumerated.iter().filter(|touch| wanted(&touch.range)).cloned().collect();
        for access in self
            .accesses
            .iter()
            .filter(|access| access.precision != Precision::Enumerated && wanted(&access.shape.hull))
        {
            let owner =
                if self.accesses.len() > MAX_ACCESSES_BY_THREAD { access.owner.by_block() } else { access.owner };
            let writes = access.kind != AccessKind::Read;
            touches.extend(access.shape.runs(limit).map(|range| Touch { range, writes, owner }));
        }
        Touch::join(&mut touches);
        touches
    }

    /// Why it may read any byte, if it may.
    pub fn vague_read(&self) -> Option<Obstacle> {
        self.accesses.iter().find_map(|access| access.doubt.clone())
    }

    /// The same launch's footprint, with what enumerating its threads has found. `None` if gaps were filled that
    /// the summary knows of.
    pub fn sharpened(
        &self,
        (found, at): (&Enumerated, &Whereabouts),
        analysis: &Analysis,
        memory: &MemoryMap,
    ) -> Option<Footprint> {
        let touches = at.touches(found);
        let is_no_wider = |writes: bool| {
            let ranges = touches.iter().filter(|it| it.writes == writes).map(|it| it.range.clone());
            let before = self.accesses.iter().filter(|it| (it.kind != AccessKind::Read) == writes);
            let now: u64 = coalesce(ranges.collect()).iter().map(|range| range.end - range.start).sum();
            now <= before.map(|access| access.shape.bytes()).fold(0, u64::saturating_add)
        };
        if !is_no_wider(true) || !is_no_wider(false) {
            return None;
        }
        let mut accesses = Vec::new();
        for old in &self.accesses {
            let Some(ranges) = &found.sites[old.site as usize] else {
                accesses.push(old.clone());
                continue;
            };
            // A site that had an access for each of its pointers gets its parts once.
            if accesses.last().is_some_and(|it: &Access| it.site == old.site && it.precision == Precision::Enumerated) {
                continue;
            }
            let enumerated = |access: Access| Access { precision: Precision::Enumerated, ..access };
            let split = |(pointer, ranges): (_, Vec<_>)| {
                Ok(Vec::from_iter(memory.split(&ranges)?.into_iter().map(|hull| (pointer, hull))))
            };
            match at
                .parts(ranges)
                .into_iter()
                .map(split)
                .collect::<Result<Vec<_>, Obstacle>>()
                .map(|parts| parts.concat())
            {
                Ok(parts) if old.is_contained && old.location.is_some() && !parts.is_empty() => {
                    accesses.push(enumerated(old.clone()))
                }
                Ok(parts) => accesses.extend(parts.iter().map(|(pointer, hull)| {
                    let access = Access::of_shape(old.site, old.kind, Shape::dense(hull.clone()), None);
                    enumerated(Access { is_contained: parts.len() == 1, owner: old.owner, pointer: *pointer, ..access })
                })),
                Err(_) if old.doubt.is_none() => accesses.push(old.clone()),
                Err(why) => accesses.push(Access::of_shape(old.site, old.kind, old.shape.clone(), Some(why))),
            }
        }
        Some(Footprint {
            enumerated: touches,
            trips: self.trips.clone(),
            check: self.check.clone(),
            live_grid: self.live_grid,
            instructions: Some(found.instructions),
            ..Footprint::new(accesses, analysis.effects.is_observed)
        })
    }
}
