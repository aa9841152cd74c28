//! Builds a kernel's [`Summary`] by running through its blocks once, with expressions in place of values.

use super::cfg::Cfg;
use super::flatten::{Code, Exit};
use super::instruction::{self, ARGUMENT, Class, DYNAMIC_SHARED, STATIC_SHARED};
use super::summary::*;
use crate::Obstacle;
use kernweld_ptx::{Base, Guard, Instruction, Operand, Reg, Space};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// Bounds blocks times registers whose value depends on the way taken.
const MAX_STATE: usize = 4 << 20;

/// The values of the registers that differ from one point of the code to another.
type State = BTreeMap<Reg, ValueId>;

struct Builder<'a> {
    code: &'a Code,
    summary: Summary,
    interned: FxHashMap<(Expr, u32), ValueId>,
    /// Whether a register has one definition, which comes before every use.
    is_fixed: Vec<bool>,
    fixed: FxHashMap<Reg, ValueId>,
    state: State,
    path: PathId,
    /// The loops around the current block.
    varies: LoopSet,
}

pub fn summarise(code: &Code, cfg: &Cfg) -> Result<Summary, Obstacle> {
    let is_fixed = fixed_registers(code, cfg);
    if is_fixed.iter().filter(|fixed| !**fixed).count() * cfg.order.len() > MAX_STATE {
        return Err(Obstacle::TooLarge);
    }
    let entry = Path { parent: 0, depth: 0, step: PathStep::Entry };
    let summary = Summary { paths: vec![entry], ..Summary::default() };
    let (interned, fixed, state) = Default::default();
    let mut builder = Builder { code, summary, interned, is_fixed, fixed, state, path: 0, varies: 0 };
    let mut arrivals: Vec<Vec<(PathId, State)>> = vec![Vec::new(); code.blocks.len()];
    arrivals[0].push((0, State::new()));
    let mut headers = Vec::new();
    let first_branch = code.pure_line(0).take_while(|&block| cfg.loop_of[block].is_none()).last();
    for &block in &cfg.order {
        builder.varies = cfg.loops_around(block).map(loop_bit).fold(0, |all, bit| all | bit);
        let starts = cfg.loop_of[block].filter(|&index| cfg.loops[index].header == block);
        builder.merge(std::mem::take(&mut arrivals[block]));
        if let Some(index) = starts {
            headers.push(builder.enter_loop(cfg, index));
        }
        for (index, instruction) in code.blocks[block].instructions.iter().enumerate() {
            builder.instruction(block, index, instruction);
        }
        match code.blocks[block].exit {
            Exit::Jump(to) => arrivals[to].push((builder.path, builder.state.clone())),
            Exit::Branch { guard, taken, otherwise } => {
                for (to, other, holds) in [(taken, otherwise, true), (otherwise, taken, false)] {
                    if first_branch == Some(block) && code.just_returns(other) {
                        let (condition, holds) = (builder.get(guard.predicate), holds != guard.negated);
                        builder.summary.opening = Some(Opening { block, onward: to, condition, holds });
                    }
                    arrivals[to].push((builder.path_if(guard, holds), builder.state.clone()));
                }
            }
            Exit::Return | Exit::Trap => {}
        }
    }
    // What has arrived at a header since it was visited came round its loop.
    for (index, carried) in headers.into_iter().enumerate() {
        builder.close_loop(index, &carried, &arrivals[cfg.loops[index].header]);
    }
    builder.summary.steers = steering(&builder.summary, code.pieces.len());
    Ok(builder.summary)
}

fn fixed_registers(code: &Code, cfg: &Cfg) -> Vec<bool> {
    let mut home = vec![None; code.registers.len()];
    let mut is_fixed = vec![true; code.registers.len()];
    for &block in &cfg.order {
        let comes_before = |home: Option<usize>| home.is_some_and(|home| home == block || cfg.dominates(home, block));
        for instruction in &code.blocks[block].instructions {
            for reg in instruction::read(instruction) {
                is_fixed[reg.0 as usize] &= comes_before(home[reg.0 as usize]);
            }
            for reg in instruction::written(instruction) {
                is_fixed[reg.0 as usize] &=
                    home[reg.0 as usize].replace(block).is_none() && instruction.guard.is_none();
            }
        }
        if let Exit::Branch { guard, .. } = code.blocks[block].exit {
            is_fixed[guard.predicate.0 as usize] &= comes_before(home[guard.predicate.0 as usize]);
        }
    }
    is_fixed
}

