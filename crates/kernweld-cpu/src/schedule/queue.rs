//! Work in order. A queue owns no thread: it is a job whenever its first step can run.

use super::conditional::{Branch, Part};
use super::dag::{Dag, Snapshot};
use super::event::{CpuEvent, Failure, Mark, next_serial};
use super::flight::Flight;
use super::{Job, Pool, Worker, call, ours, perform};
use kernweld_check::Task;
use kernweld_device::*;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

enum Step {
    Work(Work<KernelRef>),
    Audit(Launch<KernelRef>, Arc<Prediction>),
    Prebuilt(Part),
    Calling(Snapshot, HostCalls),
    Upload(u64, Box<[u8]>),
    Call(HostCall),
    Record(Arc<Mark>),
    Wait(Arc<Mark>),
}

pub struct CpuQueue {
    this: Weak<CpuQueue>,
    pool: Arc<Pool>,
    urgent: bool,
    state: Mutex<State>,
    /// The failure that has yet to be reported. A queue shares it with its branches.
    failure: Arc<Mutex<Option<Arc<Failure>>>>,
    branches: Mutex<Vec<Arc<CpuQueue>>>,
    /// Keeps the mark that `synchronize` waits for.
    drained: CpuEvent,
}

#[derive(Default)]
struct State {
    steps: VecDeque<(u64, Step)>,
    /// Set from when a step is submitted until the last has finished. Meanwhile exactly one party (the pool, a worker, a
    /// mark or a running DAG) has the duty to carry on.
    busy: bool,
}

impl CpuQueue {
    pub fn new(pool: Arc<Pool>, urgent: bool) -> Arc<CpuQueue> {
        Self::sharing(pool, urgent, Arc::default())
    }

    fn sharing(pool: Arc<Pool>, urgent: bool, failure: Arc<Mutex<Option<Arc<Failure>>>>) -> Arc<CpuQueue> {
        let (state, branches, drained) = (Mutex::default(), Mutex::default(), CpuEvent::new(pool.clone()));
        Arc::new_cyclic(|this| CpuQueue { this: this.clone(), pool, urgent, state, failure, branches, drained })
    }

    fn report(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), |failure| Err(failure.report()))
    }

    fn stopping(&self, serial: u64) -> Option<Arc<Failure>> {
        self.failure.lock().clone().filter(|failure| failure.stops(serial))
    }

    fn push(&self, step: Step) -> Result<()> {
        let mut state = self.state.lock();
        let serial = next_serial();
        if let (false, Step::Record(mark)) = (state.busy, &step) {
            mark.reach(self.stopping(serial), &self.pool);
            return Ok(());
        }
        state.steps.push_back((serial, step));
        if !std::mem::replace(&mut state.busy, true) {
            drop(state);
            self.this.upgrade().expect("a borrowed queue is alive").resume();
        }
        Ok(())
    }

    pub(super) fn resume(self: Arc<Self>) {
        self.pool.post(self.clone(), self.urgent);
    }

    pub(super) fn fail(&self, error: Error) {
        let mut failure = self.failure.lock();
        if !failure.as_ref().is_some_and(|earlier| earlier.stops(next_serial())) {
            *failure = Some(Failure::new(error));
        }
    }

    /// Makes one run of a body come next, and then a loop's test.
    fn enter(&self, serial: u64, branch: &Branch) {
        let again = branch.condition.repeats.then(|| Part::Branch(branch.clone()));
        let steps = &mut self.state.lock().steps;
        branch
            .body
            .iter()
            .cloned()
            .chain(again)
            .rev()
            .for_each(|part| steps.push_front((serial, Step::Prebuilt(part))));
    }

    /// The next step to run, or `None` when this thread's duty is over.
    fn next(self: &Arc<Self>) -> Option<(u64, Step)> {
        let mut state = self.state.lock();
        loop {
            let Some((serial, step)) = state.steps.pop_front() else {
                state.busy = false;
                return None;
            };
            let stopping = self.stopping(serial);
            match step {
                // Under the lock, so that whoever sees a last mark reached also finds the queue idle.
                Step::Record(mark) => mark.reach(stopping, &self.pool),
                Step::Wait(mark) if !mark.admits(self) => {
                    state.steps.push_front((serial, Step::Wait(mark)));
                    return None;
                }
                Step::Wait(mark) => {
                    if let Some(failure) = mark.failure().filter(|failure| stopping.is_none() && failure.stops(serial))
                    {
                        *self.failure.lock() = Some(failure);
                    }
                }
                // Dropping a step can run the program's code, which may use this queue.
                _ if stopping.is_some() => parking_lot::MutexGuard::unlocked(&mut state, || drop(step)),
                _ => return Some((serial, step)),
            }
        }
    }
}

