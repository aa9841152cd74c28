//! A set of bytes as a run repeated at strides.

use super::facts::Axes;
use kernweld_graph::{Extent, Pitched};
use smallvec::SmallVec;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// No byte lies outside this.
    pub hull: Range<u64>,
    start: u64,
    run: u64,
    /// Strides and counts, the smallest stride first.
    repeats: SmallVec<[(u64, u64); 2]>,
}

impl Shape {
    pub fn dense(hull: Range<u64>) -> Shape {
        Shape { start: hull.start, run: hull.end - hull.start, repeats: SmallVec::new(), hull }
    }

    /// The accesses of `bytes` bytes at each address that `axes` gives, as far as they lie in `hull`.
    pub fn new(axes: &Axes, bytes: u32, hull: Range<u64>) -> Shape {
        Shape::strided(axes, bytes, hull.clone()).unwrap_or_else(|| Shape::dense(hull))
    }

    fn strided(axes: &Axes, bytes: u32, hull: Range<u64>) -> Option<Shape> {
        let small = |value: i128| u64::try_from(value).ok().filter(|&value| value < 1 << 58);
        let mut start = axes.constant;
        let mut strides = SmallVec::<[(u64, u64); 4]>::new();
        for axis in &axes.axes {
            let span = axis.range.times(axis.factor);
            small(span.count())?;
            start = start.checked_add(span.lo)?;
            strides.push((small(axis.factor.abs())?, small(axis.range.count())?));
        }
        strides.retain(|stride| stride.1 > 1);
        strides.sort_unstable();
        let mut shape = Shape { hull, start: small(start)?, run: bytes.into(), repeats: SmallVec::new() };
        for (stride, count) in strides {
            match shape.repeats.last_mut() {
                None if stride <= shape.run => shape.run += stride * (count - 1),
                Some(last) if stride % last.0 == 0 && stride / last.0 <= last.1 => {
                    last.1 += stride / last.0 * (count - 1)
                }
                _ => shape.repeats.push((stride, count)),
            }
        }
        Some(shape)
    }

    pub fn of_box(at: Pitched, extent: Extent) -> Shape {
        let axes = [(at.row_pitch, extent.rows), (at.slice_pitch, extent.slices)];
        let repeats: SmallVec<_> = axes.into_iter().filter(|axis| axis.1 > 1).collect();
        let end = repeats.iter().fold(at.address + extent.row_bytes, |end, (pitch, count)| end + pitch * (count - 1));
        Shape { hull: at.address..end, start: at.address, run: extent.row_bytes, repeats }
    }

    pub fn bytes(&self) -> u64 {
        self.repeats
            .iter()
            .fold(self.run, |all, repeat| all.saturating_mul(repeat.1))
            .min(self.hull.end - self.hull.start)
    }

    /// At most `limit` runs that cover the shape. Past the limit, the narrowest gaps are filled.
    pub fn runs(&self, limit: u64) -> impl Iterator<Item = Range<u64>> {
        let count = |repeats: &[(u64, u64)]| repeats.iter().fold(1u64, |all, repeat| all.saturating_mul(repeat.1));
        let (mut run, mut repeats) = (self.run, &self.repeats[..]);
        while count(repeats) > limit {
            run += repeats[0].0 * (repeats[0].1 - 1);
            repeats = &repeats[1..];
        }
        let nth = move |index: u64| {
            let place = |(start, index): (u64, u64), &(stride, count): &(u64, u64)| {
                (start + index % count * stride, index / count)
            };
            let start = repeats.iter().fold((self.start, index), place).0;
            start.max(self.hull.start)..(start + run).min(self.hull.end)
        };
        (0..count(repeats)).map(nth).filter(|run| !run.is_empty())
    }
}

/// Sorts ranges, and joins those that overlap or touch.
pub fn coalesce(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| absorb(kept, next));
    ranges
}

/// Extends `kept` over `next`, which starts no earlier, if they overlap or touch.
pub fn absorb(kept: &mut Range<u64>, next: &Range<u64>) -> bool {
    let joins = next.start <= kept.end;
    kept.end = if joins { kept.end.max(next.end) } else { kept.end };
    joins
}
