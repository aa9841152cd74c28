//! What the compiler made of a graph.

use super::Executable;
use std::fmt;

/// What was fused, which edges were dropped, the critical path, and what stood in the way. It prints as
/// `kernweld explain` does.
#[derive(Clone, Debug)]
pub struct Explanation(pub(crate) kernweld_inspect::explanation::Explanation);

impl Executable {
    /// Waits for the compiler, and describes the plan of the next launch.
    pub fn explain(&self) -> Explanation {
        let plans = &mut self.state.lock().plans;
        plans.finish_compiling();
        Explanation(plans.explanation())
    }
}

impl Explanation {
    /// One line, with the fields of `kernweld explain --json`.
    pub fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// Every node for Graphviz, with a box around each fused launch.
    pub fn to_dot(&self) -> String {
        self.0.to_dot()
    }

    /// The graph and its plan side by side, with repeats folded.
    pub fn to_svg(&self) -> String {
        self.0.to_svg()
    }

    /// One page that needs no network, and zooms, searches and folds.
    pub fn to_html(&self) -> String {
        self.0.to_html()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
