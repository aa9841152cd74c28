//! A function's skeleton: the loop over threads, the jump to where a thread left off, and the edges between blocks.

use super::{Lower, Result};
use crate::codegen::emit::Emitter;
use crate::codegen::frame::RESUME;
use crate::codegen::pauses::Pause;
use crate::codegen::program::{Program, Routine};
use crate::helpers::services::Mishap;
use crate::run::abi::{Collective, Context, Request, Stop, Thread};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, TrapCode, Value};
use kernweld_ir::{self as ir, Exit, program};
use std::mem::offset_of;

/// Opens the function, and returns its context, thread and frame, and the block by which a stopped thread leaves.
pub fn prologue(emit: &Emitter, program: &Program, routine: &Routine) -> ([Value; 3], Block) {
    let (entry, leave, top) = (emit.block(), emit.block(), emit.block());
    let context = emit.parameter(entry, I64);
    emit.start(entry);
    if !routine.is_kernel() {
        let (thread, frame) = (emit.parameter(entry, I64), emit.parameter(entry, I64));
        return ([context, thread, frame], leave);
    }
    emit.jump(top, &[]);
    emit.start(top);
    let thread = emit.field(I64, emit.field(I64, context, offset_of!(Context, cursor)), 0);
    ([context, thread, stack_start(emit, program, context, thread)], leave)
}

pub fn stack_start(emit: &Emitter, program: &Program, context: Value, thread: Value) -> Value {
    let stacks = emit.field(I64, context, offset_of!(Context, stacks.start));
    if !program.suspends() {
        return stacks;
    }
    let index = emit.resize(I64, emit.field(I32, thread, offset_of!(Thread, index)), false);
    emit.iadd(stacks, emit.imul(index, i64::from(program.stack_bytes)))
}

/// `None` if only the thread ends.
pub fn mishap(why: program::Stop) -> Option<Mishap> {
    match why {
        program::Stop::Exit => None,
        program::Stop::Trap => Some(Mishap::Trap),
        program::Stop::StrayBranch => Some(Mishap::WildBranch),
    }
}

/// Cranelift's block for one of ours.
struct Target {
    block: Block,
    /// Its parameters; or, if it inherits, the values of the block before.
    values: Vec<Value>,
    /// Whether one earlier block alone leads to it.
    inherits: bool,
}

