//! No launch of the benchmarks' plans for an H100 lacks a reason.

use crate::explain::require_reasons;
use crate::harness::{kernweld, program_path};
use std::path::PathBuf;

/// A debug build takes several seconds to compile each of these.
const SLOW: [&str; 4] = ["align", "cholesky", "multigrid", "pagerank"];

fn explain_all(are_slow: bool) {
    let folders = ["workloads", "extra"].map(|folder| std::fs::read_dir(format!("../../bench/{folder}")).unwrap());
    let is_wanted = |path: &PathBuf| {
        path.extension().is_some_and(|it| it == "hip")
            && SLOW.iter().any(|it| path.file_stem().unwrap() == *it) == are_slow
    };
    let sources = Vec::from_iter(folders.into_iter().flatten().map(|entry| entry.unwrap().path()).filter(is_wanted));
    assert!(sources.len() >= SLOW.len());
    for source in sources {
        let mut command = kernweld();
        command.args(["explain", "--for", "sm_90", "--json", "--"]).arg(program_path(source.to_str().unwrap()));
        let output = command.envs([("WARMUP_S", "0"), ("REPLAYS", "1")]).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        println!("{}", source.display());
        assert!(output.status.success() && !said.is_empty(), "{said}");
        said.lines().for_each(|line| require_reasons(&line.parse().unwrap()));
    }
}

#[test]
fn every_launch_has_a_reason() {
    explain_all(false);
}

#[test]
#[ignore = "it takes half a minute"]
fn every_launch_of_the_slow_ones_has_a_reason() {
    explain_all(true);
}
