//! Which of a block's threads wait for which, and so which can run next.
//!
//! As on a GPU, barriers count whole warps: a warp arrives when each of its threads has arrived or exited.

use super::abi::{BARRIERS, Stop, Thread, WARP, members};
use super::warp::Warp;

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// Threads needed, or 0 for the whole block.
    expected: u32,
    arrived_warps: u32,
    /// A bit for each warp that waits.
    waiting: u32,
    threads: u32,
    votes: u32,
}

#[derive(Default)]
pub struct Waits {
    warps: [Warp; WARP as usize],
    barriers: [Barrier; BARRIERS as usize],
    live_warps: u32,
    pub live_threads: usize,
}

/// A block's threads, and those of them that can run.
pub struct Threads<'a> {
    pub all: &'a mut [Thread],
    pub ready: &'a mut Vec<u32>,
}

impl Threads<'_> {
    fn of(&mut self, warp: usize) -> &mut [Thread] {
        &mut self.all[warp * WARP as usize..]
    }

    fn wake(&mut self, warp: usize, lanes: u32) {
        self.ready.extend(members(lanes).map(|lane| warp as u32 * WARP + lane as u32));
    }
}

/// The barrier's number, its thread count, and the thread's vote.
fn request(thread: &Thread) -> (usize, u32, u32) {
    match thread.stop {
        Stop::SyncAll => (0, 0, 0),
        _ => ((thread.key % BARRIERS) as usize, thread.detail, thread.value as u32),
    }
}

impl Waits {
    pub fn new(threads: u32) -> Waits {
        let mut waits =
            Waits { live_warps: threads.div_ceil(WARP), live_threads: threads as usize, ..Waits::default() };
        for (warp, first) in waits.warps.iter_mut().zip((0..threads).step_by(WARP as usize)) {
            warp.live = u32::MAX >> (WARP - (threads - first).min(WARP));
        }
        waits
    }

    /// Takes note of why each thread that `ran` has stopped, and wakes all that can go on.
    pub fn settle(&mut self, ran: impl Iterator<Item = usize>, threads: &mut Threads) {
        let mut touched = 0;
        for index in ran {
            let (warp, lane) = (&mut self.warps[index / WARP as usize], 1 << (index % WARP as usize));
            touched |= 1 << (index / WARP as usize);
            match threads.all[index].stop {
                Stop::Exit => {
                    warp.live &= !lane;
                    self.live_threads -= 1;
                    self.live_warps -= u32::from(warp.live == 0);
                }
                Stop::Yield | Stop::Sleep => threads.ready.push(index as u32),
                Stop::SyncAll | Stop::Barrier | Stop::Arrive => warp.at_barrier |= lane,
                Stop::Collective | Stop::Converge => warp.at_collective |= lane,
            }
        }
        for index in members(touched) {
            let warp = &mut self.warps[index];
            let done = warp.collect(threads.of(index));
            threads.wake(index, done);
            if warp.live != 0 && warp.at_barrier == warp.live {
                self.arrive(index, threads);
            }
        }
        // Warps that have exited count as arrived. With a thread count, there is no telling which barrier they would
        // have come to, so that is decided only when nothing else can happen.
        let exited = (threads.all.len() as u32).div_ceil(WARP) - self.live_warps;
        for counted in [false, true] {
            for number in 0..self.barriers.len() {
                let Barrier { expected, arrived_warps, waiting, .. } = self.barriers[number];
                let complete = match expected {
                    0 => arrived_warps >= self.live_warps,
                    _ => counted && threads.ready.is_empty() && (arrived_warps + exited) * WARP >= expected,
                };
                if waiting != 0 && complete {
                    self.release(number, threads);
                }
            }
        }
    }

    fn arrive(&mut self, index: usize, threads: &mut Threads) {
        let warp = &mut self.warps[index];
        let lanes = threads.of(index);
        let first = &lanes[warp.live.trailing_zeros() as usize];
        let (number, expected, _) = request(first);
        if members(warp.live).any(|lane| request(&lanes[lane]).0 != number) {
            return;
        }
        warp.at_barrier = 0;
        let barrier = &mut self.barriers[number];
        barrier.expected = expected;
        barrier.arrived_warps += 1;
        barrier.threads += warp.live.count_ones();
        barrier.votes += members(warp.live).map(|lane| request(&lanes[lane]).2).sum::<u32>();
        match first.stop {
            Stop::Arrive => threads.wake(index, warp.live),
            _ => barrier.waiting |= 1 << index,
        }
        if expected != 0 && barrier.arrived_warps * WARP >= expected {
            self.release(number, threads);
        }
    }

    fn release(&mut self, number: usize, threads: &mut Threads) {
        let barrier = std::mem::take(&mut self.barriers[number]);
        for warp in members(barrier.waiting) {
            let (live, lanes) = (self.warps[warp].live, threads.of(warp));
            for lane in members(live) {
                (lanes[lane].result, lanes[lane].group) = (barrier.votes, barrier.threads);
            }
            threads.wake(warp, live);
        }
    }

    /// Says who waits where, when nobody can run.
    pub fn describe(&self, threads: &[Thread]) -> String {
        let mut places = std::collections::BTreeMap::<String, u32>::new();
        let is_live =
            |thread: &&Thread| self.warps[(thread.index / WARP) as usize].live >> (thread.index % WARP) & 1 == 1;
        for thread in threads.iter().filter(is_live) {
            let place = match (thread.stop, request(thread)) {
                (Stop::Collective, _) => format!("a warp collective with mask {:#010x}", thread.key),
                (_, (number, 0, _)) => format!("barrier {number}"),
                (_, (number, count, _)) => format!("barrier {number} of {count} threads"),
            };
            *places.entry(place).or_default() += 1;
        }
        places.iter().map(|(place, count)| format!("{count} at {place}")).collect::<Vec<_>>().join(", ")
    }
}
