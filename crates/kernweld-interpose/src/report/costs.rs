//! Charges every launch that the process has made to an obstacle.
//!
//! The launches of a graph's plan would be made in any case, so each is charged to its reason for all the graph's runs. A run
//! of the original makes more, and those are charged to whatever kept the plan from running.

use super::records::Entry;
use crate::import::Nodes;
use kernweld_compiler::apart::Reason;
use kernweld_exec::readable;
use kernweld_inspect::explanation::{Census, Obstacle};
use kernweld_inspect::repeat::Repeat;
use kernweld_inspect::report::{self, CALL_SECONDS, LAUNCH_SECONDS};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Finding reasons takes about as long as compiling, so it stops after this many nodes.
const MOST_EXAMINED_NODES: usize = 100_000;

const CAPTURE: &str = "capture the launches that repeat in a graph: torch.cuda.graph or torch.compile(mode=\"reduce-overhead\"), \
                       CuPy's Stream.begin_capture, Warp's ScopedCapture, or cudaStreamBeginCapture";

const UNEXAMINED: &str = "its launches were not looked into, as the program has too many other graphs";

/// By reason, with the cost in each of its graphs.
#[derive(Default)]
pub struct Costs(BTreeMap<String, (report::Obstacle, BTreeMap<usize, f64>)>);

impl Costs {
    pub fn add_plain_launches(&mut self, launches: u64, has_no_graph: bool, repeats: &[Repeat]) {
        let kind = if has_no_graph { "no-graph" } else { "plain" };
        let busiest = repeats.iter().filter(|it| it.held == 0).max_by_key(|it| it.calls as u64 * it.passed);
        let reason = match (has_no_graph, busiest) {
            (_, Some(repeat)) => &format!("they are in no graph, and not held back; the commonest are {repeat}"),
            (true, None) => "the program has no graph, and they were in no repeat that had been found",
            (false, None) => "they are made outside any graph, and were in no repeat that had been found",
        };
        let obstacle = Obstacle { kind, reason: reason.into(), advice: CAPTURE, ..Obstacle::default() };
        self.charge(None, obstacle, launches, launches as f64 * CALL_SECONDS);
    }

    /// Of graphs that have no entry.
    pub fn add_unlisted(&mut self, launches: u64) {
        self.charge(None, Obstacle::named(UNEXAMINED), launches, launches as f64 * CALL_SECONDS);
    }

    pub fn add_graphs(&mut self, entries: &[Entry]) {
        let mut entries = Vec::from_iter(entries.iter().map(|entry| (entry, entry.runs())).filter(|it| it.1 > 0));
        entries.sort_by_key(|&(entry, runs)| Reverse(runs * entry.size.unwrap_or(1) as u64));
        let mut examined = 0;
        for (entry, runs) in entries {
            self.charge(Some(entry.number), first(), runs, runs as f64 * CALL_SECONDS);
            self.add_graph(entry, runs, examined < MOST_EXAMINED_NODES);
            examined += entry.summary.subject.as_ref().and(entry.size).unwrap_or(0);
        }
    }

    fn add_graph(&mut self, entry: &Entry, runs: u64, may_examine: bool) {
        let (summary, nodes) = (&entry.summary, entry.size.unwrap_or(1));
        let is_skipped = entry.is_forgotten || summary.subject.is_some() && !may_examine;
        let unexamined = || Some(vec![Obstacle { launches: entry.launches()?, ..Obstacle::named(UNEXAMINED) }]);
        let lasting = if is_skipped { unexamined() } else { summary.obstacles() };
        let lasting = lasting.or_else(|| entry.nodes.as_deref().map(kept)).unwrap_or_default();
        let planned: usize = lasting.iter().map(|obstacle| obstacle.launches).sum();

        // Launches side by side overlap, so together they cost no more than a run was measured to take.
        let each = |launches: usize, run: Option<f64>| {
            run.map_or(LAUNCH_SECONDS, |run| LAUNCH_SECONDS.min(run / launches.max(1) as f64))
        };
        let in_plan = each(planned, summary.times.map(|(before, after)| before.min(after)));
        for obstacle in lasting {
            let launches = runs * obstacle.launches as u64;
            // A run's first launch has been counted with the host's call.
            let uncounted = if obstacle.kind == Reason::First.kind() { 0 } else { launches };
            self.charge(Some(entry.number), obstacle, uncounted, launches as f64 * in_plan);
        }

        let more = nodes.saturating_sub(planned);
        let in_original = each(more, summary.times.map(|(before, after)| (before - after).max(0.0)));
        for (reason, runs) in unplanned(entry, runs) {
            let nodes = entry.nodes.as_deref().map(fusable).unwrap_or_default();
            let launches = runs * more as u64;
            let obstacle = Obstacle { nodes, ..Obstacle::named(&reason) };
            self.charge(Some(entry.number), obstacle, launches, launches as f64 * in_original);
        }
    }

