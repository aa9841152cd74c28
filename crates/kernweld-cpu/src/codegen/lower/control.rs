//! A function's skeleton: the loop over threads, the jump to where a thread left off, and the edges between blocks.

use super::{Lower, Op, Result};
use crate::codegen::effects;
use crate::codegen::emit::Emitter;
use crate::codegen::flow::End;
use crate::codegen::frame::RESUME;
use crate::codegen::program::{Program, Routine};
use crate::helpers::services::{self, Mishap};
use crate::run::abi::{Collective, Context, Request, Stop, Thread};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, TrapCode, Value};
use kernweld_ptx::Type;
use std::mem::offset_of;

/// Opens the function, and returns its context, thread, frame, and the block by which a stopped thread leaves.
pub fn prologue(emit: &Emitter, program: &Program, routine: &Routine) -> (Value, Value, Value, Block) {
    let (entry, leave, top) = (emit.block(), emit.block(), emit.block());
    let context = emit.parameter(entry, I64);
    emit.start(entry);
    if !routine.function.is_kernel {
        let (thread, frame) = (emit.parameter(entry, I64), emit.parameter(entry, I64));
        return (context, thread, frame, leave);
    }
    emit.jump(top, &[]);
    emit.start(top);
    let thread = emit.field(I64, emit.field(I64, context, offset_of!(Context, cursor)), 0);
    (context, thread, stack_start(emit, program, context, thread), leave)
}

pub fn stack_start(emit: &Emitter, program: &Program, context: Value, thread: Value) -> Value {
    let stacks = emit.field(I64, context, offset_of!(Context, stacks.start));
    if !program.routines[0].flow.suspends {
        return stacks;
    }
    let index = emit.resize(I64, emit.field(I32, thread, offset_of!(Thread, index)), false);
    emit.iadd(stacks, emit.imul(index, i64::from(program.stack_bytes)))
}

/// Cranelift's blocks for those of the flow, and the values with which each starts.
struct Blocks {
    blocks: Vec<Block>,
    /// A block's parameters; or, if one earlier block alone leads to it, that block's values.
    values: Vec<Vec<Value>>,
    inherits: Vec<bool>,
}

