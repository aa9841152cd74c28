//! Pastes a kernel's code into a program, so that each thread does just what its seat's thread would have done.

use super::builder::{at, int};
use super::memory::Visit;
use super::program::{Emitter, Seat};
use crate::program::{Step, Treatment};
use kernweld_ir::ptx::{Lowering, local_frame};
use kernweld_ir::{Block, Exit, Inst, Kernel, Op, Region, Special, Spelled};
use kernweld_ptx::{Guard, Instruction, Label, Operand, Symbol};
use rustc_hash::FxHashMap;

impl<'a> Emitter<'a> {
    /// Writes steps, each given with its first word, that open with the same check and have no barrier between them.
    pub fn steps(&mut self, steps: &[(&'a Step<'a>, usize)], has_barrier: bool) {
        let arguments = |&(step, first_word): &(&Step, usize)| {
            let pieces = &step.body.analysis.pieces;
            let early = if self.loads_late { 0 } else { pieces.all.len() + usize::from(pieces.are_indexed) };
            (0..early).map(|piece| self.word(first_word + piece)).collect()
        };
        let arguments: Vec<Vec<_>> = steps.iter().map(arguments).collect();
        let ((first, first_word), end) = (steps[0], self.code.label());
        let limits: Vec<_> =
            first.check.iter().flatten().map(|(formula, word)| (formula, self.word(first_word + word))).collect();
        if has_barrier {
            self.code.emit(None, "barrier.sync", [int(0)]);
        }
        for (formula, limit) in limits {
            let seat = self.seat(first.seating, int(0));
            let value = self.formula(formula, &seat, 0, int(0));
            let predicate = self.code.compute("setp.ge.s32", 1, [value, limit]);
            self.code.jump(Some(Guard { predicate, negated: false }), end);
        }
        for (&(step, first_word), arguments) in steps.iter().zip(&arguments) {
            self.step(step, first_word, arguments);
        }
        self.code.mark(end);
    }

    fn step(&mut self, step: &'a Step<'a>, first_word: usize, arguments: &[Operand]) {
        let code = &step.body.analysis.code;
        let pass = |emitter: &mut Self, pass: Operand| {
            let (seat, lowering) = (emitter.seat(step.seating, pass), Lowering::new(code));
            Paster { emitter, step, first_word, arguments, seat, lowering }.paste();
        };
        if step.unrolls_passes() {
            (0..step.seating.passes()).for_each(|index| pass(self, int(index)));
        } else {
            let passes = self.code.begin_loop();
            pass(self, Operand::Reg(passes.0));
            self.code.end_loop(passes, step.seating.passes());
        }
    }
}

/// One copy of a kernel's code.
struct Paster<'a, 'b> {
    emitter: &'b mut Emitter<'a>,
    step: &'a Step<'a>,
    first_word: usize,
    arguments: &'b [Operand],
    seat: Seat,
    lowering: Lowering<'a>,
}

impl Paster<'_, '_> {
    /// Whether its threads run no other code.
    fn is_alone(&self) -> bool {
        self.emitter.program.is_single() && self.step.seating.packed == 1
    }

    fn paste(mut self) {
        let (analysis, code) = (self.step.body.analysis, &mut *self.emitter.code);
        let (returned, skipped) = (code.label(), code.label());
        code.jump_unless(self.seat.is_taken, skipped);
        let labels: FxHashMap<_, _> = analysis.flow.order.iter().map(|&block| (block, code.label())).collect();
        for &block in &analysis.flow.order {
            match analysis.loops.innermost(block).filter(|index| self.step.unrolled.contains_key(index)) {
                None => self.block(block, 0, labels[&block], returned, |to| Some(labels[&to])),
                Some(index) if analysis.loops.all[index].header == block => self.unroll(index, &labels, returned),
                Some(_) => {}
            }
        }
        self.emitter.code.mark(returned);
        if analysis.effects.uses_shared && self.step.seating.passes() > 1 {
            // The next pass reuses this one's shared memory.
            self.barrier(Instruction::new("barrier.sync", vec![int(0)]));
        }
        self.emitter.code.mark(skipped);
    }

