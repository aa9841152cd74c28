//! Adding blocks and values. A value with no effect is made once, outside every loop that does not change it.

use super::{Block, Class, End, Facts, Function, Node, Op, Table, Val, Vals};
use cranelift_codegen::ir::condcodes::IntCC;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

pub struct Builder(RefCell<State>);

#[derive(Default)]
struct State {
    function: Function,
    made: FxHashMap<(Op, Vals), Val>,
    /// The current block's loads since it last had any other effect.
    loaded: FxHashMap<(Op, Vals), Val>,
    tables: FxHashMap<Table, u32>,
    /// The current block's dominators, ending with itself. A block's place in this is its depth.
    path: Vec<usize>,
    /// The blocks that lead into the open loops, outermost first.
    preheaders: Vec<usize>,
}

/// How far building had got.
#[derive(Clone, Copy)]
pub struct Mark {
    nodes: usize,
    blocks: usize,
    order: usize,
    current: usize,
}

impl State {
    fn current(&self) -> usize {
        *self.path.last().expect("the entry is always on the path")
    }

    fn is_on_path(&self, block: usize) -> bool {
        self.path.get(self.function.blocks[block].depth as usize) == Some(&block)
    }

    fn add(&mut self, op: Op, args: Vals, block: usize, facts: Facts) -> Val {
        let value = Val(self.function.nodes.len() as u32);
        self.function.nodes.push(Node { op, args, block, facts });
        match op {
            Op::Parameter(_) => self.function.blocks[block].parameters.push(value),
            _ if op.floats() => {}
            _ => self.function.blocks[block].code.push(value),
        }
        value
    }
}

impl Builder {
    pub fn new(has_free_loads: bool) -> Builder {
        let entry = Block { is_placed: true, ..Block::default() };
        let function = Function { blocks: vec![entry], order: vec![0], has_free_loads, ..Function::default() };
        Builder(RefCell::new(State { function, path: vec![0], ..State::default() }))
    }

    /// Starts with another function's blocks, empty and with no ends.
    pub fn along(other: &Function) -> Builder {
        let emptied = |it: &Block| Block { parameters: Vec::new(), code: Vec::new(), end: End::Exit, ..*it };
        let (blocks, order) = (other.blocks.iter().map(emptied).collect(), other.order.clone());
        let function = Function { blocks, order, nodes: Vec::new(), tables: Vec::new(), ..*other };
        Builder(RefCell::new(State { function, path: vec![0], ..State::default() }))
    }

    /// Ends the current block.
    pub fn end(&self, end: End) {
        let current = self.current();
        self.0.borrow_mut().function.blocks[current].end = end;
    }

    pub fn finish(self) -> Function {
        self.0.into_inner().function
    }

    pub fn op(&self, value: Val) -> Op {
        self.0.borrow().function[value].op
    }

    pub fn args(&self, value: Val) -> Vals {
        self.0.borrow().function[value].args.clone()
    }

    pub fn facts(&self, value: Val) -> Facts {
        self.0.borrow().function[value].facts
    }

    pub fn pure(&self, op: Op, args: &[Val]) -> Val {
        self.pure_with(op, args, Facts::NONE)
    }

    pub fn pure_with(&self, op: Op, args: &[Val], facts: Facts) -> Val {
        let (state, key) = (&mut *self.0.borrow_mut(), (op, Vals::from_slice(args)));
        if let Some(&value) = state.made.get(&key).filter(|&&value| state.is_on_path(state.function[value].block)) {
            return value;
        }
        // Blocks are numbered as they are made, so those of a loop come after its preheader.
        let (latest, current) = (args.iter().map(|&it| state.function[it].block).max().unwrap_or(0), state.current());
        let outside = state.preheaders.iter().copied().find(|&preheader| latest <= preheader);
        let block = outside.filter(|_| !state.function.blocks[current].is_aside).unwrap_or(current);
        let value = state.add(op, key.1.clone(), if op.floats() { 0 } else { block }, facts);
        state.made.insert(key, value);
        value
    }

    pub fn effect(&self, op: Op, args: &[Val]) -> Val {
        let state = &mut *self.0.borrow_mut();
        let most = if let Op::Load(bytes, _) = op { super::ones(8 * u32::from(bytes)) } else { u64::MAX };
        let key = (op, Vals::from_slice(args));
        if let Some(&value) = state.loaded.get(&key) {
            return value;
        }
        let value = state.add(op, args.into(), state.current(), Facts { zeros: 0, most });
        match op.class() {
            Some(_) if state.function.has_free_loads => _ = state.loaded.insert(key, value),
            _ => state.loaded = FxHashMap::default(),
        }
        value
    }

    pub fn table(&self, table: Table) -> Val {
        let index = {
            let State { tables, function, .. } = &mut *self.0.borrow_mut();
            *tables.entry(table).or_insert_with(|| {
                function.tables.push(table);
                function.tables.len() as u32 - 1
            })
        };
        self.pure(Op::Table(index), &[])
    }

    pub fn known_table(&self, value: Val) -> Option<Table> {
        if let Op::Table(index) = self.op(value) { Some(self.0.borrow().function.tables[index as usize]) } else { None }
    }

