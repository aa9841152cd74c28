//! The allocations that kernels may touch, which of their bytes have been written, and those that have been freed.

use crate::FindingKind;
use parking_lot::RwLock;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Memory is described in lines of this many bytes, with a bit for each.
pub const LINE: u64 = 64;
/// How much freed memory is kept from being handed out again.
const QUARANTINE_BYTES: u64 = 1 << 30;
const QUARANTINE_COUNT: usize = 1 << 14;
/// An address this close to an allocation is described by its distance from it.
const NEAR: u64 = 1 << 20;

/// The lines that some bytes lie in, each with its mask.
#[inline(always)]
pub fn lines(bytes: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    let (first, last) = (bytes.start / LINE, bytes.end.wrapping_sub(1) / LINE);
    let (head, tail) = (u64::MAX << (bytes.start % LINE), u64::MAX >> (bytes.end.wrapping_neg() % LINE));
    let mask = move |line| if line == first { head } else { u64::MAX } & if line == last { tail } else { u64::MAX };
    (first..if bytes.is_empty() { 0 } else { last + 1 }).map(move |line| (line, mask(line)))
}

/// Zeroed words that take no memory until they are touched.
pub fn zeroed_words(count: usize) -> Box<[AtomicU64]> {
    // SAFETY: zero is a valid atomic.
    unsafe { Box::new_zeroed_slice(count).assume_init() }
}

pub struct Region {
    pub range: Range<u64>,
    /// A word for each line. `None` where the host writes unseen, or all is written from the start.
    written: Option<Box<[AtomicU64]>>,
    /// Every byte is known to be written, as most are from an allocation's first copy or fill on.
    is_whole: AtomicBool,
    pub freed: AtomicBool,
}

impl Region {
    pub fn first_line(&self) -> u64 {
        self.range.start / LINE
    }

    pub fn line_count(&self) -> usize {
        (self.range.end.div_ceil(LINE) - self.first_line()) as usize
    }

    /// The word for each line, unless all are known to be full.
    pub fn gaps(&self) -> Option<&[AtomicU64]> {
        self.written.as_deref().filter(|_| !self.is_whole.load(Relaxed))
    }

    /// All of `bytes` now hold a value.
    pub fn fill(&self, bytes: Range<u64>) {
        lines(bytes.clone()).for_each(|(line, mask)| self.set_written(line, mask, u64::MAX));
        self.is_whole.fetch_or(bytes == self.range, Relaxed);
    }

    pub fn is_tracked(&self) -> bool {
        self.written.is_some()
    }

    /// Which of a line's bytes have been written.
    pub fn written(&self, line: u64) -> u64 {
        self.written.as_ref().map_or(u64::MAX, |words| words[(line - self.first_line()) as usize].load(Relaxed))
    }

    pub fn is_unwritten(&self, bytes: Range<u64>) -> bool {
        lines(bytes).all(|(line, mask)| self.written(line) & mask == 0)
    }

    /// Of the bytes in `mask`, those in `written` now hold a value and the rest do not.
    pub fn set_written(&self, line: u64, mask: u64, written: u64) {
        if let Some(words) = &self.written
            && self.written(line) & mask != written & mask
        {
            self.is_whole.store(false, Relaxed);
            let word = &words[(line - self.first_line()) as usize];
            word.update(Relaxed, Relaxed, |old| old & !mask | written & mask);
        }
    }

    fn name(&self) -> String {
        let freed = if self.freed.load(Relaxed) { "freed " } else { "" };
        format!("the {freed}allocation of {} bytes at {:#x}", self.range.end - self.range.start, self.range.start)
    }
}

#[derive(Default)]
pub struct Memory {
    state: RwLock<State>,
    /// Changes whenever an allocation ends.
    pub(crate) generation: AtomicU64,
}

#[derive(Default)]
struct State {
    regions: BTreeMap<u64, Arc<Region>>,
    /// Addresses and sizes as the device knows them, oldest first.
    quarantine: VecDeque<(u64, u64)>,
    quarantined_bytes: u64,
}

