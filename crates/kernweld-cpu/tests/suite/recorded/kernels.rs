//! Matrix instructions, and whole kernels from nvcc, NVRTC and Triton.

use super::{Record, conclude, float, numbers, records, run};
use crate::rig::{Rig, cpu, launch};
use kernweld_check::{Checker, FindingKind};
use kernweld_device::{Launch, Module};
use std::collections::{HashMap, HashSet};
use std::process::Command;
use std::sync::Arc;

const RECORDED: &[u8] = include_bytes!("kernels.zst");

fn python(script: &str, arguments: &[&String]) -> Vec<u8> {
    let output =
        Command::new("python3").arg(format!("tests/suite/recorded/{script}")).args(arguments).output().unwrap();
    assert!(output.status.success(), "scripts/test fetches the tools:\n{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Each launch whose source `picks` must give the recorded result: in vectors, shuffled, and checked with no finding.
fn check(picks: impl Fn(&str) -> bool, compiled: Option<String>) {
    let texts: HashMap<_, _> =
        records(RECORDED, "ptx").into_iter().map(|it| (it.fields[0].clone(), it.bytes)).collect();
    let mut launches = records(RECORDED, "launch");
    launches.retain(|launch| picks(&launch.fields[0]));
    let names = Vec::from_iter(launches.iter().flat_map(|launch| &launch.fields[6..9]).collect::<HashSet<_>>());
    let (contents, checker) = (python("values.py", &names), Checker::new(None));
    let arrays: HashMap<_, _> = names.iter().copied().zip(contents.chunks(contents.len() / names.len())).collect();
    let checked = Rig::new(kernweld_cpu::open_checked(Default::default(), checker.clone()).unwrap());
    let mut wrong = Vec::new();
    for rig in [cpu(2, None), cpu(2, Some(1)), checked] {
        let mut modules = HashMap::<&str, Arc<dyn Module>>::new();
        for Record { fields, bytes: expected } in &launches {
            let [source, kernel, blocks, threads, shared, count, a, b, c, ty, tolerance] = &fields[..] else {
                panic!("{fields:?} is not a launch")
            };
            let text = || compiled.as_deref().unwrap_or_else(|| str::from_utf8(&texts[source]).unwrap());
            let [blocks, threads, shared_bytes, count] = [blocks, threads, shared, count].map(|it| it.parse().unwrap());
            let out = modules.entry(source).or_insert_with(|| rig.load(text())).kernel(kernel).and_then(|kernel| {
                let launch = Launch { shared_bytes, ..launch(&kernel, blocks, threads, [0, 0]) };
                run(&rig, launch, &[&vec![0; expected.len()], arrays[a], arrays[b], arrays[c]], count.into())
            });
            let complaint = match out {
                Ok(out) => difference(&out, expected, ty, tolerance.parse().unwrap()),
                Err(error) => Some(error.to_string()),
            };
            let mut findings = checker.take_findings();
            // To the checker, an `mbarrier` is a flag and orders nothing.
            findings.retain(|it| it.kind != FindingKind::SharedRace || !["phases", "pipeline"].contains(&&**kernel));
            let complaint = complaint.or(findings.first().map(|finding| format!("{finding:?}")));
            wrong.extend(complaint.map(|complaint| format!("{source} {kernel} on {a}: {complaint}")));
        }
        conclude(std::mem::take(&mut wrong), launches.len());
    }
}

fn difference(ours: &[u8], theirs: &[u8], ty: &str, tolerance: f64) -> Option<String> {
    let (width, value) = float(ty);
    let is_close =
        |a: f64, b: f64| (a - b).abs() <= tolerance * a.abs().min(b.abs()).max(1.0) || a.is_nan() && b.is_nan();
    let pairs = numbers(ours, width).zip(numbers(theirs, width)).enumerate();
    let wrong: Vec<_> =
        pairs.filter(|&(_, (a, b))| a != b && !(tolerance > 0.0 && is_close(value(a), value(b)))).collect();
    let some = &wrong[..wrong.len().min(4)];
    (!some.is_empty()).then(|| format!("{} differ, such as (place, (ours, the GPU's)) {some:x?}", wrong.len()))
}

/// nvcc's PTX holds libdevice, which is NVIDIA's, so it is compiled here.
fn check_cuda(compiler: &str) {
    check(|source| source == "kernels.cu", String::from_utf8(python("compilers.py", &[&compiler.into()])).ok());
}

#[test]
fn matrix_instructions() {
    check(|source| source.contains("sync.aligned"), None);
}

#[test]
fn what_triton_emits() {
    check(|source| source.starts_with("Triton"), None);
}

#[test]
fn what_nvcc_emits() {
    check_cuda("nvcc");
}

#[test]
fn what_nvrtc_emits() {
    check_cuda("nvrtc");
}
