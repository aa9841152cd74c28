//! What the tests share: devices at each level, the suite's kernels, and short ways to say common things.
//!
//! A rig's memory lives as long as the rig, and tests order their own accesses. That is what each `unsafe` here needs.

use kernweld::internal::{diagnostics, generated_ptx, target_named};
use kernweld::*;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::process::{Command, Output};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

/// Rounds of `slow_store` that take a few milliseconds.
const SLOW: u32 = 1_000_000;

/// The device of the environment, compiling at `level` before the first launch, with no cache.
pub fn settings(level: Level) -> Settings {
    let mut settings = Settings::default();
    (settings.device, settings.level, settings.compile) = (Some(device_kind()), level, Compile::Wait);
    settings
}

pub fn device_kind() -> DeviceKind {
    static KIND: OnceLock<DeviceKind> = OnceLock::new();
    *KIND.get_or_init(|| Device::from_env().unwrap().info().kind)
}

/// Every level, then compiling in the background, and on the CPU device a GPU's plan in shuffled order.
pub fn every_setting() -> Vec<Settings> {
    let mut all = [Level::Plain, Level::Fuse, Level::Full, Level::Full].map(settings).to_vec();
    all[3].compile = Compile::Background;
    if device_kind() == DeviceKind::Cpu {
        let hidden = diagnostics(all.push_mut(settings(Level::Full)));
        (hidden.plan_for, hidden.cpu.seed) = (target_named("sm_90"), Some(1));
    }
    all
}

pub fn at_every_level(test: impl Fn(&Rig)) {
    for settings in every_setting() {
        with(&settings, &test);
    }
}

/// For behaviour in which no plan has a part.
pub fn once<T>(test: impl FnOnce(&Rig) -> T) -> T {
    with(&settings(Level::Full), test)
}

pub fn with<T>(settings: &Settings, test: impl FnOnce(&Rig) -> T) -> T {
    println!("with {settings:?}");
    let _turn = gpu_turn();
    let device = Device::open(settings).unwrap();
    // SAFETY: the kernels are ours.
    let module = unsafe { device.load_ptx(include_str!("kernels.ptx")) }.unwrap();
    test(&Rig { stream: device.stream().unwrap(), device, module })
}

/// On a GPU all tests share one context, where a blocked callback holds up the others, so they take turns.
fn gpu_turn() -> Option<MutexGuard<'static, ()>> {
    static GPU: Mutex<()> = Mutex::new(());
    (device_kind() == DeviceKind::Cuda).then(|| GPU.lock().unwrap_or_else(PoisonError::into_inner))
}

pub struct Rig {
    pub device: Device,
    pub stream: Stream,
    pub module: Module,
}

#[derive(Clone, Copy)]
pub enum Arg {
    Address(u64),
    Word(u32),
}
pub use Arg::{Address, Word};

impl Rig {
    /// Device memory that holds `values`.
    pub fn words(&self, values: &[u32]) -> u64 {
        let address = self.device.allocate_bytes(4 * values.len() as u64, MemoryKind::Device).unwrap();
        self.write(address, values);
        address
    }

    pub fn zeros(&self, count: usize) -> u64 {
        self.words(&vec![0; count])
    }

    pub fn write(&self, address: u64, values: &[u32]) {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
        // SAFETY: see the top of the file.
        unsafe { self.device.write_bytes(address, &bytes) }.unwrap();
    }

    /// Waits for all blocking streams first, as the default stream does.
    pub fn read_bytes(&self, address: u64, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        // SAFETY: see the top of the file.
        unsafe { self.device.read_bytes(address, &mut bytes) }.unwrap();
        bytes
    }

    pub fn read(&self, address: u64, count: usize) -> Vec<u32> {
        self.read_bytes(address, 4 * count).as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect()
    }

    pub fn word(&self, address: u64) -> u32 {
        self.read(address, 1)[0]
    }

