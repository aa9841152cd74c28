//! What a point in a stream comes after.
//!
//! Items are numbered in one sequence for all streams, so what was learnt of a closed one says nothing of the next that
//! gets its slot.

use smallvec::SmallVec;

/// A point in a stream, such as an event's record. The default is one that waits for nothing.
#[derive(Clone, Default, Debug)]
pub struct Moment {
    pub(super) after: SmallVec<[After; 3]>,
    /// It may come after anything at all.
    pub(super) is_unknown: bool,
}

/// The two differ when threads race, or when it is known only what a stream waited for later.
#[derive(Clone, Copy, Default, Debug)]
pub(super) struct After {
    pub slot: usize,
    /// It waits for that stream's items up to this one.
    pub surely: u64,
    /// It waits for none past this.
    pub perhaps: u64,
}

impl Moment {
    /// That of an event which something else than a stream records.
    pub fn unknown() -> Moment {
        Moment { is_unknown: true, ..Moment::default() }
    }

    pub fn is_nothing(&self) -> bool {
        self.after.is_empty() && !self.is_unknown
    }

    /// Makes it wait for another moment too.
    pub(super) fn include(&mut self, other: &Moment) {
        other.after.iter().for_each(|&after| self.add(after));
        self.is_unknown |= other.is_unknown;
    }

    pub(super) fn add(&mut self, new: After) {
        match self.after.iter_mut().find(|old| old.slot == new.slot) {
            Some(old) => (old.surely, old.perhaps) = (old.surely.max(new.surely), old.perhaps.max(new.perhaps)),
            None => self.after.push(new),
        }
    }

    pub(super) fn surely(&self, slot: usize) -> u64 {
        self.after.iter().find(|after| after.slot == slot).map_or(0, |after| after.surely)
    }
}
