//! Serves `kernweld record` for a program's CUDA graphs, whether or not they can be fused.
//!
//! A graph is saved with its memory at its first launch, as the updates before that have left it.

mod code;
mod graph;
mod memory;

use crate::program::{Program, Update};
use cudarc::driver::sys::CUstream;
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

/// Set once a graph has been instantiated for the command.
static ASKED: OnceLock<Inspect> = OnceLock::new();

static STANDS_ASIDE: AtomicBool = AtomicBool::new(false);

/// By the handle of the program's executable.
static UNLAUNCHED: Mutex<BTreeMap<usize, Described>> = Mutex::new(BTreeMap::new());

struct Described {
    number: u64,
    program: kernweld_device::Result<Program>,
}

/// # Safety
/// The driver has just instantiated `handle`, and `program` says what that does.
pub unsafe fn instantiated(handle: usize, program: impl FnOnce() -> Program, inspect: &Inspect) {
    static MADE: AtomicU64 = AtomicU64::new(0);
    let number = MADE.fetch_add(1, Relaxed);
    if inspect.wants(number) && !STANDS_ASIDE.load(Relaxed) {
        ASKED.get_or_init(|| inspect.clone());
        let mut program = program();
        // SAFETY: the caller's promise. It is read at once, since its context may be one whose end we would not see.
        let program = unsafe { program.description() }.map(drop).map(|()| program);
        UNLAUNCHED.lock().insert(handle, Described { number, program });
    }
}

/// Leaves recording to another runtime in the process.
pub fn stand_aside() {
    STANDS_ASIDE.store(true, Relaxed);
}

pub fn is_asked() -> bool {
    ASKED.get().is_some()
}

/// # Safety
/// As for [`Program::apply`].
pub unsafe fn updated(handle: usize, update: &Update) {
    if ASKED.get().is_some()
        && let Some(Described { program, .. }) = UNLAUNCHED.lock().get_mut(&handle)
        // SAFETY: the caller's promise.
        && let Ok(Err(why)) = program.as_mut().map(|program| unsafe { program.apply(update.clone()) })
    {
        *program = Err(why);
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
        let (request, Described { number, program }) = unsafe { claim(inspect, handle, stream) }?;
        let recording = program.and_then(|mut program| {
            let device = program.source().home().device;
            // SAFETY: the caller's promise.
            unsafe { graph::save(handle as _, program.description()?, device) }
        });
        let recording = recording.map_err(|why| why.to_string());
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
