//! Graphs against plain models of them.

use fastrand::Rng;
use kernweld_graph::*;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone)]
enum Item {
    Leaf,
    Child(Arc<Dag<Item>>),
}

impl Payload for Item {
    type Attachments = ();

    fn child(&self) -> Option<&Arc<Dag<Item>>> {
        if let Item::Child(child) = self { Some(child) } else { None }
    }

    fn child_mut(&mut self) -> Option<&mut Arc<Dag<Item>>> {
        if let Item::Child(child) = self { Some(child) } else { None }
    }
}

type Graph = Arc<Dag<Item>>;

fn add(graph: &mut Graph, item: Item, after: &[NodeId]) -> NodeId {
    graph.edit(&[], |mut graph| graph.add(item, after)).unwrap()
}

/// The user's nodes are opaque and joins are empty.
fn expanded(graph: &Graph) -> (FlatGraph, Expansion) {
    expand(graph, |item| item.map_or(FlatNode::Work(Work::Empty), |_| FlatNode::Opaque)).unwrap()
}

#[test]
fn random_edits_match_lists() {
    for seed in 0..20 {
        let (mut rng, mut graph) = (Rng::with_seed(seed), Graph::default());
        let (mut nodes, mut edges) = (Vec::new(), Vec::new());
        for _ in 0..400 {
            let edge @ (from, to) = [(); 2].map(|()| rng.choice(&nodes).copied().unwrap_or(NodeId(0))).into();
            match rng.u8(..10) {
                0 | 1 => nodes.push(add(&mut graph, Item::Leaf, &[])),
                2 => {
                    assert_eq!(graph.edit(&[], |mut graph| graph.remove(from)).is_ok(), nodes.contains(&from));
                    nodes.retain(|&node| node != from);
                    edges.retain(|&(earlier, later)| earlier != from && later != from);
                }
                3 | 4 => {
                    assert_eq!(graph.edit(&[], |mut graph| graph.remove_edges(&[edge])).is_ok(), edges.contains(&edge));
                    edges.retain(|&other| other != edge);
                }
                _ => {
                    let allowed = from != to && !edges.contains(&edge);
                    assert_eq!(graph.edit(&[], |mut graph| graph.add_edges(&[edge])).is_ok(), allowed);
                    edges.extend(allowed.then_some(edge));
                }
            }
            assert!(graph.nodes().map(|(id, _)| id).eq(nodes.iter().copied()) && graph.edges() == edges, "seed {seed}");
            assert!(graph.dependents(from).eq(edges.iter().filter(|edge| edge.0 == from).map(|edge| edge.1)));
            assert!(graph.dependencies(to).eq(edges.iter().filter(|edge| edge.1 == to).map(|edge| edge.0)));
            match graph.topological_order() {
                Ok(order) => {
                    let place = |node| order.iter().position(|&other| other == node).unwrap();
                    assert!(order.len() == nodes.len() && edges.iter().all(|&(from, to)| place(from) < place(to)));
                }
                Err(Cycle(node)) => assert!(graph.leads_to(graph.dependencies(node))(node), "seed {seed}"),
            }
        }
    }
}

fn random_graph(rng: &mut Rng, depth: u32) -> Graph {
    let mut graph = Graph::default();
    let item = |rng: &mut Rng| {
        if depth < 3 && rng.u8(..3) == 0 { Item::Child(random_graph(rng, depth + 1)) } else { Item::Leaf }
    };
    let mut nodes: Vec<_> = (0..rng.usize(..7)).map(|_| add(&mut graph, item(rng), &[])).collect();
    rng.shuffle(&mut nodes);
    let pairs = nodes.iter().enumerate().flat_map(|(index, &to)| nodes[..index].iter().map(move |&from| (from, to)));
    let edges: Vec<_> = pairs.filter(|_| rng.u8(..3) == 0).collect();
    graph.edit(&[], |mut graph| graph.add_edges(&edges)).unwrap();
    graph
}

