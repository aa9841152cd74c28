//! Editing graphs and asking about them.

use crate::harness::*;
use kernweld::internal::{self, Kept, MAX_NESTING};
use kernweld::*;
use std::sync::Arc;

fn empties<const N: usize>() -> (Graph, [Node; N]) {
    let graph = Graph::new();
    let nodes = [(); N].map(|()| graph.add(&Operation::empty(), &[]).unwrap());
    (graph, nodes)
}

#[test]
fn queries_keep_the_order_of_adding() {
    let (graph, [a, b, c, d, e]) = empties();
    let edges = [(d, b), (d, a), (a, b), (c, b)];
    graph.add_edges(&edges).unwrap();
    assert_eq!((graph.nodes(), graph.edges()), (vec![a, b, c, d, e], edges.to_vec()));
    assert_eq!((graph.roots(), graph.leaves()), (vec![c, d, e], vec![b, e]));
    assert_eq!((graph.dependencies(b).unwrap(), graph.dependents(d).unwrap()), (vec![d, a, c], vec![b, a]));
    assert_eq!(graph.levels().unwrap(), [vec![c, d, e], vec![a], vec![b]]);
    assert_eq!(graph.level_order().unwrap(), [c, d, e, a, b]);

    graph.remove(a).unwrap();
    graph.remove_edges(&[(c, b)]).unwrap();
    assert_eq!((graph.nodes(), graph.edges()), (vec![b, c, d, e], vec![(d, b)]));
}

#[test]
fn a_refused_edit_changes_nothing() {
    let ((graph, [a, b, c, gone]), (_other, [foreign])) = (empties(), empties());
    graph.add_edges(&[(a, b)]).and(graph.remove(gone)).unwrap();
    let empty = Operation::empty();
    let refusals = [
        (graph.add_edges(&[(b, c), (a, b)]), "twice"),
        (graph.add_edges(&[(b, c), (b, c)]), "twice"),
        (graph.add_edges(&[(b, c), (c, c)]), "itself"),
        (graph.add_edges(&[(b, c), (a, gone)]), "node 3 is not in the graph"),
        (graph.add_edges(&[(b, c), (foreign, c)]), "another graph"),
        (graph.remove_edges(&[(a, b), (b, c)]), "does not depend"),
        (graph.remove_edges(&[(a, b), (a, b)]), "does not depend"),
        (graph.add(&empty, &[a, a]).map(drop), "twice"),
        (graph.add(&empty, &[a, gone]).map(drop), "not in the graph"),
        (graph.add(&empty, &[foreign]).map(drop), "another graph"),
        (graph.remove(gone), "not in the graph"),
        (graph.remove(foreign), "another graph"),
        (graph.set(a, &Operation::host(|| ())), "cannot become"),
        (graph.dependencies(gone).map(drop), "not in the graph"),
    ];
    refusals.into_iter().for_each(|(result, words)| _ = refused(result, ErrorKind::InvalidValue, words));
    assert_eq!((graph.nodes(), graph.edges()), (vec![a, b, c], vec![(a, b)]));
}

#[test]
fn a_cycle_is_refused_until_it_is_broken() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let (graph, [_, b, c, _]) = chain([1, 2, 3, 4].map(|digit| rig.digit(log, digit)));
        graph.add_edges(&[(c, b)]).unwrap();
        let on_cycle = refused(graph.instantiate(&rig.device), ErrorKind::Cycle, "cycle").node().unwrap();
        assert!([b, c].contains(&on_cycle));
        refused(chain([child(&graph)]).0.instantiate(&rig.device), ErrorKind::Cycle, "in a child graph");
        graph.remove_edges(&[(c, b)]).unwrap();
        rig.run(&graph);
        assert_eq!(rig.word(log), 1234);
    });
}

#[test]
fn edges_rather_than_the_order_of_adding_decide_what_runs_first() {
    at_every_level(|rig| {
        let (log, graph) = (rig.zeros(1), Graph::new());
        let [a, b, gone, c] = [1, 2, 9, 3].map(|digit| graph.add(&rig.digit(log, digit), &[]).unwrap());
        graph.add_edges(&[(c, a), (a, gone), (a, b)]).and(graph.remove(gone)).unwrap();
        rig.run(&graph);
        assert_eq!(rig.word(log), 312);
    });
}

#[test]
fn a_clone_is_edited_separately_children_and_all() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let (inner, [original]) = chain([rig.digit(log, 2)]);
        let (graph, [first, holder]) = chain([rig.digit(log, 1), child(&inner)]);
        let clone = graph.try_clone().unwrap();
        clone.set(clone.find_clone_of(first).unwrap(), &rig.digit(log, 3)).unwrap();
        let embedded = internal::child_graph(&clone, clone.find_clone_of(holder).unwrap()).unwrap();
        embedded.add(&rig.digit(log, 4), &[embedded.find_clone_of(original).unwrap()]).unwrap();
        [&graph, &clone, &inner].into_iter().for_each(|graph| rig.run(graph));
        assert_eq!(rig.word(log), 123_242);
    });
}

#[test]
fn only_nodes_that_were_cloned_are_found_in_a_clone() {
    let (graph, [kept, removed]) = empties();
    let clone = graph.try_clone().unwrap();
    let [late, _] = [&graph, &clone].map(|graph| graph.add(&Operation::empty(), &[]).unwrap());
    clone.remove(clone.find_clone_of(removed).unwrap()).unwrap();
    assert_eq!(clone.find_clone_of(kept).unwrap(), clone.nodes()[0]);
    for (graph, node) in [(&clone, late), (&clone, removed), (&graph, kept), (&empties::<2>().0, kept)] {
        refused(graph.find_clone_of(node), ErrorKind::InvalidValue, "no clone");
    }
}

