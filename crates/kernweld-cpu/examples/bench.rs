//! Measures the CPU device alone, on one worker: `cargo run --release -p kernweld-cpu --example bench`.

use kernweld_device::*;
use std::sync::Arc;

const THREADS: u32 = 256;
const REPEATS: u32 = 100;

/// The process's processor time for `run`, in nanoseconds, which other programs disturb less than the wall clock.
fn nanos(run: impl FnOnce()) -> f64 {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only writes `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    };
    let start = now();
    run();
    now() - start
}

fn load(device: &dyn Device, body: &str) -> Arc<dyn Module> {
    let text = format!(
        ".version 7.8\n.target sm_70\n.address_size 64
        .entry bench(.param .u64 data) {{
            .reg .b32 t, x, y; .reg .b64 at; .reg .pred p;
            mov.u32 t, %tid.x; ld.param.u64 at, [data]; mad.wide.u32 at, t, 4, at; ld.global.u32 x, [at];
            {body} st.global.u32 [at], x; ret;
        }}"
    );
    device.load(&Arc::new(kernweld_ptx::parse(&text).unwrap()), &text, None).unwrap()
}

fn main() -> Result<()> {
    let device = kernweld_cpu::open(kernweld_cpu::Config { workers: 1, ..Default::default() })?;
    let (queue, data) = (device.queue(0)?, device.allocate(4 * u64::from(THREADS), MemoryKind::Device)?);
    let time = |body: &str, blocks, threads, launches: u32| {
        let (kernel, args) = (load(&*device, body).kernel("bench")?, data.to_le_bytes().into());
        let (grid, block, attributes) = ([blocks, 1, 1], [threads, 1, 1], LaunchAttributes::default());
        let work = Work::Kernel(Launch { kernel, grid, block, shared_bytes: 0, args, attributes });
        let link = |index: u32| {
            let after = index.checked_sub(1).map(|from| Edge { from, kind: EdgeKind::Full });
            Command { work: work.clone(), after: after.into_iter().collect(), nodes: [index].into_iter().collect() }
        };
        let chain = device.prebuild((0..launches).map(link).collect(), Arc::new(|_| String::new()))?;
        // SAFETY: `data` is never freed.
        let nanos = nanos(|| unsafe { queue.run(&chain) }.and_then(|()| queue.synchronize()).unwrap());
        Ok(nanos / f64::from(blocks * threads * launches))
    };

    println!("a thread that adds one to a word: {:.1} ns", time("add.u32 x, x, 1;", 100_000, THREADS, 1)?);
    for wait in ["bar.sync 0;", "shr.u32 y, t, 6; bar.sync y, 64;", "shfl.sync.bfly.b32 x, x, 1, 31, -1;"] {
        let each = time(&wait.repeat(REPEATS as usize), 1000, THREADS, 1)? / f64::from(REPEATS);
        println!("a thread at `{wait}`: {each:.1} ns");
    }
    for launches in [100_000, 1_000_000] {
        println!("a launch in a chain of {launches}: {:.0} ns", time("", 1, 1, launches)?);
    }
    let step = "setp.lt.u32 p, t, x; @p ld.global.u32 x, [at]; fma.rn.f32 x, x, x, x; st.global.u32 [at], x;";
    for (ending, name) in [("add.u32 x, x, t;", "without barriers"), ("bar.sync 0;", "with barriers")] {
        for instructions in [5_000, 50_000] {
            let module = load(&*device, &format!("{step} {ending}").repeat(instructions / 5));
            let each = nanos(|| drop(module.kernel("bench").unwrap())) / 1e3 / instructions as f64;
            println!("compiling one of {instructions} instructions, {name}: {each:.1} µs");
        }
    }
    Ok(())
}