    /// A parameter of the current block.
    pub fn parameter(&self, class: Class, facts: Facts) -> Val {
        let state = &mut *self.0.borrow_mut();
        state.add(Op::Parameter(class), Vals::new(), state.current(), facts)
    }

    pub fn current(&self) -> usize {
        self.0.borrow().current()
    }

    /// Whether every way to the current block passes through this one.
    pub fn has_passed(&self, block: usize) -> bool {
        self.0.borrow().is_on_path(block)
    }

    pub fn is_available(&self, value: Val) -> bool {
        let state = self.0.borrow();
        state.is_on_path(state.function[value].block)
    }

    /// A new block, to which these will lead.
    pub fn block_after(&self, predecessors: &[usize]) -> usize {
        let blocks = &mut self.0.borrow_mut().function.blocks;
        let meet = |mut a: usize, mut b: usize| {
            while a != b {
                if blocks[a].depth > blocks[b].depth { a = blocks[a].parent } else { b = blocks[b].parent }
            }
            a
        };
        let parent = predecessors.iter().copied().reduce(meet).expect("a block has a predecessor");
        blocks.push(Block { parent, depth: blocks[parent].depth + 1, ..Block::default() });
        blocks.len() - 1
    }

    /// Makes a block the current one. The first time gives it its place.
    pub fn enter(&self, block: usize) {
        let state = &mut *self.0.borrow_mut();
        state.loaded = FxHashMap::default();
        if !std::mem::replace(&mut state.function.blocks[block].is_placed, true) {
            state.function.order.push(block);
        }
        let (mut known, mut rest) = (block, Vec::new());
        while !state.is_on_path(known) {
            rest.push(known);
            known = state.function.blocks[known].parent;
        }
        state.path.truncate(state.function.blocks[known].depth as usize + 1);
        state.path.extend(rest.into_iter().rev());
    }

    pub fn is_placed(&self, block: usize) -> bool {
        self.0.borrow().function.blocks[block].is_placed
    }

    pub fn set_aside(&self, block: usize) {
        self.0.borrow_mut().function.blocks[block].is_aside = true;
    }

    pub fn jump(&self, from: usize, to: usize, args: Vec<Val>) {
        self.0.borrow_mut().function.blocks[from].end = End::Jump(to, args);
    }

    /// Ends the current block, and returns new ones for whether the scalar is other than zero, or not.
    pub fn branch(&self, condition: Val) -> [usize; 2] {
        let (test, wide, args) = match (self.op(condition), &self.args(condition)[..]) {
            (Op::FromMasks, &[low, high]) => (IntCC::NotEqual, false, [low, high]),
            _ => self.test_of(condition),
        };
        let from = self.current();
        let [yes, no] = [(); 2].map(|()| self.block_after(&[from]));
        self.0.borrow_mut().function.blocks[from].end = End::Branch { test, wide, args, yes, no };
        [yes, no]
    }

    /// Runs `usual` if the scalar is other than zero, and otherwise `rare`. Both give as many vectors.
    pub fn either(&self, condition: Val, usual: impl FnOnce() -> Vals, rare: impl FnOnce() -> Vals) -> Vals {
        if let Some(known) = self.known(condition) {
            return if known != 0 { usual() } else { rare() };
        }
        let [yes, no] = self.branch(condition);
        self.set_aside(no);
        self.enter(yes);
        let first = (usual(), self.current());
        self.enter(no);
        let second = (rare(), self.current());
        let join = self.block_after(&[first.1, second.1]);
        self.enter(join);
        let results = first.0.iter().map(|_| self.parameter(Class::Vector, Facts::NONE)).collect();
        [first, second].into_iter().for_each(|(values, block)| self.jump(block, join, values.into_vec()));
        results
    }

    /// Moves to a new block, into which values are hoisted until `close_loop`.
    pub fn open_loop(&self) -> Mark {
        let (from, preheader) = (self.current(), self.block_after(&[self.current()]));
        self.jump(from, preheader, Vec::new());
        self.enter(preheader);
        let State { preheaders, function, .. } = &mut *self.0.borrow_mut();
        preheaders.push(preheader);
        let (nodes, blocks, order) = (function.nodes.len(), function.blocks.len(), function.order.len());
        Mark { nodes, blocks, order, current: preheader }
    }

    pub fn is_in_loop(&self) -> bool {
        !self.0.borrow().preheaders.is_empty()
    }

    pub fn made_since(&self, mark: Mark) -> usize {
        self.0.borrow().function.nodes.len() - mark.nodes
    }

    pub fn close_loop(&self) {
        self.0.borrow_mut().preheaders.pop();
    }

    /// Forgets all that was built since the innermost loop was opened.
    pub fn undo(&self, mark: Mark) {
        self.enter(mark.current);
        let State { function, made, preheaders, .. } = &mut *self.0.borrow_mut();
        for node in function.nodes.drain(mark.nodes..) {
            let key = (node.op, node.args);
            if made.get(&key).is_some_and(|value| value.0 as usize >= mark.nodes) {
                made.remove(&key);
            }
        }
        function.blocks.truncate(mark.blocks);
        function.order.truncate(mark.order);
        for &preheader in &*preheaders {
            function.blocks[preheader].code.retain(|value| (value.0 as usize) < mark.nodes);
        }
    }
}