    /// Writes a loop out, leaving out the ways that its count shows are never taken.
    fn unroll(&mut self, index: usize, labels: &FxHashMap<Block, Label>, returned: Label) {
        let (this, trips) = (&self.step.body.analysis.loops.all[index], self.step.unrolled[&index]);
        let mut top = labels[&this.header];
        for iteration in 0..trips.most {
            let code = &mut *self.emitter.code;
            let (mut copies, next) =
                (this.blocks.iter().map(|&it| (it, code.label())).collect::<FxHashMap<_, _>>(), code.label());
            copies.insert(this.header, top);
            let is_last = iteration + 1 == trips.most;
            let target = |to: Block| match copies.get(&to) {
                _ if to == this.header => (!is_last).then_some(next),
                Some(&inside) => Some(inside),
                None => (is_last || !trips.is_exact).then(|| labels[&to]),
            };
            this.blocks
                .iter()
                .for_each(|&block| self.block(block, iteration as usize, copies[&block], returned, target));
            top = next;
        }
    }

    /// `target` gives a successor's label, or `None` if no thread goes there.
    fn block(
        &mut self,
        block: Block,
        iteration: usize,
        label: Label,
        returned: Label,
        target: impl Fn(Block) -> Option<Label>,
    ) {
        let analysis = self.step.body.analysis;
        self.emitter.code.mark(label);
        self.lowering.enter(self.emitter.code, block);
        analysis.code[block].body.iter().for_each(|&inst| self.instruction(inst, iteration));

        let (exit, is_alone) = (&analysis.code[block].exit, self.is_alone());
        let opening = analysis.summary.opening.as_ref().filter(|_| block == Kernel::ENTRY && self.step.check.is_some());
        let edges = opening.map_or(exit.edges(), |opening| &exit.edges()[opening.onward..=opening.onward]);
        let (code, mut ways) = (&mut *self.emitter.code, Vec::new());
        for (edge, label) in edges.iter().flat_map(|edge| Some((edge, target(edge.to)?))) {
            self.lowering.pass(code, edge);
            ways.push((edge.to, label));
        }
        match (exit, &ways[..]) {
            (Exit::Return, _) if is_alone => code.emit(None, "ret", []),
            (Exit::Return, _) => code.jump(None, returned),
            (Exit::Branch(condition, _), &[yes, no]) => {
                let guard = self.lowering.guard(code, *condition);
                code.branch(guard, [yes.1, no.1], yes.0.index() == block.index() + 1);
            }
            (_, &[(_, only)]) => code.jump(None, only),
            _ if let Some(flag) = self.emitter.alarm => {
                let flag = at(self.emitter.in_arena(int(flag)), 0);
                self.emitter.code.emit(None, "st.global.u32", [flag, int(1)]);
                self.emitter.code.emit(None, "ret", []);
            }
            _ => code.emit(None, "trap", []),
        }
    }

