//! Sums and products. A carry is the high word of a 64-bit sum of 32-bit terms, which is what `recover` looks for.

use super::operands::{ODD_OPERAND, Term};
use super::registers::{Comparison, Held, Origin};
use super::{Machine, Outcome};
use crate::sass::{Register, Source};
use Sign::{Signed, Unsigned};
use Type::{B32, B64};
use kernweld_ir::*;
use smallvec::SmallVec;

type Carries = SmallVec<[Register; 2]>;

impl Machine<'_> {
    /// `IADD3 d, carries out, a, b, c, carries in`, and `IADD` with no `c`.
    pub fn add(&mut self) -> Outcome {
        let ty = if self.has("64") { B64 } else { B32 };
        let (to, carries) = (self.register()?, self.carries_out()?);
        let count = if self.instruction().opcode().ends_with('3') { 3 } else { 2 };
        let mut terms = (0..count).map(|_| self.term(ty)).collect::<Outcome<SmallVec<[Term; 4]>>>()?;
        terms.extend(self.carry_in()?.map(|carry| Term::of(self.ir.resize(carry, ty, Unsigned))));
        self.sum(to, &carries, &terms)
    }

    /// `LEA d, carry out, a, b, [high word of a], distance, [carry in]`
    pub fn shift_and_add(&mut self) -> Outcome {
        let (to, carries) = (self.register()?, self.carries_out()?);
        let (a, b) = (self.term(B32)?, self.term(B32)?);
        let wide = match (self.has("HI"), self.has("SX32")) {
            (true, true) => Some(self.ir.resize(a.value, B64, Signed)),
            (true, false) => Some(self.word().map(|high| self.ir.pack(a.value, high))?),
            (false, true) => return Err("the modifier SX32 is not known".into()),
            (false, false) => None,
        };
        let distance = u64::try_from(self.immediate()?).ok().filter(|&it| it < 32).ok_or(ODD_OPERAND)?;
        let shifted = self.ir.with_literal(Binary::Shl, wide.unwrap_or(a.value), distance);
        let value = if wide.is_some() { self.ir.halves(shifted)[1] } else { shifted };
        let mut terms: SmallVec<[Term; 4]> = smallvec::smallvec![Term { value, ..a }, b];
        terms.extend(self.carry_in()?.map(Term::of));
        self.sum(to, &carries, &terms)
    }

    /// `IMAD d, carry out, a, b, c, carry in`. With `WIDE` or `HI`, `c` and the sum have 64 bits.
    pub fn multiply_and_add(&mut self) -> Outcome {
        // These only say which operands are trivial.
        self.allow(&["MOV", "SHL", "IADD"]);
        let (sign, keeps_low) = (self.sign(), self.one_of(&[("WIDE", true), ("HI", false)]));
        let (to, carries, a, b) = (self.register()?, self.carries_out()?, self.word()?, self.word()?);
        let Some(keeps_low) = keeps_low else {
            let mut terms: SmallVec<[Term; 4]> = smallvec::smallvec![Term::of(self.product(a, b)), self.term(B32)?];
            terms.extend(self.carry_in()?.map(Term::of));
            return self.sum(to, &carries, &terms);
        };
        if self.operands.first().is_some_and(|addend| matches!(addend.source, Source::Integer(_))) {
            return Err(ODD_OPERAND.into());
        }
        let (addend, carry_in) = (self.term(B64)?, self.carry_in()?);
        let [wide_a, wide_b] = [a, b].map(|factor| self.ir.resize(factor, B64, sign));
        let product = self.ir.binary(Binary::Mul, wide_a, wide_b);
        let mut terms: SmallVec<[Term; 4]> = smallvec::smallvec![Term::of(product), addend];
        terms.extend(carry_in.map(|carry| Term::of(self.ir.resize(carry, B64, Unsigned))));
        let total = self.wide_sum(&carries, &terms)?;
        let result = match () {
            _ if keeps_low => total,
            _ if total == product && carries.is_empty() => self.ir.binary(Binary::MulHigh(sign), a, b),
            _ => self.ir.halves(total)[1],
        };
        self.set(to, result)
    }

    fn product(&mut self, a: Value, b: Value) -> Value {
        match [(a, b), (b, a)].into_iter().find_map(|(x, y)| Some((x, self.ir.constant(y)?))) {
            Some((other, factor)) if factor.is_power_of_two() => {
                self.ir.with_literal(Binary::Shl, other, factor.ilog2().into())
            }
            _ => self.ir.binary(Binary::Mul, a, b),
        }
    }

    /// Up to the last that is not `PT`.
    fn carries_out(&mut self) -> Outcome<Carries> {
        let mut carries = Carries::new();
        while let Some(register) = self.optional_predicate_register()? {
            carries.push(register);
        }
        carries.truncate(carries.iter().rposition(|carry| !carry.is_fixed()).map_or(0, |last| last + 1));
        if carries.len() > 2 { Err(ODD_OPERAND.into()) } else { Ok(carries) }
    }

    /// The sum of the predicates that an `.X` instruction ends with.
    fn carry_in(&mut self) -> Outcome<Option<Value>> {
        if !self.has("X") {
            return Ok(None);
        }
        let mut carries = SmallVec::<[Held; 2]>::new();
        while !self.operands.is_empty() {
            let operand = self.operand()?;
            carries.push(self.predicate_of(operand)?);
        }
        if let [first, second] = carries[..]
            && let Origin::Carry { count, rank, of: 2 } = first.origin
            && second.origin == (Origin::Carry { count, rank: 3 - rank, of: 2 })
        {
            return Ok(Some(count));
        }
        let mut total = self.literal(0);
        for carry in carries {
            let count = match carry.origin {
                Origin::Carry { count, of: 1, .. } => count,
                _ => self.count(carry.value),
            };
            total = self.ir.binary(Binary::Add, total, count);
        }
        Ok(Some(total))
    }

    pub fn total(&mut self, terms: &[Term]) -> Value {
        let mut total = self.ir.literal(self.ir.ty(terms[0].value), 0);
        // With what is subtracted last, nothing needs negating.
        for term in terms.iter().filter(|term| !term.negated).chain(terms.iter().filter(|term| term.negated)) {
            let value = Term { negated: false, ..*term }.applied(&mut self.ir);
            total = self.ir.binary(if term.negated { Binary::Sub } else { Binary::Add }, total, value);
        }
        total
    }

    fn sum(&mut self, to: Register, carries: &[Register], terms: &[Term]) -> Outcome {
        if self.ir.ty(terms[0].value) == B64 || carries.is_empty() {
            let total = self.wide_sum(carries, terms)?;
            return self.set(to, total);
        }
        let widen = |term: &Term| {
            let value = Term { negated: false, ..*term }.applied(&mut self.ir);
            Term { negated: term.negated, ..Term::of(self.ir.resize(value, B64, Unsigned)) }
        };
        let wide: SmallVec<[Term; 4]> = terms.iter().map(widen).collect();
        let total = self.total(&wide);
        let [low, high] = self.ir.halves(total);
        // The hardware adds a negated term's complement and one, which is 2^32 more than subtracting it.
        let negated = terms.iter().filter(|term| term.negated).count();
        let count = self.ir.with_literal(Binary::Add, high, negated as u64);
        let adds = terms.iter().filter(|term| term.negated || term.inverted || self.ir.constant(term.value) != Some(0));
        let most = match (adds.count(), negated) {
            (..=1, _) | (2, ..=1) => 1,
            (2, _) | (3, ..=2) => 2,
            _ => 3,
        };
        for (rank, &register) in (1..).zip(carries) {
            let least = self.literal(rank.into());
            let value = Comparison { test: Test::Less(Unsigned), sides: [count, least], is_negated: true };
            let origin = if rank <= most { Origin::Carry { count, rank, of: most } } else { Origin::Other };
            self.writes.push((register, Held { value: value.value(&mut self.ir), origin }));
        }
        self.set(to, low)
    }

    /// A sum with no wider type to take its carry from: two terms, and perhaps a carry in.
    fn wide_sum(&mut self, carries: &[Register], terms: &[Term]) -> Outcome<Value> {
        let total = self.total(terms);
        let is_plain = |term: &Term| !term.negated && !term.inverted;
        let (carry, first, second) = match (carries, terms) {
            ([], _) => return Ok(total),
            (&[carry], [a, b] | [a, b, _]) if is_plain(a) => (carry, a.value, b),
            (&[carry], [a, b] | [a, b, _]) if is_plain(b) => (carry, b.value, a),
            _ => return Err("its carries are not known".into()),
        };
        let partial = self.total(&terms[..2]);
        let wrapped = if second.negated {
            Comparison { test: Test::Less(Unsigned), sides: [first, second.value], is_negated: true }
                .value(&mut self.ir)
        } else {
            self.ir.compare(Test::Less(Unsigned), partial, first)
        };
        let wrapped_later = self.ir.compare(Test::Less(Unsigned), total, partial);
        let wrapped = self.ir.binary(Binary::Or, wrapped, wrapped_later);
        self.set(carry, wrapped).map(|()| total)
    }
}
