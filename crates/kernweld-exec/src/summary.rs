//! What has become of an executable so far, for a report.

use crate::{Cause, Standing};
use kernweld_compiler::Obstacle;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub outcome: Outcome,
    /// The plain plan's time and the best fused plan's, in seconds, once they have been measured.
    pub times: Option<(f64, f64)>,
    /// What limits fusion, and at which nodes.
    pub obstacles: Vec<(Obstacle, Vec<u32>)>,
    pub kernels: Vec<KernelSummary>,
    pub runs: u64,
    pub fused_runs: u64,
    /// How many launches ran the plain plan in place of one that reorders, for each cause.
    pub kept_order: BTreeMap<Cause, u64>,
}

#[derive(Clone, Debug)]
pub struct KernelSummary {
    /// The same in every graph that launches it, for a kernel that another runtime loaded. Names may repeat.
    pub identity: Option<u64>,
    /// As in its module.
    pub name: String,
    pub standing: Standing,
    pub nodes: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub enum Outcome {
    /// Its plans are not ready.
    #[default]
    Waiting,
    /// A plan of so many launches is in use, not counting opaque nodes.
    Fused(usize),
    /// Why it runs node for node.
    Plain(String),
}
