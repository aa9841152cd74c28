//! The queues behind a device's streams, and the ordering between the default stream and the blocking ones.
//!
//! Each lane counts what it is given. Comparing counts shows when an ordering is needed, so a program that stays on one
//! stream pays a few atomic loads for it, and no driver call.

use super::watch::QueueLine;
use crate::device::unique_id;
use crate::error::Lift;
use crate::janitor::{Parcel, drop_after, later};
use crate::memory::Block;
use crate::{Error, Result, StreamOptions};
use kernweld_device::{Device, Event, Queue};
use kernweld_exec::{Home, Kin, Ledger, Track};
use parking_lot::{Mutex, RwLock};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

pub(crate) struct Lane {
    pub id: u64,
    pub options: StreamOptions,
    pub queue: Arc<dyn Queue>,
    pub track: Track,
    backend: Arc<dyn Device>,
    /// Recorded when another lane must follow this one. A later record by another thread only waits for more.
    marker: Arc<dyn Event>,
    /// Raised after work is queued, so whoever sees a count can wait for that work.
    given: AtomicU64,
    /// How much of that is known to be done.
    done: AtomicU64,
    /// How much of that the default lane follows.
    followed: AtomicU64,
    /// How much of the default lane's work this one follows.
    follows: AtomicU64,
    /// Its stream is gone, and it stays listed only until its work is done.
    pub closed: AtomicBool,
    /// Blocks that are freed in this lane's order, the latest first.
    pub spares: Mutex<VecDeque<Weak<Parcel<Block>>>>,
}

impl Lane {
    fn new(
        backend: &Arc<dyn Device>,
        ledger: &Arc<Ledger>,
        queue: Arc<dyn Queue>,
        options: StreamOptions,
        kin: Kin,
    ) -> Result<Arc<Lane>> {
        let line = QueueLine { backend: backend.clone(), queue: queue.clone(), probe: Mutex::default() };
        let key = Arc::as_ptr(&queue).addr();
        let track = ledger.open(line, key, Home::default(), kin);
        let (id, marker, backend) = (unique_id(), backend.event(false).lift()?, backend.clone());
        let (given, done, followed, follows, closed, spares) = Default::default();
        Ok(Arc::new(Lane {
            id,
            options,
            queue,
            track,
            backend,
            marker,
            given,
            done,
            followed,
            follows,
            closed,
            spares,
        }))
    }

    pub fn count_work(&self) {
        self.given.fetch_add(1, AcqRel);
    }

    fn may_be_busy(&self) -> bool {
        self.given.load(Acquire) > self.done.load(Acquire)
    }

    pub fn synchronize(&self) -> Result<()> {
        let given = self.given.load(Acquire);
        self.track.observe(|| self.queue.synchronize().map(|()| true)).lift()?;
        self.done.fetch_max(given, AcqRel);
        Ok(())
    }

    fn is_idle(&self) -> Result<bool> {
        let given = self.given.load(Acquire);
        let idle = self.track.observe(|| self.queue.is_idle()).lift()?;
        if idle {
            self.done.fetch_max(given, AcqRel);
        }
        Ok(idle)
    }

    /// Makes later work here wait for all of `other`'s so far. `seen` is how much of it has been waited for.
    fn follow(&self, other: &Lane, seen: &AtomicU64) -> Result<()> {
        let given = other.given.load(Acquire);
        if given > seen.load(Acquire) && other.may_be_busy() {
            other.queue.record(&other.marker).and_then(|()| self.queue.wait(&other.marker)).lift()?;
            seen.fetch_max(given, AcqRel);
        }
        Ok(())
    }

    /// Drops `thing` once the work queued so far is done.
    pub fn keep_until_done<T: Send + 'static>(&self, thing: T) -> Weak<Parcel<T>> {
        if !self.may_be_busy() {
            return Weak::new();
        }
        let parcel = Parcel::new(thing);
        let handle = Arc::downgrade(&parcel);
        // A GPU has one thread for callbacks, so one of ours could hold the queue up behind another queue's.
        if self.backend.info().target.sm.is_none() {
            let post = move || {
                parcel.post();
                Ok(())
            };
            let _ = self.queue.call(Arc::new(post));
        } else {
            let (backend, queue, lane) = (self.backend.clone(), self.queue.clone(), self.id);
            let mark = move || backend.event(false).and_then(|end| queue.record(&end).map(|()| end));
            // It refuses calls from that thread, so the janitor asks again. A queue that refuses for any other reason has
            // lost its context, and runs nothing more.
            match mark() {
                Ok(end) => drop_after(lane, end, parcel),
                Err(_) => later(move || mark().map_or((), |end| drop_after(lane, end, parcel))),
            }
        }
        self.count_work();
        handle
    }
}

