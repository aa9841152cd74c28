//! All the streams of a ledger, under its lock.

use super::clock::After;
use super::entry::{Entry, Guard, Hazard};
use super::newcomer::Wait;
use super::residents::{Kind, Residents};
use super::{Conduct, Home, Item, Kin, Moment, Port, Solo, Touches};
use crate::Engine;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::Ordering::*;
use std::sync::{Arc, Weak};

/// The place of an item that may be any of its stream's.
pub const SOMEWHERE: u64 = u64::MAX;

/// No more unread work than this is remembered between two launches.
const MOST_UNREAD: usize = 1024;

#[derive(Default)]
pub struct Book {
    pub entries: Vec<Option<Entry>>,
    free: Vec<usize>,
    /// The slots whose streams may have work in flight.
    pub busy: Vec<usize>,
    /// The place of the latest item.
    now: u64,
    /// The memory that something unseen can reach.
    pub shared: Vec<Range<u64>>,
    pub unknown_call: Option<Arc<str>>,
    pub has_peers: bool,
    pub is_blind: bool,
    /// That of some plan, with which to find what kernels touch.
    pub engine: Weak<Engine>,
    pub solo: Arc<Solo>,
    pub residents: Residents,
    /// Once a graph has been launched, the unread work that has been submitted since the last.
    pub unread: Option<Vec<Arc<Conduct>>>,
}

/// An item that is about to be entered.
pub struct Arrival {
    pub slot: usize,
    /// What it will wait for on other streams.
    pub after: Moment,
}

impl std::ops::Index<usize> for Book {
    type Output = Entry;

    fn index(&self, slot: usize) -> &Entry {
        self.entries[slot].as_ref().expect("the slot is in use")
    }
}

impl std::ops::IndexMut<usize> for Book {
    fn index_mut(&mut self, slot: usize) -> &mut Entry {
        self.entries[slot].as_mut().expect("the slot is in use")
    }
}

impl Book {
    pub fn open(&mut self, port: Arc<Port>, home: Home, kin: Kin) -> usize {
        for slot in Vec::from_iter(self.busy.iter().copied().filter(|&slot| self[slot].is_closed)) {
            self.ask(slot);
        }
        let slot = self.free.pop().unwrap_or(self.entries.len());
        self.entries.resize_with(self.entries.len().max(slot + 1), || None);
        self.entries[slot] = Some(Entry::new(port, home, kin, self.now));
        slot
    }

    /// Gives the stream's entry, unless it has work in flight.
    pub fn close(&mut self, slot: usize) -> Option<Entry> {
        self.forget_solo(slot);
        self[slot].is_closed = true;
        self.tidy(slot)
    }

    pub fn abandon(&mut self, context: usize) {
        self.suspend();
        self.evict();
        for slot in Vec::from_iter(self.busy.iter().copied().filter(|&slot| self[slot].home.context == context)) {
            self.retire_to(slot, self[slot].given);
        }
    }

    fn tidy(&mut self, slot: usize) -> Option<Entry> {
        if !self[slot].is_busy() {
            self.busy.retain(|&busy| busy != slot);
        }
        self.entries[slot].take_if(|entry| entry.is_closed && !entry.is_busy()).inspect(|_| self.free.push(slot))
    }

    pub fn retire_to(&mut self, slot: usize, place: u64) {
        if let Some(entry) = self.entries[slot].as_mut().filter(|entry| place > entry.done) {
            entry.retire(place);
            self.tidy(slot);
        }
    }

    pub fn retire(&mut self, moment: &Moment) {
        moment.after.iter().for_each(|after| self.retire_to(after.slot, after.surely));
    }

    /// Asks a busy stream how far it has come, and says whether that was news.
    pub fn ask(&mut self, slot: usize) -> bool {
        let Some(entry) = self.entries[slot].as_ref().filter(|it| it.is_busy() && it.submitting() == 0) else {
            return false;
        };
        let (place, done) = (entry.port.line.progress(entry.given), entry.done);
        match place == entry.given {
            true => self.retire(&self.moment(slot, None)),
            false => self.retire_to(slot, place),
        }
        place > done
    }

