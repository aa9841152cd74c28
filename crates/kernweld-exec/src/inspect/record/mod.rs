//! Saving a launch: the graph, its kernels, and the memory that it can reach.
//!
//! Our own executables are described in `ours`. Another runtime's graphs are described by whoever reads them, and both
//! go through [`save`].

mod memory;
mod ours;

pub use memory::{Subject, region};
pub use ours::{Recorder, modules_omission, saved_target, saved_transfer, variables_of};

use super::{Inspect, say};
use kernweld_inspect::recording::Recording;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How many graphs a process saves when it is asked for all.
const MOST_GRAPHS: usize = 1000;

/// How many launches the command has been given.
static CLAIMED: AtomicUsize = AtomicUsize::new(0);

/// What could not be saved, or why nothing was.
pub type Outcome = Result<Vec<String>, String>;

pub struct Request {
    pub path: PathBuf,
    pub no_data: bool,
}

impl Inspect {
    /// Whether `kernweld record` would still save the graph of this number.
    pub fn wants(&self, graph: u64) -> bool {
        self.record.is_some()
            && self.graph.is_none_or(|chosen| chosen == graph)
            && CLAIMED.load(Relaxed) <= self.limit()
    }

    fn limit(&self) -> usize {
        if self.record_all { MOST_GRAPHS } else { 1 }
    }

    /// What `kernweld record` asks of a graph's first launch.
    pub fn claim(&self, graph: u64) -> Option<Request> {
        let place = self.record.as_ref().filter(|_| self.wants(graph))?;
        let earlier = CLAIMED.fetch_add(1, Relaxed);
        if earlier == MOST_GRAPHS {
            say(&format!("kernweld: only the first {MOST_GRAPHS} graphs are recorded\n"));
        }
        let name = format!("graph-{graph}-of-{}.kwg", std::process::id());
        let path = if self.record_all { place.join(name) } else { place.clone() };
        (earlier < self.limit()).then_some(Request { path, no_data: self.no_data })
    }
}

impl Request {
    /// Tells the command's user how it went.
    pub fn announce(&self, graph: u64, outcome: &Outcome) {
        match outcome {
            Ok(omissions) => {
                omissions.iter().for_each(|omission| say(&format!("kernweld: {omission}\n")));
                say(&format!("kernweld: recorded graph {graph} in {}\n", self.path.display()));
            }
            Err(why) => say(&format!("kernweld: cannot record graph {graph}: {why}\n")),
        }
    }
}

/// Adds the memory to a graph whose only regions are those known beforehand, and writes the file. `launch` runs the graph
/// and waits for it. It is called at most once, and not if there are to be no data. Earlier work has finished.
pub fn save(
    mut recording: Recording,
    request: &Request,
    subject: &dyn Subject,
    launch: impl FnOnce() -> kernweld_device::Result<()>,
) -> Outcome {
    recording.description.no_data = request.no_data;
    memory::gather(&mut recording, subject).map_err(|error| error.to_string())?;
    if !request.no_data {
        match launch() {
            Ok(()) => memory::add_results(&mut recording, subject).map_err(|error| error.to_string())?,
            Err(fault) => recording.description.failure = Some(fault.to_string()),
        }
    }
    recording.save(&request.path).map_err(|error| format!("cannot write {}: {error}", request.path.display()))?;
    Ok(recording.description.omissions)
}
