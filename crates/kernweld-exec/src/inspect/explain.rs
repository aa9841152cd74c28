//! Describes a plan in the user's terms: what was fused, and why anything was not.

use super::names::Names;
use super::{pictures, say};
use crate::snapshot::Snapshot;
use crate::{Explain, Standing};
use indexmap::IndexMap;
use kernweld_compiler::{Code, Command, Plan};
use kernweld_graph::{Dim3, Work};
use kernweld_inspect::explanation::{Census, Dropped, Explanation, Group, Link, LinkKind, Obstacle, Picture, Stretch};

/// Prints and draws what the settings ask for.
pub fn report(state: &Snapshot, format: Explain, explanation: &Explanation) {
    say(&match format {
        Explain::Text => explanation.to_string(),
        Explain::Json => explanation.to_json() + "\n",
    });
    let inspect = &state.engine.settings.inspect;
    for (draw, path) in inspect.drawings.iter().filter(|_| inspect.graph.unwrap_or(0) == state.number) {
        if let Err(error) = std::fs::write(path, draw(explanation)) {
            say(&format!("kernweld: cannot write {}: {error}\n", path.display()));
        }
    }
}

pub fn explanation(state: &Snapshot, plan: &Plan, failure: Option<&str>) -> Explanation {
    let names = Names::new(state);
    let kind_of = |command: &Command| {
        let fused = matches!(&command.work, Work::Kernel(launch) if matches!(launch.kernel, Code::Fused(_)));
        (fused, Vec::from_iter(names.census(&command.nodes).into_keys()))
    };
    let (mut groups, mut fused_nodes) = (IndexMap::new(), 0);
    for command in plan.commands().filter(|command| command.work != Work::Empty) {
        let (counts, kind) = (names.census(&command.nodes), kind_of(command));
        let total: usize = counts.values().sum();
        fused_nodes += if total > 1 { total } else { 0 };
        let new = Group { launches: 0, fused: kind.0, nodes: Census::new(), blocks: 0, threads: 0 };
        let group = groups.entry(kind).or_insert(new);
        group.launches += 1;
        counts.into_iter().for_each(|(name, count)| *group.nodes.entry(name).or_insert(0) += count);
        if let Work::Kernel(launch) = &command.work {
            let size = |sides: Dim3| sides.into_iter().map(u64::from).product::<u64>();
            (group.blocks, group.threads) =
                (group.blocks.max(size(launch.grid)), group.threads.max(size(launch.block)));
        }
    }
    let group_of =
        |command: &Command| Some(kind_of(command)).filter(|kind| kind.0).and_then(|kind| groups.get_index_of(&kind));
    let [graph_picture, plan_picture] = pictures::both(&names, &state.graph, plan, group_of);

    let known = plan.report.obstacles.iter().filter(|(obstacle, _)| *obstacle != kernweld_compiler::Obstacle::NoCode);
    let obstacles = known.map(|(obstacle, nodes)| Obstacle {
        reason: obstacle.to_string(),
        advice: obstacle.advice(),
        nodes: names.census(nodes),
        example: names.numbers(&nodes[..nodes.len().min(1)], 1),
    });
    let path = plan_picture.longest_path();
    let stretches = path.chunk_by(|one, next| one.title == next.title);
    let (nodes, dropped) = (state.graph.nodes.len(), dropped(&names, &graph_picture));
    Explanation {
        graph: state.number,
        nodes,
        launches: plan.launches(),
        target: state.engine.target().sm.map_or("cpu".into(), |sm| format!("sm_{sm}")),
        fused_nodes,
        opaque_nodes: nodes - state.work().count(),
        edges: graph_picture.links.len(),
        dependencies: (!plan.kernels.is_empty()).then_some(plan.report.dependencies.len()),
        dropped_edges: dropped.iter().map(|kind| kind.edges).sum(),
        dropped,
        longest_path: graph_picture.longest_path().len(),
        critical_path: stretches.map(|same| Stretch { name: same[0].title.clone(), steps: same.len() }).collect(),
        generated_kernels: plan.kernels.len(),
        groups: groups.into_values().collect(),
        obstacles: obstacles.chain(refusals(state, &names)).collect(),
        failure: failure.map(String::from),
        graph_picture,
        plan_picture,
    }
}

/// Why the compiler was not given some kernels' code.
fn refusals(state: &Snapshot, names: &Names) -> Vec<Obstacle> {
    let mut nodes: IndexMap<String, Vec<u32>> = IndexMap::new();
    for kernel in state.kernel_summaries() {
        if let Standing::Refused(why) | Standing::Undecided(why) = kernel.standing {
            nodes.entry(why).or_default().extend(kernel.nodes);
        }
    }
    let obstacle = |(reason, nodes): (String, Vec<u32>)| Obstacle {
        reason,
        advice: None,
        nodes: names.census(&nodes),
        example: names.number(nodes[0]),
    };
    nodes.into_iter().map(obstacle).collect()
}

/// The commonest first.
fn dropped(names: &Names, graph: &Picture) -> Vec<Dropped> {
    let mut kinds = IndexMap::new();
    for &Link { from, to, .. } in graph.links.iter().filter(|link| link.kind == LinkKind::Dropped) {
        let titles = [from, to].map(|node| &graph.tiles[node as usize].title);
        let example = || format!("{} → {}", names.number(from), names.number(to));
        let new = || Dropped { from: titles[0].clone(), to: titles[1].clone(), edges: 0, example: example() };
        kinds.entry(titles).or_insert_with(new).edges += 1;
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.edges));
    kinds
}
