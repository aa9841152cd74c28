//! The decision at a launch: whether its plan may reorder.

use super::book::{Arrival, Book, SOMEWHERE};
use super::conduct::{PROBATION, Unread};
use super::entry::Guard;
use super::residents::Kind;
use super::solo::LAUNCH;
use super::touches::meets;
use super::{
    Blocking, Conduct, Item, Ledger, Locked, Moment, Pass, Solo, SoloTicket, Ticket, Touches, Track, await_launches_for,
};
use crate::Engine;
use kernweld_compiler::Exposure;
use kernweld_device::Queue;
use std::cell::{Cell, OnceCell};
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
    /// A newcomer has waited so long for one that it may have been waiting in turn.
    pub(super) has_blocked: AtomicBool,
    /// For launches that no executable of ours makes.
    pass: AtomicU64,
}

impl Launches {
    pub fn new() -> Arc<Launches> {
        let (previous, calm, was_disturbed, has_blocked) = Default::default();
        Arc::new(Launches {
            conduct: Conduct::of_graph(),
            previous,
            calm,
            was_disturbed,
            has_blocked,
            pass: Pass::NONE.0.into(),
        })
    }

    /// Lets `include` add to its conduct, after an update.
    #[inline]
    pub fn change(&self, ledger: &Ledger, include: impl FnOnce(&Conduct)) {
        let was_harmless = self.conduct.is_harmless();
        include(&self.conduct);
        if was_harmless && !self.conduct.is_harmless() {
            ledger.end_passes();
        }
    }

    pub(super) fn disturb(&self) {
        self.calm.store(0, Relaxed);
        self.was_disturbed.store(true, Relaxed);
    }
}

/// What lets an executable's launches skip the ledger, and the address of the exposure that it holds for.
pub(crate) type Season = Cell<(Pass, usize)>;

/// What a launch could run.
pub(crate) struct Offer<'a> {
    /// `None` if there is no plan but the plain one.
    pub exposure: Option<&'a Arc<Exposure>>,
    pub engine: &'a Arc<Engine>,
    pub queue: &'a Arc<dyn Queue>,
    /// If not, the launch is to keep its order anyway.
    pub is_wanted: bool,
    pub season: &'a Season,
}

/// A launch's stream and its executable.
pub type Parties<'a> = (&'a Track, &'a Arc<Launches>);

/// One launch of an executable. It is to be decided before anything is submitted, and dropped when all has been.
pub struct Admission<'a> {
    solo: &'a Solo,
    key: usize,
    find: &'a dyn Fn() -> Option<Parties<'a>>,
    decided: OnceCell<Decided<'a>>,
}

enum Decided<'a> {
    Skipped { _ticket: Option<SoloTicket<'a>> },
    Entered { _ticket: Ticket<'a>, refusal: Option<Cause>, reordering: Option<Parties<'a>> },
}

impl<'a> Admission<'a> {
    /// `key` is the stream's. `find` is called only if the launch cannot skip the ledger, and gives `None` if it will fail.
    #[inline]
    pub fn new(ledger: &'a Ledger, key: usize, find: &'a dyn Fn() -> Option<Parties<'a>>) -> Admission<'a> {
        Admission { solo: &ledger.solo, key, find, decided: OnceCell::new() }
    }

    /// Enters a launch that no executable of ours makes, unless it has been decided.
    pub fn keep_order(&self) {
        self.decided.get_or_init(|| {
            let Some((track, launches)) = (self.find)() else { return Decided::Skipped { _ticket: None } };
            match self.solo.begin(self.key, Some(Pass(launches.pass.load(Relaxed)))) {
                Some(ticket) => Decided::Skipped { _ticket: Some(ticket) },
                None => Launch { track, launches }.enter_alone(),
            }
        });
    }

    /// Why the launch may not run a plan that reorders, if it may not. An earlier decision stands.
    #[inline]
    pub(crate) fn refusal(&self, offer: Offer) -> Option<&Cause> {
        let decided = self.decided.get_or_init(|| {
            let (pass, exposure) = offer.season.get();
            let skipped = (exposure == offer.address()).then(|| self.solo.begin_as(LAUNCH, self.key, Some(pass)));
            skipped.flatten().map_or_else(|| self.enter(&offer), |ticket| Decided::Skipped { _ticket: Some(ticket) })
        });
        if let Decided::Entered { refusal, .. } = decided { refusal.as_ref() } else { None }
    }

    fn enter(&self, offer: &Offer) -> Decided<'a> {
        (self.find)()
            .map_or(Decided::Skipped { _ticket: None }, |(track, launches)| Launch { track, launches }.decide(offer))
    }
}