impl State {
    fn release(&mut self, most_kept: usize) -> Vec<(u64, u64)> {
        let mut released = Vec::new();
        while (self.quarantined_bytes > QUARANTINE_BYTES || self.quarantine.len() > most_kept)
            && let Some((address, bytes)) = self.quarantine.pop_front()
        {
            self.quarantined_bytes -= bytes;
            self.regions.remove(&address);
            released.push((address, bytes));
        }
        released
    }
}

impl Memory {
    /// Makes `range` valid. Unless it is `written`, it has to be written before it is read.
    pub fn add(&self, range: Range<u64>, written: bool) {
        let mut region = Region { range, written: None, is_whole: false.into(), freed: false.into() };
        region.written = (!written).then(|| zeroed_words(region.line_count()));
        let old = self.state.write().regions.insert(region.range.start, Arc::new(region));
        self.retire(old.as_deref());
    }

    /// Later accesses to the allocation that starts at `address` are uses after free.
    pub fn mark_freed(&self, address: u64) {
        self.retire(self.state.read().regions.get(&address).map(|region| &**region));
    }

    /// For memory that goes back to the program or the system.
    pub fn forget(&self, address: u64) {
        let old = self.state.write().regions.remove(&address);
        self.retire(old.as_deref());
    }

    fn retire(&self, region: Option<&Region>) {
        if let Some(region) = region {
            region.freed.store(true, Relaxed);
            self.generation.fetch_add(1, Relaxed);
        }
    }

    /// Holds freed memory back, so that its addresses stay recognisable. Returns what the device should now really free.
    pub fn quarantine(&self, address: u64, bytes: u64) -> Vec<(u64, u64)> {
        self.mark_freed(address);
        let mut state = self.state.write();
        state.quarantine.push_back((address, bytes));
        state.quarantined_bytes += bytes;
        state.release(QUARANTINE_COUNT)
    }

    pub fn release_all(&self) -> Vec<(u64, u64)> {
        self.state.write().release(0)
    }

    /// The live allocation that holds all of `bytes`.
    pub(crate) fn holding(&self, bytes: &Range<u64>) -> Result<Arc<Region>, Stray> {
        let state = self.state.read();
        let below = state.regions.range(..=bytes.start).next_back().map(|(_, region)| region);
        match below.filter(|region| bytes.start < region.range.end) {
            Some(region) if region.freed.load(Relaxed) => Err(Stray::Freed),
            Some(region) if bytes.end <= region.range.end => Ok(region.clone()),
            Some(_) => Err(Stray::Overrun),
            None => Err(Stray::Unknown),
        }
    }

    /// Such as `4 bytes at 0x1000, at offset 8 of the allocation of...`.
    pub(crate) fn describe(&self, bytes: &Range<u64>) -> String {
        let state = self.state.read();
        let below = state.regions.range(..=bytes.start).next_back();
        let above = state.regions.range(bytes.start.saturating_add(1)..).next();
        let distance = |region: &Region| {
            region.range.start.saturating_sub(bytes.start).max(bytes.end.saturating_sub(region.range.end))
        };
        let nearest = below.into_iter().chain(above).map(|(_, region)| region).min_by_key(|region| distance(region));
        let place = match nearest.filter(|region| distance(region) <= NEAR || region.range.contains(&bytes.start)) {
            Some(region) => {
                format!("at offset {} of {}", bytes.start.wrapping_sub(region.range.start) as i64, region.name())
            }
            None => "which is near no allocation".into(),
        };
        format!("{} at {:#x}, {place}", count_of_bytes(bytes.end - bytes.start), bytes.start)
    }
}

pub fn count_of_bytes(count: u64) -> String {
    if count == 1 { "1 byte".into() } else { format!("{count} bytes") }
}

/// Why some bytes are in no live allocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stray {
    Freed,
    /// They start in one.
    Overrun,
    Unknown,
}

impl Stray {
    pub fn kind(self) -> FindingKind {
        if self == Stray::Freed { FindingKind::UseAfterFree } else { FindingKind::OutOfBounds }
    }
}
