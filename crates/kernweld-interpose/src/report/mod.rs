//! What became of each graph, printed when the process exits.

mod totals;

use crate::import::Nodes;
use kernweld_compiler::Obstacle;
use kernweld_exec::{KernelSummary, Outcome, Standing, Summary};
use kernweld_inspect::explanation::counted;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::sync::{Arc, LazyLock};
use totals::Totals;

/// Set to ask for a report at exit.
pub const REPORT_VARIABLE: &str = "KERNWELD_REPORT";

/// Later graphs are only counted, so that a program which makes them for ever does not grow.
const MOST_GRAPHS: usize = 1000;

/// How many kinds of node a line names.
const MOST_TITLES: usize = 4;

pub static IS_WANTED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os(REPORT_VARIABLE).is_some_and(|value| value == "1"));

/// One graph's part of the report, if it has one.
#[derive(Clone)]
pub struct Record(Option<Arc<Mutex<Entry>>>);

#[derive(Default)]
struct Entry {
    nodes: Option<Arc<Nodes>>,
    summary: Summary,
}

/// The entries, and how many graphs there have been.
static ENTRIES: Mutex<(Vec<Arc<Mutex<Entry>>>, usize)> = Mutex::new((Vec::new(), 0));

impl Record {
    pub fn new() -> Record {
        let (entries, count) = &mut *ENTRIES.lock();
        *count += 1;
        Record((*IS_WANTED && entries.len() < MOST_GRAPHS).then(|| entries.push_mut(Arc::default()).clone()))
    }

    pub fn set_nodes(&self, nodes: &Arc<Nodes>) {
        self.0.iter().for_each(|entry| entry.lock().nodes = Some(nodes.clone()));
    }

    pub fn set_summary(&self, summary: impl FnOnce() -> Summary) {
        if let Some(entry) = &self.0 {
            entry.lock().summary = summary();
        }
    }

    pub fn set_left_alone(&self, why: String) {
        tracing::info!("a graph is left alone, as {why}");
        self.set_summary(|| Summary { outcome: Outcome::Plain(why), ..Summary::default() });
    }
}

/// Why nodes are left alone, or limit fusion.
pub fn reasons(nodes: &Nodes, summary: &Summary) -> Vec<String> {
    let mut kept = BTreeMap::new();
    nodes.kept.values().for_each(|node| *kept.entry(&node.why).or_insert(0) += 1);
    let kept = kept.into_iter().map(|(why, count)| format!("{} left alone: {why}", counted(count, "node", "nodes")));
    let refused = summary.kernels.iter().filter_map(|kernel| {
        let (Standing::Refused(why) | Standing::Undecided(why)) = &kernel.standing else { return None };
        Some(format!(
            "{} left alone: {}: {why}",
            counted(kernel.nodes.len(), "node", "nodes"),
            titles_of(nodes, &kernel.nodes)
        ))
    });
    let obstacles = summary.obstacles.iter().filter(|(why, _)| !matches!(why, Obstacle::Opaque | Obstacle::NoCode));
    let obstacles = obstacles.map(|(why, at)| {
        format!("{} fused less or not at all: {}: {why}", counted(at.len(), "node", "nodes"), titles_of(nodes, at))
    });
    kept.chain(refused).chain(obstacles).collect()
}

fn titles_of(nodes: &Nodes, at: &[u32]) -> String {
    some_of(at.iter().filter_map(|&node| nodes.titles[node as usize].as_deref()).collect())
}

/// A template's name can take thousands of characters. Generated names differ at their ends, so that part stays.
pub fn shortened(name: &str) -> String {
    const HEAD: usize = 72;
    const TAIL: usize = 8;
    match name.len() > HEAD + TAIL + 1 {
        true => format!(
            "{}…{}",
            &name[..name.floor_char_boundary(HEAD)],
            &name[name.ceil_char_boundary(name.len() - TAIL)..]
        ),
        false => name.into(),
    }
}

fn some_of(mut titles: Vec<&str>) -> String {
    titles.sort_unstable();
    titles.dedup();
    let titles: Vec<_> = titles.into_iter().map(shortened).collect();
    match titles.split_at_checked(MOST_TITLES) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => titles.join(", "),
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Summary { outcome, times, runs, fused_runs, .. } = &self.summary;
        if let Some(nodes) = &self.nodes {
            write!(out, "{} ", counted(nodes.count(), "node", "nodes"))?;
        }
        let kept = self.nodes.as_ref().map_or(0, |nodes| nodes.kept.len());
        match outcome {
            Outcome::Fused(launches) => write!(out, "in {} launches", launches + kept)?,
            Outcome::Plain(why) => write!(out, "unchanged, as {why}")?,
            Outcome::Waiting => write!(out, "unchanged, as it was not launched often enough, or for long enough")?,
        }
        if let Some((before, after)) = times {
            write!(out, "; {:.1} µs before, {:.1} µs after", before * 1e6, after * 1e6)?;
        }
        // The runs of a graph that has been left alone are not counted.
        if *runs > 0 {
            write!(out, "; {fused_runs} of {runs} runs fused")?;
        }
        for (cause, count) in &self.summary.kept_order {
            write!(out, "\n  {} kept the graph's order, as {cause}", counted(*count as usize, "run", "runs"))?;
        }
        let reasons = self.nodes.iter().flat_map(|nodes| reasons(nodes, &self.summary));
        reasons.into_iter().try_for_each(|why| write!(out, "\n  {why}"))
    }
}

/// `others` are kernels that were met outside graphs.
pub fn text(others: &[KernelSummary]) -> String {
    let (mut text, (entries, count)) = (String::new(), &*ENTRIES.lock());
    let mut totals = Totals::default();
    others.iter().for_each(|kernel| totals.add(kernel));
    for (number, entry) in entries.iter().enumerate() {
        entry.lock().summary.kernels.iter().for_each(|kernel| totals.add(kernel));
        let _ = writeln!(text, "kernweld: graph {number}: {}", entry.lock());
    }
    if *count > entries.len() {
        let _ = writeln!(text, "kernweld: and {} more graphs", count - entries.len());
    }
    text + &totals.to_string()
}

#[test]
fn a_long_name_keeps_both_its_ends() {
    let name = format!("triton_{}_17", "é".repeat(100));
    assert_eq!(some_of(vec![&name, "add"]), format!("add, triton_{}…éé_17", "é".repeat(32)));
}
