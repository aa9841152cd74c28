//! Writes one program: finds the block's instance, reads its words, and runs its steps.

use super::builder::{Builder, at, int};
use super::{Gate, POOL, Wait, parameter, release};
use crate::compilation::Choice;
use crate::program::{Body, Grid, Program, Seating, Step};
use crate::slots::{ARENA, DIRECTORY, FIRST_BLOCK, Layout, ROWS, Source, ZERO};
use kernweld_graph::Dim3;
use kernweld_ptx::{Guard, Label, Operand, Reg, Symbol};
use rustc_hash::FxHashMap;

/// So many words of the row are loaded before the wait. The rest are loaded where they are first used.
const EARLY_WORDS: usize = 16;

pub struct Emitter<'a> {
    pub code: &'a mut Builder,
    pub program: &'a Program<'a>,
    layout: &'a Layout,
    /// Where the program's parameters start.
    parameters: u32,
    launch_threads: u32,
    pub thread: Operand,
    /// The block's coordinates and the grid's size, unless the program is folded.
    block: [Operand; 3],
    grid: [Operand; 3],
    row: Option<Reg>,
    loaded: FxHashMap<Source, Reg>,
    /// The counter of the run that is being written.
    iteration: Option<Reg>,
    has_waited: bool,
    pub loads_late: bool,
    /// What its region never writes may be written until its wait, so no load may move above that.
    pub follows_stranger: bool,
    /// The flag that it sets in place of trapping.
    pub alarm: Option<u32>,
    pub held: Held,
    /// The variable that is each kernel's local memory. Steps take turns with it.
    pub locals: FxHashMap<Body<'a>, u32>,
}

/// What the program holds outside global memory.
#[derive(Default)]
pub struct Held {
    /// By the first word of the step and by site: the lanes loaded for each iteration.
    pub hoisted: FxHashMap<(usize, u32), Vec<Vec<Reg>>>,
    /// Each cell's lanes, and whether it has been written.
    pub cells: Vec<(Vec<Reg>, Reg)>,
    /// For each stage, what turns the low half of a global address into a shared one.
    pub stages: FxHashMap<usize, Reg>,
}

/// What a step's thread sees of its place.
#[derive(Clone)]
pub struct Seat {
    pub thread: [Operand; 3],
    pub block: [Operand; 3],
    pub grid: [Operand; 3],
    /// Which of the blocks that run abreast it is in.
    pub lane: Operand,
    /// `None` if every thread has a seat.
    pub is_taken: Option<Guard>,
}

fn axes(size: Dim3) -> usize {
    size.iter().rposition(|&size| size > 1).map_or(0, |last| last + 1)
}

impl<'a> Emitter<'a> {
    pub fn new(
        code: &'a mut Builder,
        program: &'a Program<'a>,
        layout: &'a Layout,
        parameters: u32,
        launch_threads: u32,
        loads_late: bool,
    ) -> Self {
        let (loaded, held, locals) = Default::default();
        let (thread, block, grid) = (int(0), [0; 3].map(int), [1; 3].map(int));
        Emitter {
            code,
            program,
            layout,
            parameters,
            launch_threads,
            thread,
            block,
            grid,
            row: None,
            loaded,
            iteration: None,
            has_waited: false,
            loads_late,
            follows_stranger: false,
            alarm: None,
            held,
            locals,
        }
    }

