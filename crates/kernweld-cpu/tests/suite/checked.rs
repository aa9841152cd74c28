//! What a checked device finds, and what it lets pass.

use crate::rig::*;
use kernweld_check::{Checker, Finding, FindingKind, FindingKind::*};
use kernweld_device::*;
use kernweld_graph::FlatNode;
use std::sync::Arc;

const TILE: &str = ".shared .align 16 .b8 tile[512]; .shared .u32 flag; .extern .shared .align 16 .b8 dynamic[];
    .global .u32 pair[2]; .global .u32 next; .const .u32 table[2];
    .extern .func (.param .b64 at) malloc(.param .b64 bytes); .extern .func free(.param .b64 at);";
/// `r8` is the address of the thread's word of the tile.
const START: &str = "mov.u32 r9, tile; mad.lo.u32 r8, t, 4, r9;";

fn checked(workers: usize, seed: Option<u64>) -> (Rig, Arc<Checker>) {
    let checker = Checker::new(None);
    (
        Rig::new(
            kernweld_cpu::open_checked(kernweld_cpu::Config { workers, seed, ..Default::default() }, checker.clone())
                .unwrap(),
        ),
        checker,
    )
}

/// In any order of threads, 3 blocks of 128 give exactly these kinds of finding. A race may also read what is unwritten.
#[track_caller]
fn check(body: &str, expected: &[FindingKind]) {
    for (workers, seed) in [(1, None), (2, Some(1)), (1, Some(2))] {
        let (rig, checker) = checked(workers, seed);
        let _ = rig.run(&rig.kernel(TILE, &format!("{START} {body}")), 3, 128);
        let findings = checker.take_findings();
        let mut kinds: Vec<_> = findings.iter().map(|finding| finding.kind).collect();
        kinds.retain(|&kind| kind != UninitialisedRead || !expected.contains(&SharedRace));
        kinds.dedup();
        assert_eq!(kinds, expected, "{body}\n{findings:#?}");
    }
}

/// Each thread writes its word of the tile and, after `between`, reads that of thread `t ^ partner`.
fn exchange(between: &str, partner: u32) -> String {
    format!(
        "st.shared.u32 [r8], t; {between} xor.b32 r0, t, {partner}; mad.lo.u32 r0, r0, 4, r9; ld.shared.u32 x, [r0];"
    )
}

#[test]
fn a_barrier_orders_only_the_threads_that_meet_at_it() {
    let halves = "and.b32 r1, lane, 16; shl.b32 r1, 0xffff, r1; bar.warp.sync r1;";
    let pairs = "shr.u32 r1, t, 6; bar.sync r1, 64;";
    for (between, near, far) in [("", 0, 1), (halves, 15, 16), ("bar.warp.sync -1;", 31, 32), (pairs, 63, 64)] {
        check(&exchange(between, near), &[]);
        check(&exchange(between, far), &[SharedRace]);
    }
    check(&exchange("bar.sync 0;", 127), &[]);
    // Warps 0 and 3 never meet, but 1 meets one and then the other.
    let relay = format!("{pairs} shr.u32 r1, t, 5; and.b32 r1, r1, 1; add.u32 r1, r1, 2; bar.sync r1, 64;");
    check(&exchange(&relay, 127), &[]);
}

#[test]
fn a_write_must_also_wait_for_reads() {
    let read = exchange("bar.sync 0;", 64);
    check(&format!("{read} st.shared.u32 [r8], x;"), &[SharedRace]);
    check(&format!("{read} bar.sync 0; st.shared.u32 [r8], x;"), &[]);
    // Everyone reads the flag, and the writer waits only for its own warp.
    let broadcast =
        "st.shared.u32 [flag], 1; bar.sync 0; ld.shared.u32 x, [flag]; bar.warp.sync -1; setp.eq.u32 p0, t, 127;";
    check(&format!("{broadcast} @p0 st.shared.u32 [flag], 2;"), &[SharedRace]);
}

