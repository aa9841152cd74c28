//! Offers the program's calls to the process's holder, which holds repeated ones back and runs a graph in their place.
//!
//! Every call that could tell, from any thread, first releases what is held.

mod front;
mod known;
mod plan;
mod write;

use super::effect::{Effect, Job, Mapping, Object, On};
use super::{Arguments, Hook, SUCCESS, graphs, guarded, is_the_programs, streams, survey, work};
use crate::lease;
use front::Driver;
use kernweld_exec::rounds::{Call, Ending, Front, Holder, Said, Waits};
use kernweld_inspect::repeat::Repeat;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The errors after which every call fails.
const STICKY: [u32; 14] = [214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 999];

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

/// Made with the first context, or at the first call that could be held.
static HOLDER: OnceLock<Arc<Holder<Driver>>> = OnceLock::new();
static IS_STOPPED: AtomicBool = AtomicBool::new(false);

/// Whether any of the program's graphs could be held. From then on their launches and updates are all noted.
static KNOWS_GRAPHS: AtomicBool = AtomicBool::new(false);

/// The events that only order work within this process, each with its context.
static PLAIN_EVENTS: Mutex<FxHashMap<usize, usize>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// The value that each attribute of each function was last given. Libraries give it again before every launch.
static ATTRIBUTES: Mutex<FxHashMap<(usize, u32), u32>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

fn holder() -> &'static Holder<Driver> {
    HOLDER.get_or_init(|| {
        // A tool is there to see the program's own launches.
        let may_hold = work::is_kept() && !*survey::IS_WANTED && !lease::is_watched_by_a_tool();
        Holder::new(Driver::default(), graphs::settings().and_then(|it| it.holding()).filter(|_| may_hold))
    })
}

pub fn prepare() {
    holder();
}

/// The holder, if it does not want to see the next call.
#[inline]
pub fn unconcerned() -> Option<&'static Holder<impl Front>> {
    HOLDER.get().map(Arc::as_ref).filter(|holder| holder.is_looking_away())
}

/// Takes a call if it is the very one that a held round expects, as most are. That spares it all other looking at.
///
/// # Safety
/// The arguments suit the hook's function.
#[inline]
pub unsafe fn takes_expected(hook: &Hook, arguments: &Arguments) -> bool {
    let (Effect::Submits(_, job), Some(holder)) = (hook.row.effect, HOLDER.get()) else { return false };
    // SAFETY: the caller's promise.
    holder.is_holding() && write::may_be_held(job) && unsafe { offer_as_expected(holder, hook, arguments) }
}

/// # Safety
/// The arguments suit the hook's function, whose job may be held.
#[inline(never)]
unsafe fn offer_as_expected(holder: &Holder<Driver>, hook: &Hook, arguments: &Arguments) -> bool {
    // SAFETY: the caller's promise.
    let has_come = |Driver { known, .. }: &Driver, expected: Said, out: &mut Call| unsafe {
        match hook.row.effect {
            Effect::Submits(_, Job::Launch(_)) => write::is_launch(known, hook, arguments, expected),
            _ => write::unchecked_transfer(known, hook, arguments, out).is_some() && out.said() == expected,
        }
    };
    is_the_programs() && catch_unwind(AssertUnwindSafe(|| holder.take_expected(has_come))).unwrap_or(false)
}

/// Comes before any call that has an effect, and says whether that has been taken in its place.
///
/// # Safety
/// The arguments suit the hook's function.
#[inline]
pub unsafe fn takes(hook: &'static Hook, arguments: &Arguments) -> bool {
    // SAFETY: the caller's promise.
    guarded(|| unsafe { offer(hook, arguments) }).unwrap_or_else(|| {
        guarded(|| release(hook));
        false
    })
}

/// # Safety
/// As for [`takes`].
#[inline]
unsafe fn offer(hook: &'static Hook, arguments: &Arguments) -> bool {
    let effect = hook.row.effect;
    let is_offered = match effect {
        Effect::Submits(On::Stream(_) | On::Configured, job) if write::may_be_held(job) => true,
        Effect::Unknown => {
            stop();
            false
        }
        _ if HOLDER.get().is_none() => return false,
        Effect::Records | Effect::Awaits => true,
        Effect::Launches => {
            note_graph_launch(hook, arguments);
            holder().wants_graph()
        }
        Effect::Changes(_) | Effect::Updates => {
            // What is held of the graph has been copied.
            KNOWS_GRAPHS.load(Relaxed).then(|| holder().with_front(|it| it.known.note_update(arguments[0])));
            return false;
        }
        Effect::Sets(places) if is_set_already(places.map(|place| arguments[place])) => return false,
        _ => false,
    };
    if is_offered && !IS_STOPPED.load(Relaxed) {
        // SAFETY: the caller's promise.
        return holder()
            .take(|it, call| unsafe { write::call(&mut it.known, hook, arguments, call) }.ok_or(ending(hook)));
    }
    release(hook);
    note(effect, arguments[0]);
    false
}