    pub fn emit(mut self, wait: Wait, gate: Gate) {
        let end = self.code.label();
        self.follows_stranger = wait == Wait::First;
        self.alarm = if let Gate::Sets(flag) = gate { Some(flag) } else { None };
        self.thread = self.special("tid.x");
        if self.program.threads < self.launch_threads {
            // A thread that has returned counts as arrived at every barrier, and the others do the waiting.
            let is_needed = self.code.below(self.thread.clone(), int(self.program.threads), None);
            self.code.jump_unless(is_needed, end);
        }
        self.find_instance();
        let in_row = (0..self.layout.words.len()).filter(|&word| matches!(self.layout.words[word].0, Source::Row(_)));
        for word in in_row.collect::<Vec<_>>() {
            if self.loaded.len() < EARLY_WORDS && !self.loads_late {
                self.word(word);
            }
        }
        self.prefetch();
        if wait == Wait::First {
            self.code.emit(None, "griddepcontrol.wait", []);
            release(self.code);
        }
        self.hoist(true);
        self.load_stages(true);
        if wait == Wait::Late {
            self.code.emit(None, "griddepcontrol.wait", []);
        }
        self.has_waited = true;
        // Loaded now and tested later, so that it costs no latency of its own.
        let flag = self.flag(gate).map(|flag| self.code.compute("ld.global.u32", 32, [flag]));
        self.hoist(false);
        self.load_cells();
        self.load_stages(false);
        if let Some(flag) = flag {
            self.skip_unless(Operand::Reg(flag), matches!(gate, Gate::IfSet(_)), end);
        }
        let mut first_word = self.program.own_words;
        for run in &self.program.runs {
            let repeats = (run.count > 1).then(|| self.code.begin_loop());
            self.iteration = repeats.map(|(counter, _)| counter);
            let mut steps = Vec::new();
            for step in &run.steps {
                steps.push((step, first_word));
                first_word += step.words;
            }
            let layout = self.layout;
            let conditions = |&(step, first_word): &(&Step, usize)| -> Vec<_> {
                step.conditions.iter().map(|(test, word)| (*test, layout.words[first_word + word].0)).collect()
            };
            // An optional step's words mean nothing in the rounds that do not pick it.
            let are_one_body = |a: &(&Step, usize), b: &_| !a.0.is_optional && conditions(a) == conditions(b);
            steps.chunk_by(are_one_body).for_each(|steps| self.body(steps));
            repeats.into_iter().for_each(|repeats| self.code.end_loop(repeats, run.count));
        }
        self.store_cells();
        if let Some(flag) = self.flag(gate).filter(|_| matches!(gate, Gate::IfSet(_))) {
            self.code.emit(None, "st.global.u32", [flag, int(0)]);
        }
        self.code.mark(end);
        self.code.emit(None, "ret", []);
    }

    /// Writes steps that have the same conditions. All threads agree on those, so a barrier among the steps may be skipped,
    /// but later steps rely on there being one.
    fn body(&mut self, steps: &[(&'a Step<'a>, usize)]) {
        let ((first, first_word), layout) = (steps[0], self.layout);
        let (skipped, end, loaded) = (self.code.label(), self.code.label(), self.loaded.clone());
        if first.is_optional {
            let runs = self.word(first_word + first.words - 1);
            self.skip_unless(runs, true, end);
        }
        let is_conditional = !first.conditions.is_empty();
        let addresses: Vec<_> = first.conditions.iter().map(|(_, word)| self.word(first_word + word)).collect();
        if is_conditional && first.has_barrier {
            self.code.emit(None, "barrier.sync", [int(0)]);
        }
        for (&(test, _), address) in first.conditions.iter().zip(addresses) {
            let address = at(self.code.compute("mov.b64", 64, [address]), 0);
            let word = Operand::Reg(self.code.compute("ld.global.u32", 32, [address]));
            let predicate = match test {
                Choice::NotZero => self.code.compute("setp.eq.u32", 1, [word, int(0)]),
                Choice::Equal(value) => self.code.compute("setp.ne.u32", 1, [word, int(value)]),
            };
            self.code.jump(Some(Guard { predicate, negated: false }), skipped);
        }
        let check = |&(step, first_word): &(&'a Step, usize)| {
            let limits =
                step.check.iter().flatten().map(|(formula, word)| (formula, layout.words[first_word + word].0));
            step.check.is_some().then(|| (step.seating, limits.collect::<Vec<_>>()))
        };
        for alike in steps.chunk_by(|a, b| !b.0.has_barrier && check(a).is_some() && check(a) == check(b)) {
            self.steps(alike, alike[0].0.has_barrier && !(is_conditional && alike[0].1 == first_word));
        }
        if is_conditional {
            self.code.jump(None, end);
            self.code.mark(skipped);
            if steps[1..].iter().any(|(step, _)| step.has_barrier) {
                self.code.emit(None, "barrier.sync", [int(0)]);
            }
            // What the steps loaded is not there if they were skipped.
            self.loaded = loaded;
        }
        self.code.mark(end);
    }