#[test]
fn reads_of_a_finished_tile_are_checked_like_any_other() {
    let fill = "st.shared.u32 [r8], t; bar.sync 0;";
    let wide = "and.b32 r0, t, 31; mad.lo.u32 r0, r0, 16, r9; ld.shared.v4.u32 {x, r1, r2, r3}, [r0];";
    let last_writes = "setp.eq.u32 p0, t, 127; @p0 st.shared.u32 [tile + 12], 999;";
    check(&format!("{fill} {wide}"), &[]);
    check(&format!("{fill} {wide} {last_writes}"), &[SharedRace]);
    check(&format!("{fill} {wide} bar.sync 0; {last_writes}"), &[]);
    check(&format!("{fill} ld.shared.u32 x, [r8 + 4];"), &[OutOfBounds]);
    check(&format!("{fill} shr.u32 r0, t, 1; mad.lo.u32 r0, r0, 4, r9; ld.shared.u32 x, [r0 + 2];"), &[Misaligned]);
    let gap = "mad.lo.u32 r0, b, 128, t; setp.ne.u32 p0, r0, 300; @p0 st.shared.u32 [r8], t; bar.sync 0;";
    check(&format!("{gap} ld.shared.u32 x, [r8];"), &[UninitialisedRead]);
}

#[test]
fn arriving_publishes_and_does_not_acquire() {
    let meet = "setp.lt.u32 p0, t, 64; st.shared.u32 [r8], t; @p0 bar.arrive 1, 128; @!p0 bar.sync 1, 128;
        xor.b32 r0, t, 64; mad.lo.u32 r0, r0, 4, r9;";
    check(&format!("{meet} @!p0 ld.shared.u32 x, [r0];"), &[]);
    check(&format!("{meet} @p0 ld.shared.u32 x, [r0];"), &[SharedRace]);
}

#[test]
fn bytes_atomics_and_equal_values_do_not_race() {
    check("add.u32 r0, r9, t; st.shared.u8 [r0], t;", &[]);
    check("st.shared.u32 [flag], 0; bar.sync 0; atom.shared.add.u32 x, [flag], 1;", &[]);
    check("st.shared.u32 [flag], t;", &[SharedRace]);
    check("cvta.shared.u64 d0, flag; st.u32 [d0], t;", &[SharedRace]);
    check("st.shared.u32 [flag], 0; bar.sync 0; red.shared.add.u32 [flag], 1; ld.shared.u32 x, [flag];", &[SharedRace]);
}

#[test]
fn shared_memory_is_unwritten_in_each_block() {
    check("setp.eq.u32 p0, b, 0; @p0 st.shared.u32 [r8], t; ld.shared.u32 x, [r8];", &[UninitialisedRead]);
    check("red.shared.add.u32 [flag], 1;", &[UninitialisedRead]);
}

#[test]
fn bounds_of_every_kind_of_memory() {
    check(
        "st.shared.u32 [dynamic+4092], 0; ld.global.u32 x, [pair+4]; ld.const.u32 x, [table+4]; ld.u32 x, [extra+16380];",
        &[],
    );
    check(
        ".local .u32 own; cvta.local.u64 d0, own; st.u32 [d0], t; cvta.param.u64 d0, out_param; ld.u32 x, [d0];",
        &[],
    );
    for access in [
        "st.shared.u32 [dynamic+4096], 0;",
        "st.shared.u32 [flag], 0; st.shared.u32 [r8+4], 0;",
        "st.shared.u32 [r8+-4], 0;",
        "st.global.u32 [pair+8], 0;",
        "ld.const.u32 x, [table+8];",
        "ld.u32 x, [extra+16384];",
        "red.add.u32 [extra+-4], 1;",
        "mov.u64 d0, 0; st.u32 [d0], 0;",
        "mov.u64 d0, -4; st.u64 [d0], 0;",
        "again: add.u64 extra, extra, 4; ld.u32 x, [extra]; bra again;",
    ] {
        check(access, &[OutOfBounds]);
    }
    check("ld.v2.u32 {x, r0}, [extra+4];", &[Misaligned]);
    check("st.shared.u32 [tile+2], 0;", &[Misaligned]);
}

#[test]
fn only_the_threads_that_stray_are_stopped() {
    // Threads from 40 on lie past the end of `extra`, or of the tile.
    let global = "mad.wide.u32 d0, t, 4, extra; add.u64 d0, d0, 16224; add.u32 r0, t, 1;";
    for access in [
        format!("{global} st.global.u32 [d0], r0; ld.global.u32 x, [d0];"),
        format!("{global} st.u8 [d0], r0; ld.u8 x, [d0];"),
        format!("{global} st.u32 [d0], r0; atom.add.u32 x, [d0], 1;"),
        "add.u32 r0, t, 1; st.shared.u32 [r8+352], r0; ld.shared.u32 x, [r8+352];".into(),
    ] {
        for seed in [None, Some(1)] {
            let (rig, checker) = checked(1, seed);
            let got = rig.run(&rig.kernel(TILE, &format!("{START} {access}")), 1, 64).unwrap();
            assert_eq!(got, Vec::from_iter((0..64).map(|t| if t < 40 { t + 1 } else { 0 })), "{access}");
            assert_eq!(Vec::from_iter(checker.take_findings().iter().map(|finding| finding.kind)), [OutOfBounds]);
        }
    }
}

