//! Conversions. Each is lifted to the PTX that assembles to the same instruction, so that their NaNs agree.

use super::operands::ODD_OPERAND;
use super::{Machine, Outcome};
use crate::sass::{Operand, Source};
use Number::*;
use kernweld_ir::*;

const FLOATS: [(&str, Number); 4] = [("F16", F16), ("BF16", Bf16), ("F32", F32), ("F64", F64)];
const INTEGERS: [(&str, Number); 8] =
    [("U8", U8), ("S8", S8), ("U16", U16), ("S16", S16), ("U32", U32), ("S32", S32), ("U64", U64), ("S64", S64)];
const SMALL_FLOATS: [(&str, &str); 2] = [("E4M3", "e4m3x2"), ("E5M2", "e5m2x2")];

impl Machine<'_> {
    fn convert(&mut self, to: Number, from: Number, mode: Mode, operands: &[Value]) -> Value {
        self.ir.pure(Op::Convert(to, from, mode), to.ty(), operands)
    }

    fn whole_rounding(&mut self) -> Mode {
        let roundings = [("TRUNC", Rounding::ZeroWhole), ("FLOOR", Rounding::DownWhole), ("CEIL", Rounding::UpWhole)];
        Mode::rounded(self.one_of(&roundings).unwrap_or(Rounding::NearestWhole))
    }

    pub fn integer_to_float(&mut self) -> Outcome {
        let (float, integer) = (self.one_of(&FLOATS).unwrap_or(F32), self.one_of(&INTEGERS).unwrap_or(S32));
        let (mode, to, operand, ty) = (Mode::rounded(self.rounding()), self.register()?, self.operand()?, integer.ty());
        if !(Operand { part: "", ..operand }).is_plain() {
            return Err(ODD_OPERAND.into());
        }
        let whole = match operand.source {
            // It is the high word, as a double's is.
            Source::Integer(high) if ty == Type::B64 => self.ir.literal(ty, (high as u64) << 32),
            source => self.bits(source, ty.max(Type::B32))?,
        };
        let value = self.part(whole, operand.part, ty)?;
        let result = self.convert(float, integer, mode, &[value]);
        self.set(to, result)
    }

    pub fn float_to_integer(&mut self) -> Outcome {
        let (float, integer) = (self.one_of(&FLOATS).unwrap_or(F32), self.one_of(&INTEGERS).unwrap_or(S32));
        // PTX gives zero for a NaN in just these cases.
        if float != F64 && integer.ty() != Type::B64 {
            self.needs("NTZ")?;
        }
        let mode = Mode { ftz: float == F32 && self.has("FTZ"), ..self.whole_rounding() };
        let (to, value) = (self.register()?, self.real(float)?);
        let result = self.convert(integer, float, mode, &[value]);
        let sign = if matches!(integer, S8 | S16) { Sign::Signed } else { Sign::Unsigned };
        let result = self.ir.resize(result, integer.ty().max(Type::B32), sign);
        self.set(to, result)
    }

    pub fn float_to_float(&mut self) -> Outcome {
        let (wanted, given) = (self.needs_one_of(&FLOATS)?, self.needs_one_of(&FLOATS)?);
        if wanted == given {
            return Err("it converts nothing".into());
        }
        let mode = if wanted.ty() > given.ty() { Mode::default() } else { Mode::rounded(self.rounding()) };
        let (to, value) = (self.register()?, self.real(given)?);
        let result = self.convert(wanted, given, mode, &[value]);
        self.set(to, result)
    }

    pub fn round(&mut self) -> Outcome {
        let number = self.one_of(&FLOATS).unwrap_or(F32);
        let mode = Mode { ftz: number == F32 && self.has("FTZ"), ..self.whole_rounding() };
        let (to, value) = (self.register()?, self.real(number)?);
        let result = self.convert(number, number, mode, &[value]);
        self.set(to, result)
    }

    /// `F2FP d, high, low`
    pub fn pack_floats(&mut self) -> Outcome {
        let (to, relu, satfinite) = (self.register()?, self.has("RELU"), self.has("SATFINITE"));
        let rounding = if self.has("RZ") { Rounding::Zero } else { Rounding::Nearest };
        let mode = Mode { relu, satfinite, ..Mode::rounded(rounding) };
        let result = match self.one_of(&SMALL_FLOATS) {
            Some(small) => self.convert_small_floats(small, mode)?,
            None if self.has("TF32") => {
                self.needs_all(&["F32", "PACK_B"])?;
                let value = self.real(F32)?;
                self.native(NativeOp::Cvt, &format!("{}.tf32.f32", words(mode)), "r_r", &[Type::B32], &[value])[0]
            }
            None if self.has("MERGE_C") => {
                let number = self.one_of(&FLOATS[..2]).unwrap_or(F16);
                self.allow(&["F32"]);
                let (value, merged) = (self.real(F32)?, self.word()?);
                if self.ir.constant(merged) != Some(0) {
                    return Err(ODD_OPERAND.into());
                }
                self.convert(number, F32, mode, &[value])
            }
            None => {
                self.needs("PACK_AB")?;
                self.allow(&["F32"]);
                let (one, two) =
                    self.one_of(&[("F16", (F16, F16x2)), ("BF16", (Bf16, Bf16x2))]).unwrap_or((F16, F16x2));
                match [self.real(F32)?, self.real(F32)?] {
                    [high, low] if self.ir.constant(high) == Some(0) => self.convert(one, F32, mode, &[low]),
                    both => self.convert(two, F32, mode, &both),
                }
            }
        };
        self.set(to, result)
    }

    /// To or from a pair of 8-bit floats.
    fn convert_small_floats(&mut self, small: &str, mode: Mode) -> Outcome<Value> {
        let prefix = words(mode);
        if self.has("UNPACK_B") {
            self.needs("F16")?;
            let pair = self.packed(Type::B16)?;
            return Ok(self.native(NativeOp::Cvt, &format!("{prefix}.f16x2.{small}"), "r_r", &[Type::B32], &[pair])[0]);
        }
        let low = if self.has("UNPACK_B_MERGE_C") {
            self.needs("F16")?;
            let pair = self.packed(Type::B32)?;
            self.native(NativeOp::Cvt, &format!("{prefix}.{small}.f16x2"), "r_r", &[Type::B16], &[pair])[0]
        } else {
            self.needs_all(&["F32", "PACK_AB_MERGE_C"])?;
            let both = [self.real(F32)?, self.real(F32)?];
            self.native(NativeOp::Cvt, &format!("{prefix}.{small}.f32"), "r_r_r", &[Type::B16], &both)[0]
        };
        let high = self.packed(Type::B16)?;
        Ok(self.ir.pack(low, high))
    }

    /// A word of packed numbers, or a half of one. An immediate may be printed as the float with the same bits.
    fn packed(&mut self, ty: Type) -> Outcome<Value> {
        let operand = self.operand()?;
        let word = match operand.source {
            _ if !(Operand { part: "", ..operand }).is_plain() => return Err(ODD_OPERAND.into()),
            Source::Float(_) => self.encoded_immediate().map(|bits| self.literal(bits))?,
            source => self.bits(source, Type::B32)?,
        };
        self.part(word, operand.part, ty)
    }

    /// `F2IP d, second byte, first byte, high half`
    pub fn pack_bytes(&mut self) -> Outcome {
        let (byte, mode) = (self.needs_one_of(&INTEGERS[..2])?, self.whole_rounding());
        self.needs_all(&["F32", "NTZ"])?;
        let (to, floats, high) = (self.register()?, [self.real(F32)?, self.real(F32)?], self.packed(Type::B16)?);
        let [second, first] = floats.map(|float| {
            let converted = self.convert(byte, F32, mode, &[float]);
            self.ir.resize(converted, Type::B16, Sign::Unsigned)
        });
        let second = self.ir.with_literal(Binary::Shl, second, 8);
        let low = self.ir.binary(Binary::Or, first, second);
        let result = self.ir.pack(low, high);
        self.set(to, result)
    }

    /// `I2I d, a`
    pub fn saturate(&mut self) -> Outcome {
        let narrow = self.needs_one_of(&INTEGERS[..4])?;
        self.needs_all(&["S32", "SAT"])?;
        let (to, value, bits) = (self.register()?, self.word()?, narrow.ty().bits());
        let least = if matches!(narrow, S8 | S16) { -1i64 << (bits - 1) } else { 0 };
        let raised = self.ir.with_literal(Binary::Max(Sign::Signed), value, least as u64);
        let clamped = self.ir.with_literal(Binary::Min(Sign::Signed), raised, (least + (1 << bits) - 1) as u64);
        let result = self.ir.with_literal(Binary::And, clamped, narrow.ty().mask());
        self.set(to, result)
    }

    /// `I2IP d, a, b, rest`
    pub fn pack_integers(&mut self) -> Outcome {
        let narrow = [("U4", "u4"), ("S4", "s4"), ("U8", "u8"), ("S8", "s8"), ("U16", "u16"), ("S16", "s16")];
        let narrow = self.needs_one_of(&narrow)?;
        self.needs_all(&["S32", "SAT"])?;
        let (to, a, b) = (self.register()?, self.word()?, self.word()?);
        let wants_high = self.operands.first().is_some_and(|rest| rest.part == "H1");
        let rest = self.packed(if wants_high { Type::B16 } else { Type::B32 })?;
        let operands = [a, b, self.ir.resize(rest, Type::B32, Sign::Unsigned)];
        // Two halves leave no room for the rest.
        let (suffix, shape, count) = if narrow.ends_with("16") { ("", "r_r_r", 2) } else { (".b32", "r_r_r_r", 3) };
        let modifiers = format!("pack.sat.{narrow}.s32{suffix}");
        let result = self.native(NativeOp::Cvt, &modifiers, shape, &[Type::B32], &operands[..count])[0];
        self.set(to, result)
    }
}

fn words(mode: Mode) -> String {
    let flags = [("satfinite", mode.satfinite), ("relu", mode.relu)].into_iter().filter(|flag| flag.1);
    mode.rounding.map(Spelled::word).into_iter().chain(flags.map(|flag| flag.0)).collect::<Vec<_>>().join(".")
}
