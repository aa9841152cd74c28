//! A device that counts what is asked of another, and can refuse to load code.

use kernweld_device::*;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

pub struct Spy {
    pub device: Arc<dyn Device>,
    pub loads: AtomicUsize,
    pub prebuilds: AtomicUsize,
    pub allocations: AtomicIsize,
    pub is_busy: AtomicBool,
    pub refuses_code: AtomicBool,
    pub panics_on_code: AtomicBool,
}

impl Spy {
    pub fn on(device: Arc<dyn Device>) -> Spy {
        let (loads, prebuilds, allocations, is_busy, refuses_code, panics_on_code) = Default::default();
        Spy { device, loads, prebuilds, allocations, is_busy, refuses_code, panics_on_code }
    }
}

impl Device for Spy {
    fn info(&self) -> &Info {
        self.device.info()
    }

    fn free_memory(&self) -> Result<u64> {
        self.device.free_memory()
    }

    fn allocate(&self, bytes: u64, kind: MemoryKind) -> Result<u64> {
        self.allocations.fetch_add(1, SeqCst);
        self.device.allocate(bytes, kind)
    }

    unsafe fn free(&self, address: u64, bytes: u64, kind: MemoryKind) -> Result<()> {
        self.allocations.fetch_sub(1, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { self.device.free(address, bytes, kind) }
    }

    fn virtual_memory(&self) -> &dyn VirtualMemory {
        self.device.virtual_memory()
    }

    unsafe fn register(&self, range: Range<u64>) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.device.register(range) }
    }

    fn unregister(&self, address: u64) -> Result<()> {
        self.device.unregister(address)
    }

    fn assemble(&self, text: &str) -> Result<Option<Vec<u8>>> {
        self.device.assemble(text)
    }

    fn between_work(&self, patience: Duration, load_code: &mut dyn FnMut()) -> bool {
        !self.is_busy.load(SeqCst) && self.device.between_work(patience, load_code)
    }

    fn load(&self, module: &Arc<kernweld_ptx::Module>, text: &str, native: Option<&[u8]>) -> Result<Arc<dyn Module>> {
        self.loads.fetch_add(1, SeqCst);
        assert!(!self.panics_on_code.load(SeqCst), "the test asked for a panic");
        if self.refuses_code.load(SeqCst) {
            return Err(Error::BadCode("the test refuses this code".into()));
        }
        self.device.load(module, text, native)
    }

    fn queue(&self, priority: i32) -> Result<Arc<dyn Queue>> {
        self.device.queue(priority)
    }

    fn event(&self, timing: bool) -> Result<Arc<dyn Event>> {
        self.device.event(timing)
    }

    fn prebuild_conditional(&self, conditional: Conditional, namer: Namer) -> Result<Arc<dyn Prebuilt>> {
        self.device.prebuild_conditional(conditional, namer)
    }

    fn prebuild(&self, commands: Vec<Command<KernelRef>>, namer: Namer) -> Result<Arc<dyn Prebuilt>> {
        self.prebuilds.fetch_add(1, SeqCst);
        self.device.prebuild(commands, namer)
    }
}