impl Offer<'_> {
    /// That of the exposure of what it would run.
    #[inline]
    fn address(&self) -> usize {
        self.exposure.filter(|it| self.is_wanted && it.reorders()).map_or(0, |it| Arc::as_ptr(it).addr())
    }
}

/// A launch that goes through the ledger.
struct Launch<'a> {
    track: &'a Track,
    launches: &'a Arc<Launches>,
}

impl<'a> Launch<'a> {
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

    /// On a solo stream, later launches may come unseen.
    fn note_entered(&self, book: &Book, is_solo: bool) {
        self.launches.previous.0.store(self.track.slot, Relaxed);
        self.launches.previous.1.store(if is_solo { SOMEWHERE } else { book[self.track.slot].given }, Relaxed);
    }

    fn enter_alone(&self) -> Decided<'a> {
        let (item, mut book) = (self.item(Touches::Anything), self.track.ledger.lock());
        let (arrival, conduct) = (self.arrive(&mut book, &item), &self.launches.conduct);
        let ticket = self.track.enter(book, arrival, item, |book, is_solo| {
            self.note_entered(book, is_solo);
            if is_solo && (conduct.is_harmless() || conduct.is_unread()) {
                self.launches.pass.store(
                    if conduct.is_harmless() { book.house_launch(None) } else { book.house_hazard(conduct) }.0,
                    Relaxed,
                );
            }
        });
        Decided::Entered { _ticket: ticket, refusal: None, reordering: None }
    }

    fn decide(&self, offer: &Offer) -> Decided<'a> {
        let touches = offer.exposure.map_or(Touches::Anything, |exposure| Touches::Listed(exposure.clone()));
        let (item, mut book) = (self.item(touches), self.track.ledger.lock());
        self.read_ahead(&mut book, offer.engine);
        let plan = offer.exposure.filter(|exposure| exposure.reorders() && !book.is_blind);
        let (arrival, verdict) = loop {
            let (arrival, mut unread) = (self.arrive(&mut book, &item), Unread::default());
            let verdict = match plan {
                Some(plan) => self.judge(&mut book, &arrival, plan, &mut unread),
                // Reading it lets later launches skip the ledger.
                None if self.launches.conduct.is_well_used() => Ok(self.launches.conduct.judge(true, &mut unread)),
                None => Ok(Blocking::Never),
            };
            if unread.is_empty() {
                break (arrival, verdict);
            }
            Locked::unlocked(&mut book, || unread.read(offer.engine));
        };
        let is_reordered = plan.is_some() && offer.is_wanted && verdict.is_ok();
        book.evict_unless(Kind::Launches);
        let ticket = self.track.enter(book, arrival, item, |book, is_solo| {
            self.note_entered(book, is_solo);
            let guard = plan.map(|plan| self.guard(book, offer, plan, is_reordered, verdict == Ok(Blocking::ByRace)));
            let is_settled = guard.is_none() || is_reordered && self.launches.calm.load(Relaxed) > MARKED_AT_ONCE;
            if is_solo && is_settled && verdict == Ok(Blocking::Never) && self.launches.conduct.is_harmless() {
                offer.season.set((book.house_launch(guard), offer.address()));
            }
        });
        let reordering = is_reordered.then_some((self.track, self.launches));
        Decided::Entered { _ticket: ticket, refusal: verdict.err(), reordering }
    }

    /// Sets about reading its kernels and the work between launches, so that they are known by the time that there is a plan.
    fn read_ahead(&self, book: &mut Locked, engine: &Arc<Engine>) {
        if book.engine.strong_count() == 0 {
            book.engine = Arc::downgrade(engine);
        }
        let mut others = std::mem::take(book.unread.get_or_insert_default());
        others.retain(|other| !Arc::ptr_eq(other, &self.launches.conduct));
        others.append(&mut self.launches.conduct.take_slow_parts());
        let unread = Unread::among(others);
        if !unread.is_empty() {
            Locked::unlocked(book, || unread.read_soon(engine));
        }
    }

    fn guard(
        &self,
        book: &mut Book,
        offer: &Offer,
        plan: &Arc<Exposure>,
        is_reordered: bool,
        is_doubtful: bool,
    ) -> Guard {
        self.launches.calm.store(self.launches.calm.load(Relaxed).saturating_add(1), Relaxed);
        let (entry, launches, exposure) = (&mut book[self.track.slot], self.launches.clone(), plan.clone());
        let guard = Guard { launches, is_reordered, place: entry.given, exposure, is_doubtful, end: None };
        entry.add_guard(guard.clone());
        entry.marker.get_or_insert_with(|| (offer.engine.device.clone(), offer.queue.clone()));
        entry.port.launching.fetch_add(u32::from(is_reordered), Relaxed);
        guard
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
        let blocking = own.max(blocking_ahead(book, at, |it| it.judge(is_alone, unread))?);
        check_for_watchers(book, at, plan)?;
        let is_calm = calm.load(Relaxed) >= PROBATION;
        if !is_calm && was_disturbed.load(Relaxed) {
            return Err(Cause::Newcomers);
        }
        if blocking == Blocking::ByRace && (!is_calm && !is_alone || has_blocked.load(Relaxed)) {
            let ahead = book.hazards_ahead(at.slot, &at.after).map(|(_, hazard)| &hazard.conduct).next();
            return Err(Cause::Blocker(ahead.filter(|_| own == Blocking::Never).unwrap_or(conduct).culprit()));
        }
        Ok(blocking)
    }
}

