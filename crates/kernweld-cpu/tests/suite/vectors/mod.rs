//! Warps that run in vectors give the bytes that threads give one at a time.
//!
//! `KERNWELD_TEST_SEEDS=100..5000` tries other seeds.

mod kernels;

use crate::rig::*;
use kernels::{DECLARATIONS, OWN_WORDS, TABLE_WORDS, Writer};
use kernweld_cpu::Vectors;
use kernweld_device::*;

const BLOCKS: [Dim3; 14] = [
    [1, 1, 1],
    [7, 1, 1],
    [32, 1, 1],
    [33, 1, 1],
    [64, 1, 1],
    [100, 1, 1],
    [256, 1, 1],
    [1024, 1, 1],
    [16, 16, 1],
    [32, 3, 1],
    [8, 4, 3],
    [5, 7, 2],
    [48, 2, 1],
    [1, 40, 1],
];
const WIDTHS: [Vectors; 3] = [Vectors::Widest, Vectors::Avx2, Vectors::Portable];
const GRIDS: [Dim3; 4] = [[1, 1, 1], [3, 1, 1], [2, 2, 2], [37, 1, 1]];

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("KERNWELD_TEST_SEEDS") else { return 0..usual };
    let (start, end) = range.split_once("..").expect("KERNWELD_TEST_SEEDS is a range, such as 0..100");
    start.parse().unwrap()..end.parse().unwrap()
}

/// All the memory that a kernel leaves, and why it ran one thread at a time if it did.
fn outcome(rig: &Rig, body: &str, grid: Dim3, block: Dim3, table: &[u32]) -> (Vec<u32>, Option<String>) {
    let threads = grid.iter().chain(&block).product::<u32>() as usize;
    let own = 2 * TABLE_WORDS + OWN_WORDS * threads.next_multiple_of(16);
    let mut words = table.to_vec();
    words.resize(own + threads, 0);
    let memory = rig.buffer(&words);
    let launch =
        Launch { grid, block, ..launch(&rig.kernel(DECLARATIONS, body), 1, 1, [memory + 4 * own as u64, memory]) };
    let why = kernweld_cpu::why_scalar(&launch);
    rig.submit(Work::Kernel(launch));
    let after = rig.read(memory, words.len());
    // SAFETY: the launch has finished.
    unsafe { rig.device.free(memory, 4 * words.len() as u64, MemoryKind::Device) }.unwrap();
    (after, why)
}

/// Drops the lines of a kernel without which it still fails. Those that reach memory or steer the threads stay.
fn shrunk(text: &str, fails: impl Fn(&str) -> bool) -> String {
    let mut lines: Vec<_> = text.lines().collect();
    for at in (0..lines.len()).rev() {
        let line = lines.remove(at);
        if [":", "r8", "d5", "r13", "r15", "p5", "bar", ".reg"].iter().any(|it| line.contains(it))
            || !fails(&lines.join("\n"))
        {
            lines.insert(at, line);
        }
    }
    lines.join("\n")
}

#[test]
fn random_kernels_give_the_same_bytes() {
    let (scalar, others) = (cpu_with(Vectors::Off), WIDTHS.map(cpu_with));
    for seed in seeds(150) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (grid, block) = (GRIDS[random.usize(..GRIDS.len())], BLOCKS[random.usize(..BLOCKS.len())]);
        let table = kernels::table(random);
        let kernel = Writer::new(random, grid.iter().product(), block.iter().product());
        let run = |rig, text: &str| outcome(rig, text, grid, block, &table);
        let (expected, why) = run(&scalar, &kernel.text);
        assert!(why.is_some());
        // Cranelift is slow to compile so many small vectors.
        for rig in &others[..if seed % 3 == 0 { 3 } else { 2 }] {
            let (got, why) = run(rig, &kernel.text);
            assert!(why.is_none() || kernel.may_stay_scalar, "seed {seed}: {why:?}");
            if got != expected {
                let text = shrunk(&kernel.text, |text| run(rig, text).0 != run(&scalar, text).0);
                let pairs = run(rig, &text).0.into_iter().zip(run(&scalar, &text).0).enumerate();
                let wrong: Vec<_> = pairs.filter(|(_, (got, expected))| got != expected).take(4).collect();
                panic!("seed {seed}, {grid:?} blocks of {block:?}: (word, (got, expected)) is {wrong:x?} in\n{text}");
            }
        }
    }
}