    fn flag(&mut self, gate: Gate) -> Option<Operand> {
        let (Gate::IfClear(offset) | Gate::IfSet(offset)) = gate else { return None };
        Some(at(self.code.compute("ld.param.u64", 64, [parameter(ARENA)]), offset))
    }

    /// Jumps unless a word is zero, or unless it is not if `is_set`.
    pub fn skip_unless(&mut self, word: Operand, is_set: bool, label: Label) {
        let predicate = self.code.compute("setp.ne.u32", 1, [word, int(0)]);
        self.code.jump(Some(Guard { predicate, negated: is_set }), label);
    }

    fn special(&mut self, name: &str) -> Operand {
        Operand::Reg(self.code.compute("mov.u32", 32, [Operand::Special(name.into())]))
    }

    /// The block's index in its instance.
    pub fn block_number(&mut self) -> Operand {
        let ([x, y, z], [width, height, _]) = (self.block.clone(), self.grid.clone());
        let row = Operand::Reg(self.code.compute("mad.lo.u32", 32, [z, height, y]));
        Operand::Reg(self.code.compute("mad.lo.u32", 32, [row, width, x]))
    }

    /// The thread's index in its block.
    pub fn thread_number(&mut self) -> Operand {
        let Some([width, height, _]) = self.program.native_block() else { return self.thread.clone() };
        let [y, z] = ["tid.y", "tid.z"].map(|name| self.special(name));
        let row = self.code.multiply_add(z, height, y);
        self.code.multiply_add(row, width, self.thread.clone())
    }

    fn header(&mut self, field: u32) -> Operand {
        Operand::Reg(self.code.compute("ld.param.u32", 32, [parameter(self.parameters + field)]))
    }

    /// The address of a byte of the arena.
    pub fn in_arena(&mut self, offset: Operand) -> Reg {
        let arena = self.code.compute("ld.param.u64", 64, [parameter(ARENA)]);
        self.code.compute("mad.wide.u32", 64, [offset, int(1), Operand::Reg(arena)])
    }

    /// The address of entry `index` of one of the program's tables in the arena.
    fn entry(&mut self, table: u32, index: Operand, bytes: u32) -> Reg {
        let start = self.header(table);
        let offset = self.code.multiply_add(index, bytes, start);
        self.in_arena(offset)
    }

    fn find_instance(&mut self) {
        let (mut instance, mut index) = (int(0), int(0));
        if self.program.grid != Grid::Native {
            let (block, first) = (self.special("ctaid.x"), self.header(FIRST_BLOCK));
            instance = Operand::Reg(self.code.compute("sub.u32", 32, [block, first]));
        }
        if self.layout.has_directory {
            let (entry, found) = (self.entry(DIRECTORY, instance, 8), self.code.registers(32, 2));
            self.code.emit(None, "ld.global.v2.u32", [super::builder::vector(&found), at(entry, 0)]);
            (instance, index) = (Operand::Reg(found[0]), Operand::Reg(found[1]));
        } else if let Grid::Flat { .. } = self.program.grid {
            let blocks = self.word(0);
            (instance, index) = self.code.divide(instance, blocks);
        }
        self.row = (self.layout.row_bytes > 0).then(|| self.entry(ROWS, instance, self.layout.row_bytes));
        if self.program.grid != Grid::Folded {
            self.grid = [1, 2, 3].map(|word| self.word(word));
            self.block = match self.program.grid {
                Grid::Flat { axes } => self.code.coordinates(index, &self.grid, axes),
                _ => ["ctaid.x", "ctaid.y", "ctaid.z"].map(|name| self.special(name)),
            };
        }
    }

