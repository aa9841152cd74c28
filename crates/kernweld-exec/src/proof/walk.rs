//! Runs a graph node by node on one queue, without hanging one whose nodes wait for each other.
//!
//! A node whose code is unknown may be waiting for another that is not ordered with it. So such nodes are put off until
//! nothing else is ready, and then run side by side. If they do not end soon, the rest follows with its exact edges.
//!
//! The host reads a conditional node's word and goes through its body, unless that would mean a long wait.
//!
//! No lifted code runs here, so a lifted setter's node is always its `probe`.

use super::probe::Probe;
use crate::RunOpaque;
use crate::control::read_word;
use crate::snapshot::Snapshot;
use kernweld_device::{Event, Prebuilt, Queue, Result};
use kernweld_graph::{BranchKind, Branching, FlatNode, Work};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long the host waits for the program's work, which may in turn be waiting for the host.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// For this long it waits without sleeping.
pub const SHORT_WAIT: Duration = Duration::from_millis(2);

/// A GPU runs no more streams than this independently.
const MOST_LANES: usize = 32;

pub fn happens_soon(mut has_happened: impl FnMut() -> Result<bool>) -> Result<bool> {
    let started = Instant::now();
    while !has_happened()? {
        match started.elapsed() {
            waited if waited > LONG_WAIT => return Ok(false),
            waited if waited > SHORT_WAIT => std::thread::sleep(waited / 16),
            _ => std::thread::yield_now(),
        }
    }
    Ok(true)
}

/// A loop's later rounds are left to the device.
const MOST_ROUNDS: usize = 4;

/// Puts a node's work on the launch's queue, or its probe if it has one. It is called only while no other queue has any of the graph's.
type Submit<'a> = dyn FnMut(u32, &Work, Option<&Probe>) -> Result<()> + 'a;

/// All that must not fail once a launch has begun.
pub struct Walk {
    /// Each conditional node that the device can run whole.
    conditionals: BTreeMap<u32, Arc<dyn Prebuilt>>,
    probes: BTreeMap<u32, Probe>,
    /// How long it took to make.
    pub cost: Duration,
}

struct Walker<'a, 's, 'o> {
    walk: &'a Walk,
    state: &'a Snapshot,
    queue: &'a Arc<dyn Queue>,
    submit: &'a mut Submit<'s>,
    /// It also takes a conditional node, by its first marker, and a node that has a probe.
    opaque: &'a mut RunOpaque<'o>,
    /// The program's work did not end in time, so conditions are no longer waited for.
    is_stuck: bool,
}

impl Walk {
    pub fn new(state: &Snapshot) -> Result<Walk> {
        let started = Instant::now();
        state.admit_lifted_setters()?;
        for node in (0..state.graph.nodes.len() as u32).filter(|&node| state.is_caller(node) && !state.is_marker(node))
        {
            state.original.iter().try_for_each(|original| original.alone(node).map(drop))?;
        }
        let whole = |(&node, branching)| Some(state.prebuild_unlifted(branching)?.map(|whole| (node, whole)));
        let conditionals = state.branchings.iter().filter_map(whole).collect::<Result<_>>()?;
        Ok(Walk { conditionals, probes: Probe::all(state)?, cost: started.elapsed() })
    }

    /// # Safety
    /// The memory that the graph touches stays live until it has run.
    pub unsafe fn run(
        self,
        state: &Snapshot,
        queue: &Arc<dyn Queue>,
        submit: &mut Submit,
        opaque: &mut RunOpaque,
    ) -> Result<()> {
        let prebuilt = |node| self.conditionals.get(&node).or(self.probes.get(&node).map(|probe| &probe.commands));
        let mut opaque = |node, queue: &Arc<dyn Queue>| match prebuilt(node) {
            // SAFETY: the caller's promise.
            Some(whole) => unsafe { queue.run(whole) },
            None => opaque(node, queue),
        };
        let mut walker = Walker { walk: &self, state, queue, submit, opaque: &mut opaque, is_stuck: false };
        // SAFETY: the caller's promise.
        unsafe { walker.run(0..state.graph.nodes.len() as u32) }
    }
}

