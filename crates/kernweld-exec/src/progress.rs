//! Which nodes may block, so that no other is made to wait for them unless it depends on them.

use crate::Source;
use crate::control::Gathered;
use crate::snapshot::Snapshot;
use kernweld_compiler::segments::{self, Blocks, Item};
use kernweld_compiler::{Code, Command, Segment, SegmentBody};
use kernweld_graph::{BranchKind, FlatNode, Work};

impl Snapshot {
    /// The first call for a kernel reads its code.
    pub fn node_blocks(&self, node: u32) -> Blocks {
        match &self.graph.nodes[node as usize] {
            FlatNode::Opaque => self.opaque_blocks.get(node as usize).copied().unwrap_or(Blocks::Maybe),
            FlatNode::Work(Work::Kernel(launch)) => match self.kernels.get(&launch.kernel).map(|it| &it.source) {
                // A cooperative launch waits until the device has room for all of it.
                Some(Source::Ptx(kernel)) if !launch.attributes.cooperative && !kernel.may_wait() => Blocks::Never,
                _ => Blocks::Maybe,
            },
            FlatNode::Work(_) => Blocks::Never,
        }
    }

    /// Whether a node may be waiting for another that is not ordered with it, by all that has been learnt of its code.
    pub fn may_wait(&self, node: u32) -> bool {
        match &self.graph.nodes[node as usize] {
            FlatNode::Work(Work::Kernel(launch)) => match self.kernels.get(&launch.kernel).map(|it| &it.source) {
                Some(Source::Ptx(kernel)) => kernel.may_wait(),
                source => source.and_then(Source::lifted).is_none(),
            },
            FlatNode::Work(_) => false,
            FlatNode::Opaque => match self.branchings.get(&node) {
                Some(branching) => branching.kind == BranchKind::While,
                None => !self.library_calls.contains_key(&node) && !self.is_marker(node),
            },
        }
    }

    pub fn may_block(&self) -> bool {
        (0..self.graph.nodes.len() as u32).any(|node| self.node_blocks(node) != Blocks::Never)
    }

    /// What may block is never fused, so a command that may is one node's own work, or else a whole loop.
    pub fn item_blocks(&self, item: &Item) -> Blocks {
        let is_in_loop = |&node: &u32| self.branching_around(node).is_some_and(|it| it.kind == BranchKind::While);
        match item {
            Item::Command(command) if command.nodes.first().is_some_and(is_in_loop) => Blocks::Maybe,
            _ => own_node(item).map_or(Blocks::Never, |node| self.node_blocks(node)),
        }
    }

    /// Cuts a plan into segments. An opaque node that is prebuilt becomes an empty command that stands for it. In our own
    /// graph, each outermost conditional node is a segment of such commands and its bodies'.
    pub fn cut(&self, items: Vec<Item>) -> (Vec<Segment>, u32) {
        self.cut_noting(items, |_| {})
    }

    /// Like `cut`, and tells `relies_on` each node that the segments need not to block.
    pub fn cut_noting(&self, items: Vec<Item>, mut relies_on: impl FnMut(u32)) -> (Vec<Segment>, u32) {
        let absorb = |item| match item {
            Item::Single { node, after } if self.is_caller(node) => {
                Item::Command(Command { work: Work::Empty, after, nodes: [node].into_iter().collect() })
            }
            item => item,
        };
        let (items, mut gathered) = if self.original.is_none() { self.gather(items) } else { (items, Gathered::new()) };
        let (mut segments, queues) = segments::cut_around(items.into_iter().map(absorb).collect(), |item| {
            let blocks = self.item_blocks(item);
            own_node(item).filter(|_| blocks == Blocks::Never).into_iter().for_each(&mut relies_on);
            blocks
        });
        for segment in &mut segments {
            if let SegmentBody::Single(node) = segment.body
                && let Some(commands) = gathered.remove(&node)
            {
                segment.body = SegmentBody::Commands(commands);
            }
        }
        (segments, queues)
    }
}

/// The node that an item runs just as it is.
pub fn own_node(item: &Item) -> Option<u32> {
    match item {
        Item::Single { node, .. } => Some(*node),
        Item::Command(Command { work: Work::Kernel(launch), .. }) if matches!(launch.kernel, Code::Fused(_)) => None,
        Item::Command(command) => command.nodes.first().copied(),
    }
}
