//! Machine code for processors with AVX2 or AVX-512, whose wide registers, masks and permutes Cranelift does not reach.
//!
//! The code takes each warp of a team in turn to its next barrier or its end.

mod assembler;
pub mod avx2;
mod avx512;
mod opcodes;
mod scalar;
mod select;

use super::ir::{Function, Op, Table};
use crate::run::abi::Context;
use crate::run::team::{Team, Warp};
use assembler::{Assembler, Label, RAX, RBP, RBX, RDI, RDX, RSP, Rm, Source, opcode, plain};
use cranelift_codegen::ir::condcodes::IntCC;
use opcodes::{LOAD_VECTOR, STORE_VECTOR};
use regalloc2::{Allocation, Block, Edit, Inst, InstOrEdit, Output, RegClass};
use scalar::{ADDRESS, LOAD, STORE, condition};
use select::{Kind, MASKS, Machine};
use smallvec::SmallVec;
use std::mem::offset_of;

/// Holds the warp's frame, which starts with where it carries on.
const FRAME: u8 = 15;
const FIRST_SLOT: usize = 64;
const SAVED: [u8; 6] = [RBX, RBP, 12, 13, 14, 15];
const ZERO_UPPER: [u8; 3] = [0xc5, 0xf8, 0x77];

pub struct Assembly {
    /// To be placed at a multiple of 64.
    pub bytes: Vec<u8>,
    pub entry: usize,
    pub frame_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Isa {
    Avx2,
    Avx512,
}

impl Isa {
    #[cfg(target_arch = "x86_64")]
    pub fn is_supported(self) -> bool {
        use std::arch::is_x86_feature_detected as has;
        match self {
            Isa::Avx2 => has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt"),
            Isa::Avx512 => {
                has!("avx512f")
                    && has!("avx512bw")
                    && has!("avx512cd")
                    && has!("avx512dq")
                    && has!("avx512vl")
                    && has!("bmi2")
            }
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn is_supported(self) -> bool {
        false
    }

    fn vector_bytes(self) -> usize {
        if self == Isa::Avx2 { 32 } else { 64 }
    }
}

#[derive(Clone, Default)]
pub struct Operands {
    sources: SmallVec<[Source; 4]>,
    result: u8,
    /// For an access that loops over its lanes.
    counter: u8,
}

impl Operands {
    fn rm(&self, index: usize) -> Rm {
        let Source::Rm(rm) = self.sources[index] else { unreachable!("`select` chose no immediate here") };
        rm
    }

    fn register(&self, index: usize) -> u8 {
        let Rm::Register(register) = self.rm(index) else { unreachable!("`select` asked for a register") };
        register
    }
}

fn team(offset: usize) -> Rm {
    Rm::At(RBX, offset as i32)
}

fn place(allocation: Allocation) -> Rm {
    match allocation.as_reg() {
        Some(register) => Rm::Register(register.hw_enc() as u8),
        None => Rm::At(FRAME, (FIRST_SLOT + 8 * allocation.index()) as i32),
    }
}

struct Writer<'a> {
    out: Assembler,
    tables: &'a [Table],
    machine: &'a Machine,
    output: &'a Output,
    /// Where each table that is used lies.
    placed: Vec<Option<usize>>,
    labels: Vec<Label>,
    /// Goes on to the next warp.
    next: Label,
    has_barriers: bool,
    detours: Vec<avx2::Detour>,
}

pub fn assemble(function: &Function, isa: Isa) -> Assembly {
    let function = if isa == Isa::Avx2 { &avx2::rewrite(function) } else { function };
    let machine = &select::select(function, isa);
    let options = regalloc2::RegallocOptions { validate_ssa: cfg!(debug_assertions), ..Default::default() };
    let output = &regalloc2::run(machine, &machine.environment(), &options)
        .unwrap_or_else(|error| panic!("registers cannot be allocated: {error}"));
    let (mut out, mut placed, tables) = (Assembler::default(), vec![None; function.tables.len()], &function.tables[..]);
    if isa == Isa::Avx2 {
        out.begin_avx2();
    }
    for instruction in &machine.instructions {
        if let (Kind::Op(Op::Table(index)), _) | (_, Some((_, Op::Table(index)))) =
            (instruction.kind, instruction.inline)
        {
            placed[index as usize].get_or_insert_with(|| {
                out.bytes
                    .extend(tables[index as usize].iter().flat_map(|word| word.to_le_bytes()).take(isa.vector_bytes()));
                out.bytes.len() - isa.vector_bytes()
            });
        }
    }
    let has_barriers = function.has_barriers();
    let (entry, frame_bytes) = (out.bytes.len(), (FIRST_SLOT + 8 * output.num_spillslots).next_multiple_of(64));
    let (labels, next) = (machine.sections.iter().map(|_| out.label()).collect(), out.label());
    let mut writer = Writer { out, tables, machine, output, placed, labels, next, has_barriers, detours: Vec::new() };
    writer.function(frame_bytes as i32, function.sweeps_rows);
    writer.detours.into_iter().for_each(|detour| writer.out.detour(detour));
    Assembly { bytes: writer.out.finish(), entry, frame_bytes }
}

impl Writer<'_> {
    fn function(&mut self, frame_bytes: i32, sweeps_rows: bool) {
        let (out, context) = (&mut self.out, offset_of!(Team, context));
        let (start, done) = (out.label(), out.label());
        SAVED.iter().for_each(|&register| out.put(&[0x40 | register >> 3, 0x50 | register & 7]));
        out.combine(5, true, RSP, Source::Number(8));
        out.legacy(plain(LOAD, true), RBX, Rm::Register(RDI));
        out.legacy(plain(LOAD, true), RBP, team(offset_of!(Team, first)));
        out.legacy(plain(LOAD, true), FRAME, team(offset_of!(Team, frames)));
        out.jump(start);

        out.bind(done);
        out.put(&ZERO_UPPER);
        out.combine(0, true, RSP, Source::Number(8));
        SAVED.iter().rev().for_each(|&register| out.put(&[0x40 | register >> 3, 0x58 | register & 7]));
        out.put(&[0xc3]);

        out.bind(self.next);
        if sweeps_rows {
            let column = team(context + offset_of!(Context, block_index));
            out.legacy(plain(LOAD, false), RAX, column);
            out.combine(0, false, RAX, Source::Number(1));
            out.legacy(plain(STORE, false), RAX, column);
            out.compare(false, RAX, Source::Rm(team(offset_of!(Team, row_end))));
        } else {
            out.combine(0, true, RBP, Source::Number(size_of::<Warp>() as u64));
            out.compare(true, RBP, Source::Rm(team(offset_of!(Team, end))));
        }
        out.jump_if(condition(IntCC::Equal), done);
        if self.has_barriers {
            out.combine(0, true, FRAME, Source::Number(frame_bytes as u64));
        }
        out.bind(start);
        out.legacy(plain(STORE, true), RBP, team(offset_of!(Team, warp)));
        if self.has_barriers {
            out.with_immediate(plain(0x81, false), 7, team(context + offset_of!(Context, resume_mask)), 0);
            out.jump_if(condition(IntCC::Equal), self.labels[0]);
            out.legacy(plain(0xff, false), 4, Rm::At(FRAME, 0));
        }

        let sections = &self.machine.sections;
        let mut order: Vec<_> =
            (0..sections.len()).filter(|&it| it == 0 || self.through(it) == self.labels[it]).collect();
        order.sort_by_key(|&section| sections[section].is_aside);
        for (index, &section) in order.iter().enumerate() {
            self.out.bind(self.labels[section]);
            for item in self.output.block_insts_and_edits(self.machine, Block::new(section)) {
                match item {
                    InstOrEdit::Edit(&Edit::Move { from, to }) => self.copy(to, from),
                    InstOrEdit::Inst(inst) => {
                        self.instruction(inst, section, order.get(index + 1).map(|&it| self.labels[it]))
                    }
                }
            }
        }
    }