    /// The end of a stream's items. The caller may have a ticket for the one at `own`, which it has submitted.
    pub fn moment(&self, slot: usize, own: Option<u64>) -> Moment {
        let (entry, mut moment) = (&self[slot], self[slot].after.clone());
        let is_racing = entry.submitting() > u32::from(own.is_some()) || own.is_some_and(|own| own != entry.given);
        moment.after.iter_mut().filter(|_| is_racing).for_each(|after| after.surely = 0);
        moment.after.push(After { slot, surely: if is_racing { 0 } else { entry.given }, perhaps: entry.given });
        moment
    }

    /// The end of an earlier item. Of what that waited for, it is known only that the stream's latest waits for it too.
    pub fn earlier_moment(&self, slot: usize, place: u64) -> Moment {
        let Some(entry) = self.entries[slot].as_ref().filter(|entry| place > entry.done) else {
            return Moment::default();
        };
        let mut moment = entry.after.clone();
        moment.after.iter_mut().filter(|_| place != entry.given).for_each(|after| after.surely = 0);
        moment.after.push(After {
            slot,
            surely: if place == SOMEWHERE { 0 } else { place },
            perhaps: place.min(entry.given),
        });
        moment
    }

    /// A stream's next item, which waits for its kin and for `after` too.
    pub fn arrive(&self, slot: usize, after: Option<&Moment>) -> Arrival {
        let mut arrival = Arrival { slot, after: Moment::default() };
        self.follow(&mut arrival, &self[slot].after);
        // Some of those waits may be another thread's, and not yet made.
        arrival.after.after.iter_mut().filter(|_| self[slot].submitting() > 0).for_each(|after| after.surely = 0);
        let leader = self[slot].kin.leader();
        let leads = |other: &Entry| Some(other.kin) == leader && other.home.context == self[slot].home.context;
        for &other in self.busy.iter().filter(|&&other| leads(&self[other])) {
            self.follow(&mut arrival, &self.moment(other, None));
        }
        after.into_iter().for_each(|moment| self.follow(&mut arrival, moment));
        arrival
    }

    fn follow(&self, arrival: &mut Arrival, moment: &Moment) {
        let is_in_flight = |it: &&After| self.entries[it.slot].as_ref().is_some_and(|entry| it.perhaps > entry.done);
        let others = moment.after.iter().filter(|it| it.slot != arrival.slot).filter(is_in_flight);
        others.for_each(|&after| arrival.after.add(after));
    }

    /// Whether every stream that the program has is ordered with this one. There is always a default one.
    pub fn is_alone(&self, slot: usize) -> bool {
        let Some(leader) = self[slot].kin.leader() else { return false };
        let is_ordered = |other: &Entry| other.is_closed || [leader, Kin::Private].contains(&other.kin);
        self.entries.iter().enumerate().all(|(index, other)| index == slot || other.as_ref().is_none_or(is_ordered))
    }

    pub fn is_near(&self, slot: usize, other: usize) -> bool {
        self.has_peers || self[slot].home.device == self[other].home.device
    }

    /// The items that may hold up one on `slot` that waits for `after`, each with its stream.
    pub fn hazards_ahead(&self, slot: usize, after: &Moment) -> impl Iterator<Item = (usize, &Hazard)> {
        let others = after.after.iter().map(|after| (after.slot, after.perhaps));
        std::iter::once((slot, u64::MAX)).chain(others).flat_map(move |(slot, place)| {
            let hazards = self.entries[slot].iter().flat_map(|entry| entry.hazards.values());
            hazards.filter(move |it| it.first <= place && !it.conduct.is_harmless()).map(move |hazard| (slot, hazard))
        })
    }

    pub fn is_launching(&self) -> bool {
        self.busy.iter().any(|&slot| self[slot].is_launching())
    }

