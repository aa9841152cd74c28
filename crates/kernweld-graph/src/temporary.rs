//! Memory that lives and dies in a flat graph.

use std::collections::BTreeMap;
use std::ops::Range;

/// An allocation that a graph makes and frees again. Nothing may use its bytes but the nodes between those two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Temporary {
    pub bytes: Range<u64>,
    pub allocate: u32,
    pub free: u32,
}

/// What an allocation or free node does.
pub enum MemoryStep {
    Allocate(Range<u64>),
    Free(u64),
}

impl Temporary {
    /// Pairs a graph's allocation and free nodes, which come in its order.
    pub fn all(steps: impl Iterator<Item = (u32, MemoryStep)>) -> Vec<Temporary> {
        let mut live = BTreeMap::new();
        let pair = |(node, step)| match step {
            MemoryStep::Allocate(bytes) => live.insert(bytes.start, (bytes, node)).and(None),
            MemoryStep::Free(start) => {
                live.remove(&start).map(|(bytes, allocate)| Temporary { bytes, allocate, free: node })
            }
        };
        steps.filter_map(pair).collect()
    }
}
