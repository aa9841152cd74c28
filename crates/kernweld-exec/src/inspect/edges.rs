//! Which of the user's edges the compiler found to order nothing.

use kernweld_compiler::Plan;
use kernweld_graph::{FlatGraph, FlatNode, Work};
use kernweld_inspect::explanation::{Link, LinkKind};

/// How many dependencies all searches together may follow. Past that, the remaining edges are shown as kept.
const BUDGET: u64 = 100_000_000;

/// Every edge of the graph. One is dropped if no path of the compiler's dependencies leads along it.
pub fn classified(graph: &FlatGraph, plan: &Plan) -> Vec<Link> {
    let count = graph.nodes.len();
    // The compiler's list leaves out the nodes that do nothing, and those that keep their place whatever they touch.
    let mut fixed: Vec<_> =
        graph.nodes.iter().map(|node| matches!(node, FlatNode::Opaque | FlatNode::Work(Work::Empty))).collect();
    for (obstacle, nodes) in &plan.report.obstacles {
        if obstacle.may_block() {
            nodes.iter().for_each(|&node| fixed[node as usize] = true);
        }
    }
    let mut earlier = vec![Vec::new(); count];
    plan.report.dependencies.iter().for_each(|&(from, to)| earlier[to as usize].push(from));

    let (mut reached_from, mut budget) = (vec![u32::MAX; count], if plan.kernels.is_empty() { 0 } else { BUDGET });
    let mut links = Vec::new();
    for to in 0..count as u32 {
        let Some(&lowest) = graph.dependencies(to).iter().min() else { continue };
        let mut stack = vec![to];
        while let Some(node) = stack.pop().filter(|_| budget > 0) {
            budget = budget.saturating_sub(earlier[node as usize].len() as u64);
            for &before in earlier[node as usize].iter().filter(|&&before| before >= lowest) {
                if std::mem::replace(&mut reached_from[before as usize], to) != to {
                    stack.push(before);
                }
            }
        }
        links.extend(graph.dependencies(to).iter().map(|&from| {
            let kept = budget == 0 || fixed[from as usize] || fixed[to as usize] || reached_from[from as usize] == to;
            Link { from, to, kind: if kept { LinkKind::Kept } else { LinkKind::Dropped } }
        }));
    }
    links
}
