//! Rounding that the processor's default mode does not give.
//!
//! Every format narrower than `f64` is computed in `f64` and then narrowed. Where the `f64` result may be inexact it is
//! rounded to odd, which keeps enough for the second rounding to come out as a single one would have.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};
use std::cmp::Ordering;

#[repr(u64)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
    /// To nearest, with ties away from zero.
    Away,
    Odd,
}

#[repr(u64)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
    E4m3,
    E5m2,
}

impl Format {
    /// The bits of the exponent and of the fraction.
    pub fn fields(self) -> (u32, u32) {
        match self {
            Format::F16 => (5, 10),
            Format::Bf16 => (8, 7),
            Format::Tf32 => (8, 10),
            Format::F32 => (8, 23),
            Format::F64 => (11, 52),
            Format::E4m3 => (4, 3),
            Format::E5m2 => (5, 2),
        }
    }

    /// What follows the largest finite number. For `e4m3`, that is its NaN.
    pub fn infinity(self) -> u64 {
        let (exponent, fraction) = self.fields();
        if self == Format::E4m3 { 0x7f } else { ((1 << exponent) - 1) << fraction }
    }

    pub fn sign(self) -> u64 {
        let (exponent, fraction) = self.fields();
        1 << (exponent + fraction)
    }
}

#[repr(u64)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Mul,
    Fma,
    Div,
    Sqrt,
}

pub fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

pub extern "C" fn widen(bits: u64, format: Format) -> u64 {
    match format {
        Format::F16 => half::f16::from_bits(bits as u16).to_f64().to_bits(),
        Format::E5m2 => widen(bits << 8, Format::F16),
        Format::E4m3 if bits & 0x7f == 0x7f => f64::NAN.to_bits(),
        Format::E4m3 => (f64::from_bits(widen((bits & 0x80) << 8 | (bits & 0x7f) << 7, Format::F16)) * 256.0).to_bits(),
        _ => half::bf16::from_bits(bits as u16).to_f64().to_bits(),
    }
}

/// Rounds to a format narrower than `f64`. Every NaN becomes the one that a GPU makes.
pub extern "C" fn narrow(bits: u64, format: Format, rounding: Rounding) -> u64 {
    let value = f64::from_bits(bits);
    let sign = if value.is_sign_negative() { format.sign() } else { 0 };
    if !value.is_finite() {
        return if value.is_nan() { format.sign() - 1 } else { sign | format.infinity() };
    }
    let (exponent_bits, fraction_bits) = format.fields();
    let lowest = 2 - (1 << (exponent_bits - 1));
    let exponent = ((bits >> 52 & 0x7ff) as i64 - 1023).max(lowest);
    let units = value.abs() * power_of_two(i64::from(fraction_bits) - exponent);
    let (units, largest) = match (rounding, sign != 0) {
        (Rounding::Nearest, _) => (units.round_ties_even(), format.infinity()),
        (Rounding::Away, _) => (units.round(), format.infinity()),
        (Rounding::Up, false) | (Rounding::Down, true) => (units.ceil(), format.infinity()),
        _ => (units.floor(), format.infinity() - 1),
    };
    // The leading bit of `units` lands in the exponent, and so does a carry.
    sign | ((((exponent - lowest) as u64) << fraction_bits) + units as u64).min(largest)
}

/// Rounds to the nearest finite number of an 8-bit format.
pub extern "C" fn narrow_to_byte(bits: u64, format: Format) -> u64 {
    let largest = f64::from_bits(widen(format.infinity() - 1, format));
    narrow(f64::from_bits(bits).clamp(-largest, largest).to_bits(), format, Rounding::Nearest)
}

/// Rounds a number again, given its nearest `f64` and how the number compares with that.
fn redirect(nearest: f64, exact: Ordering, rounding: Rounding) -> u64 {
    let neighbour = match exact {
        Ordering::Less => nearest.next_down(),
        Ordering::Equal => nearest,
        Ordering::Greater => nearest.next_up(),
    };
    let moves = match rounding {
        Rounding::Nearest | Rounding::Away => false,
        Rounding::Zero => neighbour.abs() < nearest.abs(),
        Rounding::Down => exact == Ordering::Less,
        Rounding::Up => exact == Ordering::Greater,
        Rounding::Odd => nearest.to_bits() & 1 == 0,
    };
    if moves { neighbour } else { nearest }.to_bits()
}

fn sign_of(error: f64) -> Ordering {
    error.partial_cmp(&0.0).unwrap_or(Ordering::Equal)
}

/// `a + b`, rounded to odd. `later` is the rounding that follows, which decides the sign of a zero.
pub extern "C" fn add_to_odd(a: u64, b: u64, later: Rounding) -> u64 {
    let (a, b) = (f64::from_bits(a), f64::from_bits(b));
    let sum = if later == Rounding::Down { -(-a - b) } else { a + b };
    let from_b = sum - a;
    redirect(sum, sign_of((a - (sum - from_b)) + (b - from_b)), Rounding::Odd)
}

pub extern "C" fn from_integer(bits: u64, is_signed: u64, rounding: Rounding) -> u64 {
    let value = if is_signed == 1 { i128::from(bits as i64) } else { i128::from(bits) };
    let nearest = value as f64;
    redirect(nearest, value.cmp(&(nearest as i128)), rounding)
}

/// `f64` arithmetic that rounds towards zero, down or up.
pub extern "C" fn directed(operation: Arithmetic, rounding: Rounding, a: u64, b: u64, c: u64) -> u64 {
    let mode = match rounding {
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
        _ => Round::TowardZero,
    };
    let [x, y, z] = [a, b, c].map(|bits| Double::from_bits(bits.into()));
    let result = match operation {
        Arithmetic::Add => x.add_r(y, mode),
        Arithmetic::Mul => x.mul_r(y, mode),
        Arithmetic::Fma => x.mul_add_r(y, z, mode),
        Arithmetic::Div => x.div_r(y, mode),
        Arithmetic::Sqrt => {
            let square = f64::from_bits(a);
            // Scaled so that the error does not underflow.
            let (root, scale) = (square.sqrt(), power_of_two(if square < 1.0 { 200 } else { 0 }));
            let error = (root * -scale).mul_add(root * scale, square * scale * scale);
            return redirect(root, sign_of(error), rounding);
        }
    };
    if !result.value.is_nan() {
        return result.value.to_bits() as u64;
    }
    // The processor makes the same NaNs as a GPU, and the library does not.
    let [x, y, z] = [a, b, c].map(f64::from_bits);
    match operation {
        Arithmetic::Add => x + y,
        Arithmetic::Mul => x * y,
        Arithmetic::Fma => x.mul_add(y, z),
        _ => x / y,
    }
    .to_bits()
}
