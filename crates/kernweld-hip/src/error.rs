//! Failures: HIP's code for each, with a sentence of cause.

use crate::abi::*;
use crate::call::call;
use kernweld::ErrorKind;
use std::ffi::CStr;

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub code: hipError_t,
    pub cause: Box<str>,
    /// Whether the cause is printed even without `KERNWELD_LOG`, because no code could tell the user what to fix.
    pub loud: bool,
}

impl Failure {
    #[cold]
    pub fn new(code: hipError_t, cause: std::fmt::Arguments) -> Failure {
        Failure { code, cause: cause.to_string().into(), loud: false }
    }

    /// Where HIP reports the same fault with another code.
    pub fn recoded(self, from: hipError_t, to: hipError_t) -> Failure {
        if self.code == from { Failure { code: to, ..self } } else { self }
    }
}

macro_rules! failure {
    ($code:expr, $($cause:tt)*) => { $crate::error::Failure::new($code, format_args!($($cause)*)) };
}

macro_rules! invalid {
    ($($cause:tt)*) => { $crate::error::failure!($crate::abi::hipErrorInvalidValue, $($cause)*) };
}

/// Returns `hipErrorInvalidValue` unless a condition holds.
macro_rules! require {
    ($condition:expr, $($cause:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($cause)*));
        }
    };
}

pub(crate) use {failure, invalid, require};

pub(crate) fn check_flags(flags: u32, known: u32) -> Result {
    require!(flags & !known == 0, "the flags {flags:#x} have bits outside {known:#x}");
    Ok(())
}

impl From<kernweld::Error> for Failure {
    #[cold]
    fn from(error: kernweld::Error) -> Failure {
        use ErrorKind::*;
        let code = match error.kind() {
            InvalidValue | Cycle | TooLarge | FreedMemory => hipErrorInvalidValue,
            InvalidPitch => hipErrorInvalidPitchValue,
            InvalidShape => hipErrorInvalidConfiguration,
            InvalidEvent => hipErrorInvalidHandle,
            InvalidSetting => hipErrorNotInitialized,
            InvalidCode => hipErrorInvalidImage,
            NotFound => hipErrorNotFound,
            NoDevice => hipErrorNoDevice,
            OutOfMemory => hipErrorOutOfMemory,
            NotReady => hipErrorNotReady,
            Unsupported => hipErrorNotSupported,
            IllegalState => hipErrorIllegalState,
            AlreadyRegistered => hipErrorHostMemoryAlreadyRegistered,
            NotRegistered => hipErrorHostMemoryNotRegistered,
            IllegalAddress => hipErrorIllegalAddress,
            Assertion => hipErrorAssert,
            Fault => hipErrorLaunchFailure,
            CaptureUnsupported => hipErrorStreamCaptureUnsupported,
            CaptureInvalidated => hipErrorStreamCaptureInvalidated,
            CaptureMerge => hipErrorStreamCaptureMerge,
            CaptureUnmatched => hipErrorStreamCaptureUnmatched,
            CaptureUnjoined => hipErrorStreamCaptureUnjoined,
            CaptureIsolation => hipErrorStreamCaptureIsolation,
            CaptureImplicit => hipErrorStreamCaptureImplicit,
            CaptureWrongThread => hipErrorStreamCaptureWrongThread,
            CapturedEvent => hipErrorCapturedEvent,
            TopologyChanged | KindChanged | ParametersChanged => hipErrorGraphExecUpdateFailure,
            _ => hipErrorUnknown,
        };
        let loud = code == hipErrorUnknown
            || matches!(error.kind(), InvalidSetting | NoDevice | FreedMemory | IllegalAddress | Assertion | Fault);
        Failure { code, cause: error.to_string().into(), loud }
    }
}