    /// Where a jump to a section can go: past any that only jump forwards or exit.
    fn through(&self, mut section: usize) -> Label {
        while self.output.block_insts_and_edits(self.machine, Block::new(section)).nth(1).is_none() {
            let this = &self.machine.sections[section];
            match this.successors[..] {
                [] if !self.has_barriers => return self.next,
                [to] if to.index() > section || self.is_solid(to.index()) => section = to.index(),
                _ => break,
            }
        }
        self.labels[section]
    }

    fn is_solid(&self, section: usize) -> bool {
        self.machine.sections[section].instructions.len() > 1
    }

    fn copy(&mut self, to: Allocation, from: Allocation) {
        let register = to.as_reg().or(from.as_reg()).expect("regalloc2 moves by way of a register");
        let (number, out) = (register.hw_enc() as u8, &mut self.out);
        match (register.class(), to.is_reg()) {
            (RegClass::Int, true) => out.legacy(plain(LOAD, true), number, place(from)),
            (RegClass::Int, false) => out.legacy(plain(STORE, true), number, place(to)),
            (MASKS, true) => out.load_mask(number, place(from)),
            (MASKS, false) => out.vex(opcode(0, 1, 0x91, false), false, number, 0, place(to)),
            (RegClass::Vector, true) => self.load_vector(number, place(from)),
            (RegClass::Vector, false) if self.machine.isa == Isa::Avx2 => {
                out.vex(STORE_VECTOR, true, number, 0, place(to))
            }
            (RegClass::Vector, false) => out.store_vector(place(to), number),
        }
    }

