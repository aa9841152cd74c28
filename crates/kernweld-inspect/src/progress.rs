use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(500);

/// Tells a terminal how far long work on many bytes has come. Short work shows nothing.
pub struct Progress {
    doing: &'static str,
    done: u64,
    total: u64,
    last: Instant,
    shown: bool,
}

impl Progress {
    /// How many bytes to handle between two calls of [`Progress::advance`].
    pub const STEP: usize = 16 << 20;

    pub fn new(doing: &'static str, total: u64) -> Progress {
        Progress { doing, done: 0, total, last: Instant::now(), shown: false }
    }

    pub fn advance(&mut self, bytes: usize) {
        self.done += bytes as u64;
        if self.last.elapsed() > INTERVAL && stderr().is_terminal() {
            (self.last, self.shown) = (Instant::now(), true);
            let _ = write!(stderr(), "\rkernweld: {}: {} of {} MiB", self.doing, self.done >> 20, self.total >> 20);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            let _ = write!(stderr(), "\r\x1b[K");
        }
    }
}
