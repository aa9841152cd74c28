//! One of the program's executables, and the rewritten ones that may run in its place.
//!
//! The original always exists and takes every call but the launch, so handles and error codes stay the driver's. Plans
//! are compiled in the background, but all that touches the GPU happens inside one of the program's own calls.

use crate::import::{Imported, OwnedGraph};
use crate::left_alone;
use crate::report::Record;
use crate::rewrite::{NOTHING_FUSED, rewrite};
use crate::session::Session;
use cudarc::driver::sys::{self, CUgraphExec, CUgraphExec_st, CUstream, CUstream_st};
use kernweld_cuda::driver::Handle;
use kernweld_cuda::foreign::event_handle;
use kernweld_cuda::{call, get};
use kernweld_device::{Device, Event, Result};
use kernweld_exec::foreign::{Choice, Draft, Sample, Subject, Tuner, Turn};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

/// Loading plans and timing them costs a few launches' worth, so it is tried only at every so many launches.
const LAUNCHES_BETWEEN_TRIES: u64 = 16;

/// How long a launch waits for the GPU to run dry. It doubles at each try, and after the last it is zero.
const FIRST_PATIENCE: Duration = Duration::from_millis(2);
const LAST_PATIENCE: Duration = Duration::from_millis(256);

/// The first driver that can tell whether a whole context is idle.
const CONTEXT_EVENTS_VERSION: i32 = 12_050;

/// The stream that means another one on each thread.
pub const PER_THREAD_STREAM: usize = 2;

pub struct Watched {
    session: Session,
    subject: Arc<Subject>,
    flags: u64,
    stage: Stage,
    variants: Vec<Variant>,
    previous: Option<Previous>,
    finished: Arc<dyn Event>,
    record: Arc<Mutex<Record>>,
}

enum Stage {
    Compiling(Imported, Receiver<Result<Vec<Draft>>>),
    Drafted(Imported, Vec<Draft>, Duration),
    Tuning(Tuner),
    Settled(Choice),
}

struct Variant {
    choice: Choice,
    executable: Handle<CUgraphExec_st>,
    launches: usize,
}

impl Drop for Variant {
    fn drop(&mut self) {
        // SAFETY: it is ours alone, and the driver lets launches in flight finish.
        unsafe { sys::cuGraphExecDestroy(self.executable.0) };
    }
}

/// The driver orders the launches of one executable, but not those of two that stand for the same one.
struct Previous {
    stream: Handle<CUstream_st>,
    /// Whether `finished` has been recorded since. That is put off while the program keeps to one stream.
    is_recorded: bool,
    has_moved: bool,
}

/// What one launch runs.
pub struct Pick {
    /// `None` for the original.
    pub executable: Option<CUgraphExec>,
    sample: Option<Sample>,
}

impl Watched {
    /// With `wait`, the first plan is in use when this returns. The session's context is current in every call.
    pub fn new(
        session: Session,
        imported: Imported,
        flags: u64,
        wait: bool,
        record: Arc<Mutex<Record>>,
    ) -> Result<Watched> {
        let (subject, finished) = (imported.subject.clone(), session.gpu.event(false)?);
        let stage = Stage::Settled(Choice::Plain);
        let mut watched =
            Watched { session, subject, flags, stage, variants: Vec::new(), previous: None, finished, record };
        watched.stage = if wait {
            let drafts = watched.useful(&imported, watched.subject.draft()?)?;
            watched.install(&imported, &drafts)?
        } else {
            watched.record.lock().why_unchanged = "it was not launched often enough, or for long enough".into();
            Stage::Compiling(imported, watched.subject.draft_in_background())
        };
        Ok(watched)
    }

    /// The original runs from now on.
    pub fn give_up(&mut self, why: String) {
        (self.stage, self.variants) = (Stage::Settled(Choice::Plain), Vec::new());
        let mut record = self.record.lock();
        (record.launches, record.why_unchanged) = (None, why);
    }

    fn useful(&self, imported: &Imported, mut drafts: Vec<Draft>) -> Result<Vec<Draft>> {
        self.record.lock().reasons = imported.reasons(drafts.first().map(|draft| &draft.plan));
        drafts.retain(|draft| !draft.plan.kernels.is_empty());
        if drafts.is_empty() { Err(left_alone(NOTHING_FUSED)) } else { Ok(drafts) }
    }