impl Lower<'_> {
    pub fn body(&self) -> Result {
        let (flow, liveness) = (&self.routine.flow.blocks, &self.routine.liveness);
        let top = self.with(|at| at.func.layout.last_block()).expect("the prologue made one");
        let mut blocks = Blocks { blocks: Vec::new(), values: Vec::new(), inherits: Vec::new() };
        for (index, (carried, predecessors)) in liveness.carried.iter().zip(&liveness.predecessors).enumerate() {
            let block = self.block();
            let inherits = matches!(predecessors[..], [only] if only < index);
            let parameters =
                carried.iter().filter(|_| !inherits).map(|&register| self.parameter(block, self.held_as(register)));
            blocks.values.push(parameters.collect());
            blocks.blocks.push(block);
            blocks.inherits.push(inherits);
        }
        self.dispatch(&blocks.blocks);

        let mut resume_points = 0u32;
        for (index, block) in flow.iter().enumerate() {
            self.start(blocks.blocks[index]);
            self.registers.borrow_mut().enter(&liveness.carried[index], &std::mem::take(&mut blocks.values[index]));
            if let Some(instruction) = block.finishes {
                Op::lower(instruction, |op| self.finish(op).and_then(|()| op.accept_all()))?;
            }
            for instruction in &block.instructions {
                Op::lower(instruction, |op| self.instruction(op))?;
            }
            match block.end {
                End::Jump | End::Branch(_) | End::Switch(_) => {
                    self.transfer(block.end, &block.successors, &mut blocks)?
                }
                End::Return if !self.routine.function.is_kernel => self.return_to_caller(false),
                End::Return | End::Exit => self.stop(Stop::Exit),
                End::Yield | End::Step => {
                    resume_points += 1;
                    self.save(block.successors[0], resume_points);
                    match block.end {
                        End::Yield => self.stop(Stop::Yield),
                        // A collective whose result is not read.
                        _ => self.request(Stop::Converge, Collective::Or, self.constant(I32, self.site())),
                    }
                }
                End::Begin(instruction) => {
                    // A source that dies here may share its slot with a register that is about to be saved.
                    self.fetch(effects::sides(instruction).1);
                    resume_points += 1;
                    self.save(block.successors[0], resume_points);
                    Op::lower(instruction, |op| self.begin(op, blocks.blocks[block.successors[0]]))?;
                }
            }
        }
        self.epilogue(top);
        Ok(())
    }

    fn resume_point(&self) -> (Value, usize) {
        if self.routine.function.is_kernel {
            (self.thread, offset_of!(Thread, resume))
        } else {
            (self.frame, RESUME as usize)
        }
    }

    fn dispatch(&self, blocks: &[Block]) {
        let flow = self.routine.flow.blocks.iter().zip(blocks).enumerate();
        let starts = flow.filter(|(index, (block, _))| *index == 0 || block.resumes);
        let starts: Vec<_> = starts.map(|(_, (_, &block))| (block, Vec::new())).collect();
        if starts.len() == 1 {
            return self.jump(blocks[0], &[]);
        }
        let (base, offset) = self.resume_point();
        let mut point = self.field(I32, base, offset);
        if self.routine.function.is_kernel {
            point = self.band(point, self.field(I32, self.context, offset_of!(Context, resume_mask)));
        }
        self.switch_or_fail(point, &starts, Mishap::DamagedStack, 0);
    }

    fn epilogue(&self, top: Block) {
        self.start(self.leave);
        if !self.routine.function.is_kernel {
            return self.return_to_caller(true);
        }
        let (cursor, done) = (offset_of!(Context, cursor), self.block());
        let next = self.iadd(self.field(I64, self.context, cursor), 8);
        self.set_field(next, self.context, cursor);
        self.branch(
            self.icmp(IntCC::NotEqual, next, self.field(I64, self.context, offset_of!(Context, end))),
            top,
            done,
        );
        self.start(done);
        self.with(|at| at.ins().return_(&[]));
    }

    fn return_to_caller(&self, suspended: bool) {
        let suspended = self.constant(I8, suspended);
        self.with(|at| at.ins().return_(&[suspended]));
    }

    fn transfer(&self, end: End, successors: &[usize], blocks: &mut Blocks) -> Result {
        let mut edge = |to: usize| {
            let values: Vec<_> =
                self.routine.liveness.carried[to].iter().map(|&register| self.held(register)).collect();
            if blocks.inherits[to] {
                blocks.values[to] = values;
                return (blocks.blocks[to], Vec::new());
            }
            (blocks.blocks[to], values.into_iter().map(BlockArg::Value).collect())
        };
        let edges: Vec<_> = successors.iter().map(|&to| edge(to)).collect();
        match end {
            End::Branch(guard) => {
                let (yes, no) = (&edges[usize::from(guard.negated)], &edges[usize::from(!guard.negated)]);
                let condition = self.held(guard.predicate);
                self.with(|at| at.ins().brif(condition, yes.0, &yes.1, no.0, &no.1));
            }
            End::Switch(instruction) => Op::lower(instruction, |op| {
                self.switch_or_fail(self.source(op, 0, Type::U32)?, &edges, Mishap::WildBranch, op.line());
                op.accept_all()
            })?,
            _ => self.jump(edges[0].0, &edges[0].1),
        }
        Ok(())
    }

    /// Stores what the thread will need in block `next`, which is resume point number `point`.
    fn save(&self, next: usize, point: u32) {
        for &register in &self.routine.liveness.carried[next] {
            let slot = self.slot(register).expect("a register that is carried over a suspension has a slot");
            self.set_field(self.held(register), self.frame, slot);
        }
        let (base, offset) = self.resume_point();
        self.set_field(self.constant(I32, point), base, offset);
    }

    pub fn stop(&self, why: Stop) {
        self.request(why, Collective::default(), self.constant(I32, 0u32));
    }

    pub fn request(&self, why: Stop, collective: Collective, key: Value) {
        if self.program.routines[0].flow.suspends {
            let stops = offset_of!(Context, stops);
            let word = |key| Request { stop: why, collective, key }.word();
            let request = match self.known(key) {
                Some(key) => self.word(word(key as u32)),
                None => self.bor(self.ishl(self.resize(I64, key, false), 32), word(0) as i64),
            };
            self.set_field(request, self.thread, offset_of!(Thread, request));
            self.set_field(self.bor(self.field(I32, self.context, stops), i64::from(why.bit())), self.context, stops);
        }
        self.jump(self.leave, &[]);
    }

    pub fn trap(&self, op: &Op) -> Result {
        self.fail_if(self.constant(I8, true), Mishap::Trap, op.line());
        Ok(())
    }

    pub fn fail_if(&self, condition: Value, mishap: Mishap, line: u64) {
        let (failure, rest) = (self.block(), self.block());
        self.branch(condition, failure, rest);
        self.start(failure);
        self.fail(mishap, line);
        self.start(rest);
    }

    fn switch_or_fail(&self, index: Value, cases: &[(Block, Vec<BlockArg>)], mishap: Mishap, line: u64) {
        let failure = self.block();
        self.switch(index, cases, failure);
        self.start(failure);
        self.fail(mishap, line);
    }

    /// Ends the current block, and the launch.
    pub fn fail(&self, mishap: Mishap, line: u64) {
        self.helper(services::stop as _, &[self.word(mishap as u64), self.word(line)]);
        self.with(|at| {
            let block = at.func.layout.last_block().expect("a block is open");
            at.func.layout.set_cold(block);
            at.ins().trap(TrapCode::unwrap_user(1));
        });
    }
}
