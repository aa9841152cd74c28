//! Finds and runs NVIDIA's disassembler.
//!
//! It is given bare machine code, and never a cubin. So one call, which takes half a second to start, serves kernels
//! from any number of cubins, and costs nothing for the kernels in them that are not wanted.

use crate::cubin::{Function, INSTRUCTION_BYTES};
use crate::refusal::Refusal;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, sync::mpsc, thread};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The most code in one call, which keeps a call far within the time limit.
const BATCH_BYTES: usize = 4 << 20;
/// An instruction's line is about 100 bytes long.
const MOST_TEXT_PER_INSTRUCTION: u64 = 1024;
/// Where packages from PyPI put it: NVIDIA's own, and Triton.
const IN_PACKAGES: [&str; 3] = ["nvidia/cu13/bin", "nvidia/cuda_nvdisasm/bin", "triton/backends/nvidia/bin"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "nvdisasm was not found, so machine code runs as it is: `pip install nvidia-cuda-nvdisasm`, or put the CUDA \
     toolkit's on PATH"
)]
pub struct Missing;

#[derive(Clone, Debug)]
pub struct Disassembler {
    program: PathBuf,
    time_limit: Duration,
}

impl Disassembler {
    /// Names the program to use.
    pub const VARIABLE: &str = "KERNWELD_NVDISASM";

    /// Looks among the Python packages that were installed with this program, on `PATH`, in the CUDA toolkit, and among
    /// other Python packages. The first come first because an older toolkit's may not know the GPU.
    pub fn find() -> Result<Disassembler, Missing> {
        if let Some(chosen) = env::var_os(Self::VARIABLE).filter(|chosen| !chosen.is_empty()) {
            return Ok(Disassembler::at(chosen));
        }
        let own = env::current_exe().into_iter().flat_map(|program| packages_beside(program.parent()));
        let own = own.map(|packages| packages.join(IN_PACKAGES[0]));
        let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().flat_map(folders_in).chain(["/usr/local/cuda".into()]);
        let packages = python_packages().flat_map(|packages| IN_PACKAGES.map(|folder| packages.join(folder)));
        let folders = own.chain(folders_in("PATH")).chain(toolkits.map(|toolkit| toolkit.join("bin"))).chain(packages);
        let is_program =
            |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        folders.map(|folder| folder.join("nvdisasm")).find(is_program).map(Disassembler::at).ok_or(Missing)
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn at(program: impl Into<PathBuf>) -> Disassembler {
        Disassembler { program: program.into(), time_limit: TIME_LIMIT }
    }

    /// For each call.
    pub fn with_time_limit(self, time_limit: Duration) -> Disassembler {
        Disassembler { time_limit, ..self }
    }

    /// Each function's listing: a line an instruction, which starts with its address, as in `/*01a0*/ EXIT ;`.
    pub fn list(&self, functions: &[&Function]) -> Vec<Result<String, Refusal>> {
        let mut by_architecture = BTreeMap::<u32, Vec<usize>>::new();
        for (index, function) in functions.iter().enumerate() {
            by_architecture.entry(function.sm()).or_default().push(index);
        }
        let mut listings = vec![Ok(String::new()); functions.len()];
        for (sm, indices) in by_architecture {
            let codes: Vec<_> = indices.iter().map(|&index| functions[index].code).collect();
            for (index, listing) in indices.into_iter().zip(self.list_codes(sm, &codes, &mut 16)) {
                listings[index] = listing;
            }
        }
        listings
    }

    /// One illegal instruction fails a whole call, so a failed call is tried again in halves, `retries` times in all.
    fn list_codes(&self, sm: u32, codes: &[&[u8]], retries: &mut u32) -> Vec<Result<String, Refusal>> {
        if codes.len() == 1 || codes.iter().map(|code| code.len()).sum::<usize>() <= BATCH_BYTES {
            match self.call(sm, &codes.concat()).and_then(|output| output.split(codes)) {
                Ok(listings) => return listings.into_iter().map(Ok).collect(),
                Err(refusal) if codes.len() == 1 || *retries == 0 || !refusal.reason.contains("llegal instruction") => {
                    return vec![Err(refusal); codes.len()];
                }
                Err(_) => *retries -= 1,
            }
        }
        let (first, second) = codes.split_at(codes.len() / 2);
        [self.list_codes(sm, first, retries), self.list_codes(sm, second, retries)].concat()
    }

    fn call(&self, sm: u32, code: &[u8]) -> Result<Output, Refusal> {
        let failed = |error| Refusal::transient(format!("{} could not be run: {error}", self.program.display()));
        let mut input = tempfile::NamedTempFile::new().map_err(failed)?;
        input.write_all(code).map_err(failed)?;
        let (reader, writer) = std::io::pipe().map_err(failed)?;
        // The architectures with an `a` only add instructions.
        let architecture = format!("SM{sm}{}", if sm >= 90 { "a" } else { "" });
        let mut child = Command::new(&self.program)
            .args(["--binary", &architecture, "--no-dataflow"])
            .arg(input.path())
            .env_remove("LD_PRELOAD")
            .stdin(Stdio::null())
            .stdout(writer.try_clone().map_err(failed)?)
            .stderr(writer)
            .spawn()
            .map_err(failed)?;

        // The output's end says when it is done, and not its status: the program around us may reap children itself.
        let most = (code.len() as u64 / u64::from(INSTRUCTION_BYTES) + 16) * MOST_TEXT_PER_INSTRUCTION;
        let (sender, receiver) = mpsc::channel();
        let reading = thread::Builder::new().spawn(move || {
            let mut bytes = Vec::new();
            _ = sender.send(reader.take(most).read_to_end(&mut bytes).map(|_| bytes));
        });
        let output = reading.map(|_| receiver.recv_timeout(self.time_limit));
        if matches!(child.try_wait(), Ok(None)) {
            _ = child.kill();
            _ = child.wait();
        }
        let late = |_| Refusal::transient(format!("nvdisasm took over {:?}", self.time_limit));
        let bytes = output.map_err(failed)?.map_err(late)?.map_err(failed)?;
        Ok(Output(String::from_utf8_lossy(&bytes).into_owned()))
    }
}

/// Both of a call's streams.
struct Output(String);

impl Output {
    /// Into the listings of the codes that it was given, one after another.
    fn split(&self, codes: &[&[u8]]) -> Result<Vec<String>, Refusal> {
        let mut lines = self.0.lines().map(str::trim).filter(|line| line.starts_with("/*") && line.contains(';'));
        let listing = |code: &&[u8]| {
            let mut listing = String::new();
            for _ in 0..code.len() / INSTRUCTION_BYTES as usize {
                listing.extend([lines.next().ok_or_else(|| self.failure())?, "\n"]);
            }
            Ok(listing)
        };
        codes.iter().map(listing).collect()
    }

