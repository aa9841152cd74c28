//! `kernweld explain`.

use crate::harness::{fail, kernweld, program_path};
use serde_json::{Value, json};

/// What is printed on standard error, once the program is seen to have kept its arguments, output and status.
fn explain(options: &[&str], level: &str) -> String {
    let mut command = kernweld();
    command
        .arg("explain")
        .args(options)
        .arg("--")
        .arg(program_path("tests/suite/explain/two_graphs.hip"))
        .arg("--json");
    let output = command.env("KERNWELD_CACHE", "off").env("KERNWELD_OPT", level).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"--json 104\n"[..]), "{errors}");
    errors
}

fn graphs(level: &str) -> Vec<Value> {
    explain(&["--for", "sm_90", "--json"], level).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn json_has_a_line_for_each_graph() {
    let graphs = graphs("2");
    let column = |field: &str| Value::from_iter(graphs.iter().map(|graph| graph[field].clone()));
    assert_eq!(column("graph"), json!([0, 1]));
    assert_eq!(column("nodes"), json!([16, 18]));
    assert_eq!(column("launches"), json!([1, 2]));
    assert_eq!(column("opaque_nodes"), json!([0, 1]));
    assert_eq!(column("target"), json!(["sm_90", "sm_90"]));
    assert_eq!(graphs[0]["groups"][0]["nodes"], json!({"cells::raise<2>": 16}));
    assert!(
        graphs[1]["obstacles"].as_array().unwrap().iter().any(|obstacle| obstacle["nodes"]["raise_indirectly"] == 1)
    );
}

#[test]
fn the_plain_level_is_explained_too() {
    assert_eq!(Value::from_iter(graphs("0").iter().map(|graph| graph["launches"].clone())), json!([16, 17]));
}

#[test]
fn text_says_what_was_fused_and_what_stood_in_the_way() {
    let text = explain(&[], "2");
    for part in
        ["graph 0: 16 nodes in 1 launch", "fused: 16 × cells::raise<2>", "limits fusion", "1 × raise_indirectly"]
    {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn a_launch_of_one_node_is_not_called_fused_and_every_launch_has_a_reason() {
    for graph in ["0", "1", "2"].into_iter().flat_map(graphs) {
        require_reasons(&graph);
    }
    assert_eq!(graphs("0")[0]["obstacles"][0]["reason"], "KERNWELD_OPT is 0");
}

/// Requires that an explanation accounts for each launch, down to the accesses where those are the reason.
pub fn require_reasons(graph: &Value) {
    let list = |field: &str| graph[field].as_array().unwrap();
    let count = |value: &Value| value.as_u64().unwrap() as usize;
    let nodes = |of: &Value| of["nodes"].as_object().unwrap().values().map(count).sum::<usize>();
    assert_eq!(list("apart").len(), count(&graph["launches"]) + count(&graph["opaque_nodes"]));
    for group in list("groups") {
        assert_eq!(group["fused"], nodes(group) > count(&group["launches"]), "{group}");
    }
    for apart in list("apart") {
        let is_listed = list("obstacles").iter().any(|it| it["reason"] == apart["reason"] && it["advice"] != "");
        assert!(is_listed || apart["kind"] == "first", "{apart}");
        if ["crossing", "grids", "level", "slower"].contains(&apart["kind"].as_str().unwrap()) {
            let (wait, size) = (&apart["wait"], apart["wait"]["buffer"]["bytes"].as_u64());
            let accesses = ["earlier", "later"].map(|party| &wait[party]["access"]);
            let [first, second] = accesses.map(|it| Some(it["bytes"][0].as_u64()?..it["bytes"][1].as_u64()?));
            let ((first, second), size) = first.zip(second).zip(size).unwrap_or_else(|| panic!("{apart}"));
            assert!(
                first.start < second.end && second.start < first.end && first.end.max(second.end) <= size,
                "{apart}"
            );
            assert!(accesses.iter().any(|access| access["kind"] != "reads"), "{apart}");
        }
    }
}

#[test]
fn a_program_with_no_graph_is_told_so_and_keeps_its_status() {
    let output = kernweld().args(["explain", "--", "sh", "-c", "exit 5"]).output().unwrap();
    assert_eq!(output.status.code(), Some(5));
    assert!(String::from_utf8(output.stderr).unwrap().contains("the program made no graph"));
    assert!(!explain(&[], "2").contains("no graph"));
}

#[test]
fn an_unknown_gpu_or_program_is_named() {
    assert!(fail(kernweld().args(["explain", "--for", "sm_1", "--", "true"])).contains("sm_90"));
    assert!(fail(kernweld().args(["explain", "--", "./no-such-program"])).contains("cannot run ./no-such-program"));
}
