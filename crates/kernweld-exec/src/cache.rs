//! The disk cache: one file for each entry, named by its key.
//!
//! An entry is renamed into place whole and starts with a checksum, so processes need no lock, and whatever is wrong
//! with a file or the folder is just a miss.

use blake3::Hash;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

const MOST_BYTES: u64 = 256 << 20;

/// A file counts as at least this much, which also bounds how many there are.
const LEAST_FILE_BYTES: u64 = 32 << 10;

/// Only files named so are ever removed, in case the folder holds something else too.
const SUFFIX: &str = ".kernweld";

pub struct Cache {
    folder: Option<PathBuf>,
    has_grown: AtomicBool,
}

impl Cache {
    pub fn new(folder: Option<PathBuf>) -> Cache {
        Cache { folder, has_grown: AtomicBool::new(false) }
    }

    pub fn is_on(&self) -> bool {
        self.folder.is_some()
    }

    pub fn get(&self, key: Hash) -> Option<Vec<u8>> {
        let file = File::open(path(self.folder.as_ref()?, key)).ok()?;
        let mut contents = Vec::new();
        (&file).take(MOST_BYTES).read_to_end(&mut contents).ok()?;
        let (sum, value) = contents.split_first_chunk()?;
        if checksum(key, value) != *sum {
            tracing::debug!("the cache entry {key} is damaged");
            return None;
        }
        // Marks it as recently used, where the folder can be written.
        let _ = file.set_modified(SystemTime::now());
        Some(value.to_vec())
    }

    pub fn put(&self, key: Hash, value: &[u8]) {
        let Some(folder) = &self.folder else { return };
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(folder)?;
            file.write_all(checksum(key, value).as_bytes())?;
            file.write_all(value)?;
            file.persist(path(folder, key))?;
            Ok(())
        };
        match write() {
            Ok(()) => self.has_grown.store(true, Ordering::Relaxed),
            Err(error) => tracing::info!("cannot write to the cache in {}: {error}", folder.display()),
        }
    }

    /// Removes the entries unused for longest, until the rest fit the bound.
    pub fn trim(&self) {
        if let Some(folder) = self.folder.as_ref().filter(|_| self.has_grown.swap(false, Ordering::Relaxed)) {
            trim(folder, MOST_BYTES);
        }
    }
}

fn path(folder: &Path, key: Hash) -> PathBuf {
    folder.join(format!("{key}{SUFFIX}"))
}

fn checksum(key: Hash, value: &[u8]) -> Hash {
    blake3::keyed_hash(key.as_bytes(), value)
}

fn trim(folder: &Path, most_bytes: u64) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().as_encoded_bytes().ends_with(SUFFIX.as_bytes()));
    let described = ours.filter_map(|entry| {
        let about = entry.metadata().ok()?;
        Some((about.modified().ok()?, about.len().max(LEAST_FILE_BYTES), entry.path()))
    });
    let mut files: Vec<_> = described.collect();
    files.sort_unstable();
    let mut total = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > most_bytes {
            // Another process may have been first.
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_damaged_or_misplaced_entry_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(Some(folder.path().into()));
        let (key, other) = (blake3::hash(b"key"), blake3::hash(b"other"));
        cache.put(key, b"value");
        assert_eq!(cache.get(key).unwrap(), b"value");
        let whole = fs::read(path(folder.path(), key)).unwrap();
        fs::write(path(folder.path(), other), &whole).unwrap();
        assert_eq!(cache.get(other), None);
        for length in 0..whole.len() {
            fs::write(path(folder.path(), key), &whole[..length]).unwrap();
            assert_eq!(cache.get(key), None);
        }
        cache.put(key, b"again");
        assert_eq!(cache.get(key).unwrap(), b"again");
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_a_miss() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = Cache::new(Some(file.path().join("below")));
        cache.put(blake3::hash(b"key"), b"value");
        assert_eq!(cache.get(blake3::hash(b"key")), None);
    }

    #[test]
    fn trimming_keeps_what_was_used_last_and_what_is_not_ours() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(Some(folder.path().into()));
        fs::write(folder.path().join("notes.txt"), "mine").unwrap();
        let keys = [0, 1, 2, 3].map(|byte| blake3::hash(&[byte]));
        for (age, &key) in (1..).zip(&keys) {
            cache.put(key, b"value");
            let written = SystemTime::now() - Duration::from_secs(age * 60);
            File::open(path(folder.path(), key)).unwrap().set_modified(written).unwrap();
        }
        cache.get(keys[3]).unwrap();
        trim(folder.path(), 2 * LEAST_FILE_BYTES);
        assert_eq!(keys.map(|key| cache.get(key).is_some()), [true, false, false, true]);
        assert!(folder.path().join("notes.txt").exists());
    }
}
