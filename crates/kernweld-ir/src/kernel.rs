//! A kernel: blocks of instructions over values that are each defined once. A block's parameters are its phis.

use crate::{Op, Type};
use kernweld_ptx::Word;
use smallvec::SmallVec;
use std::ops::Index;
use std::sync::Arc;

macro_rules! handles {
    ($($name:ident: $field:ident -> $target:ty),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$name> for Kernel {
            type Output = $target;

            fn index(&self, handle: $name) -> &$target {
                &self.$field[handle.index()]
            }
        }
    )*};
}

handles!(Value: values -> ValueData, Inst: instructions -> Instruction, Block: blocks -> BlockData);

pub type Values = SmallVec<[Value; 4]>;

/// Values and instructions that no block lists mean nothing.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub header: Header,
    pub values: Vec<ValueData>,
    pub instructions: Vec<Instruction>,
    /// The first is the entry. Nothing jumps to it.
    pub blocks: Vec<BlockData>,
}

/// All that a kernel says besides its code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: Word,
    /// It comes from machine code, so it may run only on NVIDIA's cards.
    pub is_lifted: bool,
    /// The PTX target and version that its instructions need, such as `sm_90a` and (8, 0).
    pub target: Word,
    pub version: (u32, u32),
    pub argument_bytes: u32,
    /// The static part. The dynamic part starts at the next multiple of the alignment.
    pub shared_bytes: u32,
    pub shared_alignment: u32,
    pub local_bytes: u32,
    pub local_alignment: u32,
    /// The variables of its module that it names, with their sizes.
    pub variables: Vec<(Word, u64)>,
    /// Constant data of its own.
    pub tables: Vec<Arc<[u8]>>,
    /// The shape that it is launched with, if it is right for only that one.
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    /// The most threads that a block may have, or 0 if it does not say.
    pub max_threads: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct ValueData {
    pub ty: Type,
    pub definition: Definition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Definition {
    /// Zero-extended.
    Constant(u64),
    /// Any value will do.
    Undefined,
    Parameter(Block),
    Result(Inst),
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub op: Op,
    pub operands: Values,
    pub results: Values,
    /// Only an access has one, and is made only if it holds.
    pub guard: Option<Value>,
    pub block: Block,
}

#[derive(Clone, Debug, Default)]
pub struct BlockData {
    pub parameters: Vec<Value>,
    pub body: Vec<Inst>,
    pub exit: Exit,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Exit {
    #[default]
    Return,
    /// Ends the whole launch with an error.
    Trap,
    Jump(Edge),
    /// The first edge if the condition holds. The two lead to different blocks.
    Branch(Value, [Edge; 2]),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub to: Block,
    /// One for each of its parameters.
    pub values: Vec<Value>,
}

impl From<Block> for Edge {
    fn from(to: Block) -> Edge {
        Edge { to, values: Vec::new() }
    }
}

impl Header {
    /// For a kernel with no arguments and no memory of its own.
    pub fn new(name: &str) -> Header {
        Header {
            name: name.into(),
            is_lifted: false,
            target: "sm_70".into(),
            version: (6, 3),
            argument_bytes: 0,
            shared_bytes: 0,
            shared_alignment: 16,
            local_bytes: 0,
            local_alignment: 16,
            variables: Vec::new(),
            tables: Vec::new(),
            grid: None,
            block: None,
            max_threads: 0,
        }
    }

    /// The target's number, such as 90.
    pub fn sm(&self) -> Option<u32> {
        self.target.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse().ok()
    }
}

impl Exit {
    pub fn edges(&self) -> &[Edge] {
        match self {
            Exit::Return | Exit::Trap => &[],
            Exit::Jump(edge) => std::slice::from_ref(edge),
            Exit::Branch(_, edges) => edges,
        }
    }

    pub fn edges_mut(&mut self) -> &mut [Edge] {
        match self {
            Exit::Return | Exit::Trap => &mut [],
            Exit::Jump(edge) => std::slice::from_mut(edge),
            Exit::Branch(_, edges) => edges,
        }
    }

    pub fn successors(&self) -> impl DoubleEndedIterator<Item = Block> {
        self.edges().iter().map(|edge| edge.to)
    }

    pub fn condition(&self) -> Option<Value> {
        if let Exit::Branch(condition, _) = self { Some(*condition) } else { None }
    }

    /// What its edges pass, and its condition.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.edges().iter().flat_map(|edge| edge.values.iter().copied()).chain(self.condition())
    }
}

impl Instruction {
    /// Its operands and its guard.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.operands.iter().copied().chain(self.guard)
    }
}

