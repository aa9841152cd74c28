use super::*;
use crate::EdgeKind;
use kernweld_graph::Work;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Kernel,
    Poller,
    Record,
    Wait,
    /// A host function, on a device that calls one at a time.
    Host,
}
use Kind::*;

type Node = (Kind, Vec<u32>);

fn cut_nodes(nodes: &[Node]) -> (Vec<Segment>, u32) {
    let item = |(node, (kind, after)): (u32, &Node)| {
        let after = after.iter().map(|&from| Edge { from, kind: EdgeKind::Dependent }).collect();
        match kind {
            Kernel | Poller => Item::Command(Command { work: Work::Empty, after, nodes: [node].into_iter().collect() }),
            Record | Wait | Host => Item::Single { node, after },
        }
    };
    cut_around((0..).zip(nodes).map(item).collect(), |item| {
        let node = match item {
            Item::Command(command) => command.nodes[0],
            Item::Single { node, .. } => *node,
        };
        match nodes[node as usize].0 {
            Kernel | Record => Blocks::Never,
            Poller | Wait => Blocks::Maybe,
            Host => Blocks::InTurn,
        }
    })
}

/// For each node, the nodes that the segments make it wait for, as bits.
fn waits(segments: &[Segment], nodes: usize) -> Vec<u128> {
    let (mut waits, mut finished) = (vec![u128::MAX; nodes], Vec::<u128>::new());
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

fn random_nodes(random: &mut fastrand::Rng) -> Vec<Node> {
    let (rarity, edges, count) = (random.u32(4..40), random.u32(1..4), random.u32(2..100));
    let mut barrier = None;
    let node = |index: u32| {
        let kind = [Poller, Record, Wait].get(random.usize(..rarity as usize)).copied().unwrap_or(Kernel);
        if random.u32(..40) == 0 {
            barrier = Some(index);
            return (Wait, (0..index).collect());
        }
        (kind, (0..index).filter(|&before| Some(before) == barrier || random.u32(..index) < edges).collect())
    };
    (0..count).map(node).collect()
}

#[test]
fn a_node_waits_for_its_ancestors_and_for_nothing_else_that_may_block() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let nodes = random_nodes(&mut random);
        let (segments, queues) = cut_nodes(&nodes);
        assert!(segments.iter().all(|segment| segment.queue < queues));
        let blocking: u128 =
            (0..).zip(&nodes).map(|(at, node)| u128::from(matches!(node.0, Poller | Wait)) << at).sum();
        let mut ancestors: Vec<u128> = Vec::new();
        for (waits, (_, after)) in waits(&segments, nodes.len()).into_iter().zip(&nodes) {
            let own = after.iter().fold(0, |all, &before| all | ancestors[before as usize] | 1 << before);
            assert!(waits != u128::MAX && own & !waits == 0, "an edge is lost");
            assert_eq!(waits & blocking, own & blocking);
            ancestors.push(own);
        }
    }
}

#[test]
fn only_branches_that_may_block_each_other_take_more_than_the_usual_queues() {
    let fan = |kind| cut_nodes(&vec![(kind, Vec::new()); 100]).1;
    assert_eq!([fan(Record), fan(Host), fan(Wait)], [8, 8, 100]);
}

#[test]
fn queues_are_used_again_after_a_join() {
    let mut nodes = vec![(Wait, vec![]), (Kernel, vec![])];
    for _ in 0..50 {
        let fork = nodes.len() as u32 - 1;
        nodes.extend(vec![(Wait, vec![fork]); 20]);
        nodes.push((Kernel, (fork + 1..=fork + 20).collect()));
    }
    assert_eq!(cut_nodes(&nodes).1, 21);
}

#[test]
fn pollers_stay_together_in_a_line_and_between_barriers() {
    let line = [(Wait, vec![]), (Poller, vec![]), (Kernel, vec![1]), (Poller, vec![2])];
    let between = [(Wait, vec![]), (Poller, vec![0]), (Poller, vec![0]), (Record, vec![1, 2])];
    assert_eq!([cut_nodes(&line).0.len(), cut_nodes(&between).0.len()], [2, 3]);
}

#[test]
fn commands_behind_one_opaque_node_share_a_segment_and_keep_their_edge_kinds() {
    let nodes = [(Kernel, vec![]), (Wait, vec![0]), (Kernel, vec![1]), (Kernel, vec![0, 1]), (Kernel, vec![0, 2, 3])];
    let (segments, queues) = cut_nodes(&nodes);
    assert_eq!((segments.len(), queues), (3, 1));
    let SegmentBody::Commands(commands) = &segments[2].body else { panic!("not commands") };
    assert_eq!(commands[2].after[..], [0, 1].map(|from| Edge { from, kind: EdgeKind::Dependent }));
}
