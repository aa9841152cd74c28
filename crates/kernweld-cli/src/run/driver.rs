//! Finds NVIDIA's driver.

use std::ffi::{CStr, OsStr};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};

/// The driver that a program would load, or the stand-in.
pub fn find_driver() -> Result<PathBuf> {
    // SAFETY: loading NVIDIA's driver starts nothing, and `dladdr` fills in a string on success.
    let path = unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        ensure!(!library.is_null(), "no NVIDIA driver is installed: libcuda.so.1 cannot be loaded");
        let mut found = std::mem::zeroed::<libc::Dl_info>();
        ensure!(libc::dladdr(libc::dlsym(library, c"cuInit".as_ptr()), &mut found) != 0, "libcuda.so.1 has no cuInit");
        CStr::from_ptr(found.dli_fname)
    };
    Ok(std::path::absolute(OsStr::from_bytes(path.to_bytes()))?)
}

/// The same without loading it, which takes milliseconds. The loader's answer is kept as a link in `cache`.
pub fn recall(cache: &Path) -> Result<PathBuf> {
    let link = cache.join(format!("driver-{:016x}", key_of_search()));
    if let Some(driver) = fs::read_link(&link).ok().filter(|driver| driver.exists()) {
        return Ok(driver);
    }
    let driver = find_driver()?;
    // Without the link the next start is only slower.
    let _ = fs::remove_file(&link);
    let _ = fs::create_dir_all(cache).and_then(|()| symlink(&driver, link));
    Ok(driver)
}

/// Of what the loader goes by: its variables, the folders of its path that hold a driver, and its list of installed libraries.
fn key_of_search() -> u64 {
    let variables @ [path, _] = &["LD_LIBRARY_PATH", "LD_PRELOAD"].map(env::var_os);
    let candidates = path.iter().flat_map(env::split_paths).map(|folder| folder.join("libcuda.so.1"));
    let drivers = Vec::from_iter(candidates.filter(|file| file.exists()).flat_map(std::path::absolute));
    let mut key = DefaultHasher::new();
    (variables, drivers, fs::read("/etc/ld.so.cache").ok()).hash(&mut key);
    key.finish()
}
