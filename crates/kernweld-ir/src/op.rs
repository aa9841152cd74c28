//! The operations. A value's type is its width, and an operation says how it reads the bits.

use crate::Native;
use crate::program::ProgramOp;
use crate::words::{spell, words};
use Sign::{Signed, Unsigned};
use kernweld_ptx::Word;

words! {
    /// A `B8` is only loaded, stored, selected and converted.
    Type { Bool = "bool", B8 = "b8", B16 = "b16", B32 = "b32", B64 = "b64" }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The bytes of the launch's arguments at this offset.
    Argument(u32),
    /// `offset: b32`. The same, at a multiple of the result's size. Past the arguments' end it gives any value.
    ArgumentAt,
    /// A `b32`.
    Special(Special),
    Address(Region),
    /// Its operand, which neither our passes nor the assembler may look through.
    Opaque,

    Unary(Unary),
    /// Both operands have the result's type, but a shift's distance is a `b32`. Only `and`, `or` and `xor` take `bool`s.
    Binary(Binary),
    Compare(Test),
    /// `condition, if true, if false`.
    Select,
    Extend(Sign),
    Truncate,
    /// `low, high`: two `b16`s or two `b32`s, side by side.
    Pack,
    /// The upper half of a `b32` or a `b64`.
    High,
    /// `a, b, selector`: each of the selector's four nibbles picks a byte of `b:a`, or from 8 on that byte's sign.
    Permute,

    Float(FloatOp, Number, Mode),
    FloatCompare(FloatTest, Number, Mode),
    /// To the first kind of number from the second. A pair is made from two operands, the high one first.
    Convert(Number, Number, Mode),

    /// Between a shared (`b32`) or local address and a generic one. A global address is a generic one already.
    ToGeneric(Space),
    FromGeneric(Space),
    /// Whether a generic address lies in the space.
    IsIn(Space),

    /// `address`. Gives 1, 2 or 4 neighbouring values of one type, or zeros where its guard fails.
    Load(Access),
    /// `address, values...`.
    Store(Access),
    /// `address, values...`; for a compare-exchange `address, expected, new`. Gives the old values, or has no results.
    Atomic(Atomic, Number, Access),
    Fence(Order, Scope),

    /// `id`, then a count of threads unless it is the whole block, then a `bool` if it reduces one.
    Barrier(Barrier, Company),
    /// `lanes`.
    WarpSync,
    /// `value, lane or distance, clamp and segment, lanes`. Gives the value, and whether its source was in range.
    Shuffle(Shuffle),
    /// `bool, lanes`.
    Vote(Vote),
    ActiveLanes,
    /// Waits for the launch that this one depends on.
    AwaitGrid,
    /// Lets a dependent launch start.
    ReleaseGrid,
    /// `message, file, line: b32, function, character size`: reports a failed assertion. A trap follows.
    Fail,
    /// Calls a function of this name, which whoever exports or runs the kernel provides. No pass is given one.
    Call(Word),
    Native(Native),
    /// Only a [`Program`](crate::program::Program) has these, and [`verify`](crate::verify()) refuses them elsewhere.
    Program(ProgramOp),
}

words!(Sign { Signed = "s", Unsigned = "u" });
words!(Axis { X = "x", Y = "y", Z = "z" });

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    Thread(Axis),
    BlockSize(Axis),
    Block(Axis),
    GridSize(Axis),
    Lane,
    LaneItself,
    LanesBelow,
    LanesUpTo,
    LanesAbove,
    LanesFrom,
}

spell!(Special {
    Thread(Axis::X) = "tid.x", Thread(Axis::Y) = "tid.y", Thread(Axis::Z) = "tid.z",
    BlockSize(Axis::X) = "ntid.x", BlockSize(Axis::Y) = "ntid.y", BlockSize(Axis::Z) = "ntid.z",
    Block(Axis::X) = "ctaid.x", Block(Axis::Y) = "ctaid.y", Block(Axis::Z) = "ctaid.z",
    GridSize(Axis::X) = "nctaid.x", GridSize(Axis::Y) = "nctaid.y", GridSize(Axis::Z) = "nctaid.z",
    Lane = "laneid", LaneItself = "lanemask_eq", LanesBelow = "lanemask_lt", LanesUpTo = "lanemask_le",
    LanesAbove = "lanemask_gt", LanesFrom = "lanemask_ge",
});

/// Memory that the kernel names. Its address is a `b64`, but a shared one is a `b32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Region {
    /// An index into [`Header::variables`](crate::Header::variables), in global memory.
    Variable(u32),
    /// An index into [`Header::tables`](crate::Header::tables), in global memory.
    Table(u32),
    /// The block's shared memory: the static part, and then the dynamic.
    Shared,
    /// The lowest byte of the thread's local memory.
    Local,
}

words! {
    /// The counts are `b32`s.
    Unary { Abs = "abs", PopCount = "popc", LeadingZeros = "clz", Reverse = "brev" }
}

