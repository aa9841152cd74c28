//! The report of `kernweld run`, over the mock of NVIDIA's driver. Its graph is eight steps around a library's kernel.

use crate::explain::require_reasons;
use crate::run_with_clang::run;
use serde_json::{Value, json};

const JSON: (&str, &str) = ("KERNWELD_REPORT", "json");

fn report(actions: &str, variables: &[(&str, &str)]) -> Value {
    let said = run("with-ptx", actions, &[&[JSON], variables].concat()).1;
    said.parse().unwrap_or_else(|_| panic!("{said}"))
}

/// Each obstacle's kind and launches, in their order.
fn ranking(report: &Value) -> Value {
    report["obstacles"].as_array().unwrap().iter().map(|it| json!([it["kind"], it["launches"]])).collect()
}

fn microseconds(seconds: &Value) -> f64 {
    (seconds.as_f64().unwrap() * 1e7).round() / 10.0
}

#[test]
fn every_launch_is_charged_to_an_obstacle_and_the_costliest_comes_first() {
    let report = report("plain launch launch launch launch", &[("LINE", "ssosso"), ("RANK", "3")]);
    // A run is three fused launches, of which two follow the library's two.
    assert_eq!(ranking(&report), json!([["first", 4], ["library", 16], ["plain", 1]]));
    let costs = Vec::from_iter(report["obstacles"].as_array().unwrap().iter().map(|it| microseconds(&it["seconds"])));
    assert_eq!(costs, [18.8, 16.0, 3.7]);
    assert_eq!([&report["launch_seconds"], &report["saved_seconds"]].map(microseconds), [38.5, 20.0]);
    let [share, cost, run] = ["launch_share", "launch_seconds", "busy_seconds"].map(|it| report[it].as_f64().unwrap());
    assert!((share - (cost / run).min(1.0)).abs() < 1e-9, "{report}");

    let (library, graph) = (&report["obstacles"][1], &report["graphs"][0]);
    assert_eq!((&library["kernels"], &library["graphs"]), (&json!({"other": 2}), &json!([0])));
    assert_eq!(library["example"], "step (node 3) waits for other (node 2)");
    let fields =
        Value::from_iter(["state", "nodes", "launches", "runs", "is_measured", "gpu"].map(|it| graph[it].clone()));
    assert_eq!(fields, json!(["fused", 10, 5, 4, false, 0]));
    assert_eq!(
        report["gpus"],
        json!([{"index": 0, "name": "mock", "uuid": "GPU-abababab-abab-abab-abab-abababababab"}])
    );
    assert_eq!((&report["process"]["command"], &report["process"]["rank"]), (&json!("client with-ptx"), &json!(3)));
}

#[test]
fn the_text_opens_with_the_gain_and_says_how_it_is_estimated() {
    let text = run("with-ptx", "launch launch", &[("KERNWELD_REPORT", " On\r")]).1;
    assert!(text.starts_with("kernweld: an estimated 12.0 µs of GPU time saved; launches are an estimated "), "{text}");
    for part in ["GPU 0 (mock", "2. 4.0 µs in 4 launches: it is NVIDIA's", "try: make fewer", "estimates take 3.7 µs"]
    {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
    assert!(text.lines().all(|line| line.starts_with("kernweld: ") || line.starts_with("  ")), "{text}");
}

#[test]
fn a_program_with_no_graph_is_told_so_with_its_launches() {
    let report = report("repeat plain", &[("NO_GRAPH", "1")]);
    assert_eq!((ranking(&report), &report["gpus"][0]["name"]), (json!([["no-graph", 10]]), &json!("mock")));
    let text = run("with-ptx", "repeat plain", &[("NO_GRAPH", "1")]).1;
    assert!(text.contains("no GPU time saved") && text.contains("10 plain launches and no graph"), "{text}");
}

#[test]
fn the_launches_of_a_graph_that_is_left_alone_are_counted_and_each_executable_has_its_own() {
    let report = report("burst again launch launch", &[("MOCK", "from-device"), ("KEEP_GRAPH", "1")]);
    let rows = report["graphs"].as_array().unwrap().iter().map(|it| json!([it["state"], it["runs"], it["fused_runs"]]));
    assert_eq!(Value::from_iter(rows), json!([["unchanged", 120, 0], ["unchanged", 2, 0]]));
    assert_eq!((&report["graph_launches"], &report["saved_seconds"]), (&json!(122), &json!(0.0)));
    let obstacle = &report["obstacles"][0];
    assert!(obstacle["reason"].as_str().unwrap().ends_with("launched from the GPU"), "{report}");
    assert_eq!(obstacle["graphs"], json!([0, 1]));
}

#[test]
fn a_plan_that_has_not_run_is_not_called_fused() {
    let graph = &report("", &[])["graphs"][0];
    assert_eq!((&graph["state"], &graph["launches"]), (&json!("waiting"), &Value::Null));
}

#[test]
fn a_process_can_ask_for_its_report_though_none_is_wanted_at_exit() {
    let (lines, said) = run("with-ptx", "report launch launch report", &[("KERNWELD_REPORT", "off")]);
    assert_eq!(said, "");
    let [before, after] = [&lines[0], &lines[3]].map(|line| line.parse::<Value>().unwrap());
    assert_eq!((&before["report"]["graph_launches"], &before["drawings"]), (&json!(0), &json!([])));
    assert_eq!(ranking(&after["report"]), json!([["first", 2], ["library", 4]]));
    assert!(after["text"].as_str().unwrap().contains("9 nodes in 3 launches; 2 of 2 runs fused"), "{after}");
    let svg = after["drawings"][0]["svg"].as_str().unwrap();
    assert!(svg.starts_with("<svg") && svg.contains("4 nodes fused") && svg.contains("stays apart, as it is NVIDIA's"));
}

#[test]
fn times_that_were_measured_serve_later_runs_too() {
    let cache = tempfile::tempdir().unwrap();
    let variables = [("KERNWELD_COMPILE", "background"), ("KERNWELD_CACHE", cache.path().to_str().unwrap())];
    // The second run makes too few launches to time anything.
    let runs = ["launch sleep burst sleep", "launch sleep launch launch"].map(|it| report(it, &variables));
    let [first, second] = runs.each_ref().map(|report| &report["graphs"][0]);
    let times = |graph: &Value| ["seconds_before", "seconds_after"].map(|it| microseconds(&graph[it]));
    assert_eq!((times(first), &second["is_measured"]), (times(second), &json!(true)));
    let [before, after, runs, saved] =
        ["seconds_before", "seconds_after", "fused_runs", "saved_seconds"].map(|it| second[it].as_f64().unwrap());
    assert!(saved > 0.0 && (saved - runs * (before - after)).abs() < 1e-12, "{second}");
}

#[test]
fn explaining_a_cuda_graph_gives_the_reason_why_a_kernel_is_kept() {
    let graph = run("with-ptx", "launch", &[("KERNWELD_EXPLAIN", "json"), ("KERNWELD_REPORT", "0")]).1.parse().unwrap();
    require_reasons(&graph);
    let obstacle = &graph["obstacles"][0];
    assert_eq!((&obstacle["kind"], &obstacle["nodes"]), (&json!("library"), &json!({"other": 1})));
}
