//! What a kernel names outside itself: its module's variables, the compiler's tables, and the driver's functions.

use super::{Machine, Outcome};
use crate::cubin::{Function, Relocation, Symbol};
use crate::refusal::Refusal;
use Type::{B32, B64};
use kernweld_ir::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const ADDRESS_RELOCATION: u32 = 2;
/// How the names of variables start that the compiler makes for itself, and that nothing can write.
const COMPILER_PREFIXES: [&str; 4] = ["$str", "__cudart_", "__unnamed_", "__const_$_"];
/// Variables from this index on stand for what cannot be lifted, such as a function's address.
const FIRST_UNKNOWN: u32 = 1 << 30;
#[derive(Default)]
pub struct Symbols<'a> {
    /// Bank 4's entries, by offset.
    addresses: BTreeMap<u64, Relocation<'a>>,
    /// Bank 3's variables, by offset.
    constants: BTreeMap<u64, Symbol<'a>>,
    regions: FxHashMap<&'a str, Region>,
    /// In the order of the header's.
    variables: Vec<Symbol<'a>>,
    unknowns: Vec<&'a str>,
}

impl<'a> Symbols<'a> {
    pub fn new(function: &Function<'a>) -> Result<Self, Refusal> {
        let cubin = function.cubin;
        let addresses = cubin.section(".nv.constant4").map(|bank| cubin.relocations(bank)).transpose()?;
        let constants = cubin.section(".nv.constant3").into_iter().flat_map(|bank| cubin.objects(bank));
        Ok(Symbols {
            addresses: addresses.unwrap_or_default(),
            constants: constants.filter(|symbol| symbol.size > 0).map(|symbol| (symbol.offset, symbol)).collect(),
            ..Symbols::default()
        })
    }

    /// What a value stands for, if it cannot be lifted.
    pub fn unknown_at(&self, kernel: &Kernel, address: Value) -> Option<&'a str> {
        let Op::Address(Region::Variable(index)) = kernel.source(address)?.op else { return None };
        self.unknowns.get(index.checked_sub(FIRST_UNKNOWN)? as usize).copied()
    }

    pub fn check_unused(&self, kernel: &Kernel) -> Result<(), Refusal> {
        match kernel.code().flat_map(|it| &it.results).find_map(|&value| self.unknown_at(kernel, value)) {
            Some(name) => Err(Refusal::because(format!("it uses {name} as a value"))),
            None => Ok(()),
        }
    }
}

impl<'a> Machine<'a> {
    /// The address of bank 3, if it has anything.
    pub fn module_constants(&mut self) -> Option<Value> {
        let first = *self.symbols.constants.first_key_value()?.1;
        let start = self.variable(first);
        Some(self.ir.with_literal(Binary::Sub, start, first.offset))
    }

    /// The bank is one piece of memory, so any of its variables leads to all of it. `near` picks the likeliest.
    pub fn module_constant(&mut self, place: Value, near: u64, ty: Type) -> Outcome<Value> {
        let constants = &self.symbols.constants;
        let found = constants.range(..=near).next_back().or(constants.first_key_value());
        let symbol = *found.ok_or("its module has no constants")?.1;
        let start = self.variable(symbol);
        let offset = self.ir.with_literal(Binary::Sub, place, symbol.offset);
        Ok(self.load_unchanging(start, offset, ty))
    }

    fn load_unchanging(&mut self, start: Value, offset: Value, ty: Type) -> Value {
        let offset = self.ir.resize(offset, B64, Sign::Signed);
        let address = self.ir.binary(Binary::Add, start, offset);
        let access = Access { cache: Cache::NonCoherent, ..Access::to(Space::Global) };
        self.ir.emit(Op::Load(access), &[ty], &[address], self.guard)[0]
    }

