//! When work runs, and on which thread.

mod dag;
mod event;
mod pool;
mod queue;

pub use dag::Dag;
pub use event::CpuEvent;
pub use pool::{Pool, Worker};
pub use queue::CpuQueue;

use crate::memory;
use kernweld_device::{Fault, KernelRef, Work};
use std::any::Any;

/// # Safety
/// The memory that `work` touches is live.
unsafe fn perform(work: &Work<KernelRef>, _worker: &mut Worker) -> Result<(), Fault> {
    // SAFETY: the caller promises the same.
    unsafe {
        match work {
            Work::Kernel(_) => unreachable!("no kernel can be loaded"),
            Work::Copy(transfer) => memory::copy(transfer),
            Work::Fill(fill) => memory::fill(fill),
            Work::Empty => {}
        }
    }
    Ok(())
}

/// The concrete type of an object that this device made.
pub fn ours<T: Any>(object: &dyn Any) -> &T {
    object.downcast_ref().expect("objects are only given back to the device that made them")
}
