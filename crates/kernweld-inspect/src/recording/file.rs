//! Reading and writing recordings. Nothing is compressed and every length is checked against the file's, so reading
//! takes memory in proportion to the file.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use blake3::Hasher;

use super::{Contents, Description, Recording};
use crate::Progress;

pub const MAGIC: [u8; 8] = *b"KWGRAPH\n";
/// The format that is written. Each earlier one is this with some fields absent.
pub const VERSION: u64 = 2;

/// The magic, the version, the file's length and the description's.
const HEADER_BYTES: u64 = 32;
const HASH_BYTES: u64 = blake3::OUT_LEN as u64;

fn refuse<T>(why: impl Into<String>) -> io::Result<T> {
    Err(io::Error::new(ErrorKind::InvalidData, why.into()))
}

impl Recording {
    /// The file appears whole or not at all.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        // Renaming would put a file in place of a device or a pipe.
        if path.exists() && !path.is_file() {
            return refuse("it is not a plain file");
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        self.write(BufWriter::new(file.as_file()))?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    }

    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        let description = serde_json::to_vec(&self.description)?;
        let blobs = || {
            let memory = self.contents.iter().flat_map(|it| [&it.before].into_iter().chain(&it.after));
            self.cubins.iter().map(|cubin| &**cubin).chain(memory.map(Vec::as_slice))
        };
        let body: usize = description.len() + blobs().map(<[u8]>::len).sum::<usize>();
        let total = HEADER_BYTES + body as u64 + HASH_BYTES;
        let header =
            [MAGIC, VERSION.to_le_bytes(), total.to_le_bytes(), (description.len() as u64).to_le_bytes()].concat();
        let (mut hasher, mut progress) = (Hasher::new(), Progress::new("writing the recording", total));
        let head = [&header[..], &description];
        for piece in head.into_iter().chain(blobs().flat_map(|blob| blob.chunks(Progress::STEP))) {
            hasher.update(piece);
            out.write_all(piece)?;
            progress.advance(piece.len());
        }
        out.write_all(hasher.finalize().as_bytes())?;
        out.flush()
    }

    pub fn open(path: &Path) -> io::Result<Recording> {
        let file = File::open(path)?;
        Recording::read(&file, file.metadata()?.len())
    }

    /// Reads an input of `length` bytes.
    pub fn read(mut input: impl Read, length: u64) -> io::Result<Recording> {
        let mut header = Vec::new();
        input.by_ref().take(HEADER_BYTES).read_to_end(&mut header)?;
        if !header.starts_with(&MAGIC) {
            return refuse("it is not a kernweld recording");
        }
        let &[_, version, total, described] = header.as_chunks().0 else {
            return refuse("it is cut short, inside its header");
        };
        let [version, total, described] = [version, total, described].map(u64::from_le_bytes);
        if !(1..=VERSION).contains(&version) {
            return refuse(format!(
                "it has format {version}, and this kernweld reads formats 1 to {VERSION}: use a newer one"
            ));
        }
        if length != total {
            let how = if length < total { "cut short" } else { "damaged" };
            return refuse(format!("it is {how}: it has {length} bytes, and should have {total}"));
        }

        let mut left = total.saturating_sub(HEADER_BYTES + HASH_BYTES);
        let (mut hasher, mut progress) = (Hasher::new(), Progress::new("reading the recording", total));
        hasher.update(&header);
        let mut take = |bytes: u64| {
            let Some(rest) = left.checked_sub(bytes) else { return refuse("it is damaged: a part runs past its end") };
            left = rest;
            let mut blob = Vec::new();
            blob.try_reserve_exact(bytes as usize)?;
            blob.resize(bytes as usize, 0);
            for piece in blob.chunks_mut(Progress::STEP) {
                input.read_exact(piece)?;
                hasher.update(piece);
                progress.advance(piece.len());
            }
            Ok(blob)
        };
        let description: Description =
            serde_json::from_slice(&take(described)?).or_else(|error| refuse(format!("it is damaged: {error}")))?;
        if let Some(fault) = description.fault() {
            return refuse(format!("it is damaged: {fault}"));
        }
        let cubins = description.cubins.iter().map(|&bytes| take(bytes).map(Into::into)).collect::<io::Result<_>>()?;
        let contents = description.regions.iter().map(|region| {
            let before = take(if region.blank { 0 } else { region.bytes })?;
            Ok(Contents { before, after: region.changed.then(|| take(region.bytes)).transpose()? })
        });
        let contents = contents.collect::<io::Result<_>>()?;
        let mut hash = [0; blake3::OUT_LEN];
        if left != 0 || input.read_exact(&mut hash).is_err() || hasher.finalize() != hash {
            return refuse("it is damaged: its checksum is wrong");
        }
        Ok(Recording { description, cubins, contents })
    }
}
