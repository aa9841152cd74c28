//! Streams, and the host callbacks on them.

use crate::context::{Context, as_callback};
use crate::debts::Debts;
use crate::driver::{Handle, call, get, is_ready};
use crate::event::GpuEvent;
use crate::garbage::{Object, Owner};
use crate::prebuilt::{GpuPrebuilt, Suspects};
use crate::reserve::Taken;
use crate::traffic::is_idle;
use crate::{launch, memory_ops, pieces};
use cudarc::driver::sys::{self, CUresult, CUstream, CUstream_flags, CUstream_st};
use kernweld_device::{
    Dim3, EdgeKind, Error, Event, Fault, FaultKind, HostCall, KernelRef, Prebuilt, Queue, Result, Work,
};
use parking_lot::Mutex;
use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Up to this much unpinned memory travels inside the stream's own commands, so the copy waits for nothing.
const INLINE_COPY_BYTES: usize = 64 << 10;

/// The handle that means another stream on each thread.
pub const PER_THREAD_STREAM: usize = 2;

pub struct Stream {
    context: Arc<Context>,
    handle: Handle<CUstream_st>,
    tenure: Tenure,
    priority: i32,
    trouble: Arc<Troubles>,
    branches: Mutex<Vec<Arc<dyn Queue>>>,
    debts: Arc<Debts>,
}

enum Tenure {
    Own {
        _taken: Taken,
    },
    /// It lives as long as its owner, who destroys it.
    Adopted(Owner),
    /// A program's, during that program's calls. The flag says whether we have put work on it.
    Lent(AtomicBool),
}

/// What a stream shares with its branches.
#[derive(Default)]
pub struct Troubles {
    known: Mutex<Trouble>,
    /// If not, a plain launch has none to clear.
    may_have_suspects: AtomicBool,
}

#[derive(Default)]
struct Trouble {
    /// A host callback's error, until it is reported. It skips later callbacks, but work on the GPU cannot be recalled.
    unreported: Option<Error>,
    /// The latest prebuilt commands, if no other kernel has followed and they are not known to have finished.
    suspects: Option<Arc<Suspects>>,
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>, priority: i32, trouble: Arc<Troubles>) -> Result<Stream> {
        let _relaxed = context.enter_relaxed()?;
        // With no leave, nothing can stand in for a stream.
        let _leave = context.leave_to_take(1);
        // SAFETY: the context is current.
        let handle = Handle(unsafe {
            get!(cuStreamCreateWithPriority(CUstream_flags::CU_STREAM_NON_BLOCKING as u32, priority))?
        });
        Ok(Stream::over(context, handle, Tenure::Own { _taken: context.take_streams(1) }, priority, trouble))
    }

    /// # Safety
    /// `handle` is a stream of the context, and lives as long as `owner`.
    pub(crate) unsafe fn adopt(context: &Arc<Context>, handle: CUstream, owner: Owner) -> Result<Stream> {
        context.enter()?;
        let mut priority = 0;
        // SAFETY: the caller's promise.
        unsafe { call!(cuStreamGetPriority(handle, &mut priority))? };
        Ok(Stream::over(context, Handle(handle), Tenure::Adopted(owner), priority, Arc::default()))
    }

    /// # Safety
    /// `handle` is a stream of the context whenever this is used.
    pub(crate) unsafe fn lent(context: &Arc<Context>, handle: CUstream) -> Stream {
        Stream::over(context, Handle(handle), Tenure::Lent(false.into()), 0, Arc::default())
    }

    /// Whether a lent stream has been given work since this was last asked.
    pub fn take_was_used(&self) -> bool {
        matches!(&self.tenure, Tenure::Lent(was_used) if was_used.swap(false, Relaxed))
    }

    fn note_use(&self) {
        if let Tenure::Lent(was_used) = &self.tenure {
            was_used.store(true, Relaxed);
        }
    }

    fn over(
        context: &Arc<Context>,
        handle: Handle<CUstream_st>,
        tenure: Tenure,
        priority: i32,
        trouble: Arc<Troubles>,
    ) -> Stream {
        let debts = if let Tenure::Lent(_) = tenure {
            context.lent_debts.clone()
        } else {
            context.traffic.add(handle);
            Arc::default()
        };
        Stream { context: context.clone(), handle, tenure, priority, trouble, branches: Mutex::default(), debts }
    }

    fn enter(&self) -> Result<CUstream> {
        self.context.enter().map(|()| self.handle.0)
    }

    /// Like `enter`, before work is enqueued. Whoever lent a stream sees more of its work, and settles its debts.
    fn enter_for_work(&self) -> Result<CUstream> {
        let stream = self.enter()?;
        if let Tenure::Own { .. } = self.tenure {
            self.debts.settle().map_err(|error| self.blame(error))?;
        }
        Ok(stream)
    }

    /// Names the suspects of a fault.
    fn blame(&self, error: Error) -> Error {
        let suspects = self.trouble.known.lock().suspects.clone();
        match error {
            Error::Fault(fault) => Error::Fault(Fault { place: suspects.map(|suspects| suspects.describe()), ..fault }),
            other => other,
        }
    }

    /// What a stream that has run dry has to say.
    fn report(&self) -> Result<()> {
        let Trouble { unreported, .. } = std::mem::take(&mut *self.trouble.known.lock());
        self.context.collect();
        unreported.map_or(Ok(()), Err)
    }

    #[inline]
    fn suspect(&self, mut suspects: Option<Arc<Suspects>>) {
        if suspects.is_some() || self.trouble.may_have_suspects.load(Relaxed) {
            let mut known = self.trouble.known.lock();
            self.trouble.may_have_suspects.store(suspects.is_some(), Relaxed);
            // The earlier ones are dropped after the lock.
            std::mem::swap(&mut known.suspects, &mut suspects);
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let owner = match &self.tenure {
            Tenure::Own { .. } => None,
            Tenure::Adopted(owner) => Some(owner.clone()),
            Tenure::Lent(_) => return,
        };
        // SAFETY: the stream is ours or its owner's, and is let go only once its work is done.
        unsafe { self.context.discard(Object::Stream(self.handle, owner)) };
    }
}

