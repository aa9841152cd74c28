//! The hooks that concern executables. One that is left alone is not in the table, and costs a launch only the look.

use super::streams::{is_capturing, stream_of};
use super::{Arguments, Hook, SETTINGS, SUCCESS, guarded, kernels, work};
use crate::deputy::{Deputy, key_of};
use crate::followed::Followed;
use crate::lease::{self, Launching};
use crate::program::source::{self, Glance, Home};
use crate::program::{Description, Program, Update};
use crate::report::{self, Record};
use crate::session::{self, Session, current_device};
use crate::{left_alone, record};
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraph, CUstream};
use kernweld_cuda::foreign::captures;
use kernweld_device::Result;
use kernweld_exec::{Admission, MachineCode, Ripeness, Settings};
use kernweld_inspect::repeat::Repeat;
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

/// The executables that are followed may have about this many nodes in all, since each costs a few kilobytes. Past that,
/// those that were launched longest ago are left alone.
const MOST_FOLLOWED_NODES: usize = 50_000;
const NODES_FOR_A_GRAPH: usize = 20;

/// A program that has run out of room with graphs that it launched a few times is taken to make such for ever. Destroying
/// their sources costs it more once they have left the cache, so one is left alone when so many others have been made since.
const LATEST_GRAPHS: u64 = 4;

static IS_CHURNING: AtomicBool = AtomicBool::new(false);
static FOLLOWED_NODES: AtomicUsize = AtomicUsize::new(0);

/// Counts the executables that have been instantiated.
static CLOCK: AtomicU64 = AtomicU64::new(0);

/// By the handle of the program's own.
static EXECUTABLES: RwLock<BTreeMap<usize, Arc<Entry>>> = RwLock::new(BTreeMap::new());
static SESSIONS: Mutex<BTreeMap<i32, Session>> = Mutex::new(BTreeMap::new());
static READ_SETTINGS: LazyLock<std::result::Result<Settings, String>> = LazyLock::new(|| {
    // A short program must have its plans compared too.
    SETTINGS.wait()().map(|settings| Settings { wait: settings.wait || settings.inspect.verify.is_some(), ..settings })
});

/// Why every graph is now left alone.
static DISABLED: OnceLock<&str> = OnceLock::new();

struct Entry {
    device: i32,
    nodes: usize,
    /// When it was last launched or made.
    used: AtomicU64,
    followed: Mutex<Followed>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        FOLLOWED_NODES.fetch_sub(self.nodes, Relaxed);
    }
}

pub fn disable(why: &'static str) {
    DISABLED.get_or_init(|| why);
    kernels::stop();
}

fn find(handle: usize) -> Option<Arc<Entry>> {
    EXECUTABLES.read().get(&handle).cloned()
}

/// Has the handle, if updates of that executable's arguments are known to concern no part of ours.
#[inline]
fn ignored(handle: usize) -> &'static AtomicUsize {
    static IGNORED: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];
    &IGNORED[crate::place_of(handle, IGNORED.len())]
}

#[inline]
pub fn is_ignored(handle: usize) -> bool {
    handle != 0 && ignored(handle).load(Relaxed) == handle
}

pub fn for_each_deputy(mut visit: impl FnMut(&mut Deputy)) {
    let all: Vec<_> = EXECUTABLES.read().values().cloned().collect();
    all.iter().for_each(|entry| entry.followed.lock().deputy().into_iter().for_each(&mut visit));
}

pub fn before_unloading() {
    source::before_unloading();
    let all: Vec<_> = EXECUTABLES.read().values().cloned().collect();
    all.iter().for_each(|entry| entry.followed.lock().before_unloading());
}

/// Waits for the launches that we have made in an executable's place.
pub fn finish(handle: usize) {
    find(handle).inspect(|entry| entry.followed.lock().deputy().into_iter().for_each(Deputy::finish_launches));
}

pub fn destroyed(handle: usize) {
    ignored(handle).store(0, Relaxed);
    record::destroyed(handle);
    Record::destroyed(handle);
    lease::before_use_of(handle, finish);
    lease::forget(handle);
    find(handle).inspect(|entry| entry.followed.lock().before_letting_go());
    forget(handle);
}

fn forget(handle: usize) {
    // Dropped after the lock.
    let _entry = EXECUTABLES.write().remove(&handle);
}

/// # Safety
/// The driver has just made the update, in a call of the program's.
pub unsafe fn update(handle: usize, update: Update) {
    // SAFETY: the caller's promise.
    unsafe { record::updated(handle, &update) };
    let Some(entry) = find(handle) else {
        // No round can hold it either, since it has been updated and cannot be read.
        if !record::is_asked() {
            ignored(handle).store(handle, Relaxed);
        }
        return;
    };
    let mut followed = entry.followed.lock();
    // SAFETY: the caller's promise.
    unsafe { followed.update(update) };
    if followed.is_left_alone() {
        forget(handle);
    }
}

