//! If and while.

use crate::rig::*;
use kernweld_compiler::Level;
use kernweld_device::{BranchKind, Branching, Work};
use kernweld_exec::{Executable, Inspect, NodeLabel, OwnGraph, Settings};
use kernweld_graph::FlatNode;
use std::sync::Arc;

fn add(word: u64, amount: i32) -> Work {
    Work::Kernel(kernel("add", 1, 1, &[word], Some(amount as u32)))
}

/// A line of nodes, in which each `(kind, word, first, last)` makes markers of two.
fn instantiate(
    rig: &Rig,
    settings: &Settings,
    nodes: impl IntoIterator<Item = Work>,
    conditionals: &[(BranchKind, u64, u32, u32)],
) -> Executable {
    let (mut graph, kernels) = (chain(nodes), rig.kernels.clone());
    let branching = |&(kind, word, first, last): &(_, _, u32, u32)| {
        [first, last].into_iter().for_each(|marker| graph.nodes[marker as usize] = FlatNode::Opaque);
        (first, Branching { word, kind, markers: vec![first, last] })
    };
    let (branchings, (calls, opaque_blocks, temporaries)) =
        (conditionals.iter().map(branching).collect(), Default::default());
    let own = OwnGraph { graph, kernels, calls, opaque_blocks, branchings, temporaries };
    let labeller = |node| Some(NodeLabel { path: vec![node], label: None, kind: "conditional".into(), why: None });
    let mut executable = Executable::own(&rig.engine(settings.clone()), own, namer(), Arc::new(labeller)).unwrap();
    executable.finish_compiling();
    executable
}

fn launch(rig: &Rig, executable: &mut Executable) {
    launch_on(executable, &rig.queue, |_, _| Ok(()));
}

#[test]
fn a_body_runs_while_or_if_its_condition_is_not_zero_and_is_compiled() {
    let rig = Rig::new();
    let (left, totals) = (rig.buffer(), [(); 8].map(|()| rig.buffer()));
    for (settings, kind) in every_mode().iter().flat_map(|it| [(it, BranchKind::If), (it, BranchKind::While)]) {
        // Each step reads a whole buffer that the one before wrote, so a GPU's plan has dependent launches.
        let passed_on =
            (1..8).map(|index| Work::Kernel(kernel("step", 2, 16, &[totals[index], totals[index - 1] + 64], Some(0))));
        let body = passed_on.chain(totals.map(|total| add(total + 252, 1))).chain([add(left, -1)]);
        let nodes = [Work::Empty].into_iter().chain(body).chain([Work::Empty]);
        let mut executable = instantiate(&rig, settings, nodes, &[(kind, left, 0, 17)]);
        assert!(executable.status().launches < 16 || settings.level != Level::Full || settings.audit);
        for (count, amount) in [(0, 1), (1, 1), (256, 1), (5, 7)] {
            totals.iter().for_each(|&total| rig.submit(&fill(total, WORDS, 0)));
            rig.submit(&fill(left, 1, count));
            (8..).zip(totals).for_each(|(node, total)| executable.set_work(node, add(total + 252, amount)));
            launch(&rig, &mut executable);
            let runs = if kind == BranchKind::While { count } else { count.min(1) };
            assert_eq!(totals.map(|total| rig.read(total)[63]), [runs * amount as u32; 8], "{settings:?}");
            assert_eq!(rig.read(left)[0], count - runs);
        }
    }
}

#[test]
fn a_trace_has_a_span_for_each_launch_of_a_loops_first_rounds() {
    let (rig, file) = (Rig::new(), tempfile::NamedTempFile::new().unwrap());
    let [left, never, sum] = [(); 3].map(|()| rig.buffer());
    let inspect = Inspect { trace: Some(file.path().into()), ..Inspect::default() };
    let settings = Settings { level: Level::Plain, inspect, ..Settings::default() };
    for (rounds, traced) in [(3, 3), (100, 64)] {
        let (before, body) = ([fill(left, 1, rounds), fill(sum, 1, 0)], [add(sum, 2), add(left, -1)]);
        let skipped = [Work::Empty, copy(sum, never, 4), Work::Empty];
        let nodes = [&before[..], &[Work::Empty], &skipped, &body, &[Work::Empty]].concat();
        let conditionals = [(BranchKind::While, left, 2, 8), (BranchKind::If, never, 3, 5)];
        let mut executable = instantiate(&rig, &settings, nodes, &conditionals);
        launch(&rig, &mut executable);
        assert_eq!(rig.read(sum)[0], 2 * rounds);

        // The timeline is written when its engine goes.
        drop(executable);
        let spans = |name: &str| {
            let timeline: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
            timeline["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == name).count()
        };
        assert_eq!(["fill", "conditional", "copy", "add"].map(spans), [2, 1 + traced, 0, 2 * traced]);
    }
}
