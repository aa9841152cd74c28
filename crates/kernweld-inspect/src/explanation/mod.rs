//! A graph and its plan in the user's terms, as text, JSON and drawings.

mod dot;
mod fold;
mod layout;
mod obstacle;
mod page;
mod picture;
mod svg;
mod text;

pub use obstacle::{Access, Apart, Buffer, Obstacle, Party, Wait, Waits};
pub use picture::{Link, LinkKind, Picture, Tile};
pub use text::{INDEX_CHECK, counted, listed};
pub(crate) use text::{commonest, some_of, write_waits};

use crate::repeat::Repeat;
use serde::Serialize;
use std::collections::BTreeMap;

/// Names a file that a program makes once it has explained a graph, so that the command can tell if none has.
pub const EXPLAINED_VARIABLE: &str = "KERNWELD_EXPLAINED";

/// How many nodes there are of each kernel, or of "copy" or "fill".
pub type Census = BTreeMap<String, usize>;

/// Its JSON is part of the command's interface: add fields, and change none.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub graph: u64,
    /// Set if the graph stands for a round of calls, and is not the program's own.
    pub repeat: Option<Repeat>,
    pub nodes: usize,
    pub launches: usize,
    pub target: String,
    /// Kernel, copy and fill nodes that share a launch with another.
    pub fused_nodes: usize,
    /// Host, event and other nodes that run between launches.
    pub opaque_nodes: usize,
    pub edges: usize,
    /// The pairs of nodes whose order matters, those that others imply included.
    pub dependencies: Option<usize>,
    pub dropped_edges: usize,
    pub dropped: Vec<Dropped>,
    /// The most nodes on one path through the graph as given.
    pub longest_path: usize,
    /// The longest path through the plan, with equal neighbours counted together.
    pub critical_path: Vec<Stretch>,
    pub generated_kernels: usize,
    pub groups: Vec<Group>,
    /// Those that keep most launches apart come first.
    pub obstacles: Vec<Obstacle>,
    /// One for each launch, and for each node that runs between launches.
    pub apart: Vec<Apart>,
    pub failure: Option<String>,
    #[serde(skip)]
    pub graph_picture: Picture,
    #[serde(skip)]
    pub plan_picture: Picture,
}

/// Launches that stand for the same kinds of node.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub launches: usize,
    /// Each stands for several nodes.
    pub fused: bool,
    /// Their code is the compiler's, as that of a lone node may be too.
    pub generated: bool,
    /// Over all these launches.
    pub nodes: Census,
    /// The largest among them.
    pub blocks: u64,
    pub threads: u64,
}

/// Edges that order nothing, between the same two kinds of node.
#[derive(Clone, Debug, Serialize)]
pub struct Dropped {
    pub from: String,
    pub to: String,
    pub edges: usize,
    pub example: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stretch {
    pub name: String,
    pub steps: usize,
}

impl Explanation {
    /// One line.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its maps have text for keys")
    }
}
