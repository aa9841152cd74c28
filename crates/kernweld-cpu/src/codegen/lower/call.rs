//! Calls. One that suspends returns at once to the kernel's loop, and is made again when its thread resumes.

use super::control::stack_start;
use super::{Lower, Result};
use crate::codegen::emit::integer;
use crate::codegen::frame::{CALLEE, RESUME};
use crate::codegen::program::Routine;
use crate::helpers::checks;
use crate::helpers::services::{self, Mishap};
use crate::run::abi::Context;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use kernweld_ir::Instruction;
use kernweld_ir::program::Call;
use std::mem::offset_of;

/// Larger copies are left to `memcpy`.
const LARGEST_INLINE_COPY: u64 = 128;

impl Lower<'_> {
    /// One of the driver's functions.
    pub fn call_external(&self, call: &Instruction, name: &str) -> Result {
        let external = services::external(name).filter(|&(_, arguments)| arguments == call.operands.len());
        let (function, _) = external.ok_or_else(|| format!("calls {name}, which the module does not define"))?;
        let checked = checks::external(name).filter(|_| self.program.sites.is_some());
        let arguments = checked.map(|_| self.context).into_iter().chain(call.operands.iter().map(|&it| self.bits(it)));
        let value = self.helper(checked.unwrap_or(function), &arguments.collect::<Vec<_>>());
        call.results.iter().for_each(|&result| self.define(result, value));
        Ok(())
    }

    fn callee_frame(&self) -> Value {
        self.iadd(self.frame, i64::from(self.routine.frame.bytes))
    }

    /// Emits `each` for every function that the call may reach. With a pointer, it picks among them when it runs.
    fn for_callee(&self, call: &Call, pointer: Option<Value>, each: impl Fn(&Routine)) {
        let callees = call.callees.iter().map(|&index| &self.program.routines[index]);
        let Some(pointer) = pointer else { return callees.for_each(each) };
        let done = self.block();
        for callee in callees {
            let (found, next) = (self.block(), self.block());
            let address = self.program.image.address(&callee.function.code.header.name);
            self.branch(
                self.icmp(IntCC::Equal, pointer, address.expect("functions have addresses") as i64),
                found,
                next,
            );
            self.start(found);
            each(callee);
            self.jump(done, &[]);
            self.start(next);
        }
        self.fail(Mishap::WildCall);
        self.start(done);
    }

    pub fn pass_arguments(&self, instruction: &Instruction, call: &Call) {
        let (frame, pointer) = (self.callee_frame(), instruction.operands.first().map(|&it| self.bits(it)));
        self.for_callee(call, pointer, |callee| {
            self.check_stack(callee);
            self.set_field(self.number32(0), frame, RESUME);
            pointer.into_iter().for_each(|pointer| self.set_field(self.resize(I32, pointer, false), frame, CALLEE));
            for (&argument, &parameter) in call.arguments.iter().zip(&callee.function.parameters) {
                self.copy(self.in_callee(parameter), self.locate_own(argument), [argument, parameter]);
            }
        });
    }

    fn in_callee(&self, symbol: usize) -> Value {
        self.iadd(self.callee_frame(), i64::from(self.program.layout.offsets[symbol]))
    }

    fn check_stack(&self, callee: &Routine) {
        let used = self.isub(self.callee_frame(), stack_start(self, self.program, self.context, self.thread));
        let is_full =
            self.icmp(IntCC::UnsignedGreaterThan, used, i64::from(self.program.stack_bytes - callee.frame.bytes));
        let native = self.with(|at| at.ins().get_stack_pointer(I64));
        let limit = self.field(I64, self.context, offset_of!(Context, native_stack_limit));
        self.fail_if(self.bor(is_full, self.icmp(IntCC::UnsignedLessThan, native, limit)), Mishap::StackOverflow);
    }

    /// Starts or resumes the callee, and takes its results once it has returned.
    pub fn enter_callee(&self, call: &Call) {
        let frame = self.callee_frame();
        self.for_callee(call, call.is_indirect.then(|| self.field(I32, frame, CALLEE)), |callee| {
            let suspended = self.with(|at| {
                let call = at.ins().call(self.callees[&callee.index], &[self.context, self.thread, frame]);
                at.func.dfg.first_result(call)
            });
            if callee.suspends {
                let returned = self.block();
                self.branch(suspended, self.leave, returned);
                self.start(returned);
            }
            for (&taken, &result) in call.results.iter().zip(&callee.function.results) {
                self.copy(self.locate_own(taken), self.in_callee(result), [taken, result]);
            }
        });
    }

    /// Copies as much as the smaller of two symbols holds.
    fn copy(&self, to: Value, from: Value, symbols: [usize; 2]) {
        let [first, second] = symbols.map(|symbol| self.program.source.symbols[symbol].bytes);
        let bytes = first.min(second);
        if bytes > LARGEST_INLINE_COPY {
            self.helper(libc::memcpy as _, &[to, from, self.word(bytes)]);
            return;
        }
        let mut done = 0;
        while done < bytes {
            let piece = 1 << (bytes - done).min(8).ilog2();
            self.store(self.load(integer(8 * piece), from, done as i32), to, done as i32);
            done += u64::from(piece);
        }
    }
}
