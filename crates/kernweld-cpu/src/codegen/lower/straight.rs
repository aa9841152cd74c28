//! A kernel's blocks as separate runs of straight code, which is what the vectoriser reads.
//!
//! Instructions are lowered as for one thread, so each is defined in one place. One that waits leaves its request in the
//! thread and reads its answer in the same run.

use super::atomic::Update;
use super::{Lower, Result, control, unsupported};
use crate::codegen::emit::Emitter;
use crate::codegen::pauses;
use crate::codegen::program::Program;
use crate::run::lanes;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, Value};
use kernweld_check::Access as Kind;
use kernweld_ir::program::ProgramOp;
use kernweld_ir::{self as ir, Instruction, Number, Op, Space};

pub struct Straight {
    pub function: clif::Function,
    pub context: Value,
    pub thread: Value,
    pub frame: Value,
    /// For each block of the kernel.
    pub runs: Vec<Run>,
}

pub struct Run {
    /// The values that are carried in.
    pub inputs: Vec<Value>,
    pub code: Vec<clif::Inst>,
    /// A branch's.
    pub condition: Option<Value>,
    /// For each edge, the values that it carries.
    pub outputs: Vec<Vec<Value>>,
}

/// The program must be one for warps.
pub fn straight(program: &Program) -> Result<Straight> {
    let mut function = clif::Function::new();
    let emit = Emitter::new(&mut function);
    let leave = emit.block();
    let places @ [context, thread, frame] = [(); 3].map(|()| emit.parameter(leave, I64));
    let lower = Lower::new(emit, program, &program.routines[0], places, leave);
    let runs = lower.code.block_handles().map(|block| lower.run(block)).collect::<Result<_>>()?;
    Ok(Straight { function, context, thread, frame, runs })
}

impl Lower<'_> {
    fn run(&self, block: ir::Block) -> Result<Run> {
        let (ir::BlockData { body, exit, .. }, first) = (&self.code[block], self.block());
        let inputs = self.parameters(block, first);
        self.start(first);
        self.enter(block, &inputs);
        body.iter().try_for_each(|&inst| self.at(inst, |instruction| self.in_line(instruction)))?;
        let condition = exit.condition().map(|condition| self.bits(condition));
        let outputs = exit.edges().iter().map(|edge| self.carry(edge)).collect();
        let code = self.with(|at| {
            let (layout, graph) = (&at.func.layout, &at.func.dfg);
            let all = std::iter::successors(Some(first), |&it| layout.next_block(it));
            let leaves = |inst| {
                let data: &clif::InstructionData = &graph.insts[inst];
                matches!(data, clif::InstructionData::Jump { destination, .. } if destination.block(&graph.value_lists) == self.leave)
            };
            all.flat_map(|it| layout.block_insts(it)).filter(|&inst| !leaves(inst)).collect()
        });
        Ok(Run { inputs, code, condition, outputs })
    }

    fn in_line(&self, instruction: &Instruction) -> Result {
        match instruction.op {
            _ if pauses::waits(instruction) => {
                let next = self.block();
                self.begin(instruction, next)?;
                self.start(next);
                self.finish(instruction)
            }
            Op::Program(ProgramOp::Stop(why)) => control::mishap(why).map(|it| self.report(it)).ok_or_else(unsupported),
            Op::Atomic(kind, number, access) => {
                self.whole_atomic(instruction, Update::of(kind, number)?, number, access.space)
            }
            // Threads that print are best left in their order.
            Op::Call(ref name) if name != "__assertfail" => Err(unsupported()),
            Op::Program(ProgramOp::Call(_)) => Err(unsupported()),
            _ => self.instruction(instruction),
        }
    }

    /// An atomic as one operation, in shared memory too: the lanes of a warp may name the same word.
    fn whole_atomic(&self, atomic: &Instruction, update: Update, number: Number, space: Space) -> Result {
        if self.code.moved(atomic).1 > 1 || number.ty() < ir::Type::B32 {
            return Err(unsupported());
        }
        let (value, address) = (self.bits(atomic.operands[1]), self.address(atomic, space, Kind::Update, None));
        let (bits, flags) = (self.type_of(value), MemFlagsData::new());
        let add = |helper| self.helper(helper, &[address, value, self.word((space != Space::Shared).into())]);
        let old = match (update, number) {
            (Update::Native(op), _) => self.with(|at| at.ins().atomic_rmw(bits, flags, op, address, value)),
            (Update::CompareAndSwap, _) => {
                let new = self.bits(atomic.operands[2]);
                self.with(|at| at.ins().atomic_cas(flags, address, value, new))
            }
            (Update::FloatAdd, Number::F32) => add(lanes::add_f32 as *const ()),
            (Update::FloatAdd, Number::F64) => add(lanes::add_f64 as _),
            _ => return Err(unsupported()),
        };
        atomic.results.iter().for_each(|&result| self.define(result, old));
        Ok(())
    }
}
