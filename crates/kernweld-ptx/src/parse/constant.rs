//! Literals and constant expressions.

use super::Parser;
use crate::ast::{Initial, Operand};
use crate::error::{Result, fail};
use crate::lex::Kind;

#[derive(Clone, Copy)]
pub(super) enum Constant {
    Int(i64),
    F32(u32),
    F64(u64),
}

impl From<Constant> for Operand {
    fn from(constant: Constant) -> Operand {
        match constant {
            Constant::Int(value) => Operand::Int(value),
            Constant::F32(bits) => Operand::F32(bits),
            Constant::F64(bits) => Operand::F64(bits),
        }
    }
}

impl From<Constant> for Initial {
    fn from(constant: Constant) -> Initial {
        match constant {
            Constant::Int(value) => Initial::Int(value),
            Constant::F32(bits) => Initial::F32(bits),
            Constant::F64(bits) => Initial::F64(bits),
        }
    }
}

fn literal(text: &str) -> Option<Constant> {
    let integer = |digits: &str, radix| {
        let digits = digits.strip_suffix('U').unwrap_or(digits);
        u64::from_str_radix(digits, radix).ok().map(|value| Constant::Int(value as i64))
    };
    match text.split_at_checked(2).unwrap_or((text, "")) {
        ("0f" | "0F", bits) if bits.len() == 8 => u32::from_str_radix(bits, 16).ok().map(Constant::F32),
        ("0d" | "0D", bits) if bits.len() == 16 => u64::from_str_radix(bits, 16).ok().map(Constant::F64),
        ("0x" | "0X", digits) => integer(digits, 16),
        ("0b" | "0B", digits) => integer(digits, 2),
        _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(|value: f64| Constant::F64(value.to_bits())),
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }),
    }
}

/// How tightly a binary operator binds.
fn precedence(operator: &str) -> Option<u8> {
    Some(match operator {
        "*" | "/" | "%" => 6,
        "+" | "-" => 5,
        "<<" | ">>" => 4,
        "&" => 3,
        "^" => 2,
        "|" => 1,
        _ => return None,
    })
}

/// `None` where the result is undefined, or would depend on the operands' signedness, which is not tracked.
fn apply(operator: &str, left: Constant, right: Constant) -> Option<Constant> {
    let (Constant::Int(left), Constant::Int(right)) = (left, right) else { return None };
    let natural = left >= 0 && right >= 0;
    let value = match operator {
        "*" => left.wrapping_mul(right),
        "/" if natural => left.checked_div(right)?,
        "%" if natural => left.checked_rem(right)?,
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "<<" => left.checked_shl(right.try_into().ok()?)?,
        ">>" if natural => left.checked_shr(right.try_into().ok()?)?,
        "&" => left & right,
        "^" => left ^ right,
        "|" => left | right,
        _ => return None,
    };
    Some(Constant::Int(value))
}

impl Parser<'_> {
    pub(super) fn constant(&mut self) -> Result<Constant> {
        self.binary(0)
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let position = self.tokens.peek().position;
        match self.constant()? {
            Constant::Int(value) => Ok(value),
            _ => fail(position, "expected an integer"),
        }
    }

    pub(super) fn unsigned<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let position = self.tokens.peek().position;
        let value = self.integer()?;
        T::try_from(value).or_else(|_| fail(position, format!("{value} is out of range here")))
    }

    /// `+ 4` or `- 4` after a base, or nothing.
    pub(super) fn offset(&mut self) -> Result<i64> {
        if matches!(self.tokens.peek().text, "+" | "-") { self.integer() } else { Ok(0) }
    }

    fn binary(&mut self, above: u8) -> Result<Constant> {
        let mut left = self.unary()?;
        while let Some(level) = precedence(self.tokens.peek().text).filter(|&level| level > above) {
            let operator = self.tokens.advance();
            let Some(result) = apply(operator.text, left, self.binary(level)?) else {
                let message = format!("cannot evaluate `{}` of these constants; write the result", operator.text);
                return fail(operator.position, message);
            };
            left = result;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Constant> {
        let token = self.tokens.peek();
        if self.tokens.eat("WARP_SZ") {
            Ok(Constant::Int(32))
        } else if let Some(text) = self.tokens.eat_kind(Kind::Number) {
            literal(text).map_or_else(|| fail(token.position, format!("`{text:.60}` is not a valid number")), Ok)
        } else if self.tokens.eat("(") {
            let value = self.nested(Self::constant)?;
            self.tokens.expect(")").map(|()| value)
        } else if matches!(token.text, "+" | "-" | "~" | "!") {
            self.tokens.advance();
            match (token.text, self.nested(Self::unary)?) {
                ("+", value) => Ok(value),
                ("-", Constant::Int(value)) => Ok(Constant::Int(value.wrapping_neg())),
                ("-", Constant::F32(bits)) => Ok(Constant::F32(bits ^ 1 << 31)),
                ("-", Constant::F64(bits)) => Ok(Constant::F64(bits ^ 1 << 63)),
                ("~", Constant::Int(value)) => Ok(Constant::Int(!value)),
                ("!", Constant::Int(value)) => Ok(Constant::Int((value == 0).into())),
                _ => fail(token.position, format!("`{}` needs an integer", token.text)),
            }
        } else {
            self.tokens.expected("a value")
        }
    }
}
