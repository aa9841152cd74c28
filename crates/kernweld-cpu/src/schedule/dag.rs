//! Prebuilt commands, in the form in which `flight` runs them.
//!
//! They are renumbered in the order in which a lone worker would run them. So any worker mostly walks these arrays
//! forwards, and knows which closures to fetch ahead of time.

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
    /// The new number of each command as it was given.
    places: Vec<u32>,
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
const NO_CALLER: u32 = u32::MAX;

fn caller(work: &Work<KernelRef>, nodes: &[u32]) -> u32 {
    if let (Work::Empty, &[node]) = (work, nodes) { node } else { NO_CALLER }
}

/// Where each command comes in a depth-first run.
fn places(commands: &[Command<KernelRef>]) -> Vec<u32> {
    let backwards = || commands.iter().enumerate().rev().map(|(index, command)| (index as u32, command));
    let edges = backwards().flat_map(|(to, command)| command.after.iter().map(move |edge| (edge.from, to)));
    let successors = Lists::new(commands.len(), edges);
    let mut ready: Vec<_> =
        backwards().filter(|(_, command)| command.after.is_empty()).map(|(index, _)| index).collect();
    // Until a command is ready, its entry counts what it still waits for.
    let mut places: Vec<_> = commands.iter().map(|command| command.after.len() as u32).collect();
    for place in 0..commands.len() as u32 {
        let command = ready.pop().expect("commands form no cycle");
        places[command as usize] = place;
        for &next in successors.of(command) {
            places[next as usize] -= 1;
            ready.extend((places[next as usize] == 0).then_some(next));
        }
    }
    places
}

pub struct Dag(Mutex<Snapshot>);

impl Dag {
    pub fn new(commands: Vec<Command<KernelRef>>, namer: Namer) -> Result<Dag> {
        commands.iter().try_for_each(|command| super::check(&command.work))?;
        let places = places(&commands);
        let place = |command: u32| places[command as usize];
        let numbered = || commands.iter().enumerate().map(|(index, command)| (places[index], command));
        let edges = numbered().rev().flat_map(|(to, command)| command.after.iter().map(move |it| (place(it.from), to)));
        let nodes = numbered().flat_map(|(index, command)| command.nodes.iter().map(move |&node| (index, node)));
        let (successors, nodes) = (Lists::new(commands.len(), edges), Lists::new(commands.len(), nodes));
        let roots = numbered().rev().filter(|(_, command)| command.after.is_empty()).map(|(index, _)| index).collect();
        let (mut predecessors, mut work) = (vec![0; commands.len()], vec![Work::Empty; commands.len()]);
        for (command, &place) in commands.into_iter().zip(&places) {
            (predecessors[place as usize], work[place as usize]) = (command.after.len() as u32, command.work);
        }
        let shape = Shape { places, predecessors, successors, roots, nodes, namer, spare_tallies: Mutex::default() };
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
        let (contents, command) = (Arc::make_mut(contents), shape.places[command as usize]);
        contents.work[command as usize] = work.clone();
        contents.callers[command as usize] = caller(work, shape.nodes.of(command));
        contents.has_kernels |= matches!(work, Work::Kernel(_));
        Ok(true)
    }
}
