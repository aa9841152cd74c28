//! What is fused, and what is not.

use super::sketch::*;
use kernweld_compiler::{Command, EdgeKind, Level, Plan, Strategy};
use kernweld_graph::{Extent, Fill, FlatNode, Pitched, Transfer, Work};

fn text(plan: &Plan) -> String {
    plan.kernels.iter().map(|kernel| &*kernel.text).collect()
}

fn has_obstacle(plan: &Plan, node: u32, words: &str) -> bool {
    plan.report.obstacles.iter().any(|(why, nodes)| why.to_string().contains(words) && nodes.contains(&node))
}

#[test]
fn views_into_one_arena_are_one_wave_unless_edges_are_honoured() {
    let mut sketch = Sketch::line(&[MAP], (0..100).map(|view| node(0, 2, (A + 512 * view, B, 1))));
    assert_eq!(sketch.plan(Strategy::Waves).launches(), 1);
    sketch.options.level = Level::Fuse;
    assert_eq!(sketch.plan(Strategy::Waves).launches(), 100);
}

#[test]
fn each_kind_of_conflict_keeps_its_order_by_as_little_as_a_word() {
    let launches =
        |first, second| Sketch::line(&[MAP], [node(0, 1, first), node(0, 1, second)]).plan(Strategy::Waves).launches();
    for (offset, wanted) in [(252, 2), (256, 1)] {
        assert_eq!(launches((A, B, 0), (C, A + offset, 0)), wanted);
        assert_eq!(launches((A, B, 0), (B + offset, C, 0)), wanted);
        assert_eq!(launches((A, B, 0), (A + offset, B, 0)), wanted);
    }
}

#[test]
fn nodes_left_unordered_stay_so_even_if_they_might_conflict() {
    let mut sketch = Sketch::new(&["ld.global.u64 %p, [%b]; st.global.u32 [%p], 1;"]);
    (0..50).for_each(|_| _ = sketch.graph.push(node(0, 1, (A, B, 0)), []));
    assert_eq!(sketch.plan(Strategy::Balanced).launches(), 1);
}

#[test]
fn an_elementwise_chain_is_one_loop_with_no_barrier_and_a_store_for_each_array() {
    let plan = Sketch::line(&[MAP], (0..1000).map(|step| node(0, 500, [(A, B, 1), (B, A, 2)][step % 2])))
        .plan(Strategy::Balanced);
    assert_eq!(plan.launches(), 1);
    assert_eq!((text(&plan).matches("st.global").count(), text(&plan).matches("barrier").count()), (2, 0));
    assert!(text(&plan).lines().count() < 300, "{}", text(&plan));
}

#[test]
fn a_stencil_chain_folds_if_small_and_otherwise_overlaps_its_launches() {
    let plan = |blocks| {
        Sketch::line(&[SHIFT], (0..20).map(|step| node(0, blocks, [(A, B, 1), (B, A, 1)][step % 2])))
            .plan(Strategy::Balanced)
    };
    assert_eq!(plan(4).launches(), 1);
    let large = plan(500);
    assert_eq!((large.launches(), large.kernels.len()), (20, 1));
    assert!(
        large.commands().skip(1).all(|command| matches!(command.after[..], [edge] if edge.kind == EdgeKind::Dependent))
    );
    assert!(!text(&large).contains(".nc"), "the launch before writes what it reads");
    let releases = |command: &&Command| matches!(&command.work, Work::Kernel(launch) if launch.args[16] != 0);
    assert_eq!(large.commands().take_while(releases).count(), 19, "nothing of the program's may overlap the last");
}

#[test]
fn what_the_plan_never_writes_is_loaded_before_the_wait() {
    let plan = Sketch::line(&[SHIFT], [node(0, 100, (A, B, 1)), node(0, 99, (A + 4, C, 1))]).plan(Strategy::Waves);
    for kernel in &plan.kernels {
        assert!(kernel.text.rfind("ld.global").unwrap() < kernel.text.find("griddepcontrol.wait").unwrap());
    }
    assert_eq!(plan.launches(), 2);
}