#[test]
fn whole_warps_may_diverge_at_a_barrier() {
    for (rest, expected) in
        [("", &[DivergentBarrier][..]), ("@!p0 bar.sync 0;", &[DivergentBarrier]), ("@!p0 ret;", &[])]
    {
        let (rig, checker) = checked(1, None);
        let kernel = rig.kernel("", &format!("mov.u32 r0, %tid.y; setp.eq.u32 p0, r0, 1; @p0 bar.sync 0; {rest}"));
        let out = rig.buffer(&[0; 96]);
        rig.submit(Work::Kernel(Launch { block: [32, 3, 1], ..launch(&kernel, 1, 1, [out, 0]) }));
        rig.queue.synchronize().unwrap();
        assert_eq!(Vec::from_iter(checker.take_findings().iter().map(|finding| finding.kind)), expected, "{rest}");
    }
}

#[test]
fn what_a_kernel_allocates_is_checked_too() {
    let with = |rest: &str| format!("call (d0), malloc, (8); st.u16 [d0], 1; {rest}");
    check(&with("ld.u32 x, [d0]; call free, (d0);"), &[]);
    check(&with("ld.v2.u32 {x, r0}, [d0];"), &[UninitialisedRead]);
    check(&with("st.u32 [d0+8], 0;"), &[OutOfBounds]);
    check(&with("call free, (d0); ld.u16 x, [d0];"), &[UseAfterFree]);
}

#[test]
fn divergent_barriers() {
    check("setp.lt.u32 p0, t, 40; @p0 bar.sync 0;", &[DivergentBarrier]);
    check("setp.lt.u32 p0, t, 64; @p0 bar.sync 0; @!p0 bar.sync 0;", &[DivergentBarrier]);
    check("shr.u32 r0, t, 6; bar.sync r0, 128;", &[DivergentBarrier]);
    check("setp.lt.u32 p0, t, 64; @p0 barrier.sync 0; @!p0 barrier.sync 0;", &[]);
    check("setp.ge.u32 p0, t, 40; @p0 ret; bar.sync 0;", &[]);
    let leaves_early =
        "again: st.global.u32 [mine], x; add.u32 x, x, 32; setp.gt.u32 p0, x, t; @p0 ret; bar.sync 0; bra again;";
    check(leaves_early, &[]);
    check(&leaves_early.replace("bar.sync", "st.shared.u32 [r8], x; bar.sync"), &[]);
}

#[test]
fn copies_carry_which_bytes_are_written() {
    let (rig, checker) = checked(1, None);
    let [from, to] = [(); 2].map(|()| rig.device.allocate(256, MemoryKind::Device).unwrap());
    rig.submit(copy(from + 70, rig.buffer(&[0; 25]), 100));
    rig.submit(copy(to + 3, from + 41, 200));
    let is_written = |offset| {
        let kernel = rig
            .load(&module("", "ld.u8 x, [extra];").replace("test", &format!("at{offset}")))
            .kernel(&format!("at{offset}"));
        rig.submit(Work::Kernel(launch(&kernel.unwrap(), 1, 1, [rig.buffer(&[0]), to + offset])));
        rig.queue.synchronize().unwrap();
        checker.take_findings().is_empty()
    };
    assert_eq!([31, 32, 63, 64, 131, 132].map(is_written), [false, true, true, true, true, false]);
    rig.read(to + 132, 4);
    assert_eq!(checker.take_findings()[0].kind, UninitialisedRead);
}

/// Threads touch `stride` bytes apart, from `first`.
#[derive(Clone, Copy, Debug)]
struct Touch {
    kind: usize,
    first: u64,
    stride: u64,
}

const TOUCHES: [&str; 3] = ["ld.u32 x, [d0];", "st.u32 [d0], t;", "red.add.u32 [d0], 1;"];
const THREADS: u64 = 12;

impl Touch {
    fn thread_at(self, offset: u64) -> Option<u64> {
        (0..THREADS).find(|thread| self.first + thread * self.stride == offset)
    }

    fn conflicts_with(self, other: Touch) -> bool {
        let overlap = (0..THREADS).any(|thread| other.thread_at(self.first + thread * self.stride).is_some());
        overlap && (self.kind != other.kind || self.kind == 1)
    }
}

