//! Which updates a plan survives.

use super::sketch::*;
use kernweld_compiler::Strategy;

/// The offsets of the arguments.
const POINTER: u32 = 0;
const NUMBER: u32 = 16;

#[test]
fn a_varying_number_is_patched_and_nothing_else_is() {
    let mut sketch = Sketch::line(&[MAP], [node(0, 1, (A, B, 5)), node(0, 1, (C, B, 5))]);
    sketch.options.varying.extend([(0, NUMBER), (0, POINTER)]);
    let plan = sketch.plan(Strategy::Balanced);
    let rebound = |index: u32, new| {
        let mut arena = plan.arena.clone();
        let is_kept = plan.guards.rebind(index, &sketch.graph.nodes[index as usize], &new, &mut arena);
        (
            is_kept,
            arena.iter().zip(&plan.arena).filter(|(new, old)| new != old).map(|(new, _)| *new).collect::<Vec<_>>(),
        )
    };
    assert_eq!(rebound(0, node(0, 1, (A, B, 9))), (true, vec![9]));
    assert_eq!(rebound(0, node(0, 1, (A, B, 5))), (true, vec![]));
    assert_eq!(rebound(0, node(0, 1, (C, B, 9))), (false, vec![]));
    assert_eq!(rebound(0, node(0, 2, (A, B, 9))), (false, vec![]));
    assert_eq!(rebound(1, node(0, 1, (C, B, 9))), (false, vec![]));
}

#[test]
fn a_varying_index_is_planned_for_at_any_value() {
    let mut sketch = Sketch::line(&[SHIFT], [node(0, 1, (A + 4096, B, 0)), node(0, 1, (C, A, 0))]);
    assert_eq!(sketch.plan(Strategy::Waves).launches(), 1);
    sketch.options.varying.insert((1, NUMBER));
    assert_eq!(sketch.plan(Strategy::Waves).launches(), 2);
}

#[test]
fn a_varying_number_may_lead_into_another_allocation() {
    let far = "add.s64 %p, %a, %b; mad.wide.s32 %p, %i, 4, %p; st.global.u32 [%p], %n;";
    let near = "add.s32 %x, %i, %n; mad.wide.s32 %p, %x, 4, %a; st.global.u32 [%p], %i;";
    let (to_c, distance) = (C - A, 8);
    for (body, word, compiled, updated) in [
        (far, distance, (A, to_c, 0), (A, 0, 0)),
        (far, distance, (A, 0, 0), (A, to_c, 0)),
        (near, NUMBER, (A, 0, 0), (A, 0, to_c as u32 / 4)),
    ] {
        let mut sketch = Sketch::line(&[body, MAP], [node(0, 1, compiled), node(1, 1, (B, C, 0))]);
        sketch.options.varying.insert((0, word));
        let plan = sketch.plan(Strategy::Waves);
        assert_eq!(plan.launches(), 2, "{body} {compiled:?}");
        assert!(plan.guards.rebind(0, &sketch.graph.nodes[0], &node(0, 1, updated), &mut plan.arena.clone()));
    }
}
