//! Cuts a DAG of commands and opaque nodes into segments, and gives each a queue.
//!
//! A segment's waits are fixed when it is made and name earlier segments only, so segments form a DAG. A command joins
//! a segment only if each of its predecessors is in that segment or has finished before it starts. "Has finished" is
//! read from a vector clock with one entry for each queue, so the work for each edge is bounded.

use crate::{Command, Edge, Segment, SegmentBody};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The most queues that a plan uses. NVIDIA's driver has this many hardware queues by default.
pub const MAX_QUEUES: usize = 8;

/// An element of the DAG. Its edges index the list that holds it, which is in a topological order.
#[derive(Clone, Debug)]
pub enum Item {
    Command(Command),
    Single { node: u32, after: SmallVec<[Edge; 2]> },
}

/// For each queue, the last of its segments in some set. `None` sorts first.
type Clock = [Option<u32>; MAX_QUEUES];

/// Segments of which none is known to finish before another starts, by queue.
type Frontier = SmallVec<[u32; MAX_QUEUES]>;

#[derive(Default)]
struct Cutter {
    segments: Vec<Segment>,
    /// For each segment, what has finished once it has.
    clocks: Vec<Clock>,
    tails: Clock,
    /// The segment of commands that waits for exactly these.
    waiting_for: FxHashMap<Frontier, u32>,
}

/// The segments, and how many queues they use. An edge between two segments becomes a full wait, whatever its kind.
pub fn cut(items: Vec<Item>) -> (Vec<Segment>, u32) {
    let mut cutter = Cutter::default();
    // Made first, so that commands which wait for no opaque node never queue behind one.
    if items.iter().any(|item| matches!(item, Item::Command(command) if command.after.is_empty())) {
        cutter.segment_for_commands(Frontier::new());
    }
    // Each item's segment, and its index there.
    let mut places: Vec<(u32, u32)> = Vec::with_capacity(items.len());
    for item in items {
        let (Item::Command(Command { after, .. }) | Item::Single { after, .. }) = &item;
        let frontier = cutter.frontier(after.iter().map(|edge| places[edge.from as usize].0));
        let place = match item {
            Item::Single { node, .. } => (cutter.open(frontier, SegmentBody::Single(node)), 0),
            Item::Command(mut command) => {
                let segment = cutter.segment_for_commands(frontier);
                command.after.retain(|edge| {
                    let (home, index) = places[edge.from as usize];
                    edge.from = index;
                    home == segment
                });
                let SegmentBody::Commands(commands) = &mut cutter.segments[segment as usize].body else {
                    unreachable!("segment_for_commands returns a segment of commands")
                };
                commands.push(command);
                (segment, commands.len() as u32 - 1)
            }
        };
        places.push(place);
    }
    (cutter.segments, cutter.tails.iter().flatten().count().max(1) as u32)
}

impl Cutter {
    /// Those of `segments` that no other of them already waits for.
    fn frontier(&self, segments: impl Iterator<Item = u32>) -> Frontier {
        let mut last = Clock::default();
        for segment in segments {
            let queue = self.queue_of(segment);
            last[queue] = last[queue].max(Some(segment));
        }
        let implied = |segment: u32| {
            let follows = |&other: &u32| self.clocks[other as usize][self.queue_of(segment)] >= Some(segment);
            last.iter().flatten().filter(|&&other| other != segment).any(follows)
        };
        last.iter().flatten().copied().filter(|&segment| !implied(segment)).collect()
    }

    fn queue_of(&self, segment: u32) -> usize {
        self.segments[segment as usize].queue as usize
    }

    fn segment_for_commands(&mut self, frontier: Frontier) -> u32 {
        if let [only] = frontier[..]
            && matches!(self.segments[only as usize].body, SegmentBody::Commands(_))
        {
            return only;
        }
        if let Some(&segment) = self.waiting_for.get(&frontier) {
            return segment;
        }
        let segment = self.open(frontier.clone(), SegmentBody::Commands(Vec::new()));
        self.waiting_for.insert(frontier, segment);
        segment
    }