#[test]
fn races_are_reported_exactly_when_a_model_has_one() {
    let address = "cvt.u32.u64 r0, extra; mad.wide.u32 d0, g, r0, out;";
    let (mut random, mut racy) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..100 {
        let (rig, checker) = checked(2, Some(round).filter(|round| round % 2 == 0));
        let kernels = TOUCHES.map(|touch| rig.kernel("", &format!("{address} {touch} ret;")));
        let data = rig.buffer(&[0; 1024]);
        let (mut graph, mut commands, mut nodes) = (FlatGraph::default(), Vec::new(), Vec::<(Touch, u32)>::new());
        for node in 0..6 {
            let touch = Touch { kind: random.usize(..3), first: 4 * random.u64(..200), stride: 4 * random.u64(1..6) };
            let after: Vec<_> = (0..node).filter(|_| random.u8(..3) == 0).collect();
            nodes.push((touch, after.iter().fold(0, |all, &from| all | 1 << from | nodes[from as usize].1)));
            let work = Work::Kernel(launch(&kernels[touch.kind], 3, 4, [data + touch.first, touch.stride]));
            commands.push(command(work, &after, node));
            graph.push(FlatNode::Opaque, after);
        }
        let namer: Namer = Arc::new(|nodes| format!("{nodes:?}"));
        rig.queue.enter_graph(&graph, &namer);
        rig.replay(&rig.device.prebuild(commands, namer.clone()).unwrap());
        rig.queue.leave_graph(&namer).and_then(|()| rig.queue.synchronize()).unwrap();

        let races = |a: usize, b: usize| a < b && nodes[b].1 >> a & 1 == 0 && nodes[a].0.conflicts_with(nodes[b].0);
        let findings = checker.take_findings();
        assert_eq!(findings.is_empty(), !(0..36).any(|pair| races(pair / 6, pair % 6)), "{nodes:?}");
        racy += u32::from(!findings.is_empty());
        for Finding { places, bytes, .. } in findings {
            let [a, b] = [0, 1].map(|side| {
                let node: usize = places[side].node.as_ref().unwrap()[1..2].parse().unwrap();
                let thread = places[side].block.unwrap()[0] * 4 + places[side].thread.unwrap()[0];
                assert_eq!(nodes[node].0.thread_at(bytes.as_ref().unwrap().start - data), Some(thread.into()));
                node
            });
            assert!(races(a.min(b), a.max(b)));
        }
    }
    assert!((20..80).contains(&racy), "{racy} of the graphs have a race, which tests too little");
}

#[test]
fn each_round_of_a_loop_is_checked_by_itself() {
    for (shift, races) in [(1, false), (0, true)] {
        let (rig, checker) = checked(2, None);
        let (left, data) = (rig.buffer(&[3]), rig.buffer(&[0; 8]));
        // One writes the word that the count names. The other writes the same word in the second round, or the one that
        // was written in the round before.
        let write = |guard: &str, shift| {
            let body = format!(
                "ld.u32 r0, [extra]; setp.eq.u32 p0, r0, 2; mad.wide.u32 d0, r0, 4, out; {guard} st.u32 [d0+{shift}], t; ret;"
            );
            Work::Kernel(launch(&rig.kernel("", &body), 1, 1, [data, left]))
        };
        let count = Work::Kernel(launch(&rig.kernel("", "ld.u32 x, [mine]; sub.u32 x, x, 1;"), 1, 1, [left, 0]));
        let (mut graph, mut commands) = (FlatGraph::default(), Vec::new());
        for (work, after) in [(write("", 0), &[][..]), (write("@p0", 4 * shift), &[]), (count, &[0, 1])] {
            commands.push(command(work, after, graph.push(FlatNode::Opaque, after.iter().copied())));
        }
        let namer: Namer = Arc::new(|nodes| format!("{nodes:?}"));
        let body = Conditional {
            condition: Condition { address: left, repeats: true },
            body: vec![Stage::Commands(commands)],
        };
        rig.queue.enter_graph(&graph, &namer);
        rig.replay(&rig.device.prebuild_conditional(body, namer.clone()).unwrap());
        rig.queue.leave_graph(&namer).and_then(|()| rig.queue.synchronize()).unwrap();
        let found: Vec<_> = checker.take_findings().into_iter().map(|finding| finding.bytes).collect();
        assert_eq!(found, Vec::from_iter(races.then_some(Some(data + 8..data + 12))));
    }
}
