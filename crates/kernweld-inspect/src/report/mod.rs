//! What a process has gained under `kernweld run`, and what stops more. Times are in seconds.
//!
//! Its JSON is part of the command's interface: add fields, and change none.

mod text;

use crate::explanation::{Census, Waits};
use crate::repeat::Repeat;
use serde::Serialize;
use std::collections::BTreeMap;

/// What a call that launches a kernel or a graph is taken to cost the host, and a launch within a graph the GPU. Both were
/// measured on an H100.
pub const CALL_SECONDS: f64 = 3.7e-6;
pub const LAUNCH_SECONDS: f64 = 1e-6;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub process: Process,
    pub gpus: Vec<Gpu>,
    /// Since its first launch.
    pub run_seconds: f64,
    /// The same without set-up and pauses, where those can be told.
    pub busy_seconds: f64,
    pub saved_seconds: f64,
    /// The sum of the obstacles' costs.
    pub launch_seconds: f64,
    /// Of the time that it was busy.
    pub launch_share: f64,
    pub plain_launches: u64,
    pub graph_launches: u64,
    /// The costliest first.
    pub obstacles: Vec<Obstacle>,
    pub graphs: Vec<Graph>,
    pub unlisted_graphs: usize,
    pub repeats: Vec<Repeat>,
    /// Those that are not NVIDIA's own.
    pub kernels: Vec<Kernel>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Process {
    pub pid: u32,
    pub host: String,
    pub command: String,
    pub rank: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Gpu {
    /// Among those that the process can see.
    pub index: i32,
    pub name: String,
    pub uuid: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Obstacle {
    pub kind: &'static str,
    pub seconds: f64,
    /// Over the whole run.
    pub launches: u64,
    pub reason: String,
    pub advice: &'static str,
    /// The nodes to change, over all its graphs.
    pub kernels: Census,
    /// The one in which it costs most comes first.
    pub graphs: Vec<usize>,
    /// In that graph, for one run.
    pub waits: Vec<Waits>,
    /// The first of those, as a sentence.
    pub example: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Graph {
    pub number: usize,
    /// Set if it stands for a round of calls, as that was when the graph was made.
    pub repeat: Option<Repeat>,
    pub gpu: Option<i32>,
    pub state: State,
    /// Why it runs as it was.
    pub why: Option<String>,
    pub nodes: Option<usize>,
    /// In one run of its plan, if it uses one.
    pub launches: Option<usize>,
    pub runs: u64,
    /// Those that were a plan's.
    pub fused_runs: u64,
    /// How many were the original's though a plan was ready, for each cause.
    pub kept_order: BTreeMap<String, u64>,
    /// One run as it was, and one of the fastest plan.
    pub seconds_before: Option<f64>,
    pub seconds_after: Option<f64>,
    pub saved_seconds: f64,
    /// Whether the saving comes from those times, and not from counting launches.
    pub is_measured: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Fused,
    /// It uses a plan that has no fewer launches.
    Rewritten,
    Unchanged,
    /// It may yet get a plan.
    #[default]
    Waiting,
}

#[derive(Clone, Debug, Serialize)]
pub struct Kernel {
    pub name: String,
    /// As in its module.
    pub symbol: String,
    pub standing: Standing,
    pub why: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Proven,
    Lifted,
    Undecided,
    Ptx,
    Refused,
    Unread,
}

#[derive(Clone, Debug, Serialize)]
pub struct Drawing {
    pub graph: usize,
    pub svg: String,
}

impl Report {
    /// One line.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its maps have text for keys")
    }

    /// All that a notebook shows: `report`, `text` and `drawings`.
    pub fn to_json_with(&self, drawings: &[Drawing]) -> String {
        serde_json::json!({"report": self, "text": self.to_string(), "drawings": drawings}).to_string()
    }
}
