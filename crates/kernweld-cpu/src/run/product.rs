//! `mma`: a warp's matrix product, with the arithmetic of an H200's tensor cores.
//!
//! Those form exact products, align them and the addend to the largest exponent among them, cut each off 25 bits below
//! that, and add them all at once. The sum is cut off to `f32`, or rounded to `f16`. 8-bit floats go their own ways.

use super::abi::{Lanes, members};
use crate::helpers::float::{Format, Rounding, add_to_odd, narrow, power_of_two, widen};

const MOST_ROWS: usize = 16;
const COLUMNS: usize = 8;
const MOST_DEPTH: usize = 64;
const KEPT_BITS: i32 = 25;
/// Terms are never aligned to less than this.
const LOWEST_EXPONENT: i32 = -133;
const COARSE_BITS: i32 = 13;

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
    E4m3,
    E5m2,
    S4,
    U4,
    S8,
    U8,
    S32,
}

impl Element {
    pub fn bits(self) -> usize {
        use Element::*;
        match self {
            S4 | U4 => 4,
            S8 | U8 | E4m3 | E5m2 => 8,
            F16 | Bf16 => 16,
            Tf32 | F32 | S32 => 32,
            F64 => 64,
        }
    }

    pub fn in_register(self) -> usize {
        32usize.div_ceil(self.bits())
    }

    /// The number at `index` of some registers. Every one fits an `f64`.
    fn read(self, registers: &[u64], index: usize) -> f64 {
        use Element::*;
        let bits = registers[index / self.in_register()] >> (index % self.in_register() * self.bits());
        let (spare, wide) = (64 - self.bits(), |format| f64::from_bits(widen(bits, format)));
        match self {
            F16 => wide(Format::F16),
            Bf16 => wide(Format::Bf16),
            E4m3 => wide(Format::E4m3),
            E5m2 => wide(Format::E5m2),
            Tf32 => f32::from_bits(bits as u32 & !0x1fff).into(),
            F32 => f32::from_bits(bits as u32).into(),
            F64 => f64::from_bits(bits),
            S4 | S8 | S32 => ((bits << spare) as i64 >> spare) as f64,
            U4 | U8 => (bits << spare >> spare) as f64,
        }
    }