/// Makes the update unless the driver must hear of it now, and says whether it did.
///
/// # Safety
/// The program is giving a kernel node these parameters.
pub unsafe fn update_lazily(handle: usize, node: usize, params: &CUDA_KERNEL_NODE_PARAMS) -> bool {
    // SAFETY: the caller's promise.
    find(handle).is_some_and(|entry| unsafe { entry.followed.lock().update_lazily(node, params) })
}

/// Gives the program's executable the updates that it has been spared.
pub fn catch_up(handle: usize) {
    find(handle).inspect(|entry| entry.followed.lock().catch_up());
}

/// The program is about to destroy some node, whose handle must then be the driver's to judge.
pub fn before_destroying_node() {
    source::before_change(None);
    if !source::note_lost_node() {
        for_each_deputy(Deputy::catch_up);
    }
}

/// Leaves alone those that were launched longest ago, until a quarter of the room is free.
fn make_room() {
    let mut all = Vec::from_iter(EXECUTABLES.read().iter().map(|(&handle, entry)| (handle, entry.clone())));
    all.sort_by_cached_key(|(_, entry)| entry.used.load(Relaxed));
    for (handle, entry) in all.into_iter().take_while(|_| FOLLOWED_NODES.load(Relaxed) > MOST_FOLLOWED_NODES / 4 * 3) {
        evict_if(handle, &entry, |followed| {
            IS_CHURNING.fetch_or(followed.is_seldom_launched(), Relaxed);
            true
        });
    }
}

/// Leaves alone those that were launched a few times, all before `moment`.
fn drop_spent(moment: u64) {
    let is_old = |(_, entry): &(_, &Arc<Entry>)| entry.used.load(Relaxed) < moment;
    let old = Vec::from_iter(EXECUTABLES.read().iter().filter(is_old).map(|(&handle, entry)| (handle, entry.clone())));
    old.into_iter().for_each(|(handle, entry)| evict_if(handle, &entry, Followed::is_seldom_launched));
}

fn evict_if(handle: usize, entry: &Entry, is_to_go: impl FnOnce(&Followed) -> bool) {
    let followed = entry.followed.try_lock().filter(|followed| is_to_go(followed));
    if followed.is_some_and(|mut followed| followed.evict("the program has too many other graphs")) {
        forget(handle);
    }
}

/// `None` unless it has been read, and its launches do nothing besides its nodes. `is_for_a_round` says that one of those
/// is to run in place of its next launch.
pub fn with_description<T>(handle: usize, is_for_a_round: bool, read: impl FnOnce(&Description) -> T) -> Option<T> {
    let entry = find(handle)?;
    let mut followed = entry.followed.lock();
    followed.is_held |= is_for_a_round;
    followed.plain_description().map(read)
}

pub fn ripeness(handle: usize) -> Ripeness {
    find(handle).and_then(|entry| entry.followed.lock().deputy().map(Deputy::ripeness)).unwrap_or(Ripeness::Ripe)
}

pub fn settings() -> Option<&'static Settings> {
    READ_SETTINGS.as_ref().ok()
}

/// Whether the settings and the driver allow any.
pub fn may_have_plans() -> bool {
    // SAFETY: it only reads, and does not start the driver.
    let version = unsafe { kernweld_cuda::get!(cuDriverGetVersion()) };
    version.is_ok_and(|version| version >= session::OLDEST_VERSION)
        && READ_SETTINGS.as_ref().is_ok_and(|settings| settings.level != kernweld_compiler::Level::Plain)
}

/// Marks the ends of our launches, before their streams are given work that may block.
pub fn settle_records() {
    SESSIONS.lock().values().for_each(|session| _ = session.gpu.settle_records());
}

pub fn flush_trace(device: i32) {
    SESSIONS.lock().get(&device).iter().for_each(|session| session.engine.flush_trace());
}

/// The device's primary context is gone with all that we made in it, so none of that may be given back.
pub fn abandon(device: i32) {
    session::end(device);
    kernels::forget_all_streams();
    SESSIONS.lock().remove(&device);
    source::note_lost_context();
    lease::end_all(|_| {});
    let lost: Vec<_> = EXECUTABLES.write().extract_if(.., |_, entry| entry.device == device).collect();
    lost.iter().for_each(|(_, entry)| entry.followed.lock().abandon());
}

/// # Safety
/// The driver has just instantiated `graph` as `handle`.
pub unsafe fn instantiated(handle: usize, graph: CUgraph, repeat: Option<&Repeat>) {
    destroyed(handle);
    super::ask_for_report_at_exit();
    let record = Record::new(handle, repeat);
    // SAFETY: the caller's promise.
    unsafe { follow(handle, graph, &record) }.unwrap_or_else(|why| record.set_left_alone(why.to_string()));
}

