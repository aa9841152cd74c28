//! The code of one warp, in SSA form.
//!
//! A value is a scalar, a 512-bit vector or a mask with a bit for each lane of a vector. A scalar of 32 bits is kept
//! zero-extended. A `bool` in an operation says whether it works on 64 bits.

mod build;
mod fold;

use super::x86::avx2;
pub use build::Builder;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
pub use fold::{evaluate, holds, ones, signed};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Val(pub u32);

pub type Vals = SmallVec<[Val; 4]>;
/// A vector's 32-bit words.
pub type Table = [u32; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Scalar,
    Vector,
    Mask,
}

/// The structures of `run::team` that code can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Team,
    Warp,
}

/// A shift's amount is less than the width. Only scalars divide, and never in a way that traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Int {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Sar,
    UMin,
    UMax,
    SMin,
    SMax,
    UDiv,
    SDiv,
    URem,
    SRem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Float {
    Add,
    Sub,
    Mul,
    Div,
    Fma,
    Sqrt,
    Nearest,
    Floor,
    Ceil,
    Trunc,
    /// From an integer of the same width, which may be signed.
    FromInt(bool),
    /// Towards zero. Below the signed range the answer is the lowest integer. Otherwise out of range, it is anything.
    ToInt(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Number {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter(Class),
    Constant(u64),
    /// An index into [`Function::tables`].
    Table(u32),
    /// A field that does not change while the warp runs.
    Field(Place, i32, bool),
    Address(Place, i32),
    /// `[base]`: so many bytes of the launch's arguments.
    Argument(u8, i32),

    Int(Int, bool),
    Compare(IntCC, bool),
    /// `[a, b, yes, no]`.
    Choose(IntCC, bool),
    SignExtend,
    Truncate,
    LeadingZeros(bool),
    CountOnes,

    Splat(bool),
    FirstLane(bool),
    /// The same, of a vector whose lanes are all equal.
    Common(bool),
    VectorInt(Int, bool),
    VectorLeadingZeros(bool),
    Float(Float, bool),
    VectorCompare(IntCC, bool),
    FloatCompare(FloatCC, bool),
    /// `[mask, no, yes]`.
    Blend(bool),
    /// Half of a vector's 32-bit lanes, the upper if `true`, as 64-bit ones.
    Widen(Number, bool),
    /// `[low, high]`: two vectors of 64-bit lanes as one of 32-bit lanes.
    Narrow(Number),
    /// `[indices, low, high]`.
    Permute,

    /// A scalar's low 16 bits.
    ToMask,
    /// `[low, high]`: two masks of 16 lanes as a scalar.
    FromMasks,
    /// `[low, high]`: two masks of 8 lanes as one.
    JoinMasks,
    UpperMask,
    MaskLogic(Int),

    /// `[base]`, with a size and an offset.
    Load(u8, i32),
    /// `[base, value]`.
    Store(u8, i32),
    /// `[base, mask?]`: an element for each lane, zero-extended. Lanes outside the mask touch nothing and get zero.
    LoadLanes(u8, i32),
    /// `[base, mask?]`: one element of 4 or 8 bytes for all lanes.
    LoadSplat(u8, i32),
    /// `[base, value, mask?]`.
    StoreLanes(u8, i32),
    /// `[base, indices, mask]`.
    Gather(Scattered),
    /// `[base, indices, value, mask]`. Of lanes with one address, the last wins.
    Scatter(Scattered),
    /// `[lanes]`: calls a function of `run::lanes` with the team, the lanes and a helper.
    Call {
        function: u64,
        helper: u64,
    },
    /// Lets the block's other warps run up to their barriers.
    Barrier,

    /// Only in a function that `avx2` has rewritten.
    Avx2(avx2::Instruction),
}

/// Elements of 4 or 8 bytes at `base + scale * index`, where the signed index is as wide as the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scattered {
    pub bytes: u8,
    pub wide: bool,
    pub scale: u8,
}

impl Op {
    /// `None` if it has no result.
    pub fn class(self) -> Option<Class> {
        use Op::*;
        match self {
            Parameter(class) => Some(class),
            Avx2(instruction) => instruction.class(),
            Store(..) | StoreLanes(..) | Scatter(_) | Call { .. } | Barrier => None,
            VectorCompare(..) | FloatCompare(..) | ToMask | JoinMasks | UpperMask | MaskLogic(_) => Some(Class::Mask),
            Table(_)
            | Splat(_)
            | VectorInt(..)
            | VectorLeadingZeros(_)
            | Float(..)
            | Blend(_)
            | Widen(..)
            | Narrow(_)
            | Permute
            | LoadLanes(..)
            | LoadSplat(..)
            | Gather(_) => Some(Class::Vector),
            _ => Some(Class::Scalar),
        }
    }

    /// Whether it must run even if nothing uses its result. A load may fault.
    pub fn has_effect(self) -> bool {
        self.class().is_none()
            || matches!(self, Op::Load(..) | Op::LoadLanes(..) | Op::LoadSplat(..) | Op::Gather(_))
            || matches!(self, Op::Avx2(instruction) if instruction.touches_memory())
    }

    /// Whether it is so cheap that it lies in no block, and is made afresh for each use.
    pub fn floats(self) -> bool {
        matches!(self, Op::Constant(_) | Op::Table(_) | Op::Field(..) | Op::Address(..))
    }
}

/// What is known of a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// So many low bits are zero.
    pub zeros: u32,
    /// An unsigned bound.
    pub most: u64,
}

