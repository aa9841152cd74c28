//! The list of a device's lanes, and the ordering between the default one and the blocking ones.

use super::lane::Lane;
use crate::error::Lift;
use crate::event::Point;
use crate::{Error, Result};
use kernweld_device::Queue;
use kernweld_exec::Item;
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) struct Listing {
    pub default: Arc<Lane>,
    /// Replaced, not changed, so that a reader can wait on them without holding the lock.
    others: RwLock<Arc<Vec<Arc<Lane>>>>,
    /// A fault of a closed lane, for the next wait on the whole device, or the error of a call that was held.
    unreported: Mutex<Option<Error>>,
    /// Set in the second case, which any wait reports.
    has_lost_work: AtomicBool,
}

impl Listing {
    pub fn new(default: Arc<Lane>) -> Listing {
        Listing { default, others: RwLock::default(), unreported: Mutex::default(), has_lost_work: false.into() }
    }

    pub fn add(&self, lane: &Arc<Lane>) {
        let listed = self.others();
        let finished: Vec<_> = listed.iter().filter(|lane| self.is_finished(lane)).map(|lane| lane.id).collect();
        let mut others = self.others.write();
        *others = Arc::new(others.iter().filter(|lane| !finished.contains(&lane.id)).chain([lane]).cloned().collect());
    }

    fn is_finished(&self, lane: &Lane) -> bool {
        let note = |fault| {
            self.unreported.lock().get_or_insert(fault);
            false
        };
        lane.closed.load(Acquire) && (!lane.may_be_busy() || lane.is_idle().unwrap_or_else(note))
    }

    /// For work that could not be submitted, though its call has returned.
    pub fn report_later(&self, error: Error) {
        self.unreported.lock().get_or_insert(error);
        self.has_lost_work.store(true, Release);
    }

    fn take_unreported(&self) -> Result<()> {
        self.has_lost_work.store(false, Release);
        self.unreported.lock().take().map_or(Ok(()), Err)
    }

    /// What a wait that has found a lane's work done has to say.
    pub fn check(&self) -> Result<()> {
        if self.has_lost_work.load(Acquire) { self.take_unreported() } else { Ok(()) }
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

    /// The one way in which work reaches a lane's queue. With no item, the work tells the ledger itself if it needs to.
    #[inline]
    pub fn give(
        &self,
        lane: &Lane,
        item: Option<Item>,
        work: impl FnOnce(&Arc<dyn Queue>) -> kernweld_device::Result<()>,
    ) -> Result<()> {
        self.for_each_leader(lane, |leader, seen| lane.follow(leader, seen))?;
        let ticket = item.map(|item| {
            let skipped = item.after.is_none().then(|| lane.track.skip(item.conduct)).flatten();
            skipped.ok_or_else(|| lane.track.begin(item))
        });
        let queued = work(&lane.queue);
        drop(ticket);
        lane.count_work();
        queued.lift()
    }

    pub fn record(&self, lane: &Lane, point: &Point) -> Result<()> {
        self.give(lane, None, |queue| {
            let ticket = lane.track.begin(Item::default());
            point.record_at(&**queue, || ticket.end())
        })
    }

    pub fn wait(&self, lane: &Lane, point: &Point) -> Result<()> {
        self.give(lane, Some(Item { after: Some(&point.moment()), ..Item::default() }), |queue| queue.wait(&point.raw))
    }

    pub fn synchronize(&self, lane: &Lane) -> Result<()> {
        // The lane goes first, so that its own work is over even when another lane has a fault to report.
        lane.synchronize()?;
        self.for_each_leader(lane, |leader, _| if leader.may_be_busy() { leader.synchronize() } else { Ok(()) })?;
        lane.check_host().and_then(|()| self.check())
    }

    pub fn is_idle(&self, lane: &Lane) -> Result<bool> {
        let mut idle = lane.is_idle()?;
        self.for_each_leader(lane, |leader, _| {
            idle = idle && (!leader.may_be_busy() || leader.is_idle()?);
            Ok(())
        })?;
        if idle { lane.check_host().and_then(|()| self.check()).map(|()| true) } else { Ok(false) }
    }

    fn busy(&self) -> Vec<Arc<Lane>> {
        self.others().iter().chain([&self.default]).filter(|lane| lane.may_be_busy()).cloned().collect()
    }

    pub fn synchronize_all(&self) -> Result<()> {
        self.busy().iter().map(|lane| lane.synchronize()).fold(self.take_unreported(), Result::and)
    }

    pub fn keep_until_all_done<T: Send + Sync + ?Sized + 'static>(&self, thing: Arc<T>) {
        for lane in self.busy() {
            lane.keep_until_done((thing.clone(), lane.queue.clone()));
        }
    }
}
