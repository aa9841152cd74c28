//! Which updates a plan survives.

use super::sketch::*;
use kernweld_compiler::{Binding, Blame, Lessons, Plan, Strategy};
use kernweld_graph::{FlatGraph, FlatNode, Temporary, Transfer, Work};
use std::ops::Range;

/// The offsets of the arguments.
const FIRST: u32 = 0;
const SECOND: u32 = 8;
const NUMBER: u32 = 16;

/// What one block of `MAP` touches through each pointer.
const VIEW: u64 = 256;

fn locate(bytes: &Range<u64>) -> Option<kernweld_compiler::Allocation> {
    memory().around(bytes.start).find(|it| bytes.end <= it.range.end).cloned()
}

fn with_nodes(sketch: &Sketch, nodes: &[FlatNode]) -> FlatGraph {
    let mut graph = sketch.graph.clone();
    graph.nodes = nodes.to_vec();
    graph
}

/// The plan's arena and commands once the graph has these nodes, if it survives that.
fn updated(sketch: &Sketch, plan: &Plan, nodes: &[FlatNode]) -> Option<(Vec<u8>, Vec<Work<kernweld_compiler::Code>>)> {
    let (mut binding, mut arena, graph) = (Binding::new(plan), plan.arena.clone(), with_nodes(sketch, nodes));
    (0..).zip(nodes).for_each(|(node, new)| binding.note(&plan.guards, node, &sketch.graph.nodes[node as usize], new));
    let holds =
        binding.settle(&plan.guards, &mut locate, |at, bytes| arena[at..][..bytes.len()].copy_from_slice(bytes));
    holds.then(|| (arena, plan.commands().map(|command| binding.work(command, &graph)).collect()))
}

fn survives(sketch: &Sketch, nodes: &[FlatNode]) -> bool {
    updated(sketch, &sketch.plan(Strategy::Balanced), nodes).is_some()
}

fn copy(to: u64, from: u64) -> FlatNode {
    FlatNode::Work(Work::Copy(Transfer::linear(to, from, VIEW)))
}

#[test]
fn a_plan_whose_buffers_have_moved_is_the_plan_that_would_be_compiled_for_them() {
    let nodes = |a, b, c, n| {
        let rounds = (0..4).flat_map(|_| [node(1, 1, (b, a, 1)), node(1, 1, (a, b, 1))]);
        Vec::from_iter([node(0, 1, (a, c, n)), copy(c + VIEW, a)].into_iter().chain(rounds))
    };
    let (before, after) = (nodes(A, B, C, 5), nodes(C + 4096, A + 16, A + 8192, 9));
    let [sketch, fresh] = [&before, &after].map(|nodes| Sketch::line(&[MAP, SHIFT], nodes.clone()));
    for strategy in Strategy::ALL {
        let (plan, expected) = (sketch.plan(strategy), fresh.plan(strategy));
        let commands = expected.commands().map(|command| command.work.clone()).collect();
        assert_eq!(updated(&sketch, &plan, &after), Some((expected.arena, commands)), "{strategy:?}");
    }
}

#[test]
fn buffers_may_move_until_they_meet_where_one_is_written() {
    let nodes = |to, from| [node(0, 1, (A + VIEW, B, 0)), node(0, 1, (to, from, 1))];
    let sketch = Sketch::line(&[MAP], nodes(C, C + VIEW));
    for (to, from, holds) in [
        (A, C, true),
        (A + 4, C, false),
        (A + 2 * VIEW, C, true),
        (A + 2 * VIEW - 4, C, false),
        (C, A + 4, false),
        (C, B + 4, true),
        (B + VIEW - 4, C, false),
        (C + 4, C + VIEW, false),
        (C + 4096, C + 4096 + VIEW - 4, false),
        (C + 4096, C + 4096 + VIEW, true),
    ] {
        assert_eq!(survives(&sketch, &nodes(to, from)), holds, "{to:x} {from:x}");
    }
}

#[test]
fn a_buffer_keeps_its_alignment_its_bounds_and_its_kind_of_memory() {
    let nodes = |from| [node(0, 1, (A, from, 0)), node(0, 1, (C, A, 1))];
    let sketch = Sketch::line(&[MAP], nodes(B));
    let last = B + BYTES - VIEW;
    for (from, holds) in [(B + 4, true), (B + 2, false), (last, true), (last + 4, false), (PINNED, false), (0, false)] {
        assert_eq!(survives(&sketch, &nodes(from)), holds, "{from:x}");
    }
}

#[test]
fn views_that_overlap_move_together() {
    let nodes = |written, read| [node(0, 1, (written, B, 0)), node(0, 1, (C, read, 1))];
    let sketch = Sketch::line(&[MAP], nodes(A, A + 8));
    assert!(survives(&sketch, &nodes(A + 1024, A + 1032)));
    assert!(!survives(&sketch, &nodes(A + 1024, A + 1024)));
    assert!(!survives(&sketch, &nodes(A, A + 1032)));
}

