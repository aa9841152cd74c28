//! Remembers what each of the program's modules and libraries was loaded from, since the driver does not say.

use crate::function::Function;
use crate::hooks::{Arguments, Hook, SUCCESS, guarded};
use crate::image::{Image, vendor};
use cudarc::driver::sys::CUjit_option::{CU_JIT_FAST_COMPILE, CU_JIT_GENERATE_DEBUG_INFO, CU_JIT_OPTIMIZATION_LEVEL};
use kernweld_cuda::get;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// A call of the driver's that this file must hear of.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    LoadData(Options),
    LoadFile(Options),
    LibraryModule,
    LibraryKernel,
    LibraryKernels,
}

/// Which arguments of a loading call are the count, the names and the values of its options for the assembler.
type Options = Option<[usize; 3]>;

impl Event {
    /// # Safety
    /// The hook is this event's, and the arguments suit its function.
    pub unsafe fn around(self, hook: &Hook, arguments: &Arguments) -> u32 {
        // SAFETY: the caller's promise.
        unsafe {
            let status = hook.call(arguments);
            if status == SUCCESS {
                guarded(|| self.after(arguments));
            }
            status
        }
    }

    /// # Safety
    /// The driver's function has just succeeded with these arguments.
    unsafe fn after(self, arguments: &Arguments) {
        let [first, second, third, ..] = *arguments;
        // SAFETY: the caller's promise: a result has been stored, and what was taken as a string or an image is one.
        unsafe {
            let (result, text) = (|| *(first as *const usize), |address: usize| CStr::from_ptr(address as _));
            let loaded = |mut image: Image, options: Options| {
                image.jit_options =
                    options.map(|places| jit_options(places.map(|at| arguments[at]))).unwrap_or_default();
                MODULES.lock().images.insert(result(), Arc::new(image));
            };
            match self {
                Event::LoadData(options) => loaded(Image::at(second as _), options),
                Event::LoadFile(options) => loaded(image_in_file(text(second)), options),
                Event::LibraryModule => MODULES.lock().module_of_library(result(), second),
                Event::LibraryKernel => MODULES.lock().kernel_of_library(result(), second, text(third)),
                Event::LibraryKernels => enumerated(first as _, second as u32, third),
            }
        }
    }
}

fn image_in_file(path: &CStr) -> Image {
    match vendor::caller() {
        Some(library) => Image::of_vendor(&library),
        None => Image::new(&std::fs::read(OsStr::from_bytes(path.to_bytes())).unwrap_or_default()),
    }
}

/// Those that bear on rounding, as `ptxas` would take them.
///
/// # Safety
/// The driver has accepted these lists, of `count` names and values.
unsafe fn jit_options([count, names, values]: [usize; 3]) -> String {
    let spelt = (0..count as u32 as usize).filter_map(|index| {
        // SAFETY: the caller's promise.
        let (name, value) = unsafe { (*(names as *const u32).add(index), *(values as *const usize).add(index) as u32) };
        let level = (name == CU_JIT_OPTIMIZATION_LEVEL as u32).then(|| format!("-O{value} "));
        let is_hasty = name == CU_JIT_FAST_COMPILE as u32 && value != 0;
        level
            .or(is_hasty.then(|| "--fast-compile ".into()))
            .or((name == CU_JIT_GENERATE_DEBUG_INFO as u32 && value != 0).then(|| "-g ".into()))
    });
    spelt.collect()
}

/// # Safety
/// `cuLibraryEnumerateKernels` has just succeeded with these arguments.
unsafe fn enumerated(kernels: *const usize, room: u32, library: usize) {
    // SAFETY: the caller's promise, by which the list holds as many kernels as there was room for.
    unsafe {
        let count = get!(cuLibraryGetKernelCount(library as _)).map_or(0, |count| count.min(room));
        for kernel in (0..count as usize).map(|index| *kernels.add(index)) {
            if let Ok(name) = get!(cuKernelGetName(kernel as _)) {
                MODULES.lock().kernel_of_library(kernel, library, CStr::from_ptr(name));
            }
        }
    }
}

/// Handles are kept as numbers.
pub struct Modules {
    images: BTreeMap<usize, Arc<Image>>,
    /// For each name, the kernels that have it, each with its library.
    kernels: BTreeMap<String, BTreeMap<usize, usize>>,
}

pub static MODULES: Mutex<Modules> = Mutex::new(Modules { images: BTreeMap::new(), kernels: BTreeMap::new() });

static UNLOADS: AtomicU64 = AtomicU64::new(0);

/// How often code has been unloaded.
pub fn unloads() -> u64 {
    UNLOADS.load(SeqCst)
}

impl Modules {
    fn module_of_library(&mut self, module: usize, library: usize) {
        match self.images.get(&library).cloned() {
            Some(image) => self.images.insert(module, image),
            None => self.images.remove(&module),
        };
    }

    fn kernel_of_library(&mut self, kernel: usize, library: usize, name: &CStr) {
        self.kernels.entry(name.to_string_lossy().into()).or_default().insert(kernel, library);
    }

    pub fn unloaded(&mut self, handle: usize) {
        UNLOADS.fetch_add(1, SeqCst);
        if let Some(image) = self.images.remove(&handle) {
            *image.is_unloaded.write() = true;
            self.images.retain(|_, other| !Arc::ptr_eq(other, &image));
        }
        self.kernels.retain(|_, kernels| {
            kernels.retain(|_, library| *library != handle);
            !kernels.is_empty()
        });
    }

    /// Whether it is the handle of a library's kernel, which a launch may give in place of a function's.
    pub fn is_kernel(&self, handle: usize) -> bool {
        self.kernels.values().any(|kernels| kernels.contains_key(&handle))
    }

    /// Goes by handles alone, since names repeat across modules.
    pub fn find(&self, function: &Function) -> Result<Arc<Image>, String> {
        let is_this = |kernel: usize| match function.kernel.is_null() {
            // SAFETY: the kernel's library has not been unloaded, and a context is current.
            true => unsafe { get!(cuKernelGetFunction(kernel as _)).is_ok_and(|found| found == function.handle) },
            false => kernel == function.kernel.addr(),
        };
        let library = || {
            self.kernels.get(&function.name)?.iter().find(|&(&kernel, _)| is_this(kernel)).map(|(_, library)| library)
        };
        let image = self.images.get(&function.module.addr()).or_else(|| self.images.get(library()?));
        image.cloned().ok_or("its code was not seen being loaded".into())
    }
}