    fn charge(&mut self, graph: Option<usize>, obstacle: Obstacle, launches: u64, seconds: f64) {
        let Obstacle { kind, reason, advice, nodes, waits, .. } = obstacle;
        let new = report::Obstacle { kind, reason: reason.clone(), advice, ..Default::default() };
        let (total, by_graph) = self.0.entry(reason).or_insert((new, BTreeMap::new()));
        (total.launches, total.seconds) = (total.launches + launches, total.seconds + seconds);
        nodes.into_iter().for_each(|(kernel, count)| *total.kernels.entry(kernel).or_default() += count);
        if by_graph.values().all(|&other| other < seconds) {
            total.example = waits.first().map(|waits| waits.first.sentence());
            total.waits = waits;
        }
        graph.into_iter().for_each(|graph| *by_graph.entry(graph).or_default() += seconds);
    }

    pub fn ranked(self) -> Vec<report::Obstacle> {
        let with_graphs = |(obstacle, by_graph): (report::Obstacle, BTreeMap<usize, f64>)| {
            let mut graphs = Vec::from_iter(by_graph.keys().copied());
            graphs.sort_by(|one, other| by_graph[other].total_cmp(&by_graph[one]));
            report::Obstacle { graphs, ..obstacle }
        };
        let mut ranked = Vec::from_iter(self.0.into_values().filter(|(it, _)| it.launches > 0).map(with_graphs));
        ranked.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        ranked
    }
}

/// The host's call that launches a graph.
fn first() -> Obstacle {
    let first = Reason::First;
    Obstacle { kind: first.kind(), reason: first.to_string(), advice: first.advice(), ..Obstacle::default() }
}

/// Why runs were the original's, and how many for each reason.
fn unplanned(entry: &Entry, runs: u64) -> Vec<(String, u64)> {
    let kept_order = entry.summary.kept_order.iter();
    let mut reasons =
        Vec::from_iter(kept_order.map(|(cause, &runs)| (format!("runs kept the graph's order, as {cause}"), runs)));
    let rest = runs.saturating_sub(entry.fused_runs() + entry.summary.kept_order.values().sum::<u64>());
    let reason = match entry.why_no_plan() {
        Some(why) => format!("the graph is unchanged, as {why}"),
        None => "the graph ran as it was while its plans were not ready, or were checked and timed".into(),
    };
    reasons.extend((rest > 0).then_some((reason, rest)));
    reasons
}

fn census(nodes: &Nodes, at: impl Iterator<Item = u32>) -> Census {
    let mut by_title = BTreeMap::<&str, usize>::new();
    at.filter_map(|node| nodes.titles[node as usize].as_deref()).for_each(|it| *by_title.entry(it).or_default() += 1);
    let mut census = Census::new();
    by_title.into_iter().for_each(|(title, count)| *census.entry(readable(title)).or_default() += count);
    census
}

fn fusable(nodes: &Nodes) -> Census {
    census(nodes, (0..nodes.titles.len() as u32).filter(|node| !nodes.kept.contains_key(node)))
}

/// What is known to stay apart in a graph that has not been compiled.
pub fn kept(nodes: &Nodes) -> Vec<Obstacle> {
    let mut by_reason = BTreeMap::<_, Vec<u32>>::new();
    for (node, why) in nodes.kept.keys().filter_map(|&node| Some((node, nodes.why_kept(node)?))) {
        by_reason.entry(why).or_default().push(node);
    }
    let obstacle = |(why, at): (&str, Vec<u32>)| Obstacle {
        launches: at.len(),
        nodes: census(nodes, at.into_iter()),
        ..Obstacle::named(why)
    };
    by_reason.into_iter().map(obstacle).collect()
}
