//! The device itself: what it says it is, and where its objects come from.

use crate::memory::Heap;
use crate::module::CpuModule;
use crate::pages::Pager;
use crate::schedule::{Branch, CpuEvent, CpuQueue, Dag, Pool, cores};
use crate::{Config, Vectors};
use kernweld_check::Checker;
use kernweld_device::*;
use std::ops::Range;
use std::sync::Arc;

pub const MAX_BLOCK_THREADS: u32 = 1024;
pub const MAX_SHARED_BYTES: u32 = 227 << 10;

pub struct Cpu {
    info: Info,
    heap: Arc<Heap>,
    pager: Pager,
    pool: Arc<Pool>,
    vectors: Vectors,
}

impl Cpu {
    pub fn new(config: &Config, checker: Option<Arc<Checker>>) -> Result<Cpu> {
        let workers = match config.workers {
            0 => cores(),
            workers => workers,
        };
        // Only threads that run one at a time can be shuffled.
        let vectors = if config.seed.is_some() { Vectors::Off } else { config.vectors };
        let heap = Arc::new(Heap::new());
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
        Ok(Cpu { info, pager: Pager(heap.clone()), heap, pool: Pool::new(workers, config.seed, checker), vectors })
    }
}

/// In a checked device, room after an allocation so that an overrun lands in nothing else.
fn red_zone(bytes: u64) -> u64 {
    bytes.clamp(4 << 10, 1 << 20)
}

impl Drop for Cpu {
    fn drop(&mut self) {
        for (address, bytes) in self.pool.checker.iter().flat_map(|checker| checker.memory.release_all()) {
            // SAFETY: it was freed before, and only held back.
            unsafe { self.heap.free(address, bytes) };
        }
    }
}

impl Device for Cpu {
    fn info(&self) -> &Info {
        &self.info
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.heap.available())
    }

    /// Kernels print at once, and allocate from the process's heap.
    fn limit(&self, limit: Limit, wanted: Option<u64>) -> Result<u64> {
        let most = if limit == Limit::Stack { crate::codegen::RECURSION_BYTES } else { self.info.total_memory };
        match wanted {
            Some(wanted) if wanted > most => Err(Error::Unsupported(format!("this limit cannot pass {most} bytes"))),
            _ => Ok(most),
        }
    }

    fn allocate(&self, bytes: u64, kind: MemoryKind) -> Result<u64> {
        let Some(checker) = &self.pool.checker else { return self.heap.allocate(bytes) };
        let address = self.heap.allocate(bytes.saturating_add(red_zone(bytes)))?;
        checker.memory.add(address..address + bytes, kind != MemoryKind::Device);
        Ok(address)
    }

    unsafe fn free(&self, address: u64, bytes: u64, _: MemoryKind) -> Result<()> {
        // SAFETY: the caller promises the same, now or when it freed what the checker lets go of.
        let free = |(address, bytes)| unsafe { self.heap.free(address, bytes) };
        match &self.pool.checker {
            Some(checker) => checker.memory.quarantine(address, bytes + red_zone(bytes)).into_iter().for_each(free),
            None => free((address, bytes)),
        }
        Ok(())
    }

    fn virtual_memory(&self) -> &dyn VirtualMemory {
        &self.pager
    }

    unsafe fn register(&self, range: Range<u64>) -> Result<u64> {
        self.pool.checker.iter().for_each(|checker| checker.memory.add(range.clone(), true));
        Ok(range.start)
    }

    fn unregister(&self, address: u64) -> Result<()> {
        self.pool.checker.iter().for_each(|checker| checker.memory.forget(address));
        Ok(())
    }

    fn load(&self, module: &Arc<kernweld_ptx::Module>, _: &str, _: Option<&[u8]>) -> Result<Arc<dyn Module>> {
        let mut module = module.clone();
        if module.functions().flat_map(|it| &it.body).flat_map(|body| body.instructions()).any(|it| it.is_unrounded()) {
            Arc::make_mut(&mut module).contract();
        }
        crate::expand::expand(&mut module);
        Ok(Arc::new(CpuModule::new(&module, self.pool.checker.clone(), self.vectors)?))
    }

    fn queue(&self, priority: i32) -> Result<Arc<dyn Queue>> {
        Ok(CpuQueue::new(self.pool.clone(), priority < 0))
    }

    fn event(&self, _timing: bool) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(CpuEvent::new(self.pool.clone())))
    }

    fn prebuild(&self, commands: Vec<Command<KernelRef>>, namer: Namer) -> Result<Arc<dyn Prebuilt>> {
        Ok(Arc::new(Dag::new(commands, namer)?))
    }

    /// A checked device tells the order of host nodes from their queues.
    fn prebuilds_calls(&self) -> bool {
        self.pool.checker.is_none()
    }

    fn prebuild_conditional(&self, conditional: Conditional, namer: Namer) -> Result<Arc<dyn Prebuilt>> {
        Ok(Arc::new(Branch::new(conditional, &namer)?))
    }
}
