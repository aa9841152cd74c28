//! The ledger's part in calls that are held back.

use super::{conducts, events, tracks};
use crate::hooks::SUCCESS;
use cudarc::driver::sys::{CUgraph, CUstream};
use kernweld_cuda::call;
use kernweld_device::{Result, Work};
use kernweld_exec::{Engine, Home, Item, Kin, Touches};
use std::sync::Arc;

/// # Safety
/// The program is using the stream, which is not being captured.
pub unsafe fn home_of(stream: CUstream) -> Option<(Home, Kin)> {
    // SAFETY: the caller's promise.
    unsafe { tracks::follow(stream) }.map(|followed| (followed.home, followed.kin))
}

/// # Safety
/// The driver has just instantiated `graph` as `executable`.
pub unsafe fn instantiated(executable: usize, graph: CUgraph) {
    // SAFETY: the caller's promise.
    unsafe { conducts::instantiated(executable, graph) }
}

/// Whether nothing in the executable, or ahead in the stream, can block.
pub fn is_clear_for(stream: CUstream, engine: &Arc<Engine>, executable: usize) -> Option<bool> {
    Some(tracks::find(stream)?.track.is_clear(engine, Some(&conducts::of_executable(executable)?.conduct), None))
}

/// Whether nothing can block that the stream would wait for, if it waited for the event.
pub fn is_clear_after(stream: CUstream, engine: &Arc<Engine>, event: usize) -> Option<bool> {
    Some(tracks::find(stream)?.track.is_clear(engine, None, events::moment(event).as_ref()))
}

/// Whether nothing can block on any stream of this one's context.
pub fn is_all_clear(stream: CUstream, engine: &Arc<Engine>) -> Option<bool> {
    let followed = tracks::find(stream)?;
    Some(followed.track.is_all_clear(engine, followed.home.context))
}

/// Has `submit` submit work that was held back. A kernel is given by its handle too.
///
/// # Safety
/// The stream and the function are live, and their context is current.
pub unsafe fn submit_held<K>(
    stream: CUstream,
    work: &Work<K>,
    function: Option<usize>,
    submit: impl FnOnce() -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (followed, conduct) = unsafe { (tracks::follow(stream), function.map(|it| conducts::of_function(it))) };
    let item = Item { touches: Touches::of(work), conduct: conduct.as_ref(), after: None };
    let _ticket = followed.as_ref().map(|followed| followed.track.begin(item));
    submit()
}

/// Lets `around` make a call whose status it wants, and gives that call's own outcome.
fn outcome_of(call: impl FnOnce() -> Result<()>, around: impl FnOnce(&mut dyn FnMut() -> u32) -> u32) -> Result<()> {
    let (mut call, mut outcome) = (Some(call), Ok(()));
    around(&mut || {
        outcome = call.take().map_or(Ok(()), |call| call());
        SUCCESS + u32::from(outcome.is_err())
    });
    outcome
}

/// # Safety
/// Both are live, and their context is current.
pub unsafe fn record_held(event: usize, stream: CUstream) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { outcome_of(|| call!(cuEventRecord(event as _, stream)), |call| events::record(event, stream, call)) }
}

/// # Safety
/// As for [`record_held`].
pub unsafe fn await_held(stream: CUstream, event: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { outcome_of(|| call!(cuStreamWaitEvent(stream, event as _, 0)), |call| events::wait(stream, event, call)) }
}
