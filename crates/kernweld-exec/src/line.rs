//! Lays a plan's commands out in one straight line.
//!
//! NVIDIA's driver launches a line in nearly constant time and runs it on one queue, while branches cost the host
//! microseconds for each node. So a line of small kernels often beats the branches that the compiler found.
//!
//! A line orders at least what the plan did. It can add a hang only between two nodes that were free to wait for each
//! other, so it is offered only where the graph was a line already, or no node can block.

use crate::snapshot::Snapshot;
use crate::tuner::Choice;
use kernweld_compiler::{Command, Edge, EdgeKind, Plan, Segment, SegmentBody, Strategy};
use kernweld_graph::Work;

/// The ways to lay out a plan, the most promising first.
pub fn choices(state: &Snapshot, strategy: Strategy, plan: &Plan) -> Vec<Choice> {
    let (branched, line) = (Choice::Fused(strategy), Choice::InLine(strategy));
    let was_line = (1..state.graph.nodes.len() as u32).all(|node| state.graph.dependencies(node).contains(&(node - 1)));
    let has_opaque = !state.callers.is_empty();
    let has_strangers = state.callers.iter().filter(|&&is_opaque| is_opaque).count() > state.library_calls.len();
    let may_block = || has_strangers || plan.report.obstacles.iter().any(|(obstacle, _)| obstacle.may_block());
    if state.original.is_none() || !was_line && may_block() || segments(state, plan, branched).0.iter().all(is_line) {
        return vec![branched];
    }
    let mut both = if was_line && has_opaque { vec![line, branched] } else { vec![branched, line] };
    both.truncate(if state.wants_all_plans() { 2 } else { 1 });
    both
}

/// What is prebuilt for a choice, and how many queues that uses.
pub fn segments(state: &Snapshot, plan: &Plan, choice: Choice) -> (Vec<Segment>, u32) {
    let (mut segments, queues) = match plan.uncut.is_empty() {
        true => (plan.segments.clone(), plan.queues),
        false => state.cut(plan.uncut.clone()),
    };
    for segment in segments.iter_mut().filter(|_| matches!(choice, Choice::InLine(_))) {
        if let SegmentBody::Commands(commands) = &mut segment.body {
            *commands = in_line(std::mem::take(commands), |node| state.is_caller(node));
        }
    }
    (segments, queues)
}

fn is_line(segment: &Segment) -> bool {
    let SegmentBody::Commands(commands) = &segment.body else { return true };
    let follows = |(before, command): (u32, &Command)| matches!(command.after[..], [edge] if edge.from == before);
    commands.iter().all(|command| command.work != Work::Empty || !command.nodes.is_empty())
        && (0..).zip(commands.iter().skip(1)).all(follows)
}

/// Empty commands go, unless they stand for an opaque node.
fn in_line(commands: Vec<Command>, is_opaque: impl Fn(u32) -> bool) -> Vec<Command> {
    let (mut line, mut last) = (Vec::new(), None);
    for (index, mut command) in (0..).zip(commands) {
        if command.work == Work::Empty && !command.nodes.iter().any(|&node| is_opaque(node)) {
            continue;
        }
        // What a kernel does before it waits may rely on any of its full edges.
        let overlaps = command.after.iter().all(|edge| edge.kind == EdgeKind::Dependent)
            && command.after.iter().any(|edge| Some(edge.from) == last);
        let kind = if overlaps { EdgeKind::Dependent } else { EdgeKind::Full };
        command.after = (line.len() as u32).checked_sub(1).map(|from| Edge { from, kind }).into_iter().collect();
        line.push(command);
        last = Some(index);
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;
    use EdgeKind::{Dependent, Full};

    #[test]
    fn a_line_drops_joins_and_overlaps_only_where_every_edge_did() {
        let edges: [&[(u32, EdgeKind)]; 6] =
            [&[], &[(0, Dependent)], &[(0, Dependent)], &[(1, Full), (2, Dependent)], &[(3, Full)], &[(4, Full)]];
        let commands = (0..).zip(edges).map(|(node, after)| Command {
            work: Work::Empty,
            after: after.iter().map(|&(from, kind)| Edge { from, kind }).collect(),
            nodes: [node].into_iter().collect(),
        });
        let line = in_line(commands.collect(), |node| node != 4);
        let found: Vec<_> = line.iter().map(|command| (command.nodes[0], command.after.first().copied())).collect();
        let after = |from, kind| Some(Edge { from, kind });
        assert_eq!(
            found,
            [(0, None), (1, after(0, Dependent)), (2, after(1, Full)), (3, after(2, Full)), (5, after(3, Full))]
        );
    }
}
