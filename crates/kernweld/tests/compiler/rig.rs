//! Sets a random case up on a device, and runs it.

use super::graphs::{BUFFER_BYTES, BUFFERS, Case, Job, View};
use super::kernels::{self, BIAS, Detour, Store};
use kernweld::internal::{Strategy, diagnostics, target_named};
use kernweld::{
    Compile, Device, DeviceKind, Graph, Level, MemoryKind, Module, Node, Operation, Pattern, Pitched, Settings, Stream,
};
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use std::cell::OnceCell;
use std::io::Write;
use std::process::{Command, Stdio};

const WORDS: u32 = BUFFERS as u32 * BUFFER_BYTES / 4;

/// Settings that force the fused plan. The CPU device runs an H100's plan, with all that has no order shuffled.
pub fn settings(level: Level, strategy: Strategy) -> Settings {
    let mut settings = Settings::from_env().unwrap();
    (settings.level, settings.compile, settings.cache) = (level, Compile::Wait, None);
    diagnostics(&mut settings).strategy = Some(strategy);
    diagnostics(&mut settings).cpu.seed = Some(7);
    if is_cpu() {
        diagnostics(&mut settings).plan_for = target_named("sm_90");
    }
    settings
}

/// The same with the device's own plans, which the CPU device runs in vectors.
pub fn own_plans(level: Level, strategy: Strategy) -> Settings {
    let mut settings = settings(level, strategy);
    diagnostics(&mut settings).plan_for = None;
    settings
}

pub fn is_cpu() -> bool {
    let kind = Settings::from_env().unwrap().device;
    kind.map_or_else(
        || Device::list().unwrap().iter().all(|info| info.kind == DeviceKind::Cpu),
        |kind| kind == DeviceKind::Cpu,
    )
}

pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("KERNWELD_TEST_SEEDS") else { return 0..usual };
    let (start, end) = range.split_once("..").expect("KERNWELD_TEST_SEEDS is a range, such as 0..100");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Checks generated PTX with NVIDIA's assembler. On a GPU the driver has already done so.