fn steering(summary: &Summary, pieces: usize) -> Vec<bool> {
    let conditions = summary.paths.iter().filter_map(|path| match path.step {
        PathStep::Holds(condition, _) => Some(condition),
        _ => None,
    });
    let mut pending: Vec<_> = summary.sites.iter().map(|site| site.address).chain(conditions).collect();
    let (mut seen, mut steers) = (vec![false; summary.values.len()], vec![false; pieces]);
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut seen[id as usize], true) {
            if let Expr::Argument(piece) = summary.value(id).expr {
                steers[piece] = true;
            }
            pending.extend(summary.operands(id));
        }
    }
    steers
}

impl Builder<'_> {
    /// A value that equals no other.
    fn unique(&mut self, expr: Expr, bits: u32) -> ValueId {
        self.summary.values.push(Value { expr, bits, varies: self.varies });
        self.summary.values.len() as ValueId - 1
    }

    fn pure(&mut self, expr: Expr, bits: u32) -> ValueId {
        if let Some(&id) = self.interned.get(&(expr.clone(), bits)) {
            return id;
        }
        let id = self.unique(expr.clone(), bits);
        let operands = self.summary.operands(id);
        self.summary.values[id as usize].varies =
            operands.iter().fold(0, |all, &id| all | self.summary.value(id).varies);
        self.interned.insert((expr, bits), id);
        id
    }

    fn binary(&mut self, op: Op, left: ValueId, right: ValueId) -> ValueId {
        self.pure(Expr::Binary(op, left, right), self.summary.value(left).bits)
    }

    fn with_constant(&mut self, op: Op, left: ValueId, constant: i64) -> ValueId {
        let right = self.pure(Expr::Constant(constant), self.summary.value(left).bits);
        self.binary(op, left, right)
    }

    fn resize(&mut self, value: ValueId, bits: u32, signed: bool) -> ValueId {
        let from = self.summary.value(value).bits;
        if from == bits { value } else { self.pure(Expr::Resize { value, from: from.min(bits), signed }, bits) }
    }

    fn bits(&self, reg: Reg) -> u32 {
        self.code.registers[reg.0 as usize].bits()
    }

    fn get(&mut self, reg: Reg) -> ValueId {
        let known = self.fixed.get(&reg).or(self.state.get(&reg)).copied();
        known.unwrap_or_else(|| self.unique(Expr::Unknown, self.bits(reg)))
    }

    fn set(&mut self, reg: Reg, value: ValueId) {
        if self.is_fixed[reg.0 as usize] {
            self.fixed.insert(reg, value);
        } else {
            self.state.insert(reg, value);
        }
    }

    fn extend_path(&mut self, step: PathStep) -> PathId {
        let depth = self.summary.paths[self.path as usize].depth + 1;
        self.summary.paths.push(Path { parent: self.path, depth, step });
        self.summary.paths.len() as PathId - 1
    }

    fn path_if(&mut self, guard: Guard, holds: bool) -> PathId {
        let condition = self.get(guard.predicate);
        self.extend_path(PathStep::Holds(condition, holds != guard.negated))
    }

    /// What holds on all of several paths.
    fn common(&self, paths: impl Iterator<Item = PathId>) -> PathId {
        let path = |id: PathId| self.summary.paths[id as usize];
        let meet = |mut a: PathId, mut b: PathId| {
            while a != b {
                if path(a).depth >= path(b).depth { a = path(a).parent } else { b = path(b).parent }
            }
            a
        };
        paths.reduce(meet).unwrap_or(0)
    }

    fn merge(&mut self, mut arrivals: Vec<(PathId, State)>) {
        self.path = self.common(arrivals.iter().map(|arrival| arrival.0));
        self.state = if arrivals.len() == 1 { arrivals.remove(0).1 } else { State::new() };
        let registers: BTreeSet<Reg> = arrivals.iter().flat_map(|(_, state)| state.keys().copied()).collect();
        for reg in registers {
            // On a way that leaves the register unset, any value will do.
            let inputs: Vec<_> = arrivals.iter().filter_map(|(path, state)| Some((*path, *state.get(&reg)?))).collect();
            let agree = inputs.iter().all(|input| input.1 == inputs[0].1);
            let value = if agree { inputs[0].1 } else { self.join(inputs, self.bits(reg)) };
            self.state.insert(reg, value);
        }
    }

    fn join(&mut self, inputs: Vec<(PathId, ValueId)>, bits: u32) -> ValueId {
        let varies = inputs.iter().fold(self.varies, |all, input| all | self.summary.value(input.1).varies);
        let id = self.unique(Expr::Join(inputs), bits);
        self.summary.values[id as usize].varies = varies;
        id
    }

    /// Returns the registers that the loop changes, with their values at its top.
    fn enter_loop(&mut self, cfg: &Cfg, index: usize) -> Vec<(Reg, ValueId)> {
        let blocks = &cfg.loops[index].blocks;
        let instructions = blocks.iter().flat_map(|&block| &self.code.blocks[block].instructions);
        let mut changed: BTreeSet<_> = instructions.flat_map(instruction::written).collect();
        changed.retain(|reg| !self.is_fixed[reg.0 as usize]);
        let targets = blocks.iter().flat_map(|&block| self.code.blocks[block].exit.successors());
        let exits = targets.filter(|&to| !cfg.loops_around(to).any(|around| around == index)).count();
        let (entry, varies, is_simple) = (self.path, self.varies, exits == 1 && cfg.loops[index].latches.len() == 1);
        self.summary.loops.push(LoopSummary { entry, repeats_if: Vec::new(), is_simple, varies });
        self.path = self.extend_path(PathStep::Loop(index));
        let carry = |reg| {
            let initial = self.get(reg);
            self.summary.carried.push(Carried { of_loop: index, initial, next: Vec::new(), step: None });
            let value = self.unique(Expr::Carried(self.summary.carried.len() - 1), self.bits(reg));
            self.summary.values[value as usize].varies |= self.summary.value(initial).varies;
            self.state.insert(reg, value);
            (reg, value)
        };
        changed.into_iter().map(carry).collect()
    }

    fn close_loop(&mut self, index: usize, carried: &[(Reg, ValueId)], latches: &[(PathId, State)]) {
        let mut path = self.common(latches.iter().map(|latch| latch.0));
        while path != self.summary.loops[index].entry {
            if let PathStep::Holds(condition, holds) = self.summary.paths[path as usize].step {
                self.summary.loops[index].repeats_if.push((condition, holds));
            }
            path = self.summary.paths[path as usize].parent;
        }
        for &(reg, value) in carried {
            let Expr::Carried(slot) = self.summary.value(value).expr else { continue };
            let next: Vec<_> = latches.iter().map(|(_, state)| state[&reg]).collect();
            let agree = next.iter().all(|&other| other == next[0]);
            self.summary.carried[slot].step = self.step(value, next[0], index).filter(|_| agree && index < 63);
            self.summary.carried[slot].next = next;
        }
    }

    /// The terms of `next - top`, if they stay the same throughout the loop.
    fn step(&self, top: ValueId, mut next: ValueId, of_loop: usize) -> Option<Vec<(ValueId, bool)>> {
        let is_invariant = |id: ValueId| self.summary.value(id).varies & loop_bit(of_loop) == 0;
        let mut terms = Vec::new();
        while next != top {
            let (rest, term) = match self.summary.value(next).expr {
                Expr::Binary(op @ (Op::Add | Op::Sub), left, right) if is_invariant(right) => {
                    (left, (right, op == Op::Sub))
                }
                Expr::Binary(Op::Add, left, right) if is_invariant(left) => (right, (left, false)),
                _ => return None,
            };
            terms.push(term);
            next = rest;
        }
        Some(terms)
    }

    fn operand(&mut self, operand: &Operand, bits: u32) -> ValueId {
        let value = match operand {
            Operand::Reg(reg) => self.get(*reg),
            Operand::Not(reg) => {
                let value = self.get(*reg);
                self.with_constant(Op::Xor, value, -1)
            }
            Operand::Int(value) if bits == 1 => self.pure(Expr::Constant(i64::from(*value != 0)), 1),
            Operand::Int(value) => self.pure(Expr::Constant(*value), bits),
            Operand::Special(name) => match instruction::geometry(name) {
                Some(geometry) => self.pure(Expr::Geometry(geometry), 32),
                None if name == "laneid" => self.pure(Expr::Lane, 32),
                None => self.unique(Expr::Unknown, 32),
            },
            Operand::Symbol(..) => self.unique(Expr::Private, bits),
            _ => self.unique(Expr::Unknown, bits),
        };
        self.resize(value, bits, false)
    }

    fn instruction(&mut self, block: usize, index: usize, instruction: &Instruction) {
        let outer = self.path;
        let paths = instruction.guard.map(|guard| [true, false].map(|holds| self.path_if(guard, holds)));
        self.path = paths.map_or(outer, |[runs, _]| runs);
        if instruction::reaches_global(instruction) {
            self.site(block, index, instruction);
        }
        let result = match instruction.operands.first() {
            Some(&Operand::Reg(reg)) if instruction::has_destination(instruction) => self.result(instruction, reg),
            _ => None,
        };
        for reg in instruction::written(instruction) {
            let mut value = result.unwrap_or_else(|| self.unique(Expr::Unknown, self.bits(reg)));
            if let (Some([runs, skips]), Some(&old)) = (paths, self.state.get(&reg)) {
                value = self.join(vec![(runs, value), (skips, old)], self.bits(reg));
            }
            self.set(reg, value);
        }
        self.path = outer;
    }

    fn site(&mut self, block: usize, index: usize, instruction: &Instruction) {
        let address = match instruction::address(instruction) {
            Some((Base::Reg(reg), offset)) => {
                let base = self.operand(&Operand::Reg(*reg), 64);
                if offset == 0 { base } else { self.with_constant(Op::Add, base, offset) }
            }
            _ => self.unique(Expr::Unknown, 64),
        };
        let kind = match instruction::class(instruction) {
            Some(Class::Load) => AccessKind::Read,
            Some(Class::Store) => AccessKind::Write,
            _ => AccessKind::Update,
        };
        let (element, lanes) = (instruction.ty().unwrap_or(kernweld_ptx::Type::B128), instruction.lanes());
        let is_odd = element.bits() > 64 || element.bytes() * lanes > 16;
        let is_plain = kind != AccessKind::Update && !instruction::is_strong(instruction) && !is_odd;
        self.summary.sites.push(Site { block, index, kind, address, path: self.path, element, lanes, is_plain });
    }

    /// The value that an instruction gives its one destination, where it is understood.
    fn result(&mut self, instruction: &Instruction, to: Reg) -> Option<ValueId> {
        let (sources, width) = (instruction::sources(instruction), self.bits(to));
        match (instruction.opcode.as_str(), sources) {
            (ARGUMENT, [Operand::Int(piece)]) => return Some(self.pure(Expr::Argument(*piece as usize), width)),
            (STATIC_SHARED | DYNAMIC_SHARED, _) => return Some(self.unique(Expr::Private, width)),
            ("cvta", _) if instruction.space() != Some(Space::Global) => {
                return Some(self.unique(Expr::Private, width));
            }
            _ => {}
        }
        let ty = instruction.ty()?;
        if instruction.types().any(|ty| ty.is_float() || ty.bits() > 64) || instruction.has("sat") {
            return None;
        }
        let (bits, signed) = (ty.bits(), ty.is_signed());
        let value = match (instruction.opcode.as_str(), sources) {
            ("mov" | "cvta", [a]) => self.operand(a, bits),
            ("ld", _) => self.unique(Expr::Unknown, bits),
            ("cvt", [a]) => {
                let from = instruction.types().nth(1)?;
                let value = self.operand(a, from.bits());
                self.resize(value, bits, from.is_signed())
            }
            ("not", [a]) => {
                let value = self.operand(a, bits);
                self.with_constant(Op::Xor, value, -1)
            }
            ("neg", [a]) => {
                let value = self.operand(a, bits);
                self.with_constant(Op::Mul, value, -1)
            }
            ("bfe", &[ref a, Operand::Int(start @ 0..32), Operand::Int(length @ 1..32)]) if !signed => {
                self.field(a, bits, start, length, 0)
            }
            ("bfi", &[ref a, ref b, Operand::Int(start @ 0..32), Operand::Int(length @ 1..32)]) => {
                let (whole, old) = (self.operand(b, bits), self.field(b, bits, start, length, start));
                let (cleared, new) = (self.binary(Op::Sub, whole, old), self.field(a, bits, 0, length, start));
                self.binary(Op::Add, cleared, new)
            }
            ("prmt", [a, b, Operand::Int(selector)]) if instruction.modifiers.len() == 1 && selector & 0x8888 == 0 => {
                let bytes = [0, 1, 2, 3].map(|to| (to, selector >> (4 * to) & 7));
                let zero = self.pure(Expr::Constant(0), 32);
                bytes.chunk_by(|low, high| high.1 == low.1 + 1 && high.1 != 4).fold(zero, |sum, run| {
                    let (to, from) = run[0];
                    let field =
                        self.field(if from < 4 { a } else { b }, 32, from % 4 * 8, run.len() as i64 * 8, to * 8);
                    self.binary(Op::Add, sum, field)
                })
            }
            ("selp", [a, b, Operand::Reg(predicate)]) => {
                let guard = Guard { predicate: *predicate, negated: false };
                let inputs =
                    [(true, a), (false, b)].map(|(holds, it)| (self.path_if(guard, holds), self.operand(it, bits)));
                self.join(inputs.to_vec(), bits)
            }
            ("setp", [a, b]) => return self.compare(instruction, a, b),
            ("mul" | "mad", [a, b, addend @ ..]) => {
                let wide = if instruction.has("wide") { 2 * bits } else { bits };
                let [a, b] = [a, b].map(|factor| self.operand(factor, bits)).map(|it| self.resize(it, wide, signed));
                let product = self.binary(if instruction.has("hi") { Op::MulHigh { signed } } else { Op::Mul }, a, b);
                addend.iter().fold(product, |sum, addend| {
                    let addend = self.operand(addend, wide);
                    self.binary(Op::Add, sum, addend)
                })
            }
            (opcode, [a, b]) if instruction.modifiers.len() == 1 => {
                let op = match opcode {
                    "add" => Op::Add,
                    "sub" => Op::Sub,
                    "and" => Op::And,
                    "or" => Op::Or,
                    "xor" => Op::Xor,
                    "shl" => Op::Shl,
                    "shr" => Op::Shr { signed },
                    "div" => Op::Div { signed },
                    "rem" => Op::Rem { signed },
                    "min" => Op::Min { signed },
                    "max" => Op::Max { signed },
                    _ => return None,
                };
                let right_bits = if matches!(op, Op::Shl | Op::Shr { .. }) { 32 } else { bits };
                let (a, b) = (self.operand(a, bits), self.operand(b, right_bits));
                self.binary(op, a, b)
            }
            _ => return None,
        };
        Some(self.resize(value, width, signed))
    }

    /// `length` bits of an operand from bit `start` on, moved to bit `to`.
    fn field(&mut self, operand: &Operand, bits: u32, start: i64, length: i64, to: i64) -> ValueId {
        let value = self.operand(operand, bits);
        let steps = [(Op::Shr { signed: false }, start), (Op::And, (1 << length) - 1), (Op::Shl, to)];
        steps.into_iter().fold(value, |value, (op, constant)| self.with_constant(op, value, constant))
    }

    fn compare(&mut self, setp: &Instruction, a: &Operand, b: &Operand) -> Option<ValueId> {
        let ty = setp.ty()?;
        let (a, b) = (self.operand(a, ty.bits()), self.operand(b, ty.bits()));
        let word = setp.modifiers.first()?.as_str();
        let (test, left, right, negated) = match word {
            "eq" => (Test::Equal, a, b, false),
            "ne" => (Test::Equal, a, b, true),
            "lt" | "lo" => (Test::Less, a, b, false),
            "ge" | "hs" => (Test::Less, a, b, true),
            "gt" | "hi" => (Test::Less, b, a, false),
            "le" | "ls" => (Test::Less, b, a, true),
            _ => return None,
        };
        let signed = ty.is_signed() && !matches!(word, "lo" | "hs" | "hi" | "ls");
        let value = self.pure(Expr::Compare { test, signed, left, right }, 1);
        Some(if negated { self.with_constant(Op::Xor, value, -1) } else { value })
    }
}
