//! What a node touched, and which of its threads did.

use crate::Access;
use crate::memory::{LINE, lines};
use std::ops::Range;

/// The same bytes of each of some lines.
#[derive(Clone, Hash)]
pub struct Run {
    pub lines: Range<u64>,
    pub mask: u64,
    pub access: Access,
}

/// Accesses by one instruction, evenly spaced in memory and in the grid. Most kernels need few of these.
#[derive(Clone, Copy, Default)]
pub struct Trail {
    pub site: u32,
    pub bytes: u32,
    pub count: u64,
    /// The last access: its address, and its thread's number in the grid.
    pub last: [u64; 2],
    /// From one access to the next, wrapping.
    pub step: [u64; 2],
}

impl Trail {
    /// Takes in one more access, if it continues the trail.
    #[inline(always)]
    pub fn extend(&mut self, site: u32, next: [u64; 2]) -> bool {
        let step = [next[0].wrapping_sub(self.last[0]), next[1].wrapping_sub(self.last[1])];
        let fits = self.site == site
            && (self.count == 1 || self.count > 1 && step[0] == self.step[0] && step[1] == self.step[1]);
        if fits {
            (self.count, self.last, self.step) = (self.count + 1, next, step);
        }
        fits
    }

    #[inline(always)]
    pub fn first(&self) -> [u64; 2] {
        [0, 1].map(|part| self.last[part].wrapping_sub(self.step[part].wrapping_mul(self.count - 1)))
    }

    /// Takes in another trail, if it continues this one.
    #[inline(always)]
    pub fn append(&mut self, other: &Trail) -> bool {
        let next = [0, 1].map(|part| self.last[part].wrapping_add(self.step[part]));
        let fits = self.count > 1 && (self.site, self.step, next) == (other.site, other.step, other.first());
        if fits {
            (self.count, self.last) = (self.count + other.count, other.last);
        }
        fits
    }

    /// The thread that touched `address`.
    fn find(&self, address: u64) -> Option<u64> {
        // Accesses are aligned to their size.
        let start = address - address % u64::from(self.bytes);
        let (distance, step) = (self.last[0].wrapping_sub(start) as i64, self.step[0] as i64);
        let back = if distance == 0 { 0 } else { u64::try_from(distance.checked_div(step)?).ok()? };
        let is_hit = back < self.count && step.wrapping_mul(back as i64) == distance;
        is_hit.then(|| self.last[1].wrapping_sub(self.step[1].wrapping_mul(back)))
    }
}

/// Runs may overlap, and are in no order.
#[derive(Default)]
pub struct Footprint {
    pub runs: Vec<Run>,
    /// Between them they hold the first access of each kind to each byte.
    pub trails: Vec<Trail>,
}

impl Footprint {
    pub fn add_line(&mut self, access: Access, line: u64, mask: u64) {
        self.add_run(Run { lines: line..line + 1, mask, access });
    }

    fn add_run(&mut self, run: Run) {
        match self.runs.last_mut() {
            Some(last) if (last.lines.end, last.mask, last.access) == (run.lines.start, run.mask, run.access) => {
                last.lines.end = run.lines.end;
            }
            _ => self.runs.push(run),
        }
    }

    pub fn add_bytes(&mut self, access: Access, bytes: Range<u64>) {
        let whole_start = bytes.start.next_multiple_of(LINE).min(bytes.end);
        let whole_end = (bytes.end - bytes.end % LINE).max(whole_start);
        lines(bytes.start..whole_start).for_each(|(line, mask)| self.add_line(access, line, mask));
        if whole_start < whole_end {
            self.add_run(Run { lines: whole_start / LINE..whole_end / LINE, mask: u64::MAX, access });
        }
        lines(whole_end..bytes.end).for_each(|(line, mask)| self.add_line(access, line, mask));
    }

    /// A site that `wanted` accepts, and the thread with which it touched `address`.
    pub fn witness(&self, address: u64, wanted: impl Fn(u32) -> bool) -> Option<(u32, u64)> {
        self.trails.iter().filter(|trail| wanted(trail.site)).find_map(|trail| Some((trail.site, trail.find(address)?)))
    }

    /// The bytes that an access of this kind touched, as sorted ranges that do not touch.
    pub fn ranges(&self, access: Access) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for run in self.runs.iter().filter(|run| run.access == access) {
            if run.mask == u64::MAX {
                ranges.push(run.lines.start * LINE..run.lines.end * LINE);
                continue;
            }
            let mut rest = run.mask;
            while rest != 0 {
                let first = rest.trailing_zeros();
                let end = first + (rest >> first).trailing_ones();
                rest &= u64::MAX.unbounded_shl(end);
                ranges
                    .extend(run.lines.clone().map(|line| line * LINE + u64::from(first)..line * LINE + u64::from(end)));
            }
        }
        merged(ranges)
    }
}

/// The same bytes, as sorted ranges that do not touch.
pub fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        kept.end = if touches { kept.end.max(next.end) } else { kept.end };
        touches
    });
    ranges
}
