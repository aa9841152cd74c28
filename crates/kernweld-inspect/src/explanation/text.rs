//! The page that a user reads.

use super::{Census, Dropped, Explanation, Group, Obstacle, Waits};
use std::cmp::Reverse;
use std::fmt::{Display, Formatter, Result};

/// How many groups of launches are listed, and how many of the other things.
const MOST_GROUPS: usize = 40;
const MOST_OTHERS: usize = 6;
const MOST_NAMES: usize = 3;

pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// What a launch that stands for no node is.
pub const INDEX_CHECK: &str = "a check of indices, or its fallback";

pub fn listed(nodes: &Census) -> String {
    nodes.iter().map(|(name, count)| format!("{count} × {name}")).collect::<Vec<_>>().join(", ")
}

pub(crate) fn some_of(all: impl IntoIterator<Item = impl Display>) -> String {
    let all = Vec::from_iter(all.into_iter().map(|it| it.to_string()));
    match all.split_at_checked(MOST_NAMES) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => all.join(", "),
    }
}

pub(crate) fn commonest(kernels: &Census) -> String {
    let mut kernels = Vec::from_iter(kernels);
    kernels.sort_by_key(|&(_, &count)| Reverse(count));
    some_of(kernels.into_iter().map(|(name, count)| format!("{count} × {name}")))
}

fn lines<T>(out: &mut Formatter, indent: &str, items: &[T], most: usize, line: impl Fn(&T) -> String) -> Result {
    items.iter().take(most).try_for_each(|item| writeln!(out, "{indent}{}", line(item)))?;
    if items.len() > most {
        writeln!(out, "{indent}and {} more, which --json lists", items.len() - most)
    } else {
        Ok(())
    }
}

/// For each of the first few pairs of kernels, how many launches wait so, and the first of them.
pub(crate) fn write_waits(out: &mut Formatter, indent: &str, waits: &[Waits], most: usize) -> Result {
    lines(out, indent, waits, most, |Waits { launches, first }| {
        let times = if *launches > 1 { format!("{launches} times, first ") } else { String::new() };
        let lead = if times.is_empty() || first.earlier.access.is_some() { times } else { times + "as " };
        lead + &first.lines().join(&format!("\n{indent}  "))
    })
}

fn obstacle(
    out: &mut Formatter,
    Obstacle { reason, advice, nodes, example, launches, waits, .. }: &Obstacle,
) -> Result {
    writeln!(out, "  limits fusion: {reason}")?;
    let cost = (*launches > 0).then(|| format!("keeps {} apart", counted(*launches, "launch", "launches")));
    let nodes = (!nodes.is_empty()).then(|| format!("{}; first at {example}", listed(nodes)));
    writeln!(out, "    {}", Vec::from_iter(nodes.into_iter().chain(cost)).join("; "))?;
    write_waits(out, "    ", waits, MOST_OTHERS)?;
    writeln!(out, "    try: {advice}")
}

fn group(group: &Group) -> String {
    let how = match group {
        Group { fused: true, .. } => "fused",
        Group { nodes, .. } if nodes.is_empty() => "added",
        Group { generated: true, .. } => "rewritten, not fused",
        _ => "as given",
    };
    let nodes = if group.nodes.is_empty() { INDEX_CHECK.into() } else { listed(&group.nodes) };
    let what = format!("{}, {how}: {nodes}", counted(group.launches, "launch", "launches"));
    let bound = if group.launches > 1 { "up to " } else { "" };
    match group.blocks as usize {
        0 => what,
        blocks => format!("{what} ({bound}{} of {} threads)", counted(blocks, "block", "blocks"), group.threads),
    }
}

impl Explanation {
    pub(super) fn headline(&self) -> String {
        let (nodes, launches) = (counted(self.nodes, "node", "nodes"), counted(self.launches, "launch", "launches"));
        format!("graph {}: {nodes} in {launches}, planned for {}", self.graph, self.target)
    }
}

impl Display for Explanation {
    fn fmt(&self, out: &mut Formatter) -> Result {
        writeln!(out, "{}", self.headline())?;
        self.repeat.iter().try_for_each(|repeat| writeln!(out, "  stands for {repeat}"))?;
        lines(out, "  ", &self.groups, MOST_GROUPS, group)?;
        if self.opaque_nodes > 0 {
            let nodes = counted(self.opaque_nodes, "other node runs", "other nodes run");
            writeln!(out, "  {nodes} between launches")?;
        }
        writeln!(out, "  dropped {} of {}", self.dropped_edges, counted(self.edges, "edge", "edges"))?;
        lines(out, "    ", &self.dropped, MOST_OTHERS, |Dropped { from, to, edges, example }| {
            format!("{edges} × {from} → {to}; first at {example}")
        })?;
        let steps = counted(self.critical_path.iter().map(|stretch| stretch.steps).sum(), "step", "steps");
        writeln!(out, "  critical path: {steps}, from {} as given", self.longest_path)?;
        lines(out, "    ", &self.critical_path, MOST_OTHERS, |stretch| {
            format!("{} × {}", stretch.steps, stretch.name)
        })?;
        self.obstacles.iter().try_for_each(|it| obstacle(out, it))?;
        self.failure.iter().try_for_each(|why| writeln!(out, "  runs node for node: {why}"))
    }
}
