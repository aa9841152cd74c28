//! Clang reads each HIP or CUDA source twice: as CUDA for the device, giving PTX, and as HIP for the host, giving an object
//! that holds the PTX and hands it to the runtime.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::clang::{find_clang, find_libclc, run};
use crate::flags::Flags;
use crate::includes::Includes;
use crate::{cccl, headers, spelling, symbols};

const BOTH_PASSES: &str =
    "-O3 -nogpuinc -nogpulib -include hip/device/prelude.h -Xclang -fcuda-allow-variadic-functions";

/// Products are contracted into `fma` wherever hipcc would, and all other arithmetic states its rounding. So the
/// assembler has no choice left to make, and a kernel computes the same bytes alone and fused.
const DEVICE_PASS: &str = "-S --cuda-device-only --cuda-feature=+ptx78 -ffp-contract=fast-honor-pragmas \
    -mllvm -nvptx-fma-level=0 -DKW_DEVICE_PASS -Wno-linker-warnings -Wno-pass-failed";

const HIP_SOURCE: &str = "-D__HIP__ -D__HIPCC__ -U__CUDA_ARCH__";

/// nvcc includes the runtime's header unasked.
const CUDA_SOURCE: &str = "-U__HIP__ -U__HIPCC__ -U__HIP_PLATFORM_AMD__ -D__CUDA__ -D__CUDACC__ -DKW_CUDA_SOURCE \
    -include cuda_runtime.h";

/// Source that is not quite C++, and works under nvcc. Clang would miscompile what the first two are about, which is reading
/// memory as another type and ending a function without its result, and would refuse the rest.
pub const FORGIVEN: &str = "-fno-strict-aliasing -fno-strict-return -Wno-c++11-narrowing -Wno-register \
    -Wno-reserved-user-defined-literal -Wno-enum-constexpr-conversion -Wno-missing-template-arg-list-after-template-kw \
    -Wno-invalid-constexpr -Wno-error=address-of-temporary -Wno-error=return-mismatch -Wno-unknown-warning-option";

/// Twice clang's default, and close to nvcc's: a small array stays in registers only if its loops are unrolled.
const UNROLLING: [&str; 2] = ["-mllvm", "-unroll-threshold=600"];

/// The auxiliary triple lets the host pass read the NVIDIA builtins in device functions. The version makes
/// clang open `<new>` and `<complex>` to device code, as it does in the device pass.
const HOST_PASS: &str = "--cuda-host-only --hip-version=7.0 -Xclang -aux-triple -Xclang nvptx64-nvidia-cuda";

/// Which compiler a source was written for, which decides the macros that it sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Hip,
    Cuda,
    /// CUDA, unless the source names a header of HIP's.
    Either,
}

/// A source, and what both passes must agree on.
pub struct Unit<'a> {
    source: &'a Path,
    flags: &'a Flags,
    is_cuda: bool,
    /// Its files that clang is to read with other text.
    respelled: Vec<(PathBuf, Vec<u8>)>,
    wants_cccl: bool,
    wants_hipcub: bool,
    cccl: Option<PathBuf>,
    /// Clang names symbols after this, which must differ between the objects of a program.
    id: String,
}

