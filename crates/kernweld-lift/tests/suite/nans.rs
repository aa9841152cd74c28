//! What is exported for `ptxas` comes back still able to tell a NaN.

use crate::assemble;
use kernweld_ir::Op;
use kernweld_ir::ptx::{export, import};
use kernweld_lift::{Cubin, Disassembler, Options, lift};

#[test]
fn a_comparison_that_only_a_nan_fails_is_kept() {
    let cases = [
        "abs.f32 x, x; setp.ge.f32 p, x, 0.0;",
        "abs.f32 x, x; neg.f32 x, x; setp.gt.f32 p, 2.0, x;",
        "ex2.approx.ftz.f32 x, x; abs.f32 y, y; max.f32 x, x, y; setp.gt.f32 p, x, -1.0;",
        "abs.f32 x, x; setp.eq.b32 p, y, 7; selp.f32 x, x, 1.0, p; setp.ge.f32 p, x, -1.0;",
        "tanh.approx.f32 x, x; setp.lt.f32 p, x, 2.0;",
    ];
    let cubins = cases.map(|code| {
        let ptx = format!(
            ".version 8.0 .target sm_90 .address_size 64
             .entry tell(.param .u64 data) {{
                 .reg .b64 at; .reg .b32 x, y; .reg .pred p;
                 ld.param.u64 at, [data]; ld.global.v2.b32 {{x, y}}, [at]; {code} @p st.global.b32 [at], 1; ret;
             }}"
        );
        let kernel = import(&kernweld_ptx::parse(&ptx).unwrap(), "tell").unwrap().kernel;
        assemble(&export(&kernel).to_string(), 90)
    });
    let cubins = cubins.each_ref().map(|bytes| Cubin::parse(bytes).unwrap());
    let wanted = cubins.each_ref().map(|cubin| (cubin, "tell"));
    for (code, lifted) in cases.iter().zip(lift(&Disassembler::find().unwrap(), &wanted, Options { any_form: true })) {
        assert!(lifted.unwrap().kernel.code().any(|it| matches!(it.op, Op::FloatCompare(..))), "{code}");
    }
}
