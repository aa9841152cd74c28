//! The work in flight on each stream, and what is ordered after what. It decides whether a launch may reorder.
//!
//! Any write of a graph may be a flag that something outside it watches. A plan that reorders, forwards or drops stores
//! is right only if nothing can see it part way. So it runs only if no unordered work in flight may touch its memory, and
//! a *newcomer* that may is made to wait for its end. That wait cannot deadlock, as the plan also runs only if nothing in
//! it or ahead of it can block, and its end is marked before anything that can is submitted.
//!
//! Work of which it is not known whether it blocks, such as a host node or a kernel that cannot be read, is taken to. A while
//! node can only through a data race. It is trusted if the program has no stream that could bring a newcomer, or once several
//! launches have met none (`newcomer`).
//!
//! What is in flight is learnt from the program's own waits and queries. A stream is asked only when the answer would
//! change a decision.

mod admission;
mod book;
mod clock;
mod conduct;
mod entry;
mod footprints;
mod newcomer;
mod residents;
mod solo;
mod touches;

pub use admission::{Admission, Cause, Launches};
pub(crate) use admission::{Offer, Season};
pub use clock::Moment;
pub use conduct::{Blocking, Conduct};
pub use solo::{Pass, Sighting, Solo, SoloTicket};
pub use touches::Touches;

use crate::Engine;
use book::{Arrival, Book};
use kernweld_device::Event;
use kernweld_graph::Launch;
use newcomer::{Newcomer, Wait};
use parking_lot::{Mutex, MutexGuard};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

/// How long a newcomer waits for another thread to have made a launch.
const SUBMITTING: Duration = Duration::from_secs(1);

/// What the ledger asks of a stream.
pub trait Line: Send + Sync {
    /// The place up to which its work has finished, given that of the latest. It does not wait, and may always say 0.
    fn progress(&self, latest: u64) -> u64;

    /// Makes its later work wait for the event, and says whether it could. Only a thread that is submitting to it asks.
    fn wait(&self, event: &Arc<dyn Event>) -> bool;

    /// Whether any thread will be able to record an event on it, until [`Ledger::mark_launches`] is next called.
    fn stays_reachable(&self) -> bool {
        true
    }

    /// Called before it is given work that may block, or be held up by work that may.
    fn before_blocking(&self) {}
}

/// Where a stream is. Kernels reach only the memory of their own device, unless there are peers.
#[derive(Clone, Copy, Default)]
pub struct Home {
    pub device: i32,
    pub context: usize,
}

/// How a stream is ordered with the others of its context.
#[derive(Clone, Copy, PartialEq)]
pub enum Kin {
    None,
    /// It waits for the blocking ones, and they for it.
    Default,
    Blocking,
    /// Like `None`, but it is the runtime's own, and no program can submit to it.
    Private,
}

impl Kin {
    /// The streams whose earlier work it waits for.
    pub(crate) fn leader(self) -> Option<Kin> {
        match self {
            Kin::None | Kin::Private => None,
            Kin::Default => Some(Kin::Blocking),
            Kin::Blocking => Some(Kin::Default),
        }
    }
}

/// Work that is about to be submitted.
#[derive(Default)]
pub struct Item<'a> {
    pub touches: Touches,
    /// It may be `None` if it cannot block and is no kernel.
    pub conduct: Option<&'a Arc<Conduct>>,
    /// What it waits for.
    pub after: Option<&'a Moment>,
}

pub struct Ledger {
    book: Mutex<Book>,
    pub solo: Arc<Solo>,
}

impl Default for Ledger {
    fn default() -> Ledger {
        let book = Book::default();
        Ledger { solo: book.solo.clone(), book: book.into() }
    }
}

type Locked<'a> = MutexGuard<'a, Book>;

/// A stream's place in a ledger. Work that is in flight when it is dropped stays there.
pub struct Track {
    ledger: Arc<Ledger>,
    slot: usize,
    port: Arc<Port>,
}

