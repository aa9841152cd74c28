//! The runtime's static and shared libraries, which this executable carries compressed.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// What the static library needs of the system.
pub const SYSTEM_LIBRARIES: [&str; 4] = ["-lpthread", "-ldl", "-lrt", "-lm"];

pub const SHARED_LIBRARY: &str = "libkernweld.so";

// The assembler includes megabytes at once, where `include_bytes!` would take the compiler many seconds. A writable
// section comes last in the file, from where `bench/pack` can drop it.
std::arch::global_asm!(
    ".globl KERNWELD_SHARED_START, KERNWELD_SHARED_END, KERNWELD_STATIC_START, KERNWELD_STATIC_END",
    ".pushsection .rodata.kernweld_shared, \"a\"",
    "KERNWELD_SHARED_START:",
    kernweld_embed::incbin_runtime!(so),
    "KERNWELD_SHARED_END:",
    ".popsection",
    ".pushsection .kernweld_runtime, \"aw\"",
    "KERNWELD_STATIC_START:",
    kernweld_embed::incbin_runtime!(a),
    "KERNWELD_STATIC_END:",
    ".popsection",
);

unsafe extern "C" {
    static KERNWELD_SHARED_START: [u8; 0];
    static KERNWELD_SHARED_END: [u8; 0];
    static KERNWELD_STATIC_START: [u8; 0];
    static KERNWELD_STATIC_END: [u8; 0];
}

/// Writes the static library into `folder`, and returns its path.
pub fn unpack(folder: &Path) -> Result<PathBuf> {
    // SAFETY: the two labels above enclose bytes of this executable, which nothing writes.
    let compressed = unsafe { between(&raw const KERNWELD_STATIC_START, &raw const KERNWELD_STATIC_END) };
    write(compressed, folder, "libkernweld.a", 0o666)
}

/// The same for the shared library.
pub fn unpack_shared(folder: &Path) -> Result<PathBuf> {
    // SAFETY: as above.
    let compressed = unsafe { between(&raw const KERNWELD_SHARED_START, &raw const KERNWELD_SHARED_END) };
    write(compressed, folder, SHARED_LIBRARY, 0o777)
}

/// Takes the names of the runtime's functions out of a program, of which they are a fifth. The program's own stay, for
/// profilers. It is as good with them, so a failure, as for `-o /dev/null`, is none of the build's.
pub fn drop_names(program: &Path) {
    const RUST_NAMES: [&str; 4] = ["_ZN*17h????????????????E*", "_R[A-Z]*", "anon.*", "GCC_except_table*"];
    let patterns = RUST_NAMES.map(|pattern| format!("--strip-symbol={pattern}"));
    let _ = Command::new("strip").arg("--wildcard").args(patterns).arg("--").arg(program).output();
}

/// # Safety
/// They enclose bytes that last, and do not change.
unsafe fn between(start: *const [u8; 0], end: *const [u8; 0]) -> &'static [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start.cast(), end.addr() - start.addr()) }
}

/// The file is moved into place, because a running program may have the old one mapped.
fn write(compressed: &[u8], folder: &Path, name: &str, mode: u32) -> Result<PathBuf> {
    let library = miniz_oxide::inflate::decompress_to_vec_zlib(compressed).ok();
    let library =
        library.with_context(|| format!("this kernweld's copy of {name} is missing or damaged: install it again"))?;
    let path = folder.join(name);
    let staged = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder);
    let written = staged.and_then(|mut file| {
        file.write_all(&library)?;
        Ok(file.persist(&path)?)
    });
    written.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}