    /// Appends a segment, on a queue where it waits for nothing more than `after` if there is one.
    fn open(&mut self, mut after: Frontier, body: SegmentBody) -> u32 {
        let mut clock = self.merged(&after);
        let continued = after.iter().map(|&before| self.queue_of(before));
        let free = continued.chain(0..MAX_QUEUES).find(|&queue| clock[queue] == self.tails[queue]);
        let queue = free.unwrap_or_else(|| {
            let longest_unused = (0..MAX_QUEUES).min_by_key(|&queue| self.tails[queue]).unwrap_or(0);
            after = self.frontier(after.iter().copied().chain(self.tails[longest_unused]));
            clock = self.merged(&after);
            longest_unused
        });
        let index = self.segments.len() as u32;
        clock[queue] = Some(index);
        self.tails[queue] = Some(index);
        self.clocks.push(clock);
        self.segments.push(Segment { queue: queue as u32, after: after.into_vec(), body });
        index
    }

    fn merged(&self, segments: &[u32]) -> Clock {
        std::array::from_fn(|queue| segments.iter().filter_map(|&segment| self.clocks[segment as usize][queue]).max())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EdgeKind;
    use kernweld_graph::Work;

    /// Each node as (whether it is opaque, its dependencies).
    fn cut_nodes(nodes: &[(bool, Vec<u32>)]) -> (Vec<Segment>, u32) {
        let item = |(node, (opaque, after)): (u32, &(bool, Vec<u32>))| {
            let after = after.iter().map(|&from| Edge { from, kind: EdgeKind::Dependent }).collect();
            match opaque {
                true => Item::Single { node, after },
                false => Item::Command(Command { work: Work::Empty, after, nodes: [node].into_iter().collect() }),
            }
        };
        cut((0..).zip(nodes).map(item).collect())
    }

    /// For each node, the nodes that the segments make it wait for, as bits.
    fn waits(segments: &[Segment], nodes: usize) -> Vec<u64> {
        let (mut waits, mut finished) = (vec![u64::MAX; nodes], Vec::<u64>::new());
        for (index, segment) in segments.iter().enumerate() {
            let before = segment.after.iter().fold(0, |all, &before| all | finished[before as usize]);
            if let Some(tail) = segments[..index].iter().rposition(|other| other.queue == segment.queue) {
                assert_eq!(finished[tail] & !before, 0, "a queue adds a wait that `after` does not state");
            }
            let mut all = before;
            match &segment.body {
                SegmentBody::Single(node) => (waits[*node as usize], all) = (before, all | 1 << node),
                SegmentBody::Commands(commands) => {
                    for command in commands {
                        let inside = command.after.iter().map(|edge| commands[edge.from as usize].nodes[0] as usize);
                        waits[command.nodes[0] as usize] = inside.fold(before, |all, at| all | waits[at] | 1 << at);
                        all |= 1 << command.nodes[0];
                    }
                }
            }
            finished.push(all);
        }
        waits
    }

    #[test]
    fn random_graphs_keep_every_edge() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..300 {
            let mut node =
                |index| (random.u32(..8) <= round % 8, (0..index).filter(|_| random.u32(..index) < 2).collect());
            let nodes: Vec<(bool, Vec<u32>)> = (0..60).map(&mut node).collect();
            let (segments, queues) = cut_nodes(&nodes);
            assert!(segments.iter().all(|segment| segment.queue < queues) && queues as usize <= MAX_QUEUES);
            for (waits, (_, after)) in waits(&segments, nodes.len()).into_iter().zip(&nodes) {
                assert!(waits != u64::MAX && after.iter().all(|before| waits >> before & 1 == 1));
            }
        }
    }

    #[test]
    fn an_opaque_node_holds_up_only_its_dependents() {
        let nodes = [(true, vec![]), (false, vec![0]), (false, vec![]), (true, vec![2]), (false, vec![3])];
        assert_eq!(waits(&cut_nodes(&nodes).0, 5), [0, 0b1, 0, 0b100, 0b1100]);
    }

    #[test]
    fn commands_behind_one_opaque_node_share_a_segment_and_keep_their_edge_kinds() {
        let nodes = [(false, vec![]), (true, vec![0]), (false, vec![1]), (false, vec![0, 1]), (false, vec![0, 2, 3])];
        let (segments, queues) = cut_nodes(&nodes);
        assert_eq!((segments.len(), queues), (3, 1));
        let SegmentBody::Commands(commands) = &segments[2].body else { panic!("not commands") };
        assert_eq!(commands[2].after[..], [0, 1].map(|from| Edge { from, kind: EdgeKind::Dependent }));
    }
}
