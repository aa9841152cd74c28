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

/// The stand-in for the driver calls this when it is loaded, to learn where its functions jump to.
#[unsafe(no_mangle)]
extern "C" fn kw_internal_driver_entry(entry: &mut *mut c_void) {
    *entry = kernweld::internal::driver_entry();
}
