//! The compiler names the rounding of others' arithmetic only where that changes nothing. NVIDIA's assembler is the judge.

use super::sketch::*;
use kernweld_compiler::{Obstacle, Strategy};
use std::process::Command;

/// Each leaves its result in `%f`, from `%u` and `%g`, and says whether it should be fused.
const CASES: [(&str, bool); 19] = [
    ("mul.f32 %h, %u, %g; mul.f32 %k, %u, %u; add.f32 %f, %h, %k;", false),
    ("mul.f32 %h, %u, %g; neg.f32 %k, %h; sub.f32 %f, %g, %k;", false),
    (".local .f32 l; mul.f32 %h, %u, %g; st.local.f32 [l], %h; ld.local.f32 %k, [l]; add.f32 %f, %k, %g;", false),
    ("div.approx.f32 %h, %u, %g; add.f32 %f, %h, %g;", false),
    ("div.full.f32 %h, %u, %g; add.f32 %f, %h, %g;", false),
    ("rcp.approx.f32 %h, %u; add.f32 %f, %h, %g;", false),
    ("mul.f32 %f, %u, 0f3F800000;", false),
    ("mul.f32 %h, %u, %g; mul.f32 %f, %h, 0f40800000;", false),
    ("add.f32 %h, %u, %g; mul.f32 %f, %h, %g;", true),
    ("mul.f32 %h, %u, %g; fma.rn.f32 %f, %u, 0f3F800000, %h;", true),
    ("mul.f32 %h, %u, %g; st.global.f32 [%a], %h; ld.global.f32 %k, [%a]; add.f32 %f, %k, %g;", true),
    (".shared .f32 s; mul.f32 %h, %u, %g; st.shared.f32 [s], %h; ld.shared.f32 %k, [s]; add.f32 %f, %k, %g;", true),
    ("mul.f32 %h, %u, 0f40400000; mul.f32 %k, %h, 0f40A00000; sin.approx.f32 %f, %k;", true),
    ("add.f32 %h, %u, %u; add.f32 %k, %h, 0f40400000; add.f32 %f, %k, 0f00000000;", true),
    ("div.rn.f32 %h, %u, 0f40000000; add.f32 %f, %h, %g;", true),
    ("ex2.approx.f32 %h, %u; add.f32 %f, %h, %g;", true),
    ("rsqrt.approx.f32 %h, %u; add.f32 %f, %h, %g;", true),
    ("sqrt.approx.f32 %h, %u; add.f32 %f, %h, %g;", true),
    ("rcp.approx.ftz.f32 %h, %u; add.f32 %f, %h, %g;", true),
];

fn machine_code(body: &str) -> Vec<u8> {
    let arguments =
        ["-arch=sm_90", "-o", "/dev/stdout", "--input-as-string", &kernel(body).module().unwrap().to_string()];
    let output = Command::new("ptxas").args(arguments).output().expect("ptxas is on PATH: scripts/test fetches it");
    assert!(output.status.success() && !output.stdout.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
fn a_kernel_is_fused_just_if_naming_its_rounding_leaves_its_machine_code_as_it_was() {
    for (arithmetic, fuses) in CASES {
        let body =
            format!(".reg .f32 %h, %k, %u; ld.global.v2.f32 {{%u, %g}}, [%b]; {arithmetic} st.global.f32 [%a], %f;");
        let plan = Sketch::line(&[&body], [node(0, 1, (A, B, 0)), node(0, 1, (C, B, 0))]).plan(Strategy::Balanced);
        assert_eq!(
            plan.report.obstacles,
            if fuses { vec![] } else { vec![(Obstacle::Contraction, vec![0, 1])] },
            "{body}"
        );
        assert!(plan.commands().all(|command| command.after.is_empty()), "its footprint still counts: {body}");
        let named = |text: &str| {
            ["mul", "add", "sub"]
                .iter()
                .fold(text.to_string(), |text, op| text.replace(&format!("{op}.f32"), &format!("{op}.rn.f32")))
        };
        assert!(plan.kernels.iter().all(|kernel| named(&kernel.text) == *kernel.text), "{body}");
        assert_eq!(machine_code(&body) == machine_code(&named(&body)), fuses, "{body}");
    }
}

#[test]
fn a_kernel_is_not_rewritten_if_the_assembler_merges_two_of_its_approximate_instructions() {
    for (first, second, merges) in [
        ("ex2 %h, %u", "rcp %f, %k", true),
        ("ex2 %h, %u", "div %f, %g, %k", true),
        ("rcp %h, %u", "rcp %f, %k", true),
        ("ex2 %h, %u", "div %f, %k, %g", false),
        ("div %h, %g, %u", "rcp %f, %k", false),
        ("sqrt %h, %u", "rcp %f, %k", false),
        ("lg2 %h, %u", "ex2 %f, %k", false),
    ] {
        let [first, second] = [first, second].map(|text| text.replacen(' ', ".approx.ftz.f32 ", 1));
        let body = |between: &str| {
            format!(
                ".reg .b32 %h, %k, %u, %mask, %rest; ld.global.v4.b32 {{%u, %g, %mask, %rest}}, [%b];
                {first}; {between}; {second}; st.global.f32 [%a], %f;"
            )
        };
        let (seen, hidden) = (body("mov.b32 %k, %h"), body("xor.b32 %k, %h, %mask"));
        assert_eq!(approximations(&seen) < approximations(&hidden), merges, "{seen}");
        let plan = Sketch::line(&[&seen], [node(0, 1, (A, B, 0)), node(0, 1, (C, B, 0))]).plan(Strategy::Balanced);
        assert_eq!(plan.report.obstacles, Vec::from_iter(merges.then(|| (Obstacle::Folding, vec![0, 1]))), "{seen}");
    }
}

/// How many instructions of the special function unit the machine code has.
fn approximations(body: &str) -> usize {
    let file = std::env::temp_dir().join(format!("kernweld-approximations-{}.cubin", std::process::id()));
    std::fs::write(&file, machine_code(body)).unwrap();
    let output = Command::new("nvdisasm").arg(&file).output().expect("nvdisasm is on PATH: scripts/test fetches it");
    std::fs::remove_file(file).unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).matches("MUFU").count()
}

#[test]
fn a_kernel_is_not_rewritten_if_the_assembler_may_decide_a_comparison_that_a_nan_fails() {
    for (comparison, is_decided) in [
        ("abs.f32 %f, %f; setp.ge.f32 %c, %f, 0.0", true),
        ("abs.f32 %f, %f; neg.f32 %f, %f; setp.gt.f32 %c, 2.0, %f", true),
        ("tanh.approx.f32 %f, %f; setp.lt.f32 %c, %f, 2.0", true),
        ("abs.f32 %f, %f; setp.gt.f32 %c, %f, 0.0", false),
        ("abs.f32 %f, %f; setp.geu.f32 %c, %f, 0.0", false),
        ("abs.f32 %f, %f; max.f32 %f, %f, %g; setp.gt.f32 %c, %f, 0.5", false),
        ("sin.approx.f32 %f, %f; setp.eq.f32 %c, %f, 0.5", false),
    ] {
        let body = format!("ld.global.v2.f32 {{%f, %g}}, [%b]; {comparison}; @%c st.global.f32 [%a], %g;");
        let plan = Sketch::line(&[&body], [node(0, 1, (A, B, 0)), node(0, 1, (C, B, 0))]).plan(Strategy::Balanced);
        let wanted = Vec::from_iter(is_decided.then(|| (Obstacle::Comparison, vec![0, 1])));
        assert_eq!(plan.report.obstacles, wanted, "{comparison}");
    }
}
