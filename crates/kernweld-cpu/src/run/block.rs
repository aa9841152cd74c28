//! One block's memory, and running its threads in rounds: each round takes every ready thread to its next stop.

use super::abi::{Context, SHARED_WINDOW, Span, Stop, Thread};
use super::barrier::{Threads, Waits};
use super::escape::{self, Escaped};
use crate::codegen::Code;
use crate::memory::Mapping;
use kernweld_device::{Dim3, FaultKind, Result};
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
    threads: Vec<Thread>,
    /// Every thread, in order. Made again whenever `threads` is.
    everyone: Vec<*mut Thread>,
    /// The threads of the next round.
    list: Vec<*mut Thread>,
    ready: Vec<u32>,
    waits: Waits,
    wake_at: Option<Instant>,
}

impl Block {
    pub fn new() -> Result<Block> {
        let shared = Mapping::new(SHARED_WINDOW.into())?;
        Ok(Block {
            context: Context { shared: shared.address(), ..Context::default() },
            _shared: shared,
            stacks: Mapping::new(0)?,
            threads: Vec::new(),
            everyone: Vec::new(),
            list: Vec::new(),
            ready: Vec::new(),
            waits: Waits::default(),
            wake_at: None,
        })
    }

    /// Makes room for blocks of this size and code.
    pub fn fit(&mut self, size: Dim3, code: &Code) -> Result<()> {
        let count = size[0] * size[1] * size[2];
        if std::mem::replace(&mut self.context.block_size, size) != size {
            let position = |index| [index % size[0], index / size[0] % size[1], index / size[0] / size[1]];
            self.threads.clear();
            self.threads.extend((0..count).map(|index| Thread {
                position: position(index),
                index,
                ..Thread::default()
            }));
            let first = self.threads.as_mut_ptr();
            self.everyone.clear();
            self.everyone.extend((0..count as usize).map(|index| first.wrapping_add(index)));
        }
        // Threads that never suspend take turns with one stack.
        let bytes = u64::from(code.stack_bytes) * u64::from(if code.suspends { count } else { 1 });
        if self.stacks.bytes() < bytes {
            self.stacks = Mapping::new(bytes)?;
        }
        self.context.stacks = Span { start: self.stacks.address(), bytes };
        Ok(())
    }

    pub fn start(&mut self, index: Dim3, code: &Code) {
        self.context.block_index = index;
        self.context.resume_mask = 0;
        self.wake_at = None;
        self.list.clone_from(&self.everyone);
        if code.suspends {
            self.waits = Waits::new(self.threads.len() as u32);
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
            let list = self.list.as_ptr_range();
            (self.context.cursor, self.context.end, self.context.stops) = (list.start, list.end, 0);
            // SAFETY: the context is complete, by the caller's promise and the line above.
            unsafe { escape::run(code.entry, &mut self.context) }.map_err(|escaped| self.blame(escaped))?;
            self.context.resume_mask = u32::MAX;

            let (stops, together) = (self.context.stops, self.list.len() == self.waits.live_threads);
            if !code.suspends || together && stops == Stop::Exit.bit() {
                return Ok(Progress::Finished);
            }
            turn -= u32::from(stops & Stop::Yield.bit() != 0);
            self.wake_at = (stops & Stop::Sleep.bit() != 0).then(|| Instant::now() + self.longest_sleep());
            if together && stops == Stop::SyncAll.bit() || stops == Stop::Yield.bit() {
                continue;
            }
            self.settle();
            if self.list.is_empty() {
                let (block, waits) = (self.context.block_index, self.waits.describe(&self.threads));
                let cause = format!("the threads of block {block:?} wait for each other for ever: {waits}");
                return Err(Escaped { kind: FaultKind::Other, cause });
            }
        }
        Ok(Progress::Spinning)
    }

    fn settle(&mut self) {
        let first = self.threads.as_ptr().addr();
        let ran = self.list.iter().map(|thread| (thread.addr() - first) / size_of::<Thread>());
        self.waits.settle(ran, &mut Threads { all: &mut self.threads, ready: &mut self.ready });
        self.list.clear();
        self.list.extend(self.ready.drain(..).map(|index| self.everyone[index as usize]));
    }

    fn longest_sleep(&self) -> Duration {
        let sleepers = self.threads.iter().filter(|thread| thread.stop == Stop::Sleep);
        Duration::from_nanos(sleepers.map(|thread| thread.value).max().unwrap_or(0).min(LONGEST_SLEEP_NANOS))
    }

    fn blame(&self, Escaped { kind, cause }: Escaped) -> Escaped {
        // SAFETY: code only escapes while it runs a thread, so the cursor is inside the list.
        let thread = unsafe { (**self.context.cursor).position };
        Escaped { kind, cause: format!("{cause}, in thread {thread:?} of block {:?}", self.context.block_index) }
    }
}
