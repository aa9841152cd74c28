//! The queue behind a stream.
//!
//! Each lane counts what it is given. Comparing counts shows when an ordering is needed, so a program that stays on one
//! stream pays a few atomic loads for it, and no driver call.

use super::watch::QueueLine;
use crate::device::unique_id;
use crate::error::Lift;
use crate::event::Point;
use crate::janitor::{Parcel, drop_after, later};
use crate::memory::Block;
use crate::{Result, StreamOptions};
use kernweld_device::{Device, Event, Queue};
use kernweld_exec::{Home, Kin, Ledger, Track};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

pub(crate) struct Lane {
    pub id: u64,
    pub options: StreamOptions,
    pub kin: Kin,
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
    pub(super) followed: AtomicU64,
    /// How much of the default lane's work this one follows.
    pub(super) follows: AtomicU64,
    /// Its stream is gone, and it stays listed only until its work is done.
    pub closed: AtomicBool,
    /// Blocks that are freed in this lane's order, the latest first.
    pub spares: Mutex<VecDeque<Weak<Parcel<Block>>>>,
    pub is_known_to_holder: AtomicBool,
    /// The holder's own event, which it records only where nothing ahead can block.
    point: OnceLock<Arc<Point>>,
    /// The lane on which some of its work has run since it was last waited for, as part of a round.
    host: Mutex<Weak<Lane>>,
}

impl Lane {
    pub(super) fn new(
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
        let (given, done, followed, follows, closed, spares, is_known_to_holder, point, host) = Default::default();
        Ok(Arc::new(Lane {
            id,
            options,
            kin,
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
            is_known_to_holder,
            point,
            host,
        }))
    }

    pub fn point(&self) -> Result<&Arc<Point>> {
        match self.point.get() {
            Some(point) => Ok(point),
            None => Point::new(&*self.backend, false).map(|point| self.point.get_or_init(|| point)),
        }
    }

    /// Waits for the launches of graphs that were held on it, which have been submitted.
    pub fn await_held_graphs(&self) {
        // A fault is the next wait's to report.
        self.point.get().iter().for_each(|point| _ = point.raw.synchronize());
    }

    /// A GPU's fault is every stream's, but the CPU device's is its own queue's.
    pub fn share_faults_of(&self, host: &Arc<Lane>) {
        if self.backend.info().target.sm.is_none() {
            *self.host.lock() = Arc::downgrade(host);
        }
    }

    pub(super) fn check_host(&self) -> Result<()> {
        let host = self.point.get().and_then(|_| std::mem::take(&mut *self.host.lock()).upgrade());
        host.map_or(Ok(()), |host| host.is_idle().map(drop))
    }

    pub fn count_work(&self) {
        self.given.fetch_add(1, AcqRel);
    }

    pub(super) fn may_be_busy(&self) -> bool {
        self.given.load(Acquire) > self.done.load(Acquire)
    }

    pub fn synchronize(&self) -> Result<()> {
        let given = self.given.load(Acquire);
        self.track.observe(|| self.queue.synchronize().map(|()| true)).lift()?;
        self.done.fetch_max(given, AcqRel);
        Ok(())
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        let given = self.given.load(Acquire);
        let idle = self.track.observe(|| self.queue.is_idle()).lift()?;
        if idle {
            self.done.fetch_max(given, AcqRel);
        }
        Ok(idle)
    }

    /// Makes later work here wait for all of `other`'s so far. `seen` is how much of it has been waited for.
    pub(super) fn follow(&self, other: &Lane, seen: &AtomicU64) -> Result<()> {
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
