//! What is exported keeps clear of the mistakes that `ptxas` is known to make.

use crate::assemble;
use kernweld_ir::ptx::{export, import};
use kernweld_ir::{Binary, Op};
use kernweld_lift::{Cubin, Disassembler, Options, lift};

/// Each piece of code sets `p` from `x`, `y` and the argument `n`. Exported, assembled and lifted, it must still have an
/// operation that is `needed`.
fn check(cases: &[&str], needed: impl Fn(&Op) -> bool) {
    let assembled = |code| {
        let ptx = format!(
            ".version 8.0 .target sm_90 .address_size 64
             .entry tell(.param .u64 data, .param .b32 number) {{
                 .reg .b64 at; .reg .b32 x, y, n; .reg .pred p;
                 ld.param.u64 at, [data]; ld.param.b32 n, [number]; ld.global.v2.b32 {{x, y}}, [at];
                 {code} @p st.global.b32 [at], 1; ret;
             }}"
        );
        let kernel = import(&kernweld_ptx::parse(&ptx).unwrap(), "tell").unwrap().kernel;
        assemble(&export(&kernel).to_string(), 90)
    };
    let cubins: Vec<_> = cases.iter().map(assembled).collect();
    let cubins: Vec<_> = cubins.iter().map(|bytes| Cubin::parse(bytes).unwrap()).collect();
    let wanted: Vec<_> = cubins.iter().map(|cubin| (cubin, "tell")).collect();
    for (code, lifted) in cases.iter().zip(lift(
        &Disassembler::find().unwrap(),
        &wanted,
        Options { any_form: true, conditions: None, skips_printing: false },
    )) {
        assert!(lifted.unwrap().kernel.code().any(|it| needed(&it.op)), "{code}");
    }
}

#[test]
fn a_comparison_that_only_a_nan_fails_is_kept() {
    let cases = [
        "abs.f32 x, x; setp.ge.f32 p, x, 0.0;",
        "abs.f32 x, x; neg.f32 x, x; setp.gt.f32 p, 2.0, x;",
        "ex2.approx.ftz.f32 x, x; abs.f32 y, y; max.f32 x, x, y; setp.gt.f32 p, x, -1.0;",
        "abs.f32 x, x; setp.eq.b32 p, y, 7; selp.f32 x, x, 1.0, p; setp.ge.f32 p, x, -1.0;",
        "tanh.approx.f32 x, x; setp.lt.f32 p, x, 2.0;",
    ];
    check(&cases, |op| matches!(op, Op::FloatCompare(..)));
}

#[test]
fn the_greatest_of_three_keeps_a_negation() {
    let cases = ["neg.s32 n, n;", "mul.lo.s32 n, n, -1;"]
        .map(|negation| format!("{negation} max.s32 y, n, y; max.s32 x, y, x; setp.eq.s32 p, x, 5;"));
    check(&cases.each_ref().map(String::as_str), |op| matches!(op, Op::Binary(Binary::Sub | Binary::Xor)));
}

#[test]
fn a_negation_stays_ahead_of_a_right_shift() {
    let cases = ["neg.s32 x, x; shr.s32 x, x, 25; add.s32 x, x, y; setp.eq.s32 p, x, n;"];
    check(&cases, |op| *op == Op::Binary(Binary::Xor));
}

#[test]
fn a_comparison_that_a_subnormal_could_turn_has_flushed_sides() {
    let cases = ["setp.eq.ftz.f32 p, x, y;", "setp.gt.ftz.f32 p, x, 0.0;"];
    check(&cases, |op| matches!(op, Op::Float(_, _, mode) if mode.ftz));
}