    fn install(&mut self, imported: &Imported, drafts: &[Draft]) -> Result<Stage> {
        self.session.gpu.release();
        let variant = |draft: &Draft| {
            let graph = OwnedGraph(Handle(rewrite(&self.session, imported, draft)?));
            // SAFETY: the graph is complete and ours.
            let executable = Handle(unsafe { get!(cuGraphInstantiateWithFlags(graph.0.0, self.flags))? });
            Ok(Variant {
                choice: Choice::Fused(draft.strategy),
                executable,
                launches: draft.plan.launches() + imported.kept.len(),
            })
        };
        let (built, failed): (Vec<Result<Variant>>, _) = drafts.iter().map(variant).partition(Result::is_ok);
        self.variants = if built.is_empty() { failed } else { built }.into_iter().collect::<Result<_>>()?;
        let first = &self.variants[0];
        self.record.lock().launches = Some(first.launches);
        let others = self.variants[1..].iter().map(|variant| variant.choice).chain([Choice::Plain]);
        Ok(if self.subject.tunes() {
            Stage::Tuning(Tuner::new(first.choice, others))
        } else {
            Stage::Settled(first.choice)
        })
    }

    /// Loading code waits for all the context's work, some of which may be waiting for the program's next call.
    fn runs_dry(&self, patience: Duration) -> Result<bool> {
        if self.session.driver_version < CONTEXT_EVENTS_VERSION {
            return Ok(true);
        }
        let (all, deadline) = (self.session.gpu.event(false)?, Instant::now() + patience);
        // SAFETY: both are live, and no stream is being captured.
        unsafe { call!(cuCtxRecordEvent(self.session.gpu.context(), event_handle(&*all)))? };
        while !all.is_complete()? {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        Ok(true)
    }

    /// Moves towards having plans to run. `without_captures` gives a guard during which no stream is being captured.
    fn advance<G>(&mut self, without_captures: impl FnOnce() -> Option<G>) -> Result<()> {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Settled(Choice::Plain)) {
            Stage::Compiling(imported, news) => match news.try_recv() {
                Ok(drafts) => {
                    let drafts = self.useful(&imported, drafts?)?;
                    Stage::Drafted(imported, drafts, FIRST_PATIENCE)
                }
                Err(TryRecvError::Empty) => Stage::Compiling(imported, news),
                Err(TryRecvError::Disconnected) => return Err(left_alone("the compiler failed")),
            },
            Stage::Drafted(imported, drafts, patience) => {
                let is_due = (self.record.lock().runs + 1).is_multiple_of(LAUNCHES_BETWEEN_TRIES);
                match is_due.then(without_captures).flatten() {
                    None => Stage::Drafted(imported, drafts, patience),
                    Some(_guard) if self.runs_dry(patience)? => self.install(&imported, &drafts)?,
                    Some(_) => Stage::Drafted(
                        imported,
                        drafts,
                        if patience < LAST_PATIENCE { 2 * patience } else { Duration::ZERO },
                    ),
                }
            }
            other => other,
        };
        Ok(())
    }

    fn choose(&mut self) -> (Choice, bool) {
        let times = match &mut self.stage {
            Stage::Compiling(..) | Stage::Drafted(..) => return (Choice::Plain, false),
            Stage::Settled(choice) => return (*choice, false),
            Stage::Tuning(tuner) => match tuner.turn() {
                Turn::Untimed(choice) => return (choice, false),
                Turn::Timed(choice) => return (choice, true),
                Turn::Decided(times) => times,
            },
        };
        let time_of = |is_plain: bool| {
            times.iter().find(|(choice, _)| (*choice == Choice::Plain) == is_plain).map(|found| found.1)
        };
        self.record.lock().times = time_of(true).zip(time_of(false));
        self.stage = Stage::Settled(times[0].0);
        self.variants.retain(|variant| variant.choice == times[0].0);
        match self.variants.first() {
            Some(best) => self.record.lock().launches = Some(best.launches),
            None => self.give_up("no plan was faster".into()),
        }
        (times[0].0, false)
    }

