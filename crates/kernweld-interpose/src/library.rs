//! Knows the kernels of NVIDIA's libraries that only compute: they wait for nothing, and touch only what they are given.

use crate::image::VENDOR_CODE;

/// What the names of the libraries that talk to other GPUs, processes or files hold, or those of their kernels.
pub const COMMUNICATORS: [&str; 4] = ["nccl", "nvshmem", "mp.so", "cufile"];

/// What the names of the libraries that make no conditional nodes hold.
const STRAIGHT: [&str; 4] = ["libcublas", "libcudnn", "libcufft", "libcurand"];

/// Whether a kernel is such a one, given why its node is kept.
pub fn is_computation(why_kept: &str) -> bool {
    let names = why_kept.to_lowercase();
    why_kept.contains(VENDOR_CODE) && !COMMUNICATORS.iter().any(|mark| names.contains(mark))
}

/// Whether a kernel is a library's that sets no conditional handle, given why its code cannot be had.
pub fn sets_no_condition(why: &str) -> bool {
    why.contains(VENDOR_CODE) && STRAIGHT.iter().any(|mark| why.contains(mark))
}
