use std::process::Command;

use kernweld_ptx::*;

use crate::{BY_HAND, assemble, checked, output_of};

/// A reprint reads back equal, and assembles to the same machine code as the original.
fn round_trip(source: &str) {
    let module = checked(source);
    let printed = module.to_string();
    assert!(checked(&printed) == module, "the reprint reads back differently:\n{printed}");
    let code = assemble(&printed);
    // Unoptimised, the assembler allocates registers in the order of their declarations, which is not kept.
    let unoptimised = module.target.contains(&"debug".into());
    assert!(unoptimised || code == assemble(source), "the reprint assembles differently:\n{printed}");
}

fn compiled(compiler: &str, flags: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let ptx = folder.path().join("features.ptx");
    output_of(Command::new(compiler).args(flags.split_whitespace()).args(["tests/suite/features.cu", "-o"]).arg(&ptx));
    std::fs::read_to_string(ptx).unwrap()
}

#[test]
fn what_clang_emits() {
    let device = "-x cuda --cuda-device-only -S -nocudainc -nocudalib --cuda-gpu-arch=sm_70 --cuda-feature=+ptx78";
    for flags in ["-O3", "-O0", "-O2 -gline-tables-only", "-O0 -g"] {
        round_trip(&compiled("clang-19", &format!("{device} {flags}")));
    }
}

#[test]
fn what_nvcc_emits() {
    for flags in ["-lineinfo", "-G"] {
        round_trip(&compiled("nvcc", &format!("-ptx -arch=sm_90 {flags}")));
    }
}

#[test]
fn what_people_write() {
    round_trip(BY_HAND);
}

#[test]
fn generated_names_may_clash() {
    let mut module = checked(BY_HAND);
    let expected = assemble(&module.to_string());
    for name in ["", "grid", "%u32_0", "$Label_0", "a.b", "7", "_"] {
        let Some(Item::Function(kernel)) = module.items.last_mut() else { panic!("the kernel comes last") };
        kernel.params[0].name = name.into();
        kernel.body.as_mut().unwrap().variables[0].name = name.into();
        assert_eq!(assemble(&module.to_string()), expected, "with the name {name:?}");
    }
}

#[test]
fn the_way_a_file_was_saved_does_not_matter() {
    let forms = [
        BY_HAND.replace('\n', "\r\n"),
        BY_HAND.replace('\n', "\r"),
        BY_HAND.replace(' ', " \t "),
        BY_HAND.replace(", ", ","),
        format!("\u{feff}{}", BY_HAND.trim_end()),
        format!("{BY_HAND}// caf\u{e9} {}", "-".repeat(1 << 20)),
        format!("{BY_HAND}\0"),
    ];
    for form in forms {
        assert_eq!(checked(&form), checked(BY_HAND));
    }
}