#[test]
fn a_large_launch_of_a_light_kernel_has_fewer_blocks_unless_it_has_a_barrier() {
    let grid = |body: &str| {
        let plan = Sketch::line(&[body], [node(0, 20_001, (A, B, 0))]).plan(Strategy::Balanced);
        let Work::Kernel(launch) = &plan.commands().next().unwrap().work else { panic!("{plan:?}") };
        launch.grid
    };
    let light = "setp.lt.u32 %c, %i, %n; @%c st.global.u32 [%a], 1;";
    assert_eq!(grid(light), [5001, 1, 1]);
    assert_eq!(grid(&format!("bar.sync 0; {light}")), [20_001, 1, 1]);
}

#[test]
fn code_holds_no_addresses() {
    let code = |a, b| {
        text(
            &Sketch::line(&[MAP, SHIFT], (0..30).map(|step| node(step % 2, 3, [(a, b, 1), (b, a, 1)][step % 2])))
                .plan(Strategy::Balanced),
        )
    };
    assert_eq!(code(A, B), code(C + 4096, A));
}

#[test]
fn rows_and_columns_of_one_matrix_are_copied_in_one_wave() {
    let at = |address| Pitched { address, row_pitch: 400, slice_pitch: 40_000 };
    let column = Extent { row_bytes: 4, rows: 100, slices: 1 };
    let copies = (0..40)
        .map(|index| Work::Copy(Transfer { to: at(A + 4 * index), from: at(A + 200 + 4 * index), extent: column }));
    let fill = |bytes| {
        Work::Fill(Fill {
            to: at(B),
            extent: Extent { row_bytes: bytes, rows: 1, slices: 1 },
            value: 7,
            element_bytes: 1,
        })
    };
    assert_eq!(Sketch::line(&[], copies.chain([fill(77)]).map(FlatNode::Work)).plan(Strategy::Waves).launches(), 1);
}

#[test]
fn effects_keep_their_order_and_are_reported() {
    let polls = "WAIT: ld.volatile.global.u32 %x, [%a]; setp.eq.u32 %c, %x, 0; @%c bra WAIT;";
    let prints = "{ .param .b64 f; .param .b64 v; .param .b32 r; st.param.b64 [f], %a; st.param.b64 [v], 0; call (r), vprintf, (f, v); }";
    let cases = [
        (polls, C, "polls"),
        (&polls.replace(".volatile", ""), C, "polls"),
        (prints, C, "vprintf"),
        ("mov.u64 %p, %clock64; st.global.u64 [%a], %p;", C, "clock"),
        ("suld.b.1d.b32.trap {%x}, [%a, {%i}];", C, "suld"),
        ("st.global.u32 [%a], 1;", PINNED, "host"),
        ("atom.sys.global.add.u32 %x, [%a], 1;", C, "system"),
        ("{ .reg .b32 %old; atom.global.exch.b32 %old, [%a], 1; }", C, "flag"),
        ("st.release.gpu.global.u32 [%a], 1;", C, "flag"),
    ];
    for (body, pointer, reason) in cases {
        let nodes = [node(0, 1, (A, A, 0)), node(1, 1, (pointer, C, 0)), node(0, 1, (B, B, 0))];
        let plan = Sketch::line(&[MAP, body], nodes).plan(Strategy::Chains);
        assert_eq!(groups(&plan), [[0], [1], [2]], "{body}");
        assert!(plan.commands().skip(1).all(|command| !command.after.is_empty()), "{body}");
        assert!(has_obstacle(&plan, 1, reason), "{:?}", plan.report);
    }
}

