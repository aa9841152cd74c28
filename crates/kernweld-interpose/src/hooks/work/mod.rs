//! Tells the process's ledger what each call does, as the table states it.

mod conducts;
mod events;
mod held;
mod jobs;
mod sharing;
mod tracks;

use super::effect::{Effect, Finished, Job, Object, On, Place};
use super::streams::{is_capturing, stream_of};
use super::{Arguments, Hook, SUCCESS, graphs, guarded, lookup};
use cudarc::driver::sys::{CUlaunchConfig, CUstream};
use kernweld_cuda::foreign::captures;
use kernweld_cuda::get;
use kernweld_exec::{Admission, Item, Ledger, Moment, Sighting, SoloTicket};
use std::cell::OnceCell;
use std::sync::{Arc, LazyLock};

pub use conducts::{forget_unloaded, is_harmless};
pub use events::forget as forget_event;
pub use held::{
    await_held, home_of, instantiated, is_all_clear, is_clear_after, is_clear_for, record_held, submit_held,
};

static LEDGER: LazyLock<Arc<Ledger>> = LazyLock::new(Arc::default);

/// Where no plan can ever run, nothing need be followed.
static IS_KEPT: LazyLock<bool> = LazyLock::new(|| {
    if lookup::is_bypassed() {
        graphs::disable("part of the program has opened the driver by its path");
        return false;
    }
    guarded(graphs::may_have_plans) == Some(true)
});

/// Makes a call, which has this effect.
///
/// # Safety
/// The arguments suit the hook's function.
#[inline]
pub unsafe fn around(hook: &Hook, arguments: &Arguments, call: impl FnOnce() -> u32) -> u32 {
    let effect = hook.row.effect;
    if let Effect::Submits(_, Job::Kernel(_) | Job::Launch(_)) = effect {
        crate::report::count_plain_launch();
    }
    if matches!(effect, Effect::Nothing | Effect::Observes | Effect::Launches | Effect::Updates) || !*IS_KEPT {
        return call();
    }
    // SAFETY: the caller's promise, and the table says where the arguments are.
    unsafe {
        match effect {
            Effect::Submits(_, Job::Passes | Job::Frees) => call(),
            Effect::Submits(on, job) => match skip(stream(hook, on, arguments), job, arguments) {
                Some(_ticket) => call(),
                None => submit(hook, on, job, arguments, call),
            },
            Effect::Records => events::record(arguments[0], stream_of(hook, arguments[1]), call),
            Effect::Awaits => events::wait(stream_of(hook, arguments[0]), arguments[1], call),
            Effect::Finds(what) if let Some(sighting) = sight(hook, what, arguments) => {
                let status = call();
                (status == SUCCESS).then(|| sighting.finished());
                status
            }
            Effect::Finds(what) => {
                let moment = guarded(|| moment_of(hook, what, arguments)).flatten();
                let status = call();
                moment.filter(|_| status == SUCCESS).map(|moment| guarded(|| LEDGER.reached(&moment)));
                status
            }
            Effect::Ends(object) => {
                guarded(|| end(object, arguments[0]));
                call()
            }
            _ => {
                let status = call();
                (status == SUCCESS).then(|| guarded(|| note(effect, arguments)));
                status
            }
        }
    }
}

/// Makes a call of `cuGraphLaunch`, which `launch` must have decided before it submits anything.
///
/// # Safety
/// The program is launching this executable on this stream.
pub unsafe fn launch(executable: usize, stream: CUstream, launch: impl FnOnce(Option<&Admission>) -> u32) -> u32 {
    if !*IS_KEPT {
        return launch(None);
    }
    let found = OnceCell::new();
    let find = || {
        // SAFETY: the caller's promise.
        let look = || Some((unsafe { running(stream)? }, conducts::of_executable(executable)?));
        found.get_or_init(look).as_ref().map(|(followed, launches)| (&followed.track, launches))
    };
    let admission = Admission::new(&LEDGER, tracks::key_of(stream), &find);
    let status = launch(Some(&admission));
    match found.get() {
        Some(_) => _ = guarded(|| drop(admission)),
        None => drop(admission),
    }
    status
}

pub fn is_kept() -> bool {
    *IS_KEPT
}

/// Before a call that may do anything.
pub fn lose_sight(call: &str) {
    tracing::info!("every graph keeps its order from now on, as the effects of {call} are not known");
    guarded(|| {
        graphs::settle_records();
        LEDGER.lose_sight(call);
    });
}

/// Before streams come to be unusable to us.
pub fn mark_launches() {
    LEDGER.mark_launches();
}

/// Forgets a context that ends, with its streams and its code.
pub fn abandon(context: usize) {
    tracks::abandon(context);
    conducts::forget_functions();
}

