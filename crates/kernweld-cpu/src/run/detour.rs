//! Decides when blocks run a thread at a time, because their loops left most lanes idle. The bytes are the same either way.
//!
//! After each block that lost by its vectors, a run of blocks goes without. The run grows while the block after it loses
//! too, so a kernel whose data changes finds its way back.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const GROWTH: u32 = 8;
const LONGEST: u32 = 4096;

/// A kernel's workers and launches share one. A race between them only changes a run's length.
#[derive(Default)]
pub struct Detour {
    length: AtomicU32,
    left: AtomicU32,
}

impl Detour {
    pub fn takes_next_block(&self) -> bool {
        self.left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    /// Takes note of a block that ran in vectors. One that was too small to tell changes nothing.
    pub fn note(&self, loss: i64, tolerated: i64) {
        let length = self.length.load(Relaxed);
        if loss > tolerated {
            let longer = (length.max(1) * GROWTH).min(LONGEST);
            self.length.store(longer, Relaxed);
            self.left.store(longer, Relaxed);
        } else if loss < -tolerated && length > 0 {
            self.length.store(0, Relaxed);
        }
    }

    /// Whether the latest block that showed anything lost by its vectors.
    pub fn is_in_force(&self) -> bool {
        self.length.load(Relaxed) > 0
    }
}
