//! Lets a program that keeps to one stream submit without the ledger's lock.
//!
//! A stream that has long been the only busy one is *solo*. An item that would tell the ledger nothing new then only counts
//! itself here. Whoever next takes the lock enters one item for all those, with the worst that they can have been: it
//! touches everything, and holds each *resident* launch or kernel. Those are the ones that were given a [`Pass`].
//!
//! An item counts itself and then looks whether it may; the ledger forbids that and then looks at the count. So one of the
//! two always sees the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

/// The fields of the count: the items that are being submitted, of three kinds, and above them all that have begun.
pub(super) const PLAIN: u64 = 1;
pub(super) const LAUNCH: u64 = 1 << 11;
pub(super) const ENTERED: u64 = 1 << 22;
const BEGUN: u64 = 1 << 32;

/// Leave to skip the ledger, for as long as its residents stay.
#[derive(Clone, Copy, PartialEq)]
pub struct Pass(pub(super) u64);

impl Pass {
    pub const NONE: Pass = Pass(u64::MAX);
}

#[derive(Default)]
pub struct Solo {
    /// That of the stream, or zero.
    pub(super) key: AtomicUsize,
    pub(super) context: AtomicUsize,
    /// What the present residents' passes say.
    pub(super) pass: AtomicU64,
    count: AtomicU64,
    /// How many items had begun when the stream was last seen to finish them all.
    finished: AtomicU32,
}

/// To be held until its item has been submitted.
pub struct SoloTicket<'a>(&'a Solo, u64);

/// Taken before a wait or a query.
pub struct Sighting<'a>(&'a Solo, Option<u32>);

impl Solo {
    /// For an item that cannot block, or else has a pass. `None` if it must be entered in the ledger.
    #[inline]
    pub fn begin(&self, key: usize, pass: Option<Pass>) -> Option<SoloTicket<'_>> {
        self.begin_as(PLAIN, key, pass)
    }

    #[inline]
    pub(super) fn begin_as(&self, kind: u64, key: usize, pass: Option<Pass>) -> Option<SoloTicket<'_>> {
        let may = || key != 0 && self.key.load(SeqCst) == key && pass.is_none_or(|it| it.0 == self.pass.load(SeqCst));
        may().then(|| self.count_in(kind)).filter(|_| may())
    }

    #[inline]
    pub(super) fn count_in(&self, kind: u64) -> SoloTicket<'_> {
        self.count.fetch_add(BEGUN | kind, SeqCst);
        SoloTicket(self, kind)
    }

    /// `None` unless this stream is solo.
    #[inline]
    pub fn sight(&self, key: usize) -> Option<Sighting<'_>> {
        self.sight_if(|solo| key != 0 && solo == key)
    }

    /// `None` unless some stream of this context is solo, and so has all its work.
    #[inline]
    pub fn sight_context(&self, context: usize) -> Option<Sighting<'_>> {
        self.sight_if(|solo| solo != 0 && self.context.load(Relaxed) == context)
    }

    /// A stream becomes solo by an item that counts itself, so a sighting cannot be taken for another's.
    #[inline]
    fn sight_if(&self, is_solo: impl FnOnce(usize) -> bool) -> Option<Sighting<'_>> {
        let count = self.count.load(Acquire);
        is_solo(self.key.load(Acquire)).then_some(Sighting(self, (count as u32 == 0).then_some((count / BEGUN) as u32)))
    }

    /// How many items have begun, and whether all of them have finished.
    pub(super) fn progress(&self) -> (u32, bool) {
        let begun = (self.count.load(SeqCst) / BEGUN) as u32;
        (begun, self.finished.load(Acquire) == begun)
    }

    /// How many items that the ledger has not entered are being submitted, and how many of those reorder.
    pub(super) fn submitting(&self) -> (u32, u32) {
        let count = self.count.load(Acquire);
        let (plain, launches) = ((count % LAUNCH) as u32, (count % ENTERED / LAUNCH) as u32);
        (plain + launches, launches)
    }
}

impl Drop for SoloTicket<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.count.fetch_sub(self.1, Release);
    }
}

impl Sighting<'_> {
    /// The wait has ended, or the query has found the stream idle.
    #[inline]
    pub fn finished(self) {
        if let Some(begun) = self.1 {
            self.0.finished.store(begun, Release);
        }
    }
}