/// Codes that no call here returns are described by their names.
#[allow(non_upper_case_globals)]
fn describe(code: hipError_t) -> Option<&'static CStr> {
    Some(match code {
        hipSuccess => c"no error",
        hipErrorInvalidValue => c"invalid argument",
        hipErrorOutOfMemory => c"out of memory",
        hipErrorNotInitialized => c"the runtime could not start: a setting is wrong, or the process was forked",
        hipErrorInvalidConfiguration => c"the device cannot launch a grid or block of this size",
        hipErrorInvalidPitchValue => c"the pitch is less than the width",
        hipErrorInvalidSymbol => c"not a device variable",
        hipErrorInvalidMemcpyDirection => c"not a direction that this copy can have",
        hipErrorMissingConfiguration => c"a kernel was called without a grid and a block",
        hipErrorInvalidDeviceFunction => c"not a kernel",
        hipErrorNoDevice => c"the device is missing",
        hipErrorInvalidDevice => c"no device has this number",
        hipErrorInvalidImage => c"the device cannot load this code",
        hipErrorInvalidContext => c"not a context",
        hipErrorUnsupportedLimit => c"the device has no such limit to read or set",
        hipErrorFileNotFound => c"file not found",
        hipErrorOperatingSystem => c"the operating system refused a request",
        hipErrorInvalidHandle => c"invalid resource handle",
        hipErrorIllegalState => c"the call does not suit the present state",
        hipErrorNotFound => c"nothing has this name",
        hipErrorNotReady => c"the work has not finished",
        hipErrorIllegalAddress => c"a kernel used an illegal memory address",
        hipErrorContextIsDestroyed => c"the stream does not exist, or has been destroyed",
        hipErrorAssert => c"an assertion failed in a kernel",
        hipErrorHostMemoryAlreadyRegistered => c"the memory is registered already",
        hipErrorHostMemoryNotRegistered => c"the memory is not registered",
        hipErrorLaunchFailure => c"a kernel trapped, or failed while running",
        hipErrorCooperativeLaunchTooLarge => c"the blocks of a cooperative launch cannot all run at once",
        hipErrorNotSupported => c"operation not supported",
        hipErrorStreamCaptureUnsupported => c"the call is not allowed during a capture",
        hipErrorStreamCaptureInvalidated => c"an earlier illegal call invalidated the capture",
        hipErrorStreamCaptureMerge => c"the call would merge two captures",
        hipErrorStreamCaptureUnmatched => c"the capture began on another stream",
        hipErrorStreamCaptureUnjoined => c"a stream forked from the capture is unjoined",
        hipErrorStreamCaptureIsolation => c"captured work would depend on work outside the capture",
        hipErrorStreamCaptureImplicit => c"the null stream would wait for a stream that is capturing",
        hipErrorCapturedEvent => c"the event was last recorded in a capture",
        hipErrorStreamCaptureWrongThread => c"the capture began on another thread",
        hipErrorGraphExecUpdateFailure => c"the graph differs too much to update the executable",
        hipErrorUnknown => c"unknown error",
        _ => return name_of(hipError_t_NAMES, code),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetErrorName(code: hipError_t) -> In<u8> {
    In::lend_text(name_of(hipError_t_NAMES, code).unwrap_or(c"hipErrorUnknown"))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetErrorString(code: hipError_t) -> In<u8> {
    In::lend_text(describe(code).unwrap_or(c"unknown error"))
}

fn known(text: Option<&'static CStr>, code: hipError_t) -> Result<In<u8>> {
    text.map(In::lend_text).ok_or_else(|| invalid!("{code} is not an error code"))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvGetErrorName(code: hipError_t, name: Out<In<u8>>) -> hipError_t {
    call(|_| name.give("name", || known(name_of(hipError_t_NAMES, code), code)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvGetErrorString(code: hipError_t, text: Out<In<u8>>) -> hipError_t {
    call(|_| text.give("text", || known(describe(code), code)))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_internal_cuda_error_name(code: hipError_t) -> In<u8> {
    In::lend_text(name_of(cudaError_t_NAMES, code).unwrap_or(c"cudaErrorUnknown"))
}
