//! A kernel launch in the driver's terms, for a stream or for a graph.

use crate::driver::call;
use crate::module::GpuKernel;
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUlaunchAttribute, CUlaunchAttributeID::*, CUlaunchAttributeValue, CUlaunchConfig,
    CUstream,
};
use kernweld_device::{Dim3, EdgeKind, KernelRef, Launch, LaunchAttributes, Result};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::ptr::null_mut;

/// Calls `use_params` with the driver's description of `launch`. The context is current.
pub fn with_params<T>(
    launch: &Launch<KernelRef>,
    use_params: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> Result<T>,
) -> Result<T> {
    with_parts(&launch.kernel, [launch.grid, launch.block], launch.shared_bytes, &launch.args, use_params)
}

/// The same, given the parts of a launch.
#[inline]
pub fn with_parts<T>(
    kernel: &KernelRef,
    [grid, block]: [Dim3; 2],
    shared_bytes: u32,
    args: &[u8],
    use_params: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> Result<T>,
) -> Result<T> {
    let kernel = GpuKernel::of(kernel);
    kernel.allow_shared(shared_bytes)?;
    // One pointer for each parameter, since a cooperative kernel cannot take them in one buffer. The driver only reads.
    let mut pointers = SmallVec::<[*mut c_void; 32]>::new();
    kernel.offsets.iter().for_each(|&offset| pointers.push(args[offset..].as_ptr().cast_mut().cast()));
    use_params(&CUDA_KERNEL_NODE_PARAMS {
        func: kernel.function.0,
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: block[0],
        blockDimY: block[1],
        blockDimZ: block[2],
        sharedMemBytes: shared_bytes,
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

/// The same, with no attributes.
///
/// # Safety
/// As for [`enqueue`].
#[inline]
pub unsafe fn enqueue_plainly(it: &CUDA_KERNEL_NODE_PARAMS, stream: CUstream) -> Result<()> {
    let ([x, y, z], [width, height, depth]) =
        ([it.gridDimX, it.gridDimY, it.gridDimZ], [it.blockDimX, it.blockDimY, it.blockDimZ]);
    let (shared, each) = (it.sharedMemBytes, it.kernelParams);
    // SAFETY: as there.
    unsafe { call!(cuLaunchKernel(it.func, x, y, z, width, height, depth, shared, stream, each, null_mut())) }
}
