//! What the driver says of a kernel's code, and where that came from.

use crate::image::{Image, VENDOR_CODE, vendor};
use crate::modules::MODULES;
use cudarc::driver::sys::{self, CUfunction, CUfunction_attribute::*, CUgraphNode, CUkernel, CUmodule, CUresult};
use kernweld_cuda::get;
use kernweld_device::Result;
use kernweld_ptx::{Module, Space, Word};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

/// The first driver that says where a kernel's parameters lie.
const PARAMETER_INFO_VERSION: i32 = 12_040;

/// No kernel has more bytes of parameters than this, and so no more parameters.
const MOST_PARAMETER_BYTES: usize = 32_764;

/// A kernel node's code.
pub struct Function {
    /// A node that launched it when it was read, or null.
    pub node: CUgraphNode,
    pub handle: CUfunction,
    /// Its handle in a library, or null.
    pub kernel: CUkernel,
    pub module: CUmodule,
    pub name: String,
    /// The virtual architecture that it was compiled for, that of its machine code, and the GPU's own.
    pub arch: u32,
    pub binary: u32,
    pub sm: u32,
}

// SAFETY: its pointers are handles, which any thread may give to the driver.
unsafe impl Send for Function {}
// SAFETY: as for `Send`.
unsafe impl Sync for Function {}

/// Gives the image that a function was loaded from, or why that is not certain.
pub type Finder<'a> = dyn FnMut(&Function) -> std::result::Result<Arc<Image>, String> + 'a;

impl Function {
    /// # Safety
    /// The function is live, and stays so while this is used.
    pub(crate) unsafe fn new(node: CUgraphNode, handle: CUfunction, kernel: CUkernel, sm: u32) -> Result<Function> {
        // SAFETY: the caller's promise.
        unsafe {
            let attribute = |which| get!(cuFuncGetAttribute(which, handle)).map(|value| value as u32);
            Ok(Function {
                name: CStr::from_ptr(get!(cuFuncGetName(handle))?).to_string_lossy().into(),
                module: get!(cuFuncGetModule(handle))?,
                arch: attribute(CU_FUNC_ATTRIBUTE_PTX_VERSION)?,
                binary: attribute(CU_FUNC_ATTRIBUTE_BINARY_VERSION)?,
                sm,
                node,
                handle,
                kernel,
            })
        }
    }

    /// # Safety
    /// The program is launching this function, or this kernel of a library.
    pub(crate) unsafe fn of_launch(handle: usize, sm: u32) -> Result<Function> {
        let kernel: CUkernel = if MODULES.lock().is_kernel(handle) { handle as _ } else { null_mut() };
        // SAFETY: the caller's promise.
        unsafe {
            let function = if kernel.is_null() { handle as _ } else { get!(cuKernelGetFunction(kernel))? };
            Function::new(null_mut(), function, kernel, sm)
        }
    }

    /// Its image, unless it is already plain that nothing can be had of that.
    pub(crate) fn image(&self, find: &mut Finder) -> std::result::Result<Arc<Image>, String> {
        let image = find(self).and_then(|image| image.refusal().map(String::from).map_or(Ok(image), Err));
        let is_named_so = image.as_ref().err().is_none_or(|why| !why.starts_with(VENDOR_CODE));
        if is_named_so && vendor::is_theirs(&self.name) { Err(VENDOR_CODE.into()) } else { image }
    }

    /// Its module's PTX, if that is certainly the source of its code.
    pub(crate) fn ptx(&self, image: &Image) -> std::result::Result<Arc<Module>, String> {
        image.ptx(&self.name, self.arch, self.sm)
    }

    /// Where each of its parameters lies among its arguments. An old driver leaves that to the PTX.
    pub(crate) fn layout(&self, image: Option<&Image>) -> std::result::Result<Vec<Range<usize>>, String> {
        if !kernweld_cuda::driver::probe().is_ok_and(|driver| driver.version >= PARAMETER_INFO_VERSION) {
            let module = image.and_then(|image| self.ptx(image).ok());
            let layout = module.and_then(|module| Some(module.function(&self.name)?.param_layout()));
            return layout
                .ok_or("it has no PTX, and a driver before release 550 does not describe its parameters".into());
        }
        let mut layout = Vec::new();
        for index in 0..MOST_PARAMETER_BYTES {
            let (mut offset, mut bytes) = (0, 0);
            // SAFETY: the function is live.
            let status = unsafe { sys::cuFuncGetParamInfo(self.handle, index, &mut offset, &mut bytes) };
            // That is how the list ends.
            if status as u32 == CUresult::CUDA_ERROR_INVALID_VALUE as u32 {
                break;
            }
            kernweld_cuda::driver::check("cuFuncGetParamInfo", status).map_err(|error| error.to_string())?;
            layout.push(offset..offset + bytes);
        }
        Ok(layout)
    }
}

/// The address and length of a module's variable.
///
/// # Safety
/// The module is live.
pub unsafe fn variable(module: CUmodule, name: &str) -> Option<[u64; 2]> {
    let (name, mut bytes) = (CString::new(name).ok()?, 0);
    // SAFETY: the caller's promise.
    let address = unsafe { get!(cuModuleGetGlobal_v2(&mut bytes, module, name.as_ptr())) }.ok()?;
    Some([address, bytes as u64])
}

/// The addresses of the variables that a module's PTX has. A kernel that names one that is missing here is not rewritten.
///
/// # Safety
/// The module is live.
pub unsafe fn ptx_variables(handle: CUmodule, module: &Module) -> BTreeMap<Word, u64> {
    let on_device = module.variables().filter(|variable| {
        matches!(variable.space, Space::Global | Space::Const)
            && !variable.annotations.iter().any(|note| note.contains("managed"))
    });
    // SAFETY: the caller's promise.
    on_device.filter_map(|it| Some((it.name.clone(), unsafe { variable(handle, &it.name) }?[0]))).collect()
}
