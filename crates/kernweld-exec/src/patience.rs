//! Paces a launching thread's attempts to find the device idle, so that it can load code.

use kernweld_device::Device;
use std::time::{Duration, Instant};

/// How long a launch waits for the device to run dry. It doubles with each wait that fails.
const FIRST: Duration = Duration::from_millis(2);
const LAST: Duration = Duration::from_millis(256);
const LAUNCHES_BETWEEN_WAITS: u32 = 8;

/// After the last wait, the device is only glanced at, in case it has run dry of its own accord.
const GLANCE: Duration = Duration::from_micros(50);
const LAUNCHES_BETWEEN_GLANCES: u32 = 256;

pub struct Patience {
    next: Duration,
    launches_to_skip: u32,
}

impl Patience {
    /// A program that `waits` for its plans spends all its patience at once.
    pub fn new(waits: bool) -> Patience {
        Patience { next: if waits { LAST } else { FIRST }, launches_to_skip: 0 }
    }

    /// Calls `load_code` if an attempt is due and finds the device idle, and says whether it did.
    pub fn attempt(&mut self, device: &dyn Device, load_code: &mut dyn FnMut()) -> bool {
        if let Some(left) = self.launches_to_skip.checked_sub(1) {
            self.launches_to_skip = left;
            return false;
        }
        let (started, patience) = (Instant::now(), if self.next > LAST { GLANCE } else { self.next });
        if device.between_work(patience, load_code) {
            return true;
        }
        // A refusal that came at once, as during a capture, has cost nothing.
        if started.elapsed() >= patience {
            self.next = self.next.saturating_mul(2);
            self.launches_to_skip = if self.next > LAST { LAUNCHES_BETWEEN_GLANCES } else { LAUNCHES_BETWEEN_WAITS };
        }
        false
    }
}