impl Job for CpuQueue {
    fn run(self: Arc<Self>, worker: &mut Worker) {
        while let Some((serial, step)) = self.next() {
            worker.beat();
            if matches!(step, Step::Work(Work::Kernel(_)) | Step::Audit(..)) {
                crate::run::claim_signals();
            }
            let result = match step {
                // SAFETY: whoever submitted the work keeps its memory live.
                Step::Work(work) => unsafe { perform(&work, || None, worker) }.map_err(Error::Fault),
                Step::Audit(launch, prediction) => {
                    let task = self.pool.checker.as_ref().map(|checker| Task::new(checker, None));
                    // SAFETY: as above.
                    unsafe { crate::run::launch(&launch, Some(&prediction), task, worker) }.map_err(Error::Fault)
                }
                Step::Prebuilt(Part::Branch(branch)) => {
                    // SAFETY: whoever queued the run keeps its memory live.
                    if unsafe { branch.is_taken() } {
                        self.enter(serial, &branch);
                    }
                    Ok(())
                }
                Step::Prebuilt(Part::Dag(snapshot)) => {
                    if !Flight::start(snapshot, None, &self, worker) {
                        return;
                    }
                    Ok(())
                }
                Step::Calling(snapshot, calls) => {
                    if !Flight::start(snapshot, Some(calls), &self, worker) {
                        return;
                    }
                    Ok(())
                }
                Step::Upload(address, bytes) => {
                    let (row_bytes, from) = (bytes.len() as u64, bytes.as_ptr() as u64);
                    let [to, from] = [address, from].map(|address| Pitched { address, row_pitch: 0, slice_pitch: 0 });
                    let copy = Work::Copy(Transfer { to, from, extent: Extent { row_bytes, rows: 1, slices: 1 } });
                    // SAFETY: whoever submitted the upload keeps its destination live.
                    unsafe { perform(&copy, || None, worker) }.map_err(Error::Fault)
                }
                Step::Call(callback) => worker.blocking(move || call(&callback)),
                Step::Record(_) | Step::Wait(_) => unreachable!("`next` deals with marks"),
            };
            if let Err(error) = result {
                self.fail(error);
            }
        }
    }
}

impl Queue for CpuQueue {
    unsafe fn submit(&self, work: &Work<KernelRef>) -> Result<()> {
        super::check(work)?;
        self.push(Step::Work(work.clone()))
    }

    unsafe fn audit(&self, launch: &Launch<KernelRef>, prediction: Arc<Prediction>) -> Result<()> {
        self.push(Step::Audit(launch.clone(), prediction))
    }

    unsafe fn run(&self, commands: &Arc<dyn Prebuilt>) -> Result<()> {
        let branch = (&**commands as &dyn std::any::Any).downcast_ref().cloned().map(Part::Branch);
        self.push(Step::Prebuilt(branch.unwrap_or_else(|| Part::Dag(ours::<Dag>(&**commands).snapshot()))))
    }

    unsafe fn run_calling(&self, commands: &Arc<dyn Prebuilt>, calls: &HostCalls) -> Result<()> {
        self.push(Step::Calling(ours::<Dag>(&**commands).snapshot(), calls.clone()))
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() { Ok(()) } else { self.push(Step::Upload(address, bytes.into())) }
    }

    fn call(&self, callback: HostCall) -> Result<()> {
        self.push(Step::Call(callback))
    }

    fn record(&self, event: &Arc<dyn Event>) -> Result<()> {
        self.push(Step::Record(ours::<CpuEvent>(&**event).renew()))
    }

    fn wait(&self, event: &Arc<dyn Event>) -> Result<()> {
        ours::<CpuEvent>(&**event).latest().map_or(Ok(()), |mark| self.push(Step::Wait(mark)))
    }

    fn enter_graph(&self, graph: &FlatGraph, namer: &Namer) {
        self.pool.checker.iter().for_each(|checker| checker.enter_graph(graph, namer));
    }

    fn leave_graph(&self, namer: &Namer) -> Result<()> {
        let Some(checker) = self.pool.checker.clone() else { return Ok(()) };
        let namer = namer.clone();
        self.call(Arc::new(move || {
            checker.leave_graph(&namer);
            Ok(())
        }))
    }

    fn branch(&self, index: usize) -> Result<Arc<dyn Queue>> {
        let mut branches = self.branches.lock();
        while branches.len() <= index {
            branches.push(Self::sharing(self.pool.clone(), self.urgent, self.failure.clone()));
        }
        Ok(branches[index].clone())
    }

    fn synchronize(&self) -> Result<()> {
        if self.state.lock().busy {
            let mark = self.drained.renew();
            self.push(Step::Record(mark.clone()))?;
            mark.wait(&self.pool);
        }
        self.report()
    }

    fn is_idle(&self) -> Result<bool> {
        if self.state.lock().busy { Ok(false) } else { self.report().map(|()| true) }
    }
}
