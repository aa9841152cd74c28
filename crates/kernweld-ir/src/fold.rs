//! Identities of single operations, which the builder applies to each that it is given. Floats are never folded.
//!
//! Each rule gives something smaller or more canonical: constants go to the right, and outwards in a sum.

use crate::Binary::*;
use crate::*;

impl Builder<'_> {
    /// A value that equals `value` wherever `condition` holds.
    pub fn assuming(&self, condition: Value, mut value: Value) -> Value {
        let opposite = self.complemented(condition);
        while let Some([test, yes, no]) = self.operands_of(value, &Op::Select) {
            value = match () {
                _ if test == condition => yes,
                _ if Some(test) == opposite => no,
                _ => break,
            };
        }
        value
    }

    pub(crate) fn fold(&mut self, op: &Op, ty: Type, operands: &[Value]) -> Option<Value> {
        if let Some(constants) = operands.iter().map(|&it| self.constant(it)).collect::<Option<Vec<_>>>()
            && let Some(result) = op.evaluate(ty, self.ty(*operands.first()?), &constants)
        {
            return Some(self.literal(ty, result));
        }
        match (op, operands) {
            (Op::Binary(op), &[a, b]) => self.fold_binary(*op, ty, a, b),
            (Op::Compare(test), &[a, b]) => self.fold_compare(*test, a, b),
            (Op::Select, &[condition, yes, no]) => self.fold_select(condition, yes, no),
            (Op::Extend(sign), &[a]) => self.fold_extend(*sign, ty, a),
            (Op::Truncate, &[a]) => self.fold_truncate(ty, a),
            (Op::High, &[a]) => self.fold_high(ty, a),
            (Op::Pack, &[low, high]) => self.fold_pack(ty, low, high),
            (Op::Opaque, &[a]) => self.operands_of::<1>(a, op).map(|_| a),
            (Op::FromGeneric(space), &[a]) => self.operands_of(a, &Op::ToGeneric(*space)).map(|[inner]| inner),
            (Op::ArgumentAt, &[offset]) => {
                let fits = |offset: &u64| offset + u64::from(ty.bytes()) <= self.header.argument_bytes.into();
                let offset = self.constant(offset).filter(fits)?;
                Some(self.pure(Op::Argument(offset as u32), ty, &[]))
            }
            _ => None,
        }
    }

    /// `x` and `c`, if the value is `x op c`.
    fn with_constant(&self, value: Value, op: Binary) -> Option<(Value, u64)> {
        let [inner, constant] = self.operands_of(value, &Op::Binary(op))?;
        Some((inner, self.constant(constant)?))
    }

    fn fold_binary(&mut self, op: Binary, ty: Type, a: Value, b: Value) -> Option<Value> {
        if op.is_commutative() && self.constant(a).is_some() {
            return Some(self.binary(op, b, a));
        }
        if let Some(constant) = self.constant(b) {
            return self.fold_binary_constant(op, ty, a, constant);
        }
        let negated = |value: Value| {
            let [zero, inner] = self.operands_of(value, &Op::Binary(Sub))?;
            (self.constant(zero) == Some(0)).then_some(inner)
        };
        let are_opposite = self.complemented(a) == Some(b) || self.complemented(b) == Some(a);
        Some(match (op, negated(a), negated(b)) {
            (And | Or | Min(_) | Max(_), ..) if a == b => a,
            (Sub | Xor, ..) if a == b => self.literal(ty, 0),
            (And, ..) if are_opposite => self.literal(ty, 0),
            (Or | Xor, ..) if are_opposite => self.literal(ty, u64::MAX),
            (Shl | Shr(_), ..) if self.constant(a) == Some(0) => a,
            (Add, _, Some(inner)) => self.binary(Sub, a, inner),
            (Add, Some(inner), _) => self.binary(Sub, b, inner),
            (Sub, _, Some(inner)) => self.binary(Add, a, inner),
            _ => return None,
        })
    }

    fn fold_binary_constant(&mut self, op: Binary, ty: Type, a: Value, c: u64) -> Option<Value> {
        let (is_ones, bits) = (c == ty.mask(), u64::from(ty.bits()));
        Some(match (op, c) {
            (Add | Sub | Or | Xor | Shl | Shr(_) | Max(Sign::Unsigned), 0) | (Mul | Div(_), 1) => a,
            (And | Min(Sign::Unsigned), _) if is_ones => a,
            (Or, _) if is_ones => self.literal(ty, c),
            (Mul | And | MulHigh(_), 0) | (Rem(_), 1) => self.literal(ty, 0),
            (Shl | Shr(Sign::Unsigned), _) if c >= bits => self.literal(ty, 0),
            (Sub, _) => self.with_literal(Add, a, c.wrapping_neg()),
            (Div(Sign::Unsigned), _) if c.is_power_of_two() => {
                self.with_literal(Shr(Sign::Unsigned), a, c.ilog2().into())
            }
            (Rem(Sign::Unsigned), _) if c.is_power_of_two() => self.with_literal(And, a, c - 1),
            (Div(_) | Rem(_), 0) => {
                // The assembler would fold it, and not to what the hardware gives.
                let zero = self.literal(ty, 0);
                let zero = self.opaque(zero);
                self.binary(op, a, zero)
            }
            (Add | Mul | And | Or | Xor, _) => {
                let (inner, first) = self.with_constant(a, op)?;
                self.with_literal(op, inner, op.evaluate(ty, first, c)?)
            }
            (Shl | Shr(_), _) => {
                let (inner, first) = self.with_constant(a, op)?;
                self.with_literal(op, inner, (first + c).min(bits))
            }
            _ => return None,
        })
    }

    fn fold_compare(&mut self, test: Test, a: Value, b: Value) -> Option<Value> {
        if a == b {
            return Some(self.literal(Type::Bool, (test == Test::Equal).into()));
        }
        if test == Test::Equal && self.constant(a).is_some() {
            return Some(self.compare(test, b, a));
        }
        if test == Test::Less(Sign::Unsigned) && self.constant(b) == Some(0) {
            return Some(self.literal(Type::Bool, 0));
        }
        // A test of a choice between constants is a test of the choice.
        let (ty, limit, [condition, yes, no]) = (self.ty(a), self.constant(b)?, self.operands_of(a, &Op::Select)?);
        let [yes, no] = [self.constant(yes)?, self.constant(no)?];
        let [yes, no] = [yes, no].map(|side| self.literal(Type::Bool, test.holds(ty, side, limit).into()));
        Some(self.select(condition, yes, no))
    }

    fn fold_select(&mut self, condition: Value, yes: Value, no: Value) -> Option<Value> {
        if let Some(inner) = self.complemented(condition) {
            return Some(self.select(inner, no, yes));
        }
        match self.constant(condition) {
            Some(holds) => return Some(if holds != 0 { yes } else { no }),
            None if yes == no || self.is_undefined(no) => return Some(yes),
            None if self.is_undefined(yes) => return Some(no),
            None => {}
        }
        let side = |value: Value, which: usize| {
            self.operands_of::<3>(value, &Op::Select).filter(|inner| inner[0] == condition).map(|inner| inner[which])
        };
        if let (first @ Some(_), second) | (first, second @ Some(_)) = (side(yes, 1), side(no, 2)) {
            return Some(self.select(condition, first.unwrap_or(yes), second.unwrap_or(no)));
        }
        // An access gives zeros where its guard fails.
        let guard = |value: Value| self.source(value)?.guard;
        if self.constant(no) == Some(0) && guard(yes) == Some(condition) {
            return Some(yes);
        }
        if self.constant(yes) == Some(0) && guard(no).and_then(|it| self.complemented(it)) == Some(condition) {
            return Some(no);
        }
        (self.ty(yes) == Type::Bool).then(|| {
            let opposite = self.not(condition);
            match (self.constant(yes), self.constant(no)) {
                (Some(1), _) => self.binary(Or, condition, no),
                (_, Some(1)) => self.binary(Or, opposite, yes),
                _ => {
                    let (first, second) = (self.binary(And, condition, yes), self.binary(And, opposite, no));
                    self.binary(Or, first, second)
                }
            }
        })
    }

    fn fold_extend(&mut self, sign: Sign, ty: Type, a: Value) -> Option<Value> {
        match *self.source(a)? {
            Instruction { op: Op::Extend(inner), ref operands, .. } if inner == sign || inner == Sign::Unsigned => {
                Some(self.resize(operands[0], ty, inner))
            }
            _ => None,
        }
    }

    fn fold_truncate(&mut self, ty: Type, a: Value) -> Option<Value> {
        if self.is_undefined(a) {
            return Some(self.undefined(ty));
        }
        let source = self.source(a)?;
        let first = *source.operands.first()?;
        match source.op {
            Op::Extend(sign) => Some(self.resize(first, ty, sign)),
            Op::Truncate | Op::Pack => Some(self.resize(first, ty, Sign::Unsigned)),
            _ => None,
        }
    }

    fn fold_high(&mut self, ty: Type, a: Value) -> Option<Value> {
        match self.operands_of::<2>(a, &Op::Pack) {
            Some([_, high]) => Some(high),
            None if self.is_undefined(a) => Some(self.undefined(ty)),
            None => self.operands_of::<1>(a, &Op::Extend(Sign::Unsigned)).map(|_| self.literal(ty, 0)),
        }
    }

    fn fold_pack(&mut self, ty: Type, low: Value, high: Value) -> Option<Value> {
        let half = self.ty(low);
        if self.constant(high) == Some(0) {
            return Some(self.resize(low, ty, Sign::Unsigned));
        }
        if self.with_constant(high, Shr(Sign::Signed)) == Some((low, u64::from(half.bits()) - 1)) {
            return Some(self.resize(low, ty, Sign::Signed));
        }
        if let Some([whole]) = self.operands_of(high, &Op::High) {
            return (self.halves(whole)[0] == low).then_some(whole);
        }
        match (&self.source(low)?.op, &self.source(high)?.op) {
            (&Op::Argument(first), &Op::Argument(second))
                if second == first + half.bytes() && first.is_multiple_of(ty.bytes()) =>
            {
                Some(self.pure(Op::Argument(first), ty, &[]))
            }
            _ => None,
        }
    }
}
