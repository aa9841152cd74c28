//! Asks for the large constants that a launch reads, such as a layer's weights, while the launches ahead still run.
//!
//! A prefetch only brings bytes into the cache that all processors share, so it changes no result. It pays where the
//! graph reads more than that cache holds, so that each of its launches would otherwise wait for the device's memory.

use crate::compilation::{Node, Written};
use crate::cost;
use crate::footprint::coalesce;
use crate::program::{Prefetch, Word};
use std::ops::Range;

/// Less than this is loaded in one go anyway.
const MIN_BYTES: u64 = 16 << 10;
/// What one block asks for, of one range.
const MAX_SHARE: u64 = 64 << 10;
const MAX_RANGES: usize = 4;
/// A prefetch starts at a multiple of this, and its length is one.
const UNIT: u64 = 16;

/// `blocks` of the program's blocks can be counted on to start early.
pub fn run(words: &mut Vec<Word>, nodes: &[&Node], written: &Written, blocks: u64) -> Vec<Prefetch> {
    let is_mapped = |node: &Node, hull: &Range<u64>| {
        let accesses = node.footprint.iter().flat_map(|it| &it.accesses);
        accesses.filter(|access| hull.contains(&access.shape.hull.start)).all(|access| access.is_contained)
    };
    let streamed = nodes.iter().flat_map(|node| cost::streamed(node).into_iter().filter(|hull| is_mapped(node, hull)));
    let mut prefetches = Vec::new();
    for range in coalesce(streamed.filter(|hull| written.is_steady(hull)).collect()) {
        let (start, end) = (range.start.next_multiple_of(UNIT), range.end / UNIT * UNIT);
        if end < start + MIN_BYTES || prefetches.len() == MAX_RANGES {
            continue;
        }
        let share = (end - start).div_ceil(blocks).next_multiple_of(UNIT).min(MAX_SHARE);
        prefetches.push(Prefetch { word: words.len() });
        let bytes = (end - start).min(share * blocks) as u32;
        words.push(Word::pointer(start, (start, bytes), UNIT as u8));
        words.extend([share as u32, bytes].map(Word::offset));
    }
    prefetches
}
