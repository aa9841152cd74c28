//! Forms of rewritten instructions that no recorded kernel has.

use crate::rig::*;

/// `r8` is the address of the thread's 16 bytes of the tile, which hold ones, and `d0` of 16 bytes of `t + 1`.
const START: &str = "mov.u32 r9, tile; mad.lo.u32 r8, t, 16, r9; st.shared.v4.u32 [r8], {-1, -1, -1, -1};
    mad.wide.u32 d0, g, 16, extra; mad.lo.u32 r0, t, 0x01010101, 0x01010101; st.global.v4.u32 [d0], {r0, r0, r0, r0};";
const TILE: &str = ".shared .align 16 .b8 tile[1024]; .shared .align 8 .b64 gate;";

fn check_tile(body: &str, expected: impl Fn(u32) -> u32) {
    check(TILE, &format!("{START} {body}"), (2, 64), |_, thread| expected(thread));
}

fn word(thread: u32) -> u32 {
    (thread + 1) * 0x0101_0101
}

#[test]
fn a_short_copy_is_filled_with_zeros() {
    let read = "cp.async.wait_all; ld.shared.u32 x, [r8+4];";
    let sized = format!("rem.u32 r1, t, 9; cp.async.ca.shared.global [r8], [d0], 8, r1; {read}");
    check_tile(&sized, |t| (u64::from(word(t)) & ((1 << (8 * (t % 9).saturating_sub(4))) - 1)) as u32);
    let policy = "createpolicy.fractional.L2::evict_last.b64 d1, 1.0; setp.lt.u32 p0, t, 9; setp.lt.u32 p1, t, 50;";
    let ignored = format!("{policy} @p1 cp.async.cg.shared.global.L2::cache_hint [r8], [d0], 16, p0, d1; {read}");
    check_tile(&ignored, |t| [0, word(t), u32::MAX][usize::from(t >= 9) + usize::from(t >= 50)]);
}

#[test]
fn a_bulk_copy_reaches_global_memory() {
    let body =
        "st.shared.u32 [r8+12], t; fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [d0], [r8], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; ld.volatile.global.u32 x, [d0+12];";
    check_tile(body, |t| t);
}

#[test]
fn threads_that_drop_out_of_an_mbarrier_are_not_waited_for_again() {
    let wait = |name, parity| format!("{name}: mbarrier.test_wait.parity.b64 p1, [d1], {parity}; @!p1 bra {name};");
    let body = format!(
        "cvta.shared.u64 d1, gate; setp.eq.u32 p0, t, 0; @p0 mbarrier.init.b64 [d1], 64; bar.sync 0;
         setp.ge.u32 p0, t, 32; @p0 mbarrier.arrive_drop.b64 _, [d1]; @p0 bra done;
         mbarrier.arrive.b64 d2, [d1]; {} st.shared.u32 [r8], t; mbarrier.arrive.b64 d2, [d1]; {}
         xor.b32 r1, t, 31; mad.lo.u32 r1, r1, 16, r9; ld.shared.u32 x, [r1]; done:",
        wait("first", 0),
        wait("second", 1)
    );
    check_tile(&body, |t| if t < 32 { t ^ 31 } else { 0 });
}

/// Only sm_100 has these.
#[test]
fn pairs_of_floats() {
    let body = "cvt.rn.f32.u32 r0, t; mov.b32 r1, 0f3F000000; mov.b64 d0, {r0, r1}; mov.b64 d1, {r1, r0};
        fma.rn.f32x2 d2, d0, d0, d1; mov.b64 {r0, r1}, d2; div.rn.f32 x, r0, r1;";
    check_on(cpus(), "", body, (1, 64), |_, t| (((t * t) as f32 + 0.5) / (0.25 + t as f32)).to_bits());
}
