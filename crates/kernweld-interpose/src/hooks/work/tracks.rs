//! The program's streams, each with its track in the ledger.

use super::{LEDGER, graphs};
use cudarc::driver::sys::{self, CUevent_flags, CUresult, CUstream, CUstream_flags};
use kernweld_cuda::foreign::{self, PER_THREAD_STREAM, captures};
use kernweld_cuda::{call, get};
use kernweld_device::{Event, Result};
use kernweld_exec::{Home, Kin, Line, Track};
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The default stream's own handle, which means the same to every form of a function.
const DEFAULT_STREAM: usize = 1;

static STREAMS: RwLock<FxHashMap<Key, Arc<Followed>>> = RwLock::new(FxHashMap::with_hasher(FxBuildHasher));

/// How many contexts have ended. An event that is older than the last may be gone.
static ENDINGS: AtomicU64 = AtomicU64::new(0);

/// A handle, with the context and the thread if its meaning depends on them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    handle: usize,
    context: usize,
    thread: u64,
}

pub struct Followed {
    pub track: Track,
    pub home: Home,
    pub kin: Kin,
    reach: Arc<Mutex<Reach>>,
}

/// How a stream's progress can be had.
enum Reach {
    Stream,
    /// It has been destroyed, and this event was recorded at its end, after so many contexts had ended.
    Event(usize, u64),
    Lost,
}

struct ProgramLine(Key, Arc<Mutex<Reach>>);

/// What names a stream to the ledger. It is zero for a thread's own stream, and while any is being captured.
#[inline]
pub fn key_of(stream: CUstream) -> usize {
    match stream.addr() {
        _ if captures::any() => 0,
        handle if handle > PER_THREAD_STREAM => handle,
        _ => Key::of(stream).map_or(0, Key::as_word),
    }
}

impl Key {
    fn as_word(self) -> usize {
        match self.handle {
            DEFAULT_STREAM => self.context | 1,
            PER_THREAD_STREAM => 0,
            handle => handle,
        }
    }

    fn of(stream: CUstream) -> Option<Key> {
        static THREADS: AtomicU64 = AtomicU64::new(0);
        thread_local!(static THREAD: u64 = THREADS.fetch_add(1, Relaxed));
        let handle = stream.addr().max(DEFAULT_STREAM);
        // SAFETY: it only reads.
        let context = if handle > PER_THREAD_STREAM { 0 } else { unsafe { get!(cuCtxGetCurrent()) }.ok()?.addr() };
        Some(Key { handle, context, thread: if handle == PER_THREAD_STREAM { THREAD.with(|&it| it) } else { 0 } })
    }
}

impl Line for ProgramLine {
    fn progress(&self, latest: u64) -> u64 {
        let (key, Some(_no_captures)) = (self.0, captures::exclude()) else { return 0 };
        // SAFETY: the stream cannot be destroyed while its reach is locked, and the event is ours.
        let status = unsafe {
            match *self.1.lock() {
                Reach::Stream if Key::of(key.handle as _) == Some(key) => sys::cuStreamQuery(key.handle as _),
                Reach::Event(event, _) => sys::cuEventQuery(event as _),
                _ => return 0,
            }
        };
        if status as u32 == CUresult::CUDA_SUCCESS as u32 { latest } else { 0 }
    }

    fn wait(&self, event: &Arc<dyn Event>) -> bool {
        // SAFETY: the program is submitting to the stream on this thread.
        unsafe { call!(cuStreamWaitEvent(self.0.handle as _, foreign::event(&**event), 0)).is_ok() }
    }

    fn stays_reachable(&self) -> bool {
        self.0.handle != PER_THREAD_STREAM && !captures::any()
    }

    fn before_blocking(&self) {
        graphs::settle_records();
    }
}

impl Drop for Reach {
    fn drop(&mut self) {
        if let Reach::Event(event, endings) = *self
            && endings == ENDINGS.load(Relaxed)
        {
            // SAFETY: the event is ours, and its context is still there.
            unsafe { sys::cuEventDestroy_v2(event as _) };
        }
    }
}

/// `None` if it has not been seen.
pub fn find(stream: CUstream) -> Option<Arc<Followed>> {
    let key = Key::of(stream)?;
    STREAMS.read().get(&key).cloned()
}

/// `None` if the driver will refuse it too.
///
/// # Safety
/// The program is using the stream, which is not being captured.
#[inline]
pub unsafe fn follow(stream: CUstream) -> Option<Arc<Followed>> {
    // SAFETY: the caller's promise.
    find(stream).or_else(|| unsafe { open(Key::of(stream)?) }.ok())
}

/// # Safety
/// As for [`follow`].
#[cold]
unsafe fn open(key: Key) -> Result<Arc<Followed>> {
    let (mut context, mut flags) = (key.context as sys::CUcontext, 0);
    // SAFETY: the caller's promise.
    let device = unsafe {
        if key.handle > PER_THREAD_STREAM {
            call!(cuStreamGetCtx(key.handle as _, &mut context))?;
            call!(cuStreamGetFlags(key.handle as _, &mut flags))?;
        }
        within(context.addr(), || get!(cuCtxGetDevice()))?
    };
    let kin = match key.handle {
        DEFAULT_STREAM => Kin::Default,
        _ if flags & CUstream_flags::CU_STREAM_NON_BLOCKING as u32 != 0 => Kin::None,
        _ => Kin::Blocking,
    };
    let (home, reach) = (Home { device, context: context.addr() }, Arc::new(Mutex::new(Reach::Stream)));
    let track = LEDGER.open(ProgramLine(key, reach.clone()), key.as_word(), home, kin);
    let mut streams = STREAMS.write();
    // Nothing says when a thread has ended.
    if key.handle == PER_THREAD_STREAM {
        streams.retain(|key, it| key.handle != PER_THREAD_STREAM || Arc::strong_count(it) > 1 || it.track.is_busy());
    }
    Ok(streams.entry(key).or_insert(Arc::new(Followed { track, home, kin, reach })).clone())
}

/// # Safety
/// The context is live.
unsafe fn within<T>(context: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the caller's promise, and the thread is left as it was.
    unsafe {
        call!(cuCtxPushCurrent_v2(context as _))?;
        let outcome = work();
        get!(cuCtxPopCurrent_v2()).and(outcome)
    }
}

/// Its work goes on after it is destroyed.
///
/// # Safety
/// The program is about to destroy the stream.
pub unsafe fn close(stream: CUstream) {
    let key = Key { handle: stream.addr(), context: 0, thread: 0 };
    let Some(followed) = STREAMS.write().remove(&key) else { return };
    LEDGER.mark_launches();
    // SAFETY: the caller's promise, and its context is live as it is.
    let mark = || unsafe {
        within(followed.home.context, || {
            let event = get!(cuEventCreate(CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            let reach = Reach::Event(event.addr(), ENDINGS.load(Relaxed));
            call!(cuEventRecord(event, stream)).map(|()| reach)
        })
    };
    // SAFETY: the caller's promise.
    let is_running = followed.track.is_busy() && !(captures::any() && unsafe { super::is_capturing(stream) });
    *followed.reach.lock() = is_running.then(mark).and_then(Result::ok).unwrap_or(Reach::Lost);
}

/// Forgets the streams of a context that ends, and all their work.
pub fn abandon(context: usize) {
    ENDINGS.fetch_add(1, Relaxed);
    LEDGER.abandon(context);
    let _gone = Vec::from_iter(STREAMS.write().extract_if(|_, followed| followed.home.context == context));
}
