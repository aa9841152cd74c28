//! Keeps the order of a lifted operation's operands, which decides which of two double-precision NaNs comes out.
//!
//! ptxas puts a constant or a value that the whole warp shares second, and otherwise the operand that was defined later.
//! It leaves an `fma`'s addend where it is, so a sum is written as `a * 1 + b`, which costs nothing. Any other second
//! operand is made the later one, by a permutation that names the first and takes none of its bytes. A first
//! operand that has no one definition is copied beforehand in the same way.

use super::lower::Lowering;
use super::writer::{Writer, int, vector};
use crate::*;
use kernweld_ptx::{Operand, Reg};

/// Takes the four bytes of a permutation's first source.
const FIRST_WORD: u32 = 0x3210;
/// How far back a value is followed to see whether the warp shares it.
const MAX_DEPTH: u32 = 4;

impl Lowering<'_> {
    /// The operation and the sources to write for one on doubles.
    pub(super) fn in_order(&mut self, code: &mut Writer, op: FloatOp, operands: &[Value]) -> (FloatOp, Vec<Operand>) {
        let kernel = self.kernel;
        let mut sources: Vec<_> = operands.iter().map(|&it| self.number(code, it, Number::F64)).collect();
        if !order_matters(kernel, op, operands) {
            return (op, sources);
        }
        let (first, second) = (operands[0], operands[1]);
        let is_copied = if op == FloatOp::Add { is_shared(kernel, first, MAX_DEPTH) } else { !self.is_in_place(first) };
        let mut earlier = self.register(code, unsigned(kernel, first));
        if is_copied {
            let thread = code.compute("mov.u32", 32, [Operand::Special("tid.x".into())]);
            earlier = copy_after(code, earlier, thread);
            sources[0] = Operand::Reg(signed_as(kernel, code, first, earlier));
        }
        if op == FloatOp::Add {
            sources.insert(1, Operand::F64(1f64.to_bits()));
            return (FloatOp::Fma, sources);
        }
        if is_copied || !self.is_in_place(second) || !is_defined_later(kernel, second, first) {
            let (later, [_, word]) = (self.register(code, unsigned(kernel, second)), halves(code, earlier));
            let later = copy_after(code, later, word);
            sources[1] = Operand::Reg(signed_as(kernel, code, second, later));
        }
        (op, sources)
    }

    /// Whether one instruction defines the value, where the kernel has it. Any other has no place that can be told.
    fn is_in_place(&self, value: Value) -> bool {
        let value = unsigned(self.kernel, value);
        self.kernel.source(value).is_some_and(|source| match source.op {
            Op::Load(_) => source.guard.is_none() && !self.moved.contains(&value),
            Op::Float(op, ..) => matches!(op, FloatOp::Add | FloatOp::Mul | FloatOp::Fma),
            _ => false,
        })
    }
}

/// A copy of a double that ptxas takes to depend on `word`.
fn copy_after(code: &mut Writer, whole: Reg, word: Reg) -> Reg {
    let [low, high] = halves(code, whole);
    let high = code.compute("prmt.b32", 32, [Operand::Reg(high), Operand::Reg(word), int(FIRST_WORD)]);
    code.compute("mov.b64", 64, [vector(&[low, high])])
}

/// Applies the negations and sizes of `value` to a copy of what they were applied to. Last, they cost nothing.
fn signed_as(kernel: &Kernel, code: &mut Writer, value: Value, copy: Reg) -> Reg {
    let Some((op, inner)) = signing(kernel, value) else { return copy };
    let inner = signed_as(kernel, code, inner, copy);
    code.compute(&format!("{}.f64", op.word()), 64, [Operand::Reg(inner)])
}

/// ptxas may or may not look through signs, so both ways must agree. Values are numbered as they are made.
fn is_defined_later(kernel: &Kernel, second: Value, first: Value) -> bool {
    let place = |value: Value| (kernel.home(value), value);
    place(first) < place(unsigned(kernel, second))
}

/// Whether swapping the first two operands could let another NaN win.
fn order_matters(kernel: &Kernel, op: FloatOp, operands: &[Value]) -> bool {
    let may_be_nan = |value: Value| kernel.constant(value).is_none_or(|bits| f64::from_bits(bits).is_nan());
    match (op, operands) {
        (_, &[a, b, ..]) if unsigned(kernel, a) == unsigned(kernel, b) => false,
        (FloatOp::Add | FloatOp::Mul | FloatOp::Min | FloatOp::Max, &[a, b]) => may_be_nan(a) && may_be_nan(b),
        // The addend ranks between the factors.
        (FloatOp::Fma, &[a, b, c]) => may_be_nan(b) && (may_be_nan(a) || may_be_nan(c)),
        _ => false,
    }
}

/// Whether ptxas may know that all lanes hold the same value.
fn is_shared(kernel: &Kernel, value: Value, depth: u32) -> bool {
    let Some(Instruction { op, operands, .. }) = kernel.source(unsigned(kernel, value)) else {
        return kernel.home(unsigned(kernel, value)).is_none();
    };
    match op {
        Op::Argument(_) | Op::ArgumentAt | Op::Special(Special::Block(_)) => true,
        _ if op.is_integer() || *op == Op::Opaque => {
            depth > 0 && operands.iter().all(|&operand| is_shared(kernel, operand, depth - 1))
        }
        _ => false,
    }
}

/// The operation and its operand, if the value is a negation or a size.
fn signing(kernel: &Kernel, value: Value) -> Option<(FloatOp, Value)> {
    let source = kernel.source(value)?;
    let Op::Float(op @ (FloatOp::Neg | FloatOp::Abs), Number::F64, _) = source.op else { return None };
    Some((op, source.operands[0]))
}

fn unsigned(kernel: &Kernel, value: Value) -> Value {
    signing(kernel, value).map_or(value, |(_, inner)| unsigned(kernel, inner))
}

fn halves(code: &mut Writer, whole: Reg) -> [Reg; 2] {
    let halves = [code.register(32), code.register(32)];
    code.emit(None, "mov.b64", [vector(&halves), Operand::Reg(whole)]);
    halves
}