struct Callback {
    call: HostCall,
    trouble: Arc<Troubles>,
}

/// # Safety
/// `data` is a boxed [`Callback`], and this is its only use.
unsafe extern "C" fn run_callback(_: CUstream, status: CUresult, data: *mut c_void) {
    // SAFETY: the caller's promise.
    let callback = unsafe { Box::from_raw(data.cast::<Callback>()) };
    let trouble = callback.trouble.clone();
    as_callback(move || {
        let is_skipped = status != CUresult::CUDA_SUCCESS || trouble.known.lock().unreported.is_some();
        // The callback is dropped in here too, since what it owns may panic, or want to call the driver.
        let outcome = catch_unwind(AssertUnwindSafe(move || {
            let Callback { call, .. } = *callback;
            if is_skipped { Ok(()) } else { call() }
        }));
        let panicked = |_| {
            Err(Error::Fault(Fault { kind: FaultKind::Other, cause: "a host callback panicked".into(), place: None }))
        };
        if let Err(error) = outcome.unwrap_or_else(panicked) {
            trouble.known.lock().unreported.get_or_insert(error);
        }
    });
}

impl Queue for Stream {
    unsafe fn submit(&self, work: &Work<KernelRef>) -> Result<()> {
        self.context.reservations.refuse_bare(work)?;
        let (stream, _pass) = (self.enter_for_work()?, self.context.traffic.pass());
        // SAFETY: the caller's promise, and the stream is live and its context current.
        let submitted = unsafe {
            match work {
                Work::Kernel(launch) => {
                    launch::enqueue(launch, EdgeKind::Full, stream).inspect(|()| self.suspect(None))
                }
                _ if self.context.enqueue_unlisted(work, stream)? => Ok(()),
                Work::Copy(copy) => {
                    pieces::of_copy(copy).iter().try_for_each(|piece| memory_ops::enqueue_copy(piece, stream))
                }
                Work::Fill(fill) => {
                    pieces::of_fill(fill).iter().try_for_each(|piece| memory_ops::enqueue_fill(piece, stream))
                }
                Work::Empty => Ok(()),
            }
        };
        submitted.inspect(|()| self.note_use()).map_err(|error| self.blame(error))
    }

    unsafe fn launch(&self, kernel: &KernelRef, shape: [Dim3; 2], shared_bytes: u32, args: &[u8]) -> Result<()> {
        let (stream, _pass) = (self.enter_for_work()?, self.context.traffic.pass());
        // SAFETY: as in `submit`.
        let enqueue = |params: &_| unsafe { launch::enqueue_plainly(params, stream) };
        launch::with_parts(kernel, shape, shared_bytes, args, enqueue).map_err(|error| self.blame(error))?;
        self.suspect(None);
        self.note_use();
        Ok(())
    }

