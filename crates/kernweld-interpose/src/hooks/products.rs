//! Notes the launches that a library's product makes during a capture.

use super::effect::{Effect, On};
use super::{Arguments, Hook, SUCCESS, guarded};
use crate::blas;
use cudarc::driver::sys::CUlaunchConfig;

/// # Safety
/// The arguments suit `cuLaunchKernel` or `cuLaunchKernelEx`, whichever the hook is for.
#[cold]
pub unsafe fn launch(hook: &Hook, arguments: &Arguments) -> u32 {
    // SAFETY: the caller's promise, and the driver has read all that is read of a launch that succeeds.
    unsafe {
        let status = hook.call(arguments);
        let note = || match (hook.row.effect, *arguments) {
            (Effect::Submits(On::Configured, _), [config, function, each, extra, ..]) => {
                let config = &*(config as *const CUlaunchConfig);
                blas::note_launch(function, [config.gridDimX, config.gridDimY, config.gridDimZ], each as _, extra as _)
            }
            (_, [function, x, y, z, .., each, extra, _, _, _]) => {
                blas::note_launch(function, [x, y, z].map(|side| side as u32), each as _, extra as _)
            }
        };
        (status == SUCCESS).then(|| guarded(note));
        status
    }
}
