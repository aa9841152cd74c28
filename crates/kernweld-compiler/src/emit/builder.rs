//! Arithmetic on indices and counted loops, written as PTX.

use kernweld_ir::ptx::Writer;
pub use kernweld_ir::ptx::{at, int, vector};
use kernweld_ptx::{Guard, Label, Operand, Reg};
use std::ops::{Deref, DerefMut};

#[derive(Default)]
pub struct Builder(pub Writer);

impl Deref for Builder {
    type Target = Writer;

    fn deref(&self) -> &Writer {
        &self.0
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut Writer {
        &mut self.0
    }
}

/// The last modifiers of a load or store, such as `v2.b32`.
pub fn data_type(bits: u32, lanes: u32) -> String {
    if lanes == 1 { format!("b{bits}") } else { format!("v{lanes}.b{bits}") }
}

impl Builder {
    /// `a * b + c` in 32 bits.
    pub fn multiply_add(&mut self, a: Operand, b: impl Into<i64>, c: Operand) -> Operand {
        match (a, b.into(), c) {
            (Operand::Int(a), b, Operand::Int(c)) => int(a.wrapping_mul(b).wrapping_add(c) as i32),
            (Operand::Int(0), _, only) | (_, 0, only) | (only, 1, Operand::Int(0)) => only,
            (Operand::Int(a), b, c) => Operand::Reg(self.compute("add.s32", 32, [c, int(a.wrapping_mul(b) as i32)])),
            (a, 1, c) => Operand::Reg(self.compute("add.s32", 32, [a, c])),
            (a, b, c) => Operand::Reg(self.compute("mad.lo.s32", 32, [a, int(b), c])),
        }
    }

    /// The unsigned quotient and remainder. The assembler drops whichever is not used.
    pub fn divide(&mut self, a: Operand, b: Operand) -> (Operand, Operand) {
        let [quotient, remainder] = match (&a, &b) {
            (_, Operand::Int(1)) => return (a, int(0)),
            (Operand::Int(a), Operand::Int(b)) => return (int(*a as u32 / *b as u32), int(*a as u32 % *b as u32)),
            (_, Operand::Int(b)) if b.count_ones() == 1 => [("shr.u32", int(b.ilog2())), ("and.b32", int(b - 1))],
            _ => [("div.u32", b.clone()), ("rem.u32", b)],
        }
        .map(|(name, b)| Operand::Reg(self.compute(name, 32, [a.clone(), b])));
        (quotient, remainder)
    }

    /// The coordinates of the `index`th element of a box, of which only the first `axes` sizes matter.
    pub fn coordinates(&mut self, mut index: Operand, sizes: &[Operand; 3], axes: usize) -> [Operand; 3] {
        let mut coordinates = [int(0), int(0), int(0)];
        for axis in 0..axes {
            (index, coordinates[axis]) =
                if axis + 1 < axes { self.divide(index, sizes[axis].clone()) } else { (int(0), index) };
        }
        coordinates
    }

    /// Whether `a < b`, unsigned, and `also` holds.
    pub fn below(&mut self, a: Operand, b: Operand, also: Option<Guard>) -> Option<Guard> {
        let mut predicate = self.compute("setp.lt.u32", 1, [a, b]);
        if let Some(also) = also {
            debug_assert!(!also.negated);
            predicate = self.compute("and.pred", 1, [predicate, also.predicate].map(Operand::Reg));
        }
        Some(Guard { predicate, negated: false })
    }

    /// Starts a loop that the assembler must not unroll. Returns its counter and its top.
    pub fn begin_loop(&mut self) -> (Reg, Label) {
        let (counter, top) = (self.compute("mov.u32", 32, [int(0)]), self.label());
        self.mark(top);
        self.keep_rolled();
        (counter, top)
    }

    pub fn end_loop(&mut self, (counter, top): (Reg, Label), count: u32) {
        self.emit(None, "add.u32", [Operand::Reg(counter), Operand::Reg(counter), int(1)]);
        let again = self.below(Operand::Reg(counter), int(count), None);
        self.jump(again, top);
    }
}
