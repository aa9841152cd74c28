//! How far two right runs of a kernel may differ. Without floating-point atomics, or atomics whose results are used, not at all.

use super::bench::{Bench, Layout};
use super::table::Piece;
use kernweld_device::Result;
use kernweld_ir::{Kernel, Number, Space};

/// A longer piece is not brought to the host to be looked at.
const MOST_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Leeway {
    /// The kinds of number that its atomics add, and so round in any order.
    floats: Vec<Number>,
    /// Such sums are read again, so that any result may depend on them.
    spreads: bool,
    /// Atomics may hand out places, so that results may come in any order.
    permutes: bool,
}

impl Leeway {
    pub fn of(kernel: &Kernel) -> Leeway {
        let mut leeway = Leeway::default();
        for instruction in kernel.code() {
            let Some((number, access)) = kernel.atomic_number(instruction).zip(instruction.op.access()) else {
                continue;
            };
            let is_used = !instruction.results.is_empty();
            leeway.permutes |= is_used;
            leeway.spreads |= number.is_float() && (is_used || access.space != Space::Global);
            leeway.floats.extend((number.is_float() && !leeway.floats.contains(&number)).then_some(number));
        }
        leeway
    }

    pub fn is_none(&self) -> bool {
        self.floats.is_empty() && !self.permutes
    }

    /// Whether it must know which words the twin's atomics changed.
    pub fn needs_marks(&self) -> bool {
        !self.floats.is_empty()
    }

    /// Whether order explains how a piece differs from its copy.
    pub fn excuses(&self, bench: &Bench, layout: &Layout, piece: &Piece) -> Result<bool> {
        let is_readable = piece.bytes() <= MOST_BYTES && piece.range.start.is_multiple_of(4);
        let Some(copy) = piece.copy.filter(|_| is_readable && !self.is_none()) else { return Ok(false) };
        let (found, foretold) = (bench.read(piece.range.start, piece.bytes())?, bench.read(copy, piece.bytes())?);
        if self.permutes && sorted_words(&found) == sorted_words(&foretold) {
            return Ok(true);
        }
        let marks = bench.read_marks(layout, copy, piece.bytes().div_ceil(4))?;
        let is_summed = |offset: usize| self.spreads || marks[offset / 4] != 0;
        Ok(self.floats.iter().any(|&number| are_close(number, &found, &foretold, is_summed)))
    }
}

fn sorted_words(bytes: &[u8]) -> Vec<&[u8]> {
    let mut words: Vec<_> = bytes.chunks(4).collect();
    words.sort_unstable();
    words
}

/// Terms may cancel, so an error is measured against the largest of the sums that differ, and may take half their digits.
fn are_close(number: Number, found: &[u8], foretold: &[u8], is_summed: impl Fn(usize) -> bool) -> bool {
    let (bytes, digits) = match number {
        Number::F64 => (8, 53),
        Number::F32 => (4, 24),
        Number::F16 | Number::F16x2 => (2, 11),
        _ => (2, 8),
    };
    let (mut largest, mut error) = (0f64, 0f64);
    for (index, pair) in found.chunks(bytes).zip(foretold.chunks(bytes)).enumerate().filter(|(_, (a, b))| a != b) {
        match (value(number, pair.0), value(number, pair.1)) {
            (Some(a), Some(b)) if is_summed(index * bytes) && a.is_finite() && b.is_finite() => {
                (largest, error) = (largest.max(a.abs()).max(b.abs()), error.max((a - b).abs()));
            }
            _ => return false,
        }
    }
    error <= largest * 0.5f64.powi(digits / 2)
}

fn value(number: Number, bytes: &[u8]) -> Option<f64> {
    Some(match number {
        Number::F64 => f64::from_le_bytes(bytes.try_into().ok()?),
        Number::F32 => f32::from_le_bytes(bytes.try_into().ok()?).into(),
        Number::F16 | Number::F16x2 => half::f16::from_le_bytes(bytes.try_into().ok()?).into(),
        _ => half::bf16::from_le_bytes(bytes.try_into().ok()?).into(),
    })
}
