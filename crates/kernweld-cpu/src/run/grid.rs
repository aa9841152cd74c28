//! Spreading a launch's blocks over workers.
//!
//! The worker that meets a launch runs it, and invites others if it looks long enough to repay waking them. A block that
//! spins may be waiting for one that has not started, so a worker keeps it resident and starts more.

use super::abi::{Audit, Span};
use super::block::{Block, Progress};
use super::crew::{Crew, Shares};
use super::escape::Escaped;
use super::team::{Geometry, Team};
use crate::codegen::Code;
use crate::codegen::vector::WarpCode;
use crate::module::CpuKernel;
use crate::schedule::{Worker, ours};
use crate::shuffle::Order;
use fastrand::Rng;
use kernweld_check::{Task, position};
use kernweld_device::{Fault, FaultKind, KernelRef, Launch, Prediction};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How many blocks one worker keeps going at once, whatever their size.
pub const MAX_RESIDENT_BLOCKS: usize = 1024;
/// It keeps more, if they are small: as many threads as the largest GPUs do.
const RESIDENT_THREADS: usize = 1 << 19;
/// A GPU counts a smaller block as this many threads.
const SMALLEST_BLOCK: usize = 64;
/// How long blocks spin before they offer their core, perhaps to what they are waiting for.
const LONGEST_SPIN: Duration = Duration::from_micros(50);
const WORTH_SHARING: Duration = Duration::from_micros(10);
/// How long a launch may be expected to take one worker, for a guest to help. Zero is no estimate.
const SHORT: Range<Duration> = Duration::from_nanos(1)..Duration::from_millis(1);
/// A worker's share is cut into at most so many batches, so that others can take some.
const MOST_BATCHES: u64 = 32;
const SHORTEST_BATCH: Duration = Duration::from_micros(1);
/// How much of its stack a worker lets device calls use.
const NATIVE_STACK_BYTES: u64 = 6 << 20;

