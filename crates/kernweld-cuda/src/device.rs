//! A GPU: its description, its memory, and the objects that it makes.

use crate::conditional::{TEST_NAME, TEST_PTX};
use crate::context::Context;
use crate::driver::{call, get, probe};
use crate::event::GpuEvent;
use crate::foreign::Loan;
use crate::garbage::{Object, Owner};
use crate::module::{GpuModule, assemble};
use crate::prebuilt::GpuPrebuilt;
use crate::queue::Stream;
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUmemAttach_flags};
use kernweld_device::{
    Command, Conditional, Device, Error, Event, Info, KernelRef, Limit, MemoryKind, Module, Namer, Prebuilt, Queue,
    Result, Target, VirtualMemory,
};
use parking_lot::Mutex;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub struct Gpu {
    pub(crate) context: Arc<Context>,
    info: Info,
    /// The kernel that tests conditions. In another runtime's context it is loaded only by work that has found the GPU idle.
    condition_test: Mutex<Option<KernelRef>>,
}

impl Gpu {
    pub(crate) fn open(ordinal: usize, loan: Option<Loan>) -> Result<Gpu> {
        let (driver, is_borrowed) = (probe()?, loan.is_some());
        if ordinal >= driver.devices {
            return Err(Error::NoDevice(format!(
                "there is no NVIDIA GPU {ordinal}: the driver finds {}",
                driver.devices
            )));
        }
        // SAFETY: the driver is initialised, and each call is given room for what it stores.
        unsafe {
            let device = get!(cuDeviceGet(ordinal as i32))?;
            let read = |attribute| get!(cuDeviceGetAttribute(attribute, device)).map(|value| value as u32);
            let target = target_of(device)?;
            let context = match loan {
                Some(loan) => Context::borrowed(driver, target.shared_bytes, loan)?,
                None => Context::primary(device, driver, target.shared_bytes)?,
            };
            context.enter()?;
            let mut name = [0u8; 256];
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
            let (mut least, mut greatest) = (0, 0);
            call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest))?;
            let info = Info {
                name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
                total_memory: get!(cuDeviceTotalMem_v2(device))? as u64,
                max_grid: [
                    read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                    read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                    read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
                ],
                max_block: [
                    read(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                    read(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                    read(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
                ],
                max_block_threads: read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
                clock_khz: read(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
                priorities: greatest..=least,
                code_version: format!("sm_{} CUDA {} {}", target.sm.unwrap_or(0), driver.version, driver_release()),
                target,
            };
            let gpu = Gpu { context, info, condition_test: Mutex::new(None) };
            // Later, loading could wait for a kernel that is itself waiting for the launch that needs this one.
            if !is_borrowed {
                gpu.condition_test().ok();
            }
            Ok(gpu)
        }
    }

    fn condition_test(&self) -> Result<KernelRef> {
        if !self.context.driver.has_edge_data() {
            return Err(Error::Unsupported(
                "if and while nodes need NVIDIA's driver 545 or later, for CUDA 12.3".into(),
            ));
        }
        Ok(match &mut *self.condition_test.lock() {
            Some(test) => test.clone(),
            unloaded => {
                let source =
                    Arc::new(kernweld_ptx::parse(TEST_PTX).map_err(|error| Error::BadCode(error.to_string()))?);
                unloaded.insert(self.load(&source, TEST_PTX, None)?.kernel(TEST_NAME)?).clone()
            }
        })
    }
}

/// What planning needs to know of a device that the driver gave out. It touches no context.
pub fn target_of(device: sys::CUdevice) -> Result<Target> {
    // SAFETY: the driver checks the device.
    let read = |attribute| unsafe { get!(cuDeviceGetAttribute(attribute, device)) }.map(|value| value as u32);
    Ok(Target {
        sm: Some(
            10 * read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        processors: read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes: read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
    })
}

/// Releases that share a CUDA version may still assemble differently.
fn driver_release() -> String {
    std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default().lines().next().unwrap_or_default().into()
}

impl Device for Gpu {
    fn info(&self) -> &Info {
        &self.info
    }

    fn free_memory(&self) -> Result<u64> {
        self.context.enter()?;
        self.context.collect();
        let mut total = 0;
        // SAFETY: the context is current.
        unsafe { get!(cuMemGetInfo_v2(&mut total)).map(|free| free as u64) }
    }

    fn limit(&self, limit: Limit, wanted: Option<u64>) -> Result<u64> {
        let limit = match limit {
            Limit::Stack => sys::CUlimit::CU_LIMIT_STACK_SIZE,
            Limit::Printf => sys::CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE,
            Limit::Malloc => sys::CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE,
        };
        self.context.enter()?;
        // SAFETY: the context is current.
        unsafe {
            wanted.map_or(Ok(()), |bytes| call!(cuCtxSetLimit(limit, bytes as usize)))?;
            get!(cuCtxGetLimit(limit)).map(|bytes| bytes as u64)
        }
    }

    fn allocate(&self, bytes: u64, kind: MemoryKind) -> Result<u64> {
        let _relaxed = self.context.enter_relaxed()?;
        let bytes = bytes.max(1) as usize;
        // SAFETY: the context is current.
        self.context.with_freed_memory(|| unsafe {
            match kind {
                MemoryKind::Device => get!(cuMemAlloc_v2(bytes)),
                MemoryKind::Managed => get!(cuMemAllocManaged(bytes, CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32)),
                MemoryKind::Pinned => {
                    let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
                    get!(cuMemHostAlloc(bytes, flags)).map(|pointer| pointer as u64)
                }
            }
        })
    }

    unsafe fn free(&self, address: u64, _bytes: u64, kind: MemoryKind) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.context.discard(Object::Memory(address, kind)) };
        Ok(())
    }

    fn virtual_memory(&self) -> &dyn VirtualMemory {
        self
    }

    unsafe fn register(&self, range: Range<u64>) -> Result<u64> {
        let _relaxed = self.context.enter_relaxed()?;
        let (start, flags) =
            (range.start as *mut _, sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP);
        // SAFETY: the caller keeps the range mapped.
        unsafe {
            call!(cuMemHostRegister_v2(start, (range.end - range.start) as usize, flags))?;
            get!(cuMemHostGetDevicePointer_v2(start, 0))
        }
    }

    fn unregister(&self, address: u64) -> Result<()> {
        let _relaxed = self.context.enter_relaxed()?;
        // SAFETY: the driver refuses an address that is not registered.
        unsafe { call!(cuMemHostUnregister(address as *mut _)) }
    }

    fn assemble(&self, text: &str) -> Result<Option<Vec<u8>>> {
        assemble(&self.context, text).map(Some)
    }

    fn between_work(&self, patience: Duration, load_code: &mut dyn FnMut()) -> bool {
        if let Some(loan) = &self.context.loan {
            return loan.when_idle(&self.context, patience, load_code);
        }
        // A thread that cannot reach the driver need not wait: loading fails, and says why.
        let entered = self.context.enter_relaxed();
        let halt = entered.is_ok().then(|| self.context.traffic.halt(patience));
        let is_clear = !matches!(halt, Some(None));
        if is_clear {
            load_code();
        }
        is_clear
    }

    fn load(&self, module: &Arc<kernweld_ptx::Module>, text: &str, native: Option<&[u8]>) -> Result<Arc<dyn Module>> {
        Ok(Arc::new(GpuModule::load(&self.context, module, text, native)?))
    }

    fn queue(&self, priority: i32) -> Result<Arc<dyn Queue>> {
        Ok(Arc::new(Stream::new(&self.context, priority, Arc::default())?))
    }

    unsafe fn adopt_queue(&self, handle: u64, owner: Owner) -> Result<Arc<dyn Queue>> {
        // SAFETY: the caller's promise.
        Ok(Arc::new(unsafe { Stream::adopt(&self.context, handle as sys::CUstream, owner)? }))
    }

    fn event(&self, timing: bool) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(GpuEvent::new(&self.context, timing)?))
    }

    fn prebuild(&self, commands: Vec<Command<KernelRef>>, namer: Namer) -> Result<Arc<dyn Prebuilt>> {
        Ok(Arc::new(GpuPrebuilt::new(&self.context, commands, namer)?))
    }

    fn prebuild_conditional(&self, conditional: Conditional, namer: Namer) -> Result<Arc<dyn Prebuilt>> {
        Ok(Arc::new(GpuPrebuilt::conditional(&self.context, &conditional, &self.condition_test()?, namer)?))
    }
}
