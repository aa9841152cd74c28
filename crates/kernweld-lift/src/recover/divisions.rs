//! Finds the assembler's 32-bit divisions and remainders.
//!
//! It estimates 2^32 / d with floats, refines that once, multiplies by n, and corrects the quotient twice. All of that
//! is matched, by value, so it does not matter where each step was put or what else shares it. For d = 0 the assembler
//! puts all ones in the result's place afterwards, unless it knows better, and so does the IR's division.

use super::sum::{Sum, Term};
use super::{both_orders, close, one, operands, with_constant};
use Sign::{Signed, Unsigned};
use kernweld_ir::*;

/// Multiplies a float by 2^32, and takes two units off its last place.
const TO_FIXED_POINT: u64 = 0x0fff_fffe;

pub fn recover(kernel: &Kernel) -> Kernel {
    let instruction = |ir: &mut Builder, visit: Visit| {
        let kept = visit.keep(ir);
        let found = (visit.old.op == Op::Select && visit.types == [Type::B32]).then(|| division(ir, kept[0])).flatten();
        found.map_or(kept, |(op, [n, d])| one(ir.binary(op, n, d)))
    };
    rewrite(kernel, instruction, close)
}

type Found = (Binary, [Value; 2]);

fn division(kernel: &Kernel, value: Value) -> Option<Found> {
    let choice = kernel.operands_of(value, &Op::Select)?;
    corrected(kernel, value).or_else(|| signed(kernel, choice)).or_else(|| by_zero(kernel, choice))
}

/// One correction: `if remainder < divisor { kept } else { changed }`.
struct Correction {
    remainder: Value,
    divisor: Value,
    kept: Value,
    changed: Value,
}

impl Correction {
    fn of(kernel: &Kernel, value: Value) -> Option<Correction> {
        let [condition, kept, changed] = kernel.operands_of(value, &Op::Select)?;
        let [remainder, divisor] = kernel.operands_of(condition, &Op::Compare(Test::Less(Unsigned)))?;
        Some(Correction { remainder, divisor, kept, changed })
    }

    fn change(&self, kernel: &Kernel) -> Sum {
        Sum::default().plus(kernel, self.changed, 1).minus(kernel, self.kept)
    }

    fn counts(&self, kernel: &Kernel) -> bool {
        self.change(kernel).plus_constant(u32::MAX).vanishes(kernel)
    }

    fn subtracts(&self, kernel: &Kernel) -> bool {
        self.kept == self.remainder && self.change(kernel).plus(kernel, self.divisor, 1).vanishes(kernel)
    }
}

/// The quotient or the remainder, after its second correction.
fn corrected(kernel: &Kernel, value: Value) -> Option<Found> {
    let second = Correction::of(kernel, value)?;
    let (first, d) = (Correction::of(kernel, second.remainder)?, second.divisor);
    if first.divisor != d || !first.subtracts(kernel) {
        return None;
    }
    let (estimate, n) = estimate_in(kernel, first.remainder, d)?;
    if second.subtracts(kernel) {
        return Some((Binary::Rem(Unsigned), [n, d]));
    }
    let count = Correction::of(kernel, second.kept)?;
    let is_alongside = (count.remainder, count.divisor, count.kept) == (first.remainder, d, estimate);
    (is_alongside && count.counts(kernel) && second.counts(kernel)).then_some((Binary::Div(Unsigned), [n, d]))
}

/// The estimate `q` and the dividend `n`, if the remainder is `n - q * d`.
fn estimate_in(kernel: &Kernel, remainder: Value, d: Value) -> Option<(Value, Value)> {
    let factors = Sum::of(kernel, remainder).terms.into_iter().flat_map(|(term, _)| match term {
        Term::Value(value) => [value; 2],
        Term::Product(sides) => sides,
    });
    factors.into_iter().find_map(|q| {
        let [_, n] = both_orders(high_product(kernel, q)?).find(|&[it, _]| is_refined_reciprocal(kernel, it, d))?;
        let difference = Sum::default().plus(kernel, remainder, 1).minus(kernel, n).plus_product(kernel, [q, d], 1);
        difference.vanishes(kernel).then_some((q, n))
    })
}

