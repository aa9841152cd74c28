//! Floating-point arithmetic.
//!
//! `f32` and `f64` that round to nearest are the host's own. Narrower formats and directed `f32` are worked in `f64` and
//! narrowed, and directed `f64` is left to a helper.

use super::native::{Words, float_kind};
use super::{Lower, Result, unsupported_with};
use crate::codegen::emit::{Argument, integer};
use crate::helpers::elementary;
use crate::helpers::float::{self, Arithmetic, Format, Rounding};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use kernweld_ir::{self as ir, FloatOp, Mode, NativeOp, Number, Spelled};

/// The type of the values that stand for a kind of number.
pub fn held_type(number: Number) -> Type {
    match number {
        Number::F32 => F32,
        Number::F64 => F64,
        _ => integer(number.ty().bits()),
    }
}

/// How an instruction treats its numbers.
#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    /// Whether a value holds two numbers.
    pub is_pair: bool,
    pub rounding: Rounding,
    /// Whether subnormals count as zero.
    pub flushes: bool,
    /// Clamps to [0, 1].
    pub saturates: bool,
    /// Clamps to [0, ∞].
    pub rectifies: bool,
}

impl Style {
    pub fn plain(number: Number) -> Style {
        let format = match number {
            Number::F16 | Number::F16x2 => Format::F16,
            Number::Bf16 | Number::Bf16x2 => Format::Bf16,
            Number::F64 => Format::F64,
            _ => Format::F32,
        };
        let is_pair = number.is_pair();
        Style { format, is_pair, rounding: Rounding::Nearest, flushes: false, saturates: false, rectifies: false }
    }

    pub fn of(mode: Mode, number: Number) -> Style {
        let rounding = match mode.rounding {
            Some(ir::Rounding::Zero) => Rounding::Zero,
            Some(ir::Rounding::Down) => Rounding::Down,
            Some(ir::Rounding::Up) => Rounding::Up,
            _ => Rounding::Nearest,
        };
        Style { rounding, flushes: mode.ftz, saturates: mode.sat, rectifies: mode.relu, ..Style::plain(number) }
    }

    /// Whether the host's own arithmetic does the job.
    pub fn is_native(self) -> bool {
        matches!(self.format, Format::F32 | Format::F64) && self.rounding == Rounding::Nearest
    }
}