    pub fn free(&self, address: u64) -> Result<()> {
        // SAFETY: see the top of the file.
        unsafe { self.device.free_bytes(address) }
    }

    pub fn try_kernel(&self, name: &str, shape: LaunchShape, arguments: &[Arg]) -> Result<Operation> {
        let bytes = |argument: &Arg| match argument {
            Address(address) => address.to_ne_bytes().to_vec(),
            Word(word) => word.to_ne_bytes().to_vec(),
        };
        let arguments: Vec<_> = arguments.iter().map(bytes).collect();
        let arguments: Vec<_> = arguments.iter().map(Vec::as_slice).collect();
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_kernel(&self.module.kernel(name)?, shape, &arguments) }
    }

    /// One block of `threads`.
    pub fn kernel(&self, name: &str, threads: u32, arguments: &[Arg]) -> Operation {
        self.try_kernel(name, LaunchShape::linear(1, threads), arguments).unwrap()
    }

    pub fn store(&self, to: u64, value: u32) -> Operation {
        self.kernel("store", 1, &[Address(to), Word(value)])
    }

    pub fn slow_store(&self, to: u64, value: u32) -> Operation {
        self.kernel("slow_store", 1, &[Address(to), Word(value), Word(SLOW)])
    }

    /// Appends a decimal digit to a word, which so shows what ran and in what order.
    pub fn digit(&self, to: u64, digit: u32) -> Operation {
        self.kernel("affine", 1, &[Address(to), Address(to), Word(10), Word(digit)])
    }

    pub fn accumulate(&self, to: u64, from: u64) -> Operation {
        self.kernel("accumulate", 1, &[Address(to), Address(from)])
    }

    pub fn try_copy(&self, to: u64, from: u64, bytes: u64) -> Result<Operation> {
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_copy(&self.device, to, from, bytes) }
    }

    pub fn copy(&self, to: u64, from: u64, words: u64) -> Operation {
        self.try_copy(to, from, 4 * words).unwrap()
    }

    pub fn copy_box(&self, to: Pitched, from: Pitched, size: [u64; 3]) -> Result<Operation> {
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_copy_3d(&self.device, to, from, size) }
    }

    pub fn fill(&self, to: u64, value: u32, words: u64) -> Operation {
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_fill(&self.device, to, Pattern::U32(value), words) }.unwrap()
    }

    pub fn fill_box(&self, to: Pitched, pattern: Pattern, size: [u64; 3]) -> Result<Operation> {
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_fill_3d(&self.device, to, pattern, size) }
    }

    /// Instantiates, and has `ptxas` check what the compiler generated.
    pub fn instantiate(&self, graph: &Graph) -> Executable {
        let executable = graph.instantiate(&self.device).unwrap();
        generated_ptx(&executable).into_iter().for_each(assemble);
        executable
    }

    /// Launches and waits.
    pub fn launch(&self, executable: &Executable) {
        executable.launch(&self.stream).unwrap();
        self.stream.synchronize().unwrap();
    }

    pub fn run(&self, graph: &Graph) {
        self.launch(&self.instantiate(graph));
    }

    pub fn submit(&self, operation: Operation) {
        self.stream.submit(&operation).unwrap();
    }

    pub fn capture(&self, work: impl FnOnce()) -> Graph {
        self.stream.begin_capture(CaptureMode::Global).unwrap();
        work();
        self.stream.end_capture().unwrap()
    }

    pub fn non_blocking_stream(&self) -> Stream {
        let mut options = StreamOptions::default();
        options.blocking = false;
        self.device.stream_with(options).unwrap()
    }

    /// Makes `later` wait for what `earlier` has been given.
    pub fn link(&self, earlier: &Stream, later: &Stream) {
        let event = self.device.event().unwrap();
        earlier.record(&event).unwrap();
        later.wait(&event).unwrap();
    }
}