/// The stream's track, unless its work goes into a graph.
///
/// # Safety
/// The program is using the stream.
unsafe fn running(stream: CUstream) -> Option<Arc<tracks::Followed>> {
    // SAFETY: the caller's promise.
    unsafe { if captures::any() && is_capturing(stream) { None } else { tracks::follow(stream) } }
}

/// # Safety
/// The arguments suit the hook's function.
#[inline]
pub unsafe fn stream(hook: &Hook, on: On, arguments: &Arguments) -> CUstream {
    let given = match on {
        On::Stream(place) => arguments[place],
        On::Default => 0,
        // SAFETY: the caller's promise.
        On::Configured => unsafe { (arguments[0] as *const CUlaunchConfig).as_ref() }.map_or(0, |it| it.hStream.addr()),
    };
    stream_of(hook, given)
}

/// `None` if the job must be entered in the ledger.
#[inline(always)]
pub fn skip(stream: CUstream, job: Job, arguments: &Arguments) -> Option<SoloTicket<'static>> {
    let pass = match job {
        Job::Kernel(place) | Job::Launch(place) => conducts::pass_of(arguments[place])?,
        Job::Copy { .. } | Job::Copy2D | Job::Copy3D | Job::Fill(_) | Job::Fill2D(_) => None,
        _ => return None,
    };
    LEDGER.solo.begin(tracks::key_of(stream), pass)
}

/// # Safety
/// The arguments suit the hook's function, which submits this job.
#[cold]
unsafe fn submit(hook: &Hook, on: On, job: Job, arguments: &Arguments, call: impl FnOnce() -> u32) -> u32 {
    // SAFETY: the caller's promise.
    let found = guarded(|| unsafe {
        let followed = running(stream(hook, on, arguments))?;
        Some((jobs::read(job, hook, arguments, &followed.track)?, followed))
    });
    let Some(((touches, conduct), followed)) = found.flatten() else { return call() };
    let _ticket = guarded(|| followed.track.begin(Item { touches, conduct: conduct.as_ref(), after: None }));
    if let Job::Kernel(place) | Job::Launch(place) = job {
        conducts::remember(arguments[place], conduct.and_then(|conduct| conduct.pass()));
    }
    call()
}

/// The same, quickly, if the stream is solo.
#[inline]
fn sight(hook: &Hook, what: Finished, arguments: &Arguments) -> Option<Sighting<'static>> {
    match what {
        Finished::Stream => LEDGER.solo.sight(tracks::key_of(stream_of(hook, arguments[0]))),
        Finished::Event => None,
        Finished::Context(place) => LEDGER.solo.sight_context(context_at(place, arguments)?),
    }
}

fn context_at(place: Option<usize>, arguments: &Arguments) -> Option<usize> {
    let given = place.map(|place| arguments[place]).filter(|&context| context != 0);
    // SAFETY: it only reads.
    given.or_else(|| Some(unsafe { get!(cuCtxGetCurrent()) }.ok()?.addr()))
}

/// What will have finished if a wait or a query succeeds.
fn moment_of(hook: &Hook, what: Finished, arguments: &Arguments) -> Option<Moment> {
    match what {
        Finished::Stream => Some(tracks::find(stream_of(hook, arguments[0]))?.track.now()),
        Finished::Event => events::moment(arguments[0]),
        Finished::Context(place) => Some(LEDGER.now(context_at(place, arguments)?)),
    }
}

/// It comes before the call, as the handle may be given out again at once.
///
/// # Safety
/// The program is about to destroy it.
unsafe fn end(object: Object, handle: usize) {
    match object {
        // SAFETY: the caller's promise.
        Object::Stream => unsafe { tracks::close(handle as _) },
        Object::Event => events::forget(handle),
        Object::Executable => conducts::forget_executable(handle),
        Object::Context => abandon(handle),
        Object::Allocation => LEDGER.unshare(handle as u64..(handle as u64).saturating_add(1)),
    }
}

/// # Safety
/// A call with this effect has just succeeded with these arguments.
unsafe fn note(effect: Effect, arguments: &Arguments) {
    // SAFETY: the caller's promise.
    unsafe {
        match effect {
            Effect::Opens => _ = tracks::follow(Place::Result.read(arguments) as _),
            Effect::Instantiates => conducts::instantiated(Place::Result.read(arguments), arguments[1] as _),
            Effect::Changes(change) => conducts::changed(change, arguments),
            Effect::SharesEvent(place) => events::share(place.read(arguments)),
            Effect::Shares(shared) => sharing::share(shared, arguments),
            Effect::Maps(mapping) => sharing::note(mapping, arguments),
            Effect::Peers => LEDGER.join_devices(),
            _ => {}
        }
    }
}

impl Place {
    /// # Safety
    /// The call has succeeded with these arguments.
    unsafe fn read(self, arguments: &Arguments) -> usize {
        match self {
            Place::Argument(place) => arguments[place],
            // SAFETY: the caller's promise.
            Place::Result => unsafe { *(arguments[0] as *const usize) },
        }
    }
}
