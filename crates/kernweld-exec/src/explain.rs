//! Describes a plan in the user's terms: what was fused, and why anything was not.

use crate::Explain;
use crate::snapshot::Snapshot;
use kernweld_compiler::{Code, Command, Plan};
use kernweld_graph::{Dim3, FlatNode, Work};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;

/// How many groups of launches the text lists.
const MOST_LINES: usize = 40;

/// How many nodes an obstacle names.
const MOST_EXAMPLES: usize = 3;

#[derive(Serialize)]
struct Explanation<'a> {
    graph: u64,
    nodes: usize,
    launches: usize,
    target: String,
    /// Kernel, copy and fill nodes that share a launch with another.
    fused_nodes: usize,
    /// Host, event and other nodes that run between launches.
    opaque_nodes: usize,
    edges: usize,
    /// The pairs of nodes whose order matters, those that others imply included.
    dependencies: Option<usize>,
    generated_kernels: usize,
    groups: Vec<Group>,
    obstacles: Vec<Obstacle>,
    failure: Option<&'a str>,
}

/// Launches that stand for the same kinds of node.
#[derive(Serialize)]
struct Group {
    launches: usize,
    fused: bool,
    /// How many nodes of each kernel, or of "copy" or "fill", over all these launches.
    nodes: BTreeMap<String, usize>,
    /// The largest among them.
    blocks: u64,
    threads: u64,
}

#[derive(Serialize)]
struct Obstacle {
    reason: String,
    nodes: BTreeMap<String, usize>,
    example: String,
}

pub fn print(format: Explain, state: &Snapshot, plan: &Plan, failure: Option<&str>) {
    let explanation = Explanation::new(state, plan, failure);
    let text = match format {
        Explain::Text => explanation.to_string(),
        Explain::Json => serde_json::to_string(&explanation).unwrap_or_default() + "\n",
    };
    // In one write, so that the program's own output cannot split it. A closed stream is the program's business.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn demangled(name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok()).unwrap_or_else(|| name.into())
}

impl<'a> Explanation<'a> {
    fn new(state: &Snapshot, plan: &'a Plan, failure: Option<&'a str>) -> Explanation<'a> {
        let names: BTreeMap<_, _> =
            state.sources().into_iter().map(|(id, kernel)| (id, demangled(&kernel.name))).collect();
        let census = |nodes: &[u32]| {
            let mut counts = BTreeMap::new();
            for &node in nodes {
                let name = match &state.graph.nodes[node as usize] {
                    FlatNode::Work(Work::Kernel(launch)) => names.get(&launch.kernel).map_or("kernel", String::as_str),
                    FlatNode::Work(Work::Copy(_)) => "copy",
                    FlatNode::Work(Work::Fill(_)) => "fill",
                    FlatNode::Work(Work::Empty) => continue,
                    FlatNode::Opaque => "opaque node",
                };
                *counts.entry(name.to_owned()).or_insert(0) += 1;
            }
            counts
        };

        let mut groups = indexmap::IndexMap::new();
        let mut fused_nodes = 0;
        for Command { work, nodes, .. } in plan.commands().filter(|command| command.work != Work::Empty) {
            let counts = census(nodes);
            let total: usize = counts.values().sum();
            fused_nodes += if total > 1 { total } else { 0 };
            let fused = matches!(work, Work::Kernel(launch) if matches!(launch.kernel, Code::Fused(_)));
            let new = || Group { launches: 0, fused, nodes: BTreeMap::new(), blocks: 0, threads: 0 };
            let group = groups.entry((fused, Vec::from_iter(counts.keys().cloned()))).or_insert_with(new);
            group.launches += 1;
            counts.into_iter().for_each(|(name, count)| *group.nodes.entry(name).or_insert(0) += count);
            if let Work::Kernel(launch) = work {
                let size = |sides: Dim3| sides.into_iter().map(u64::from).product::<u64>();
                (group.blocks, group.threads) =
                    (group.blocks.max(size(launch.grid)), group.threads.max(size(launch.block)));
            }
        }

        let obstacles = plan.report.obstacles.iter().map(|(reason, nodes)| Obstacle {
            reason: reason.to_string(),
            nodes: census(nodes),
            example: (state.namer)(&nodes[..nodes.len().min(MOST_EXAMPLES)]),
        });
        let nodes = state.graph.nodes.len();
        Explanation {
            graph: state.number,
            nodes,
            launches: plan.launches(),
            target: state.engine.target().sm.map_or("cpu".into(), |sm| format!("sm_{sm}")),
            fused_nodes,
            opaque_nodes: nodes - state.work().count(),
            edges: (0..nodes as u32).map(|node| state.graph.dependencies(node).len()).sum(),
            dependencies: (!plan.kernels.is_empty()).then_some(plan.report.dependencies.len()),
            generated_kernels: plan.kernels.len(),
            groups: groups.into_values().collect(),
            obstacles: obstacles.collect(),
            failure,
        }
    }
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn listed(nodes: &BTreeMap<String, usize>) -> String {
    nodes.iter().map(|(name, count)| format!("{count} × {name}")).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (nodes, launches) = (counted(self.nodes, "node", "nodes"), counted(self.launches, "launch", "launches"));
        writeln!(out, "graph {}: {nodes} in {launches}, planned for {}", self.graph, self.target)?;
        if let Some(dependencies) = self.dependencies {
            writeln!(out, "  {} edges were given, and {dependencies} dependencies found between nodes", self.edges)?;
        }
        for group in self.groups.iter().take(MOST_LINES) {
            let how = if group.fused { "fused" } else { "as given" };
            write!(out, "  {}, {how}: {}", counted(group.launches, "launch", "launches"), listed(&group.nodes))?;
            match (group.blocks as usize, group.launches) {
                (0, _) => writeln!(out)?,
                (blocks, launches) => {
                    let bound = if launches > 1 { "up to " } else { "" };
                    writeln!(out, " ({bound}{} of {} threads)", counted(blocks, "block", "blocks"), group.threads)?
                }
            }
        }
        if self.groups.len() > MOST_LINES {
            writeln!(out, "  and {} more kinds of launch, which --json lists", self.groups.len() - MOST_LINES)?;
        }
        if self.opaque_nodes > 0 {
            let nodes =
                counted(self.opaque_nodes, "host, event or memory node runs", "host, event or memory nodes run");
            writeln!(out, "  {nodes} between launches, and nothing is fused across one")?;
        }
        for Obstacle { reason, nodes, example } in &self.obstacles {
            writeln!(out, "  limits fusion: {reason}\n    {}; first at {example}", listed(nodes))?;
        }
        self.failure.map_or(Ok(()), |why| writeln!(out, "  runs node for node: {why}"))
    }
}
