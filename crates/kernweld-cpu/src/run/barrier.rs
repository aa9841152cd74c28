//! Which of a block's threads wait for which, and so which can run next.
//!
//! As on a GPU, barriers count whole warps: a warp arrives when each of its threads has arrived or exited.

use super::abi::{BARRIERS, Lanes, Stop, Thread, WARP, members};
use super::warp::{Warp, first_group};
use kernweld_check::Meeting;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// Threads needed, or 0 for the whole block.
    expected: u32,
    arrived_warps: u32,
    /// A bit for each warp that waits.
    waiting: u32,
    /// How many threads have voted, and how many of them for.
    voters: u32,
    votes: u32,
}

#[derive(Default)]
pub struct Waits {
    warps: Vec<Warp>,
    barriers: [Barrier; BARRIERS as usize],
}

/// The barrier's number, and its thread count.
fn barrier_of(thread: &Thread) -> (usize, u32) {
    ((thread.request.key % BARRIERS) as usize, if thread.request.stop == Stop::SyncAll { 0 } else { thread.detail })
}

impl Waits {
    pub fn start(&mut self, threads: u32) {
        let warp = |first: u32| {
            let live = u32::MAX >> (WARP - (threads - first).min(WARP));
            Warp { live, running: live, ..Warp::default() }
        };
        self.warps.clear();
        self.warps.extend((0..threads).step_by(WARP as usize).map(warp));
        self.barriers = Default::default();
    }

    /// For each warp, the lanes that can run.
    pub fn running(&self) -> impl Iterator<Item = u32> {
        self.warps.iter().map(|warp| warp.running)
    }

    pub fn live_threads(&self) -> usize {
        self.warps.iter().map(|warp| warp.live.count_ones() as usize).sum()
    }

    pub fn has_collectives(&self) -> bool {
        self.warps.iter().any(|warp| warp.at_collective != 0)
    }

    /// Takes note of why each running thread has stopped, and lets run all that can go on. `meet` hears who synchronises.
    pub fn settle(&mut self, threads: &mut [Lanes], meet: &mut impl FnMut(Meeting)) {
        let mut arrivals = 0;
        for (index, (warp, lanes)) in self.warps.iter_mut().zip(&mut *threads).enumerate() {
            let mut met = |lanes, all| meet(Meeting::Lanes { warp: index, lanes, all });
            let mut unseen = std::mem::take(&mut warp.running);
            let (ran, mut is_converged, mut spins) = (unseen != 0, false, false);
            while let Some((request, group)) = first_group(unseen, lanes) {
                unseen &= !group;
                is_converged = group == warp.live;
                match request.stop {
                    Stop::Exit => warp.live &= !group,
                    Stop::Yield | Stop::Sleep => (warp.running, spins) = (warp.running | group, true),
                    Stop::SyncAll | Stop::Barrier | Stop::Arrive | Stop::Reduce => warp.at_barrier |= group,
                    Stop::Collective if is_converged => warp.offer(request, group, lanes, &mut met),
                    Stop::Collective | Stop::Converge => warp.at_collective |= group,
                }
            }
            if ran && warp.at_collective != 0 {
                warp.collect(lanes, spins, &mut met);
            }
            let mut numbers = members(warp.live).map(|lane| barrier_of(&lanes[lane]).0);
            if warp.at_barrier == warp.live
                && let Some(first) = numbers.next()
                && (is_converged || numbers.all(|number| number == first))
            {
                arrivals |= 1 << index;
            }
        }
        members(arrivals).for_each(|index| self.arrive(index, threads, meet));

        // Warps that have exited count as arrived. With a thread count, there is no telling which barrier they would
        // have come to, so that is decided only when nothing else can happen.
        let (warps, exited) = (self.warps.len() as u32, self.warps.iter().filter(|warp| warp.live == 0).count() as u32);
        for counted in [false, true] {
            for number in 0..self.barriers.len() {
                let Barrier { expected, arrived_warps, waiting, .. } = self.barriers[number];
                let needed = if counted { expected.div_ceil(WARP) } else { warps };
                if waiting != 0
                    && counted == (expected != 0)
                    && arrived_warps + exited >= needed
                    && (!counted || self.running().all(|lanes| lanes == 0))
                {
                    self.release(number, threads, meet);
                }
            }
        }
    }

    fn arrive(&mut self, index: usize, threads: &mut [Lanes], meet: &mut impl FnMut(Meeting)) {
        let (warp, lanes) = (&mut self.warps[index], &threads[index]);
        let first = &lanes[warp.live.trailing_zeros() as usize];
        let (number, expected) = barrier_of(first);
        let barrier = &mut self.barriers[number];
        meet(Meeting::Arrival { barrier: number, warp: index });
        warp.at_barrier = 0;
        barrier.expected = expected;
        barrier.arrived_warps += 1;
        match first.request.stop {
            Stop::Arrive => warp.running = warp.live,
            _ => barrier.waiting |= 1 << index,
        }
        if first.request.stop == Stop::Reduce {
            barrier.voters += warp.live.count_ones();
            barrier.votes += members(warp.live).filter(|&lane| lanes[lane].value != 0).count() as u32;
        }
        if expected != 0 && barrier.arrived_warps * WARP >= expected {
            self.release(number, threads, meet);
        }
    }

    fn release(&mut self, number: usize, threads: &mut [Lanes], meet: &mut impl FnMut(Meeting)) {
        let barrier = std::mem::take(&mut self.barriers[number]);
        meet(if barrier.expected == 0 {
            Meeting::Block
        } else {
            Meeting::Release { barrier: number, warps: barrier.waiting }
        });
        for index in members(barrier.waiting) {
            self.warps[index].running = self.warps[index].live;
            if barrier.voters > 0 {
                threads[index].iter_mut().for_each(|lane| (lane.result, lane.group) = (barrier.votes, barrier.voters));
            }
        }
    }

    /// Says who waits where, when nobody can run.
    pub fn describe(&self, threads: &[Lanes]) -> String {
        let mut places = BTreeMap::<String, u32>::new();
        for thread in
            self.warps.iter().zip(threads).flat_map(|(warp, lanes)| members(warp.live).map(|lane| &lanes[lane]))
        {
            let place = match (thread.request.stop, barrier_of(thread)) {
                (Stop::Collective, _) => format!("a warp collective with mask {:#010x}", thread.request.key),
                (_, (number, 0)) => format!("barrier {number}"),
                (_, (number, count)) => format!("barrier {number} of {count} threads"),
            };
            *places.entry(place).or_default() += 1;
        }
        places.iter().map(|(place, count)| format!("{count} at {place}")).collect::<Vec<_>>().join(", ")
    }
}
