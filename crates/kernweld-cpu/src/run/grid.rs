//! Spreading a launch's blocks over workers.
//!
//! The worker that meets a launch runs it, and invites others if it looks long enough to repay waking them. A block that
//! spins may be waiting for one that has not started, so a worker keeps it resident and starts more.

use super::abi::{Audit, Span};
use super::block::{Block, Progress};
use super::escape::Escaped;
use super::team::{Geometry, Team};
use crate::codegen::Code;
use crate::codegen::vector::WarpCode;
use crate::module::CpuKernel;
use crate::schedule::{Job, Worker, ours};
use crate::shuffle::Order;
use kernweld_check::Task;
use kernweld_device::{Fault, FaultKind, KernelRef, Launch, Prediction};
use parking_lot::{Condvar, Mutex};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How many blocks one worker keeps going at once.
pub const MAX_RESIDENT_BLOCKS: usize = 1024;
const WORTH_SHARING: Duration = Duration::from_micros(100);
/// How much of its stack a worker lets device calls use.
const NATIVE_STACK_BYTES: u64 = 6 << 20;

/// What a worker reuses from launch to launch.
#[derive(Default)]
pub struct Scratch {
    blocks: Vec<Block>,
    team: Option<Box<Team>>,
    crew: Arc<Crew>,
}

struct Grid<'a> {
    launch: &'a Launch<KernelRef>,
    code: &'a Code,
    /// Runs in place of `code`.
    warps: Option<&'a WarpCode>,
    audit: Option<Audit<'a>>,
    task: Option<Arc<Task>>,
    blocks: u64,
    order: Order,
    next: AtomicU64,
    /// How many blocks a worker claims at a time.
    batch: u64,
    fault: OnceLock<Escaped>,
}

/// Runs a launch to its end, audited if there is a prediction. Checked code needs a task.
///
/// # Safety
/// The memory that the launch touches is live.
pub unsafe fn launch(
    launch: &Launch<KernelRef>,
    prediction: Option<&Prediction>,
    task: Option<Task>,
    worker: &mut Worker,
) -> Result<(), Fault> {
    let kernel = ours::<CpuKernel>(&*launch.kernel);
    let fault = |kind, cause| Fault { kind, cause: format!("kernel {}: {cause}", kernel.name), place: None };
    let code = kernel.code(prediction.is_some()).map_err(|error| fault(FaultKind::Other, error.to_string()))?;
    let blocks = launch.grid.iter().map(|&side| u64::from(side)).product();
    let workers = worker.pool.workers as u64;
    // Audits and shuffles are of single threads.
    let is_plain = prediction.is_none() && worker.random.is_none();
    let warps = is_plain.then(|| kernel.warp_code(Geometry::of(launch)).ok()).flatten();
    let listing = warps.map_or(&code.listing, |warps| &warps.listing);
    let grid = Grid {
        launch,
        code,
        warps,
        audit: prediction.map(|prediction| Audit { prediction, variables: kernel.variables() }),
        task: task.zip(listing.as_ref()).map(|(task, listing)| task.launching(launch, listing)),
        blocks,
        order: Order::new(blocks, worker.random.as_mut()),
        next: AtomicU64::new(0),
        batch: (blocks / (workers * 16)).max(1),
        fault: OnceLock::new(),
    };
    if blocks == 1 || workers == 1 {
        grid.work(worker, |_| {});
    } else {
        grid.lead(worker, &kernel.block_nanos);
    }
    grid.fault.into_inner().map_or(Ok(()), |Escaped { kind, cause }| Err(fault(kind, cause)))
}

fn no_room(error: kernweld_device::Error) -> Escaped {
    Escaped { kind: FaultKind::Other, cause: error.to_string() }
}

