//! Integer operations on linear forms. A result is right modulo the register's width; `None` means that it is unknown.

use super::linear::{Interval, Linear, Meaning, PLACES, Var, Variable, Variables, gcd};
use kernweld_ir::{Binary, Sign};

/// Larger parts could overflow when multiplied.
const LARGE: i128 = 1 << 100;

impl Variables {
    pub fn apply(&mut self, op: Binary, bits: u32, a: &Linear, b: &Linear) -> Option<Linear> {
        let mut both_as = |sign| [a, b].map(|form| self.read_as(form, Interval::of_type(bits, sign == Sign::Signed)));
        let shift = b.as_constant().filter(|shift| (0..bits.into()).contains(shift));
        match op {
            Binary::Add => Some(a.plus(1, b)),
            Binary::Sub => Some(a.plus(-1, b)),
            Binary::Mul => self.product(a, b),
            Binary::Shl => Some(a.times(1 << shift?)),
            Binary::Shr(sign) => {
                let a = self.read_as(a, Interval::of_type(bits, sign == Sign::Signed));
                Some(self.quotient(&a, 1 << shift?))
            }
            Binary::MulHigh(sign) => {
                let [a, b] = both_as(sign);
                let (factor, form) = b.as_constant().map(|b| (b, &a)).or(a.as_constant().map(|a| (a, &b)))?;
                is_moderate(form, factor).then(|| self.quotient(&form.times(factor), 1 << bits))
            }
            Binary::Div(sign) | Binary::Rem(sign) => {
                let [a, b] = both_as(sign);
                self.divide(matches!(op, Binary::Rem(_)), &a, &b)
            }
            Binary::Min(sign) | Binary::Max(sign) => {
                let [a, b] = both_as(sign);
                let sign = if matches!(op, Binary::Min(_)) { 1 } else { -1 };
                let (difference, [x, y]) =
                    (self.range(&a.plus(-1, &b)).times(sign), [&a, &b].map(|f| self.range(f).times(sign)));
                Some(match difference {
                    Interval { hi: ..=0, .. } => a,
                    Interval { lo: 0.., .. } => b,
                    _ => self.between(Interval::new(x.lo.min(y.lo), x.hi.min(y.hi)).times(sign), &a, &b),
                })
            }
            Binary::And => match (a.as_constant(), b.as_constant()) {
                (Some(a), Some(b)) => Some(Linear::constant(a & b)),
                (Some(mask), None) => self.mask(b, mask, bits),
                (None, Some(mask)) => self.mask(a, mask, bits),
                (None, None) => {
                    let limits = [a, b].map(|form| self.range(form)).into_iter().filter(|range| range.lo >= 0);
                    Some(self.between(Interval::new(0, limits.map(|range| range.hi).min()?), a, b))
                }
            },
            Binary::Or | Binary::Xor => match (a.as_constant(), b.as_constant()) {
                (Some(a), Some(b)) => Some(Linear::constant(if op == Binary::Or { a | b } else { a ^ b })),
                (_, Some(-1)) if op == Binary::Xor => Some(a.times(-1).offset(-1)),
                _ => self.merge_bits(a, b),
            },
        }
    }

    /// Some value in `range` that depends on `a` and `b`.
    fn between(&mut self, range: Interval, a: &Linear, b: &Linear) -> Linear {
        let (is_wild, varies) = (self.is_wild(a) || self.is_wild(b), self.varies(a) | self.varies(b));
        self.add(Variable { meaning: Meaning::Opaque, range, is_wild, varies })
    }

    fn product(&mut self, a: &Linear, b: &Linear) -> Option<Linear> {
        if let Some((factor, form)) = b.as_constant().map(|b| (b, a)).or(a.as_constant().map(|a| (a, b))) {
            return Some(form.times(factor));
        }
        let (x, y) = (self.range(a), self.range(b));
        let range = x.times(y.lo).hull(x.times(y.hi));
        Interval::of_type(64, true).contains(range).then(|| self.between(range, a, b))
    }

