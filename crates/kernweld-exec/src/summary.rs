//! What has become of an executable so far, for a report.

use crate::{Cause, Standing, Subject};
use kernweld_compiler::Strategy;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub outcome: Outcome,
    /// The plain plan's time and the best fused plan's, in seconds, once they have been measured, here or in an earlier run.
    pub times: Option<(f64, f64)>,
    /// Its latest compile, and the strategy of that one's best plan.
    pub subject: Option<Arc<Subject>>,
    pub strategy: Strategy,
    /// Why the compiler gave up, or a plan could not be loaded.
    pub failure: Option<String>,
    /// Whether its nodes now differ from those that it was made with.
    pub is_updated: bool,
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
