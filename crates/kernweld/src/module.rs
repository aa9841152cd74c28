//! Loaded code: modules, their kernels and their variables.

use crate::device::unique_id;
use crate::error::{Lift, error, refuse};
use crate::memory::{Allocation, AllocationKind, Owner};
use crate::{Device, ErrorKind, Result};
use indexmap::IndexMap;
use kernweld_device::Resources;
use kernweld_exec::LoadedKernel;
use kernweld_graph::KernelId;
use kernweld_graph::validate::LaunchLimits;
use kernweld_ptx::{Function, Linkage, Space, Word};
use kernweld_toolchain::Nvrtc;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// PTX loaded on a device. Clones are handles to the same code, which stays loaded while a kernel of it is in use.
///
/// ```
/// # use kernweld::*;
/// # let device = Device::from_env()?;
/// let ptx = ".version 7.0 .target sm_70 .address_size 64 .visible .global .u8 seed = 9; .entry idle() { ret; }";
/// // SAFETY: the kernel touches nothing.
/// let module = unsafe { device.load_ptx(ptx) }?;
/// assert_eq!(module.kernel("idle")?.name(), "idle");
/// let mut seed = [0];
/// // SAFETY: nothing else uses the variable.
/// unsafe { device.read_bytes(module.variable("seed")?.start, &mut seed) }?;
/// assert_eq!(seed, [9]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    device: Device,
    source: Arc<kernweld_ptx::Module>,
    code: Arc<dyn kernweld_device::Module>,
    variables: BTreeMap<Word, Range<u64>>,
    addresses: Arc<BTreeMap<Word, u64>>,
    kernels: IndexMap<Word, OnceLock<Box<Entry>>>,
}

/// A kernel of a [`Module`].
#[derive(Clone)]
pub struct Kernel {
    module: Module,
    index: usize,
}

pub(crate) struct Entry {
    pub id: KernelId,
    pub loaded: LoadedKernel,
    pub conduct: Arc<kernweld_exec::Conduct>,
    pub parameters: Vec<Range<usize>>,
    /// For each 8 bytes of the arguments, whether the kernel reads any of them.
    pub reads_word: Vec<bool>,
    pub limits: LaunchLimits,
    pub is_known_to_holder: AtomicBool,
}

impl Device {
    /// Loads PTX text. An error names the line and column of what is malformed, or the instruction that the device
    /// lacks.
    ///
    /// # Safety
    /// The code is trusted. A kernel can reach all of the device's memory, and on the CPU device all of the process's.
    /// The caller promises that its kernels stay within the memory that they are given, with the shapes and arguments
    /// that the program launches them with.
    pub unsafe fn load_ptx(&self, ptx: &str) -> Result<Module> {
        let source = Arc::new(kernweld_ptx::parse(ptx).lift()?);
        kernweld_ptx::verify(&source).lift()?;
        let code = self.0.backend.load(&source, ptx, None).lift()?;

        let mut variables = BTreeMap::new();
        for variable in source.variables() {
            if matches!(variable.space, Space::Global | Space::Const) && variable.linkage != Linkage::Extern {
                // A driver drops some variables, such as string literals and those that nothing uses.
                if let Ok(range) = code.variable(&variable.name) {
                    variables.insert(variable.name.clone(), range);
                }
            }
        }
        for range in variables.values().filter(|range| !range.is_empty()) {
            self.0.memory.insert(Allocation { range: range.clone(), kind: AllocationKind::Variable }, Owner::Outside);
        }
        let addresses = Arc::new(variables.iter().map(|(name, range)| (name.clone(), range.start)).collect());
        let defined = source.functions().filter(|function| function.is_kernel && function.body.is_some());
        let kernels = defined.map(|function| (function.name.clone(), OnceLock::new())).collect();
        Ok(Module(Arc::new(Loaded { device: self.clone(), source, code, variables, addresses, kernels })))
    }
}

impl Device {
    /// Compiles HIP or CUDA source, and loads it. The compiler is clang, or NVRTC where only that is installed.
    /// `options` go to it: both take `-DTILE=16`, `-I` and `-std=`.
    ///
    /// The source sees the usual device functions without including anything. Declare a kernel `extern "C"` to find it by
    /// its plain name. The error holds the compiler's messages, or says what to install.
    ///
    /// # Safety
    /// As for [`load_ptx`](Device::load_ptx).
    ///
    /// ```no_run
    /// # use kernweld::*;
    /// # fn main() -> Result<()> {
    /// # let device = Device::from_env()?;
    /// let source = r#"extern "C" __global__ void halve(float *x) { x[threadIdx.x] /= 2; }"#;
    /// // SAFETY: it is launched with no more threads than `x` has elements.
    /// let halve: Function<(View<f32>,)> = unsafe { device.load_source(source, &[]) }?.function("halve")?;
    /// # Ok(()) }
    /// ```
    pub unsafe fn load_source(&self, source: &str, options: &[&str]) -> Result<Module> {
        let compiled = match kernweld_toolchain::is_clang_absent().then(Nvrtc::find).flatten() {
            Some(nvrtc) => {
                let headers = ["cuda_runtime.h", "cuda.h", "hip/hip_runtime.h"].map(|name| (name, ""));
                // NVRTC 12 would aim lower than what kernels commonly need, and NVRTC 13 knows nothing before sm_75.
                let sm = self.0.backend.info().target.sm.map_or(75, |sm| sm.min(75));
                let is_named = options.iter().any(|it| it.starts_with("-arch") || it.starts_with("--gpu-architecture"));
                let architecture = (!is_named).then(|| format!("-arch=compute_{sm}"));
                nvrtc.compile(source, "source", &headers, &[options, architecture.as_deref().as_slice()].concat())
            }
            None => kernweld_toolchain::compile_to_ptx(source, "source", &[], options),
        };
        let compiled = compiled.map_err(|log| error(ErrorKind::InvalidCode, log.trim_end()))?;
        if !compiled.log.is_empty() {
            tracing::warn!("{}", compiled.log.trim_end());
        }
        // SAFETY: the caller makes the same promise.
        unsafe { self.load_ptx(&compiled.ptx) }
    }
}