    fn instruction(&mut self, inst: Inst, iteration: usize) {
        let analysis = self.step.body.analysis;
        let instruction = &analysis.code[inst];
        let value = match instruction.op {
            _ if let Some(piece) = analysis.pieces.read_by(inst) => self.piece(piece),
            Op::Special(Special::Thread(axis)) => self.seat.thread[axis as usize].clone(),
            Op::Special(Special::Block(axis)) => self.seat.block[axis as usize].clone(),
            Op::Special(Special::BlockSize(axis)) => int(self.step.seating.block[axis as usize]),
            Op::Special(Special::GridSize(axis)) => self.seat.grid[axis as usize].clone(),
            Op::Address(Region::Shared) => self.shared(),
            Op::Address(Region::Local) => self.local(),
            Op::ArgumentAt => self.indexed_argument(inst),
            Op::Opaque => {
                let [to, from] = [instruction.results[0], instruction.operands[0]];
                let [to, from] = [to, from].map(|value| self.lowering.register(self.emitter.code, value));
                return self.emitter.hide(None, to, from);
            }
            // In a chain whole warps get here, though the step before may have left their lanes apart.
            Op::ActiveLanes if !self.is_alone() => int(-1),
            // The plan orders whole nodes, and has waits of its own.
            Op::AwaitGrid | Op::ReleaseGrid => return,
            _ => return self.lowered(inst, iteration),
        };
        let (code, ty) = (&mut *self.emitter.code, analysis.code.ty(instruction.results[0]));
        let to = self.lowering.register(code, instruction.results[0]);
        match value {
            Operand::Reg(from) if code.bits(from) > code.bits(to) => {
                code.emit(None, "cvt.u16.u32", [Operand::Reg(to), value])
            }
            Operand::Int(bits) => code.copy(None, to, int(ty.signed(bits as u64))),
            _ => code.copy(None, to, value),
        }
    }

    fn lowered(&mut self, inst: Inst, iteration: usize) {
        let analysis = self.step.body.analysis;
        let lowered = self.lowering.instruction(self.emitter.code, &analysis.code[inst]);
        let lowered = lowered.expect("what depends on the surroundings has been written");
        match analysis.site_at(inst) {
            Some(site) => {
                if let Some(Treatment::Hoisted { .. } | Treatment::Cell(_)) = self.step.sites.get(&site) {
                    self.lowering.moved.extend(&analysis.code[inst].results);
                }
                self.emitter.access(lowered, Visit { step: self.step, first_word: self.first_word, site, iteration })
            }
            None if matches!(analysis.code[inst].op, Op::Barrier(..)) => self.barrier(lowered),
            None => self.emitter.code.push(lowered),
        }
    }

    /// One of the step's first words.
    fn piece(&mut self, index: usize) -> Operand {
        self.arguments.get(index).cloned().unwrap_or_else(|| self.emitter.word(self.first_word + index))
    }

    fn indexed_argument(&mut self, inst: Inst) -> Operand {
        let analysis = self.step.body.analysis;
        let (start, ty) = (self.piece(analysis.pieces.all.len()), analysis.code.ty(analysis.code[inst].results[0]));
        let offset = self.lowering.argument_offset(self.emitter.code, &analysis.code[inst]);
        let offset = self.emitter.code.multiply_add(offset, 1, start);
        let address = at(self.emitter.in_arena(offset), 0);
        Operand::Reg(self.emitter.code.compute(&format!("ld.global.nc.{}", ty.word()), ty.bits(), [address]))
    }

    fn shared(&mut self) -> Operand {
        let first = self.emitter.pool(self.emitter.program.stages_end());
        self.emitter.code.multiply_add(self.seat.lane.clone(), self.step.shared_bytes(), first)
    }

    fn local(&mut self) -> Operand {
        let variables = &mut self.emitter.code.body.variables;
        let index = self.emitter.locals.entry(self.step.body).or_insert_with(|| {
            variables.push(local_frame(&self.step.body.analysis.code.header));
            variables.len() as u32 - 1
        });
        Operand::Symbol(Symbol::Local(*index), 0)
    }

    /// Narrows a barrier of the whole block to the threads that play one of the step's blocks.
    fn barrier(&mut self, mut barrier: Instruction) {
        let (threads, code) = (self.step.seating.threads(), &mut *self.emitter.code);
        if threads < self.emitter.program.threads {
            if threads <= 32 && !barrier.has("red") {
                return code.emit(barrier.guard, "bar.warp.sync", [int(u32::MAX >> (32 - threads))]);
            }
            let (id, position) =
                (code.multiply_add(self.seat.lane.clone(), 1, int(1)), usize::from(barrier.has("red")));
            barrier.operands.splice(position..=position, [id, int(threads)]);
        }
        code.push(barrier);
    }
}
