//! Builds a kernel's [`Summary`]: its integer values as expressions, and for each block what is known to hold there.

use super::piece::Pieces;
use super::summary::*;
use kernweld_ir::analysis::{Flow, Loops};
use kernweld_ir::{Binary, Block, Class, Definition, Exit, Inst, Instruction, Kernel, Op, Region, Sign, Special, Test};
use rustc_hash::FxHashMap;

type Value = kernweld_ir::Value;

struct Builder<'a> {
    code: &'a Kernel,
    loops: &'a Loops,
    pieces: &'a Pieces,
    summary: Summary,
    interned: FxHashMap<(Expr, u32), ValueId>,
    values: FxHashMap<Value, ValueId>,
    path: PathId,
    /// The loops around the current block.
    varies: LoopSet,
}

/// An edge that has been followed: where from, and what holds along it.
type Arrival = (Block, PathId);

pub fn summarise(code: &Kernel, flow: &Flow, loops: &Loops, pieces: &Pieces) -> Summary {
    let summary = Summary { paths: vec![Path { parent: 0, depth: 0, step: PathStep::Entry }], ..Summary::default() };
    let (interned, values) = Default::default();
    let mut builder = Builder { code, loops, pieces, summary, interned, values, path: 0, varies: 0 };
    let mut arrivals: Vec<Vec<Arrival>> = vec![Vec::new(); code.blocks.len()];
    for &block in &flow.order {
        builder.varies = loops.around(block).map(loop_bit).fold(0, |all, bit| all | bit);
        builder.enter(block, &std::mem::take(&mut arrivals[block.index()]));
        code[block].body.iter().for_each(|&inst| builder.instruction(inst));
        let exit = &code[block].exit;
        for (to, holds) in exit.successors().zip([true, false]) {
            let path = exit.condition().map_or(builder.path, |condition| builder.path_if(condition, holds));
            arrivals[to.index()].push((block, path));
        }
    }
    // What has arrived at a header since it was visited came round its loop.
    for (index, this) in loops.all.iter().enumerate() {
        builder.close_loop(index, &arrivals[this.header.index()]);
    }
    builder.summary.opening = builder.opening();
    builder.summary
}

