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
            (Op::Permute, &[a, b, selector]) => self.fold_permute([a, b], self.constant(selector)?),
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
            (Mul, Some(inner), None) | (Mul, None, Some(inner)) => {
                let product = self.binary(Mul, inner, if negated(a).is_some() { b } else { a });
                self.negate(product)
            }
            (Sub, ..) => return self.remainder(a, b),
            _ => return None,
        })
    }

    /// `a - product`, if that is `a - a / c * c`.
    fn remainder(&mut self, a: Value, product: Value) -> Option<Value> {
        let (quotient, c) = self.with_constant(product, Mul)?;
        let Instruction { op: Op::Binary(op), operands, .. } = self.source(quotient)? else { return None };
        let sign = match (*op, self.constant(operands[1]).filter(|_| operands[0] == a)?) {
            (Div(sign), divisor) if divisor == c => sign,
            (Shr(Sign::Unsigned), distance) if 1u64.checked_shl(distance as u32) == Some(c) => Sign::Unsigned,
            _ => return None,
        };
        Some(self.with_literal(Rem(sign), a, c))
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
                self.with_literal(op, inner, (first + c).min(bits - u64::from(op == Shr(Sign::Signed))))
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
        let guard = |value: Value| match self.source(value)? {
            Instruction { op: Op::Extend(_), operands, .. } => self.source(operands[0])?.guard,
            source => source.guard,
        };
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
            _ if ty.bits() * 2 != self.ty(a).bits() || ty == Type::B8 => None,
            _ => match self.with_high_added(a) {
                Some((inner, _)) => Some(self.resize(inner, ty, Sign::Unsigned)),
                None => self.shifted_half(a).map(|(half, _, distance)| self.with_literal(Shl, half, distance)),
            },
        }
    }

    /// `x` and `h`, if the value is `x + pack(0, h)`.
    fn with_high_added(&self, value: Value) -> Option<(Value, Value)> {
        let [inner, added] = self.operands_of(value, &Op::Binary(Add))?;
        let [low, high] = self.operands_of(added, &Op::Pack)?;
        (self.constant(low) == Some(0)).then_some((inner, high))
    }

    /// `x`, how it is extended, and `n`, if the value is `extend(x) << n` and no bit of `x` is shifted out.
    fn shifted_half(&self, value: Value) -> Option<(Value, Sign, u64)> {
        let (extended, distance) = self.with_constant(value, Shl)?;
        let &Instruction { op: Op::Extend(sign), ref operands, .. } = self.source(extended)? else { return None };
        let bits = self.ty(operands[0]).bits();
        (2 * bits == self.ty(value).bits() && distance <= bits.into()).then_some((operands[0], sign, distance))
    }

    fn fold_high(&mut self, ty: Type, a: Value) -> Option<Value> {
        if self.is_undefined(a) {
            return Some(self.undefined(ty));
        }
        if let Some((inner, added)) = self.with_high_added(a) {
            let high = self.pure(Op::High, ty, &[inner]);
            return Some(self.binary(Add, high, added));
        }
        if let Some((half, sign, distance)) = self.shifted_half(a) {
            return Some(self.with_literal(Shr(sign), half, u64::from(ty.bits()) - distance));
        }
        let source = self.source(a)?;
        match (&source.op, &source.operands[..]) {
            (Op::Pack, &[_, high]) => Some(high),
            (Op::Extend(Sign::Unsigned), _) => Some(self.literal(ty, 0)),
            (Op::Extend(Sign::Signed), &[inner]) => {
                let low = self.resize(inner, ty, Sign::Signed);
                Some(self.with_literal(Shr(Sign::Signed), low, u64::from(ty.bits()) - 1))
            }
            _ => None,
        }
    }

    /// A permutation that only extends a byte or a half, or puts two halves together.
    fn fold_permute(&mut self, words: [Value; 2], selector: u64) -> Option<Value> {
        let nibbles = [0, 1, 2, 3].map(|at| (selector >> (4 * at) & 0xf) as usize);
        let is_zero = nibbles.map(|nibble| self.constant(words[nibble >> 2 & 1]) == Some(0));
        let (first, word) = (nibbles[0], words[nibbles[0] >> 2 & 1]);
        let is_half = |at: usize| nibbles[at] & 9 == 0 && nibbles[at + 1] == nibbles[at] + 1;
        let fills = |from: usize, sign: Sign| match sign {
            Sign::Signed => nibbles[from..].iter().all(|&nibble| nibble == nibbles[from - 1] + 8),
            Sign::Unsigned => is_zero[from..].iter().all(|&zero| zero),
        };
        let signs = [Sign::Unsigned, Sign::Signed];
        if let Some(sign) = signs.into_iter().find(|&sign| first < 8 && fills(1, sign)) {
            let shifted = self.with_literal(Shr(Sign::Unsigned), word, 8 * (first as u64 & 3));
            let byte = self.resize(shifted, Type::B8, sign);
            return Some(self.resize(byte, Type::B32, sign));
        }
        let mut half = |at: usize| match () {
            _ if is_zero[at] && is_zero[at + 1] => Some(self.literal(Type::B16, 0)),
            _ => is_half(at).then(|| self.halves(words[nibbles[at] >> 2])[nibbles[at] >> 1 & 1]),
        };
        match (half(0)?, half(2)) {
            (low, Some(high)) => Some(self.pack(low, high)),
            (low, None) => (is_half(0) && fills(2, Sign::Signed)).then(|| self.resize(low, Type::B32, Sign::Signed)),
        }
    }

    fn fold_pack(&mut self, ty: Type, low: Value, high: Value) -> Option<Value> {
        let half = self.ty(low);
        if self.is_undefined(low) && self.is_undefined(high) {
            return Some(self.undefined(ty));
        }
        if self.constant(high) == Some(0) || self.is_undefined(high) {
            return Some(self.resize(low, ty, Sign::Unsigned));
        }
        if let Some((signed, distance)) = self.with_constant(high, Shr(Sign::Signed))
            && distance >= u64::from(half.bits()) - 1
            && (signed == low || self.with_constant(low, Shr(Sign::Signed)).is_some_and(|it| it.0 == signed))
        {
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
