//! Accesses by a whole warp. These only save time: they take the lanes in order, and stop at the first that is unusual.

use super::Watch;
use crate::Access;
use crate::footprint::Trail;
use crate::shared::Read;

const LOW_HALF: u32 = 0xffff;

/// One instruction's access, in each lane of a warp.
#[derive(Clone, Copy)]
pub struct WarpAccess<'a> {
    pub access: Access,
    pub bytes: u32,
    pub site: u32,
    /// The index in the block of the warp's first thread.
    pub first_thread: u32,
    /// A lane's address is the wrapping sum of these. Only the low 32 bits of a shared one count.
    pub base: u64,
    pub offsets: &'a [u64; 32],
    /// The lanes that break the pattern: each half of the warp goes on from its first lane, by the step from lane 0 to
    /// lane 1. Lanes that are not running nearly always keep it.
    pub uneven: u32,
}

impl WarpAccess<'_> {
    #[inline(always)]
    fn address(&self, lane: u32) -> u64 {
        self.base.wrapping_add(self.offsets[lane as usize % 32])
    }

    /// The distance between neighbours' addresses, if `lanes` keep to it, and whether the halves of the warp join up.
    #[inline(always)]
    fn pattern(&self, lanes: u32) -> Option<(u64, bool)> {
        let (start, step) = (self.offsets[0], self.offsets[1].wrapping_sub(self.offsets[0]));
        (self.uneven & lanes == 0).then_some((step, self.offsets[16] == start.wrapping_add(step.wrapping_mul(16))))
    }

    /// The lanes whose reads of shared memory tell all. A word that two threads may read was written before a barrier,
    /// and it remembers only two of a warp's reads.
    #[inline(always)]
    fn readers(&self, lanes: u32) -> u32 {
        let ends = |lanes: u32| {
            lanes & lanes.wrapping_neg() | lanes & 1u32.unbounded_shl(31u32.wrapping_sub(lanes.leading_zeros()))
        };
        match self.pattern(lanes) {
            Some((0, _)) => ends(lanes & LOW_HALF) | ends(lanes & !LOW_HALF),
            _ => lanes,
        }
    }

    /// The lanes from the first that `is_usual` refuses. It is given an address and a thread.
    #[inline(always)]
    fn each(&self, mut lanes: u32, mut is_usual: impl FnMut(u64, u32) -> bool) -> u32 {
        while lanes != 0 {
            let lane = lanes.trailing_zeros() % 32;
            if !is_usual(self.address(lane), self.first_thread + lane) {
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
    pub fn try_global_warp(&mut self, warp: &WarpAccess, mut lanes: u32) -> u32 {
        let (WarpAccess { access, bytes, site, .. }, block) = (*warp, self.first_thread);
        self.barriers.note_access(site, warp.first_thread);
        if let Some((step, is_joined)) = warp.pattern(lanes) {
            // Blocks are often 16 threads wide.
            while lanes != 0 {
                let part = if is_joined || lanes & LOW_HALF == 0 { lanes } else { lanes & LOW_HALF };
                if !self.try_evenly(warp, part, step) {
                    break;
                }
                lanes ^= part;
            }
        }
        warp.each(
            lanes,
            #[inline(always)]
            |address, thread| self.global.try_access(access, address, bytes, site, block | u64::from(thread), false),
        )
    }

    /// Takes note of a global access in which all 32 lanes make one row. Says whether it is one, and is usual.
    #[inline(always)]
    pub fn try_whole_row(&mut self, warp: &WarpAccess) -> bool {
        let is_noted = matches!(warp.pattern(u32::MAX), Some((step, true)) if self.try_evenly(warp, u32::MAX, step));
        if is_noted {
            self.barriers.note_access(warp.site, warp.first_thread);
        }
        is_noted
    }

    /// Deals with lanes that share an address, or whose accesses lie side by side.
    #[inline(always)]
    fn try_evenly(&mut self, warp: &WarpAccess, lanes: u32, step: u64) -> bool {
        let (WarpAccess { access, bytes, site, .. }, first, last) = (*warp, lanes.trailing_zeros(), lanes.ilog2());
        let at = |lane: u32| [warp.address(lane), self.first_thread | u64::from(warp.first_thread + lane)];
        let count = u64::from(last - first + 1);
        if step == 0 || count == 1 {
            return self.global.try_access(access, at(first)[0], bytes, site, at(first)[1], false);
        }
        (step as i64).unsigned_abs() == u64::from(bytes)
            && u64::from(lanes >> first) == (1 << count) - 1
            && self.global.try_row(access, Trail { site, bytes, count, last: at(last), step: [step, 1] })
    }

    /// Takes note of a read of shared memory that nothing since the last barrier can race with. Says whether it is one.
    ///
    /// # Safety
    /// The offsets stay as they are until the block ends.
    #[inline(always)]
    pub unsafe fn try_quiet_read(&mut self, warp: &WarpAccess, lanes: u32) -> bool {
        let WarpAccess { access, bytes, site, offsets, first_thread, .. } = *warp;
        let read = Read { offsets, base: warp.base as u32, lanes: warp.readers(lanes), bytes, site };
        // SAFETY: the caller's promise.
        let is_noted = access == Access::Read && unsafe { self.shared.try_quietly(read, first_thread) };
        if is_noted {
            self.barriers.note_access(site, first_thread);
        }
        is_noted
    }

    /// As [`Watch::try_global_warp`], for shared memory and [`Watch::shared`].
    #[inline(always)]
    pub fn try_shared_warp(&mut self, warp: &WarpAccess, lanes: u32) -> u32 {
        let WarpAccess { access, bytes, site, .. } = *warp;
        self.barriers.note_access(site, warp.first_thread);
        if bytes != 4 {
            return lanes;
        }
        let mut words = self.shared.words();
        if access.writes() {
            let first = warp.address(lanes.trailing_zeros()) as u32;
            let variable = self.shared_ranges.iter().find(|range| range.contains(&first)).cloned().unwrap_or_default();
            return warp.each(
                lanes,
                #[inline(always)]
                |offset, thread| {
                    let exists = offset as u32 >= variable.start && u64::from(offset as u32) + 4 <= variable.end.into();
                    words.try_access(access, offset as u32, site, thread, exists)
                },
            );
        }
        let some = warp.readers(lanes);
        match warp.each(
            some,
            #[inline(always)]
            |offset, thread| {
                words.is_widely_read(offset as u32) || words.try_access(access, offset as u32, site, thread, false)
            },
        ) {
            0 => 0,
            left => left | lanes & !some,
        }
    }
}
