//! Threads that work together: barriers, warp collectives, atomics and spinning.

use crate::rig::*;
use kernweld_device::{Error, Work};

const TILE: &str = ".shared .align 4 .b8 tile[4096];";

/// Leaves in `x` the `x` of thread `r1`, with `barrier` between writing and reading.
fn exchange(barrier: &str) -> String {
    format!(
        "mov.u32 r8, tile; mad.lo.u32 r9, t, 4, r8; st.shared.u32 [r9], x; {barrier}
         mad.lo.u32 r9, r1, 4, r8; ld.shared.u32 x, [r9];"
    )
}

#[test]
fn every_thread_of_a_three_dimensional_launch_runs_once() {
    for rig in rigs() {
        let (kernel, count) = (rig.kernel("", "ld.global.u32 x, [mine]; add.u32 x, x, g;"), 5 * 3 * 2 * 7 * 4 * 3);
        let out = rig.buffer(&vec![1; count]);
        let shaped = kernweld_device::Launch { grid: [5, 3, 2], block: [7, 4, 3], ..launch(&kernel, 1, 1, [out, 0]) };
        rig.submit(Work::Kernel(shaped));
        assert_eq!(rig.read(out, count), (1..=count as u32).collect::<Vec<_>>());
    }
}

#[test]
fn barriers_in_a_loop() {
    let step = exchange("bar.sync 0;");
    let body = format!(
        "mov.u32 x, g; mov.u32 r0, 0; add.u32 r1, t, 1; rem.u32 r1, r1, 1000;
         again: {step} bar.sync 0; add.u32 r0, r0, 1; setp.lt.u32 p0, r0, 5; @p0 bra again;"
    );
    check(TILE, &body, (3, 1000), |block, thread| block * 1000 + (thread + 5) % 1000);
}

#[test]
fn a_seed_exposes_a_missing_barrier() {
    // In order, each thread finds what the one before it wrote.
    let body = format!("add.u32 x, t, 1; sub.u32 r1, t, 1; max.s32 r1, r1, 0; {}", exchange(""));
    let results = |rig: Rig| rig.run(&rig.kernel(TILE, &body), 1, 64).unwrap();
    assert_ne!(results(cpu(1, None)), results(cpu(1, Some(1))));
}

#[test]
fn threads_that_exit_count_as_arrived() {
    let body =
        format!("setp.ge.u32 p0, t, 40; @p0 ret; mov.u32 x, t; sub.u32 r1, 39, t; {}", exchange("barrier.sync 0;"));
    check(TILE, &body, (2, 128), |_, thread| 39u32.saturating_sub(thread));
}

#[test]
fn sub_blocks_use_named_barriers_while_others_wait_at_barrier_zero() {
    let step = exchange("bar.sync r2, 64;");
    let body = format!(
        "setp.ge.u32 p0, t, 960; @p0 bra join; shr.u32 r2, t, 6; add.u32 r2, r2, 1; xor.b32 r1, t, 63; mov.u32 x, t;
         mov.u32 r0, 0; again: {step} bar.sync r2, 64; add.u32 r0, r0, 1; setp.lt.u32 p1, r0, r2; @p1 bra again;
         join: xor.b32 r1, t, 512; {}",
        exchange("barrier.sync 0;")
    );
    let before = |thread: u32| if thread >= 960 { 0 } else { thread ^ (63 * ((thread / 64 + 1) % 2)) };
    check(TILE, &body, (2, 1024), |_, thread| before(thread ^ 512));
}

#[test]
fn a_producer_arrives_without_waiting() {
    let body = "mov.u32 r8, tile; mad.lo.u32 r9, lane, 4, r8; setp.ge.u32 p0, t, 32; @p0 bra consume;
        add.u32 r0, t, 7; st.shared.u32 [r9], r0; bar.arrive 3, 64; ret;
        consume: bar.sync 3, 64; ld.shared.u32 x, [r9];";
    check(TILE, body, (2, 64), |_, thread| if thread < 32 { 0 } else { thread - 25 });
}

#[test]
fn barriers_reduce() {
    let body =
        "setp.lt.u32 p0, t, 37; bar.red.popc.u32 x, 0, p0; bar.red.and.pred p1, 1, p0; bar.red.or.pred p2, 1, !p0;
        bar.red.and.pred p3, 0, p2; @p1 add.u32 x, x, 100; @p2 add.u32 x, x, 1000; @p3 add.u32 x, x, 10000;";
    check("", body, (2, 70), |_, _| 11037);
}

