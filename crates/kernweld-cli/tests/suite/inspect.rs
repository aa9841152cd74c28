//! `kernweld explain`'s drawings, and `trace`, `record` and `replay`.

use std::fs;
use std::process::Command;

use kernweld_inspect::recording::Recording;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{LEVELS, fail, kernweld, program_path, succeed};

const REACH: &str = "tests/suite/inspect/reach.hip";

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    fn kernweld(&self, arguments: &str) -> Command {
        let mut command = kernweld();
        command.args(arguments.split_whitespace()).current_dir(&self.0).envs([("WARMUP_S", "0"), ("REPLAYS", "1")]);
        command
    }

    fn tool(&self, arguments: &str, source: &str) -> Command {
        let mut command = self.kernweld(arguments);
        command.arg("--").arg(program_path(source));
        command
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

#[test]
fn pointers_variables_and_host_memory_survive_on_either_device() {
    let folder = Folder::new();
    let output = folder.tool("record -o a.kwg --graph 1", REACH).output().unwrap();
    assert_eq!(output.stdout, b"382\n", "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("empty nodes: 1 × host function"), "{output:?}");
    for level in LEVELS {
        assert!(succeed(folder.kernweld("replay a.kwg").env("KERNWELD_OPT", level)).ends_with("same bytes\n"));
    }
    let timed = succeed(folder.kernweld("replay a.kwg --time 3").env("KERNWELD_DEVICE", "cpu"));
    assert!(timed.contains("same bytes\n") && timed.contains("the median of 3"), "{timed}");

    let explained = folder.kernweld("explain a.kwg").output().unwrap();
    assert!(String::from_utf8_lossy(&explained.stderr).contains("1 × walk"), "{explained:?}");
    succeed(&mut folder.kernweld("check a.kwg"));
}

#[test]
fn workloads_replay_to_the_same_bytes() {
    let folder = Folder::new();
    for name in ["children", "halo", "patches"] {
        succeed(folder.tool("record -o a.kwg", &format!("../../bench/workloads/{name}.hip")).env("KERNWELD_OPT", "0"));
        assert!(succeed(&mut folder.kernweld("replay a.kwg")).ends_with("same bytes\n"), "{name}");
    }
}

#[test]
fn other_results_fail_unless_within_the_tolerance() {
    let folder = Folder::new();
    succeed(&mut folder.tool("record -o a.kwg", REACH));
    let path = folder.0.path().join("a.kwg");
    let mut recording = Recording::open(&path).unwrap();
    assert_eq!(recording.description.nodes.len(), 1);
    let mut regions = recording.description.regions.iter_mut().zip(&mut recording.contents);
    let (angle, contents) = regions.find(|(region, _)| region.variable.is_none() && region.bytes == 4).unwrap();
    (angle.changed, contents.after) = (true, Some(1e-3f32.to_le_bytes().into()));
    recording.save(&path).unwrap();

    let output = folder.kernweld("replay a.kwg").output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stdout).contains("as floats, by 1.0e-3"));
    fail(&mut folder.kernweld("replay a.kwg --tolerance 1e-4"));
    fail(&mut folder.kernweld("replay a.kwg --tolerance 1e-2 --doubles"));
    assert!(succeed(&mut folder.kernweld("replay a.kwg --tolerance 1e-2")).ends_with("within the tolerance\n"));
}

#[test]
fn a_launch_that_fails_is_recorded_and_fails_again() {
    let folder = Folder::new();
    assert!(fail(folder.tool("record -o a.kwg --graph 1", REACH).arg("fault")).contains("recorded graph 1"));
    let errors = fail(folder.kernweld("replay a.kwg").env("KERNWELD_DEVICE", "cpu"));
    assert!(
        errors.contains("the recorded launch failed") && errors.lines().last().unwrap().contains("fail"),
        "{errors}"
    );
}

#[test]
fn a_file_that_is_not_written_or_cannot_be_read_is_an_error() {
    let folder = Folder::new();
    fs::write(folder.0.path().join("old"), "kept").unwrap();
    for arguments in ["record --graph 2 -o old", "explain --graph 2 --svg old"] {
        assert!(fail(&mut folder.tool(arguments, REACH)).contains("old was not written"));
    }
    assert!(fail(&mut folder.kernweld("trace -o old -- true")).contains("launched no graph"));
    assert!(fail(&mut folder.tool("record -o no/folder", REACH)).contains("its folder does not exist"));
    assert!(fail(&mut folder.tool("record -o .", REACH)).contains("not a plain file"));
    assert!(fail(&mut folder.kernweld("replay old")).contains("cannot read old: it is not a kernweld recording"));
    assert_eq!(folder.read("old"), "kept");
}

#[test]
fn a_trace_is_whole_when_the_program_exits() {
    let folder = Folder::new();
    assert_eq!(succeed(folder.tool("trace -o trace.json", REACH).env("KERNWELD_OPT", "0")), "382\n");
    let trace: Value = folder.read("trace.json").parse().unwrap();
    let spans = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let names: Vec<_> = spans.map(|span| span["name"].as_str().unwrap()).collect();
    assert_eq!(
        names.join(", "),
        "graph 0, approximate, graph 1, approximate, fill, fill, copy, walk, host function, copy"
    );
}

#[test]
fn graphviz_reads_the_drawing() {
    let folder = Folder::new();
    let mut explain = folder.tool("explain --for sm_90 --dot a.dot --svg a.svg", "tests/suite/explain/two_graphs.hip");
    assert_eq!(explain.arg("argument").output().unwrap().status.code(), Some(3));
    let drawn = succeed(Command::new("dot").args(["-Tsvg", "a.dot"]).current_dir(&folder.0));
    assert_eq!((drawn.matches("class=\"node\"").count(), drawn.matches("class=\"cluster\"").count()), (16, 1));
    let svg = folder.read("a.svg");
    assert!(
        svg.contains(">cells::raise&lt;2&gt;<") && svg.contains(">× 16<") && svg.contains("16 nodes fused"),
        "{svg}"
    );
}

#[test]
fn a_browser_folds_searches_and_zooms_ten_thousand_nodes() {
    let folder = Folder::new();
    succeed(folder.tool("explain --html page.html", "tests/suite/inspect/large.hip").env("KERNWELD_OPT", "0"));
    let visit = format!("{}<script>{{{}}}</script>", folder.read("page.html"), include_str!("inspect/visit.js"));
    fs::write(folder.0.path().join("visit.html"), visit).unwrap();
    // Its sandbox cannot start as root, and it is to reach no host.
    let flags = "60 chromium --headless --no-sandbox --disable-gpu --user-data-dir=profile --disable-background-networking \
        --disable-component-update --no-proxy-server --window-size=1400,900 --dump-dom visit.html";
    let mut browser = Command::new("timeout");
    browser.args(flags.split(' ')).arg("--host-resolver-rules=MAP * ~NOTFOUND").current_dir(&folder.0);
    let page = succeed(&mut browser);
    let seen = page.find("{\"folded").zip(page.rfind('}')).map_or("null", |(start, end)| &page[start..=end]);
    let expected = json!({
        "folded": "2 boxes, 100%",
        "childrenOpen": "2 boxes, 100%",
        "unfolded": "10000 boxes, 100%",
        "found": ["worker", "node 142/77"],
        "centre": [255, 226, 0, 255],
        "hits": "2 of 100",
        "zoomed": "10000 boxes, 150%",
        "fitted": "10000 boxes, 3%",
        "plan": "1 of 1",
        "requests": 0,
    });
    assert_eq!(seen.parse::<Value>().unwrap(), expected);
}
