//! Assembles and loads PTX.

use crate::context::Context;
use crate::driver::{Handle, call, get};
use crate::garbage::Object;
use cudarc::driver::sys::{self, CUfunc_st, CUfunction_attribute::*, CUjit_option, CUjitInputType, CUmod_st};
use kernweld_device::{Error, Kernel, KernelRef, Module, Resources, Result};
use std::any::Any;
use std::borrow::Cow;
use std::ffi::{CStr, CString, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const LOG_BYTES: usize = 16 << 10;

/// A block that has more shared memory than this must ask for it.
const USUAL_SHARED_BYTES: u32 = 48 << 10;

pub struct GpuModule {
    loaded: Arc<Loaded>,
    source: Arc<kernweld_ptx::Module>,
}

struct Loaded {
    context: Arc<Context>,
    handle: Handle<CUmod_st>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the module and all its kernels are gone, so nothing can launch one any more.
        unsafe { self.context.discard(Object::Module(self.handle)) };
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text)
        .map_err(|error| Error::BadCode(format!("PTX holds a zero byte at offset {}", error.nul_position())))
}

/// A driver refuses PTX that names a later version than it knows, though that seldom holds anything new.
fn as_old_as(driver: i32, text: &str) -> Cow<'_, str> {
    let (major, minor) = (driver / 1000, driver % 1000 / 10);
    // CUDA 12.0 brought PTX 8.0, and 12.6 brought none.
    let newest = (major - 4, minor - i32::from(major == 12 && minor >= 6));
    let Some(line) = text.lines().find(|line| line.trim_start().starts_with(".version")) else { return text.into() };
    let named = line.split_whitespace().nth(1).and_then(|version| version.split_once('.'));
    match named.and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?))) {
        Some(named @ (major, minor)) if named > newest => {
            let older = line.replacen(&format!("{major}.{minor}"), &format!("{}.{}", newest.0, newest.1), 1);
            text.replacen(line, &older, 1).into()
        }
        _ => text.into(),
    }
}

/// Runs `assemble` with options that collect the assembler's errors, and adds those to its own.
fn with_error_log<T>(assemble: impl FnOnce(&mut [CUjit_option; 2], &mut [*mut c_void; 2]) -> Result<T>) -> Result<T> {
    let mut log = vec![0u8; LOG_BYTES + 1];
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
    assemble(&mut options, &mut values).map_err(|error| {
        match CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().trim() {
            "" => error,
            log => Error::BadCode(format!("the NVIDIA driver rejects this PTX ({error}):\n{log}")),
        }
    })
}

/// The driver hands out machine code only through its linker.
pub fn assemble(context: &Context, text: &str) -> Result<Vec<u8>> {
    let (_relaxed, text) = (context.enter_relaxed()?, c_string(&as_old_as(context.driver.version, text))?);
    // SAFETY: the options and their log outlive the link, and the cubin is copied before the link is destroyed.
    with_error_log(|options, values| unsafe {
        let mut link = null_mut();
        call!(cuLinkCreate_v2(options.len() as u32, options.as_mut_ptr(), values.as_mut_ptr(), &mut link))?;
        let (kind, data, bytes) =
            (CUjitInputType::CU_JIT_INPUT_PTX, text.as_ptr().cast_mut().cast(), text.count_bytes() + 1);
        let (mut cubin, mut length) = (null_mut(), 0);
        let linked =
            call!(cuLinkAddData_v2(link, kind, data, bytes, c"kernweld.ptx".as_ptr(), 0, null_mut(), null_mut()))
                .and_then(|()| call!(cuLinkComplete(link, &mut cubin, &mut length)))
                .map(|()| std::slice::from_raw_parts(cubin.cast::<u8>(), length).to_vec());
        sys::cuLinkDestroy(link);
        linked
    })
}

impl GpuModule {
    pub fn load(
        context: &Arc<Context>,
        source: &Arc<kernweld_ptx::Module>,
        text: &str,
        native: Option<&[u8]>,
    ) -> Result<GpuModule> {
        let _relaxed = context.enter_relaxed()?;
        let text = c_string(&as_old_as(context.driver.version, text))?;
        let image = native.map_or(text.as_ptr().cast(), |cubin| cubin.as_ptr().cast());
        // SAFETY: the image is terminated text, or a cubin that this driver made.
        let handle = with_error_log(|options, values| unsafe {
            get!(cuModuleLoadDataEx(image, options.len() as u32, options.as_mut_ptr(), values.as_mut_ptr()))
        })?;
        Ok(GpuModule {
            loaded: Arc::new(Loaded { context: context.clone(), handle: Handle(handle) }),
            source: source.clone(),
        })
    }
}

