//! Finding PTX in what nvcc writes.

use kernweld_interpose::Image;
use std::process::Command;

/// The kernel's name says which branch was taken.
const SOURCE: &str = r#"
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
extern "C" __global__ void special(int *cell) { *cell = 1; }
#elif __CUDA_ARCH__ >= 900
extern "C" __global__ void newer(float *cell) { *cell *= 3; }
#else
extern "C" __global__ void older(int *cell) { *cell = 3; }
#endif
"#;

fn compiled(flags: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("k.cu"), SOURCE).unwrap();
    let status = Command::new("nvcc").args(["k.cu", "-o", "out"]).args(flags.split(' ')).current_dir(&folder).status();
    assert!(status.expect("nvcc is on PATH; scripts/test fetches it").success());
    std::fs::read(folder.path().join("out")).unwrap()
}

fn kernel(bytes: &[u8], arch: u32, sm: u32) -> Result<String, String> {
    Image::new(bytes).source(arch, sm).map(|module| module.functions().map(|function| function.name.as_str()).collect())
}

#[test]
fn the_ptx_is_that_of_the_code_that_runs() {
    let mixed =
        compiled("-fatbin -gencode=arch=compute_80,code=[sm_90,compute_80] -gencode=arch=compute_90,code=compute_90");
    assert_eq!([kernel(&mixed, 80, 90).unwrap(), kernel(&mixed, 90, 100).unwrap()], ["older", "newer"]);
    assert!(kernel(&mixed, 75, 90).unwrap_err().contains("no PTX for the compute_75"));

    let special = compiled("-fatbin -arch=sm_90a");
    assert_eq!([kernel(&special, 90, 90).unwrap(), kernel(&special, 90, 100).unwrap()], ["special", "newer"]);
    let other_source =
        compiled("-fatbin -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_90,code=compute_90");
    assert!(kernel(&other_source, 90, 90).is_err());
    assert!(kernel(&compiled("-cubin -arch=sm_90"), 90, 90).unwrap_err().contains("no PTX"));
}

#[test]
fn code_that_was_assembled_to_round_otherwise_is_left_alone() {
    for flags in
        ["-fatbin -Xptxas --fmad=false", "-fatbin -Xptxas -O0", "-fatbin -G", "-cubin -lineinfo -Xptxas --fmad=false"]
    {
        assert!(
            kernel(&compiled(&format!("{flags} -arch=sm_90")), 90, 90).unwrap_err().contains("contracted"),
            "{flags}"
        );
    }
    // With this option the PTX itself names every rounding.
    assert_eq!(kernel(&compiled("-fatbin -fmad=false -arch=sm_90"), 90, 90).unwrap(), "newer");
}

#[test]
fn every_form_is_read_and_damage_to_it_is_at_worst_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    for form in ["-fatbin", "-fatbin -compress-mode=speed", "-fatbin -no-compress", "-cubin -lineinfo", "-ptx"] {
        let whole = compiled(&format!("{form} -arch=sm_90"));
        assert_eq!(kernel(&whole, 90, 90).unwrap(), "newer", "{form}");
        let refusals = (0..600).filter(|_| {
            let mut bytes = whole.clone();
            // Headers and compressed text lie at the two ends.
            for _ in 0..random.usize(1..4) {
                let at = if random.bool() {
                    random.usize(..96)
                } else {
                    bytes.len() - 1 - random.usize(..bytes.len().min(500))
                };
                bytes[at] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
            }
            bytes.truncate(if random.u8(..8) == 0 { random.usize(..bytes.len()) } else { bytes.len() });
            kernel(&bytes, 90, 90).is_err()
        });
        assert!(refusals.count() > 50, "{form}");
    }
}
