//! Runs a graph node by node on one queue, without hanging one whose nodes wait for each other.
//!
//! A node whose code is unknown may be waiting for another that is not ordered with it. So such nodes are put off until
//! nothing else is ready, and then run side by side. If they do not end soon, the rest follows with its exact edges.

use crate::RunOpaque;
use crate::snapshot::Snapshot;
use kernweld_device::{Event, Queue, Result};
use kernweld_graph::{FlatNode, Work};
use std::collections::{BTreeMap, BTreeSet};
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

/// Builds what runs the opaque nodes one at a time, which must not fail once a launch has begun.
pub fn is_possible(state: &Snapshot) -> bool {
    let opaque = state.graph.nodes.iter().position(|node| *node == FlatNode::Opaque);
    state.original.as_ref().zip(opaque).is_none_or(|(original, node)| original.alone(node as u32).is_ok())
}

/// `submit` puts a node's work on `queue`. It is called only while no other queue has any of the graph's.
///
/// # Safety
/// The memory that the graph touches stays live until it has run.
pub unsafe fn run(
    state: &Snapshot,
    queue: &Arc<dyn Queue>,
    submit: &mut dyn FnMut(u32, &Work) -> Result<()>,
    opaque: &mut RunOpaque,
) -> Result<()> {
    let mut agenda = Agenda::new(state);
    while let nodes @ [_, ..] = &agenda.next()[..] {
        match (nodes, &state.graph.nodes[nodes[0] as usize]) {
            (&[node], FlatNode::Work(work)) => submit(node, work)?,
            (&[node], FlatNode::Opaque) => opaque(node, queue)?,
            _ => {
                let mut lanes = Lanes::fork(state, queue)?;
                // SAFETY: the caller's promise.
                let mut add = |lanes: &mut Lanes, node: u32| unsafe { lanes.add(node, opaque) };
                nodes.iter().try_for_each(|&node| add(&mut lanes, node))?;
                if !happens_soon(|| lanes.have_ended()).unwrap_or(false) {
                    while let nodes @ [_, ..] = &agenda.next()[..] {
                        nodes.iter().try_for_each(|&node| add(&mut lanes, node))?;
                    }
                }
                lanes.join()?;
            }
        }
    }
    Ok(())
}

struct Agenda<'a> {
    state: &'a Snapshot,
    successors: Vec<Vec<u32>>,
    unmet: Vec<usize>,
    /// The nodes that are ready: those that cannot wait for another, and those that may.
    ready: [BTreeSet<u32>; 2],
}

impl<'a> Agenda<'a> {
    fn new(state: &'a Snapshot) -> Agenda<'a> {
        let count = state.graph.nodes.len();
        let mut agenda =
            Agenda { state, successors: vec![Vec::new(); count], unmet: Vec::new(), ready: Default::default() };
        for node in 0..count as u32 {
            let before = state.graph.dependencies(node);
            before.iter().for_each(|&before| agenda.successors[before as usize].push(node));
            agenda.unmet.push(before.len());
            agenda.admit(node);
        }
        agenda
    }

    fn admit(&mut self, node: u32) {
        let may_wait = match &self.state.graph.nodes[node as usize] {
            FlatNode::Work(Work::Kernel(launch)) => {
                self.state.kernels.get(&launch.kernel).and_then(|kernel| kernel.source.lifted()).is_none()
            }
            FlatNode::Work(_) => false,
            FlatNode::Opaque => !self.state.library_calls.contains_key(&node),
        };
        self.ready[usize::from(may_wait)].extend((self.unmet[node as usize] == 0).then_some(node));
    }

    /// One node that cannot wait, or else all the ready ones that may.
    fn next(&mut self) -> Vec<u32> {
        let first = self.ready[0].pop_first();
        let nodes = first.map_or_else(|| Vec::from_iter(std::mem::take(&mut self.ready[1])), |node| vec![node]);
        for &node in &nodes {
            for later in std::mem::take(&mut self.successors[node as usize]) {
                self.unmet[later as usize] -= 1;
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
    /// As for `run`.
    unsafe fn add(&mut self, node: u32, opaque: &mut RunOpaque) -> Result<()> {
        let before = self.state.graph.dependencies(node);
        let fresh = if self.tails.len() < MOST_LANES { self.tails.len() } else { self.ends.len() % MOST_LANES };
        let index = self.tails.iter().position(|tail| before.contains(tail)).unwrap_or(fresh);
        self.tails.resize(self.tails.len().max(index + 1), node);
        self.tails[index] = node;

        let (lane, end) = (self.trunk.branch(index)?, self.state.engine.device.event(false)?);
        lane.wait(&self.forked)?;
        before.iter().filter_map(|before| self.ends.get(before)).try_for_each(|event| lane.wait(event))?;
        match &self.state.graph.nodes[node as usize] {
            // SAFETY: the caller's promise.
            FlatNode::Work(work) => unsafe { lane.submit(&self.state.on_device(work)?)? },
            FlatNode::Opaque => opaque(node, &lane)?,
        }
        lane.record(&end)?;
        self.ends.insert(node, end);
        Ok(())
    }

    fn have_ended(&self) -> Result<bool> {
        self.tails.iter().try_fold(true, |all, tail| Ok(all && self.ends[tail].is_complete()?))
    }

    fn join(self) -> Result<()> {
        self.tails.iter().try_for_each(|tail| self.trunk.wait(&self.ends[tail]))
    }
}
