//! Integer comparisons and extremes, and arithmetic on the parts of a word.

use super::operands::ODD_OPERAND;
use super::registers::{Comparison, Held, Origin};
use super::{Machine, Outcome};
use crate::sass::{Operand, Register};
use Sign::{Signed, Unsigned};
use Type::{B32, B64};
use kernweld_ir::*;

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
