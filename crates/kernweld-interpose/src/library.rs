//! Knows the kernels of NVIDIA's libraries that only compute: they wait for nothing, and touch only what they are given.

use crate::function::Function;
use crate::image::VENDOR_CODE;
use crate::params::KernelNode;
use cudarc::driver::sys::CUgraphNode;
use kernweld_exec::words;

/// What the names of the libraries that talk to other GPUs, processes or files hold, or those of their kernels.
pub const COMMUNICATORS: [&str; 4] = ["nccl", "nvshmem", "mp.so", "cufile"];

/// The words of such a kernel's arguments, given why its node is kept. `None` for any other.
///
/// # Safety
/// It is a live kernel node.
pub unsafe fn computation(handle: CUgraphNode, why_kept: &str, sm: u32) -> Option<Vec<u64>> {
    let names = why_kept.to_lowercase();
    if !why_kept.contains(VENDOR_CODE) || COMMUNICATORS.iter().any(|mark| names.contains(mark)) {
        return None;
    }
    // SAFETY: the caller's promise, a live node's function is live, and the layout is that function's.
    let arguments = unsafe {
        let node = KernelNode::new(handle).ok()?;
        let function = Function::new(handle, node.function().ok()?, node.params.kern, sm).ok()?;
        node.arguments(&function.layout(None).ok()?)?
    };
    Some(words(&arguments).collect())
}
