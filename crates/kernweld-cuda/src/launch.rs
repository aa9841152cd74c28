//! A kernel launch in the driver's terms, for a stream or for a graph.

use crate::driver::call;
use crate::module::GpuKernel;
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUlaunchAttribute, CUlaunchAttributeID::*, CUlaunchAttributeValue, CUlaunchConfig,
    CUstream,
};
use kernweld_device::{EdgeKind, KernelRef, Launch, LaunchAttributes, Result};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::ptr::null_mut;

/// Calls `use_params` with the driver's description of `launch`. The context is current.
pub fn with_params<T>(
    launch: &Launch<KernelRef>,
    use_params: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> Result<T>,
) -> Result<T> {
    let kernel = GpuKernel::of(&launch.kernel);
    kernel.allow_shared(launch.shared_bytes)?;
    // One pointer for each parameter, since a cooperative kernel cannot take them in one buffer. The driver only reads.
    let pointer = |&offset: &usize| launch.args[offset..].as_ptr().cast_mut().cast();
    let mut pointers: SmallVec<[*mut c_void; 32]> = kernel.offsets.iter().map(pointer).collect();
    use_params(&CUDA_KERNEL_NODE_PARAMS {
        func: kernel.function.0,
        gridDimX: launch.grid[0],
        gridDimY: launch.grid[1],
        gridDimZ: launch.grid[2],
        blockDimX: launch.block[0],
        blockDimY: launch.block[1],
        blockDimZ: launch.block[2],
        sharedMemBytes: launch.shared_bytes,
        kernelParams: if pointers.is_empty() { null_mut() } else { pointers.as_mut_ptr() },
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    })
}

/// The attributes that differ from the driver's defaults, for a launch that follows its stream's last one by `edge`.
pub fn attributes(attributes: LaunchAttributes, edge: EdgeKind) -> SmallVec<[CUlaunchAttribute; 3]> {
    let all = [
        (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, i32::from(attributes.cooperative)),
        (CU_LAUNCH_ATTRIBUTE_PRIORITY, attributes.priority),
        (CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, i32::from(edge == EdgeKind::Dependent)),
    ];
    let attribute = |(id, number)| {
        let mut value = CUlaunchAttributeValue { pad: [0; 64] };
        // Each of these is an `int` at the start of the union.
        value.priority = number;
        CUlaunchAttribute { id, pad: [0; 4], value }
    };
    all.into_iter().filter(|&(_, number)| number != 0).map(attribute).collect()
}

/// # Safety
/// The stream is live, its context is current, and the memory that the kernel touches stays live until it has run.
pub unsafe fn enqueue(launch: &Launch<KernelRef>, edge: EdgeKind, stream: CUstream) -> Result<()> {
    let mut attributes = attributes(launch.attributes, edge);
    with_params(launch, |params| {
        let config = CUlaunchConfig {
            gridDimX: params.gridDimX,
            gridDimY: params.gridDimY,
            gridDimZ: params.gridDimZ,
            blockDimX: params.blockDimX,
            blockDimY: params.blockDimY,
            blockDimZ: params.blockDimZ,
            sharedMemBytes: params.sharedMemBytes,
            hStream: stream,
            attrs: if attributes.is_empty() { null_mut() } else { attributes.as_mut_ptr() },
            numAttrs: attributes.len() as u32,
        };
        // SAFETY: the caller's promise; the driver copies the arguments before it returns.
        unsafe { call!(cuLaunchKernelEx(&config, params.func, params.kernelParams, null_mut())) }
    })
}
