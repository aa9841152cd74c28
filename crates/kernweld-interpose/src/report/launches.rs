//! Counts launches, with relaxed additions and no lock.

use super::pace::{self, Series};
use super::process;
use kernweld_cuda::foreign::captures;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// At most a quarter of them are ever taken, so that a search ends at once.
const SLOTS: usize = 4096;
pub(super) const MOST_HANDLES: usize = SLOTS / 4;

static PLAIN: Series = Series::new();
static OF_GRAPHS: Series = Series::new();

/// A handle keeps its slot for good, whichever executable comes to have it.
static GRAPHS: [Slot; SLOTS] = [const { Slot { handle: AtomicUsize::new(0), launches: AtomicU64::new(0) } }; SLOTS];

/// A free one takes the launches of executables that have none, and is not read.
struct Slot {
    handle: AtomicUsize,
    launches: AtomicU64,
}

#[inline]
fn slot_of(handle: usize) -> &'static Slot {
    let mut place = crate::place_of(handle, SLOTS);
    while ![0, handle].contains(&GRAPHS[place].handle.load(Relaxed)) {
        place = (place + 1) % SLOTS;
    }
    &GRAPHS[place]
}

/// During a capture a launch is most likely a node, and asking its stream would take too long.
#[inline]
pub fn count_plain_launch() {
    if !captures::any()
        && let Some(count) = PLAIN.add()
    {
        look_around(count);
    }
}

#[inline]
pub fn count_graph_launch(handle: usize) {
    slot_of(handle).launches.fetch_add(1, Relaxed);
    OF_GRAPHS.add().into_iter().for_each(|count| OF_GRAPHS.read_clock(count));
}

#[cold]
fn look_around(count: u64) {
    PLAIN.read_clock(count);
    crate::hooks::ask_for_report_at_exit();
    // SAFETY: it only reads.
    crate::hooks::guarded(|| unsafe { kernweld_cuda::get!(cuCtxGetDevice()) }.map(process::note_gpu));
}

/// The launches of one executable.
#[derive(Clone, Copy)]
pub(super) struct Counter {
    launches: &'static AtomicU64,
    start: u64,
}

impl Counter {
    /// Calls must not overlap, and there may be [`MOST_HANDLES`] of them.
    pub fn start(handle: usize) -> Counter {
        let slot = slot_of(handle);
        slot.handle.store(handle, Relaxed);
        Counter { launches: &slot.launches, start: slot.launches.load(Relaxed) }
    }

    pub fn read(self) -> u64 {
        self.launches.load(Relaxed) - self.start
    }
}

/// Plain ones, and those of graphs.
pub(super) fn totals() -> (u64, u64) {
    (PLAIN.count(), OF_GRAPHS.count())
}

/// Those since the first launch, and those of them that were busy.
pub(super) fn seconds() -> (f64, f64) {
    pace::seconds([&PLAIN, &OF_GRAPHS])
}
