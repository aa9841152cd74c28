//! Clang reads each HIP source twice: as CUDA for the device, giving PTX, and as HIP for the host, giving an object
//! that holds the PTX and hands it to the runtime.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use kernweld_ptx::{Linkage, Module};
use tempfile::TempDir;

use crate::clang::{find_clang, find_libclc, run};
use crate::flags::Flags;
use crate::headers;

const BOTH_PASSES: &str = "-O3 -nogpuinc -nogpulib -include hip/device/prelude.h";

/// Products are contracted into `fma` wherever hipcc would, and all other arithmetic states its rounding. So the
/// assembler has no choice left to make, and a kernel computes the same bytes alone and fused.
const DEVICE_PASS: &str = "-S --cuda-device-only --cuda-feature=+ptx78 -ffp-contract=fast-honor-pragmas \
    -mllvm -nvptx-fma-level=0 -D__HIP__ -D__HIPCC__ -D__HIP_DEVICE_COMPILE__ -U__CUDA_ARCH__ -Wno-linker-warnings";

/// Twice clang's default, and close to nvcc's: a small array stays in registers only if its loops are unrolled.
const UNROLLING: [&str; 2] = ["-mllvm", "-unroll-threshold=600"];

/// The auxiliary triple lets the host pass read the NVIDIA builtins in device functions. The version makes
/// clang open `<new>` and `<complex>` to device code, as it does in the device pass.
const HOST_PASS: &str = "--cuda-host-only --hip-version=6.3 -Xclang -aux-triple -Xclang nvptx64-nvidia-cuda";

/// The functions that devices provide.
const SYSTEM_CALLS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

pub struct Toolchain {
    clang: PathBuf,
    include: PathBuf,
    scratch: TempDir,
}

impl Toolchain {
    pub fn find() -> Result<Toolchain> {
        let clang = find_clang()?;
        let scratch = tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR")?;
        let include = headers::unpack(&scratch.path().join("include")).context("cannot unpack the HIP headers")?;
        Ok(Toolchain { clang, include, scratch })
    }

    /// A folder for intermediate files, removed with the toolchain.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Clang with HIP's headers and macros, for plain C and C++ and for linking.
    pub fn command(&self, flags: &Flags) -> Command {
        let mut command = Command::new(&self.clang);
        command.args(["--driver-mode=g++", "-Qunused-arguments", "-D__HIP_PLATFORM_AMD__", "-isystem"]);
        command.arg(&self.include);
        command.args(flags.per_thread_stream.then_some("-DHIP_API_PER_THREAD_DEFAULT_STREAM"));
        command
    }

    /// Runs a command, with its messages on standard error.
    pub fn run(&self, command: &mut Command) -> Result<()> {
        run(command, None)
    }

    fn pass(&self, flags: &Flags, arguments: &str) -> Command {
        let mut command = self.command(flags);
        // Naming a folder that holds no toolkit keeps an installed CUDA or ROCm from changing the result.
        for flag in ["--cuda-path=", "--rocm-path="] {
            command.arg(OsString::from_iter([flag.as_ref(), self.scratch().as_os_str()]));
        }
        command.args(BOTH_PASSES.split(' ')).args(arguments.split(' '));
        command
    }

    /// The PTX of `source`. Clang's messages go to `log`, or to standard error if there is none.
    pub fn device_pass(&self, source: &Path, flags: &Flags, log: Option<&mut String>) -> Result<String> {
        let folder = tempfile::tempdir_in(self.scratch())?;
        let output = folder.path().join("device.ptx");
        let mut command = self.pass(flags, DEVICE_PASS);
        command.args(UNROLLING).arg(format!("--cuda-gpu-arch=sm_{}", flags.architecture.unwrap_or(70)));
        command.args(["-Xclang", "-mlink-builtin-bitcode", "-Xclang"]).arg(find_libclc()?);
        run(command.args(&flags.device).args(["-x", "cuda"]).arg(source).arg("-o").arg(&output), log)?;
        let ptx = fs::read(&output).with_context(|| format!("{}: clang wrote no PTX", source.display()))?;
        // A file's name, in line information, may be any bytes.
        let ptx = String::from_utf8_lossy(&ptx).into_owned();
        let module = kernweld_ptx::parse(&ptx).and_then(|module| kernweld_ptx::verify(&module).map(|()| module));
        let module = module.map_err(|error| {
            let line = ptx.lines().nth(error.position.line.saturating_sub(1) as usize).unwrap_or_default().trim();
            anyhow::anyhow!("{}: invalid PTX, perhaps from inline assembly: {error}\n    {line}", source.display())
        })?;
        if let Some(name) = undefined(&module) {
            bail!(
                "{}: device code uses `{name}`, which this file does not define. Device code is not linked across \
                 files: move the definition into a header",
                source.display()
            );
        }
        Ok(ptx)
    }

    /// The host pass of `source`, still to be told what to write. Preprocessing needs no `ptx`.
    pub fn host_pass(&self, source: &Path, flags: &Flags, ptx: Option<&str>) -> Result<Command> {
        let mut command = self.pass(flags, HOST_PASS);
        if let Some(ptx) = ptx {
            // Clang exports a symbol named after this, which must differ between the objects of a program.
            let unit = format!("{:?}", (std::path::absolute(source)?, flags, ptx));
            let unit = &blake3::hash(unit.as_bytes()).to_hex()[..16];
            let file = tempfile::tempdir_in(self.scratch())?.keep().join("device.ptx");
            // The runtime gets a C string.
            fs::write(&file, [ptx, "\0"].concat())?;
            command.args(["-Xclang", &format!("-cuid={unit}"), "-Xclang", "-fcuda-include-gpubinary", "-Xclang"]);
            command.arg(file);
        }
        command.args(flags.per_thread_stream.then_some("-fgpu-default-stream=per-thread"));
        command.args(&flags.host).args(["-x", "hip"]).arg(source);
        Ok(command)
    }
}

/// Something that the module needs and that no device has. Without this, it would fail only when it is loaded.
fn undefined(module: &Module) -> Option<&str> {
    let functions = module.functions().map(|function| (&function.name, function.linkage));
    let variables = module.variables().filter(|variable| variable.space != kernweld_ptx::Space::Shared);
    functions
        .chain(variables.map(|variable| (&variable.name, variable.linkage)))
        .find(|(name, linkage)| *linkage == Linkage::Extern && !SYSTEM_CALLS.contains(&name.as_str()))
        .map(|(name, _)| name.as_str())
}
