//! Prebuilt commands, and running them as their edges allow.

use super::pool::{Job, Worker};
use super::{CpuQueue, perform};
use kernweld_device::*;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};

/// A list of numbers for each command.
struct Lists {
    starts: Vec<usize>,
    items: Vec<u32>,
}

impl Lists {
    /// From (command, item) pairs, in any order.
    fn new(commands: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Lists {
        let mut starts = vec![0; commands + 2];
        pairs.clone().for_each(|(command, _)| starts[command as usize + 2] += 1);
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut items = vec![0; starts[commands + 1]];
        for (command, item) in pairs {
            let next = &mut starts[command as usize + 1];
            items[*next] = item;
            *next += 1;
        }
        Lists { starts, items }
    }

    fn of(&self, command: u32) -> &[u32] {
        &self.items[self.starts[command as usize]..self.starts[command as usize + 1]]
    }
}

struct Shape {
    predecessors: Vec<u32>,
    successors: Lists,
    /// The last one first, since they are taken from the end.
    roots: Vec<u32>,
    nodes: Lists,
    namer: Namer,
}

/// The commands as they were when a run was queued.
#[derive(Clone)]
pub struct Snapshot {
    shape: Arc<Shape>,
    work: Arc<Vec<Work<KernelRef>>>,
}

pub struct Dag(Mutex<Snapshot>);

impl Dag {
    pub fn new(commands: Vec<Command<KernelRef>>, namer: Namer) -> Result<Dag> {
        commands.iter().try_for_each(|command| super::check(&command.work))?;
        let numbered = || commands.iter().enumerate().map(|(index, command)| (index as u32, command));
        let edges = numbered().flat_map(|(to, command)| command.after.iter().map(move |edge| (edge.from, to)));
        let nodes = numbered().flat_map(|(index, command)| command.nodes.iter().map(move |&node| (index, node)));
        let shape = Shape {
            predecessors: commands.iter().map(|command| command.after.len() as u32).collect(),
            successors: Lists::new(commands.len(), edges),
            roots: numbered().rev().filter(|(_, command)| command.after.is_empty()).map(|(index, _)| index).collect(),
            nodes: Lists::new(commands.len(), nodes),
            namer,
        };
        let mut work: Vec<_> = commands.into_iter().map(|command| command.work).collect();
        work.shrink_to_fit();
        Ok(Dag(Mutex::new(Snapshot { shape: Arc::new(shape), work: Arc::new(work) })))
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.0.lock().clone()
    }
}

impl Prebuilt for Dag {
    fn update(&self, command: u32, work: &Work<KernelRef>) -> Result<bool> {
        super::check(work)?;
        Arc::make_mut(&mut self.0.lock().work)[command as usize] = work.clone();
        Ok(true)
    }
}

/// One run. Any number of workers take ready commands, and whoever finishes the last carries on with the queue.
struct Run {
    dag: Snapshot,
    queue: Arc<CpuQueue>,
    unmet: Vec<AtomicU32>,
    unfinished: AtomicU32,
    failed: AtomicBool,
    /// Whether a ready command has been taken since the pool last asked.
    moved: AtomicBool,
    ready: Mutex<Ready>,
}

struct Ready {
    commands: Vec<u32>,
    /// Whether this run is in the pool's backlog. It is whenever ready commands are left lying, since a running command
    /// may be waiting for one of them.
    posted: bool,
}

/// Starts a run, and says whether it has finished. If not, the run resumes `queue` when it does.
pub(super) fn start(dag: Snapshot, queue: &Arc<CpuQueue>, worker: &mut Worker) -> bool {
    crate::run::claim_signals();
    let run = Run {
        queue: queue.clone(),
        unmet: dag.shape.predecessors.iter().map(|&count| AtomicU32::new(count)).collect(),
        unfinished: AtomicU32::new(dag.work.len() as u32),
        failed: AtomicBool::new(false),
        moved: AtomicBool::new(false),
        ready: Mutex::new(Ready { commands: dag.shape.roots.clone(), posted: false }),
        dag,
    };
    run.dag.work.is_empty() || Arc::new(run).drain(worker)
}

impl Run {
    /// Runs commands until none is ready, and says whether it finished the run.
    fn drain(self: &Arc<Self>, worker: &mut Worker) -> bool {
        let mut finished = 0;
        let mut next = self.take(&mut self.ready.lock(), worker);
        while let Some(command) = next {
            self.perform(command, worker);
            finished += 1;
            let successors = self.dag.shape.successors.of(command).iter().copied();
            let mut freed = successors.rev().filter(|&to| self.unmet[to as usize].fetch_sub(1, AcqRel) == 1);
            let (first, second) = (freed.next(), freed.next());
            next = match (first, second) {
                (Some(only), None) if worker.random.is_none() => Some(only),
                _ => {
                    let mut ready = self.ready.lock();
                    ready.commands.extend(first.into_iter().chain(second).chain(freed));
                    self.take(&mut ready, worker)
                }
            };
        }
        finished > 0 && self.unfinished.fetch_sub(finished, AcqRel) == finished
    }

    fn take(self: &Arc<Self>, ready: &mut Ready, worker: &mut Worker) -> Option<u32> {
        let last = ready.commands.len().checked_sub(1)?;
        let command = ready.commands.swap_remove(worker.random.as_mut().map_or(last, |random| random.usize(..=last)));
        self.moved.store(true, Relaxed);
        if last > 0 && !std::mem::replace(&mut ready.posted, true) {
            worker.pool.post(self.clone(), false);
        }
        Some(command)
    }

    fn perform(&self, command: u32, worker: &mut Worker) {
        if self.failed.load(Relaxed) {
            return;
        }
        let Shape { namer, nodes, .. } = &*self.dag.shape;
        let node = || Some((namer, *nodes.of(command).first()?));
        // SAFETY: whoever queued the run keeps its memory live.
        if let Err(fault) = unsafe { perform(&self.dag.work[command as usize], node, worker) }
            && !self.failed.swap(true, Relaxed)
        {
            let place = Some(namer(nodes.of(command)));
            self.queue.fail(Error::Fault(Fault { place, ..fault }));
        }
    }
}

impl Job for Run {
    fn can_wait(&self) -> bool {
        self.moved.swap(false, Relaxed)
    }

    fn run(self: Arc<Self>, worker: &mut Worker) {
        self.ready.lock().posted = false;
        if self.drain(worker) {
            let queue = self.queue.clone();
            drop(self);
            Job::run(queue, worker);
        }
    }
}
