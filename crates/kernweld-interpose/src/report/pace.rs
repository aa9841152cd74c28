//! How long a process has been busy launching, without its set-up and its pauses.
//!
//! Reading the clock at every launch would cost too much, so it is read four times as the count doubles. A stretch between
//! two readings that went far slower than most launches did is taken to hold a pause.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// The driver queues a thousand launches or so, so the pace of fewer than this may be the host's alone.
const ENOUGH_LAUNCHES: u64 = 4096;

/// A stretch counts for at most this many times what it would take at the usual pace.
const SLOWEST: f64 = 4.0;

/// The launches of one kind.
pub struct Series {
    count: AtomicU64,
    /// Counts, and when each was reached.
    readings: Mutex<Vec<(u64, Instant)>>,
}

impl Series {
    pub const fn new() -> Series {
        Series { count: AtomicU64::new(0), readings: Mutex::new(Vec::new()) }
    }

    /// Gives the new count if the clock is to be read.
    #[inline]
    pub fn add(&self) -> Option<u64> {
        let count = self.count.fetch_add(1, Relaxed) + 1;
        (count.trailing_zeros() + 2 >= count.ilog2()).then_some(count)
    }

    pub fn read_clock(&self, count: u64) {
        self.readings.lock().push((count, Instant::now()));
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Its launches and its seconds between each two readings, and since the last.
    fn stretches(&self, now: Instant) -> Vec<(u64, f64)> {
        let mut readings = self.readings.lock().clone();
        readings.push((self.count(), now));
        let stretch =
            |pair: &[(u64, Instant)]| (pair[1].0.saturating_sub(pair[0].0), (pair[1].1 - pair[0].1).as_secs_f64());
        readings.windows(2).map(stretch).collect()
    }
}

/// The seconds since the first launch, and how many of those were busy.
pub fn seconds(kinds: [&Series; 2]) -> (f64, f64) {
    let now = Instant::now();
    run_and_busy(kinds.map(|series| series.stretches(now)))
}

fn run_and_busy(kinds: [Vec<(u64, f64)>; 2]) -> (f64, f64) {
    let total = |stretches: &[(u64, f64)]| stretches.iter().fold(0.0, |sum, stretch| sum + stretch.1);
    let run = total(&kinds[0]).max(total(&kinds[1]));
    if kinds.iter().all(|kind| without_pauses(kind).is_none()) {
        return (run, run);
    }
    // A kind with too few launches to judge was busy from its first reading to its last.
    let busy = |kind: &[_]| without_pauses(kind).unwrap_or_else(|| total(&kind[..kind.len().saturating_sub(1)]));
    (run, busy(&kinds[0]).max(busy(&kinds[1])))
}

fn without_pauses(stretches: &[(u64, f64)]) -> Option<f64> {
    let all = Some(stretches.iter().map(|stretch| stretch.0).sum::<u64>()).filter(|&all| all >= ENOUGH_LAUNCHES)?;
    let pace = |&(launches, seconds): &(u64, f64)| seconds / launches.max(1) as f64;
    let mut by_pace = stretches.to_vec();
    by_pace.sort_by(|one, other| pace(one).total_cmp(&pace(other)));
    let mut faster = 0;
    let median = by_pace.iter().find(|stretch| {
        faster += stretch.0;
        2 * faster >= all
    });
    let slowest = SLOWEST * pace(median?);
    Some(stretches.iter().map(|&(launches, seconds)| seconds.min(launches as f64 * slowest)).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_is_read_four_times_as_the_count_doubles() {
        let series = Series::new();
        let readings = Vec::from_iter((0..64).filter_map(|_| series.add()));
        assert_eq!(readings, [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64]);
    }

    #[test]
    fn set_up_and_pauses_are_left_out_once_there_are_launches_enough_to_tell() {
        // Set-up, work at 1,024 launches a second, and a pause until the report.
        let steady = vec![(16, 60.0), (4096, 4.0), (2048, 2.0), (0, 600.0)];
        assert_eq!(run_and_busy([steady.clone(), vec![]]), (666.0, 6.0625));
        // A few long graphs are no pause, though the plain launches have one meanwhile.
        assert_eq!(run_and_busy([steady, vec![(100, 500.0), (0, 100.0)]]), (666.0, 500.0));
        // These may all have been queued at once, and then have kept the GPU busy.
        assert_eq!(run_and_busy([vec![(100, 0.5), (0, 9.5)], vec![]]), (10.0, 10.0));
    }
}
