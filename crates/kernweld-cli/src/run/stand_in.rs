//! Writes the library that stands in for the driver. It is only a row of stubs, so it needs no compiler.
//!
//! A function's stub puts the address of its slot in a scratch register, and jumps to the entry of the runtime, which
//! the library asks for when it is loaded. Whatever it does not define comes from the driver, which it depends on.

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::endian::LittleEndian;
use kernweld::internal::{DRIVER_LINK, SLOT_BYTES};
use object::write::elf::{FileHeader, ProgramHeader, Rel, SectionHeader, Sym, Writer};
use object::{Endianness, elf as abi};

const STUB_BYTES: usize = 16;

/// The largest page of either architecture.
const PAGE: usize = 64 << 10;

/// The data starts with these two words: the function that gives the entry, and the entry.
const ASK: usize = 0;
const ENTRY: usize = 8;

/// A stub at `at`. It puts `address` in a scratch register, or in the first argument's, and jumps through `pointer`.
#[cfg(target_arch = "x86_64")]
fn stub(at: usize, address: usize, is_argument: bool, pointer: usize) -> Vec<u8> {
    let from = |end: usize, to: usize| (to.wrapping_sub(at + end) as u32).to_le_bytes();
    let (lea_rdi, lea_r11, jump, padding) = ([0x48, 0x8d, 0x3d], [0x4c, 0x8d, 0x1d], [0xff, 0x25], [0xcc; 3]);
    [&if is_argument { lea_rdi } else { lea_r11 }[..], &from(7, address), &jump, &from(13, pointer), &padding].concat()
}

#[cfg(target_arch = "aarch64")]
fn stub(at: usize, address: usize, is_argument: bool, pointer: usize) -> Vec<u8> {
    let words = |from: usize, to: usize| (to.wrapping_sub(from) as u32 >> 2 & 0x7_ffff) << 5;
    let adr = 0x1000_0000 | words(at, address) | if is_argument { 0 } else { 17 };
    let (load_x16, branch_x16, nop) = (0x5800_0010 | words(at + 4, pointer), 0xd61f_0200, 0xd503_201f);
    [adr, load_x16, branch_x16, nop].map(u32::to_le_bytes).concat()
}

const MACHINE_AND_RELOCATION: (u16, u32) = match cfg!(target_arch = "x86_64") {
    true => (abi::EM_X86_64, abi::R_X86_64_GLOB_DAT),
    false => (abi::EM_AARCH64, abi::R_AARCH64_GLOB_DAT),
};

/// The functions of the driver's API. Those for debuggers are left to the driver, where they look for them.
fn functions(driver: &[u8]) -> Result<Vec<&str>> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(driver)?;
    let (symbols, names) = file.dynamic_symbol_table()?.context("it has no symbols")?;
    let defined = symbols.iter().filter(|symbol| !symbol.is_undefined() && symbol.st_symtype() == abi::STT_FUNC);
    let is_api = |name: &&str| name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    Ok(defined.filter_map(|symbol| names.get(symbol.st_name as usize).ok()).filter(is_api).collect())
}

/// The library's data, and where each function's slot is in that.
fn data(functions: &[&str]) -> (Vec<u8>, Vec<usize>) {
    let (mut data, mut slots) = (vec![0; ENTRY + 8], Vec::new());
    for name in functions {
        slots.push(data.len());
        data.extend([0; SLOT_BYTES].into_iter().chain(name.bytes()));
        data.resize((data.len() + 1).next_multiple_of(8), 0);
    }
    (data, slots)
}

