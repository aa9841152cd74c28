//! Device functions, and those that the driver provides.

use crate::rig::*;

/// A function from `n` to `result`.
fn function(name: &str, body: &str) -> String {
    format!(".func (.reg .b32 result) {name}(.reg .b32 n) {{ .reg .b32 a, c; .reg .pred p; {body} ret; }}")
}

#[test]
fn structs_pass_by_value() {
    let swap = ".func (.param .align 8 .b8 result[200]) swap(.param .b8 flag, .param .align 8 .b8 given[200]) {
        .reg .b32 a, c, f; ld.param.u32 a, [given]; ld.param.u32 c, [given+196]; ld.param.u8 f, [flag]; add.u32 c, c, f;
        st.param.u32 [result], c; st.param.u32 [result+196], a; ret; }";
    let body = "{ .param .b8 flag; .param .align 8 .b8 given[200]; .param .align 8 .b8 result[200];
        st.param.u8 [flag], 2; st.param.u32 [given], t; st.param.u32 [given+196], 5; call.uni (result), swap, (flag, given);
        ld.param.u32 r0, [result]; ld.param.u32 r1, [result+196]; } mad.lo.u32 x, r1, 10, r0;";
    check(swap, body, (1, 40), |_, thread| 10 * thread + 7);
}

#[test]
fn recursion() {
    let fibonacci = "mov.u32 result, n; setp.lt.u32 p, n, 2; @p ret; sub.u32 a, n, 1; call (a), fibonacci, (a);
        sub.u32 c, n, 2; call (c), fibonacci, (c); add.u32 result, a, c;";
    let expected = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34];
    check(&function("fibonacci", fibonacci), "call (x), fibonacci, (t);", (2, 10), |_, thread| {
        expected[thread as usize]
    });
}

#[test]
fn threads_suspend_deep_inside_recursive_calls() {
    let swap = function("swap", "bar.sync 0; shfl.sync.bfly.b32 result, n, 1, 31, -1;");
    let descend =
        "mov.u32 result, 0; setp.eq.u32 p, n, 0; @p ret; mov.u32 a, %tid.x; mul.lo.u32 a, a, n; call (a), swap, (a);
        sub.u32 c, n, 1; call (c), descend, (c); bar.sync 0; add.u32 result, a, c;";
    let body = "mov.u32 r0, 4; call (x), descend, (r0); add.u32 x, x, g;";
    check(&(swap + &function("descend", descend)), body, (3, 64), |block, thread| {
        10 * (thread ^ 1) + 64 * block + thread
    });
}

#[test]
fn calls_through_a_table_of_pointers() {
    let double = function("double", "add.u32 result, n, n;");
    let swap = function("swap", "shfl.sync.bfly.b32 result, n, 1, 31, -1;");
    let body = "shr.u32 r0, t, 5; mov.u64 d0, table; mad.wide.u32 d0, r0, 8, d0; ld.global.u64 d0, [d0];
        shape: .callprototype (.reg .b32 _) _ (.reg .b32 _); call (x), d0, (t), shape;";
    let declarations = double + &swap + ".global .u64 table[2] = {double, swap};";
    check(&declarations, body, (2, 64), |_, thread| if thread < 32 { 2 * thread } else { thread ^ 1 });
}

#[test]
fn exit_in_a_function_ends_the_thread() {
    let filter = function("filter", "setp.lt.u32 p, n, 5; @p exit; mov.u32 result, 1;");
    check(&filter, "call (x), filter, (t); add.u32 x, x, 1;", (2, 8), |_, thread| if thread < 5 { 0 } else { 2 });
}

#[test]
fn a_function_spins() {
    let wait = ".func wait(.reg .b64 flag) { .reg .b32 a; .reg .pred p;
        again: call (a), peek, (flag); setp.eq.u32 p, a, 0; @p bra again; ret; }";
    let peek = ".func (.reg .b32 seen) peek(.reg .b64 flag) { ld.volatile.u32 seen, [flag]; ret; }";
    let body =
        "setp.eq.u32 p0, g, 127; @p0 st.volatile.u32 [extra], 9; call wait, (extra); ld.volatile.u32 x, [extra];";
    check(&format!("{peek}{wait}"), body, (2, 64), |_, _| 9);
}

#[test]
fn malloc_and_free() {
    let declarations =
        ".extern .func (.param .b64 result) malloc(.param .b64 bytes); .extern .func free(.param .b64 at);";
    let body = "{ .param .b64 bytes; .param .b64 at; st.param.b64 [bytes], 64; call (at), malloc, (bytes); ld.param.b64 d0, [at]; }
        st.u32 [d0+60], g; bar.sync 0; ld.u32 x, [d0+60]; { .param .b64 at; st.param.b64 [at], d0; call free, (at); }";
    check(declarations, body, (2, 8), |block, thread| 8 * block + thread);
}

/// Declares a C string.
pub fn string(name: &str, text: &str) -> String {
    let bytes: Vec<_> = text.bytes().map(|byte| byte.to_string()).collect();
    format!(".global .b8 {name}[{}] = {{{}}};", text.len() + 1, bytes.join(", "))
}

#[test]
fn printf() {
    let Some(output) = in_own_process("calls::printf") else {
        let declarations = ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);"
            .to_owned()
            + &string("format", "<%d|%5.2f|%-4s|%llx|%c|%03u|%%|%*d>\n")
            + &string("word", "ok");
        let body = ".local .align 8 .b8 values[48]; cvta.global.u64 d0, word;
            st.local.u32 [values], -7; st.local.f64 [values+8], 1.5; st.local.u64 [values+16], d0;
            st.local.u64 [values+24], 0x10000000000; st.local.v2.u32 [values+32], {65, 9}; st.local.v2.u32 [values+40], {3, 1};
            cvta.global.u64 d0, format; cvta.local.u64 d1, values;
            { .param .b64 text; .param .b64 list; .param .b32 count; st.param.b64 [text], d0; st.param.b64 [list], d1;
              call (count), vprintf, (text, list); ld.param.b32 x, [count]; }";
        return check_on(vec![cpu(1, None)], &declarations, body, (1, 1), |_, _| 8);
    };
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stdout).contains("<-7| 1.50|ok  |10000000000|A|009|%|  1>\n"));
}
