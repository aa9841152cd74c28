//! Remembers what each of the program's modules and libraries was loaded from, since the driver does not say.

use crate::image::Image;
use crate::node::Function;
use kernweld_cuda::get;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Handles are kept as numbers.
pub struct Modules {
    images: BTreeMap<usize, Arc<Image>>,
    /// For each name, the kernels that have it, each with its library.
    kernels: BTreeMap<String, BTreeMap<usize, usize>>,
}

pub static MODULES: Mutex<Modules> = Mutex::new(Modules { images: BTreeMap::new(), kernels: BTreeMap::new() });

impl Modules {
    pub fn loaded(&mut self, handle: usize, image: Image) {
        self.images.insert(handle, Arc::new(image));
    }

    pub fn module_of_library(&mut self, module: usize, library: usize) {
        match self.images.get(&library).cloned() {
            Some(image) => self.images.insert(module, image),
            None => self.images.remove(&module),
        };
    }

    pub fn kernel_of_library(&mut self, kernel: usize, library: usize, name: &str) {
        self.kernels.entry(name.into()).or_default().insert(kernel, library);
    }

    pub fn unloaded(&mut self, handle: usize) {
        if let Some(image) = self.images.remove(&handle) {
            self.images.retain(|_, other| !Arc::ptr_eq(other, &image));
        }
        self.kernels.retain(|_, kernels| {
            kernels.retain(|_, library| *library != handle);
            !kernels.is_empty()
        });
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