    /// The exponent that the hardware sees, which for a subnormal is that of the smallest normal number.
    fn exponent(self, number: f64) -> i32 {
        let lowest = if matches!(self, Element::Bf16 | Element::Tf32 | Element::F32) { -126 } else { -14 };
        if number == 0.0 { -1000 } else { ((number.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(lowest) }
    }
}

/// An instruction's shape and types. Compiled code writes it as one word.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct Form {
    pub rows: u8,
    pub depth: u8,
    pub a: Element,
    pub b: Element,
    pub c: Element,
    pub d: Element,
    pub saturates: bool,
    /// As `wgmma` treats 8-bit floats: it keeps fewer bits of the terms, and of the sum.
    pub is_coarse: bool,
}

/// One lane's registers, in its frame.
#[repr(C)]
pub struct Fragments {
    pub form: Form,
    pub a: [u64; 8],
    pub b: [u64; 4],
    /// The result replaces it.
    pub c: [u64; 4],
}

/// A row of the left matrix, or a column of the right.
#[derive(Clone, Copy)]
struct Line {
    numbers: [f64; MOST_DEPTH],
    exponents: [i32; MOST_DEPTH],
}

/// Four lanes share a line. Their registers go round `lines` lines that are 8 apart, and then on along them.
fn gather(all: &mut [Line], lines: usize, lane: usize, element: Element, registers: &[u64], depth: usize) {
    let each = element.in_register();
    for register in 0..lines * depth / (4 * each) {
        let (line, first) = (&mut all[lane / 4 + register % lines * 8], (register / lines * 4 + lane % 4) * each);
        for part in 0..each {
            let number = element.read(&registers[register..], part);
            (line.numbers[first + part], line.exponents[first + part]) = (number, element.exponent(number));
        }
    }
}

/// Lanes that have exited count as zeros.
///
/// # Safety
/// The `value` of each lane in `group` is the address of its own `Fragments`.
pub unsafe fn multiply(group: u32, lanes: &Lanes) {
    // SAFETY: the caller's promise, and no two of these references are live at once.
    let fragments = |lane: usize| unsafe { &mut *(lanes[lane].value as *mut Fragments) };
    let form = fragments(group.trailing_zeros() as usize).form;
    let (halves, depth) = (usize::from(form.rows) / 8, usize::from(form.depth));
    let zeros = Line { numbers: [0.0; MOST_DEPTH], exponents: [0; MOST_DEPTH] };
    let (mut rows, mut columns) = ([zeros; MOST_ROWS], [zeros; COLUMNS]);
    for lane in members(group) {
        gather(&mut rows, halves, lane, form.a, &fragments(lane).a, depth);
        gather(&mut columns, 1, lane, form.b, &fragments(lane).b, depth);
    }
    for lane in members(group) {
        let (addends, each) = (std::mem::take(&mut fragments(lane).c), form.d.in_register());
        for index in 0..2 * halves {
            let (row, column) = (&rows[lane / 4 + index / 2 * 8], &columns[lane % 4 * 2 + index % 2]);
            fragments(lane).c[index / each] |=
                dot(form, row, column, form.c.read(&addends, index)) << (index % each * 16);
        }
    }
}

fn dot(form: Form, row: &Line, column: &Line, addend: f64) -> u64 {
    let depth = usize::from(form.depth);
    let pairs = || row.numbers[..depth].iter().zip(&column.numbers);
    let plain = || pairs().fold(addend, |sum, (a, b)| sum + a * b);
    let format = if form.d == Element::F16 { Format::F16 } else { Format::F32 };
    match form.d {
        Element::F64 => pairs().fold(addend, |sum, (a, &b)| a.mul_add(b, sum)).to_bits(),
        Element::S32 if form.saturates => (plain() as i32 as u32).into(),
        Element::S32 => (plain() as i64 as u32).into(),
        // They are widened to `f16`, two of each register at a time, and the addend comes last.
        _ if form.a.bits() == 8 && !form.is_coarse => {
            let half = |sum, side| {
                let places = (0..depth).filter(move |place| place / 2 % 2 == side);
                form.d.read(&[fused(Form { c: form.d, ..form }, row, column, places, sum)], 0)
            };
            narrow(
                add_to_odd(half(half(0.0, 0), 1).to_bits(), addend.to_bits(), Rounding::Nearest),
                format,
                Rounding::Nearest,
            )
        }
        _ => fused(form, row, column, 0..depth, addend),
    }
}

fn fused(form: Form, row: &Line, column: &Line, places: impl Iterator<Item = usize> + Clone, addend: f64) -> u64 {
    let kept = if form.is_coarse { COARSE_BITS } else { KEPT_BITS };
    let exponents = places.clone().map(|at| row.exponents[at] + column.exponents[at]);
    let last_bit = exponents.fold(form.c.exponent(addend), i32::max).max(LOWEST_EXPONENT) - kept;
    let (scale, terms) = (power_of_two((-last_bit).into()), places.map(|at| row.numbers[at] * column.numbers[at]));
    let mut sum = terms.clone().fold(addend, |sum, term| sum + term);
    if sum.is_finite() {
        sum = terms.chain([addend]).map(|term| (term * scale) as i64).sum::<i64>() as f64 / scale;
    }
    match form.d {
        Element::F16 => narrow(sum.to_bits(), Format::F16, Rounding::Nearest),
        _ if sum.is_nan() || sum.abs() >= power_of_two(128) => narrow(sum.to_bits(), Format::F32, Rounding::Nearest),
        _ => narrow(sum.to_bits(), Format::F32, Rounding::Zero) & u64::MAX << (23 - kept).max(0),
    }
}
