//! `kernweld run`, over a mock of NVIDIA's driver. It needs the host's compilers, and no GPU.

use crate::harness::{kernweld, kernweld_path, succeed};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub const ORIGINAL: &str = "launch: step; step < step; step < step; step < step; other < step; step < other < step; \
                        step < other < step; step < other < step; step < other < step;";
pub const FUSED: &str = "launch: fused; other < fused; fused < fused < other;";

pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(folder.join("bin")).unwrap();
    let nvcc = |source: &str, flags: &str, output: &str| {
        let source = Path::new("tests/suite/cuda").join(source);
        succeed(Command::new("nvcc").arg(source).args(flags.split(' ')).arg("-o").arg(folder.join(output)));
    };
    let host = "-std=c++20 -cudart=none -cudadevrt=none -nodlink";
    nvcc(
        "driver.cpp",
        &format!("{host} -shared -Xcompiler=-fPIC -Xlinker=-soname,libcuda.so.1,-Bsymbolic"),
        "libcuda.so.1",
    );
    succeed(
        Command::new("cc")
            .args(["tests/suite/cuda/library.c", "-shared", "-fPIC", "-o"])
            .arg(folder.join("libcublas.so.13")),
    );
    nvcc("client.cpp", host, "client");
    nvcc("kernels.cu", "-fatbin -gencode=arch=compute_90,code=compute_90", "with-ptx");
    nvcc("kernels.cu", "-fatbin -arch=sm_90", "with-both");
    nvcc("kernels.cu", "-fatbin -gencode=arch=compute_90,code=compute_90 -DDECIDES", "deciding");
    nvcc("kernels.cu", "-fatbin -gencode=arch=compute_90,code=sm_90 -DDECIDES", "deciding-without-ptx");
    nvcc("kernels.cu", "-fatbin -gencode=arch=compute_90,code=sm_90", "without-ptx");
    std::fs::hard_link(kernweld_path(), folder.join("bin/kernweld")).unwrap();
    // The stand-in is made once, and not by every test at the same time.
    let variables = [("LD_LIBRARY_PATH", &folder), ("XDG_CACHE_HOME", &folder)];
    succeed(Command::new(folder.join("bin/kernweld")).args(["run", "true"]).envs(variables));
    folder
});

/// The client's lines of output, and the report.
pub fn run(image: &str, actions: &str, variables: &[(&str, &str)]) -> (Vec<String>, String) {
    let mut command = Command::new(FOLDER.join("bin/kernweld"));
    command.current_dir(&*FOLDER).args(["run", "--", "./client", image, "without-ptx"]).args(actions.split(' '));
    command.env("LD_LIBRARY_PATH", &*FOLDER).env("XDG_CACHE_HOME", &*FOLDER).env("KERNWELD_CACHE", "off");
    command.env("KERNWELD_REPORT", "1");
    let output = command.env("KERNWELD_COMPILE", "wait").envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(7), "{report}");
    (String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect(), report)
}

#[test]
fn kernels_are_fused_around_one_that_has_no_ptx() {
    let (lines, report) = run("with-ptx", "launch launch", &[]);
    assert_eq!(lines, [FUSED, FUSED], "{report}");
    assert!(report.contains("9 nodes in 3 launches; 2 of 2 runs fused"), "{report}");
    assert!(report.contains("1 kernel besides NVIDIA's: 0 lifted and proven, 1 taken from PTX"), "{report}");
    assert!(report.contains("it is NVIDIA's own library code") && report.contains("1 × other"), "{report}");
}

#[test]
fn a_long_run_of_launches_still_notices_a_move_an_update_and_a_free() {
    let ending = |actions| run("with-ptx", &format!("burst {actions}"), &[]).0.split_off(119);
    assert_eq!(ending("move launch"), [FUSED, "wait", FUSED]);
    assert_eq!(ending("disable launch"), [FUSED, "launch: fused; fused < fused;"]);
    assert!(matches!(&ending("free launch")[..], [before, after] if before == FUSED && after != FUSED));
}

#[test]
fn a_repeated_kernel_becomes_a_graph_only_beside_a_settled_plan_and_only_while_nothing_changes() {
    let as_graphs = |actions| run("with-ptx", actions, &[]).0.iter().filter(|line| *line == "launch: other;").count();
    assert_eq!(as_graphs("burst repeat repeat"), 10);
    assert_eq!(as_graphs("repeat repeat"), 0);
    assert_eq!(as_graphs("burst repeat move repeat"), 1);
    assert_eq!(as_graphs("burst repeat shift repeat"), 2);
    assert_eq!(as_graphs("burst repeat configure repeat"), 2);
    assert_eq!(as_graphs("burst repeat unload repeat"), 2, "a handle may now mean another kernel");
}

