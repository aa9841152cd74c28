//! What `kernweld run` does about work beside a graph, over a mock driver whose streams are busy until they are waited for.

use crate::harness::succeed;
use crate::run_with_clang::FOLDER;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

pub static BUILT: LazyLock<()> = LazyLock::new(build);

fn build() {
    let nvcc = |source: &str, flags: &str, output: &str| {
        let source = std::path::absolute(Path::new("tests/suite/cuda").join(source)).unwrap();
        succeed(Command::new("nvcc").current_dir(&*FOLDER).arg(source).args(flags.split(' ')).args(["-o", output]));
    };
    nvcc("watching.cpp", "-std=c++20 -cudart=none -cudadevrt=none -nodlink -L. -l:libcuda.so.1", "watching");
    nvcc("hosts.cpp", "-std=c++20 -cudart=none -cudadevrt=none -nodlink -L. -l:libcuda.so.1", "hosts");
    nvcc("watching.cu", "-fatbin -gencode=arch=compute_90,code=compute_90", "watching-ptx");
    nvcc("watching.cu", "-fatbin -gencode=arch=compute_90,code=sm_90", "watching-machine-code");
    nvcc("waiting.cu", "-fatbin -gencode=arch=compute_90,code=compute_90", "waiting-ptx");
    nvcc("waiting.cu", "-fatbin -gencode=arch=compute_90,code=sm_90", "waiting-machine-code");
    std::fs::copy(FOLDER.join("libcublas.so.13"), FOLDER.join("libnvoptix.so")).unwrap();
    std::fs::copy(FOLDER.join("libcublas.so.13"), FOLDER.join("libcufft.so")).unwrap();
}

/// What the driver printed, and the report. Plain launches take their kernels from `image`.
pub fn run(image: &str, actions: &str) -> (String, String) {
    LazyLock::force(&BUILT);
    let mut command = Command::new(FOLDER.join("bin/kernweld"));
    command
        .current_dir(&*FOLDER)
        .args(["run", "--report", "--", "./watching", "watching-ptx", image])
        .args(actions.split(' '));
    command.env("LD_LIBRARY_PATH", &*FOLDER).env("XDG_CACHE_HOME", &*FOLDER).env("KERNWELD_CACHE", "off");
    let output = command.env("KERNWELD_COMPILE", "wait").env("MOCK", "slow-streams").output().unwrap();
    let [printed, report] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{actions}: {printed}{report}");
    (printed, report)
}

/// `F` for a fused launch of the graph, `O` for the original, and `w` for a stream's wait for an event.
fn letters(printed: &str) -> String {
    let kinds = [("launch: fused", 'F'), ("launch: step; step", 'O'), ("wait", 'w')];
    printed.lines().filter_map(|line| Some(kinds.iter().find(|(start, _)| line.starts_with(start))?.1)).collect()
}

/// Each case is what is done, its letters, and words of the report.
fn check(cases: &[(&str, &str, &str)]) {
    for &(actions, expected, said) in cases {
        let (printed, report) = run("watching-ptx", actions);
        assert_eq!(letters(&printed), expected, "{actions}: {report}");
        assert!(report.contains(said) && report.contains("kept the graph's order") != said.is_empty(), "{report}");
    }
}

#[test]
fn a_newcomer_waits_for_the_plan_if_it_may_touch_its_memory_and_is_not_ordered_after_it() {
    check(&[
        ("graph step'", "Fw", ""),
        ("graph wait-value' fill' step'", "Fw", ""),
        ("graph polling-graph'", "Fw", ""),
        ("graph fill-elsewhere' host' wait-elsewhere'", "F", ""),
        ("graph record await' step' record' await graph", "FwwF", ""),
        ("graph sync step'", "F", ""),
        ("graph fill' sync-all graph graph graph graph graph", "FwOOOOF", "4 runs kept the graph's order, as work on"),
    ]);
}

#[test]
fn unordered_work_in_flight_keeps_the_order_until_it_is_known_to_have_ended() {
    let said = "1 run kept the graph's order, as work in flight on another stream may touch its memory";
    check(&[
        ("step' graph sync' graph", "OF", said),
        ("wait-value' graph sync-all graph", "OF", said),
        ("fill' record' graph query-event graph", "OF", said),
        ("fill-elsewhere' host' graph", "F", ""),
        // The mock's events have always fired.
        ("step' destroy' graph", "F", ""),
    ]);
}