/// What a worker reuses from launch to launch.
#[derive(Default)]
pub struct Scratch {
    blocks: Vec<Block>,
    team: Option<Box<Team>>,
    crew: Option<Arc<Crew>>,
    /// Which share of the last launch it had.
    share: usize,
    /// Counts the times that its blocks have spun for long. The watchdog reads it.
    pub spins: Arc<AtomicU64>,
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Warps(&'a WarpCode),
    Threads(&'a Code),
}

/// The words through which a cooperative launch's blocks wait for each other.
#[derive(Default)]
#[repr(align(64))]
struct MeetingPlace {
    _words: AtomicU64,
}

impl MeetingPlace {
    fn bytes(&self) -> Range<u64> {
        let start = std::ptr::from_ref(self) as u64;
        start..start + size_of::<AtomicU64>() as u64
    }
}

struct Grid<'a> {
    launch: &'a Launch<KernelRef>,
    form: Form<'a>,
    audit: Option<Audit<'a>>,
    task: Option<Arc<Task>>,
    meeting_place: Option<&'a MeetingPlace>,
    blocks: u64,
    workers: u32,
    order: Order,
    /// Without them, batches are taken in order from `next`.
    shares: Option<&'a Shares>,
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
    let blocks = launch.grid.iter().map(|&side| u64::from(side)).product();
    let workers = worker.pool.workers as u64;
    // Audits are of single threads.
    let (form, listing) = match prediction.is_none().then(|| kernel.warp_code(Geometry::of(launch))) {
        Some(Ok(code)) => (Form::Warps(code), &code.listing),
        _ => {
            let code = kernel.code(prediction.is_some()).map_err(|error| fault(FaultKind::Other, error.to_string()))?;
            (Form::Threads(code), &code.listing)
        }
    };
    let crew = (blocks > 1 && workers > 1)
        .then(|| worker.scratch.crew.get_or_insert_with(|| Crew::new(workers as usize)).clone());
    let expected = Duration::from_nanos(kernel.block_nanos.load(Relaxed).saturating_mul(blocks));
    // A block that polls may wait for any before it, or for the next, which must not be stuck behind it in a batch.
    let is_in_order = kernel.outline.polls && matches!(form, Form::Threads(_));
    let batch = match crew {
        _ if is_in_order => 1,
        Some(_) => blocks
            .div_ceil(workers * (expected.div_duration_f32(SHORTEST_BATCH) as u64 / workers).clamp(1, MOST_BATCHES)),
        None => blocks,
    };
    let meeting_place = launch.attributes.cooperative.then(MeetingPlace::default);
    let checked = meeting_place.as_ref().and_then(|place| Some((place.bytes(), worker.pool.checker.clone()?)));
    checked.iter().for_each(|(bytes, checker)| checker.memory.add(bytes.clone(), true));
    let grid = Grid {
        meeting_place: meeting_place.as_ref(),
        launch,
        form,
        audit: prediction.map(|prediction| Audit { prediction, variables: kernel.variables() }),
        task: task.zip(listing.as_ref()).map(|(task, listing)| task.launching(launch, listing)),
        blocks,
        workers: workers as u32,
        order: Order::new(blocks, worker.random.as_mut()),
        shares: crew.as_ref().filter(|_| !is_in_order).map(|crew| &crew.shares),
        next: AtomicU64::new(0),
        batch,
        fault: OnceLock::new(),
    };
    match &crew {
        Some(crew) => grid.lead(crew, worker, expected, &kernel.block_nanos),
        None => _ = grid.work(&mut worker.scratch, worker.random.as_mut(), || true),
    }
    checked.iter().for_each(|(bytes, checker)| checker.memory.forget(bytes.start));
    grid.fault.into_inner().map_or(Ok(()), |Escaped { kind, cause }| Err(fault(kind, cause)))
}

fn no_room(error: kernweld_device::Error) -> Escaped {
    Escaped { kind: FaultKind::Other, cause: error.to_string() }
}

impl Grid<'_> {
    /// Works with a crew, once the kernel's last launch or this one's own pace says that it will pay.
    fn lead(&self, crew: &Arc<Crew>, worker: &mut Worker, expected: Duration, block_nanos: &AtomicU64) {
        let (pool, start, is_shuffled) = (worker.pool.clone(), Instant::now(), worker.random.is_some());
        self.shares.iter().for_each(|shares| shares.deal(self.blocks.div_ceil(self.batch) as u32));
        let help = |scratch: &mut Scratch, random: Option<&mut Rng>, stays: &dyn Fn() -> bool| {
            self.work(scratch, random, stays);
        };
        let helpers = self.blocks.min(pool.workers as u64) as usize - 1;
        let admits_guest = matches!(self.form, Form::Warps(_)) && self.task.is_none() && SHORT.contains(&expected);
        // The guest's place is kept for a moment, if a worker would have to be woken for it.
        let (mut open, mut keeps_place) = (None, admits_guest && pool.active() <= helpers);
        let started = self.work(&mut worker.scratch, worker.random.as_mut(), || {
            if open.is_none() {
                if expected > WORTH_SHARING || is_shuffled || start.elapsed() > WORTH_SHARING {
                    // SAFETY: it is dropped on leaving this function.
                    open = Some(unsafe { crew.open(&help, admits_guest) });
                    if admits_guest {
                        pool.lobby.invite(crew);
                    }
                    crew.invite(&pool, helpers - usize::from(keeps_place));
                }
            } else if keeps_place && !pool.lobby.has_guest() && start.elapsed() > WORTH_SHARING {
                keeps_place = false;
                crew.invite(&pool, helpers);
            }
            true
        });
        if let Some(nanos) = (start.elapsed().as_nanos() as u64).checked_div(started) {
            block_nanos.store(nanos, Relaxed);
        }
    }

    /// Runs blocks until none is left to start or `goes_on` says no, and says how many it ran.
    fn work(&self, scratch: &mut Scratch, random: Option<&mut Rng>, mut goes_on: impl FnMut() -> bool) -> u64 {
        let share = self.shares.map_or(scratch.share, |shares| shares.take(scratch.share));
        scratch.share = share;
        let mut started = 0;
        let batches = std::iter::from_fn(|| {
            goes_on().then_some(())?;
            let number = self.shares.map_or_else(|| Some(self.next.fetch_add(1, Relaxed)), |it| it.claim(share))?;
            let first = Some(number * self.batch).filter(|&first| first < self.blocks)?;
            let end = self.blocks.min(first + self.batch);
            started += end - first;
            Some(first..end)
        });
        let result = match self.form {
            Form::Warps(code) => self.run_warps(code, scratch, batches),
            Form::Threads(code) => {
                let result = self.run_blocks(code, scratch, random, batches.flatten());
                scratch.blocks.iter_mut().for_each(Block::end_task);
                scratch.blocks.truncate(1);
                result
            }
        };
        if let Err(fault) = result {
            let _ = self.fault.set(fault);
        }
        started
    }

