//! Which of a block's accesses come before which.
//!
//! The device runs a block in rounds, and threads meet only between rounds. So a thread and a round date an access, and a
//! vector clock says up to which round each other thread's accesses are behind us. There are three, for speed: one for the
//! block, one between warps, and one between the lanes of each warp.

use crate::members;

const WARP: usize = 32;

type Clock = [u32; WARP];

/// Threads that have just synchronised.
#[derive(Clone, Copy)]
pub enum Meeting {
    /// Every thread that has not exited.
    Block,
    /// Some lanes of a warp, at a collective. `all` says that the rest have exited.
    Lanes {
        warp: usize,
        lanes: u32,
        all: bool,
    },
    Arrival {
        barrier: usize,
        warp: usize,
    },
    /// A barrier with a thread count has filled, and lets the warps that waited go on.
    Release {
        barrier: usize,
        warps: u32,
    },
}

pub struct Clocks {
    /// It goes on counting from block to block, so that what an earlier block left needs no clearing.
    pub round: u32,
    /// The round before the block's last barrier.
    pub block: u32,
    warps: [Clock; WARP],
    lanes: [[Clock; WARP]; WARP],
    barriers: [Clock; 16],
}

fn join(into: &mut Clock, other: &Clock) {
    into.iter_mut().zip(other).for_each(|(own, &other)| *own = other.max(*own));
}

impl Clocks {
    pub fn new() -> Box<Clocks> {
        // SAFETY: it is all integers.
        unsafe { Box::new_zeroed().assume_init() }
    }

    pub fn meet(&mut self, meeting: Meeting) {
        match meeting {
            Meeting::Block => self.block = self.round,
            Meeting::Lanes { warp, all: true, .. } => self.warps[warp][warp] = self.round,
            Meeting::Lanes { warp, lanes, .. } => {
                let mut common = [0; WARP];
                members(lanes).for_each(|lane| join(&mut common, &self.lanes[warp][lane]));
                members(lanes).for_each(|lane| common[lane] = self.round);
                members(lanes).for_each(|lane| self.lanes[warp][lane] = common);
            }
            // What a barrier knows from its earlier uses stays in it, which can only hide a race and never invent one.
            Meeting::Arrival { barrier, warp } => {
                join(&mut self.barriers[barrier], &self.warps[warp]);
                self.barriers[barrier][warp] = self.round;
            }
            Meeting::Release { barrier, warps } => {
                members(warps).for_each(|warp| join(&mut self.warps[warp], &self.barriers[barrier]));
            }
        }
    }

    /// Whether what `other` did in `round` comes before what `thread` does now.
    #[inline(always)]
    pub fn is_behind(&self, other: u32, round: u32, thread: u32) -> bool {
        let split = |thread: u32| (thread as usize / WARP % WARP, thread as usize % WARP);
        let ((warp, lane), (other_warp, other_lane)) = (split(thread), split(other));
        round <= self.block
            || other == thread
            || round <= self.warps[warp][other_warp]
            || warp == other_warp && round <= self.lanes[warp][lane][other_lane]
    }
}
