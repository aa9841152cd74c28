//! `kernweld record` for CUDA programs, over the mock of NVIDIA's driver, and what can be done with the files.

use crate::harness::{fail, kernweld};
use crate::run_with_clang::FOLDER;
use kernweld_inspect::recording::{Recording, Work};
use std::path::Path;
use std::process::Command;

/// Runs the client with `image` as its kernel's code, and gives what was said.
fn record(output: &Path, flags: &str, image: &str, mock: &str) -> String {
    let mut command = Command::new(FOLDER.join("bin/kernweld"));
    command.current_dir(&*FOLDER).args(["record", "-o"]).arg(output).args(flags.split_whitespace());
    command.args(["--", "./client", image, "without-ptx", "launch", "launch"]);
    command.env("LD_LIBRARY_PATH", &*FOLDER).env("XDG_CACHE_HOME", &*FOLDER).env("KERNWELD_CACHE", "off");
    let output = command.env("MOCK", mock).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), output.stdout.iter().filter(|&&byte| byte == b'\n').count()),
        (Some(7), 2),
        "{said}"
    );
    said
}

fn explain(file: &Path) -> String {
    let output = kernweld().arg("explain").arg(file).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_graph_is_saved_with_no_data_and_planned_for_its_card() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.kwg");
    let said = record(&file, "--no-data -- bin/kernweld run", "with-both", "");
    assert!(said.contains("by name only, and replayed as empty nodes: 1 × other"), "{said}");

    let Recording { description, cubins, contents } = Recording::open(&file).unwrap();
    assert_eq!((description.nodes.len(), cubins.len(), description.modules.len()), (9, 1, 1));
    let ([cells], Work::Kernel(last)) = (&description.regions[..], &description.nodes[8].work) else { panic!() };
    assert_eq!(last.arguments, (cells.address + 32).to_le_bytes());
    assert!(contents[0].before.is_empty() && cells.bytes >= 512);

    let explained = explain(&file);
    assert!(explained.contains("9 nodes in 2 launches, planned for sm_90"), "{explained}");
    assert!(explained.contains("never disassembled (libcublas.so.13)"), "{explained}");
    assert!(fail(kernweld().arg("replay").arg(&file)).contains("recorded with --no-data"));
}

#[test]
fn machine_code_is_saved_with_its_memory_and_the_cpu_device_refuses_it() {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), "--all", "without-ptx", "mapped");
    let files: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let [file] = &files[..] else { panic!("{files:?}") };

    let Recording { description, cubins, contents } = Recording::open(file).unwrap();
    assert!(description.modules.is_empty() && cubins[0].starts_with(b"\x7fELF"));
    assert!(description.regions[0].mapped && contents[0].before[..512] == [1; 512]);
    let refusal = fail(kernweld().arg("replay").arg(file).env("KERNWELD_DEVICE", "cpu"));
    assert!(refusal.contains("\"step\" is NVIDIA machine code"), "{refusal}");
}

#[test]
fn recorded_machine_code_is_lifted_unless_nvdisasm_is_missing_or_fails_and_then_the_cache_serves() {
    let folder = tempfile::tempdir().unwrap();
    let (file, tools) = (folder.path().join("a.kwg"), folder.path().join("bin"));
    record(&file, "--no-data", "without-ptx", "");
    let explain_with = |path: &Path| {
        let mut command = kernweld();
        command.arg("explain").arg(&file).env_clear().env("PATH", path).env("KERNWELD_CACHE", folder.path());
        String::from_utf8(command.output().unwrap().stderr).unwrap()
    };
    // A toolkit in its usual place is found whatever the environment.
    if !Path::new("/usr/local/cuda/bin/nvdisasm").exists() {
        let said = explain_with(&tools);
        assert!(said.matches("pip install").count() == 1 && said.contains("9 nodes in 8 launches"), "{said}");
    }
    std::fs::create_dir(&tools).unwrap();
    std::os::unix::fs::symlink("/bin/false", tools.join("nvdisasm")).unwrap();
    assert!(explain_with(&tools).contains("limits fusion: nvdisasm failed"));

    for path in [Path::new(&std::env::var_os("PATH").unwrap()), &tools] {
        let said = explain_with(path);
        assert!(said.contains("9 nodes in 2 launches"), "{said}");
    }
    let skipped = kernweld().arg("explain").arg(&file).env("KERNWELD_SKIP", "ste").output().unwrap().stderr;
    assert!(String::from_utf8(skipped).unwrap().contains("KERNWELD_SKIP matches it\n    8 × step"));
}
