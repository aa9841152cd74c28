//! Floating-point arithmetic.
//!
//! `f32` and `f64` that round to nearest are the host's own. Narrower formats and directed `f32` are worked in `f64` and
//! narrowed, and directed `f64` is left to a helper.

use super::{Lower, Op, Result, unsupported};
use crate::codegen::emit::Argument;
use crate::helpers::elementary;
use crate::helpers::float::{self, Arithmetic, Format, Rounding};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use kernweld_ptx::Type;

pub const ROUNDINGS: [(&str, Rounding); 4] =
    [("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];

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
    pub fn plain(ty: Type) -> Style {
        let format = match ty {
            Type::F16 | Type::F16x2 => Format::F16,
            Type::Bf16 | Type::Bf16x2 => Format::Bf16,
            Type::F64 => Format::F64,
            _ => Format::F32,
        };
        let is_pair = matches!(ty, Type::F16x2 | Type::Bf16x2);
        Style { format, is_pair, rounding: Rounding::Nearest, flushes: false, saturates: false, rectifies: false }
    }

    pub fn of(op: &Op, ty: Type) -> Style {
        let rounding = op.pick(&ROUNDINGS).unwrap_or(Rounding::Nearest);
        Style {
            rounding,
            flushes: op.has("ftz"),
            saturates: op.has("sat"),
            rectifies: op.has("relu"),
            ..Style::plain(ty)
        }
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

    pub fn pair(&self, low: Value, high: Value) -> Value {
        self.bor(self.resize(I32, low, false), self.ishl(self.resize(I32, high, false), 16))
    }

    pub fn each_lane(&self, style: Style, inputs: &[Value], compute: impl Fn(&[Value]) -> Value) -> Value {
        let lane = |lane| {
            let numbers: Vec<_> = inputs.iter().map(|&input| self.number(style, input, lane)).collect();
            self.rounded(style, compute(&numbers))
        };
        if style.is_pair { self.pair(lane(0), lane(1)) } else { lane(0) }
    }

    pub fn float(&self, op: &Op) -> Result {
        let ty = Some(op.ty()?).filter(|ty| ty.is_float()).ok_or_else(unsupported)?;
        let (style, opcode) = (Style::of(op, ty), op.opcode());
        // Approximate instructions get the nearest answer, which is within every bound that PTX sets.
        let is_approximate = op.accept(|word| matches!(word, "approx" | "full"));
        let is_rough = is_approximate && style.flushes && ty == Type::F64;
        let count = match opcode {
            "fma" | "mad" => 3,
            "min" | "max" => op.source.operands.len().max(3) - 1,
            "add" | "sub" | "mul" | "div" | "copysign" => 2,
            _ => 1,
        };
        let keeps_bits = opcode == "copysign";
        let sees_signs = keeps_bits || op.source.has("xorsign");
        let read = |index| if sees_signs { self.source(op, index, ty) } else { self.read_raw(op.operand(index)?, ty) };
        let mut inputs = (1..=count).map(read).collect::<Result<Vec<_>>>()?;
        if is_rough {
            inputs[0] = self.upper_half(inputs[0]);
        }
        let keeps_nan = matches!(opcode, "min" | "max") && op.has("NaN");
        let multiplies_signs = matches!(opcode, "min" | "max") && op.has("xorsign") && op.has("abs");
        let compute = |x: &[Value]| match opcode {
            "add" => self.arithmetic(style, Arithmetic::Add, x),
            "sub" if style.is_native() => self.fsub(x[0], x[1]),
            "sub" => {
                self.arithmetic(style, Arithmetic::Add, &[x[0], self.select(self.is_nan(x[1]), x[1], self.fneg(x[1]))])
            }
            "mul" => self.arithmetic(style, Arithmetic::Mul, x),
            "fma" | "mad" => self.arithmetic(style, Arithmetic::Fma, x),
            // It multiplies by a reciprocal, which is flushed.
            "div" if op.source.has("approx") => {
                let is_huge = self.fcmp(FloatCC::GreaterThan, self.fabs(x[1]), float::power_of_two(126));
                self.fdiv(x[0], self.select(is_huge, self.fmul(x[1], f64::INFINITY), x[1]))
            }
            "div" => self.arithmetic(style, Arithmetic::Div, x),
            "rcp" => self.arithmetic(style, Arithmetic::Div, &[1.0.beside(x[0], self), x[0]]),
            "sqrt" => self.arithmetic(style, Arithmetic::Sqrt, x),
            "rsqrt" => {
                let root = self.sqrt(self.refloat(F64, x[0]));
                self.fdiv(1.0.beside(root, self), root)
            }
            "neg" | "abs" => {
                let signed = if opcode == "neg" { self.fneg(x[0]) } else { self.fabs(x[0]) };
                if ty == Type::F64 { self.select(self.is_nan(x[0]), self.fadd(x[0], x[0]), signed) } else { signed }
            }
            "copysign" => self.fcopysign(x[1], x[0]),
            "min" | "max" if multiplies_signs => {
                let [a, b] = [x[0], x[1]].map(|x| self.fcopysign(1.0.beside(x, self), x));
                let magnitude = self.extreme(opcode == "min", keeps_nan, self.fabs(x[0]), self.fabs(x[1]));
                self.fcopysign(magnitude, self.fmul(a, b))
            }
            "min" | "max" => x[1..].iter().fold(x[0], |a, &b| self.extreme(opcode == "min", keeps_nan, a, b)),
            _ => {
                let function = elementary::for_thread(opcode).expect("`instruction` sends no other opcode");
                self.resize(F32, self.helper(function as _, &[self.refloat(F32, x[0])]), false)
            }
        };
        let doubled = |x: &[Value]| {
            let twice = |x| self.fadd(x, x);
            match (opcode, x) {
                _ if !style.flushes || is_approximate => None,
                ("mul" | "div", &[a, b]) => Some(compute(&[twice(a), b])),
                ("fma" | "mad", &[a, b, c]) => Some(compute(&[twice(a), b, twice(c)])),
                ("rcp", &[a]) => Some(compute(&[self.fmul(a, 0.5)])),
                _ => None,
            }
        };
        let mut value = self.each_lane(style, &inputs, |x| match doubled(x) {
            Some(doubled) => self.unless_tiny(style, compute(x), doubled),
            None => compute(x),
        });
        if is_rough {
            value = self.upper_half(self.select(self.is_nan(value), self.constant(F64, u64::MAX >> 1), value));
        }
        if keeps_bits { self.result(op, ty, value) } else { self.write_raw(op.operand(0)?, ty, value) }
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