#[test]
fn a_flag_stays_after_its_data_if_a_kernel_can_poll_meanwhile() {
    let polls = "WAIT: atom.global.add.u32 %x, [%a], 0; setp.eq.u32 %c, %x, 0; @%c bra WAIT;";
    for poller in [polls, &format!("mov.u64 %p, %clock64; {polls}")] {
        for (after, wanted) in [(None, vec![vec![0], vec![1], vec![2]]), (Some(1), vec![vec![0, 1], vec![2]])] {
            let nodes = [node(0, 1, (A, B, 1)), node(1, 1, (C, C, 0))];
            let mut sketch = Sketch::line(&[MAP, "red.global.add.u32 [%a], 1;", poller], nodes);
            sketch.graph.push(node(2, 1, (C, A, 0)), after);
            let mut groups = groups(&sketch.plan(Strategy::Chains));
            groups.sort();
            assert_eq!(groups, wanted, "{poller}");
        }
    }
}

#[test]
fn nothing_is_made_to_wait_for_a_host_node_that_it_did_not_wait_for() {
    let mut sketch = Sketch::new(&[MAP]);
    let host = sketch.graph.push(FlatNode::Opaque, []);
    for view in 0..4 {
        sketch.graph.push(node(0, 1, (A + 256 * view, B, 0)), (view % 2 == 0).then_some(host));
    }
    let mut groups = groups(&sketch.plan(Strategy::Balanced));
    groups.sort();
    assert_eq!(groups, [[1, 3], [2, 4]]);
}

#[test]
fn an_atomic_in_a_counted_loop_is_not_taken_for_polling() {
    let body = "TOP: atom.global.add.u32 %x, [%b], 1; and.b32 %x, %x, 1023; mad.wide.u32 %p, %x, 4, %a; st.global.u32 [%p], %i;
                add.u32 %i, %i, 64; setp.lt.u32 %c, %i, %n; @%c bra TOP;";
    let plan = Sketch::line(&[body], [node(0, 1, (A, B, 500)), node(0, 1, (C, B + 4, 500))]).plan(Strategy::Waves);
    assert_eq!(plan.launches(), 1);
}

#[test]
fn a_barrier_that_some_threads_skip_is_not_chained() {
    let body = format!("setp.ge.u32 %c, %i, %n; @%c ret; bar.sync 0; {MAP}");
    let plan = Sketch::line(&[&body], [node(0, 1, (A, B, 40)), node(0, 1, (B, A, 40))]).plan(Strategy::Chains);
    assert_eq!(plan.launches(), 2);
    assert!(has_obstacle(&plan, 0, "skip a barrier"));
}

#[test]
fn strategies_that_agree_give_one_plan() {
    let sketch = Sketch::line(&[MAP], (0..4).map(|view| node(0, 1, (A + 256 * view, B, 1))));
    assert_eq!(sketch.plans(&Strategy::ALL).unwrap().len(), 1);
}

#[test]
fn a_long_chain_that_never_repeats_is_cut_into_kernels_of_bounded_size() {
    let nodes =
        (0..3000u32).map(|step| node(step.count_ones() as usize % 2, 1, [(A, B, 1), (B, A, 1)][step as usize % 2]));
    let plan = Sketch::line(&[MAP, SHIFT], nodes).plan(Strategy::Balanced);
    assert!((2..100).contains(&plan.launches()), "{}", plan.launches());
    assert!(plan.kernels.iter().all(|kernel| kernel.text.lines().count() < 20_000));
}

#[test]
fn past_its_budgets_the_compiler_keeps_edges_or_gives_up() {
    let mut sketch = Sketch::new(&["red.global.add.u32 [%a], 1;"]);
    let roots: Vec<_> = (0..1500).map(|_| sketch.graph.push(node(0, 1, (A, B, 0)), [])).collect();
    roots.into_iter().for_each(|root| _ = sketch.graph.push(node(0, 1, (A, B, 0)), [root]));
    let plan = sketch.plan(Strategy::Waves);
    assert!(has_obstacle(&plan, 0, "edges were kept"));
    assert_eq!(plan.launches(), 2);

    let huge = Sketch::line(&[], std::iter::repeat_n(FlatNode::Work(Work::Empty), 300_000));
    assert!(huge.plans(&Strategy::ALL).unwrap_err().contains("at most"));
}

