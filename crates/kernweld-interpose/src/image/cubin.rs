//! What is needed of a cubin before it is lifted: which kernels and variables it defines.
#![forbid(unsafe_code)]

use elf::ElfBytes;
use elf::abi::{ET_EXEC, STT_FUNC, STT_OBJECT};
use elf::endian::LittleEndian;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

const STT_CUDA_OBJECT: u8 = 13;
/// Bits of a symbol's `st_other`.
const MANAGED: u8 = 0x04;
const ENTRY: u8 = 0x10;

/// The sections of `__device__` and `__constant__` variables.
const VARIABLE_SECTIONS: [&str; 3] = [".nv.global", ".nv.global.init", ".nv.constant3"];

pub struct Cubin {
    pub bytes: Arc<[u8]>,
    /// Where each kernel's instructions lie in `bytes`.
    kernels: BTreeMap<String, Range<usize>>,
    /// Those in device memory, and not managed.
    pub variables: Vec<String>,
}

/// A named section of an ELF file.
pub fn section<'a>(file: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(file).ok()?;
    let (bytes, compression) = file.section_data(&file.section_header_by_name(name).ok()??).ok()?;
    compression.is_none().then_some(bytes)
}

impl AsRef<[u8]> for Cubin {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Cubin {
    pub fn read(bytes: Arc<[u8]>) -> Result<Cubin, String> {
        let mut cubin = Cubin { bytes: bytes.clone(), kernels: BTreeMap::new(), variables: Vec::new() };
        let damaged = |why: &dyn std::fmt::Display| format!("its machine code is damaged: {why}");
        let file = ElfBytes::<LittleEndian>::minimal_parse(&bytes).map_err(|error| damaged(&error))?;
        if file.ehdr.e_type != ET_EXEC {
            return Err("its machine code is relocatable, and was linked by the driver".into());
        }
        cubin.add_symbols(&file).ok_or_else(|| damaged(&"its symbols cannot be read"))?;
        Ok(cubin)
    }

    fn add_symbols(&mut self, file: &ElfBytes<LittleEndian>) -> Option<()> {
        let (sections, section_names) = file.section_headers_with_strtab().ok()?;
        let (sections, section_names, (symbols, names)) = (sections?, section_names?, file.symbol_table().ok()??);
        for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined()) {
            let Ok(home) = sections.get(symbol.st_shndx.into()) else { continue };
            let name = || names.get(symbol.st_name as usize).ok().map(String::from);
            match symbol.st_symtype() {
                STT_FUNC if symbol.st_other & ENTRY != 0 => {
                    let place = home.sh_offset as usize..home.sh_offset.checked_add(home.sh_size)? as usize;
                    self.bytes.get(place.clone())?;
                    self.kernels.insert(name()?, place);
                }
                STT_OBJECT | STT_CUDA_OBJECT if symbol.st_other & MANAGED == 0 && symbol.st_size > 0 => {
                    let section = section_names.get(home.sh_name as usize).ok()?;
                    self.variables.extend(VARIABLE_SECTIONS.contains(&section).then(name).flatten());
                }
                _ => {}
            }
        }
        Some(())
    }

    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.kernels.keys().map(String::as_str)
    }

    pub fn instructions(&self, kernel: &str) -> Option<&[u8]> {
        self.kernels.get(kernel).map(|place| &self.bytes[place.clone()])
    }
}
