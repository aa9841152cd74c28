//! If, while and switch in a flat graph.

use std::ops::Range;

/// A conditional node whose bodies lie in the flat graph, between opaque nodes that only mark their places.
///
/// A body's nodes all come after the marker before it and before the marker after it, and have no other edges out of it.
/// The conditional node's own edges lead to the first marker, and from the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branching {
    /// The address of the aligned 32-bit word that chooses a body. It is read when the first marker is reached.
    pub word: u64,
    pub kind: BranchKind,
    /// One more than there are bodies.
    pub markers: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchKind {
    /// Any word but zero chooses the first body, and zero the second, if there is one.
    If,
    /// As an if with one body, after which the word is read again.
    While,
    /// The word is the body's index, if there is one.
    Switch,
}

impl Branching {
    pub fn body(&self, index: usize) -> Range<u32> {
        self.markers[index] + 1..self.markers[index + 1]
    }

    /// Its markers and all between them.
    pub fn span(&self) -> Range<u32> {
        self.markers[0]..self.markers[self.markers.len() - 1] + 1
    }

    /// The body that runs when the word has this value.
    pub fn choice(&self, value: u32) -> Option<usize> {
        let index = if self.kind == BranchKind::Switch { value as usize } else { usize::from(value == 0) };
        (index + 1 < self.markers.len()).then_some(index)
    }
}
