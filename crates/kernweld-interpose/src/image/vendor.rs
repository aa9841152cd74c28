//! Tells NVIDIA's own libraries from the program's code. Their licence forbids disassembling them.
//!
//! An image is theirs if it lies in one of their files, if one of them loaded it from the heap or the disk, or, as they
//! can be linked statically, if any of its kernels has one of their names. A wrong guess that it is theirs costs only speed.

use super::loaded::Home;
use kernweld_exec::demangled;
use std::path::Path;

/// How their files' names start, after `lib`.
const LIBRARIES: [&str; 21] = [
    "cublas",
    "cudnn",
    "cufft",
    "nccl",
    "cusolver",
    "cusparse",
    "curand",
    "cutensor",
    "npp",
    "nvjpeg",
    "nvshmem",
    "cudss",
    "cufile",
    "nvblas",
    "custatevec",
    "cudensitymat",
    "nvinfer",
    "nvcomp",
    "nvoptix",
    "nvidia-",
    "nvcuvid",
];

/// How some identifier in their kernels' names starts, that of a parameter's type too. Anywhere else it says nothing: a
/// generated kernel is often named for the library call that it comes before.
const MARKS: [&str; 13] = [
    "cublas",
    "cudnn",
    "cusolver",
    "cusparse",
    "cutensor",
    "cufft",
    "nvshmem",
    "nvjpeg",
    "nvjet_",
    "xmma_",
    "cutlass_80_",
    "cutlass_75_",
    "cutlass3x_sm",
];

/// How their kernels' names start. cuRAND's types also appear in programs' own kernels, so it is known only so.
const STARTS: [&str; 16] = [
    "nccl",
    "nppi",
    "npps",
    "gemv2T_kernel",
    "gemv2N_kernel",
    "gemvNSP_kernel",
    "gemmk1_kernel",
    "gemmSN_",
    "internal::gemvx",
    "splitKreduce_kernel",
    "regular_fft",
    "vector_fft",
    "gen_sequenced",
    "gen_mtgp",
    "gen_quasi",
    "generate_seed_pseudo",
];

/// Their matrix products and convolutions are named for an architecture.
const ARCHITECTURES: [&str; 9] = ["maxwell_", "volta_", "turing_", "ampere_", "hopper_", "sm7", "sm8", "sm9", "sm1"];
const PRODUCTS: [&str; 3] = ["gemm", "cudnn", "xmma"];

/// Enough frames to pass through our hooks and CUDA's runtime.
const MOST_FRAMES: usize = 48;

/// The file's name, if it is one of theirs.
pub fn library(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    let rest = name.strip_prefix("lib")?;
    LIBRARIES.iter().any(|start| rest.starts_with(start)).then(|| name.into())
}

/// The one of theirs that has called us on this thread, directly or not.
pub fn caller() -> Option<String> {
    let mut frames = [std::ptr::null_mut(); MOST_FRAMES];
    // SAFETY: there is room for that many addresses.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MOST_FRAMES as _) };
    frames.iter().take(count as usize).find_map(|frame| library(&Home::of(frame.addr())?.path))
}

pub fn is_theirs(kernel: &str) -> bool {
    let is_product =
        ARCHITECTURES.iter().any(|start| kernel.starts_with(start)) && PRODUCTS.iter().any(|it| kernel.contains(it));
    // In a mangled name, each identifier follows its length.
    let starts_identifier =
        |at: usize| at == 0 || kernel.starts_with("_Z") && kernel.as_bytes()[at - 1].is_ascii_digit();
    let has_mark = |mark: &&str| kernel.match_indices(mark).any(|(at, _)| starts_identifier(at));
    let starts_so = |start: &&str| {
        let word = start.rsplit("::").next().unwrap_or(start);
        kernel.contains(word) && demangled(kernel).starts_with(start)
    };
    is_product || MARKS.iter().any(has_mark) || STARTS.iter().any(starts_so)
}
