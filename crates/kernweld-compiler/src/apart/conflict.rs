//! Finds two accesses that order a pair of nodes, among the runs of bytes from which their dependency was found.

use super::{Access, AccessKind, Conflict, Pointer};
use crate::Obstacle;
use crate::compilation::{Call, Compilation, Node, Region};
use crate::footprint::{self, Reach, Touch};
use crate::kernel::Piece;
use crate::kernel::origin::{Origin, origins};
use crate::passes::dependencies;
use kernweld_graph::{FlatNode, Work};
use std::ops::Range;

/// It serves one region.
pub struct Search<'a> {
    compilation: &'a Compilation<'a>,
    region: &'a Region,
    runs_per_access: u64,
}

impl<'a> Search<'a> {
    pub fn new(compilation: &'a Compilation<'a>, region: &'a Region) -> Search<'a> {
        Search { compilation, region, runs_per_access: dependencies::runs_per_access(&compilation.nodes, region) }
    }

    /// One that lies as far apart as `reach`, if there is such.
    pub fn conflict(&self, earlier: u32, later: u32, reach: Reach) -> Option<Conflict> {
        let [before, after] = [earlier, later]
            .map(|node| dependencies::touches(self.node(node), &self.region.written, self.runs_per_access, true));
        let (first, second) = meeting(before, &after, reach)?;
        let byte = first.range.start.max(second.range.start);
        let (mut earlier, mut later) =
            (self.access(earlier, first.writes, byte)?, self.access(later, second.writes, byte)?);
        let bounded = earlier.bytes.iter().chain(&later.bytes).cloned();
        let bounded = bounded.reduce(span);
        let allocation = self.compilation.memory.holding(&(byte..byte + 1));
        let buffer = bounded.map(|bytes| allocation.map_or(bytes, |it| it.range.clone()));
        // The hull of an access that is guarded, as at a stencil's edge, may overhang its buffer.
        for (bytes, buffer) in
            [&mut earlier.bytes, &mut later.bytes].into_iter().flat_map(|it| it.as_mut().zip(buffer.as_ref()))
        {
            *bytes = bytes.start.max(buffer.start)..bytes.end.min(buffer.end);
        }
        Some(Conflict { buffer, earlier, later })
    }

    fn node(&self, node: u32) -> &'a Node<'a> {
        &self.compilation.nodes[node as usize]
    }

    /// The node's access of a byte. `None` if it keeps its order for another reason than its addresses.
    fn access(&self, index: u32, writes: bool, byte: u64) -> Option<Access> {
        let node = self.node(index);
        let footprint = node.footprint.as_ref()?;
        let is_it = |access: &&footprint::Access| match &footprint.everything {
            Some(why @ (Obstacle::UnknownIndex | Obstacle::UnknownPointer)) => access.doubt.as_ref() == Some(why),
            Some(_) => false,
            None => (access.kind != AccessKind::Read) == writes && access.shape.hull.contains(&byte),
        };
        // One that has no bound is the one to change.
        let weight = |access: &&footprint::Access| (access.doubt.is_some(), access.kind != AccessKind::Read);
        let Some(found) = footprint.accesses.iter().filter(is_it).max_by_key(weight) else {
            let condition = node.call.iter().flat_map(|call| &call.conditions).find(|it| it.bytes().contains(&byte))?;
            return Some(Access { kind: AccessKind::Read, bytes: Some(condition.bytes()), pointer: None });
        };
        let own = Access { kind: found.kind, bytes: bounds(found), pointer: None };
        // The arguments of a copy's or a fill's kernel are ours, and mean nothing to the user.
        let is_kernel = matches!(self.compilation.graph.nodes[index as usize], FlatNode::Work(Work::Kernel(_)));
        let call = node.call.as_deref().filter(|_| is_kernel);
        Some(call.and_then(|call| self.through_pointer(call, &footprint.accesses, found)).unwrap_or(own))
    }

    /// All that a launch does as it does in `found`, through the same pointer. One line of source may be many
    /// instructions, as when its loop is unrolled.
    fn through_pointer(
        &self,
        call: &Call,
        accesses: &[footprint::Access],
        found: &footprint::Access,
    ) -> Option<Access> {
        let (pieces, summary, memory) = (&call.analysis.pieces.all, &call.analysis.summary, self.compilation.memory);
        let value = |piece: Piece| piece.value(&call.launch.args);
        let points = |&piece: &Piece| matches!(piece, Piece::Variable { .. }) || memory.is_pointer(value(piece));
        let origins = origins(summary, &Vec::from_iter(pieces.iter().map(points)));
        let piece_of = |access: &footprint::Access| match &origins[summary.sites[access.site as usize].address as usize]
        {
            _ if access.pointer.is_some() => access.pointer,
            Origin::Pointer { pieces: choices, .. } => {
                choices.iter().copied().min_by_key(|&piece| value(pieces[piece]).abs_diff(access.shape.hull.start))
            }
            _ => None,
        };
        let piece = piece_of(found)?;
        let widened = |bytes: Range<u64>| {
            let alike = accesses.iter().filter(|access| access.kind == found.kind && piece_of(access) == Some(piece));
            alike.filter_map(bounds).fold(bytes, span)
        };
        Some(Access { kind: found.kind, bytes: bounds(found).map(widened), pointer: self.named(call, pieces[piece]) })
    }

    fn named(&self, call: &Call, piece: Piece) -> Option<Pointer> {
        match piece {
            Piece::Argument { offset, .. } => Some(Pointer::Argument(offset)),
            Piece::Variable { address, .. } => {
                let mut variables = self.compilation.kernels.get(&call.launch.kernel)?.variables.iter();
                variables.find(|variable| *variable.1 == address).map(|(name, _)| Pointer::Variable(name.to_string()))
            }
        }
    }
}

fn span(one: Range<u64>, other: Range<u64>) -> Range<u64> {
    one.start.min(other.start)..one.end.max(other.end)
}

fn bounds(access: &footprint::Access) -> Option<Range<u64>> {
    access.doubt.is_none().then(|| access.shape.hull.clone())
}

/// Two touches that overlap, of which one writes. Those that are `reach` apart are best, and then a read of what was written.
fn meeting(mut earlier: Vec<Touch>, later: &[Touch], reach: Reach) -> Option<(Touch, Touch)> {
    earlier.sort_by_key(|touch| touch.range.start);
    let furthest_end = |end: &mut u64, touch: &Touch| {
        *end = touch.range.end.max(*end);
        Some(*end)
    };
    let ends = Vec::from_iter(earlier.iter().scan(0, furthest_end));
    let merit =
        |(first, second): (&Touch, &Touch)| (first.owner.reach(second.owner) == reach, first.writes && !second.writes);
    let mut best = None;
    for second in later {
        let from = ends.partition_point(|&end| end <= second.range.start);
        let candidates = earlier[from..].iter().take_while(|first| first.range.start < second.range.end);
        for first in candidates.filter(|first| second.range.start < first.range.end && (first.writes || second.writes))
        {
            if merit((first, second)) == (true, true) {
                return Some((first.clone(), second.clone()));
            } else if best.is_none_or(|best| merit(best) < merit((first, second))) {
                best = Some((first, second));
            }
        }
    }
    best.map(|(first, second)| (first.clone(), second.clone()))
}
