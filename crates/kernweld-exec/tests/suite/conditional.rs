//! If and while.

use crate::rig::*;
use kernweld_compiler::Level;
use kernweld_device::{Condition, Error, Work};
use kernweld_exec::{Body, Executable, MOST_NESTING, Settings};
use kernweld_graph::{FlatGraph, FlatNode};

fn add(word: u64, amount: i32) -> Work {
    Work::Kernel(kernel("add", 1, 1, &[word], Some(amount as u32)))
}

fn body(address: u64, repeats: bool, graph: FlatGraph, nested: Vec<Body>) -> Body {
    Body { condition: Condition { address, repeats }, graph, namer: namer(), nested }
}

fn instantiate(rig: &Rig, settings: &Settings, body: Body) -> Result<Executable, Error> {
    let mut executable = Executable::conditional(&rig.engine(settings.clone()), body, rig.kernels.clone())?;
    executable.finish_compiling();
    Ok(executable)
}

#[test]
fn a_body_runs_while_or_if_its_condition_is_not_zero_and_is_compiled() {
    let rig = Rig::new();
    let (left, totals) = (rig.buffer(), [(); 8].map(|()| rig.buffer()));
    for (settings, repeats) in every_mode().iter().flat_map(|settings| [(settings, false), (settings, true)]) {
        // Each step reads a whole buffer that the one before wrote, so a GPU's plan has dependent launches.
        let passed_on =
            (1..8).map(|index| Work::Kernel(kernel("step", 2, 16, &[totals[index], totals[index - 1] + 64], Some(0))));
        let nodes = passed_on.chain(totals.map(|total| add(total + 252, 1))).chain([add(left, -1)]);
        let mut executable = instantiate(&rig, settings, body(left, repeats, chain(nodes), Vec::new())).unwrap();
        assert!(executable.status().launches < 16 || settings.level != Level::Full || settings.audit);
        for (count, amount) in [(0, 1), (1, 1), (256, 1), (5, 7)] {
            totals.iter().for_each(|&total| rig.submit(&fill(total, WORDS, 0)));
            rig.submit(&fill(left, 1, count));
            (7..).zip(totals).for_each(|(node, total)| executable.set_work(node, add(total + 252, amount)));
            rig.launch(&mut executable);
            let runs = if repeats { count } else { count.min(1) };
            assert_eq!(totals.map(|total| rig.read(total)[63]), [runs * amount as u32; 8], "{settings:?}");
            assert_eq!(rig.read(left)[0], count - runs);
        }
    }
}

#[test]
fn bodies_nest_among_nodes_that_they_are_not_ordered_with() {
    let rig = Rig::new();
    for settings in every_mode() {
        let [outer, inner, never, sum, beside, last] = [(); 6].map(|()| rig.buffer());
        let mut graph = FlatGraph::default();
        let counted = graph.push(FlatNode::Work(copy(inner, outer, 4)), []);
        graph.push(FlatNode::Work(add(beside, 1)), []);
        let looped = graph.push(FlatNode::Opaque, [counted]);
        let skipped = graph.push(FlatNode::Opaque, [looped]);
        graph.push(FlatNode::Opaque, []);
        graph.push(FlatNode::Work(add(beside, 10)), [1]);
        graph.push(FlatNode::Work(copy(last, sum, 4)), [skipped]);
        graph.push(FlatNode::Work(add(outer, -1)), [counted, 4]);
        let nested = vec![
            body(inner, true, chain([add(sum, 1), add(inner, -1)]), Vec::new()),
            body(never, false, chain([fill(sum, 1, 0)]), Vec::new()),
            body(outer, false, FlatGraph::default(), Vec::new()),
        ];
        let mut executable = instantiate(&rig, &settings, body(outer, true, graph, nested)).unwrap();
        rig.submit(&fill(outer, 1, 4));
        rig.launch(&mut executable);
        assert_eq!(
            [outer, sum, beside, last].map(|word| rig.read(word)[0]),
            [0, 4 + 3 + 2 + 1, 44, 10],
            "{settings:?}"
        );
    }
}

#[test]
fn nesting_has_a_limit() {
    let rig = Rig::new();
    let word = rig.buffer();
    let nest = |depth| {
        let innermost = body(word, false, chain([add(word, 1)]), Vec::new());
        let wrap = |inner, _| {
            let mut graph = FlatGraph::default();
            graph.push(FlatNode::Opaque, []);
            body(word, false, graph, vec![inner])
        };
        instantiate(&rig, &Settings::default(), (1..depth).fold(innermost, wrap))
    };
    rig.submit(&fill(word, 1, 1));
    rig.launch(&mut nest(MOST_NESTING).unwrap());
    assert_eq!(rig.read(word)[0], 2);
    assert!(matches!(nest(MOST_NESTING + 1), Err(Error::Unsupported(_))));
}