    fn load_vector(&mut self, to: u8, from: Rm) {
        match self.machine.isa {
            Isa::Avx2 => self.out.vex(LOAD_VECTOR, true, to, 0, from),
            Isa::Avx512 => self.out.load_vector(to, from),
        }
    }

    fn table(&self, index: u32) -> Rm {
        Rm::Earlier(self.placed[index as usize].expect("every table in use was placed"))
    }

    /// Notes where the warp carries on in the next round.
    fn resume_at(&mut self, label: Label) {
        self.out.towards(&[0x48, ADDRESS, 0x05], label);
        self.out.legacy(plain(STORE, true), RAX, Rm::At(FRAME, 0));
    }

    fn instruction(&mut self, inst: Inst, section: usize, following: Option<Label>) {
        let (instruction, allocations) = (&self.machine.instructions[inst.index()], self.output.inst_allocs(inst));
        let mut x =
            Operands { sources: allocations.iter().map(|&it| Source::Rm(place(it))).collect(), ..Operands::default() };
        if matches!(instruction.kind, Kind::Op(op) if select::loops(op)) {
            x.counter = x.register(x.sources.len() - 1);
            x.sources.pop();
        }
        if matches!(instruction.kind, Kind::Op(op) if op.class().is_some()) {
            x.result = x.register(x.sources.len() - 1);
            x.sources.pop();
        }
        match instruction.inline {
            Some((index, Op::Constant(value))) => x.sources.insert(index, Source::Number(value)),
            Some((index, Op::Table(table))) => x.sources.insert(index, Source::Rm(self.table(table))),
            _ => {}
        }
        let successor = |index: usize| self.through(self.machine.sections[section].successors[index].index());
        let onward = match instruction.kind {
            Kind::Op(op) => return self.op(op, &x),
            Kind::Jump => successor(0),
            Kind::Exit => {
                if self.has_barriers {
                    self.resume_at(self.next);
                }
                self.next
            }
            Kind::Branch(test, wide) => {
                let (yes, no) = (successor(0), successor(1));
                match instruction.operands[0].class() {
                    MASKS => self.out.vex(opcode(0, 1, 0x98, false), false, x.register(0), 0, x.rm(1)),
                    _ => self.out.compare(wide, x.register(0), x.sources[1]),
                }
                let falls = Some(yes) == following;
                self.out.jump_if(condition(test) ^ u8::from(falls), if falls { no } else { yes });
                if falls { yes } else { no }
            }
        };
        if Some(onward) != following {
            self.out.jump(onward);
        }
    }

    fn op(&mut self, op: Op, x: &Operands) {
        let is_wide = self.machine.isa == Isa::Avx512;
        match op {
            Op::Table(index) if self.tables[index as usize] == [0; 16] && is_wide => self.out.clear_vector(x.result),
            Op::Table(index) if self.tables[index as usize] == [0; 16] => self.out.clear_half(x.result),
            Op::Table(index) => self.load_vector(x.result, self.table(index)),
            Op::Call { function, helper } => {
                self.out.put(&ZERO_UPPER);
                self.out.legacy(plain(LOAD, true), RDI, Rm::Register(RBX));
                self.out.number(RDX, helper);
                self.out.number(RAX, function);
                self.out.legacy(plain(0xff, false), 2, Rm::Register(RAX));
            }
            Op::Barrier => {
                let (after, stops) = (self.out.label(), offset_of!(Team, context) + offset_of!(Context, stops));
                self.resume_at(after);
                self.out.with_immediate(plain(0xc7, false), 0, team(stops), 1);
                self.out.jump(self.next);
                self.out.bind(after);
            }
            _ if self.out.scalar(op, x) => {}
            _ if is_wide => self.out.avx512(op, x),
            _ => self.detours.extend(self.out.avx2(op, self.tables, x)),
        }
    }
}
