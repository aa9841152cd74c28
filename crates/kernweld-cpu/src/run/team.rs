//! Running blocks whose code takes a warp at a time. Such a block never waits for another, so each runs to its end.

use super::abi::{Context, SHARED_WINDOW, Span, WARP};
use super::escape::{self, Escaped};
use super::lanes::{ARGUMENTS, Row};
use crate::codegen::vector::WarpCode;
use crate::memory::Mapping;
use kernweld_check::{Meeting, Task, Watch, position};
use kernweld_device::{Dim3, KernelRef, Launch, Result};
use std::ptr::null;
use std::sync::Arc;

/// What a kernel's vector code is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Geometry {
    pub block: Dim3,
    /// Whether a thread's number along the grid's first axis may be too large for an `int`.
    is_long: bool,
}

/// What code reads of a warp, in any block.
#[repr(C, align(64))]
pub struct Warp {
    /// Each lane's x, y and z, and then its number in the block.
    pub coordinates: [[u32; WARP as usize]; 4],
    /// Those that hold threads.
    pub lanes: u32,
}

impl Geometry {
    pub const INDEX: usize = 3;

    pub fn of(launch: &Launch<KernelRef>) -> Geometry {
        let short = Geometry { block: launch.block, is_long: false };
        Geometry { is_long: launch.grid[0] > short.longest_grid(0), ..short }
    }

    pub fn longest_grid(self, axis: usize) -> u32 {
        match axis {
            0 if self.is_long => u32::MAX,
            0 => (1 << 30) / self.threads(),
            _ => 65535,
        }
    }

    pub fn threads(self) -> u32 {
        self.block.iter().product()
    }

    pub fn warps(self) -> u32 {
        self.threads().div_ceil(WARP)
    }

    /// Lanes past the last thread count on along the last axis that is in use, which keeps their pattern.
    pub fn coordinates(self, warp: u32) -> [[u32; WARP as usize]; 4] {
        let [x, y, z] = self.block;
        let place = |index: u32| match (y, z) {
            (1, 1) => [index, 0, 0, index],
            (_, 1) => [index % x, index / x, 0, index],
            _ => [index % x, index / x % y, index / x / y, index],
        };
        std::array::from_fn(|axis| std::array::from_fn(|lane| place(warp * WARP + lane as u32)[axis]))
    }

    pub fn warp(self, warp: u32) -> Warp {
        Warp {
            coordinates: self.coordinates(warp),
            lanes: u32::MAX >> (WARP - (self.threads() - warp * WARP).min(WARP)),
        }
    }
}

/// The warps of one block after another, as their code sees them.
#[repr(C)]
pub struct Team {
    /// `resume_mask` is zero in a block's first round, and `stops` says whether a warp stopped at a barrier.
    pub context: Context,
    pub first: *const Warp,
    pub end: *const Warp,
    /// Where code that sweeps a row of blocks stops.
    pub row_end: u32,
    /// The one that is running.
    pub warp: *const Warp,
    /// Where warps keep what does not fit in registers, or must outlast a barrier.
    pub frames: u64,
    /// How many threads have voted for at a barrier, and how many have voted: in this round, and in the last.
    pub casting: [u32; 2],
    pub cast: [u32; 2],
    /// How many more operations loops have taken than their threads would have, one at a time.
    pub loss: i64,
    /// Whose turn it is, while lanes call a helper.
    pub lane: Option<u32>,
    pub rows: [Row; ARGUMENTS],
    round: Option<unsafe extern "C" fn(*mut Team)>,
    sweeps_rows: bool,
    blocks: std::ops::Range<u64>,
    /// On a checked device. The context points to it.
    watch: Option<Box<Watch>>,
    _shared: Mapping,
    /// The frames, and then the threads' local memory.
    memory: Mapping,
}

impl Team {
    pub fn new() -> Result<Box<Team>> {
        let shared = Mapping::new(SHARED_WINDOW.into())?;
        Ok(Box::new(Team {
            context: Context { shared: shared.address(), ..Context::default() },
            first: null(),
            end: null(),
            row_end: 0,
            warp: null(),
            frames: 0,
            casting: [0; 2],
            cast: [0; 2],
            loss: 0,
            lane: None,
            rows: Default::default(),
            round: None,
            sweeps_rows: false,
            blocks: 0..0,
            watch: None,
            _shared: shared,
            memory: Mapping::new(0)?,
        }))
    }

