//! Pastes a kernel's code into a program, so that each thread does just what its seat's thread would have done.

use super::builder::int;
use super::memory::Visit;
use super::program::{Emitter, Seat};
use crate::kernel::flatten::Exit;
use crate::kernel::instruction::{self, ARGUMENT, Class, DYNAMIC_SHARED, Geometry, STATIC_SHARED, leaves_mut};
use crate::kernel::rounding::is_approximate;
use crate::passes::program::Step;
use kernweld_ptx::{Base, Guard, Instruction, Label, Operand, Reg, Symbol};
use rustc_hash::FxHashMap;

impl<'a> Emitter<'a> {
    /// Writes steps, each given with its first word, that open with the same check and have no barrier between them.
    pub fn steps(&mut self, steps: &[(&'a Step<'a>, usize)]) {
        let arguments = |&(step, first_word): &(&Step, usize)| {
            let early = if self.loads_late { 0 } else { step.body.analysis.code.pieces.len() };
            (0..early).map(|piece| self.word(first_word + piece)).collect()
        };
        let arguments: Vec<Vec<_>> = steps.iter().map(arguments).collect();
        let ((first, first_word), end) = (steps[0], self.code.label());
        let limits: Vec<_> =
            first.check.iter().flatten().map(|(formula, word)| (formula, self.word(first_word + word))).collect();
        if first.has_barrier {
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
        let variables = &mut self.code.body.variables;
        let first_local = *self.locals.entry(step.body.id).or_insert_with(|| {
            variables.extend(code.locals.iter().cloned());
            (variables.len() - code.locals.len()) as u32
        });
        let pass = |emitter: &mut Self, pass: Operand| {
            let (seat, registers) = (emitter.seat(step.seating, pass), FxHashMap::default());
            Paster { emitter, step, first_word, first_local, arguments, seat, registers }.paste();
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
    first_local: u32,
    arguments: &'b [Operand],
    seat: Seat,
    registers: FxHashMap<Reg, Reg>,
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
        let labels: FxHashMap<_, _> = analysis.cfg.order.iter().map(|&block| (block, code.label())).collect();
        for &block in &analysis.cfg.order {
            match analysis.cfg.loop_of[block].filter(|index| self.step.unrolled.contains_key(index)) {
                None => self.block(block, 0, labels[&block], returned, |to| Some(labels[&to])),
                Some(index) if analysis.cfg.loops[index].header == block => self.unroll(index, &labels, returned),
                Some(_) => {}
            }
        }
        self.emitter.code.mark(returned);
        if analysis.traits.uses_shared && self.step.seating.passes() > 1 {
            // The next pass reuses this one's shared memory.
            self.barrier(Instruction::new("barrier.sync", vec![int(0)]));
        }
        self.emitter.code.mark(skipped);
    }

    /// Writes a loop out, leaving out the ways that its count shows are never taken.
    fn unroll(&mut self, index: usize, labels: &FxHashMap<usize, Label>, returned: Label) {
        let (this, trips) = (&self.step.body.analysis.cfg.loops[index], self.step.unrolled[&index]);
        let mut top = labels[&this.header];
        for iteration in 0..trips.most {
            let code = &mut *self.emitter.code;
            let (mut copies, next) =
                (this.blocks.iter().map(|&it| (it, code.label())).collect::<FxHashMap<_, _>>(), code.label());
            copies.insert(this.header, top);
            let is_last = iteration + 1 == trips.most;
            let target = |to: usize| match copies.get(&to) {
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
        index: usize,
        iteration: usize,
        label: Label,
        returned: Label,
        target: impl Fn(usize) -> Option<Label>,
    ) {
        let analysis = self.step.body.analysis;
        let block = &analysis.code.blocks[index];
        self.emitter.code.mark(label);
        for (position, original) in block.instructions.iter().enumerate() {
            let instruction = self.rename(original);
            match analysis.site_at(index, position) {
                Some(site) => {
                    let visit = Visit { step: self.step, first_word: self.first_word, site, iteration };
                    self.emitter.access(instruction, visit);
                }
                None => self.instruction(instruction),
            }
        }
        let opening = analysis.summary.opening.as_ref().filter(|it| it.block == index && self.step.check.is_some());
        let next = match opening.map_or(block.exit, |opening| Exit::Jump(opening.onward)) {
            Exit::Return if self.is_alone() => return self.emitter.code.emit(None, "ret", []),
            Exit::Return => Some(returned),
            Exit::Trap => None,
            Exit::Jump(to) => target(to),
            Exit::Branch { mut guard, taken, otherwise } => {
                if let (Some(taken), Some(_)) = (target(taken), target(otherwise)) {
                    guard.predicate = self.register(guard.predicate);
                    self.emitter.code.jump(Some(guard), taken);
                }
                target(otherwise).or(target(taken))
            }
        };
        match next {
            Some(label) => self.emitter.code.jump(None, label),
            None => self.emitter.code.emit(None, "trap", []),
        }
    }

    fn register(&mut self, reg: Reg) -> Reg {
        let bits = self.step.body.analysis.code.registers[reg.0 as usize].bits();
        *self.registers.entry(reg).or_insert_with(|| self.emitter.code.register(bits))
    }

    /// The instruction in the program's registers, with its seat in place of the special registers.
    fn rename(&mut self, original: &Instruction) -> Instruction {
        let mut instruction = original.clone();
        instruction.guard.iter_mut().for_each(|guard| guard.predicate = self.register(guard.predicate));
        let unfoldable = self.step.body.analysis.unfoldable.as_ref().ok().filter(|_| is_approximate(original));
        for (position, operand) in instruction.operands.iter_mut().enumerate() {
            leaves_mut(std::slice::from_mut(operand), &mut |operand| match operand {
                Operand::Reg(reg) if position > 0 && unfoldable.is_some_and(|set| set.contains(reg)) => {
                    let value = self.register(*reg);
                    *reg = self.emitter.code.register(self.emitter.code.bits(value));
                    self.emitter.hide(None, *reg, value);
                }
                Operand::Reg(reg) | Operand::Not(reg) | Operand::Address(Base::Reg(reg), _) => {
                    *reg = self.register(*reg)
                }
                Operand::Symbol(Symbol::Local(index), _) => *index += self.first_local,
                Operand::Special(name) => {
                    let value = match instruction::geometry(name) {
                        Some(Geometry::Thread(axis)) => self.seat.thread[axis].clone(),
                        Some(Geometry::Block(axis)) => self.seat.block[axis].clone(),
                        Some(Geometry::BlockSize(axis)) => int(self.step.seating.block[axis]),
                        Some(Geometry::GridSize(axis)) => self.seat.grid[axis].clone(),
                        None => return,
                    };
                    let is_fine = original.opcode == "mov" || matches!(value, Operand::Reg(_));
                    *operand =
                        if is_fine { value } else { Operand::Reg(self.emitter.code.compute("mov.u32", 32, [value])) };
                }
                _ => {}
            });
        }
        instruction
    }

    fn instruction(&mut self, mut instruction: Instruction) {
        let code = &self.step.body.analysis.code;
        match (instruction.opcode.as_str(), &instruction.operands[..]) {
            (ARGUMENT, &[Operand::Reg(to), Operand::Int(piece)]) => {
                let name = format!("mov.b{}", self.emitter.code.bits(to));
                let early = self.arguments.get(piece as usize).cloned();
                let value = early.unwrap_or_else(|| self.emitter.word(self.first_word + piece as usize));
                self.emitter.code.emit(None, &name, [Operand::Reg(to), value]);
            }
            (STATIC_SHARED, &[Operand::Reg(to), Operand::Int(offset)]) => self.shared(to, offset as u32),
            (DYNAMIC_SHARED, &[Operand::Reg(to)]) => {
                self.shared(to, code.static_shared_bytes.next_multiple_of(code.shared_alignment))
            }
            // In a chain whole warps get here, though the step before may have left their lanes apart.
            ("activemask", [to]) if !self.is_alone() => {
                self.emitter.code.emit(instruction.guard, "mov.b32", [to.clone(), int(-1)])
            }
            _ if instruction::class(&instruction) == Some(Class::Barrier) => self.barrier(instruction),
            _ => {
                if instruction.is_unrounded() {
                    instruction.modifiers.insert(0, "rn".into());
                }
                self.emitter.code.push(instruction);
            }
        }
    }

    fn shared(&mut self, to: Reg, offset: u32) {
        let first = self.emitter.pool(self.emitter.program.stages_end() + offset);
        let address = self.emitter.code.multiply_add(self.seat.lane.clone(), self.step.shared_bytes(), first);
        self.emitter.code.emit(None, "cvt.u64.u32", [Operand::Reg(to), address]);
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
