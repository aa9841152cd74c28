//! Source as people have it: with CUDA's names, in several files, and with CCCL.

use std::path::Path;
use std::process::Command;

use crate::harness::{LEVELS, SDK, fail, kernweld, program, succeed};

fn source(name: &str) -> std::path::PathBuf {
    Path::new("tests/suite/builds/with_clang").join(name).canonicalize().unwrap()
}

/// Linking with the shared runtime is quicker.
fn linking(command: &mut Command) -> &mut Command {
    command.args(["-no-hip-rt", "-lkernweld", "-L"]).arg(SDK.join("lib")).arg("-rpath").arg(SDK.join("lib"))
}

#[test]
fn cuda_source_runs_with_its_conditional_nodes() {
    for level in LEVELS {
        assert_eq!(succeed(program("tests/suite/builds/cuda.cu").env("KERNWELD_OPT", level)), "ok\n");
    }
}

/// Each is a small program as a user would write it, which checks its own results.
macro_rules! programs {
    ($($name:ident . $extension:ident)*) => {$(
        #[test]
        fn $name() {
            let source = concat!("tests/suite/builds/", stringify!($name), ".", stringify!($extension));
            assert_eq!(succeed(&mut program(source)), "ok\n");
        }
    )*};
}

programs!(bf16.hip complex.hip cooperative_groups.hip special_maths.hip wait_value.hip cuda_conditional.cu cuda_names.cu);

#[test]
fn a_makefile_links_relocatable_device_code_with_clang() {
    let folder = tempfile::tempdir().unwrap();
    let mut make = Command::new("make");
    make.arg("-f").arg(source("separate/Makefile")).env("VPATH", source("separate")).current_dir(&folder);
    let lib = SDK.join("lib");
    let hipcc = format!("'{}/bin/hipcc' -no-hip-rt -L '{}' -lkernweld", SDK.display(), lib.display());
    succeed(make.env("HIPCC", hipcc));
    assert_eq!(succeed(Command::new(folder.path().join("program")).env("LD_LIBRARY_PATH", lib)), "ok\n");
}

#[test]
fn cmakes_own_hip_language_builds_with_the_toolchain_file_with_clang() {
    let folder = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
    let mut configure = Command::new("cmake");
    configure.arg("-S").arg(source("cmake_hip")).arg("-B").arg(folder.path());
    succeed(configure.arg(format!("-DCMAKE_TOOLCHAIN_FILE={}/toolchain.cmake", SDK.display())));
    succeed(Command::new("cmake").arg("--build").arg(folder.path()));
    assert_eq!(succeed(&mut Command::new(folder.path().join("program"))), "ok\n");
}

#[test]
fn nvccs_flags_link_device_code_and_managed_variables_with_clang() {
    let folder = tempfile::tempdir().unwrap();
    let nvcc = |flags: &str| {
        let mut command = Command::new(SDK.join("bin/nvcc"));
        command.args(flags.split(' ')).current_dir(&folder);
        command
    };
    let flags = "-dc -g -arch sm_60 -Xcompiler -Wall,-DFROM_FLAGS=2 --use_fast_math -std c++17 -Xptxas -v -lineinfo";
    succeed(nvcc(flags).arg(source("main.cu")));
    let flags = "-rdc=true -c -g -gencode arch=compute_75,code=sm_75 --fmad=false -Werror all-warnings";
    succeed(nvcc(flags).arg(source("material.cu")));
    succeed(&mut nvcc("-dlink main.o material.o -o link.o"));

    assert!(fail(linking(&mut nvcc("main.o"))).contains("__device__._Z5forcei"));
    succeed(linking(&mut nvcc("main.o material.o link.o -lcudart")));
    // Not every machine's GPU has managed memory that works.
    let device = std::env::var("KERNWELD_TEST_MANAGED_ON").unwrap_or("cpu".into());
    assert_eq!(succeed(Command::new(folder.path().join("a.out")).env("KERNWELD_DEVICE", device)), "1065 7 28");
}

#[test]
fn cub_and_thrust_come_from_cccl_with_clang() {
    let folder = tempfile::tempdir().unwrap();
    let (built, unit) = (folder.path().join("cccl"), folder.path().join("unit.cu"));
    succeed(linking(kernweld().args(["cc", "-O0"]).arg(source("cccl.hip")).arg("-o").arg(&built)));
    let wanted: u64 = (0..5000).map(|row| 63 * row * (row + 1) / 2).sum();
    assert_eq!(succeed(&mut Command::new(built)), wanted.to_string());

    std::fs::write(&unit, "#include <cub/absent.cuh>").unwrap();
    let errors = fail(kernweld().arg("cc").arg(&unit).env("KERNWELD_CCCL", folder.path()));
    assert!(errors.contains("has no cub/cub.cuh"), "{errors}");
}

#[test]
fn matrices_of_every_type_multiply_with_clang() {
    let folder = tempfile::tempdir().unwrap();
    let built = folder.path().join("matrices");
    succeed(linking(kernweld().args(["cc", "-O0", "-arch=sm_80"]).arg(source("matrices.cu")).arg("-o").arg(&built)));
    assert_eq!(succeed(Command::new(built).env("KERNWELD_CACHE", "off")), "ok\n");
}

#[test]
fn the_sdk_serves_as_rocm_path_and_cuda_home_with_clang() {
    let folder = tempfile::tempdir().unwrap();
    for (api, home, libraries, library) in [("hip/hip", "", "lib", "amdhip64"), ("cuda", "cuda", "lib64", "cudart")] {
        let (home, prefix) = (SDK.join(home), api.trim_start_matches("hip/"));
        let text = format!("#include <{api}_runtime.h>\nint main() {{ void *p; return {prefix}Malloc(&p, 8); }}");
        std::fs::write(folder.path().join("host.c"), text).unwrap();
        let mut build = Command::new("gcc");
        build.arg("host.c").arg("-I").arg(home.join("include")).arg("-L").arg(home.join(libraries));
        succeed(build.args(["-l", library]).current_dir(&folder));
        succeed(Command::new(folder.path().join("a.out")).env("LD_LIBRARY_PATH", home.join(libraries)));
    }
    assert!(succeed(Command::new(SDK.join("cuda/bin/nvcc")).arg("-V")).contains("release 13.0,"));
}
