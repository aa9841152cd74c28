//! The graph that a round's streams and events make of its calls.
//!
//! It is launched on one of those streams, after the earlier work of all and before their later work. Waits for events from
//! before the round go ahead of it, and records after it. That only adds to the order that the program asked for.

use super::{Calls, Deed, Front};
use crate::Kin;
use indexmap::IndexMap;
use kernweld_graph::Work;
use kernweld_inspect::repeat::Repeat;
use rustc_hash::FxHashMap;

/// Each with the earlier nodes that it runs after.
pub type Nodes = Vec<(Work<u64>, Vec<u32>)>;

/// A round's graph.
pub struct Outline {
    pub nodes: Nodes,
    /// The first is the one that it is launched on.
    pub streams: Vec<u64>,
    /// If not, it only has to serve the round's first trial.
    pub is_to_be_compiled: bool,
    pub repeat: Repeat,
}

pub struct Wiring {
    /// The first is the one that the graph is launched on.
    pub streams: Vec<u64>,
    /// Those on which the program's own graphs are launched.
    pub graph_streams: Vec<u64>,
    /// Each call's first node.
    pub first_nodes: Vec<u32>,
    /// For each wait, by its place among the calls, the record that it waits for if that is in the round.
    pub waits: IndexMap<usize, Option<usize>>,
    /// The nodes of each launch of a graph, as they were at that call.
    pub graphs: FxHashMap<usize, Calls>,
}

/// The nodes that a stream's next one comes after.
type Frontier = Vec<u32>;

#[derive(Default)]
struct Builder {
    nodes: Nodes,
    streams: IndexMap<u64, (Kin, Frontier)>,
}

impl Builder {
    /// Makes the stream follow those that it waits for unasked, and gives its frontier.
    fn arrive(&mut self, stream: u64) -> &mut Frontier {
        let leader = self.streams[&stream].0.leader();
        let leaders = self.streams.values().filter(|(kin, _)| Some(*kin) == leader);
        let led = Vec::from_iter(leaders.flat_map(|(_, frontier)| frontier.clone()));
        let frontier = &mut self.streams[&stream].1;
        include(frontier, &led);
        frontier
    }

    fn add(&mut self, stream: u64, work: Work<u64>) {
        let node = self.nodes.len() as u32;
        let after = std::mem::replace(self.arrive(stream), vec![node]);
        self.nodes.push((work, after));
    }
}

fn include(frontier: &mut Frontier, others: &[u32]) {
    frontier.extend(others);
    frontier.sort_unstable();
    frontier.dedup();
}

impl Wiring {
    /// `None` if one of its streams or graphs is gone.
    pub fn new(calls: &Calls, front: &mut impl Front) -> Option<(Wiring, Nodes)> {
        let (streams, graph_streams, first_nodes, waits, graphs) = Default::default();
        let (mut wiring, mut builder) =
            (Wiring { streams, graph_streams, first_nodes, waits, graphs }, Builder::default());
        let mut records: FxHashMap<u64, (usize, Frontier)> = FxHashMap::default();
        for (index, call) in calls.iter().enumerate() {
            let stream = call.stream();
            builder.streams.entry(stream).or_insert((front.kin(stream)?, Frontier::new()));
            wiring.first_nodes.push(builder.nodes.len() as u32);
            match call.deed() {
                Deed::Work(work) => builder.add(stream, work),
                Deed::Record(event) => _ = records.insert(event, (index, builder.arrive(stream).clone())),
                Deed::Wait(event) => {
                    let record = records.get(&event);
                    include(builder.arrive(stream), record.map_or(&[], |(_, frontier)| frontier));
                    wiring.waits.insert(index, record.map(|&(place, _)| place));
                }
                Deed::Graph { graph, .. } => {
                    let nodes = front.nodes_of(stream, graph)?;
                    builder.arrive(stream);
                    for node in nodes.iter() {
                        let Deed::Work(work) = node.deed() else { return None };
                        builder.add(stream, work);
                    }
                    wiring.graphs.insert(index, nodes);
                    wiring.graph_streams.push(stream);
                }
            }
        }
        wiring.graph_streams.sort_unstable();
        wiring.graph_streams.dedup();
        // The launch then has the order that any of its calls has with streams outside the round.
        let ties = |kin| [Kin::Default, Kin::Blocking].iter().position(|&it| it == kin).unwrap_or(2);
        builder.streams.sort_by_key(|_, (kin, _)| ties(*kin));
        wiring.streams = builder.streams.into_keys().collect();
        Some((wiring, builder.nodes))
    }
}
