//! Runs nodes of a graph that has lifted setters with none of that code: each setter is its original, and sets a real handle.
//!
//! Such a run loads every handle from its word and writes it back, so no two may overlap, nor one and any other use of a word.
//! It cannot read back the handles of the conditional nodes that it holds. That loses nothing if those are never reached again
//! in the launch, or if it holds just one loop, whose handle ends as zero. Any other must be gone through by the host.

use super::MOST_CONDITION;
use crate::built::{bound, with_kernel};
use crate::snapshot::Snapshot;
use kernweld_device::{Error, Prebuilt, Result};
use kernweld_graph::{BranchKind, Branching, FlatNode, KernelId, Work};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;

/// A check makes a graph for each setter's node, with [`MOST_CONDITION`] bodies for each handle.
const MOST_HANDLES: usize = 16;

impl Snapshot {
    fn kernel_at(&self, node: u32) -> Option<KernelId> {
        if let FlatNode::Work(Work::Kernel(launch)) = &self.graph.nodes[node as usize] {
            Some(launch.kernel)
        } else {
            None
        }
    }

    fn is_lifted_setter(&self, kernel: KernelId) -> bool {
        self.kernels.get(&kernel).and_then(|it| it.source.lifted()).is_some_and(|lifted| lifted.words_at.is_some())
    }

    pub fn has_lifted_setters(&self) -> bool {
        self.setters.keys().any(|&kernel| self.is_lifted_setter(kernel))
    }

    /// The lifted setter that a node launches.
    pub fn lifted_setter_at(&self, node: u32) -> Option<KernelId> {
        self.kernel_at(node).filter(|&kernel| self.is_lifted_setter(kernel))
    }

    /// `nodes` are one kernel or one conditional node, and the handles go from and to the words at `words`.
    pub fn prebuild_originals(&self, nodes: Range<u32>, words: u64) -> Result<Arc<dyn Prebuilt>> {
        let code = |kernel| self.setters.get(&kernel).cloned().map_or_else(|| self.code(kernel), Ok);
        let commands = self.plain_commands(nodes, |work| bound(work, |it| Ok(with_kernel(it, code(it.kernel)?))))?;
        self.original.as_ref().expect("only another runtime has handles").with_handles(commands, words, MOST_CONDITION)
    }

    /// A conditional node for the device to run whole with no lifted code, unless the host must go through it.
    pub fn prebuild_unlifted(&self, branching: &Branching) -> Option<Result<Arc<dyn Prebuilt>>> {
        match self.words.filter(|_| self.holds_lifted_setter(branching)) {
            None => Some(self.prebuild_plain(branching)),
            Some(words) => {
                self.loop_that_needs(branching).is_none().then(|| self.prebuild_originals(branching.span(), words))
            }
        }
    }

    fn holds_lifted_setter(&self, branching: &Branching) -> bool {
        branching.span().any(|node| self.lifted_setter_at(node).is_some())
    }

    /// The outermost loop that could come back to a handle whose value is lost when `branching` runs whole.
    fn loop_that_needs(&self, branching: &Branching) -> Option<&Branching> {
        let (first, is_loop) = (branching.markers[0], |it: &Branching| it.kind == BranchKind::While);
        let ends_as_zero = is_loop(branching) && self.branchings.range(branching.span()).count() == 1;
        let mut earlier = self.branchings.range(..first).map(|(_, earlier)| earlier);
        earlier.find(|it| is_loop(it) && it.span().contains(&first)).filter(|_| !ends_as_zero)
    }

    /// Whether its lifted setters, if it has any, can stand for their originals and be checked against them. All its kernels
    /// have been lifted or refused.
    pub fn admit_lifted_setters(&self) -> Result<()> {
        let Some(words) = self.words.filter(|_| self.has_lifted_setters()) else { return Ok(()) };
        let mut handles = Vec::from_iter(self.branchings.values().map(|it| (it.word - words) / 4));
        handles.sort_unstable();
        // The host must not wait for what may be waiting for the host.
        let could_hang = |branching: &Branching| {
            let around = self.loop_that_needs(branching).filter(|_| self.holds_lifted_setter(branching));
            around.is_some_and(|around| around.span().skip(1).any(|node| self.may_wait(node)))
        };
        Err(Error::Unsupported(if handles.len() > MOST_HANDLES {
            format!("it has over {MOST_HANDLES} conditional nodes")
        } else if !handles.iter().copied().eq(1..=handles.len() as u64) {
            "its conditional handles are not numbered from one".into()
        } else if self.branchings.values().any(|it| it.markers.len() - 1 > MOST_CONDITION as usize) {
            format!("it has a switch of over {MOST_CONDITION} bodies")
        } else if !self.uses_words_in_turn() {
            "its conditional nodes and the kernels that set them are not all in one order".into()
        } else if self.branchings.values().any(could_hang) {
            "one of its loops has a body that sets a condition, and also a loop or a node that may wait".into()
        } else {
            return Ok(());
        }))
    }

    /// Presets are left out, since they come before all else.
    fn uses_words_in_turn(&self) -> bool {
        let sets = |node| self.kernel_at(node).is_some_and(|kernel| self.setters.contains_key(&kernel));
        let users = (0..self.graph.nodes.len() as u32).filter(|&node| sets(node) || self.is_marker(node));
        Vec::from_iter(users).windows(2).all(|pair| self.follows(pair[1], pair[0]))
    }

    fn follows(&self, later: u32, earlier: u32) -> bool {
        let (mut seen, mut unread) = (FxHashSet::default(), vec![later]);
        while let Some(node) = unread.pop() {
            unread.extend(self.graph.dependencies(node).iter().filter(|&&it| it >= earlier && seen.insert(it)));
        }
        seen.contains(&earlier)
    }
}