/// What a stream's submitters change without the ledger's lock.
struct Port {
    line: Box<dyn Line>,
    key: usize,
    /// How many items are in the ledger, and perhaps not yet in the stream.
    submitting: AtomicU32,
    /// How many of those are launches that reorder.
    launching: AtomicU32,
    /// Set once its work has cost a launch its plan, or had to wait for one.
    engine: OnceLock<Weak<Engine>>,
}

/// To be held until its item has been submitted.
pub struct Ticket<'a> {
    track: &'a Track,
    place: u64,
    _counted: Option<SoloTicket<'a>>,
}

impl Ledger {
    fn lock(&self) -> Locked<'_> {
        let mut book = self.book.lock();
        book.catch_up();
        book
    }

    /// `key` names the stream to [`Solo`]. With zero it is never solo.
    pub fn open(self: &Arc<Ledger>, line: impl Line + 'static, key: usize, home: Home, kin: Kin) -> Track {
        let port = Arc::new(Port {
            line: Box::new(line),
            key,
            submitting: 0.into(),
            launching: 0.into(),
            engine: OnceLock::new(),
        });
        Track { ledger: self.clone(), slot: self.lock().open(port.clone(), home, kin), port }
    }

    /// The end of the work that is in a context's streams by now.
    pub fn now(&self, context: usize) -> Moment {
        let (book, mut all) = (self.lock(), Moment::default());
        book.busy
            .iter()
            .filter(|&&it| book[it].home.context == context)
            .for_each(|&it| all.include(&book.moment(it, None)));
        all
    }

    /// Notes that a context is gone, with all its work.
    pub fn abandon(&self, context: usize) {
        self.lock().abandon(context);
    }

    /// Notes that the work before a moment has finished.
    pub fn reached(&self, moment: &Moment) {
        self.lock().retire(moment);
    }

    /// Marks the ends of the launches in flight, for when their streams cannot be used for that later.
    pub fn mark_launches(&self) {
        let mut book = self.lock();
        await_launches(&mut book);
        book.mark_all();
    }

    /// Notes that something which we do not see can reach memory from now on, and waits for launches that it must not see.
    pub fn share(&self, range: Range<u64>) {
        let mut book = self.lock();
        book.suspend();
        book.evict();
        if !book.shared.contains(&range) {
            book.shared.push(range.clone());
        }
        await_launches(&mut book);
        let waits = book.make_way(None, &Touches::writing(range));
        drop(book);
        waits.iter().for_each(Wait::on_host);
    }

    /// Notes that the memory there has been freed or unmapped.
    pub fn unshare(&self, range: Range<u64>) {
        self.lock().shared.retain(|shared| !range.contains(&shared.start));
    }

    /// Notes that kernels may now reach other devices' memory.
    pub fn join_devices(&self) {
        self.lock().has_peers = true;
    }

    /// Notes that there may be work which we do not see, from now on.
    pub fn lose_sight(&self, call: &str) {
        self.lock().unknown_call.get_or_insert_with(|| call.into());
        self.share(0..u64::MAX);
    }

    /// For when an executable may have come to block.
    pub fn end_passes(&self) {
        let mut book = self.lock();
        book.suspend();
        book.evict();
    }

    /// For tests: with `false`, every launch may reorder and no newcomer waits.
    pub fn set_watching(&self, is_watching: bool) {
        self.lock().is_blind = !is_watching;
        self.end_passes();
    }
}

/// Waits until no launch that reorders is part way into its stream, so that its end can be marked.
fn await_launches(book: &mut Locked) {
    let mut deadline = None;
    book.suspend();
    while book.is_launching() && *deadline.get_or_insert_with(|| Instant::now() + SUBMITTING) > Instant::now() {
        MutexGuard::unlocked(book, std::thread::yield_now);
        book.suspend();
    }
}