impl Track {
    /// Whether nothing is likely to block on any stream of this context.
    pub fn is_all_clear(&self, engine: &Arc<Engine>, context: usize) -> bool {
        self.is_clear(engine, None, Some(&self.ledger.now(context)))
    }

    /// Whether nothing is likely to block in an item of this conduct that waits for `after`, or ahead of it.
    pub fn is_clear(&self, engine: &Arc<Engine>, conduct: Option<&Arc<Conduct>>, after: Option<&Moment>) -> bool {
        loop {
            let (mut book, mut unread) = (self.ledger.lock(), Unread::default());
            let (arrival, is_alone) = (book.arrive(self.slot, after), book.is_alone(self.slot));
            let is_clear = book.unknown_call.is_none()
                && after.is_none_or(|moment| !moment.is_unknown)
                && conduct.is_none_or(|conduct| conduct.lets_calls_be_held(is_alone, &mut unread))
                && blocking_ahead(&mut book, &arrival, |it| {
                    let is_clear = it.lets_calls_be_held(is_alone, &mut unread) && it.is_past_probation(is_alone);
                    if is_clear { Blocking::Never } else { Blocking::Likely }
                })
                .is_ok();
            drop(book);
            if unread.is_empty() {
                return is_clear;
            }
            unread.read(engine);
        }
    }
}

/// How likely the work ahead of an arrival is to block, unless it is too likely.
fn blocking_ahead(
    book: &mut Book,
    at: &Arrival,
    mut judge: impl FnMut(&Arc<Conduct>) -> Blocking,
) -> Result<Blocking, Cause> {
    loop {
        let hazards = book.hazards_ahead(at.slot, &at.after);
        let worst = hazards.map(|(slot, hazard)| (judge(&hazard.conduct), slot, hazard)).max_by_key(|it| it.0);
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
    #[inline]
    fn drop(&mut self) {
        if let Some(Decided::Entered { reordering: Some((Track { ledger, slot, port }, launches)), .. }) =
            self.decided.get()
        {
            if launches.calm.load(Relaxed) <= MARKED_AT_ONCE || !port.line.stays_reachable() {
                ledger.lock()[*slot].mark();
            }
            port.launching.fetch_sub(1, Release);
        }
    }
}
