//! Builds the suite's C and HIP programs, and runs them.
//!
//! A GPU machine may have no clang, so `bench/pack` builds `tests/suite/*/{*.hip,plain.c}` and `builds/*.cu` ahead, and
//! `KERNWELD_TEST_PREBUILT` names the result. A test that needs clang itself has `clang` in its name or its module's,
//! and is skipped there. Paths are relative to the crate, which is where tests run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

/// The values of `KERNWELD_OPT`.
pub const LEVELS: [&str; 3] = ["0", "1", "2"];

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

fn prebuilt() -> Option<PathBuf> {
    std::env::var_os("KERNWELD_TEST_PREBUILT").map(PathBuf::from)
}

pub fn kernweld_path() -> PathBuf {
    prebuilt().map_or(env!("CARGO_BIN_EXE_kernweld").into(), |folder| folder.join("bin/kernweld"))
}

pub fn kernweld() -> Command {
    let mut command = Command::new(kernweld_path());
    command.env("KERNWELD_CACHE", "off");
    command
}

/// The output of `kernweld sdk`. Programs share its library, which makes them quick to link.
pub static SDK: LazyLock<PathBuf> = LazyLock::new(|| {
    let sdk = Path::new(SCRATCH).join("sdk");
    make(&sdk.join("lib/libkernweld.so"), &[kernweld_path()], kernweld().arg("sdk").arg(&sdk));
    sdk
});

/// The program built from `source`, such as `tests/suite/device/math.hip`. It is stopped after two minutes, and its
/// first launch of a graph runs the fused plan.
pub fn program(source: &str) -> Command {
    let mut command = Command::new("timeout");
    command
        .args(["--verbose", "120"])
        .arg(program_path(source))
        .envs([("KERNWELD_COMPILE", "wait"), ("KERNWELD_CACHE", "off")]);
    command
}

pub fn program_path(source: &str) -> PathBuf {
    let source = Path::new(source);
    let folder = source.parent().unwrap();
    let name = Path::new("programs").join(folder.file_name().unwrap()).join(source.file_stem().unwrap());
    if let Some(prebuilt) = prebuilt() {
        return prebuilt.join(name);
    }
    let (program, lib) = (Path::new(SCRATCH).join(name), SDK.join("lib"));
    let headers = files(folder).into_iter().filter(|file| file.extension().is_some_and(|extension| extension == "h"));
    let inputs = headers.chain([source.into(), SDK.join("include"), "../kernweld-toolchain/src".into()]);
    let mut build = kernweld();
    build
        .args(["cc", "-O1", "-I../../bench/workloads", "-no-hip-rt", "-lkernweld", "-L"])
        .arg(&lib)
        .arg("-rpath")
        .arg(&lib);
    make(&program, &inputs.collect::<Vec<_>>(), build.arg(source).arg("-o").arg(&program));
    program
}

/// Runs a command that must succeed, and returns its standard output.
pub fn succeed(command: &mut Command) -> String {
    let (success, out, errors) = outcome(command);
    assert!(success, "{command:?} failed:\n{out}{errors}");
    out
}

/// Runs a command that must fail, and returns its standard error.
pub fn fail(command: &mut Command) -> String {
    let (success, out, errors) = outcome(command);
    assert!(!success, "{command:?} should have failed:\n{out}{errors}");
    errors
}

fn outcome(command: &mut Command) -> (bool, String, String) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test fetches it"));
    let mut errors = String::from_utf8_lossy(&output.stderr).into_owned();
    if output.status.code().is_none() {
        errors += &output.status.to_string();
    }
    (output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned(), errors)
}

/// `path`, or every file under it.
fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Runs `command` unless `output` is newer than all the inputs. Tests that want the same output wait for each other.
fn make(output: &Path, inputs: &[PathBuf], command: &mut Command) {
    let modified = |path: &Path| -> Option<SystemTime> { path.metadata().ok()?.modified().ok() };
    fs::create_dir_all(output.parent().unwrap()).unwrap();
    let lock = File::create(output.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let newest = inputs.iter().flat_map(|input| files(input)).filter_map(|file| modified(&file)).max();
    if modified(output) <= newest {
        succeed(command);
    }
}
