//! `kernweld.h`: pipelines, fences, and if and while nodes.

use crate::harness::{LEVELS, program, succeed};

#[test]
fn pipelines_and_control_flow_work_from_hip() {
    for level in LEVELS {
        assert_eq!(succeed(program("tests/suite/kw/extensions.hip").env("KERNWELD_OPT", level)), "4 passed\n");
    }
}

#[test]
fn the_header_is_c_and_errors_carry_the_label() {
    let expected = "hipErrorIllegalState: pipeline \"from C\": it is not completed: complete it before executing it\n";
    assert_eq!(succeed(&mut program("tests/suite/kw/plain.c")), expected);
}