fn ending(hook: &'static Hook) -> Ending {
    let is_copy = |job| matches!(job, Job::Copy { .. } | Job::Copy2D | Job::Copy3D);
    let waits = match hook.row.effect {
        Effect::Finds(_) => Waits::Yes,
        Effect::Submits(On::Default, job) if is_copy(job) => Waits::Yes,
        // One to pageable memory waits.
        Effect::Submits(_, job) if job == Job::Calls || is_copy(job) => Waits::Perhaps,
        _ => Waits::No,
    };
    Ending { name: &hook.name, waits }
}

fn release(hook: &'static Hook) {
    HOLDER.get().into_iter().for_each(|holder| holder.end_run(|| ending(hook)));
}

/// Gives up the rounds that have such a call, and what the front knows of it.
fn forget(why: &'static str, is_such: impl Fn(Said) -> bool, then: impl FnOnce(&mut Driver)) {
    if let Some(holder) = HOLDER.get() {
        holder.forget(why, is_such, then);
    }
}

/// It comes before the call, as the handle may be given out again at once.
fn note(effect: Effect, handle: usize) {
    let Some(holder) = HOLDER.get() else { return };
    let id = handle as u64;
    match effect {
        Effect::Ends(Object::Allocation) | Effect::Submits(_, Job::Frees) => {
            holder.with_front(|it| it.known.forget_allocations(Some(id)));
        }
        Effect::Maps(Mapping::Unmap) => holder.with_front(|it| it.known.forget_allocations(None)),
        Effect::Ends(Object::Stream) => {
            forget("its stream is gone", |call| call.stream() == id, |it| it.known.forget_stream(id));
        }
        Effect::Ends(Object::Executable) if holder.with_front(|it| it.known.forget_graph(handle)) => {
            forget("one of its graphs is gone", |call| call.graph() == Some(id), |_| {});
        }
        Effect::Ends(Object::Context) => forget_contexts(),
        Effect::Sets(_) | Effect::Configures => forget("kernels have come to launch differently", |_| true, |_| {}),
        _ => {}
    }
}

/// A launch waits for the one before it, which the driver cannot see to if that was held.
fn note_graph_launch(hook: &'static Hook, arguments: &Arguments) {
    let (graph, stream) = (arguments[0], || write::stream_key(streams::stream_of(hook, arguments[1])));
    if KNOWS_GRAPHS.load(Relaxed)
        && let Some(end) = holder().with_front(|it| it.known.note_move(graph, stream().map(|(key, _)| key)))
    {
        release(hook);
        // Nothing that is held can block, so this is soon over. A fault is the program's next call's to report.
        let _ = end.synchronize();
    }
}

fn is_set_already([function, attribute, value]: [usize; 3]) -> bool {
    ATTRIBUTES.lock().insert((function, attribute as u32), value as u32) == Some(value as u32)
}

/// Comes after any call that has been made.
#[inline]
pub fn note_status(status: u32) {
    const NOT_READY: u32 = 600;
    if status != SUCCESS && status != NOT_READY {
        note_failure(status);
    }
}

#[cold]
fn note_failure(status: u32) {
    if let Some(holder) = HOLDER.get() {
        STICKY.contains(&status).then(stop);
        guarded(|| holder.spoil_run());
    }
}

/// # Safety
/// `cuEventCreate` has just succeeded with these arguments.
pub unsafe fn made_event(arguments: &Arguments) {
    if arguments[1] as u32 & (DISABLE_TIMING | INTERPROCESS) == DISABLE_TIMING
        && let Some(context) = write::current_context()
    {
        // SAFETY: the caller's promise.
        PLAIN_EVENTS.lock().insert(unsafe { *(arguments[0] as *const usize) }, context);
    }
}

pub fn forget_event(arguments: &Arguments) {
    PLAIN_EVENTS.lock().remove(&arguments[0]);
}

/// Before code goes.
pub fn forget_code() {
    forget("the program has unloaded code", |_| true, |it| it.known.forget_functions());
    ATTRIBUTES.lock().clear();
}

/// Before any context may go.
pub fn forget_contexts() {
    forget("the program has let go of a context", |_| true, |it| *it = Driver::default());
    ATTRIBUTES.lock().clear();
    PLAIN_EVENTS.lock().clear();
}

/// Nothing more is held. It takes no lock, so what is held now goes at the next call, or by the timer.
pub fn stop() {
    IS_STOPPED.store(true, Relaxed);
    HOLDER.get().into_iter().for_each(|holder| holder.stop());
}

pub fn repeats() -> Vec<Repeat> {
    HOLDER.get().map_or(Vec::new(), |holder| holder.repeats())
}
