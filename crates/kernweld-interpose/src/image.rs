//! What a module was loaded from, kept for the PTX in it.

use crate::fatbin::{self, Fatbin, MOST_PTX_BYTES};
use elf::ElfBytes;
use elf::endian::LittleEndian;
use kernweld_ptx::Module;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::sync::Arc;

const WRAPPER_MAGIC: u32 = 0x4662_43B1;
const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

/// A module, or why there is none.
type Source = Result<Arc<Module>, String>;

pub struct Image {
    /// Or why it has no PTX.
    contents: Result<Contents, String>,
    /// By virtual architecture and GPU.
    parsed: Mutex<HashMap<(u32, u32), Source>>,
}

enum Contents {
    Fatbin(Fatbin),
    Ptx { text: String, options: String },
}

/// A named section of an ELF file.
pub fn section<'a>(file: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(file).ok()?;
    let (bytes, compression) = file.section_data(&file.section_header_by_name(name).ok()??).ok()?;
    compression.is_none().then_some(bytes)
}

/// The compiler knows which multiplies the assembler contracts by default, and not what it does under other options.
fn may_round_otherwise(text: &str, options: &str) -> bool {
    let options = options.replace([' ', '='], "");
    let is_unusual = ["fmadfalse", "-O0", "-O1", "-O2", "opt-level", "Ofc", "fast-compile"]
        .iter()
        .any(|option| options.contains(option))
        || text.lines().any(|line| line.starts_with(".target") && line.contains("debug"));
    is_unusual
        && ["mul.f", "mul.bf", "mul.sat", "div.full", "div.approx"].iter().any(|unrounded| text.contains(unrounded))
}

impl Image {
    /// From a fat binary, machine code or PTX text. One that is damaged just has no PTX.
    pub fn new(bytes: &[u8]) -> Image {
        let text = |bytes: &[u8], options: &[u8]| match bytes.len() {
            // Machine code keeps its PTX with a zero after each line.
            ..=MOST_PTX_BYTES => Ok(Contents::Ptx {
                text: String::from_utf8_lossy(bytes).replace('\0', "\n"),
                options: String::from_utf8_lossy(options).into(),
            }),
            _ => Err(format!("its PTX is over {} MiB long", MOST_PTX_BYTES >> 20)),
        };
        Image::of(match bytes.first_chunk().map(|&magic| u32::from_le_bytes(magic)) {
            Some(fatbin::MAGIC) => Fatbin::read(bytes).map(Contents::Fatbin),
            // The assembler keeps its input there when asked for line numbers, as Triton asks.
            Some(ELF_MAGIC) => section(bytes, ".nv_debug_ptx_txt")
                .ok_or("it is machine code with no PTX".into())
                .and_then(|ptx| text(ptx, section(bytes, ".note.nv.tkinfo").unwrap_or_default())),
            _ => text(bytes, &[]),
        })
    }

    fn of(contents: Result<Contents, String>) -> Image {
        Image { contents, parsed: Mutex::default() }
    }

    /// # Safety
    /// The driver has just loaded a module from `start`, so the lengths that it states are true.
    pub(crate) unsafe fn at(start: *const c_void) -> Image {
        // SAFETY: the caller's promise. Each kind of image is at least as long as the header that is read of it.
        unsafe {
            let bytes = |length| std::slice::from_raw_parts(start.cast::<u8>(), length);
            let number = |at: usize, width: usize| {
                bytes(at + width)[at..].iter().rev().fold(0, |all, &byte| all << 8 | usize::from(byte))
            };
            match number(0, 4) as u32 {
                WRAPPER_MAGIC if number(4, 4) == 1 => Image::at(number(8, 8) as *const c_void),
                WRAPPER_MAGIC => Image::of(Err("it was linked as relocatable device code".into())),
                fatbin::MAGIC => match fatbin::length(bytes(fatbin::HEADER_BYTES)) {
                    Ok(length) => Image::new(bytes(length)),
                    Err(why) => Image::of(Err(why)),
                },
                // Its sections lie before the end of their table.
                ELF_MAGIC => Image::new(bytes(number(0x28, 8) + number(0x3a, 2) * number(0x3c, 2))),
                _ => Image::new(CStr::from_ptr(start.cast()).to_bytes()),
            }
        }
    }

    /// The source of code that was compiled for the virtual architecture `arch`, and runs on a GPU of `sm`.
    pub fn source(&self, arch: u32, sm: u32) -> Source {
        let parse = |text: &str, options: &str| {
            if may_round_otherwise(text, options) {
                return Err("it was assembled with options that change which operations are contracted".into());
            }
            let module = kernweld_ptx::parse(text).and_then(|module| kernweld_ptx::verify(&module).map(|()| module));
            module.map(Arc::new).map_err(|error| format!("its PTX cannot be read: {error}"))
        };
        let mut parsed = self.parsed.lock();
        let source = parsed.entry((arch, sm)).or_insert_with(|| match self.contents.as_ref()? {
            Contents::Fatbin(fatbin) => fatbin.ptx(arch, sm).and_then(|(text, options)| parse(&text, options)),
            Contents::Ptx { text, options } => parse(text, options),
        });
        source.clone()
    }
}
