//! Cuts a DAG of commands and opaque nodes into segments, and gives each a queue.
//!
//! A segment's waits are fixed when it is made and name earlier segments only, so segments form a DAG. Waiting for one
//! means waiting for all of it, and for all that is ahead of it on its queue. That can hang nothing, since the only
//! blocking items that an item ends up waiting for are its ancestors:
//!
//! - commands share a segment only if none blocks and all follow the same blocking items, or if they form a line;
//! - a segment queues only behind its ancestors, or behind one that cannot block and follows no more than it does;
//! - between two items that each order the whole graph, commands with no opaque node among them are one segment. The
//!   device runs that as a DAG, and all that waits for it depends on all of it.

mod barriers;
mod queues;

use crate::{Command, Edge, Segment, SegmentBody};
use queues::{Frontier, Queues};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A plan uses more queues than this only for branches that may block. NVIDIA's driver has this many hardware queues.
pub const USUAL_QUEUES: usize = 8;

/// An element of the DAG. Its edges index the list that holds it, which is in a topological order.
#[derive(Clone, Debug)]
pub enum Item {
    Command(Command),
    Single { node: u32, after: SmallVec<[Edge; 2]> },
}

impl Item {
    fn after(&self) -> &[Edge] {
        let (Item::Command(Command { after, .. }) | Item::Single { after, .. }) = self;
        after
    }

    fn is_single(&self) -> bool {
        matches!(self, Item::Single { .. })
    }
}

/// Whether an item, once it has started, may wait for something that is not in its edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocks {
    Never,
    Maybe,
    /// It may, and the device runs only one such item at a time anyway.
    InTurn,
}

#[derive(Default)]
struct Cutter {
    queues: Queues,
    /// The segment of commands that waits for exactly these, and that others may join.
    waiting_for: FxHashMap<Frontier, u32>,
}

/// Like [`cut_around`], where every opaque node may block and no command does.
pub fn cut(items: Vec<Item>) -> (Vec<Segment>, u32) {
    cut_around(items, |item| if item.is_single() { Blocks::Maybe } else { Blocks::Never })
}

/// The segments, and how many queues they use. An edge between two segments becomes a full wait, whatever its kind.
/// `blocks` is asked only where the answer matters.
pub fn cut_around(items: Vec<Item>, mut blocks: impl FnMut(&Item) -> Blocks) -> (Vec<Segment>, u32) {
    if !items.iter().any(Item::is_single) {
        return (uncut(items), 1);
    }
    let (sections, mut waiters) = (barriers::sections(&items), vec![0u32; items.len()]);
    items.iter().flat_map(Item::after).for_each(|edge| waiters[edge.from as usize] += 1);

    let mut cutter = Cutter::default();
    // Each item's segment, and its index there.
    let mut places: Vec<(u32, u32)> = Vec::with_capacity(items.len());
    for (item, section) in items.into_iter().zip(sections) {
        let before = item.after().iter().filter(|edge| edge.from >= section.start);
        let frontier = cutter.queues.frontier(before.map(|edge| places[edge.from as usize].0));
        let segment = match item.after() {
            _ if let Item::Single { node, .. } = item => {
                places.push((cutter.queues.open(frontier, SegmentBody::Single(node), blocks(&item)), 0));
                continue;
            }
            _ if !section.has_singles => cutter.shared_segment(frontier),
            &[Edge { from, .. }] if waiters[from as usize] == 1 && cutter.is_line(places[from as usize].0) => {
                places[from as usize].0
            }
            _ => match blocks(&item) {
                Blocks::Never => cutter.shared_segment(frontier),
                _ => cutter.queues.open(frontier, SegmentBody::Commands(Vec::new()), Blocks::Maybe),
            },
        };
        let Item::Command(command) = item else { unreachable!("a single has been placed") };
        places.push((segment, cutter.append(segment, command, &places)));
    }
    cutter.queues.finish()
}

fn uncut(items: Vec<Item>) -> Vec<Segment> {
    let command = |item| if let Item::Command(command) = item { command } else { unreachable!("there is no single") };
    let commands: Vec<_> = items.into_iter().map(command).collect();
    let whole = |commands| Segment { queue: 0, after: Vec::new(), body: SegmentBody::Commands(commands) };
    Some(commands).filter(|commands| !commands.is_empty()).map(whole).into_iter().collect()
}

impl Cutter {
    fn has_commands(&self, segment: u32) -> bool {
        matches!(self.queues.segments[segment as usize].body, SegmentBody::Commands(_))
    }

    /// Whether the segment is a line of commands that starts with one that may block.
    fn is_line(&self, segment: u32) -> bool {
        self.has_commands(segment) && self.queues.blocks(segment)
    }

    fn shared_segment(&mut self, frontier: Frontier) -> u32 {
        if let [only] = frontier[..]
            && self.has_commands(only)
            && !self.queues.blocks(only)
        {
            return only;
        }
        if let Some(&segment) = self.waiting_for.get(&frontier) {
            return segment;
        }
        let segment = self.queues.open(frontier.clone(), SegmentBody::Commands(Vec::new()), Blocks::Never);
        self.waiting_for.insert(frontier, segment);
        segment
    }

    /// Keeps only the command's edges within the segment, and returns its index there.
    fn append(&mut self, segment: u32, mut command: Command, places: &[(u32, u32)]) -> u32 {
        command.after.retain(|edge| {
            let (home, index) = places[edge.from as usize];
            edge.from = index;
            home == segment
        });
        let SegmentBody::Commands(commands) = &mut self.queues.segments[segment as usize].body else {
            unreachable!("a command is given a segment of commands")
        };
        commands.push(command);
        commands.len() as u32 - 1
    }
}

#[cfg(test)]
mod tests;