    unsafe fn run(&self, commands: &Arc<dyn Prebuilt>) -> Result<()> {
        let commands: &GpuPrebuilt =
            (&**commands as &dyn Any).downcast_ref().expect("commands run on the device that built them");
        if let Tenure::Lent(_) = self.tenure {
            // SAFETY: the caller's promise. The thread is as the program readied it for a launch on this stream.
            return unsafe { commands.enqueue(self.handle.0) }.inspect(|()| self.note_use());
        }
        let (stream, _pass) = (self.enter_for_work()?, self.context.traffic.pass());
        // SAFETY: as in `submit`.
        unsafe { commands.enqueue(stream).map_err(|error| self.blame(error))? };
        self.suspect(Some(commands.suspects.clone()));
        Ok(())
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (stream, _pass) = (self.enter_for_work()?, self.context.traffic.pass());
        (address..).step_by(INLINE_COPY_BYTES).zip(bytes.chunks(INLINE_COPY_BYTES)).try_for_each(|(to, chunk)| {
            // SAFETY: the caller keeps the destination live, and the driver stages unpinned memory before it returns.
            unsafe { call!(cuMemcpyHtoDAsync_v2(to, chunk.as_ptr().cast(), chunk.len(), stream)) }
        })
    }

    fn call(&self, call: HostCall) -> Result<()> {
        let (stream, _pass) = (self.enter_for_work()?, self.context.traffic.pass());
        let data = Box::into_raw(Box::new(Callback { call, trouble: self.trouble.clone() }));
        // SAFETY: the driver calls back exactly once, even after a fault, unless this fails. `cuLaunchHostFunc` would not.
        unsafe {
            call!(cuStreamAddCallback(stream, Some(run_callback), data.cast(), 0))
                .inspect_err(|_| drop(Box::from_raw(data)))
        }
    }

    fn record(&self, event: &Arc<dyn Event>) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(cuEventRecord(GpuEvent::of(&**event), self.enter()?)).map_err(|error| self.blame(error)) }
    }

    fn record_lazily(&self, event: &Arc<dyn Event>) -> Result<()> {
        // Others give an adopted stream work that we do not see, and no other thread can name this thread's stream.
        if matches!(self.tenure, Tenure::Adopted(_)) || self.handle.0.addr() == PER_THREAD_STREAM {
            return self.record(event);
        }
        // A lent stream's debts are never forgiven, so one that stands will be recorded after this launch too.
        if matches!(self.tenure, Tenure::Own { .. }) || !GpuEvent::downcast(&**event).is_owed.load(Relaxed) {
            self.debts.promise(self.handle, event);
        }
        Ok(())
    }

    fn cancel_record(&self, event: &Arc<dyn Event>) {
        if let Tenure::Own { .. } = self.tenure {
            self.debts.cancel(event);
        }
    }

    fn settle_records(&self) -> Result<()> {
        if self.debts.is_empty() { Ok(()) } else { self.enter().and_then(|_| self.debts.close()) }
    }

    fn wait(&self, event: &Arc<dyn Event>) -> Result<()> {
        let stream = self.enter_for_work()?;
        // SAFETY: both handles are live.
        unsafe { call!(cuStreamWaitEvent(stream, GpuEvent::of(&**event), 0)).map_err(|error| self.blame(error)) }
    }

    fn branch(&self, index: usize) -> Result<Arc<dyn Queue>> {
        let mut branches = self.branches.lock();
        while branches.len() <= index {
            branches.push(Arc::new(Stream::new(&self.context, self.priority, self.trouble.clone())?));
        }
        Ok(branches[index].clone())
    }

    fn has_room(&self) -> bool {
        // SAFETY: the stream is live.
        self.enter().is_ok() && unsafe { is_idle(self.handle) }
    }

    fn synchronize(&self) -> Result<()> {
        let moment = self.debts.now();
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.enter()?)).map_err(|error| self.blame(error))? };
        if let Tenure::Own { .. } = self.tenure {
            self.debts.forgive(moment);
        }
        self.report()
    }

    fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        let status = unsafe { sys::cuStreamQuery(self.enter()?) };
        if is_ready("cuStreamQuery", status).map_err(|error| self.blame(error))? {
            self.report().map(|()| true)
        } else {
            Ok(false)
        }
    }
}
