//! `kernweld run` holds back the launches that a program repeats, over a mock of NVIDIA's driver.

use crate::harness::succeed;
use crate::run_with_clang::FOLDER;
use crate::watching_with_clang::{BUILT, run};
use serde_json::Value;
use std::process::Command;
use std::sync::LazyLock;

/// The mock runs no generated code, so this is of the graphs that stand for rounds. `KERNWELD_TEST_SEEDS=0..500` tries more.
#[test]
fn a_random_host_program_sees_what_it_sees_alone() {
    LazyLock::force(&BUILT);
    let given = std::env::var("KERNWELD_TEST_SEEDS").unwrap_or("0..16".into());
    let [first, end] = <[&str; 2]>::from(given.split_once("..").unwrap()).map(|seed| seed.parse::<u64>().unwrap());
    // Rounds that ran as graphs: all, on several streams, with a graph in them, and with a copy to the host.
    let mut counts = [0; 4];
    for seed in first..end {
        let command = |before: &[&str]| {
            let mut command = Command::new("timeout");
            command.current_dir(&*FOLDER).arg("120").args(before).args(["./hosts", "watching-ptx", &seed.to_string()]);
            command.env("LD_LIBRARY_PATH", &*FOLDER).env("XDG_CACHE_HOME", &*FOLDER);
            command.envs([("KERNWELD_CACHE", "off"), ("MOCK", "running")]);
            command
        };
        let output = command(&["bin/kernweld", "run", "--report", "--json", "--"]).output().unwrap();
        let [digest, report] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(digest, succeed(&mut command(&[])), "seed {seed}: {report}");
        for repeat in report.parse::<Value>().expect(&report)["repeats"].as_array().unwrap() {
            let has = |kind| repeat["census"].get(kind).is_some();
            let kinds = [true, repeat["streams"] != 1, has("graph launch"), has("copy to the host")];
            let held = repeat["held"].as_u64().unwrap();
            counts.iter_mut().zip(kinds).for_each(|(count, is_so)| *count += held * u64::from(is_so));
        }
    }
    println!("{counts:?}");
    assert!(counts.iter().all(|&count| count >= end - first), "{counts:?}");
}

/// What the driver printed, and the report, after 70 rounds of eight launches and `ending`, and then `last`.
fn after_rounds(ending: &str, last: &str) -> (String, String) {
    run("watching-ptx", &format!("{}{last}", format!("{}{ending} ", "step ".repeat(8)).repeat(70)))
}

/// How many launches were let through, and released, and how many plans ran.
fn launches(printed: &str) -> [usize; 3] {
    ["plain: step", "kernel: step", "launch: fused;"].map(|line| printed.matches(line).count())
}

#[test]
fn a_round_is_fused_and_the_report_says_what_ends_it() {
    let (printed, report) = after_rounds("sync", "sync");
    // The timer may have cut some short.
    assert!((1..=6).contains(&launches(&printed)[2]), "{report}");
    assert!(report.contains("a repeat of 8 calls (8 × step), ended by cuStreamSynchronize: held back"), "{report}");
    assert!(report.contains(", of a repeat: 8 nodes in 1 launch") && !report.contains("no GPU time"), "{report}");
}

#[test]
fn what_is_held_is_released_at_exit_at_a_fork_and_by_a_call_that_is_not_known() {
    for last in ["", " fork", " new step step step step step"] {
        let (printed, _) = after_rounds("sync", &format!("step step step{last}"));
        let (before, after) = printed.split_once("new:").unwrap_or((&printed, ""));
        let [plain, released, plans] = launches(before);
        assert!(released > 0 && plain + released + 8 * plans == 70 * 8 + 3, "{last}: {plain} {released} {plans}");
        assert_eq!(launches(after), [last.matches("step").count(), 0, 0]);
    }
}

#[test]
fn nothing_is_held_behind_what_can_block() {
    let (printed, report) = after_rounds("host", "sync");
    assert!(launches(&printed) == [70 * 8, 0, 0] && report.contains("ahead of it might block"), "{report}");
}
