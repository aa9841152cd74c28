//! Reads a call of `cuLaunchKernel` or `cuLaunchKernelEx`.

use super::effect::{Effect, On};
use super::streams::stream_of;
use super::{Arguments, Hook};
use crate::program::params;
use cudarc::driver::sys::{CUlaunchAttributeID, CUlaunchConfig, CUstream};
use kernweld_device::{Dim3, Launch, LaunchAttributes};
use kernweld_exec::SingleKernel;
use kernweld_exec::rounds::Said;
use std::ops::Range;

/// The arguments of either launching function.
pub struct Call {
    pub function: usize,
    /// Its grid and its block.
    pub shape: [Dim3; 2],
    pub shared_bytes: u32,
    pub stream: CUstream,
    each: usize,
    extra: usize,
}

impl Call {
    /// `None` if it has attributes that only the driver can honour.
    ///
    /// # Safety
    /// The arguments suit the hook's function.
    #[inline(always)]
    pub unsafe fn read(hook: &Hook, arguments: &Arguments) -> Option<Call> {
        let call = |function, [x, y, z, width, height, depth, shared_bytes]: [u32; 7], stream, each, extra| {
            let (shape, stream) = ([[x, y, z], [width, height, depth]], stream_of(hook, stream));
            Call { function, shape, shared_bytes, stream, each, extra }
        };
        if !matches!(hook.row.effect, Effect::Submits(On::Configured, _)) {
            let [function, shape @ .., stream, each, extra, _, _, _] = *arguments;
            return Some(call(function, shape.map(|side| side as u32), stream, each, extra));
        }
        let [config, function, each, extra, ..] = *arguments;
        // SAFETY: the caller's promise. An attribute's id is read as a number, since a newer driver has more of them.
        let (it, is_plain) = unsafe {
            let it = (config as *const CUlaunchConfig).as_ref()?;
            // A dependent launch may always wait in full.
            let dependent = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION as u32;
            (it, (0..it.numAttrs as usize).all(|index| *it.attrs.add(index).cast::<u32>() == dependent))
        };
        let shape =
            [it.gridDimX, it.gridDimY, it.gridDimZ, it.blockDimX, it.blockDimY, it.blockDimZ, it.sharedMemBytes];
        is_plain.then(|| call(function, shape, it.hStream.addr(), each, extra))
    }

    /// Puts its arguments in their places in `out`, which has room for all.
    ///
    /// # Safety
    /// The program is making the call, and the layout is the function's.
    #[inline]
    pub unsafe fn copy_arguments(&self, layout: &[Range<usize>], out: &mut [u8]) -> Option<()> {
        // The driver refuses both at once.
        (self.each == 0 || self.extra == 0).then_some(())?;
        // SAFETY: the caller's promise.
        unsafe { params::copy_arguments(self.each as _, self.extra as _, layout, out) }
    }

    /// Whether it is that very launch, of a kernel on a stream, and lists its arguments one by one.
    ///
    /// # Safety
    /// The program is making the call, and the layout is the function's.
    #[inline(always)]
    pub unsafe fn is(&self, expected: Said, stream_and_kernel: [u64; 2], layout: &[Range<usize>]) -> bool {
        let (shape, each) = ((self.shape, self.shared_bytes), self.each as _);
        // SAFETY: the caller's promise.
        self.extra == 0 && unsafe { expected.is_launch(stream_and_kernel, shape, each, layout) }
    }

    /// # Safety
    /// The program is making the call, and the layout is the function's.
    pub unsafe fn with_arguments(self, layout: &[Range<usize>]) -> Option<Launch> {
        // SAFETY: the caller's promise.
        let args = unsafe { params::arguments(self.each as _, self.extra as _, layout)? };
        let (Call { shape: [grid, block], shared_bytes, .. }, attributes) = (self, LaunchAttributes::default());
        Some(Launch { kernel: SingleKernel::ID, grid, block, shared_bytes, args: args.into(), attributes })
    }
}
