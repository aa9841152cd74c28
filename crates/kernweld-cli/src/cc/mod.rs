//! `kernweld cc`: compiles each source, and links the objects with the runtime.

mod arguments;
mod interrupt;
mod nvcc;
mod response;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use kernweld_toolchain::{Dialect, Toolchain, Unit};

use crate::runtime;
use arguments::{Arguments, CUDA_OR_HIP, Input, Source, Stage};

pub fn run(words: &[OsString], as_nvcc: bool) -> Result<()> {
    if words.iter().any(|word| word == "--help" || word == "-h") {
        print!("{}", include_str!("help.txt"));
        return Ok(());
    }
    if as_nvcc && words.iter().any(|word| word == "--version" || word == "-V") {
        // Builds look for the release, which is that of `CUDART_VERSION`.
        println!("nvcc: kernweld {}, for the source of CUDA release 13.0, V13.0.0", env!("CARGO_PKG_VERSION"));
        return Ok(());
    }
    let arguments = Arguments::parse(words, as_nvcc)?;
    ensure!(!words.is_empty(), "no input files; see `kernweld cc --help`");
    interrupt::after(|| build(arguments))
}

fn build(arguments: Arguments) -> Result<()> {
    let build = Build { toolchain: Toolchain::find()?, arguments };
    if !build.arguments.has_files {
        // A question for clang, such as --version.
        return build.toolchain.run(&mut build.clang());
    }
    if build.arguments.stage == Stage::DeviceLink {
        let output = build.arguments.output.as_deref().unwrap_or("a_dlink.o".as_ref());
        return build.toolchain.run(build.clang().args(["-c", "-x", "c++", "/dev/null", "-o"]).arg(output));
    }
    let outputs = build.outputs()?;
    if build.arguments.stage != Stage::Program {
        return build.compile_all(&outputs);
    }
    let runtime = thread::scope(|scope| {
        let unpacking = scope.spawn(|| build.unpack_runtime());
        build.compile_all(&outputs)?;
        unpacking.join().expect("unpacking does not panic")
    })?;
    build.link(outputs, runtime)
}

struct Build {
    toolchain: Toolchain,
    arguments: Arguments,
}

impl Build {
    fn clang(&self) -> std::process::Command {
        let mut command = self.toolchain.command(&self.arguments.flags);
        command.args(&self.arguments.flags.host);
        command
    }

    /// What each source is compiled to; `-` is standard output.
    fn outputs(&self) -> Result<Vec<PathBuf>> {
        let Arguments { stage, output, .. } = &self.arguments;
        if let Some(output) = output {
            let is_output =
                |source: &Source| source.path.canonicalize().is_ok_and(|path| output.canonicalize().ok() == Some(path));
            ensure!(!self.arguments.sources().any(is_output), "the output {} is also a source", output.display());
        }
        let count = self.arguments.sources().count();
        ensure!(
            *stage == Stage::Program || count > 0,
            "no source files to compile: name one that ends in .hip, .cu, .cpp or .c, or put `-x hip` before it"
        );
        ensure!(
            *stage == Stage::Program || count == 1 || output.is_none(),
            "-o names one file, but there are {count} sources"
        );
        let name = |(index, source): (usize, &Source)| {
            let beside = |extension| Path::new(source.path.file_name().unwrap_or_default()).with_extension(extension);
            match (stage, output) {
                (Stage::Program, _) => self.toolchain.scratch().join(format!("{index}-{}", beside("o").display())),
                (_, Some(output)) => output.clone(),
                (Stage::Inspect, None) => "-".into(),
                (Stage::DeviceCode, None) => beside("ptx"),
                (Stage::Assembly, None) => beside("s"),
                (Stage::Object | Stage::DeviceLink, None) => beside("o"),
            }
        };
        Ok(self.arguments.sources().enumerate().map(name).collect())
    }

