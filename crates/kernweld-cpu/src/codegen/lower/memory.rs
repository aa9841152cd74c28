//! Addresses, loads and stores.
//!
//! A shared address is an offset into the block's shared memory. Every other kind, generic ones too, is a host address.

use super::operand::value_type;
use super::{Lower, Op, Result, unsupported};
use crate::helpers::checks::{self, Reach};
use crate::helpers::services;
use crate::run::abi::{Context, SHARED_WINDOW};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use kernweld_check::Access;
use kernweld_ptx::{Base, Operand, Space, Symbol, Type, Variable};
use std::mem::offset_of;

impl<'a> Lower<'a> {
    fn shared_start(&self) -> Value {
        self.field(I64, self.context, offset_of!(Context, shared))
    }

    /// What a symbol names (`None` for a function), and its address in its own space.
    pub fn locate(&self, symbol: &Symbol) -> Result<(Option<&'a Variable>, Value)> {
        let (variable, frame) = (self.routine.variable(self.program.image, symbol), &self.routine.frame);
        let in_frame = |offsets: &[u32], index: u32| self.iadd(self.frame, i64::from(offsets[index as usize]));
        let address = match *symbol {
            _ if variable.is_some_and(|variable| variable.space == Space::Shared) => {
                self.word(self.program.shared.offset(self.routine.index, symbol).into())
            }
            Symbol::Param(index) if self.routine.function.is_kernel => self.iadd(
                self.field(I64, self.context, offset_of!(Context, args.start)),
                i64::from(frame.params[index as usize]),
            ),
            Symbol::Param(index) => in_frame(&frame.params, index),
            Symbol::Return(index) => in_frame(&frame.returns, index),
            Symbol::Local(index) => in_frame(&frame.variables, index),
            Symbol::Global(ref name) => {
                let missing = || format!("uses {name}, which the module does not define");
                self.word(self.program.image.address(name).ok_or_else(missing)?)
            }
        };
        Ok((variable, address))
    }

    /// The instruction's state space. Each block is a cluster of its own.
    pub fn space(&self, op: &Op) -> Option<Space> {
        op.accept(|word| Space::from_name(word).is_some());
        op.source.space().or(op.has("shared::cluster").then_some(Space::Shared))
    }

    /// The host address of an access, as a base and an offset. `stored` is the value of a scalar store.
    pub fn address(
        &self,
        op: &Op,
        index: usize,
        bytes: u32,
        access: Access,
        stored: Option<Value>,
    ) -> Result<(Value, i32)> {
        let Operand::Address(ref base, offset) = *op.operand(index)? else { return Err("needs an address".into()) };
        let mut space = self.space(op);
        let base = match base {
            Base::Reg(register) => self.resize(I64, self.held(*register), false),
            Base::Absolute => self.word(0),
            Base::Symbol(symbol) => match self.locate(symbol)? {
                (Some(variable), address) if variable.space == Space::Reg => self.load(I64, address, 0),
                (variable, address) => {
                    space = space.or(variable.map(|variable| variable.space));
                    address
                }
            },
        };
        if self.program.audited && matches!(space, None | Some(Space::Global)) {
            let [bytes, access, line] = [bytes.into(), access as u64, op.line()].map(|word| self.word(word));
            self.helper(services::audit_access as _, &[self.context, self.iadd(base, offset), bytes, access, line]);
        }
        let (reach, address) = match space {
            Some(Space::Shared) => (Some(Reach::Shared), self.iadd(self.resize(I32, base, false), offset)),
            Some(Space::Global | Space::Const) => (Some(Reach::Global), self.iadd(base, offset)),
            None => (Some(Reach::Generic), self.iadd(base, offset)),
            Some(_) => (None, base),
        };
        if let Some((sites, reach)) = self.program.sites.as_ref().zip(reach) {
            sites.has_narrow_accesses.update(|any| any || bytes < 4 && reach != Reach::Global);
            let site = sites.add(op.source, Some(access));
            let description = self.word(checks::describe(site, access, reach, bytes, stored.is_some()));
            let arguments = [self.context, self.thread, address, description, stored.unwrap_or(description)];
            return Ok((self.helper(checks::helper(access, reach, bytes), &arguments), 0));
        }
        if reach == Some(Reach::Shared) {
            let within = self.umin(address, i64::from(SHARED_WINDOW));
            return Ok((self.iadd(self.shared_start(), self.resize(I64, within, false)), 0));
        }
        Ok(if offset.unsigned_abs() < 1 << 30 { (base, offset as i32) } else { (self.iadd(base, offset), 0) })
    }