/// A graph in which each operation depends on the one before.
pub fn chain<const N: usize>(operations: [Operation; N]) -> (Graph, [Node; N]) {
    let (graph, mut last) = (Graph::new(), None);
    let nodes = operations.map(|operation| *last.insert(graph.add(&operation, last.as_slice()).unwrap()));
    (graph, nodes)
}

pub fn child(graph: &Graph) -> Operation {
    Operation::child(graph).unwrap()
}

/// Asserts that a call failed in a given way, and returns the error.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "not {kind:?} with {words:?}: {error:?}");
    error
}

/// Holds up a stream until it is dropped. On a GPU it gives way after a second, since the driver may make an innocent
/// call wait for all callbacks.
pub struct Gate {
    _open_on_drop: Sender<()>,
    gave_way: Arc<OnceLock<()>>,
}

impl Gate {
    pub fn shut(stream: &Stream) -> Gate {
        let (sender, receiver) = channel();
        let (receiver, gave_way) = (Mutex::new(receiver), Arc::new(OnceLock::new()));
        let patience = Duration::from_secs(if device_kind() == DeviceKind::Cuda { 1 } else { 60 });
        let passed = gave_way.clone();
        let wait = move || {
            let _ = receiver.lock().unwrap().recv_timeout(patience);
            passed.get_or_init(|| ());
        };
        stream.submit(&Operation::host(wait)).unwrap();
        Gate { _open_on_drop: sender, gave_way }
    }

    /// Asserts something that holds while the stream is held up.
    #[track_caller]
    pub fn holds(&self, fact: bool) {
        match self.gave_way.get() {
            None => assert!(fact),
            Some(()) => assert_eq!(device_kind(), DeviceKind::Cuda, "a call waited for a stream that it should not"),
        }
    }
}

/// Runs `body` in a process of its own and returns how that ended; or, in that process, `None` after running it.
/// It is for tests that end the process, or that fault a kernel, which ruins a GPU's context.
pub fn in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<Output> {
    const INSIDE: &str = "KERNWELD_SUITE_CHILD";
    if std::env::var_os(INSIDE).is_some() {
        body();
        return None;
    }
    let (thread, _turn) = (std::thread::current(), gpu_turn());
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", thread.name().unwrap(), "--nocapture"]).env(INSIDE, "1").envs(variables.iter().copied());
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "{output:?}");
    Some(output)
}

/// Has `ptxas` assemble a module, once for each text. `scripts/test` puts it on the path.
pub fn assemble(ptx: Arc<str>) {
    static SEEN: Mutex<BTreeSet<Arc<str>>> = Mutex::new(BTreeSet::new());
    if !SEEN.lock().unwrap().insert(ptx.clone()) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("fused.ptx"), &*ptx).unwrap();
    match Command::new("ptxas").args(["-arch=sm_90", "-O0", "fused.ptx"]).current_dir(&folder).output() {
        Ok(output) => assert!(output.status.success(), "{}\n{ptx}", String::from_utf8_lossy(&output.stderr)),
        Err(error) => eprintln!("a generated kernel went unchecked, because ptxas did not start: {error}"),
    }
}

/// The suite's kernels through the safe API.
impl Rig {
    pub fn cell(&self, value: u32) -> Buffer<u32> {
        self.device.buffer(&[value]).unwrap()
    }

    /// `to = from * times + plus`.
    pub fn affine(&self) -> Function<(View<u32>, View<u32>, u32, u32)> {
        self.module.function("affine").unwrap()
    }

    /// As [`Rig::digit`].
    pub fn append(&self, to: &View<u32>, digit: u32) -> Operation {
        Operation::kernel(&self.affine(), ONE, (to, to, 10, digit)).unwrap()
    }

    pub fn add(&self, to: &View<u32>, amount: i32) -> Operation {
        Operation::kernel(&self.affine(), ONE, (to, to, 1, amount as u32)).unwrap()
    }
}

pub const ONE: LaunchShape = LaunchShape::linear(1, 1);

pub fn value(cell: &View<u32>) -> u32 {
    cell.to_vec().unwrap()[0]
}
