//! The hooks that concern plain launches that are not held.

use super::effect::{Effect, Job};
use super::{Arguments, Hook, IS_INSIDE, SUCCESS, guarded, holding, survey, work};
use crate::modules::MODULES;
use crate::repeats::{Call, Repeats};
use kernweld_cuda::foreign::captures;
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// Each stream's launches, and the count of changes that they have been told of.
type Followed = Arc<Mutex<(Repeats, u64)>>;

/// `None` for a stream that has proved not to be worth it.
static STREAMS: RwLock<BTreeMap<usize, Option<Followed>>> = RwLock::new(BTreeMap::new());

/// Whether any stream is followed, so that other programs' launches cost one load.
static IS_FOLLOWING: AtomicBool = AtomicBool::new(false);
static IS_STOPPED: AtomicBool = AtomicBool::new(false);
static CHANGES: AtomicU64 = AtomicU64::new(0);

fn edit<T>(change: impl FnOnce(&mut BTreeMap<usize, Option<Followed>>) -> T) -> T {
    let mut streams = STREAMS.write();
    let result = change(&mut streams);
    IS_FOLLOWING.store(streams.values().any(Option::is_some) && !IS_STOPPED.load(SeqCst), SeqCst);
    result
}

/// `stream` is one that the program made.
pub fn follow(stream: usize, repeats: Repeats) {
    // The program is then counting on each launch to wait.
    if std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0") {
        return;
    }
    let followed = || Some(Arc::new(Mutex::new((repeats, CHANGES.load(SeqCst)))));
    edit(|streams| _ = streams.entry(stream).or_insert_with(followed));
}

pub fn forget_stream(stream: usize) {
    edit(|streams| streams.remove(&stream));
}

pub fn forget_all_streams() {
    edit(std::mem::take);
}

/// Notes that some function is about to go, or to launch differently.
pub fn note_change() {
    CHANGES.fetch_add(1, SeqCst);
}

/// It is noted beforehand, as the handle may be given out again at once.
pub fn before_unloading(handle: usize) {
    holding::forget_code();
    super::graphs::before_unloading();
    note_change();
    MODULES.lock().unloaded(handle);
    work::forget_unloaded();
}

/// The program uses something that a launch obeys and a graph may not.
pub fn stop() {
    tracing::debug!("plain launches are left alone from now on");
    holding::stop();
    edit(|_| IS_STOPPED.store(true, SeqCst));
}

/// Makes a launch that concerns no part of ours but the counts, and gives its status. Most programs' launches are such.
///
/// # Safety
/// The arguments suit the hook's function, which has this effect.
#[inline(always)]
pub unsafe fn pass_by(hook: &Hook, effect: Effect, arguments: &Arguments) -> Option<u32> {
    let Effect::Submits(on, job @ Job::Launch(_)) = effect else { return None };
    let holder = holding::unconcerned().filter(|_| !IS_FOLLOWING.load(SeqCst) && !*survey::IS_WANTED)?;
    // SAFETY: the thread outlives this call, and the flag has no destructor.
    let is_inside = Some(unsafe { &*IS_INSIDE.with(std::ptr::from_ref) }).filter(|is_inside| !is_inside.get())?;
    // SAFETY: the caller's promise. No stream is solo during a capture, and no worker has launched the program's functions.
    unsafe {
        let _ticket = work::skip(work::stream(hook, on, arguments), job, arguments)?;
        holder.count_unseen();
        is_inside.set(true);
        crate::report::count_plain_launch();
        let status = hook.call(arguments);
        holding::note_status(status);
        is_inside.set(false);
        Some(status)
    }
}

/// # Safety
/// The arguments suit `cuLaunchKernel`.
#[inline]
pub unsafe fn launch(hook: &Hook, arguments: &Arguments) -> u32 {
    // SAFETY: the caller's promise.
    unsafe {
        if crate::blas::is_in_product() {
            return super::products::launch(hook, arguments);
        } else if *survey::IS_WANTED {
            return survey::launch(hook, arguments);
        }
        let is_made = IS_FOLLOWING.load(SeqCst) && !captures::any() && guarded(|| repeat(arguments)) == Some(true);
        if is_made { SUCCESS } else { hook.call(arguments) }
    }
}

/// Says whether it has made the launch.
///
/// # Safety
/// As for `launch`, and no stream is being captured.
unsafe fn repeat(&[function, ref shape @ .., stream, each, extra, _, _, _]: &Arguments) -> bool {
    let Some(followed) = STREAMS.read().get(&stream).cloned().flatten() else { return false };
    let Some(mut followed) = followed.try_lock() else { return false };
    let ((repeats, changes), now) = (&mut *followed, CHANGES.load(SeqCst));
    if std::mem::replace(changes, now) != now {
        repeats.forget();
    }
    let [x, y, z, width, height, depth, shared_bytes] = shape.map(|side| side as u32);
    let (grid, block) = ([x, y, z], [width, height, depth]);
    // SAFETY: the caller's promise.
    let is_made =
        unsafe { repeats.launch(&Call { function, grid, block, shared_bytes, each: each as _, extra: extra as _ }) };
    if !repeats.is_worthwhile() {
        edit(|streams| streams.get_mut(&stream).map(Option::take));
    }
    is_made
}