impl<'a> Unit<'a> {
    pub fn new(source: &'a Path, dialect: Dialect, flags: &'a Flags) -> Result<Unit<'a>> {
        let includes = Includes::of(source, flags);
        let is_cuda = dialect == Dialect::Cuda || dialect == Dialect::Either && !includes.has_hip();
        let (wants_cccl, wants_hipcub) = (includes.has_cccl(), !is_cuda && includes.has_hipcub());
        // Clang's flag for reading one file in place of another cannot name one with a semicolon.
        let can_be_named = |file: &Path| !file.to_string_lossy().contains(';');
        let for_nvcc = includes.files.into_iter().filter(|(file, _)| is_cuda && can_be_named(file));
        let respelled = for_nvcc.filter_map(|(file, text)| Some((file, spelling::for_clang(&text)?))).collect();
        let cccl = if wants_cccl { cccl::find()? } else { None };
        let mut id = blake3::Hasher::new();
        id.update(format!("{:?}", (std::path::absolute(source)?, flags)).as_bytes());
        // Reading a pipe would take its text from the compiler.
        if source.is_file() {
            id.update_reader(fs::File::open(source)?)?;
        }
        let id = id.finalize().to_hex()[..16].into();
        Ok(Unit { source, flags, is_cuda, respelled, wants_cccl, wants_hipcub, cccl, id })
    }
}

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
        self.with_headers(flags, false)
    }

    fn with_headers(&self, flags: &Flags, is_cuda: bool) -> Command {
        let mut command = Command::new(&self.clang);
        command.args(["--driver-mode=g++", "-Qunused-arguments", "-D__HIP_PLATFORM_AMD__", "-isystem"]);
        command.arg(&self.include);
        // A CUDA build may name NVIDIA's headers with -I. Ours must come before those, and after the program's own.
        for folder in if is_cuda { flags.own_folders() } else { Vec::new() } {
            command.arg("-I").arg(folder);
        }
        command.arg(if is_cuda { "-I" } else { "-isystem" }).arg(self.include.join("nvcc"));
        command.args(flags.per_thread_stream.then_some("-DHIP_API_PER_THREAD_DEFAULT_STREAM"));
        command
    }

    /// Runs a command, with its messages on standard error.
    pub fn run(&self, command: &mut Command) -> Result<()> {
        run(command, None)
    }

    fn pass(&self, unit: &Unit, arguments: &str) -> Result<Command> {
        let mut command = self.with_headers(unit.flags, unit.is_cuda);
        // That folder is searched already, and in its turn.
        for folder in unit.cccl.iter().filter(|folder| *folder != Path::new("/usr/include")) {
            command.arg("-isystem").arg(folder);
        }
        // Naming a folder that holds no toolkit keeps an installed CUDA or ROCm from changing the result.
        for flag in ["--cuda-path=", "--rocm-path="] {
            command.arg(OsString::from_iter([flag.as_ref(), self.scratch().as_os_str()]));
        }
        command.args(BOTH_PASSES.split(' ')).args(arguments.split(' '));
        command.args(if unit.is_cuda { CUDA_SOURCE } else { HIP_SOURCE }.split(' '));
        command.args(FORGIVEN.split(' ').filter(|_| unit.is_cuda));
        command.args(unit.wants_hipcub.then_some("-DKW_HIPCUB"));
        for (file, text) in &unit.respelled {
            let copy = tempfile::tempdir_in(self.scratch())?.keep().join("respelled");
            fs::write(&copy, text)?;
            let pair = OsString::from_iter([file.as_os_str(), ";".as_ref(), copy.as_os_str()]);
            command.args(["-Xclang", "-remap-file", "-Xclang"]).arg(pair);
        }
        command.arg(format!("-DKW_ARCHITECTURE={}0", unit.flags.architecture.unwrap_or(70)));
        // Clang's driver passes this on only in the device pass, where it would otherwise make one up.
        let id = format!("-cuid={}", unit.id);
        command.args([&id, "-Xclang", &id]);
        if unit.flags.relocatable {
            command.args(["-Xclang", "-fgpu-rdc", "-DKW_RELOCATABLE"]);
        }
        Ok(command)
    }

    /// The PTX of a unit. Clang's messages go to `log`, or to standard error if there is none.
    pub fn device_pass(&self, unit: &Unit, log: Option<&mut String>) -> Result<String> {
        let Unit { source, flags, .. } = *unit;
        let folder = tempfile::tempdir_in(self.scratch())?;
        let output = folder.path().join("device.ptx");
        let mut command = self.pass(unit, DEVICE_PASS)?;
        command.args((!unit.is_cuda).then_some("-D__HIP_DEVICE_COMPILE__"));
        command.args(UNROLLING).arg(format!("--cuda-gpu-arch=sm_{}", flags.architecture.unwrap_or(70)));
        command.args(["-Xclang", "-mlink-builtin-bitcode", "-Xclang"]).arg(find_libclc()?);
        let compiled = run(command.args(&flags.device).args(["-x", "cuda"]).arg(source).arg("-o").arg(&output), log);
        ensure!(compiled.is_ok() || !unit.wants_cccl || unit.cccl.is_some(), cccl::INSTALL);
        compiled?;
        let ptx = fs::read(&output).with_context(|| format!("{}: clang wrote no PTX", source.display()))?;
        // A file's name, in line information, may be any bytes.
        let ptx = String::from_utf8_lossy(&ptx).into_owned();
        let module = kernweld_ptx::parse(&ptx).and_then(|module| kernweld_ptx::verify(&module).map(|()| module));
        let module = module.map_err(|error| {
            let line = ptx.lines().nth(error.position.line.saturating_sub(1) as usize).unwrap_or_default().trim();
            anyhow::anyhow!("{}: invalid PTX, perhaps from inline assembly: {error}\n    {line}", source.display())
        })?;
        if flags.relocatable {
            return Ok([symbols::RELOCATABLE, &ptx].concat());
        }
        // Without this, it would fail only when it is loaded.
        if let Some(name) = symbols::undefined(&module) {
            bail!(
                "{}: device code uses `{name}`, which this file does not define. To link device code across files, \
                 compile each with -fgpu-rdc",
                source.display()
            );
        }
        Ok(ptx)
    }

    /// The host pass of a unit, still to be told what to write. Preprocessing needs no `ptx`.
    pub fn host_pass(&self, unit: &Unit, ptx: Option<&str>) -> Result<Command> {
        let Unit { source, flags, .. } = *unit;
        let mut command = self.pass(unit, HOST_PASS)?;
        if let Some(ptx) = ptx {
            let folder = tempfile::tempdir_in(self.scratch())?.keep();
            // The runtime gets a C string.
            fs::write(folder.join("device.ptx"), [ptx, "\0"].concat())?;
            command.args(["-Xclang", "-fcuda-include-gpubinary", "-Xclang"]).arg(folder.join("device.ptx"));
            if flags.relocatable {
                // It may be too long for one argument, and dependency files would name a header.
                let twins = symbols::twins(&kernweld_ptx::parse(ptx)?);
                fs::write(folder.join("twins"), format!("'-DKW_DEVICE_SYMBOLS=\"{twins}\"'"))?;
                command.arg(OsString::from_iter(["@".as_ref(), folder.join("twins").as_os_str()]));
            }
        }
        command.args(flags.per_thread_stream.then_some("-fgpu-default-stream=per-thread"));
        command.args(&flags.host).args(["-x", "hip"]).arg(source);
        Ok(command)
    }
}
