//! Integer arithmetic. A carry is the high word of a 64-bit sum of 32-bit terms, which is what `recover` looks for.

use super::operands::{ODD_OPERAND, Term};
use super::registers::{Comparison, Held, Origin};
use super::{Machine, Outcome};
use crate::sass::{Operand, Register, Source};
use Sign::{Signed, Unsigned};
use Type::{B32, B64};
use kernweld_ir::*;
use smallvec::SmallVec;

type Carries = SmallVec<[Register; 2]>;

/// Each test, whether its sides are swapped, and whether it is negated.
const TESTS: [(&str, (bool, bool, bool)); 6] = [
    ("EQ", (false, false, false)),
    ("NE", (false, false, true)),
    ("LT", (true, false, false)),
    ("GE", (true, false, true)),
    ("GT", (true, true, false)),
    ("LE", (true, true, true)),
];

pub const JOINS: [(&str, Binary); 3] = [("AND", Binary::And), ("OR", Binary::Or), ("XOR", Binary::Xor)];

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

    fn total(&mut self, terms: &[Term]) -> Value {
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

    /// `ISETP p, q, a, b, c, [the low words' result]`
    pub fn compare_integers(&mut self) -> Outcome {
        let (is_ordering, is_swapped, is_negated) = self.needs_one_of(&TESTS)?;
        let (ty, sign) =
            self.one_of(&[("U64", (B64, Unsigned)), ("S64", (B64, Signed))]).unwrap_or_else(|| (B32, self.sign()));
        let to = [self.predicate_register()?, self.predicate_register()?];
        let (a, b, other) = (self.plain(ty)?, self.plain(ty)?, self.predicate()?);
        let test = if is_ordering { Test::Less(sign) } else { Test::Equal };
        let comparison = Comparison { test, sides: if is_swapped { [b, a] } else { [a, b] }, is_negated };
        let held = match ty == B32 && self.has("EX") {
            true => self.finish_comparison(comparison)?.into(),
            false if ty == B64 => comparison.value(&mut self.ir).into(),
            false => Held { value: comparison.value(&mut self.ir), origin: Origin::Comparison(comparison) },
        };
        self.join(to, held, other)
    }

    /// The high words decide, unless they are equal.
    fn finish_comparison(&mut self, high: Comparison) -> Outcome<Value> {
        let operand = self.operand()?;
        let low = self.predicate_of(operand)?;
        if let Origin::Comparison(low) = low.origin
            && low.continues_in(high)
        {
            let sides = [0, 1].map(|side| self.ir.pack(low.sides[side], high.sides[side]));
            return Ok(Comparison { sides, ..high }.value(&mut self.ir));
        }
        let (are_equal, decided) =
            (self.ir.compare(Test::Equal, high.sides[0], high.sides[1]), high.value(&mut self.ir));
        Ok(self.ir.select(are_equal, low.value, decided))
    }

    /// Sets the first predicate to the result joined with `other`, and the second to its opposite joined likewise.
    pub fn join(&mut self, to: [Register; 2], result: Held, other: Value) -> Outcome {
        let join = self.needs_one_of(&JOINS)?;
        let value = self.ir.binary(join, result.value, other);
        let is_neutral = self.ir.constant(other) == Some((join == Binary::And).into());
        self.writes.push((to[0], if is_neutral { result } else { value.into() }));
        if to[1].is_fixed() {
            return Ok(());
        }
        let opposite = self.ir.not(result.value);
        let value = self.ir.binary(join, opposite, other);
        self.set(to[1], value)
    }

    /// `VIADD d, a, b`, on a word or on its parts.
    pub fn vector_add(&mut self) -> Outcome {
        let to = self.register()?;
        let sum = if self.has("16x2") {
            let operands = [self.word()?, self.word()?];
            self.on_halves(Binary::Add, operands)
        } else if self.has("ISAT") {
            self.needs("S32")?;
            let operands = [self.word()?, self.word()?];
            self.native(NativeOp::Add, "sat.s32", "r_r_r", &[B32], &operands)[0]
        } else {
            let terms = [self.term(B32)?, self.term(B32)?];
            self.total(&terms)
        };
        self.set(to, sum)
    }

    fn on_halves(&mut self, op: Binary, operands: [Value; 2]) -> Value {
        let [a, b] = operands.map(|operand| self.ir.halves(operand));
        let [low, high] = [0, 1].map(|half| self.ir.binary(op, a[half], b[half]));
        self.ir.pack(low, high)
    }

    /// `d, a, b, [c], p`: the least where `p` holds, and else the greatest. `VIADDMNMX` adds `a` and `b` first.
    pub fn extreme_integer(&mut self, opcode: &str) -> Outcome {
        let has_flags = self.is_at_predicate();
        self.pass_unused_flags();
        let pairs = self.one_of(&[("S16x2", Signed), ("U16x2", Unsigned)]);
        let wide = if pairs.is_none() { self.one_of(&[("S64", Signed), ("U64", Unsigned)]) } else { None };
        let (ty, sign) = (if wide.is_some() { B64 } else { B32 }, pairs.or(wide).unwrap_or_else(|| self.sign()));
        let apply = |machine: &mut Self, op: Binary, a: Value, b: Value| match pairs {
            Some(_) => machine.on_halves(op, [a, b]),
            None => machine.ir.binary(op, a, b),
        };
        let to = self.register()?;
        self.pass_unused_flags();
        let first = match (opcode, pairs) {
            ("VIADDMNMX", Some(_)) => {
                let operands = [self.word()?, self.word()?];
                self.on_halves(Binary::Add, operands)
            }
            ("VIADDMNMX", None) => {
                let terms = [self.term(ty)?, self.term(ty)?];
                self.total(&terms)
            }
            _ => self.plain(ty)?,
        };
        let others = (0..1 + usize::from(opcode == "VIMNMX3")).map(|_| self.plain(ty)).collect::<Outcome<Values>>()?;
        let wants_least = self.predicate()?;
        if has_flags && self.predicate().map(|last| self.ir.constant(last))? != Some(0) {
            return Err(ODD_OPERAND.into());
        }
        let [least, greatest] = [Binary::Min(sign), Binary::Max(sign)]
            .map(|op| others.iter().fold(first, |extreme, &other| apply(self, op, extreme, other)));
        let mut result = self.ir.select(wants_least, least, greatest);
        if sign == Signed && self.has("RELU") {
            let zero = self.ir.literal(ty, 0);
            result = apply(self, Binary::Max(Signed), result, zero);
        }
        self.set(to, result)
    }

    /// Passes over predicates that would say which operand was chosen, where they are `PT`.
    fn pass_unused_flags(&mut self) {
        let is_unused = |operand: &&Operand| operand.register().is_some_and(|it| it.is_predicate() && it.is_fixed());
        self.operands = &self.operands[self.operands.iter().take_while(is_unused).count()..];
    }

    pub fn absolute(&mut self) -> Outcome {
        let (to, value) = (self.register()?, self.word()?);
        let result = self.ir.pure(Op::Unary(Unary::Abs), B32, &[value]);
        self.set(to, result)
    }

    /// `VABSDIFF d, a, b, c` is `|a - b| + c`. `VABSDIFF4` works on bytes, and only adds them to `c` with `ACC`.
    pub fn absolute_difference(&mut self, opcode: &str) -> Outcome {
        let (to, operands) = (self.register()?, [self.word()?, self.word()?, self.word()?]);
        let (op, modifiers) = if opcode == "VABSDIFF4" {
            self.needs("U8")?;
            (NativeOp::Vabsdiff4, format!("u32.u32.u32{}", if self.has("ACC") { ".add" } else { "" }))
        } else {
            (NativeOp::Sad, format!("{}32", self.sign().word()))
        };
        let result = self.native(op, &modifiers, "r_r_r_r", &[B32], &operands)[0];
        self.set(to, result)
    }

    /// `IDP d, a, b, c`
    pub fn dot_product(&mut self) -> Outcome {
        let (to, operands) = (self.register()?, [self.word()?, self.word()?, self.word()?]);
        let bytes = [("S8", "s32"), ("U8", "u32")];
        let (op, first) = match self.needs_one_of(&[("4A", NativeOp::Dp4a), ("2A", NativeOp::Dp2a)])? {
            NativeOp::Dp4a => (NativeOp::Dp4a, self.needs_one_of(&bytes)?.to_owned()),
            op => {
                let half = self.needs_one_of(&[("LO", "lo"), ("HI", "hi")])?;
                (op, format!("{half}.{}", self.needs_one_of(&[("S16", "s32"), ("U16", "u32")])?))
            }
        };
        let modifiers = format!("{first}.{}", self.needs_one_of(&bytes)?);
        let result = self.native(op, &modifiers, "r_r_r_r", &[B32], &operands)[0];
        self.set(to, result)
    }
}
