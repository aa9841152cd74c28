//! Reads a cubin: an ELF file with each kernel's machine code, and what the driver needs to know to launch it.

use crate::attributes::Attributes;
use crate::refusal::Refusal;
use elf::ElfBytes;
use elf::abi::{EM_CUDA, ET_EXEC, SHT_NOBITS, SHT_REL, SHT_RELA, STT_FUNC, STT_OBJECT};
use elf::endian::LittleEndian;
use elf::section::SectionHeader;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Every instruction has this many bytes, from sm_70 on.
pub const INSTRUCTION_BYTES: u32 = 16;
/// A kernel with more is refused, before it is disassembled.
pub const MOST_INSTRUCTIONS: usize = 1 << 17;
/// In a symbol's `st_other`: a kernel, and no device function.
const ENTRY: u8 = 0x10;

/// Why some bytes are no cubin.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the cubin is damaged: {0}")]
pub struct Damaged(pub(crate) String);

impl From<elf::ParseError> for Damaged {
    fn from(error: elf::ParseError) -> Damaged {
        Damaged(error.to_string())
    }
}

pub struct Cubin<'a> {
    file: ElfBytes<'a, LittleEndian>,
    sm: u32,
    /// Names and headers, by index.
    sections: Vec<(&'a str, SectionHeader)>,
    sections_by_name: FxHashMap<&'a str, usize>,
    symbols: Vec<Symbol<'a>>,
    /// Indices of `symbols`, by the index of their section.
    symbols_in: FxHashMap<usize, Vec<usize>>,
    /// The sections that relocate each section.
    relocators: FxHashMap<usize, Vec<usize>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol<'a> {
    pub name: &'a str,
    pub section: usize,
    pub offset: u64,
    pub size: u64,
    kind: u8,
    is_kernel: bool,
}

/// A place that the driver fills in with a symbol's address.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Relocation<'a> {
    pub kind: u32,
    pub symbol: Symbol<'a>,
    pub addend: i64,
}

/// One kernel of a cubin.
pub struct Function<'a> {
    pub(crate) cubin: &'a Cubin<'a>,
    pub(crate) name: &'a str,
    pub(crate) code: &'a [u8],
    pub(crate) attributes: Attributes,
    pub(crate) stack_bytes: u32,
    /// With the part that the driver reserves.
    pub(crate) shared_bytes: u32,
    /// The names of the subroutines that follow the kernel's own code, by where they start.
    pub(crate) routines: BTreeMap<u32, &'a str>,
    pub(crate) relocations: BTreeMap<u64, Relocation<'a>>,
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Cubin<'a>, Damaged> {
        let file = ElfBytes::<LittleEndian>::minimal_parse(bytes)?;
        if file.ehdr.e_machine != EM_CUDA {
            return Err(Damaged("it is not for NVIDIA's cards".into()));
        }
        // Version 8 of the format moved the architecture up by a byte.
        let sm = file.ehdr.e_flags >> if file.ehdr.abiversion >= 8 { 8 } else { 0 } & 0xff;
        let sections = read_sections(&file)?;
        let symbols = read_symbols(&file)?;
        let sections_by_name = sections.iter().enumerate().map(|(index, &(name, _))| (name, index)).collect();
        let mut cubin = Cubin {
            file,
            sm,
            sections,
            sections_by_name,
            symbols,
            symbols_in: FxHashMap::default(),
            relocators: FxHashMap::default(),
        };
        for (index, symbol) in cubin.symbols.iter().enumerate() {
            cubin.symbols_in.entry(symbol.section).or_default().push(index);
        }
        for (index, (_, header)) in cubin.sections.iter().enumerate() {
            if matches!(header.sh_type, SHT_REL | SHT_RELA) {
                cubin.relocators.entry(header.sh_info as usize).or_default().push(index);
            }
        }
        Ok(cubin)
    }

    /// The architecture, such as 90.
    pub fn sm(&self) -> u32 {
        self.sm
    }

    pub fn kernel_names(&self) -> impl Iterator<Item = &'a str> {
        self.symbols.iter().filter(|symbol| symbol.is_kernel).map(|symbol| symbol.name)
    }

    pub fn function(&'a self, name: &str) -> Result<Function<'a>, Refusal> {
        if self.file.ehdr.e_type != ET_EXEC {
            return Err(Refusal::because("it is relocatable device code that has not been linked"));
        }
        let missing = || Refusal::because("its cubin has no kernel of that name");
        let text = self.section(&format!(".text.{name}")).ok_or_else(missing)?;
        let (index, kernel) = self.symbols_of(text).find(|(_, symbol)| symbol.is_kernel).ok_or_else(missing)?;
        let code = self.contents(text)?;
        if code.is_empty() || !code.len().is_multiple_of(INSTRUCTION_BYTES as usize) {
            return Err(Damaged("its code is no whole number of instructions".into()).into());
        }
        if code.len() / INSTRUCTION_BYTES as usize > MOST_INSTRUCTIONS {
            return Err(Refusal::because(format!("it has over {MOST_INSTRUCTIONS} instructions")));
        }
        let routines = self.symbols_of(text).filter(|(_, symbol)| symbol.kind == STT_FUNC && !symbol.is_kernel);
        let shared = self.section(&format!(".nv.shared.{name}")).map_or(0, |index| self.size(index));
        Ok(Function {
            cubin: self,
            name: kernel.name,
            code,
            attributes: Attributes::read(self.required(&format!(".nv.info.{name}"))?)?,
            stack_bytes: crate::attributes::stack_bytes(self.required(".nv.info")?, index)?,
            shared_bytes: u32::try_from(shared).map_err(|_| Damaged("it has too much shared memory".into()))?,
            routines: routines.map(|(_, symbol)| (symbol.offset as u32, symbol.name)).collect(),
            relocations: self.relocations(text)?,
        })
    }

    pub(crate) fn section(&self, name: &str) -> Option<usize> {
        self.sections_by_name.get(name).copied()
    }

    pub(crate) fn section_name(&self, index: usize) -> &'a str {
        self.sections.get(index).map_or("", |&(name, _)| name)
    }

    fn size(&self, index: usize) -> u64 {
        self.sections[index].1.sh_size
    }

    fn required(&self, name: &str) -> Result<&'a [u8], Damaged> {
        self.contents(self.section(name).ok_or_else(|| Damaged(format!("it has no section {name}")))?)
    }

    pub(crate) fn contents(&self, index: usize) -> Result<&'a [u8], Damaged> {
        match self.sections.get(index) {
            Some((_, header)) if header.sh_type != SHT_NOBITS => Ok(self.file.section_data(header)?.0),
            _ => Err(Damaged(format!("section {index} has no contents"))),
        }
    }

    fn symbols_of(&self, section: usize) -> impl Iterator<Item = (usize, Symbol<'a>)> {
        self.symbols_in.get(&section).into_iter().flatten().map(|&index| (index, self.symbols[index]))
    }

    /// The variables in a section.
    pub(crate) fn objects(&self, section: usize) -> impl Iterator<Item = Symbol<'a>> {
        self.symbols_of(section).map(|(_, symbol)| symbol).filter(|symbol| symbol.kind == STT_OBJECT)
    }

    /// By their offsets in the section.
    pub(crate) fn relocations(&self, section: usize) -> Result<BTreeMap<u64, Relocation<'a>>, Damaged> {
        let mut all = BTreeMap::new();
        for &index in self.relocators.get(&section).into_iter().flatten() {
            let header = &self.sections[index].1;
            let entries: Vec<_> = if header.sh_type == SHT_REL {
                self.file.section_data_as_rels(header)?.map(|it| (it.r_offset, it.r_type, it.r_sym, 0)).collect()
            } else {
                let entries = self.file.section_data_as_relas(header)?;
                entries.map(|it| (it.r_offset, it.r_type, it.r_sym, it.r_addend)).collect()
            };
            for (offset, kind, symbol, addend) in entries {
                let symbol = self.symbols.get(symbol as usize);
                let symbol = *symbol.ok_or_else(|| Damaged("a relocation has no symbol".into()))?;
                all.insert(offset, Relocation { kind, symbol, addend });
            }
        }
        Ok(all)
    }
}

