//! A plan's tables in device memory.
//!
//! An executable's launches run one after another, and a new version is uploaded in that order, so one copy on the
//! device is enough for an update never to reach a launch already made.

use crate::background::{CHORES, GRACE};
use kernweld_device::{Device, Event, MemoryKind, Queue, Result};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

const LONGEST_POLL: Duration = Duration::from_millis(250);

pub struct Arena {
    block: Option<Block>,
    /// What the next launch must find.
    wanted: Vec<u8>,
    /// Covers all of that which the device has not been sent.
    unsent: Option<Range<usize>>,
    last_user: Option<Arc<dyn Queue>>,
    remembers_user: bool,
}

struct Block {
    device: Arc<dyn Device>,
    address: u64,
    bytes: u64,
}

impl Arena {
    pub fn new(device: &Arc<dyn Device>, contents: Vec<u8>) -> Result<Arena> {
        let bytes = contents.len() as u64;
        let address = (bytes > 0).then(|| device.allocate(bytes, MemoryKind::Device)).transpose()?;
        let block = address.map(|address| Block { device: device.clone(), address, bytes });
        Ok(Arena { block, unsent: Some(0..contents.len()), wanted: contents, last_user: None, remembers_user: true })
    }

    pub fn address(&self) -> u64 {
        self.block.as_ref().map_or(0, |block| block.address)
    }

    /// For a borrowed device, whose queues cannot be used later, and which frees memory only once it is idle.
    pub fn forget_users(&mut self) {
        self.remembers_user = false;
    }

    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let place = offset..offset + bytes.len();
        self.wanted[place.clone()].copy_from_slice(bytes);
        let unsent = self.unsent.get_or_insert(place.clone());
        *unsent = unsent.start.min(place.start)..unsent.end.max(place.end);
    }

    /// Readies the tables for a launch on `queue`, which already waits for the executable's previous launch.
    pub fn send(&mut self, queue: &Arc<dyn Queue>) -> Result<()> {
        let Some(block) = &self.block else { return Ok(()) };
        if self.remembers_user && !self.last_user.as_ref().is_some_and(|last| Arc::ptr_eq(last, queue)) {
            self.last_user = Some(queue.clone());
        }
        if let Some(range) = self.unsent.clone() {
            // SAFETY: the range is inside the block, which is freed only after all that `last_user` has been given.
            unsafe { queue.upload(block.address + range.start as u64, &self.wanted[range])? };
        }
        self.unsent = None;
        Ok(())
    }
}

/// Calls no device and waits for nothing, so that an executable can be destroyed in flight, or in a host callback.
impl Drop for Arena {
    fn drop(&mut self) {
        let (Some(block), last_user) = (self.block.take(), self.last_user.take()) else { return };
        CHORES.after(GRACE, move || {
            let mark =
                |queue: Arc<dyn Queue>| block.device.event(false).and_then(|end| queue.record(&end).map(|()| end));
            match last_user.map(mark).transpose() {
                Ok(end) => block.free_after(end, GRACE),
                Err(error) => tracing::debug!("{} bytes of tables are never freed: {error}", block.bytes),
            }
        });
    }
}

impl Block {
    fn free_after(self, end: Option<Arc<dyn Event>>, poll: Duration) {
        if end.as_ref().is_some_and(|end| matches!(end.is_complete(), Ok(false))) {
            return CHORES.after(poll, move || self.free_after(end, LONGEST_POLL.min(poll * 2)));
        }
        // SAFETY: `Arena::new` allocated this, and the last launch that read it has finished or failed.
        if let Err(error) = unsafe { self.device.free(self.address, self.bytes, MemoryKind::Device) } {
            tracing::debug!("{} bytes of tables are never freed: {error}", self.bytes);
        }
    }
}
