use crate::harness::{fail, kernweld, succeed};

#[test]
fn the_chosen_device_is_marked() {
    let listing = succeed(kernweld().arg("devices").env("KERNWELD_DEVICE", "cpu"));
    let marked: Vec<_> = listing.lines().filter(|line| line.starts_with('*')).collect();
    assert!(matches!(marked[..], [line] if line.starts_with("* cpu ") && line.ends_with("GiB")), "{listing}");

    let by_default = succeed(kernweld().arg("devices").env_remove("KERNWELD_DEVICE"));
    assert!(by_default.starts_with('*'), "the first is a GPU if there is one: {by_default}");
}

#[test]
fn a_missing_gpu_and_wrong_settings_are_errors() {
    let cases = [
        ("KERNWELD_DEVICE", "cuda", &["NVIDIA"][..]),
        ("KERNWELD_DEVICE", "amd", &["KERNWELD_DEVICE", "cpu", "cuda"]),
        ("KERNWELD_OPT", "3", &["KERNWELD_OPT", "0", "1", "2"]),
        ("KERNWELD_COMPILE", "now", &["KERNWELD_COMPILE", "wait"]),
    ];
    for (name, value, expected) in cases {
        let errors = fail(kernweld().arg("devices").env("CUDA_VISIBLE_DEVICES", "").env(name, value));
        assert!(expected.iter().all(|word| errors.contains(word)), "{name}={value}: {errors}");
    }
}