#[test]
fn a_pointer_moves_only_as_far_as_its_kernel_cannot_tell() {
    let store = "mad.wide.s32 %p, %i, 4, %a; @%c st.global.u32 [%p], %n;";
    let moves = [(4, 0), (16, 0), (4096, 0), (4, 4)];
    for (condition, expected) in [
        ("setp.ne.u64 %c, %b, 0;", [true; 4]),
        ("and.b64 %q, %a, 15; setp.eq.u64 %c, %q, 0;", [false, true, true, false]),
        (
            "or.b64 %q, %a, %b; cvt.u32.u64 %x, %q; and.b32 %x, %x, 31; setp.eq.u32 %c, %x, 0;",
            [false, false, true, false],
        ),
        ("setp.lt.u64 %c, %a, %b;", [false, false, false, true]),
        ("shr.u64 %q, %a, 12; cvt.u32.u64 %x, %q; and.b32 %x, %x, 1; setp.eq.u32 %c, %x, 0;", [false; 4]),
        ("setp.ge.s32 %c, %i, 0; shr.u64 %a, %a, 12; shl.b64 %a, %a, 12;", [false; 4]),
    ] {
        let nodes = |(a, b)| [node(0, 1, (A + a, B + b, 0)), node(1, 1, (C, C, 0))];
        let sketch = Sketch::line(&[&format!("{condition} {store}"), MAP], nodes((0, 0)));
        assert_eq!(moves.map(|shifts| survives(&sketch, &nodes(shifts))), expected, "{condition}");
    }
}

#[test]
fn a_number_may_change_unless_it_steers_or_shares_its_place() {
    let nodes =
        |first, second, shift| [node(0, 1, (A, B, first)), node(0, 1, (C, B, second)), node(1, 1, (B, A, shift))];
    let mut sketch = Sketch::line(&[MAP, SHIFT], nodes(5, 5, 1));
    assert!(survives(&sketch, &nodes(9, 9, 1)));
    assert!(!survives(&sketch, &nodes(9, 5, 1)));
    assert!(!survives(&sketch, &nodes(5, 5, 2)));
    sketch.options.lessons.varying.insert((0, NUMBER));
    assert!(survives(&sketch, &nodes(9, 5, 1)));
}

#[test]
fn a_varying_index_is_planned_for_at_any_value() {
    let mut sketch = Sketch::line(&[SHIFT], [node(0, 1, (A + 4096, B, 0)), node(0, 1, (C, A, 0))]);
    assert_eq!(sketch.plan(Strategy::Waves).launches(), 1);
    sketch.options.lessons.varying.insert((1, NUMBER));
    assert_eq!(sketch.plan(Strategy::Waves).launches(), 2);
}

#[test]
fn a_varying_number_may_lead_into_another_allocation() {
    let far = "add.s64 %p, %a, %b; mad.wide.s32 %p, %i, 4, %p; st.global.u32 [%p], %n;";
    let near = "add.s32 %x, %i, %n; mad.wide.s32 %p, %x, 4, %a; st.global.u32 [%p], %i;";
    let to_c = C - A;
    for (body, word, compiled, new) in [
        (far, SECOND, (A, to_c, 0), (A, 0, 0)),
        (far, SECOND, (A, 0, 0), (A, to_c, 0)),
        (near, NUMBER, (A, 0, 0), (A, 0, to_c as u32 / 4)),
    ] {
        let mut sketch = Sketch::line(&[body, MAP], [node(0, 1, compiled), node(1, 1, (B, C, 0))]);
        sketch.options.lessons.varying.insert((0, word));
        let plan = sketch.plan(Strategy::Waves);
        assert_eq!(plan.launches(), 2, "{body} {compiled:?}");
        assert!(updated(&sketch, &plan, &[node(0, 1, new), node(1, 1, (B, C, 0))]).is_some());
    }
}