impl Facts {
    pub const NONE: Facts = Facts { zeros: 0, most: u64::MAX };

    pub fn either(self, other: Facts) -> Facts {
        Facts { zeros: self.zeros.min(other.zeros), most: self.most.max(other.most) }
    }
}

pub struct Node {
    pub op: Op,
    pub args: Vals,
    pub block: usize,
    pub facts: Facts,
}

#[derive(Default)]
pub enum End {
    /// The warp has finished.
    #[default]
    Exit,
    Jump(usize, Vec<Val>),
    /// To blocks that nothing else leads to. Two masks are tested for whether either has a lane.
    Branch {
        test: IntCC,
        wide: bool,
        args: [Val; 2],
        yes: usize,
        no: usize,
    },
}

#[derive(Default)]
pub struct Block {
    pub parameters: Vec<Val>,
    pub code: Vec<Val>,
    pub end: End,
    /// Its immediate dominator, and how many dominators it has.
    pub parent: usize,
    pub depth: u32,
    pub is_placed: bool,
    /// It is best kept out of the way of the rest.
    pub is_aside: bool,
}

#[derive(Default)]
pub struct Function {
    pub nodes: Vec<Node>,
    pub blocks: Vec<Block>,
    /// The blocks, each after its dominators. The first is the entry.
    pub order: Vec<usize>,
    pub tables: Vec<Table>,
    /// Whether loads with no other effect between them may be merged, or change places.
    pub has_free_loads: bool,
    /// Whether the code goes on to the same warp of the next block in the row, and not to the block's next warp.
    pub sweeps_rows: bool,
    /// Whether its loops keep the team's count of what idle lanes lose.
    pub counts_loss: bool,
}

impl std::ops::Index<Val> for Function {
    type Output = Node;

    fn index(&self, value: Val) -> &Node {
        &self.nodes[value.0 as usize]
    }
}

impl Function {
    pub fn has_barriers(&self) -> bool {
        self.nodes.iter().any(|node| node.op == Op::Barrier)
    }

    /// For each value, whether it has an effect or leads to one.
    pub fn needed(&self) -> Vec<bool> {
        let mut sources = vec![Vec::new(); self.nodes.len()];
        let mut pending = Vec::new();
        for block in self.order.iter().map(|&block| &self.blocks[block]) {
            pending.extend(block.code.iter().filter(|&&value| self[value].op.has_effect()));
            match &block.end {
                End::Exit => {}
                End::Branch { args, .. } => pending.extend(args),
                End::Jump(to, args) => {
                    let pairs = self.blocks[*to].parameters.iter().zip(args);
                    pairs.for_each(|(parameter, &argument)| sources[parameter.0 as usize].push(argument));
                }
            }
        }
        let mut needed = vec![false; self.nodes.len()];
        while let Some(value @ Val(index)) = pending.pop() {
            if !std::mem::replace(&mut needed[index as usize], true) {
                pending.extend(self[value].args.iter().chain(&sources[index as usize]));
            }
        }
        needed
    }
}
