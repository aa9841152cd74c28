//! Finding and opening devices.

use crate::error::{Lift, refuse};
use crate::memory::Table;
use crate::stream::{Captures, Lanes};
use crate::{Result, Settings};
use kernweld_device::Info;
use kernweld_exec::Engine;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// What runs the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// This machine's processor, which runs PTX as native code.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
}

/// Prints the word that `KERNWELD_DEVICE` takes.
impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            DeviceKind::Cpu => "cpu",
            DeviceKind::Cuda => "cuda",
        })
    }
}

/// A description of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// A GPU or the CPU.
    pub kind: DeviceKind,
    /// The model.
    pub name: String,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// Multiprocessors, or worker threads.
    pub processors: u32,
    /// A GPU's compute capability, such as (9, 0).
    pub compute_capability: Option<(u32, u32)>,
    /// Whether it executes [pipelines](crate::Pipeline). Both kinds of device do.
    pub supports_pipelines: bool,
}

/// An open device, with its own memory, streams and settings. Clones are handles to the same one.
///
/// What is made on one `Device` cannot be used on another. Memory that was never freed is freed once the device and
/// everything made from it have been dropped, and its work is done.
///
/// ```
/// # use kernweld::*;
/// let device = Device::from_env()?;
/// println!("running on {}", device.info().name);
/// assert_eq!(device.buffer(&[1, 2])?.to_vec()?, [1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub id: u64,
    pub info: DeviceInfo,
    pub settings: Settings,
    pub backend: Arc<dyn kernweld_device::Device>,
    pub engine: Arc<Engine>,
    pub memory: Arc<Table>,
    pub lanes: Lanes,
    pub captures: Captures,
    pub checker: Option<Arc<kernweld_check::Checker>>,
}

/// A number that no other device, stream, capture or kernel has.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Device {
    /// Opens the device that the environment picks, with [`Settings::from_env`].
    pub fn from_env() -> Result<Device> {
        Device::open(&Settings::from_env()?)
    }

    /// Opens a device. Of several GPUs it takes the one that [`Settings::gpu`] names.
    pub fn open(settings: &Settings) -> Result<Device> {
        let needs_cpu = settings.diagnostics.plan_for.is_some() || settings.diagnostics.audit || settings.check;
        let kind = match settings.device {
            Some(DeviceKind::Cuda) if needs_cpu => {
                refuse!(InvalidSetting, "checking, KERNWELD_PLAN_FOR and KERNWELD_AUDIT need KERNWELD_DEVICE=cpu")
            }
            Some(kind) => kind,
            None if needs_cpu || (settings.gpu == 0 && kernweld_cuda::count() == 0) => DeviceKind::Cpu,
            None => DeviceKind::Cuda,
        };
        let checker = crate::check::checker_for(settings)?;
        let backend = match kind {
            _ if let Some(checker) = checker.clone() => {
                kernweld_cpu::open_checked(settings.diagnostics.cpu.clone(), checker).lift()?
            }
            DeviceKind::Cpu => kernweld_cpu::open(settings.diagnostics.cpu.clone()).lift()?,
            DeviceKind::Cuda => kernweld_cuda::open(settings.gpu).lift()?,
        };
        if kind == DeviceKind::Cuda && settings.diagnostics.inspect.record.is_some() {
            kernweld_interpose::ask_stand_in_to_stand_aside();
        }
        let (memory, for_engine) = (Arc::new(Table::default()), settings.for_engine());
        let policy = settings.diagnostics.holding.or(for_engine.holding());
        let engine = Engine::new(backend.clone(), memory.clone(), for_engine);
        Ok(Device(Arc::new(Shared {
            id: unique_id(),
            info: DeviceInfo {
                supports_pipelines: !settings.diagnostics.no_pipelines,
                ..describe(kind, backend.info())
            },
            settings: settings.clone(),
            lanes: Lanes::new(&backend, &engine, &memory, policy)?,
            engine,
            memory,
            captures: Captures::default(),
            checker,
            backend,
        })))
    }

    /// The devices of this machine: its GPUs, and then the CPU.
    ///
    /// ```
    /// # use kernweld::*;
    /// assert!(Device::list()?.iter().any(|device| device.kind == DeviceKind::Cpu));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn list() -> Result<Vec<DeviceInfo>> {
        let gpus = (0..kernweld_cuda::count()).map(|ordinal| (DeviceKind::Cuda, kernweld_cuda::open(ordinal)));
        let all = gpus.chain([(DeviceKind::Cpu, kernweld_cpu::open(Default::default()))]);
        all.map(|(kind, backend)| Ok(describe(kind, backend.lift()?.info()))).collect()
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// Waits for all work on all streams, and returns the first fault in it.
    pub fn synchronize(&self) -> Result<()> {
        self.0.captures.forbid_during_any("synchronising the device")?;
        let finished = self.0.lanes.synchronize_all();
        self.0.engine.flush_trace();
        finished
    }

    /// Refuses `what` if it was made on another device.
    pub(crate) fn owns(&self, device: u64, what: &str) -> Result<()> {
        if device != self.0.id {
            refuse!(InvalidValue, "{what} belongs to another device");
        }
        Ok(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.lanes.keep_until_all_done(self.memory.clone());
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Device").field(&self.0.info.name).finish()
    }
}

fn describe(kind: DeviceKind, info: &Info) -> DeviceInfo {
    DeviceInfo {
        kind,
        name: info.name.clone(),
        memory_bytes: info.total_memory,
        processors: info.target.processors,
        compute_capability: info.target.sm.map(|sm| (sm / 10, sm % 10)),
        supports_pipelines: true,
    }
}

/// All of a device's limits.
pub fn backend_info(device: &Device) -> &Info {
    device.0.backend.info()
}

/// How many bytes of the device's memory are free.
pub fn free_memory(device: &Device) -> Result<u64> {
    device.0.backend.free_memory().lift()
}

/// Room that the device sets aside for kernels, after making it at least `wanted` if that is given.
pub fn limit(device: &Device, limit: kernweld_device::Limit, wanted: Option<u64>) -> Result<u64> {
    device.0.lanes.release("changing a limit");
    device.0.backend.limit(limit, wanted).lift()
}
