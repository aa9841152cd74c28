//! The program's kernels as executables have them. Their code is read later, on a compile thread.

use crate::function::{Function, ptx_variables, variable};
use crate::image::Image;
use crate::session::Session;
use cudarc::driver::sys::{CUmod_st, CUmodule};
use kernweld_compiler::Kernel;
use kernweld_cuda::driver::Handle;
use kernweld_cuda::foreign::Gpu;
use kernweld_exec::{Cubin, Foreign, LoadedKernel, Origin, Source};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// A kernel, and where its parameters lie.
pub type Described = (LoadedKernel, Arc<[Range<usize>]>);

/// Those of one context by their handles, each with its image.
#[derive(Default)]
pub struct Kernels(Mutex<HashMap<usize, (Arc<Image>, Described)>>);

impl Kernels {
    /// The same for every graph that launches the function, so that it is lifted and checked once.
    pub fn get(&self, session: &Session, function: &Function, image: Arc<Image>) -> Result<Described, String> {
        let (mut known, handle) = (self.0.lock(), function.handle.addr());
        // A handle may be given out again once its module has been unloaded.
        if let Some((_, described)) = known.get(&handle).filter(|(old, _)| Arc::ptr_eq(old, &image)) {
            return Ok(described.clone());
        }
        if known.len() == known.capacity() {
            known.retain(|_, (image, _)| !*image.is_unloaded.read());
        }
        let layout = function.layout(Some(&image))?;
        let code =
            kernweld_cuda::foreign::kernel(function.handle, &function.name, layout.iter().map(|it| it.start).collect());
        let &Function { ref name, module, arch, binary, sm, .. } = function;
        let (gpu, module) = (session.gpu.clone(), Handle(module));
        let origin = Loaded { gpu, image: image.clone(), module, name: name.clone(), arch, binary, sm };
        let source = Source::Foreign(Foreign::new(&session.engine, name, origin));
        let described = (LoadedKernel { source, code }, layout.into());
        known.insert(handle, (image, described.clone()));
        Ok(described)
    }
}

/// The rest is as in [`Function`].
struct Loaded {
    gpu: Arc<Gpu>,
    image: Arc<Image>,
    module: Handle<CUmod_st>,
    name: String,
    arch: u32,
    binary: u32,
    sm: u32,
}

impl Loaded {
    /// Calls `ask` with the module, while that cannot be unloaded and its context is current.
    fn with_module<T>(&self, ask: impl FnOnce(CUmodule) -> T) -> Option<T> {
        let (is_unloaded, _entered) = (self.image.is_unloaded.read(), self.gpu.enter().ok()?);
        (!*is_unloaded).then(|| ask(self.module.0))
    }
}

impl Origin for Loaded {
    fn cubin(&self) -> Result<Cubin, String> {
        Ok(self.image.cubin(&self.name, self.binary, self.sm)?)
    }

    fn variable(&self, name: &str) -> Option<u64> {
        // SAFETY: the module is live meanwhile.
        self.with_module(|module| unsafe { variable(module, name) })?.map(|[address, _]| address)
    }

    fn ptx(&self) -> Result<Kernel, String> {
        let ptx = self.image.ptx(&self.name, self.arch, self.sm)?;
        // SAFETY: the module is live meanwhile.
        let variables = self.with_module(|module| unsafe { ptx_variables(module, &ptx) });
        Ok(Kernel::new(ptx, self.name.as_str().into(), Arc::new(variables.ok_or("its module has been unloaded")?)))
    }
}
