//! The work in flight on each stream, and what is ordered after what. It decides whether a launch may reorder.
//!
//! Any write of a graph may be a flag that something outside it watches. A plan that reorders, forwards or drops stores
//! is right only if nothing can see it part way. So it runs only if no unordered work in flight may touch its memory, and
//! a *newcomer* that may is made to wait for its end. That wait cannot deadlock, as the plan also runs only if nothing in
//! it or ahead of it can block, and its end is marked before anything that can is submitted.
//!
//! Of some work it is not known whether it blocks: a host node, a loop of the graph's, a kernel that cannot be read. Such
//! a launch reorders only if no stream could bring a newcomer, or after several have met none. One that comes all the
//! same waits on the host, for a time.
//!
//! What is in flight is learnt from the program's own waits and queries. A stream is asked only when the answer would
//! change a decision.

mod admission;
mod book;
mod clock;
mod conduct;
mod entry;
mod footprints;
mod touches;

pub(crate) use admission::Offer;
pub use admission::{Admission, Cause, Launches};
pub use clock::Moment;
pub use conduct::{Blocking, Conduct};
pub use touches::Touches;

use crate::Engine;
use book::{Arrival, Book, Wait};
use kernweld_device::Event;
use kernweld_graph::Launch;
use parking_lot::{Mutex, MutexGuard};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

/// How long a newcomer waits for a launch that may turn out to be waiting for it.
const PATIENCE: Duration = Duration::from_secs(1);

const POLL: Duration = Duration::from_micros(20);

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
    fn leader(self) -> Option<Kin> {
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
    /// `None` if it cannot block.
    pub conduct: Option<&'a Arc<Conduct>>,
    /// What it waits for.
    pub after: Option<&'a Moment>,
}

#[derive(Default)]
pub struct Ledger(Mutex<Book>);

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
    /// How many items are in the ledger, and perhaps not yet in the stream.
    submitting: AtomicU32,
    /// How many of those are launches that reorder.
    launching: AtomicU32,
    /// Set once its work has cost a launch its plan, or had to wait for one.
    engine: OnceLock<Weak<Engine>>,
}

/// To be held until its item has been submitted.
pub struct Ticket<'a>(&'a Track);

impl Ledger {
    pub fn open(self: &Arc<Ledger>, line: impl Line + 'static, home: Home, kin: Kin) -> Track {
        let port =
            Arc::new(Port { line: Box::new(line), submitting: 0.into(), launching: 0.into(), engine: OnceLock::new() });
        Track { ledger: self.clone(), slot: self.0.lock().open(port.clone(), home, kin), port }
    }

    /// The end of the work that is in a context's streams by now.
    pub fn now(&self, context: usize) -> Moment {
        let (book, mut all) = (self.0.lock(), Moment::default());
        book.busy
            .iter()
            .filter(|&&it| book[it].home.context == context)
            .for_each(|&it| all.include(&book.moment(it, 0)));
        all
    }

    /// Notes that a context is gone, with all its work.
    pub fn abandon(&self, context: usize) {
        self.0.lock().abandon(context);
    }

    /// Notes that the work before a moment has finished.
    pub fn reached(&self, moment: &Moment) {
        self.0.lock().retire(moment);
    }

    /// Marks the ends of the launches in flight, for when their streams cannot be used for that later.
    pub fn mark_launches(&self) {
        let mut book = self.0.lock();
        await_launches(&mut book);
        book.mark_all();
    }

    /// Notes that something which we do not see can reach memory from now on, and waits for launches that it must not see.
    pub fn share(&self, range: Range<u64>) {
        let mut book = self.0.lock();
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
        self.0.lock().shared.retain(|shared| !range.contains(&shared.start));
    }

    /// Notes that kernels may now reach other devices' memory.
    pub fn join_devices(&self) {
        self.0.lock().has_peers = true;
    }

    /// Notes that there may be work which we do not see, from now on.
    pub fn lose_sight(&self, call: &str) {
        self.0.lock().unknown_call.get_or_insert_with(|| call.into());
        self.share(0..u64::MAX);
    }

    /// For tests: with `false`, every launch may reorder and no newcomer waits.
    pub fn set_watching(&self, is_watching: bool) {
        self.0.lock().is_blind = !is_watching;
    }
}

/// Waits until no launch that reorders is part way into its stream, so that its end can be marked.
fn await_launches(book: &mut Locked) {
    let mut deadline = None;
    while book.is_launching() && *deadline.get_or_insert_with(|| Instant::now() + PATIENCE) > Instant::now() {
        MutexGuard::unlocked(book, std::thread::yield_now);
    }
}

impl Track {
    /// Enters an item, and holds it back behind any launch in flight that it must not see.
    pub fn begin(&self, item: Item) -> Ticket<'_> {
        let mut book = self.ledger.0.lock();
        await_launches_for(&mut book, self.slot, &item);
        let arrival = book.arrive(self.slot, item.after);
        self.enter(book, arrival, item, |_| {})
    }

    /// `then` sees the ledger with the item in it.
    fn enter(&self, mut book: Locked, mut arrival: Arrival, item: Item, then: impl FnOnce(&mut Book)) -> Ticket<'_> {
        let waits = book.make_way(Some(&mut arrival), &item.touches);
        let (may_block, ticket) = (book.enter(arrival, item), Ticket(self));
        then(&mut book);
        drop(book);
        if may_block {
            self.port.line.before_blocking();
        }
        waits.iter().for_each(|wait| wait.on(&*self.port.line));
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
        self.ledger.0.lock().moment(self.slot, 0)
    }

    /// Whether any of its work may be in flight.
    pub fn is_busy(&self) -> bool {
        self.ledger.0.lock()[self.slot].is_busy()
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }
}

/// Work that neither touches a launch's memory nor can block need not wait for another thread to make that launch.
#[inline]
fn await_launches_for(book: &mut Locked, slot: usize, item: &Item) {
    if book.is_launching() && book.concerns_a_launch(slot, item) {
        await_launches(book);
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        // Dropped after the lock, since it may have the last hold on a queue and on what that keeps.
        let _entry = self.ledger.0.lock().close(self.slot);
    }
}

impl Ticket<'_> {
    /// The end of its item, which has been submitted.
    pub fn end(self) -> Moment {
        self.0.ledger.0.lock().moment(self.0.slot, 1)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.port.submitting.fetch_sub(1, Release);
    }
}

impl Wait {
    fn on(&self, line: &dyn Line) {
        if self.is_doubtful || !line.wait(&self.end) {
            self.on_host();
        }
    }

    fn on_host(&self) {
        let started = Instant::now();
        while self.end.is_complete().is_ok_and(|is_complete| !is_complete) {
            if self.is_doubtful && started.elapsed() > PATIENCE {
                tracing::warn!(
                    "a graph seems to wait for later work, which goes ahead; it keeps its order from now on"
                );
                return self.launches.has_blocked.store(true, Relaxed);
            }
            std::thread::sleep(POLL);
        }
    }
}
