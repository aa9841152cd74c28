//! What the user calls each node.

use crate::snapshot::Snapshot;
use kernweld_graph::{FlatNode, KernelId, Work};
use kernweld_inspect::explanation::{Census, INDEX_CHECK};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How many labels the name of a launch lists.
const MOST_LABELS: usize = 3;

pub struct NodeLabel {
    /// Its number in each graph that holds it, from the outermost.
    pub path: Vec<u32>,
    pub label: Option<String>,
    /// What it is, if it is opaque.
    pub kind: String,
}

/// `None` once the runtime has forgotten its nodes.
pub type Labeller = Arc<dyn Fn(u32) -> Option<NodeLabel> + Send + Sync>;

pub struct Names<'a> {
    state: &'a Snapshot,
    kernels: BTreeMap<KernelId, String>,
}

pub fn demangled(name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok()).unwrap_or_else(|| name.into())
}

impl<'a> Names<'a> {
    pub fn new(state: &'a Snapshot) -> Names<'a> {
        Names {
            state,
            kernels: state.kernels.iter().map(|(&id, kernel)| (id, demangled(kernel.source.name()))).collect(),
        }
    }

    pub fn label(&self, node: u32) -> NodeLabel {
        let known = self.state.labeller.as_ref().and_then(|labeller| labeller(node));
        known.unwrap_or_else(|| NodeLabel { path: vec![node], label: None, kind: "opaque node".into() })
    }

    pub fn is_empty(&self, node: u32) -> bool {
        self.state.graph.nodes[node as usize] == FlatNode::Work(Work::Empty)
    }

    /// Its kernel, or its kind.
    pub fn title(&self, node: u32) -> String {
        match &self.state.graph.nodes[node as usize] {
            FlatNode::Work(Work::Kernel(launch)) => self.kernels.get(&launch.kernel).map_or("kernel", String::as_str),
            FlatNode::Work(Work::Copy(_)) => "copy",
            FlatNode::Work(Work::Fill(_)) => "fill",
            FlatNode::Work(Work::Empty) => "empty",
            FlatNode::Opaque => return self.label(node).kind,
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
