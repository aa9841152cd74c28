//! A module's names, and its `.global` and `.const` variables in memory.

use crate::memory::Mapping;
use kernweld_check::Checker;
use kernweld_device::{Error, Result};
use kernweld_ptx::{Function, Initial, Item, Linkage, Module, Operand, Space, Variable, Word};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// Each kernel has its own copy of the functions that it calls, so a function's address is only a number that names it.
const FIRST_FUNCTION_ADDRESS: u64 = 0x100;

/// In a checked module, room after each variable so that an overrun lands in nothing else.
const RED_ZONE: u64 = 1024;

pub struct Image {
    pub module: Arc<Module>,
    /// Indices into the module's items; a definition wins over a declaration.
    items: FxHashMap<Word, usize>,
    offsets: FxHashMap<Word, Range<u64>>,
    memory: Option<Mapping>,
    /// With one, the module's kernels are compiled with checks.
    pub checker: Option<Arc<Checker>>,
}

impl Image {
    pub fn new(module: &Arc<Module>, checker: Option<Arc<Checker>>) -> Result<Image> {
        if module.address_size != 64 {
            return Err(Error::BadCode("the CPU device only runs PTX with .address_size 64".into()));
        }
        let (mut items, mut offsets, mut end) = (FxHashMap::default(), FxHashMap::default(), 0u64);
        for (index, item) in module.items.iter().enumerate() {
            let (name, is_definition) = match item {
                Item::Function(function) => (&function.name, function.body.is_some()),
                Item::Variable(variable) => (&variable.name, variable.linkage != Linkage::Extern),
                Item::Directive(_) => continue,
            };
            if is_definition || !items.contains_key(name) {
                items.insert(name.clone(), index);
            }
            if let Item::Variable(variable @ Variable { space: Space::Global | Space::Const, .. }) = item
                && is_definition
            {
                let start = end.next_multiple_of(variable.alignment().max(16).into());
                let bytes = variable.bytes().min(1 << 56);
                offsets.insert(name.clone(), start..start + bytes);
                // Like allocations, variables never touch.
                end = (start + bytes + if checker.is_some() { RED_ZONE } else { 1 }).min(1 << 60);
            }
        }
        let memory = (end > 0).then(|| Mapping::new(end)).transpose()?;
        let image = Image { module: module.clone(), items, offsets, memory, checker };
        if let Some(checker) = &image.checker {
            image.ranges().for_each(|range| checker.memory.add(range, true));
        }
        module.variables().try_for_each(|variable| image.initialise(variable))?;
        Ok(image)
    }

    fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.offsets.keys().filter_map(|name| self.placed(name))
    }

    fn item(&self, name: &str) -> Option<&Item> {
        self.items.get(name).map(|&index| &self.module.items[index])
    }

    pub fn function(&self, name: &str) -> Option<&Function> {
        if let Item::Function(function) = self.item(name)? { Some(function) } else { None }
    }

    pub fn memory(&self) -> Range<u64> {
        self.memory.as_ref().map_or(0..0, |memory| memory.address()..memory.address() + memory.bytes())
    }

    pub fn placed(&self, name: &str) -> Option<Range<u64>> {
        let base = self.memory().start;
        self.offsets.get(name).map(|offsets| base + offsets.start..base + offsets.end)
    }

    /// The address of a function, or of a variable that the module defines in global or constant memory.
    pub fn address(&self, name: &str) -> Option<u64> {
        let function = || self.function(name).map(|_| FIRST_FUNCTION_ADDRESS + 16 * self.items[name] as u64);
        self.placed(name).map(|range| range.start).or_else(function)
    }

    fn initialise(&self, variable: &Variable) -> Result<()> {
        let (Some(initial), Some(range)) = (&variable.initial, self.placed(&variable.name)) else { return Ok(()) };
        let size = variable.ty.bytes() as usize;
        // SAFETY: the variable lies in this image's mapping, which nothing else uses yet.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(range.start as *mut u8, (range.end - range.start) as usize) };
        for (element, value) in bytes.chunks_exact_mut(size).zip(initial) {
            let literal = |operand| variable.ty.bits_of(&operand).expect("it is a literal");
            let bits = match *value {
                Initial::Int(value) => literal(Operand::Int(value)),
                Initial::F32(bits) => literal(Operand::F32(bits)),
                Initial::F64(bits) => literal(Operand::F64(bits)),
                Initial::Address { ref name, offset, byte, .. } => {
                    let (line, owner) = (variable.position.line, &variable.name);
                    let missing =
                        || Error::BadCode(format!("line {line}: {owner} points to {name}, which has no address"));
                    let address = self.address(name).ok_or_else(missing)?.wrapping_add_signed(offset);
                    byte.map_or(address, |byte| address >> (8 * byte) & 0xff)
                }
            };
            element.copy_from_slice(&u128::from(bits).to_le_bytes()[..size]);
        }
        Ok(())
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        if let Some(checker) = &self.checker {
            self.ranges().for_each(|range| checker.memory.forget(range.start));
        }
    }
}
