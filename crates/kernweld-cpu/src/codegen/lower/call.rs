//! Calls. One that suspends returns at once to the kernel's loop, and is made again when its thread resumes.

use super::control::stack_start;
use super::operand::value_type;
use super::{Lower, Op, Result};
use crate::codegen::effects::Call;
use crate::codegen::emit::integer;
use crate::codegen::frame::RESUME;
use crate::codegen::program::Routine;
use crate::helpers::checks;
use crate::helpers::services::{self, Mishap};
use crate::run::abi::Context;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use kernweld_ptx::{Operand, Space, Type, Variable};
use std::mem::offset_of;

/// Larger copies are left to `memcpy`.
const LARGEST_INLINE_COPY: u64 = 128;

fn parts<'a>(op: &Op<'a>) -> Result<Call<'a>> {
    op.has("uni");
    Call::of(op.source).ok_or_else(|| "has no callee".into())
}

impl Lower<'_> {
    /// A call that cannot suspend.
    pub fn call(&self, op: &Op) -> Result {
        let call = parts(op)?;
        match call.name() {
            Some(name) if self.program.calls.targets(op.source).is_empty() => self.call_external(name, &call),
            _ => self.pass_arguments(op).and_then(|()| self.enter_callee(op)),
        }
    }

    fn call_external(&self, name: &str, call: &Call) -> Result {
        let external = services::external(name).filter(|&(_, arguments)| arguments == call.arguments.len());
        let (function, _) = external.ok_or_else(|| format!("calls {name}, which the module does not define"))?;
        let read = |argument| match self.in_memory(argument)? {
            Some((address, bytes @ (4 | 8))) => Ok(self.load(integer(8 * bytes as u32), address, 0)),
            _ => self.read(argument, Type::U64),
        };
        let checked = checks::external(name).filter(|_| self.program.sites.is_some());
        let arguments = checked.map(|_| Ok(self.context)).into_iter().chain(call.arguments.iter().map(read));
        let result = self.helper(checked.unwrap_or(function), &arguments.collect::<Result<Vec<_>>>()?);
        call.returns.iter().try_for_each(|to| match self.in_memory(to)? {
            Some((address, bytes @ (4 | 8))) => {
                self.store(self.resize(integer(8 * bytes as u32), result, false), address, 0);
                Ok(())
            }
            _ => self.write(to, Type::U64, result),
        })
    }

    /// The address and size of an operand that is a `.param` variable.
    fn in_memory(&self, operand: &Operand) -> Result<Option<(Value, u64)>> {
        let Operand::Symbol(symbol, _) = operand else { return Ok(None) };
        let (variable, address) = self.locate(symbol)?;
        Ok(variable.filter(|variable| variable.space == Space::Param).map(|variable| (address, variable.bytes())))
    }

    fn callee_frame(&self) -> Value {
        self.iadd(self.frame, i64::from(self.routine.frame.bytes))
    }

    /// Emits `each` for every function that the call may reach, and picks among them when it runs.
    fn for_callee(&self, op: &Op, each: impl Fn(&Routine) -> Result) -> Result {
        let (call, targets) = (parts(op)?, self.program.calls.targets(op.source));
        if call.name().is_some() {
            return each(&self.program.routines[targets[0]]);
        }
        // Read now what `each` reads, so that no value is first made on a path that others do not take.
        let pointer = self.read(call.callee, Type::U64)?;
        self.fetch(call.arguments);
        let done = self.block();
        for callee in targets.into_iter().map(|index| &self.program.routines[index]) {
            let (found, next) = (self.block(), self.block());
            let address = self.program.image.address(&callee.function.name).expect("functions have addresses");
            self.branch(self.icmp(IntCC::Equal, pointer, self.word(address)), found, next);
            self.start(found);
            each(callee)?;
            self.jump(done, &[]);
            self.start(next);
        }
        self.fail(Mishap::WildCall, op.line());
        self.start(done);
        Ok(())
    }

    pub fn pass_arguments(&self, op: &Op) -> Result {
        let (call, frame) = (parts(op)?, self.callee_frame());
        self.for_callee(op, |callee| {
            if call.arguments.len() != callee.function.params.len()
                || call.returns.len() != callee.function.returns.len()
            {
                return Err(format!("does not match the declaration of {}", callee.function.name));
            }
            self.check_stack(callee, op.line());
            self.set_field(self.constant(I32, 0u32), frame, RESUME as usize);
            for ((argument, param), &offset) in
                call.arguments.iter().zip(&callee.function.params).zip(&callee.frame.params)
            {
                let to = self.iadd(frame, i64::from(offset));
                match self.in_memory(argument)? {
                    Some((from, bytes)) => self.copy(to, from, bytes.min(param.bytes())),
                    None => self.store(self.read(argument, scalar(param))?, to, 0),
                }
            }
            Ok(())
        })
    }

    fn check_stack(&self, callee: &Routine, line: u64) {
        let used = self.isub(self.callee_frame(), stack_start(self, self.program, self.context, self.thread));
        let is_full =
            self.icmp(IntCC::UnsignedGreaterThan, used, i64::from(self.program.stack_bytes - callee.frame.bytes));
        let native = self.with(|at| at.ins().get_stack_pointer(I64));
        let limit = self.field(I64, self.context, offset_of!(Context, native_stack_limit));
        self.fail_if(self.bor(is_full, self.icmp(IntCC::UnsignedLessThan, native, limit)), Mishap::StackOverflow, line);
    }

    /// Starts or resumes the callee, and takes its results once it has returned.
    pub fn enter_callee(&self, op: &Op) -> Result {
        let (call, frame) = (parts(op)?, self.callee_frame());
        self.for_callee(op, |callee| {
            let suspended = self.with(|at| {
                let call = at.ins().call(self.callees[&callee.index], &[self.context, self.thread, frame]);
                at.func.dfg.first_result(call)
            });
            if callee.traits.suspends {
                let returned = self.block();
                self.branch(suspended, self.leave, returned);
                self.start(returned);
            }
            Ok(())
        })?;
        // Results come first in a frame, so they lie alike for every function that the call may reach.
        let callees = self.program.calls.targets(op.source).into_iter().map(|index| &self.program.routines[index]);
        let widest = callees.max_by_key(|callee| callee.function.returns.iter().map(Variable::bytes).sum::<u64>());
        let Some(callee) = widest else { return Ok(()) };
        for ((to, result), &offset) in call.returns.iter().zip(&callee.function.returns).zip(&callee.frame.returns) {
            let from = self.iadd(frame, i64::from(offset));
            match self.in_memory(to)? {
                Some((to, bytes)) => self.copy(to, from, bytes.min(result.bytes())),
                None => self.write(to, scalar(result), self.load(value_type(scalar(result)), from, 0))?,
            }
        }
        Ok(())
    }

    fn copy(&self, to: Value, from: Value, bytes: u64) {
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

/// The type in which a register passes to or from a variable.
fn scalar(variable: &Variable) -> Type {
    match variable.bytes() {
        bytes if bytes == u64::from(variable.ty.bytes()) => variable.ty,
        ..4 => Type::B16,
        4..8 => Type::B32,
        _ => Type::B64,
    }
}
