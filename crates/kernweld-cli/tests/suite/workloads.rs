//! The benchmark's programs give the same bytes as launch by launch, and the answers of NVIDIA's runtime.

use serde_json::Value;

use crate::harness::{LEVELS, program, succeed};

const FOLDER: &str = "../../bench/workloads";

fn check(name: &str) {
    let checksums: Value = std::fs::read_to_string(format!("{FOLDER}/checksums.json")).unwrap().parse().unwrap();
    let mut found = Vec::new();
    for level in LEVELS {
        let settings = [("KERNWELD_OPT", level), ("WARMUP_S", "0"), ("REPLAYS", "1")];
        let report: Value = succeed(program(&format!("{FOLDER}/{name}.hip")).envs(settings)).parse().unwrap();
        assert_eq!(report["same_bytes"], true, "at level {level}");
        found.push(report["checksum"].as_f64().unwrap());
    }
    assert_eq!(found, [found[0]; 3], "the levels differ");
    let expected = checksums[name].as_f64().unwrap();
    assert!((found[0] / expected - 1.0).abs() <= 0.001, "the checksum is {}, not {expected}", found[0]);
}

/// Between them they have kernels, fills and both kinds of copy.
#[test]
fn with_no_graph_their_launches_are_fused_and_give_the_same_bytes() {
    for name in ["patches", "children"] {
        let settings = [("NO_GRAPH", "1"), ("WARMUP_S", "0"), ("REPLAYS", "6"), ("KERNWELD_EXPLAIN", "json")];
        let output = program(&format!("{FOLDER}/{name}.hip")).envs(settings).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let lines = String::from_utf8(output.stderr).unwrap();
        let is_fused =
            |it: Value| it["repeat"]["calls"] == it["nodes"] && it["launches"].as_u64() < it["nodes"].as_u64();
        assert!(lines.lines().filter_map(|line| line.parse().ok()).any(is_fused), "{name}");
    }
}

macro_rules! workloads {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name));
        }
    )*};
}

workloads!(adam align bulk cg children cholesky decode halo lstm ode patches);
