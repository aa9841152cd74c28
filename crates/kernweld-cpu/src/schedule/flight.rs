//! One run of prebuilt commands.
//!
//! A worker goes straight on to a successor that it has freed, whose data is in its cache, and lays any others in its
//! deque. Nothing ready is ever kept private, since the running command may be waiting for it. Tiny commands are cheap
//! because a chain touches no shared word, finished commands are counted once for each stint, thieves take many
//! at once, and a run that was brief the last time wakes nobody.

use super::dag::{Shape, Snapshot};
use super::{CpuQueue, Job, Worker, call, perform};
use kernweld_device::{Error, Fault, HostCall, HostCalls};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

/// A shorter run is over before a sleeping thread could help. If it turns out long after all, the watchdog steps in.
const WORTH_WAKING: Duration = Duration::from_micros(40);
/// How many commands before its turn a closure is brought into the cache.
const FETCH_AHEAD: usize = 12;

/// What changes during a run. A run leaves it as it found it, so the next has nothing to set up.
pub struct Tally {
    /// Used only for commands with several predecessors.
    unmet: Box<[AtomicU32]>,
    unfinished: AtomicU32,
    failed: AtomicBool,
    was_brief: AtomicBool,
}

impl Tally {
    fn new(shape: &Shape) -> Arc<Tally> {
        let unmet = shape.predecessors.iter().map(|&count| AtomicU32::new(count)).collect();
        let (unfinished, failed, was_brief) = Default::default();
        Arc::new(Tally { unmet, unfinished, failed, was_brief })
    }
}

/// Each worker that takes part has a clone. Whoever finishes the last command carries on with the queue.
#[derive(Clone)]
pub struct Flight {
    dag: Snapshot,
    calls: Option<HostCalls>,
    queue: Arc<CpuQueue>,
    tally: Arc<Tally>,
    start: Instant,
}

impl Flight {
    /// Says whether the run has finished. If not, the run carries on with `queue` when it does.
    pub fn start(dag: Snapshot, calls: Option<HostCalls>, queue: &Arc<CpuQueue>, worker: &mut Worker) -> bool {
        if dag.contents.has_kernels {
            crate::run::claim_signals();
        }
        let shape = dag.shape.clone();
        let tally = shape.spare_tallies.lock().pop().unwrap_or_else(|| Tally::new(&shape));
        tally.unfinished.store(shape.predecessors.len() as u32, Relaxed);
        Flight { dag, calls, queue: queue.clone(), tally, start: Instant::now() }.stint(&shape.roots, worker).is_some()
    }

    pub fn help(self, stolen: &[u32], worker: &mut Worker) {
        if let Some(queue) = self.stint(stolen, worker) {
            Job::run(queue, worker);
        }
    }

    /// Runs `ready` and what they free, but for what is stolen. Returns the queue if that finished the run.
    fn stint(self, ready: &[u32], worker: &mut Worker) -> Option<Arc<CpuQueue>> {
        worker.ready.label(Some(self.clone()));
        let finished = self.drain(ready, worker);
        worker.ready.label(None);
        // The program may take the end of the run to mean that its closures and kernels have been let go of.
        let Flight { dag: Snapshot { shape, contents }, calls, queue, tally, start } = self;
        drop((contents, calls));
        // If all that it had was stolen, the tally may already serve the next run.
        if finished == 0 && !ready.is_empty() || tally.unfinished.fetch_sub(finished, AcqRel) != finished {
            return None;
        }
        tally.failed.store(false, Relaxed);
        tally.was_brief.store(start.elapsed() < WORTH_WAKING, Relaxed);
        shape.spare_tallies.lock().push(tally);
        Some(queue)
    }

    fn drain(&self, ready: &[u32], worker: &mut Worker) -> u32 {
        let (shape, unmet) = (&*self.dag.shape, &*self.tally.unmet);
        let (calls, callers) = (self.calls.as_ref().map_or(&[][..], |calls| calls), &*self.dag.contents.callers);
        let wakes = worker.random.is_some() || !self.tally.was_brief.load(Relaxed);
        let is_freed = |&command: &u32| {
            let (count, unmet) = (shape.predecessors[command as usize], &unmet[command as usize]);
            // The last to arrive has nobody to race with.
            count == 1
                || (unmet.load(Acquire) == 1 || unmet.fetch_sub(1, AcqRel) == 1) && {
                    unmet.store(count, Relaxed);
                    true
                }
        };
        let (mut next, mut finished) = (choose(ready.iter().copied(), wakes, worker), 0);
        while let Some(command) = next {
            worker.beat();
            if !self.tally.failed.load(Relaxed) {
                self.perform(command, calls, callers, worker);
            }
            finished += 1;
            next = choose(shape.successors.of(command).iter().copied().filter(is_freed), wakes, worker);
        }
        finished
    }

    #[inline(always)]
    fn perform(&self, command: u32, calls: &[Option<HostCall>], callers: &[u32], worker: &mut Worker) {
        let entry = |ahead: usize| calls.get(*callers.get(command as usize + ahead)? as usize);
        // Closures lie all over the heap, and waiting for one takes longer than calling it.
        entry(2 * FETCH_AHEAD).into_iter().for_each(|entry| prefetch(entry));
        entry(FETCH_AHEAD).into_iter().flatten().for_each(|closure| prefetch(Arc::as_ptr(closure)));
        match entry(0) {
            Some(Some(callback)) => call(callback).unwrap_or_else(|error| self.fail(|| error)),
            _ => self.perform_work(command, worker),
        }
    }

    #[inline(never)]
    fn perform_work(&self, command: u32, worker: &mut Worker) {
        let Shape { namer, nodes, .. } = &*self.dag.shape;
        let node = || Some((namer, *nodes.of(command).first()?));
        // SAFETY: whoever queued the run keeps its memory live.
        if let Err(fault) = unsafe { perform(&self.dag.contents.work[command as usize], node, worker) } {
            self.fail(|| Error::Fault(Fault { place: Some(namer(nodes.of(command))), ..fault }));
        }
    }

    #[cold]
    fn fail(&self, error: impl FnOnce() -> Error) {
        if !self.tally.failed.swap(true, Relaxed) {
            self.queue.fail(error());
        }
    }
}

#[inline(always)]
fn prefetch<T: ?Sized>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, and takes any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast())
    }
}

/// The worker's next command: the last that was `freed`, or else the newest in its deque, where the rest are laid.
#[inline(always)]
fn choose(freed: impl Iterator<Item = u32>, wakes: bool, worker: &mut Worker) -> Option<u32> {
    let (mut kept, mut has_laid) = (None, false);
    for command in freed {
        if let Some(earlier) = kept.replace(command) {
            worker.ready.push(earlier);
            has_laid = true;
        }
    }
    if has_laid && wakes {
        worker.pool.roster.announce(&worker.pool);
    }
    match &mut worker.random {
        None => kept.or_else(|| worker.ready.pop()),
        Some(random) => {
            kept.into_iter().for_each(|command| worker.ready.push(command));
            worker.ready.take(|count| random.usize(..count))
        }
    }
}
