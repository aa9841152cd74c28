//! The hooks that concern executables, and the streams that they run on.

use super::{Arguments, Hook, REPORT_VARIABLE, SETTINGS, SUCCESS, guarded};
use crate::import::OwnedGraph;
use crate::modules::MODULES;
use crate::report::{self, Record};
use crate::session::{Session, current_device};
use crate::watched::{PER_THREAD_STREAM, Watched};
use crate::{import, left_alone, record};
use cudarc::driver::sys::{CUgraph, CUgraphInstantiate_flags, CUstream};
use kernweld_cuda::{call, get};
use kernweld_device::Result;
use kernweld_exec::Settings;
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock};

/// By the handle of the program's own.
static EXECUTABLES: RwLock<BTreeMap<usize, Arc<Mutex<Watched>>>> = RwLock::new(BTreeMap::new());

/// Those whose graphs have not been read yet. Reading takes about as long as instantiating, which a graph that is seldom
/// launched, or is soon updated, would never repay.
static UNREAD: Mutex<BTreeMap<usize, Unread>> = Mutex::new(BTreeMap::new());
const LAUNCHES_BEFORE_READING: u32 = 8;

struct Unread {
    graph: OwnedGraph,
    context: usize,
    launches: u32,
}

static READ_SETTINGS: LazyLock<std::result::Result<Settings, String>> = LazyLock::new(|| SETTINGS.wait()());

/// Why every graph is now left alone.
static DISABLED: OnceLock<&str> = OnceLock::new();

/// How many captures are under way. None begins while `NO_NEW_CAPTURES` is held.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);
static NO_NEW_CAPTURES: Mutex<()> = Mutex::new(());

pub fn disable(why: &'static str) {
    DISABLED.get_or_init(|| why);
}

/// The context is about to be destroyed with all that we made in it, so none of that may be touched again.
pub fn abandon_all() {
    disable("the program reset the GPU");
    std::mem::forget(std::mem::take(&mut *UNREAD.lock()));
    std::mem::forget(std::mem::take(&mut *EXECUTABLES.write()));
}

fn find(handle: usize) -> Option<Arc<Mutex<Watched>>> {
    EXECUTABLES.read().get(&handle).cloned()
}

pub fn forget(handle: usize) {
    record::destroyed(handle);
    let unread = UNREAD.lock().remove(&handle);
    let watched = EXECUTABLES.write().remove(&handle);
    drop((unread, watched));
}

pub fn give_up(handle: usize, why: &str) {
    let unread = UNREAD.lock().remove(&handle);
    drop(unread);
    if let Some(watched) = find(handle) {
        watched.lock().give_up(why.into());
    }
}

/// # Safety
/// The driver has just instantiated `graph` as `handle`.
pub unsafe fn watch(handle: usize, graph: CUgraph) {
    forget(handle);
    let reports = std::env::var_os(REPORT_VARIABLE).is_some_and(|value| value == "1");
    if reports {
        report::print_at_exit();
    }
    // SAFETY: the caller's promise. The program may not use the graph on another thread while it instantiates it.
    unsafe {
        if let Ok(settings) = &*READ_SETTINGS {
            record::instantiated(handle, graph, &settings.inspect);
        }
        let graph = OwnedGraph::clone_of(graph);
        if reports || READ_SETTINGS.as_ref().is_ok_and(Settings::is_eager) {
            read(handle, graph);
        } else if let (Ok(graph), Ok(context)) = (graph, get!(cuCtxGetCurrent())) {
            UNREAD.lock().insert(handle, Unread { graph, context: context.addr(), launches: 0 });
        }
    }
}

/// Counts a launch, and reads the graph if it is time. The lock is held throughout, so that no update is missed.
///
/// # Safety
/// The executable is live.
unsafe fn read_if_due(handle: usize) {
    let mut all = UNREAD.lock();
    let Some(unread) = all.get_mut(&handle) else { return };
    unread.launches = unread.launches.saturating_add(1);
    // SAFETY: the caller's promise.
    unsafe {
        if unread.launches >= LAUNCHES_BEFORE_READING
            && get!(cuCtxGetCurrent()).is_ok_and(|context| context.addr() == unread.context)
            && let Some(_guard) = without_captures()
            && let Some(unread) = all.remove(&handle)
        {
            read(handle, Ok(unread.graph));
        }
    }
}

/// A guard during which no stream is being captured.
fn without_captures() -> Option<impl Sized> {
    NO_NEW_CAPTURES.try_lock().filter(|_| CAPTURES.load(SeqCst) == 0)
}

/// # Safety
/// The executable is live, and the graph is a clone of what it was made from.
unsafe fn read(handle: usize, graph: Result<OwnedGraph>) {
    let record = report::new_record();
    // SAFETY: the caller's promise.
    match graph.and_then(|graph| unsafe { start(handle, graph, &record) }) {
        Ok(watched) => drop(EXECUTABLES.write().insert(handle, Arc::new(Mutex::new(watched)))),
        Err(why) => record.lock().why_unchanged = why.to_string(),
    }
}

