//! What is said of a repeat.

use super::{Calls, Deed, Front};
use indexmap::IndexMap;
use kernweld_graph::Work;
use kernweld_inspect::repeat::{Repeat, Standing};

/// A call that ends a run.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub name: &'static str,
    pub waits: Waits,
}

/// Whether the program waits for the device in a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waits {
    No,
    /// It queues a function for the host, which may wake a thread that waits.
    Perhaps,
    Yes,
}

impl Ending {
    pub const fn call(name: &'static str) -> Ending {
        Ending { name, waits: Waits::No }
    }

    pub const fn wait(name: &'static str) -> Ending {
        Ending { name, waits: Waits::Yes }
    }
}

pub fn given_up(repeat: Repeat, why: &str) -> Repeat {
    Repeat { standing: Standing::GivenUp, why: Some(why.into()), ..repeat }
}

pub fn describe(calls: &Calls, ending: Option<&str>, front: &impl Front) -> Repeat {
    let mut counts: IndexMap<(&str, Option<u64>), usize> = IndexMap::new();
    for call in calls.iter() {
        let kind = match call.deed() {
            _ if call.is_answer() => "copy to the host",
            Deed::Work(Work::Copy(_)) => "copy",
            Deed::Work(Work::Fill(_)) => "fill",
            Deed::Work(_) => "kernel",
            Deed::Record(_) => "event record",
            Deed::Wait(_) => "event wait",
            Deed::Graph { .. } => "graph launch",
        };
        *counts.entry((kind, call.kernel())).or_default() += 1;
    }
    let mut repeat = Repeat { calls: calls.len(), ends_with: ending.map(String::from), ..Repeat::default() };
    for ((kind, kernel), count) in counts {
        let name = kernel.map_or(kind.into(), |kernel| crate::readable(&front.kernel_name(kernel)));
        *repeat.census.entry(name).or_default() += count;
    }
    let mut streams = Vec::from_iter(calls.iter().map(|call| call.stream()));
    streams.sort_unstable();
    streams.dedup();
    Repeat { streams: streams.len(), ..repeat }
}
