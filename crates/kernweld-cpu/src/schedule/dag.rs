//! Prebuilt commands, in the form in which `flight` runs them.

use super::flight::Tally;
use kernweld_device::*;
use parking_lot::Mutex;
use std::sync::Arc;

/// A list of numbers for each command.
pub struct Lists {
    starts: Vec<usize>,
    items: Vec<u32>,
}

impl Lists {
    /// From (command, item) pairs, in any order.
    fn new(commands: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Lists {
        let mut starts = vec![0; commands + 2];
        pairs.clone().for_each(|(command, _)| starts[command as usize + 2] += 1);
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut items = vec![0; starts[commands + 1]];
        for (command, item) in pairs {
            let next = &mut starts[command as usize + 1];
            items[*next] = item;
            *next += 1;
        }
        Lists { starts, items }
    }

    pub fn of(&self, command: u32) -> &[u32] {
        &self.items[self.starts[command as usize]..self.starts[command as usize + 1]]
    }
}

pub struct Shape {
    pub predecessors: Vec<u32>,
    /// The last one first, since a deque gives back its newest item.
    pub successors: Lists,
    /// Likewise.
    pub roots: Vec<u32>,
    pub nodes: Lists,
    pub namer: Namer,
    /// Those of runs that have finished.
    pub spare_tallies: Mutex<Vec<Arc<Tally>>>,
}

/// The commands as they were when a run was queued.
#[derive(Clone)]
pub struct Snapshot {
    pub shape: Arc<Shape>,
    pub contents: Arc<Contents>,
}

#[derive(Clone)]
pub struct Contents {
    pub work: Vec<Work<KernelRef>>,
    /// For each command that is empty and stands for one node, which may be a host node, that node.
    pub callers: Vec<u32>,
    /// Whether any command is a kernel, or once was.
    pub has_kernels: bool,
}

/// In `callers`, any other command.
pub const NO_CALLER: u32 = u32::MAX;

fn caller(work: &Work<KernelRef>, nodes: &[u32]) -> u32 {
    if let (Work::Empty, &[node]) = (work, nodes) { node } else { NO_CALLER }
}

pub struct Dag(Mutex<Snapshot>);

impl Dag {
    pub fn new(commands: Vec<Command<KernelRef>>, namer: Namer) -> Result<Dag> {
        commands.iter().try_for_each(|command| super::check(&command.work))?;
        let numbered = || commands.iter().enumerate().map(|(index, command)| (index as u32, command));
        let edges = numbered().rev().flat_map(|(to, command)| command.after.iter().map(move |edge| (edge.from, to)));
        let nodes = numbered().flat_map(|(index, command)| command.nodes.iter().map(move |&node| (index, node)));
        let shape = Shape {
            predecessors: commands.iter().map(|command| command.after.len() as u32).collect(),
            successors: Lists::new(commands.len(), edges),
            roots: numbered().rev().filter(|(_, command)| command.after.is_empty()).map(|(index, _)| index).collect(),
            nodes: Lists::new(commands.len(), nodes),
            namer,
            spare_tallies: Mutex::default(),
        };
        let mut work: Vec<_> = commands.into_iter().map(|command| command.work).collect();
        work.shrink_to_fit();
        let callers = (0..).zip(&work).map(|(command, work)| caller(work, shape.nodes.of(command))).collect();
        let has_kernels = work.iter().any(|work| matches!(work, Work::Kernel(_)));
        let contents = Arc::new(Contents { work, callers, has_kernels });
        Ok(Dag(Mutex::new(Snapshot { shape: Arc::new(shape), contents })))
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.0.lock().clone()
    }
}

impl Prebuilt for Dag {
    fn update(&self, command: u32, work: &Work<KernelRef>) -> Result<bool> {
        super::check(work)?;
        let Snapshot { shape, contents } = &mut *self.0.lock();
        let contents = Arc::make_mut(contents);
        contents.work[command as usize] = work.clone();
        contents.callers[command as usize] = caller(work, shape.nodes.of(command));
        contents.has_kernels |= matches!(work, Work::Kernel(_));
        Ok(true)
    }
}
