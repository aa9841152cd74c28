//! `kernweld cc` and `kernweld sdk`, as a build uses them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{SDK, fail, kernweld_path, succeed};

/// A copy of a small project in three languages, in a folder with an awkward name.
struct Project(TempDir);

const ANSWER: &str = "42 from 3 files\n";

impl Project {
    fn new() -> Project {
        let folder = tempfile::Builder::new().prefix("a b'c").tempdir().unwrap();
        succeed(Command::new("cp").args(["-r", "tests/project/."]).arg(folder.path()));
        Project(folder)
    }

    fn write(&self, name: &str, text: &str) -> &Project {
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command
    }

    fn cc(&self, arguments: &str) -> Command {
        self.command(kernweld_path(), &format!("cc {arguments}"))
    }

    /// Runs a program with no environment.
    fn run(&self, name: &str) -> String {
        succeed(self.command(self.0.path().join(name), "").env_clear())
    }
}

#[test]
fn sources_objects_and_archives_make_one_self_contained_program() {
    let project = Project::new();
    project.write("flags", "\u{feff}-I include\r\n\"-DFACTOR=(3 + 4)\"\r\n--offload-arch=gfx90a -munsafe-fp-atomics");
    succeed(&mut project.cc("@flags -c -MD -MF scale.d -g -fPIC scale.hip"));
    assert!(fs::read_to_string(project.0.path().join("scale.d")).unwrap().contains("include/project.h"));
    succeed(&mut project.command("ar", "rc libscale.a scale.o"));
    // With nowhere to cache its headers, too.
    let mut link = project.cc("-Iinclude -O2 -std=c++17 main.cpp fetch.c -L. -lscale -lamdhip64 -o program");
    succeed(link.env("XDG_CACHE_HOME", "/dev/null/cache"));
    assert_eq!(project.run("program"), ANSWER);
    let libraries = succeed(&mut project.command("ldd", "./program"));
    assert!(!libraries.contains("kernweld") && !libraries.contains("cuda"), "{libraries}");
    let names = succeed(&mut project.command("nm", "program"));
    assert!(names.contains(" T main\n") && !names.contains("cranelift"), "only the runtime's names are dropped");
}

