//! Kernels written to make fusing change a byte.

use super::rig::{Rig, assemble, is_cpu, settings};
use kernweld::internal::{Strategy, generated_ptx};
use kernweld::{Graph, LaunchShape, Level, Operation};

const SHAPE: LaunchShape = LaunchShape::linear(4, 256);

/// Makes each body a kernel, runs them in a line twice over, fused and one by one, and compares all memory. `%a`, `%b`
/// and `%c` point to the thread's own word of three buffers of random bytes, `%base` to the start of a fourth, and `%n`
/// is 3.
fn check(bodies: &[&str]) {
    check_for(".version 7.0\n.target sm_70", bodies);
}

fn check_for(header: &str, bodies: &[&str]) {
    let kernel = |(index, body)| {
        format!(
            ".entry k{index}(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d, .param .u32 n) {{
               .reg .b32 %i, %n, %x, %y, %thread, %block; .reg .b64 %a, %b, %c, %base, %p; .reg .f32 %f, %g; .reg .pred %q;
               mov.u32 %block, %ctaid.x; mov.u32 %thread, %tid.x; mad.lo.s32 %i, %block, 256, %thread;
               ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u64 %c, [c]; ld.param.u64 %base, [d]; ld.param.u32 %n, [n];
               mad.wide.u32 %a, %i, 4, %a; mad.wide.u32 %b, %i, 4, %b; mad.wide.u32 %c, %i, 4, %c;
               {body} ret;
             }}\n"
        )
    };
    let kernels: String = bodies.iter().enumerate().map(kernel).collect();
    let ptx = format!("{header}\n.address_size 64\n.global .u32 counter;\n{kernels}");
    for level in [Level::Fuse, Level::Full] {
        let rig = Rig::new(&settings(level, Strategy::Chains));
        let arguments = [0, 1, 2, 3].map(|buffer| rig.buffers[buffer].to_le_bytes());
        let arguments: Vec<&[u8]> = arguments.iter().map(|bytes| &bytes[..]).chain([&[3, 0, 0, 0][..]]).collect();
        // SAFETY: the bodies stay within the first 4 KiB of each buffer.
        let operations: Vec<_> = unsafe {
            let module = rig.device.load_ptx(&ptx).unwrap();
            let kernel = |index| module.kernel(&format!("k{}", index % bodies.len())).unwrap();
            (0..2 * bodies.len())
                .map(|index| Operation::raw_kernel(&kernel(index), SHAPE, &arguments).unwrap())
                .collect()
        };
        let graph = Graph::new();
        operations.iter().fold(None, |last, operation| Some(graph.add(operation, last.as_slice()).unwrap()));
        let executable = graph.instantiate(&rig.device).unwrap();
        assert!(executable.launches() < operations.len(), "{level:?}");
        assert!(rig.outcome(|stream| executable.launch(stream).unwrap()) == rig.one_by_one(&operations), "{level:?}");
        generated_ptx(&executable).iter().filter(|_| is_cpu()).for_each(|ptx| assemble(ptx));
    }
}

/// Leaves in `%f` a number from 1 to 2 made from the word at `from`.
fn moderate(from: &str) -> String {
    format!("ld.global.u32 %x, [{from}]; and.b32 %x, %x, 0x7fffff; or.b32 %x, %x, 0x3f800000; mov.b32 %f, %x;")
}

#[test]
fn a_forwarded_product_is_not_contracted_with_the_next_kernels_sum() {
    check(&[
        &format!("{} mul.f32 %f, %f, %f; st.global.f32 [%b], %f;", moderate("%a")),
        "ld.global.f32 %f, [%b]; add.f32 %f, %f, 0fBF8CCCCD; st.global.f32 [%a], %f;",
    ]);
}

#[test]
fn approximate_instructions_are_not_folded_on_values_that_have_become_constants() {
    let approximate =
        "sin.approx.f32 %g, %f; ex2.approx.f32 %g, %g; rsqrt.approx.f32 %f, %f; div.approx.f32 %f, %g, %f;";
    check(&[
        "st.global.f32 [%a], 0f40490FD0;",
        &format!("ld.global.f32 %f, [%a]; {approximate} st.global.f32 [%b], %f;"),
        &format!("setp.lt.u32 %q, %i, %n; @%q ret; cvt.rn.f32.u32 %f, %n; {approximate} st.global.f32 [%c], %f;"),
        &format!("mov.u32 %x, %ntid.x; cvt.rn.f32.u32 %f, %x; {approximate} st.global.f32 [%a], %f;"),
    ]);
}

#[test]
fn multiplying_by_a_forwarded_one_still_quietens_a_nan() {
    check(&[
        "st.global.f32 [%a], 0f3F800000; ld.global.u32 %x, [%b]; or.b32 %x, %x, 0x7f800001; st.global.u32 [%b], %x;",
        "ld.global.f32 %f, [%a]; ld.global.f32 %g, [%b]; mul.rn.f32 %f, %f, %g; st.global.f32 [%c], %f;",
    ]);
}

