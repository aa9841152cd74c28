//! Our executable that stands for one of the program's, and the program's streams as its queues.
//!
//! The program's own always exists and takes every call but the launch, so handles and error codes stay the driver's.

use crate::helpers::Helpers;
use crate::import::{Imported, Own, import};
use crate::lease::StreamKey;
use crate::left_alone;
use crate::program::{Description, by_module};
use crate::repeats::Repeats;
use crate::report::Record;
use crate::session::Session;
use cudarc::driver::sys::{CUresult, CUstream};
use kernweld_cuda::foreign::{Gpu, NodeParams, PER_THREAD_STREAM, Stream, captures};
use kernweld_cuda::{call, get};
use kernweld_device::{Queue, Result};
use kernweld_exec::{Admission, Executable, ForeignGraph, Ripeness};
use std::ops::Range;
use std::sync::Arc;

pub struct Deputy {
    gpu: Arc<Gpu>,
    executable: Executable,
    imported: Imported,
    latest: Option<Lent>,
    record: Record,
    has_stopped: bool,
}

/// The stream of a launch.
struct Lent {
    key: StreamKey,
    stream: Arc<Stream>,
    queue: Arc<dyn Queue>,
    /// Whether a plan has settled on it.
    has_settled: bool,
}

pub fn key_of(stream: CUstream) -> StreamKey {
    (stream.addr(), (stream.addr() == PER_THREAD_STREAM).then(|| std::thread::current().id()))
}

impl Deputy {
    /// # Safety
    /// As for [`import`], and it is launched only while the program launches its own executable.
    pub unsafe fn new(
        session: &Session,
        description: &Description,
        own: Own,
        helpers: Option<Helpers>,
        record: &Record,
    ) -> Result<Deputy> {
        // SAFETY: the caller's promise.
        let (imported, graph) = unsafe { import(session, description, own, helpers, &mut by_module())? };
        record.set_nodes(&imported.nodes);
        let executable =
            imported.instantiate(session, ForeignGraph { repeat: record.repeat(), ..graph }, description)?;
        let (gpu, record) = (session.gpu.clone(), record.clone());
        Ok(Deputy { gpu, executable, imported, latest: None, record, has_stopped: false })
    }

    /// Passes on what these nodes now do. After an error it must be stopped.
    ///
    /// # Safety
    /// The program's executable has just been updated so.
    pub unsafe fn follow(&mut self, description: &Description, nodes: Range<u32>) -> Result<()> {
        nodes.into_iter().try_for_each(|index| {
            // SAFETY: the caller's promise.
            unsafe {
                self.imported.follow(&mut self.executable, index, &description.nodes[index as usize], &mut by_module())
            }
        })
    }

    /// The memory that its graph allocates.
    pub fn allocated(&self) -> Arc<[Range<u64>]> {
        self.imported.allocated.clone()
    }

    /// Whether that memory is there, for a plan to use.
    #[inline]
    pub fn set_leased(&mut self, is_leased: bool) {
        self.executable.allow_plans(is_leased);
    }

    /// Whether no launch of ours is in flight.
    pub fn is_idle(&mut self) -> bool {
        self.executable.is_idle()
    }

    pub fn finish_launches(&mut self) {
        // If the context is lost, nothing runs.
        let _ = self.executable.finish_launches();
    }

    pub fn keep_during_launches(&mut self, kept: impl Send + 'static) {
        self.executable.keep_during_launches(kept);
    }

    /// The launch's status, or `None` if nothing was launched, and the program's own executable must be from now on.
    ///
    /// # Safety
    /// The program is launching its executable on `stream`, which is not being captured.
    pub unsafe fn launch(&mut self, stream: CUstream, admission: Option<&Admission>) -> Option<u32> {
        // SAFETY: the caller's promise.
        let launched = unsafe { self.lend(stream) }.and_then(|()| {
            let latest = self.latest.as_ref().expect("a stream has just been lent");
            // SAFETY: the program keeps its graph's memory live.
            unsafe { self.executable.launch_foreign(&latest.queue, admission) }
        });
        let has_begun = self.latest.as_ref().is_some_and(|latest| latest.stream.take_was_used());
        // Another thread cannot reach this one's stream, and any stream may join a capture.
        if stream.addr() == PER_THREAD_STREAM || captures::any() {
            self.mark_last_launch();
        }
        let Err(why) = launched else { return Some(CUresult::CUDA_SUCCESS as u32) };
        self.stop(&why.to_string());
        has_begun.then(|| {
            eprintln!("kernweld: a graph's launch failed after it had begun: {why}");
            CUresult::CUDA_ERROR_LAUNCH_FAILED as u32
        })
    }