impl Grid<'_> {
    /// Works with a crew, once the kernel's last launch or this one's own pace says that it will pay.
    fn lead(&self, worker: &mut Worker, block_nanos: &AtomicU64) {
        let (crew, start) = (worker.scratch.crew.clone(), Instant::now());
        let expected = Duration::from_nanos(block_nanos.load(Relaxed).saturating_mul(self.blocks));
        let mut open = false;
        let started = self.work(worker, |worker| {
            if !open && (expected > WORTH_SHARING || worker.random.is_some() || start.elapsed() > WORTH_SHARING) {
                open = true;
                crew.open(self, worker);
            }
        });
        if let Some(nanos) = (start.elapsed().as_nanos() as u64).checked_div(started) {
            block_nanos.store(nanos, Relaxed);
        }
        if open {
            crew.close();
        }
    }

    /// Runs blocks until none is left to start, and says how many it ran.
    fn work(&self, worker: &mut Worker, mut before_batch: impl FnMut(&Worker)) -> u64 {
        let mut claimed = 0..0;
        let mut started = 0;
        if let Some(code) = self.warps {
            let mut next = |worker: &Worker| {
                before_batch(worker);
                Some(self.claim()).filter(|it| !it.is_empty()).inspect(|it| started += it.end - it.start)
            };
            if let Err(fault) = self.run_warps(code, worker, &mut next) {
                let _ = self.fault.set(fault);
            }
            return started;
        }
        let mut next = |worker: &Worker| {
            if claimed.is_empty() {
                before_batch(worker);
                claimed = self.claim();
            }
            claimed.next().inspect(|_| started += 1)
        };
        if let Err(fault) = self.run_blocks(worker, &mut next) {
            let _ = self.fault.set(fault);
        }
        worker.scratch.blocks.iter_mut().for_each(Block::end_task);
        worker.scratch.blocks.truncate(1);
        started
    }

    fn claim(&self) -> Range<u64> {
        // A block that polls may wait for the next one, which must not be stuck behind it in a batch.
        let batch = if self.code.polls && self.warps.is_none() { 1 } else { self.batch };
        let first = self.next.fetch_add(batch, Relaxed);
        first..self.blocks.min(first + batch)
    }

    fn run_warps(
        &self,
        code: &WarpCode,
        worker: &mut Worker,
        next: &mut impl FnMut(&Worker) -> Option<Range<u64>>,
    ) -> Result<(), Escaped> {
        let mut team = worker.scratch.team.take().map_or_else(Team::new, Ok).map_err(no_room)?;
        team.fit(self.launch, code, worker.pool.workers as u32).map_err(no_room)?;
        self.task.iter().for_each(|task| team.begin_task(task));
        while self.fault.get().is_none()
            && let Some(blocks) = next(worker)
        {
            // SAFETY: the team was fitted above, and the caller of `launch` keeps the memory live.
            unsafe { team.run(blocks) }.inspect_err(|_| team.end_task())?;
        }
        team.end_task();
        worker.scratch.team = Some(team);
        Ok(())
    }

    fn run_blocks(&self, worker: &mut Worker, next: &mut impl FnMut(&Worker) -> Option<u64>) -> Result<(), Escaped> {
        // The first `resident` of the worker's blocks are running, and the first `fitted` are set up for this launch.
        let (mut resident, mut fitted, mut wanted) = (0, 0, 1);
        while self.fault.get().is_none() {
            while resident < wanted
                && let Some(index) = next(worker)
            {
                if resident == fitted {
                    self.fit(worker, fitted).map_err(no_room)?;
                    fitted += 1;
                }
                let ([x, y, _], index) = (self.launch.grid.map(u64::from), self.order.at(index));
                let position = [index % x, index / x % y, index / x / y].map(|part| part as u32);
                worker.scratch.blocks[resident].start(position, index, self.code);
                resident += 1;
            }
            if resident == 0 {
                break;
            }
            let (before, mut all_asleep) = (resident, true);
            for slot in (0..resident).rev() {
                // SAFETY: the block was fitted and started above, and the caller of `launch` keeps the memory live.
                match unsafe { worker.scratch.blocks[slot].advance(self.code, worker.random.as_mut()) }? {
                    Progress::Finished => {
                        resident -= 1;
                        if slot != resident {
                            worker.scratch.blocks.swap(slot, resident);
                        }
                    }
                    Progress::Spinning => all_asleep = false,
                    Progress::Asleep => {}
                }
            }
            wanted = resident.max(1);
            if resident == before {
                wanted = (resident + resident.div_ceil(4)).min(MAX_RESIDENT_BLOCKS);
                if all_asleep {
                    std::thread::sleep(Duration::from_micros(1));
                }
            }
        }
        Ok(())
    }

    fn fit(&self, worker: &mut Worker, slot: usize) -> kernweld_device::Result<()> {
        let blocks = &mut worker.scratch.blocks;
        if slot == blocks.len() {
            blocks.push(Block::new()?);
        }
        let context = &mut blocks[slot].context;
        context.args = Span { start: self.launch.args.as_ptr() as u64, bytes: self.launch.args.len() as u64 };
        context.grid_size = self.launch.grid;
        context.dynamic_shared_bytes = self.launch.shared_bytes;
        context.processors = worker.pool.workers as u32;
        context.audit = self.audit.as_ref().map_or(std::ptr::null(), |audit| std::ptr::from_ref(audit).cast());
        context.native_stack_limit = &raw const slot as u64 - NATIVE_STACK_BYTES;
        self.task.iter().for_each(|task| blocks[slot].begin_task(task));
        blocks[slot].fit(self.launch.block, self.code)
    }
}

/// A standing invitation to help with whichever launch its worker is running.
#[derive(Default)]
struct Crew {
    state: Mutex<CrewState>,
    left: Condvar,
}

#[derive(Default)]
struct CrewState {
    /// The address of the open grid.
    grid: Option<usize>,
    helpers: usize,
    /// Invitations in the pool's backlog.
    posted: usize,
}

impl Crew {
    fn open(self: &Arc<Self>, grid: &Grid, worker: &Worker) {
        let mut state = self.state.lock();
        state.grid = Some(std::ptr::from_ref(grid).expose_provenance());
        while state.posted + 1 < worker.pool.workers.min(grid.blocks as usize) {
            state.posted += 1;
            worker.pool.post(self.clone(), false);
        }
    }

    fn close(&self) {
        let mut state = self.state.lock();
        state.grid = None;
        self.left.wait_while(&mut state, |state| state.helpers > 0);
    }
}

impl Job for Crew {
    fn can_wait(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, worker: &mut Worker) {
        let mut state = self.state.lock();
        state.posted -= 1;
        let Some(grid) = state.grid else { return };
        state.helpers += 1;
        // SAFETY: the grid outlives `close`, which waits for every helper that found it open.
        let grid = unsafe { &*std::ptr::with_exposed_provenance::<Grid>(grid) };
        parking_lot::MutexGuard::unlocked(&mut state, || grid.work(worker, |_| {}));
        state.helpers -= 1;
        self.left.notify_one();
    }
}
