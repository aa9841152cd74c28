//! The functions behind the approximate instructions.
//!
//! Each is a series in `f64` with no branch, so that the same source gives the same bits for one thread and, compiled
//! into vectors, for a warp. The series are good to 1e-9, which is far better than a GPU. Arguments
//! that they do not cover go to the math library.

use crate::run::abi::members;
use crate::run::team::Team;
use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

/// It works on the bits of an `f32`.
pub type ForThread = extern "C" fn(u64) -> u64;
/// It replaces the floats of some lanes in the team's first row, and may replace the others.
pub type ForWarp = unsafe extern "C" fn(*mut Team, u32);

/// Adding this rounds a number to an integer, which is then in the sum's low bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// Up to here, the error of `PI` times the number of half turns is under 1e-12.
const LARGEST_ANGLE: f32 = 4096.0;

#[inline(always)]
fn series<const TERMS: usize>(x: f64, factors: [f64; TERMS]) -> f64 {
    factors[..TERMS - 1].iter().rev().fold(factors[TERMS - 1], |sum, factor| sum * x + factor)
}

/// The sine of `x + phase * PI`.
#[inline(always)]
fn sine(x: f32, phase: f64) -> f32 {
    let rounded = f64::from(x) * FRAC_1_PI + phase + ROUNDER;
    let rest = f64::from(x) - (rounded - ROUNDER - phase) * PI;
    let factors = [1.0, -6.0, 120.0, -5040.0, 362880.0, -39916800.0, 6227020800.0].map(f64::recip);
    f64::from_bits((rest * series(rest * rest, factors)).to_bits() ^ rounded.to_bits() << 63) as f32
}

/// `2^x` as `scale * (1 + excess)`.
#[inline(always)]
fn power(x: f64) -> (f64, f64) {
    let x = x.clamp(-200.0, 200.0);
    let rounded = x + (ROUNDER + 1023.0);
    let rest = (x - (rounded - (ROUNDER + 1023.0))) * LN_2;
    let factors = [1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0, 40320.0].map(f64::recip);
    (f64::from_bits(rounded.to_bits() << 52), rest * series(rest, factors))
}

#[inline(always)]
fn exp2(x: f32) -> f32 {
    let (scale, excess) = power(x.into());
    (scale * (1.0 + excess)) as f32
}

#[inline(always)]
fn tanh(x: f32) -> f32 {
    let (scale, excess) = power(f64::from(x.abs()) * (2.0 * LOG2_E));
    let grown = scale * excess + (scale - 1.0);
    ((grown / (grown + 2.0)) as f32).copysign(x)
}

#[inline(always)]
fn log2(x: f32) -> f32 {
    let lowest = (FRAC_1_SQRT_2 as f32).to_bits();
    let exponent = x.to_bits().wrapping_sub(lowest) as i32 >> 23;
    let fraction = f64::from(f32::from_bits(x.to_bits().wrapping_sub((exponent << 23) as u32)));
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let factors = [1.0, 3.0, 5.0, 7.0, 9.0, 11.0].map(|it| 2.0 * LOG2_E / it);
    (f64::from(exponent) + ratio * series(ratio * ratio, factors)) as f32
}

macro_rules! functions {
    ($($opcode:literal: |$x:ident| if $is_covered:expr => $series:expr, else $library:ident;)*) => {[$({
        extern "C" fn for_thread(bits: u64) -> u64 {
            let $x = f32::from_bits(bits as u32);
            if $is_covered { $series } else { $x.$library() }.to_bits().into()
        }

        #[inline(always)]
        unsafe extern "C" fn for_warp(team: *mut Team, lanes: u32) {
            // SAFETY: the team is running, and any bits are floats.
            let row = unsafe { &mut *(&raw mut (*team).rows).cast::<[f32; 32]>() };
            if row.iter().fold(true, |all, &$x| all & $is_covered) {
                for result in row {
                    let $x = *result;
                    *result = $series;
                }
            } else {
                members(lanes).for_each(|at| row[at] = f32::from_bits(for_thread(row[at].to_bits().into()) as u32));
            }
        }

        ($opcode, for_thread as ForThread, widest!(for_warp))
    }),*]};
}

/// A function, compiled for the widest vectors that the processor has.
macro_rules! widest {
    ($function:ident) => {
        widest!($function, "avx512f").or(widest!($function, "avx2")).unwrap_or($function)
    };
    ($function:ident, $feature:tt) => {{
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = $feature)]
            unsafe extern "C" fn wide(team: *mut Team, lanes: u32) {
                // SAFETY: it asks the same of its caller.
                unsafe { $function(team, lanes) }
            }
            is_x86_feature_detected!($feature).then_some(wide as ForWarp)
        }
        #[cfg(not(target_arch = "x86_64"))]
        None::<ForWarp>
    }};
}

fn all() -> [(&'static str, ForThread, ForWarp); 5] {
    functions! {
        "sin": |x| if x.abs() <= LARGEST_ANGLE => sine(x, 0.0), else sin;
        "cos": |x| if x.abs() <= LARGEST_ANGLE => sine(x, 0.5), else cos;
        "lg2": |x| if (f32::MIN_POSITIVE..=f32::MAX).contains(&x) => log2(x), else log2;
        "ex2": |x| if !x.is_nan() => exp2(x), else exp2;
        "tanh": |x| if !x.is_nan() => tanh(x), else tanh;
    }
}

pub fn for_thread(opcode: &str) -> Option<ForThread> {
    all().into_iter().find(|it| it.0 == opcode).map(|it| it.1)
}

/// The twin of a function for one thread.
pub fn for_warp(for_thread: u64) -> Option<ForWarp> {
    all().into_iter().find(|it| it.1 as *const () as u64 == for_thread).map(|it| it.2)
}
