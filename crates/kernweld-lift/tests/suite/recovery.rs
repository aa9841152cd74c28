//! Kernels that `ptxas` has taken apart come back as they were written, on every generation of card.

use crate::{Case, assemble, cases};
use kernweld_lift::{Cubin, Disassembler, Options, lift};

const DECLARATIONS: &str = "
.const .align 4 .b32 weights[8];
.global .align 4 .b32 counts[8];
.global .align 1 .b8 $str[3] = {110, 111, 0};
.extern .shared .align 16 .b8 dynamic[];
.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);";

fn kernel(Case { name, code, .. }: &Case) -> String {
    format!(
        ".visible .entry {name}(.param .u64 pin, .param .u64 pout, .param .u32 pn, .param .u64 pm, .param .align 8 .b8 table[64]) {{
         .reg .b64 in, out, m, d<8>; .reg .b32 n, t, r<8>; .reg .f32 f<4>; .reg .f64 g<4>; .reg .b16 h<4>; .reg .pred p<4>;
         ld.param.u64 in, [pin]; ld.param.u64 out, [pout]; ld.param.u32 n, [pn]; ld.param.u64 m, [pm]; mov.u32 t, %tid.x;
         {code} ret; }}"
    )
}

fn check(sm: u32) {
    let cases = cases(include_str!("../files/recovery.txt"));
    let kernels: Vec<_> = cases.iter().map(kernel).collect();
    let bytes =
        assemble(&format!(".version 8.7\n.target sm_{sm}\n.address_size 64{DECLARATIONS}\n{}", kernels.join("\n")), sm);
    let cubin = Cubin::parse(&bytes).unwrap();
    assert_eq!((cubin.sm(), cubin.kernel_names().count()), (sm, cases.len()));

    let wanted: Vec<_> = cases.iter().map(|case| (&cubin, case.name)).collect();
    let results = lift(
        &Disassembler::find().unwrap(),
        &wanted,
        Options { any_form: true, conditions: None, skips_printing: false },
    );
    let complaints: Vec<_> = cases.iter().zip(&results).filter_map(|(case, result)| case.complaint(result)).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn on_sm_75() {
    check(75);
}

#[test]
fn on_sm_80() {
    check(80);
}

#[test]
fn on_sm_90() {
    check(90);
}

#[test]
fn on_sm_120() {
    check(120);
}
