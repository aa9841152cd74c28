//! When work runs, and on which thread.

mod conditional;
mod dag;
mod deque;
mod event;
mod flight;
mod pool;
mod queue;
mod roster;
mod watchdog;
mod worker;

/// What `model/` replaces with the model checker's.
mod sync {
    pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};
    pub use std::sync::{Condvar, Mutex, MutexGuard};
}

pub use conditional::Branch;
pub use dag::Dag;
pub use event::CpuEvent;
pub use pool::{Job, Pool, cores};
pub use queue::CpuQueue;
pub use worker::Worker;

use crate::module::CpuKernel;
use crate::{memory, run};
use kernweld_check::Task;
use kernweld_device::{Error, Fault, FaultKind, HostCall, KernelRef, Namer, Work};
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Refuses what only this device knows that it cannot run, and compiles the rest.
fn check(work: &Work<KernelRef>) -> Result<(), Error> {
    let Work::Kernel(launch) = work else { return Ok(()) };
    let (blocks, limit) = (launch.grid.iter().map(|&side| u64::from(side)).product::<u64>(), run::MAX_RESIDENT_BLOCKS);
    if launch.attributes.cooperative && blocks > limit as u64 {
        let why = format!("a cooperative launch has {blocks} blocks, and the CPU device runs at most {limit} at once");
        return Err(Error::Unsupported(why));
    }
    ours::<CpuKernel>(&*launch.kernel).prepare(run::team::Geometry::of(launch))
}

/// `node` gives the command's place in its graph, for a checked device.
///
/// # Safety
/// The memory that `work` touches is live.
unsafe fn perform<'a>(
    work: &Work<KernelRef>,
    node: impl FnOnce() -> Option<(&'a Namer, u32)>,
    worker: &mut Worker,
) -> Result<(), Fault> {
    let task = worker.pool.checker.as_ref().map(|checker| Task::new(checker, node()));
    // SAFETY: the caller promises the same.
    unsafe {
        match work {
            Work::Kernel(launch) => run::launch(launch, None, task, worker)?,
            Work::Copy(transfer) if task.as_ref().is_none_or(|task| task.copy(transfer)) => memory::copy(transfer),
            Work::Fill(fill) if task.as_ref().is_none_or(|task| task.fill(fill)) => memory::fill(fill),
            Work::Copy(_) | Work::Fill(_) | Work::Empty => {}
        }
    }
    Ok(())
}

#[inline(always)]
fn call(callback: &HostCall) -> Result<(), Error> {
    catch_unwind(AssertUnwindSafe(|| callback())).unwrap_or_else(|_| {
        Err(Error::Fault(Fault { kind: FaultKind::Other, cause: "a host callback panicked".into(), place: None }))
    })
}

/// The concrete type of an object that this device made.
pub fn ours<T: Any>(object: &dyn Any) -> &T {
    object.downcast_ref().expect("objects are only given back to the device that made them")
}