#[test]
fn handles_go_stale_with_what_they_name() {
    let (graph, [replaced, removed, kept]) = chain([(); 3].map(|()| child(&empties::<1>().0)));
    let inside = [replaced, removed, kept].map(|holder| internal::child_graph(&graph, holder).unwrap());
    let nodes = inside.each_ref().map(|graph| graph.nodes()[0]);
    assert_eq!(internal::child_graph(&graph, kept).unwrap().nodes(), [nodes[2]]);
    assert_eq!(internal::node_from_bits(internal::node_bits(kept)), kept);

    graph.set(replaced, &child(&empties::<1>().0)).and(graph.remove(removed)).unwrap();
    assert_eq!(nodes.map(|node| internal::graph_of(node).is_some()), [false, false, true]);
    refused(inside[0].add(&Operation::empty(), &[]), ErrorKind::InvalidValue, "removed from its parent");
    drop((graph, inside));
    assert!(internal::graph_of(kept).is_none() && internal::graph_of(nodes[2]).is_none());
}

#[test]
fn nesting_has_a_limit() {
    once(|rig| {
        let cell = rig.zeros(1);
        let deepest = (0..MAX_NESTING).fold(chain([rig.store(cell, 7)]).0, |inner, _| chain([child(&inner)]).0);
        refused(Graph::new().add(&child(&deepest), &[]), ErrorKind::TooLarge, "the limit is 128");
        let down = |graph: Graph, _| internal::child_graph(&graph, graph.nodes()[0]).unwrap();
        let innermost = (0..MAX_NESTING).fold(internal::share(&deepest), down);
        refused(innermost.add(&child(&Graph::new()), &[]), ErrorKind::TooLarge, "levels of children");
        let executable = rig.instantiate(&deepest);
        executable.update(&deepest).unwrap();
        rig.launch(&executable);
        assert_eq!(rig.word(cell), 7);
    });
}

#[test]
fn nesting_that_doubles_is_refused_without_being_expanded() {
    let (graph, _) = empties::<1>();
    let refusal = (0..64).find_map(|_| graph.add(&child(&graph), &[]).err()).unwrap();
    assert_eq!((refusal.kind(), graph.len()), (ErrorKind::TooLarge, 23));
    graph.remove(graph.nodes()[22]).unwrap();
    graph.add(&child(&graph), &[]).unwrap();
}

#[test]
fn a_kept_object_lives_until_its_last_graph_executable_and_launch() {
    at_every_level(|rig| {
        let (alive, dropped) = std::sync::mpsc::channel::<()>();
        let (object, cell): (Kept, _) = (Arc::new(alive), rig.zeros(1));
        let (graph, _) = chain([rig.store(cell, 1), rig.digit(cell, 2)]);
        internal::keep(&graph, &object).unwrap();
        let parent = chain([child(&graph.try_clone().unwrap())]).0;
        assert_eq!(internal::release(&graph, |kept| Arc::ptr_eq(kept, &object)).unwrap().len(), 1);
        let executable = rig.instantiate(&parent);
        let gate = Gate::shut(&rig.stream);
        executable.launch(&rig.stream).unwrap();
        drop((object, parent, executable));
        gate.holds(dropped.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty));
        drop(gate);
        let patience = std::time::Duration::from_secs(30);
        assert_eq!(dropped.recv_timeout(patience), Err(std::sync::mpsc::RecvTimeoutError::Disconnected));
        assert_eq!(rig.word(cell), 12);
    });
}

#[test]
fn a_destructor_may_use_the_graph_that_drops_it() {
    struct Adds(Graph);
    impl Drop for Adds {
        fn drop(&mut self) {
            self.0.add(&Operation::empty(), &[]).unwrap();
        }
    }
    let graph = Graph::new();
    let [first, second] = [(); 2].map(|()| {
        let adds = Adds(internal::share(&graph));
        graph.add(&Operation::host(move || _ = &adds), &[]).unwrap()
    });
    graph.set(first, &Operation::host(|| ())).and(graph.remove(second)).unwrap();
    assert_eq!(graph.len(), 3);
}

#[test]
fn the_drawing_of_an_executable_has_segments_and_queues() {
    let folder = tempfile::tempdir().unwrap();
    let mut settings = settings(Level::Plain);
    internal::diagnostics(&mut settings).dot = Some(folder.path().into());
    with(&settings, |rig| {
        let (cell, host) = (rig.zeros(1), [0u32]);
        let inner = chain([Operation::host(|| ()), rig.store(cell, 1)]).0;
        let (graph, _) = chain([rig.copy(cell, host.as_ptr() as u64, 1), child(&inner)]);
        let drawing = rig.instantiate(&graph).to_dot();
        let counts =
            ["subgraph", "->", "MEMCPY HtoD", "HOST", "KERNEL\\nstore", "segment 0,", "segment 2,", ", queue "];
        assert_eq!(counts.map(|words| drawing.matches(words).count()), [2, 2, 1, 1, 1, 1, 1, 3], "{drawing}");
        let written =
            folder.path().read_dir().unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
        assert_eq!(written.collect::<Vec<_>>(), [drawing]);
    });
}
