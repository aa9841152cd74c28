//! `kernweld sdk`: a folder that an existing build can use in place of ROCm's.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::runtime;

/// These find everything relative to themselves, so the folder can be moved.
const FILES: [(&str, &str); 6] = [
    ("toolchain.cmake", include_str!("toolchain.cmake")),
    ("lib/cmake/hip-lang/hip-lang-config.cmake", include_str!("hip-lang-config.cmake")),
    ("lib/cmake/hip/hip-config.cmake", include_str!("hip-config.cmake")),
    ("lib/cmake/hip/hip-config-version.cmake", include_str!("hip-config-version.cmake")),
    ("lib/cmake/hiprtc/hiprtc-config.cmake", include_str!("hiprtc-config.cmake")),
    ("lib/pkgconfig/kernweld.pc", include_str!("kernweld.pc")),
];

/// Each link and its target. With them the folder serves as `ROCM_PATH`, and its `cuda` as `CUDA_HOME`, for builds that give
/// some files to the host's compiler. CUDA's names are kept apart, since a build may use `lib` beside NVIDIA's own.
const LINKS: [(&str, &str); 7] = [
    ("lib/libamdhip64.so", "libkernweld.so"),
    ("lib/libhiprtc.so", "libkernweld.so"),
    ("include/nvcc/hip", "../hip"),
    ("cuda/bin", "../bin"),
    ("cuda/include", "../include/nvcc"),
    ("cuda/lib64/libcudart.so", "libkernweld.so"),
    ("cuda/lib64/libkernweld.so", "../../lib/libkernweld.so"),
];

/// Under these names, the command is `kernweld cc`.
pub const COMPILER_NAMES: [&str; 3] = ["hipcc", "kernweld-cc", "nvcc"];

pub fn run(folder: &Path) -> Result<()> {
    write(folder).with_context(|| format!("cannot write the SDK into {}", folder.display()))?;
    let folder = std::path::absolute(folder)?;
    let shown = folder.to_string_lossy();
    let quoted = shlex::try_quote(&shown)?;
    println!("CMake's HIP: -DCMAKE_TOOLCHAIN_FILE={quoted}/toolchain.cmake");
    println!("CMake:       -DCMAKE_PREFIX_PATH={quoted} -DCMAKE_CXX_COMPILER={quoted}/bin/hipcc");
    println!("make:        ROCM_PATH={quoted} CUDA_HOME={quoted}/cuda PATH={quoted}/bin:$PATH");
    println!("pkg-config:  PKG_CONFIG_PATH={quoted}/lib/pkgconfig pkg-config --cflags --libs kernweld");
    Ok(())
}

fn write(folder: &Path) -> Result<()> {
    kernweld_toolchain::write_headers(&folder.join("include"))?;
    for (name, text) in FILES {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text.replace("@KERNWELD_VERSION@", env!("CARGO_PKG_VERSION")))?;
    }
    for name in COMPILER_NAMES {
        link(&folder.join("bin").join(name), &std::env::current_exe()?)?;
    }
    for (name, target) in LINKS {
        link(&folder.join(name), target.as_ref())?;
    }
    runtime::unpack(&folder.join("lib"))?;
    runtime::unpack_shared(&folder.join("lib"))?;
    Ok(())
}

/// It replaces an earlier link, and nothing else.
fn link(path: &Path, target: &Path) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    if path.is_symlink() {
        fs::remove_file(path)?;
    }
    std::os::unix::fs::symlink(target, path).with_context(|| path.display().to_string())
}
