//! The entry points for programs that use NVIDIA's runtime: `kernweld/cuda.h`, and the library of `kernweld run`.

use std::ffi::c_void;
use std::panic::catch_unwind;

/// # Safety
/// `graph` is a live graph, and `stub_of` gives a kernel node's host function, or null.
#[unsafe(no_mangle)]
unsafe extern "C" fn kw_internal_compile_cuda_graph(
    graph: *mut c_void,
    stub_of: unsafe extern "C" fn(*mut c_void) -> *const c_void,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    let compiled =
        catch_unwind(|| unsafe { kernweld::internal::compile_registered_cuda_graph(graph, |node| stub_of(node)) });
    let compiled = compiled
        .ok()
        .and_then(|outcome| outcome.inspect_err(|why| tracing::info!("the graph is unchanged: {why}")).ok());
    compiled.unwrap_or(graph)
}

/// `kernweld.enable()` calls this. It returns null, or why it has failed, in memory from `malloc`.
///
/// # Safety
/// No other thread is calling the driver, or loading a library that does.
#[unsafe(no_mangle)]
unsafe extern "C" fn kw_internal_take_over_driver() -> *mut libc::c_char {
    // SAFETY: the caller's promise.
    let outcome = catch_unwind(|| unsafe { kernweld::internal::take_over_driver() });
    let Err(why) = outcome.unwrap_or_else(|_| Err("kernweld failed".into())) else { return std::ptr::null_mut() };
    // SAFETY: it reads no more than the text's length.
    unsafe { libc::strndup(why.as_ptr().cast(), why.len()) }
}

/// The process's report so far, as JSON, which the caller releases with `free`. Null if it cannot be made.
#[unsafe(no_mangle)]
extern "C" fn kw_internal_report() -> *mut libc::c_char {
    let Ok(json) = catch_unwind(kernweld::internal::report_with_drawings) else { return std::ptr::null_mut() };
    // SAFETY: it reads no more than the text's length.
    unsafe { libc::strndup(json.as_ptr().cast(), json.len()) }
}

/// The stand-in for the driver calls this when it is loaded, to learn where its functions jump to.
#[unsafe(no_mangle)]
extern "C" fn kw_internal_driver_entry(entry: &mut *mut c_void) {
    *entry = kernweld::internal::driver_entry();
}
