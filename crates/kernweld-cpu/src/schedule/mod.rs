//! When work runs, and on which thread.

mod conditional;
mod dag;
mod event;
mod pool;
mod queue;

pub use conditional::Branch;
pub use dag::Dag;
pub use event::CpuEvent;
pub use pool::{Job, Pool, Worker};
pub use queue::CpuQueue;

use crate::{memory, run};
use kernweld_device::{Error, Fault, KernelRef, Work};
use std::any::Any;

/// Refuses what only this device knows that it cannot run.
fn check(work: &Work<KernelRef>) -> Result<(), Error> {
    let Work::Kernel(launch) = work else { return Ok(()) };
    let (blocks, limit) = (launch.grid.iter().map(|&side| u64::from(side)).product::<u64>(), run::MAX_RESIDENT_BLOCKS);
    if launch.attributes.cooperative && blocks > limit as u64 {
        let why = format!("a cooperative launch has {blocks} blocks, and the CPU device runs at most {limit} at once");
        return Err(Error::Unsupported(why));
    }
    Ok(())
}

/// # Safety
/// The memory that `work` touches is live.
unsafe fn perform(work: &Work<KernelRef>, worker: &mut Worker) -> Result<(), Fault> {
    // SAFETY: the caller promises the same.
    unsafe {
        match work {
            Work::Kernel(launch) => run::launch(launch, None, worker)?,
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
