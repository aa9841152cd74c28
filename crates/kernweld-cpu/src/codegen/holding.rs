//! How the host holds each value, whose type in the IR is only a width.
//!
//! A GPU's `f32` arithmetic makes one NaN, whatever went in. Ours is put right lazily: a result is *raw*, which means that
//! any NaN in it stands for that one, and is fixed only where its bits could be seen.

use cranelift_codegen::ir::types::{F32, F64};
use kernweld_ir::{Definition, FloatOp, Instruction, Kernel, Mode, Number, Op, Type, Value};

pub struct Holding {
    is_float: Vec<bool>,
    is_raw: Vec<bool>,
}

/// A parameter or a selection, and a value that it may be.
type Merge = (Value, Value);

impl Holding {
    pub fn new(code: &Kernel) -> Holding {
        let merges = merges(code);
        let is_float = floats(code, &merges);
        let mut is_raw = vec![false; code.values.len()];
        code.code().filter(|it| gives_raw(&it.op)).for_each(|it| is_raw[it.results[0].index()] = true);
        for &(merged, _) in &merges {
            is_raw[merged.index()] = is_float[merged.index()] && code.ty(merged) == Type::B32;
        }
        let is_no_nan = |value: Value| {
            code.is_undefined(value) || code.constant(value).is_some_and(|bits| !f32::from_bits(bits as u32).is_nan())
        };
        until_settled(&merges, |(merged, given)| {
            !is_raw[given.index()] && !is_no_nan(given) && std::mem::take(&mut is_raw[merged.index()])
        });
        Holding { is_float, is_raw }
    }

    /// A `bool` is a byte that is 0 or 1.
    pub fn type_of(&self, code: &Kernel, value: Value) -> cranelift_codegen::ir::Type {
        match (code.ty(value), self.is_float[value.index()]) {
            (Type::B32, true) => F32,
            (Type::B64, true) => F64,
            (ty, _) => super::emit::integer(ty.bits()),
        }
    }

    pub fn is_raw(&self, value: Value) -> bool {
        self.is_raw[value.index()]
    }
}

fn gives_raw(op: &Op) -> bool {
    match *op {
        Op::Float(op, Number::F32, _) => op != FloatOp::CopySign,
        // These keep a NaN's bits.
        Op::Convert(Number::F32, Number::F32 | Number::Bf16, mode) => mode != Mode::default(),
        Op::Convert(Number::F32, from, _) => from.is_float() && from != Number::F64,
        _ => false,
    }
}

fn merges(code: &Kernel) -> Vec<Merge> {
    let mut merges = Vec::new();
    for block in code.block_handles() {
        for Instruction { operands, results, .. } in code.body(block).filter(|it| it.op == Op::Select) {
            merges.extend([(results[0], operands[1]), (results[0], operands[2])]);
        }
        for edge in code[block].exit.edges() {
            merges.extend(code[edge.to].parameters.iter().copied().zip(edge.values.iter().copied()));
        }
    }
    merges
}

/// The results of float arithmetic, and those of its operands that could be made in either kind of register.
fn floats(code: &Kernel, merges: &[Merge]) -> Vec<bool> {
    let is_free = |value: Value| match code[value].definition {
        Definition::Result(inst) => matches!(code[inst].op, Op::Load(_) | Op::Argument(_) | Op::Select),
        Definition::Parameter(_) => true,
        Definition::Constant(_) | Definition::Undefined => false,
    };
    let mut is_float = vec![false; code.values.len()];
    for Instruction { op, operands, results, .. } in code.code() {
        let (gives, takes) = match *op {
            Op::Float(_, number, _) => (Some(number), number),
            Op::Convert(to, from, _) => (Some(to), from),
            Op::FloatCompare(_, number, _) => (None, number),
            _ => continue,
        };
        let is_native = |number| matches!(number, Number::F32 | Number::F64);
        let taken = operands.iter().filter(|&&operand| is_native(takes) && is_free(operand));
        let given = results.iter().filter(|_| gives.is_some_and(is_native));
        taken.chain(given).for_each(|value| is_float[value.index()] = true);
    }
    until_settled(merges, |(merged, given)| {
        let spreads =
            is_float[merged.index()] != is_float[given.index()] && (is_float[given.index()] || is_free(given));
        if spreads {
            (is_float[merged.index()], is_float[given.index()]) = (true, true);
        }
        spreads
    });
    is_float
}

/// Applies `update` to each merge until it changes nothing. Going both ways settles a long chain in one round.
fn until_settled(merges: &[Merge], mut update: impl FnMut(Merge) -> bool) {
    while merges.iter().chain(merges.iter().rev()).filter(|&&merge| update(merge)).count() > 0 {}
}
