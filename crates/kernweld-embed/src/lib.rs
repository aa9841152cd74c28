//! Internal to kernweld, with no stable API: finds the runtime library that the command carries.
//!
//! `cargo install` keeps only an executable, so the `kernweld` command must hold the library that it links into
//! programs. Stable cargo builds a dependency's static library beside its rlib, before the dependent, but does not say
//! where. It does name the rlib on rustc's command line, which a procedural macro can read. So the runtime is compiled
//! once, and exactly the build that cargo chose is embedded.

use std::path::Path;

use proc_macro::{Literal, TokenStream, TokenTree};

/// An assembler directive that includes `kernweld-hip`'s static library. It is empty under `cargo check`, which builds
/// no libraries.
#[proc_macro]
pub fn incbin_runtime(_: TokenStream) -> TokenStream {
    let rlib = std::env::args().find_map(|argument| {
        argument.strip_prefix("kernweld_hip=").filter(|path| path.ends_with(".rlib")).map(String::from)
    });
    let directive = rlib.map_or(String::new(), |rlib| {
        let archive = Path::new(&rlib).with_extension("a");
        // Octal escapes suit any path, in the assembler's string and in the template around it.
        let bytes = archive.as_os_str().as_encoded_bytes().iter();
        let path: String = bytes.map(|byte| format!("\\{byte:03o}")).collect();
        // The text must change with the library, or incremental compilation would keep the old one.
        let modified = archive.metadata().and_then(|file| file.modified()).ok();
        let age = modified.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok()).unwrap_or_default();
        format!(".incbin \"{path}\" /* {} */", age.as_nanos())
    });
    TokenTree::from(Literal::string(&directive)).into()
}