impl Function<'_> {
    pub fn sm(&self) -> u32 {
        self.cubin.sm
    }

    /// The machine code, with that of its subroutines.
    pub fn code(&self) -> &[u8] {
        self.code
    }

    /// The functions of its cubin that are no kernel's own subroutines. An absolute call of its can reach no others.
    pub fn outside_functions(&self) -> impl Iterator<Item = &str> {
        let cubin = self.cubin;
        let is_routine = |symbol: &Symbol| cubin.symbols_of(symbol.section).any(|(_, other)| other.is_kernel);
        cubin
            .symbols
            .iter()
            .filter(move |it| it.kind == STT_FUNC && (it.section == 0 || !is_routine(it)))
            .map(|it| it.name)
    }
}

/// Names may overlap in a string table, so their total is bounded to keep the time linear in the file's size.
struct Names<'a> {
    table: elf::string_table::StringTable<'a>,
    bytes_left: usize,
}

impl<'a> Names<'a> {
    fn new(table: elf::string_table::StringTable<'a>) -> Names<'a> {
        Names { table, bytes_left: 1 << 28 }
    }

    fn get(&mut self, offset: u32) -> Result<&'a str, Damaged> {
        let name = self.table.get(offset as usize)?;
        let left = self.bytes_left.checked_sub(name.len());
        self.bytes_left = left.ok_or_else(|| Damaged("its names are too long".into()))?;
        Ok(name)
    }
}

fn read_sections<'a>(file: &ElfBytes<'a, LittleEndian>) -> Result<Vec<(&'a str, SectionHeader)>, Damaged> {
    let (Some(headers), Some(names)) = file.section_headers_with_strtab()? else {
        return Err(Damaged("it has no sections".into()));
    };
    let mut names = Names::new(names);
    headers.iter().map(|header| Ok((names.get(header.sh_name)?, header))).collect()
}

fn read_symbols<'a>(file: &ElfBytes<'a, LittleEndian>) -> Result<Vec<Symbol<'a>>, Damaged> {
    let (symbols, names) = file.symbol_table()?.ok_or_else(|| Damaged("it has no symbols".into()))?;
    let mut names = Names::new(names);
    let read = |symbol: elf::symbol::Symbol| {
        Ok(Symbol {
            name: names.get(symbol.st_name)?,
            section: symbol.st_shndx.into(),
            offset: symbol.st_value,
            size: symbol.st_size,
            kind: symbol.st_symtype(),
            is_kernel: symbol.st_symtype() == STT_FUNC && symbol.st_other & ENTRY != 0,
        })
    };
    symbols.iter().map(read).collect()
}