fn high_product(kernel: &Kernel, value: Value) -> Option<[Value; 2]> {
    let narrow = |wide: Value| kernel.operands_of(wide, &Op::Extend(Unsigned)).map(|[word]| word);
    let of_wide = || {
        let [product] = kernel.operands_of(value, &Op::High)?;
        let [a, b] = operands(kernel, product, Binary::Mul)?;
        Some([narrow(a)?, narrow(b)?]).filter(|words| words.iter().all(|&word| kernel.ty(word) == Type::B32))
    };
    operands(kernel, value, Binary::MulHigh(Unsigned)).or_else(of_wide)
}

/// `e + high(e * -(e * d))`
fn is_refined_reciprocal(kernel: &Kernel, value: Value, d: Value) -> bool {
    let is_step = |[e, step]: [Value; 2]| {
        let is_error = |[it, error]: [Value; 2]| {
            it == e && Sum::default().plus(kernel, error, 1).plus_product(kernel, [e, d], 1).vanishes(kernel)
        };
        estimated(kernel, e) == Some(d) && high_product(kernel, step).is_some_and(|it| both_orders(it).any(is_error))
    };
    operands(kernel, value, Binary::Add).is_some_and(|sides| both_orders(sides).any(is_step))
}

/// The divisor that a value estimates 2^32 over. One of 2^31 or more may be read as negative: the estimate is then
/// zero, and the corrections alone give the quotient.
fn estimated(kernel: &Kernel, value: Value) -> Option<Value> {
    let flushing = |rounding| Mode { ftz: true, ..Mode::rounded(rounding) };
    let [fixed] = kernel.operands_of(value, &Op::Convert(Number::U32, Number::F32, flushing(Rounding::ZeroWhole)))?;
    let (reciprocal, _) = with_constant(kernel, fixed, Binary::Add).filter(|it| it.1 == TO_FIXED_POINT)?;
    let [hidden] =
        kernel.operands_of(reciprocal, &Op::Float(FloatOp::Rcp, Number::F32, flushing(Rounding::Approximate)))?;
    let [float] = kernel.operands_of(hidden, &Op::Opaque)?;
    let from = |number| kernel.operands_of(float, &Op::Convert(Number::F32, number, Mode::rounded(Rounding::Up)));
    from(Number::U32).or(from(Number::S32)).map(|[d]| d)
}

/// `if sign < 0 { -x } else { x }`, where `x` divides sizes.
fn signed(kernel: &Kernel, [condition, negated, size]: [Value; 3]) -> Option<Found> {
    let [sign, zero] = kernel.operands_of(condition, &Op::Compare(Test::Less(Signed)))?;
    let Instruction { op: Op::Binary(op), operands: sizes, .. } = kernel.source(size)? else { return None };
    let original = |size: Value| match kernel.constant(size) {
        Some(constant) => (constant < 1 << 31).then_some(size),
        None => kernel.operands_of(size, &Op::Unary(Unary::Abs)).map(|[inner]| inner),
    };
    let (n, d) = (original(sizes[0])?, original(sizes[1])?);
    let has_both_signs = operands(kernel, sign, Binary::Xor).is_some_and(|it| both_orders(it).any(|it| it == [n, d]));
    let op = match op {
        Binary::Div(Unsigned) if has_both_signs => Binary::Div(Signed),
        Binary::Rem(Unsigned) if sign == n => Binary::Rem(Signed),
        _ => return None,
    };
    let is_negation = Sum::default().plus(kernel, negated, 1).plus(kernel, size, 1).vanishes(kernel);
    (is_negation && kernel.constant(zero) == Some(0)).then_some((op, [n, d]))
}

/// `if d == 0 { !d } else { n / d }`
fn by_zero(kernel: &Kernel, [condition, ones, result]: [Value; 3]) -> Option<Found> {
    let [d, zero] = kernel.operands_of(condition, &Op::Compare(Test::Equal))?;
    let Instruction { op: Op::Binary(op @ (Binary::Div(_) | Binary::Rem(_))), operands, .. } = kernel.source(result)?
    else {
        return None;
    };
    let is_ones = Sum::default().plus(kernel, ones, 1).plus(kernel, d, 1).plus_constant(1).vanishes(kernel);
    (operands[1] == d && kernel.constant(zero) == Some(0) && is_ones).then_some((*op, [operands[0], d]))
}
