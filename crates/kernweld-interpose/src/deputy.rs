//! Our executable that stands for one of the program's, and the program's streams as its queues.
//!
//! The program's own always exists and takes every call but the launch, so handles and error codes stay the driver's.

use crate::import::import;
use crate::left_alone;
use crate::modules::MODULES;
use crate::repeats::Repeats;
use crate::report::Record;
use crate::session::Session;
use cudarc::driver::sys::{CUgraphExec, CUgraphInstantiate_flags as Flags, CUresult, CUstream};
use kernweld_cuda::foreign::{Gpu, OwnedGraph, PER_THREAD_STREAM, Stream, captures};
use kernweld_cuda::{call, get};
use kernweld_device::{Queue, Result};
use kernweld_exec::{Admission, Executable};
use std::sync::Arc;
use std::thread::ThreadId;

pub struct Deputy {
    gpu: Arc<Gpu>,
    executable: Executable,
    latest: Option<Lent>,
    record: Record,
}

/// The stream of a launch.
struct Lent {
    /// Its handle, and its thread if each has its own.
    key: (usize, Option<ThreadId>),
    stream: Arc<Stream>,
    queue: Arc<dyn Queue>,
    /// Whether a plan has settled on it.
    has_settled: bool,
}

impl Deputy {
    /// # Safety
    /// The session's context is current, `graph` is a clone of what `handle` was made from, and that is live.
    pub unsafe fn new(session: &Session, handle: CUgraphExec, graph: OwnedGraph, record: &Record) -> Result<Deputy> {
        let mut flags = 0;
        // SAFETY: the caller's promise.
        unsafe { call!(cuGraphExecGetFlags(handle, &mut flags))? };
        let has = |flag: Flags| flags & u64::from(flag.0) != 0;
        if has(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) {
            return Err(left_alone("it may be launched from the GPU"));
        }
        let has_priorities = has(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
        // SAFETY: the caller's promise, and a deputy is launched only while the program launches `handle`.
        let imported =
            unsafe { import(session, graph, handle, has_priorities, &mut |function| MODULES.lock().find(function))? };
        record.set_nodes(&imported.nodes);
        let executable = imported.instantiate(session)?;
        Ok(Deputy { gpu: session.gpu.clone(), executable, latest: None, record: record.clone() })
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
        let key = (stream.addr(), (stream.addr() == PER_THREAD_STREAM).then(|| std::thread::current().id()));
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
        self.executable.stop_fusing(why);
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
    }
}
