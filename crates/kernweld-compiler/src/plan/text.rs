//! A plan as text, for tests and for diagnosis. It holds no addresses.
//!
//! ```text
//! kernel 0
//!   flat program: 64 threads, 1 cells
//!     2 x scale: 12 instructions, 1 in cells, 1 early
//!     2 x shift: 14 instructions, after a barrier
//! segment 0 on queue 0
//!   c0 = kernel 0 <<<8, 64>>> for 0-3
//!   c1 = as it is for 4 after c0
//! 4: it polls memory in a loop, so it may be waiting for another kernel
//! ```
//!
//! `after ~c0` is a dependent launch.

use super::*;
use crate::compilation::Choice;
use crate::program::{Grid, Program, Step, Treatment};
use kernweld_graph::Dim3;
use std::fmt;

/// Sorted, with runs written as `0-3`.
fn numbers(nodes: &[u32]) -> String {
    let mut nodes = nodes.to_vec();
    nodes.sort_unstable();
    let run = |run: &[u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    nodes.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(" ")
}

fn size(sides: Dim3) -> String {
    let axes = sides.iter().rposition(|&side| side > 1).unwrap_or(0) + 1;
    sides[..axes].iter().map(u32::to_string).collect::<Vec<_>>().join("x")
}

/// Those of the counts that are not zero, each with its noun.
fn counts<const N: usize>(counts: [(usize, &str); N]) -> Vec<String> {
    counts.into_iter().filter(|count| count.0 > 0).map(|(count, noun)| format!("{count} {noun}")).collect()
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sites = |is: fn(&Treatment) -> bool| self.sites.values().filter(|treatment| is(treatment)).count();
        let more_than_one = |count: u32| if count > 1 { count as usize } else { 0 };
        let mut notes = counts([
            (self.body.analysis.instructions, "instructions"),
            (more_than_one(self.seating.abreast), "abreast"),
            (more_than_one(self.seating.passes()), "passes"),
            (more_than_one(self.seating.split), "parts"),
            (sites(|it| matches!(it, Treatment::Cell(_))), "in cells"),
            (sites(|it| matches!(it, Treatment::Staged(_))), "staged"),
            (sites(|it| matches!(it, Treatment::Hoisted { is_early: true, .. })), "early"),
            (sites(|it| matches!(it, Treatment::Hoisted { is_early: false, .. })), "hoisted"),
            (sites(|it| *it == Treatment::ReadOnly), "read-only"),
            (sites(|it| *it == Treatment::Dropped), "dropped"),
        ]);
        notes.extend(self.has_barrier.then(|| "after a barrier".into()));
        notes.extend(self.conditions.iter().map(|(test, _)| match test {
            Choice::NotZero => "unless 0".into(),
            Choice::Equal(value) => format!("if {value}"),
        }));
        notes.extend(self.is_optional.then(|| "when picked".into()));
        write!(out, "{}: {}", self.body.analysis.code.header.name, notes.join(", "))
    }
}

impl fmt::Display for Program<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let grid = match self.grid {
            Grid::Folded => "folded",
            Grid::Flat { .. } => "flat",
            Grid::Native => "native",
        };
        let held = counts([
            (self.threads as usize, "threads"),
            (self.cells.len(), "cells"),
            (self.cells.iter().filter(|cell| cell.is_transient).count(), "never stored"),
            (self.stages.len(), "stages"),
            (self.prefetches.len(), "prefetches"),
        ]);
        writeln!(out, "  {grid} program: {}", held.join(", "))?;
        for run in &self.runs {
            let repeats = if run.count > 1 { format!("{} x ", run.count) } else { String::new() };
            run.steps.iter().try_for_each(|step| writeln!(out, "    {repeats}{step}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.work {
            Work::Kernel(launch) if let Code::Fused(index) = launch.kernel => {
                write!(out, "kernel {index} <<<{}, {}>>>", size(launch.grid), size(launch.block))?
            }
            Work::Empty => out.write_str("join")?,
            _ => out.write_str("as it is")?,
        }
        if !self.nodes.is_empty() {
            write!(out, " for {}", numbers(&self.nodes))?;
        }
        for (position, Edge { from, kind }) in self.after.iter().enumerate() {
            let (lead, mark) =
                (if position == 0 { " after" } else { "" }, if *kind == EdgeKind::Full { "" } else { "~" });
            write!(out, "{lead} {mark}c{from}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.kernels.iter().enumerate().try_for_each(|(index, it)| write!(out, "kernel {index}\n{}", it.outline))?;
        for (index, Segment { queue, after, body }) in self.segments.iter().enumerate() {
            let after = if after.is_empty() { String::new() } else { format!(" after {}", numbers(after)) };
            writeln!(out, "segment {index} on queue {queue}{after}")?;
            match body {
                SegmentBody::Single(node) => writeln!(out, "  opaque {node}")?,
                SegmentBody::Commands(all) => {
                    all.iter().enumerate().try_for_each(|(at, it)| writeln!(out, "  c{at} = {it}"))?
                }
            }
        }
        if !self.report.absorbed.is_empty() {
            writeln!(out, "absorbed: {}", numbers(&self.report.absorbed))?;
        }
        self.report.obstacles.iter().try_for_each(|(why, nodes)| writeln!(out, "{}: {why}", numbers(nodes)))
    }
}
