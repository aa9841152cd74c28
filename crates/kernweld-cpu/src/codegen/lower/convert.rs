//! `cvt`.

use super::float::Style;
use super::operand::value_type;
use super::{Lower, Op, Result};
use crate::helpers::float::{self, Format, Rounding};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F64, I32, I64};
use kernweld_ptx::Type;

impl Lower<'_> {
    pub fn convert(&self, op: &Op) -> Result {
        if op.has("tf32") {
            let rounding = op.require(&[("rna", Rounding::Away), ("rn", Rounding::Nearest), ("rz", Rounding::Zero)])?;
            let style = Style { format: Format::Tf32, rounding, ..Style::of(op, Type::F32) };
            let bits = self.finite(op, style, self.rounded(style, self.source(op, 1, op.ty()?)?));
            return self.result(op, Type::B32, self.ishl(bits, 13));
        }
        let (to, from) = (op.ty()?, op.type_at(1)?);
        // Here `.ftz` only ever applies to `f32`.
        let flushes = |ty| op.has("ftz") && ty == Type::F32;
        let number = |index| {
            // Widening keeps a NaN's bits.
            let x =
                if to == Type::F64 { self.source(op, index, from) } else { self.read_raw(op.operand(index)?, from) }?;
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
        let converted = |index| Result::Ok(self.finite(op, style, self.rounded(style, number(index)?)));
        let value = if style.is_pair { self.pair(converted(2)?, converted(1)?) } else { converted(1)? };
        self.write_raw(op.operand(0)?, to, value)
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
