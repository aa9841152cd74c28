//! The HIP API, through programs that `kernweld cc` builds.

use crate::harness::{LEVELS, kernweld, program, succeed};
use std::fs;
use std::process::Command;

fn case(name: &str) -> Command {
    let mut command = program("tests/suite/hip/process.hip");
    command.arg(name).env_remove("KERNWELD_LOG");
    command
}

/// What a case that passes writes to standard error.
fn messages(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stdout == b"1 passed\n", "{command:?}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_api_behaves_as_hip_documents() {
    for level in LEVELS {
        assert_eq!(succeed(program("tests/suite/hip/api.hip").env("KERNWELD_OPT", level)), "52 passed\n");
    }
    assert_eq!(succeed(program("tests/suite/hip/api.hip").env_remove("KERNWELD_COMPILE")), "52 passed\n");
}

#[test]
fn c_programs_use_the_api_with_per_thread_streams() {
    assert_eq!(succeed(&mut program("tests/suite/hip/plain.c")), "hipSuccess, 1 node, 0x1010101\n");
}

#[test]
fn a_forked_child_gets_errors_unless_it_was_forked_before_the_first_call() {
    assert!(messages(&mut case("forks")).contains("was forked"));
    assert!(messages(case("forks").env_remove("KERNWELD_COMPILE")).contains("was forked"));
}

#[test]
fn a_fault_on_the_cpu_names_its_node_and_the_process_lives() {
    for level in LEVELS {
        for (name, kernel) in [("wild_address", "store"), ("trap", "give_up")] {
            let said = messages(case(name).env("KERNWELD_OPT", level).env("KERNWELD_DEVICE", "cpu"));
            assert!(said.contains("node 1/0"), "{kernel} at level {level}: {said}");
        }
    }
}

#[test]
fn on_the_cpu_a_trap_leaves_the_stores_before_it_and_none_after() {
    for level in LEVELS {
        assert!(
            messages(case("trap_guards").env("KERNWELD_OPT", level).env("KERNWELD_DEVICE", "cpu")).contains("node 1 ")
        );
    }
}

#[test]
fn launching_over_a_freed_buffer_names_the_node() {
    let said = messages(&mut case("freed_buffer"));
    assert!(said.contains("hipGraphLaunch: node 0 (kernel") && said.contains("has been freed"), "{said}");
}

#[test]
fn a_program_exits_without_waiting_for_pending_work() {
    for level in LEVELS {
        assert_eq!(messages(case("exit_with_work_pending").env("KERNWELD_OPT", level)), "");
    }
}

#[test]
fn the_log_gives_the_cause_of_each_failed_call() {
    assert_eq!(messages(&mut case("spoilt_capture")), "");
    let log = messages(case("spoilt_capture").env("KERNWELD_LOG", "error"));
    let [first, second, end] = log.lines().collect::<Vec<_>>()[..] else { panic!("{log}") };
    assert!(first.contains("hipMalloc returned hipErrorStreamCaptureUnsupported: allocating memory"), "{log}");
    assert!(second.contains("hipDeviceSynchronize returned"), "{log}");
    assert!(end.contains("hipStreamEndCapture returned") && end.contains("(hipMalloc)"), "{log}");
}

#[test]
fn a_wrong_setting_or_a_missing_gpu_is_said_once() {
    let said = messages(case("cannot_start").env("KERNWELD_OPT", "3"));
    assert_eq!(said, "kernweld: hipGetDeviceCount: KERNWELD_OPT is \"3\", but must be one of: 0, 1, 2, off, on\n");
    let said = messages(case("cannot_start").env("KERNWELD_DEVICE", "cuda").env("CUDA_VISIBLE_DEVICES", ""));
    assert!(said.contains("NVIDIA") && said.lines().count() == 1, "{said}");
}

#[test]
fn resetting_the_device_frees_everything_and_restores_variables() {
    assert_eq!(messages(&mut case("reset")), "");
}

#[test]
fn graphs_and_executables_are_drawn() {
    let folder = tempfile::tempdir().unwrap();
    messages(case("draw").current_dir(&folder).env("DEBUG_HIP_GRAPH_DOT_PRINT", "1"));
    let mut files: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let drawings: Vec<_> = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let counts = |word| drawings.iter().map(|drawing| drawing.matches(word).count()).collect::<Vec<_>>();
    assert_eq!([counts("KERNEL"), counts("subgraph"), counts("segment")], [[2, 2], [2, 2], [0, 2]], "{drawings:?}");
}

#[test]
fn modules_load_from_text() {
    assert_eq!(messages(&mut case("module_text")), "");
}

#[test]
fn modules_load_from_what_clang_generates() {
    let folder = tempfile::tempdir().unwrap();
    let (source, module) = (folder.path().join("take.hip"), folder.path().join("take.co"));
    fs::write(&source, "__device__ int step = 5; extern \"C\" __global__ void take(int *to) { *to = step; }").unwrap();
    succeed(kernweld().args(["cc", "--genco"]).arg(source).arg("-o").arg(&module));
    assert_eq!(messages(case("module_file").arg(module)), "");
}

#[test]
fn hiprtc_compiles_with_clang() {
    assert_eq!(messages(&mut case("rtc")), "");
}
