//! A device with a queue, kernels and memory: the least of a runtime.

use crate::spy::Spy;
use kernweld_compiler::{Allocation, Kernel, Level, MemoryMap};
use kernweld_device::*;
use kernweld_exec::{Engine, Executable, LoadedKernel, Memory, Settings, Source, target_named};
use kernweld_graph::{FlatGraph, FlatNode, KernelId};
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// The length of every buffer of words.
pub const WORDS: usize = 64;

const KERNELS: [&str; 6] = ["ticket", "add", "step", "reverse", "meet", "insist"];

pub fn on_gpu() -> bool {
    std::env::var("KERNWELD_DEVICE").is_ok_and(|name| name == "cuda")
}

pub fn every_mode() -> Vec<Settings> {
    let levels = [Level::Plain, Level::Fuse, Level::Full].into_iter();
    let mut modes = Vec::from_iter(
        levels.flat_map(|level| [false, true].map(|wait| Settings { level, wait, ..Settings::default() })),
    );
    if !on_gpu() {
        modes.push(Settings { plan_for: target_named("sm_90"), ..Settings::default() });
        modes.push(Settings { audit: true, ..Settings::default() });
    }
    modes
}

#[derive(Default)]
pub struct Allocations {
    map: Mutex<MemoryMap>,
    generation: AtomicU64,
    pub questions: AtomicU64,
}

impl Allocations {
    /// Adds an allocation, or replaces the one that starts where it does.
    pub fn set(&self, allocation: Allocation) {
        self.map.lock().insert(allocation);
        self.generation.fetch_add(1, SeqCst);
    }
}

impl Memory for Allocations {
    fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    fn around(&self, _: &[u64]) -> MemoryMap {
        self.questions.fetch_add(1, SeqCst);
        self.map.lock().clone()
    }
}

/// Its memory is never freed, so all work that a test makes from it is safe to run.
pub struct Rig {
    pub device: Arc<dyn Device>,
    /// The device, as executables see it.
    pub spy: Arc<Spy>,
    pub queue: Arc<dyn Queue>,
    pub module: Arc<dyn Module>,
    pub allocations: Arc<Allocations>,
    pub kernels: BTreeMap<KernelId, LoadedKernel>,
    /// A GPU runs all host callbacks on one thread, and loads code only when idle, so a test that blocks a queue must
    /// be alone on it.
    _alone: Option<MutexGuard<'static, ()>>,
}

pub fn load(device: &dyn Device, text: &str, native: Option<&[u8]>) -> Result<Arc<dyn Module>> {
    device.load(&Arc::new(kernweld_ptx::parse(text).unwrap()), text, native)
}

impl Rig {
    pub fn new() -> Rig {
        static GPU: Mutex<()> = Mutex::new(());
        let _alone = on_gpu().then(|| GPU.lock());
        let device = match on_gpu() {
            true => kernweld_cuda::open(0).unwrap(),
            false => {
                kernweld_cpu::open(kernweld_cpu::Config { workers: 2, seed: Some(1), ..Default::default() }).unwrap()
            }
        };
        let text = include_str!("kernels.ptx");
        let source = Arc::new(kernweld_ptx::parse(text).unwrap());
        let module = device.load(&source, text, None).unwrap();
        let variables = Arc::new(BTreeMap::from([("answer".into(), module.variable("answer").unwrap().start)]));
        let kernels = KERNELS.map(|name| {
            let source = Source::Ptx(Arc::new(Kernel::new(source.clone(), name.into(), variables.clone())));
            (id(name), LoadedKernel { source, code: module.kernel(name).unwrap() })
        });
        let (spy, queue) = (Arc::new(Spy::on(device.clone())), device.queue(0).unwrap());
        Rig { device, spy, queue, module, allocations: Arc::default(), kernels: kernels.into(), _alone }
    }

    /// Zeroed, and followed by a gap.
    pub fn allocate(&self, bytes: usize, kind: MemoryKind) -> u64 {
        let address = self.device.allocate(bytes as u64 + 256, kind).unwrap();
        self.allocations
            .set(Allocation { range: address..address + bytes as u64, host_visible: kind != MemoryKind::Device });
        self.submit(&fill(address, bytes / 4, 0));
        self.queue.synchronize().unwrap();
        address
    }

    pub fn buffer(&self) -> u64 {
        self.allocate(4 * WORDS, MemoryKind::Device)
    }

