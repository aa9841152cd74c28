//! Serves `kernweld record` for a program's CUDA graphs, whether or not they can be fused.
//!
//! A graph is described when it is instantiated, since some cannot be cloned, and saved with its memory at its first launch.

mod code;
mod graph;
mod memory;

use cudarc::driver::sys::{CUgraph, CUstream};
use kernweld_cuda::call;
use kernweld_exec::Inspect;
use kernweld_exec::record::{Request, save};
use kernweld_inspect::recording::Recording;
pub use memory::ProgramMemory;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const UPDATED: &str = "not saved: the updates that the program made between instantiating the graph and launching it";

/// Set once a graph has been instantiated for the command.
static ASKED: OnceLock<Inspect> = OnceLock::new();

static STANDS_ASIDE: AtomicBool = AtomicBool::new(false);

/// By the handle of the program's executable.
static UNLAUNCHED: Mutex<BTreeMap<usize, Described>> = Mutex::new(BTreeMap::new());

struct Described {
    number: u64,
    /// With the memory of the device that it is for.
    recording: Result<(Recording, ProgramMemory), String>,
}

/// # Safety
/// The driver has just instantiated `graph` as `handle`.
pub unsafe fn instantiated(handle: usize, graph: CUgraph, inspect: &Inspect) {
    static MADE: AtomicU64 = AtomicU64::new(0);
    let number = MADE.fetch_add(1, Relaxed);
    if inspect.wants(number) && !STANDS_ASIDE.load(Relaxed) {
        ASKED.get_or_init(|| inspect.clone());
        // SAFETY: the caller's promise. The program may not use the graph on another thread while it instantiates it.
        let recording = unsafe { graph::describe(handle as _, graph) }.map_err(|error| error.to_string());
        UNLAUNCHED.lock().insert(handle, Described { number, recording });
    }
}

/// Leaves recording to another runtime in the process.
pub fn stand_aside() {
    STANDS_ASIDE.store(true, Relaxed);
}

pub fn updated(handle: usize) {
    if ASKED.get().is_some()
        && let Some(Described { recording: Ok((recording, _)), .. }) = UNLAUNCHED.lock().get_mut(&handle)
        && !recording.description.omissions.iter().any(|omission| omission == UPDATED)
    {
        recording.description.omissions.push(UPDATED.into());
    }
}

pub fn destroyed(handle: usize) {
    if ASKED.get().is_some() {
        UNLAUNCHED.lock().remove(&handle);
    }
}

/// Calls `launch` once, and gives its status. If this is the launch to save, it may wait for `stream` before and after.
///
/// # Safety
/// `launch` launches the executable `handle` on `stream`, as the program asked.
#[inline]
pub unsafe fn around_launch(handle: usize, stream: CUstream, launch: impl FnOnce() -> u32) -> u32 {
    let Some(inspect) = ASKED.get() else { return launch() };
    let (mut unused, mut status) = (Some(launch), 0);
    let mut launch_once = || {
        status = unused.take().map_or(status, |launch| launch());
        status
    };
    let record = || {
        // SAFETY: the caller's promise.
        let (request, Described { number, recording }) = unsafe { claim(inspect, handle, stream) }?;
        // SAFETY: the caller's promise.
        let outcome = recording.and_then(|it| unsafe { save_launch(it, &request, stream, &mut launch_once) });
        request.announce(number, &outcome);
        Some(())
    };
    // The panic hook has reported it, and the program goes on without its recording.
    let _ = catch_unwind(AssertUnwindSafe(record));
    launch_once()
}

/// # Safety
/// The stream is live.
unsafe fn claim(inspect: &Inspect, handle: usize, stream: CUstream) -> Option<(Request, Described)> {
    let (mut unlaunched, mut capture_status) = (UNLAUNCHED.lock(), 0u32);
    unlaunched.get(&handle)?;
    // SAFETY: the caller's promise.
    unsafe { call!(cuStreamIsCapturing(stream, (&raw mut capture_status).cast())) }
        .ok()
        .filter(|()| capture_status == 0)?;
    let described = unlaunched.remove(&handle)?;
    Some((inspect.claim(described.number)?, described))
}

/// # Safety
/// The stream is live, and is not being captured.
unsafe fn save_launch(
    (recording, memory): (Recording, ProgramMemory),
    request: &Request,
    stream: CUstream,
    launch: impl FnOnce() -> u32,
) -> kernweld_exec::record::Outcome {
    // SAFETY: the caller's promise.
    let wait = || unsafe { call!(cuStreamSynchronize(stream)) };
    if !request.no_data {
        wait().map_err(|error| error.to_string())?;
    }
    save(recording, request, &memory, || match launch() {
        0 => wait(),
        status => Err(crate::left_alone(format!("the driver refused the launch (CUDA error {status})"))),
    })
}