#[test]
fn the_static_runtime_is_one_object_that_can_be_unwound() {
    let (project, archive) = (Project::new(), SDK.join("lib/libkernweld.a"));
    assert_eq!(succeed(project.command("ar", "t").arg(&archive)), "kernweld.o\n");
    // A walk up the stack ends at the first function that has no table.
    let source = "#include <execinfo.h>\n#include <hip/hip_runtime_api.h>\n#include <stdio.h>
        static void walk(void *depth) { void *frames[64]; *(int *)depth = backtrace(frames, 64); }
        int main() { int depth = 0; return hipLaunchHostFunc(0, walk, &depth) + hipDeviceSynchronize() + !printf(\"%d\", depth); }";
    let mut build = project.write("walk.c", source).command("gcc", "walk.c -Wl,--gc-sections -I");
    succeed(build.arg(SDK.join("include")).arg(archive).args(["-lpthread", "-ldl", "-lm"]));
    let depth: u32 = project.run("a.out").parse().unwrap();
    assert!(depth > 3, "the walk saw {depth} frames");
}

#[test]
fn cmake_finds_the_sdk() {
    let project = Project::new();
    let sdk = SDK.display();
    let paths = [format!("-DCMAKE_PREFIX_PATH={sdk}"), format!("-DCMAKE_CXX_COMPILER={sdk}/bin/hipcc")];
    succeed(project.command("cmake", "-B build -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY").args(paths));
    succeed(&mut project.command("cmake", "--build build"));
    assert_eq!(project.run("build/program"), ANSWER);
}

#[test]
fn odd_macros_names_and_flags_are_taken_as_clang_takes_them() {
    let (project, name) = (Project::new(), OsStr::from_bytes(b"caf\xe9.hip"));
    let source = "#include <hip/hip_ext.h>\n#include <hip/hip_fp16.h>
        template <class Value> __global__ void put(Value *to, Value value) { *to = value; }
        int main() {
          int *word;
          if (hipHostMalloc(&word, 4)) return 1;
          hipExtLaunchKernelGGL(put, 1, 1, 0, 0, 0, 0, 0, word, B + T + n + LAST);
          return hipDeviceSynchronize() + !printf(\"%d\", *word);
        }";
    fs::write(project.0.path().join(name), source).unwrap();
    project.write("#empty.c", "").write("flags", "-DB=4 -DT=30 \\\r\n-Dn=200 #empty.c -DLAST=1000");
    let mut build = project.cc("-g -MD -no-hip-rt -lkernweld -o odd");
    succeed(build.arg("@flags").arg(name).arg("-L").arg(SDK.join("lib")).arg("-rpath").arg(SDK.join("lib")));
    assert_eq!(project.run("odd"), "1234");
    assert!(fs::read(project.0.path().join("odd.d")).unwrap().starts_with(b"odd: "));
}

#[test]
fn a_cuda_programs_headers_come_before_ours_and_ours_before_a_toolkits() {
    let project = Project::new();
    fs::create_dir(project.0.path().join("toolkit")).unwrap();
    project
        .write("toolkit/cuda_runtime.h", "#error not this")
        .write("toolkit/cuda_fp16.h", "#include <hip/absent.h>")
        .write("include/mma.h", "\u{feff}#define GO(kernel) kernel << <1, \\\r\n 1>> >()\r\n")
        .write("k.cu", "#include <cuda_fp16.h>\n#include <mma.h>\n__global__ void k() {}\nvoid go() { GO(k); }");
    succeed(&mut project.cc("-ptx -Itoolkit -Iinclude k.cu"));
    assert!(fs::read_to_string(project.0.path().join("k.ptx")).unwrap().contains(".entry _Z1kv"));
}

#[test]
fn an_interrupted_build_leaves_no_temporary_files() {
    let (project, temporary) = (Project::new(), tempfile::tempdir().unwrap());
    // In place of clang, it interrupts the build and itself, as a terminal does.
    project.write("clang", "#!/bin/sh\nkill -INT $PPID $$");
    succeed(&mut project.command("chmod", "+x clang"));
    let mut build = project.command("env", "--default-signal=INT KERNWELD_CLANG=./clang");
    let errors = fail(build.arg(kernweld_path()).args(["cc", "scale.hip"]).env("TMPDIR", temporary.path()));
    assert!(errors.contains("SIGINT") && temporary.path().read_dir().unwrap().next().is_none(), "{errors}");
}

#[test]
fn pkg_config_serves_another_compiler() {
    let project = Project::new();
    let source = "#include <hip/hip_fp16.h>\n#include <cstdio>\n\
        int main() { float2 *p; printf(\"%d %g\", hipMalloc(&p, 8), __half2float(make_float2(1, 2).y)); }";
    project.write("plain.cpp", source);
    let mut query = project.command("pkg-config", "--cflags --libs kernweld");
    let flags = shlex::split(&succeed(query.env("PKG_CONFIG_PATH", SDK.join("lib/pkgconfig")))).unwrap();
    succeed(project.command("g++", "-Wall -Werror plain.cpp").args(flags));
    assert_eq!(project.run("a.out"), "0 2");
}

/// The graph compiler can keep a kernel's arithmetic only if the assembler is left no choice.
#[test]
fn all_arithmetic_states_its_rounding_and_math_is_inlined() {
    let project = Project::new();
    let source = "#include <hip/hip_fp16.h>
        template <class T> __device__ void mix(T *p) { T product = p[0] * p[1]; p[4] = product + p[2]; p[5] *= p[3] - p[6]; }
        __global__ void k(float *f, double *d, half *h) { mix(f), mix(d), mix(h); f[7] = tanhf(f[8]); d[7] = exp(d[8]); }";
    project.write("k.hip", source);
    for flags in ["", "-O0 -g --offload-arch=sm_90a", "-ffast-math -std=c++11", "-ffp-contract=off"] {
        succeed(&mut project.cc(&format!("--genco k.hip {flags}")));
        succeed(&mut project.command("ptxas", "-arch=sm_90 k.ptx"));
        let module = kernweld_ptx::parse(&fs::read_to_string(project.0.path().join("k.ptx")).unwrap()).unwrap();
        let instructions =
            || module.functions().flat_map(|function| &function.body).flat_map(|body| body.instructions());
        for instruction in instructions() {
            let may_contract = matches!(&*instruction.opcode, "add" | "sub" | "mul" | "mad");
            let float = instruction.ty().is_some_and(|ty| ty.is_float());
            assert!(!(may_contract && float) || instruction.has("rn"), "{flags}: {}", instruction.name());
            assert_ne!(instruction.opcode, "call", "{flags}");
        }
        let text = module.to_string();
        assert_eq!((text.contains(".loc 1 2 "), text.contains("hip_fp16.h")), (flags.contains("-g"), false), "{flags}");
        let contracted = instructions().any(|instruction| instruction.name() == "fma.rn.f16");
        assert_eq!(contracted, flags != "-ffp-contract=off", "{flags}");
    }
}

#[test]
fn mistakes_are_explained() {
    let project = Project::new();
    project
        .write("typo.hip", "__global__ void k() {\n  oops;\n}")
        .write("split.hip", "__device__ int elsewhere(); __global__ void k(int *p) { *p = elsewhere(); }")
        .write("asm.hip", "__global__ void k() { asm(\"add.u32 1;\"); }")
        .write("loop", "@loop");
    let cases = [
        ("", "no input files"),
        ("absent.hip", "cannot read absent.hip"),
        ("include", "include is a folder"),
        ("main.cpp -o", "-o needs a value"),
        ("main.cpp -o ./main.cpp", "is also a source"),
        ("-c main.cpp fetch.c -o x.o", "there are 2 sources"),
        ("--offload-arch=volta main.cpp", "such as sm_80"),
        ("-rdc=yes main.cpp", "`true` or `false`"),
        ("main.cpp -Xcompiler", "-Xcompiler needs a value"),
        ("--no-such-flag main.cpp", "--no-such-flag"),
        ("--genco fetch.c", "not HIP source"),
        ("@loop", "nest deeper than 16"),
        ("typo.hip", "typo.hip:2:3"),
        ("split.hip", "`_Z9elsewherev`, which this file does not define"),
        ("asm.hip", "takes 3 operands"),
    ];
    for (arguments, expected) in cases {
        let errors = fail(&mut project.cc(arguments));
        assert!(errors.contains(expected), "{arguments}: {errors}");
    }
    assert!(fail(project.cc("main.cpp").env("PATH", project.0.path())).contains("apt-get install clang-19 libclc-19"));
    assert!(fail(project.cc("main.cpp").env("KERNWELD_LIBCLC", "absent.bc")).contains("nvptx64--nvidiacl.bc"));
    assert!(!project.0.path().join("a.out").exists());
}

#[test]
fn atomic_builtins_keep_their_order_and_scope() {
    let cases = [
        ("__hip_atomic_fetch_add(p, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)", "atom.global.add.u32"),
        ("__hip_atomic_fetch_add(p, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM)", "atom.sys.add.u32"),
        (
            "__hip_atomic_fetch_or(p, 1, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT)",
            "fence.acq_rel.gpu atom.global.or.b32 fence.acq_rel.gpu",
        ),
        (
            "__hip_atomic_compare_exchange_weak(p, &x, 1, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP)",
            "atom.global.cas.b32 fence.acq_rel.cta",
        ),
        (
            "__hip_atomic_load(p, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)",
            "ld.volatile.global.u32 fence.acq_rel.gpu",
        ),
        (
            "__scoped_atomic_store_n(p, 1, __ATOMIC_RELEASE, __MEMORY_SCOPE_WRKGRP)",
            "fence.acq_rel.cta st.volatile.global.u32",
        ),
        ("__atomic_exchange_n(p, 1, __ATOMIC_SEQ_CST)", "fence.sc.sys atom.sys.exch.b32 fence.acq_rel.sys"),
        ("__sync_add_and_fetch(p, 1)", "fence.sc.sys atom.sys.add.u32 fence.acq_rel.sys"),
        (
            "__opencl_atomic_fetch_and((_Atomic(int) *)p, 1, __ATOMIC_RELEASE, __OPENCL_MEMORY_SCOPE_DEVICE)",
            "fence.acq_rel.gpu atom.global.and.b32",
        ),
        ("__atomic_thread_fence(__ATOMIC_SEQ_CST)", "fence.sc.sys"),
        ("__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, \"agent\")", "fence.acq_rel.gpu"),
    ];
    let kernel = |(index, (call, _))| format!("__global__ void k{index}(int *p, int x) {{ {call}; }}\n");
    // The host's own atomics are built from the same builtins.
    let host = "#include <atomic>\n#include <memory>\nstruct Wide { long a, b; };
        template <class T> T use(T value) { std::atomic<T> a(value); a = a.exchange(a); a.compare_exchange_weak(value, a); return a; }
        void host(std::atomic<int *> &p, volatile std::atomic<char> &c, std::atomic_flag &f, std::shared_ptr<int> s) {
          use(Wide{}), use(1.5), use(true), use(p++), use(c |= 1), f.test_and_set(), f.clear(), std::shared_ptr<int>(s).reset();
        }\n";
    let project = Project::new();
    project
        .write("atomics.hip", &cases.iter().copied().enumerate().map(kernel).chain([host.into()]).collect::<String>());
    succeed(&mut project.cc("--genco -Wall -Werror atomics.hip -o atomics.ptx"));
    let ptx = fs::read_to_string(project.0.path().join("atomics.ptx")).unwrap();
    let is_access =
        |word: &&str| ["atom.", "fence.", "ld.volatile", "st.volatile"].iter().any(|it| word.starts_with(it));
    let accesses = |kernel: &str| kernel.split([' ', '\t', '\n', ';']).filter(is_access).collect::<Vec<_>>().join(" ");
    assert_eq!(ptx.split(".entry").skip(1).map(accesses).collect::<Vec<_>>(), cases.map(|(_, wanted)| wanted));
}
