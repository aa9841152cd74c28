//! The device itself: what it says it is, and where its objects come from.

use crate::Config;
use crate::memory::Heap;
use crate::module::CpuModule;
use crate::schedule::{Branch, CpuEvent, CpuQueue, Dag, Pool};
use kernweld_device::*;
use std::ops::Range;
use std::sync::Arc;

pub const MAX_BLOCK_THREADS: u32 = 1024;
pub const MAX_SHARED_BYTES: u32 = 227 << 10;

pub struct Cpu {
    info: Info,
    heap: Heap,
    pool: Arc<Pool>,
}

impl Cpu {
    pub fn new(config: &Config) -> Result<Cpu> {
        let workers = match config.workers {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            workers => workers,
        };
        let heap = Heap::new();
        let info = Info {
            name: format!("CPU ({}, {workers} threads)", std::env::consts::ARCH),
            target: Target { sm: None, processors: workers as u32, shared_bytes: MAX_SHARED_BYTES },
            total_memory: heap.total(),
            max_grid: [i32::MAX as u32, 65535, 65535],
            max_block: [MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, 64],
            max_block_threads: MAX_BLOCK_THREADS,
            // `%clock` counts nanoseconds.
            clock_khz: 1_000_000,
            priorities: -1..=0,
            code_version: format!("cpu {} cranelift {}", env!("CARGO_PKG_VERSION"), cranelift_codegen::VERSION),
        };
        Ok(Cpu { info, heap, pool: Pool::new(workers, config.seed) })
    }
}

impl Device for Cpu {
    fn info(&self) -> &Info {
        &self.info
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.heap.available())
    }

    fn allocate(&self, bytes: u64, _: MemoryKind) -> Result<u64> {
        self.heap.allocate(bytes)
    }

    unsafe fn free(&self, address: u64, bytes: u64, _: MemoryKind) -> Result<()> {
        // SAFETY: the caller promises the same.
        unsafe { self.heap.free(address, bytes) };
        Ok(())
    }

    unsafe fn register(&self, range: Range<u64>) -> Result<u64> {
        Ok(range.start)
    }

    fn unregister(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn load(&self, module: &Arc<kernweld_ptx::Module>, _: &str, _: Option<&[u8]>) -> Result<Arc<dyn Module>> {
        let mut module = module.clone();
        if module.functions().flat_map(|it| &it.body).flat_map(|body| body.instructions()).any(|it| it.is_unrounded()) {
            Arc::make_mut(&mut module).contract();
        }
        Ok(Arc::new(CpuModule::new(&module)?))
    }

    fn queue(&self, priority: i32) -> Result<Arc<dyn Queue>> {
        Ok(CpuQueue::new(self.pool.clone(), priority < 0))
    }

    fn event(&self, _timing: bool) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(CpuEvent::default()))
    }

    fn prebuild(&self, commands: Vec<Command<KernelRef>>, namer: Namer) -> Result<Arc<dyn Prebuilt>> {
        Ok(Arc::new(Dag::new(commands, namer)?))
    }

    fn prebuild_conditional(&self, conditional: Conditional, namer: Namer) -> Result<Arc<dyn Prebuilt>> {
        Ok(Arc::new(Branch::new(conditional, &namer)?))
    }
}
