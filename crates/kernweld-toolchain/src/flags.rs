//! hipcc's compile flags, sorted by the pass that they are for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail};

/// Whether the argument after `flag` belongs to it.
pub fn takes_value(flag: &str) -> bool {
    const FLAGS: &str = "-o -x -I -D -U -L -l -T -u -z -e -B -include -imacros -isystem -iquote -idirafter -isysroot \
        --sysroot -include-pch -MF -MT -MQ -MJ -Xclang -Xlinker -Xassembler -Xpreprocessor -Xarch_host -Xarch_device \
        -Xoffload-linker -mllvm -target --param -rpath";
    FLAGS.split(' ').any(|known| known == flag)
}

/// Flags that only say how to build for AMD's GPUs, or where ROCm is.
const FOR_AMD: &str = "--amdgpu-target= --no-offload-arch= --rocm-path= --rocm-device-lib-path= --hip-path= \
    --hip-device-lib --hip-link --hip-version= -mcode-object-version= -munsafe-fp-atomics -mno-unsafe-fp-atomics \
    -mcumode -mno-cumode -mno-wavefrontsize64 -mxnack -mno-xnack -mprintf-kind= --offload-compress -parallel-jobs= \
    --gpu-max-threads-per-block=";

/// Flags that the device pass does not get: it is always optimised, and writes nothing but PTX.
const FOR_HOST: &str = "-O -g -M -Wp,-M -flto -fsanitize -fno-sanitize -fprofile -fcoverage --coverage -pg \
    -fstack-protector -fcf-protection -fopenmp -save-temps --cuda-host-only --offload-host-only";

fn starts_with_any(flag: &str, prefixes: &str) -> bool {
    prefixes.split(' ').any(|prefix| flag.starts_with(prefix))
}

#[derive(Debug, Default)]
pub struct Flags {
    /// For the host pass of HIP source, for other source, and for linking.
    pub host: Vec<OsString>,
    pub(crate) device: Vec<OsString>,
    /// The oldest NVIDIA architecture named, such as 80.
    pub(crate) architecture: Option<u32>,
    pub(crate) per_thread_stream: bool,
    /// Whether device code is linked across files.
    pub(crate) relocatable: bool,
}

impl Flags {
    /// `value` is the next argument, for a flag that [`takes_value`].
    pub fn add(&mut self, flag: &OsStr, value: Option<&OsStr>) -> Result<()> {
        let text = flag.to_string_lossy();
        let words = [flag].into_iter().chain(value).map(OsString::from);
        match text.split_once('=').unwrap_or((&text, "")) {
            ("--offload-arch" | "--cuda-gpu-arch" | "--gpu-architecture" | "-arch", names) => {
                return names.split(',').try_for_each(|name| self.add_architecture(name));
            }
            ("-fgpu-default-stream", stream @ ("legacy" | "per-thread")) => self.per_thread_stream = stream != "legacy",
            ("-fgpu-default-stream", other) => bail!("the default stream is `legacy` or `per-thread`, not `{other}`"),
            ("-fgpu-rdc" | "-fcuda-rdc" | "-fno-gpu-rdc", _) => self.relocatable = text != "-fno-gpu-rdc",
            ("-mwavefrontsize64", _) => bail!("-mwavefrontsize64 is not supported: a warp has 32 threads"),
            ("-Xarch_host", _) => self.host.extend(words.skip(1)),
            ("-Xarch_device", _) => self.device.extend(words.skip(1)),
            ("-Xoffload-linker", _) => {}
            ("-mllvm", _) if value.is_some_and(|option| option.as_encoded_bytes().starts_with(b"-amdgpu")) => {}
            _ if starts_with_any(&text, FOR_AMD) => {}
            // Line numbers are all the debug information that a device uses, and they change no code.
            ("-g" | "-g0" | "-g1" | "-g2" | "-g3" | "-ggdb" | "-ggdb3" | "-gline-tables-only", _) => {
                self.device.push(if text == "-g0" { "-g0" } else { "-gline-directives-only" }.into());
                self.host.extend(words);
            }
            _ if starts_with_any(&text, FOR_HOST) => self.host.extend(words),
            _ => {
                self.host.extend(words.clone());
                self.device.extend(words);
            }
        }
        Ok(())
    }

    /// The paths given to a flag such as `-I`, joined to it or not.
    pub(crate) fn values_of(&self, flag: &str) -> Vec<PathBuf> {
        let mut words = self.host.iter();
        let next = || {
            let joined = words.find_map(|word| word.as_bytes().strip_prefix(flag.as_bytes()))?;
            if joined.is_empty() { words.next().map(Into::into) } else { Some(OsStr::from_bytes(joined).into()) }
        };
        std::iter::from_fn(next).collect()
    }

    /// The folders given to `-I`, but for those of CUDA's headers or CCCL's.
    pub(crate) fn own_folders(&self) -> Vec<PathBuf> {
        const OF_A_TOOLKIT: [&str; 4] = ["cuda_runtime.h", "cub/cub.cuh", "thrust/version.h", "cuda/__cccl_config"];
        let is_own = |folder: &PathBuf| !OF_A_TOOLKIT.iter().any(|header| folder.join(header).exists());
        self.values_of("-I").into_iter().filter(is_own).collect()
    }

    fn add_architecture(&mut self, name: &str) -> Result<()> {
        if name.starts_with("gfx") || ["native", "all", "all-major"].contains(&name) {
            return Ok(());
        }
        let number = name.strip_prefix("sm_").or(name.strip_prefix("compute_"));
        let Some(number) = number.and_then(|number| number.trim_end_matches(['a', 'f']).parse::<u32>().ok()) else {
            bail!("unknown architecture `{name}`: name one such as sm_80, any gfx, or none, which runs everywhere")
        };
        // Code for an older architecture runs on every later one, and no device is older than sm_70.
        let known = [90, 89, 86, 80, 75].into_iter().find(|&known| known <= number).unwrap_or(70);
        self.architecture = Some(self.architecture.map_or(known, |other| other.min(known)));
        Ok(())
    }
}