    pub fn own_constant(&mut self, bank: u8, place: Value, ty: Type) -> Outcome<Value> {
        let cubin = self.function.cubin;
        let section = cubin.section(&format!(".nv.constant{bank}.{}", self.function.name));
        let bytes = section.and_then(|section| self.unrelocated(section)).ok_or("the constant bank is not known")?;
        let Some(at) = self.ir.constant(place) else {
            let table = self.table(bytes);
            return Ok(self.load_unchanging(table, place, ty));
        };
        let bytes = bytes.get(at as usize..at as usize + ty.bytes() as usize).ok_or("it reads past its bank's end")?;
        Ok(self.ir.literal(ty, bytes.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte))))
    }

    /// A section's bytes, if the driver changes none.
    fn unrelocated(&self, section: usize) -> Option<&'a [u8]> {
        let cubin = self.function.cubin;
        cubin.contents(section).ok().filter(|_| cubin.relocations(section).is_ok_and(|all| all.is_empty()))
    }

    pub fn address_constant(&mut self, at: u64, ty: Type) -> Outcome<Value> {
        let found = self.symbols.addresses.get(&(at & !7)).filter(|it| it.kind == ADDRESS_RELOCATION && ty >= B32);
        let Relocation { symbol, addend, .. } = *found.ok_or("it reads an address that is not known")?;
        let start = match self.function.cubin.section_name(symbol.section) {
            ".nv.global" | ".nv.global.init" | ".nv.constant3" => {
                let is_compilers = COMPILER_PREFIXES.iter().any(|prefix| symbol.name.starts_with(prefix));
                match self.initial_bytes(symbol).filter(|_| is_compilers) {
                    Some(bytes) => self.table(bytes),
                    None => self.variable(symbol),
                }
            }
            _ => self.unknowable(symbol.name),
        };
        let address = self.ir.with_literal(Binary::Add, start, addend as u64);
        Ok(if ty == B64 { address } else { self.ir.halves(address)[at as usize / 4 % 2] })
    }

    /// A `b64` that refuses the kernel if anything comes to use it.
    pub fn unknowable(&mut self, name: &'a str) -> Value {
        let region = *self.symbols.regions.entry(name).or_insert_with(|| {
            self.symbols.unknowns.push(name);
            Region::Variable(FIRST_UNKNOWN + self.symbols.unknowns.len() as u32 - 1)
        });
        self.ir.pure(Op::Address(region), B64, &[])
    }

    fn initial_bytes(&self, symbol: Symbol) -> Option<&'a [u8]> {
        let (cubin, end) = (self.function.cubin, symbol.offset.checked_add(symbol.size)?);
        let is_fixed = cubin.relocations(symbol.section).ok()?.range(symbol.offset..end).next().is_none();
        cubin
            .contents(symbol.section)
            .ok()?
            .get(symbol.offset as usize..end as usize)
            .filter(|it| is_fixed && !it.is_empty())
    }

    fn variable(&mut self, symbol: Symbol<'a>) -> Value {
        let region = *self.symbols.regions.entry(symbol.name).or_insert_with(|| {
            self.symbols.variables.push(symbol);
            self.ir.header_mut().variables.push((symbol.name.into(), symbol.size));
            Region::Variable(self.symbols.variables.len() as u32 - 1)
        });
        self.ir.pure(Op::Address(region), B64, &[])
    }

    fn table(&mut self, bytes: &[u8]) -> Value {
        let tables = &mut self.ir.header_mut().tables;
        let index = tables.iter().position(|table| **table == *bytes).unwrap_or_else(|| {
            tables.push(bytes.into());
            tables.len() - 1
        });
        self.ir.pure(Op::Address(Region::Table(index as u32)), B64, &[])
    }

    /// An assertion's text is only ever printed, so a copy will do, whatever its variable is called.
    pub fn text_at(&mut self, address: Value) -> Value {
        let Some(Op::Address(Region::Variable(index))) = self.ir.source(address).map(|it| it.op.clone()) else {
            return address;
        };
        let bytes = self.symbols.variables.get(index as usize).and_then(|&symbol| self.initial_bytes(symbol));
        bytes.map_or(address, |bytes| self.table(bytes))
    }
}
