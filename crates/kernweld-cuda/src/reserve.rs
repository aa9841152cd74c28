//! Keeps the driver's pool of streams from running out at a launch.
//!
//! A new stream takes one from that pool, and an instantiated graph one for each of its branches. To grow it, the driver waits
//! for all the GPU's work, which may itself be waiting for the program's next call. We make both at launches and in the background,
//! where a program cannot guard against that. So the pool is grown ahead, while the GPU is idle. It never shrinks.

use crate::context::Context;
use crate::driver::{call, get};
use cudarc::driver::sys::CUstream_flags;
use kernweld_device::{Command, KernelRef};
use parking_lot::RwLockWriteGuard;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// Streams take about 35 µs each to make. The reserve is made up again once half has gone.
const RESERVE: usize = 96;

/// How long work that needs more than the reserve waits for the GPU to run dry.
const PATIENCE: Duration = Duration::from_millis(256);

/// How many streams the pool is known to have left.
#[derive(Default)]
pub struct Reserve(AtomicUsize);

/// Leave to take streams, until they are made. The reserve is then made up, if the GPU is idle.
pub struct Leave<'a> {
    context: &'a Context,
    /// Set if the GPU is idle. It has no halt if that is already this thread's.
    idleness: Option<Option<RwLockWriteGuard<'a, ()>>>,
}

/// Streams that go back to the reserve when this is dropped.
pub struct Taken(Weak<Context>, usize);

impl Context {
    /// `None` if taking so many could wait for work that does not end. The context is current.
    pub fn leave_to_take(&self, count: usize) -> Option<Leave<'_>> {
        let left = self.reserve.0.load(Relaxed);
        // A borrowed context's pool is the program's too, and ours are made there only while nothing can block.
        if self.loan.is_some() || left >= count + RESERVE / 2 {
            return Some(Leave { context: self, idleness: None });
        }
        let halt = |patience| self.traffic.halt(patience).map(Some);
        let idleness = halt(Duration::ZERO)
            .or_else(|| self.traffic.is_idle().then_some(None))
            .or_else(|| (left < count).then(|| halt(PATIENCE))?);
        (idleness.is_some() || left >= count).then_some(Leave { context: self, idleness })
    }

    /// Notes that so many have been taken.
    pub fn take_streams(self: &Arc<Context>, count: usize) -> Taken {
        self.reserve.change(|left| left.saturating_sub(count));
        Taken(Arc::downgrade(self), count)
    }
}

impl Reserve {
    fn change(&self, change: impl Fn(usize) -> usize) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |left| Some(change(left)));
    }
}

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        if self.idleness.is_some() {
            let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            // SAFETY: the context is current, and each stream is destroyed unused.
            unsafe {
                let streams =
                    Vec::from_iter((0..RESERVE).map_while(|_| get!(cuStreamCreateWithPriority(flags, 0)).ok()));
                self.context.reserve.0.store(streams.len(), Relaxed);
                streams.into_iter().for_each(|stream| _ = call!(cuStreamDestroy_v2(stream)));
            }
        }
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        // A count is an upper bound, so no more is believed than was once seen.
        self.0.upgrade().inspect(|context| context.reserve.change(|left| RESERVE.min(left + self.1)));
    }
}

/// At least as many as the branches that the driver finds: the commands that do not carry on from their first dependency.
pub fn branches(commands: &[Command<KernelRef>]) -> usize {
    let mut is_carried_on = vec![false; commands.len()];
    let starts_one = |command: &&Command<KernelRef>| {
        command.after.first().is_none_or(|edge| std::mem::replace(&mut is_carried_on[edge.from as usize], true))
    };
    commands.iter().filter(starts_one).count()
}
