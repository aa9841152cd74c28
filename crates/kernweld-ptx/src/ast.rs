//! A PTX module with its names resolved.
//!
//! Nested scopes are flattened, and registers, labels and a function's variables are handles into its tables, so code
//! can be moved between functions without renaming. Instructions stay generic, so that unknown ones round-trip.

use smallvec::SmallVec;
use smol_str::SmolStr;

/// A name, opcode or modifier. Modifiers have no leading dot.
pub type Word = SmolStr;

/// A place in the source, counted from 1; zero in generated code. All positions compare equal, so that a module equals
/// its own reprint.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl PartialEq for Position {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    /// `.version`, as (major, minor).
    pub version: (u32, u32),
    /// `.target`: the architecture first, such as `sm_70`.
    pub target: Vec<Word>,
    pub address_size: u32,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Function(Function),
    Variable(Variable),
    /// `.file`, `.section`, `.pragma` and the like, as written.
    Directive(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Internal,
    Visible,
    Extern,
    Weak,
    Common,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub name: Word,
    pub linkage: Linkage,
    /// `.entry` rather than `.func`.
    pub is_kernel: bool,
    pub returns: Vec<Variable>,
    pub params: Vec<Variable>,
    /// `.maxntid`, `.reqntid`, `.maxnreg`, `.noreturn` and the like.
    pub attributes: Vec<Attribute>,
    /// `None` for a declaration.
    pub body: Option<Body>,
    pub position: Position,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute {
    pub name: Word,
    pub values: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body {
    /// The type of each [`Reg`]. A vector register is one register for each element.
    pub registers: Vec<Type>,
    /// The `.shared`, `.local` and `.param` variables of every scope, indexed by [`Symbol::Local`].
    pub variables: Vec<Variable>,
    /// How many [`Label`]s there are.
    pub labels: u32,
    pub statements: Vec<Statement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(pub u32);

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Label(Label),
    Instruction(Instruction),
    /// `label: .branchtargets ...`, the table of a `brx.idx`.
    BranchTargets(Label, Vec<Label>),
    /// `label: .callprototype ...`, the signature of an indirect call.
    Prototype(Label, Box<Function>),
    /// `.loc`, `.pragma` and the like, as written.
    Directive(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    /// `ld` in `ld.global.v2.f32`.
    pub opcode: Word,
    /// `global`, `v2` and `f32` in `ld.global.v2.f32`.
    pub modifiers: SmallVec<[Word; 3]>,
    /// As written, the destination first. A call's are `[List(returns)]`, the callee, `[List(arguments)]`, `[prototype]`.
    pub operands: Vec<Operand>,
    pub position: Position,
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub predicate: Reg,
    pub negated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Reg(Reg),
    /// `!p`.
    Not(Reg),
    /// A special register without its `%`, such as `tid.x` or `laneid`.
    Special(Word),
    /// An integer literal, in two's complement. `WARP_SZ` is 32.
    Int(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or decimal literal.
    F64(u64),
    /// The address of a variable or function, plus an offset in bytes.
    Symbol(Symbol, i64),
    Label(Label),
    /// `[base + offset]`.
    Address(Base, i64),
    /// `{a, b}`.
    Vector(Vec<Operand>),
    /// `(a, b)`.
    List(Vec<Operand>),
    /// `[texture, {x, y}]`.
    Bracketed(Vec<Operand>),
    /// `a|b`: two destinations.
    Pair(Box<[Operand; 2]>),
    /// `_`.
    Sink,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Base {
    Reg(Reg),
    Symbol(Symbol),
    /// The offset alone is the address.
    Absolute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// An index into [`Function::params`].
    Param(u32),
    /// An index into [`Function::returns`].
    Return(u32),
    /// An index into [`Body::variables`].
    Local(u32),
    /// A variable or function of the module.
    Global(Word),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: Word,
    pub linkage: Linkage,
    pub space: Space,
    pub ty: Type,
    /// 1, or the width of `.v2` and `.v4`.
    pub lanes: u32,
    pub align: Option<u32>,
    /// Array dimensions; `None` is `[]`.
    pub dimensions: Vec<Option<u64>>,
    /// `.ptr .global .align 16`, `.attribute(.managed)` and the like, as written.
    pub annotations: Vec<Word>,
    /// The first elements, in row-major order; the rest are zero.
    pub initial: Option<Vec<Initial>>,
    pub position: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Initial {
    Int(i64),
    F32(u32),
    F64(u64),
    /// `name + offset`, perhaps inside `generic(...)`, perhaps one byte of it picked by `0xFF00(...)`.
    Address {
        name: Word,
        offset: i64,
        generic: bool,
        byte: Option<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Reg,
    Param,
    Local,
    Shared,
    Global,
    Const,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Pred,
    B8,
    B16,
    B32,
    B64,
    B128,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    F32,
    F64,
    Texref,
    Samplerref,
    Surfref,
}
