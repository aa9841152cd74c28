//! Our IR to Cranelift's. `Lower::instruction` has a line for each operation, and `native` for each that is kept as PTX.

mod atomic;
mod bits;
mod call;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod memory;
mod native;
mod operand;
mod product;
mod special;
mod straight;
mod sync;

use super::emit::{Emitter, integer};
use super::program::{Program, Routine};
use crate::helpers::services::{self, Mishap};
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{self as clif, AbiParam, FuncRef, Signature, Value};
use cranelift_codegen::isa::CallConv;
use kernweld_ir::program::{Origin, ProgramOp};
use kernweld_ir::{self as ir, Instruction, Op, Sign};
use operand::Known;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
pub use straight::{Run, Straight, straight};

/// Why an instruction cannot be run.
type Result<T = ()> = std::result::Result<T, String>;

/// A kernel takes its context. A device function also takes its thread and frame, and says whether it suspended.
pub fn signature(routine: &Routine, convention: CallConv) -> Signature {
    let mut signature = Signature::new(convention);
    signature.params.resize(if routine.is_kernel() { 1 } else { 3 }, AbiParam::new(I64));
    signature.returns.extend((!routine.is_kernel()).then_some(AbiParam::new(I8)));
    signature
}

pub fn function(
    program: &Program,
    routine: &Routine,
    callees: FxHashMap<usize, FuncRef>,
    function: &mut clif::Function,
) -> Result {
    let emit = Emitter::new(function);
    let (places, leave) = control::prologue(&emit, program, routine);
    Lower { callees, ..Lower::new(emit, program, routine, places, leave) }.body()
}

struct Lower<'a> {
    emit: Emitter<'a>,
    program: &'a Program<'a>,
    routine: &'a Routine<'a>,
    code: &'a ir::Kernel,
    callees: FxHashMap<usize, FuncRef>,
    context: Value,
    thread: Value,
    frame: Value,
    /// Where control goes when the thread stops: to the next thread in a kernel, and to the caller elsewhere.
    leave: clif::Block,
    known: RefCell<Known>,
    /// That of the instruction which is being lowered.
    origin: Cell<Origin>,
}

impl<'a> std::ops::Deref for Lower<'a> {
    type Target = Emitter<'a>;

    fn deref(&self) -> &Emitter<'a> {
        &self.emit
    }
}

impl<'a> Lower<'a> {
    fn new(
        emit: Emitter<'a>,
        program: &'a Program<'a>,
        routine: &'a Routine<'a>,
        [context, thread, frame]: [Value; 3],
        leave: clif::Block,
    ) -> Lower<'a> {
        let (code, (callees, origin)) = (&routine.function.code, Default::default());
        let known = RefCell::new(Known::new(code));
        Lower { emit, program, routine, code, callees, context, thread, frame, leave, known, origin }
    }

    /// Runs `lower` on an instruction, and names that in any error.
    fn at(&self, inst: ir::Inst, lower: impl FnOnce(&'a Instruction) -> Result) -> Result {
        self.origin.set(self.routine.function.origin(inst));
        lower(&self.code[inst]).map_err(|why| self.program.complaint(self.routine, self.origin.get(), why))
    }

    fn line(&self) -> u64 {
        self.origin.get().line.into()
    }

    /// Lowers an instruction that does not pause.
    fn instruction(&self, instruction: &Instruction) -> Result {
        match instruction.op {
            _ if instruction.guard.is_some() => return Err(unsupported()),
            Op::Load(access) => self.load_values(instruction, access),
            Op::Store(access) => self.store_values(instruction, access),
            Op::Atomic(kind, number, access) => self.atomic(instruction, kind, number, access)?,
            Op::Fence(_, scope) => self.fence(scope),
            Op::Native(ref native) => self.with_words(instruction, native, |op| self.native(op))?,
            Op::Call(ref name) => self.call_external(instruction, name)?,
            Op::Program(ProgramOp::Call(index)) => {
                let call = &self.routine.function.calls[index as usize];
                self.pass_arguments(instruction, call);
                self.enter_callee(call);
            }
            Op::Program(ProgramOp::Stop(why)) => self.halt(why),
            // A launch starts only when those before it have finished, which is all that these ask.
            Op::AwaitGrid | Op::ReleaseGrid => {}
            _ => {
                let &[result] = &instruction.results[..] else { return Err(unsupported()) };
                self.define(result, self.computed(&instruction.op, &instruction.operands, result)?);
            }
        }
        Ok(())
    }

    /// The one result of an operation with no effect.
    fn computed(&self, op: &Op, operands: &[ir::Value], result: ir::Value) -> Result<Value> {
        let (ty, x) = (integer(self.code.ty(result).bits()), |at: usize| self.bits(operands[at]));
        Ok(match *op {
            Op::Argument(offset) => self.load(self.held_as(result), self.arguments(), offset as i32),
            Op::Special(special) => self.special(special),
            Op::Opaque => x(0),
            Op::Unary(op) => self.unary(op, x(0)),
            Op::Binary(op) => self.binary(op, self.code.ty(result), x(0), x(1)),
            Op::Compare(test) => self.compare(test, x(0), x(1)),
            Op::Select => self.select(x(0), self.given(operands[1], result), self.given(operands[2], result)),
            Op::Extend(sign) => self.resize(ty, x(0), sign == Sign::Signed),
            Op::Truncate => self.resize(ty, x(0), false),
            Op::Pack => self.join(x(0), x(1)),
            Op::High => self.resize(ty, self.ushr(x(0), i64::from(ty.bits())), false),
            Op::Permute => self.permute(x(0), x(1), x(2)),
            Op::Float(op, number, mode) => self.float(op, number, mode, operands)?,
            Op::FloatCompare(test, number, mode) => self.float_compare(test, number, mode, operands),
            Op::Convert(to, from, mode) => self.convert(to, from, mode, operands)?,
            Op::ToGeneric(ir::Space::Shared) => self.iadd(self.shared_start(), self.resize(I64, x(0), false)),
            Op::IsIn(space) => self.lies_in(space, x(0)),
            Op::Program(ProgramOp::IsConstant) => self.is_constant(x(0)),
            Op::Program(ProgramOp::Address(symbol)) => self.locate(symbol as usize)?,
            Op::Program(ProgramOp::Setting(setting)) => self.setting(setting),
            Op::Program(ProgramOp::Clock) => self.helper(services::nanoseconds as _, &[]),
            _ => return Err(unsupported()),
        })
    }

    /// Ends the launch. The helper does not return, but the block stays open.
    fn report(&self, mishap: Mishap) {
        self.helper(services::stop as _, &[self.word(mishap as u64), self.word(self.line())]);
    }

    fn number32(&self, number: u32) -> Value {
        self.constant(I32, number)
    }
}

fn unsupported() -> String {
    "is not supported".into()
}

fn unsupported_with(modifier: &str) -> String {
    format!("is not supported with .{modifier}")
}
