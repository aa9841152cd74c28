//! A kernel's accesses to global memory.
//!
//! An instruction nearly always touches the allocation that it touched last, so each remembers that one, and an access is
//! then a comparison and a few bit operations.

use crate::footprint::{Footprint, Trail};
use crate::memory::{LINE, Memory, Region, Stray, lines, zeroed_words};
use crate::{Access, Task};
use rustc_hash::FxHashMap;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many instructions of each kind remember an allocation. The rest share with them.
const MEMOS: usize = 32;
const MOST_RECENT: usize = 32;
const KINDS: usize = Access::ALL.len();

/// Its pointers are null, or are into an entry of `Tracker::regions` and are indexed by absolute line.
#[derive(Clone, Copy)]
struct Memo {
    start: u64,
    bytes: u64,
    written: *const AtomicU64,
    touched: *const AtomicU64,
    trail: Trail,
}

const BLANK: Memo = Memo {
    start: 0,
    bytes: 0,
    written: null(),
    touched: null(),
    trail: Trail { site: 0, bytes: 0, count: 0, last: [0; 2], step: [0; 2] },
};

struct Visited {
    region: Arc<Region>,
    /// By kind of access, the bytes touched in this task. They are all zero between tasks, and the first and the last
    /// word, which lie outside the region, always.
    touched: [Option<Box<[AtomicU64]>>; KINDS],
}

pub struct Tracker {
    memos: [[Memo; MEMOS]; KINDS],
    /// The memos that are not blank.
    filled: Vec<(Access, usize)>,
    /// What the latest lookups found. Most kernels have many sites and few allocations.
    recent: Vec<(Access, Memo)>,
    /// By the address of the region's description.
    regions: FxHashMap<usize, Visited>,
    generation: u64,
    /// By kind of access, the lines whose `touched` word is not zero, with their memo's `touched`.
    dirty: [Vec<(u64, *const AtomicU64)>; KINDS],
    trails: Vec<Trail>,
}

impl Tracker {
    pub fn new() -> Tracker {
        let (filled, recent, regions, dirty, trails) = Default::default();
        Tracker { memos: [[BLANK; MEMOS]; KINDS], filled, recent, regions, generation: 0, dirty, trails }
    }

    /// Takes note of an access that is aligned, lies in the allocation that its site remembers, and reads nothing
    /// unwritten (unless that is `excused`). Says whether it is one.
    #[inline(always)]
    pub fn try_access(
        &mut self,
        access: Access,
        address: u64,
        bytes: u32,
        site: u32,
        thread: u64,
        excused: bool,
    ) -> bool {
        let (memo, size) = (&mut self.memos[access as usize][site as usize % MEMOS], u64::from(bytes));
        let offset = address.wrapping_sub(memo.start);
        if offset >= memo.bytes || memo.bytes.wrapping_sub(offset) < size || address & size.wrapping_sub(1) != 0 {
            return false;
        }
        let (line, mask) = (address / LINE, u64::MAX.wrapping_shr(bytes.wrapping_neg()).wrapping_shl(address as u32));
        if !memo.written.is_null() {
            // SAFETY: the line lies in the memo's region.
            let word = unsafe { &*memo.written.wrapping_add(line as usize) };
            if word.load(Relaxed) & mask != mask {
                if access.reads() && !excused {
                    return false;
                }
                if access.writes() {
                    word.fetch_or(mask, Relaxed);
                }
            }
        }
        if !memo.touched.is_null() {
            // SAFETY: as above.
            let word = unsafe { &*memo.touched.wrapping_add(line as usize) };
            let old = word.load(Relaxed);
            if old & mask != mask {
                word.store(old | mask, Relaxed);
                if old == 0 || !memo.trail.extend(site, [address, thread]) {
                    let first_in = (old == 0).then_some(memo.touched);
                    self.record(
                        access,
                        Trail { site, bytes, count: 1, last: [address, thread], step: [0; 2] },
                        first_in,
                    );
                }
            }
        }
        true
    }

