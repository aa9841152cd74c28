//! Writes the code for what a program holds outside global memory: hoisted loads, cells and stages.

use super::builder::{at, data_type, int, vector};
use super::program::{Emitter, Seat};
use crate::footprint::{Atom, Formula};
use crate::kernel::summary::{AccessKind, Site};
use crate::program::{Place, Step, Treatment};
use kernweld_ir::Spelled;
use kernweld_ptx::{Base, Guard, Instruction, Operand, Reg, Space};

/// Stages are loaded so many rounds at a time that they need no more registers than this.
const REGISTERS_IN_FLIGHT: u32 = 24;

/// One copy of a site in the code that is being written.
pub struct Visit<'a> {
    pub step: &'a Step<'a>,
    pub first_word: usize,
    pub site: u32,
    /// Of the loop around it, if that is written out.
    pub iteration: usize,
}

impl Emitter<'_> {
    /// `formula + start`.
    pub fn formula(&mut self, formula: &Formula, seat: &Seat, iteration: u32, start: Operand) -> Operand {
        let mut sum = self.code.multiply_add(int(formula.constant), 1, start);
        for (atom, factor) in &formula.terms {
            let value = match atom {
                Atom::Thread(axis) => seat.thread[*axis].clone(),
                Atom::Block(axis) => seat.block[*axis].clone(),
                Atom::Counter(_) => int(iteration),
                Atom::Quotient(inner, divisor) | Atom::Remainder(inner, divisor) => {
                    let inner = self.formula(inner, seat, iteration, int(0));
                    let (quotient, remainder) = self.code.divide(inner, int(*divisor));
                    if matches!(atom, Atom::Quotient(..)) { quotient } else { remainder }
                }
            };
            sum = self.code.multiply_add(value, *factor, sum);
        }
        sum
    }

    /// A place's address in this thread, and whether the thread may load from it.
    fn address(&mut self, place: &Place, first_word: usize, seat: &Seat, iteration: u32) -> (Operand, Option<Guard>) {
        let first = first_word + place.first_word;
        let (root, start) = (self.word(first), self.word(first + 1));
        // What is known now goes into the instruction, so that many loads share one register.
        let (mut formula, mut known) = (place.formula.clone(), 0);
        for (_, factor) in formula.terms.extract_if(.., |term| matches!(term.0, Atom::Counter(_))) {
            known += i64::from(factor) * i64::from(iteration);
        }
        let (start, known) = if let Operand::Int(start) = start { (int(0), known + start) } else { (start, known) };
        let offset = self.formula(&formula, seat, iteration, start);
        let mut is_inside = seat.is_taken;
        if place.is_checked {
            let offset = self.code.multiply_add(offset.clone(), 1, int(known));
            let (least, span) = (self.word(first + 2), self.word(first + 3));
            let (distance, end) = (self.code.multiply_add(least, -1, offset), self.code.multiply_add(span, 1, int(1)));
            is_inside = self.code.below(distance, end, is_inside);
        }
        let address = match (root, offset) {
            (Operand::Reg(root), Operand::Int(offset)) => at(root, offset + known),
            (root, offset) => at(self.code.compute("mad.wide.s32", 64, [offset, int(1), root]), known),
        };
        (address, is_inside)
    }

    /// The first thread of each block asks for that block's share of each range.
    pub fn prefetch(&mut self) {
        for prefetch in &self.program.prefetches {
            let [address, share, bytes] = [0, 1, 2].map(|word| self.word(prefetch.word + word));
            let (block, thread) = (self.block_number(), self.thread_number());
            // A late block's offset must not wrap round into the range.
            let block = Operand::Reg(self.code.compute("min.u32", 32, [block, int(i16::MAX)]));
            let offset = Operand::Reg(self.code.compute("mul.lo.u32", 32, [block, share.clone()]));
            let is_first = self.code.below(thread, int(1), None);
            let asks = self.code.below(offset.clone(), bytes.clone(), is_first);
            let left = Operand::Reg(self.code.compute("sub.u32", 32, [bytes, offset.clone()]));
            let length = Operand::Reg(self.code.compute("min.u32", 32, [share, left]));
            let from = self.code.compute("mad.wide.u32", 64, [offset, int(1), address]);
            self.code.emit(asks, "cp.async.bulk.prefetch.L2.global", [at(from, 0), length]);
        }
    }

    pub fn hoist(&mut self, early: bool) {
        let mut first_word = self.program.own_words;
        for step in self.program.steps() {
            let (analysis, mut seat) = (step.body.analysis, None);
            for (&index, treatment) in &step.sites {
                let Treatment::Hoisted { place, is_early } = treatment else { continue };
                if *is_early != early {
                    continue;
                }
                let (site, seat) = (
                    &analysis.summary.sites[index as usize],
                    seat.get_or_insert_with(|| self.seat(step.seating, int(0))),
                );
                // Not `.nc`, or the assembler would move it back below the wait.
                let name = format!("ld.global.{}", data_type(site.element.bits(), site.lanes));
                let load = |iteration| {
                    let (address, is_inside) = self.address(place, first_word, seat, iteration);
                    let lanes = self.code.registers(site.element.bits(), site.lanes);
                    self.code.emit(is_inside, &name, [vector(&lanes), address]);
                    lanes
                };
                let count = place.formula.loops().first().map_or(1, |index| step.unrolled[index].most);
                let loaded = (0..count).map(load).collect();
                self.held.hoisted.insert((first_word, index), loaded);
            }
            first_word += step.words;
        }
    }

    pub fn load_cells(&mut self) {
        for cell in &self.program.cells {
            let lanes = self.code.registers(cell.element_bits, cell.lanes);
            if cell.is_preloaded {
                let seat = self.seat(cell.seating, int(0));
                let (address, is_inside) = self.address(&cell.place, 0, &seat, 0);
                let name = format!("ld.global.{}", data_type(cell.element_bits, cell.lanes));
                self.code.emit(is_inside, &name, [vector(&lanes), address]);
            }
            let is_dirty = self.code.compute("mov.u32", 32, [int(0)]);
            self.held.cells.push((lanes, is_dirty));
        }
    }

    pub fn store_cells(&mut self) {
        for (index, cell) in
            self.program.cells.iter().enumerate().filter(|(_, cell)| cell.is_written && !cell.is_transient)
        {
            let ((lanes, is_dirty), seat) = (self.held.cells[index].clone(), self.seat(cell.seating, int(0)));
            let address = self.address(&cell.place, 0, &seat, 0).0;
            let is_dirty = self.code.below(int(0), Operand::Reg(is_dirty), None);
            self.code.emit(
                is_dirty,
                &format!("st.global.{}", data_type(cell.element_bits, cell.lanes)),
                [address, vector(&lanes)],
            );
        }
    }

    pub fn load_stages(&mut self, early: bool) {
        let mut rounds = Vec::new();
        for (index, stage) in self.program.stages.iter().enumerate().filter(|it| it.1.is_early == early) {
            let (global, shared) = (self.word(stage.word), self.pool(stage.offset));
            let low = self.code.compute("cvt.u32.u64", 32, [global.clone()]);
            let shift = self.code.compute("sub.u32", 32, [shared.clone(), Operand::Reg(low)]);
            self.held.stages.insert(index, shift);
            let from = self.code.compute("mad.wide.u32", 64, [self.thread.clone(), int(stage.unit), global]);
            let to = self.code.compute("mad.lo.u32", 32, [self.thread.clone(), int(stage.unit), shared]);
            let starts = (0..stage.bytes).step_by((stage.unit * self.program.threads) as usize);
            rounds.extend(starts.map(|start| (from, to, start, stage)));
        }
        let widest = rounds.iter().map(|round| round.3.unit.div_ceil(4)).max().unwrap_or(1);
        for rounds in rounds.chunks((REGISTERS_IN_FLIGHT / widest) as usize) {
            let mut stores = Vec::new();
            for &(from, to, start, stage) in rounds {
                let (bits, lanes) = (stage.unit.min(4) * 8, stage.unit.div_ceil(4));
                let (data, ty) = (vector(&self.code.registers(bits, lanes)), data_type(bits, lanes));
                let is_inside = self.code.below(self.thread.clone(), int((stage.bytes - start) / stage.unit), None);
                self.code.emit(is_inside, &format!("ld.global.{ty}"), [data.clone(), at(from, start)]);
                stores.push((is_inside, format!("st.shared.{ty}"), [at(to, start), data]));
            }
            stores.into_iter().for_each(|(guard, name, operands)| self.code.emit(guard, &name, operands));
        }
        if !early && !self.program.stages.is_empty() {
            self.code.emit(None, "barrier.sync", [int(0)]);
        }
    }

    /// Writes an access to global memory.
    pub fn access(&mut self, mut access: Instruction, Visit { step, first_word, site: index, iteration }: Visit) {
        let analysis = step.body.analysis;
        let (site, treatment) = (&analysis.summary.sites[index as usize], step.sites.get(&index));
        // The assembler moves a non-coherent load above barriers and waits, so only what nothing writes may keep it.
        // A packed step has neither.
        access.modifiers.retain(|word| word != "nc" || step.seating.packed > 1);
        match treatment {
            None => self.code.push(access),
            Some(Treatment::Dropped) => {}
            Some(Treatment::ReadOnly) => {
                if access.space().is_some() && !self.follows_stranger {
                    access = Instruction { position: access.position, ..renamed(&access, "ld.global.nc", site) };
                }
                self.code.push(access);
            }
            Some(Treatment::Hoisted { .. }) => {
                let loaded = &self.held.hoisted[&(first_word, index)];
                self.deliver(&access, &loaded[iteration.min(loaded.len() - 1)].clone());
            }
            Some(Treatment::Cell(index)) => {
                let is_loaded = analysis.code[site.inst].operands[1..].iter().all(|&value| analysis.is_loaded(value));
                self.access_cell(&access, site, *index, is_loaded);
            }
            Some(Treatment::Staged(index)) => {
                let position = usize::from(site.kind == AccessKind::Read);
                let Operand::Address(Base::Reg(base), offset) = access.operands[position] else {
                    unreachable!("an access with a footprint has an address in a register")
                };
                let low = self.code.compute("cvt.u32.u64", 32, [Operand::Reg(base)]);
                let address = self.code.compute("add.u32", 32, [low, self.held.stages[index]].map(Operand::Reg));
                let mut copy = renamed(&access, &format!("{}.{}", access.opcode, Space::Shared.name()), site);
                copy.operands[position] = at(address, offset);
                self.code.push(copy);
                if site.kind == AccessKind::Write {
                    self.code.push(access);
                }
            }
        }
    }

    /// Gives a load's destinations the values in `lanes`.
    fn deliver(&mut self, load: &Instruction, lanes: &[Reg]) {
        for (to, &from) in elements(&load.operands[0]).iter().zip(lanes) {
            if let Operand::Reg(to) = to {
                self.code.copy(load.guard, *to, Operand::Reg(from));
            }
        }
    }

    /// A value that is stored is hidden, unless it `is_loaded` and so cannot turn out to be a constant.
    fn access_cell(&mut self, access: &Instruction, site: &Site, index: usize, is_loaded: bool) {
        let (cell, (lanes, is_dirty)) = (&self.program.cells[index], self.held.cells[index].clone());
        if site.kind == AccessKind::Write {
            for (from, &to) in elements(&access.operands[1]).iter().zip(&lanes) {
                self.code.copy(access.guard, to, from.clone());
                if !is_loaded {
                    self.hide(access.guard, to, to);
                }
            }
            return self.code.emit(access.guard, "mov.u32", [Operand::Reg(is_dirty), int(1)]);
        }
        if !cell.is_preloaded {
            let (done, is_clean) = (self.code.label(), self.code.below(Operand::Reg(is_dirty), int(1), None));
            self.code.jump_unless(is_clean, done);
            let name = format!("ld.global.{}", data_type(cell.element_bits, cell.lanes));
            self.code.emit(access.guard, &name, [vector(&lanes), access.operands[1].clone()]);
            self.code.mark(done);
        }
        self.deliver(access, &lanes);
    }
}

fn elements(operand: &Operand) -> &[Operand] {
    if let Operand::Vector(parts) = operand { parts } else { std::slice::from_ref(operand) }
}

/// The same load or store under another name, with no cache hints.
fn renamed(access: &Instruction, name: &str, site: &Site) -> Instruction {
    let lanes = if site.lanes == 1 { String::new() } else { format!(".v{}", site.lanes) };
    Instruction {
        guard: access.guard,
        ..Instruction::new(&format!("{name}{lanes}.{}", site.element.word()), access.operands[..2].to_vec())
    }
}
