//! A kernel's accesses to global memory, as expressions in its arguments and in a thread's place in the grid.

use kernweld_ir::{Binary, Block, Inst, Sign, Special, Test, Type};

/// An index into [`Summary::values`].
pub type ValueId = u32;
/// An index into [`Summary::paths`]. Path 0 is the kernel's entry, and has no condition.
pub type PathId = u32;
/// A set of loops, one bit each. Loops from the last bit on share it, and are never counted.
pub type LoopSet = u64;

pub fn loop_bit(index: usize) -> LoopSet {
    1 << index.min(63)
}

#[derive(Debug, Default)]
pub struct Summary {
    pub values: Vec<Term>,
    pub paths: Vec<Path>,
    pub sites: Vec<Site>,
    /// Parallel to the loops of the control-flow graph.
    pub loops: Vec<LoopSummary>,
    pub carried: Vec<Carried>,
    pub opening: Option<Opening>,
}

/// The entry block's branch, if nothing with an effect comes before it and one of its sides just returns.
#[derive(Debug)]
pub struct Opening {
    /// The index of the other edge, which a thread takes if the condition has the value `holds`.
    pub onward: usize,
    pub condition: ValueId,
    pub holds: bool,
}

#[derive(Debug)]
pub struct Term {
    pub expr: Expr,
    pub bits: u32,
    /// The loops from one iteration of which to the next it may change.
    pub varies: LoopSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// Sign-extended.
    Constant(i64),
    /// A piece of the arguments.
    Argument(usize),
    /// A thread's place in its launch, or the launch's shape.
    Place(Special),
    /// Anything at all. No two are the same.
    Unknown,
    /// Some address in shared or local memory, or in a table. No two are the same.
    Private,
    Binary(Binary, ValueId, ValueId),
    /// The low `from` bits of `value`, extended or cut to this value's width.
    Resize {
        value: ValueId,
        from: u32,
        sign: Sign,
    },
    Compare {
        test: Test,
        left: ValueId,
        right: ValueId,
    },
    /// One of several values, each with a path that holds if it is the one.
    Join(Vec<(PathId, ValueId)>),
    /// An index into [`Summary::carried`].
    Carried(usize),
}

/// Something known to hold at a point in the code, on top of its parent.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub parent: PathId,
    pub depth: u32,
    pub step: PathStep,
}

#[derive(Clone, Copy, Debug)]
pub enum PathStep {
    Entry,
    Holds(ValueId, bool),
    /// The loop has been entered, so its counter is within its bounds.
    Loop(usize),
}

#[derive(Debug, Default)]
pub struct LoopSummary {
    /// What holds on entering it.
    pub entry: PathId,
    /// Predicates with the value that they have whenever it goes round again.
    pub repeats_if: Vec<(ValueId, bool)>,
    /// It has one way out, so it goes round again whenever `repeats_if` holds.
    pub is_simple: bool,
    /// It and the loops around it.
    pub varies: LoopSet,
}

/// A parameter's value at the top of a loop.
#[derive(Debug)]
pub struct Carried {
    pub of_loop: usize,
    pub initial: ValueId,
    pub next: Vec<ValueId>,
    /// If each iteration adds the same amount: its terms, each with whether it is subtracted.
    pub step: Option<Vec<(ValueId, bool)>>,
}

/// An instruction that may access global memory.
#[derive(Debug)]
pub struct Site {
    pub inst: Inst,
    pub block: Block,
    pub kind: AccessKind,
    pub address: ValueId,
    /// What it loads, if that is one value.
    pub loaded: Option<ValueId>,
    /// Where its guard fails it gives zero.
    pub is_guarded: bool,
    pub path: PathId,
    pub element: Type,
    pub lanes: u32,
    /// A plain load or store, which a register or shared memory can stand in for.
    pub is_plain: bool,
}

impl Site {
    pub fn bytes(&self) -> u32 {
        self.element.bytes() * self.lanes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    /// Reads and writes.
    Update,
}

impl Summary {
    pub fn value(&self, id: ValueId) -> &Term {
        &self.values[id as usize]
    }

    pub fn operands(&self, id: ValueId) -> Vec<ValueId> {
        match &self.value(id).expr {
            Expr::Binary(_, left, right) | Expr::Compare { left, right, .. } => vec![*left, *right],
            Expr::Resize { value, .. } => vec![*value],
            Expr::Join(inputs) => inputs.iter().map(|input| input.1).collect(),
            Expr::Carried(index) => [&[self.carried[*index].initial][..], &self.carried[*index].next].concat(),
            _ => Vec::new(),
        }
    }
}
