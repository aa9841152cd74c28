//! Rare forms of operands, and what must survive the way through the IR.

use crate::rig::*;
use kernweld_cpu::Vectors;

fn widths() -> Vec<Rig> {
    [Vectors::Off, Vectors::Widest].map(cpu_with).into()
}

#[test]
fn moves_of_bytes_and_of_vectors() {
    let bytes = ".reg .b8 c<4>; add.u32 x, t, 0x04030200; mov.b32 {c0, c1, c2, c3}, x; mov.b32 x, {c3, c2, c1, c0};";
    check_on(widths(), "", bytes, (1, 40), |_, t| (t + 0x0403_0200).swap_bytes());
    let swap = "add.u32 r0, t, 0x70000; mov.u32 r1, 0x10000; mov.v2.u32 {r0, r1}, {r1, r0}; sub.u32 x, r1, r0;";
    check_on(widths(), "", swap, (1, 40), |_, t| t + 0x60000);
}

#[test]
fn a_store_leaves_its_gaps_alone() {
    let body = "mad.wide.u32 d0, t, 8, extra; st.global.v2.u32 [d0], {5, 7}; st.global.v2.u32 [d0], {_, t};
        ld.global.v2.u32 {r0, r1}, [d0]; mad.lo.u32 x, r0, 100, r1;";
    check_on(widths(), "", body, (1, 40), |_, t| 500 + t);
}

#[test]
fn collectives_with_no_mask_are_among_the_lanes_that_are_there() {
    let body = "setp.ge.u32 p0, t, 8; @p0 ret; shfl.bfly.b32 r0, t, 1, 31; vote.ballot.b32 r1, !p0; add.u32 x, r0, r1;";
    check_on(widths(), "", body, (1, 32), |_, t| if t < 8 { 0xff + (t ^ 1) } else { 0 });
}

#[test]
fn predicates_and_literals_pass_to_functions() {
    let scale = ".func (.reg .pred big) scale(.reg .pred halves, .reg .f32 by, .reg .f32 n) {
        .reg .pred p; mov.pred p, halves; @p mul.f32 n, n, by; setp.gt.f32 big, n, 10.0; ret; }";
    let body = "setp.ge.u32 p0, t, 16; cvt.rn.f32.u32 r0, t; call (p1), scale, (p0, 0.5, r0); selp.u32 x, 1, 0, p1;";
    check_on(widths(), scale, body, (1, 32), |_, t| u32::from((11..16).contains(&t) || t > 20));
}

#[test]
fn a_shared_address_may_stray_below_zero_and_come_back() {
    let body = "mov.u64 d0, tile; mad.wide.u32 d0, t, 4, d0; sub.u64 d0, d0, 4096; cvta.shared.u64 d1, d0;
        st.u32 [d1+4096], g; ld.shared.u32 x, [d0+4096];";
    check_on(widths(), ".shared .u32 tile[64];", body, (2, 64), |block, t| 64 * block + t);
}

/// `r0` is the NaN of a sum, and `r1` one that was only loaded, which keeps its bits.
#[test]
fn a_nan_has_a_gpus_bits_however_it_is_carried() {
    const LOADED: u32 = 0xffc0_1234;
    let start = format!(
        "st.global.u32 [mine], {LOADED}; ld.global.f32 r1, [mine]; add.rn.f32 r0, r1, r1; setp.lt.u32 p0, t, 9;"
    );
    let ways = [
        "bar.sync 0; selp.f32 x, r0, r1, p0;",
        "mov.f32 x, r1; @!p0 bra end; bar.warp.sync 511; mov.f32 x, r0; end:",
        "mov.f32 r2, 0f00000000; mov.u32 r3, 0; again: add.rn.f32 r2, r2, r1; add.u32 r3, r3, 1; bar.sync 0;
         setp.lt.u32 p1, r3, 3; @p1 bra again; selp.f32 x, r2, r1, p0;",
        "mul.rn.f32 r2, r0, r0; selp.f32 r2, r0, r2, p0; copysign.f32 r2, r2, r2; selp.b32 x, r2, r1, p0;",
        "selp.f32 x, r0, 0fffc01234, p0; abs.f32 r2, x; st.global.f32 [extra], r2;",
    ];
    for way in ways {
        check_on(widths(), "", &format!("{start} {way}"), (1, 32), |_, t| if t < 9 { 0x7fff_ffff } else { LOADED });
    }
}

#[test]
fn jump_tables_and_traps_between_barriers_run_in_vectors() {
    let body = "rem.u32 r0, t, 5; table: .branchtargets one, two, two, none, one; brx.idx r0, table;
        two: add.u32 x, x, 1; one: add.u32 x, x, 1; none:
        mov.u32 r1, 0; again: setp.gt.u32 p0, x, 99; @p0 trap; bar.sync 0; add.u32 x, x, x; add.u32 r1, r1, 1;
        setp.lt.u32 p0, r1, 2; @p0 bra again;";
    check_on(widths(), "", body, (2, 64), |_, t| [4, 8, 8, 0, 4][t as usize % 5]);
    let kernel = cpu_with(Vectors::Widest).kernel("", body);
    assert_eq!(kernweld_cpu::why_scalar(&launch(&kernel, 2, 64, [0, 0])), None);
}
