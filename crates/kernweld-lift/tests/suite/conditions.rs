//! Kernels that set conditional handles.

use crate::assemble;
use kernweld_ir::ptx::export;
use kernweld_ir::{Exit, Op};
use kernweld_lift::{Conditions, Cubin, Disassembler, Lifted, Options, Refusal, lift_listing, may_call_out};

const WITH_WORDS: Options =
    Options { any_form: false, conditions: Some(Conditions { words: 1024, most: 8 }), skips_printing: false };

const SET: &str = "{ .param .b64 a; .param .b32 b; st.param.b64 [a], handle; st.param.b32 [b], x;
                     call.uni cudaGraphSetConditional, (a, b); }";
const FREE: &str = "{ .param .b64 a; st.param.b64 [a], at; call.uni free, (a); }";
const FAIL: &str = "{ .param .b64 a; .param .b64 b; .param .b32 c; .param .b64 d; .param .b64 e;
                      st.param.b64 [a], at; st.param.b64 [b], at; st.param.b32 [c], 1; st.param.b64 [d], at;
                      st.param.b64 [e], 1; call.uni __assertfail, (a, b, c, d, e); }";

/// Whether `code` may call out, and what it is lifted to with each of `options`. Its cubin always has a setter besides.
fn read<const N: usize>(code: &str, sm: u32, options: [Options; N]) -> (bool, [Result<Lifted, Refusal>; N]) {
    let kernel = |name: &str, code: &str| {
        format!(
            ".entry {name}(.param .u64 first, .param .u64 data, .param .b32 number) {{
                 .reg .b64 handle, at; .reg .b32 x, n; .reg .pred p;
                 ld.param.u64 handle, [first]; ld.param.u64 at, [data]; ld.param.b32 n, [number];
                 ld.global.b32 x, [at]; setp.eq.b32 p, x, n;
                 {code} ret;
             }}"
        )
    };
    let ptx = format!(
        ".version 8.7 .target sm_75 .address_size 64
         .extern .func cudaGraphSetConditional(.param .b64 a, .param .b32 b);
         .extern .func free(.param .b64 a);
         .extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);
         {} {}",
        kernel("tested", code),
        kernel("neighbour", SET)
    );
    let bytes = assemble(&ptx, sm);
    let cubin = Cubin::parse(&bytes).unwrap();
    let function = cubin.function("tested").unwrap();
    let listing = Disassembler::find().unwrap().list(&[&function]).remove(0).unwrap();
    (may_call_out(&function, &listing).unwrap(), options.map(|options| lift_listing(&function, &listing, options)))
}

#[test]
fn each_call_becomes_a_store_and_the_kernel_goes_on() {
    let code = format!(
        "{SET} st.global.b32 [at+4], x; @p bra done; add.u64 handle, handle, 1; {SET} done: st.global.b32 [at+8], n;"
    );
    for sm in [75, 80, 90, 120] {
        let (calls_out, [lifted, without_words]) = read(&code, sm, [WITH_WORDS, Options::default()]);
        let Lifted { kernel, words_at, .. } = lifted.unwrap();
        assert!(calls_out && without_words.unwrap_err().to_string().contains("it calls cudaGraphSetConditional"));
        assert_eq!((words_at, kernel.header.argument_bytes), (Some(24), 32));
        assert_eq!(kernel.code().filter(|it| matches!(it.op, Op::Store(_))).count(), 4, "{kernel}");
        assert!(kernel.blocks.iter().all(|block| block.exit != Exit::Trap), "{kernel}");
        assemble(&export(&kernel).to_string(), sm);
    }
}

#[test]
fn a_setter_may_assert_and_may_call_nothing_else() {
    let (_, [lifted]) = read(&format!("@p bra fine; {FAIL} fine: {SET}"), 90, [WITH_WORDS]);
    let Lifted { kernel, words_at, .. } = lifted.unwrap();
    assert!(words_at.is_some() && kernel.code().any(|it| it.op == Op::Fail), "{kernel}");
    let (_, [refused]) = read(&format!("{SET} {FREE}"), 90, [WITH_WORDS]);
    assert!(refused.unwrap_err().to_string().contains("it calls free"));
}

#[test]
fn a_setters_neighbour_is_known_to_set_nothing_even_if_it_cannot_be_lifted() {
    let (calls_out, [lifted]) = read("mov.u32 n, %clock; div.rn.f32 x, x, n; st.global.b32 [at], x;", 90, [WITH_WORDS]);
    assert!(!calls_out && lifted.is_err());
    let (calls_out, [lifted]) = read(&format!("@p bra fine; {FAIL} fine:"), 90, [WITH_WORDS]);
    let Lifted { kernel, words_at, .. } = lifted.unwrap();
    assert_eq!((calls_out, words_at, kernel.header.argument_bytes), (true, None, 20));
}
