//! What the user calls each node.

use super::readable;
use crate::snapshot::Snapshot;
use kernweld_graph::{FlatGraph, FlatNode, KernelId, Work};
use kernweld_inspect::explanation::{Census, INDEX_CHECK};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// How many labels the name of a launch lists.
const MOST_LABELS: usize = 3;

pub struct NodeLabel {
    /// Its number in each graph that holds it, from the outermost.
    pub path: Vec<u32>,
    pub label: Option<String>,
    /// What it is, if it is opaque.
    pub kind: String,
    /// Why it is opaque, if its kind does not say.
    pub why: Option<String>,
}

/// `None` once the runtime has forgotten its nodes.
pub type Labeller = Arc<dyn Fn(u32) -> Option<NodeLabel> + Send + Sync>;

pub struct Names {
    pub graph: Arc<FlatGraph>,
    labeller: Option<Labeller>,
    /// As in its module, and readable once that has been asked for.
    kernels: BTreeMap<KernelId, (String, OnceLock<String>)>,
}

impl Names {
    pub fn new(state: &Snapshot) -> Names {
        let kernels = state.kernels.iter().map(|(&id, kernel)| (id, (kernel.source.name().into(), OnceLock::new())));
        Names { graph: state.graph.clone(), labeller: state.labeller.clone(), kernels: kernels.collect() }
    }

    fn kernel(&self, id: KernelId) -> &str {
        self.kernels.get(&id).map_or("kernel", |(symbol, name)| name.get_or_init(|| readable(symbol)))
    }

    pub fn label(&self, node: u32) -> NodeLabel {
        let known = self.labeller.as_ref().and_then(|labeller| labeller(node));
        known.unwrap_or_else(|| NodeLabel { path: vec![node], label: None, kind: "opaque node".into(), why: None })
    }

    pub fn is_empty(&self, node: u32) -> bool {
        self.graph.nodes[node as usize] == FlatNode::Work(Work::Empty)
    }

    /// Its kernel, or its kind.
    pub fn title(&self, node: u32) -> String {
        match &self.graph.nodes[node as usize] {
            FlatNode::Work(Work::Kernel(launch)) => self.kernel(launch.kernel),
            FlatNode::Work(Work::Copy(_)) => "copy",
            FlatNode::Work(Work::Fill(_)) => "fill",
            FlatNode::Work(Work::Empty) => "empty",
            FlatNode::Opaque => return readable(&self.label(node).kind),
        }
        .into()
    }

    /// Such as `node 2/5 "first half"`.
    pub fn number(&self, node: u32) -> String {
        let NodeLabel { path, label, .. } = self.label(node);
        let path: Vec<_> = path.iter().map(u32::to_string).collect();
        format!("node {}{}", path.join("/"), label.map_or(String::new(), |label| format!(" {label:?}")))
    }

    /// The first few of `nodes`.
    pub fn numbers(&self, nodes: &[u32], most: usize) -> String {
        let named: Vec<_> = nodes.iter().take(most).map(|&node| self.number(node)).collect();
        let rest = if nodes.len() > most { format!(" and {} more", nodes.len() - most) } else { String::new() };
        named.join(", ") + &rest
    }

    pub fn census(&self, nodes: &[u32]) -> Census {
        let mut counts = Census::new();
        for &node in nodes.iter().filter(|&&node| !self.is_empty(node)) {
            *counts.entry(self.title(node)).or_insert(0) += 1;
        }
        counts
    }

    /// The launch that stands for `nodes`, by their labels where they have them.
    pub fn launch(&self, nodes: &[u32]) -> String {
        if nodes.is_empty() {
            return INDEX_CHECK.into();
        }
        let mut counts = indexmap::IndexMap::new();
        for &node in nodes.iter().filter(|&&node| !self.is_empty(node)) {
            *counts.entry(self.label(node).label.unwrap_or_else(|| self.title(node))).or_insert(0) += 1;
        }
        let part =
            |(name, &count): (&String, &usize)| if count == 1 { name.clone() } else { format!("{count} × {name}") };
        let parts: Vec<_> = counts.iter().take(MOST_LABELS).map(part).collect();
        let rest: usize = counts.values().skip(MOST_LABELS).sum();
        parts.join(", ") + &if rest > 0 { format!(" and {rest} more") } else { String::new() }
    }
}
