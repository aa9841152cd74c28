//! Reads NVIDIA's fat binaries: a header, and then machine code and PTX for several architectures.
#![forbid(unsafe_code)]

use std::io::Read;

pub const MAGIC: u32 = 0xBA55_ED50;
pub const HEADER_BYTES: usize = 16;

/// Longer PTX is not worth parsing, and a damaged length must not exhaust memory.
pub const MOST_PTX_BYTES: usize = 64 << 20;
const MOST_CUBIN_BYTES: usize = 256 << 20;

/// A frame may ask for this much memory whatever its length.
const ZSTD_USUAL_WINDOW: u64 = 8 << 20;
const LZ4_MOST_EXPANSION: usize = 255;

const ENTRY_HEADER_BYTES: usize = 64;
const PTX: u64 = 1;
const MACHINE_CODE: u64 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// The `a` of `sm_90a`, and that or the `f` of `sm_100f`.
const SPECIFIC: u64 = 0x10_0000;
const SUFFIXES: u64 = 0x30_0000;

/// Only the headers are read until an entry is unpacked.
pub struct Fatbin<'a>(Vec<Entry<'a>>);

pub struct Entry<'a> {
    is_ptx: bool,
    arch: u32,
    flags: u64,
    unpacked_bytes: usize,
    /// The end of its header, where the assembler's options are kept.
    options: &'a [u8],
    payload: &'a [u8],
}

fn damaged(what: &str) -> String {
    format!("its fat binary is damaged: {what}")
}

fn number(bytes: &[u8], at: usize, width: usize) -> Result<u64, String> {
    let field = bytes.get(at..at + width).ok_or_else(|| damaged("a header is cut short"))?;
    Ok(field.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The length of the fat binary that starts with `header`.
pub fn length(header: &[u8]) -> Result<usize, String> {
    if number(header, 0, 4)? != u64::from(MAGIC) || number(header, 6, 2)? != HEADER_BYTES as u64 {
        return Err(damaged("its header is unknown"));
    }
    let length = isize::try_from(number(header, 8, 8)?).ok().and_then(|rest| rest.checked_add(HEADER_BYTES as isize));
    length.map(|length| length as usize).ok_or_else(|| damaged("its length is impossible"))
}

impl<'a> Fatbin<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Fatbin<'a>, String> {
        let mut rest = bytes.get(HEADER_BYTES..length(bytes)?).ok_or_else(|| damaged("it is cut short"))?;
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let (kind, header_bytes, padded) = (number(rest, 0, 2)?, number(rest, 4, 4)?, number(rest, 8, 8)?);
            let parts =
                rest.split_at_checked(header_bytes as usize).filter(|(header, _)| header.len() >= ENTRY_HEADER_BYTES);
            let parts = parts.and_then(|(header, rest)| Some((header, rest.split_at_checked(padded as usize)?)));
            let (header, (payload, next)) = parts.ok_or_else(|| damaged("an entry does not fit"))?;
            if matches!(kind, PTX | MACHINE_CODE) {
                entries.push(Entry::read(kind == PTX, header, payload)?);
            }
            rest = next;
        }
        Ok(Fatbin(entries))
    }

    /// The PTX and the assembler's options behind code that was compiled for the virtual architecture `arch`, and runs on
    /// a GPU of `sm`. Any other may have taken other `__CUDA_ARCH__` branches.
    pub fn ptx(&self, arch: u32, sm: u32) -> Result<(Vec<u8>, &[u8]), String> {
        let of = |is_ptx| self.0.iter().filter(move |entry| entry.is_ptx == is_ptx && entry.arch == arch);
        let runs_here = |entry: &&Entry| entry.flags & SUFFIXES == 0 || arch / 10 == sm / 10;
        let is_source = |ptx: &&Entry| of(false).filter(runs_here).all(|code| (code.flags ^ ptx.flags) & SUFFIXES == 0);
        let mut sources = of(true).filter(runs_here).filter(is_source);
        match (sources.next(), sources.next()) {
            (Some(only), None) => Ok((only.unpack()?, only.options)),
            (Some(_), Some(_)) => Err(format!("its fat binary holds several PTX texts for compute_{arch}")),
            (None, _) => Err(format!("its fat binary holds no PTX for the compute_{arch} code that runs")),
        }
    }

    /// The machine code for `binary` that a GPU of `sm` can run. There may be several, such as `sm_90` and `sm_90a`.
    pub fn machine_code(&self, binary: u32, sm: u32) -> impl Iterator<Item = &Entry<'a>> {
        let is_compatible = binary / 10 == sm / 10 && binary <= sm;
        let runs_here = move |entry: &Entry| is_compatible && (entry.flags & SPECIFIC == 0 || binary == sm);
        self.0.iter().filter(move |entry| !entry.is_ptx && entry.arch == binary && runs_here(entry))
    }
}

impl<'a> Entry<'a> {
    fn read(is_ptx: bool, header: &'a [u8], padded: &'a [u8]) -> Result<Entry<'a>, String> {
        let flags = number(header, 40, 8)?;
        let (packed_bytes, unpacked_bytes) = match flags & (LZ4 | ZSTD) {
            0 => (padded.len(), padded.len()),
            _ => (number(header, 16, 4)? as usize, number(header, 56, 8)? as usize),
        };
        Ok(Entry {
            is_ptx,
            arch: number(header, 28, 4)? as u32,
            flags,
            unpacked_bytes,
            options: &header[ENTRY_HEADER_BYTES..],
            payload: padded.get(..packed_bytes).ok_or_else(|| damaged("an entry's code does not fit"))?,
        })
    }

    pub fn unpack(&self) -> Result<Vec<u8>, String> {
        let (what, most) = if self.is_ptx { ("PTX", MOST_PTX_BYTES) } else { ("machine code", MOST_CUBIN_BYTES) };
        let length = self.unpacked_bytes;
        if length > most {
            return Err(format!("its {what} is over {} MiB long", most >> 20));
        }
        let bytes = if self.flags & ZSTD != 0 {
            let mut bytes = Vec::new();
            let window = (2 * length as u64).max(ZSTD_USUAL_WINDOW);
            let decoder = ruzstd::decoding::StreamingDecoder::new_with_max_window_size(self.payload, window).ok();
            decoder.and_then(|decoder| decoder.take(length as u64 + 1).read_to_end(&mut bytes).ok()).map(|_| bytes)
        } else if self.flags & LZ4 != 0 {
            let is_possible = length <= LZ4_MOST_EXPANSION * self.payload.len();
            is_possible.then(|| lz4_flex::block::decompress(self.payload, length).ok()).flatten()
        } else {
            Some(self.payload.to_vec())
        };
        bytes.filter(|bytes| bytes.len() == length).ok_or_else(|| damaged(&format!("its {what} cannot be unpacked")))
    }
}
