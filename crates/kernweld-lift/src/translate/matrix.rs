//! The tensor cores' instructions that one warp issues by itself.

use super::operands::ODD_OPERAND;
use super::{Machine, Outcome};
use Type::{B32, B64};
use kernweld_ir::*;

/// The sizes `m`, `n` and `k`.
const SHAPES: [(&str, [u8; 3]); 7] = [
    ("884", [8, 8, 4]),
    ("8x8x4", [8, 8, 4]),
    ("8816", [8, 8, 16]),
    ("1684", [16, 8, 4]),
    ("1688", [16, 8, 8]),
    ("16816", [16, 8, 16]),
    ("16832", [16, 8, 32]),
];

/// PTX's name for an element, and its bits.
type Element = (&'static str, u32);

fn vector(length: usize) -> String {
    format!("v{}", "r".repeat(length))
}

impl Machine<'_> {
    /// `HMMA d, a, b, c`, where each operand is the first of a row of registers.
    pub fn multiply_matrices(&mut self, opcode: &str) -> Outcome {
        let shapes = if opcode == "HMMA" { &SHAPES[3..] } else { &SHAPES };
        let [m, n, k] = self.needs_one_of(shapes)?.map(u32::from);
        let [sum, a, b] = self.elements(opcode)?;
        let saturation = if opcode == "IMMA" && self.has("SAT") { ".satfinite" } else { "" };
        let (ty, to) = (if opcode == "DMMA" { B64 } else { B32 }, self.register()?);
        let [first, second, addend] = [(m * k * a.1, "ROW"), (n * k * b.1, "COL"), (m * n * sum.1, "")]
            .map(|(bits, layout)| self.fragment(ty, bits / 32 / ty.bits(), layout));
        let (first, second, addend) = (first?, second?, addend?);
        let modifiers = format!("sync.aligned.m{m}n{n}k{k}.row.col{saturation}.{0}.{1}.{2}.{0}", sum.0, a.0, b.0);
        let shape = [&addend, &first, &second, &addend].map(|fragment| vector(fragment.len())).join("_");
        // ptxas writes a negative constant as a negated register, which for a pair of halves negates both.
        let mut operands = [&first[..], &second, &addend].concat();
        for operand in operands.iter_mut().take(first.len() + second.len()).filter(|_| opcode == "HMMA") {
            if self.ir.source(*operand).is_none_or(|source| source.op.is_pure()) {
                *operand = self.ir.opaque(*operand);
            }
        }
        let results = self.native(NativeOp::Mma, &modifiers, &shape, &vec![ty; addend.len()], &operands);
        self.set_row(to, &results)
    }

    /// Of the sum, and of the two factors.
    fn elements(&mut self, opcode: &str) -> Outcome<[Element; 3]> {
        let bytes = [("S8", ("s8", 8)), ("U8", ("u8", 8))];
        Ok(match opcode {
            "DMMA" => [("f64", 64); 3],
            "IMMA" => [("s32", 32), self.needs_one_of(&bytes)?, self.needs_one_of(&bytes)?],
            _ => {
                let sum = self.needs_one_of(&[("F32", ("f32", 32)), ("F16", ("f16", 16))])?;
                let factor = self.one_of(&[("BF16", ("bf16", 16)), ("TF32", ("tf32", 32))]).unwrap_or(("f16", 16));
                [sum, factor, factor]
            }
        })
    }

    /// A lane's part of a matrix.
    fn fragment(&mut self, ty: Type, count: u32, layout: &str) -> Outcome<Values> {
        let operand = self.operand()?;
        let has_signs = operand.negated || operand.absolute;
        let is_known = !operand.inverted && ["", layout].contains(&operand.part) && (ty == B64 || !has_signs);
        let first = operand.register().filter(|it| is_known && !it.is_predicate() && count > 0).ok_or(ODD_OPERAND)?;
        let words = self.read_row(first, (count * ty.bytes() / 4) as u8)?;
        let double = |pair: &[Value]| {
            let value = self.ir.pack(pair[0], pair[1]);
            self.signed_as(operand, Number::F64, value)
        };
        Ok(if ty == B64 { words.chunks(2).map(double).collect() } else { words })
    }

    /// `LDSM d, [address]` and `STSM [address], a`
    pub fn access_matrices(&mut self, opcode: &str) -> Outcome {
        self.needs("16")?;
        let transposition = self.needs_one_of(&[("M88", ""), ("MT88", ".trans")])?;
        let count = self.one_of(&[("2", 2), ("4", 4)]).unwrap_or(1);
        let (modifiers, words) =
            (format!("sync.aligned.m8n8.x{count}{transposition}.shared.b16"), vector(count.into()));
        if opcode == "LDSM" {
            let (to, address) = (self.register()?, self.address(Space::Shared)?);
            let loaded = self.native(
                NativeOp::Ldmatrix,
                &modifiers,
                &format!("{words}_a"),
                &vec![B32; count.into()],
                &[address],
            );
            return self.set_row(to, &loaded);
        }
        let (address, from) = (self.address(Space::Shared)?, self.register()?);
        let operands: Values = [address].into_iter().chain(self.read_row(from, count)?).collect();
        self.native(NativeOp::Stmatrix, &modifiers, &format!("a_{words}"), &[], &operands);
        Ok(())
    }

    /// `MOVM d, a`
    pub fn transpose_matrix(&mut self) -> Outcome {
        self.needs_all(&["16", "MT88"])?;
        let (to, matrix) = (self.register()?, self.word()?);
        let result = self.native(NativeOp::Movmatrix, "sync.aligned.m8n8.trans.b16", "r_r", &[B32], &[matrix])[0];
        self.set(to, result)
    }
}
