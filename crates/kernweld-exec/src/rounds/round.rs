//! One round: its calls as they last came, and the plan that stands for them.

use super::finder::Found;
use super::trial::Trial;
use super::wiring::{Outline, Wiring};
use super::{Calls, Deed, Front, Said};
use crate::Ripeness;
use indexmap::IndexMap;
use kernweld_inspect::repeat::Repeat;

/// A round is given up once it has been left this often, and twice more for each time that it was finished.
const MOST_DEPARTURES: u64 = 8;

/// The same goes for plans that have lost their memory, but it takes so many rounds to repay one.
const ROUNDS_A_REBUILD: u64 = 64;

/// A round that the timer ends so many times in a row is shortened.
const MOST_TIMEOUTS: usize = 3;

/// It gets one more for every fourth of its first runs, since the system takes any thread off its processor for spells.
const MOST_CREDIT: u64 = 32;

/// How many launches its plans may have for being loaded, checked and tuned, before a trial judges them as they are.
const MOST_REHEARSALS: u32 = 128;

pub struct Round<P> {
    /// Those that are held are at its start.
    pub calls: Calls,
    pub period: Option<usize>,
    pub source: u64,
    pub is_to_be_compiled: bool,
    pub trial: Trial,
    pub repeat: Repeat,
    /// How many calls the program had made when it last started.
    pub started_at: u64,
    /// How many calls were held at each of the latest holds, if the timer ended them all.
    timeouts: Vec<usize>,
    rebuilds: u64,
    rehearsals: u32,
    /// Made when it next starts.
    ready: Option<(P, Wiring)>,
    /// The place of each event's latest record among the calls that are held.
    records: IndexMap<u64, usize>,
}

impl<P> Round<P> {
    pub fn new(Found { calls, period, source }: Found, repeat: Repeat, is_to_be_compiled: bool) -> Round<P> {
        let (trial, started_at, timeouts, rebuilds, rehearsals, ready, records) = Default::default();
        Round {
            calls,
            period,
            source,
            is_to_be_compiled,
            trial,
            repeat,
            started_at,
            timeouts,
            rebuilds,
            rehearsals,
            ready,
            records,
        }
    }

    /// From its next start.
    pub fn compile(&mut self) {
        if !std::mem::replace(&mut self.is_to_be_compiled, true) {
            self.ready = None;
            self.trial.appeal();
        }
    }

    /// While its plans are not yet what a trial should judge, whether to hold it. It has begun.
    pub fn rehearse(&mut self, front: &mut impl Front<Plan = P>) -> Option<bool> {
        let (plan, _) = self.ready.as_mut().filter(|_| self.is_to_be_compiled && self.rehearsals < MOST_REHEARSALS)?;
        match front.ripeness(plan) {
            Ripeness::Compiling => Some(self.trial.is_won()),
            Ripeness::Untuned => {
                self.rehearsals += 1;
                Some(true)
            }
            Ripeness::Ripe => None,
        }
    }

    /// Makes its plan if it has none, and says whether it can be held now. `None` if it never can.
    pub fn begin(&mut self, front: &mut impl Front<Plan = P>) -> Option<bool> {
        if self.ready.take_if(|(plan, _)| !front.is_intact(plan)).is_some() {
            self.rebuilds += 1;
            (self.rebuilds <= MOST_DEPARTURES + self.repeat.held / ROUNDS_A_REBUILD).then_some(())?;
        }
        if self.ready.is_none() {
            if !front.may_prepare(self.calls.get(0).stream()) {
                return Some(false);
            }
            let (wiring, nodes) = Wiring::new(&self.calls, front)?;
            let (streams, is_to_be_compiled, repeat) =
                (wiring.streams.clone(), self.is_to_be_compiled, self.repeat.clone());
            self.ready = Some((front.prepare(&Outline { nodes, streams, is_to_be_compiled, repeat })?, wiring));
        }
        self.records.clear();
        let (plan, wiring) = self.ready.as_ref()?;
        Some(wiring.streams.iter().all(|&stream| front.is_clear(plan, stream)))
    }

    /// Counts a departure, and says whether the round is still worth keeping.
    pub fn depart(&mut self) -> bool {
        self.repeat.departures += 1;
        self.repeat.departures <= MOST_DEPARTURES + 2 * self.repeat.held
    }

