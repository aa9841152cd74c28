//! Reading and writing operands.
//!
//! A GPU's `f32` arithmetic makes one NaN, whatever went in. Ours is put right lazily: a result stays *raw* while it only
//! feeds more arithmetic, and is fixed when its bits could be seen.

use super::{Lower, Op, Result};
use crate::codegen::effects;
use crate::codegen::emit::integer;
use crate::codegen::frame::SLOT_BYTES;
use crate::image::{Literal, literal_bits};
use cranelift_codegen::ir::types::{F32, F64, I8, I64};
use cranelift_codegen::ir::{self, Value};
use kernweld_ptx::{Body, Operand, Reg, Space, Type};

const GPU_NAN: u32 = 0x7fff_ffff;

/// The type of the values that stand for a PTX type. A predicate is a byte that is 0 or 1.
pub fn value_type(ty: Type) -> ir::Type {
    match ty {
        Type::F32 => F32,
        Type::F64 => F64,
        _ => integer(ty.bits().min(64)),
    }
}

#[derive(Clone, Copy)]
struct Known {
    block: u32,
    value: Value,
    is_raw: bool,
}

/// The registers' values in the current block.
pub struct Registers {
    types: Vec<ir::Type>,
    known: Vec<Option<Known>>,
    block: u32,
}

impl Registers {
    pub fn new(body: &Body) -> Registers {
        let mut types: Vec<_> = body.registers.iter().map(|&ty| value_type(ty)).chain([I8]).collect();
        // Newer compilers declare every register as plain bits. Those that get floats are best held as floats.
        for instruction in body.instructions().filter(|instruction| instruction.opcode != "set") {
            let Some(ty @ (Type::F32 | Type::F64)) = instruction.ty() else { continue };
            effects::each_register(effects::sides(instruction).0, |Reg(index)| {
                if types[index as usize].bits() == ty.bits() {
                    types[index as usize] = value_type(ty);
                }
            });
        }
        Registers { known: vec![None; types.len()], types, block: 0 }
    }

    pub fn enter(&mut self, carried: &[Reg], values: &[Value]) {
        self.block += 1;
        carried.iter().zip(values).for_each(|(&register, &value)| self.set(register, value, false));
    }

    fn set(&mut self, register: Reg, value: Value, is_raw: bool) {
        self.known[register.0 as usize] = Some(Known { block: self.block, value, is_raw });
    }

    fn get(&self, register: Reg) -> Option<Known> {
        self.known[register.0 as usize].filter(|known| known.block == self.block)
    }
}