impl Lower<'_> {
    pub fn body(&self) -> Result {
        let top = self.with(|at| at.func.layout.last_block()).expect("the prologue made one");
        let target = |(ours, predecessors): (ir::Block, Vec<ir::Block>)| {
            let (block, inherits) = (self.block(), matches!(predecessors[..], [only] if only < ours));
            Target { block, values: if inherits { Vec::new() } else { self.parameters(ours, block) }, inherits }
        };
        let mut targets: Vec<_> = self.code.block_handles().zip(self.code.predecessors()).map(target).collect();
        self.dispatch(&targets);

        let (mut resume_points, mut paused) = (0, None);
        for (ours, &pause) in self.code.block_handles().zip(&self.routine.pauses) {
            self.start(targets[ours.index()].block);
            self.enter(ours, &std::mem::take(&mut targets[ours.index()].values));
            let mut body = &self.code[ours].body[..];
            let finished = if paused == Some(Pause::Wait) { body.split_off_first() } else { None };
            let begun = if pause == Some(Pause::Wait) { body.split_off_last().copied() } else { None };
            finished.into_iter().try_for_each(|&inst| self.at(inst, |instruction| self.finish(instruction)))?;
            body.iter().try_for_each(|&inst| self.at(inst, |instruction| self.instruction(instruction)))?;
            paused = pause;
            let Some(pause) = pause else {
                self.transfer(&self.code[ours].exit, &mut targets);
                continue;
            };

            // An operand that dies here may share its slot with a value that is about to be saved.
            begun.iter().flat_map(|&inst| &self.code[inst].operands).for_each(|&it| _ = self.given(it, it));
            let next = ir::Block(ours.0 + 1);
            resume_points += 1;
            self.save(next, resume_points);
            match begun {
                Some(inst) => self.at(inst, |instruction| self.begin(instruction, targets[next.index()].block))?,
                None if pause == Pause::Yield => self.stop(Stop::Yield),
                // A collective whose result is not read.
                None => self.converge(Collective::Or),
            }
        }
        self.epilogue(top);
        Ok(())
    }

    /// Gives a block a parameter for each value that is carried into ours.
    pub fn parameters(&self, ours: ir::Block, block: Block) -> Vec<Value> {
        self.routine.carrying.carried(ours).iter().map(|&value| self.parameter(block, self.held_as(value))).collect()
    }

    fn resume_point(&self) -> (Value, usize) {
        if self.routine.is_kernel() { (self.thread, offset_of!(Thread, resume)) } else { (self.frame, RESUME) }
    }

    fn dispatch(&self, targets: &[Target]) {
        let resumed = targets[1..].iter().zip(&self.routine.pauses).filter(|(_, pause)| pause.is_some());
        let starts: Vec<_> = [&targets[0]].into_iter().chain(resumed.map(|it| it.0)).map(|it| it.block).collect();
        if let [only] = starts[..] {
            return self.jump(only, &[]);
        }
        let (base, offset) = self.resume_point();
        let mut point = self.field(I32, base, offset);
        if self.routine.is_kernel() {
            point = self.band(point, self.field(I32, self.context, offset_of!(Context, resume_mask)));
        }
        let failure = self.block();
        self.switch(point, &starts, failure);
        self.start(failure);
        self.fail(Mishap::DamagedStack);
    }

    fn epilogue(&self, top: Block) {
        self.start(self.leave);
        if !self.routine.is_kernel() {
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

    fn transfer(&self, exit: &Exit, targets: &mut [Target]) {
        let mut along = |edge: &ir::Edge| {
            let (target, values) = (&mut targets[edge.to.index()], self.carry(edge));
            if target.inherits {
                target.values = values;
                return (target.block, Vec::new());
            }
            (target.block, values.into_iter().map(BlockArg::Value).collect())
        };
        match exit {
            Exit::Return if self.routine.is_kernel() => self.stop(Stop::Exit),
            Exit::Return => self.return_to_caller(false),
            Exit::Trap => self.fail(Mishap::Trap),
            Exit::Jump(edge) => {
                let (block, arguments) = along(edge);
                self.jump(block, &arguments);
            }
            Exit::Branch(condition, edges) => {
                let ([yes, no], condition) = (edges.each_ref().map(along), self.bits(*condition));
                self.with(|at| at.ins().brif(condition, yes.0, &yes.1, no.0, &no.1));
            }
        }
    }

    /// Stores what the thread will need in block `next`, which is resume point number `point`.
    fn save(&self, next: ir::Block, point: u32) {
        for &value in self.routine.carrying.carried(next) {
            self.set_field(self.given(value, value), self.frame, self.slot(value));
        }
        let (base, offset) = self.resume_point();
        self.set_field(self.number32(point), base, offset);
    }

    pub fn stop(&self, why: Stop) {
        self.request(why, Collective::default(), self.number32(0));
    }

    pub fn request(&self, why: Stop, collective: Collective, key: Value) {
        if self.program.suspends() {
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

    /// Ends the thread or the launch. What follows in the block is lowered all the same, so it must stay within reach.
    pub fn halt(&self, why: program::Stop) {
        self.leave_if(self.constant(I8, true), || match mishap(why) {
            Some(mishap) => self.fail(mishap),
            None => self.stop(Stop::Exit),
        });
    }

    pub fn fail_if(&self, condition: Value, mishap: Mishap) {
        self.leave_if(condition, || self.fail(mishap));
    }

    fn leave_if(&self, condition: Value, leave: impl FnOnce()) {
        let (aside, rest) = (self.block(), self.block());
        self.branch(condition, aside, rest);
        self.start(aside);
        leave();
        self.start(rest);
    }

    /// Ends the current block, and the launch.
    pub fn fail(&self, mishap: Mishap) {
        self.report(mishap);
        self.with(|at| {
            let block = at.func.layout.last_block().expect("a block is open");
            at.func.layout.set_cold(block);
            at.ins().trap(TrapCode::unwrap_user(1));
        });
    }
}