    /// PTX rounds towards zero, which is down for what is not negative.
    fn divide(&mut self, remainder: bool, a: &Linear, b: &Linear) -> Option<Linear> {
        let (x, y) = (self.range(a), self.range(b));
        match b.as_constant() {
            _ if y.lo < 1 => None,
            Some(divisor) if x.lo >= 0 && remainder => Some(self.remainder(a, divisor)),
            Some(divisor) if x.lo >= 0 => Some(self.quotient(a, divisor)),
            _ if remainder => {
                Some(self.between(x.hull(Interval::point(0)).meet(Interval::new(1 - y.hi, y.hi - 1)), a, b))
            }
            _ => Some(self.between(Interval::new(x.lo.min(0) / y.lo, x.hi.max(0) / y.lo), a, b)),
        }
    }

    fn mask(&mut self, form: &Linear, mask: i128, bits: u32) -> Option<Linear> {
        let mask = mask & ((1 << bits) - 1);
        if mask == 0 {
            return Some(Linear::default());
        }
        let (low, high) = (mask.trailing_zeros(), 128 - mask.leading_zeros());
        if mask.count_ones() != high - low {
            return Some(self.between(Interval::new(0, mask >> low), form, form).times(1 << low));
        }
        let kept = if high == bits { form.clone() } else { self.remainder(form, 1 << high) };
        Some(self.quotient(&kept, 1 << low).times(1 << low))
    }

    /// `or` and `xor` add where the bits are apart, and otherwise change only the bits that the smaller side has.
    fn merge_bits(&mut self, a: &Linear, b: &Linear) -> Option<Linear> {
        let sides = [(a, b), (b, a)].into_iter().filter_map(|(small, other)| {
            let range = self.range(small);
            (range.lo >= 0 && range.hi < 1 << 62).then(|| ((range.hi as u64 + 1).next_power_of_two().into(), other))
        });
        let sides: Vec<(i128, &Linear)> = sides.collect();
        if sides.iter().any(|(size, other)| other.is_multiple_of(*size)) {
            return Some(a.plus(1, b));
        }
        let (size, other) = sides.into_iter().min_by_key(|side| side.0)?;
        // A single bit that the other side never has, as in an unrolled loop's `i | 32`.
        if b.as_constant() == Some(size / 2) {
            let low = self.remainder(a, size);
            if self.range(&low).hi < size / 2 {
                return Some(a.plus(1, b));
            }
        }
        let low = self.between(Interval::new(0, size - 1), a, b);
        Some(low.plus(size, &self.quotient(other, size)))
    }

    /// Splits a form into `divisor * whole + rest`, where the rest's least value is below the divisor and not negative.
    fn split(&self, form: &Linear, divisor: i128) -> (Linear, Linear) {
        let terms = form.terms.iter().copied().filter(|term| term.1 % divisor == 0).collect();
        let whole = Linear { constant: 0, terms };
        let rest = form.plus(-1, &whole);
        let least = self.range(&rest).lo;
        let carry = if least.abs() < LARGE { least.div_euclid(divisor) } else { 0 };
        (whole.over(divisor).offset(carry), rest.offset(-carry * divisor))
    }

    /// `form / divisor`, rounded down.
    pub fn quotient(&mut self, form: &Linear, divisor: i128) -> Linear {
        // Compilers divide by a constant with a multiply and shifts: first join the shifts, then undo the multiply.
        for &(var, _) in form.terms.iter().filter(|term| term.1 == 1) {
            let rest = form.substitute(var, &Linear::default());
            if let Meaning::Quotient(inner, first) = self.0[var].meaning.clone()
                && (first >= 1 << 16 || rest.terms.is_empty())
                && first.checked_mul(divisor).is_some_and(|both| both < LARGE)
                && is_moderate(&rest, first)
            {
                return self.quotient(&inner.plus(first, &rest), first * divisor);
            }
        }
        let multiplier = gcd(form.stride(), form.constant);
        if multiplier > 1 && multiplier < divisor {
            let (source, guess) = (form.over(multiplier), (divisor + multiplier - 1) / multiplier);
            let (range, error) = (self.range(&source), guess * multiplier - divisor);
            if error == 0 || range.lo >= 0 && range.hi.saturating_mul(error) < divisor {
                return self.quotient(&source, guess);
            }
        }
        let (whole, rest) = self.split(form, divisor);
        let range = self.range(&rest);
        let range = if range.lo >= 0 && range.hi < LARGE {
            Interval::new(0, range.hi / divisor)
        } else {
            range.hull(Interval::point(0))
        };
        whole.plus(1, &self.derive(Meaning::Quotient(rest.clone(), divisor), range, &rest))
    }

