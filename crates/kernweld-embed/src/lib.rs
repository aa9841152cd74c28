//! Internal to kernweld, with no stable API: finds and compresses the runtime libraries that the command carries.
//!
//! `cargo install` keeps only an executable, so the `kernweld` command must hold the libraries that it gives to programs.
//! Stable cargo builds a dependency's static and shared libraries beside its rlib, before the dependent, but does not say
//! where. It does name the rlib on rustc's command line, which a procedural macro can read. So the runtime is compiled
//! once, and exactly the build that cargo chose is embedded.

mod prelink;

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, io};

use proc_macro::{Literal, TokenStream, TokenTree};

/// An assembler directive that includes `kernweld-hip`'s library with this extension, in zlib's format. It is empty under
/// `cargo check`, which builds no libraries.
#[proc_macro]
pub fn incbin_runtime(extension: TokenStream) -> TokenStream {
    let rlib = env::args().find_map(|argument| {
        argument.strip_prefix("kernweld_hip=").filter(|path| path.ends_with(".rlib")).map(PathBuf::from)
    });
    let directive = rlib.map_or(String::new(), |rlib| {
        let library = rlib.with_extension(extension.to_string());
        directive(&library).unwrap_or_else(|error| panic!("cannot embed {}: {error}", library.display()))
    });
    TokenTree::from(Literal::string(&directive)).into()
}

fn directive(library: &Path) -> io::Result<String> {
    let (compressed, built) = (library.with_added_extension("zlib"), modified(library)?);
    if !modified(&compressed).is_ok_and(|time| time > built) {
        compress(library, &compressed)?;
    }
    // Octal escapes suit any path, in the assembler's string and in the template around it.
    let path: String = compressed.as_os_str().as_encoded_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    // The text must change with the library, or incremental compilation would keep the old one.
    Ok(format!(".incbin \"{path}\" /* {} */", built.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()))
}

fn modified(file: &Path) -> io::Result<SystemTime> {
    file.metadata()?.modified()
}

fn compress(library: &Path, to: &Path) -> io::Result<()> {
    // An unoptimised library is several times as large, and is built many times a day.
    let level = if env::args().any(|argument| argument.starts_with("opt-level=")) { 8 } else { 1 };
    // An interrupted build must not leave half a file that looks new.
    let partial = to.with_added_extension("part");
    let is_archive = library.extension().is_some_and(|extension| extension == "a");
    // The archive is as good as it comes, only larger and slower to link, so binutils are not required.
    let prelinked = is_archive.then(|| prelink::prelinked(library, &library.with_extension("so")).ok()).flatten();
    let bytes = prelinked.map_or_else(|| fs::read(library), Ok)?;
    fs::write(&partial, miniz_oxide::deflate::compress_to_vec_zlib(&bytes, level))?;
    fs::rename(partial, to)
}
