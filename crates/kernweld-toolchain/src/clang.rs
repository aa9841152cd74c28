//! Finding clang and libclc, and running commands.

use std::env;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const INSTALL: &str = "On Debian or Ubuntu: sudo apt-get install clang-19 libclc-19";

/// `KERNWELD_CLANG`, or else the clang on `PATH`, preferring the version that kernweld is tested with.
pub fn find_clang() -> Result<PathBuf> {
    let on_path = |name: &Path| {
        let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
        env::split_paths(&path).map(|folder| folder.join(name)).find(|candidate| candidate.is_file())
    };
    match env::var_os("KERNWELD_CLANG").map(PathBuf::from) {
        Some(chosen) if chosen.components().count() > 1 && chosen.is_file() => Ok(chosen),
        Some(chosen) => on_path(&chosen).with_context(|| format!("KERNWELD_CLANG is {chosen:?}, which is not a file")),
        None => ["clang-19", "clang"].into_iter().find_map(|name| on_path(name.as_ref())).with_context(|| {
            format!("building HIP source needs clang 19, which is not on PATH. {INSTALL}, or set KERNWELD_CLANG")
        }),
    }
}

/// Whether clang or libclc is missing, and no variable asks for them.
pub fn is_clang_absent() -> bool {
    let is_chosen = ["KERNWELD_CLANG", "KERNWELD_LIBCLC"].into_iter().any(|name| env::var_os(name).is_some());
    !is_chosen && (find_clang().is_err() || find_libclc().is_err())
}

/// `KERNWELD_LIBCLC`, or else the math library's bitcode where distributions put it.
pub fn find_libclc() -> Result<PathBuf> {
    const FILE: &str = "nvptx64--nvidiacl.bc";
    if let Some(chosen) = env::var_os("KERNWELD_LIBCLC").map(PathBuf::from) {
        ensure!(chosen.is_file(), "KERNWELD_LIBCLC is {chosen:?}, which is not a file; it should name {FILE}");
        return Ok(chosen);
    }
    let folders = ["/usr/lib/clc", "/usr/lib64/clc", "/usr/share/clc", "/usr/local/share/clc"];
    folders.into_iter().map(|folder| Path::new(folder).join(FILE)).find(|file| file.is_file()).with_context(|| {
        format!("device code needs libclc's {FILE} for its math functions. {INSTALL}, or set KERNWELD_LIBCLC")
    })
}

/// Clang failed, and has said why.
#[derive(Debug)]
pub struct Failed;

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("compilation failed")
    }
}

impl std::error::Error for Failed {}

/// Runs clang. Its messages go to `log`, or to standard error if there is none.
pub(crate) fn run(command: &mut Command, log: Option<&mut String>) -> Result<()> {
    let messages = if log.is_some() { Stdio::piped() } else { Stdio::inherit() };
    let finished = command.stderr(messages).spawn().and_then(|child| child.wait_with_output());
    let output = finished.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    if let Some(log) = log {
        log.push_str(&String::from_utf8_lossy(&output.stderr));
    }
    ensure!(output.status.code().is_some(), "clang was stopped by {}", output.status);
    ensure!(output.status.success(), Failed);
    Ok(())
}
