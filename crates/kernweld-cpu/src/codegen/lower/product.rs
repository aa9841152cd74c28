//! `mma`. Each lane leaves its registers in its frame, and finds its results there once the warp has met.

use super::native::Words;
use super::{Lower, Result, unsupported};
use crate::run::abi::Collective;
use crate::run::product::{Element, Form, Fragments};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::I64;
use kernweld_ir as ir;
use std::mem::offset_of;

const ELEMENTS: [(&str, Element); 12] = [
    ("f16", Element::F16),
    ("bf16", Element::Bf16),
    ("tf32", Element::Tf32),
    ("f32", Element::F32),
    ("f64", Element::F64),
    ("e4m3", Element::E4m3),
    ("e5m2", Element::E5m2),
    ("s4", Element::S4),
    ("u4", Element::U4),
    ("s8", Element::S8),
    ("u8", Element::U8),
    ("s32", Element::S32),
];

fn form(op: &Words) -> Result<Form> {
    use Element::*;
    let words = || op.modifiers.iter().copied();
    let element = |word: &str| ELEMENTS.iter().find(|(name, _)| *name == word).map(|&(_, element)| element);
    let [d, a, b, c] = words().filter_map(element).collect::<Vec<_>>()[..] else { return Err(unsupported()) };
    let shapes: &[(u8, u8)] = match (d, a, b, c) {
        (F16 | F32, F16, F16, F16 | F32) | (F32, Bf16, Bf16, F32) => &[(16, 8), (16, 16)],
        (F32, Tf32, Tf32, F32) => &[(16, 4), (16, 8)],
        (F16 | F32, E4m3 | E5m2, E4m3 | E5m2, F16 | F32) => &[(16, 16), (16, 32)],
        (F64, F64, F64, F64) => &[(8, 4), (16, 4), (16, 8), (16, 16)],
        (S32, S8 | U8, S8 | U8, S32) => &[(8, 16), (16, 16), (16, 32)],
        (S32, S4 | U4, S4 | U4, S32) => &[(8, 32), (16, 32), (16, 64)],
        _ => &[],
    };
    let &(rows, depth) =
        shapes.iter().find(|(rows, depth)| op.has(&format!("m{rows}n8k{depth}"))).ok_or_else(unsupported)?;
    if !words().filter(|word| matches!(*word, "row" | "col")).eq(["row", "col"]) {
        return Err(unsupported());
    }
    op.accept(|word| matches!(word, "sync" | "aligned" | "row" | "col" | "rn") || element(word).is_some());
    Ok(Form { rows, depth, a, b, c, d, saturates: d == S32 && op.has("satfinite"), is_coarse: op.has("coarse") })
}

/// The registers that hold a lane's share of a matrix of this many numbers.
fn registers<'a>(op: &Words<'a>, index: usize, numbers: usize, element: Element) -> Result<&'a [ir::Value]> {
    let (count, given) =
        (numbers / 32 / element.in_register(), if index == 0 { Some(op.results) } else { op.vector(index) });
    given.filter(|it| it.len() == count).ok_or_else(|| format!("needs a vector of {count} as operand {}", index + 1))
}

impl Lower<'_> {
    fn fragments(&self) -> Value {
        self.iadd(self.frame, i64::from(self.routine.frame.fragments))
    }

    pub fn begin_product(&self, op: &Words) -> Result {
        let (form, fragments) = (form(op)?, self.fragments());
        let (rows, depth) = (usize::from(form.rows), usize::from(form.depth));
        let operands = [
            (offset_of!(Fragments, a), registers(op, 1, rows * depth, form.a)?),
            (offset_of!(Fragments, b), registers(op, 2, depth * 8, form.b)?),
            (offset_of!(Fragments, c), registers(op, 3, rows * 8, form.c)?),
        ];
        for (start, registers) in operands {
            for (offset, &register) in (start..).step_by(8).zip(registers) {
                self.set_field(self.resize(I64, self.bits(register), false), fragments, offset);
            }
        }
        // SAFETY: a form is eight bytes, none of them padding.
        let word = unsafe { std::mem::transmute::<Form, u64>(form) };
        self.set_field(self.word(word), fragments, offset_of!(Fragments, form));
        self.collect(Collective::Product, fragments, self.number32(u32::MAX));
        Ok(())
    }

    pub fn finish_product(&self, op: &Words) -> Result {
        let (form, fragments) = (form(op)?, self.fragments());
        let results = registers(op, 0, usize::from(form.rows) * 8, form.d)?;
        for (offset, &result) in (offset_of!(Fragments, c)..).step_by(8).zip(results) {
            self.define(result, self.field(self.held_as(result), fragments, offset));
        }
        Ok(())
    }
}