impl Kernel {
    pub const ENTRY: Block = Block(0);

    pub fn ty(&self, value: Value) -> Type {
        self[value].ty
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        if let Definition::Constant(constant) = self[value].definition { Some(constant) } else { None }
    }

    pub fn is_undefined(&self, value: Value) -> bool {
        self[value].definition == Definition::Undefined
    }

    /// The instruction that gives a value.
    pub fn source(&self, value: Value) -> Option<&Instruction> {
        if let Definition::Result(inst) = self[value].definition { Some(&self[inst]) } else { None }
    }

    /// The operands of the instruction that gives a value, if it is an `op`.
    pub fn operands_of<const N: usize>(&self, value: Value, op: &Op) -> Option<[Value; N]> {
        self.source(value).filter(|source| source.op == *op)?.operands[..].try_into().ok()
    }

    /// What a value is the complement of.
    pub fn complemented(&self, value: Value) -> Option<Value> {
        let [inner, ones] = self.operands_of(value, &Op::Binary(crate::Binary::Xor))?;
        (self.constant(ones) == Some(self.ty(value).mask())).then_some(inner)
    }

    /// The block that defines a value. Constants have none.
    pub fn home(&self, value: Value) -> Option<Block> {
        match self[value].definition {
            Definition::Constant(_) | Definition::Undefined => None,
            Definition::Parameter(block) => Some(block),
            Definition::Result(inst) => Some(self[inst].block),
        }
    }

    pub fn block_handles(&self) -> impl DoubleEndedIterator<Item = Block> + use<> {
        (0..self.blocks.len() as u32).map(Block)
    }

    pub fn body(&self, block: Block) -> impl Iterator<Item = &Instruction> {
        self[block].body.iter().map(|&inst| &self[inst])
    }

    /// Every instruction of every block.
    pub fn code(&self) -> impl Iterator<Item = &Instruction> {
        self.block_handles().flat_map(|block| self.body(block))
    }

    /// For each block, those that lead to it, whether they can be reached or not.
    pub fn predecessors(&self) -> Vec<Vec<Block>> {
        let mut predecessors = vec![Vec::new(); self.blocks.len()];
        for from in self.block_handles() {
            self[from].exit.successors().for_each(|to| predecessors[to.index()].push(from));
        }
        predecessors
    }

    /// Numbers the blocks anew, and drops those that are not listed. The entry must come first.
    pub fn reorder(&mut self, order: &[Block]) {
        let mut renamed = vec![Kernel::ENTRY; self.blocks.len()];
        (0..).zip(order).for_each(|(new, old)| renamed[old.index()] = Block(new));
        let mut blocks: Vec<_> = order.iter().map(|old| std::mem::take(&mut self.blocks[old.index()])).collect();
        for (block, data) in (0..).map(Block).zip(&mut blocks) {
            data.exit.edges_mut().iter_mut().for_each(|edge| edge.to = renamed[edge.to.index()]);
            data.body.iter().for_each(|inst| self.instructions[inst.index()].block = block);
            data.parameters.iter().for_each(|it| self.values[it.index()].definition = Definition::Parameter(block));
        }
        self.blocks = blocks;
    }

    /// Its instructions and exits.
    pub fn size(&self) -> usize {
        self.blocks.iter().map(|block| block.body.len() + 1).sum()
    }

    /// What the edge from `from` gives a parameter of the block that it leads to.
    pub fn passed(&self, from: Block, to: Block, position: usize) -> Option<Value> {
        self[from].exit.edges().iter().find(|edge| edge.to == to).map(|edge| edge.values[position])
    }

    /// The kind of number that an atomic works on. A compare-exchange's is that of the arithmetic that gives its new value.
    pub fn atomic_number(&self, atomic: &Instruction) -> Option<crate::Number> {
        let Op::Atomic(kind, number, _) = atomic.op else { return None };
        let new = atomic.operands.last().and_then(|&new| self.source(new));
        match new.filter(|_| kind == crate::Atomic::CompareExchange) {
            Some(&Instruction { op: Op::Float(_, float, _), .. }) => Some(float),
            _ => Some(number),
        }
    }

    /// The type of the values that an access moves, and how many there are.
    pub fn moved(&self, access: &Instruction) -> (Type, u32) {
        let values = match access.op {
            Op::Load(_) => &access.results[..],
            Op::Atomic(crate::Atomic::CompareExchange, ..) => &access.operands[2..],
            _ => &access.operands[1..],
        };
        (self.ty(values[0]), values.len() as u32)
    }
}
