//! A device's lanes, with the calls that are held back from them.

use super::holding::{Runtime, ending};
use super::lane::Lane;
use super::listing::Listing;
use crate::error::Lift;
use crate::janitor::later;
use crate::memory::Table;
use crate::{Result, StreamOptions};
use kernweld_device::{Device, Queue};
use kernweld_exec::rounds::{Holder, Policy, Said, Waits};
use kernweld_exec::{Engine, Kin, Ledger};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, OnceLock};

/// Whatever waits for them first releases the calls that are held.
pub(crate) struct Lanes {
    pub listing: Arc<Listing>,
    pub holder: Arc<Holder<Runtime>>,
    transfers: OnceLock<Arc<Lane>>,
}

impl Lanes {
    pub fn new(
        backend: &Arc<dyn Device>,
        engine: &Arc<Engine>,
        memory: &Arc<Table>,
        policy: Option<Policy>,
    ) -> Result<Lanes> {
        let default =
            Lane::new(backend, &Arc::default(), backend.queue(0).lift()?, StreamOptions::default(), Kin::Default)?;
        let listing = Arc::new(Listing::new(default));
        let holder = Holder::new(Runtime::new(engine.clone(), memory.clone(), listing.clone()), policy);
        Ok(Lanes { listing, holder, transfers: OnceLock::new() })
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        self.listing.default.track.ledger()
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
        // Otherwise a closed lane whose work is held would seem to have finished.
        self.release("making a stream");
        let kin = if options.blocking { Kin::Blocking } else { Kin::None };
        Lane::new(backend, self.ledger(), queue, options, kin).inspect(|lane| self.listing.add(lane))
    }

    pub fn close(&self, lane: &Lane) {
        lane.closed.store(true, Release);
        if lane.is_known_to_holder.load(Relaxed) {
            let (holder, id) = (self.holder.clone(), lane.id);
            later(move || holder.forget("its stream is gone", |call| call.stream() == id, |it| it.forget_stream(id)));
        }
    }

    /// For a module that has been dropped.
    pub fn forget_kernels(&self, kernels: Vec<u64>) {
        let holder = self.holder.clone();
        later(move || {
            let is_gone = |call: Said| call.kernel().is_some_and(|kernel| kernels.contains(&kernel));
            holder.forget("its module is gone", is_gone, |front| front.forget_kernels(&kernels));
        });
    }

    /// Comes before a call that could tell whether work is held.
    #[inline]
    pub fn release(&self, call: &'static str) {
        self.holder.end_run(|| ending(call, Waits::No));
    }

    /// Makes a wait or a query. After a fault, launches must reach the device to get its errors.
    #[inline]
    pub fn observe<T>(&self, call: &'static str, wait: impl FnOnce() -> Result<T>) -> Result<T> {
        self.holder.end_run(|| ending(call, Waits::Yes));
        wait().inspect_err(|_| self.holder.forget("the device has had a fault", |_| true, |_| {}))
    }

    pub fn synchronize(&self, lane: &Lane) -> Result<()> {
        self.observe("synchronising a stream", || self.listing.synchronize(lane))
    }

    pub fn is_idle(&self, lane: &Lane) -> Result<bool> {
        self.observe("querying a stream", || self.listing.is_idle(lane))
    }

    /// Waits for every lane, even past a fault.
    pub fn synchronize_all(&self) -> Result<()> {
        self.observe("synchronising the device", || self.listing.synchronize_all())
    }

    /// Drops `thing` once the work given so far to every lane is done.
    pub fn keep_until_all_done<T: Send + Sync + ?Sized + 'static>(&self, thing: Arc<T>) {
        if !self.holder.is_holding() {
            return self.listing.keep_until_all_done(thing);
        }
        // This may be a thread that cannot submit work, or the one that is doing so.
        let (holder, listing) = (self.holder.clone(), self.listing.clone());
        later(move || {
            holder.end_run(|| ending("dropping a buffer or a module", Waits::No));
            listing.keep_until_all_done(thing);
        });
    }
}
