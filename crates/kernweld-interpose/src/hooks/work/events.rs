//! The program's events, each with the moment of its latest record.

use super::{SUCCESS, guarded, running};
use cudarc::driver::sys::CUstream;
use kernweld_exec::{Item, Moment};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// `None` for one that a graph or another process may record.
static EVENTS: Mutex<FxHashMap<usize, Option<Moment>>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// `None` if it has not been recorded.
pub fn moment(event: usize) -> Option<Moment> {
    Some(EVENTS.lock().get(&event)?.clone().unwrap_or_else(Moment::unknown))
}

pub fn share(event: usize) {
    EVENTS.lock().insert(event, None);
}

pub fn forget(event: usize) {
    EVENTS.lock().remove(&event);
}

/// # Safety
/// `call` records the event on the stream.
pub unsafe fn record(event: usize, stream: CUstream, call: impl FnOnce() -> u32) -> u32 {
    // SAFETY: the caller's promise.
    let followed = guarded(|| unsafe { running(stream) }).flatten();
    let ticket = followed.as_ref().and_then(|followed| guarded(|| followed.track.begin(Item::default())));
    let status = call();
    if status == SUCCESS {
        let moment = ticket.map(|ticket| ticket.end()).unwrap_or_default();
        if let Some(latest) = EVENTS.lock().entry(event).or_insert(Some(Moment::default())) {
            *latest = moment;
        }
    }
    status
}

/// # Safety
/// `call` makes the stream wait for the event.
pub unsafe fn wait(stream: CUstream, event: usize, call: impl FnOnce() -> u32) -> u32 {
    // With nothing to wait for, the driver may queue nothing, or join the stream to a capture.
    let Some(moment) = moment(event).filter(|moment| !moment.is_nothing()) else { return call() };
    // SAFETY: the caller's promise.
    let followed = guarded(|| unsafe { running(stream) }).flatten();
    let item = Item { after: Some(&moment), ..Item::default() };
    let _ticket = followed.as_ref().and_then(|followed| guarded(|| followed.track.begin(item)));
    call()
}