pub(crate) struct Lanes {
    pub default: Arc<Lane>,
    /// Replaced, not changed, so that a reader can wait on them without holding the lock.
    others: RwLock<Arc<Vec<Arc<Lane>>>>,
    transfers: OnceLock<Arc<Lane>>,
    /// A fault of a closed lane, for the next wait on the whole device.
    unreported: Mutex<Option<Error>>,
}

impl Lanes {
    pub fn new(backend: &Arc<dyn Device>) -> Result<Lanes> {
        let default =
            Lane::new(backend, &Arc::default(), backend.queue(0).lift()?, StreamOptions::default(), Kin::Default)?;
        Ok(Lanes { default, others: RwLock::default(), transfers: OnceLock::new(), unreported: Mutex::default() })
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        self.default.track.ledger()
    }

    /// A lane for work that is always waited for, and so needs no listing.
    pub fn transfers(&self, backend: &Arc<dyn Device>) -> Result<Arc<Lane>> {
        if let Some(lane) = self.transfers.get() {
            return Ok(lane.clone());
        }
        let lane = Lane::new(
            backend,
            self.ledger(),
            backend.queue(0).lift()?,
            StreamOptions { blocking: false, priority: 0 },
            Kin::Private,
        )?;
        Ok(self.transfers.get_or_init(|| lane).clone())
    }

    pub fn open(&self, backend: &Arc<dyn Device>, queue: Arc<dyn Queue>, options: StreamOptions) -> Result<Arc<Lane>> {
        let kin = if options.blocking { Kin::Blocking } else { Kin::None };
        let lane = Lane::new(backend, self.ledger(), queue, options, kin)?;
        let listed = self.others();
        let finished: Vec<_> = listed.iter().filter(|lane| self.is_finished(lane)).map(|lane| lane.id).collect();
        let mut others = self.others.write();
        *others = Arc::new(others.iter().filter(|lane| !finished.contains(&lane.id)).chain([&lane]).cloned().collect());
        Ok(lane)
    }

    fn is_finished(&self, lane: &Lane) -> bool {
        let note = |fault| {
            self.unreported.lock().get_or_insert(fault);
            false
        };
        lane.closed.load(Acquire) && (!lane.may_be_busy() || lane.is_idle().unwrap_or_else(note))
    }

    fn others(&self) -> Arc<Vec<Arc<Lane>>> {
        self.others.read().clone()
    }

    pub fn is_default(&self, lane: &Lane) -> bool {
        lane.id == self.default.id
    }

    /// Visits the lanes whose earlier work `lane` waits for, each with how much of that it has waited for.
    fn for_each_leader(&self, lane: &Lane, mut visit: impl FnMut(&Lane, &AtomicU64) -> Result<()>) -> Result<()> {
        if self.is_default(lane) {
            let others = self.others();
            others.iter().filter(|other| other.options.blocking).try_for_each(|other| visit(other, &other.followed))
        } else if lane.options.blocking {
            visit(&self.default, &lane.follows)
        } else {
            Ok(())
        }
    }

    /// Prepares `lane` for new work.
    pub fn order(&self, lane: &Lane) -> Result<()> {
        self.for_each_leader(lane, |leader, seen| lane.follow(leader, seen))
    }

    pub fn synchronize(&self, lane: &Lane) -> Result<()> {
        // The lane goes first, so that its own work is over even when another lane has a fault to report.
        let own = lane.synchronize();
        own.and_then(|()| {
            self.for_each_leader(lane, |leader, _| if leader.may_be_busy() { leader.synchronize() } else { Ok(()) })
        })
    }

    pub fn is_idle(&self, lane: &Lane) -> Result<bool> {
        let mut idle = lane.is_idle()?;
        self.for_each_leader(lane, |leader, _| {
            idle = idle && (!leader.may_be_busy() || leader.is_idle()?);
            Ok(())
        })?;
        Ok(idle)
    }

    fn busy(&self) -> Vec<Arc<Lane>> {
        self.others().iter().chain([&self.default]).filter(|lane| lane.may_be_busy()).cloned().collect()
    }

    /// Waits for every lane, even past a fault.
    pub fn synchronize_all(&self) -> Result<()> {
        let earlier = self.unreported.lock().take().map_or(Ok(()), Err);
        self.busy().iter().map(|lane| lane.synchronize()).fold(earlier, Result::and)
    }

    /// Drops `thing` once the work queued so far on every lane is done.
    pub fn keep_until_all_done<T: Send + Sync + ?Sized + 'static>(&self, thing: Arc<T>) {
        for lane in self.busy() {
            lane.keep_until_done((thing.clone(), lane.queue.clone()));
        }
    }
}