#[test]
fn checking_a_warp_at_a_time_finds_the_same() {
    let run = |vectors, text: &str, grid, block, table: &[u32]| {
        let checker = kernweld_check::Checker::new(None);
        let config = kernweld_cpu::Config { workers: 2, vectors, ..Default::default() };
        let rig = Rig::new(kernweld_cpu::open_checked(config, checker.clone()).unwrap());
        let (memory, why) = outcome(&rig, text, grid, block, table);
        let mut kinds: Vec<_> = checker.take_findings().iter().map(|finding| finding.kind.to_string()).collect();
        kinds.sort();
        kinds.dedup();
        (memory, kinds, why)
    };
    for seed in seeds(40) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (grid, block) = (GRIDS[random.usize(..GRIDS.len())], BLOCKS[random.usize(..BLOCKS.len())]);
        let table = kernels::table(random);
        let kernel = Writer::new(random, grid.iter().product(), block.iter().product());
        let width = [Vectors::Portable, Vectors::Widest, Vectors::Avx2, Vectors::Widest][seed as usize % 4];
        let [expected, got] = [Vectors::Off, width].map(|it| run(it, &kernel.text, grid, block, &table));
        assert!(got.2.is_none() || kernel.may_stay_scalar, "seed {seed}: {:?}", got.2);
        assert_eq!(got.1, expected.1, "seed {seed}, blocks of {block:?}: {}", kernel.text);
        assert!(got.0 == expected.0, "seed {seed}: the bytes differ");
    }
}