impl Walker<'_, '_, '_> {
    /// # Safety
    /// As for [`Walk::run`], and `nodes` are the whole graph's or a body's.
    unsafe fn run(&mut self, nodes: Range<u32>) -> Result<()> {
        let (state, mut agenda) = (self.state, Agenda::new(self.state, nodes));
        while let nodes @ [_, ..] = &agenda.next()[..] {
            // SAFETY: the caller's promise.
            unsafe {
                match (nodes, &state.graph.nodes[nodes[0] as usize]) {
                    (&[node], FlatNode::Work(work)) => (self.submit)(node, work, self.walk.probes.get(&node))?,
                    (&[node], _) if let Some(branching) = state.branchings.get(&node) => self.branch(branching)?,
                    (&[node], FlatNode::Opaque) => (self.opaque)(node, self.queue)?,
                    _ => self.run_side_by_side(nodes, &mut agenda)?,
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_side_by_side(&mut self, nodes: &[u32], agenda: &mut Agenda) -> Result<()> {
        let mut lanes = Lanes::fork(self.state, self.queue)?;
        // SAFETY: the caller's promise.
        let mut add = |lanes: &mut Lanes, node: u32| unsafe { lanes.add(node, self.opaque) };
        nodes.iter().try_for_each(|&node| add(&mut lanes, node))?;
        if !happens_soon(|| lanes.have_ended()).unwrap_or(false) {
            while let nodes @ [_, ..] = &agenda.next()[..] {
                nodes.iter().try_for_each(|&node| add(&mut lanes, node))?;
            }
        }
        lanes.join()
    }

    /// # Safety
    /// As for `run`.
    unsafe fn branch(&mut self, branching: &Branching) -> Result<()> {
        for _ in 0..MOST_ROUNDS {
            // SAFETY: the caller's promise.
            let Some(value) = (unsafe { self.condition(branching)? }) else { break };
            let Some(body) = branching.choice(value) else { return Ok(()) };
            // SAFETY: the caller's promise.
            unsafe { self.run(branching.body(body))? };
            if branching.kind != BranchKind::While {
                return Ok(());
            }
        }
        (self.opaque)(branching.markers[0], self.queue)
    }

    /// `None` if the device is to decide.
    ///
    /// # Safety
    /// As for `run`.
    unsafe fn condition(&mut self, branching: &Branching) -> Result<Option<u32>> {
        // One that cannot run whole is no loop, and lies in a loop in which nothing can be waiting for the host.
        let must_wait = !self.walk.conditionals.contains_key(&branching.markers[0]);
        while must_wait || !self.is_stuck {
            // SAFETY: the caller's promise.
            match unsafe { read_word(branching, self.queue)? } {
                None => self.is_stuck = true,
                value => return Ok(value),
            }
        }
        Ok(None)
    }
}

/// A conditional node is one node here, which goes by its first marker. Others wait for its last.
fn last_of(state: &Snapshot, node: u32) -> u32 {
    state.branchings.get(&node).map_or(node, |branching| branching.span().end - 1)
}

struct Agenda<'a> {
    state: &'a Snapshot,
    successors: FxHashMap<u32, Vec<u32>>,
    unmet: FxHashMap<u32, usize>,
    /// The nodes that are ready: those that cannot wait for another, and those that may.
    ready: [BTreeSet<u32>; 2],
}

impl<'a> Agenda<'a> {
    fn new(state: &'a Snapshot, nodes: Range<u32>) -> Agenda<'a> {
        let (successors, unmet, ready) = Default::default();
        let mut agenda = Agenda { state, successors, unmet, ready };
        let outermost = std::iter::successors(Some(nodes.start), |&node| Some(last_of(state, node) + 1));
        for node in outermost.take_while(|node| nodes.contains(node)) {
            let before = || state.graph.dependencies(node).iter().filter(|before| nodes.contains(before));
            before().for_each(|&before| agenda.successors.entry(before).or_default().push(node));
            agenda.unmet.insert(node, before().count());
            agenda.admit(node);
        }
        agenda
    }

    fn admit(&mut self, node: u32) {
        if self.unmet[&node] == 0 {
            let may_wait = (node..=last_of(self.state, node)).any(|part| self.state.may_wait(part));
            self.ready[usize::from(may_wait)].insert(node);
        }
    }

    /// One node that cannot wait, or else all the ready ones that may.
    fn next(&mut self) -> Vec<u32> {
        let first = self.ready[0].pop_first();
        let nodes = first.map_or_else(|| Vec::from_iter(std::mem::take(&mut self.ready[1])), |node| vec![node]);
        for &node in &nodes {
            for later in self.successors.remove(&last_of(self.state, node)).unwrap_or_default() {
                self.unmet.entry(later).and_modify(|unmet| *unmet -= 1);
                self.admit(later);
            }
        }
        nodes
    }
}

/// Branches of a queue, on which nodes wait only for those that they depend on.
struct Lanes<'a> {
    state: &'a Snapshot,
    trunk: &'a Arc<dyn Queue>,
    forked: Arc<dyn Event>,
    /// The latest node of each.
    tails: Vec<u32>,
    ends: BTreeMap<u32, Arc<dyn Event>>,
}

impl<'a> Lanes<'a> {
    fn fork(state: &'a Snapshot, trunk: &'a Arc<dyn Queue>) -> Result<Lanes<'a>> {
        let forked = state.engine.device.event(false)?;
        trunk.record(&forked)?;
        Ok(Lanes { state, trunk, forked, tails: Vec::new(), ends: BTreeMap::new() })
    }

    /// # Safety
    /// As for [`Walk::run`].
    unsafe fn add(&mut self, node: u32, opaque: &mut RunOpaque) -> Result<()> {
        let before = self.state.graph.dependencies(node);
        let fresh = if self.tails.len() < MOST_LANES { self.tails.len() } else { self.ends.len() % MOST_LANES };
        let index = self.tails.iter().position(|tail| before.contains(tail)).unwrap_or(fresh);
        let last = last_of(self.state, node);
        self.tails.resize(self.tails.len().max(index + 1), last);
        self.tails[index] = last;

        let (lane, end) = (self.trunk.branch(index)?, self.state.engine.device.event(false)?);
        lane.wait(&self.forked)?;
        before.iter().filter_map(|before| self.ends.get(before)).try_for_each(|event| lane.wait(event))?;
        match &self.state.graph.nodes[node as usize] {
            // SAFETY: the caller's promise.
            FlatNode::Work(work) if self.state.lifted_setter_at(node).is_none() => unsafe {
                lane.submit(&self.state.on_device(work)?)?
            },
            _ => opaque(node, &lane)?,
        }
        lane.record(&end)?;
        self.ends.insert(last, end);
        Ok(())
    }

    fn have_ended(&self) -> Result<bool> {
        self.tails.iter().try_fold(true, |all, tail| Ok(all && self.ends[tail].is_complete()?))
    }

    fn join(self) -> Result<()> {
        self.tails.iter().try_for_each(|tail| self.trunk.wait(&self.ends[tail]))
    }
}
