//! Describes a plan in the user's terms: what was fused, and why anything was not.

use super::names::Names;
use super::obstacles::Obstacles;
use super::{pictures, say};
use crate::snapshot::Snapshot;
use crate::source::may_block;
use crate::{Explain, LoadedKernel, Outcome, Summary};
use indexmap::IndexMap;
use kernweld_compiler::apart::Reason;
use kernweld_compiler::{Code, Command, Plan, Strategy, Target};
use kernweld_graph::{Dim3, FlatNode, Work};
use kernweld_inspect::explanation::{
    Census, Dropped, EXPLAINED_VARIABLE, Explanation, Group, Link, LinkKind, Obstacle, Picture, Stretch,
};
use kernweld_inspect::repeat::Repeat;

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
    note_explained();
}

/// Prints a repeat that gets no graph.
pub fn report_repeat(format: Explain, repeat: &Repeat) {
    say(&match format {
        Explain::Text => format!("kernweld: {repeat}\n"),
        Explain::Json => repeat.to_json() + "\n",
    });
    note_explained();
}

fn note_explained() {
    if let Some(path) = std::env::var_os(EXPLAINED_VARIABLE) {
        // The command may have ended, and taken its folder along.
        let _ = std::fs::write(path, "");
    }
}

/// `strategy` is that of `plan`, unless that is the plain one.
pub fn explanation(state: &Snapshot, summary: &Summary, plan: &Plan, strategy: Option<Strategy>) -> Explanation {
    let names = Names::new(state);
    let mut obstacles = Obstacles::new(&names, &summary.kernels);
    let compiled = |strategy| summary.subject.as_ref().and_then(|it| it.reasons(strategy)).unwrap_or_default();
    match (strategy, &summary.outcome) {
        (Some(strategy), _) => compiled(strategy).into_iter().for_each(|apart| obstacles.add(apart)),
        _ if !state.engine.settings.compiles() => obstacles.add_plain(Vec::new(), "KERNWELD_OPT is 0"),
        (None, Outcome::Plain(why)) => obstacles.add_plain(compiled(summary.strategy), why),
        (None, Outcome::Waiting) => obstacles.add_plain(Vec::new(), "its plans are not ready"),
        (None, Outcome::Fused(_)) => obstacles.add_plain(Vec::new(), "its plan is not in use just now"),
    }
    let explanation = described(state.number, state.engine.target(), &names, plan, obstacles);
    let failure = summary.failure.clone().or_else(|| plan.exposure.reorders().then(|| blocker(state, &names))?);
    Explanation { failure, repeat: state.repeat.as_deref().cloned(), ..explanation }
}

/// Names the first node whose kind or code makes the ledger refuse every launch of a plan that reorders.
fn blocker(state: &Snapshot, names: &Names) -> Option<String> {
    const WAITING: [&str; 4] = ["host function", "event wait", "semaphore wait", "memory operations"];
    let waits = |kernel: &LoadedKernel| kernel.source.for_compiler(&state.engine).is_some_and(|it| may_block(&it));
    let waiting = Vec::from_iter(state.kernels.iter().filter(|(_, kernel)| waits(kernel)).map(|(&id, _)| id));
    let can_block = |&(node, what): &(u32, &FlatNode)| match what {
        FlatNode::Work(Work::Kernel(launch)) => launch.attributes.cooperative || waiting.contains(&launch.kernel),
        FlatNode::Work(_) => false,
        FlatNode::Opaque => {
            let label = names.label(node);
            WAITING.contains(&&*label.kind) || label.why.is_some_and(|why| why.contains("cooperative"))
        }
    };
    let (node, _) = (0..).zip(&names.graph.nodes).find(can_block)?;
    Some(format!("this plan reorders, and {} ({}) can block", names.title(node), names.number(node)))
}

