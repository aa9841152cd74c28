//! CUDA graphs that change, branch, allocate and use mapped memory, over the mock of NVIDIA's driver.

use crate::run_with_clang::{FOLDER, FUSED, ORIGINAL, run};

const SHOW: (&str, &str) = ("SHOW_ARGUMENTS", "1");
const KEEP: (&str, &str) = ("KEEP_GRAPH", "1");

fn around_other(offset: u32) -> String {
    FUSED.replacen("other", &format!("other({offset})"), 1)
}

#[test]
fn a_plan_follows_a_kept_node_as_it_is_updated_disabled_and_enabled() {
    let (lines, report) =
        run("with-ptx", "bad-update launch shift repoint launch disable launch enable launch", &[SHOW]);
    let expected = ["status 1", &around_other(16), &around_other(4), "launch: fused; fused < fused;", &around_other(4)];
    assert_eq!(lines, expected, "{report}");
    assert!(report.contains("4 of 4 runs fused"), "{report}");
}

#[test]
fn a_kept_fill_is_disabled_only_in_the_programs_own_executable() {
    let (lines, report) = run("with-ptx", "launch disable launch launch launch launch", &[("LINE", "ssssf")]);
    assert_eq!(lines.iter().filter(|line| *line == "switch a fill").count(), 1, "{lines:?}");
    assert!([&lines[0], lines.last().unwrap()].iter().all(|line| line.contains("fused")), "{lines:?} {report}");
}

#[test]
fn the_programs_executable_hears_of_new_arguments_only_before_it_is_needed() {
    let lines = |actions| run("with-ptx", actions, &[SHOW, ("SHOW_UPDATES", "1"), ("LINE", "asssso")]).0;
    let updated = lines("launch launch repoint shift repoint launch trim launch");
    assert_eq!(updated[2..6], [&around_other(4), "synchronize", "trim", "update"]);
    assert!(updated[6].starts_with("launch: step(4);") && updated[6].contains("other(4)"), "{updated:?}");
    assert_eq!(lines("launch launch repoint swap")[2..4], ["update", "update"]);
}

#[test]
fn a_change_to_the_graph_reaches_its_executable_only_through_an_update() {
    let (lines, report) = run("with-ptx", "edit launch update launch", &[SHOW, KEEP]);
    assert_eq!(lines, [around_other(16), around_other(0)], "{report}");
}

#[test]
fn a_graph_that_is_changed_or_destroyed_before_it_is_read_is_read_as_it_was_instantiated() {
    let unhurried = [SHOW, ("KERNWELD_COMPILE", "background"), ("KERNWELD_REPORT", "0")];
    for (actions, keep) in [("edit many", &[KEEP][..]), ("many", &[])] {
        let lines = run("with-ptx", actions, &[&unhurried[..], keep].concat()).0;
        assert_eq!(lines[399], around_other(16));
    }
}

#[test]
fn a_graph_is_read_anew_once_an_update_changes_what_can_be_fused() {
    let lines = run("with-ptx", "launch swap launch launch launch", &[]).0;
    assert!(lines[1].starts_with("launch: step;") && !lines[1].contains("other"), "{lines:?}");
    assert_eq!(lines.last().unwrap(), "launch: fused;");
}

#[test]
fn an_updated_graph_whose_plans_have_lost_is_not_compiled_in_the_next_run() {
    let cache = tempfile::tempdir().unwrap();
    let log = |actions| {
        let variables = [("KERNWELD_COMPILE", "background"), ("KERNWELD_REPORT", "0"), ("KERNWELD_LOG", "info")];
        let more = [("MOCK", "slow-plans"), ("LINE", "sssso"), ("KERNWELD_CACHE", cache.path().to_str().unwrap())];
        run("with-ptx", actions, &[variables, more].concat()).1
    };
    let launches = "launch ".repeat(16);
    let [first, updated, still] = ["repoint many", &format!("repoint {launches}"), &launches].map(log);
    assert!(first.contains("keeps the plain plan"), "{first}");
    assert!(updated.contains("in an earlier run no plan") && !still.contains("earlier run"), "{updated}\n{still}");
}