impl Lower<'_> {
    fn flushed(&self, style: Style, x: Value) -> Value {
        if !style.flushes {
            return x;
        }
        let bits = self.cast(self.type_of(x).as_int(), x);
        let is_tiny = self.icmp(IntCC::Equal, self.band(bits, style.format.infinity() as i64), 0);
        self.cast(self.type_of(x), self.select(is_tiny, self.band(bits, style.format.sign() as i64), bits))
    }

    /// The number in a value's low or high lane, in the type that it is worked in.
    pub fn number(&self, style: Style, x: Value, lane: i64) -> Value {
        match style.format {
            Format::F64 => self.flushed(style, self.cast(F64, x)),
            Format::F32 | Format::Tf32 => {
                self.refloat(if style.is_native() { F32 } else { F64 }, self.flushed(style, self.cast(F32, x)))
            }
            format => {
                let bits = self.flushed(style, self.resize(I16, self.ushr(x, 16 * lane), false));
                self.cast(F64, self.helper(float::widen as _, &[bits, self.word(format as u64)]))
            }
        }
    }

    /// A worked number in its own format.
    pub fn rounded(&self, style: Style, mut x: Value) -> Value {
        if style.saturates {
            x = self.select(self.fcmp(FloatCC::GreaterThan, x, 1.0), 1.0, x);
            x = self.select(self.fcmp(FloatCC::GreaterThan, x, 0.0), x, 0.0.beside(x, self));
        }
        if style.rectifies {
            x = self.select(self.fcmp(FloatCC::LessThanOrEqual, x, 0.0), 0.0, x);
        }
        let narrowed = |ty| {
            let (format, rounding) = (self.word(style.format as u64), self.word(style.rounding as u64));
            self.resize(ty, self.helper(float::narrow as _, &[self.refloat(F64, x), format, rounding]), false)
        };
        let x = match style.format {
            Format::F64 => self.refloat(F64, x),
            Format::F32 if style.is_native() => self.refloat(F32, x),
            Format::F32 => narrowed(F32),
            Format::Tf32 => narrowed(I32),
            Format::F16 | Format::Bf16 => narrowed(I16),
            Format::E4m3 | Format::E5m2 => {
                self.helper(float::narrow_to_byte as _, &[self.refloat(F64, x), self.word(style.format as u64)])
            }
        };
        self.flushed(style, x)
    }

    pub fn each_lane(&self, style: Style, inputs: &[Value], compute: impl Fn(&[Value]) -> Value) -> Value {
        let lane = |lane| {
            let numbers: Vec<_> = inputs.iter().map(|&input| self.number(style, input, lane)).collect();
            self.rounded(style, compute(&numbers))
        };
        if style.is_pair { self.join(lane(0), lane(1)) } else { lane(0) }
    }

    pub fn float(&self, op: FloatOp, number: Number, mode: Mode, operands: &[ir::Value]) -> Result<Value> {
        use ir::Rounding::*;
        match mode.rounding {
            Some(whole @ (NearestWhole | ZeroWhole | DownWhole | UpWhole)) => {
                return Err(unsupported_with(whole.word()));
            }
            _ if mode.nan && !matches!(op, FloatOp::Min | FloatOp::Max) => return Err(unsupported_with("NaN")),
            _ => {}
        }
        // Approximate instructions get the nearest answer, which is within every bound that PTX sets.
        let (style, is_approximate) = (Style::of(mode, number), matches!(mode.rounding, Some(Approximate | FullRange)));
        let is_rough = is_approximate && style.flushes && number == Number::F64;
        let read = if op == FloatOp::CopySign { Lower::exact } else { Lower::loose };
        let mut inputs: Vec<_> = operands.iter().map(|&operand| read(self, operand, held_type(number))).collect();
        if is_rough {
            inputs[0] = self.upper_half(inputs[0]);
        }
        let compute = |x: &[Value]| self.worked(op, style, mode, x);
        let doubled = |x: &[Value]| {
            let twice = |x| self.fadd(x, x);
            match (op, x) {
                _ if !style.flushes || is_approximate => None,
                (FloatOp::Mul | FloatOp::Div, &[a, b]) => Some(compute(&[twice(a), b])),
                (FloatOp::Fma, &[a, b, c]) => Some(compute(&[twice(a), b, twice(c)])),
                (FloatOp::Rcp, &[a]) => Some(compute(&[self.fmul(a, 0.5)])),
                _ => None,
            }
        };
        let value = self.each_lane(style, &inputs, |x| match doubled(x) {
            Some(doubled) => self.unless_tiny(style, compute(x), doubled),
            None => compute(x),
        });
        if is_rough {
            return Ok(self.upper_half(self.select(self.is_nan(value), self.constant(F64, u64::MAX >> 1), value)));
        }
        Ok(value)
    }

    /// An operation on numbers in the type that they are worked in.
    fn worked(&self, op: FloatOp, style: Style, mode: Mode, x: &[Value]) -> Value {
        match op {
            FloatOp::Add => self.arithmetic(style, Arithmetic::Add, x),
            FloatOp::Sub if style.is_native() => self.fsub(x[0], x[1]),
            FloatOp::Sub => {
                self.arithmetic(style, Arithmetic::Add, &[x[0], self.select(self.is_nan(x[1]), x[1], self.fneg(x[1]))])
            }
            FloatOp::Mul => self.arithmetic(style, Arithmetic::Mul, x),
            FloatOp::Fma => self.arithmetic(style, Arithmetic::Fma, x),
            // It multiplies by a reciprocal, which is flushed.
            FloatOp::Div if mode.rounding == Some(ir::Rounding::Approximate) => {
                let is_huge = self.fcmp(FloatCC::GreaterThan, self.fabs(x[1]), float::power_of_two(126));
                self.fdiv(x[0], self.select(is_huge, self.fmul(x[1], f64::INFINITY), x[1]))
            }
            FloatOp::Div => self.arithmetic(style, Arithmetic::Div, x),
            FloatOp::Rcp => self.arithmetic(style, Arithmetic::Div, &[1.0.beside(x[0], self), x[0]]),
            FloatOp::Sqrt => self.arithmetic(style, Arithmetic::Sqrt, x),
            FloatOp::Rsqrt => {
                let root = self.sqrt(self.refloat(F64, x[0]));
                self.fdiv(1.0.beside(root, self), root)
            }
            FloatOp::Neg | FloatOp::Abs => {
                let signed = if op == FloatOp::Neg { self.fneg(x[0]) } else { self.fabs(x[0]) };
                match style.format {
                    Format::F64 => self.select(self.is_nan(x[0]), self.fadd(x[0], x[0]), signed),
                    _ => signed,
                }
            }
            FloatOp::CopySign => self.fcopysign(x[1], x[0]),
            FloatOp::Min | FloatOp::Max => self.extreme(op == FloatOp::Min, mode.nan, x[0], x[1]),
            FloatOp::Ex2 | FloatOp::Lg2 | FloatOp::Sin | FloatOp::Cos | FloatOp::Tanh => {
                let function = elementary::for_thread(op.word()).expect("each of these has a helper");
                self.resize(F32, self.helper(function as _, &[self.refloat(F32, x[0])]), false)
            }
        }
    }

    /// `min` and `max` of three numbers, or with `.xorsign.abs`.
    pub fn extreme_of(&self, op: &Words) -> Result<Value> {
        let (ty, is_min, keeps_nan) = (op.ty()?, op.op == NativeOp::Min, op.has("NaN"));
        let (number, multiplies_signs) = (float_kind(ty)?, op.has("xorsign") && op.has("abs"));
        let inputs = (1..=op.count().max(2)).map(|index| self.source(op, index, ty)).collect::<Result<Vec<_>>>()?;
        let value = self.each_lane(Style { flushes: op.has("ftz"), ..Style::plain(number) }, &inputs, |x| {
            if !multiplies_signs {
                return x[1..].iter().fold(x[0], |a, &b| self.extreme(is_min, keeps_nan, a, b));
            }
            let [a, b] = [x[0], x[1]].map(|x| self.fcopysign(1.0.beside(x, self), x));
            self.fcopysign(self.extreme(is_min, keeps_nan, self.fabs(x[0]), self.fabs(x[1])), self.fmul(a, b))
        });
        Ok(if number == Number::F32 { self.fix_nan(value) } else { value })
    }

    /// `.ftz` looks at a result rounded as if exponents had no floor. So it also flushes some that would otherwise round up
    /// to the smallest normal number, which twice the result gives away.
    pub fn unless_tiny(&self, style: Style, x: Value, doubled: Value) -> Value {
        let plain = Style { flushes: false, saturates: false, rectifies: false, ..style };
        let probe = self.fabs(self.number(plain, self.rounded(plain, doubled), 0));
        let twice_smallest = float::power_of_two(3 - (1 << (style.format.fields().0 - 1)));
        self.select(self.fcmp(FloatCC::LessThan, probe, twice_smallest), self.fmul(x, 0.0), x)
    }

    /// The rough `f64` instructions read and write no more than this.
    fn upper_half(&self, x: Value) -> Value {
        self.cast(F64, self.band(self.cast(I64, x), -1 << 32))
    }

    fn extreme(&self, is_min: bool, keeps_nan: bool, mut a: Value, mut b: Value) -> Value {
        if !keeps_nan {
            a = self.select(self.is_nan(a), b, a);
            b = self.select(self.is_nan(b), a, b);
        }
        if is_min { self.fmin(a, b) } else { self.fmax(a, b) }
    }

    fn arithmetic(&self, style: Style, operation: Arithmetic, x: &[Value]) -> Value {
        let rounding = || self.word(style.rounding as u64);
        if style.format == Format::F64 && style.rounding != Rounding::Nearest {
            let [a, b, c] = [0, 1, 2].map(|index| x[index % x.len()]);
            return self
                .cast(F64, self.helper(float::directed as _, &[self.word(operation as u64), rounding(), a, b, c]));
        }
        // In `f64`, a product of narrower numbers is exact, and a quotient or root is too far from any of them to round twice.
        let is_narrowed = !style.is_native();
        let odd_sum = |a, b| self.cast(F64, self.helper(float::add_to_odd as _, &[a, b, rounding()]));
        match operation {
            Arithmetic::Add if is_narrowed => odd_sum(x[0], x[1]),
            Arithmetic::Fma if is_narrowed => odd_sum(self.fmul(x[0], x[1]), x[2]),
            Arithmetic::Add => self.fadd(x[0], x[1]),
            Arithmetic::Fma => self.with(|at| at.ins().fma(x[0], x[1], x[2])),
            Arithmetic::Mul => self.fmul(x[0], x[1]),
            Arithmetic::Div => self.fdiv(x[0], x[1]),
            Arithmetic::Sqrt => self.sqrt(x[0]),
        }
    }
}