#[test]
fn what_lost_a_plan_does_not_lose_the_next() {
    let nodes = |blocks, shift, view| {
        let steady = (0..4).map(|index| node(0, 1, (C + index * VIEW, C + index * VIEW, 1)));
        Vec::from_iter([node(0, blocks, (B, B, 0)), node(1, 1, (A + view, A + 4096, shift))].into_iter().chain(steady))
    };
    let lessons = |varying: &[_], reshaped: &[_]| Lessons {
        forbids_pins: false,
        varying: varying.iter().copied().collect(),
        reshaped: reshaped.iter().copied().collect(),
    };
    for (blame, [second, third], expected) in [
        (Blame::Lenient, [nodes(2, 0, 0), nodes(3, 0, 0)], lessons(&[], &[0])),
        (Blame::Lenient, [nodes(1, 1, 0), nodes(1, 2, 0)], lessons(&[(1, NUMBER)], &[])),
        (Blame::Strict, [nodes(1, 0, 4000), nodes(1, 0, 4004)], lessons(&[(1, FIRST)], &[])),
    ] {
        let mut sketch = Sketch::line(&[MAP, SHIFT], nodes(1, 0, 0));
        let (plan, graph) = (sketch.plan(Strategy::Balanced), with_nodes(&sketch, &second));
        assert!(updated(&sketch, &plan, &second).is_none());
        sketch.options.lessons.learn(&plan, [&sketch.graph, &graph], &mut locate, blame);
        assert_eq!(sketch.options.lessons, expected);
        sketch.graph = graph;
        assert!(survives(&sketch, &third) && sketch.plan(Strategy::Balanced).launches() <= 3, "{expected:?}");
    }
}

/// `a[i]` gets a word of `b` or of `a`'s far end, by a choice between the two pointers.
const CHOICE: &str = "and.b32 %x, %i, 1; setp.eq.u32 %c, %x, 0; add.s64 %q, %a, 4096; selp.b64 %q, %q, %b, %c;
                      mad.wide.s32 %p, %i, 4, %q; ld.global.u32 %x, [%p]; mad.wide.s32 %p, %i, 4, %a; st.global.u32 [%p], %x;";

#[test]
fn pointers_that_a_kernel_chooses_between_move_apart_and_share_one_enumeration() {
    let nodes = |a, b| [node(1, 1, (b, C, 0)), node(0, 1, (a, b, 0)), node(0, 1, (a + 8192, b + 8192, 0))];
    let by_data = CHOICE.replace("and.b32 %x, %i, 1;", "ld.global.u32 %x, [%b];");
    assert!(survives(&Sketch::line(&[&by_data, MAP], nodes(A, A + 32768)), &nodes(B + 256, A + 1024)));
    let sketch = Sketch::line(&[CHOICE, MAP], nodes(A, B));
    assert_eq!(groups(&sketch.plan(Strategy::Waves)), [vec![0, 2], vec![1]]);
    assert!(survives(&sketch, &nodes(B + 256, A + 1024)));
    assert!(!survives(&sketch, &nodes(A, A + 4096 + 8192)), "the second choice now reads what the first node writes");

    let mut moved = Sketch::line(&[CHOICE, MAP], nodes(A, A + 4096 + 8192));
    (moved.kernels, moved.options) = (sketch.kernels.clone(), sketch.options.clone());
    assert_eq!(groups(&moved.plan(Strategy::Waves)), [vec![0], vec![1, 2]]);
}

#[test]
fn neighbours_that_are_prefetched_as_one_move_together() {
    const FAR: u64 = PINNED + 2 * BYTES;
    let sum = "mad.wide.s32 %p, %i, 4, %a; ld.global.u32 %x, [%p]; mad.wide.s32 %q, %i, 4, %b; ld.global.u32 %y, [%q];
               add.u32 %x, %x, %y; st.global.u32 [%p+262144], %x;";
    let nodes = |a, b| [node(1, 1 << 19, (FAR, FAR, 0)), node(0, 128, (a, b, 0)), node(1, 1, (C, A + 262144, 0))];
    let mut sketch = Sketch::line(&[sum, MAP], nodes(A, A + 32768));
    sketch.memory.insert(kernweld_compiler::Allocation { range: FAR..FAR + (1 << 27), host_visible: false });
    let plan = sketch.plan(Strategy::Waves);
    assert!(plan.kernels.iter().any(|kernel| kernel.outline.contains("1 prefetches")), "{plan}");
    assert!(updated(&sketch, &plan, &nodes(A, B)).is_none());
}

#[test]
fn no_access_may_move_out_of_or_into_the_bytes_of_a_store_that_was_left_out() {
    let nodes = |scratch, last| {
        let work = [node(0, 1, (scratch, A, 1)), node(0, 1, (B, scratch, 2)), node(0, 1, (C + VIEW, A, 3))];
        let empty = [FlatNode::Work(Work::Empty)];
        [&empty[..], &work, &[node(0, 1, (B + VIEW, last, 4))], &empty].concat()
    };
    let mut sketch = Sketch::line(&[MAP], nodes(C, A + VIEW));
    assert!(survives(&sketch, &nodes(LARGE, A + VIEW)));
    sketch.options.temporaries.push(Temporary { bytes: C..C + BYTES, allocate: 0, free: 5 });
    assert!(survives(&sketch, &nodes(C, LARGE)));
    assert!(!survives(&sketch, &nodes(LARGE, A + VIEW)));
    assert!(!survives(&sketch, &nodes(C, C + VIEW)));
}