#[test]
fn only_memory_that_is_mapped_twice_keeps_its_order() {
    let side_by_side = |mappings| {
        let variables = [("MOCK", "mapped"), ("MAPPINGS", mappings), ("KERNWELD_STRATEGY", "waves")];
        run("with-ptx", "launch", &variables).0[0].matches(';').count() < 9
    };
    assert_eq!(["1", "2", "0"].map(side_by_side), [true, false, false]);
}

#[test]
fn a_body_is_fused_and_so_is_the_kernel_that_sets_its_condition() {
    let (lines, report) = run("deciding", "burst", &[("LINE", "sscss")]);
    assert!(
        lines[119].split([' ', ';']).all(|word| ["launch:", "fused", "<", ""].contains(&word)),
        "{lines:?}\n{report}"
    );
    let (lines, report) = run("deciding", "burst", &[("LINE", "sswss")]);
    assert_eq!(lines[119], "launch: fused; fused < fused; fused < fused;", "{report}");
    let (lines, report) = run("deciding", "burst", &[("LINE", "ssWss")]);
    assert!(
        lines[119].contains("fused; test < fused; { step;") && lines[119].contains("test < step; }"),
        "{}\n{report}",
        lines[119]
    );
    // The mock's memory holds zeros until a graph has been launched, so the first launch skips the loop.
    let traced = run("deciding", "launch launch", &[("LINE", "ssWsso"), ("KERNWELD_TRACE", "loop.json")]).0;
    assert_eq!(traced.iter().filter(|line| *line == "kernel: step").count(), 2 * 8 + 3 * 64, "{traced:?}");
    assert!(traced.iter().any(|line| line.starts_with("launch: test; { step;")), "later rounds: {traced:?}");
    let timeline = std::fs::read_to_string(FOLDER.join("loop.json")).unwrap();
    assert!(timeline.contains("decide") && timeline.contains("\"while\""));
}

#[test]
fn a_setter_that_has_only_machine_code_is_checked_in_a_graph_with_its_handle_and_no_plan_runs_unless_it_is_proven() {
    // The mock runs no kernel, so nothing can be proven there.
    let run = |variable| run("deciding-without-ptx", "burst", &[("LINE", "sswss"), variable]);
    let (lines, report) = run(("KERNWELD_LOG", "info"));
    assert!(lines.iter().any(|line| line.starts_with("launch: test; decide < test; {")), "{lines:?}\n{report}");
    assert!(lines.last().unwrap().starts_with("launch: step; step < step; decide < step; {"), "{lines:?}");
    assert!(report.contains("decide sets a condition, and its lifted code"), "{report}");
    for (variable, why) in [
        (("MOCK_VERSION", "12060"), "has no switch nodes"),
        (("KERNWELD_SKIP", "decide"), "decide: it may set a condition"),
    ] {
        let (lines, report) = run(variable);
        assert!(
            lines.iter().all(|line| line.contains("decide < step;")) && report.contains(why),
            "{lines:?}\n{report}"
        );
    }
}

#[test]
fn a_plan_uses_what_its_graph_allocates_only_while_the_driver_leaves_that_mapped() {
    let kinds = |actions| {
        let lines = run("with-ptx", actions, &[("LINE", "asssso")]).0;
        let kind = |line: &String| {
            [(FUSED, "fused"), (ORIGINAL, "original")].iter().find(|it| line.starts_with(it.0)).map(|it| it.1)
        };
        lines.iter().map(|line| kind(line).unwrap_or(line)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(kinds("launch launch launch"), "original fused fused synchronize");
    assert_eq!(kinds("launch launch trim launch"), "original fused synchronize trim original");
    assert_eq!(kinds("launch launch allocate launch"), "original fused fused synchronize");
    assert_eq!(kinds("launch launch exhaust launch"), "original fused synchronize original");
    assert_eq!(kinds("launch launch free launch"), "original fused synchronize original");
    assert_eq!(kinds("launch launch move launch"), "original fused synchronize wait original");

    let (lines, report) = run("with-ptx", "launch launch", &[("LINE", "asssso"), ("KEEP_ALLOCATIONS", "1")]);
    assert!(lines[1].starts_with(ORIGINAL) && report.contains("must free what it allocates"), "{report}");
}
