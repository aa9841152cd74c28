//! Finding NVIDIA's CCCL, which holds CUB, Thrust and libcu++.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

pub(crate) const INSTALL: &str = "CUB, Thrust and <cuda/...> come from NVIDIA's CCCL, which was not found. Install it with \
    `pip install nvidia-cuda-cccl` or `apt-get install libthrust-dev`, or set KERNWELD_CCCL to the folder that holds its cub and thrust";

/// Where its Python packages keep it.
const IN_PACKAGES: [&str; 3] = ["nvidia/cu13/include/cccl", "cuda/cccl/headers/include", "nvidia/cuda_cccl/include"];

fn holds_it(folder: &Path) -> bool {
    folder.join("cub/cub.cuh").is_file()
}

/// `KERNWELD_CCCL`, or else the first copy among Python's packages, the CUDA toolkit and the system's headers.
pub(crate) fn find() -> Result<Option<PathBuf>> {
    if let Some(chosen) = env::var_os("KERNWELD_CCCL").map(PathBuf::from) {
        ensure!(holds_it(&chosen), "KERNWELD_CCCL is {chosen:?}, which has no cub/cub.cuh");
        return Ok(Some(chosen));
    }
    // A wheel puts the command beside its environment's Python.
    let beside = env::current_exe().map(|command| command.with_file_name("python3"));
    let packages = beside.into_iter().chain(["python3".into()]).flat_map(|python| search_path(&python));
    let toolkit = env::var_os("CUDA_HOME").map_or("/usr/local/cuda".into(), PathBuf::from);
    let installed = [toolkit, "/usr".into()].map(|root| ["include/cccl", "include"].map(|inner| root.join(inner)));
    let in_packages = packages.flat_map(|folder| IN_PACKAGES.map(|inner| folder.join(inner)));
    Ok(in_packages.chain(installed.into_iter().flatten()).find(|folder| holds_it(folder)))
}

fn search_path(python: &Path) -> Vec<PathBuf> {
    let printed = Command::new(python).args(["-c", "import sys; print(*sys.path[1:], sep='\\n')"]).output();
    String::from_utf8_lossy(&printed.map(|output| output.stdout).unwrap_or_default()).lines().map(Into::into).collect()
}