    pub fn fit(&mut self, launch: &Launch<KernelRef>, code: &WarpCode, processors: u32) -> Result<()> {
        // Local memory is as aligned as a mapping is.
        let stacks = code.frame_bytes.next_multiple_of(4096);
        if self.memory.bytes() < stacks + code.stack_bytes {
            self.memory = Mapping::new(stacks + code.stack_bytes)?;
        }
        let (context, warps) = (&mut self.context, code.warps.as_ptr_range());
        context.args = Span { start: launch.args.as_ptr() as u64, bytes: launch.args.len() as u64 };
        context.stacks = Span { start: self.memory.address() + stacks, bytes: code.stack_bytes };
        (context.block_size, context.grid_size) = (launch.block, launch.grid);
        (context.dynamic_shared_bytes, context.processors) = (launch.shared_bytes, processors);
        (self.first, self.end, self.frames, self.round) =
            (warps.start, warps.end, self.memory.address(), Some(code.entry));
        self.sweeps_rows = code.sweeps_rows;
        Ok(())
    }

    pub fn begin_task(&mut self, task: &Arc<Task>) {
        self.watch.get_or_insert_with(Watch::boxed).begin(task, true);
    }

    pub fn end_task(&mut self) {
        self.watch.iter_mut().for_each(|watch| watch.end());
    }

    /// Runs the blocks with these numbers.
    ///
    /// # Safety
    /// The team was fitted for a launch that is live, and so is its code.
    pub unsafe fn run(&mut self, blocks: std::ops::Range<u64>) -> std::result::Result<(), Escaped> {
        let walk = if self.sweeps_rows { sweep_rows } else { run_blocks };
        (self.blocks, self.lane) = (blocks, None);
        self.context.watch = self.watch.as_deref_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut);
        // SAFETY: the caller's promise, and the context is the start of the team.
        unsafe { escape::run(walk, std::ptr::from_mut(self).cast()) }.map_err(|escaped| self.blame(escaped))
    }

    fn blame(&self, Escaped { kind, cause }: Escaped) -> Escaped {
        // SAFETY: code only escapes while it runs a warp, which it has noted.
        let coordinates = unsafe { &(*self.warp).coordinates };
        let thread = [0, 1, 2].map(|axis| coordinates[axis][self.lane.unwrap_or(0) as usize]);
        let who = if self.lane.is_some() { "thread" } else { "the warp that starts at thread" };
        Escaped { kind, cause: format!("{cause}, in {who} {thread:?} of block {:?}", self.context.block_index) }
    }
}

/// # Safety
/// The context is that of a team that is ready to run.
unsafe extern "C" fn run_blocks(context: *mut Context) {
    let team = context.cast::<Team>();
    // SAFETY: the caller's promise. No reference to the team lives across a round.
    unsafe {
        let Some(round) = (*team).round else { return };
        let watch = (*context).watch;
        let watched = |tell: &dyn Fn(&mut Watch)| watch.as_mut().into_iter().for_each(tell);
        (*context).block_index = position((*team).blocks.start, (*context).grid_size);
        for number in (*team).blocks.clone() {
            watched(&|watch| watch.start_block(number));
            (*context).resume_mask = 0;
            loop {
                (*context).stops = 0;
                watched(&Watch::start_round);
                round(team);
                if (*context).stops == 0 {
                    break;
                }
                watched(&|watch| watch.meet(Meeting::Block));
                (*context).resume_mask = u32::MAX;
                (*team).cast = std::mem::take(&mut (*team).casting);
            }
            watched(&Watch::end_block);
            for (index, size) in (*context).block_index.iter_mut().zip((*context).grid_size) {
                *index = if *index + 1 < size { *index + 1 } else { 0 };
                if *index != 0 {
                    break;
                }
            }
        }
    }
}

/// # Safety
/// As for `run_blocks`, with code that sweeps rows.
unsafe extern "C" fn sweep_rows(context: *mut Context) {
    let team = context.cast::<Team>();
    // SAFETY: as in `run_blocks`. The warps are an array.
    unsafe {
        let (Some(round), first, mut blocks) = ((*team).round, (*team).first, (*team).blocks.clone()) else { return };
        while !blocks.is_empty() {
            let start = position(blocks.start, (*context).grid_size);
            let count = (blocks.end - blocks.start).min(((*context).grid_size[0] - start[0]).into());
            (*team).row_end = start[0] + count as u32;
            for warp in 0..(*team).end.offset_from_unsigned(first) {
                ((*team).first, (*context).block_index) = (first.add(warp), start);
                round(team);
            }
            blocks.start += count;
        }
        (*team).first = first;
    }
}
