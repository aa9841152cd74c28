//! Timing, for the examples.

use kernweld::Result;
use std::time::{Duration, Instant};

/// The median time of `work` in microseconds, after running it for long enough that its graphs are compiled and tuned.
pub fn microseconds(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(2) {
        work()?;
    }
    let mut once = || {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    };
    let mut times = (0..21).map(|_| once()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e6)
}