    /// Says whether it is now to be shortened.
    pub fn count_timeout(&mut self, held: usize) -> bool {
        self.timeouts.push(held);
        self.timeouts.len() >= MOST_TIMEOUTS + self.repeat.held.min(MOST_CREDIT) as usize / 4
    }

    /// What to hold in its place: up to where the host always pauses, or else half of what that gets through in time.
    pub fn shortened(&self) -> Option<Found> {
        let (&[.., before, last], all) = (&self.timeouts[..], self.calls.len()) else { return None };
        let (range, period) = match self.period {
            // The next try starts after the pause, and so shows how far it is to the one after.
            Some(period) if before == last && last % period != 0 => (last..last + all, Some(period)),
            period if before == last => (0..last, period),
            period => {
                let least = *self.timeouts.iter().min()?;
                let period = period.or_else(|| self.calls.period(0..all)).filter(|&period| period <= least);
                (0..period.map_or(least / 2, |period| (least / 2 / period).max(1) * period), period)
            }
        };
        (!range.is_empty()).then(|| Found { calls: self.calls.part(range), period, source: self.source })
    }

    /// Whether the call is the very one that came here last time, and holding it takes nothing more.
    #[inline]
    pub fn expects(&self, index: usize, call: Said) -> bool {
        self.calls.get(index) == call && call.is_work()
    }

    /// Makes the plan stand for the call at this place, and says whether it could.
    #[inline]
    pub fn take(&mut self, index: usize, call: Said, front: &mut impl Front<Plan = P>) -> bool {
        self.expects(index, call) || self.calls.get(index).is_like(call) && self.change(index, call, front)
    }

    fn change(&mut self, index: usize, call: Said, front: &mut impl Front<Plan = P>) -> bool {
        let Some((plan, wiring)) = &mut self.ready else { return false };
        let node = wiring.first_nodes[index];
        let is_taken = match call.deed() {
            Deed::Work(work) => front.update(plan, node, work),
            Deed::Record(event) => {
                self.records.insert(event, index);
                true
            }
            Deed::Wait(event) => {
                let record = self.records.get(&event).copied();
                wiring.waits[&index] == record && (record.is_some() || front.may_await(call.stream(), event))
            }
            Deed::Graph { .. } if self.calls.get(index) == call => true,
            Deed::Graph { graph, .. } => {
                let nodes = front.nodes_of(call.stream(), graph).zip(wiring.graphs.get_mut(&index));
                nodes.is_some_and(|(new, old)| follow_graph(old, &new, |at, work| front.update(plan, node + at, work)))
            }
        };
        if is_taken {
            self.calls.set(index, call);
        }
        is_taken
    }

    /// Runs the plan in place of all its calls, and says whether it has.
    pub fn launch(&mut self, front: &mut impl Front<Plan = P>) -> bool {
        let Some((plan, wiring)) = &mut self.ready else { return false };
        let submit = |front: &mut _, index: usize| submit(front, self.calls.get(index));
        let (&main, others) = wiring.streams.split_first().expect("a round has calls");
        let is_launched = wiring.waits.iter().all(|(&index, record)| record.is_some() || submit(front, index))
            && others.iter().all(|&other| front.follow(main, other))
            && front.launch(plan, main);
        if is_launched {
            // These fail only where nothing runs any more.
            others.iter().for_each(|&other| _ = front.follow(other, main));
            self.records.values().for_each(|&index| _ = submit(front, index));
            wiring.graph_streams.iter().for_each(|&stream| front.mark_graphs(stream));
            self.timeouts.clear();
            self.repeat.held += 1;
        }
        is_launched
    }

    /// Submits its first calls as they were.
    pub fn release(&self, count: usize, front: &mut impl Front<Plan = P>) {
        let wiring = &self.ready.as_ref().expect("a round is held with its plan").1;
        for (index, call) in self.calls.iter().take(count).enumerate() {
            if !submit(front, call)
                && let Some(nodes) = wiring.graphs.get(&index)
            {
                nodes.iter().for_each(|node| _ = submit(front, node));
            }
        }
        wiring.graph_streams.iter().for_each(|&stream| front.mark_graphs(stream));
    }

    /// Whether it has such a call, or launches a graph that has.
    pub fn has(&self, is_such: &impl Fn(Said) -> bool) -> bool {
        let graphs = self.ready.iter().flat_map(|(_, wiring)| wiring.graphs.values());
        graphs.chain([&self.calls]).flat_map(Calls::iter).any(is_such)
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
