//! The report that a user reads. Each line starts with `kernweld: ` or is indented, so that it can be told from the
//! program's own output.

use super::{CALL_SECONDS, Graph, LAUNCH_SECONDS, Obstacle, Process, Report, Standing, State};
use crate::explanation::{commonest, counted, some_of, write_waits};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Formatter, Result};

/// How many of each are printed. The JSON has them all.
const MOST_OBSTACLES: usize = 8;
const MOST_GRAPHS: usize = 12;
const MOST_WAITS: usize = 2;

fn time(seconds: f64) -> String {
    match seconds.abs() {
        1.0.. => format!("{seconds:.2} s"),
        1e-3.. => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{:.1} µs", seconds * 1e6),
    }
}

fn percentage(share: f64) -> String {
    match share {
        0.095.. => format!("{:.0}%", share * 100.0),
        0.0095.. => format!("{:.1}%", share * 100.0),
        _ => format!("{:.2}%", share * 100.0),
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> Result {
        self.write_gain(out)?;
        self.write_whose(out)?;
        self.write_obstacles(out)?;
        self.write_graphs(out)?;
        self.write_repeats(out)?;
        self.write_kernels(out)?;
        self.write_method(out)
    }
}

impl Report {
    fn has_launched(&self) -> bool {
        self.plain_launches + self.graph_launches > 0
    }

    fn write_gain(&self, out: &mut Formatter) -> Result {
        if !self.has_launched() {
            return writeln!(out, "kernweld: no GPU time saved, as the process has launched no kernel and no graph");
        }
        let gain = match self.saved_seconds {
            0.0 => "no GPU time saved".into(),
            lost @ ..0.0 => format!("an estimated {} of GPU time lost", time(-lost)),
            saved => format!("an estimated {} of GPU time saved", time(saved)),
        };
        writeln!(out, "kernweld: {gain}; launches are an estimated {} of the run", percentage(self.launch_share))?;
        let plain = counted(self.plain_launches as usize, "plain launch", "plain launches");
        let graphs = match self.graphs.len() + self.unlisted_graphs {
            0 => "no graph".into(),
            all => {
                let launches = counted(self.graph_launches as usize, "launch", "launches");
                format!("{launches} of {}", counted(all, "graph", "graphs"))
            }
        };
        let [cost, busy, run] = [self.launch_seconds, self.busy_seconds, self.run_seconds].map(time);
        let whole = if busy == run {
            "with any set-up and pauses".into()
        } else {
            format!("or of {run} with set-up and pauses")
        };
        writeln!(out, "  {plain} and {graphs} cost {cost} of {busy}, {whole}")
    }

    fn write_whose(&self, out: &mut Formatter) -> Result {
        let Process { pid, host, command, rank } = &self.process;
        write!(out, "  process {pid} ({command}) on {host}")?;
        rank.iter().try_for_each(|rank| write!(out, ", rank {rank}"))?;
        self.gpus.iter().try_for_each(|gpu| write!(out, ", GPU {} ({}, {})", gpu.index, gpu.name, gpu.uuid))?;
        writeln!(out)
    }

    fn write_obstacles(&self, out: &mut Formatter) -> Result {
        if !self.obstacles.is_empty() {
            writeln!(out, "kernweld: what stops more, by estimated cost:")?;
        }
        let (named, rest) = self.obstacles.split_at(self.obstacles.len().min(MOST_OBSTACLES));
        (1..).zip(named).try_for_each(|(place, obstacle)| write!(out, "  {place}. {obstacle}"))?;
        if !rest.is_empty() {
            let cost = time(rest.iter().map(|obstacle| obstacle.seconds).sum());
            writeln!(out, "  and {} more, of {cost} in all, which --json lists", rest.len())?;
        }
        Ok(())
    }

    /// Those that were launched most, in the order in which they were made.
    fn write_graphs(&self, out: &mut Formatter) -> Result {
        let mut graphs = Vec::from_iter(&self.graphs);
        graphs.sort_by_key(|graph| Reverse(graph.runs));
        graphs.truncate(MOST_GRAPHS);
        graphs.sort_by_key(|graph| graph.number);
        for graph in &graphs {
            let place = graph.gpu.filter(|_| self.gpus.len() > 1).map(|gpu| format!(", on GPU {gpu}"));
            let origin = graph.repeat.as_ref().map_or("", |_| ", of a repeat");
            writeln!(out, "kernweld: graph {}{}{origin}: {graph}", graph.number, place.unwrap_or_default())?;
        }
        match self.graphs.len() - graphs.len() + self.unlisted_graphs {
            0 => Ok(()),
            rest => writeln!(out, "kernweld: and {}", counted(rest, "more graph", "more graphs")),
        }
    }

    /// Those with the most calls.
    fn write_repeats(&self, out: &mut Formatter) -> Result {
        let mut repeats = Vec::from_iter(&self.repeats);
        repeats.sort_by_key(|it| Reverse(it.calls as u64 * (it.held + it.passed)));
        repeats.iter().take(MOST_GRAPHS).try_for_each(|repeat| writeln!(out, "kernweld: {repeat}"))?;
        match repeats.len().saturating_sub(MOST_GRAPHS) {
            0 => Ok(()),
            rest => writeln!(out, "kernweld: and {}", counted(rest, "more repeat", "more repeats")),
        }
    }

    fn write_kernels(&self, out: &mut Formatter) -> Result {
        if self.kernels.is_empty() {
            return Ok(());
        }
        let mut counts = BTreeMap::from([(Standing::Proven, 0)]);
        let mut by_reason: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for kernel in &self.kernels {
            *counts.entry(kernel.standing).or_default() += 1;
            kernel.why.iter().for_each(|why| by_reason.entry((kernel.standing, why)).or_default().push(&kernel.name));
        }
        let counts = Vec::from_iter(counts.into_iter().map(|(standing, count)| format!("{count} {standing}")));
        let all = counted(self.kernels.len(), "kernel", "kernels");
        writeln!(out, "kernweld: {all} besides NVIDIA's: {}", counts.join(", "))?;
        by_reason.into_iter().try_for_each(|((standing, why), names)| {
            writeln!(out, "  {} {standing}, as {why}: {}", names.len(), some_of(BTreeSet::from_iter(&names)))
        })
    }

    fn write_method(&self, out: &mut Formatter) -> Result {
        if !self.has_launched() {
            return Ok(());
        }
        let (call, launch) = (time(CALL_SECONDS), time(LAUNCH_SECONDS));
        writeln!(
            out,
            "kernweld: estimates take {call} for each launch by the host, and up to {launch} for each in a graph"
        )?;
        if self.repeats.iter().any(|repeat| repeat.held > 0) {
            writeln!(out, "  a round that is held saves its calls but one, less {launch} for each in its graph")?;
        }
        if self.saved_seconds != 0.0 {
            writeln!(
                out,
                "  a run of a plan saves the difference of its graph's two times, or if untimed {launch} a launch"
            )?;
        }
        Ok(())
    }
}

impl Display for Obstacle {
    fn fmt(&self, out: &mut Formatter) -> Result {
        const INDENT: &str = "     ";
        let launches = counted(self.launches as usize, "launch", "launches");
        writeln!(out, "{} in {launches}: {}", time(self.seconds), self.reason)?;
        if !self.graphs.is_empty() {
            let graphs = if self.graphs.len() == 1 { "graph" } else { "graphs" };
            let kernels =
                if self.kernels.is_empty() { String::new() } else { format!(": {}", commonest(&self.kernels)) };
            writeln!(out, "{INDENT}in {graphs} {}{kernels}", some_of(&self.graphs))?;
        }
        write_waits(out, INDENT, &self.waits, MOST_WAITS)?;
        writeln!(out, "{INDENT}try: {}", self.advice)
    }
}

impl Display for Graph {
    fn fmt(&self, out: &mut Formatter) -> Result {
        self.nodes.iter().try_for_each(|&nodes| write!(out, "{} ", counted(nodes, "node", "nodes")))?;
        self.launches.iter().try_for_each(|&launches| write!(out, "in {}", counted(launches, "launch", "launches")))?;
        self.why.iter().try_for_each(|why| write!(out, "unchanged, as {why}"))?;
        if let Some((before, after)) = self.seconds_before.zip(self.seconds_after) {
            write!(out, "; {:.1} µs before, {:.1} µs after", before * 1e6, after * 1e6)?;
        }
        let how = match self.state {
            State::Rewritten => "rewritten, not fused",
            State::Unchanged | State::Waiting if self.fused_runs > 0 => "used a plan",
            _ => "fused",
        };
        write!(out, "; {} of {} runs {how}", self.fused_runs, self.runs)?;
        self.kept_order.iter().try_for_each(|(cause, &runs)| {
            write!(out, "\n  {} kept the graph's order, as {cause}", counted(runs as usize, "run", "runs"))
        })
    }
}

impl Display for Standing {
    fn fmt(&self, out: &mut Formatter) -> Result {
        out.write_str(match self {
            Standing::Proven => "lifted and proven",
            Standing::Lifted => "lifted and not yet checked",
            Standing::Undecided => "undecided",
            Standing::Ptx => "taken from PTX",
            Standing::Refused => "refused",
            Standing::Unread => "not yet read",
        })
    }
}