impl Lower<'_> {
    pub fn held_as(&self, register: Reg) -> ir::Type {
        self.registers.borrow().types[register.0 as usize]
    }

    /// Where in the frame a register lies while its thread is suspended.
    pub fn slot(&self, register: Reg) -> Option<usize> {
        self.routine.liveness.slot[register.0 as usize]
            .map(|slot| (self.routine.frame.first_slot + slot * SLOT_BYTES) as usize)
    }

    /// A register's value, as the type in which it is held.
    pub fn held(&self, register: Reg) -> Value {
        let (known, ty) = (self.registers.borrow().get(register), self.held_as(register));
        let value = match (known, self.slot(register)) {
            (Some(Known { value, is_raw: false, .. }), _) => return value,
            (Some(Known { value, .. }), _) => self.fix_nan(value),
            (None, Some(slot)) => self.field(ty, self.frame, slot),
            (None, None) => self.constant(ty, 0u32),
        };
        self.registers.borrow_mut().set(register, value, false);
        value
    }

    /// Brings the operands' registers into values now, and not where they are first read.
    pub fn fetch(&self, operands: &[Operand]) {
        effects::each_register(operands, |register| _ = self.held(register));
    }

    pub fn hold(&self, register: Reg, value: Value) {
        self.registers.borrow_mut().set(register, value, false);
    }

    pub fn fix_nan(&self, value: Value) -> Value {
        self.select(self.is_nan(value), self.constant(F32, GPU_NAN), value)
    }

    pub fn read(&self, operand: &Operand, ty: Type) -> Result<Value> {
        let literal = |literal| self.constant(value_type(ty), literal_bits(literal, ty));
        let value = match *operand {
            Operand::Reg(register) => self.held(register),
            Operand::Not(register) => self.bxor(self.held(register), 1),
            Operand::Int(value) => literal(Literal::Int(value)),
            Operand::F32(bits) => literal(Literal::F32(bits)),
            Operand::F64(bits) => literal(Literal::F64(bits)),
            Operand::Special(ref name) => self.special(name)?,
            Operand::Symbol(ref symbol, offset) => match self.locate(symbol)? {
                (Some(variable), address) if variable.space == Space::Reg => {
                    self.load(value_type(variable.ty), address, 0)
                }
                (Some(variable), _) if variable.space != Space::Shared && ty.bits() < 64 => {
                    return Err("needs a short address, which only shared memory has here".into());
                }
                (_, address) => self.iadd(address, offset),
            },
            Operand::Vector(ref parts) => return self.pack(parts, ty),
            _ => return Err("has an operand that is not supported".into()),
        };
        Ok(self.resize(value_type(ty), value, ty.is_signed()))
    }

    /// Like `read`, for arithmetic, to which one NaN is as good as another.
    pub fn read_raw(&self, operand: &Operand, ty: Type) -> Result<Value> {
        let known = if let Operand::Reg(register) = *operand { self.registers.borrow().get(register) } else { None };
        match known {
            Some(Known { value, is_raw: true, .. }) if ty == Type::F32 => Ok(value),
            _ => self.read(operand, ty),
        }
    }

    pub fn write(&self, operand: &Operand, ty: Type, value: Value) -> Result {
        match *operand {
            Operand::Sink => {}
            Operand::Reg(register) => self.hold(register, self.resize(self.held_as(register), value, ty.is_signed())),
            Operand::Symbol(ref symbol, _) => match self.locate(symbol)? {
                (Some(variable), address) if variable.space == Space::Reg => {
                    self.store(self.resize(value_type(variable.ty), value, ty.is_signed()), address, 0);
                }
                _ => return Err("writes to something that is not a register".into()),
            },
            Operand::Vector(ref parts) => return self.unpack(parts, ty, value),
            _ => return Err("has a destination that is not supported".into()),
        }
        Ok(())
    }

    /// Writes the result of arithmetic.
    pub fn write_raw(&self, operand: &Operand, ty: Type, value: Value) -> Result {
        match *operand {
            _ if ty != Type::F32 => return self.write(operand, ty, value),
            Operand::Reg(register) if self.held_as(register) == F32 => {
                self.registers.borrow_mut().set(register, value, true)
            }
            _ => return self.write(operand, ty, self.fix_nan(value)),
        }
        Ok(())
    }

    pub fn source(&self, op: &Op, index: usize, ty: Type) -> Result<Value> {
        self.read(op.operand(index)?, ty)
    }

    /// The first `N` operands after the destination.
    pub fn sources<const N: usize>(&self, op: &Op, ty: Type) -> Result<[Value; N]> {
        let mut values = [self.context; N];
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.source(op, index + 1, ty)?;
        }
        Ok(values)
    }

    pub fn result(&self, op: &Op, ty: Type, value: Value) -> Result {
        self.write(op.operand(0)?, ty, value)
    }

    /// Writes `d` or `d|p`.
    pub fn result_pair(&self, op: &Op, ty: Type, value: Value, predicate: Value) -> Result {
        let Operand::Pair(pair) = op.operand(0)? else { return self.result(op, ty, value) };
        self.write(&pair[0], ty, value)?;
        self.write(&pair[1], Type::Pred, predicate)
    }

    fn pack(&self, parts: &[Operand], ty: Type) -> Result<Value> {
        let (part_type, mut whole) = (part_type(parts, ty)?, self.word(0));
        for (index, part) in (0..).zip(parts) {
            let part = self.resize(I64, self.read(part, part_type)?, false);
            whole = self.bor(whole, self.ishl(part, index * i64::from(part_type.bits())));
        }
        Ok(self.resize(value_type(ty), whole, false))
    }

    fn unpack(&self, parts: &[Operand], ty: Type, whole: Value) -> Result {
        let (part_type, whole) = (part_type(parts, ty)?, self.cast(integer(ty.bits()), whole));
        (0..).zip(parts).try_for_each(|(index, part)| {
            let shifted = self.ushr(whole, index * i64::from(part_type.bits()));
            self.write(part, part_type, self.resize(value_type(part_type), shifted, false))
        })
    }

    pub fn mov(&self, op: &Op) -> Result {
        let ty = op.ty()?;
        let sources = self.elements(op, 1)?.iter().map(|source| self.read(source, ty)).collect::<Result<Vec<_>>>()?;
        self.elements(op, 0)?.iter().zip(sources).try_for_each(|(to, value)| self.write(to, ty, value))
    }

    /// An operand's elements under `.v2`, `.v4` or `.v8`; otherwise the operand itself.
    pub fn elements<'o>(&self, op: &Op<'o>, index: usize) -> Result<&'o [Operand]> {
        match (op.pick(&[("v2", 2), ("v4", 4), ("v8", 8)]), op.operand(index)?) {
            (None, operand) => Ok(std::slice::from_ref(operand)),
            (Some(lanes), Operand::Vector(parts)) if parts.len() == lanes => Ok(parts),
            _ => Err("needs a vector of its own width".into()),
        }
    }
}

fn part_type(parts: &[Operand], whole: Type) -> Result<Type> {
    let fits = |part: &Type| part.bits() as usize * parts.len() == whole.bits() as usize;
    [Type::B8, Type::B16, Type::B32, Type::B64]
        .into_iter()
        .find(fits)
        .ok_or_else(|| "has a vector of the wrong size".into())
}
