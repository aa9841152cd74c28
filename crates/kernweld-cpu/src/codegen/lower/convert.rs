//! `cvt`.

use super::float::Style;
use super::operand::value_type;
use super::{Lower, Op, Result, unsupported};
use crate::helpers::float::{self, Format, Rounding};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F64, I16, I32, I64};
use kernweld_ptx::Type;

impl Lower<'_> {
    pub fn convert(&self, op: &Op) -> Result {
        if op.has("tf32") {
            let rounding = op.require(&[("rna", Rounding::Away), ("rn", Rounding::Nearest), ("rz", Rounding::Zero)])?;
            let style = Style { format: Format::Tf32, rounding, ..Style::of(op, Type::F32) };
            let x = self.source(op, 1, Some(op.ty()?).filter(|&ty| ty == Type::F32).ok_or_else(unsupported)?)?;
            let mut bits = self.finite(op, style, self.rounded(style, x));
            // This one is done with integers, which take a NaN for a large number.
            if rounding == Rounding::Away {
                let cut = self.isub(self.ushr(self.cast(I32, x), 13), i64::from(op.has("satfinite")));
                bits = self.select(self.is_nan(x), cut, bits);
            }
            return self.result(op, Type::B32, self.ishl(bits, 13));
        }
        if let Some(format) = op.pick(&[("e4m3x2", Format::E4m3), ("e5m2x2", Format::E5m2)]) {
            return self.convert_bytes(op, format);
        }
        let (to, from) = (op.ty()?, op.type_at(1)?);
        let is_plain = op.source.modifiers.len() == 2;
        match (to, from) {
            (Type::F32, Type::F32) if is_plain => return self.result(op, to, self.source(op, 1, from)?),
            (Type::F32, Type::Bf16) if is_plain => {
                let bits = self.resize(I32, self.source(op, 1, from)?, false);
                return self.result(op, to, self.ishl(bits, 16));
            }
            _ => {}
        }
        // Here `.ftz` only ever applies to `f32`, and not on its way to `f16`.
        let flushes = |ty| op.has("ftz") && ty == Type::F32 && to != Type::F16;
        let number = |index| {
            // Widening keeps a NaN's bits.
            let x = match (to, flushes(from)) {
                (Type::F64, true) => self.fix_nan(self.source(op, index, from)?),
                (Type::F64, false) => self.source(op, index, from)?,
                _ => self.read_raw(op.operand(index)?, from)?,
            };
            Result::Ok(self.whole(op, self.number(Style { flushes: flushes(from), ..Style::plain(from) }, x, 0)))
        };
        if !to.is_float() {
            let value = match from.is_float() {
                true => self.float_to_integer(op, to, from, number(1)?),
                false => self.between_integers(op, to, from, self.source(op, 1, from)?),
            };
            return self.result(op, to, value);
        }
        let style = Style { flushes: flushes(to), ..Style::of(op, to) };
        if !from.is_float() {
            return self.result(
                op,
                to,
                self.rounded(style, self.integer_to_float(style, from, self.source(op, 1, from)?)),
            );
        }
        if from == Type::F64 && to != Type::F64 && !style.is_pair {
            return self.result(op, to, self.shortened(style, number(1)?));
        }
        let converted = |index| Result::Ok(self.finite(op, style, self.rounded(style, number(index)?)));
        let value = if style.is_pair { self.pair(converted(2)?, converted(1)?) } else { converted(1)? };
        self.write_raw(op.operand(0)?, to, value)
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
    fn convert_bytes(&self, op: &Op, format: Format) -> Result {
        let ty = Some(op.ty()?).filter(|ty| matches!(ty, Type::F32 | Type::F16x2) && op.has("rn"));
        let ty = ty.ok_or_else(unsupported)?;
        let wide = Style { rectifies: op.has("relu"), ..Style::plain(ty) };
        let bytes = Style { format, ..wide };
        if ty == Type::F16x2 && op.source.modifiers.last().is_some_and(|last| last.starts_with('e')) {
            let both = self.source(op, 1, Type::B16)?;
            let [low, high] = [both, self.ushr(both, 8)].map(|byte| self.rounded(wide, self.number(bytes, byte, 0)));
            return self.result(op, ty, self.pair(low, high));
        }
        op.require(&[("satfinite", ())])?;
        let byte = |index, lane| Result::Ok(self.rounded(bytes, self.number(wide, self.source(op, index, ty)?, lane)));
        let (low, high) = if wide.is_pair { (byte(1, 0)?, byte(1, 1)?) } else { (byte(2, 0)?, byte(1, 0)?) };
        self.result(op, Type::B16, self.resize(I16, self.bor(low, self.ishl(high, 8)), false))
    }

    /// Applies `.rni` and its kin.
    fn whole(&self, op: &Op, x: Value) -> Value {
        match op.pick(&["rni", "rzi", "rmi", "rpi"].map(|mode| (mode, mode))) {
            Some("rni") => self.nearest(x),
            Some("rzi") => self.trunc(x),
            Some("rmi") => self.floor(x),
            Some(_) => self.ceil(x),
            None => x,
        }
    }

    /// Applies `.satfinite` to a narrowed number.
    fn finite(&self, op: &Op, style: Style, bits: Value) -> Value {
        if !self.type_of(bits).is_int() || !op.has("satfinite") {
            return bits;
        }
        let magnitude = self.band(bits, style.format.sign() as i64 - 1);
        self.select(self.icmp(IntCC::Equal, magnitude, style.format.infinity() as i64), self.isub(bits, 1), bits)
    }

    fn between_integers(&self, op: &Op, to: Type, from: Type, x: Value) -> Value {
        self.resize(
            value_type(to),
            if op.has("sat") { self.clamped(to, x, from.is_signed()) } else { x },
            from.is_signed(),
        )
    }

    /// The nearest number that `to` can hold, in 64 bits.
    fn clamped(&self, to: Type, x: Value, signed: bool) -> Value {
        let (x, highest) = (self.resize(I64, x, signed), u64::MAX >> (64 - to.bits() + u32::from(to.is_signed())));
        if !signed {
            return self.umin(x, highest as i64);
        }
        let lowest = if to.is_signed() { !highest as i64 } else { 0 };
        self.smin(self.smax(x, lowest), i64::try_from(highest).unwrap_or(i64::MAX))
    }

    fn float_to_integer(&self, op: &Op, to: Type, from: Type, x: Value) -> Value {
        // It always saturates.
        op.has("sat");
        let wide = if to.bits() == 64 { I64 } else { I32 };
        let mut value = if to.is_signed() { self.fcvt_to_sint_sat(wide, x) } else { self.fcvt_to_uint_sat(wide, x) };
        if to.bits() < 32 {
            value = self.resize(value_type(to), self.clamped(to, value, to.is_signed()), false);
        }
        // A NaN gives zero, unless either type has 64 bits.
        if to.bits() == 64 || from == Type::F64 {
            self.select(self.is_nan(x), 1 << (to.bits() - 1), value)
        } else {
            value
        }
    }

    fn integer_to_float(&self, style: Style, from: Type, x: Value) -> Value {
        let signed = from.is_signed();
        let x = self.resize(I64, x, signed);
        let ty = if style.is_native() && style.format == Format::F32 { F32 } else { F64 };
        match from.bits() {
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
