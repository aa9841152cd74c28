//! Races with children, loops and graph memory. The command's tests cover the rest of checking.

use crate::harness::*;
use kernweld::internal::{diagnostics, graph_allocation, graph_free};
use kernweld::*;
use std::sync::{Arc, Barrier};

/// The findings of two launches, under each of several orders of running what is unordered.
fn checked(build: impl Fn(&Rig) -> Graph, judge: impl Fn(&[Finding])) {
    for seed in 0..4 {
        let mut settings = Settings::default();
        (settings.check, diagnostics(&mut settings).cpu.seed) = (true, Some(seed));
        with(&settings, |rig| {
            let executable = rig.instantiate(&build(rig));
            (0..2).for_each(|_| rig.launch(&executable));
            judge(&rig.device.findings().unwrap());
        });
    }
}

#[track_caller]
fn assert_race(findings: &[Finding], places: [&str; 2], edge: [&str; 2]) {
    let [race] = findings else { panic!("{findings:#?}") };
    assert_eq!((race.kind, race.edge.clone()), (FindingKind::Race, Some(edge.map(String::from).into())), "{race}");
    assert!(race.places.iter().zip(places).all(|(place, start)| place.to_string().starts_with(start)), "{race}");
}

/// Node 1 uses what node 0 allocates and node 2 frees. Where an edge is left out, host functions make the timing lucky.
fn borrowing(rig: &Rig, edges: [bool; 2]) -> Graph {
    let (graph, (allocate, address)) = (Graph::new(), graph_allocation(&rig.device, 100).unwrap());
    let free = graph_free(&rig.device, address).unwrap();
    let nodes = [allocate, rig.store(address + 8, 1), free].map(|operation| graph.add(&operation, &[]).unwrap());
    graph.add_edges(&[(nodes[0], nodes[2])]).unwrap();
    for (pair, has_edge) in nodes.windows(2).zip(edges) {
        let mut before = pair[0];
        if !has_edge {
            let both = Arc::new(Barrier::new(2));
            let meet = Operation::host(move || _ = both.wait());
            graph.add(&meet, &[before]).unwrap();
            before = graph.add(&meet, &[]).unwrap();
        }
        graph.add_edges(&[(before, pair[1])]).unwrap();
    }
    graph
}

#[test]
fn a_use_must_follow_the_allocation_and_precede_the_free() {
    let (allocation, user, free) = ("node 0 (allocation)", "node 1 (kernel store)", "node 2 (free)");
    checked(|rig| borrowing(rig, [true, true]), |findings| assert_eq!(findings, []));
    checked(
        |rig| borrowing(rig, [false, true]),
        |findings| assert_race(findings, ["node 0 (allocation) allocates", user], [allocation, user]),
    );
    checked(
        |rig| borrowing(rig, [true, false]),
        |findings| assert_race(findings, [user, "node 2 (free) frees"], [user, free]),
    );
}

/// Node 1 is a loop that counts word 0 down and writes word 1. Nothing orders it with node 2, which is `rival`.
fn beside_a_loop(rig: &Rig, rival: impl Fn(&[View<u32>; 4]) -> Operation) -> Graph {
    let words = rig.device.zeroed(4).unwrap();
    let words = [0, 1, 2, 3].map(|index| words.slice(index..=index));
    let mut steps = Sequence::new();
    steps.fill(&words[0], 3).run_while(&words[0], |body| {
        body.then(&rig.add(&words[0], -1)).then(&rig.store(words[1].address(), 7));
    });
    let graph = steps.build().unwrap();
    graph.add(&rival(&words), &graph.nodes()[..1]).unwrap();
    graph
}

#[test]
fn a_body_races_with_the_nodes_beside_its_loop() {
    let copying = |from: usize| move |words: &[View<u32>; 4]| Operation::copy(&words[3], &words[from]).unwrap();
    checked(|rig| beside_a_loop(rig, copying(2)), |findings| assert_eq!(findings, []));
    checked(
        |rig| beside_a_loop(rig, copying(1)),
        |findings| {
            let places = ["node 1/1 (kernel store) writes", "node 2 (copy) reads"];
            assert_race(findings, places, ["node 1", "node 2 (copy)"]);
            assert_eq!(findings[0].places[0].thread, Some([0; 3]));
        },
    );
}

#[test]
fn a_condition_is_read() {
    let build = |rig: &Rig| {
        let (graph, wanted) = (Graph::new(), rig.cell(0));
        graph.add(&Operation::run_if(&wanted, &Graph::new()).unwrap(), &[]).unwrap();
        graph.add(&Operation::fill(&wanted, 1).unwrap(), &[]).unwrap();
        graph
    };
    let (fill, test) = ("node 1 (fill)", "node 0 (if)");
    checked(build, |findings| assert_race(findings, [fill, "node 0 (if) reads"], [fill, test]));
}

#[test]
fn the_edge_joins_two_nodes_of_one_graph() {
    let build = |rig: &Rig| {
        let (inner, cell) = (Graph::new(), rig.zeros(2));
        for operation in [rig.fill(cell, 1, 1), rig.copy(cell + 4, cell, 1)] {
            inner.add(&child(&chain([operation]).0), &[]).unwrap();
        }
        chain([Operation::empty(), child(&inner)]).0
    };
    let places = ["node 1/0/0 (fill) writes", "node 1/1/0 (copy) reads"];
    checked(build, |findings| assert_race(findings, places, ["node 1/0", "node 1/1"]));
}