impl Track {
    /// Enters an item, and holds it back behind any launch in flight that it must not see.
    pub fn begin(&self, item: Item) -> Ticket<'_> {
        let mut book = self.ledger.lock();
        await_launches_for(&mut book, self.slot, &item);
        let arrival = book.arrive(self.slot, item.after);
        let unread = item.conduct.filter(|conduct| conduct.is_unread());
        self.enter(book, arrival, item, |book, is_solo| _ = unread.filter(|_| is_solo).map(|it| book.house_hazard(it)))
    }

    /// For an item that waits for no event. `None` if it must be given to `begin`.
    #[inline]
    pub fn skip(&self, conduct: Option<&Arc<Conduct>>) -> Option<SoloTicket<'_>> {
        self.ledger.solo.begin(self.port.key, conduct.and_then(|conduct| conduct.pass()))
    }

    /// Makes a wait or a query, which says whether all the stream's work so far has finished.
    #[inline]
    pub fn observe<E>(&self, wait: impl FnOnce() -> Result<bool, E>) -> Result<bool, E> {
        let sighting = self.ledger.solo.sight(self.port.key).ok_or_else(|| self.now());
        let has_finished = wait()?;
        match sighting {
            _ if !has_finished => {}
            Ok(sighting) => sighting.finished(),
            Err(moment) => self.ledger.reached(&moment),
        }
        Ok(has_finished)
    }

    /// `then` sees the ledger with the item in it, and is told whether the stream is to be solo.
    fn enter(
        &self,
        mut book: Locked,
        mut arrival: Arrival,
        item: Item,
        then: impl FnOnce(&mut Book, bool),
    ) -> Ticket<'_> {
        let waits = book.make_way(Some(&mut arrival), &item.touches);
        let newcomer = (!waits.is_empty()).then(|| Newcomer::new(&item, book.engine.clone()));
        let (may_block, is_solo) = (book.enter(arrival, item), book.may_be_solo(self.slot));
        let _counted = book.count_entered(&self.ledger.solo, self.slot);
        let ticket = Ticket { track: self, place: book[self.slot].given, _counted };
        then(&mut book, is_solo);
        if is_solo {
            book.make_solo(self.slot);
        }
        drop(book);
        if may_block {
            self.port.line.before_blocking();
        }
        newcomer.into_iter().for_each(|newcomer| newcomer.await_all(&waits, &*self.port.line));
        ticket
    }

    /// What a kernel may touch. `describe` gives its conduct and its launch, and is called only where that has mattered.
    #[inline]
    pub fn touches(&self, describe: impl FnOnce() -> Option<(Arc<Conduct>, Launch)>) -> Touches {
        let wanted = self.port.engine.get().and_then(|engine| Some((engine.upgrade()?, describe()?)));
        wanted.map_or(Touches::Anything, |(engine, (conduct, launch))| conduct.touches(launch, engine))
    }

    /// The end of the work that is in the stream by now.
    pub fn now(&self) -> Moment {
        self.ledger.lock().moment(self.slot, None)
    }

    /// Whether any of its work may be in flight.
    pub fn is_busy(&self) -> bool {
        self.ledger.lock()[self.slot].is_busy()
    }

    #[inline]
    pub fn key(&self) -> usize {
        self.port.key
    }

    #[inline]
    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }
}

/// Work that neither touches a launch's memory nor can block need not wait for another thread to make that launch.
#[inline]
fn await_launches_for(book: &mut Locked, slot: usize, item: &Item) {
    book.suspend();
    if book.is_launching() && book.concerns_a_launch(slot, item) {
        await_launches(book);
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        // Dropped after the lock, since it may have the last hold on a queue and on what that keeps.
        let _entry = self.ledger.lock().close(self.slot);
    }
}

impl Ticket<'_> {
    /// The end of its item, which has been submitted.
    pub fn end(self) -> Moment {
        self.track.ledger.lock().moment(self.track.slot, Some(self.place))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.track.port.submitting.fetch_sub(1, Release);
    }
}