impl Module for GpuModule {
    fn kernel(&self, name: &str) -> Result<KernelRef> {
        let source = self.source.function(name).filter(|function| function.is_kernel);
        let source = source.ok_or_else(|| Error::BadCode(format!("the module has no kernel named {name}")))?;
        let _relaxed = self.loaded.context.enter_relaxed()?;
        let symbol = c_string(name)?;
        // SAFETY: the module is loaded, and `function` is one of its own.
        unsafe {
            let function = get!(cuModuleGetFunction(self.loaded.handle.0, symbol.as_ptr()))?;
            let read = |attribute| get!(cuFuncGetAttribute(attribute, function)).map(|value| value as u32);
            Ok(Arc::new(GpuKernel {
                module: Some(self.loaded.clone()),
                name: name.into(),
                function: Handle(function),
                offsets: source.param_layout().iter().map(|param| param.start).collect(),
                resources: Resources {
                    max_block_threads: read(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
                    registers: read(CU_FUNC_ATTRIBUTE_NUM_REGS)?,
                    static_shared_bytes: read(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
                    local_bytes: read(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
                },
                has_all_shared: AtomicBool::new(false),
            }))
        }
    }

    fn variable(&self, name: &str) -> Result<Range<u64>> {
        let _relaxed = self.loaded.context.enter_relaxed()?;
        let (symbol, mut bytes) = (c_string(name)?, 0);
        // SAFETY: the module is loaded.
        let address = unsafe { get!(cuModuleGetGlobal_v2(&mut bytes, self.loaded.handle.0, symbol.as_ptr())) };
        let address = address.map_err(|error| match error {
            Error::Driver(said) => Error::BadCode(format!("the module has no variable named {name} ({said})")),
            other => other,
        })?;
        Ok(address..address + bytes as u64)
    }
}

pub struct GpuKernel {
    /// `None` for a kernel that CUDA code loaded, and whose shared memory it has set.
    module: Option<Arc<Loaded>>,
    name: String,
    pub function: Handle<CUfunc_st>,
    /// Where each parameter starts among a launch's arguments.
    pub offsets: Vec<usize>,
    resources: Resources,
    has_all_shared: AtomicBool,
}

impl GpuKernel {
    pub fn foreign(function: Handle<CUfunc_st>, name: &str, offsets: Vec<usize>) -> GpuKernel {
        GpuKernel {
            module: None,
            name: name.into(),
            function,
            offsets,
            resources: Resources::default(),
            has_all_shared: false.into(),
        }
    }

    pub fn is_foreign(&self) -> bool {
        self.module.is_none()
    }

    pub fn of(kernel: &KernelRef) -> &GpuKernel {
        (&**kernel as &dyn Any).downcast_ref().expect("a kernel runs on the device that loaded it")
    }

    /// Lets launches have this much dynamic shared memory. The context is current.
    pub fn allow_shared(&self, bytes: u32) -> Result<()> {
        let fixed = self.resources.static_shared_bytes;
        if let Some(module) = &self.module
            && bytes.saturating_add(fixed) > USUAL_SHARED_BYTES
            && !self.has_all_shared.load(Ordering::Acquire)
        {
            let most = module.context.shared_bytes.saturating_sub(fixed) as i32;
            // SAFETY: the function's module is loaded.
            unsafe {
                call!(cuFuncSetAttribute(self.function.0, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most))?
            };
            self.has_all_shared.store(true, Ordering::Release);
        }
        Ok(())
    }
}

impl Kernel for GpuKernel {
    fn resources(&self) -> Resources {
        self.resources
    }
}

impl std::fmt::Debug for GpuKernel {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.name)
    }
}

#[test]
fn ptx_names_no_later_version_than_the_driver_knows() {
    let text = "// 9.0\r\n  .version 9.0 // new\r\n.target sm_90a\n";
    for (driver, version) in [(12_030, "8.3"), (12_060, "8.5"), (12_090, "8.8"), (13_000, "9.0"), (13_020, "9.0")] {
        assert_eq!(as_old_as(driver, text), text.replace(".version 9.0", &format!(".version {version}")));
    }
}