    /// Accepts what says how widely an access is seen or cached: here, all are seen everywhere.
    pub fn accept_scope(&self, op: &Op) {
        op.accept(|word| {
            matches!(word, "cta" | "cluster" | "gpu" | "sys" | "weak" | "relaxed" | "volatile" | "mmio")
                || matches!(word, "nc" | "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt")
                || word.starts_with("L1::")
                || word.starts_with("L2::")
        });
    }

    pub fn access(&self, op: &Op) -> Result {
        self.accept_scope(op);
        let (ty, is_store, is_ordered) = (op.ty()?, op.opcode() == "st", op.has("acquire") || op.has("release"));
        let elements = self.elements(op, is_store.into())?;
        let access = match (is_store, is_ordered || ["volatile", "relaxed"].into_iter().any(|word| op.has(word))) {
            (false, false) => Access::Read,
            (false, true) => Access::StrongRead,
            (true, false) => Access::Write,
            (true, true) => Access::StrongWrite,
        };
        let stored = (is_store && elements.len() == 1).then(|| self.read(&elements[0], ty)).transpose()?;
        let (base, offset) =
            self.address(op, (!is_store).into(), ty.bytes() * elements.len() as u32, access, stored)?;
        let (held, flags) = (value_type(ty), MemFlagsData::new());
        for (element, offset) in elements.iter().zip((offset..).step_by(ty.bytes() as usize)) {
            let address = || self.iadd(base, i64::from(offset));
            match (is_store, is_ordered) {
                (false, false) => self.write(element, ty, self.load(held, base, offset))?,
                (true, _) if *element == Operand::Sink => {}
                (true, false) => self.store(self.read(element, ty)?, base, offset),
                (false, true) => {
                    let address = address();
                    self.write(element, ty, self.with(|at| at.ins().atomic_load(held.as_int(), flags, address)))?;
                }
                (true, true) => {
                    let (address, value) = (address(), self.cast(held.as_int(), self.read(element, ty)?));
                    self.with(|at| at.ins().atomic_store(flags, value, address));
                }
            }
        }
        Ok(())
    }

    pub fn address_space(&self, op: &Op) -> Result {
        let space = self.space(op).ok_or_else(unsupported)?;
        let address = self.source(op, 1, Type::U64)?;
        if op.opcode() == "isspacep" {
            return self.result(op, Type::Pred, self.lies_in(space, address)?);
        }
        let converted = match (space, op.has("to")) {
            (Space::Shared, true) => self.isub(address, self.shared_start()),
            (Space::Shared, false) => self.iadd(address, self.shared_start()),
            _ => address,
        };
        if op.ty()?.bits() == 64 { self.result(op, Type::U64, converted) } else { Err(unsupported()) }
    }

    fn lies_in(&self, space: Space, address: Value) -> Result<Value> {
        let within = |start, bytes: Value| self.icmp(IntCC::UnsignedLessThan, self.isub(address, start), bytes);
        let any = |tests: Vec<Value>| tests.into_iter().fold(within(address, self.word(0)), |a, b| self.bor(a, b));
        let of_block = |offset| self.field(I64, self.context, offset);
        Ok(match space {
            Space::Shared => within(self.shared_start(), self.word(SHARED_WINDOW.into())),
            Space::Local => {
                within(of_block(offset_of!(Context, stacks.start)), of_block(offset_of!(Context, stacks.bytes)))
            }
            Space::Const => {
                let constants = self.program.image.module.variables().filter(|variable| variable.space == Space::Const);
                let ranges = constants.filter_map(|variable| self.program.image.placed(&variable.name));
                any(ranges.map(|range| within(self.word(range.start), self.word(range.end - range.start))).collect())
            }
            Space::Global => {
                let others = [Space::Shared, Space::Local, Space::Const].map(|other| self.lies_in(other, address));
                self.bxor(any(others.into_iter().collect::<Result<_>>()?), 1)
            }
            Space::Param | Space::Reg => return Err(unsupported()),
        })
    }
}