/// The stand-in for a driver, given that one's file. Each address in it is the same as its offset.
pub fn library(driver: &[u8]) -> Result<Vec<u8>> {
    let (functions, mut file) = (functions(driver)?, Vec::new());
    let (data, slots) = data(&functions);
    let mut out = Writer::new(Endianness::Little, true, &mut file);
    let strings = [
        (abi::DT_NEEDED, DRIVER_LINK.to_bytes()),
        (abi::DT_NEEDED, b"libkernweld.so"),
        (abi::DT_SONAME, b"libcuda.so.1"),
        (abi::DT_RUNPATH, b"$ORIGIN"),
    ];
    let strings = strings.map(|(tag, text)| (tag, out.add_dynamic_string(text)));
    let symbols = Vec::from_iter(["kw_internal_driver_entry"].into_iter().chain(functions));
    let names = Vec::from_iter(symbols.iter().map(|name| out.add_dynamic_string(name.as_bytes())));
    let symbol_count = symbols.len() as u32 + 1;
    symbols.iter().for_each(|_| _ = out.reserve_dynamic_symbol_index());

    // A linker that is given this for the driver goes by its sections.
    let text_name = out.add_section_name(b".text");
    let text_section = out.reserve_section_index();
    out.reserve_dynsym_section_index();
    out.reserve_dynstr_section_index();
    out.reserve_dynamic_section_index();
    out.reserve_shstrtab_section_index();

    out.reserve_file_header();
    out.reserve_program_headers(4);
    let (hash, symbol_table) = (out.reserve_hash(symbol_count, symbol_count), out.reserve_dynsym());
    let (string_table, relocation) = (out.reserve_dynstr(), out.reserve_relocations(1, true));
    let text_bytes = symbols.len() * STUB_BYTES;
    let (text, variables) = (out.reserve(text_bytes, STUB_BYTES), out.reserve(data.len(), PAGE));
    let numbers = [
        (abi::DT_HASH, hash),
        (abi::DT_SYMTAB, symbol_table),
        (abi::DT_SYMENT, size_of::<abi::Sym64<Endianness>>()),
        (abi::DT_STRTAB, string_table),
        (abi::DT_STRSZ, out.dynstr_len()),
        (abi::DT_RELA, relocation),
        (abi::DT_RELASZ, size_of::<abi::Rela64<Endianness>>()),
        (abi::DT_RELAENT, size_of::<abi::Rela64<Endianness>>()),
        (abi::DT_INIT, text),
        (abi::DT_FLAGS_1, abi::DF_1_NODELETE as usize),
        (abi::DT_NULL, 0),
    ];
    let (dynamic, end) = (out.reserve_dynamic(strings.len() + numbers.len()), out.reserved_len());
    out.reserve_shstrtab();
    out.reserve_section_headers();

    let (e_machine, r_type) = MACHINE_AND_RELOCATION;
    let header = FileHeader { os_abi: 0, abi_version: 0, e_type: abi::ET_DYN, e_machine, e_entry: 0, e_flags: 0 };
    out.write_file_header(&header)?;
    out.write_align_program_headers();
    out.write_program_header(&segment(abi::PT_LOAD, abi::PF_X, 0..text + text_bytes));
    out.write_program_header(&segment(abi::PT_LOAD, abi::PF_W, variables..end));
    out.write_program_header(&segment(abi::PT_DYNAMIC, abi::PF_W, dynamic..end));
    out.write_program_header(&segment(abi::PT_GNU_STACK, abi::PF_W, 0..0));

    // The first symbol is the runtime's, and the first stub calls that.
    let name_of = |index: u32| symbols.get(index.checked_sub(1)? as usize);
    out.write_hash(symbol_count, symbol_count, |index| Some(abi::hash(name_of(index)?.as_bytes())));
    out.write_null_dynamic_symbol();
    for (index, name) in names.into_iter().enumerate() {
        let section = (index > 0).then_some(text_section);
        let (st_value, st_size) = section.map_or((0, 0), |_| ((text + index * STUB_BYTES) as u64, STUB_BYTES as u64));
        let (name, st_info) = (Some(name), abi::STB_GLOBAL << 4 | abi::STT_FUNC);
        out.write_dynamic_symbol(&Sym { name, section, st_info, st_other: 0, st_shndx: 0, st_value, st_size });
    }
    out.write_dynstr();
    out.write_align_relocation();
    out.write_relocation(true, &Rel { r_offset: (variables + ASK) as u64, r_sym: 1, r_type, r_addend: 0 });
    out.pad_until(text);
    out.write(&stub(text, variables + ENTRY, true, variables + ASK));
    for slot in slots {
        out.write(&stub(out.len(), variables + slot, false, variables + ENTRY));
    }
    out.pad_until(variables);
    out.write(&data);
    out.write_align_dynamic();
    strings.into_iter().for_each(|(tag, string)| out.write_dynamic_string(tag, string));
    numbers.into_iter().for_each(|(tag, number)| out.write_dynamic(tag, number as u64));

    out.write_shstrtab();
    out.write_null_section_header();
    out.write_section_header(&SectionHeader { name: Some(text_name), ..code_section(text, text_bytes) });
    out.write_dynsym_section_header(symbol_table as u64, 1);
    out.write_dynstr_section_header(string_table as u64);
    out.write_dynamic_section_header(dynamic as u64);
    out.write_shstrtab_section_header();
    Ok(file)
}

fn segment(p_type: u32, flags: u32, place: std::ops::Range<usize>) -> ProgramHeader {
    let (start, bytes) = (place.start as u64, place.len() as u64);
    ProgramHeader {
        p_type,
        p_flags: abi::PF_R | flags,
        p_offset: start,
        p_vaddr: start,
        p_paddr: start,
        p_filesz: bytes,
        p_memsz: bytes,
        p_align: if p_type == abi::PT_LOAD { PAGE as u64 } else { 8 },
    }
}

fn code_section(start: usize, bytes: usize) -> SectionHeader {
    SectionHeader {
        name: None,
        sh_type: abi::SHT_PROGBITS,
        sh_flags: u64::from(abi::SHF_ALLOC | abi::SHF_EXECINSTR),
        sh_addr: start as u64,
        sh_offset: start as u64,
        sh_size: bytes as u64,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: STUB_BYTES as u64,
        sh_entsize: 0,
    }
}