#[test]
fn on_any_doubt_the_original_runs_and_the_report_says_why() {
    let whole = std::fs::read(FOLDER.join("with-ptx")).unwrap();
    std::fs::write(FOLDER.join("damaged"), [&whole[..24], &[0xff; 8], &whole[32..]].concat()).unwrap();
    for (image, variable, why) in [
        ("damaged", ("MOCK", ""), "its fat binary is damaged"),
        ("with-ptx", ("MOCK", "cooperative"), "cooperative launch"),
        ("with-ptx", ("MOCK", "from-device"), "launched from the GPU"),
        ("with-ptx", ("MOCK", "no-assembler"), "cuLinkAddData"),
        ("with-ptx", ("KERNWELD_SKIP", "nothing|st*p"), "KERNWELD_SKIP matches it"),
        ("with-ptx", ("KERNWELD_OPT", "0"), "KERNWELD_OPT is 0"),
    ] {
        let (lines, report) = run(image, "launch", &[variable]);
        assert!(lines == [ORIGINAL] && report.contains("unchanged") && report.contains(why), "{lines:?}\n{report}");
    }
}

#[test]
fn in_the_background_a_plan_is_used_only_if_it_is_faster_and_the_gpu_runs_dry() {
    std::thread::scope(|scope| {
        for (mock, version, action, last, said) in [
            ("", "13000", "many", FUSED, "µs after"),
            ("", "13000", "many-in-captures", FUSED, "µs after"),
            ("", "12030", "many", FUSED, "µs after"),
            ("slow-plans", "13000", "many", ORIGINAL, "no plan was faster"),
            ("busy", "13000", "many", ORIGINAL, "0 of 400"),
            ("busy", "12030", "many", ORIGINAL, "0 of 400"),
        ] {
            scope.spawn(move || {
                let variables = [("MOCK", mock), ("MOCK_VERSION", version), ("KERNWELD_COMPILE", "background")];
                let (lines, report) = run("with-ptx", action, &[&variables[..], &[("LINE", "ssss")]].concat());
                let are_fused = [0, 399].map(|launch| lines[launch].contains("fused"));
                assert_eq!((lines.len(), are_fused), (400, [false, last == FUSED]), "{report}");
                assert!(report.contains(said), "{report}");
            });
        }
    });
}

#[test]
fn plans_are_made_while_the_program_sleeps_and_are_tuned_in_its_next_launches() {
    let (lines, report) = run("with-ptx", "launch sleep burst", &[("KERNWELD_COMPILE", "background")]);
    assert!(lines[120] == FUSED && report.contains("µs after"), "{report}");
}

#[test]
fn a_line_stays_a_line_and_kept_kernels_keep_their_dependent_launches() {
    let (lines, report) = run("with-ptx", "launch", &[("LINE", "sso~ss~")]);
    let kernels = lines[0].split(';').filter_map(|kernel| kernel.trim_start_matches("launch:").split(' ').nth(1));
    assert_eq!(Vec::from_iter(kernels), ["fused", "other", "~other", "fused", "other", "fused"], "{report}");
    let (lines, report) = run("with-ptx", "launch", &[("LINE", "ssos~")]);
    assert!(lines[0].contains("~other"), "it follows a fused launch of one node: {lines:?}\n{report}");
}

#[test]
fn the_current_context_is_not_changed_and_the_primary_one_is_not_kept_alive() {
    let last = |actions| run("with-ptx", actions, &[("SHOW_CONTEXT", "1")]).0.pop().unwrap();
    assert_eq!(last("launch leave move launch"), "current 0, active 1");
    assert_eq!(last("launch leave release"), "current 0, active 0");
}