#[test]
fn expanding_keeps_exactly_the_users_order() {
    for seed in 0..200 {
        let graph = random_graph(&mut Rng::with_seed(seed), 0);
        let (flat, expansion) = expanded(&graph);
        let mut ancestors: Vec<BTreeSet<u32>> = Vec::new();
        for node in 0..flat.nodes.len() as u32 {
            let direct = flat.dependencies(node);
            assert_eq!(BTreeSet::from_iter(direct).len(), direct.len(), "seed {seed}");
            ancestors.push(
                direct.iter().flat_map(|before| ancestors[*before as usize].iter().chain([before])).copied().collect(),
            );
        }
        let users = (0..).zip(&flat.nodes).filter(|(_, node)| **node == FlatNode::Opaque);
        let users: Vec<_> = users.map(|(node, _)| (node, expansion.path(node))).collect();
        for ((a, first), (b, second)) in
            users.iter().flat_map(|a| users.iter().map(move |b| (a, b))).filter(|(a, b)| a != b)
        {
            // Two nodes are ordered as the nodes that hold them are, in the innermost graph that holds both.
            let shared = first.iter().zip(second).take_while(|(a, b)| a == b).count();
            let ordered = graph.descend(&first[..shared]).unwrap().leads_to([second[shared]])(first[shared]);
            assert_eq!(ancestors[*b as usize].contains(a), ordered, "seed {seed}: {first:?} and {second:?}");
        }
    }
}

#[test]
fn children_are_joined_only_where_that_saves_edges() {
    for (width, nodes, edges) in [(1, 2, 1), (2, 4, 4), (3, 7, 6), (1000, 2001, 2000)] {
        let (mut wide, mut graph) = (Graph::default(), Graph::default());
        (0..width).for_each(|_| _ = add(&mut wide, Item::Leaf, &[]));
        let first = add(&mut graph, Item::Child(wide.clone()), &[]);
        add(&mut graph, Item::Child(wide), &[first]);
        let (flat, _) = expanded(&graph);
        let flat_edges: usize = (0..flat.nodes.len() as u32).map(|node| flat.dependencies(node).len()).sum();
        assert_eq!((flat.nodes.len(), flat_edges), (nodes, edges));
    }
}

#[test]
fn long_chains_and_wide_fans_need_no_stack_and_no_quadratic_time() {
    const NODES: u32 = 50_000;
    for parent in [|id: u32| id - 1, |_| 0] {
        let mut graph = Graph::default();
        add(&mut graph, Item::Leaf, &[]);
        (1..NODES).for_each(|id| _ = add(&mut graph, Item::Leaf, &[NodeId(parent(id))]));
        assert_eq!(expanded(&graph).0.dependencies(NODES - 1), [parent(NODES - 1)]);
        (1..NODES).for_each(|id| _ = graph.edit(&[], |mut graph| graph.remove(NodeId(id))).unwrap());
        assert_eq!((graph.len(), graph.edges()), (1, vec![]));
    }
}

#[test]
fn the_limits_count_the_edges_of_children_and_what_surrounds_an_edit() {
    let mut dense = Graph::default();
    (0..100).for_each(|id| _ = add(&mut dense, Item::Leaf, &(0..id).map(NodeId).collect::<Vec<_>>()));
    let refusal = loop {
        let twin = Item::Child(dense.clone());
        if let Err(refusal) = dense.edit(&[], |mut graph| graph.add(twin, &[])) {
            break refusal;
        }
    };
    assert!(matches!(refusal, EditError::TooLarge { what: "edges", .. }));
    let (before, twin) = (dense.expanded_len(), Item::Child(dense.clone()));
    assert!(matches!(dense.edit(&[NodeId(100)], |mut inner| inner.add(twin, &[])), Err(EditError::TooLarge { .. })));
    dense.edit(&[NodeId(101), NodeId(100)], |mut inner| inner.remove(NodeId(0))).unwrap();
    assert_eq!(dense.expanded_len(), before - 1);
}
