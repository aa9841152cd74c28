//! Accesses by a whole warp. These only save time: they take the lanes in order, and stop at the first that is unusual.

use super::Watch;
use crate::Access;
use crate::footprint::Trail;

const HALF: u32 = 16;

/// One instruction's access, in each lane of a warp.
#[derive(Clone, Copy)]
pub struct WarpAccess<'a> {
    pub access: Access,
    pub bytes: u32,
    pub site: u32,
    /// The index in the block of the warp's first thread.
    pub first_thread: u32,
    pub addresses: &'a [u64; 32],
}

impl WarpAccess<'_> {
    /// The distance from each of `lanes` to the next, if they are neighbours, several, and evenly spaced.
    #[inline(always)]
    fn step(&self, lanes: u32) -> Option<u64> {
        let (first, end) = (lanes.trailing_zeros() as usize, 32 - lanes.leading_zeros() as usize);
        let addresses @ [a, b, .., last] = self.addresses.get(first..end)? else { return None };
        let step = b.wrapping_sub(*a);
        let unevenness =
            || addresses.iter().zip(&addresses[1..]).fold(0, |all, (a, b)| all | b.wrapping_sub(*a) ^ step);
        let is_even = (lanes >> first).wrapping_add(1) & lanes >> first == 0
            && last.wrapping_sub(*a) == step.wrapping_mul(addresses.len() as u64 - 1)
            && unevenness() == 0;
        is_even.then_some(step)
    }

    /// The lanes from the first that `is_usual` refuses. It is given an address and a thread.
    #[inline(always)]
    fn each(&self, mut lanes: u32, mut is_usual: impl FnMut(u64, u32) -> bool) -> u32 {
        while lanes != 0 {
            let lane = lanes.trailing_zeros() % 32;
            if !is_usual(self.addresses[lane as usize], self.first_thread + lane) {
                break;
            }
            lanes &= lanes - 1;
        }
        lanes
    }
}

fn lowest(lanes: u32) -> u32 {
    lanes & lanes.wrapping_neg()
}

impl Watch {
    /// Takes note of what `lanes` do in global memory, and returns those that are left for [`Watch::global`].
    #[inline(always)]
    pub fn try_global_warp(&mut self, warp: &WarpAccess, lanes: u32) -> u32 {
        self.barriers.note_access(warp.site, warp.first_thread);
        if self.try_evenly(warp, lanes) {
            return 0;
        }
        // Blocks are often 16 threads wide.
        let halves = [lanes & u32::MAX >> HALF, lanes & u32::MAX << HALF];
        for (half, later) in halves.into_iter().zip([halves[1], 0]) {
            if half != lanes && self.try_evenly(warp, half) {
                continue;
            }
            let (WarpAccess { access, bytes, site, .. }, block) = (*warp, self.first_thread);
            let rest = warp.each(half, |address, thread| {
                self.global.try_access(access, address, bytes, site, block | u64::from(thread), false)
            });
            if rest != 0 {
                return rest | later;
            }
        }
        0
    }

    /// Deals with lanes that share an address, or whose accesses lie side by side.
    #[inline(always)]
    fn try_evenly(&mut self, warp: &WarpAccess, lanes: u32) -> bool {
        let (Some(step), WarpAccess { access, bytes, site, .. }) = (warp.step(lanes), *warp) else { return false };
        let at = |lane: u32| [warp.addresses[lane as usize], self.first_thread | u64::from(warp.first_thread + lane)];
        let (first, last) = (lanes.trailing_zeros(), lanes.ilog2());
        match (step as i64).unsigned_abs() {
            0 => self.global.try_access(access, at(first)[0], bytes, site, at(first)[1], false),
            distance if distance == u64::from(bytes) => {
                let count = u64::from(last - first + 1);
                self.global.try_row(access, Trail { site, bytes, count, last: at(last), step: [step, 1] })
            }
            _ => false,
        }
    }

    /// The same for shared memory, and [`Watch::shared`].
    #[inline(always)]
    pub fn try_shared_warp(&mut self, warp: &WarpAccess, lanes: u32) -> u32 {
        let WarpAccess { access, bytes, site, .. } = *warp;
        self.barriers.note_access(site, warp.first_thread);
        if bytes != 4 {
            return lanes;
        }
        let mut is_usual = |offset: u64, thread| self.shared.try_word(access, offset as u32, site, thread);
        // A word that two threads may read was written before a barrier, and it remembers only two of a warp's reads.
        if !access.writes() && warp.step(lanes) == Some(0) {
            let ends = lowest(lanes) | 1 << lanes.ilog2();
            return if warp.each(ends, &mut is_usual) == 0 { 0 } else { lanes };
        }
        warp.each(lanes, is_usual)
    }
}