    fn compile_all(&self, outputs: &[PathBuf]) -> Result<()> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        // What goes to standard output must stay in order.
        let workers = if self.arguments.stage == Stage::Inspect { 1 } else { cores.min(outputs.len()) };
        let jobs = Mutex::new(self.arguments.sources().zip(outputs));
        let next = || jobs.lock().expect("taking a job cannot panic").next();
        let work = || std::iter::from_fn(next).try_for_each(|(source, output)| self.compile(source, output));
        thread::scope(|scope| {
            let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("compiling does not panic"))
        })
    }

    fn compile(&self, source: &Source, output: &Path) -> Result<()> {
        let Arguments { stage, flags, .. } = &self.arguments;
        ensure!(!interrupt::has_come(), "interrupted");
        let mut path = source.path.clone();
        let dialect = match source.language.as_str() {
            "hip" => Some(Dialect::Hip),
            "cuda" => Some(Dialect::Cuda),
            CUDA_OR_HIP => Some(Dialect::Either),
            _ => None,
        };
        let mut command = if let Some(dialect) = dialect {
            if path == Path::new("-") {
                // Both passes read it.
                path = self.toolchain.scratch().join("stdin");
                io::copy(&mut io::stdin(), &mut fs::File::create(&path)?)?;
            }
            let unit = Unit::new(&path, dialect, flags)?;
            let ptx = (*stage != Stage::Inspect).then(|| self.toolchain.device_pass(&unit, None)).transpose()?;
            if let (Stage::DeviceCode, Some(ptx)) = (stage, &ptx) {
                let written = if output == "-" {
                    io::Write::write_all(&mut io::stdout(), ptx.as_bytes())
                } else {
                    fs::write(output, ptx)
                };
                return written.with_context(|| format!("cannot write {}", output.display()));
            }
            self.toolchain.host_pass(&unit, ptx.as_deref())?
        } else {
            ensure!(*stage != Stage::DeviceCode, "{} is not HIP source, so it has no device code", path.display());
            let mut command = self.toolchain.command(flags);
            // One command line may hold C and C++ sources, and only one -std.
            let fits = |flag: &&OsString| {
                let standard = flag.to_str().filter(|flag| flag.trim_start_matches('-').starts_with("std="));
                standard.is_none_or(|standard| standard.contains("++") == source.language.contains("++"))
            };
            command.args(flags.host.iter().filter(fits)).args(["-x", &source.language]).arg(path);
            command
        };
        command.args(match stage {
            Stage::Inspect => None,
            Stage::Assembly => Some("-S"),
            _ => Some("-c"),
        });
        self.toolchain.run(command.args(self.dependency_names(source)).arg("-o").arg(output))
    }

    /// Clang names a dependency file and its target after the object, which is a temporary one if a program is wanted.
    fn dependency_names(&self, source: &Source) -> Vec<OsString> {
        let Arguments { stage, flags, output, .. } = &self.arguments;
        let has = |names: &[&str]| {
            flags.host.iter().any(|flag| names.iter().any(|it| flag.to_string_lossy().starts_with(it)))
        };
        if *stage != Stage::Program || !has(&["-MD", "-MMD"]) {
            return Vec::new();
        }
        let object = || Path::new(source.path.file_name().unwrap_or_default()).with_extension("o");
        let target = output.clone().unwrap_or_else(object);
        let file = (!has(&["-MF"])).then(|| ["-MF".into(), target.with_extension("d").into()]);
        file.into_iter().chain((!has(&["-MT", "-MQ"])).then(|| ["-MQ".into(), target.into()])).flatten().collect()
    }

    fn unpack_runtime(&self) -> Result<Option<PathBuf>> {
        (!self.arguments.without_runtime).then(|| runtime::unpack(self.toolchain.scratch())).transpose()
    }

    fn link(&self, objects: Vec<PathBuf>, runtime: Option<PathBuf>) -> Result<()> {
        let mut objects = objects.into_iter();
        let mut command = self.clang();
        for input in &self.arguments.inputs {
            match input {
                Input::Source(_) => command.args(objects.next()),
                Input::Link(word) => command.arg(word),
            };
        }
        if let Some(archive) = &runtime {
            command.arg(archive).args(runtime::SYSTEM_LIBRARIES);
            // Most of Rust's standard library is unused, and its debug information is larger than all the code.
            command.arg("-Wl,--gc-sections").args((!self.arguments.debug).then_some("-Wl,--strip-debug"));
        }
        let program = self.arguments.output.as_deref().unwrap_or("a.out".as_ref());
        self.toolchain.run(command.arg("-o").arg(program))?;
        if runtime.is_some() && !self.arguments.debug {
            runtime::drop_names(program);
        }
        Ok(())
    }
}
