//! The memory that an item may touch, and whether that lets it watch a plan.

use kernweld_compiler::{Exposure, Prediction};
use kernweld_graph::{Extent, Pitched, Work};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Default)]
pub enum Touches {
    #[default]
    Nothing,
    /// Any memory that its device can reach.
    Anything,
    /// These addresses, on whichever device they are.
    Spans { read: Range<u64>, written: Range<u64> },
    /// What the compiler has found of a graph or a kernel.
    Listed(Arc<Exposure>),
}

impl Touches {
    pub fn writing(written: Range<u64>) -> Touches {
        Touches::Spans { read: 0..0, written }
    }

    pub fn of<K>(work: &Work<K>) -> Touches {
        match work {
            Work::Kernel(_) => Touches::Anything,
            Work::Copy(copy) => {
                Touches::Spans { read: hull(copy.from, copy.extent), written: hull(copy.to, copy.extent) }
            }
            Work::Fill(fill) => Touches::writing(hull(fill.to, fill.extent)),
            Work::Empty => Touches::Nothing,
        }
    }

    /// Whether one of the two may write what the other touches. `is_near` says that the item's kernels reach the plan's device.
    pub(super) fn conflict(&self, plan: &Prediction, is_near: bool) -> bool {
        match self {
            Touches::Nothing => false,
            Touches::Anything => is_near,
            Touches::Spans { read, written } => meets(&plan.reads, written) || meets(&plan.writes, read),
            Touches::Listed(graph) => {
                let Prediction { reads, writes } = &graph.touched;
                is_near
                    && (writes.iter().any(|range| meets(&plan.reads, range))
                        || plan.writes.iter().any(|range| meets(reads, range)))
            }
        }
    }

    pub(super) fn is_same(&self, other: &Touches) -> bool {
        match (self, other) {
            (Touches::Listed(this), Touches::Listed(that)) => Arc::ptr_eq(this, that),
            (Touches::Spans { read, written }, Touches::Spans { read: other_read, written: other_written }) => {
                (read, written) == (other_read, other_written)
            }
            _ => false,
        }
    }
}

/// `sorted` has no ranges that overlap.
pub(super) fn meets(sorted: &[Range<u64>], range: &Range<u64>) -> bool {
    let next = sorted.get(sorted.partition_point(|it| it.end <= range.start));
    !range.is_empty() && next.is_some_and(|next| next.start < range.end)
}

fn hull(at: Pitched, extent: Extent) -> Range<u64> {
    let before_last = |count: u64, pitch: u64| count.saturating_sub(1).saturating_mul(pitch);
    let parts = [before_last(extent.slices, at.slice_pitch), before_last(extent.rows, at.row_pitch), extent.row_bytes];
    at.address..parts.into_iter().fold(at.address, u64::saturating_add)
}