/// # Safety
/// As for `read`.
unsafe fn start(handle: usize, graph: OwnedGraph, record: &Arc<Mutex<Record>>) -> Result<Watched> {
    static SESSIONS: Mutex<BTreeMap<i32, Session>> = Mutex::new(BTreeMap::new());
    if let Some(&why) = DISABLED.get() {
        return Err(left_alone(why));
    }
    let (settings, device) = (READ_SETTINGS.as_ref().map_err(left_alone)?, current_device()?);
    let known = SESSIONS.lock().get(&device).cloned();
    let session = known.map_or_else(|| Session::current(settings.clone()), Ok)?;
    SESSIONS.lock().insert(device, session.clone());

    let mut flags = 0;
    // SAFETY: the caller's promise.
    unsafe { call!(cuGraphExecGetFlags(handle as _, &mut flags))? };
    let flag = |which: CUgraphInstantiate_flags| flags & u64::from(which.0);
    if flag(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0 {
        return Err(left_alone("it may be launched from the GPU"));
    }
    let by_priority = flag(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
    // SAFETY: the caller's promise.
    let imported =
        unsafe { import::import(&session, graph, by_priority != 0, &mut |function| MODULES.lock().find(function))? };
    *record.lock() = Record { nodes: Some(imported.nodes), reasons: imported.reasons(None), ..Record::default() };
    if imported.nodes < imported.kept.len() + 2 {
        return Err(left_alone(crate::rewrite::NOTHING_FUSED));
    }
    Watched::new(session, imported, by_priority, settings.wait, record.clone())
}

pub fn stream_of(hook: &Hook, argument: usize) -> CUstream {
    (if argument == 0 && hook.per_thread { PER_THREAD_STREAM } else { argument }) as CUstream
}

/// # Safety
/// The stream is live.
unsafe fn is_capturing(stream: CUstream) -> bool {
    let mut status = 0u32;
    // SAFETY: the caller's promise. The default stream gives an error while a capture forbids its use.
    unsafe { call!(cuStreamIsCapturing(stream, (&raw mut status).cast())).is_err() || status != 0 }
}

/// # Safety
/// The arguments suit `cuGraphLaunch`.
pub unsafe fn launch(hook: &Hook, arguments: Arguments) -> u32 {
    let stream = stream_of(hook, arguments[1]);
    // SAFETY: the caller's promise, and a rewritten executable does what the original does.
    unsafe {
        let Some(watched) = find(arguments[0]).filter(|_| CAPTURES.load(SeqCst) == 0 || !is_capturing(stream)) else {
            let status = hook.call(arguments);
            if status == SUCCESS {
                guarded(|| read_if_due(arguments[0]));
            }
            return status;
        };
        let mut watched = watched.lock();
        if let Some(&why) = DISABLED.get() {
            watched.give_up(why.into());
        }
        if let Some(status) = guarded(|| watched.observe(stream, || hook.call(arguments))).flatten() {
            return status;
        }
        let pick = guarded(|| watched.before_launch(stream, without_captures));
        let mut pick = pick.and_then(|pick| pick.inspect_err(|why| watched.give_up(why.to_string())).ok());
        let mut status = None;
        if let Some(executable) = pick.as_ref().and_then(|pick| pick.executable) {
            let mut swapped = arguments;
            swapped[0] = executable.addr();
            status = Some(hook.call(swapped)).filter(|&status| status == SUCCESS);
            if status.is_none() {
                watched.give_up("the driver refused to launch its plan".into());
                pick = None;
            }
        }
        let status = status.unwrap_or_else(|| hook.call(arguments));
        if status == SUCCESS {
            guarded(|| watched.after_launch(stream, pick));
            if CAPTURES.load(SeqCst) > 0 {
                watched.mark_last_launch();
            }
        }
        status
    }
}

pub fn before_stream_is_destroyed(stream: CUstream) {
    let all: Vec<_> = EXECUTABLES.read().values().cloned().collect();
    all.iter().for_each(|watched| watched.lock().before_stream_is_destroyed(stream));
}

/// # Safety
/// The arguments suit `cuStreamBeginCapture`.
pub unsafe fn begin_capture(hook: &Hook, arguments: Arguments) -> u32 {
    // Any other stream may join the capture later, or be forbidden during it, so every launch is marked now.
    let all: Vec<_> = EXECUTABLES.read().values().cloned().collect();
    all.iter().for_each(|watched| watched.lock().mark_last_launch());
    let _alone = NO_NEW_CAPTURES.lock();
    // SAFETY: the caller's promise.
    let status = unsafe { hook.call(arguments) };
    CAPTURES.fetch_add(usize::from(status == SUCCESS), SeqCst);
    status
}

/// # Safety
/// The arguments suit `cuStreamEndCapture`.
pub unsafe fn end_capture(hook: &Hook, arguments: Arguments) -> u32 {
    let stream = stream_of(hook, arguments[0]);
    // SAFETY: the caller's promise.
    unsafe {
        // A capture that has failed ends too, with an error.
        let (was_capturing, status) = (is_capturing(stream), hook.call(arguments));
        if was_capturing && !is_capturing(stream) {
            let _ = CAPTURES.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
        status
    }
}
