//! The headers, which are carried in the executable and unpacked for clang.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use include_dir::{Dir, DirEntry, File, include_dir};

/// A link to the headers of `kernweld-hip`, which `cargo package` follows.
static HEADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/include");

/// hipCUB's parts, by folder. Each is a header that includes the whole.
const HIPCUB_PARTS: [(&str, &str); 6] = [
    ("", "config hipcub_version util_allocator util_device util_ptx util_type"),
    (
        "block/block_",
        "adjacent_difference discontinuity exchange histogram load merge_sort radix_rank radix_sort reduce \
         run_length_decode scan shuffle store",
    ),
    (
        "device/device_",
        "adjacent_difference copy for histogram memcpy merge merge_sort partition radix_sort reduce run_length_encode scan \
         segmented_radix_sort segmented_reduce segmented_sort select transform",
    ),
    (
        "iterator/",
        "arg_index_input_iterator cache_modified_input_iterator cache_modified_output_iterator constant_input_iterator \
         counting_input_iterator discard_output_iterator transform_input_iterator",
    ),
    ("thread/thread_", "load operators reduce scan search sort store"),
    ("warp/warp_", "exchange load merge_sort reduce scan store"),
];

/// Each header's path and text.
fn headers() -> impl Iterator<Item = (PathBuf, &'static [u8])> {
    let parts = HIPCUB_PARTS.into_iter().flat_map(|(start, names)| names.split(' ').map(move |name| (start, name)));
    let parts =
        parts.map(|(start, name)| (format!("hipcub/{start}{name}.hpp").into(), &b"#include <hipcub/hipcub.hpp>\n"[..]));
    files(&HEADERS).into_iter().map(|file| (file.path().into(), file.contents())).chain(parts)
}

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
    for (name, text) in headers() {
        let path = folder.join(name);
        if fs::read(&path).is_ok_and(|found| found == text) {
            continue;
        }
        let parent = path.parent().unwrap_or(folder);
        fs::create_dir_all(parent)?;
        let staging = tempfile::tempdir_in(parent)?;
        fs::write(staging.path().join("header"), text)?;
        fs::rename(staging.path().join("header"), path)?;
    }
    Ok(())
}

/// A folder that holds the headers. Dependency files name it, so it should outlive this run: `scratch` is used only if
/// the user's cache cannot be written.
pub(crate) fn unpack(scratch: &Path) -> io::Result<PathBuf> {
    let mut hasher = blake3::Hasher::new();
    for (name, text) in headers() {
        hasher.update(name.as_os_str().as_encoded_bytes()).update(text);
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
