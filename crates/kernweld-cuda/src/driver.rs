//! Finds the driver, and turns its status codes into errors.

use cudarc::driver::sys::{self, CUresult};
use kernweld_device::{Error, Fault, FaultKind, Result};
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

/// The first version with every function that is called unconditionally. A missing one would panic.
const OLDEST_VERSION: i32 = 12_000;

/// The first version whose graphs have kinds of edge, and conditional nodes.
const EDGE_DATA_VERSION: i32 = 12_030;

#[derive(Clone, Copy)]
pub struct Driver {
    /// 1000 × major + 10 × minor.
    pub version: i32,
    pub devices: usize,
}

impl Driver {
    pub fn has_edge_data(&self) -> bool {
        self.version >= EDGE_DATA_VERSION
    }
}

/// Calls a driver function, and names it in the error.
#[macro_export]
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}

/// Calls a driver function that returns a value through its first argument, which is left out here.
#[macro_export]
macro_rules! get {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut value = std::mem::MaybeUninit::uninit();
        $crate::call!($function(value.as_mut_ptr(), $($argument),*)).map(|()| value.assume_init())
    }};
}

pub use {call, get};

/// A handle of the driver's.
#[derive(Debug, PartialEq, Eq)]
pub struct Handle<T>(pub *mut T);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

// SAFETY: any thread may use a handle. Graphs, the one kind that the driver does not lock, sit behind a mutex.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

pub fn probe() -> Result<Driver> {
    static FOUND: OnceLock<Result<Driver>> = OnceLock::new();
    FOUND.get_or_init(find).clone()
}

fn find() -> Result<Driver> {
    let unusable = |error: Error| Error::NoDevice(format!("the NVIDIA driver finds no GPU that it can use ({error})"));
    // SAFETY: the library is NVIDIA's, every version of it has these functions, and they are called once it is found.
    unsafe {
        if !sys::is_culib_present() {
            return Err(Error::NoDevice("no NVIDIA driver is installed: libcuda.so.1 cannot be loaded".into()));
        }
        let version = get!(cuDriverGetVersion()).map_err(unusable)?;
        if version < OLDEST_VERSION {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            let advice = "install release 525 or later, for CUDA 12";
            return Err(Error::NoDevice(format!("the NVIDIA driver is for CUDA {major}.{minor}: {advice}")));
        }
        call!(cuInit(0)).map_err(unusable)?;
        Ok(Driver { version, devices: get!(cuDeviceGetCount()).map_err(unusable)? as usize })
    }
}

#[inline]
pub fn check(function: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(error(function, status)) }
}

/// Whether a query found its stream or event finished.
pub fn is_ready(function: &str, status: CUresult) -> Result<bool> {
    if status == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { check(function, status).map(|()| true) }
}

#[cold]
fn error(function: &str, status: CUresult) -> Error {
    let mut text = MaybeUninit::<*const c_char>::uninit();
    // SAFETY: on success the driver has stored a pointer to a static string.
    let description = unsafe {
        match sys::cuGetErrorString(status, text.as_mut_ptr()) {
            CUresult::CUDA_SUCCESS => CStr::from_ptr(text.assume_init()).to_string_lossy(),
            _ => "unknown error".into(),
        }
    };
    let said = format!("{function}: {description} (CUDA error {})", status as u32);
    let fault = |kind| {
        let cause = format!("{description} on the GPU, which this process can no longer use");
        Error::Fault(Fault { kind, cause, place: None })
    };
    use CUresult::*;
    // Compared one by one: a newer driver may return a code that the enum lacks, which a jump table would not survive.
    let is = |codes: &[CUresult]| codes.iter().any(|&code| code as u32 == status as u32);
    if is(&[CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_MISALIGNED_ADDRESS, CUDA_ERROR_INVALID_ADDRESS_SPACE]) {
        fault(FaultKind::IllegalAddress)
    } else if is(&[CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_ILLEGAL_INSTRUCTION]) {
        fault(FaultKind::Trap)
    } else if is(&[CUDA_ERROR_ASSERT]) {
        fault(FaultKind::Assert)
    } else if is(&[CUDA_ERROR_HARDWARE_STACK_ERROR, CUDA_ERROR_INVALID_PC, CUDA_ERROR_LAUNCH_TIMEOUT]) {
        fault(FaultKind::Other)
    } else if is(&[CUDA_ERROR_OUT_OF_MEMORY]) {
        Error::OutOfMemory(said)
    } else if is(&[
        CUDA_ERROR_INVALID_PTX,
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
        CUDA_ERROR_NO_BINARY_FOR_GPU,
        CUDA_ERROR_INVALID_IMAGE,
    ]) {
        Error::BadCode(said)
    } else if is(&[CUDA_ERROR_NOT_SUPPORTED]) {
        Error::Unsupported(said)
    } else {
        Error::Driver(said)
    }
}
