//! The runtime's static library, which this executable carries.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// What the library needs of the system.
pub const SYSTEM_LIBRARIES: [&str; 4] = ["-lpthread", "-ldl", "-lrt", "-lm"];

// The assembler includes tens of megabytes at once, where `include_bytes!` would take the compiler many seconds. A
// writable section comes last in the file, from where `bench/pack` can drop it.
std::arch::global_asm!(
    ".pushsection .kernweld_runtime, \"aw\"",
    ".globl KERNWELD_RUNTIME_START, KERNWELD_RUNTIME_END",
    "KERNWELD_RUNTIME_START:",
    kernweld_embed::incbin_runtime!(),
    "KERNWELD_RUNTIME_END:",
    ".popsection",
);

unsafe extern "C" {
    static KERNWELD_RUNTIME_START: [u8; 0];
    static KERNWELD_RUNTIME_END: [u8; 0];
}

/// Writes the library into `folder`, and returns its path.
pub fn unpack(folder: &Path) -> Result<PathBuf> {
    let (start, end) = (&raw const KERNWELD_RUNTIME_START, &raw const KERNWELD_RUNTIME_END);
    // SAFETY: the two labels above enclose bytes of this executable, which nothing writes.
    let archive = unsafe { std::slice::from_raw_parts(start.cast::<u8>(), end.addr() - start.addr()) };
    ensure!(!archive.is_empty(), "this kernweld was built without its runtime library; build it with cargo");
    let path = folder.join("libkernweld.a");
    std::fs::write(&path, archive).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}
