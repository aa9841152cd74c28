//! Takes hold of an image that the driver has just read from the program's memory, as cheaply as it can.

use super::{Bytes, ELF_MAGIC, Image, fatbin, vendor};
use elf::abi::{PF_W, PT_LOAD, SHT_NOBITS};
use memmap2::{Mmap, MmapOptions};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const WRAPPER_MAGIC: u32 = 0x4662_43B1;
const WRAPPER_OF_LINKED_CODE: usize = 2;

/// A shorter image is copied even if it lies in a file.
const LEAST_MAPPED_BYTES: usize = 64 << 10;

/// How much of each end of an image must be the same in its file, which may have been replaced since it was loaded.
const COMPARED_BYTES: usize = 1024;

/// NVIDIA's kinds of section for variables that start as zeros, and for shared and local memory, which fill no bytes.
const UNFILLED: [usize; 5] = [SHT_NOBITS as usize, 0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];

/// Where in the program or one of its libraries an address lies.
pub struct Home {
    pub path: PathBuf,
    /// Its offset in the file, if the memory cannot have been changed.
    offset: Option<u64>,
}

impl Home {
    pub fn of(address: usize) -> Option<Home> {
        type Search = (u64, Option<Home>);
        unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader describes one object, with a name and headers, and `search` is the one below.
            let (object, (address, found), name, segments) = unsafe {
                let object = &*object;
                let segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
                (object, &mut *search.cast::<Search>(), CStr::from_ptr(object.dlpi_name), segments)
            };
            *found = segments.iter().filter(|segment| segment.p_type == PT_LOAD).find_map(|segment| {
                let distance = address.wrapping_sub(object.dlpi_addr).wrapping_sub(segment.p_vaddr);
                (distance < segment.p_memsz).then(|| Home {
                    // The program itself has no name here.
                    path: if name.is_empty() {
                        "/proc/self/exe".into()
                    } else {
                        OsStr::from_bytes(name.to_bytes()).into()
                    },
                    offset: (segment.p_flags & PF_W == 0).then_some(segment.p_offset + distance),
                })
            });
            found.is_some().into()
        }
        let mut search: Search = (address as u64, None);
        // SAFETY: `visit` takes a `Search`, and does not unwind.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// A view of `image` in the file, which outlasts the library's unloading and costs nothing until it is read.
    fn view(&self, image: &[u8]) -> Option<Mmap> {
        let (offset, file) = (self.offset.filter(|_| image.len() >= LEAST_MAPPED_BYTES)?, File::open(&self.path).ok()?);
        if file.metadata().ok()?.len() < offset + image.len() as u64 {
            return None;
        }
        // SAFETY: the file is one of the program's libraries, which it too relies on to stay as they are.
        let view = unsafe { MmapOptions::new().offset(offset).len(image.len()).map(&file) }.ok()?;
        let ends = [0..COMPARED_BYTES, image.len() - COMPARED_BYTES..image.len()];
        ends.into_iter().all(|end| view[end.clone()] == image[end]).then_some(view)
    }
}

/// An image in memory, whose length only its own headers give.
#[derive(Clone, Copy)]
struct Start(*const u8);

impl Start {
    /// # Safety
    /// The image is at least this long, and outlives the slice.
    unsafe fn bytes<'a>(self, length: usize) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.0, length) }
    }

    /// # Safety
    /// The field lies in the image.
    unsafe fn number(self, at: usize, width: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.bytes(at + width)[at..].iter().rev().fold(0, |all, &byte| all << 8 | usize::from(byte)) }
    }

    /// The end of whichever comes last: the table of sections, that of segments, or a section.
    ///
    /// # Safety
    /// It is an ELF file that the driver has accepted.
    unsafe fn elf_length(self) -> usize {
        // SAFETY: the caller's promise, by which the header and the table of sections are there.
        unsafe {
            let (table, entry_bytes) = (self.number(0x28, 8), self.number(0x3a, 2));
            let field = |section: usize, at, width| self.number(table + section * entry_bytes + at, width);
            // A count too large for the header is in the first section's size.
            let count = match self.number(0x3c, 2) {
                0 if table != 0 => field(0, 0x20, 8),
                count => count,
            };
            let table_end = table + count * entry_bytes;
            let segments_end = self.number(0x20, 8) + self.number(0x36, 2) * self.number(0x38, 2);
            // A section that starts before the table ends before it, whatever size it claims.
            let later =
                (0..count).filter(|&it| field(it, 0x18, 8) >= table_end && !UNFILLED.contains(&field(it, 4, 4)));
            later.map(|it| field(it, 0x18, 8) + field(it, 0x20, 8)).fold(table_end.max(segments_end), usize::max)
        }
    }

    /// # Safety
    /// The driver has accepted the image, so the lengths that it states are true.
    unsafe fn whole<'a>(self) -> Result<&'a [u8], String> {
        // SAFETY: the caller's promise. Each kind of image is at least as long as the header that is read of it.
        unsafe {
            Ok(match self.number(0, 4) as u32 {
                fatbin::MAGIC => self.bytes(fatbin::length(self.bytes(fatbin::HEADER_BYTES))?),
                ELF_MAGIC => self.bytes(self.elf_length()),
                _ => CStr::from_ptr(self.0.cast()).to_bytes(),
            })
        }
    }
}

impl Image {
    /// # Safety
    /// The driver would load a module from `start`. If one of NVIDIA's libraries asked it to, that call is on this stack.
    pub unsafe fn at(start: *const c_void) -> Image {
        let (mut start, mut is_linked) = (Start(start.cast()), false);
        // SAFETY: the caller's promise. A wrapper has a version, and then the address of its fat binary.
        unsafe {
            if start.number(0, 4) as u32 == WRAPPER_MAGIC {
                is_linked = start.number(4, 4) == WRAPPER_OF_LINKED_CODE;
                start = Start(start.number(8, 8) as *const u8);
            }
        }
        let home = Home::of(start.0.addr());
        let owner = home.as_ref().map_or_else(vendor::caller, |home| vendor::library(&home.path));
        if let Some(library) = owner {
            return Image::of_vendor(&library);
        }
        // SAFETY: the caller's promise.
        let bytes = unsafe { start.whole() }.map(|image| match home.and_then(|home| home.view(image)) {
            Some(view) => Bytes::Mapped(view),
            None => Bytes::Owned(image.into()),
        });
        Image { is_linked, ..Image::of(bytes) }
    }
}
