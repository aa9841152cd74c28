//! Leads the calls of a loaded library's functions to ours, however the library was found.
//!
//! The library's entry for a symbol is changed in memory, which serves `dlsym` and every later binding, and so are the
//! bindings that the loader has already made. Its code is neither read nor changed. A caller that got the address from
//! `dlsym` earlier still calls the library itself, unless its variables are searched for that.

use elf::abi::{DT_GNU_HASH, DT_HASH, DT_NULL, DT_STRSZ, DT_STRTAB, DT_SYMTAB};
use elf::abi::{DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ};
use elf::endian::LittleEndian;
use elf::file::Class::ELF64;
use elf::hash::{GnuHashTable, SysVHashTable};
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;
use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, PF_W, PF_X, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD};
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The program, or one of its libraries.
pub struct Object<'a> {
    path: &'a CStr,
    base: usize,
    segments: &'a [Elf64_Phdr],
}

/// A function of an object's.
pub struct Symbol {
    pub address: usize,
    /// Where the table of symbols has that, less the object's base.
    entry: usize,
}

/// None is unloaded meanwhile. `visit` must not call the loader.
fn for_each_mapped(mut visit: &mut dyn FnMut(&Object)) {
    unsafe extern "C" fn call(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object, with a name and headers, and `visit` is the one below.
        unsafe {
            let (info, visit) = (&*info, &mut *visit.cast::<&mut dyn FnMut(&Object)>());
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            visit(&Object { path: CStr::from_ptr(info.dlpi_name), base: info.dlpi_addr as usize, segments });
        }
        0
    }
    // SAFETY: `call` takes such a function.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

pub fn is_mapped(name: &str) -> bool {
    let mut is_found = false;
    for_each_mapped(&mut |object| is_found |= object.is_named(name));
    is_found
}

/// Visits the objects that the loader has finished relocating. It opens none, which could run constructors out of turn.
pub fn for_each_loaded(mut visit: impl FnMut(&Object)) {
    let mut earlier = Vec::new();
    for_each_mapped(&mut |object| earlier.push(object.base));
    // SAFETY: there is room for the answer. It is asked only because it waits for any other thread's `dlopen`.
    unsafe { libc::dladdr(is_mapped as *const c_void, &mut std::mem::zeroed()) };
    for_each_mapped(&mut |object| {
        if earlier.contains(&object.base) {
            visit(object);
        }
    });
}

impl Object<'_> {
    pub fn is_named(&self, start: &str) -> bool {
        self.file_name().starts_with(start.as_bytes())
    }

    fn file_name(&self) -> &[u8] {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn name(&self) -> String {
        if self.path.is_empty() {
            "the program itself".into()
        } else {
            String::from_utf8_lossy(self.file_name()).into()
        }
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segment(PT_LOAD, address).is_some()
    }

    fn loaded_with(&self, right: u32) -> impl Iterator<Item = Range<usize>> {
        let loaded = self.segments.iter().filter(move |it| it.p_type == PT_LOAD && it.p_flags & right != 0);
        let address = |offset: u64| self.base.wrapping_add(offset as usize);
        loaded.map(move |segment| address(segment.p_vaddr)..address(segment.p_vaddr + segment.p_memsz))
    }

    pub fn code(&self) -> impl Iterator<Item = Range<usize>> {
        self.loaded_with(PF_X)
    }

    /// The place and value of each word of its variables and bindings.
    pub fn variables(&self) -> impl Iterator<Item = (usize, usize)> {
        let places = self.loaded_with(PF_W).flat_map(|bytes| bytes.start.div_ceil(8)..bytes.end / 8);
        // SAFETY: the word is aligned, and in a loaded segment.
        places.map(|word| (word * 8, unsafe { ((word * 8) as *const usize).read_volatile() }))
    }

    /// The names of all its symbols that start so, among others: one name may be stored as the end of another.
    pub fn names_starting(&self, start: &str) -> impl Iterator<Item = &str> {
        let names = self.table(DT_STRTAB).and_then(|names| names.get(..self.tag(DT_STRSZ)?)).unwrap_or_default();
        let tails = (0..names.len()).map(|at| &names[at..]).filter(move |tail| tail.starts_with(start.as_bytes()));
        tails.filter_map(|tail| CStr::from_bytes_until_nul(tail).ok()?.to_str().ok())
    }

    fn segment(&self, kind: u32, address: usize) -> Option<&Elf64_Phdr> {
        let holds = |it: &&Elf64_Phdr| (address.wrapping_sub(self.base) as u64).wrapping_sub(it.p_vaddr) < it.p_memsz;
        self.segments.iter().filter(|segment| segment.p_type == kind).find(holds)
    }

    /// From a table's start to the end of its segment. The loader has made its address absolute, or it is not found.
    fn table(&self, tag: i64) -> Option<&[u8]> {
        let start = self.tag(tag)?;
        let segment = self.segment(PT_LOAD, start)?;
        let end = self.base.wrapping_add((segment.p_vaddr + segment.p_memsz) as usize);
        // SAFETY: the segment is loaded.
        Some(unsafe { std::slice::from_raw_parts(start as *const u8, end - start) })
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        let (entries, names) = (self.table(DT_SYMTAB)?, StringTable::new(self.table(DT_STRTAB)?));
        let (name, symbols) = (name.as_bytes(), SymbolTable::new(LittleEndian, ELF64, entries));
        let found = match self.table(DT_GNU_HASH) {
            Some(hashes) => GnuHashTable::new(LittleEndian, ELF64, hashes).ok()?.find(name, &symbols, &names),
            None => SysVHashTable::new(LittleEndian, ELF64, self.table(DT_HASH)?).ok()?.find(name, &symbols, &names),
        };
        let (index, symbol) =
            found.ok()?.filter(|(_, it)| it.st_symtype() == elf::abi::STT_FUNC && !it.is_undefined())?;
        let entry =
            entries.as_ptr().addr() + index * size_of::<Elf64_Sym>() + std::mem::offset_of!(Elf64_Sym, st_value);
        Some(Symbol { address: self.base.wrapping_add(symbol.st_value as usize), entry })
    }

    /// Makes one of its symbols stand for `ours` from now on.
    ///
    /// # Safety
    /// That does the same.
    pub unsafe fn rename(&self, symbol: &Symbol, ours: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.write(symbol.entry, ours.wrapping_sub(self.base)) };
    }

    /// Changes the bindings that it has made to any function for which `ours` gives another.
    ///
    /// # Safety
    /// That does the same.
    pub unsafe fn rebind(&self, ours: impl Fn(usize) -> Option<usize>) {
        let of_symbols = self.relocations(DT_RELA, DT_RELASZ).iter().skip(self.tag(DT_RELACOUNT).unwrap_or(0));
        for relocation in self.relocations(DT_JMPREL, DT_PLTRELSZ).iter().chain(of_symbols) {
            let place = self.base.wrapping_add(relocation.r_offset as usize);
            let is_word = place.is_multiple_of(8) && self.segment(PT_LOAD, place).is_some();
            // SAFETY: the word is in the object, and the caller's promise.
            if is_word && let Some(ours) = ours(unsafe { (place as *const usize).read_volatile() }) {
                // SAFETY: the same.
                unsafe { self.write(place, ours) };
            }
        }
    }

    fn tag(&self, wanted: i64) -> Option<usize> {
        let dynamic = self.segments.iter().find(|segment| segment.p_type == PT_DYNAMIC)?;
        let start = self.base.wrapping_add(dynamic.p_vaddr as usize) as *const [usize; 2];
        // SAFETY: the segment is loaded, and holds pairs of a tag and a value.
        let tags = unsafe { std::slice::from_raw_parts(start, dynamic.p_memsz as usize / 16) };
        tags.iter().take_while(|tag| tag[0] as i64 != DT_NULL).find(|tag| tag[0] as i64 == wanted).map(|tag| tag[1])
    }

    fn relocations(&self, start: i64, bytes: i64) -> &[Elf64_Rela] {
        let Some(table) = self.table(start).and_then(|table| table.get(..self.tag(bytes)?)) else { return &[] };
        // SAFETY: the loader has read this table, which both x86-64 and AArch64 give with addends.
        unsafe { std::slice::from_raw_parts(table.as_ptr().cast(), table.len() / size_of::<Elf64_Rela>()) }
    }

    /// Stores a word that may be read-only. If that is not allowed, it stays as it was.
    ///
    /// # Safety
    /// It is aligned, others may see either value, and no other thread is in this function.
    pub unsafe fn write(&self, address: usize, value: usize) {
        let Some(segment) = self.segment(PT_LOAD, address) else { return };
        // SAFETY: it has no precondition.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page = address / page_bytes * page_bytes;
        // The loader protects a page after relocating if its last byte is of that part.
        let is_protected = self.segment(PT_GNU_RELRO, page + page_bytes - 1).is_some();
        let is_writable = segment.p_flags & PF_W != 0 && !is_protected;
        let usual = libc::PROT_READ | if segment.p_flags & PF_X != 0 { libc::PROT_EXEC } else { 0 };
        // SAFETY: the caller's promise, and the page keeps all the rights that it had.
        unsafe {
            if is_writable || libc::mprotect(page as _, page_bytes, usual | libc::PROT_WRITE) == 0 {
                AtomicUsize::from_ptr(address as _).store(value, SeqCst);
            }
            if !is_writable {
                libc::mprotect(page as _, page_bytes, usual);
            }
        }
    }
}
