//! The decision at a launch: whether its plan may reorder.

use super::book::{Arrival, Book};
use super::conduct::{PROBATION, Unread};
use super::entry::Guard;
use super::touches::meets;
use super::{Blocking, Conduct, Item, Locked, Ticket, Touches, Track, await_launches_for};
use crate::Engine;
use kernweld_compiler::Exposure;
use kernweld_device::Queue;
use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

/// Recording an event after every launch would slow small graphs. So only this many launches, from the first and from each
/// newcomer, are marked at once. A newcomer to another may also wait for later work on its stream, if that cannot block.
const MARKED_AT_ONCE: u32 = 64;

/// Why a launch kept its order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Something in the graph or ahead of it, by name.
    Blocker(Arc<str>),
    Unordered,
    Newcomers,
    Shared,
    UnknownCall(Arc<str>),
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Cause::Blocker(name) => {
                write!(out, "something in it or ahead of it might block: {}", crate::demangled(name))
            }
            Cause::Unordered => out.write_str("work in flight on another stream may touch its memory"),
            Cause::Newcomers => out.write_str("work on another stream had just come to touch its memory"),
            Cause::Shared => out.write_str("another process or device can reach its memory"),
            Cause::UnknownCall(name) => write!(out, "the program called {name}, whose effects are not known"),
        }
    }
}

/// What the ledger keeps of one executable. The numbers change only under its lock.
pub struct Launches {
    pub conduct: Arc<Conduct>,
    /// The stream and the place of the latest, which the next waits for.
    previous: (AtomicUsize, AtomicU64),
    /// How many could have reordered since the first, or since the last newcomer.
    calm: AtomicU32,
    was_disturbed: AtomicBool,
    /// A newcomer has given up waiting for one.
    pub(super) has_blocked: AtomicBool,
}

impl Launches {
    pub fn new() -> Arc<Launches> {
        let (previous, calm, was_disturbed, has_blocked) = Default::default();
        Arc::new(Launches { conduct: Conduct::of_graph(), previous, calm, was_disturbed, has_blocked })
    }

    pub(super) fn disturb(&self) {
        self.calm.store(0, Relaxed);
        self.was_disturbed.store(true, Relaxed);
    }
}

/// A plan that a launch could run.
pub(crate) struct Offer<'a> {
    pub exposure: &'a Arc<Exposure>,
    pub engine: &'a Arc<Engine>,
    pub queue: &'a Arc<dyn Queue>,
    /// If not, the launch is to keep its order anyway.
    pub is_wanted: bool,
}

/// One launch of an executable. It is to be decided before anything is submitted, and dropped when all has been.
pub struct Admission<'a> {
    track: &'a Track,
    launches: &'a Arc<Launches>,
    decided: OnceCell<Decided<'a>>,
}

struct Decided<'a> {
    _ticket: Ticket<'a>,
    refusal: Option<Cause>,
    is_reordered: bool,
}

