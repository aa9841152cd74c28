//! One block's memory, and running its threads in rounds: each round takes every ready thread to its next stop.

use super::abi::{Context, Lanes, SHARED_WINDOW, Span, Stop, Thread, WARP, members};
use super::barrier::Waits;
use super::escape::{self, Escaped};
use crate::codegen::Code;
use crate::memory::Mapping;
use kernweld_check::{Meeting, Task, Watch};
use kernweld_device::{Dim3, FaultKind, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many rounds with a yield in them a block gets before others have their turn.
const TURN: u32 = 32;
const LONGEST_SLEEP_NANOS: u64 = 1_000_000;

pub enum Progress {
    Finished,
    Spinning,
    Asleep,
}

/// Room for a block, used for one after another.
pub struct Block {
    pub context: Context,
    _shared: Mapping,
    stacks: Mapping,
    threads: Vec<Lanes>,
    count: u32,
    /// The threads of the next round.
    list: Vec<*mut Thread>,
    /// For each warp, which of its lanes are in the list.
    listed: Vec<u32>,
    waits: Waits,
    wake_at: Option<Instant>,
    /// On a checked device.
    watch: Option<Box<Watch>>,
}

impl Block {
    pub fn new() -> Result<Block> {
        let shared = Mapping::new(SHARED_WINDOW.into())?;
        Ok(Block {
            context: Context { shared: shared.address(), ..Context::default() },
            _shared: shared,
            stacks: Mapping::new(0)?,
            threads: Vec::new(),
            count: 0,
            list: Vec::new(),
            listed: Vec::new(),
            waits: Waits::default(),
            wake_at: None,
            watch: None,
        })
    }

    /// Makes room for blocks of this size and code.
    pub fn fit(&mut self, size: Dim3, code: &Code) -> Result<()> {
        if std::mem::replace(&mut self.context.block_size, size) != size {
            self.count = size[0] * size[1] * size[2];
            self.threads.resize_with(self.count.div_ceil(WARP) as usize, Default::default);
            let [mut x, mut y, mut z] = [0; 3];
            for (index, thread) in (0..).zip(self.threads.as_flattened_mut()) {
                (thread.position, thread.index) = ([x, y, z], index);
                (x, y) = if x + 1 < size[0] { (x + 1, y) } else { (0, y + 1) };
                (y, z) = if y < size[1] { (y, z) } else { (0, z + 1) };
            }
            self.list.clear();
            self.listed.clear();
        }
        // Threads that never suspend take turns with one stack.
        let bytes = u64::from(code.stack_bytes) * u64::from(if code.suspends { self.count } else { 1 });
        if self.stacks.bytes() < bytes {
            self.stacks = Mapping::new(bytes)?;
        }
        self.context.stacks = Span { start: self.stacks.address(), bytes };
        Ok(())
    }

    pub fn begin_task(&mut self, task: &Arc<Task>) {
        self.watch.get_or_insert_with(Watch::boxed).begin(task, false);
    }

    pub fn end_task(&mut self) {
        self.watched(Watch::end);
    }

    fn watched(&mut self, tell: impl FnOnce(&mut Watch)) {
        if let Some(watch) = &mut self.watch {
            tell(watch);
        }
    }

    pub fn start(&mut self, index: Dim3, number: u64, code: &Code) {
        self.watched(|watch| watch.start_block(number));
        self.context.block_index = index;
        self.context.resume_mask = 0;
        self.wake_at = None;
        if code.suspends || self.list.len() != self.count as usize {
            self.waits.start(self.count);
            self.relist();
        }
    }

    /// Runs until the block has finished or has had its turn.
    ///
    /// # Safety
    /// The block was fitted and started for `code`, and its context describes a live launch.
    pub unsafe fn advance(
        &mut self,
        code: &Code,
        mut random: Option<&mut fastrand::Rng>,
    ) -> std::result::Result<Progress, Escaped> {
        let mut turn = TURN;
        while turn > 0 {
            if self.wake_at.is_some_and(|time| Instant::now() < time) {
                return Ok(Progress::Asleep);
            }
            if let Some(random) = &mut random {
                random.shuffle(&mut self.list);
            }
            if let Some(watch) = &mut self.watch {
                watch.start_round();
                self.context.watch = &raw mut **watch;
            }
            let list = self.list.as_ptr_range();
            (self.context.cursor, self.context.end, self.context.stops) = (list.start, list.end, 0);
            // SAFETY: the context is complete, by the caller's promise and the line above.
            unsafe { escape::run(code.entry, &mut self.context) }.map_err(|escaped| self.blame(escaped))?;
            self.context.resume_mask = u32::MAX;

            let stops = self.context.stops;
            if !code.suspends || self.all_stopped(Stop::Exit) {
                self.watched(Watch::end_block);
                return Ok(Progress::Finished);
            }
            turn -= u32::from(stops & Stop::Yield.bit() != 0);
            self.wake_at = (stops & Stop::Sleep.bit() != 0).then(|| Instant::now() + self.longest_sleep());
            if stops == Stop::Yield.bit() && !self.waits.has_collectives() {
                continue;
            }
            if self.all_stopped(Stop::SyncAll) {
                self.watched(|watch| watch.meet(Meeting::Block));
                continue;
            }
            self.waits
                .settle(&mut self.threads, &mut |meeting| self.watch.iter_mut().for_each(|watch| watch.meet(meeting)));
            self.relist();
            if self.waits.live_threads() == 0 {
                self.watched(Watch::end_block);
                return Ok(Progress::Finished);
            }
            if self.list.is_empty() {
                let (block, waits) = (self.context.block_index, self.waits.describe(&self.threads));
                self.watched(|watch| watch.deadlocked(&waits));
                let cause = format!("the threads of block {block:?} wait for each other for ever: {waits}");
                return Err(Escaped { kind: FaultKind::Other, cause });
            }
        }
        Ok(Progress::Spinning)
    }

    /// Whether every live thread ran in the last round, and stopped for this reason.
    fn all_stopped(&self, why: Stop) -> bool {
        self.context.stops == why.bit() && self.list.len() == self.waits.live_threads()
    }

    /// Makes the list hold the threads that can run. Often they are those that just did.
    fn relist(&mut self) {
        if self.waits.running().eq(self.listed.iter().copied()) {
            return;
        }
        self.listed.clear();
        self.listed.extend(self.waits.running());
        self.list.clear();
        for (warp, &lanes) in self.listed.iter().enumerate() {
            let first = self.threads.as_mut_ptr().wrapping_add(warp).cast::<Thread>();
            match lanes {
                u32::MAX => self.list.extend((0..WARP as usize).map(|lane| first.wrapping_add(lane))),
                _ => self.list.extend(members(lanes).map(|lane| first.wrapping_add(lane))),
            }
        }
    }

    fn longest_sleep(&self) -> Duration {
        let sleepers = self.threads.iter().flatten().filter(|thread| thread.request.stop == Stop::Sleep);
        Duration::from_nanos(sleepers.map(|thread| thread.value).max().unwrap_or(0).min(LONGEST_SLEEP_NANOS))
    }

    fn blame(&self, Escaped { kind, cause }: Escaped) -> Escaped {
        // SAFETY: code only escapes while it runs a thread, so the cursor is inside the list.
        let thread = unsafe { (**self.context.cursor).position };
        Escaped { kind, cause: format!("{cause}, in thread {thread:?} of block {:?}", self.context.block_index) }
    }
}
