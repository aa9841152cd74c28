//! Records of events that have been put off. The context is current in every call that makes one.
//!
//! Each must be made before its stream is given other work, which the event would otherwise wait for too.

use crate::driver::{Handle, call};
use crate::event::GpuEvent;
use cudarc::driver::sys::CUstream_st;
use kernweld_device::{Event, Result};
use parking_lot::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

#[derive(Default)]
pub struct Debts {
    owed: Mutex<Vec<Debt>>,
    /// Cleared only once the records have been made, so whoever finds it clear may go ahead.
    is_owing: AtomicBool,
    /// Counts the promises, even those that add no debt.
    promises: AtomicU64,
    /// How many of those the stream has been seen to pass. Their debts stay listed for now, so that a wait takes no lock.
    passed: AtomicU64,
}

struct Debt {
    stream: Handle<CUstream_st>,
    /// Once the event is gone, its stream may be too.
    event: Weak<dyn Event>,
}

/// A moment in the order of promises.
pub struct Moment(u64);

impl Debts {
    /// An event is owed on one stream at a time, which stays live until the debt is settled or the event dropped.
    #[inline]
    pub fn promise(&self, stream: Handle<CUstream_st>, event: &Arc<dyn Event>) {
        let mut owed = self.owed.lock();
        if !self.are_owed() {
            let _ = self.clear(&mut owed, |_, _| Ok(()));
        }
        self.promises.store(self.promises.load(Relaxed) + 1, Release);
        if !GpuEvent::downcast(&**event).is_owed.swap(true, Relaxed) {
            if owed.len() == owed.capacity() {
                owed.retain(|debt| debt.event.strong_count() > 0);
            }
            owed.push(Debt { stream, event: Arc::downgrade(event) });
            self.is_owing.store(true, Release);
        }
    }

    #[inline]
    pub fn are_owed(&self) -> bool {
        self.is_owing.load(Acquire) && self.now().0 > self.passed.load(Relaxed)
    }

    pub fn cancel(&self, event: &Arc<dyn Event>) {
        if self.are_owed() {
            let mut owed = self.owed.lock();
            owed.retain(|debt| !std::ptr::addr_eq(debt.event.as_ptr(), Arc::as_ptr(event)));
            GpuEvent::downcast(&**event).is_owed.store(false, Relaxed);
            self.is_owing.store(!owed.is_empty(), Release);
        }
    }

    /// Makes the records that are owed, before the stream is given other work.
    #[inline]
    pub fn settle(&self) -> Result<()> {
        if self.are_owed() { self.close() } else { Ok(()) }
    }

    /// Like `settle`, and afterwards an event can be owed on another stream.
    pub fn close(&self) -> Result<()> {
        let mut owed = self.owed.lock();
        let is_due = self.are_owed();
        // SAFETY: the event is live, and so its stream is.
        self.clear(&mut owed, |event, stream| unsafe {
            if is_due { call!(cuEventRecord(GpuEvent::of(event), stream.0)) } else { Ok(()) }
        })
    }

    pub fn is_empty(&self) -> bool {
        !self.is_owing.load(Acquire)
    }

    pub fn now(&self) -> Moment {
        Moment(self.promises.load(Acquire))
    }

    /// For a stream that has been seen to run dry after `moment`. Its events' earlier records are complete too.
    pub fn forgive(&self, moment: Moment) {
        self.passed.store(moment.0, Relaxed);
    }

    fn clear(&self, owed: &mut Vec<Debt>, pay: impl Fn(&dyn Event, Handle<CUstream_st>) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        for (event, stream) in owed.drain(..).filter_map(|debt| Some((debt.event.upgrade()?, debt.stream))) {
            GpuEvent::downcast(&*event).is_owed.store(false, Relaxed);
            outcome = outcome.and(pay(&*event, stream));
        }
        self.is_owing.store(false, Release);
        outcome
    }
}
