//! What has become of each graph. It is kept whether or not a report is wanted at exit, since one can be asked for at any time.

use super::launches::{Counter, MOST_HANDLES};
use super::{AT_EXIT, process};
use crate::import::Nodes;
use kernweld_exec::{Outcome, Standing, Summary};
use kernweld_inspect::repeat::Repeat;
use kernweld_inspect::report::{Graph, LAUNCH_SECONDS, State};
use parking_lot::Mutex;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Later graphs are only counted, so that a program which makes them for ever does not grow.
const MOST_GRAPHS: usize = 1000;
const _: () = assert!(MOST_GRAPHS <= MOST_HANDLES);

/// The graphs that have gone keep this many nodes in all for a report: if it is wanted at exit, and if not.
const MOST_KEPT_NODES: [usize; 2] = [100_000, 10_000];

static RECORDS: Mutex<Records> = Mutex::new(Records { entries: Vec::new(), live: BTreeMap::new(), unlisted: 0 });

struct Records {
    entries: Vec<Entry>,
    /// The numbers of those whose executables are still there, by their handles.
    live: BTreeMap<usize, usize>,
    unlisted: usize,
}

/// One graph's number, unless it is only counted.
#[derive(Clone)]
pub struct Record(Option<usize>);

#[derive(Clone, Default)]
pub struct Entry {
    pub number: usize,
    /// Set if it stands for a round of calls.
    pub repeat: Option<Arc<Repeat>>,
    gpu: Option<i32>,
    /// How many nodes it has, as far as that is known.
    pub size: Option<usize>,
    pub nodes: Option<Arc<Nodes>>,
    /// Of its latest deputy.
    pub summary: Summary,
    has_deputy: bool,
    /// What its nodes and its compile could have told has been dropped, to save memory.
    pub is_forgotten: bool,
    /// How many of its nodes are kept as they are, and how many runs were the plans' of earlier deputies.
    kept: usize,
    earlier_fused_runs: u64,
    /// The counter until its executable goes, and then the count.
    counter: Option<Counter>,
    runs: u64,
}

/// With how many more graphs there have been.
pub fn all() -> (Vec<Entry>, usize) {
    let records = RECORDS.lock();
    (records.entries.clone(), records.unlisted)
}

impl Record {
    pub fn new(handle: usize, repeat: Option<&Repeat>) -> Record {
        let Records { entries, live, unlisted } = &mut *RECORDS.lock();
        let number = entries.len();
        if number == MOST_GRAPHS {
            *unlisted += 1;
            return Record(None);
        }
        let repeat = repeat.cloned().map(Arc::new);
        entries.push(Entry { number, repeat, counter: Some(Counter::start(handle)), ..Entry::default() });
        live.insert(handle, number);
        Record(Some(number))
    }

    /// The program is destroying an executable, whose handle may then be another's.
    pub fn destroyed(handle: usize) {
        let Records { entries, live, .. } = &mut *RECORDS.lock();
        if let Some(entry) = live.remove(&handle).map(|number| &mut entries[number]) {
            (entry.runs, entry.counter) = (entry.runs(), None);
        }
    }

    pub fn repeat(&self) -> Option<Arc<Repeat>> {
        RECORDS.lock().entries[self.0?].repeat.clone()
    }

    fn edit(&self, change: impl FnOnce(&mut Entry)) {
        self.0.into_iter().zip(Some(change)).for_each(|(number, change)| change(&mut RECORDS.lock().entries[number]));
    }

    /// `nodes` leaves out those of its children and bodies.
    pub fn set_home(&self, gpu: i32, nodes: usize) {
        process::note_gpu(gpu);
        self.edit(|entry| (entry.gpu, entry.size) = (Some(gpu), Some(nodes)));
    }

    /// It has been read, for a new deputy.
    pub fn set_nodes(&self, nodes: &Arc<Nodes>) {
        self.edit(|entry| {
            entry.earlier_fused_runs = entry.fused_runs();
            entry.summary = Summary { times: entry.summary.times, ..Summary::default() };
            (entry.size, entry.kept, entry.nodes) = (Some(nodes.count()), nodes.kept.len(), Some(nodes.clone()));
            (entry.has_deputy, entry.is_forgotten) = (true, false);
        });
    }