    fn failure(&self) -> Refusal {
        let message = self.0.lines().map(str::trim).rfind(|line| !line.is_empty() && !line.starts_with(['/', '.']));
        let message: String = message.unwrap_or("its output is cut short").chars().take(200).collect();
        Refusal::transient(format!("nvdisasm failed: {message}"))
    }
}

/// Relative ones are left out, so that the working directory does not choose what is run.
fn folders_in(variable: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let folders: Vec<_> = env::split_paths(&env::var_os(variable).unwrap_or_default()).collect();
    folders.into_iter().filter(|folder| folder.is_absolute())
}

/// The package folders of this program, if it is Python, of the Pythons on `PATH`, and of the user.
fn python_packages() -> impl Iterator<Item = PathBuf> {
    let programs = env::args_os().take(1).map(PathBuf::from).chain(env::current_exe());
    let bins = programs.filter(|program| program.is_absolute()).filter_map(|program| Some(program.parent()?.into()));
    let bins = bins.chain(folders_in("PATH")).chain(folders_in("HOME").map(|home| home.join(".local/bin")));
    folders_in("PYTHONPATH").chain(bins.flat_map(|bin: PathBuf| packages_beside(Some(&bin))))
}

/// The package folders of the installation that has this folder of programs.
fn packages_beside(bin: Option<&Path>) -> impl Iterator<Item = PathBuf> + use<> {
    let libraries = bin.and_then(|bin| bin.parent()?.join("lib").read_dir().ok()).into_iter().flatten().flatten();
    let versions = libraries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"));
    versions.flat_map(|entry| ["site-packages", "dist-packages"].map(|name| entry.path().join(name)))
}