pub fn assemble(ptx: &str) {
    let mut ptxas = Command::new("ptxas")
        .args(["-arch=sm_90", "-O0", "-o", "/dev/null", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("ptxas is on PATH: scripts/test fetches it");
    ptxas.stdin.take().unwrap().write_all(ptx.as_bytes()).unwrap();
    let output = ptxas.wait_with_output().unwrap();
    assert!(output.status.success(), "{}\n{ptx}", String::from_utf8_lossy(&output.stderr));
}

pub fn initial_bytes(buffer: usize) -> Vec<u8> {
    let mut bytes = vec![0; BUFFER_BYTES as usize];
    fastrand::Rng::with_seed(buffer as u64).fill(&mut bytes);
    bytes
}

pub struct Rig {
    pub device: Device,
    pub stream: Stream,
    pub buffers: Vec<u64>,
    /// The address of each word, for kernels that load their output's address.
    pointers: OnceCell<u64>,
    /// For each buffer, the distance to each word of them all: in words with 32 bits, and in bytes with 64.
    distances: [[OnceCell<u64>; 2]; BUFFERS],
    /// On a GPU, one test's loading of code waits for another's kernels, and holds up the launch that those wait for.
    _turn: Option<ReentrantMutexGuard<'static, ()>>,
}

impl Rig {
    pub fn new(settings: &Settings) -> Rig {
        static GPU: ReentrantMutex<()> = ReentrantMutex::new(());
        let device = Device::open(settings).unwrap();
        let _turn = (device.info().kind == DeviceKind::Cuda).then(|| GPU.lock());
        let allocate = |_| device.allocate_bytes(BUFFER_BYTES.into(), MemoryKind::Device).unwrap();
        // The first may fall into holes that others have left, too far apart for an index of 32 bits.
        let are_close = |all: &Vec<u64>| all.iter().all(|it| it.abs_diff(all[0]) < 1 << 31);
        let buffers = std::iter::repeat_with(|| (0..BUFFERS).map(allocate).collect()).find(are_close).unwrap();
        let (pointers, distances) = Default::default();
        Rig { stream: device.stream().unwrap(), buffers, pointers, distances, device, _turn }
    }

    pub fn address(&self, view: View) -> u64 {
        self.buffers[(view / BUFFER_BYTES) as usize] + u64::from(view % BUFFER_BYTES)
    }

    /// Where the entry for `view` is, in a table of `entry` for each word's address, which is made on first use.
    fn entry<const N: usize>(&self, table: &OnceCell<u64>, view: View, entry: impl Fn(u64) -> [u8; N]) -> u64 {
        let make = || {
            let entries: Vec<_> = (0..WORDS).map(|word| entry(self.address(4 * word))).collect();
            let address = self.device.allocate_bytes(N as u64 * u64::from(WORDS), MemoryKind::Device).unwrap();
            // SAFETY: the table fills its allocation, which nothing uses yet.
            unsafe { self.device.write_bytes(address, entries.as_flattened()).unwrap() };
            address
        };
        table.get_or_init(make) + N as u64 * u64::from(view / 4)
    }

    /// The pointer and the word from which a kernel finds `view`.
    fn detour(&self, detour: Detour, view: View, shift: usize) -> (u64, u64) {
        let buffer = ((view / BUFFER_BYTES) as usize + shift) % BUFFERS;
        let (start, [narrow, wide]) = (self.buffers[buffer], &self.distances[buffer]);
        let bytes = |to: u64| to.wrapping_sub(start);
        let words = |to: u64| i32::try_from(bytes(to) as i64 / 4).expect("the buffers lie close together");
        match detour {
            Detour::Indices => (start, self.entry(narrow, view, |to| words(to).to_le_bytes())),
            Detour::OneBased => (start - 4 * BIAS, self.entry(narrow, view, |to| words(to).to_le_bytes())),
            Detour::Offset => (start, self.entry(wide, view, |to| bytes(to).to_le_bytes())),
            Detour::Stride => (start, bytes(self.address(view))),
            Detour::Argument => (start, u64::from(words(self.address(view)) as u32)),
        }
    }

    pub fn load(&self, case: &Case) -> Module {
        // SAFETY: the generator checks that each launch stays in its buffers.
        unsafe { self.device.load_ptx(&kernels::module(&case.recipes)).unwrap() }
    }

    pub fn operation(&self, case: &Case, module: &Module, job: &Job) -> Operation {
        let at = |view, pitch: u32, rows: u32| Pitched::new(self.address(view), pitch.into(), rows.into());
        // SAFETY: the generator checks that each job stays in its buffers, which live as long as the device.
        let operation = unsafe {
            match *job {
                Job::Host => Ok(Operation::host(|| {})),
                Job::Empty => Ok(Operation::empty()),
                Job::Copy { to, from, row_bytes, rows, pitch } => Operation::raw_copy_3d(
                    &self.device,
                    at(to, pitch, rows),
                    at(from, pitch, rows),
                    [row_bytes, rows, 1].map(u64::from),
                ),
                Job::Fill { to, value, element_bytes, row_bytes, rows, pitch } => {
                    let pattern = [Pattern::U8(value as u8), Pattern::U16(value as u16), Pattern::U32(value)]
                        [element_bytes.ilog2() as usize];
                    Operation::raw_fill_3d(
                        &self.device,
                        at(to, pitch, rows),
                        pattern,
                        [row_bytes / element_bytes, rows, 1].map(u64::from),
                    )
                }
                Job::Act(_) => unreachable!("a stage sets acts up"),
                Job::Kernel { recipe, shape, views, n, scalar, shift } => {
                    let (mut pointers, mut way) = (views.map(|view| self.address(view)), 0);
                    if case.recipes[recipe].store == Store::Indirect {
                        pointers[0] = self.entry(&self.pointers, views[0], u64::to_le_bytes);
                    }
                    if let Some((detour, which)) = case.recipes[recipe].detour {
                        (pointers[which], way) = self.detour(detour, views[which], shift);
                    }
                    let arguments = case.recipes[recipe].arguments(pointers, n, scalar, way);
                    let arguments: Vec<_> = arguments.iter().map(Vec::as_slice).collect();
                    Operation::raw_kernel(&module.kernel(&format!("k{recipe}")).unwrap(), shape, &arguments)
                }
            }
        };
        operation.unwrap()
    }

    pub fn graph(case: &Case, operations: &[Operation]) -> (Graph, Vec<Node>) {
        let (graph, mut nodes) = (Graph::new(), Vec::new());
        for (operation, after) in operations.iter().zip(&case.after) {
            nodes.push(graph.add(operation, &after.iter().map(|&it| nodes[it]).collect::<Vec<_>>()).unwrap());
        }
        (graph, nodes)
    }

    /// All the buffers after `run`, from their initial bytes.
    pub fn outcome(&self, run: impl FnOnce(&Stream)) -> Vec<u8> {
        let mut all = vec![0; BUFFERS * BUFFER_BYTES as usize];
        // SAFETY: the buffers are live, and the stream is idle whenever the host touches them.
        unsafe {
            self.buffers
                .iter()
                .enumerate()
                .for_each(|(index, &at)| self.device.write_bytes(at, &initial_bytes(index)).unwrap());
            run(&self.stream);
            self.stream.synchronize().unwrap();
            all.chunks_mut(BUFFER_BYTES as usize)
                .zip(&self.buffers)
                .for_each(|(bytes, &at)| self.device.read_bytes(at, bytes).unwrap());
        }
        all
    }

    pub fn one_by_one(&self, operations: &[Operation]) -> Vec<u8> {
        let is_work = |operation: &&Operation| operation.kind() != kernweld::OperationKind::Empty;
        self.outcome(|stream| operations.iter().filter(is_work).for_each(|operation| stream.submit(operation).unwrap()))
    }
}