    pub fn set_summary(&self, summary: impl FnOnce() -> Summary) {
        if let Some(summary) = self.0.map(|_| summary()) {
            self.edit(|entry| entry.summary = Summary { times: summary.times.or(entry.summary.times), ..summary });
        }
    }

    pub fn set_left_alone(&self, why: String) {
        tracing::info!("a graph is left alone, as {why}");
        self.edit(|entry| entry.summary.outcome = Outcome::Plain(why));
        self.close();
    }

    /// It has no deputy now, so only this keeps its nodes in memory.
    pub fn close(&self) {
        let Some(number) = self.0 else { return };
        let entries = &mut RECORDS.lock().entries;
        entries[number].has_deputy = false;
        if entries[number].nodes.is_some() {
            forget_the_least_launched(entries);
        }
    }
}

fn forget_the_least_launched(entries: &mut [Entry]) {
    let mut gone = Vec::from_iter(entries.iter_mut().filter(|entry| !entry.has_deputy && entry.nodes.is_some()));
    gone.sort_by_cached_key(|entry| Reverse(entry.runs()));
    let mut room = MOST_KEPT_NODES[usize::from(AT_EXIT.is_none())];
    for entry in gone {
        match room.checked_sub(entry.size.unwrap_or(0)) {
            Some(left) => room = left,
            None => {
                (entry.nodes, entry.summary.subject, entry.is_forgotten) = (None, None, true);
                entry.summary.kernels.iter_mut().for_each(|kernel| kernel.nodes = Vec::new());
            }
        }
    }
}

impl Entry {
    pub fn runs(&self) -> u64 {
        self.counter.map_or(self.runs, Counter::read)
    }

    pub fn fused_runs(&self) -> u64 {
        self.earlier_fused_runs + self.summary.fused_runs
    }

    /// Those of one run of its plan, if it has one.
    pub fn launches(&self) -> Option<usize> {
        if let Outcome::Fused(launches) = self.summary.outcome { Some(launches + self.kept) } else { None }
    }

    pub fn why_no_plan(&self) -> Option<&str> {
        match &self.summary.outcome {
            Outcome::Plain(why) => Some(why),
            Outcome::Waiting if self.summary.is_updated => {
                Some("it is updated, and no plan for its new state is ready")
            }
            Outcome::Waiting => Some("it was not launched often enough, or for long enough"),
            Outcome::Fused(_) => None,
        }
    }

    pub fn row(&self) -> Graph {
        let (times, fused_runs) = (self.summary.times, self.fused_runs());
        let launches = self.launches().filter(|_| fused_runs > 0);
        let is_unchecked = self.summary.kernels.iter().any(|kernel| kernel.standing == Standing::Lifted);
        let (state, why) = match &self.summary.outcome {
            Outcome::Plain(_) => (State::Unchanged, self.why_no_plan()),
            Outcome::Waiting => (State::Waiting, self.why_no_plan()),
            Outcome::Fused(_) if launches.is_none() && is_unchecked => {
                (State::Waiting, Some("its lifted kernels have not all been checked"))
            }
            Outcome::Fused(_) if launches.is_none() => (State::Waiting, Some("its plan has not yet run")),
            Outcome::Fused(_) if launches < self.size => (State::Fused, None),
            Outcome::Fused(_) => (State::Rewritten, None),
        };
        let fewer = self.size.zip(launches).map_or(0, |(nodes, launches)| nodes.saturating_sub(launches));
        let saving = times.map_or(fewer as f64 * LAUNCH_SECONDS, |(before, after)| before - after);
        Graph {
            number: self.number,
            repeat: self.repeat.as_deref().cloned(),
            gpu: self.gpu,
            state,
            why: why.map(String::from),
            nodes: self.size,
            launches,
            runs: self.runs(),
            fused_runs,
            kept_order: self.summary.kept_order.iter().map(|(cause, &runs)| (cause.to_string(), runs)).collect(),
            seconds_before: times.map(|(before, _)| before),
            seconds_after: times.map(|(_, after)| after),
            saved_seconds: if fused_runs > 0 { fused_runs as f64 * saving } else { 0.0 },
            is_measured: times.is_some(),
        }
    }
}