#[test]
fn shuffles() {
    let shuffle = |mode: &str, operands: &str, source: fn(u32) -> Option<u32>| {
        let body = format!("shfl.sync.{mode}.b32 x|p0, t, {operands}, -1; @p0 add.u32 x, x, 1000;");
        check("", &body, (1, 64), |_, thread| {
            source(thread % 32).map_or(thread, |lane| thread / 32 * 32 + lane + 1000)
        });
    };
    shuffle("up", "3, 0", |lane| lane.checked_sub(3));
    shuffle("up", "3, 0x1800", |lane| (lane % 8 >= 3).then(|| lane - 3));
    shuffle("down", "5, 31", |lane| (lane < 27).then_some(lane + 5));
    shuffle("down", "5, 0x101f", |lane| (lane % 16 < 11).then_some(lane + 5));
    shuffle("bfly", "9, 31", |lane| Some(lane ^ 9));
    shuffle("idx", "34, 0x1c1f", |lane| Some(lane / 4 * 4 + 2));
}

#[test]
fn the_halves_of_a_warp_collect_apart_and_then_together() {
    let body = "setp.lt.u32 p0, lane, 16; @p0 bra low; shfl.sync.idx.b32 x, t, 20, 31, 0xffff0000; bra join;
        low: shfl.sync.bfly.b32 x, t, 1, 31, 0xffff; bar.warp.sync 0xffff; shfl.sync.bfly.b32 x, x, 2, 31, 0xffff;
        join: shfl.sync.bfly.b32 x, x, 16, 31, -1;";
    check("", body, (1, 32), |_, thread| if thread < 16 { 20 } else { thread ^ 19 });
}

#[test]
fn votes_matches_and_reductions() {
    let of_warp = |body: &str, expected: fn(u32) -> u32| {
        let start = "and.b32 r0, lane, 3; setp.eq.u32 p0, r0, 1; setp.lt.u32 p1, lane, 32; sub.s32 r1, lane, 5;";
        check("", &format!("{start} {body}"), (1, 64), |_, thread| expected(thread % 32));
    };
    of_warp("vote.sync.ballot.b32 x, !p0, -1;", |_| 0xdddd_dddd);
    of_warp(
        "vote.sync.all.pred p2, p0, -1; vote.sync.all.pred p3, p1, -1; @p2 add.u32 x, x, 1; @p3 add.u32 x, x, 2;",
        |_| 2,
    );
    of_warp(
        "vote.sync.any.pred p2, p0, -1; vote.sync.any.pred p3, !p1, -1; @p2 add.u32 x, x, 1; @p3 add.u32 x, x, 2;",
        |_| 1,
    );
    of_warp(
        "vote.sync.uni.pred p2, p0, -1; vote.sync.uni.pred p3, !p1, -1; @p2 add.u32 x, x, 1; @p3 add.u32 x, x, 2;",
        |_| 2,
    );
    of_warp("mov.b64 d0, {7, r0}; match.any.sync.b64 x, d0, -1;", |lane| 0x1111_1111 << (lane % 4));
    of_warp("match.all.sync.b32 x|p2, r0, -1; @p2 add.u32 x, x, 1;", |_| 0);
    of_warp("match.all.sync.b32 x|p2, b, -1; @p2 sub.u32 x, x, 1;", |_| u32::MAX - 1);
    of_warp("redux.sync.add.u32 x, lane, -1;", |_| 496);
    of_warp("redux.sync.min.s32 x, r1, -1;", |_| -5i32 as u32);
    of_warp("redux.sync.max.u32 x, r1, -1;", |_| u32::MAX);
    of_warp("redux.sync.or.b32 x, r0, -1;", |_| 3);
    of_warp("@!p0 ret; activemask.b32 x;", |lane| if lane % 4 == 1 { 0x2222_2222 } else { 0 });
    of_warp("elect.sync _|p2, -1; vote.sync.ballot.b32 x, p2, -1; popc.b32 x, x;", |_| 1);
    of_warp("mov.u32 x, %lanemask_le;", |lane| u32::MAX >> (31 - lane));
    of_warp("mov.u32 x, %lanemask_gt;", |lane| u32::MAX << 1 << lane);
}

#[test]
fn a_last_warp_that_is_not_full_still_votes() {
    let body = "setp.lt.u32 p0, t, 99; vote.sync.ballot.b32 x, p0, -1;";
    check("", body, (1, 40), |_, thread| if thread < 32 { u32::MAX } else { 0xff });
}

#[test]
fn a_warp_takes_volatile_shared_accesses_in_step() {
    let step = |distance: u32| {
        format!("ld.volatile.shared.u32 r0, [r9+{}]; add.u32 x, x, r0; st.volatile.shared.u32 [r9], x;", 4 * distance)
    };
    let steps = [16, 8, 4, 2, 1].map(step).concat();
    let body = format!(
        "mov.u32 r9, tile; mad.lo.u32 r9, t, 4, r9; mov.u32 x, t; st.volatile.shared.u32 [r9], x; {steps}
         ld.volatile.shared.u32 x, [tile];"
    );
    check_on(cpus(), TILE, &body, (1, 32), |_, _| 496);
}

