//! Atomics and fences. Every global atomic is sequentially consistent, which is as strong as any that PTX can ask for.

use super::float::Style;
use super::operand::value_type;
use super::{Lower, Op, Result};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Value};
use kernweld_check::Access;
use kernweld_ptx::{Space, Type};

#[derive(Clone, Copy)]
enum Update {
    Native(AtomicRmwOp),
    FloatAdd,
    Increment,
    Decrement,
    CompareAndSwap,
}

impl Lower<'_> {
    pub fn atomic(&self, op: &Op) -> Result {
        use {AtomicRmwOp::*, Update::*};
        self.accept_scope(op);
        op.accept(|word| matches!(word, "acquire" | "release" | "acq_rel" | "noftz"));
        let ty = op.ty()?;
        let (min, max) = if ty.is_signed() { (Smin, Smax) } else { (Umin, Umax) };
        let update = match ty.is_float() {
            true => op.require(&[("add", FloatAdd), ("exch", Native(Xchg))])?,
            false => op.require(&[
                ("add", Native(Add)),
                ("and", Native(And)),
                ("or", Native(Or)),
                ("xor", Native(Xor)),
                ("exch", Native(Xchg)),
                ("min", Native(min)),
                ("max", Native(max)),
                ("inc", Increment),
                ("dec", Decrement),
                ("cas", CompareAndSwap),
            ])?,
        };
        let first = usize::from(op.opcode() == "atom");
        let operands = self.elements(op, first + 1)?.iter().map(|operand| self.read(operand, ty));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let replacement = matches!(update, CompareAndSwap).then(|| self.source(op, first + 2, ty)).transpose()?;
        let (base, offset) = self.address(op, first, ty.bytes() * operands.len() as u32, Access::Update, None)?;
        // One worker runs a whole block, so nothing else can touch its shared memory.
        let is_private = self.space(op) == Some(Space::Shared);
        let (bits, flags) = (value_type(ty).as_int(), MemFlagsData::new());
        for (index, operand) in operands.into_iter().enumerate() {
            let address = self.iadd(base, i64::from(offset) + index as i64 * i64::from(ty.bytes()));
            let operand = self.cast(bits, operand);
            let updated = |old| match replacement {
                Some(new) => self.select(self.icmp(IntCC::Equal, old, operand), new, old),
                None => self.updated(update, ty, is_private, old, operand),
            };
            let old = match (update, replacement) {
                _ if is_private => {
                    let old = self.load(bits, address, 0);
                    self.store(updated(old), address, 0);
                    old
                }
                (Native(native), _) => self.with(|at| at.ins().atomic_rmw(bits, flags, native, address, operand)),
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
            if first == 1 {
                self.write(&self.elements(op, 0)?[index], ty, old)?;
            }
        }
        Ok(())
    }

    fn updated(&self, update: Update, ty: Type, is_shared: bool, old: Value, operand: Value) -> Value {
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
                let style = Style { flushes: ty == Type::F32 && !is_shared, ..Style::plain(ty) };
                let sum = self.each_lane(style, &[old, operand], |x| self.fadd(x[0], x[1]));
                self.cast(self.type_of(old), if ty == Type::F32 { self.fix_nan(sum) } else { sum })
            }
        }
    }

    pub fn fence(&self, op: &Op) -> Result {
        if !op.has("cta") {
            self.with(|at| at.ins().fence());
        }
        op.accept_all()
    }
}
