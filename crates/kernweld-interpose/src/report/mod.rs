//! What the process has gained, and what stops more.
//!
//! While it runs, launches are counted (`launches`) and each graph's latest state is kept (`records`). Reasons and costs
//! are worked out only when a report is asked for (`costs`).

mod costs;
mod kernels;
mod launches;
mod pace;
mod process;
mod records;

pub use launches::{count_graph_launch, count_plain_launch};
pub use process::note_gpu;
pub use records::Record;

use crate::import::Nodes;
use costs::Costs;
use kernweld_exec::{KernelSummary, Summary};
use kernweld_inspect::repeat::Repeat;
use kernweld_inspect::report::{CALL_SECONDS, Drawing, LAUNCH_SECONDS, Report};
use records::Entry;
use std::cmp::Reverse;
use std::sync::LazyLock;

/// Set to ask for a report at exit.
pub const REPORT_VARIABLE: &str = "KERNWELD_REPORT";

const MOST_DRAWINGS: usize = 4;

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
}

/// How the report is printed at exit, if it is.
pub static AT_EXIT: LazyLock<Option<Format>> =
    LazyLock::new(|| match std::env::var(REPORT_VARIABLE).ok()?.trim().to_lowercase().as_str() {
        "1" | "on" | "true" | "yes" | "text" => Some(Format::Text),
        "json" => Some(Format::Json),
        _ => None,
    });

/// The process's graphs as they now are.
pub struct Standings {
    entries: Vec<Entry>,
    unlisted_graphs: usize,
}

impl Standings {
    pub fn now() -> Standings {
        let (entries, unlisted_graphs) = records::all();
        Standings { entries, unlisted_graphs }
    }

    /// `others` are kernels that were met outside graphs.
    pub fn report(&self, others: &[KernelSummary], repeats: Vec<Repeat>) -> Report {
        let (plain_launches, graph_launches) = launches::totals();
        let (run_seconds, busy_seconds) = launches::seconds();
        let mut costs = Costs::default();
        costs.add_plain_launches(plain_launches, self.entries.iter().all(|it| it.repeat.is_some()), &repeats);
        costs.add_graphs(&self.entries);
        if self.unlisted_graphs > 0 {
            costs.add_unlisted(graph_launches.saturating_sub(self.entries.iter().map(Entry::runs).sum()));
        }
        let obstacles = costs.ranked();
        let launch_seconds = obstacles.iter().fold(0.0, |sum, obstacle| sum + obstacle.seconds);
        let graphs = Vec::from_iter(self.entries.iter().map(Entry::row));
        let saving = |it: &Repeat| it.held as f64 * (it.calls as f64 * (CALL_SECONDS - LAUNCH_SECONDS) - CALL_SECONDS);
        let savings = graphs.iter().map(|graph| graph.saved_seconds).chain(repeats.iter().map(saving));
        Report {
            process: process::this(),
            gpus: process::gpus(),
            run_seconds,
            busy_seconds,
            saved_seconds: savings.fold(0.0, |sum, saving| sum + saving),
            launch_seconds,
            launch_share: if launch_seconds > 0.0 { (launch_seconds / busy_seconds).min(1.0) } else { 0.0 },
            plain_launches,
            graph_launches,
            obstacles,
            graphs,
            unlisted_graphs: self.unlisted_graphs,
            repeats,
            kernels: kernels::listed(self.entries.iter().flat_map(|entry| &entry.summary.kernels).chain(others)),
        }
    }

    /// Of the graphs that have run plans most often.
    pub fn drawings(&self) -> Vec<Drawing> {
        let mut entries = Vec::from_iter(self.entries.iter().filter(|entry| entry.row().launches.is_some()));
        entries.sort_by_key(|entry| Reverse(entry.runs()));
        let draw = |it: &Entry| Some(Drawing { graph: it.number, svg: it.summary.drawing(it.number as u64)? });
        entries.into_iter().filter_map(draw).take(MOST_DRAWINGS).collect()
    }
}

/// The report of a forked child, which cannot use the GPU, nor any lock that its parent may have held.
pub fn of_forked_child() -> Report {
    Report { process: process::this(), ..Report::default() }
}

/// Says in the log what keeps a graph's launches apart, if anyone reads that.
pub fn log_obstacles(nodes: &Nodes, summary: &Summary) {
    if tracing::enabled!(tracing::Level::INFO) || log::log_enabled!(log::Level::Info) {
        for obstacle in summary.obstacles().unwrap_or_else(|| costs::kept(nodes)) {
            let kernels = kernweld_inspect::explanation::listed(&obstacle.nodes);
            tracing::info!("{kernels} left alone or apart: {}", obstacle.reason);
        }
    }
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

impl Nodes {
    /// Why a node is kept as it is, without the kernel's name that this may start with.
    pub fn why_kept(&self, node: u32) -> Option<&str> {
        let (why, title) = (&self.kept.get(&node)?.why, self.titles[node as usize].as_deref().unwrap_or_default());
        Some(why.strip_prefix(&(shortened(title) + ": ")).unwrap_or(why))
    }
}