impl Module {
    /// The kernel with this name, as the PTX spells it.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let (Some((index, _, entry)), module) = (self.0.kernels.get_full(name), self.clone()) else {
            refuse!(NotFound, "the module has no kernel named {name:?}");
        };
        if entry.get().is_none() {
            let prepared = self.prepare(self.0.source.function(name).expect("the kernel is defined"))?;
            entry.get_or_init(|| Box::new(prepared));
        }
        Ok(Kernel { module, index })
    }

    /// The addresses of a `.global` or `.const` variable, valid while the module is loaded.
    pub fn variable(&self, name: &str) -> Result<Range<u64>> {
        let Some(range) = self.0.variables.get(name) else {
            refuse!(NotFound, "the module has no variable named {name:?}");
        };
        Ok(range.clone())
    }

    fn prepare(&self, function: &Function) -> Result<Entry> {
        let Loaded { device, source, code, addresses, .. } = &*self.0;
        let (code, info) = (code.kernel(&function.name).lift()?, device.0.backend.info());
        let resources = code.resources();
        let block_of = |attribute| {
            let sides = function.attribute(attribute)?;
            Some([0, 1, 2].map(|axis| sides.get(axis).map_or(1, |&side| side.try_into().unwrap_or(u32::MAX))))
        };
        let declared_most = block_of("maxntid").map_or(u32::MAX, |most| most.into_iter().fold(1, u32::saturating_mul));
        let limits = LaunchLimits {
            grid: info.max_grid,
            block: info.max_block,
            block_threads: resources.max_block_threads.min(info.max_block_threads).min(declared_most),
            required_block: block_of("reqntid"),
            dynamic_shared_bytes: info.target.shared_bytes.saturating_sub(resources.static_shared_bytes),
        };
        let source = kernweld_compiler::Kernel::new(source.clone(), function.name.clone(), addresses.clone());
        let source = Arc::new(source);
        let conduct = kernweld_exec::Conduct::of_ptx(source.clone());
        let loaded = LoadedKernel { source: kernweld_exec::Source::Ptx(source), code };
        let parameters = function.param_layout();
        let mut reads_word = vec![false; parameters.last().map_or(0, |last| last.end / 8)];
        for bytes in function.param_reads() {
            reads_word.iter_mut().take(bytes.end.div_ceil(8)).skip(bytes.start / 8).for_each(|read| *read = true);
        }
        let (id, is_known_to_holder) = (KernelId(unique_id()), false.into());
        Ok(Entry { id, loaded, conduct, parameters, reads_word, limits, is_known_to_holder })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let known = self.kernels.values().filter_map(OnceLock::get).filter(|it| it.is_known_to_holder.load(Relaxed));
        if let known @ [_, ..] = &Vec::from_iter(known.map(|entry| entry.id.0))[..] {
            self.device.0.lanes.forget_kernels(known.into());
        }
        if self.variables.is_empty() {
            return;
        }
        for range in self.variables.values() {
            self.device.0.memory.remove(range.start, |kind| kind == AllocationKind::Variable);
        }
        // A queued copy may use a variable, and knows nothing of its module.
        self.device.0.lanes.keep_until_all_done(self.code.clone());
    }
}

impl Kernel {
    /// Its name in the PTX.
    pub fn name(&self) -> &str {
        self.module.0.kernels.get_index(self.index).expect("the index came from this map").0
    }

    pub(crate) fn device(&self) -> &Device {
        &self.module.0.device
    }

    pub(crate) fn declaration(&self) -> &Function {
        self.module.0.source.function(self.name()).expect("the kernel is defined")
    }

    #[inline]
    pub(crate) fn entry(&self) -> &Entry {
        self.module.0.kernels[self.index].get().expect("a kernel is prepared before it is handed out")
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Module").field(&self.0.kernels.keys()).finish()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}

/// The names of a module's kernels.
pub fn kernel_names(module: &Module) -> impl Iterator<Item = &str> {
    module.0.kernels.keys().map(Word::as_str)
}

/// A number that is the same for every handle to a kernel, and is never reused.
pub fn kernel_id(kernel: &Kernel) -> u64 {
    kernel.entry().id.0
}

/// Where each parameter lies in the argument buffer, which ends with the last one.
#[inline]
pub fn parameters(kernel: &Kernel) -> &[Range<usize>] {
    &kernel.entry().parameters
}

/// What a kernel needs of the device.
pub fn resources(kernel: &Kernel) -> Resources {
    let entry = kernel.entry();
    Resources { max_block_threads: entry.limits.block_threads, ..entry.loaded.code.resources() }
}

/// The architecture that a kernel's PTX was written for, such as 70.
pub fn architecture(kernel: &Kernel) -> Option<u32> {
    kernel.module.0.source.architecture()
}