    /// A word's value. Unless words load late, it is kept for later uses, so every thread must pass this point.
    pub fn word(&mut self, index: usize) -> Operand {
        let (source, bits) = self.layout.words[index];
        let row = || self.row.expect("a program with words in its row has one");
        // The assembler moves non-coherent loads freely: above barriers, which helps, and below the wait, which does not.
        let load = format!("ld.global{}.b{bits}", if self.has_waited { ".nc" } else { "" });
        Operand::Reg(match source {
            Source::Baked(value) if bits == 32 => return int(value as i32),
            Source::Baked(value) => return int(value as i64),
            Source::Parameter(offset) => {
                self.code.compute(&format!("ld.param.b{bits}"), bits, [parameter(self.parameters + offset)])
            }
            Source::Row(offset) if self.loads_late => self.code.compute(&load, bits, [at(row(), offset)]),
            Source::Row(offset) => {
                let address = at(row(), offset);
                *self.loaded.entry(source).or_insert_with(|| self.code.compute(&load, bits, [address]))
            }
            Source::Iterated { offset, .. } => {
                let iteration =
                    Operand::Reg(self.iteration.expect("only a step in a loop has a word for each iteration"));
                let entry = self.code.compute("mad.wide.u32", 64, [iteration, int(bits / 8), Operand::Reg(row())]);
                self.code.compute(&load, bits, [at(entry, offset)])
            }
        })
    }

    /// Copies a register in a way that the assembler cannot see through, so that it folds no arithmetic across.
    pub fn hide(&mut self, guard: Option<Guard>, to: Reg, from: Reg) {
        let bits = self.code.bits(from);
        let zero = self.code.compute(&format!("ld.param.b{bits}"), bits, [parameter(ZERO)]);
        self.code.emit(guard, &format!("xor.b{bits}"), [to, from, zero].map(Operand::Reg));
    }

    /// The 32-bit address of a byte of the kernel's shared memory.
    pub fn pool(&mut self, offset: u32) -> Operand {
        let pool = self.code.compute("mov.u32", 32, [Operand::Symbol(Symbol::Global(POOL.into()), 0)]);
        self.code.multiply_add(Operand::Reg(pool), 1, int(offset))
    }

    /// The place that this thread takes in one pass over a step's blocks.
    pub fn seat(&mut self, seating: Seating, pass: Operand) -> Seat {
        let (mut lane, mut thread, mut is_taken) = (int(0), self.thread.clone(), None);
        if seating.split > 1 {
            let [x, y, z] = self.block.clone();
            let (x, part) = self.code.divide(x, int(seating.split));
            let thread = self.code.multiply_add(part, self.program.threads, thread);
            let thread = self.code.coordinates(thread, &seating.block.map(int), axes(seating.block));
            return Seat { thread, block: [x, y, z], grid: self.grid.clone(), lane, is_taken };
        }
        if seating.abreast > 1 {
            (lane, thread) = self.code.divide(thread, int(seating.stride()));
            if seating.abreast * seating.stride() < self.program.threads {
                is_taken = self.code.below(lane.clone(), int(seating.abreast), is_taken);
            }
        }
        if seating.threads() < if seating.abreast > 1 { seating.stride() } else { self.program.threads } {
            is_taken = self.code.below(thread.clone(), int(seating.threads()), is_taken);
        }
        let thread = match self.program.native_block() {
            Some(_) => ["tid.x", "tid.y", "tid.z"].map(|name| self.special(name)),
            None => self.code.coordinates(thread, &seating.block.map(int), axes(seating.block)),
        };
        let Some(grid) = seating.folded else {
            let (mut block, is_first) = (self.block.clone(), pass == int(0));
            block[0] = self.code.multiply_add(block[0].clone(), seating.packed, pass);
            if !is_first && !matches!(self.grid[0], Operand::Int(x) if x % i64::from(seating.packed) == 0) {
                is_taken = self.code.below(block[0].clone(), self.grid[0].clone(), is_taken);
            }
            return Seat { thread, block, grid: self.grid.clone(), lane, is_taken };
        };
        let is_full = matches!(pass, Operand::Int(pass) if pass + 1 < seating.passes().into());
        let index = self.code.multiply_add(pass, seating.abreast, lane.clone());
        if !is_full && !seating.blocks().is_multiple_of(seating.abreast) {
            is_taken = self.code.below(index.clone(), int(seating.blocks()), is_taken);
        }
        Seat {
            thread,
            block: self.code.coordinates(index, &grid.map(int), axes(grid)),
            grid: grid.map(int),
            lane,
            is_taken,
        }
    }
}