/// # Safety
/// As for `instantiated`. The program may not change the graph on another thread while it instantiates it.
unsafe fn follow(handle: usize, graph: CUgraph, record: &Record) -> Result<()> {
    let settings = READ_SETTINGS.as_ref().map_err(left_alone)?;
    // SAFETY: the caller's promise.
    let (home, glance) = unsafe { (Home::current()?, Glance::at(graph)?) };
    record.set_home(home.device, glance.nodes);
    if glance.allocates {
        lease::note_allocating(handle, home.device);
    }
    // SAFETY: the caller's promise.
    let program = || unsafe { Program::new(graph, home, glance) };
    // SAFETY: the caller's promise.
    unsafe { record::instantiated(handle, program, &settings.inspect) };

    // Asking whether a context is the primary one takes five calls, and that of a session is.
    let is_known = SESSIONS.lock().get(&home.device).is_some_and(|it| it.gpu.context().addr() == home.context);
    let device = if is_known { home.device } else { current_device()? };
    let mut followed = Followed::new(handle, program(), record.clone());
    // A round has shown that it is launched often, and may be let through until its plans are ready.
    if report::AT_EXIT.is_some() || settings.is_eager() || record.repeat().is_some() {
        // SAFETY: the caller's promise.
        unsafe { followed.read() };
    }
    if !followed.is_left_alone() {
        let nodes = glance.nodes + NODES_FOR_A_GRAPH;
        if FOLLOWED_NODES.fetch_add(nodes, Relaxed) + nodes > MOST_FOLLOWED_NODES {
            make_room();
        }
        let now = CLOCK.fetch_add(1, Relaxed) + 1;
        if now.is_multiple_of(LATEST_GRAPHS) && IS_CHURNING.load(Relaxed) {
            drop_spent(now - LATEST_GRAPHS);
        }
        let used = now.into();
        EXECUTABLES.write().insert(handle, Arc::new(Entry { device, nodes, used, followed: Mutex::new(followed) }));
    }
    Ok(())
}

/// A graph that another thread does not let go of soon keeps its last record.
pub fn update_records() {
    let (all, deadline) =
        (Vec::from_iter(EXECUTABLES.read().values().cloned()), Instant::now() + Duration::from_secs(1));
    for mut followed in all.iter().filter_map(|entry| entry.followed.try_lock_until(deadline)) {
        followed.deputy().into_iter().for_each(Deputy::update_record);
    }
}

/// The device's primary context is current.
pub fn session(device: i32) -> Result<Session> {
    if let Some(&why) = DISABLED.get() {
        return Err(left_alone(why));
    }
    let (settings, mut sessions) = (READ_SETTINGS.as_ref().map_err(left_alone)?, SESSIONS.lock());
    let settings = Settings { machine_code: MachineCode::Checked, ..settings.clone() };
    let session = sessions.get(&device).cloned().map_or_else(|| Session::current(settings), Ok)?;
    Ok(sessions.entry(device).or_insert(session).clone())
}

/// # Safety
/// The arguments suit `cuGraphLaunch`.
pub unsafe fn launch(hook: &Hook, arguments: &Arguments) -> u32 {
    let (handle, stream) = (arguments[0], stream_of(hook, arguments[1]));
    report::count_graph_launch(handle);
    // SAFETY: the caller's promise.
    unsafe {
        let launch = |admission: Option<&Admission>| launch_or_deputise(hook, arguments, stream, admission);
        record::around_launch(handle, stream, || work::launch(handle, stream, launch))
    }
}

/// # Safety
/// As for `launch`, on this stream.
unsafe fn launch_or_deputise(
    hook: &Hook,
    arguments: &Arguments,
    stream: CUstream,
    admission: Option<&Admission>,
) -> u32 {
    let handle = arguments[0];
    let as_it_is = || {
        admission.map(|admission| guarded(|| admission.keep_order()));
        // SAFETY: the caller's promise.
        unsafe { hook.call(arguments) }
    };
    // SAFETY: the caller's promise.
    if captures::any() && unsafe { is_capturing(stream) } {
        guarded(|| catch_up(handle));
        return as_it_is();
    }
    let lease = guarded(|| Launching::begin(handle, || key_of(stream), finish)).flatten();
    let (status, allocated) = match find(handle) {
        Some(entry) => {
            entry.used.store(CLOCK.load(Relaxed), Relaxed);
            let mut followed = entry.followed.lock();
            let launch = |deputy: &mut Deputy| {
                DISABLED.get().inspect(|why| deputy.stop(why));
                lease.as_ref().inspect(|lease| deputy.set_leased(lease.is_leased));
                // SAFETY: the caller's promise, and a deputy does what the original does.
                unsafe { deputy.launch(stream, admission) }
            };
            // SAFETY: the caller's promise.
            let launched = guarded(|| unsafe { followed.launch(stream, launch) });
            if launched.is_none() {
                guarded(|| followed.catch_up());
                guarded(|| followed.abandon());
            }
            if followed.is_left_alone() {
                forget(handle);
            }
            let allocated = followed.deputy().filter(|_| lease.is_some()).map(|deputy| deputy.allocated());
            (launched.flatten().unwrap_or_else(as_it_is), allocated)
        }
        None => (as_it_is(), None),
    };
    if let Some((lease, allocated)) = lease.zip(allocated).filter(|_| status == SUCCESS) {
        lease.end(allocated);
    }
    status
}