impl Builder<'_> {
    fn opening(&mut self) -> Option<Opening> {
        let code = self.code;
        let is_pure = |block: Block| code.body(block).all(|instruction| instruction.op.is_pure());
        let Exit::Branch(condition, edges) = &code[Kernel::ENTRY].exit else { return None };
        let returns = edges.iter().position(|edge| is_pure(edge.to) && code[edge.to].exit == Exit::Return)?;
        let (onward, condition) = (1 - returns, self.get(*condition));
        is_pure(Kernel::ENTRY).then_some(Opening { onward, condition, holds: onward == 0 })
    }

    /// A value that equals no other.
    fn unique(&mut self, expr: Expr, bits: u32) -> ValueId {
        self.summary.values.push(Term { expr, bits, varies: self.varies });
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

    fn binary(&mut self, op: Binary, left: ValueId, right: ValueId) -> ValueId {
        self.pure(Expr::Binary(op, left, right), self.summary.value(left).bits)
    }

    fn with_constant(&mut self, op: Binary, left: ValueId, constant: i64) -> ValueId {
        let right = self.pure(Expr::Constant(constant), self.summary.value(left).bits);
        self.binary(op, left, right)
    }

    fn resize(&mut self, value: ValueId, bits: u32, sign: Sign) -> ValueId {
        let from = self.summary.value(value).bits.min(bits);
        self.pure(Expr::Resize { value, from, sign }, bits)
    }

    fn get(&mut self, value: Value) -> ValueId {
        let ty = self.code.ty(value);
        match self.code[value].definition {
            Definition::Constant(bits) => self.pure(Expr::Constant(ty.signed(bits)), ty.bits()),
            Definition::Undefined => self.unique(Expr::Unknown, ty.bits()),
            _ => self.values[&value],
        }
    }

    fn extend_path(&mut self, step: PathStep) -> PathId {
        let depth = self.summary.paths[self.path as usize].depth + 1;
        self.summary.paths.push(Path { parent: self.path, depth, step });
        self.summary.paths.len() as PathId - 1
    }

    fn path_if(&mut self, condition: Value, holds: bool) -> PathId {
        let condition = self.get(condition);
        self.extend_path(PathStep::Holds(condition, holds))
    }

    /// What holds along all of several edges.
    fn common(&self, arrivals: &[Arrival]) -> PathId {
        let path = |id: PathId| self.summary.paths[id as usize];
        let meet = |mut a: PathId, mut b: PathId| {
            while a != b {
                if path(a).depth >= path(b).depth { a = path(a).parent } else { b = path(b).parent }
            }
            a
        };
        arrivals.iter().map(|arrival| arrival.1).reduce(meet).unwrap_or(0)
    }

    /// What each edge gives one of a block's parameters.
    fn given(&mut self, block: Block, position: usize, arrivals: &[Arrival]) -> Vec<(PathId, ValueId)> {
        let code = self.code;
        let passed = arrivals.iter().flat_map(|&(from, path)| Some((path, code.passed(from, block, position)?)));
        passed.map(|(path, value)| (path, self.get(value))).collect()
    }

    fn enter(&mut self, block: Block, arrivals: &[Arrival]) {
        self.path = self.common(arrivals);
        let headed = self.loops.headed_by(block);
        for (position, &parameter) in self.code[block].parameters.iter().enumerate() {
            let (inputs, bits) = (self.given(block, position, arrivals), self.code.ty(parameter).bits());
            let mut value = self.join(inputs, bits);
            if let Some(of_loop) = headed {
                self.summary.carried.push(Carried { of_loop, initial: value, next: Vec::new(), step: None });
                let varies = self.summary.value(value).varies;
                value = self.unique(Expr::Carried(self.summary.carried.len() - 1), bits);
                self.summary.values[value as usize].varies |= varies;
            }
            self.values.insert(parameter, value);
        }
        if let Some(index) = headed {
            let this = &self.loops.all[index];
            let targets = this.blocks.iter().flat_map(|&block| self.code[block].exit.successors());
            let is_simple =
                targets.filter(|&to| !self.loops.contains(index, to)).count() == 1 && this.latches.len() == 1;
            let (entry, varies) = (self.path, self.varies);
            self.summary.loops.push(LoopSummary { entry, repeats_if: Vec::new(), is_simple, varies });
            self.path = self.extend_path(PathStep::Loop(index));
        }
    }

    fn join(&mut self, inputs: Vec<(PathId, ValueId)>, bits: u32) -> ValueId {
        if let [(_, first), ref others @ ..] = inputs[..]
            && others.iter().all(|other| other.1 == first)
        {
            return first;
        }
        let varies = inputs.iter().fold(self.varies, |all, input| all | self.summary.value(input.1).varies);
        let id = self.unique(Expr::Join(inputs), bits);
        self.summary.values[id as usize].varies = varies;
        id
    }

    fn close_loop(&mut self, index: usize, latches: &[Arrival]) {
        let (header, mut path) = (self.loops.all[index].header, self.common(latches));
        while path != self.summary.loops[index].entry {
            if let PathStep::Holds(condition, holds) = self.summary.paths[path as usize].step {
                self.summary.loops[index].repeats_if.push((condition, holds));
            }
            path = self.summary.paths[path as usize].parent;
        }
        for (position, parameter) in self.code[header].parameters.iter().enumerate() {
            let top = self.values[parameter];
            let Expr::Carried(slot) = self.summary.value(top).expr else { continue };
            let next: Vec<_> = self.given(header, position, latches).into_iter().map(|input| input.1).collect();
            let agree = next.iter().all(|&other| other == next[0]);
            self.summary.carried[slot].step = self.step(top, next[0], index).filter(|_| agree && index < 63);
            self.summary.carried[slot].next = next;
        }
    }

    /// The terms of `next - top`, if they stay the same throughout the loop.
    fn step(&self, top: ValueId, mut next: ValueId, of_loop: usize) -> Option<Vec<(ValueId, bool)>> {
        let is_invariant = |id: ValueId| self.summary.value(id).varies & loop_bit(of_loop) == 0;
        let mut terms = Vec::new();
        while next != top {
            let (rest, term) = match self.summary.value(next).expr {
                Expr::Binary(op @ (Binary::Add | Binary::Sub), left, right) if is_invariant(right) => {
                    (left, (right, op == Binary::Sub))
                }
                Expr::Binary(Binary::Add, left, right) if is_invariant(left) => (right, (left, false)),
                _ => return None,
            };
            terms.push(term);
            next = rest;
        }
        Some(terms)
    }

    fn instruction(&mut self, inst: Inst) {
        let instruction = &self.code[inst];
        for &result in &instruction.results {
            let bits = self.code.ty(result).bits();
            let value = self.result(inst, bits).unwrap_or_else(|| self.unique(Expr::Unknown, bits));
            self.values.insert(result, value);
        }
        if instruction.op.reaches_global() {
            self.site(inst);
        }
    }

    fn site(&mut self, inst: Inst) {
        let instruction = &self.code[inst];
        let kind = match instruction.op.class() {
            Class::Load => AccessKind::Read,
            Class::Store => AccessKind::Write,
            _ => AccessKind::Update,
        };
        let (element, lanes) = self.code.moved(instruction);
        let is_weak = instruction.op.access().is_some_and(|access| !access.is_strong());
        let site = Site {
            inst,
            block: instruction.block,
            kind,
            address: self.get(instruction.operands[0]),
            path: instruction.guard.map_or(self.path, |guard| self.path_if(guard, true)),
            loaded: instruction.results.first().filter(|_| lanes == 1).map(|result| self.values[result]),
            is_guarded: instruction.guard.is_some(),
            element,
            lanes,
            is_plain: kind != AccessKind::Update && is_weak && element.bytes() * lanes <= 16,
        };
        self.summary.sites.push(site);
    }

    /// The value of an instruction's one result, where it is understood.
    fn result(&mut self, inst: Inst, bits: u32) -> Option<ValueId> {
        let Instruction { op, operands, .. } = &self.code[inst];
        if let Some(piece) = self.pieces.read_by(inst) {
            return Some(self.pure(Expr::Argument(piece), bits));
        }
        let values: Vec<_> = operands.iter().filter(|_| op.is_integer()).map(|&operand| self.get(operand)).collect();
        Some(match (op, &values[..]) {
            (Op::Address(Region::Table(_)) | Op::ToGeneric(_), _) => self.unique(Expr::Private, bits),
            (&Op::Special(special @ (Special::Thread(_) | Special::BlockSize(_) | Special::Lane)), _)
            | (&Op::Special(special @ (Special::Block(_) | Special::GridSize(_))), _) => {
                self.pure(Expr::Place(special), bits)
            }
            (&Op::Binary(op), &[left, right]) => self.binary(op, left, right),
            (&Op::Compare(test), &[left, right]) => self.compare(test, left, right),
            (&Op::Extend(sign), &[value]) => self.resize(value, bits, sign),
            (Op::Truncate, &[value]) => self.resize(value, bits, Sign::Unsigned),
            (Op::High, &[value]) => {
                let high = self.with_constant(Binary::Shr(Sign::Signed), value, bits.into());
                self.resize(high, bits, Sign::Unsigned)
            }
            (Op::Pack, &[low, high]) => {
                let (low, high) = (self.resize(low, bits, Sign::Unsigned), self.resize(high, bits, Sign::Signed));
                let high = self.with_constant(Binary::Shl, high, (bits / 2).into());
                self.binary(Binary::Add, high, low)
            }
            (Op::Select, &[_, yes, no]) => {
                let inputs = vec![(self.path_if(operands[0], true), yes), (self.path_if(operands[0], false), no)];
                self.join(inputs, bits)
            }
            (Op::Permute, &[a, b, _]) => {
                self.permuted(a, b, self.code.constant(operands[2]).filter(|it| it & 0x8888 == 0)?)
            }
            _ => return None,
        })
    }

    /// Compilers test two bounds at once, through the greater or the lesser of two values.
    fn compare(&mut self, test: Test, left: ValueId, right: ValueId) -> ValueId {
        let pairs = match (test, &self.summary.value(left).expr, &self.summary.value(right).expr) {
            (Test::Less(sign), &Expr::Binary(Binary::Max(its), a, b), _) if its == sign => [(a, right), (b, right)],
            (Test::Less(sign), _, &Expr::Binary(Binary::Min(its), a, b)) if its == sign => [(left, a), (left, b)],
            _ => return self.pure(Expr::Compare { test, left, right }, 1),
        };
        let [first, second] = pairs.map(|(left, right)| self.pure(Expr::Compare { test, left, right }, 1));
        self.binary(Binary::And, first, second)
    }

    /// A permutation of bytes as a sum of fields.
    fn permuted(&mut self, a: ValueId, b: ValueId, selector: u64) -> ValueId {
        let bytes = [0, 1, 2, 3].map(|to| (to, selector as i64 >> (4 * to) & 7));
        let zero = self.pure(Expr::Constant(0), 32);
        bytes.chunk_by(|low, high| high.1 == low.1 + 1 && high.1 != 4).fold(zero, |sum, run| {
            let ((to, from), ones) = (run[0], (1 << (8 * run.len())) - 1);
            let steps = [(Binary::Shr(Sign::Unsigned), from % 4 * 8), (Binary::And, ones), (Binary::Shl, to * 8)];
            let whole = if from < 4 { a } else { b };
            let field = steps.into_iter().fold(whole, |value, (op, constant)| self.with_constant(op, value, constant));
            self.binary(Binary::Add, sum, field)
        })
    }
}
