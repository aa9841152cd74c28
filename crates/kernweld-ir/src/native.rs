//! Instructions that only NVIDIA's cards have. Passes know their class and nothing more, so they are kept as PTX's words.

use crate::Class;
use crate::words::words;
use kernweld_ptx::Word;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Native {
    pub op: NativeOp,
    /// What follows the opcode, such as `sync.aligned.m8n8.x4.shared.b16`.
    pub modifiers: Word,
    /// PTX's operands, with `_` between them. Each letter takes the next result, or once those are used up the next
    /// operand: `r` in a register, `i` as a literal, and `a` as an address. `v` starts a vector, and `p` a pair of
    /// destinations. So `ldmatrix` has `vrrrr_a`.
    pub shape: Word,
}

words!(NativeOp {
    Abs = "abs", Add = "add", Bfe = "bfe", Bfi = "bfi", Bfind = "bfind", Bmsk = "bmsk", Cvt = "cvt", Dp2a = "dp2a",
    Dp4a = "dp4a", Fns = "fns", Lop3 = "lop3", Mad = "mad", Mad24 = "mad24", Max = "max", Min = "min", Mul24 = "mul24",
    Prmt = "prmt", Sad = "sad", Set = "set", Setp = "setp", Shf = "shf", Slct = "slct", Sub = "sub", Szext = "szext",
    Testp = "testp", Vabsdiff4 = "vabsdiff4",
    Match = "match", Redux = "redux", Mma = "mma", Movmatrix = "movmatrix",
    /// These two address shared memory, and no other.
    Ldmatrix = "ldmatrix", Stmatrix = "stmatrix",
});

impl NativeOp {
    pub fn class(self) -> Class {
        if self < NativeOp::Match { Class::Pure } else { Class::Warp }
    }
}

impl Native {
    /// How many results and operands it has, together.
    pub fn values(&self) -> usize {
        self.shape.chars().filter(|letter| matches!(letter, 'r' | 'i' | 'a')).count()
    }
}