impl Summary {
    fn examined(&self) -> Option<Obstacles<'_>> {
        let subject = self.subject.as_ref()?;
        let mut obstacles = Obstacles::new(&subject.names, &self.kernels);
        subject.reasons(self.strategy)?.into_iter().for_each(|apart| obstacles.add(apart));
        Some(obstacles)
    }

    /// What keeps apart the launches of its best plan, if it has been compiled. This takes about as long as compiling.
    pub fn obstacles(&self) -> Option<Vec<Obstacle>> {
        self.examined().map(|obstacles| obstacles.ranked())
    }

    /// Its graph beside that plan, as SVG. This takes about twice as long as compiling.
    pub fn drawing(&self, number: u64) -> Option<String> {
        let subject = self.subject.as_ref()?;
        let plan = subject.plan(self.strategy).ok()??;
        Some(described(number, &subject.options.target, &subject.names, &plan, self.examined()?).to_svg())
    }
}

fn described(graph: u64, target: &Target, names: &Names, plan: &Plan, mut obstacles: Obstacles) -> Explanation {
    let groups = groups(names, plan);
    let group_of = |command: &Command| {
        Some(Kind::of(names, command)).filter(|it| it.fused).and_then(|it| groups.get_index_of(&it))
    };
    let [mut graph_picture, mut plan_picture] = pictures::both(names, plan, group_of);
    for (limit, nodes) in &plan.report.obstacles {
        for &node in nodes {
            graph_picture.tiles[node as usize].detail += &format!("\nlimits fusion: {}", obstacles.note(node, limit));
        }
    }
    for (nodes, apart) in &obstacles.launches {
        if let Some(launch) = nodes.iter().find_map(|&node| graph_picture.tiles[node as usize].launch) {
            plan_picture.tiles[launch as usize].detail += &format!("\nstays apart, as {}", apart.reason);
        }
    }

    let path = plan_picture.longest_path();
    let stretches = path.chunk_by(|one, next| one.title == next.title);
    let dropped = dropped(names, &graph_picture);
    Explanation {
        graph,
        repeat: None,
        nodes: names.graph.nodes.len(),
        launches: plan.launches(),
        target: target.sm.map_or("cpu".into(), |sm| format!("sm_{sm}")),
        fused_nodes: groups.values().filter(|group| group.fused).flat_map(|group| group.nodes.values()).sum(),
        opaque_nodes: names.graph.nodes.iter().filter(|node| **node == FlatNode::Opaque).count(),
        edges: graph_picture.links.len(),
        dependencies: (!plan.kernels.is_empty()).then_some(plan.report.dependencies.len()),
        dropped_edges: dropped.iter().map(|kind| kind.edges).sum(),
        dropped,
        longest_path: graph_picture.longest_path().len(),
        critical_path: stretches.map(|same| Stretch { name: same[0].title.clone(), steps: same.len() }).collect(),
        generated_kernels: plan.kernels.len(),
        groups: groups.into_values().collect(),
        obstacles: obstacles.ranked().into_iter().filter(|it| it.kind != Reason::First.kind()).collect(),
        apart: obstacles.launches.into_iter().map(|(_, apart)| apart).collect(),
        failure: None,
        graph_picture,
        plan_picture,
    }
}

/// What the launches of a group have in common.
#[derive(PartialEq, Eq, Hash)]
struct Kind {
    fused: bool,
    generated: bool,
    titles: Vec<String>,
}

impl Kind {
    fn of(names: &Names, command: &Command) -> Kind {
        let census = names.census(&command.nodes);
        Kind {
            fused: census.values().sum::<usize>() > 1,
            generated: matches!(&command.work, Work::Kernel(launch) if matches!(launch.kernel, Code::Fused(_))),
            titles: census.into_keys().collect(),
        }
    }
}

fn groups(names: &Names, plan: &Plan) -> IndexMap<Kind, Group> {
    let mut groups = IndexMap::new();
    for command in plan.commands().filter(|command| command.work != Work::Empty) {
        let kind @ Kind { fused, generated, .. } = Kind::of(names, command);
        let new = Group { launches: 0, fused, generated, nodes: Census::new(), blocks: 0, threads: 0 };
        let group = groups.entry(kind).or_insert(new);
        group.launches += 1;
        names
            .census(&command.nodes)
            .into_iter()
            .for_each(|(name, count)| *group.nodes.entry(name).or_insert(0) += count);
        if let Work::Kernel(launch) = &command.work {
            let size = |sides: Dim3| sides.into_iter().map(u64::from).product::<u64>();
            (group.blocks, group.threads) =
                (group.blocks.max(size(launch.grid)), group.threads.max(size(launch.block)));
        }
    }
    groups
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
