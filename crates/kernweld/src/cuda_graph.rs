//! Compiles graphs that belong to NVIDIA's own runtime.

use crate::error::{Lift, refuse};
use crate::{Result, Settings};
use kernweld_interpose::{Finder, Image, Objects};
use std::ffi::c_void;
use std::sync::Arc;

/// Turns a `CUgraph` into a new, ordinary `CUgraph` that gives the same bytes in fewer launches. The caller instantiates
/// and destroys it. `graph` is not changed, and its node handles do not name the new graph's nodes.
///
/// `modules` pairs each `CUmodule` with the PTX or fat binary that it was loaded from. Kernels of other modules stay as
/// they are, and the rest is fused around them. The call waits for the compiler, and may wait until the GPU is idle.
///
/// An error says why there is no better graph, and `graph` is then the one to launch.
///
/// # Safety
/// `graph` is a live graph that no other thread is using, its GPU's primary context is current, and each image is the
/// very one that its module was loaded from.
///
/// ```no_run
/// # unsafe fn example(graph: *mut std::ffi::c_void, module: *mut std::ffi::c_void, ptx: &str) -> kernweld::Result<()> {
/// let settings = kernweld::Settings::from_env()?;
/// let faster = unsafe { kernweld::compile_cuda_graph(graph, &[(module, ptx.as_bytes())], &settings) }.unwrap_or(graph);
/// # Ok(())
/// # }
/// ```
pub unsafe fn compile_cuda_graph(
    graph: *mut c_void,
    modules: &[(*mut c_void, &[u8])],
    settings: &Settings,
) -> Result<*mut c_void> {
    let images: Vec<_> = modules.iter().map(|&(module, bytes)| (module, Arc::new(Image::new(bytes)))).collect();
    // SAFETY: the caller's promise.
    unsafe {
        compile(graph, settings, &mut |function| {
            let given = images.iter().find(|(module, _)| *module == function.module.cast());
            given.map(|(_, image)| image.clone()).ok_or("its module was not given".into())
        })
    }
}

/// # Safety
/// As for [`compile_cuda_graph`], and `stub_of` gives a kernel node's host function, or null.
pub unsafe fn compile_registered_cuda_graph(
    graph: *mut c_void,
    stub_of: impl Fn(*mut c_void) -> *const c_void,
) -> Result<*mut c_void> {
    let mut objects = Objects::default();
    // SAFETY: the caller's promise.
    unsafe {
        compile(graph, &Settings::from_env()?, &mut |function| objects.find(stub_of(function.node.cast()), function))
    }
}

/// # Safety
/// As for [`compile_cuda_graph`].
unsafe fn compile(graph: *mut c_void, settings: &Settings, find: &mut Finder) -> Result<*mut c_void> {
    if graph.is_null() {
        refuse!(InvalidValue, "the graph is null");
    }
    // SAFETY: the caller's promise.
    unsafe { kernweld_interpose::compile_graph(graph.cast(), settings.for_engine(), find) }.map(<*mut _>::cast).lift()
}

/// Where the functions of `kernweld run`'s stand-in for the driver jump to.
pub fn driver_entry() -> *mut c_void {
    kernweld_interpose::entry_point(|| {
        Settings::from_env().map(|settings| settings.for_engine()).map_err(|why| why.to_string())
    })
}

/// Leads the driver's functions there in a process that did not start under the stand-in, or says why it cannot.
///
/// # Safety
/// No other thread is calling the driver, or loading a library that does.
pub unsafe fn take_over_driver() -> std::result::Result<(), String> {
    // SAFETY: the caller's promise.
    unsafe { kernweld_interpose::take_over(|| _ = driver_entry()) }
}
