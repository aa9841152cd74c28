//! The process's background threads, which keep out of the driver once the process is exiting.

use parking_lot::{Condvar, Mutex, Once};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// How long work for a new executable is put off, so that one destroyed at once costs nothing.
pub const GRACE: Duration = Duration::from_millis(2);

/// Code generators recurse.
pub const STACK_BYTES: usize = 16 << 20;

/// How many graphs are compiled at once, given twice as many cores.
const MOST_COMPILES: usize = 8;

/// How long an exiting process waits for a driver call, which may itself be waiting for a kernel that never ends.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

/// Short tasks, which must not wait behind a compile.
pub static CHORES: Lane = Lane::new();
pub static COMPILES: Lane = Lane::new();

static EXITING: AtomicBool = AtomicBool::new(false);
/// How many background threads may be calling a device.
static AT_DEVICE: Mutex<usize> = Mutex::new(0);
/// How many threads are keeping them away from it.
static PAUSES: AtomicUsize = AtomicUsize::new(0);
static LEFT_DEVICE: Condvar = Condvar::new();

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    static STOP_WITH_THREAD: StopOnDrop = const { StopOnDrop };
}

type Task = Box<dyn FnOnce() + Send>;

pub struct Lane {
    /// By when they are due.
    tasks: Mutex<BTreeMap<Instant, Vec<Task>>>,
    changed: Condvar,
}

impl Lane {
    const fn new() -> Lane {
        Lane { tasks: Mutex::new(BTreeMap::new()), changed: Condvar::new() }
    }

    pub fn after(&self, delay: Duration, task: impl FnOnce() + Send + 'static) {
        let due = Instant::now() + delay;
        let mut tasks = self.tasks.lock();
        tasks.entry(due).or_default().push(Box::new(task));
        if tasks.first_key_value().is_some_and(|(&first, _)| first == due) {
            self.changed.notify_all();
        }
    }

    fn next(&self) -> Vec<Task> {
        let mut tasks = self.tasks.lock();
        loop {
            match tasks.first_entry() {
                Some(first) if *first.key() <= Instant::now() => return first.remove(),
                Some(first) => {
                    let due = *first.key();
                    self.changed.wait_until(&mut tasks, due);
                }
                None => self.changed.wait(&mut tasks),
            }
        }
    }

    fn serve(&self) {
        IS_WORKER.set(true);
        loop {
            for task in self.next() {
                let _pass = Pass::take();
                // The panic hook has reported it, and the executable runs on without the task's result.
                let _ = catch_unwind(AssertUnwindSafe(task));
            }
        }
    }
}

pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let compilers = std::iter::repeat_n(("kernweld-compile", &COMPILES), (cores / 2).clamp(2, MOST_COMPILES));
        for (name, lane) in std::iter::once(("kernweld-chores", &CHORES)).chain(compilers) {
            let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
            if let Err(error) = thread.spawn(|| lane.serve()) {
                tracing::warn!("cannot start the thread {name}, so graphs may run node for node: {error}");
            }
        }
        // SAFETY: the handlers take no arguments and do not unwind.
        unsafe {
            libc::atexit(stop);
            libc::pthread_atfork(None, None, Some(forget_workers));
        }
    });
    // For a library that another thread has loaded.
    stop_with_main_thread();
}

/// The driver loads its assembler late, so that library's exit handlers run before ours. The main thread's destructors run
/// before them all, and this gives it one whichever thread opens a device.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = stop_with_main_thread;

extern "C" fn stop_with_main_thread() {
    // SAFETY: neither call has a precondition. glibc 2.28, which the wheel supports, has no `gettid`.
    #[cfg(target_os = "linux")]
    if unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) } {
        let _ = STOP_WITH_THREAD.try_with(|_| ());
    }
}

/// Runs `work`, which may call a device, on a background thread that is no worker. It never returns once the process is
/// exiting.
pub fn unless_exiting<T>(work: impl FnOnce() -> T) -> T {
    let _pass = Pass::take();
    work()
}

#[inline]
pub fn is_worker() -> bool {
    IS_WORKER.get()
}

pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// Runs `work`, which calls no device, without holding up the process's exit.
pub fn away_from_device<T>(work: impl FnOnce() -> T) -> T {
    struct Return;
    impl Drop for Return {
        fn drop(&mut self) {
            std::mem::forget(Pass::take());
        }
    }
    let _return = is_worker().then(|| {
        drop(Pass);
        Return
    });
    work()
}

/// Runs `work`, which does not unwind, while no background thread is calling a device.
pub fn without_workers<T>(work: impl FnOnce() -> T) -> T {
    PAUSES.fetch_add(1, Ordering::Relaxed);
    LEFT_DEVICE.wait_while(&mut AT_DEVICE.lock(), |count| *count > 0 && !is_exiting());
    let result = work();
    let _count = AT_DEVICE.lock();
    PAUSES.fetch_sub(1, Ordering::Relaxed);
    LEFT_DEVICE.notify_all();
    result
}

/// A worker's leave to call a device.
struct Pass;

impl Pass {
    /// Never returns once the process is exiting.
    fn take() -> Pass {
        let mut count = AT_DEVICE.lock();
        while is_exiting() || PAUSES.load(Ordering::Relaxed) > 0 {
            LEFT_DEVICE.wait(&mut count);
        }
        *count += 1;
        Pass
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        *AT_DEVICE.lock() -= 1;
        LEFT_DEVICE.notify_all();
    }
}

struct StopOnDrop;

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        stop();
    }
}

extern "C" fn stop() {
    if !EXITING.swap(true, Ordering::Relaxed) {
        LEFT_DEVICE.wait_while_for(&mut AT_DEVICE.lock(), |count| *count > 0, EXIT_PATIENCE);
    }
}

/// A forked child has no workers to wait for, and one of them may have held the lock.
extern "C" fn forget_workers() {
    EXITING.store(true, Ordering::Relaxed);
}
