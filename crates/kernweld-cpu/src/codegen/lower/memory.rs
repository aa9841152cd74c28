//! Addresses, loads and stores.
//!
//! A shared address is an offset into the block's shared memory. Every other kind, generic ones too, is a host address.

use super::{Lower, Result};
use crate::helpers::checks::{self, Reach};
use crate::helpers::services;
use crate::run::abi::{Context, SHARED_WINDOW};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use kernweld_check::Access as Kind;
use kernweld_ir::program::Home;
use kernweld_ir::{Access, Instruction, Order, Space};
use std::mem::offset_of;

fn is_ordered(access: Access) -> bool {
    access.order >= Order::Acquire
}

impl Lower<'_> {
    pub fn shared_start(&self) -> Value {
        self.field(I64, self.context, offset_of!(Context, shared))
    }

    pub fn arguments(&self) -> Value {
        self.field(I64, self.context, offset_of!(Context, args.start))
    }

    /// The address of one of the program's symbols, in its own space.
    pub fn locate(&self, index: usize) -> Result<Value> {
        let (symbol, layout) = (&self.program.source.symbols[index], &self.program.layout);
        Ok(match symbol.home {
            Home::Argument(_) | Home::Passed | Home::Local => self.locate_own(index),
            Home::Shared => self.word(layout.offsets[index].into()),
            Home::DynamicShared => self.word(layout.dynamic_shared_start.into()),
            Home::Module | Home::Function => {
                let missing = || format!("uses {}, which the module does not define", symbol.name);
                self.word(self.program.image.address(&symbol.name).ok_or_else(missing)?)
            }
        })
    }

    /// For a symbol in the frame, or in the launch's arguments.
    pub fn locate_own(&self, index: usize) -> Value {
        match self.program.source.symbols[index].home {
            Home::Argument(offset) => self.iadd(self.arguments(), i64::from(offset)),
            _ => self.iadd(self.frame, i64::from(self.program.layout.offsets[index])),
        }
    }

    /// The host address of an access, once it has been audited or checked. `stored` is the value of a scalar store.
    pub fn address(&self, instruction: &Instruction, space: Space, kind: Kind, stored: Option<Value>) -> Value {
        let (ty, count) = self.code.moved(instruction);
        let (given, bytes) = (self.bits(instruction.operands[0]), ty.bytes() * count);
        let (reach, address) = match space {
            Space::Local => return given,
            Space::Global => (Reach::Global, given),
            Space::Generic => (Reach::Generic, given),
            Space::Shared => {
                // Neighbouring accesses then share the narrowing, which is not free in vectors.
                let (base, offset) = self.displaced(given);
                (Reach::Shared, self.iadd(self.resize(I32, base, false), offset))
            }
        };
        if self.program.audited && reach != Reach::Shared {
            let [bytes, kind, line] = [bytes.into(), kind as u64, self.line()].map(|word| self.word(word));
            self.helper(services::audit_access as _, &[self.context, address, bytes, kind, line]);
        }
        if let Some(sites) = &self.program.sites {
            sites.has_narrow_accesses.update(|any| any || bytes < 4 && reach != Reach::Global);
            let site = self.program.add_site(sites, self.origin.get(), Some(kind), ty.bytes());
            let description = self.word(checks::describe(site, kind, reach, bytes, stored.is_some()));
            let arguments = [self.context, self.thread, address, description, stored.unwrap_or(description)];
            return self.helper(checks::helper(kind, reach, bytes), &arguments);
        }
        if reach == Reach::Shared {
            let within = self.umin(address, i64::from(SHARED_WINDOW));
            return self.iadd(self.shared_start(), self.resize(I64, within, false));
        }
        address
    }

    /// The offsets of the values that an access moves.
    pub fn offsets(&self, instruction: &Instruction) -> impl Iterator<Item = i32> + use<> {
        (0..).step_by(self.code.moved(instruction).0.bytes() as usize)
    }

    pub fn load_values(&self, load: &Instruction, access: Access) {
        let base =
            self.address(load, access.space, if access.is_strong() { Kind::StrongRead } else { Kind::Read }, None);
        for (&result, offset) in load.results.iter().zip(self.offsets(load)) {
            let ty = self.held_as(result);
            let value = if is_ordered(access) {
                let address = self.iadd(base, i64::from(offset));
                self.with(|at| at.ins().atomic_load(ty.as_int(), MemFlagsData::new(), address))
            } else {
                self.load(ty, base, offset)
            };
            self.define(result, value);
        }
    }

    pub fn store_values(&self, store: &Instruction, access: Access) {
        let values: Vec<_> = store.operands[1..].iter().map(|&it| self.exact(it, self.held_as(it))).collect();
        let kind = if access.is_strong() { Kind::StrongWrite } else { Kind::Write };
        let base = self.address(store, access.space, kind, (values.len() == 1).then_some(values[0]));
        for (value, offset) in values.into_iter().zip(self.offsets(store)) {
            if is_ordered(access) {
                let (address, bits) =
                    (self.iadd(base, i64::from(offset)), self.cast(self.type_of(value).as_int(), value));
                self.with(|at| at.ins().atomic_store(MemFlagsData::new(), bits, address));
            } else {
                self.store(value, base, offset);
            }
        }
    }

    fn is_within(&self, address: Value, start: Value, bytes: Value) -> Value {
        self.icmp(IntCC::UnsignedLessThan, self.isub(address, start), bytes)
    }

    pub fn lies_in(&self, space: Space, address: Value) -> Value {
        let of_block = |offset| self.field(I64, self.context, offset);
        match space {
            Space::Generic => self.constant(I8, true),
            Space::Shared => self.is_within(address, self.shared_start(), self.word(SHARED_WINDOW.into())),
            Space::Local => {
                let [start, bytes] =
                    [offset_of!(Context, stacks.start), offset_of!(Context, stacks.bytes)].map(of_block);
                self.is_within(address, start, bytes)
            }
            Space::Global => {
                let is_own = self.bor(self.lies_in(Space::Shared, address), self.lies_in(Space::Local, address));
                self.not(self.bor(is_own, self.is_constant(address)))
            }
        }
    }

    pub fn is_constant(&self, address: Value) -> Value {
        let image = self.program.image;
        let constants = image.module.variables().filter(|variable| variable.space == kernweld_ptx::Space::Const);
        constants.filter_map(|variable| image.placed(&variable.name)).fold(self.constant(I8, false), |any, range| {
            self.bor(any, self.is_within(address, self.word(range.start), self.word(range.end - range.start)))
        })
    }
}
