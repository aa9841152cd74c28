//! Devices, buffers and kernels for tests.

use kernweld_cpu::{Config, Vectors};
use kernweld_device::*;
use std::sync::Arc;

pub fn on_gpu() -> bool {
    std::env::var("KERNWELD_DEVICE").is_ok_and(|name| name == "cuda")
}

pub struct Rig {
    pub device: Arc<dyn Device>,
    pub queue: Arc<dyn Queue>,
}

/// The GPU if it was asked for; otherwise CPU devices of several sizes, shuffled and not.
pub fn rigs() -> Vec<Rig> {
    if on_gpu() { vec![Rig::new(kernweld_cuda::open(0).unwrap())] } else { cpus() }
}

pub fn cpus() -> Vec<Rig> {
    let configs = [(1, None), (1, Some(1)), (2, None), (3, Some(2)), (8, None), (8, Some(3))];
    configs.into_iter().map(|(workers, seed)| cpu(workers, seed)).collect()
}

pub fn cpu(workers: usize, seed: Option<u64>) -> Rig {
    Rig::new(kernweld_cpu::open(Config { workers, seed, ..Default::default() }).unwrap())
}

pub fn cpu_with(vectors: Vectors) -> Rig {
    Rig::new(kernweld_cpu::open(Config { workers: 2, vectors, ..Default::default() }).unwrap())
}

/// A module whose kernel `test` runs `body`, and then stores `x` to its thread's word of `out`.
///
/// `t` is the thread's number in its block, `lane` in its warp and `g` in the grid, and `b` is the block's. `out` and
/// `extra` are the arguments, and `mine` is the address of the thread's word. `r0`, `d0`, `h0`, `p0` and so on are free.
pub fn module(declarations: &str, body: &str) -> String {
    format!(
        ".version 8.1\n.target sm_90\n.address_size 64\n{declarations}
        .visible .entry test(.param .u64 out_param, .param .u64 extra_param) {{
            .reg .b32 t, lane, g, b, x, r<16>; .reg .b64 out, extra, mine, d<8>; .reg .b16 h<8>; .reg .pred p<8>;
            ld.param.u64 out, [out_param]; ld.param.u64 extra, [extra_param];
            mov.u32 t, %tid.z; mov.u32 r0, %ntid.y; mov.u32 r1, %tid.y; mad.lo.u32 t, t, r0, r1;
            mov.u32 r2, %ntid.x; mov.u32 r1, %tid.x; mad.lo.u32 t, t, r2, r1;
            mul.lo.u32 r0, r0, r2; mov.u32 r1, %ntid.z; mul.lo.u32 r0, r0, r1;
            mov.u32 b, %ctaid.z; mov.u32 r2, %nctaid.y; mov.u32 r1, %ctaid.y; mad.lo.u32 b, b, r2, r1;
            mov.u32 r2, %nctaid.x; mov.u32 r1, %ctaid.x; mad.lo.u32 b, b, r2, r1;
            mad.lo.u32 g, b, r0, t; mad.wide.u32 mine, g, 4, out; mov.u32 lane, %laneid; mov.u32 x, 0;
            {body}
            st.global.u32 [mine], x;
            ret;
        }}"
    )
}

pub fn launch(kernel: &KernelRef, blocks: u32, threads: u32, args: [u64; 2]) -> Launch<KernelRef> {
    Launch {
        kernel: kernel.clone(),
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        shared_bytes: 4096,
        args: args.iter().flat_map(|arg| arg.to_le_bytes()).collect(),
        attributes: LaunchAttributes::default(),
    }
}

pub fn copy(to: u64, from: u64, row_bytes: u64) -> Work<KernelRef> {
    let flat = |address| Pitched { address, row_pitch: row_bytes, slice_pitch: row_bytes };
    Work::Copy(Transfer { to: flat(to), from: flat(from), extent: Extent { row_bytes, rows: 1, slices: 1 } })
}

