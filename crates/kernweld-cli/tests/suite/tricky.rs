//! Programs written to trip the graph compiler give the same bytes as launch by launch, and still fuse where they can.

use crate::harness::{program, succeed};
use serde_json::Value;
use std::process::Command;

/// Each seed is sure to use the kind of work that has its number, so this many use every kind.
const SEEDS: usize = 70;

fn tricky(strategy: &str) -> Command {
    let mut command = program("tests/suite/tricky/tricky.hip");
    command.envs([("KERNWELD_OPT", "2"), ("KERNWELD_STRATEGY", strategy)]);
    command
}

fn agrees(command: &mut Command, round: usize) {
    let output = succeed(command.args([round * SEEDS, SEEDS].map(|number| number.to_string())));
    assert_eq!(output, format!("{SEEDS} of {SEEDS} agree\n"));
}

#[test]
fn random_graphs_agree_in_the_devices_own_plans() {
    agrees(&mut tricky("chains"), 0);
}

#[test]
fn random_graphs_agree_when_edges_are_honoured() {
    agrees(tricky("balanced").env("KERNWELD_OPT", "1"), 1);
}

#[test]
fn random_graphs_agree_in_a_gpus_plans() {
    agrees(tricky("chains").envs([("KERNWELD_PLAN_FOR", "sm_90"), ("KERNWELD_DEVICE", "cpu")]), 2);
}

#[test]
fn random_graphs_stay_inside_their_footprints() {
    agrees(tricky("balanced").envs([("KERNWELD_AUDIT", "1"), ("KERNWELD_DEVICE", "cpu")]), 3);
}

#[test]
fn a_graph_is_one_launch_unless_something_stands_in_the_way() {
    let output = tricky("chains")
        .envs([("KERNWELD_PLAN_FOR", "sm_90"), ("KERNWELD_DEVICE", "cpu"), ("KERNWELD_EXPLAIN", "json")])
        .output()
        .unwrap();
    let [names, plans] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && !names.contains("DIFFERS"), "{names}{plans}");
    assert_eq!(names.lines().count(), plans.lines().count());

    let hindered = [
        ("calls", 3, "loaded from memory"),
        ("recurses", 3, "recursive"),
        ("through_float", 1, "has no bound"),
        ("local_array", 3, "loaded from memory"),
        ("returns_before_a_barrier", 3, "skip a barrier"),
        ("warps_return_one_by_one", 3, "skip a barrier"),
        ("returns_on_data", 3, "skip a barrier"),
        ("half_a_warp_votes", 3, "a warp exchange"),
        ("a copy to the host", 3, "the host can watch"),
        ("a host function", 2, "runs on the host"),
        ("pinned memory", 3, "the host can watch"),
        ("a loaded pointer", 3, "loaded from memory"),
        ("a volatile store", 3, "volatile"),
        ("a flag", 3, "sets a flag"),
        ("a fence", 3, "fences"),
        ("a ticket", 3, "fences"),
    ];
    assert!(hindered.iter().all(|(name, ..)| names.lines().any(|line| line == *name)), "{names}");
    for (name, plan) in names.lines().zip(plans.lines()) {
        let plan: Value = plan.parse().unwrap();
        let (_, launches, reason) = hindered.into_iter().find(|row| row.0 == name).unwrap_or((name, 1, "[]"));
        assert!(plan["launches"] == launches && plan["obstacles"].to_string().contains(reason), "{name}: {plan}");
    }
}