/// Arithmetic wraps, a shift by the width or more shifts everything out, and division rounds towards zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    Shl,
    Shr(Sign),
    MulHigh(Sign),
    Div(Sign),
    Rem(Sign),
    Min(Sign),
    Max(Sign),
}

spell!(Binary {
    Add = "add", Sub = "sub", Mul = "mul", And = "and", Or = "or", Xor = "xor", Shl = "shl",
    Shr(Signed) = "sshr", Shr(Unsigned) = "ushr", MulHigh(Signed) = "smulhi", MulHigh(Unsigned) = "umulhi",
    Div(Signed) = "sdiv", Div(Unsigned) = "udiv", Rem(Signed) = "srem", Rem(Unsigned) = "urem",
    Min(Signed) = "smin", Min(Unsigned) = "umin", Max(Signed) = "smax", Max(Unsigned) = "umax",
});

/// The other comparisons are these, swapped or negated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    Equal,
    Less(Sign),
}

spell!(Test { Equal = "eq", Less(Signed) = "slt", Less(Unsigned) = "ult" });

words!(Number {
    U8 = "u8", S8 = "s8", U16 = "u16", S16 = "s16", U32 = "u32", S32 = "s32", U64 = "u64", S64 = "s64",
    F16 = "f16", F16x2 = "f16x2", Bf16 = "bf16", Bf16x2 = "bf16x2", F32 = "f32", F64 = "f64",
});

words!(FloatOp {
    Add = "add", Sub = "sub", Mul = "mul", Fma = "fma", Div = "div", Min = "min", Max = "max",
    /// The second operand with the first's sign.
    CopySign = "copysign",
    Neg = "neg", Abs = "abs", Rcp = "rcp", Sqrt = "sqrt", Rsqrt = "rsqrt",
    Ex2 = "ex2", Lg2 = "lg2", Sin = "sin", Cos = "cos", Tanh = "tanh",
});

words!(FloatTest {
    Equal = "eq", NotEqual = "ne", Less = "lt", AtMost = "le", Greater = "gt", AtLeast = "ge", Ordered = "num",
    EqualOrNan = "equ", NotEqualOrNan = "neu", LessOrNan = "ltu", AtMostOrNan = "leu", GreaterOrNan = "gtu",
    AtLeastOrNan = "geu", Unordered = "nan",
});

words!(Rounding {
    Nearest = "rn", Zero = "rz", Down = "rm", Up = "rp",
    NearestWhole = "rni", ZeroWhole = "rzi", DownWhole = "rmi", UpWhole = "rpi",
    /// What the hardware's approximation gives. An operand that is not [`Op::Opaque`] may be folded to something else.
    Approximate = "approx", FullRange = "full",
});

/// How a floating-point operation treats its operands and its result. Each field means what PTX's modifier does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mode {
    pub rounding: Option<Rounding>,
    pub ftz: bool,
    pub nan: bool,
    pub sat: bool,
    pub relu: bool,
    pub satfinite: bool,
}

words!(Space { Generic = "generic", Global = "global", Shared = "shared", Local = "local" });
words!(Scope { Block = "cta", Device = "gpu", System = "sys" });
words!(Order {
    Weak = "weak", Volatile = "volatile", Relaxed = "relaxed", Acquire = "acquire", Release = "release",
    AcquireRelease = "acq_rel", Sequential = "sc",
});
words!(Cache {
    Usual = "usual",
    /// The kernel says that nothing writes these bytes while it runs.
    NonCoherent = "nc",
    /// It passes the processor's own cache by.
    Global = "cg",
    Streaming = "cs",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub space: Space,
    pub order: Order,
    /// It means nothing to a weak or a volatile access.
    pub scope: Scope,
    pub cache: Cache,
}

words!(Atomic {
    Add = "add", Min = "min", Max = "max", Increment = "inc", Decrement = "dec", And = "and", Or = "or", Xor = "xor",
    Exchange = "exch", CompareExchange = "cas",
});
words!(Barrier { Sync = "sync", Arrive = "arrive", Count = "popc", All = "and", Any = "or" });
words! {
    /// Whether all lanes of a warp are known to reach a barrier together.
    Company { Together = "aligned", Apart = "apart" }
}
words!(Shuffle { Index = "idx", Up = "up", Down = "down", Butterfly = "bfly" });
words!(Vote { All = "all", Any = "any", Same = "uni", Ballot = "ballot" });

/// What an operation does besides giving its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A function of its operands, the launch and the thread's place in it.
    Pure,
    Load,
    Store,
    Atomic,
    Fence,
    Barrier,
    /// Involves other lanes of the warp, and perhaps shared memory.
    Warp,
    /// Concerns the launches before and after.
    Grid,
    Fail,
}

