//! The ledger's side of a solo stream: who is solo, and what may have been submitted unseen.

use super::book::Book;
use super::entry::Guard;
use super::solo::{ENTERED, Pass, Solo, SoloTicket};
use super::{Conduct, Touches};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// A stream becomes solo once it has been given this many items in a row.
const STREAK: u32 = 16;

const MOST_GUARDS: usize = 256;
const MOST_HAZARDS: usize = 1024;

/// A kernel that may block must not be submitted unseen after a launch whose end is not marked. So all residents are of one kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Executables that cannot block.
    Launches,
    /// Work whose code has not been read.
    Hazards,
}

#[derive(Default)]
pub struct Residents {
    /// The stream that is solo, or last was.
    slot: Option<usize>,
    guards: Vec<Guard>,
    hazards: Vec<Arc<Conduct>>,
    kind: Option<Kind>,
    /// How many of its items the ledger has accounted for.
    accounted: u32,
    /// The stream of the latest items, and how many it has had in a row.
    streak: (usize, u32),
}

impl Book {
    /// Enters what the solo stream has been given unseen.
    #[inline]
    pub fn catch_up(&mut self) {
        let Some(slot) = self.residents.slot else { return };
        let (begun, has_finished) = self.solo.progress();
        if std::mem::replace(&mut self.residents.accounted, begun) != begun && !has_finished {
            self.advance(slot);
            let Book { entries, residents, .. } = self;
            let entry = entries[slot].as_mut().expect("a solo stream has an entry");
            entry.add_touches(Touches::writing(0..u64::MAX));
            residents.hazards.iter().filter(|it| !it.is_harmless()).for_each(|it| entry.add_hazard(it));
            residents.guards.iter().for_each(|guard| entry.add_guard(Guard { place: entry.given, ..guard.clone() }));
        } else if has_finished {
            self.retire_to(slot, self[slot].given);
        }
    }

    /// From here until a stream is solo again, every item is entered.
    pub fn suspend(&mut self) {
        if self.solo.key.load(Relaxed) != 0 {
            self.solo.key.store(0, SeqCst);
        }
        self.catch_up();
    }

    /// Before a stream's slot is given up.
    pub fn forget_solo(&mut self, slot: usize) {
        self.suspend();
        if self.residents.slot.take_if(|solo| *solo == slot).is_some() {
            self[slot].solo = None;
            self.evict();
        }
    }

    /// Ends every pass. No stream is solo.
    pub fn evict(&mut self) {
        if self.residents.kind.take().is_some() {
            self.solo.pass.fetch_add(1, SeqCst);
            self.residents.guards.clear();
            self.residents.hazards.clear();
        }
    }

    pub fn evict_unless(&mut self, kind: Kind) {
        if self.residents.kind != Some(kind) {
            self.evict();
        }
    }

    /// Counts an item that has just been entered, and says whether its stream may be solo.
    pub fn may_be_solo(&mut self, slot: usize) -> bool {
        let (last, streak) = self.residents.streak;
        let streak = if last == slot { streak.wrapping_add(1) } else { 1 };
        self.residents.streak = (slot, streak);
        if streak.is_multiple_of(STREAK) && self.busy.len() > 1 {
            Vec::from_iter(self.busy.iter().copied().filter(|&it| it != slot))
                .into_iter()
                .for_each(|it| _ = self.ask(it));
        }
        let is_free = self.residents.slot == Some(slot) || self.solo.submitting().0 == 0;
        let port = &self[slot].port;
        let may = streak >= STREAK
            && is_free
            && self.busy.len() == 1
            && port.key != 0
            && port.submitting.load(Relaxed) == 1
            && port.line.stays_reachable();
        if !may {
            self.evict();
        } else if let before = self.residents.slot.replace(slot)
            && before != Some(slot)
        {
            before.into_iter().for_each(|before| self[before].solo = None);
            self[slot].solo = Some(self.solo.clone());
            self.evict();
        }
        may
    }

    /// Counts an entered item if its stream is solo or last was, so that no sighting misses it.
    pub fn count_entered<'a>(&mut self, solo: &'a Solo, slot: usize) -> Option<SoloTicket<'a>> {
        (self.residents.slot == Some(slot)).then(|| {
            self.residents.accounted = self.residents.accounted.wrapping_add(1);
            solo.count_in(ENTERED)
        })
    }

    pub fn make_solo(&mut self, slot: usize) {
        self.solo.context.store(self[slot].home.context, Relaxed);
        self.solo.key.store(self[slot].port.key, SeqCst);
    }

    fn house(&mut self, kind: Kind) -> Pass {
        let Residents { guards, hazards, .. } = &self.residents;
        if guards.len() >= MOST_GUARDS || hazards.len() >= MOST_HAZARDS {
            self.evict();
        }
        self.evict_unless(kind);
        self.residents.kind = Some(kind);
        Pass(self.solo.pass.load(Relaxed))
    }

    pub fn house_hazard(&mut self, conduct: &Arc<Conduct>) -> Pass {
        let pass = self.house(Kind::Hazards);
        if conduct.pass.swap(pass.0, Relaxed) != pass.0 {
            self.residents.hazards.push(conduct.clone());
        }
        pass
    }

    /// With its guard, if it has a plan that reorders.
    pub fn house_launch(&mut self, guard: Option<Guard>) -> Pass {
        let (pass, guards) = (self.house(Kind::Launches), &mut self.residents.guards);
        guards.extend(
            guard.filter(|new| !guards.iter().any(|old| old.is_like(new) && Arc::ptr_eq(&old.exposure, &new.exposure))),
        );
        pass
    }
}
