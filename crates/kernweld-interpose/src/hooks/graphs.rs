//! The hooks that concern executables. One that is left alone is not in the table, and costs a launch only the look.

use super::streams::{is_capturing, stream_of};
use super::{Arguments, Hook, SETTINGS, guarded, kernels, work};
use crate::deputy::Deputy;
use crate::report::{self, Record};
use crate::session::{self, Session, current_device};
use crate::{left_alone, record};
use cudarc::driver::sys::{CUgraph, CUstream};
use kernweld_cuda::foreign::{OwnedGraph, captures};
use kernweld_device::Result;
use kernweld_exec::{Admission, MachineCode, Settings};
use parking_lot::{Mutex, Once, RwLock};
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, LazyLock, OnceLock};

/// Reading a graph takes about as long as instantiating it, which one that is seldom launched, or is soon updated, would
/// never repay.
const READ_AT_LAUNCH: u32 = 3;

/// By the handle of the program's own.
static EXECUTABLES: RwLock<BTreeMap<usize, Arc<Followed>>> = RwLock::new(BTreeMap::new());
static SESSIONS: Mutex<BTreeMap<i32, Session>> = Mutex::new(BTreeMap::new());
static READ_SETTINGS: LazyLock<std::result::Result<Settings, String>> = LazyLock::new(|| {
    // A short program must have its plans compared too.
    SETTINGS.wait()().map(|settings| Settings { wait: settings.wait || settings.inspect.verify.is_some(), ..settings })
});

/// Why every graph is now left alone.
static DISABLED: OnceLock<&str> = OnceLock::new();

struct Followed {
    device: i32,
    stage: Mutex<Stage>,
}

enum Stage {
    Unread { graph: OwnedGraph, launches: u32, record: Record },
    Read(Box<Deputy>),
    LeftAlone,
}

pub fn disable(why: &'static str) {
    DISABLED.get_or_init(|| why);
    kernels::stop();
}

fn find(handle: usize) -> Option<Arc<Followed>> {
    EXECUTABLES.read().get(&handle).cloned()
}

pub fn for_each_deputy(mut visit: impl FnMut(&mut Deputy)) {
    let all: Vec<_> = EXECUTABLES.read().values().cloned().collect();
    for followed in all {
        if let Stage::Read(deputy) = &mut *followed.stage.lock() {
            visit(deputy);
        }
    }
}

pub fn destroyed(handle: usize) {
    record::destroyed(handle);
    forget(handle);
}

fn forget(handle: usize) {
    // Dropped after the lock.
    let _followed = EXECUTABLES.write().remove(&handle);
}

pub fn give_up(handle: usize, why: &str) {
    let Some(followed) = find(handle) else { return };
    let mut stage = followed.stage.lock();
    match &mut *stage {
        // It stays for one more launch, which it orders after those of its plans.
        Stage::Read(deputy) => return deputy.stop(why),
        Stage::Unread { record, .. } => record.set_left_alone(why.into()),
        Stage::LeftAlone => {}
    }
    *stage = Stage::LeftAlone;
    forget(handle);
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
    let lost: Vec<_> = EXECUTABLES.write().extract_if(.., |_, followed| followed.device == device).collect();
    for (_, followed) in lost {
        if let Stage::Unread { graph, .. } = std::mem::replace(&mut *followed.stage.lock(), Stage::LeftAlone) {
            std::mem::forget(graph);
        }
    }
}