#[test]
fn a_store_that_some_threads_skip_leaves_their_bytes_alone() {
    check(&[
        "ld.global.s32 %x, [%a]; setp.lt.s32 %q, %x, 0; @%q st.global.u32 [%b], 0;",
        "ld.global.u32 %x, [%b]; st.global.u32 [%c], %x;",
    ]);
}

#[test]
fn accesses_of_different_widths_to_one_word_see_each_other() {
    check(&[
        "ld.global.u32 %x, [%a]; add.u32 %x, %x, %i; st.global.u32 [%b], %x;",
        "st.global.u8 [%b+1], %i;",
        "ld.global.s16 %x, [%b]; st.global.u32 [%a], %x;",
    ]);
}

#[test]
fn the_last_block_to_finish_sees_the_others_results_and_the_modules_own_variable() {
    check(&[
        "setp.ne.u32 %q, %thread, 0; @%q ret;
         ld.global.u32 %x, [%a]; mad.wide.u32 %p, %block, 4, %base; st.global.u32 [%p], %x; membar.gl;
         atom.global.inc.u32 %y, [counter], 3; setp.ne.u32 %q, %y, 3; @%q ret; membar.gl;
         ld.global.u32 %x, [%base]; ld.global.u32 %y, [%base+12]; add.u32 %x, %x, %y; st.global.u32 [%base+16], %x;",
        "ld.global.u32 %x, [%base+16]; ld.global.u32 %y, [counter]; mad.lo.u32 %x, %x, %i, %y; st.global.u32 [%a], %x;",
        "ld.global.u32 %x, [%a]; st.global.u32 [%b], %x;",
    ]);
}

#[test]
fn every_block_of_a_large_grid_runs_once_though_threads_return_early() {
    let ptx = ".version 7.0\n.target sm_70\n.address_size 64
        .entry k(.param .u64 a) {
          .reg .b32 %i, %x, %y; .reg .b64 %a; .reg .pred %q;
          mov.u32 %x, %ctaid.x; mov.u32 %y, %tid.x; add.u32 %y, %y, %x; and.b32 %y, %y, 127; setp.ne.u32 %q, %y, 0; @%q ret;
          mov.u32 %i, %ctaid.y; mov.u32 %y, %nctaid.x; mad.lo.u32 %i, %i, %y, %x; and.b32 %x, %i, 4095;
          ld.param.u64 %a, [a]; mad.wide.u32 %a, %x, 4, %a; red.global.add.u32 [%a], %i; ret;
        }";
    let rig = Rig::new(&settings(Level::Full, Strategy::Balanced));
    // SAFETY: it stays within the 16 KiB of one buffer.
    let operations = unsafe {
        let kernel = rig.device.load_ptx(ptx).unwrap().kernel("k").unwrap();
        [[4501, 2, 1], [9003, 1, 1], [3, 3000, 1], [9000, 1, 1]].map(|grid| {
            let shape = LaunchShape::new(grid, [128, 1, 1]);
            Operation::raw_kernel(&kernel, shape, &[&rig.buffers[0].to_le_bytes()]).unwrap()
        })
    };
    let graph = Graph::new();
    // The host nodes keep them from forming a chain.
    let all = operations.iter().flat_map(|operation| [operation.clone(), Operation::host(|| {})]);
    all.fold(None, |last, operation| Some(graph.add(&operation, last.as_slice()).unwrap()));
    let executable = graph.instantiate(&rig.device).unwrap();
    assert!(!generated_ptx(&executable).is_empty());
    assert!(rig.outcome(|stream| executable.launch(stream).unwrap()) == rig.one_by_one(&operations));
    generated_ptx(&executable).iter().filter(|_| is_cpu()).for_each(|ptx| assemble(ptx));
}

#[test]
fn accesses_with_tritons_cache_policies_fuse_and_keep_their_order() {
    let policy =
        "mov.u64 %p, 0; createpolicy.fractional.L2::evict_last.b64 %p, 1.0; setp.ne.u32 %q, %i, %n; mov.u32 %x, 0;";
    let copy = |to: &str, from: &str| {
        format!(
            "{policy} @%q ld.global.L1::evict_last.L2::cache_hint.b32 {{ %x }}, [ {from} ], %p; add.u32 %x, %x, %n;
             @%q st.global.L1::evict_first.L2::cache_hint.b32 [ {to} ], {{ %x }}, %p;"
        )
    };
    let (forth, back, across) = (copy("%b + 0", "%a + 0"), copy("%a + 0", "%b + 0"), copy("%c + 0", "%a + 4"));
    check_for(".version 8.0\n.target sm_80", &[&forth, &back, &across, &copy("%b + 0", "%base + 0")]);
}
