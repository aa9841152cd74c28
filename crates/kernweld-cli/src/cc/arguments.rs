//! A compiler's command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernweld_toolchain::{FORGIVEN, Flags, takes_value};

use super::{nvcc, response};

/// The runtime stands for all of these.
const RUNTIME_LIBRARIES: [&str; 5] = ["amdhip64", "hiprtc", "cudart", "cudart_static", "cudadevrt"];

/// The language of a `.cu` file that may be HIP, which is how AMD's tools leave what they convert.
pub const CUDA_OR_HIP: &str = "cuda or hip";

/// Where the build stops. Of several, the earliest in this list wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Preprocessing or checking, by a flag that is passed on.
    Inspect,
    DeviceCode,
    Assembly,
    Object,
    /// The runtime links device code, so this gives an empty object.
    DeviceLink,
    #[default]
    Program,
}

pub struct Source {
    pub path: PathBuf,
    /// As for `-x`.
    pub language: String,
}

/// The linker cares about order, so its files and flags stay in one list with the sources.
pub enum Input {
    Source(Source),
    Link(OsString),
}

#[derive(Default)]
pub struct Arguments {
    pub stage: Stage,
    pub output: Option<PathBuf>,
    pub inputs: Vec<Input>,
    pub has_files: bool,
    pub flags: Flags,
    pub without_runtime: bool,
    pub debug: bool,
    /// Whether the command was called as nvcc, to which only `.cu` files hold kernels.
    as_nvcc: bool,
}

impl Arguments {
    pub fn parse(words: &[OsString], as_nvcc: bool) -> Result<Arguments> {
        let mut parsed = Arguments { as_nvcc, ..Arguments::default() };
        if as_nvcc {
            parsed.flags.host.extend(FORGIVEN.split(' ').chain(["-U__HIP_PLATFORM_AMD__"]).map(OsString::from));
        }
        let mut language = None;
        let words = nvcc::translate(response::expand(words, 0)?)?;
        let mut words = words.iter().map(OsString::as_os_str);
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let value = takes_value(&text).then(|| words.next().with_context(|| format!("{text} needs a value")));
            let value = value.transpose()?;
            // `-o OUT` and `-oOUT` alike.
            let argument = || value.unwrap_or_else(|| OsStr::from_bytes(&word.as_bytes()[2..]));
            match (&*text, text.get(..2).unwrap_or_default()) {
                ("-c", _) => parsed.stop_at(Stage::Object),
                ("-dlink", _) => parsed.stop_at(Stage::DeviceLink),
                ("-S", _) => parsed.stop_at(Stage::Assembly),
                ("--genco" | "--cuda-device-only" | "--offload-device-only", _) => parsed.stop_at(Stage::DeviceCode),
                ("-E" | "-M" | "-MM" | "-fsyntax-only", _) => {
                    parsed.stop_at(Stage::Inspect);
                    parsed.flags.host.push(word.into());
                }
                ("-no-hip-rt", _) => parsed.without_runtime = true,
                (_, "-o") => parsed.output = Some(argument().into()),
                (_, "-x") => language = Some(argument().to_string_lossy().into_owned()).filter(|name| name != "none"),
                (_, "-l") if RUNTIME_LIBRARIES.iter().any(|name| argument() == *name) => {}
                // Builds name the driver out of habit, and it may not be installed.
                (_, "-l") if argument() == "cuda" => {}
                _ if text.starts_with("-l") || text.starts_with("-Wl,") || text == "-Xlinker" => {
                    parsed.inputs.extend([word].into_iter().chain(value).map(|word| Input::Link(word.into())));
                }
                _ if text.starts_with('-') && text != "-" => {
                    if text.starts_with("-g") {
                        parsed.debug = text != "-g0";
                    }
                    parsed.flags.add(word, value)?;
                }
                _ => parsed.add_file(word.as_ref(), language.as_deref())?,
            }
        }
        Ok(parsed)
    }

    fn stop_at(&mut self, stage: Stage) {
        self.stage = self.stage.min(stage);
    }

    fn add_file(&mut self, path: &Path, chosen: Option<&str>) -> Result<()> {
        if path != "-" {
            let metadata = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(!metadata.is_dir(), "{} is a folder, not a file", path.display());
        }
        let language = match (path.extension().and_then(OsStr::to_str), chosen) {
            // Builds put `-x hip` in their flags, and use those when linking too.
            (Some("o" | "a" | "so"), _) => None,
            // CMake says `-x c++` of a file whose LANGUAGE is CXX.
            (Some("hip"), Some("c++") | None) => Some("hip"),
            (Some("cu"), None) if self.as_nvcc => Some("cuda"),
            (_, Some("cuda" | "cu")) if self.as_nvcc => Some("cuda"),
            (Some("cu"), Some("c++") | None) | (_, Some("cuda" | "cu")) => Some(CUDA_OR_HIP),
            (Some("cpp" | "cc" | "cxx" | "C"), None) => Some(if self.as_nvcc { "c++" } else { "hip" }),
            (Some("c"), None) => Some("c"),
            (Some("s"), None) => Some("assembler"),
            (Some("S"), None) => Some("assembler-with-cpp"),
            (_, None) if path == "-" => Some("c++"),
            _ => chosen,
        };
        self.has_files = true;
        self.inputs.push(match language {
            Some(language) => Input::Source(Source { path: path.into(), language: language.into() }),
            None => Input::Link(path.into()),
        });
        Ok(())
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Source(source) => Some(source),
            Input::Link(_) => None,
        })
    }
}
