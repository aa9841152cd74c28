//! A kernel's blocks as separate runs of straight code, which is what the vectoriser reads.
//!
//! Instructions are lowered as for one thread, so each is defined in one place. One that waits leaves its request in the
//! thread and reads its answer in the same run.

use super::operand::{Registers, value_type};
use super::{Lower, Op, Result, unsupported};
use crate::codegen::effects::{self, Call};
use crate::codegen::emit::Emitter;
use crate::codegen::flow::End;
use crate::codegen::program::Program;
use crate::helpers::services::{self, Mishap};
use crate::run::lanes;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, AtomicRmwOp, InstBuilder, MemFlagsData, Value};
use kernweld_check::Access;
use kernweld_ptx::{Instruction, Space, Type};
use std::cell::RefCell;

pub struct Straight {
    pub function: ir::Function,
    pub context: Value,
    pub thread: Value,
    pub frame: Value,
    /// For each block of the flow.
    pub runs: Vec<Run>,
}

pub struct Run {
    /// The registers that are carried in.
    pub inputs: Vec<Value>,
    pub code: Vec<ir::Inst>,
    /// A branch's predicate.
    pub condition: Option<Value>,
    /// For each successor, the registers that are carried there.
    pub outputs: Vec<Vec<Value>>,
}

/// The kernel's flow must have been cut with no suspensions.
pub fn straight(program: &Program) -> Result<Straight> {
    let (mut function, routine) = (ir::Function::new(), &program.routines[0]);
    let emit = Emitter::new(&mut function);
    let leave = emit.block();
    let [context, thread, frame] = [(); 3].map(|()| emit.parameter(leave, I64));
    let (registers, callees) = (RefCell::new(Registers::new(routine.body)), Default::default());
    let lower = Lower { emit, program, routine, callees, context, thread, frame, leave, registers };
    let runs = (0..routine.flow.blocks.len()).map(|index| lower.run(index)).collect::<Result<_>>()?;
    Ok(Straight { function, context, thread, frame, runs })
}

impl Lower<'_> {
    fn run(&self, index: usize) -> Result<Run> {
        let (block, carried, first) = (&self.routine.flow.blocks[index], &self.routine.liveness.carried, self.block());
        let inputs: Vec<_> = carried[index].iter().map(|&it| self.parameter(first, self.held_as(it))).collect();
        self.start(first);
        self.registers.borrow_mut().enter(&carried[index], &inputs);
        block.instructions.iter().try_for_each(|instruction| self.in_line(instruction))?;
        let condition = match block.end {
            End::Branch(guard) => Some(self.held(guard.predicate)),
            End::Jump | End::Return | End::Exit => None,
            _ => return Err("it has a jump table, or steps through volatile shared memory".into()),
        };
        let outputs = block.successors.iter().map(|&to| carried[to].iter().map(|&it| self.held(it)).collect());
        let outputs = outputs.collect();
        let code = self.with(|at| {
            let (layout, graph) = (&at.func.layout, &at.func.dfg);
            let all = std::iter::successors(Some(first), |&it| layout.next_block(it));
            let leaves = |inst| {
                let data: &ir::InstructionData = &graph.insts[inst];
                matches!(data, ir::InstructionData::Jump { destination, .. } if destination.block(&graph.value_lists) == self.leave)
            };
            all.flat_map(|it| layout.block_insts(it)).filter(|&inst| !leaves(inst)).collect()
        });
        Ok(Run { inputs, code, condition, outputs })
    }

    fn in_line(&self, instruction: &Instruction) -> Result {
        if effects::waits(instruction) {
            let next = self.block();
            Op::lower(instruction, |op| self.begin(op, next))?;
            self.start(next);
            return Op::lower(instruction, |op| self.finish(op).and_then(|()| op.accept_all()));
        }
        Op::lower(instruction, |op| match op.opcode() {
            "trap" | "brkpt" => {
                self.helper(services::stop as _, &[self.word(Mishap::Trap as u64), self.word(op.line())]);
                Ok(())
            }
            "atom" | "red" => self.whole_atomic(op),
            // Threads that print are best left in their order.
            "call" if Call::of(instruction).and_then(|call| call.name()).is_none_or(|it| it != "__assertfail") => {
                Err(unsupported())
            }
            _ => self.instruction(op),
        })
    }

    /// An atomic as one operation, in shared memory too: the lanes of a warp may name the same word.
    fn whole_atomic(&self, op: &Op) -> Result {
        use AtomicRmwOp::*;
        let (ty, first) = (op.ty()?, usize::from(op.opcode() == "atom"));
        if op.source.lanes() > 1 || ty.bits() < 32 {
            return Err(unsupported());
        }
        let (bits, flags) = (value_type(ty).as_int(), MemFlagsData::new());
        let operand = |index| self.source(op, first + index, ty).map(|value| self.cast(bits, value));
        let (value, (base, offset)) = (operand(1)?, self.address(op, first, ty.bytes(), Access::Update, None)?);
        let address = self.iadd(base, i64::from(offset));
        let old = if op.has("cas") {
            let new = operand(2)?;
            self.with(|at| at.ins().atomic_cas(flags, address, value, new))
        } else if ty.is_float() && op.has("add") {
            let flushes = self.word((self.space(op) != Some(Space::Shared)).into());
            let add = match ty {
                Type::F32 => lanes::add_f32 as *const (),
                Type::F64 => lanes::add_f64 as _,
                _ => return Err(unsupported()),
            };
            self.resize(bits, self.helper(add, &[address, value, flushes]), false)
        } else {
            let (min, max) = if ty.is_signed() { (Smin, Smax) } else { (Umin, Umax) };
            let updates =
                [("add", Add), ("and", And), ("or", Or), ("xor", Xor), ("exch", Xchg), ("min", min), ("max", max)];
            let update = op.require(&updates)?;
            self.with(|at| at.ins().atomic_rmw(bits, flags, update, address, value))
        };
        if first == 1 {
            self.result(op, ty, old)?;
        }
        op.accept_all()
    }
}