#[test]
fn lanes_that_skip_a_volatile_access_wait_for_the_rest_with_or_without_vectors() {
    let step = |distance: u32| {
        format!(
            "setp.lt.u32 p0, t, {distance}; @p0 bra past{distance};
             ld.volatile.u32 r0, [d0+-{}]; add.u32 x, x, r0; st.volatile.u32 [d0], x; past{distance}:",
            4 * distance
        )
    };
    let steps = [1, 2, 4, 8, 16].map(step).concat();
    for (memory, call) in [("mov.u64 d1, extra;", ""), ("cvta.shared.u64 d1, tile;", "call idle;")] {
        let body = format!(
            "{memory} {call} mad.wide.u32 d0, t, 4, d1; mov.u32 x, t; st.volatile.u32 [d0], x; {steps}
             ld.volatile.u32 x, [d1+124];"
        );
        let rigs = cpus().into_iter().chain([cpu_with(kernweld_cpu::Vectors::Off)]).collect();
        check_on(rigs, &format!("{TILE} .func idle() {{ ret; }}"), &body, (1, 32), |_, _| 496);
    }
}

#[test]
fn spinners_that_take_turns_do_not_hold_back_a_lane_that_is_ahead() {
    let body = "setp.eq.u32 p0, t, 31; @p0 bra ahead; and.b32 r0, t, 1; setp.eq.u32 p1, r0, 0; @p1 bra later;
        first: ld.volatile.u32 x, [extra]; setp.eq.u32 p1, x, 0; @p1 bra first; bra done;
        later: ld.volatile.u32 x, [extra]; setp.eq.u32 p1, x, 0; @p1 bra later; bra done;
        ahead: st.volatile.u32 [extra+4], 1; st.volatile.u32 [extra], 3; mov.u32 x, 3; done:";
    check("", body, (1, 32), |_, _| 3);
}

#[test]
fn atomics_and_locks_lose_no_update() {
    let body = "red.global.add.u32 [out], 1; red.global.add.f32 [out+4], 1.0;
        setp.ge.u32 p0, t, 2; @p0 ret;
        lock: atom.acquire.gpu.cas.b32 r0, [out+12], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra lock;
        ld.volatile.u32 r1, [out+8]; mov.u32 r2, %lanemask_eq; bar.warp.sync r2;
        add.u32 r1, r1, 1; st.volatile.u32 [out+8], r1;
        st.release.gpu.u32 [out+12], 0; ret;";
    for rig in rigs() {
        let totals = rig.run(&rig.kernel("", body), 200, 128).unwrap();
        assert_eq!(totals[..3], [25600, 25600f32.to_bits(), 400]);
    }
}

#[test]
fn a_thread_spins_until_a_later_one_writes() {
    let body = "mad.wide.u32 d0, t, 4, extra; setp.eq.u32 p0, t, 95; @p0 bra last;
        spin: ld.volatile.global.u32 x, [d0+4]; setp.eq.u32 p1, x, 0; @p1 bra spin;
        last: add.u32 x, x, 1; st.volatile.global.u32 [d0], x;";
    check("", body, (1, 96), |_, thread| 96 - thread);
}

const GRID_BARRIER: &str = "setp.ne.u32 p0, t, 0; @p0 bra wait; red.global.add.u32 [extra], 1; mov.u32 r1, %nctaid.x;
    spin: ld.acquire.gpu.u32 x, [extra]; setp.lt.u32 p1, x, r1; @p1 bra spin;
    wait: barrier.sync 0; ld.acquire.gpu.u32 x, [extra];";

#[test]
fn blocks_wait_for_blocks_that_have_not_started() {
    check("", GRID_BARRIER, (100, 64), |_, _| 100);
}

#[test]
fn a_cooperative_launch_runs_all_at_once_or_is_refused() {
    let rig = cpu(1, None);
    let out = rig.buffer(&[0; 1024]);
    let mut cooperative = launch(&rig.kernel("", GRID_BARRIER), 1024, 1, [out, rig.buffer(&[0])]);
    cooperative.attributes.cooperative = true;
    rig.submit(Work::Kernel(cooperative.clone()));
    assert_eq!(rig.read(out, 1024), [1024; 1024]);
    cooperative.grid[0] += 1;
    let refusal =
        rig.device.prebuild(vec![command(Work::Kernel(cooperative), &[], 0)], std::sync::Arc::new(|_| String::new()));
    assert!(matches!(refusal, Err(Error::Unsupported(why)) if why.contains("at most 1024")));
}

#[test]
fn time_passes() {
    let body = "mov.u64 d0, %globaltimer; mov.u64 d2, %clock64;
        again: nanosleep.u32 100000; mov.u64 d1, %globaltimer; sub.u64 d1, d1, d0; setp.lt.u64 p0, d1, 2000000; @p0 bra again;
        mov.u64 d3, %clock64; setp.gt.u64 p1, d3, d2; selp.u32 x, 1, 0, p1;";
    check("", body, (8, 64), |_, _| 1);
}
