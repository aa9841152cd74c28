//! Instructions at which a thread waits. Each begins by leaving a request in its `Thread`, and finishes by reading the answer.

use super::{Lower, Op, Result, unsupported};
use crate::helpers::checks;
use crate::run::abi::{Collective, Stop, Thread};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Block, Value};
use kernweld_ptx::Type;
use std::mem::offset_of;

impl Lower<'_> {
    /// Ends the current block. The instruction finishes in `next`.
    pub fn begin(&self, op: &Op, next: Block) -> Result {
        match op.opcode() {
            "call" => self.pass_arguments(op).map(|()| self.jump(next, &[])),
            "mma" => self.begin_product(op),
            "nanosleep" => {
                self.offer(self.source(op, 0, op.ty()?)?);
                self.stop(Stop::Sleep);
                Ok(())
            }
            "bar" | "barrier" if !op.has("warp") => self.begin_barrier(op),
            _ => self.begin_collective(op),
        }
    }

    pub fn offer(&self, value: Value) {
        self.set_field(self.resize(I64, value, false), self.thread, offset_of!(Thread, value));
    }

    fn begin_barrier(&self, op: &Op) -> Result {
        op.accept(|word| matches!(word, "cta" | "aligned"));
        let why = op.require(&[("sync", Stop::Barrier), ("red", Stop::Reduce), ("arrive", Stop::Arrive)])?;
        let mut operands = &op.source.operands[..];
        if op.has("red") {
            op.ty().and(op.require(&[("popc", ()), ("and", ()), ("or", ())]))?;
            let [_, rest @ .., predicate] = operands else { return Err(unsupported()) };
            self.offer(self.read(predicate, Type::Pred)?);
            operands = rest;
        }
        let number = self.read(operands.first().ok_or_else(unsupported)?, Type::U32)?;
        let count = operands.get(1).map(|count| self.read(count, Type::U32)).transpose()?;
        // `bar` is always aligned: the whole block must come to this very instruction.
        if let Some(sites) = &self.program.sites
            && count.is_none()
            && (op.opcode() == "bar" || op.has("aligned"))
        {
            self.helper(
                checks::barrier as _,
                &[self.context, self.thread, self.word(sites.add(op.source, None).into())],
            );
        }
        if (why, self.known(number), count) == (Stop::Barrier, Some(0), None) {
            self.stop(Stop::SyncAll);
        } else {
            self.set_field(count.unwrap_or_else(|| self.constant(I32, 0u32)), self.thread, offset_of!(Thread, detail));
            self.request(why, Collective::default(), number);
        }
        Ok(())
    }

    fn begin_collective(&self, op: &Op) -> Result {
        use Collective::*;
        let collective = match op.opcode() {
            "shfl" => self.aim_shuffle(op).map(|()| Shuffle)?,
            "vote" => op.require(&[("all", Ballot), ("any", Ballot), ("uni", Ballot), ("ballot", Ballot)])?,
            "match" => op.require(&[("any", Match), ("all", Match)])?,
            "redux" if op.ty()?.is_float() => return Err(unsupported()),
            "redux" => {
                let (min, max) = if op.ty()?.is_signed() { (MinSigned, MaxSigned) } else { (MinUnsigned, MaxUnsigned) };
                op.require(&[("add", Add), ("and", And), ("or", Or), ("xor", Xor), ("min", min), ("max", max)])?
            }
            _ => Ballot,
        };
        self.offer(match op.opcode() {
            "shfl" | "match" | "redux" => self.source(op, 1, op.ty()?)?,
            "vote" => op.ty().and(self.source(op, 1, Type::Pred))?,
            "activemask" => op.ty().map(|_| self.word(0))?,
            _ => self.word(0),
        });
        let (why, key) = match op.source.operands.last().filter(|_| op.has("sync")) {
            Some(mask) => (Stop::Collective, self.read(mask, Type::B32)?),
            None => (Stop::Converge, self.constant(I32, self.site())),
        };
        self.request(why, collective, key);
        Ok(())
    }

    /// A number for the current place. It grows along a function, and is less in a callee, from which lanes have yet to return.
    pub fn site(&self) -> u32 {
        let instructions = self.with(|at| at.func.dfg.num_insts()) as u32;
        (!(self.routine.index as u32) << 22).wrapping_add(instructions)
    }

    fn aim_shuffle(&self, op: &Op) -> Result {
        let (lane, amount, control) =
            (self.lane(), self.band(self.source(op, 2, Type::B32)?, 31), self.source(op, 3, Type::B32)?);
        let segment = self.band(self.ushr(control, 8), 31);
        let (first, inside) = (self.band(lane, segment), self.bxor(segment, 31));
        let bound = self.bor(first, self.band(control, inside));
        let (source, condition) = match op.require(&["up", "down", "bfly", "idx"].map(|mode| (mode, mode)))? {
            "up" => (self.isub(lane, amount), IntCC::SignedGreaterThanOrEqual),
            "down" => (self.iadd(lane, amount), IntCC::SignedLessThanOrEqual),
            "bfly" => (self.bxor(lane, amount), IntCC::SignedLessThanOrEqual),
            _ => (self.bor(first, self.band(amount, inside)), IntCC::SignedLessThanOrEqual),
        };
        let in_range = self.icmp(condition, source, bound);
        self.set_field(self.select(in_range, source, lane), self.thread, offset_of!(Thread, detail));
        self.set_field(in_range, self.thread, offset_of!(Thread, in_range));
        Ok(())
    }

    pub fn finish(&self, op: &Op) -> Result {
        let result = self.field(I32, self.thread, offset_of!(Thread, result));
        let group = self.field(I32, self.thread, offset_of!(Thread, group));
        let (all, any) = (|| self.icmp(IntCC::Equal, result, group), || self.icmp(IntCC::NotEqual, result, 0));
        match op.opcode() {
            "call" => self.enter_callee(op),
            "mma" => self.finish_product(op),
            "shfl" => {
                self.result_pair(op, Type::B32, result, self.field(I8, self.thread, offset_of!(Thread, in_range)))
            }
            "activemask" => self.result(op, Type::B32, group),
            "elect" => {
                let leader = self.popcnt(self.band(self.isub(group, 1), self.bnot(group)));
                self.result_pair(op, Type::B32, leader, self.icmp(IntCC::Equal, leader, self.lane()))
            }
            "match" if op.has("all") => {
                self.result_pair(op, Type::B32, self.select(all(), group, self.constant(I32, 0u32)), all())
            }
            "match" | "redux" => self.result(op, Type::B32, result),
            _ if op.has("ballot") || op.has("popc") => self.result(op, Type::B32, result),
            _ if op.has("all") || op.has("and") => self.result(op, Type::Pred, all()),
            _ if op.has("any") || op.has("or") => self.result(op, Type::Pred, any()),
            _ if op.has("uni") => self.result(op, Type::Pred, self.bor(all(), self.bxor(any(), 1))),
            _ => Ok(()),
        }
    }
}