impl Op {
    pub fn class(&self) -> Class {
        match self {
            Op::Argument(_) | Op::ArgumentAt | Op::Special(_) | Op::Address(_) | Op::Opaque => Class::Pure,
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Permute => Class::Pure,
            Op::Extend(_) | Op::Truncate | Op::Pack | Op::High => Class::Pure,
            Op::Float(..) | Op::FloatCompare(..) | Op::Convert(..) => Class::Pure,
            Op::ToGeneric(_) | Op::FromGeneric(_) | Op::IsIn(_) => Class::Pure,
            Op::Load(_) => Class::Load,
            Op::Store(_) => Class::Store,
            Op::Atomic(..) | Op::Call(_) => Class::Atomic,
            Op::Fence(..) => Class::Fence,
            Op::Barrier(..) => Class::Barrier,
            Op::WarpSync | Op::Shuffle(_) | Op::Vote(_) | Op::ActiveLanes => Class::Warp,
            Op::AwaitGrid | Op::ReleaseGrid => Class::Grid,
            Op::Fail => Class::Fail,
            Op::Native(native) => native.op.class(),
            Op::Program(op) => op.class(),
        }
    }

    pub fn is_pure(&self) -> bool {
        self.class() == Class::Pure
    }

    /// For a load, a store or an atomic, whose first operand is the address.
    pub fn access(&self) -> Option<Access> {
        match *self {
            Op::Load(access) | Op::Store(access) | Op::Atomic(_, _, access) => Some(access),
            _ => None,
        }
    }

    pub fn reaches_global(&self) -> bool {
        self.access().is_some_and(|access| matches!(access.space, Space::Generic | Space::Global))
    }

    pub fn is_approximate(&self) -> bool {
        matches!(self, Op::Float(_, _, Mode { rounding: Some(Rounding::Approximate | Rounding::FullRange), .. }))
    }
}

impl Type {
    pub fn bits(self) -> u32 {
        [1, 8, 16, 32, 64][self as usize]
    }

    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn of_bits(bits: u32) -> Option<Type> {
        <Type as crate::Spelled>::ALL.iter().copied().find(|ty| ty.bits() == bits)
    }

    /// All its bits.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    pub fn signed(self, value: u64) -> i64 {
        (value as i64) << (64 - self.bits()) >> (64 - self.bits())
    }
}

impl Number {
    pub fn ty(self) -> Type {
        match self {
            Number::U8 | Number::S8 => Type::B8,
            Number::U16 | Number::S16 | Number::F16 | Number::Bf16 => Type::B16,
            Number::U32 | Number::S32 | Number::F16x2 | Number::Bf16x2 | Number::F32 => Type::B32,
            Number::U64 | Number::S64 | Number::F64 => Type::B64,
        }
    }

    pub fn is_float(self) -> bool {
        self >= Number::F16
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Number::S8 | Number::S16 | Number::S32 | Number::S64)
    }

    pub fn is_pair(self) -> bool {
        matches!(self, Number::F16x2 | Number::Bf16x2)
    }
}

impl FloatOp {
    pub fn operands(self) -> usize {
        match self {
            FloatOp::Fma => 3,
            FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::Div => 2,
            FloatOp::Min | FloatOp::Max | FloatOp::CopySign => 2,
            _ => 1,
        }
    }
}

impl Binary {
    pub fn is_commutative(self) -> bool {
        !matches!(self, Binary::Sub | Binary::Shl | Binary::Shr(_) | Binary::Div(_) | Binary::Rem(_))
    }
}

impl Mode {
    pub fn rounded(rounding: Rounding) -> Mode {
        Mode { rounding: Some(rounding), ..Mode::default() }
    }

    fn flags(&mut self) -> [(&'static str, &mut bool); 5] {
        let Mode { ftz, nan, sat, relu, satfinite, .. } = self;
        [("ftz", ftz), ("NaN", nan), ("sat", sat), ("relu", relu), ("satfinite", satfinite)]
    }

    /// Its words, each after a dot.
    pub(crate) fn suffix(mut self) -> String {
        let rounding = self.rounding.map(crate::Spelled::word);
        let flags = self.flags().into_iter().filter(|flag| *flag.1).map(|flag| flag.0);
        rounding.into_iter().chain(flags).flat_map(|word| [".", word]).collect()
    }

    /// `None` if a word is no part of a mode.
    pub(crate) fn from_words<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<Mode> {
        let mut mode = Mode::default();
        for word in words {
            match <Rounding as crate::Spelled>::from_word(word) {
                Some(rounding) => mode.rounding = Some(rounding),
                None => *mode.flags().into_iter().find(|flag| flag.0 == word)?.1 = true,
            }
        }
        Some(mode)
    }
}

impl Access {
    /// A weak access.
    pub fn to(space: Space) -> Access {
        Access { space, order: Order::Weak, scope: Scope::Device, cache: Cache::Usual }
    }

    /// Whether it takes part in synchronisation, so that it must really reach memory each time.
    pub fn is_strong(self) -> bool {
        self.order != Order::Weak
    }
}

impl Barrier {
    pub fn reduces(self) -> bool {
        !matches!(self, Barrier::Sync | Barrier::Arrive)
    }
}
