//! What has become of an executable so far, for a report.

use kernweld_compiler::Obstacle;

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub outcome: Outcome,
    /// The plain plan's time and the best fused plan's, in seconds, once they have been measured.
    pub times: Option<(f64, f64)>,
    /// What limits fusion, and at which nodes.
    pub obstacles: Vec<(Obstacle, Vec<u32>)>,
    pub runs: u64,
    pub fused_runs: u64,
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