/// # Safety
/// The driver has just instantiated `graph` as `handle`.
pub unsafe fn instantiated(handle: usize, graph: CUgraph) {
    destroyed(handle);
    if let Ok(settings) = &*READ_SETTINGS {
        // SAFETY: the caller's promise.
        unsafe { record::instantiated(handle, graph, &settings.inspect) };
    }
    report_at_exit();
    let record = Record::new();
    // SAFETY: the caller's promise. The program may not use the graph on another thread while it instantiates it.
    let (device, graph) =
        match current_device().and_then(|device| Ok((device, unsafe { OwnedGraph::clone_of(graph)? }))) {
            Ok(cloned) => cloned,
            Err(why) => return record.set_left_alone(why.to_string()),
        };
    let mut stage = Stage::Unread { graph, launches: 0, record };
    if *report::IS_WANTED || READ_SETTINGS.as_ref().is_ok_and(Settings::is_eager) {
        // SAFETY: the caller's promise.
        unsafe { stage.read(handle, device) };
    }
    if !matches!(stage, Stage::LeftAlone) {
        EXECUTABLES.write().insert(handle, Arc::new(Followed { device, stage: Mutex::new(stage) }));
    }
}

pub fn report_at_exit() {
    if *report::IS_WANTED {
        static ASKED: Once = Once::new();
        // SAFETY: `print_report` takes no arguments and does not unwind.
        ASKED.call_once(|| _ = unsafe { libc::atexit(print_report) });
    }
}

extern "C" fn print_report() {
    guarded(|| {
        // A thread that is still launching keeps its graph's last record.
        for followed in EXECUTABLES.read().values() {
            if let Some(Stage::Read(deputy)) = followed.stage.try_lock().as_deref_mut() {
                deputy.update_record();
            }
        }
        let _ = std::io::stderr().write_all(report::text(&super::survey::summaries()).as_bytes());
    });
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

impl Stage {
    /// # Safety
    /// This is the stage of `handle`, which is live, and the device's primary context is current.
    unsafe fn read(&mut self, handle: usize, device: i32) {
        let Stage::Unread { graph, record, .. } = std::mem::replace(self, Stage::LeftAlone) else { return };
        let deputy = session(device).and_then(|session| {
            let _entered = session.gpu.enter()?;
            // SAFETY: the caller's promise.
            unsafe { Deputy::new(&session, handle as _, graph, &record) }
        });
        match deputy {
            Ok(deputy) => *self = Stage::Read(Box::new(deputy)),
            Err(why) => record.set_left_alone(why.to_string()),
        }
    }

    /// The launch's status, or `None` if it is the program's own executable's to make.
    ///
    /// # Safety
    /// The program is launching `handle` on `stream`, which is not being captured.
    unsafe fn launch(
        &mut self,
        handle: usize,
        device: i32,
        stream: CUstream,
        admission: Option<&Admission>,
    ) -> Option<u32> {
        if let Stage::Unread { launches, .. } = self {
            *launches = launches.saturating_add(1);
            if *launches >= READ_AT_LAUNCH && current_device().is_ok_and(|current| current == device) {
                // SAFETY: the caller's promise.
                unsafe { self.read(handle, device) };
            }
        }
        let Stage::Read(deputy) = self else { return None };
        DISABLED.get().inspect(|why| deputy.stop(why));
        // SAFETY: the caller's promise.
        let status = unsafe { deputy.launch(stream, admission) };
        if let Some(repeats) = deputy.newly_settled_stream() {
            kernels::follow(stream.addr(), repeats);
        }
        if status.is_none() || deputy.is_at_rest() {
            *self = Stage::LeftAlone;
        }
        status
    }
}

/// # Safety
/// The arguments suit `cuGraphLaunch`.
pub unsafe fn launch(hook: &Hook, arguments: &Arguments) -> u32 {
    let (handle, stream) = (arguments[0], stream_of(hook, arguments[1]));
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
    // SAFETY: the caller's promise, and a deputy does what the original does.
    unsafe {
        let Some(followed) = find(handle).filter(|_| !captures::any() || !is_capturing(stream)) else {
            return as_it_is();
        };
        let mut stage = followed.stage.lock();
        let launched = guarded(|| stage.launch(handle, followed.device, stream, admission));
        if launched.is_none() {
            guarded(|| *stage = Stage::LeftAlone);
        }
        if matches!(*stage, Stage::LeftAlone) {
            forget(handle);
        }
        launched.flatten().unwrap_or_else(as_it_is)
    }
}