    /// Readies a launch on `stream`, which is not being captured.
    ///
    /// # Safety
    /// The stream is live.
    pub unsafe fn before_launch<G>(
        &mut self,
        stream: CUstream,
        without_captures: impl FnOnce() -> Option<G>,
    ) -> Result<Pick> {
        if let Some(previous) =
            self.previous.as_mut().filter(|previous| previous.stream.0 != stream || stream.addr() == PER_THREAD_STREAM)
        {
            previous.has_moved = true;
            self.mark_last_launch();
            // SAFETY: both are live.
            unsafe { call!(cuStreamWaitEvent(stream, event_handle(&*self.finished), 0))? };
        }
        if !self.is_at_rest() {
            // SAFETY: it only reads.
            if unsafe { get!(cuCtxGetCurrent())? } != self.session.gpu.context() {
                return Err(left_alone("it was launched from another context"));
            } else if !self.subject.memory_holds() {
                return Err(left_alone("memory that it names was freed"));
            }
            self.advance(without_captures)?;
        }
        let (choice, timed) = self.choose();
        let event = || self.session.gpu.event(true);
        let sample = if timed { Some(Sample { start: event()?, end: event()? }) } else { None };
        // SAFETY: both are live.
        sample.iter().try_for_each(|sample| unsafe { call!(cuEventRecord(event_handle(&*sample.start), stream)) })?;
        let executable =
            self.variants.iter().find(|variant| variant.choice == choice).map(|variant| variant.executable.0);
        Ok(Pick { executable, sample })
    }

    /// Makes the launch itself if `kernweld trace` or `kernweld record` wants it, and then gives its status.
    ///
    /// # Safety
    /// The stream is live, and `original` launches the program's own executable on it.
    pub unsafe fn observe(&self, stream: CUstream, original: impl FnOnce() -> u32) -> Option<u32> {
        if self.is_at_rest() || !self.session.engine.observes() || !self.subject.memory_holds() {
            return None;
        }
        let mut status = 0;
        let original = || {
            status = original();
            if status == 0 { Ok(()) } else { Err(left_alone("the driver refused the launch")) }
        };
        // SAFETY: the caller's promise, and the graph's memory is as it was.
        match unsafe { self.subject.observe(|| call!(cuStreamSynchronize(stream)), original) } {
            Ok(observed) => observed.then_some(0),
            Err(why) => {
                eprintln!("kernweld: {why}");
                Some(if status == 0 { sys::CUresult::CUDA_ERROR_LAUNCH_FAILED as u32 } else { status })
            }
        }
    }

    /// Whether only the original will ever run again.
    fn is_at_rest(&self) -> bool {
        matches!(self.stage, Stage::Settled(Choice::Plain))
    }

    /// # Safety
    /// The stream is live.
    pub unsafe fn after_launch(&mut self, stream: CUstream, pick: Option<Pick>) {
        let Pick { executable, sample } = pick.unwrap_or(Pick { executable: None, sample: None });
        // SAFETY: both are live. A sample that was not recorded cannot be read, and is then discarded.
        sample.iter().for_each(|sample| _ = unsafe { sys::cuEventRecord(event_handle(&*sample.end), stream) });
        if let Stage::Tuning(tuner) = &mut self.stage {
            tuner.launched(sample);
        }
        let has_moved =
            stream.addr() == PER_THREAD_STREAM || self.previous.as_ref().is_some_and(|previous| previous.has_moved);
        self.previous =
            (!self.is_at_rest()).then_some(Previous { stream: Handle(stream), is_recorded: false, has_moved });
        if has_moved {
            self.mark_last_launch();
        }
        let mut record = self.record.lock();
        record.runs += 1;
        record.fused_runs += u64::from(executable.is_some());
    }

    pub fn before_stream_is_destroyed(&mut self, stream: CUstream) {
        if self.previous.as_ref().is_some_and(|previous| previous.stream.0 == stream) {
            self.mark_last_launch();
        }
    }

    /// Records the end of the last launch, while its stream is still there and is not being captured.
    pub fn mark_last_launch(&mut self) {
        if let Some(previous) = self.previous.as_mut().filter(|previous| !previous.is_recorded) {
            // SAFETY: this is called before the stream is destroyed. If the context is lost, nothing runs to be ordered.
            unsafe { sys::cuEventRecord(event_handle(&*self.finished), previous.stream.0) };
            previous.is_recorded = true;
        }
    }
}
