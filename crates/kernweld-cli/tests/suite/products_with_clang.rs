//! cuBLAS's kernels under `kernweld run`, with mocks of that and of NVIDIA's driver.

use crate::harness::succeed;
use crate::run_with_clang::FOLDER;
use std::process::Command;
use std::sync::LazyLock;

static BUILT: LazyLock<()> = LazyLock::new(|| {
    std::fs::create_dir(FOLDER.join("blas")).unwrap();
    let library = FOLDER.join("blas/libcublas.so.13");
    let soname = "-Wl,-soname,libcublas.so.13";
    succeed(Command::new("cc").args(["tests/suite/cuda/blas.c", "-shared", "-fPIC", soname, "-o"]).arg(&library));
    let linked = "-DLINKED -Xlinker=--disable-new-dtags,-rpath,blas,-z,now,-z,relro -l:blas/libcublas.so.13";
    for (name, flags) in [("opens", "-DOPENS"), ("links", linked)] {
        let mut nvcc = Command::new("nvcc");
        nvcc.args(["tests/suite/cuda/products.cpp", "-std=c++20", "-cudart=none", "-cudadevrt=none", "-nodlink"]);
        nvcc.args(flags.split(' ')).arg("-L").arg(&*FOLDER).arg("-l:libcuda.so.1");
        succeed(nvcc.arg("-o").arg(FOLDER.join(name)));
    }
});

/// The kernels of the last launch, which is a line.
fn order(program: &str, arguments: &str) -> String {
    LazyLock::force(&BUILT);
    let mut command = Command::new(FOLDER.join("bin/kernweld"));
    command.current_dir(&*FOLDER).args(["run", "--", program, "with-ptx"]).args(arguments.split(' '));
    command.env("LD_LIBRARY_PATH", &*FOLDER).env("XDG_CACHE_HOME", &*FOLDER).env("KERNWELD_CACHE", "off");
    let output = command.env("KERNWELD_COMPILE", "wait").output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    let launch = said.lines().rev().find_map(|line| line.strip_prefix("launch:"));
    let launch = launch.unwrap_or_else(|| panic!("{said}{}", String::from_utf8_lossy(&output.stderr)));
    Vec::from_iter(launch.split(';').filter_map(|it| it.split_whitespace().next())).join(" ").replace("nvjet_", "")
}

const ONE_AFTER_THE_OTHER: &str = "split1 fused reduce1 split2 fused reduce2";
const ABREAST: &str = "split1 split2 fused reduce1 reduce2 fused";
const AS_IT_WAS: &str = "step split1 reduce1 fused split2 reduce2 fused";

#[test]
fn products_keep_their_order_just_if_they_share_a_workspace() {
    let orders = ["shared", "one-handle", "apart", "two-handles"].map(|whose| order("./links", &format!("- {whose}")));
    assert_eq!(orders, [ONE_AFTER_THE_OTHER, ONE_AFTER_THE_OTHER, ABREAST, ABREAST]);
    assert_eq!(order("./opens", "late apart"), ABREAST);
}

#[test]
fn a_kernel_keeps_its_place_if_its_call_was_not_seen_or_it_hides_its_operands_or_it_has_been_updated() {
    let orders = ["early apart", "late hiding", "late apart update"].map(|arguments| order("./opens", arguments));
    let hiding = "step split1 reduce1 fused split2 reduce2 fused";
    assert_eq!(orders, [AS_IT_WAS, hiding, "split1 fused reduce1 split2 reduce2 fused"]);
}