#[test]
fn verifying_fails_on_a_difference_in_any_process_or_if_nothing_was_compared() {
    for (script, mock, succeeds, said) in [
        ("launch launch", "", true, "compared 2 launches and"),
        ("launch", "wrong-plans", false, "with 0x02 for 0x01, after 8 × step"),
        ("", "", false, "no plan was compared"),
    ] {
        let script = format!("./client with-ptx without-ptx {script}; true");
        let mut command = Command::new(FOLDER.join("bin/kernweld"));
        command.current_dir(&*FOLDER).args(["run", "--verify", "sh", "-c", &script]);
        command.env("LD_LIBRARY_PATH", &*FOLDER).env("XDG_CACHE_HOME", &*FOLDER).env("KERNWELD_CACHE", "off");
        let output = command.env("MOCK", mock).env("LINE", "ssss").output().unwrap();
        let report = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() == succeeds && report.contains(said), "{report}");
    }
}

#[test]
fn a_program_runs_even_if_the_stand_in_cannot_be_made() {
    let mut command = kernweld();
    let output = command.args(["run", "--", "echo", "-n", "mine"]).env("XDG_CACHE_HOME", "/dev/null").output().unwrap();
    assert!(output.status.success() && output.stdout == b"mine");
    assert!(String::from_utf8(output.stderr).unwrap().contains("runs unchanged"));
}

#[test]
fn the_driver_is_loaded_only_to_find_it_again_when_it_may_have_moved() {
    let cache = tempfile::tempdir().unwrap();
    let (folder, earlier) = (cache.path(), cache.path().join("earlier"));
    let path = std::env::join_paths([&earlier, &*FOLDER]).unwrap();
    // Whether the loader searched for the driver, and which one the stand-in leads to.
    let start = || {
        let mut command = kernweld();
        command.args(["run", "sh", "-c", "readlink ${LD_LIBRARY_PATH%%:*}/libkernweld-driver.so"]);
        let output = command.env("LD_LIBRARY_PATH", &path).env("XDG_CACHE_HOME", folder).env("LD_DEBUG", "libs");
        let output = output.output().unwrap();
        let driver = PathBuf::from(String::from_utf8(output.stdout).unwrap().trim_end());
        (String::from_utf8_lossy(&output.stderr).contains("libcuda.so.1"), driver.parent().unwrap().to_owned())
    };
    assert_eq!([start(), start()], [(true, FOLDER.clone()), (false, FOLDER.clone())]);
    std::fs::create_dir(&earlier).unwrap();
    std::fs::copy(FOLDER.join("libcuda.so.1"), earlier.join("libcuda.so.1")).unwrap();
    assert_eq!(start(), (true, earlier.clone()));
    std::fs::remove_dir_all(&earlier).unwrap();
    assert_eq!(start().1, *FOLDER);
}

#[test]
fn a_cuda_graph_is_explained() {
    let (lines, report) = run("with-ptx", "launch", &[("KERNWELD_EXPLAIN", "text")]);
    assert_eq!(lines, [FUSED], "{report}");
    assert!(report.contains("graph 0: 9 nodes in 2 launches"), "{report}");
}

#[test]
fn a_traced_launch_runs_each_kept_node_by_itself() {
    let (lines, report) = run("with-ptx", "launch", &[("KERNWELD_TRACE", "trace.json"), ("LINE", "sso~sso")]);
    let [fused, other] = ["kernel: fused", "launch: other;"];
    assert_eq!(lines, [fused, other, other, fused, other, fused], "{report}");
    assert!(std::fs::read_to_string(FOLDER.join("trace.json")).unwrap().contains("4 × step"));
}

/// The mock runs nothing, so no twin can match there.
#[test]
fn lifted_code_that_fails_its_check_never_runs_and_then_the_ptx_serves_if_there_is_any() {
    let (lines, report) = run("without-ptx", "launch launch launch", &[]);
    assert_eq!(lines.iter().filter(|line| *line == "kernel: step").count(), 8, "{lines:?}");
    assert!(lines.ends_with(&[ORIGINAL.into(), ORIGINAL.into()]), "{lines:?}");
    assert!(report.contains("launches: its lifted code failed its check") && report.contains("8 × step"), "{report}");
    assert_eq!(run("with-both", "launch launch launch", &[]).0.last().unwrap(), FUSED);
}

#[test]
fn a_survey_checks_plain_launches_and_otherwise_they_go_straight_to_the_driver() {
    assert_eq!(run("with-ptx", "plain", &[]).0, ["plain: step(10000000000)"]);
    let (lines, report) = run("without-ptx", "plain plain", &[("KERNWELD_SURVEY", "1")]);
    assert!(lines.ends_with(&["kernel: step".into(), "plain: step(10000000000)".into()]), "{lines:?}");
    assert!(report.contains("1 refused, as its lifted code failed its check"), "{report}");
}
