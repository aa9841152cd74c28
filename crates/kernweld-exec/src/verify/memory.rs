//! A copy on the host of all the memory that some nodes can reach, and what runs have made of it.
//!
//! Any aligned 8-byte word that points into an allocation is taken for a pointer, in arguments and in memory alike.

use crate::Memory;
use crate::snapshot::words;
use kernweld_device::{Error, Queue, Result, Transfer, Work};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Where allocations can lie. It rules out most other data at once.
const ADDRESSES: Range<u64> = 1 << 20..1 << 57;

/// The unit in which memory is read, and in which changes are kept.
const PAGE_BYTES: usize = 1 << 20;

/// Pages by their addresses.
type Pages = BTreeMap<u64, Vec<u8>>;

/// The pages that are not as they were saved.
pub struct Changes(Pages);

/// The memory stays live, and is used by nothing but `queue`, for as long as this is kept.
pub struct Saved {
    queue: Arc<dyn Queue>,
    pages: Pages,
}

impl Saved {
    pub fn reached_from(mut pointers: Vec<u64>, memory: &dyn Memory, queue: &Arc<dyn Queue>) -> Result<Saved> {
        let mut saved = Saved { queue: queue.clone(), pages: Pages::new() };
        while !pointers.is_empty() {
            pointers.sort_unstable();
            pointers.dedup();
            for range in memory.ranges_around(&std::mem::take(&mut pointers)) {
                if saved.pages.contains_key(&range.start) {
                    continue;
                }
                for address in range.clone().step_by(PAGE_BYTES) {
                    let page = saved.read(address, PAGE_BYTES.min((range.end - address) as usize))?;
                    let aligned = page.get(address.wrapping_neg() as usize % 8..).unwrap_or_default();
                    pointers.extend(words(aligned).filter(|word| ADDRESSES.contains(word)));
                    saved.pages.insert(address, page);
                }
            }
        }
        Ok(saved)
    }

    pub fn bytes(&self) -> u64 {
        self.pages.values().map(|page| page.len() as u64).sum()
    }

    /// Waits for the queue.
    pub fn changes(&self) -> Result<Changes> {
        let mut changes = Pages::new();
        self.queue.synchronize()?;
        for (&address, before) in &self.pages {
            let now = self.read(address, before.len())?;
            changes.extend((now != *before).then_some((address, now)));
        }
        Ok(Changes(changes))
    }

    /// Undoes `changes`.
    pub fn put_back(&self, changes: &Changes) -> Result<()> {
        changes.0.keys().try_for_each(|address| self.write(*address, &self.pages[address]))
    }

    /// Makes `changes` to memory that is as it was saved.
    pub fn redo(&self, changes: &Changes) -> Result<()> {
        changes.0.iter().try_for_each(|(&address, page)| self.write(address, page))
    }

    pub fn changed_bytes(&self, changes: &Changes) -> u64 {
        changes.0.iter().map(|(address, now)| unequal(now, &self.pages[address]).count() as u64).sum()
    }

    /// Describes how two runs' results differ, if they do outside `ignored`, which is sorted.
    pub fn difference(&self, got: &Changes, wanted: &Changes, ignored: &[Range<u64>]) -> Option<String> {
        let pages = self.pages.iter().map(|(address, before)| {
            (address, got.0.get(address).unwrap_or(before), wanted.0.get(address).unwrap_or(before))
        });
        let bytes = pages.filter(|(_, got, wanted)| got != wanted).flat_map(|(address, got, wanted)| {
            unequal(got, wanted).map(move |at| (address + at as u64, got[at], wanted[at]))
        });
        let is_ignored =
            |at: u64| ignored.get(ignored.partition_point(|it| it.end <= at)).is_some_and(|it| it.start <= at);
        let mut bytes = bytes.filter(|&(address, ..)| !is_ignored(address));
        let (address, got, wanted) = bytes.next()?;
        Some(format!("{} bytes, first at {address:#x}, with {got:#04x} for {wanted:#04x}", 1 + bytes.count()))
    }

    fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut page = Vec::new();
        page.try_reserve_exact(length).map_err(|error| Error::OutOfMemory(error.to_string()))?;
        page.resize(length, 0);
        self.copy(page.as_mut_ptr() as u64, address, length).map(|()| page)
    }

    fn write(&self, address: u64, page: &[u8]) -> Result<()> {
        self.copy(address, page.as_ptr() as u64, page.len())
    }

    fn copy(&self, to: u64, from: u64, length: usize) -> Result<()> {
        let copy = Work::Copy(Transfer::linear(to, from, length as u64));
        // SAFETY: one side is the caller's page and the other is live memory, and the wait ends the page's borrow.
        unsafe { self.queue.submit(&copy) }.and(self.queue.synchronize())
    }
}

fn unequal(one: &[u8], other: &[u8]) -> impl Iterator<Item = usize> {
    (0..one.len()).filter(|&at| one[at] != other[at])
}
