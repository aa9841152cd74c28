//! Keeps the stand-in in the user's cache, in a folder with the two libraries that it depends on.
//!
//! It is made for the driver at hand, so that it defines no symbol that the driver lacks.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use kernweld::internal::DRIVER_LINK;

use super::{driver, stand_in};

pub struct StandIn {
    pub folder: PathBuf,
    /// Whether this process is already running under it.
    pub is_in_use: bool,
}

fn driver_link() -> &'static OsStr {
    OsStr::from_bytes(DRIVER_LINK.to_bytes())
}

impl StandIn {
    /// Makes it on first use.
    pub fn get() -> Result<StandIn> {
        let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let all = configured
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("there is no cache folder: set XDG_CACHE_HOME")?
            .join("kernweld/run");
        let (driver, command) = (driver::recall(&all)?, env::current_exe()?);
        if let Some(folder) = driver.parent().filter(|folder| folder.join(driver_link()).exists()) {
            return Ok(StandIn { folder: folder.into(), is_in_use: true });
        }
        let mut key = DefaultHasher::new();
        for file in [&driver, &command] {
            let about = file.metadata()?;
            (file, about.len(), about.modified()?).hash(&mut key);
        }
        let folder = all.join(format!("{:016x}", key.finish()));
        if !folder.exists() {
            let staging = fs::create_dir_all(&all).and_then(|()| tempfile::tempdir_in(&all));
            let staging = staging.with_context(|| format!("cannot write to {}: set XDG_CACHE_HOME", all.display()))?;
            fill(staging.path(), &driver)?;
            // Another process may have been first.
            fs::rename(staging.path(), &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
        }
        Ok(StandIn { folder, is_in_use: false })
    }
}

fn fill(folder: &Path, driver: &Path) -> Result<()> {
    // SAFETY: this process has loaded the driver, so it relies already on that file staying as it is.
    let file = unsafe { memmap2::Mmap::map(&fs::File::open(driver)?) }?;
    let library = stand_in::library(&file).with_context(|| format!("cannot read {}", driver.display()))?;
    fs::write(folder.join("libcuda.so.1"), library)?;
    crate::runtime::unpack_shared(folder)?;
    symlink(driver, folder.join(driver_link()))?;
    Ok(symlink("libcuda.so.1", folder.join("libcuda.so"))?)
}
