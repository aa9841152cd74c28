//! The headers, which are carried in the executable and unpacked for clang.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use include_dir::{Dir, DirEntry, File, include_dir};

/// A link to the headers of `kernweld-hip`, which `cargo package` follows.
static HEADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/include");

fn files(folder: &'static Dir) -> Vec<&'static File<'static>> {
    let of = |entry: &'static DirEntry| match entry {
        DirEntry::Dir(inner) => files(inner),
        DirEntry::File(file) => vec![file],
    };
    folder.entries().iter().flat_map(of).collect()
}

/// Makes `folder` hold the headers. Each appears whole or not at all, so compilers may be reading the folder, and one
/// that is already right keeps its date.
pub fn write_headers(folder: &Path) -> io::Result<()> {
    for file in files(&HEADERS) {
        let path = folder.join(file.path());
        if fs::read(&path).is_ok_and(|found| found == file.contents()) {
            continue;
        }
        let parent = path.parent().unwrap_or(folder);
        fs::create_dir_all(parent)?;
        let staging = tempfile::tempdir_in(parent)?;
        fs::write(staging.path().join("header"), file.contents())?;
        fs::rename(staging.path().join("header"), path)?;
    }
    Ok(())
}

/// A folder that holds the headers. Dependency files name it, so it should outlive this run: `scratch` is used only if
/// the user's cache cannot be written.
pub(crate) fn unpack(scratch: &Path) -> io::Result<PathBuf> {
    let mut hasher = blake3::Hasher::new();
    for file in files(&HEADERS) {
        hasher.update(file.path().as_os_str().as_encoded_bytes()).update(file.contents());
    }
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let cached = configured
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .map(|cache| cache.join("kernweld/include").join(&hasher.finalize().to_hex()[..16]));
    match cached {
        Some(folder) if write_headers(&folder).is_ok() => Ok(folder),
        _ => write_headers(scratch).map(|()| scratch.to_owned()),
    }
}
