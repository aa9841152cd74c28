//! The executables of a pipeline's ranges.

use super::Command;
use crate::{Device, Executable, Graph, Node, Operation, Result, Stream};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

const MOST_RANGES: usize = 32;

/// For one recording. The most recently used comes first.
#[derive(Default)]
pub(super) struct Plans(Mutex<VecDeque<Arc<Entry>>>);

struct Entry {
    device: u64,
    range: Range<usize>,
    executable: Executable,
    /// A node inside a child can be set only while its graph exists.
    _graph: Graph,
    /// One for each command of the range.
    nodes: Vec<Node>,
    /// The list whose arguments the executable has. Locked from updating to launching.
    commands: Mutex<Arc<Vec<Command>>>,
}

/// A range of commands, as they were when it was asked for.
pub(super) struct Selection {
    pub plans: Arc<Plans>,
    pub commands: Arc<Vec<Command>>,
    pub range: Range<usize>,
}

impl Selection {
    /// The range's executable, made now if need be.
    fn entry(&self, device: &Device) -> Result<Arc<Entry>> {
        let mut entries = self.plans.0.lock();
        let found = entries.iter().position(|entry| entry.device == device.0.id && entry.range == self.range);
        if let Some(entry) = found.and_then(|index| entries.remove(index)) {
            entries.push_front(entry.clone());
            return Ok(entry);
        }
        drop(entries);
        let (graph, nodes) = self.graph()?;
        let (executable, commands) = (graph.instantiate(device)?, Mutex::new(self.commands.clone()));
        let entry = Arc::new(Entry {
            device: device.0.id,
            range: self.range.clone(),
            executable,
            _graph: graph,
            nodes,
            commands,
        });
        let mut entries = self.plans.0.lock();
        entries.push_front(entry.clone());
        entries.truncate(MOST_RANGES);
        Ok(entry)
    }

    /// Each group of commands between barriers is a child graph, whose nodes are unordered, and the children form a
    /// chain. Expanding them joins two groups only where that saves edges.
    fn graph(&self) -> Result<(Graph, Vec<Node>)> {
        let (graph, mut last, mut nodes) = (Graph::new(), None, Vec::new());
        for group in self.commands[self.range.clone()].split_inclusive(|command| command.barrier) {
            let holder = graph.add(&Operation::child(&Graph::new())?, Option::as_slice(&last))?;
            let inside = crate::graph::child_graph(&graph, holder)?;
            for command in group {
                nodes.push(inside.add(&named(command, self.range.start + nodes.len()), &[])?);
            }
            last = Some(holder);
        }
        Ok((graph, nodes))
    }

    pub fn launch(&self, stream: &Stream) -> Result<()> {
        let entry = self.entry(stream.device())?;
        let mut current = entry.commands.lock();
        if !Arc::ptr_eq(&current, &self.commands) {
            for (index, &node) in self.range.clone().zip(&entry.nodes) {
                if !Arc::ptr_eq(&current[index].operation.0, &self.commands[index].operation.0) {
                    entry.executable.set(node, &named(&self.commands[index], index))?;
                }
            }
            *current = self.commands.clone();
        }
        entry.executable.launch(stream)
    }
}

/// A fault should name the command, since its node's number means nothing to the program.
fn named(command: &Command, index: usize) -> Operation {
    let own = command.operation.label().map_or(String::new(), |label| format!(", {label}"));
    command.operation.clone().labelled(&format!("command {index}{own}"))
}

impl Plans {
    pub fn list(&self) -> Vec<(usize, usize, usize)> {
        self.0.lock().iter().map(|entry| (entry.range.start, entry.range.end, entry.executable.launches())).collect()
    }
}
