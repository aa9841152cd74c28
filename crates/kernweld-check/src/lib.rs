//! Internal to kernweld, with no stable API: finds races and bad accesses in what the CPU device runs.
//!
//! The device makes a [`Task`] for each kernel, copy and fill. Each block of a kernel has a [`Watch`], which its code tells
//! of every access and barrier. `global` and `shared` check accesses as they happen. What a graph's nodes touched is kept
//! as `footprint`s, which `races` compares when the launch ends.

mod barriers;
mod clocks;
mod finding;
mod footprint;
mod global;
mod memory;
mod numbering;
mod order;
mod races;
mod shared;
mod site;
mod task;
mod watch;

pub use clocks::Meeting;
pub use finding::{Finding, FindingKind, Place};
pub use numbering::{members, position};
pub use site::{Access, Listing, Site};
pub use task::{Lifetime, Task};
pub use watch::{Ruined, WarpAccess, Watch};

use kernweld_device::Namer;
use kernweld_graph::FlatGraph;
use memory::Memory;
use parking_lot::Mutex;
use races::{Graph, Record};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

/// How many findings of one kind are reported.
const MOST_OF_A_KIND: usize = 100;

pub struct Checker {
    pub memory: Memory,
    /// By the address of the executable's namer, which each of its commands carries.
    graphs: Mutex<FxHashMap<usize, Arc<Graph>>>,
    report: Mutex<Report>,
    log: Option<File>,
}

#[derive(Default)]
struct Report {
    findings: Vec<Finding>,
    /// For each kind, what makes its findings differ.
    seen: FxHashMap<FindingKind, FxHashSet<String>>,
}

fn key(namer: &Namer) -> usize {
    Arc::as_ptr(namer).addr()
}

impl Checker {
    /// `log` gets a line of JSON for each finding, as it is made.
    pub fn new(log: Option<File>) -> Arc<Checker> {
        let (memory, graphs, report) = Default::default();
        Arc::new(Checker { memory, graphs, report, log })
    }

    /// The findings since the last call.
    pub fn take_findings(&self) -> Vec<Finding> {
        std::mem::take(&mut self.report.lock().findings)
    }

    /// Makes a graph's order known, before a launch of it is queued.
    pub fn enter_graph(&self, graph: &FlatGraph, namer: &Namer) {
        self.enter(graph, namer, None);
    }

    /// The same for the body of an if or while node, which is `node` of a graph that has been entered.
    pub fn enter_body(&self, body: &FlatGraph, namer: &Namer, (outer, node): (&Namer, u32)) {
        self.enter(body, namer, self.graph(outer).map(|graph| (graph, node)));
    }

    /// Notes that an if or while node, which is about to run, reads the word at `address`.
    pub fn read_condition(&self, (namer, node): (&Namer, u32), address: u64) {
        let mut footprint = footprint::Footprint::default();
        footprint.add_bytes(Access::StrongRead, address..address + 4);
        if let Some(graph) = self.graph(namer) {
            graph.keep_condition(Record { doer: (namer.clone(), node), footprint, kernel: None, lifetime: None });
        }
    }

    fn enter(&self, graph: &FlatGraph, namer: &Namer, outer: Option<(Arc<Graph>, u32)>) {
        let mut graphs = self.graphs.lock();
        if !graphs.contains_key(&key(namer)) {
            graphs.retain(|_, graph| graph.is_in_use());
            graphs.insert(key(namer), Arc::new(Graph::new(graph, namer, outer)));
        }
    }

    /// Looks for races in the launch that has just finished.
    pub fn leave_graph(&self, namer: &Namer) {
        if let Some(graph) = self.graph(namer) {
            graph.end_launch(self, namer);
        }
    }

    fn graph(&self, namer: &Namer) -> Option<Arc<Graph>> {
        self.graphs.lock().get(&key(namer)).cloned()
    }

    /// Reports work that the runtime refused to start, because it names freed memory.
    pub fn refused_as_freed(&self, node: Option<String>, kernel: Option<&str>, address: u64) {
        let place = Place::new("holds the address", node, kernel);
        let message = format!("{address:#x} has been freed, so the launch was refused");
        self.add(FindingKind::UseAfterFree, format!("{place}"), || (message, vec![place], address..address + 1));
    }

    /// Reports a finding, unless one with the same `identity` has been.
    fn add(
        &self,
        kind: FindingKind,
        identity: String,
        describe: impl FnOnce() -> (String, Vec<Place>, std::ops::Range<u64>),
    ) {
        self.add_finding(kind, identity, || {
            let (message, places, bytes) = describe();
            Finding { kind, message, places, bytes: (!bytes.is_empty()).then_some(bytes), edge: None }
        });
    }

    fn add_finding(&self, kind: FindingKind, identity: String, make: impl FnOnce() -> Finding) {
        let is_new = {
            let mut report = self.report.lock();
            let seen = report.seen.entry(kind).or_default();
            seen.len() < MOST_OF_A_KIND && seen.insert(identity)
        };
        // Naming a node takes the runtime's locks, so ours is not held meanwhile.
        if is_new {
            let finding = make();
            let line = serde_json::to_string(&finding).expect("it is plain data") + "\n";
            // One write, since other processes may be appending too.
            if let Some(Err(error)) = self.log.as_ref().map(|mut log| log.write_all(line.as_bytes())) {
                eprintln!("kernweld: cannot log a finding ({error}): {finding}");
            }
            self.report.lock().findings.push(finding);
        }
    }

    fn has_room_for(&self, kind: FindingKind) -> bool {
        self.report.lock().seen.get(&kind).is_none_or(|seen| seen.len() < MOST_OF_A_KIND)
    }
}
