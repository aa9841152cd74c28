//! Conditional nodes. Each is a [`Branching`], whose bodies lie in the flat graph and are compiled with the rest.
//!
//! Another runtime's conditional handle is its graph's alone, so in our plans each is a word of memory. A kernel that sets
//! one is made into a [`setter`] that stores to the word, and is then a kernel like any other. If that is lifted
//! from machine code, the first-use check needs the `originals`, in graphs that do have the handles.

mod bodies;
mod originals;
mod setter;

pub use bodies::{Gathered, marker_places, rebased, sole_node};
pub use kernweld_lift::SETTING_FUNCTION;
pub use setter::Setter;

use crate::proof::happens_soon;
use crate::snapshot::Snapshot;
use kernweld_device::{Error, KernelRef, Queue, Result, Transfer};
use kernweld_graph::{BranchKind, Branching, Extent, Fill, FlatNode, KernelId, Pitched, Work};
use kernweld_inspect::recording::Control;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A graph's handles count up from one, and it has a word for each below this.
pub const CONDITION_WORDS: u64 = 1024;

/// A lifted setter stores this in place of any greater value, since reading a handle takes a body for each that is less.
pub const MOST_CONDITION: u32 = 8;

/// By the markers that open them.
pub type Branchings = BTreeMap<u32, Branching>;

/// For each kernel that is a [`Setter`], the code that it was made from.
pub type Setters = BTreeMap<KernelId, KernelRef>;

/// The conditional nodes of another runtime's graph.
pub struct ForeignControl {
    pub branchings: Branchings,
    /// The address of the words that stand for its handles.
    pub words: u64,
    pub setters: Setters,
}

/// Gathers a graph's [`Control`] nodes, in their order.
pub struct Controls {
    words: u64,
    open: Vec<Branching>,
    closed: Branchings,
}

impl Controls {
    /// `words` is the address of the graph's words.
    pub fn new(words: u64) -> Controls {
        Controls { words, open: Vec::new(), closed: Branchings::new() }
    }

    /// What stands for it in the flat graph.
    pub fn add(&mut self, node: u32, control: Control) -> Result<FlatNode> {
        let (kind, handle) = match control {
            Control::Preset { handle, value } => {
                let to = Pitched { address: self.word(handle)?, row_pitch: 4, slice_pitch: 4 };
                let extent = Extent { row_bytes: 4, rows: 1, slices: 1 };
                return Ok(FlatNode::Work(Work::Fill(Fill { to, extent, value, element_bytes: 4 })));
            }
            Control::If(handle) => (BranchKind::If, handle),
            Control::While(handle) => (BranchKind::While, handle),
            Control::Switch(handle) => (BranchKind::Switch, handle),
            Control::Next | Control::End => {
                self.open.last_mut().ok_or_else(unbalanced)?.markers.push(node);
                self.closed.extend(self.open.pop_if(|_| control == Control::End).map(|it| (it.markers[0], it)));
                return Ok(FlatNode::Opaque);
            }
        };
        self.open.push(Branching { word: self.word(handle)?, kind, markers: vec![node] });
        Ok(FlatNode::Opaque)
    }

    fn word(&self, handle: u64) -> Result<u64> {
        let refusal = || Error::Unsupported(format!("a conditional handle's number is not below {CONDITION_WORDS}"));
        (handle < CONDITION_WORDS).then(|| self.words + 4 * handle).ok_or_else(refusal)
    }

    pub fn finish(self) -> Result<Branchings> {
        if self.open.is_empty() { Ok(self.closed) } else { Err(unbalanced()) }
    }
}

fn unbalanced() -> Error {
    Error::BadCode("its conditional nodes do not each have a start and an end".into())
}

impl Snapshot {
    pub fn is_marker(&self, node: u32) -> bool {
        let marks = |(_, branching): (_, &Branching)| branching.markers.binary_search(&node).is_ok();
        self.branching_around(node)
            .is_some_and(|outermost| self.branchings.range(outermost.markers[0]..=node).any(marks))
    }

    /// Whether it is one of the words, which the original does not have.
    pub fn is_condition(&self, address: u64) -> bool {
        self.words.is_some_and(|words| (words..words + 4 * CONDITION_WORDS).contains(&address))
    }
}

/// A conditional node's word once the queue's work has ended, unless that takes long.
///
/// # Safety
/// The word is live.
pub unsafe fn read_word(branching: &Branching, queue: &Arc<dyn Queue>) -> Result<Option<u32>> {
    if !happens_soon(|| queue.is_idle())? {
        return Ok(None);
    }
    let mut value = 0u32;
    let copy = Work::Copy(Transfer::linear(&raw mut value as u64, branching.word, 4));
    // SAFETY: the caller's promise, and the wait ends the borrow of `value`.
    unsafe { queue.submit(&copy) }.and(queue.synchronize())?;
    Ok(Some(value))
}