fn for_cpu(mut sketch: Sketch, strategy: Strategy) -> Plan {
    (sketch.options.target.sm, sketch.options.target.processors) = (None, 4);
    sketch.plan(strategy)
}

#[test]
fn the_cpu_chains_what_leaves_every_worker_busy() {
    let steps = |blocks| (0..20).map(move |step| node(0, blocks, if step % 2 == 0 { (A, B, 1) } else { (B, A, 1) }));
    assert_eq!(for_cpu(Sketch::line(&[MAP], steps(4000)), Strategy::Balanced).launches(), 1);
    assert_eq!(for_cpu(Sketch::line(&[SHIFT], steps(4)), Strategy::Balanced).launches(), 1);
    assert_eq!(for_cpu(Sketch::line(&[SHIFT], steps(400)), Strategy::Balanced).launches(), 20);
}

#[test]
fn the_cpu_gets_no_barrier_for_part_of_a_block() {
    let meeting = format!("{MAP} bar.sync 0;");
    let launches = |threads| {
        let next = FlatNode::Work(Work::Kernel(launch(1, [1; 3], [threads, 1, 1], (C, A, 1))));
        for_cpu(Sketch::line(&[&meeting, SHIFT], [node(0, 2, (A, B, 0)), next]), Strategy::Chains).launches()
    };
    assert_eq!((launches(64), launches(128)), (1, 2));
}

#[test]
fn after_an_opaque_computation_a_kernel_starts_early_and_loads_nothing_until_it_has_waited() {
    let mut sketch = Sketch::line(&[SHIFT], [FlatNode::Opaque, node(0, 100, (A, B, 1))]);
    assert!(sketch.plan(Strategy::Balanced).kernels.is_empty());
    sketch.options.computations = std::sync::Arc::new([(0, Default::default())].into());
    let plan = sketch.plan(Strategy::Balanced);
    let kernweld_compiler::segments::Item::Command(command) = &plan.uncut[1] else { panic!("{plan}") };
    assert_eq!(command.after[0].kind, EdgeKind::Dependent);
    let place = |word| text(&plan).find(word);
    assert!(
        place("griddepcontrol.wait") < place("launch_dependents").min(place("ld.global")) && place(".nc").is_none()
    );
}

#[test]
fn nodes_whose_memory_may_be_mapped_twice_do_not_share_a_block() {
    let (first, second) = (0x1234_0000, 0x5678_0000);
    let plan = Sketch::line(&[MAP], [node(0, 1, (first, A, 1)), node(0, 1, (B, second, 1))]).plan(Strategy::Chains);
    assert_eq!(groups(&plan), [[0], [1]]);
}

#[test]
fn a_librarys_kernel_follows_just_what_its_call_names_and_any_other_allocation_that_it_is_given() {
    use kernweld_compiler::{Effects, LibraryCall};
    let follows_first = |reads: u64, words: Vec<u64>| {
        let mut sketch = Sketch::line(&[MAP], [node(0, 1, (A, B, 0)), FlatNode::Opaque, node(0, 1, (B + 4096, C, 0))]);
        let reads = Vec::from_iter(Some(reads..reads + 64));
        let effects = Some(Effects { reads, output: C..C + 64, ..Effects::default() }.into());
        sketch.options.computations = std::sync::Arc::new([(1, LibraryCall { words, effects })].into());
        let kept = sketch.plan(Strategy::Waves).report.dependencies;
        assert!(kept.contains(&(1, 2)));
        kept.contains(&(0, 1))
    };
    assert!(!follows_first(A + 256, vec![A + 256, C, 7]));
    assert!(follows_first(A + 252, vec![]));
    assert!(follows_first(A + 256, vec![A + 8192]));
    assert!(follows_first(PINNED, vec![]));
}