impl<'a> Admission<'a> {
    pub fn new(track: &'a Track, launches: &'a Arc<Launches>) -> Admission<'a> {
        Admission { track, launches, decided: OnceCell::new() }
    }

    /// Enters a launch that has no plan but the plain one, unless it has been decided.
    pub fn keep_order(&self) {
        self.decided.get_or_init(|| self.enter_in_order(Touches::Anything));
    }

    /// Why the launch may not run a plan that reorders, if it may not. An earlier decision stands.
    pub(crate) fn refusal(&self, offer: Offer) -> Option<&Cause> {
        let decide = || match offer.exposure.reorders() {
            true => self.decide(&offer),
            false => self.enter_in_order(Touches::Listed(offer.exposure.clone())),
        };
        self.decided.get_or_init(decide).refusal.as_ref()
    }

    fn item(&self, touches: Touches) -> Item<'a> {
        Item { touches, conduct: Some(&self.launches.conduct), after: None }
    }

    /// A launch waits for the one before it, on whichever stream that was.
    fn arrive(&self, book: &mut Locked, item: &Item) -> Arrival {
        await_launches_for(book, self.track.slot, item);
        let (slot, place) = (self.launches.previous.0.load(Relaxed), self.launches.previous.1.load(Relaxed));
        let previous = (slot != self.track.slot && place > 0).then(|| book.earlier_moment(slot, place));
        book.arrive(self.track.slot, previous.as_ref())
    }

    fn note_entered(&self, book: &Book) {
        self.launches.previous.0.store(self.track.slot, Relaxed);
        self.launches.previous.1.store(book[self.track.slot].given, Relaxed);
    }

    fn enter_in_order(&self, touches: Touches) -> Decided<'a> {
        let (item, mut book) = (self.item(touches), self.track.ledger.0.lock());
        let arrival = self.arrive(&mut book, &item);
        let ticket = self.track.enter(book, arrival, item, |book| self.note_entered(book));
        Decided { _ticket: ticket, refusal: None, is_reordered: false }
    }

    fn decide(&self, offer: &Offer) -> Decided<'a> {
        let (item, mut book) = (self.item(Touches::Listed(offer.exposure.clone())), self.track.ledger.0.lock());
        if book.is_blind {
            drop(book);
            return self.enter_in_order(item.touches);
        }
        if book.engine.strong_count() == 0 {
            book.engine = Arc::downgrade(offer.engine);
        }
        let (arrival, verdict) = loop {
            let (arrival, mut unread) = (self.arrive(&mut book, &item), Unread::default());
            let verdict = self.judge(&mut book, &arrival, offer.exposure, &mut unread);
            if unread.is_empty() {
                break (arrival, verdict);
            }
            Locked::unlocked(&mut book, || unread.read(offer.engine));
        };
        let (is_reordered, is_doubtful) = (offer.is_wanted && verdict.is_ok(), verdict == Ok(Blocking::Unlikely));
        let ticket = self.track.enter(book, arrival, item, |book| {
            self.note_entered(book);
            self.launches.calm.store(self.launches.calm.load(Relaxed).saturating_add(1), Relaxed);
            let entry = &mut book[self.track.slot];
            let (launches, exposure) = (self.launches.clone(), offer.exposure.clone());
            entry.add_guard(Guard { launches, is_reordered, place: entry.given, exposure, is_doubtful, end: None });
            entry.marker.get_or_insert_with(|| (offer.engine.device.clone(), offer.queue.clone()));
            entry.port.launching.fetch_add(u32::from(is_reordered), Relaxed);
        });
        Decided { _ticket: ticket, refusal: verdict.err(), is_reordered }
    }

    /// How likely the launch is to be blocked, if it may reorder.
    fn judge(&self, book: &mut Book, at: &Arrival, plan: &Exposure, unread: &mut Unread) -> Result<Blocking, Cause> {
        let Launches { conduct, calm, was_disturbed, has_blocked, .. } = &**self.launches;
        if let Some(call) = &book.unknown_call {
            return Err(Cause::UnknownCall(call.clone()));
        }
        if book.shared.iter().any(|range| meets(&plan.reordered.reads, range)) {
            return Err(Cause::Shared);
        }
        let is_alone = book.is_alone(at.slot);
        let own = conduct.judge(is_alone, unread);
        if own == Blocking::Likely {
            return Err(Cause::Blocker(conduct.culprit()));
        }
        let blocking = own.max(blocking_ahead(book, at, is_alone, unread)?);
        check_for_watchers(book, at, plan)?;
        let is_calm = calm.load(Relaxed) >= PROBATION;
        if !is_calm && was_disturbed.load(Relaxed) {
            return Err(Cause::Newcomers);
        }
        if blocking == Blocking::Unlikely && (!is_calm && !is_alone || has_blocked.load(Relaxed)) {
            let ahead = book.hazards_ahead(at.slot, &at.after).map(|(_, hazard)| &hazard.conduct).next();
            return Err(Cause::Blocker(ahead.filter(|_| own == Blocking::Never).unwrap_or(conduct).culprit()));
        }
        Ok(blocking)
    }
}

/// How likely the work ahead of an arrival is to block, unless it is too likely.
fn blocking_ahead(book: &mut Book, at: &Arrival, is_alone: bool, unread: &mut Unread) -> Result<Blocking, Cause> {
    loop {
        let hazards = book.hazards_ahead(at.slot, &at.after);
        let worst =
            hazards.map(|(slot, hazard)| (hazard.conduct.judge(is_alone, unread), slot, hazard)).max_by_key(|it| it.0);
        let (slot, culprit) = match worst {
            Some((Blocking::Likely, slot, hazard)) => (slot, hazard.conduct.culprit()),
            other => return Ok(other.map_or(Blocking::Never, |(blocking, ..)| blocking)),
        };
        if !book.ask(slot) {
            return Err(Cause::Blocker(culprit));
        }
    }
}

fn check_for_watchers(book: &mut Book, at: &Arrival, plan: &Exposure) -> Result<(), Cause> {
    let watches = |book: &Book, other: usize| {
        other != at.slot && book[other].may_watch(at.after.surely(other), &plan.reordered, book.is_near(at.slot, other))
    };
    while let Some(&other) = book.busy.iter().find(|&&other| watches(book, other)) {
        if !book.ask(other) {
            book.look_closer(other);
            return Err(Cause::Unordered);
        }
    }
    Ok(())
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        if self.decided.get().is_some_and(|decided| decided.is_reordered) {
            let Track { ledger, slot, port } = self.track;
            if self.launches.calm.load(Relaxed) <= MARKED_AT_ONCE || !port.line.stays_reachable() {
                ledger.0.lock()[*slot].mark();
            }
            port.launching.fetch_sub(1, Release);
        }
    }
}