    /// Like `try_access`, for all of a trail whose accesses lie side by side.
    #[inline(always)]
    pub fn try_row(&mut self, access: Access, row: Trail) -> bool {
        let (memo, size) = (&mut self.memos[access as usize][row.site as usize % MEMOS], u64::from(row.bytes));
        let (start, bytes) = (row.first()[0].min(row.last[0]), row.count * size);
        let offset = start.wrapping_sub(memo.start);
        if offset >= memo.bytes || memo.bytes - offset < bytes || start & (size - 1) != 0 {
            return false;
        }
        if !memo.written.is_null() {
            for (line, mask) in lines(start..start + bytes) {
                // SAFETY: the line lies in the memo's region.
                let word = unsafe { &*memo.written.wrapping_add(line as usize) };
                if word.load(Relaxed) & mask != mask {
                    if access.reads() {
                        return false;
                    }
                    word.fetch_or(mask, Relaxed);
                }
            }
        }
        if !memo.touched.is_null() {
            let mut is_news = false;
            for (line, mask) in lines(start..start + bytes) {
                // SAFETY: as above.
                let word = unsafe { &*memo.touched.wrapping_add(line as usize) };
                let old = word.load(Relaxed);
                word.store(old | mask, Relaxed);
                is_news |= old & mask != mask;
                if old == 0 {
                    self.dirty[access as usize].push((line, memo.touched));
                }
            }
            if is_news && !memo.trail.append(&row) {
                self.trails.extend(Some(std::mem::replace(&mut memo.trail, row)).filter(|old| old.count > 0));
            }
        }
        true
    }

    /// The part of an access that may allocate. `first_in` is its memo's `touched`, if its line's word was zero.
    #[inline(never)]
    fn record(&mut self, access: Access, alone: Trail, first_in: Option<*const AtomicU64>) {
        self.dirty[access as usize].extend(first_in.map(|words| (alone.last[0] / LINE, words)));
        let trail = &mut self.memos[access as usize][alone.site as usize % MEMOS].trail;
        if !trail.extend(alone.site, alone.last) {
            self.trails.extend(Some(std::mem::replace(trail, alone)).filter(|old| old.count > 0));
        }
    }

    fn remember(&mut self, access: Access, site: u32, found: Memo) {
        let memo = &mut self.memos[access as usize][site as usize % MEMOS];
        if memo.bytes == 0 {
            self.filled.push((access, site as usize % MEMOS));
        }
        *memo = Memo { trail: memo.trail, ..found };
    }

    /// Like `aim`, if another site has lately found the allocation.
    pub fn aim_as_lately(&mut self, access: Access, address: u64, site: u32) {
        let holds = |&&(kind, memo): &&(Access, Memo)| kind == access && address.wrapping_sub(memo.start) < memo.bytes;
        if let Some(&(_, found)) = self.recent.iter().find(holds) {
            self.remember(access, site, found);
        }
    }

    /// Makes a site remember the allocation that holds an access.
    pub fn aim(
        &mut self,
        task: &Task,
        access: Access,
        address: u64,
        bytes: u32,
        site: u32,
    ) -> Result<Arc<Region>, Stray> {
        let region = task.checker.memory.holding(&(address..address.saturating_add(bytes.into())))?;
        let visited = self.regions.entry(Arc::as_ptr(&region).addr());
        let Visited { region, touched } = visited.or_insert_with(|| Visited { region, touched: Default::default() });
        let by_line = |words: &[AtomicU64]| words.as_ptr().wrapping_sub(region.first_line() as usize);
        let touched = task
            .is_recorded()
            .then(|| touched[access as usize].get_or_insert_with(|| zeroed_words(region.line_count() + 2)));
        let (written, touched) =
            (region.gaps().map_or(null(), by_line), touched.map_or(null(), |words| by_line(words).wrapping_add(1)));
        let found =
            Memo { start: region.range.start, bytes: region.range.end - region.range.start, written, touched, ..BLANK };
        let region = region.clone();
        if self.recent.len() == MOST_RECENT {
            self.recent.clear();
        }
        self.recent.push((access, found));
        self.remember(access, site, found);
        Ok(region)
    }

    /// Adds what was touched to `footprint`, and forgets it.
    pub fn finish(&mut self, memory: &Memory, footprint: &mut Footprint) {
        for (access, index) in self.filled.drain(..) {
            let Memo { trail, .. } = std::mem::replace(&mut self.memos[access as usize][index], BLANK);
            self.trails.extend((trail.count > 0).then_some(trail));
        }
        self.recent.clear();
        footprint.trails.append(&mut self.trails);
        for (access, dirty) in Access::ALL.into_iter().zip(&mut self.dirty) {
            for (mut line, words) in dirty.drain(..) {
                // SAFETY: regions are only dropped below, and each walk stops at a word that is always zero.
                let word = |line: u64| unsafe { &*words.wrapping_add(line as usize) };
                // Taking each stretch of lines from its start makes for few runs.
                while word(line).load(Relaxed) != 0 && word(line - 1).load(Relaxed) != 0 {
                    line -= 1;
                }
                while let mask @ 1.. = word(line).load(Relaxed) {
                    footprint.add_line(access, line, mask);
                    word(line).store(0, Relaxed);
                    line += 1;
                }
            }
        }
        let generation = memory.generation.load(Relaxed);
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.regions.retain(|_, visited| !visited.region.freed.load(Relaxed));
        }
    }
}