    pub fn read_bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.queue.synchronize().unwrap();
        self.submit(&copy(bytes.as_mut_ptr() as u64, address, length));
        self.queue.synchronize().unwrap();
        bytes
    }

    pub fn read(&self, buffer: u64) -> Vec<u32> {
        self.read_bytes(buffer, 4 * WORDS).as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: the rig's memory is never freed.
        unsafe { self.queue.upload(address, bytes).unwrap() };
    }

    pub fn on_device(&self, work: &Work) -> Work<KernelRef> {
        match work.clone() {
            Work::Kernel(Launch { kernel, grid, block, shared_bytes, args, attributes }) => Work::Kernel(Launch {
                kernel: self.kernels[&kernel].code.clone(),
                grid,
                block,
                shared_bytes,
                args,
                attributes,
            }),
            Work::Copy(copy) => Work::Copy(copy),
            Work::Fill(fill) => Work::Fill(fill),
            Work::Empty => Work::Empty,
        }
    }

    pub fn submit(&self, work: &Work) {
        // SAFETY: the rig's memory is never freed, and a test waits for copies that touch its own.
        unsafe { self.queue.submit(&self.on_device(work)).unwrap() };
    }

    pub fn engine(&self, settings: Settings) -> Arc<Engine> {
        Engine::new(self.spy.clone(), self.allocations.clone(), settings)
    }

    pub fn instantiate(&self, engine: &Arc<Engine>, graph: &FlatGraph) -> Executable {
        Executable::new(engine, graph.clone(), self.kernels.clone(), namer()).unwrap()
    }

    pub fn launch(&self, executable: &mut Executable) {
        launch_on(executable, &self.queue, |node, _| panic!("node {node} is opaque"));
    }
}

pub fn launch_on(
    executable: &mut Executable,
    queue: &Arc<dyn Queue>,
    mut opaque: impl FnMut(u32, &Arc<dyn Queue>) -> Result<()>,
) {
    // SAFETY: as in `Rig::submit`.
    unsafe { executable.launch(queue, None, &mut opaque).unwrap() };
}

pub fn namer() -> Namer {
    Arc::new(|nodes| format!("nodes {nodes:?}"))
}

fn id(name: &str) -> KernelId {
    KernelId(KERNELS.iter().position(|&known| known == name).unwrap() as u64)
}

pub fn kernel(name: &str, blocks: u32, threads: u32, pointers: &[u64], scalar: Option<u32>) -> Launch {
    let pointers = pointers.iter().flat_map(|pointer| pointer.to_le_bytes());
    let args = pointers.chain(scalar.into_iter().flat_map(u32::to_le_bytes)).collect();
    let (grid, block) = ([blocks, 1, 1], [threads, 1, 1]);
    Launch { kernel: id(name), grid, block, shared_bytes: 0, args, attributes: LaunchAttributes::default() }
}

/// `to = 3 * from + add`, for a buffer of words.
pub fn step(to: u64, from: u64, add: u32) -> Work {
    Work::Kernel(kernel("step", 2, WORDS as u32 / 2, &[to, from], Some(add)))
}

fn line(address: u64, bytes: usize) -> (Pitched, Extent) {
    let bytes = bytes as u64;
    (Pitched { address, row_pitch: bytes, slice_pitch: bytes }, Extent { row_bytes: bytes, rows: 1, slices: 1 })
}

pub fn fill(address: u64, words: usize, value: u32) -> Work {
    let (to, extent) = line(address, 4 * words);
    Work::Fill(Fill { to, extent, value, element_bytes: 4 })
}

pub fn copy(to: u64, from: u64, bytes: usize) -> Work {
    let (to, extent) = line(to, bytes);
    Work::Copy(Transfer { to, from: line(from, bytes).0, extent })
}

/// Each node after the one before.
pub fn chain(nodes: impl IntoIterator<Item = Work>) -> FlatGraph {
    let mut graph = FlatGraph::default();
    for (index, work) in (0u32..).zip(nodes) {
        graph.push(FlatNode::Work(work), index.checked_sub(1));
    }
    graph
}

#[track_caller]
pub fn eventually(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(20), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Holds up a queue until it is dropped.
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn on(queue: &Arc<dyn Queue>) -> Gate {
        let open = Arc::new(AtomicBool::new(false));
        let gate = Gate(open.clone());
        let wait = move || {
            eventually(|| open.load(SeqCst));
            Ok(())
        };
        queue.call(Arc::new(wait)).unwrap();
        gate
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// The first word of pinned memory.
pub fn peek(pinned: u64) -> u32 {
    // SAFETY: the rig's memory is never freed, and the host can read this kind.
    unsafe { (pinned as *const u32).read_volatile() }
}