    fn run_warps(
        &self,
        code: &WarpCode,
        scratch: &mut Scratch,
        batches: impl Iterator<Item = Range<u64>>,
    ) -> Result<(), Escaped> {
        let mut team = scratch.team.take().map_or_else(Team::new, Ok).map_err(no_room)?;
        team.fit(self.launch, code, self.workers).map_err(no_room)?;
        self.task.iter().for_each(|task| team.begin_task(task));
        for blocks in batches.take_while(|_| self.fault.get().is_none()) {
            match code.tolerated_loss {
                Some(tolerated) => self.run_either_way(&mut team, scratch, blocks, tolerated)?,
                // SAFETY: the team was fitted above, and the caller of `launch` keeps the memory live.
                None => unsafe { team.run(blocks) }.inspect_err(|_| team.end_task())?,
            }
        }
        team.end_task();
        scratch.team = Some(team);
        Ok(())
    }

    /// Runs each block with `team`, which has been fitted, or a thread at a time.
    fn run_either_way(
        &self,
        team: &mut Team,
        scratch: &mut Scratch,
        blocks: Range<u64>,
        tolerated: i64,
    ) -> Result<(), Escaped> {
        let kernel = ours::<CpuKernel>(&*self.launch.kernel);
        for block in blocks {
            if kernel.detour.takes_next_block() {
                self.run_blocks(kernel.code(false).map_err(no_room)?, scratch, None, block..block + 1)?;
                continue;
            }
            team.loss = 0;
            // SAFETY: the team is fitted, and the caller of `launch` keeps the memory live.
            unsafe { team.run(block..block + 1) }?;
            kernel.detour.note(team.loss, tolerated);
        }
        Ok(())
    }

    fn run_blocks(
        &self,
        code: &Code,
        scratch: &mut Scratch,
        mut random: Option<&mut Rng>,
        mut numbers: impl Iterator<Item = u64>,
    ) -> Result<(), Escaped> {
        // The first `resident` of the worker's blocks are running, and the first `fitted` are set up for this launch.
        let (mut resident, mut fitted, mut wanted) = (0, 0, 1);
        let threads = self.launch.block.iter().product::<u32>() as usize;
        let most = MAX_RESIDENT_BLOCKS.max(RESIDENT_THREADS / threads.max(SMALLEST_BLOCK));
        let mut spinning_since: Option<Instant> = None;
        while self.fault.get().is_none() {
            while resident < wanted
                && let Some(index) = numbers.next()
            {
                if resident == fitted {
                    self.fit(code, scratch, fitted).map_err(no_room)?;
                    fitted += 1;
                }
                let index = self.order.at(index);
                scratch.blocks[resident].start(position(index, self.launch.grid), index, code);
                resident += 1;
            }
            if resident == 0 {
                break;
            }
            let (before, mut all_asleep) = (resident, true);
            for slot in (0..resident).rev() {
                // SAFETY: the block was fitted and started above, and the caller of `launch` keeps the memory live.
                match unsafe { scratch.blocks[slot].advance(code, random.as_deref_mut()) }? {
                    Progress::Finished => {
                        resident -= 1;
                        if slot != resident {
                            scratch.blocks.swap(slot, resident);
                        }
                    }
                    Progress::Spinning => all_asleep = false,
                    Progress::Asleep => {}
                }
            }
            wanted = resident.max(1);
            if resident < before {
                spinning_since = None;
                continue;
            }
            wanted = (resident + resident.div_ceil(4)).min(most);
            if all_asleep {
                std::thread::sleep(Duration::from_micros(1));
            }
            if spinning_since.get_or_insert_with(Instant::now).elapsed() >= LONGEST_SPIN {
                scratch.spins.fetch_add(1, Relaxed);
                std::thread::yield_now();
                spinning_since = None;
            }
        }
        Ok(())
    }

    fn fit(&self, code: &Code, scratch: &mut Scratch, slot: usize) -> kernweld_device::Result<()> {
        let blocks = &mut scratch.blocks;
        if slot == blocks.len() {
            blocks.push(Block::new()?);
        }
        let context = &mut blocks[slot].context;
        context.args = Span { start: self.launch.args.as_ptr() as u64, bytes: self.launch.args.len() as u64 };
        context.grid_size = self.launch.grid;
        context.dynamic_shared_bytes = self.launch.shared_bytes;
        context.processors = self.workers;
        context.meeting_place = self.meeting_place.map_or(0, |place| place.bytes().start);
        context.audit = self.audit.as_ref().map_or(std::ptr::null(), |audit| std::ptr::from_ref(audit).cast());
        context.native_stack_limit = &raw const slot as u64 - NATIVE_STACK_BYTES;
        self.task.iter().for_each(|task| blocks[slot].begin_task(task));
        blocks[slot].fit(self.launch.block, code)
    }
}
