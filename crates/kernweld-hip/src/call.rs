//! What surrounds every call: opening the device, stopping panics, logging, and the thread's last error.

use crate::abi::*;
use crate::error::{Failure, Result, failure};
use kernweld::{Device, internal};
use parking_lot::Mutex;
use std::cell::Cell;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static DEVICE: LazyLock<Result<Device>> = LazyLock::new(|| {
    extern "C" fn in_child() {
        IS_FORKED.store(true, Relaxed);
    }
    // SAFETY: the handler only stores a flag.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    Ok(Device::from_env()?)
});

/// A child has none of the runtime's threads, so whatever waited for one would hang.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

#[inline]
fn device() -> Result<&'static Device> {
    if IS_FORKED.load(Relaxed) {
        let failure = failure!(hipErrorNotInitialized, "this process was forked after its parent's first HIP call");
        return Err(Failure { loud: true, ..failure });
    }
    DEVICE.as_ref().map_err(Failure::clone)
}

thread_local! {
    /// The latest failure that the thread has not read.
    static UNREAD: Cell<hipError_t> = const { Cell::new(hipSuccess) };
    /// What the thread's latest call returned.
    static LATEST: Cell<hipError_t> = const { Cell::new(hipSuccess) };
}

/// Runs the body of a HIP function. `body` is a closure written in that function, which is how the log knows its name.
#[inline]
pub(crate) fn call<F: FnOnce(&'static Device) -> Result>(body: F) -> hipError_t {
    let name = enclosing_function::<F>();
    internal::name_call(name);
    let code = match contain(hipErrorUnknown, || body(device()?)) {
        Ok(()) => hipSuccess,
        Err(failure) => fail(name, &failure),
    };
    LATEST.set(code);
    code
}

#[inline]
pub(crate) fn enclosing_function<F>() -> &'static str {
    let path = std::any::type_name::<F>();
    let path = path.strip_suffix("::{{closure}}").unwrap_or(path);
    &path[path.bytes().rposition(|letter| letter == b':').map_or(0, |colon| colon + 1)..]
}

/// Turns a panic, whose message has been printed by now, into a failure with `code`.
#[inline]
pub(crate) fn contain(code: u32, body: impl FnOnce() -> Result) -> Result {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(failure!(code, "kernweld panicked, which is a bug in it")))
}

#[cold]
fn fail(function: &str, failure: &Failure) -> hipError_t {
    // An answer to a question, not an error.
    if failure.code != hipErrorNotReady {
        UNREAD.set(failure.code);
        report(function, hipError_t_NAMES, failure);
    }
    failure.code
}

pub(crate) fn report(function: &str, names: &[(u32, &'static std::ffi::CStr)], failure: &Failure) {
    /// A missing device or a GPU's fault fails every later call too.
    static LAST_PRINTED: Mutex<String> = Mutex::new(String::new());

    let (code, cause) = (name_of(names, failure.code).unwrap_or_default().to_string_lossy(), &*failure.cause);
    let _ = contain(hipErrorUnknown, || {
        if internal::logs_errors() {
            tracing::error!("{function} returned {code}: {cause}");
        } else if failure.loud && std::mem::replace(&mut *LAST_PRINTED.lock(), cause.into()) != cause {
            let _ = writeln!(std::io::stderr(), "kernweld: {function}: {cause}");
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetLastError() -> hipError_t {
    LATEST.set(hipSuccess);
    UNREAD.replace(hipSuccess)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipExtGetLastError() -> hipError_t {
    LATEST.replace(hipSuccess)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipPeekAtLastError() -> hipError_t {
    UNREAD.get()
}
