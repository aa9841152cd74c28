//! The Python package, over the mock of NVIDIA's driver. `scripts/check-wheel` tests it as it is installed.

use crate::harness::{fail, succeed};
use crate::run_with_clang::FOLDER;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const PACKAGES: &str = "lib/python3/site-packages";

/// Laid out as a virtual environment.
static PREFIX: LazyLock<&PathBuf> = LazyLock::new(|| {
    let package = Path::new("../../python/kernweld").canonicalize().unwrap();
    std::fs::create_dir_all(FOLDER.join(PACKAGES)).unwrap();
    std::os::unix::fs::symlink(package, FOLDER.join(PACKAGES).join("kernweld")).unwrap();
    let mut build = Command::new("nvcc");
    build
        .args("tests/suite/cuda/framework.c -shared -Xcompiler=-fPIC -cudart=none -cudadevrt=none -nodlink".split(' '));
    succeed(build.arg("-L").arg(&*FOLDER).arg("-l:libcuda.so.1").arg("-o").arg(FOLDER.join("libframework.so")));
    &FOLDER
});

const PRELUDE: &str = "import ctypes, kernweld, os, subprocess, sys
def import_framework(): return ctypes.CDLL('./libframework.so')
image = open('with-ptx', 'rb').read()
def use_gpu(): import_framework().use_gpu(image); ctypes.CDLL(None).fflush(None)
";

const FUSED: &str = "launch: fused;\nlaunch: fused;\nlaunch: fused;\n";

fn under(launcher: &[&str], script: &str) -> Command {
    let mut command = Command::new("env");
    command.args(launcher).args(["python3", "-uBc", &format!("{PRELUDE}{script}")]).current_dir(*PREFIX);
    command.env("LD_LIBRARY_PATH", *PREFIX).env("XDG_CACHE_HOME", *PREFIX).env("PYTHONPATH", PREFIX.join(PACKAGES));
    command.envs([("MOCK", "fresh"), ("KERNWELD_COMPILE", "wait"), ("KERNWELD_CACHE", "off")]);
    command
}

fn python(script: &str) -> Command {
    under(&[], script)
}

#[test]
fn enabling_takes_effect_before_or_after_the_driver_is_loaded_and_any_number_of_times() {
    assert!(!succeed(&mut python("use_gpu()")).contains("fused"));
    for start in ["kernweld.enable()", "import_framework(); kernweld.enable(); kernweld.enable()"] {
        assert_eq!(succeed(&mut python(&format!("{start}; use_gpu(); kernweld.enable()"))), FUSED, "{start}");
    }
    assert_eq!(succeed(&mut under(&["bin/kernweld", "run"], "use_gpu(); kernweld.enable()")), FUSED);
}

#[test]
fn the_report_is_typed_data_that_prints_and_draws() {
    let script = "kernweld.enable(report=True); assert kernweld.report().graphs == []
use_gpu(); report = kernweld.report()
[graph], [gpu], [kernel] = report.graphs, report.gpus, report.kernels
for value, kind in [(report.process, kernweld.Process), (gpu, kernweld.Gpu), (graph, kernweld.Graph), (kernel, kernweld.Kernel)]:
    assert value.keys() == kind.__annotations__.keys(), value
assert all(obstacle.keys() == kernweld.Obstacle.__annotations__.keys() for obstacle in report.obstacles)
assert report.process['pid'] == os.getpid() and (gpu['name'], graph['nodes'], graph['fused_runs']) == ('mock', 4, 3)
assert str(report) == report.text.rstrip() and list(report.drawings) == [0]
page = report._repr_html_()
assert page.count('<') == 5 and 'src=\"data:image/svg+xml,%3C' in page, page
print('as', os.getpid())";
    let output = python(script).output().unwrap();
    let (out, errors) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    let process = out.lines().last().and_then(|line| line.strip_prefix("as "));
    assert!(process.is_some_and(|process| errors.contains(process)), "it is printed at exit too: {out}{errors}");
}

#[test]
fn children_are_covered_whether_they_are_forked_or_started() {
    let script = "kernweld.enable()
if os.fork() == 0: use_gpu(); os._exit(0)
os.wait()
del os.environ['MOCK']
subprocess.run(['./client', 'with-ptx', 'without-ptx', 'launch'])";
    assert_eq!(succeed(&mut python(script)), format!("{FUSED}{}\n", crate::run_with_clang::FUSED));
}

#[test]
fn enabling_too_late_names_what_loaded_the_driver_and_changes_nothing() {
    let script = "use_gpu(); before = dict(os.environ)
try: kernweld.enable(report=True)
except kernweld.Error as error: print(error)
assert os.environ == before; use_gpu()";
    let out = succeed(&mut python(script));
    assert!(out.contains("already using the GPU, and the driver was loaded by libframework.so"), "{out}");
    assert!(!out.contains("fused"), "{out}");
}

#[test]
fn other_failures_are_errors_that_name_their_cause() {
    for (script, variable, cause) in [
        ("kernweld.enable()", ("MOCK_VERSION", "12020"), "older than release 545"),
        ("kernweld.enable()", ("KERNWELD_OPT", "fast"), "KERNWELD_OPT is \"fast\""),
        ("kernweld.enable()", ("XDG_CACHE_HOME", "/dev/null"), "set XDG_CACHE_HOME"),
        ("kernweld.report()", ("MOCK", "fresh"), "call kernweld.enable()"),
    ] {
        let errors = fail(python(script).envs([variable]));
        assert!(errors.lines().last().is_some_and(|line| line.contains("Error: ") && line.contains(cause)), "{errors}");
    }
}