    /// Makes `stream` the latest.
    ///
    /// # Safety
    /// It is live.
    unsafe fn lend(&mut self, stream: CUstream) -> Result<()> {
        let key = key_of(stream);
        let is_new = self.latest.as_ref().is_none_or(|latest| latest.key != key);
        let mut context = self.gpu.context();
        // SAFETY: the caller's promise.
        unsafe {
            if stream.addr() <= PER_THREAD_STREAM {
                context = get!(cuCtxGetCurrent())?;
            } else if is_new {
                call!(cuStreamGetCtx(stream, &mut context))?;
            }
        }
        if context != self.gpu.context() {
            // The original is about to run where our events cannot order it.
            self.executable.finish_launches()?;
            return Err(left_alone("it was launched in another context"));
        }
        if is_new {
            // SAFETY: the queue is used during launches, and to mark the last of them before its stream is destroyed.
            let stream = unsafe { self.gpu.lent_stream(stream) };
            self.latest = Some(Lent { key, queue: stream.clone(), stream, has_settled: false });
        }
        Ok(())
    }

    /// Once a plan has settled on a stream that the program made, what follows that stream's plain launches.
    pub fn newly_settled_stream(&mut self) -> Option<Repeats> {
        let latest = self.latest.as_mut().filter(|latest| !latest.has_settled && latest.key.0 > PER_THREAD_STREAM)?;
        latest.has_settled = self.executable.is_routine();
        // SAFETY: the queue is used only during the program's launches on that stream.
        latest.has_settled.then(|| Repeats::new(self.gpu.clone(), unsafe { self.gpu.lent_stream(latest.key.0 as _) }))
    }

    pub fn stop(&mut self, why: &str) {
        self.has_stopped = true;
        self.catch_up();
        self.executable.stop_fusing(why);
    }

    pub fn has_dropped_kernels(&self) -> bool {
        self.imported.has_dropped_kernels
    }

    pub fn time_spent_reading(&mut self) -> Option<&mut std::time::Duration> {
        self.executable.time_spent_reading()
    }

    /// Whether its latest launch ran a plan, as the next may.
    pub fn is_running_plans(&self) -> bool {
        !self.has_stopped && self.executable.was_fused()
    }

    /// # Safety
    /// As for `OriginalGraph::owe`.
    pub unsafe fn owe(&mut self, node: usize, params: &NodeParams) {
        // SAFETY: the caller's promise.
        unsafe { self.imported.original.owe(node as _, params) }
    }

    /// Gives the program's executable the updates that it is owed.
    pub fn catch_up(&mut self) {
        // SAFETY: a deputy goes before the program's executable does. They fail only with their context.
        let _ = unsafe { self.imported.original.catch_up() };
    }

    pub fn ripeness(&mut self) -> Ripeness {
        self.executable.ripeness()
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub fn is_at_rest(&self) -> bool {
        self.executable.is_at_rest()
    }

    /// To be called while the last launch's stream is still there, and is not being captured.
    pub fn mark_last_launch(&mut self) {
        // If the context is lost, nothing runs to be ordered.
        let _ = self.executable.mark_last_launch();
    }

    pub fn before_stream_is_destroyed(&mut self, stream: CUstream) {
        if self.latest.take_if(|latest| latest.key.0 == stream.addr()).is_some() {
            self.mark_last_launch();
        }
    }

    pub fn update_record(&mut self) {
        self.record.set_summary(|| self.executable.summary());
    }
}

impl Drop for Deputy {
    fn drop(&mut self) {
        self.update_record();
        self.record.close();
    }
}
