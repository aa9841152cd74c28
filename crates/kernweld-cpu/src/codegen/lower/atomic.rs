//! Atomics and fences. Every global atomic is sequentially consistent, which is as strong as any that PTX can ask for.

use super::float::Style;
use super::{Lower, Result, unsupported};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Value};
use kernweld_check::Access as Kind;
use kernweld_ir::{Access, Atomic, Instruction, Number, Scope, Space};

#[derive(Clone, Copy)]
pub enum Update {
    Native(AtomicRmwOp),
    FloatAdd,
    Increment,
    Decrement,
    CompareAndSwap,
}

impl Update {
    pub fn of(kind: Atomic, number: Number) -> Result<Update> {
        use {AtomicRmwOp::*, Update::*};
        Ok(match kind {
            Atomic::Exchange => Native(Xchg),
            Atomic::CompareExchange => CompareAndSwap,
            Atomic::Add if number.is_float() => FloatAdd,
            _ if number.is_float() => return Err(unsupported()),
            Atomic::Add => Native(Add),
            Atomic::And => Native(And),
            Atomic::Or => Native(Or),
            Atomic::Xor => Native(Xor),
            Atomic::Min => Native(if number.is_signed() { Smin } else { Umin }),
            Atomic::Max => Native(if number.is_signed() { Smax } else { Umax }),
            Atomic::Increment => Increment,
            Atomic::Decrement => Decrement,
        })
    }
}

impl Lower<'_> {
    pub fn atomic(&self, atomic: &Instruction, kind: Atomic, number: Number, access: Access) -> Result {
        let update = Update::of(kind, number)?;
        let mut operands: Vec<_> = atomic.operands[1..].iter().map(|&operand| self.bits(operand)).collect();
        let replacement = operands.pop_if(|_| kind == Atomic::CompareExchange);
        let base = self.address(atomic, access.space, Kind::Update, None);
        // One worker runs a whole block, so nothing else can touch its shared memory.
        let (is_private, flags) = (access.space == Space::Shared, MemFlagsData::new());
        for (index, (operand, offset)) in operands.into_iter().zip(self.offsets(atomic)).enumerate() {
            let (address, bits) = (self.iadd(base, i64::from(offset)), self.type_of(operand));
            let updated = |old| match replacement {
                Some(new) => self.select(self.icmp(IntCC::Equal, old, operand), new, old),
                None => self.updated(update, number, is_private, old, operand),
            };
            let old = match (update, replacement) {
                _ if is_private => {
                    let old = self.load(bits, address, 0);
                    self.store(updated(old), address, 0);
                    old
                }
                (Update::Native(op), _) => self.with(|at| at.ins().atomic_rmw(bits, flags, op, address, operand)),
                (_, Some(new)) => self.with(|at| at.ins().atomic_cas(flags, address, operand, new)),
                _ => {
                    let (again, done) = (self.block(), self.block());
                    self.jump(again, &[]);
                    self.start(again);
                    let old = self.load(bits, address, 0);
                    let new = updated(old);
                    let seen = self.with(|at| at.ins().atomic_cas(flags, address, old, new));
                    self.branch(self.icmp(IntCC::Equal, seen, old), done, again);
                    self.start(done);
                    old
                }
            };
            atomic.results.get(index).into_iter().for_each(|&result| self.define(result, old));
        }
        Ok(())
    }

    fn updated(&self, update: Update, number: Number, is_shared: bool, old: Value, operand: Value) -> Value {
        match update {
            Update::Native(AtomicRmwOp::Add) => self.iadd(old, operand),
            Update::Native(AtomicRmwOp::And) => self.band(old, operand),
            Update::Native(AtomicRmwOp::Or) => self.bor(old, operand),
            Update::Native(AtomicRmwOp::Xor) => self.bxor(old, operand),
            Update::Native(AtomicRmwOp::Smin) => self.smin(old, operand),
            Update::Native(AtomicRmwOp::Smax) => self.smax(old, operand),
            Update::Native(AtomicRmwOp::Umin) => self.umin(old, operand),
            Update::Native(AtomicRmwOp::Umax) => self.umax(old, operand),
            Update::Native(_) | Update::CompareAndSwap => operand,
            Update::Increment => {
                self.select(self.icmp(IntCC::UnsignedGreaterThanOrEqual, old, operand), 0, self.iadd(old, 1))
            }
            Update::Decrement => {
                let wraps =
                    self.bor(self.icmp(IntCC::Equal, old, 0), self.icmp(IntCC::UnsignedGreaterThan, old, operand));
                self.select(wraps, operand, self.isub(old, 1))
            }
            Update::FloatAdd => {
                let style = Style { flushes: number == Number::F32 && !is_shared, ..Style::plain(number) };
                let sum = self.each_lane(style, &[old, operand], |x| self.fadd(x[0], x[1]));
                self.cast(self.type_of(old), if number == Number::F32 { self.fix_nan(sum) } else { sum })
            }
        }
    }

    pub fn fence(&self, scope: Scope) {
        if scope != Scope::Block {
            self.with(|at| at.ins().fence());
        }
    }
}
