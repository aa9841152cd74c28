//! Instructions at which a thread waits. Each begins by leaving a request in its `Thread`, and finishes by reading the answer.

use super::native::Words;
use super::{Lower, Result, unsupported};
use crate::helpers::checks;
use crate::run::abi::{Collective, Stop, Thread};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Block, Value};
use kernweld_ir::program::ProgramOp;
use kernweld_ir::{Barrier, Company, Instruction, Native, NativeOp, Op, Shuffle, Vote};
use kernweld_ptx::Type;
use std::mem::offset_of;

impl Lower<'_> {
    /// Ends the current block. The instruction finishes in `next`.
    pub fn begin(&self, instruction: &Instruction, next: Block) -> Result {
        let x = |at: usize| self.bits(instruction.operands[at]);
        match instruction.op {
            Op::Program(ProgramOp::Call(index)) => {
                self.pass_arguments(instruction, &self.routine.function.calls[index as usize]);
                self.jump(next, &[]);
            }
            Op::Program(ProgramOp::Sleep) => {
                self.offer(x(0));
                self.stop(Stop::Sleep);
            }
            Op::Barrier(kind, company) => self.begin_barrier(instruction, kind, company),
            Op::WarpSync => self.collect(Collective::Ballot, self.word(0), x(0)),
            Op::Vote(_) => self.collect(Collective::Ballot, x(0), x(1)),
            Op::Shuffle(mode) => {
                self.aim_shuffle(mode, x(1), x(2));
                self.collect(Collective::Shuffle, x(0), x(3));
            }
            Op::ActiveLanes => {
                self.offer(self.word(0));
                self.converge(Collective::Ballot);
            }
            Op::Native(ref native) => self.with_words(instruction, native, |op| self.begin_native(op))?,
            _ => return Err(unsupported()),
        }
        Ok(())
    }

    fn offer(&self, value: Value) {
        self.set_field(self.resize(I64, value, false), self.thread, offset_of!(Thread, value));
    }

    /// Asks for a collective of some lanes, and gives it a value.
    pub fn collect(&self, collective: Collective, value: Value, lanes: Value) {
        self.offer(value);
        self.request(Stop::Collective, collective, lanes);
    }

    /// Asks for a collective of whichever lanes get here. Its number grows along a function, and is less in a callee, from
    /// which lanes have yet to return.
    pub fn converge(&self, collective: Collective) {
        let instructions = self.with(|at| at.func.dfg.num_insts()) as u32;
        let site = (!(self.routine.index as u32) << 22).wrapping_add(instructions);
        self.request(Stop::Converge, collective, self.number32(site));
    }

    fn begin_barrier(&self, barrier: &Instruction, kind: Barrier, company: Company) {
        let mut operands: Vec<_> = barrier.operands.iter().map(|&operand| self.bits(operand)).collect();
        operands.pop_if(|_| kind.reduces()).into_iter().for_each(|vote| self.offer(vote));
        let (number, count) = (operands[0], operands.get(1).copied());
        // The whole block must come to this very instruction.
        if let Some(sites) = self.program.sites.as_ref().filter(|_| count.is_none() && company == Company::Together) {
            let site = self.program.add_site(sites, self.origin.get(), None, 1);
            self.helper(checks::barrier as _, &[self.context, self.thread, self.word(site.into())]);
        }
        let why = match kind {
            Barrier::Sync if self.known(number) == Some(0) && count.is_none() => return self.stop(Stop::SyncAll),
            Barrier::Sync => Stop::Barrier,
            Barrier::Arrive => Stop::Arrive,
            Barrier::Count | Barrier::All | Barrier::Any => Stop::Reduce,
        };
        self.set_field(count.unwrap_or_else(|| self.number32(0)), self.thread, offset_of!(Thread, detail));
        self.request(why, Collective::default(), number);
    }

    fn begin_native(&self, op: &Words) -> Result {
        use Collective::*;
        let collective = match op.op {
            NativeOp::Mma => return self.begin_product(op),
            NativeOp::Match => op.require(&[("any", Match), ("all", Match)])?,
            NativeOp::Redux => {
                let is_signed = op.integer_type()?.is_signed();
                let (min, max) = if is_signed { (MinSigned, MaxSigned) } else { (MinUnsigned, MaxUnsigned) };
                op.require(&[("add", Add), ("and", And), ("or", Or), ("xor", Xor), ("min", min), ("max", max)])?
            }
            _ => return Err(unsupported()),
        };
        op.require(&[("sync", ())])?;
        self.collect(collective, self.source(op, 1, op.ty()?)?, self.source(op, 2, Type::B32)?);
        Ok(())
    }

    fn aim_shuffle(&self, mode: Shuffle, amount: Value, control: Value) {
        let (lane, amount, segment) = (self.lane(), self.band(amount, 31), self.band(self.ushr(control, 8), 31));
        let (first, inside) = (self.band(lane, segment), self.bxor(segment, 31));
        let bound = self.bor(first, self.band(control, inside));
        let (source, condition) = match mode {
            Shuffle::Up => (self.isub(lane, amount), IntCC::SignedGreaterThanOrEqual),
            Shuffle::Down => (self.iadd(lane, amount), IntCC::SignedLessThanOrEqual),
            Shuffle::Butterfly => (self.bxor(lane, amount), IntCC::SignedLessThanOrEqual),
            Shuffle::Index => (self.bor(first, self.band(amount, inside)), IntCC::SignedLessThanOrEqual),
        };
        let in_range = self.icmp(condition, source, bound);
        self.set_field(self.select(in_range, source, lane), self.thread, offset_of!(Thread, detail));
        self.set_field(in_range, self.thread, offset_of!(Thread, in_range));
    }

    pub fn finish(&self, instruction: &Instruction) -> Result {
        let result = || self.field(I32, self.thread, offset_of!(Thread, result));
        let group = || self.field(I32, self.thread, offset_of!(Thread, group));
        let (all, any) = (|| self.icmp(IntCC::Equal, result(), group()), || self.icmp(IntCC::NotEqual, result(), 0));
        let values = match instruction.op {
            Op::Program(ProgramOp::Call(index)) => {
                self.enter_callee(&self.routine.function.calls[index as usize]);
                Vec::new()
            }
            Op::Native(ref native @ Native { op: NativeOp::Mma, .. }) => {
                return self.with_words(instruction, native, |op| self.finish_product(op));
            }
            _ if instruction.results.is_empty() => Vec::new(),
            Op::Shuffle(_) => vec![result(), self.field(I8, self.thread, offset_of!(Thread, in_range))],
            Op::ActiveLanes => vec![group()],
            Op::Vote(Vote::All) | Op::Barrier(Barrier::All, _) => vec![all()],
            Op::Vote(Vote::Any) | Op::Barrier(Barrier::Any, _) => vec![any()],
            Op::Vote(Vote::Same) => vec![self.bor(all(), self.not(any()))],
            Op::Native(Native { op: NativeOp::Match, ref modifiers, .. }) if modifiers.contains("all") => {
                vec![self.select(all(), group(), self.number32(0)), all()]
            }
            _ => vec![result()],
        };
        if instruction.results.len() > values.len() {
            return Err("has a destination that is not supported".into());
        }
        instruction.results.iter().zip(values).for_each(|(&ours, value)| self.define(ours, value));
        Ok(())
    }
}
