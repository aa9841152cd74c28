//! Cranelift's values for ours.

use super::Lower;
use crate::codegen::emit::integer;
use crate::codegen::frame::SLOT_BYTES;
use cranelift_codegen::ir::types::F32;
use cranelift_codegen::ir::{Type, Value};
use kernweld_ir::{self as ir, Definition};

const GPU_NAN: u32 = 0x7fff_ffff;

#[derive(Clone, Copy)]
struct Entry {
    block: ir::Block,
    value: Value,
    /// Whether it was raw, and its NaN has been put right since.
    is_fixed: bool,
}

/// The values that the current block has at hand, each of any type of its width.
pub struct Known {
    entries: Vec<Option<Entry>>,
    block: ir::Block,
}

impl Known {
    pub fn new(code: &ir::Kernel) -> Known {
        Known { entries: vec![None; code.values.len()], block: ir::Kernel::ENTRY }
    }

    fn set(&mut self, ours: ir::Value, value: Value, is_fixed: bool) {
        self.entries[ours.index()] = Some(Entry { block: self.block, value, is_fixed });
    }

    fn get(&self, ours: ir::Value) -> Option<Entry> {
        self.entries[ours.index()].filter(|entry| entry.block == self.block)
    }
}

impl Lower<'_> {
    /// Starts a block, with the values that are carried into it.
    pub fn enter(&self, block: ir::Block, values: &[Value]) {
        let known = &mut *self.known.borrow_mut();
        known.block = block;
        self.routine.carrying.carried(block).iter().zip(values).for_each(|(&ours, &it)| known.set(ours, it, false));
    }

    /// The type in which a value is loaded, chosen, and carried between blocks.
    pub fn held_as(&self, ours: ir::Value) -> Type {
        self.routine.holding.type_of(self.code, ours)
    }

    /// Where in the frame a value lies while its thread is paused.
    pub fn slot(&self, ours: ir::Value) -> usize {
        (self.routine.frame.first_slot + self.routine.carrying.slots[&ours] * SLOT_BYTES) as usize
    }

    pub fn define(&self, ours: ir::Value, value: Value) {
        let ty = integer(self.code.ty(ours).bits());
        let value = if self.type_of(value).bits() == ty.bits() { value } else { self.resize(ty, value, false) };
        self.known.borrow_mut().set(ours, value, false);
    }

    /// A value as a type of its width, for arithmetic, to which one NaN is as good as another.
    pub fn loose(&self, ours: ir::Value, ty: Type) -> Value {
        let known = self.known.borrow().get(ours);
        let value = match (self.code[ours].definition, known) {
            (Definition::Constant(bits), _) => return self.constant(ty, bits),
            (Definition::Undefined, _) => return self.constant(ty, 0u32),
            (_, Some(entry)) => entry.value,
            (_, None) => {
                let saved = self.field(self.held_as(ours), self.frame, self.slot(ours));
                self.known.borrow_mut().set(ours, saved, false);
                saved
            }
        };
        self.cast(ty, value)
    }

    /// A value as a type of its width, with the bits that a GPU would have.
    pub fn exact(&self, ours: ir::Value, ty: Type) -> Value {
        let is_fixed = self.known.borrow().get(ours).is_some_and(|entry| entry.is_fixed);
        if self.routine.holding.is_raw(ours) && !is_fixed {
            let fixed = self.fix_nan(self.loose(ours, F32));
            self.known.borrow_mut().set(ours, fixed, true);
        }
        self.loose(ours, ty)
    }

    /// A value as an integer.
    pub fn bits(&self, ours: ir::Value) -> Value {
        self.exact(ours, integer(self.code.ty(ours).bits()))
    }

    /// A value in the form of another that it becomes.
    pub fn given(&self, ours: ir::Value, to: ir::Value) -> Value {
        let ty = self.held_as(to);
        if self.routine.holding.is_raw(to) { self.loose(ours, ty) } else { self.exact(ours, ty) }
    }

    /// What an edge carries.
    pub fn carry(&self, edge: &ir::Edge) -> Vec<Value> {
        self.routine.carrying.along(self.code, edge).map(|(from, to)| self.given(from, to)).collect()
    }

    pub fn fix_nan(&self, value: Value) -> Value {
        self.select(self.is_nan(value), self.constant(F32, GPU_NAN), value)
    }
}
