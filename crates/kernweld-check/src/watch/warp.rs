//! Accesses by a whole warp. These only save time: they take the lanes in order, and stop at the first that is unusual.

use super::Watch;
use crate::Access;
use crate::footprint::Trail;

const LOW_HALF: u32 = 0xffff;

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
    /// The distance between the addresses of neighbouring lanes, if it is the same for `N` lanes from `first`. Those
    /// that are not running nearly always keep the pattern.
    #[inline(always)]
    fn step<const N: usize>(&self, first: usize) -> Option<u64> {
        let addresses = self.addresses[first..].first_chunk::<N>()?;
        let (start, step) = (addresses[0], addresses[1].wrapping_sub(addresses[0]));
        // A closure would not be inlined, and so would not get the caller's vector instructions.
        let (mut unevenness, mut expected) = (0, start);
        for address in addresses {
            unevenness |= address ^ expected;
            expected = expected.wrapping_add(step);
        }
        (unevenness == 0).then_some(step)
    }

    /// Gives `part` the lanes with their step: all at once, or else by halves, since blocks are often 16 threads wide.
    /// It returns the lanes that it has left, and so does this.
    #[inline(always)]
    fn by_parts(&self, lanes: u32, mut part: impl FnMut(u32, Option<u64>) -> u32) -> u32 {
        let (whole, mut rest) = (self.step::<32>(0), lanes);
        while rest != 0 {
            let (lanes, step) = match whole {
                Some(_) => (rest, whole),
                None if rest & LOW_HALF != 0 => (rest & LOW_HALF, self.step::<16>(0)),
                None => (rest, self.step::<16>(16)),
            };
            let left = part(lanes, step);
            rest ^= lanes ^ left;
            if left != 0 {
                break;
            }
        }
        rest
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

impl Watch {
    /// Takes note of what `lanes` do in global memory, and returns those that are left for [`Watch::global`].
    #[inline(always)]
    pub fn try_global_warp(&mut self, warp: &WarpAccess, lanes: u32) -> u32 {
        let (WarpAccess { access, bytes, site, .. }, block) = (*warp, self.first_thread);
        self.barriers.note_access(site, warp.first_thread);
        let at = |lane: u32| [warp.addresses[lane as usize % 32], block | u64::from(warp.first_thread + lane)];
        warp.by_parts(
            lanes,
            #[inline(always)]
            |mut lanes, step| {
                let (first, last) = (lanes.trailing_zeros(), lanes.ilog2());
                let count = u64::from(last - first + 1);
                match step {
                    Some(0) if self.global.try_access(access, at(first)[0], bytes, site, at(first)[1], false) => {
                        lanes = 0
                    }
                    Some(step)
                        if (step as i64).unsigned_abs() == u64::from(bytes)
                            && u64::from(lanes >> first) == (1 << count) - 1 =>
                    {
                        let row = Trail { site, bytes, count, last: at(last), step: [step, 1] };
                        lanes = if self.global.try_row(access, row) { 0 } else { lanes };
                    }
                    _ => {}
                }
                warp.each(
                    lanes,
                    #[inline(always)]
                    |address, thread| {
                        self.global.try_access(access, address, bytes, site, block | u64::from(thread), false)
                    },
                )
            },
        )
    }

    /// The same for shared memory, and [`Watch::shared`].
    #[inline(always)]
    pub fn try_shared_warp(&mut self, warp: &WarpAccess, lanes: u32) -> u32 {
        let WarpAccess { access, bytes, site, .. } = *warp;
        self.barriers.note_access(site, warp.first_thread);
        if bytes != 4 {
            return lanes;
        }
        if access.writes() {
            let first = warp.addresses[lanes.trailing_zeros() as usize % 32] as u32;
            let variable = self.shared_ranges.iter().find(|range| range.contains(&first)).cloned().unwrap_or_default();
            return warp.each(
                lanes,
                #[inline(always)]
                |offset, thread| {
                    let exists = offset >= variable.start.into() && offset + 4 <= variable.end.into();
                    self.shared.try_word(access, offset as u32, site, thread, exists)
                },
            );
        }
        warp.by_parts(
            lanes,
            #[inline(always)]
            |lanes, step| {
                // A word that two threads may read was written before a barrier, and it remembers only two of a warp's reads.
                let some = if step == Some(0) { 1 << lanes.trailing_zeros() | 1 << lanes.ilog2() } else { lanes };
                let left = warp.each(
                    some,
                    #[inline(always)]
                    |offset, thread| self.shared.try_word(access, offset as u32, site, thread, false),
                );
                if left == 0 { 0 } else { lanes & u32::MAX << left.trailing_zeros() | lanes & !some }
            },
        )
    }
}