    pub fn remainder(&mut self, form: &Linear, divisor: i128) -> Linear {
        let rest = self.split(form, divisor).1;
        let (all, common) = (Interval::new(0, divisor - 1), gcd(gcd(rest.stride(), rest.constant), divisor));
        if all.contains(self.range(&rest)) {
            rest
        } else if common > 1 {
            self.remainder(&rest.over(common), divisor / common).times(common)
        } else {
            self.derive(Meaning::Remainder(rest.clone(), divisor), all, &rest)
        }
    }

    /// The form modulo `2^bits`, with quotients and remainders of one dividend put back together where that is shorter.
    pub fn simplify(&mut self, form: Linear, bits: u32) -> Linear {
        let mut form = form.modulo(bits);
        if form.terms.iter().all(|term| term.0 < PLACES) {
            return form;
        }
        for (var, _) in form.terms.clone() {
            let factor = form.factor(var);
            match self.0[var].meaning.clone() {
                Meaning::Wrapped(inner) if self.0[var].range.count() >= 1 << bits => {
                    form = form.substitute(var, &inner)
                }
                Meaning::Quotient(inner, divisor) if factor != 0 && factor % divisor == 0 && divisor < 1 << 32 => {
                    let remainder = self.remainder(&inner, divisor);
                    let other =
                        form.substitute(var, &Linear::default()).plus(factor / divisor, &inner.plus(-1, &remainder));
                    let cancels = |part: &Linear| {
                        !part.terms.is_empty() && part.terms.iter().all(|term| other.factor(term.0) == 0)
                    };
                    if cancels(&inner) || cancels(&remainder) {
                        form = other;
                    }
                }
                Meaning::Quotient(_, divisor) if factor != 0 => {
                    form = self.without_further_quotient(&form, var, divisor).unwrap_or(form)
                }
                // Taking a remainder from a multiple of its dividend leaves less to range over than the two apart.
                Meaning::Remainder(inner, divisor) => {
                    let Some(&(first, its_factor)) = inner.terms.first() else { continue };
                    let multiple = form.factor(first) / its_factor;
                    let rest = form.plus(-multiple, &inner);
                    if multiple.signum() * factor.signum() < 0
                        && inner.terms.iter().all(|term| rest.factor(term.0) == 0)
                    {
                        form = rest.plus(multiple, &Linear::of(var).plus(divisor, &self.quotient(&inner, divisor)));
                    }
                }
                _ => {}
            }
        }
        form.modulo(bits)
    }

    /// Finds `q - k * (q / k)` where `q` is a quotient itself, so that the two divisions have become one.
    fn without_further_quotient(&mut self, form: &Linear, var: Var, divisor: i128) -> Option<Linear> {
        let (q, factor) = (Linear::of(var), form.factor(var));
        form.terms.iter().find_map(|&(other, its_factor)| {
            let Meaning::Quotient(_, both) = self.0[other].meaning else { return None };
            let k = both / divisor;
            (k > 1 && k.checked_mul(factor) == Some(-its_factor) && self.quotient(&q, k) == Linear::of(other)).then(
                || form.plus(-factor, &q).plus(-its_factor, &Linear::of(other)).plus(factor, &self.remainder(&q, k)),
            )
        })
    }
}

fn is_moderate(form: &Linear, factor: i128) -> bool {
    let mut parts = form.terms.iter().map(|term| term.1).chain([form.constant]);
    parts.all(|part| part.checked_mul(factor).is_some_and(|product| product.abs() < LARGE))
}
