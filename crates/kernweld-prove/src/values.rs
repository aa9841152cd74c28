//! The kinds of values that kernels compute with, and inputs that are rich in their edges.

use fastrand::Rng;
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// Rows of inputs. A kernel's threads, over all of its launches, take one each.
pub const ROWS: usize = 256;
/// A row holds this many values of each kind, in 8 bytes each.
pub const COLUMNS: usize = 4;
pub const ROW_BYTES: usize = Kind::ALL.len() * COLUMNS * 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    I64,
    I32,
    F64,
    F32,
    I16,
    Count,
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    Pred,
}

use Kind::*;

const EDGES_16: &[u64] = &[0, 1, 2, 0x7f, 0x80, 0xff, 0x100, 0x7fff, 0x8000, 0x8001, 0xff80, 0xfffe, 0xffff];
#[rustfmt::skip]
const EDGES_32: &[u64] = &[
    0, 1, 2, 3, 0x7f, 0x80, 0xff, 0x7fff, 0x8000, 0xffff, 0x1_0000, 0x80_0000, 0x100_0001, 0x7fff_ffff, 0x8000_0000,
    0x8000_0001, 0x8080_8080, 0xffff_0000, 0xffff_8000, 0xffff_fffe, 0xffff_ffff,
];
/// Where rounding ties, and where conversions to narrower types overflow or go subnormal.
#[rustfmt::skip]
const REALS: &[f64] = &[
    0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 0.1, 127.5, 255.5, 32767.5, 65504.0, 65520.0, 65535.5, 16777217.0, 2147483647.5,
    2147483648.0, 4294967296.0, 9223372036854775808.0, 18446744073709551616.0, 5.960464477539063e-8,
    2.9802322387695313e-8, 1.00048828125, 1.00390625, 1.0000000596046448, 1e-40, 3.4028235677973366e38, 1e30, 1e-30,
];

impl Kind {
    pub const ALL: [Kind; 11] = [I64, I32, F64, F32, I16, Count, F16, F16x2, Bf16, Bf16x2, Pred];

    /// The kind that steps.txt writes with this letter.
    pub fn of_letter(letter: char) -> Option<Kind> {
        "drgfhnuxvyp".find(letter).map(|index| Kind::ALL[index])
    }

    /// Its width in memory, where a predicate is a word that holds 0 or 1.
    pub fn bits(self) -> u32 {
        match self {
            I64 | F64 => 64,
            I32 | F32 | Count | F16x2 | Bf16x2 | Pred => 32,
            I16 | F16 | Bf16 => 16,
        }
    }

    pub fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    pub fn offset(self, column: usize) -> usize {
        8 * (self as usize * COLUMNS + column % COLUMNS)
    }

    /// The value that starts at `bytes`.
    pub fn read(self, bytes: &[u8]) -> u64 {
        number(&bytes[..self.bytes()])
    }

    /// Whether two values are the same, if one NaN is as good as another.
    pub fn same_but_for_nans(self, a: u64, b: u64) -> bool {
        match self.half() {
            Some(half) => [0, 16].iter().all(|by| half.same_but_for_nans(a >> by & 0xffff, b >> by & 0xffff)),
            None => a == b || self.is_nan(a) && self.is_nan(b),
        }
    }

    pub fn is_nan(self, value: u64) -> bool {
        self.fraction_bits().is_some_and(|fraction| value & (self.sign() - 1) > self.sign() - (1 << fraction))
    }

    fn half(self) -> Option<Kind> {
        match self {
            F16x2 => Some(F16),
            Bf16x2 => Some(Bf16),
            _ => None,
        }
    }

    fn fraction_bits(self) -> Option<u32> {
        match self {
            F64 => Some(52),
            F32 => Some(23),
            F16 => Some(10),
            Bf16 => Some(7),
            _ => None,
        }
    }

    fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    fn nearest(self, real: f64) -> u64 {
        match self {
            F64 => real.to_bits(),
            F32 => (real as f32).to_bits().into(),
            F16 => f16::from_f64(real).to_bits().into(),
            _ => bf16::from_f64(real).to_bits().into(),
        }
    }

    /// A value, which is at an edge more often than not.
    pub fn draw(self, rng: &mut Rng) -> u64 {
        if let Some(half) = self.half() {
            return half.draw(rng) << 16 | half.draw(rng);
        }
        if let Some(fraction) = self.fraction_bits() {
            return self.draw_magnitude(fraction, rng) | pick(rng, &[0, self.sign()]);
        }
        match self {
            Pred => rng.u64(..2),
            Count if rng.bool() => rng.u64(..34),
            Count => pick(rng, &[0, 1, 15, 16, 31, 32, 33, 47, 63, 64, 65, 255, 256, 257, 1 << 31, 0xffff_ffff]),
            _ if rng.u8(..3) == 0 => (rng.u64(..) & self.mask()) >> (rng.u32(..self.bits()) * rng.u32(..2)),
            I16 => pick(rng, EDGES_16),
            I32 => pick(rng, EDGES_32),
            _ => pick(rng, &[0, 0, 1, 0x7fff_ffff, 1 << 31, 0xffff_ffff]) << 32 | I32.draw(rng),
        }
    }

    fn draw_magnitude(self, fraction: u32, rng: &mut Rng) -> u64 {
        let least_normal = 1 << fraction;
        let (infinity, quiet) = (self.sign() - least_normal, least_normal / 2);
        let payload = rng.u64(1..quiet);
        match rng.u8(..8) {
            0 => pick(rng, &[0, 0, 1, payload, least_normal - 1, least_normal, least_normal + 1]),
            1 => infinity + pick(rng, &[0, 0, 1, payload, quiet, quiet + payload, least_normal - 1]),
            2 => pick(rng, &[0, infinity - 1, infinity - least_normal, self.nearest(1.0) - 1, self.nearest(1.0) + 1]),
            3 | 4 => self.nearest(pick(rng, REALS)),
            5 => rng.u64(..infinity),
            _ => self.nearest(rng.f64() * pick(rng, &[1.0, 8.0, 1000.0])),
        }
    }

    /// A value that compares or cancels with `other` in a way that chance seldom gives.
    fn draw_near(self, other: u64, rng: &mut Rng) -> u64 {
        let near = [other, other, other ^ self.sign(), other.wrapping_neg(), !other, other ^ 1, other ^ 1 << 31];
        if self == Pred { other } else { pick(rng, &near) & self.mask() }
    }
}

/// Of little-endian bytes.
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

/// All the rows of inputs.
pub fn inputs(seed: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed);
    let mut bytes = Vec::with_capacity(ROWS * ROW_BYTES);
    for kind in Kind::ALL.iter().cycle().take(ROWS * Kind::ALL.len()) {
        let first = kind.draw(&mut rng);
        bytes.extend(first.to_le_bytes());
        for _ in 1..COLUMNS {
            let value = if rng.u8(..6) == 0 { kind.draw_near(first, &mut rng) } else { kind.draw(&mut rng) };
            bytes.extend(value.to_le_bytes());
        }
    }
    bytes
}
