//! `kernweld check`, on a program with planted mistakes and on the benchmark's programs.

use crate::harness::{SDK, fail, kernweld, program_path, succeed};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Output;
use std::sync::LazyLock;

const SOURCE: &str = "tests/suite/check/planted.hip";

static PLANTED: LazyLock<PathBuf> = LazyLock::new(|| {
    let (program, lib) = (SDK.with_file_name("planted"), SDK.join("lib"));
    let mut build = kernweld();
    build.args(["cc", "-g", "-w", "-no-hip-rt", "-lkernweld", "-L"]).arg(&lib).arg("-rpath").arg(&lib);
    succeed(build.arg(SOURCE).arg("-o").arg(&program));
    program
});

fn check(options: &[&str], case: &str) -> (Option<i32>, String) {
    let Output { status, stdout, stderr } =
        kernweld().arg("check").args(options).arg("--").arg(&*PLANTED).arg(case).output().unwrap();
    let errors = String::from_utf8(stderr).unwrap();
    assert_eq!(stdout, b"done\n", "{errors}");
    (status.code(), errors)
}

/// The only finding of this kind.
fn finding(case: &str, kind: &str) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (status, _) = check(&["--json", "-o", file.path().to_str().unwrap()], case);
    let errors = std::fs::read_to_string(file).unwrap();
    let findings = errors.lines().map(|line| line.parse::<Value>().unwrap());
    let mut findings: Vec<_> = findings.filter(|finding| finding["kind"] == kind).collect();
    assert_eq!((status, findings.len()), (Some(1), 1), "{errors}");
    findings.remove(0)
}

/// The line of the source that ends with this comment.
fn line(mark: &str) -> usize {
    1 + include_str!("check/planted.hip").lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap()
}

#[track_caller]
fn assert_place(place: &Value, kernel: &str, mark: &str, block_and_thread: Option<[u32; 2]>) {
    assert_eq!((&place["kernel"], &place["line"]), (&json!(kernel), &json!(line(mark))), "{place}");
    assert!(place["file"].as_str().unwrap().ends_with(SOURCE), "{place}");
    if let Some([block, thread]) = block_and_thread {
        assert_eq!((&place["block"], &place["thread"]), (&json!([block, 0, 0]), &json!([thread, 0, 0])), "{place}");
    }
}

#[track_caller]
fn assert_says(finding: &Value, words: &str) {
    assert!(finding["message"].as_str().unwrap().contains(words), "{finding}");
}

#[test]
fn a_correct_program_keeps_its_status() {
    assert_eq!(check(&[], "none"), (Some(3), "kernweld: no findings\n".into()));
    assert_eq!(check(&["--json"], "none"), (Some(3), String::new()));
}

#[test]
fn a_race_names_both_nodes_the_bytes_and_the_edge() {
    let race = finding("race", "race");
    assert_says(&race, "64 bytes at 0x");
    assert_says(&race, "offset 148 of the allocation of 256 bytes");
    assert_eq!(race["edge"], json!(["node 1 (kernel cells::raise<2>)", "node 2 (kernel gather)"]));
    assert_place(&race["places"][0], "cells::raise<2>", "raise", Some([0, 0]));
    assert_place(&race["places"][1], "gather", "gather", Some([2, 5]));

    let race = finding("race_in_child", "race");
    assert_eq!(race["edge"], json!(["node 1", "node 0 (copy)"]));
    assert_eq!(race["places"][0]["node"], "node 1/0 (kernel count)");
    assert_place(&race["places"][0], "count", "count", None);
}

#[test]
fn the_text_reads_as_sentences() {
    let (status, text) = check(&[], "race");
    let reader = format!("planted.hip:{}, in thread [5, 0, 0] of block [2, 0, 0]\n", line("gather"));
    let parts =
        ["kernweld: race: two nodes", "\n  node 2 (kernel gather) reads at ", &reader, "add an edge from node 1"];
    assert!(
        status == Some(1) && parts.iter().all(|part| text.contains(part)) && text.ends_with("1 finding\n"),
        "{text}"
    );
}

#[test]
fn out_of_bounds() {
    let overrun = finding("overrun", "out_of_bounds");
    assert_says(&overrun, "offset 256 of the allocation of 256 bytes");
    assert_eq!(overrun["places"][0]["node"], "node 0 (kernel cells::raise<1>)");
    assert_place(&overrun["places"][0], "cells::raise<1>", "raise", Some([3, 15]));

    let overrun = finding("shared_overrun", "out_of_bounds");
    assert_says(&overrun, "offset 256 of the shared variable reverse");
    assert_place(&overrun["places"][0], "reverse", "tile write", Some([0, 63]));
}

#[test]
fn use_after_free() {
    for case in ["freed", "freed_in_stream", "freed_in_graph"] {
        let stale = finding(case, "use_after_free");
        assert_says(&stale, "the freed allocation of 256 bytes");
        assert_place(&stale["places"][0], "gather", "gather", Some([0, 0]));
    }
    assert_eq!(finding("freed_before_launch", "use_after_free")["places"][0]["node"], "node 0 (kernel gather)");
}

#[test]
fn an_unwritten_word_stays_so_through_a_copy() {
    assert_place(&finding("uninitialised", "uninitialised_read")["places"][0], "gather", "gather", Some([0, 63]));
}

#[test]
fn a_missing_and_a_divergent_barrier() {
    let race = finding("shared_race", "shared_race");
    assert_place(&race["places"][0], "reverse", "tile read", Some([0, 31]));
    assert_place(&race["places"][1], "reverse", "tile write", Some([0, 32]));
    assert_place(&finding("divergent", "divergent_barrier")["places"][0], "skip", "skipped barrier", Some([0, 0]));
}

#[test]
fn a_program_that_is_missing_unchecked_or_killed() {
    assert!(fail(kernweld().args(["check", "--", "./no-such-program"])).contains("cannot run ./no-such-program"));
    let output = kernweld().args(["check", "--", "sh", "-c", "kill $$"]).output().unwrap();
    assert_eq!(output.status.code(), Some(143));
    assert!(String::from_utf8_lossy(&output.stderr).contains("nothing was checked"));
}

/// `bench/check` runs all eleven.
#[test]
fn small_workloads_give_no_finding() {
    for name in ["align", "cg", "children", "cholesky", "halo"] {
        let mut command = kernweld();
        command.args(["check", "--"]).arg(program_path(&format!("../../bench/workloads/{name}.hip")));
        assert!(succeed(command.envs([("WARMUP_S", "0"), ("REPLAYS", "1")])).contains(r#""same_bytes": true"#));
    }
}
