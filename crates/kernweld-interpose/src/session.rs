//! Our hold on the GPU that the program is using.

use crate::left_alone;
use crate::memory::{DriverMemory, GpuMemory};
use crate::origin::Kernels;
use cudarc::driver::sys;
use kernweld_cuda::foreign::Gpu;
use kernweld_cuda::{call, get};
use kernweld_device::Result;
use kernweld_exec::{Engine, Inspect, Settings};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The first driver that names a function, and gives the kinds of a graph's edges.
pub const OLDEST_VERSION: i32 = 12_030;

#[derive(Clone)]
pub struct Session {
    pub gpu: Arc<Gpu>,
    pub engine: Arc<Engine>,
    pub memory: DriverMemory,
    pub kernels: Arc<Kernels>,
}

/// By device, for as long as its primary context lasts.
static GPUS: Mutex<BTreeMap<i32, Arc<Gpu>>> = Mutex::new(BTreeMap::new());

/// The device whose primary context is current.
pub fn current_device() -> Result<i32> {
    if kernweld_cuda::driver::probe()?.version < OLDEST_VERSION {
        return Err(left_alone("the driver is older than release 545, for CUDA 12.3"));
    }
    // SAFETY: the driver is initialised, and the primary context is let go again.
    unsafe {
        let (current, device, mut flags, mut is_active) = (get!(cuCtxGetCurrent())?, get!(cuCtxGetDevice())?, 0, 0);
        call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active))?;
        let primary =
            || get!(cuDevicePrimaryCtxRetain(device)).inspect(|_| _ = sys::cuDevicePrimaryCtxRelease_v2(device));
        if is_active != 0 && primary()? == current {
            Ok(device)
        } else {
            Err(left_alone("its context is not the GPU's primary one"))
        }
    }
}

/// Says that a device's primary context is gone. No background thread is using it.
pub fn end(device: i32) {
    let gpu = GPUS.lock().remove(&device);
    gpu.iter().for_each(|gpu| gpu.end_loan());
}

impl Session {
    pub fn current(settings: Settings) -> Result<Session> {
        if settings.level == kernweld_compiler::Level::Plain {
            return Err(left_alone("KERNWELD_OPT is 0"));
        }
        let (device, mut gpus) = (current_device()?, GPUS.lock());
        let gpu = gpus.get(&device).cloned().map_or_else(|| Gpu::borrow(device as usize).map(Arc::new), Ok)?;
        gpus.insert(device, gpu.clone());
        let memory = DriverMemory { device };
        // `record` saves the program's graphs itself.
        let inspect = Inspect { record: None, ..settings.inspect.clone() };
        let settings = Settings { plan_for: None, audit: false, inspect, ..settings };
        Ok(Session {
            engine: Engine::new(gpu.clone(), Arc::new(GpuMemory(gpu.clone(), memory)), settings),
            gpu,
            memory,
            kernels: Arc::default(),
        })
    }
}
