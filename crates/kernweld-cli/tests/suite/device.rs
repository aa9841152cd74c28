//! The functions that the headers give to kernels.

use crate::harness::{program, succeed};

#[test]
fn math_is_accurate() {
    assert_eq!(succeed(&mut program("tests/suite/device/math.hip")), "158 checks\n");
}

#[test]
fn intrinsics_agree_with_the_host() {
    assert_eq!(succeed(&mut program("tests/suite/device/intrinsics.hip")), "111 checks\n");
}

#[test]
fn kernels_print_and_assert() {
    let output = program("tests/suite/device/output.hip").output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.contains("threadIdx.x < limit"), "{output:?}");
    assert_eq!(output.stdout, b"2 words  1.50 10000000000\n");
}
