//! `cvt`.

use super::float::{Style, held_type};
use super::native::{Words, float_kind};
use super::{Lower, Result, unsupported, unsupported_with};
use crate::helpers::float::{self, Format, Rounding};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F64, I16, I32, I64};
use kernweld_ir::{self as ir, Mode, Number, Spelled};
use kernweld_ptx::Type;

impl Lower<'_> {
    pub fn convert(&self, to: Number, from: Number, mode: Mode, operands: &[ir::Value]) -> Result<Value> {
        use Number::{Bf16, Bf16x2, F16, F16x2};
        match mode.rounding {
            Some(rough @ (ir::Rounding::Approximate | ir::Rounding::FullRange)) => {
                return Err(unsupported_with(rough.word()));
            }
            _ if mode.nan => return Err(unsupported_with("NaN")),
            _ if mode.satfinite && !(from == Number::F32 && matches!(to, F16 | F16x2 | Bf16 | Bf16x2)) => {
                return Err(unsupported_with("satfinite"));
            }
            _ => {}
        }
        let exact = |at: usize| self.exact(operands[at], held_type(from));
        match (to, from, mode == Mode::default()) {
            (Number::F32, Number::F32, true) => return Ok(exact(0)),
            (Number::F32, Bf16, true) => return Ok(self.ishl(self.resize(I32, exact(0), false), 16)),
            _ => {}
        }
        // Here `.ftz` only ever applies to `f32`, and not on its way to `f16`.
        let flushes = |number| mode.ftz && number == Number::F32 && to != F16;
        let number = |at| {
            // Widening keeps a NaN's bits.
            let x = match (to, flushes(from)) {
                (Number::F64, true) => self.fix_nan(exact(at)),
                (Number::F64, false) => exact(at),
                _ => self.loose(operands[at], held_type(from)),
            };
            self.whole(mode, self.number(Style { flushes: flushes(from), ..Style::plain(from) }, x, 0))
        };
        let style = Style { flushes: flushes(to), ..Style::of(mode, to) };
        let converted = |at| {
            let value = self.rounded(style, number(at));
            if mode.satfinite { self.finite(style, value) } else { value }
        };
        Ok(match (to.is_float(), from.is_float()) {
            (false, true) => self.float_to_integer(to, from, number(0)),
            (false, false) if mode.sat => self.clamped(to, exact(0), from.is_signed()),
            (false, false) => self.resize(held_type(to), exact(0), from.is_signed()),
            (true, false) => self.rounded(style, self.integer_to_float(style, from, exact(0))),
            _ if style.is_pair => self.join(converted(1), converted(0)),
            _ if from == Number::F64 && to != Number::F64 => self.shortened(style, number(0)),
            _ => converted(0),
        })
    }

    /// To or from the formats that the IR has no name for.
    pub fn convert_narrow(&self, op: &Words) -> Result<Value> {
        if let Some(format) = op.pick(&[("e4m3x2", Format::E4m3), ("e5m2x2", Format::E5m2)]) {
            return self.convert_bytes(op, format);
        }
        if !op.has("tf32") || op.ty()? != Type::F32 {
            return Err(unsupported());
        }
        let rounding = op.require(&[("rna", Rounding::Away), ("rn", Rounding::Nearest), ("rz", Rounding::Zero)])?;
        let style = Style { format: Format::Tf32, rounding, rectifies: op.has("relu"), ..Style::plain(Number::F32) };
        let (x, stays_finite) = (self.source(op, 1, Type::F32)?, op.has("satfinite"));
        let mut bits = self.rounded(style, x);
        if stays_finite {
            bits = self.finite(style, bits);
        }
        // This one is done with integers, which take a NaN for a large number.
        if rounding == Rounding::Away {
            let cut = self.isub(self.ushr(self.cast(I32, x), 13), i64::from(stays_finite));
            bits = self.select(self.is_nan(x), cut, bits);
        }
        Ok(self.ishl(bits, 13))
    }

    /// From `f64`. A NaN keeps its sign and the start of its payload.
    fn shortened(&self, style: Style, x: Value) -> Value {
        let kept = if style.flushes { self.unless_tiny(style, x, self.fadd(x, x)) } else { x };
        let (value, (exponent, fraction)) = (self.rounded(style, kept), style.format.fields());
        if style.is_native() || style.saturates {
            return value;
        }
        let (bits, quiet) = (self.cast(I64, x), 1 << (fraction - 1));
        let sign = self.ishl(self.ushr(bits, 63), i64::from(exponent + fraction));
        let payload = self.band(self.ushr(bits, i64::from(52 - fraction)), quiet - 1);
        let nan = self.bor(self.bor(sign, payload), style.format.infinity() as i64 | quiet);
        self.select(self.is_nan(x), self.resize(self.type_of(value), nan, false), value)
    }

    /// To or from a pair of 8-bit floats.
    fn convert_bytes(&self, op: &Words, format: Format) -> Result<Value> {
        let ty = Some(op.ty()?).filter(|ty| matches!(ty, Type::F32 | Type::F16x2) && op.has("rn"));
        let ty = ty.ok_or_else(unsupported)?;
        let wide = Style { rectifies: op.has("relu"), ..Style::plain(float_kind(ty)?) };
        let bytes = Style { format, ..wide };
        if ty == Type::F16x2 && op.modifiers.last().is_some_and(|last| last.starts_with('e')) {
            let both = self.source(op, 1, Type::B16)?;
            let [low, high] = [both, self.ushr(both, 8)].map(|byte| self.rounded(wide, self.number(bytes, byte, 0)));
            return Ok(self.join(low, high));
        }
        op.require(&[("satfinite", ())])?;
        let byte = |index, lane| Result::Ok(self.rounded(bytes, self.number(wide, self.source(op, index, ty)?, lane)));
        let (low, high) = if wide.is_pair { (byte(1, 0)?, byte(1, 1)?) } else { (byte(2, 0)?, byte(1, 0)?) };
        Ok(self.resize(I16, self.bor(low, self.ishl(high, 8)), false))
    }

    /// Applies `.rni` and its kin.
    fn whole(&self, mode: Mode, x: Value) -> Value {
        match mode.rounding {
            Some(ir::Rounding::NearestWhole) => self.nearest(x),
            Some(ir::Rounding::ZeroWhole) => self.trunc(x),
            Some(ir::Rounding::DownWhole) => self.floor(x),
            Some(ir::Rounding::UpWhole) => self.ceil(x),
            _ => x,
        }
    }

    /// Applies `.satfinite` to a narrowed number.
    fn finite(&self, style: Style, bits: Value) -> Value {
        let magnitude = self.band(bits, style.format.sign() as i64 - 1);
        self.select(self.icmp(IntCC::Equal, magnitude, style.format.infinity() as i64), self.isub(bits, 1), bits)
    }

    /// The nearest number that `to` can hold.
    fn clamped(&self, to: Number, x: Value, signed: bool) -> Value {
        let (x, highest) = (self.resize(I64, x, signed), to.ty().mask() >> u32::from(to.is_signed()));
        let lowest = if to.is_signed() { !highest as i64 } else { 0 };
        let inside = match signed {
            true => self.smin(self.smax(x, lowest), i64::try_from(highest).unwrap_or(i64::MAX)),
            false => self.umin(x, highest as i64),
        };
        self.resize(held_type(to), inside, false)
    }

    /// It always saturates.
    fn float_to_integer(&self, to: Number, from: Number, x: Value) -> Value {
        let bits = to.ty().bits();
        let wide = if bits == 64 { I64 } else { I32 };
        let mut value = if to.is_signed() { self.fcvt_to_sint_sat(wide, x) } else { self.fcvt_to_uint_sat(wide, x) };
        if bits < 32 {
            value = self.clamped(to, value, to.is_signed());
        }
        // A NaN gives zero, unless either type has 64 bits.
        if bits == 64 || from == Number::F64 { self.select(self.is_nan(x), 1 << (bits - 1), value) } else { value }
    }

    fn integer_to_float(&self, style: Style, from: Number, x: Value) -> Value {
        let signed = from.is_signed();
        let x = self.resize(I64, x, signed);
        let ty = if style.is_native() && style.format == Format::F32 { F32 } else { F64 };
        match from.ty().bits() {
            ..64 => self.fcvt_from_sint(ty, x),
            _ if style.is_native() && signed => self.fcvt_from_sint(ty, x),
            _ if style.is_native() => self.fcvt_from_uint(ty, x),
            _ => {
                let rounding = if style.format == Format::F64 { style.rounding } else { Rounding::Odd };
                self.cast(
                    F64,
                    self.helper(float::from_integer as _, &[x, self.word(signed.into()), self.word(rounding as u64)]),
                )
            }
        }
    }
}
