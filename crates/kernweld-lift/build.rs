//! Derives the lifter's version from its source, so that nothing cached outlives a change to its meaning.

use std::path::Path;
use std::{fs, io};

fn add(path: &Path, hasher: &mut blake3::Hasher) -> io::Result<()> {
    if !path.is_dir() {
        hasher.update(&fs::read(path)?);
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| add(entry, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = blake3::Hasher::new();
    add(Path::new("src"), &mut hasher)?;
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=KERNWELD_LIFT_VERSION={}", &hasher.finalize().to_hex()[..16]);
    Ok(())
}
