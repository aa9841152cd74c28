//! Some calls of a round, in a row, and the plan that stands for them.

use super::wiring::{Outline, Wiring};
use super::{Calls, Deed, Front, Said};
use indexmap::IndexMap;
use kernweld_inspect::repeat::Repeat;
use std::ops::Range;

pub struct Piece<P> {
    /// Its places among the round's calls. Its wiring and its records count from the first.
    pub places: Range<usize>,
    pub plan: P,
    wiring: Wiring,
    /// The place of each event's latest record among the calls that are held.
    records: IndexMap<u64, usize>,
}

impl<P> Piece<P> {
    pub fn new(
        calls: &Calls,
        places: Range<usize>,
        (is_to_be_compiled, repeat): (bool, Repeat),
        front: &mut impl Front<Plan = P>,
    ) -> Option<Piece<P>> {
        let (wiring, nodes) = Wiring::new(&calls.part(places.clone()), front)?;
        let plan = front.prepare(&Outline { nodes, streams: wiring.streams.clone(), is_to_be_compiled, repeat })?;
        Some(Piece { places, plan, wiring, records: IndexMap::new() })
    }

    /// Says whether it can be held now.
    pub fn begin(&mut self, front: &mut impl Front<Plan = P>) -> bool {
        self.records.clear();
        self.wiring.streams.iter().all(|&stream| front.is_clear(&self.plan, stream))
    }

    /// Makes the plan stand for `call` in place of `old`, which is like it, and says whether it could.
    pub fn change(&mut self, place: usize, old: Said, call: Said, front: &mut impl Front<Plan = P>) -> bool {
        let Piece { places, plan, wiring, records } = self;
        let index = place - places.start;
        let node = wiring.first_nodes[index];
        match call.deed() {
            Deed::Work(work) => front.update(plan, node, work),
            Deed::Record(event) => {
                records.insert(event, index);
                true
            }
            Deed::Wait(event) => {
                let record = records.get(&event).copied();
                wiring.waits[&index] == record && (record.is_some() || front.may_await(call.stream(), event))
            }
            Deed::Graph { .. } if old == call => true,
            Deed::Graph { graph, .. } => {
                let nodes = front.nodes_of(call.stream(), graph).zip(wiring.graphs.get_mut(&index));
                nodes.is_some_and(|(new, old)| follow_graph(old, &new, |at, work| front.update(plan, node + at, work)))
            }
        }
    }

    /// Runs the plan in place of its calls, and says whether it has.
    pub fn launch(&mut self, calls: &Calls, front: &mut impl Front<Plan = P>) -> bool {
        let Piece { places, plan, wiring, records } = self;
        let submit = |front: &mut _, index: usize| submit(front, calls.get(places.start + index));
        let (&main, others) = wiring.streams.split_first().expect("a piece has calls");
        let is_launched = wiring.waits.iter().all(|(&index, record)| record.is_some() || submit(front, index))
            && others.iter().all(|&other| front.follow(main, other))
            && front.launch(plan, main);
        if is_launched {
            // These fail only where nothing runs any more.
            others.iter().for_each(|&other| _ = front.follow(other, main));
            records.values().for_each(|&index| _ = submit(front, index));
        }
        is_launched
    }

    /// Submits its calls before the place `end` as they were.
    pub fn release(&self, calls: &Calls, end: usize, front: &mut impl Front<Plan = P>) {
        for (index, call) in (self.places.start..end).map(|place| calls.get(place)).enumerate() {
            if !submit(front, call)
                && let Some(nodes) = self.wiring.graphs.get(&index)
            {
                nodes.iter().for_each(|node| _ = submit(front, node));
            }
        }
    }

    /// Those on which it launches the program's own graphs.
    pub fn graph_streams(&self) -> &[u64] {
        &self.wiring.graph_streams
    }

    /// The nodes of the graphs that it launches.
    pub fn graphs(&self) -> impl Iterator<Item = &Calls> {
        self.wiring.graphs.values()
    }
}

fn submit(front: &mut impl Front, call: Said) -> bool {
    front.submit(call.stream(), call.deed())
}

/// Brings `old` to `new` through `update`, and says whether it came all the way.
fn follow_graph(old: &mut Calls, new: &Calls, mut update: impl FnMut(u32, kernweld_graph::Work<u64>) -> bool) -> bool {
    old.len() == new.len()
        && new.iter().enumerate().all(|(index, node)| {
            if old.get(index) == node {
                return true;
            }
            let is_updated = old.get(index).is_like(node)
                && matches!(node.deed(), Deed::Work(work) if update(index as u32, work.clone()));
            is_updated.then(|| old.set(index, node)).is_some()
        })
}