pub fn command(work: Work<KernelRef>, after: &[u32], node: u32) -> Command<KernelRef> {
    let after = after.iter().map(|&from| Edge { from, kind: EdgeKind::Full }).collect();
    Command { work, after, nodes: [node].into_iter().collect() }
}

impl Rig {
    pub fn new(device: Arc<dyn Device>) -> Rig {
        Rig { queue: device.queue(0).unwrap(), device }
    }

    pub fn load(&self, text: &str) -> Arc<dyn Module> {
        self.device.load(&Arc::new(kernweld_ptx::parse(text).unwrap()), text, None).unwrap()
    }

    pub fn kernel(&self, declarations: &str, body: &str) -> KernelRef {
        self.load(&module(declarations, body)).kernel("test").unwrap()
    }

    /// Never freed, so that it is live for whatever a test submits.
    pub fn buffer(&self, words: &[u32]) -> u64 {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let address = self.device.allocate(bytes.len() as u64, MemoryKind::Device).unwrap();
        // SAFETY: the allocation is never freed.
        unsafe { self.queue.upload(address, &bytes) }.unwrap();
        self.queue.synchronize().unwrap();
        address
    }

    pub fn read(&self, address: u64, words: usize) -> Vec<u32> {
        let mut host = vec![0u32; words];
        self.submit(copy(host.as_mut_ptr() as u64, address, 4 * words as u64));
        self.queue.synchronize().unwrap();
        host
    }

    pub fn submit(&self, work: Work<KernelRef>) {
        submit(&self.queue, work);
    }

    pub fn prebuild(&self, commands: Vec<Command<KernelRef>>) -> Arc<dyn Prebuilt> {
        self.device.prebuild(commands, Arc::new(|nodes| format!("nodes {nodes:?}"))).unwrap()
    }

    pub fn replay(&self, commands: &Arc<dyn Prebuilt>) {
        // SAFETY: as in `submit`.
        unsafe { self.queue.run(commands) }.unwrap();
    }

    /// Each thread's `x`. `extra` points to 4096 zero words.
    pub fn run(&self, kernel: &KernelRef, blocks: u32, threads: u32) -> Result<Vec<u32>> {
        let words = (blocks * threads) as usize;
        let out = self.buffer(&vec![0; words]);
        self.submit(Work::Kernel(launch(kernel, blocks, threads, [out, self.buffer(&[0; 4096])])));
        self.queue.synchronize().map(|()| self.read(out, words))
    }
}

pub fn submit(queue: &Arc<dyn Queue>, work: Work<KernelRef>) {
    // SAFETY: tests free no device memory that work uses, and wait for work that uses the host's.
    unsafe { queue.submit(&work) }.unwrap();
}

/// Runs a kernel on each of `rigs`, and compares each thread's `x` with `expected(block, thread)`.
#[track_caller]
pub fn check_on(rigs: Vec<Rig>, declarations: &str, body: &str, shape: (u32, u32), expected: impl Fn(u32, u32) -> u32) {
    let (blocks, threads) = shape;
    for rig in rigs {
        for (index, got) in (0..).zip(rig.run(&rig.kernel(declarations, body), blocks, threads).unwrap()) {
            let (block, thread) = (index / threads, index % threads);
            assert_eq!(got, expected(block, thread), "thread {thread} of block {block}, in:\n{body}");
        }
    }
}

#[track_caller]
pub fn check(declarations: &str, body: &str, shape: (u32, u32), expected: impl Fn(u32, u32) -> u32) {
    check_on(rigs(), declarations, body, shape, expected);
}

/// Runs the named test again, alone in a new process. In that process, this returns `None`.
pub fn in_own_process(test: &str) -> Option<std::process::Output> {
    const MARK: &str = "KERNWELD_TEST_IS_ALONE";
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    std::env::var_os(MARK).is_none().then(|| command.args(["--exact", test]).env(MARK, "1").output().unwrap())
}