#[test]
fn lanes_that_do_not_run_touch_no_memory() {
    const PAGE: usize = 64 << 10;
    // SAFETY: a new mapping, never freed, of which only the middle is opened.
    let start = unsafe {
        let all = libc::mmap(std::ptr::null_mut(), 3 * PAGE, 0, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        assert_eq!(libc::mprotect(all.add(PAGE), PAGE, libc::PROT_READ | libc::PROT_WRITE), 0);
        all.add(PAGE) as u64
    };
    for (ty, register, bytes) in [("u8", "h0", 1), ("u16", "h0", 2), ("u32", "x", 4), ("u64", "d1", 8)] {
        for (rig, step) in WIDTHS.into_iter().flat_map(|it| [1, -1, 3, 9].map(|step| (cpu_with(it), step))) {
            // The last of 37 threads is at an end of the page.
            let last = if step > 0 { start + PAGE as u64 - bytes } else { start };
            let (stride, out) = (step * bytes as i64, rig.buffer(&[0; 64]));
            let run = |guard: &str, threads| {
                let body = format!(
                    "setp.ge.u32 p0, t, 37; mad.wide.s32 d0, t, {stride}, extra; {guard}
                     ld.global.{ty} {register}, [d0]; st.global.{ty} [d0], {register};"
                );
                let launch = launch(&rig.kernel("", &body), 1, threads, [out, last.wrapping_add_signed(-36 * stride)]);
                assert_eq!(kernweld_cpu::why_scalar(&launch), None);
                rig.submit(Work::Kernel(launch));
                rig.queue.synchronize()
            };
            run("", 37).unwrap();
            run("@p0 ret;", 64).unwrap();
            assert!(matches!(run("", 38), Err(Error::Fault(Fault { kind: FaultKind::IllegalAddress, .. }))));
        }
    }
}

#[test]
fn guarded_accesses_give_the_same_for_whole_parted_and_empty_warps() {
    let body = "mov.u32 x, 5; sub.u32 r0, g, 3; setp.ge.u32 p0, r0, 70; @p0 bra after;
                mad.wide.u32 d0, g, 4, extra; ld.u32 r0, [d0+-4]; ld.u32 r1, [d0]; ld.u32 x, [d0+4];
                mad.lo.u32 x, r0, r1, x; st.u32 [d0+512], x;
                after: add.u32 x, x, 1;";
    let made = |thread: u32| (3..73).contains(&thread).then(|| (thread - 1) * thread + thread + 1);
    for rig in WIDTHS.map(cpu_with) {
        let (out, table) = (rig.buffer(&[0; 128]), rig.buffer(&Vec::from_iter(0..256)));
        let launch = launch(&rig.kernel("", body), 2, 64, [out, table]);
        assert_eq!(kernweld_cpu::why_scalar(&launch), None);
        rig.submit(Work::Kernel(launch));
        assert!(rig.read(out, 128).into_iter().eq((0..128).map(|thread| made(thread).unwrap_or(5) + 1)));
        assert!(rig.read(table + 512, 128).into_iter().eq((0..128).map(|thread| made(thread).unwrap_or(128 + thread))));
    }
}

#[test]
fn what_lanes_cannot_do_in_step_runs_a_thread_at_a_time() {
    let rig = cpu_with(Vectors::Widest);
    let cases = [
        ("setp.lt.u32 p0, t, 7; @p0 bra on; barrier.sync 0; bra end; on: barrier.sync 0; end:", "barrier in parts"),
        (
            "setp.lt.u32 p0, t, 7; @p0 bra on; bar.warp.sync -1; bra end; on: bar.warp.sync -1; end:",
            "collectives in parts",
        ),
        ("bar.sync 1, 64;", "counted barrier"),
        (
            "st.volatile.u32 [extra], 1; spin: ld.volatile.u32 r0, [extra]; setp.eq.u32 p0, r0, 0; @p0 bra spin;",
            "wait for",
        ),
        (
            "setp.lt.u32 p0, t, 7; @p0 bra in; top: add.u32 x, x, 1; in: setp.lt.u32 p0, x, 3; @p0 bra top;",
            "two ways in",
        ),
    ];
    for (body, words) in cases {
        let kernel = rig.kernel("", &format!("{body} mov.u32 x, g;"));
        let why = kernweld_cpu::why_scalar(&launch(&kernel, 2, 64, [0, 0])).unwrap();
        assert!(why.contains(words), "{why}");
        assert!(rig.run(&kernel, 2, 64).unwrap().into_iter().eq(0..128));
    }
}

#[test]
fn a_kernel_runs_with_any_number_of_shapes() {
    let rig = cpu_with(Vectors::Widest);
    let kernel = rig.kernel("", "bar.sync 0; mov.u32 x, g;");
    for threads in 1..=70 {
        assert!(rig.run(&kernel, 3, threads).unwrap().into_iter().eq(0..3 * threads));
        assert_eq!(kernweld_cpu::why_scalar(&launch(&kernel, 3, threads, [0, 0])).is_some(), threads > 64);
    }
}

#[test]
fn blocks_of_several_rows_run_each_thread_once() {
    let body = "ld.global.u32 x, [mine]; add.u32 x, x, g; add.u32 x, x, 1;";
    for rig in WIDTHS.map(cpu_with) {
        for (grid, block) in [([7, 5, 3], [32, 4, 1]), ([1, 70, 1], [16, 16, 1]), ([131, 1, 2], [8, 4, 3])] {
            let threads: u32 = grid.iter().chain(&block).product();
            let (memory, why) = outcome(&rig, body, grid, block, &[]);
            assert_eq!(why, None);
            assert!(memory[memory.len() - threads as usize..].iter().copied().eq(1..=threads), "{grid:?} of {block:?}");
        }
    }
}

#[test]
fn approximate_instructions_are_nearly_exact_and_alike_at_every_width() {
    let exact = [f64::sin, f64::cos, f64::log2, f64::exp2, f64::tanh];
    let random = &mut fastrand::Rng::with_seed(1);
    let edges = [0.0, 1.0, 0.5, 4096.0, 127.99, 128.0, 149.0, 150.0, 1e-40, 1e30, f32::INFINITY, f32::NAN];
    let mut inputs: Vec<_> = edges.iter().flat_map(|&x| [[x; 32], [-x; 32]]).flatten().collect();
    for size in [1e-6, 1.0, 4.0, 160.0, 4096.0] {
        inputs.extend((0..4096).map(|at| size * (random.f32() - if at < 2048 { 0.0 } else { 1.0 })));
    }
    inputs.extend((0..4096).map(|_| f32::from_bits(random.u32(..))));
    let words: Vec<_> = inputs.iter().map(|x| x.to_bits()).collect();
    for (opcode, exact) in ["sin", "cos", "lg2", "ex2", "tanh"].into_iter().zip(exact) {
        let run = |vectors| {
            let rig = cpu_with(vectors);
            let kernel = rig.kernel("", &format!("ld.global.u32 x, [mine]; {opcode}.approx.f32 x, x;"));
            let memory = rig.buffer(&words);
            rig.submit(Work::Kernel(launch(&kernel, words.len() as u32 / 32, 32, [memory, 0])));
            rig.read(memory, words.len())
        };
        let results = run(Vectors::Off);
        assert!(WIDTHS.iter().all(|&width| run(width) == results), "{opcode}");
        for (&x, got) in inputs.iter().zip(results.into_iter().map(f32::from_bits)) {
            let expected = exact(x.into()) as f32;
            let is_close = got.to_bits().abs_diff(expected.to_bits()) <= 1 || got.is_nan() && expected.is_nan();
            let is_near_a_root = matches!(opcode, "sin" | "cos") && x.abs() > 1.0 && (got - expected).abs() < 1e-11;
            assert!(is_close || is_near_a_root || x.is_subnormal(), "{opcode} of {x:e} is {expected:e}, not {got:e}");
        }
    }
}

#[test]
fn loops_that_leave_most_lanes_idle_run_a_thread_at_a_time_until_their_data_changes() {
    // The first so many lanes of each warp go round 20,000 times, and the others once.
    let body = "ld.u32 r0, [extra]; and.b32 r1, t, 31; setp.lt.u32 p0, r1, r0; selp.u32 r1, 20000, 1, p0; mov.u32 x, g;
                top: add.u32 x, x, 3; sub.u32 r1, r1, 1; setp.ne.u32 p0, r1, 0; @p0 bra top;";
    // Here the last lane skips the loop, and so already waits where the others come out.
    let skipped = body.replace("top:", "setp.eq.u32 p1, t, 31; @p1 add.u32 x, x, 3; @p1 bra after; top:") + "after:";
    for (rig, body) in WIDTHS.map(cpu_with).into_iter().zip([body, &skipped, body]) {
        let kernel = rig.kernel("", body);
        for (busy, blocks, goes_scalar) in [(31, 4, false), (1, 4, true), (31, 90, false)] {
            let (out, threads) = (rig.buffer(&[0; 90 * 32]), 32 * blocks);
            let launch = launch(&kernel, blocks, 32, [out, rig.buffer(&[busy])]);
            rig.submit(Work::Kernel(launch.clone()));
            let expected = (0..threads).map(|thread| thread + if thread % 32 < busy { 60000 } else { 3 });
            assert!(rig.read(out, threads as usize).into_iter().eq(expected));
            assert_eq!(kernweld_cpu::why_scalar(&launch).is_some(), goes_scalar, "{busy} lanes");
        }
    }
}
