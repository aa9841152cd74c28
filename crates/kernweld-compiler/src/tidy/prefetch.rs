//! Asks for the large constants that a launch reads, such as a layer's weights, while the launches ahead still run.
//!
//! A prefetch only brings bytes into the cache that all processors share, so it changes no result. It pays where the
//! graph reads more than that cache holds, so that each of its launches would otherwise wait for the device's memory.

use crate::compilation::Written;
use crate::footprint::{Access, coalesce};
use crate::kernel::summary::AccessKind;
use crate::program::{Draft, Prefetch, Word};

/// Less than this is loaded in one go anyway.
const MIN_BYTES: u64 = 16 << 10;
/// What one block asks for, of one range.
const MAX_SHARE: u64 = 64 << 10;
const MAX_RANGES: usize = 4;
/// A prefetch starts at a multiple of this, and its length is one.
const UNIT: u64 = 16;

/// `blocks` of the program's blocks can be counted on to start early.
pub fn run(words: &mut Vec<Word>, drafts: &[Draft], written: &Written, blocks: u64) -> Vec<Prefetch> {
    let is_constant = |access: &&Access| {
        access.kind == AccessKind::Read && access.is_contained && written.is_steady(&access.shape.hull)
    };
    let reads: Vec<_> = drafts.iter().flat_map(|draft| draft.accesses).filter(is_constant).collect();
    let mut prefetches = Vec::new();
    for range in coalesce(reads.iter().map(|access| access.shape.hull.clone()).collect()) {
        let (start, end) = (range.start.next_multiple_of(UNIT), range.end / UNIT * UNIT);
        if end < start + MIN_BYTES || prefetches.len() == MAX_RANGES {
            continue;
        }
        // A lookup reads little of its table.
        let inside = reads.iter().filter(|access| range.contains(&access.shape.hull.start) && access.is_regular());
        if 2 * inside.map(|access| access.shape.bytes()).sum::<u64>() < end - start {
            continue;
        }
        let share = (end - start).div_ceil(blocks).next_multiple_of(UNIT).min(MAX_SHARE);
        prefetches.push(Prefetch { word: words.len() });
        words.push(Word::pointer(start, start, UNIT as u8));
        words.extend([share, (end - start).min(share * blocks)].map(|bytes| Word::offset(bytes as u32)));
    }
    prefetches
}