/// Plain launches are given other memory than the graph's, until `aim`.
#[test]
fn kernels_on_another_stream_cost_the_plan_only_until_they_are_found_to_touch_other_memory() {
    for image in ["watching-ptx", "watching-machine-code"] {
        let actions = ["step' graph sync-all ".repeat(3), "aim ".into(), "step' graph sync-all ".repeat(2)].concat();
        assert_eq!(letters(&run(image, actions.trim()).0), "OOFOO", "{image}");
    }
}

#[test]
fn allocations_keep_their_sizes_and_the_assemblers_options_are_obeyed() {
    assert!(run("watching-ptx", "graph size").0.ends_with("1048576 bytes\n"));
    let (printed, report) = run("watching-ptx", "unoptimised graph");
    assert!(!printed.contains("fused") && report.contains("assembled with options that change"), "{report}");
    assert_eq!(letters(&run("watching-ptx", "optimised graph").0), "F");
}

#[test]
fn a_graph_behind_what_can_block_keeps_its_order_and_holds_nothing_back() {
    check(&[
        ("poll graph fill' sync-all", "O", "might block: poll"),
        ("polling-graph graph sync graph", "OF", "might block: poll"),
        ("wait-elsewhere graph step'", "O", "might block: a wait for a value"),
        ("host' record' await graph", "wO", "might block: a host function"),
        ("wait-elsewhere' graph' graph", "OwO", "might block: a wait for a value"),
        ("record' host' await graph", "wF", ""),
    ]);
}

#[test]
fn pollers_are_told_from_other_kernels_in_ptx_and_in_machine_code() {
    let harmless = ["step", "sum", "pause", "retry", "take_tickets", "print_the_time", "append_and_print"];
    let pollers = ["poll", "poll_for_a_time", "poll_with_atomics", "lock", "poll_in_a_call"];
    let waiters = ["semaphore", "semaphore_that_prints", "await_turn"];
    let often = |kernel: &&str| format!("{}graph sync", format!("{kernel} ").repeat(6));
    let actions = Vec::from_iter(harmless.iter().chain(&pollers).chain(&waiters).map(often));
    // PTX that prints has no IR, to show that its atomics end no loop.
    for (image, expected) in [("waiting-ptx", "FFFFFFOOOOOOOOO"), ("waiting-machine-code", "FFFFFFFOOOOOOOO")] {
        let (printed, report) = run(image, &actions.join(" "));
        assert_eq!(letters(&printed), expected, "{image}: {report}");
    }
}

/// By then its stream is solo, and its launches skip the ledger.
#[test]
fn a_graph_that_has_long_been_alone_still_meets_its_watchers_and_blockers() {
    for (ending, expected) in [
        ("graph step'", "Fw"),
        ("graph sync step'", "F"),
        ("graph sync-all step'", "F"),
        ("graph sync step step'", "Fw"),
        ("graph record await' step'", "Fw"),
        ("poll graph fill'", "O"),
        ("poll sync poll sync graph graph", "FF"),
        ("graph export graph", "FO"),
        ("graph polling-graph graph", "FO"),
        ("step' sync graph", "O"),
    ] {
        let actions = format!("{}{ending}", "graph step fill sync ".repeat(80));
        assert_eq!(&letters(&run("watching-ptx", &actions).0)[80..], expected, "{ending}");
    }
}

#[test]
fn exported_memory_is_always_watched() {
    check(&[
        ("graph export sync graph sync graph", "FOO", "another process or device can reach its memory"),
        ("export-elsewhere graph", "F", ""),
    ]);
}

#[test]
fn an_unknown_call_gets_all_its_arguments_and_is_taken_for_the_worst() {
    for actions in ["graph new graph", "look-up-new graph call-it graph"] {
        let (printed, report) = run("watching-ptx", actions);
        assert!(printed.contains("new: 1 2.5 3 4 5 6 7 8.5 9 10 11 12 13 14 15 16 17 18\n"), "{printed}");
        assert!(letters(&printed) == "FO" && report.contains("the program called cuDoSomethingNew"), "{report}");
    }
    check(&[("./libcufft.so graph ./libnvoptix.so graph", "FO", "cuGetExportTable")]);
}

#[test]
fn a_forked_child_goes_straight_to_the_driver() {
    assert_eq!(letters(&run("watching-ptx", "graph fork graph step'").0), "FO");
}

#[test]
fn after_a_fault_every_launch_fails_at_once() {
    for (launches, stream) in [(0, ""), (3, ""), (3, "'"), (250, ""), (250, "'")] {
        let actions = format!("{}fault{stream} after-fault after-fault' after-fault", "graph sync ".repeat(launches));
        assert!(run("watching-ptx", &actions).0.ends_with(&"status 700 700\n".repeat(3)), "{launches}{stream}");
    }
}