    /// Whether entering the item might need the end of such a launch.
    pub fn concerns_a_launch(&self, slot: usize, item: &Item) -> bool {
        let may_watch = |&other: &usize| {
            let conflicts = |guard: &Guard| item.touches.conflict(&guard.exposure.reordered, self.is_near(slot, other));
            self[other].is_launching() && self[other].guards.iter().any(conflicts)
        };
        item.conduct.is_some_and(|conduct| !conduct.is_harmless())
            || item.after.is_some()
            || self.busy.iter().any(|&other| !self[other].hazards.is_empty() || may_watch(&other))
    }

    /// The launches that a newcomer must wait for. One with no arrival is outside all streams.
    pub fn make_way(&mut self, mut arrival: Option<&mut Arrival>, touches: &Touches) -> Vec<Wait> {
        let (mut waits, slot) = (Vec::new(), arrival.as_ref().map(|arrival| arrival.slot));
        if matches!(touches, Touches::Nothing) {
            return waits;
        }
        let guarded = self.busy.iter().copied().filter(|&other| Some(other) != slot && !self[other].guards.is_empty());
        for other in SmallVec::<[usize; 4]>::from_iter(guarded) {
            let Some(entry) = &self.entries[other] else { continue };
            let followed = arrival.as_ref().map_or(0, |arrival| arrival.after.surely(other));
            let is_near = slot.is_none_or(|slot| self.is_near(slot, other));
            let is_seen =
                |guard: &&Guard| guard.place > followed && touches.conflict(&guard.exposure.reordered, is_near);
            if !entry.guards.iter().any(|guard| is_seen(&guard)) {
                continue;
            }
            slot.into_iter().for_each(|slot| self.look_closer(slot));
            self.ask(other);
            let Some(entry) = &mut self.entries[other] else { continue };
            entry.mark();
            let (mut latest, mut perhaps) = (0, None);
            for guard in entry.guards.iter().filter(is_seen) {
                guard.launches.disturb();
                let Some(wait) = Wait::for_end_of(guard) else { continue };
                waits.push(wait);
                match guard.is_doubtful {
                    true => perhaps = Some(SOMEWHERE),
                    false => latest = latest.max(guard.place),
                }
            }
            for place in [latest].into_iter().chain(perhaps) {
                arrival.iter_mut().for_each(|arrival| self.follow(arrival, &self.earlier_moment(other, place)));
            }
        }
        waits
    }

    /// Has a stream's later kernels described, so that they may be found to touch less.
    pub fn look_closer(&self, slot: usize) {
        self[slot].port.engine.get_or_init(|| self.engine.clone());
    }

    pub fn mark_all(&mut self) {
        for &slot in &self.busy {
            self.entries[slot].iter_mut().for_each(Entry::mark);
        }
    }

    /// Gives a stream one more item.
    pub fn advance(&mut self, slot: usize) {
        self.now += 1;
        if !self[slot].is_busy() {
            self.busy.push(slot);
        }
        self[slot].given = self.now;
    }

    /// Adds an item, and says whether it or anything ahead of it may block.
    pub fn enter(&mut self, Arrival { slot, after }: Arrival, item: Item) -> bool {
        self.advance(slot);
        let entry = &mut self[slot];
        entry.after = after;
        entry.port.submitting.fetch_add(1, Relaxed);
        entry.add_touches(item.touches);
        let outside = item.after.filter(|moment| moment.is_unknown).map(|_| Conduct::wait());
        for hazard in item.conduct.filter(|it| !it.is_harmless()).into_iter().chain(outside) {
            self[slot].add_hazard(hazard);
            self.evict_unless(Kind::Hazards);
            let unread = self.unread.as_mut().filter(|unread| hazard.is_unread() && unread.len() < MOST_UNREAD);
            unread.into_iter().for_each(|unread| unread.push(hazard.clone()));
        }
        let may_block = self.hazards_ahead(slot, &self[slot].after).next().is_some();
        // A mark on the default stream waits for others too, so it is not enough to mark this stream's.
        if may_block {
            self.mark_all();
        }
        may_block
    }
}
