//! `kernweld doctor`.

use crate::harness::kernweld;

#[test]
fn each_fault_is_named_with_its_remedy_and_the_other_checks_go_on() {
    let variables = [
        ("CUDA_VISIBLE_DEVICES", ""),
        ("KERNWELD_NVDISASM", "/nowhere/nvdisasm"),
        ("KERNWELD_CACHE", "/dev/null/cache"),
        ("KERNWELD_CLANG", "/nowhere/clang"),
    ];
    let output = kernweld().arg("doctor").envs(variables).env_remove("KERNWELD_DEVICE").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    for (start, said) in [
        ("ok    settings", "KERNWELD_CACHE=\"/dev/null/cache\""),
        ("FAULT driver", "NVIDIA"),
        ("FAULT card", "no NVIDIA GPU"),
        ("FAULT nvdisasm", "/nowhere/nvdisasm does not run: `pip install"),
        ("FAULT cache", "Name another folder in KERNWELD_CACHE"),
        ("ok    fusion", "900 kernels ran in"),
        ("note  clang", "/nowhere/clang"),
    ] {
        assert!(text.lines().any(|line| line.starts_with(start) && line.contains(said)), "{start}:\n{text}");
    }
    assert_eq!(output.status.code(), Some(1));
}
